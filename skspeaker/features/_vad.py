"""Neural voice activity detection (VAD)."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.fft import dct
from scipy.special import expit

from skspeaker._typing import Waveform
from skspeaker.audio import (
    Reason,
    UnusableRecording,
    annotate_recording_error,
    load_audio,
)
from skspeaker.features._cepstra import MIN_DURATION, SILENT, TOO_SHORT, check_status, is_silent
from skspeaker.features._cnn import iter_log_mel_chunks, load_network
from skspeaker.features._filterbank import (
    HOP_LENGTH,
    N_MELS,
    SAMPLE_RATE,
    compute_centered_mel_powers,
    compute_floored_logs,
)
from skspeaker.features._spectra import measure_signal

#: It decides whether a recording has speech, and selects the frames of the foreground speaker.
VAD_MODEL = "vad-2"
#: It selects the frames for the extractors and the passphrase templates that were released with it.
FIRST_VAD_MODEL = "detector-1"
VAD_FRAME_SIZE = 2 * HOP_LENGTH  #: samples per speech probability
MIN_SPEECH_FRAMES = 7  #: VAD frames; the smoothing window, about one syllable
_MIN_PEAK_PROBABILITY = 0.2  # a recording has no speech if its peak smoothed probability is lower
_MIN_PROBABILITY = 0.3  # no frame is selected if the peak is lower
_CONFIDENT_PROBABILITY = 0.7  # non-speech seldom reaches this peak smoothed probability
_MAX_CHUNK_FRAMES = 3000  # bounds memory


class VadInput(NamedTuple):
    """A recording without leading and trailing digital silence, and what every VAD model needs from it."""

    samples: np.ndarray
    mel_powers: np.ndarray
    probabilities: np.ndarray  #: of foreground speech, by `VAD_MODEL`
    peak_probability: float  #: after smoothing


class Speech(tuple[np.ndarray, int]):
    """The concatenated speech frames of a recording: a `Waveform` that retains the VAD's spectrogram."""

    mel_powers: np.ndarray  #: one row for each `HOP_LENGTH` samples
    source: VadInput | None  #: None if the frames cannot be selected again, as for a part of the speech
    vad_model: str | None

    def __new__(
        cls,
        samples: np.ndarray,
        mel_powers: np.ndarray | None = None,
        source: VadInput | None = None,
        vad_model: str | None = None,
    ) -> Self:
        speech = super().__new__(cls, (samples, SAMPLE_RATE))
        speech.mel_powers = compute_centered_mel_powers(samples) if mel_powers is None else mel_powers
        speech.source, speech.vad_model = source, vad_model
        return speech

    def __getnewargs__(self) -> tuple[np.ndarray, np.ndarray]:
        return self[0], self.mel_powers

    @property
    def is_confident(self) -> bool:
        """If False, it may be noisy speech or non-speech."""
        return self.source is None or self.source.peak_probability >= _CONFIDENT_PROBABILITY

    def split_evenly(self, count: int) -> list[Speech]:
        """Return `count` chunks of about equal length."""
        return list(
            map(Speech, np.array_split(self[0], count), np.array_split(self.mel_powers, count), strict=True)
        )


def as_speech(waveform: Waveform, vad_model: str | None = None) -> Speech:
    """Wrap speech at 16 kHz. If another model than `vad_model` selected its frames, select them again."""
    if not isinstance(waveform, Speech):
        return Speech(waveform[0])
    if waveform.source is None or vad_model in (None, waveform.vad_model):
        return waveform
    return _select_frames(waveform.source, vad_model)


def compute_speech_probabilities(samples: np.ndarray) -> np.ndarray:
    """Return the probability of speech (including a short collar) for each VAD frame at 16 kHz."""
    return _run_network(FIRST_VAD_MODEL, compute_centered_mel_powers(samples))


def compute_any_speech_probabilities(mel_powers: np.ndarray) -> np.ndarray:
    """Return the probability of speech, from the foreground or a distant speaker, for each VAD frame."""
    return _run_network(VAD_MODEL, mel_powers, output_index=1)


def _run_network(model: str, mel_powers: np.ndarray, output_index: int = 0) -> np.ndarray:
    """Return one output of `model` for each VAD frame. The first is its speech probability."""
    network = load_network(model)
    logits = [
        network.head(network.compute_frame_features(log_mels[..., None]))
        for log_mels in iter_log_mel_chunks(mel_powers)
    ]
    return expit(np.concatenate(logits)[:, output_index])


def apply_vad(samples: np.ndarray, vad_model: str = VAD_MODEL) -> Speech:
    """Return the frames that `vad_model` selects from float32 `samples` at 16 kHz.

    Raises
    ------
    UnusableRecording
        If the samples are silent, too short, or contain no speech.
    """
    start, stop, mean, std = measure_signal(samples)
    duration = (stop - start) / SAMPLE_RATE
    if is_silent(mean, std) or duration < MIN_DURATION:
        check_status(SILENT if is_silent(mean, std) else TOO_SHORT, duration)
    mel_powers = compute_centered_mel_powers(samples[start:stop])
    probabilities = _run_network(VAD_MODEL, mel_powers)
    peak_probability = float(_smooth_probabilities(probabilities).max())
    if peak_probability < _MIN_PEAK_PROBABILITY:
        raise UnusableRecording(
            "it has no speech, only non-speech such as noise, tones or music", code=Reason.NO_SPEECH
        )
    return _select_frames(
        VadInput(samples[start:stop], mel_powers, probabilities, peak_probability), vad_model
    )


def _select_frames(source: VadInput, vad_model: str) -> Speech:
    samples, mel_powers, probabilities, peak_probability = source
    is_speech = np.zeros(0, bool)
    if vad_model != VAD_MODEL:
        is_speech = _threshold_probabilities(_run_network(vad_model, mel_powers))
    if not is_speech.any():
        is_speech = _threshold_probabilities(probabilities / peak_probability)
    return Speech(
        samples[: len(is_speech) * VAD_FRAME_SIZE][is_speech.repeat(VAD_FRAME_SIZE)[: len(samples)]],
        mel_powers[is_speech.repeat(VAD_FRAME_SIZE // HOP_LENGTH)[: len(mel_powers)]],
        source,
        vad_model,
    )


def compute_vad_mask(samples: np.ndarray) -> np.ndarray:
    """Return the speech mask of each complete VAD frame of float32 `samples` at 16 kHz. Silence is valid."""
    frames = samples[: len(samples) // VAD_FRAME_SIZE * VAD_FRAME_SIZE].reshape(-1, VAD_FRAME_SIZE)
    if len(frames) < MIN_SPEECH_FRAMES:
        return np.zeros(len(frames), bool)
    probabilities = [
        np.zeros(len(chunk))
        if is_silent(*measure_signal(chunk.ravel())[2:])
        else compute_speech_probabilities(chunk.ravel())
        for chunk in np.array_split(frames, 1 + len(frames) // _MAX_CHUNK_FRAMES)
    ]
    return _threshold_probabilities(np.concatenate(probabilities)) & (np.ptp(frames, axis=1) > 0)


def _smooth_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return the moving average of `probabilities` over `MIN_SPEECH_FRAMES` frames."""
    width = min(MIN_SPEECH_FRAMES, len(probabilities))
    return np.convolve(probabilities, np.ones(width) / width, "valid")


def _threshold_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return the speech mask for per-frame speech `probabilities`."""
    width, smoothed = min(MIN_SPEECH_FRAMES, len(probabilities)), _smooth_probabilities(probabilities)
    if smoothed.max() < _MIN_PROBABILITY:
        return np.zeros(len(probabilities), bool)
    # The threshold is relative to the peak, so that low-SNR speech retains its most probable frames.
    is_above_threshold = smoothed > smoothed.max() / 2
    is_speech = np.convolve(is_above_threshold, np.ones(width)) > 0
    return is_speech & ((probabilities > smoothed.max() / 2) | (is_speech.sum() < 3 * width))


def compute_vad_frame_cepstra(mel_powers: np.ndarray) -> np.ndarray:
    """Return 24 gain-invariant MFCCs for each VAD frame of the output of `compute_centered_mel_powers`."""
    log_mels = compute_floored_logs(mel_powers).reshape(-1, VAD_FRAME_SIZE // HOP_LENGTH, N_MELS).mean(axis=1)
    return dct(log_mels, norm="ortho")[:, 1:25].copy()


def apply_vad_batch(waveforms: Sequence[Waveform], vad_model: str = VAD_MODEL) -> list[Speech]:
    """Run `apply_vad` on waveforms at any sample rate. An `UnusableRecording` has the waveform's index."""
    results = []
    for index, waveform in enumerate(waveforms):
        with annotate_recording_error(index, waveform):
            results.append(apply_vad(load_audio(waveform, SAMPLE_RATE, max_duration=np.inf), vad_model))
    return results
