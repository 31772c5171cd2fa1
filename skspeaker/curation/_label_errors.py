"""Label error detection: mislabeled recordings, and speakers who have several labels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from skspeaker._typing import Scores
from skspeaker.backend import Z_AT_1_PERCENT_FAR
from skspeaker.curation._embeddings import UtteranceScorer
from skspeaker.utils import group_indices, select_indices

_N_FOLDS = 5
_MIN_SUGGESTION_POSTERIOR = 0.9  # among the alternatives to the given label


class LabelError(NamedTuple):
    """An utterance that is probably mislabeled."""

    utterance_index: int
    suggested_speaker: int | None
    llr: float  #: of any other speaker against the labeled one


def find_label_errors(
    scorer: UtteranceScorer, speakers: np.ndarray, original_indices: np.ndarray
) -> Iterator[LabelError]:
    r"""Yield the utterances that are more likely from another speaker than from the labeled one, :math:`y`.

    The alternative has equal priors for an unknown speaker, whose likelihood ratio is 1, and for the
    :math:`n` other speakers together:

    .. math:: \log \Bigl( \frac12 + \frac1{2n} \sum_{j \ne y} e^{\mathrm{LLR}_j} \Bigr) - \mathrm{LLR}_y > 0
    """
    llrs = _compute_held_out_llrs(scorer, speakers, original_indices)
    is_labeled = speakers[:, None] == np.arange(llrs.shape[1])
    n_other_speakers = max(len(np.unique(speakers)) - 1, 1)
    weighted_llrs = np.where(is_labeled | np.isnan(llrs), -np.inf, llrs) - np.log(2 * n_other_speakers)
    alternative_llrs = np.logaddexp(logsumexp(weighted_llrs, axis=1), -np.log(2))
    error_llrs = alternative_llrs - llrs[is_labeled]
    for index in np.flatnonzero(error_llrs > 0).tolist():
        best_speaker = int(weighted_llrs[index].argmax())
        log_posterior = weighted_llrs[index, best_speaker] - alternative_llrs[index]
        is_confident = log_posterior > np.log(_MIN_SUGGESTION_POSTERIOR)
        yield LabelError(index, best_speaker if is_confident else None, float(error_llrs[index]))


def find_duplicate_speakers(
    scorer: UtteranceScorer, speakers: np.ndarray, label_errors: Sequence[LabelError]
) -> Iterator[tuple[int, int, float]]:
    """Yield the pairs of speaker indices that are probably the same speaker, each with its LLR.

    The LLR must exceed both the 1% FAR threshold and the log prior odds against a match, log(n_speakers).
    """
    # One mislabeled utterance would make two speakers similar, so it is excluded. If half or more of a
    # speaker's utterances are flagged, they are retained: the label is then likely a duplicate.
    is_flagged = np.isin(np.arange(len(speakers)), [error.utterance_index for error in label_errors])
    is_minority_flagged = np.bincount(speakers, is_flagged) < np.bincount(speakers) / 2
    indices = np.flatnonzero(~(is_flagged & is_minority_flagged[speakers]))
    scorer = scorer._replace(utterances=select_indices(scorer.utterances, indices))

    llr_calibration = scorer.calibration.llr_calibration
    llrs = llr_calibration.compute_llrs(scorer.score_group_pairs(speakers[indices]))
    threshold = max(llr_calibration.compute_llrs(Z_AT_1_PERCENT_FAR), np.log(len(llrs)))
    for first, second in np.argwhere(np.triu(llrs > threshold, 1)).tolist():
        yield first, second, float(llrs[first, second])


def _compute_held_out_llrs(
    scorer: UtteranceScorer, speakers: np.ndarray, original_indices: np.ndarray
) -> Scores:
    """Score each utterance against each speaker's utterances in the other folds: NaN if there are none."""
    folds = np.empty(len(speakers), int)
    for speaker, indices in group_indices(speakers):
        _, ranks = np.unique(original_indices[indices], return_inverse=True)
        folds[indices] = (speaker + ranks) % _N_FOLDS
    folds = folds[original_indices]  # a duplicate shares its original's fold, to prevent leakage

    z_scores = np.full((len(speakers), speakers.max() + 1), np.nan, np.float32)
    for fold, test_indices in group_indices(folds):
        enrollment_indices = np.flatnonzero(folds != fold)
        if len(enrollment_indices):
            enrolled_speakers, groups = zip(*group_indices(speakers[enrollment_indices]), strict=True)
            z_scores[np.ix_(test_indices, enrolled_speakers)] = scorer.score_against_groups(
                test_indices, [enrollment_indices[group] for group in groups]
            )
    return scorer.calibration.llr_calibration.compute_llrs(z_scores)
