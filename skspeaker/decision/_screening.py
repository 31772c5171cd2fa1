"""Outlier detection among the enrollment utterances of one speaker."""

import math
from collections.abc import Sequence
from enum import IntEnum, auto

import numpy as np
from scipy.sparse.csgraph import connected_components

from skspeaker._typing import Scores
from skspeaker.backend import EmbeddingSystem, UtteranceEmbedding, Voiceprint, find_distinct_utterances
from skspeaker.utils import select_indices, subsample_evenly

_MAX_GROUP_SIZE = 20  # utterances are compared pairwise within groups, so the total cost is linear
_MIN_UTTERANCES = 3  # of two dissimilar utterances, either could be the outlier
_MIN_MEAN_Z_SCORE = 0.4  # the mean pairwise z-score of one speaker's utterances is rarely lower
# The typical leave-one-out z-score of a target utterance, measured on held-out speech. Scores are corrected
# by _SPEAKER_OFFSET_WEIGHT * (the speaker's median z-score - _TYPICAL_Z_SCORE).
_TYPICAL_Z_SCORE, _SPEAKER_OFFSET_WEIGHT = 2.7, 0.3
# The calibration lowers scores on a degraded channel that both sides share, which is no evidence of two
# speakers. These quality measures are therefore capped at a channel one standard deviation from clean.
_MAX_QUALITY_MEASURES = {
    "test_channel_magnitude": math.log1p(1),
    "channel_similarity": math.asinh(1),
    "bandwidth_deficit": 0.0,
    "shared_band_limit": 0.0,
    "talker_level": 0.0,
}


class UtteranceStatus(IntEnum):
    """The result of screening. Only `ACCEPTED` utterances are added to the voiceprint."""

    ACCEPTED = auto()
    DUPLICATE = auto()
    OUTLIER = auto()  #: given the other utterances, an impostor is more probable than the speaker
    IMPOSTOR = auto()  #: clearly from another speaker
    UNCONFIRMED = auto()  #: low VAD confidence, and not similar to the confident utterances


def screen_utterances(
    system: EmbeddingSystem,
    utterances: Sequence[UtteranceEmbedding],
    is_confident: np.ndarray,
    previous: Voiceprint | None = None,
) -> np.ndarray:
    """Return an `UtteranceStatus` for each utterance.

    The speaker is defined by the `previous` voiceprint, or else by the largest cluster of utterances with
    confident VAD (the first, on a tie). The cohort is not used, so the result depends only on the extractors.
    """
    voiceprints = list(map(Voiceprint.from_utterance, utterances))
    distinct = np.array(find_distinct_utterances(voiceprints, previous), int)
    confident, uncertain = distinct[is_confident[distinct]], distinct[~is_confident[distinct]]
    statuses = np.full(len(utterances), UtteranceStatus.DUPLICATE)
    statuses[confident] = UtteranceStatus.ACCEPTED
    system = system.copy_with_cohort([])
    n_groups = math.ceil(len(confident) / _MAX_GROUP_SIZE) if len(confident) > 1 or previous else 0
    for group_index in range(n_groups):
        group = confident[group_index::n_groups]
        is_impostor = _find_impostors(
            system, select_indices(utterances, group), select_indices(voiceprints, group), previous
        )
        statuses[group[is_impostor]] = UtteranceStatus.IMPOSTOR
        group = group[~is_impostor]
        is_outlier = _find_outliers(
            system, select_indices(utterances, group), select_indices(voiceprints, group), previous
        )
        statuses[group[is_outlier]] = UtteranceStatus.OUTLIER
        group = group[~is_outlier]
        if group_index == 0:
            first_group = select_indices(voiceprints, group)
        elif not previous and _is_different_speaker(system, select_indices(utterances, group), first_group):
            statuses[group] = UtteranceStatus.IMPOSTOR
    if len(uncertain):
        accepted = select_indices(voiceprints, np.flatnonzero(statuses == UtteranceStatus.ACCEPTED))
        statuses[uncertain] = _confirm_by_similarity(
            system, select_indices(utterances, uncertain), [previous, *accepted] if previous else accepted
        )
    return statuses


def is_single_speaker(system: EmbeddingSystem, utterances: list[UtteranceEmbedding]) -> bool:
    """Return whether the mean leave-one-out LLR of these distinct utterances is positive.

    Different speakers who say one short word often pass `screen_utterances`, but fail this test.
    """
    if len(utterances) < _MIN_UTTERANCES:
        return True
    utterances = subsample_evenly(utterances, _MAX_GROUP_SIZE)
    voiceprints = list(map(Voiceprint.from_utterance, utterances))
    z_scores = _score_leave_one_out(system.copy_with_cohort([]), utterances, voiceprints, previous=None)
    return bool(_convert_to_llr(system, z_scores).mean() > 0)


def score_utterance_pairs(system: EmbeddingSystem, utterances: list[UtteranceEmbedding]) -> np.ndarray:
    """Return the symmetric z-scores of all pairs, without the cohort. The diagonal is 0."""
    voiceprints = list(map(Voiceprint.from_utterance, utterances))
    return _score_pairwise(system.copy_with_cohort([]), utterances, voiceprints, previous=None)


def _find_impostors(
    system: EmbeddingSystem,
    utterances: list[UtteranceEmbedding],
    voiceprints: list[Voiceprint],
    previous: Voiceprint | None,
) -> np.ndarray:
    """Return a mask of the utterances outside the speaker's cluster.

    Single linkage tolerates a change of session or microphone, but often links different speakers by chance.
    Without `previous`, the least similar utterances are thus removed until the mean z-score is high enough.
    """
    z_scores = _score_pairwise(system, utterances, voiceprints, previous)
    seconds = min(utterance.speech_seconds for utterance in utterances)
    is_linked = z_scores > _compute_min_z_score(len(z_scores) - 1, seconds)
    _, clusters = connected_components(is_linked, directed=False)
    is_target = clusters == (clusters[0] if previous else np.bincount(clusters).argmax())
    while (n_targets := is_target.sum()) > 1 and not previous:
        mean_z_scores = z_scores[np.ix_(is_target, is_target)].sum(axis=1) / (n_targets - 1)
        if mean_z_scores.mean() > _compute_min_z_score(math.comb(n_targets, 2), seconds):
            break
        is_target[np.flatnonzero(is_target)[mean_z_scores.argmin()]] = False
    return ~is_target[-len(utterances) :]


def _find_outliers(
    system: EmbeddingSystem,
    utterances: list[UtteranceEmbedding],
    voiceprints: list[Voiceprint],
    previous: Voiceprint | None,
) -> np.ndarray:
    """Return a mask of the utterances whose leave-one-out posterior favors an impostor.

    Too many target utterances meet this condition to raise an error, but excluding them costs little.
    """
    n_utterances = len(utterances) + (previous.n_utterances if previous else 0)
    if n_utterances < _MIN_UTTERANCES or not utterances:
        return np.zeros(len(utterances), bool)
    z_scores = _score_leave_one_out(system, utterances, voiceprints, previous)
    median = _TYPICAL_Z_SCORE if previous else np.median(z_scores)
    llr = _convert_to_llr(system, z_scores - _SPEAKER_OFFSET_WEIGHT * (median - _TYPICAL_Z_SCORE))
    # Noise lowers all scores, so an outlier must also be one standard deviation below the median.
    return (llr < _compute_min_llr(n_utterances - 1)) & (z_scores < median - 1)


def _is_different_speaker(
    system: EmbeddingSystem, utterances: list[UtteranceEmbedding], voiceprints: list[Voiceprint]
) -> bool:
    """Return whether a group is from another speaker than `voiceprints`, as when two speakers alternate."""
    z_scores = _compute_z_scores(system, utterances, [Voiceprint.merge(voiceprints)])
    return bool(np.median(z_scores) < _MIN_MEAN_Z_SCORE)


def _confirm_by_similarity(
    system: EmbeddingSystem, utterances: list[UtteranceEmbedding], accepted: list[Voiceprint]
) -> np.ndarray:
    """Return a status for each utterance with low VAD confidence. Enrolled noise would match other noise."""
    if not accepted:
        return np.full(len(utterances), UtteranceStatus.UNCONFIRMED)
    voiceprint = Voiceprint.merge(accepted)
    llr = _convert_to_llr(system, _compute_z_scores(system, utterances, [voiceprint])[:, 0])
    return np.select(
        [llr > 0, llr > _compute_min_llr(voiceprint.n_utterances)],
        [UtteranceStatus.ACCEPTED, UtteranceStatus.OUTLIER],
        UtteranceStatus.UNCONFIRMED,
    )


def _compute_z_scores(
    system: EmbeddingSystem, utterances: list[UtteranceEmbedding], voiceprints: list[Voiceprint]
) -> Scores:
    """Return z-scores of shape (n_utterances, n_voiceprints), with `_MAX_QUALITY_MEASURES` applied."""
    scores = system.compute_trial_scores(utterances, system.build_gallery(voiceprints))
    measures = scores.quality_measures
    capped = {name: measures[name].clip(max=limit) for name, limit in _MAX_QUALITY_MEASURES.items()}
    return system.calibration.compute_z_scores(scores._replace(quality_measures=measures | capped))


def _score_pairwise(
    system: EmbeddingSystem,
    utterances: list[UtteranceEmbedding],
    voiceprints: list[Voiceprint],
    previous: Voiceprint | None,
) -> np.ndarray:
    """Return symmetric z-scores with a zero diagonal. `previous`, if any, is the first row and column."""
    z_scores = _compute_z_scores(system, utterances, [previous, *voiceprints] if previous else voiceprints)
    if previous:
        z_scores = np.vstack([np.r_[0, z_scores[:, 0]], z_scores])
    np.fill_diagonal(z_scores, 0)
    return (z_scores + z_scores.T) / 2


def _score_leave_one_out(
    system: EmbeddingSystem,
    utterances: list[UtteranceEmbedding],
    voiceprints: list[Voiceprint],
    previous: Voiceprint | None,
) -> np.ndarray:
    """Return the z-score of each utterance against the merged voiceprint of the others and `previous`."""
    enrolled = [previous] if previous else []
    merged = [
        Voiceprint.merge(enrolled + voiceprints[:index] + voiceprints[index + 1 :])
        for index in range(len(utterances))
    ]
    return _compute_z_scores(system, utterances, merged).diagonal()


def _convert_to_llr(system: EmbeddingSystem, z_scores: np.ndarray) -> np.ndarray:
    intercept, slope = system.calibration.llr_calibration
    return intercept + slope * z_scores


def _compute_min_llr(n_other_utterances: int) -> float:
    """Return the LLR at which the posterior odds are even, given a prior of one impostor utterance."""
    return -math.log(min(n_other_utterances, _MAX_GROUP_SIZE))


def _compute_min_z_score(n_comparisons: int, seconds: float) -> float:
    """Return `_MIN_MEAN_Z_SCORE` minus one standard error, which grows if `seconds` of speech is below 1."""
    return _MIN_MEAN_Z_SCORE - 1 / math.sqrt(n_comparisons * min(seconds, 1))
