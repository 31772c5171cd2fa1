"""Open-set identification of the clusters of one recording."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from skspeaker._typing import Label, Scores, Waveform
from skspeaker.audio import UnusableRecording
from skspeaker.backend import compute_z_threshold
from skspeaker.diarization._clustering import regroup_clusters
from skspeaker.diarization._turns import (
    DEFAULT_MAX_PAUSE,
    Diarization,
    fill_short_pauses,
    is_short_pause,
    iter_turns,
    select_main_speakers,
)
from skspeaker.diarization._utterances import concatenate_speaker_turns
from skspeaker.metrics import Span
from skspeaker.utils import label_progress, map_items

#: Stricter than the diarizer's default: splitting a speaker only shortens their test speech, but merging
#: two gives one of them the other's name.
IDENTIFICATION_MIN_SIMILARITY = 0.9
_MAX_SCORE_GAIN = 1.5  # in z-score units, as for a cohort


class Match(NamedTuple):
    """The top-scoring enrolled speaker of a cluster."""

    name: Label | None
    margin: float  #: on the scale of `decision_function`


_NO_MATCH = Match(None, np.nan)


def identify_speakers(
    diarization: Diarization,
    *,
    speakers: np.ndarray,
    score_waveform: Callable[[Waveform], Scores],
    to_llr: Callable[[Scores], Scores],
    false_accept_rate: float,
    n_jobs: int | None,
) -> list[Span]:
    """Identify each diarized speaker among the enrolled `speakers`, and return spans that do not overlap.

    `score_waveform` returns a margin for each of `speakers`, and `to_llr` converts margins.
    """
    if diarization.clustering is None:
        return []
    matches = [_NO_MATCH] * diarization.n_speakers
    if len(speakers):
        speech = concatenate_speaker_turns(diarization, DEFAULT_MAX_PAUSE)
        with label_progress("Identifying speakers"):
            margins = map_items(partial(_score_clusters, score_waveform, len(speakers)), speech, n_jobs)
        matches = find_matches(np.array(margins), speakers, false_accept_rate)
    names = assign_names(matches, len(speakers), false_accept_rate)
    llrs = to_llr(np.array([match.margin for match in matches])).tolist()
    groups = regroup_clusters(diarization.clustering, [i for i, name in enumerate(names) if name is None])
    return _make_spans(diarization, names, llrs, groups)


def _make_spans(
    diarization: Diarization, names: Sequence[Label | None], llrs: Sequence[float], groups: dict[int, int]
) -> list[Span]:
    """`names` and `llrs` have an item for each cluster, and `groups` for each cluster without a name."""
    turns = iter_turns(fill_short_pauses(select_main_speakers(diarization), DEFAULT_MAX_PAUSE))
    spans: list[Span] = []
    unknown_indices: dict[int, int] = {}
    previous_turn = previous_identity = None
    for turn in turns:
        name, llr, unknown_index = names[turn.speaker], llrs[turn.speaker], None
        if name is None:
            unknown_index = unknown_indices.setdefault(groups[turn.speaker], len(unknown_indices))
        start, stop = diarization.convert_to_seconds(turn)
        # Several clusters may be one speaker. Their adjacent turns form one span, with the lower LLR.
        if (
            previous_turn
            and previous_identity == (name, unknown_index)
            and is_short_pause(previous_turn, turn, DEFAULT_MAX_PAUSE)
        ):
            spans[-1] = spans[-1]._replace(stop=stop, llr=min(spans[-1].llr, llr))
        else:
            spans.append(Span(start, stop, name, llr, unknown_index))
        previous_turn, previous_identity = turn, (name, unknown_index)
    return spans


def assign_names(matches: Sequence[Match], n_enrolled: int, false_accept_rate: float) -> list[Label | None]:
    """Return the name of each accepted match and None for the others, testing by descending margin.

    A speaker who has been assigned is unlikely to be another cluster too, so `false_accept_rate` is divided
    among the unassigned speakers, as in Holm's step-down procedure. An assigned speaker is still accepted
    at the threshold of `identify`, since their turns may have been split into two clusters.
    """
    names: list[Label | None] = [None] * len(matches)
    assigned: set[Label] = set()
    for index in np.argsort([-match.margin for match in matches]):
        name, margin = matches[index]
        if name is None:
            continue
        n_comparisons = n_enrolled if name in assigned else n_enrolled - len(assigned)
        corrected_threshold = compute_z_threshold(false_accept_rate, n_comparisons)
        if margin > corrected_threshold - compute_z_threshold(false_accept_rate):
            names[index] = name
            assigned.add(name)
    return names


def find_matches(margins: Scores, speakers: np.ndarray, false_accept_rate: float) -> list[Match]:
    """Return the top-scoring speaker of each row of `margins`, which is NaN for a cluster without a score.

    The clusters that match other speakers are impostors on this recording's channel. Their mean z-score,
    which the calibration takes to be 0, is subtracted as far as it exceeds its standard error.
    """
    is_scored, best_indices = ~np.isnan(margins[:, 0]), margins.argmax(axis=1)
    z_offset = compute_z_threshold(false_accept_rate)
    matches = []
    for row, index in zip(margins, best_indices, strict=True):
        impostor_z_scores = margins[is_scored & (best_indices != index), index] + z_offset
        count = max(len(impostor_z_scores), 1)
        mean = impostor_z_scores.sum() / count
        shift = np.sign(mean) * max(abs(mean) - count**-0.5, 0)
        margin = float(row[index] - max(shift, -_MAX_SCORE_GAIN))
        matches.append(_NO_MATCH if np.isnan(margin) else Match(speakers[index].item(), margin))
    return matches


def _score_clusters(
    score_waveform: Callable[[Waveform], Scores], n_enrolled: int, speech: Sequence[Waveform]
) -> Scores:
    margins = np.full((len(speech), n_enrolled), np.nan, np.float32)
    for row, waveform in zip(margins, speech, strict=True):
        with suppress(UnusableRecording):  # too short to score
            row[:] = score_waveform(waveform)
    return margins
