"""The front end of a SpeakerVerifier: decoding and VAD, run once for all its sub-verifiers."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from skspeaker._typing import Batch, Waveform
from skspeaker.audio import (
    Reason,
    Recording,
    RecordingLike,
    UnusableRecording,
    annotate_recording_error,
    decode_recordings,
    is_raw_array,
    load_audio,
)
from skspeaker.backend import ZScoreVerifier
from skspeaker.base import AudioFormat, Input, Purpose
from skspeaker.features import SAMPLE_RATE, Speech, apply_vad_batch, check_bandwidth, remove_prompts


class PreprocessedAudio(NamedTuple):
    """A batch after decoding and VAD. `waveforms` and `speech` are empty if VAD was not required."""

    inputs: Batch  #: for the user's estimator: decoded if it has an `audio_format`, otherwise unchanged
    waveforms: list[Waveform]
    speech: list[Speech]  #: the output of the VAD
    is_confident: list[bool]  #: False where the VAD is not confident that the recording contains speech


def preprocess_audio(
    X: Batch,
    audio_format: AudioFormat | None,
    *,
    requires_vad: bool,
    max_duration: float,
    default_sample_rate: int | None,
    prompts: Sequence[np.ndarray],
) -> PreprocessedAudio:
    """Decode `X` if there is an `audio_format`, and detect its speech outside `prompts` if `requires_vad`."""
    waveforms = None
    if audio_format:
        X = waveforms = decode_recordings(X, audio_format.sample_rate, max_duration, default_sample_rate)
    if not requires_vad:
        return PreprocessedAudio(X, [], [], [True] * len(X))
    waveforms = waveforms or decode_recordings(X, SAMPLE_RATE, max_duration, default_sample_rate)
    speech = apply_vad_batch(_remove_prompts(waveforms, prompts) if prompts else waveforms)
    for index, item in enumerate(speech):
        with annotate_recording_error(index, waveforms[index]):
            check_bandwidth(item)
    return PreprocessedAudio(X, waveforms, speech, [item.is_confident for item in speech])


def _remove_prompts(waveforms: list[Waveform], prompts: Sequence[np.ndarray]) -> list[Waveform]:
    remainders = []
    for index, waveform in enumerate(waveforms):
        samples = remove_prompts(load_audio(waveform, SAMPLE_RATE, max_duration=np.inf), prompts)
        if not len(samples):
            raise UnusableRecording("it has only the recorded prompt", code=Reason.NO_SPEECH, index=index)
        remainders.append((samples, SAMPLE_RATE))
    return remainders


def extract_features(
    audio: PreprocessedAudio, verifiers: Sequence[ZScoreVerifier], purpose: Purpose
) -> list[tuple]:
    """Return a tuple for each recording, with the embedding or the features that each verifier extracts."""
    features = [
        verifier.extract(audio.speech if verifier.requires_vad else audio.inputs, purpose)
        for verifier in verifiers
    ]
    return list(zip(*features, strict=True))


def is_audio(source: Input) -> bool:
    """Return whether `source` is audio with a sample rate, and not features, an embedding or another file."""
    recording = source.source if isinstance(source, Recording) else cast(RecordingLike, source)
    try:
        return not is_raw_array(recording) and load_audio(Recording(recording, channel=0, stop=0.1)).size > 0
    except TypeError, UnusableRecording:
        return False
