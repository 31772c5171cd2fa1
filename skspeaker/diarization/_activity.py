"""Frame-level analysis: voice activity, overlapped speech, crosstalk between sources, and cepstra."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skspeaker.diarization._overlap import OVERLAP_MODEL, compute_overlap_probabilities
from skspeaker.diarization._sources import FRAMES_PER_SECOND
from skspeaker.features import (
    MIN_SPEECH_FRAMES,
    compute_any_speech_probabilities,
    compute_centered_mel_powers,
    compute_vad_frame_cepstra,
    load_network,
)
from skspeaker.utils import map_items

_MAX_BLOCK_FRAMES = 60 * FRAMES_PER_SECOND  # bounds memory, and is the unit of parallelism
_SMOOTHING_FRAMES = 5
_LEVEL_FRAMES = 15
_MAX_ECHO_DELAY_FRAMES = 30  # 0.6 s, the round trip of a satellite or VoIP call
_SPEECH_LEVEL_QUANTILE = 0.95  # of the speech frames; high, so that crosstalk does not lower the level
MAX_CROSSTALK_POWER_RATIO = 10 ** (-15 / 10)  # -15 dB


class Activity(NamedTuple):
    """The analysis of one source. Each array has one row for each 20 ms frame."""

    is_speech: np.ndarray
    overlap_probabilities: np.ndarray
    powers: np.ndarray
    cepstra: np.ndarray


def detect_activity(
    sources: Sequence[np.ndarray], speech_threshold: float, n_jobs: int | None
) -> list[Activity]:
    """Analyze each source from `load_sources`. A source without speech may have no frames in the result."""
    activities = [_analyze_source(frames, speech_threshold, n_jobs) for frames in sources]
    return remove_crosstalk(activities) if len(activities) > 1 else activities


def remove_crosstalk(activities: Sequence[Activity]) -> list[Activity]:
    """Unmark the speech of a source where another is far louder, or was so within the maximum echo delay.

    Each source's level is relative to its own speech level.
    """
    from scipy.ndimage import maximum_filter1d  # lazy: only diarization needs it

    levels = np.zeros((len(activities), max(len(activity.powers) for activity in activities)), np.float32)
    for source_levels, (is_speech, _, powers, _) in zip(levels, activities, strict=True):
        if is_speech.any():
            speech_level = np.quantile(powers[is_speech], _SPEECH_LEVEL_QUANTILE)
            source_levels[: len(powers)] = maximum_filter1d(powers * is_speech / speech_level, _LEVEL_FRAMES)
    # This origin makes the window causal: it ends at the current frame.
    recent_levels = maximum_filter1d(levels, _MAX_ECHO_DELAY_FRAMES + 1, origin=_MAX_ECHO_DELAY_FRAMES // 2)
    results = []
    for index, activity in enumerate(activities):
        other_levels = np.delete(recent_levels, index, axis=0).max(axis=0)
        is_audible = levels[index] >= other_levels * MAX_CROSSTALK_POWER_RATIO
        results.append(
            activity._replace(is_speech=activity.is_speech & is_audible[: len(activity.is_speech)])
        )
    return results


def _analyze_source(frames: np.ndarray, speech_threshold: float, n_jobs: int | None) -> Activity:
    from scipy.ndimage import uniform_filter1d  # lazy: only diarization needs it

    if len(frames) < MIN_SPEECH_FRAMES:
        return Activity(np.zeros(0, bool), np.zeros(0), np.zeros(0), np.zeros((0, 0)))
    blocks = np.array_split(frames, -(-len(frames) // _MAX_BLOCK_FRAMES))
    speech_probabilities, overlap_probabilities, powers, cepstra = map(
        np.concatenate, zip(*map_items(_analyze_blocks, blocks, n_jobs), strict=True)
    )
    is_speech = uniform_filter1d(speech_probabilities, _SMOOTHING_FRAMES) > speech_threshold
    return Activity(is_speech & (powers > 0), overlap_probabilities, powers, cepstra)


def _analyze_blocks(blocks: Sequence[np.ndarray]) -> list[tuple[np.ndarray, ...]]:
    """Return the speech probabilities, overlap probabilities, powers and cepstra of each block's frames."""
    results: list[tuple[np.ndarray, ...]] = []
    for frames in blocks:
        powers = np.where(np.ptp(frames, axis=1) > 0, frames.var(axis=1), 0)
        # The networks normalize the gain of each window, so digital silence needs a noise floor.
        noise = np.random.default_rng(0).random(frames.size, np.float32) - np.float32(0.5)
        samples = frames.ravel() + noise * (1e-5 * float(powers.max()) ** 0.5 or 1)
        mel_powers = compute_centered_mel_powers(samples)
        results.append(
            (
                compute_any_speech_probabilities(mel_powers),
                compute_overlap_probabilities(load_network(OVERLAP_MODEL), mel_powers),
                powers,
                compute_vad_frame_cepstra(mel_powers),
            )
        )
    return results
