"""Synthetic speakers from a source-filter model: a sawtooth excitation and formant resonances."""

from typing import NamedTuple

import numpy as np
import soxr
from scipy import fft

# Synthesis uses one sample rate, so that a speaker's parameters are independent of the output rate.
_SYNTHESIS_RATE = 16_000
# The formants of six vowels in Hz. The upper ones depend on the speaker, hardly on the vowel.
_VOWEL_FORMANTS = np.array(
    [
        [*lower, 3500, 4500, 5600, 6700]
        for lower in (
            (300, 2250, 2950),
            (480, 1900, 2550),
            (720, 1250, 2500),
            (520, 880, 2450),
            (330, 850, 2250),
            (500, 1450, 2400),
        )
    ]
)
_HALF_BANDWIDTHS = np.array([70, 90, 120, 160, 200, 250, 300])
_FORMANT_GAINS = np.array([1.0, 1.2, 1.2, 1.2, 1.0, 0.9, 0.8])
_ENVELOPE_KNOTS = np.geomspace(700, 700 + _SYNTHESIS_RATE / 2, 24) - 700  # Hz, evenly spaced in mels
# About 0.2 s, in fast FFT sizes.
_SYLLABLE_LENGTHS = (2880, 3000, 3072, 3200)
_PAUSE_FRACTION = 0.22  # of each syllable
_SPEECH_RMS = 0.05
# Independent random streams, so that changing one count does not affect the other draws.
_SPEAKER_STREAM, _UTTERANCE_STREAM, _PHRASE_STREAM = range(3)


class _SpeakerParameters(NamedTuple):
    pitch: float
    breathiness: float
    formants: np.ndarray  # (n_vowels, n_formants)
    gains: np.ndarray  # (n_vowels, n_formants)
    log_envelope: np.ndarray  # vowel-independent log gains at _ENVELOPE_KNOTS


def make_speakers(
    n_speakers: int = 8,
    n_recordings: int = 6,
    *,
    duration: float = 1.0,
    sample_rate: int = 16_000,
    phrase: int | None = None,
    snr: float = 40.0,
    random_state: int = 0,
) -> tuple[list[tuple[np.ndarray, int]], np.ndarray]:
    """Generate recordings of synthetic speakers with a source-filter model.

    Each speaker has a pitch, formant frequencies, formant gains and a spectral envelope, which vary
    slightly between recordings. A recording is a sequence of about five vowels per second, separated by
    short pauses. The data is for examples and tests: its error rates do not predict those of real speech.

    Parameters
    ----------
    n_speakers : int, default=8
        The number of speakers.
    n_recordings : int, default=6
        The number of recordings of each speaker.
    duration : float, default=1.0
        The length of each recording in seconds.
    sample_rate : int, default=16000
        In Hz. The bandwidth is at most 8 kHz at any sample rate.
    phrase : int, default=None
        The seed of a vowel sequence common to all recordings (text-dependent data). By default each
        recording has a random sequence (text-independent data).
    snr : float, default=40.0
        The signal-to-noise ratio of the white background noise, in dB.
    random_state : int, default=0
        The seed. The parameters of speaker ``i`` are independent of the other arguments.

    Returns
    -------
    X : list of (ndarray of shape (n_samples,), int)
        ``n_speakers * n_recordings`` pairs of float32 samples and their rate, ordered by speaker.
    y : ndarray of shape (n_speakers * n_recordings,)
        The zero-based speaker labels.

    Examples
    --------
    >>> X, y = make_speakers(3, 2, duration=0.5)
    >>> y
    array([0, 0, 1, 1, 2, 2])
    >>> samples, rate = X[0]
    >>> samples.shape, rate
    ((8000,), 16000)
    """
    if min(n_speakers, n_recordings, sample_rate) < 1 or not duration * sample_rate >= 1:
        raise ValueError(
            "Expected positive sizes and at least one sample per recording, got "
            f"{n_speakers=}, {n_recordings=}, {duration=} and {sample_rate=}."
        )
    n_samples = round(duration * sample_rate)
    n_synthesized = int(np.ceil(n_samples * _SYNTHESIS_RATE / sample_rate)) + 1
    n_syllables = n_synthesized // min(_SYLLABLE_LENGTHS) + 1
    phrase_vowels = (
        None
        if phrase is None
        else _sample_vowels(n_syllables, np.random.default_rng([0, _PHRASE_STREAM, phrase]))
    )

    X = []
    for speaker in range(n_speakers):
        parameters = _sample_speaker_parameters(
            np.random.default_rng([random_state, _SPEAKER_STREAM, speaker])
        )
        rng = np.random.default_rng(
            [random_state, _UTTERANCE_STREAM, speaker, 0 if phrase is None else phrase + 1]
        )
        for _ in range(n_recordings):
            vowels = _sample_vowels(n_syllables, rng) if phrase_vowels is None else phrase_vowels
            samples = _synthesize_utterance(parameters, vowels, rng)[:n_synthesized]
            samples += _make_white_noise(n_synthesized, _SPEECH_RMS * 10 ** (-snr / 20), rng)
            if sample_rate != _SYNTHESIS_RATE:
                samples = soxr.resample(samples, _SYNTHESIS_RATE, sample_rate)
            X.append((samples[:n_samples], sample_rate))
    return X, np.repeat(np.arange(n_speakers), n_recordings)


def _sample_speaker_parameters(rng: np.random.Generator) -> _SpeakerParameters:
    tract_scale = rng.uniform(0.87, 1.2) * rng.lognormal(0, 0.06, len(_FORMANT_GAINS))
    timbre = rng.lognormal(0, 0.3, len(_FORMANT_GAINS))
    tilt = rng.normal(0, 0.15) * np.log1p(_ENVELOPE_KNOTS / 500)
    return _SpeakerParameters(
        pitch=85 * 2.8 ** rng.random(),
        breathiness=0.005 * 15 ** rng.random(),
        formants=_VOWEL_FORMANTS * tract_scale * rng.lognormal(0, 0.03, _VOWEL_FORMANTS.shape),
        gains=_FORMANT_GAINS * timbre * rng.lognormal(0, 0.2, _VOWEL_FORMANTS.shape),
        log_envelope=tilt + rng.normal(0, 0.6, len(_ENVELOPE_KNOTS)),
    )


def _sample_vowels(n_syllables: int, rng: np.random.Generator) -> np.ndarray:
    """Concatenate random permutations of the vowels, so that a short recording covers most of them."""
    return (
        rng.random((n_syllables // len(_VOWEL_FORMANTS) + 1, len(_VOWEL_FORMANTS)))
        .argsort()
        .ravel()[:n_syllables]
    )


def _make_white_noise(n_samples: int, rms: float, rng: np.random.Generator) -> np.ndarray:
    return (rng.random(n_samples, dtype=np.float32) - 0.5) * np.float32(rms * 12**0.5)


def _synthesize_utterance(
    parameters: _SpeakerParameters, vowels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Synthesize one syllable per vowel, vectorized over syllables."""

    def add_jitter(values: np.ndarray | float, log_std: float, n_columns: int = 1) -> np.ndarray:
        return (values * rng.lognormal(0, log_std, (len(vowels), n_columns))).astype(np.float32)

    length = _SYLLABLE_LENGTHS[rng.integers(len(_SYLLABLE_LENGTHS))]
    time = np.arange(length, dtype=np.float32) / length

    # A sawtooth falls by 6 dB an octave, as the glottal pulses do once they leave the lips.
    pitch = add_jitter(parameters.pitch * rng.lognormal(0, 0.03), 0.04)
    glide = add_jitter(1, 0.06) - 1.1  # relative pitch slope, usually negative
    cycles = pitch * (length / _SYNTHESIS_RATE) * time * (1 + glide * (time - 1))
    source = (
        cycles
        - np.rint(cycles)
        + _make_white_noise(cycles.size, parameters.breathiness, rng).reshape(-1, length)
    )

    formants = add_jitter(parameters.formants[vowels] * rng.lognormal(0, 0.006), 0.02, len(_FORMANT_GAINS))
    gains = add_jitter(
        parameters.gains[vowels] * rng.lognormal(0, 0.15, len(_FORMANT_GAINS)), 0.2, len(_FORMANT_GAINS)
    )
    frequencies = fft.rfftfreq(length, 1 / _SYNTHESIS_RATE).astype(np.float32)
    response = sum(
        gains[:, [k]] / (1 + ((frequencies - formants[:, [k]]) / width) ** 2)
        for k, width in enumerate(_HALF_BANDWIDTHS.tolist())
    )
    response *= np.exp(np.interp(frequencies, _ENVELOPE_KNOTS, parameters.log_envelope), dtype=np.float32)
    syllables = fft.irfft(fft.rfft(source) * response, length)

    # The window creates the pauses, and suppresses the wraparound of the circular convolution.
    syllables *= np.sqrt(np.maximum(1 - ((2 * time - 1) / (1 - _PAUSE_FRACTION)) ** 2, 0))
    syllables *= add_jitter(_SPEECH_RMS / syllables.std(axis=1, keepdims=True), 0.15)
    return syllables.ravel()
