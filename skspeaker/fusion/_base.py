"""The base class of score fusion: a weighted sum of scores that are mapped to a common scale."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._typing import Scores
from skspeaker.base import EnsembleVerifier, Takes
from skspeaker.evaluation import compute_held_out_scores
from skspeaker.fusion._formulas import fuse_scores, score_mapping

_MIN_TRIALS = 4


class FusionTrials(NamedTuple):
    """Every sub-verifier's scores for the same held-out trials."""

    scores: np.ndarray  #: shape (n_estimators, n_trials)
    is_target: np.ndarray  #: shape (n_trials,)


class WeightedFusion(EnsembleVerifier):
    """An ensemble whose sub-verifiers' scores are mapped, weighted and summed."""

    mapping: bool

    def fit_mapping(self, encoded: list[Takes], needs_trials: bool) -> FusionTrials:
        """Fit the mean and std of each sub-verifier's held-out impostor scores, if `mapping` is True.

        Return the mapped trials for weight training. They may be empty unless `needs_trials` is True.
        """
        n_estimators = len(encoded)
        self.score_means_ = np.zeros(n_estimators)
        self.score_scales_ = np.ones(n_estimators)
        if not (self.mapping or needs_trials):
            return FusionTrials(np.empty((n_estimators, 0)), np.empty(0, bool))

        scores, is_target = self._compute_held_out_trials(encoded)
        if needs_trials and (is_target.all() or not is_target.any()):
            raise ValueError(
                "Learning weights needs target and non-target trials (2 speakers, and 2 recordings of one); "
                f"got {is_target.sum()} and {(~is_target).sum()}."
            )
        reference = scores if is_target.all() else scores[:, ~is_target]  # one speaker has no impostors
        n_trials = reference.shape[1]
        if self.mapping and n_trials > 1:
            self.score_means_, self.score_scales_ = score_mapping(reference)
            if n_trials < _MIN_TRIALS:  # the std of so few scores can be near 0 by chance
                max_magnitudes = abs(scores).max(axis=1)
                self.score_scales_ = np.where(max_magnitudes > 0, max_magnitudes, 1)
        mapped = (scores - self.score_means_[:, None]) / self.score_scales_[:, None]
        return FusionTrials(mapped, is_target)

    def _compute_held_out_trials(self, encoded: list[Takes]) -> FusionTrials:
        estimator_scores = []
        for estimator, estimator_data in zip(self.estimators_, encoded, strict=True):
            scores, is_target = compute_held_out_scores(
                estimator, estimator_data
            )  # the trials are the same for all
            estimator_scores.append(scores)
        return FusionTrials(np.array(estimator_scores), is_target)

    def compute_weighted_sum(self, encoded: list[tuple], gallery: list, weights: np.ndarray) -> Scores:
        """Sum the mapped scores. `weights` has shape (n_estimators,) or (n_recordings, n_estimators)."""
        scores = self.score_members(encoded, gallery)
        return fuse_scores(scores, weights, means=self.score_means_, scales=self.score_scales_)


def check_weights(weights: ArrayLike, count: int, unit: str) -> np.ndarray:
    """Validate `count` weights, one per `unit`, and normalize them to sum to 1."""
    array = np.asarray(weights, dtype=float)
    is_valid = np.isfinite(array).all() and (array >= 0).all() and array.any()
    if array.shape != (count,) or not is_valid:
        raise ValueError(
            f"weights must be {count} numbers, one per {unit}, that are non-negative and not all 0; "
            f"got {weights!r}."
        )
    return array / array.sum()
