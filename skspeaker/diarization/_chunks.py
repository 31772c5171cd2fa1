"""Split the speech at pauses, and into chunks of about 1.2 s, which are embedded and clustered."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skspeaker.diarization._activity import Activity
from skspeaker.features import MIN_SPEECH_FRAMES

CHUNK_FRAMES = 60
_MAX_PAUSE_FRAMES = 12  # within one chunk
_DURATION_EXPONENT = 0.7  # an embedding's precision grows more slowly than its duration
_MIN_WEIGHT = 0.05


class Chunks(NamedTuple):
    """The speech chunks of a recording, by source and then in time order."""

    frame_indices: list[np.ndarray]  #: the speech frames of each chunk in its source
    source_indices: np.ndarray
    weights: np.ndarray  #: 1 for `CHUNK_FRAMES` frames without overlapped speech
    follows_pause: np.ndarray


def split_speech(activities: Sequence[Activity]) -> Chunks:
    """Split each speech region into equal chunks. A region shorter than a syllable gets none."""
    frame_indices, source_indices, weights, follows_pause = [], [], [], []
    for source_index, activity in enumerate(activities):
        speech = np.flatnonzero(activity.is_speech)
        starts = np.flatnonzero(np.diff(speech) > _MAX_PAUSE_FRAMES) + 1
        for start, stop in pairwise([0, *starts, len(speech)]):
            if stop - start < MIN_SPEECH_FRAMES:
                continue
            n_chunks = max(round((stop - start) / CHUNK_FRAMES), 1)
            for index, chunk in enumerate(np.array_split(speech[start:stop], n_chunks)):
                purity = 1 - activity.overlap_probabilities[chunk].mean()
                frame_indices.append(chunk)
                source_indices.append(source_index)
                weights.append(max(purity * (len(chunk) / CHUNK_FRAMES) ** _DURATION_EXPONENT, _MIN_WEIGHT))
                follows_pause.append(index == 0)
    return Chunks(
        frame_indices, np.array(source_indices, int), np.array(weights, float), np.array(follows_pause, bool)
    )
