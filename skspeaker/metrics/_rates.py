"""Miss rate (FRR), false accept rate (FAR) and EER. A trial is accepted if score >= threshold."""

from bisect import bisect_right

import numpy as np
from numpy.typing import ArrayLike

from skspeaker.metrics._trials import Side, split_trials


def equal_error_rate(
    y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Compute the equal error rate (EER): the error rate at which FRR equals FAR.

    The two curves are interpolated linearly where they cross. Tied scores share one threshold, so
    constant scores give 0.5.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        True or 1 for a target trial, False or 0 for a non-target trial. Both must occur.
    y_score : array-like of shape (n_trials,)
        Similarity scores: higher favors the target hypothesis.
    sample_weight : array-like of shape (n_trials,), default=None
        The non-negative weight of each trial.

    Returns
    -------
    float
        Between 0 and 1; lower is better.

    Examples
    --------
    >>> equal_error_rate([1, 1, 1, 1, 0, 0, 0, 0], [9, 8, 7, 3, 6, 2, 1, 0])
    0.25
    """
    targets, impostors = split_trials(y_true, y_score, sample_weight)

    def compute_rate_difference(threshold: float, side: Side = "left") -> float:
        """Return FRR - FAR, which increases with `threshold` from -1 to 1."""
        return targets.compute_reject_rate(threshold, side) - impostors.compute_accept_rate(threshold, side)

    # The curves cross just above the highest score with FRR - FAR <= 0. Bisection
    # finds it without building either curve.
    crossing = max(
        scores[count - 1]
        for scores in (targets.scores, impostors.scores)
        if (count := bisect_right(scores, 0.0, key=compute_rate_difference))
    )
    differences = compute_rate_difference(crossing), compute_rate_difference(crossing, "right")
    miss_rates = targets.compute_reject_rate(crossing), targets.compute_reject_rate(crossing, "right")
    return float(np.interp(0, differences, miss_rates))


def miss_rate_at(y_true: ArrayLike, y_score: ArrayLike, *, false_accept_rate: float = 0.01) -> float:
    """Compute FRR at a given FAR: the lowest miss rate of any threshold with FAR <= `false_accept_rate`.

    There is no interpolation, so an actual threshold attains the result.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        True or 1 for a target trial, False or 0 for a non-target trial. Both must occur.
    y_score : array-like of shape (n_trials,)
        Similarity scores: higher favors the target hypothesis.
    false_accept_rate : float, default=0.01
        The maximum FAR, from 0 to 1.

    Returns
    -------
    float
        Between 0 and 1; lower is better.

    Examples
    --------
    >>> miss_rate_at([1, 1, 1, 1, 0, 0, 0, 0], [9, 8, 5, 3, 6, 2, 1, 0], false_accept_rate=0.1)
    0.5
    """
    if not 0 <= false_accept_rate <= 1:
        raise ValueError(f"false_accept_rate must be in [0, 1]; got {false_accept_rate}.")
    targets, impostors = split_trials(y_true, y_score)
    return float(np.mean(impostors.compute_accept_rate(targets.scores) > false_accept_rate))


def error_rates(y_true: ArrayLike, y_score: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the DET curve: the miss rate (FRR) and the false accept rate (FAR) at every threshold.

    A trial is accepted when its score is at least the threshold.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        True or 1 for a target trial, False or 0 for a non-target trial. Both must occur.
    y_score : array-like of shape (n_trials,)
        Similarity scores: higher favors the target hypothesis.

    Returns
    -------
    thresholds : ndarray of shape (n_thresholds,)
        The distinct scores in ascending order, then infinity, which rejects every trial.
    miss_rates : ndarray of shape (n_thresholds,)
        The fraction of target trials rejected, increasing from 0 to 1.
    false_accept_rates : ndarray of shape (n_thresholds,)
        The fraction of non-target trials accepted, decreasing from 1 to 0.

    Examples
    --------
    >>> error_rates([0, 1, 0, 1], [1, 2, 3, 4])
    (array([ 1.,  2.,  3.,  4., inf]),
     array([0. , 0. , 0.5, 0.5, 1. ]),
     array([1. , 0.5, 0.5, 0. , 0. ]))
    """
    targets, impostors = split_trials(y_true, y_score)
    scores = np.union1d(targets.scores, impostors.scores)
    return (
        np.append(scores, np.inf),
        np.append(targets.compute_reject_rate(scores), 1),
        np.append(impostors.compute_accept_rate(scores), 0),
    )
