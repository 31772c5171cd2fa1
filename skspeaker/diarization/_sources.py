"""Decoding for diarization: one source for each channel or track that has its own speakers."""

import numpy as np

from skspeaker.audio import (
    Recording,
    RecordingLike,
    annotate_recording_error,
    is_single_recording,
    iter_sources,
)
from skspeaker.features import SAMPLE_RATE, VAD_FRAME_SIZE

FRAMES_PER_SECOND = SAMPLE_RATE // VAD_FRAME_SIZE


def load_sources(
    recording: RecordingLike, max_duration: float, default_sample_rate: int | None
) -> list[np.ndarray]:
    """Return the samples of each distinct source at 16 kHz, of shape (n_frames, VAD_FRAME_SIZE)."""
    if isinstance(recording, list) and not is_single_recording(recording):
        raise ValueError(f"Expected one recording, got a list of {len(recording)}.")
    with annotate_recording_error(0, recording):
        sources = iter_sources(recording, SAMPLE_RATE, max_duration, default_sample_rate, allow_several=True)
        return [
            samples[: len(samples) // VAD_FRAME_SIZE * VAD_FRAME_SIZE].reshape(-1, VAD_FRAME_SIZE)
            for samples in sources
        ]


def get_offset(recording: RecordingLike) -> float:
    """Return the time of the first sample of `recording` in its file, in seconds."""
    return (recording.start or 0) if isinstance(recording, Recording) else 0
