"""Validation of trials, and the empirical distributions of target and non-target scores."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

type Side = Literal["left", "right"]


def check_trials(y_true: ArrayLike, y_score: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return `y_true` as booleans and `y_score` as floats. Raise ValueError if either is invalid."""
    y_true, y_score = np.asarray(y_true), np.asarray(y_score)
    if y_true.shape != y_score.shape:
        raise ValueError(f"y_score has shape {y_score.shape}; expected the shape of y_true, {y_true.shape}.")
    if y_true.dtype != bool and not ((y_true == 0) | (y_true == 1)).all():
        invalid_value = y_true[(y_true != 0) & (y_true != 1)].tolist()[0]
        raise ValueError(
            f"y_true contains {invalid_value!r}; expected True or 1 for a target trial, and False or 0 for a "
            "non-target trial."
        )
    is_target = y_true.astype(bool, copy=False)
    if not is_target.any():
        raise ValueError("y_true has no target trial; expected at least one True or 1.")
    if is_target.all():
        raise ValueError("y_true has no impostor trial; expected at least one False or 0.")
    if y_score.dtype.kind != "f":
        y_score = y_score.astype(float)
    if np.isnan(y_score).any():
        raise ValueError(f"y_score is NaN for trial {np.isnan(y_score).argmax()}; expected a number.")
    return is_target, y_score


class ScoreDistribution:
    """The empirical distribution of one class's scores. `scores` is in ascending order."""

    def __init__(self, scores: np.ndarray, weights: np.ndarray | None = None) -> None:
        # Without weights the permutation is not needed, and sort is much faster than argsort.
        if weights is None:
            self.scores, self._cdf = np.sort(scores), None
        else:
            order = scores.argsort()
            cumulative_weights = np.append(0, weights[order].cumsum())
            if cumulative_weights[-1] == 0:
                raise ValueError(
                    "sample_weight sums to 0 over the targets or the non-targets; expected a positive sum."
                )
            self.scores, self._cdf = scores[order], cumulative_weights / cumulative_weights[-1]

    def compute_reject_rate[Thresholds: (float, np.ndarray)](
        self, threshold: Thresholds, side: Side = "left"
    ) -> Thresholds:
        """Return the fraction of scores < `threshold`, or <= `threshold` if ``side="right"``."""
        n_rejected = self.scores.searchsorted(threshold, side)
        return n_rejected / len(self.scores) if self._cdf is None else self._cdf[n_rejected]

    def compute_accept_rate[Thresholds: (float, np.ndarray)](
        self, threshold: Thresholds, side: Side = "left"
    ) -> Thresholds:
        """Return the fraction of scores >= `threshold`, or > `threshold` if ``side="right"``."""
        n_rejected = self.scores.searchsorted(threshold, side)
        # Subtract the counts and not the rates: 1 - 0.99 > 0.01 in floating point.
        n_scores = len(self.scores)
        return (n_scores - n_rejected) / n_scores if self._cdf is None else 1 - self._cdf[n_rejected]


def split_trials(
    y_true: ArrayLike, y_score: ArrayLike, sample_weight: ArrayLike | None = None
) -> list[ScoreDistribution]:
    """Return the score distributions of the target trials and of the non-target trials."""
    is_target, scores = check_trials(y_true, y_score)
    if sample_weight is None:
        return [ScoreDistribution(scores[mask]) for mask in (is_target, ~is_target)]
    weights = np.asarray(sample_weight, dtype=float)
    if weights.shape != scores.shape:
        raise ValueError(f"sample_weight has shape {weights.shape}; expected {scores.shape}, as y_score.")
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        raise ValueError(f"sample_weight contains {weights[~is_valid][0]}; expected finite values >= 0.")
    return [ScoreDistribution(scores[mask], weights[mask]) for mask in (is_target, ~is_target)]
