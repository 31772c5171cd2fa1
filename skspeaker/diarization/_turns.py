"""Frame labels to speaker turns: overlap assignment, and the merging of sources and of short pauses."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skspeaker.diarization._activity import Activity
from skspeaker.diarization._clustering import Clustering
from skspeaker.diarization._overlap import compute_overlap_mask
from skspeaker.diarization._resegmentation import NO_SPEAKER
from skspeaker.diarization._sources import FRAMES_PER_SECOND

DEFAULT_MAX_PAUSE = 1.0  # seconds; the longest pause within a turn
_MAX_SECOND_SPEAKER_DISTANCE = 30 * FRAMES_PER_SECOND


class Turn(NamedTuple):
    start: int  #: a frame index
    stop: int
    speaker: int


class Diarization(NamedTuple):
    """The result of the stages. Each list has one item per source, with one row per frame."""

    sources: list[np.ndarray]
    activities: list[Activity]
    labels: list[np.ndarray]  #: the main speaker's cluster, or `NO_SPEAKER`
    clustering: Clustering | None  #: None without speech
    offset: float  #: the time of the first frame, in seconds

    @property
    def n_speakers(self) -> int:
        return 1 + max(int(labels.max(initial=NO_SPEAKER)) for labels in self.labels)

    def convert_to_seconds(self, turn: Turn) -> tuple[float, float]:
        return self.offset + turn.start / FRAMES_PER_SECOND, self.offset + turn.stop / FRAMES_PER_SECOND


def find_turns(diarization: Diarization, max_pause: float, *, detect_overlap: bool) -> list[Turn]:
    """Return the turns of all sources in time order. Turns of different speakers may overlap."""
    turns: list[Turn] = []
    for activity, labels in zip(diarization.activities, diarization.labels, strict=True):
        turns += iter_turns(fill_short_pauses(labels, max_pause))
        if detect_overlap and len(labels):
            is_overlap = compute_overlap_mask(activity.overlap_probabilities)
            turns += iter_turns(find_second_speakers(labels, is_overlap))
    return sorted(_merge_overlapping_turns(turns))


def select_main_speakers(diarization: Diarization) -> np.ndarray:
    """Return one label for each frame. Among concurrent sources, the speaker who started last has it."""
    main_labels = np.full(max(map(len, diarization.labels)), NO_SPEAKER)
    for start, stop, speaker in sorted(turn for labels in diarization.labels for turn in iter_turns(labels)):
        main_labels[start:stop] = speaker
    return main_labels


def find_second_speakers(labels: np.ndarray, is_overlap: np.ndarray) -> np.ndarray:
    """Return, for each overlapped speech frame, the other speaker who is nearest in time."""
    second_labels = np.full(len(labels), NO_SPEAKER)
    speech = np.flatnonzero(labels != NO_SPEAKER)
    changes = np.flatnonzero(np.diff(labels[speech])) + 1
    for start, stop in pairwise([0, *changes, len(speech)]):
        frames = speech[start:stop][is_overlap[speech[start:stop]]]
        neighbors = speech[[index for index in (start - 1, stop) if 0 <= index < len(speech)]]
        if len(frames) and len(neighbors):
            distances = np.abs(frames[:, None] - neighbors)
            is_near = distances.min(axis=1) <= _MAX_SECOND_SPEAKER_DISTANCE
            second_labels[frames[is_near]] = labels[neighbors[distances.argmin(axis=1)]][is_near]
    return second_labels


def fill_short_pauses(labels: np.ndarray, max_pause: float) -> np.ndarray:
    """Give each pause of at most `max_pause` seconds between turns of one speaker to that speaker."""
    filled = labels.copy()
    for first, second in pairwise(iter_turns(labels)):
        if first.speaker == second.speaker and is_short_pause(first, second, max_pause):
            filled[first.stop : second.start] = first.speaker
    return filled


def is_short_pause(first: Turn, second: Turn, max_pause: float) -> bool:
    """Return whether `second` starts at most `max_pause` seconds after `first` stops."""
    return (second.start - first.stop) / FRAMES_PER_SECOND <= max_pause


def iter_turns(labels: np.ndarray) -> Iterator[Turn]:
    """Yield each run of frames that have one speaker."""
    edges = np.flatnonzero(np.diff(labels, prepend=NO_SPEAKER, append=NO_SPEAKER)).tolist()
    for start, stop in pairwise(edges):
        if labels[start] != NO_SPEAKER:
            yield Turn(start, stop, int(labels[start]))


def _merge_overlapping_turns(turns: Iterable[Turn]) -> list[Turn]:
    """Return the union of each speaker's turns."""
    merged: list[Turn] = []
    for turn in sorted(turns, key=lambda turn: (turn.speaker, turn.start)):
        if merged and merged[-1].speaker == turn.speaker and turn.start <= merged[-1].stop:
            merged[-1] = merged[-1]._replace(stop=max(merged[-1].stop, turn.stop))
        else:
            merged.append(turn)
    return merged
