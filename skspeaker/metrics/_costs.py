"""The detection cost function (DCF) and the log-likelihood-ratio cost (Cllr) of the NIST evaluations."""

import numpy as np
from numpy.typing import ArrayLike

from skspeaker.metrics._trials import check_trials, split_trials


def _compute_cost_weights(p_target: float, cost_miss: float, cost_false_accept: float) -> np.ndarray:
    """Return the weights of FRR and FAR, normalized so that the better constant decision costs 1."""
    if not 0 < p_target < 1:
        raise ValueError(f"p_target must be in (0, 1); got p_target={p_target}.")
    if not (0 < cost_miss < np.inf and 0 < cost_false_accept < np.inf):
        raise ValueError(
            f"cost_miss and cost_false_accept must be positive and finite; got cost_miss={cost_miss} and "
            f"cost_false_accept={cost_false_accept}."
        )
    weights = np.array([p_target * cost_miss, (1 - p_target) * cost_false_accept])
    return weights / weights.min()


def min_detection_cost(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    p_target: float = 0.01,
    cost_miss: float = 1.0,
    cost_false_accept: float = 1.0,
) -> float:
    """Compute the minimum normalized detection cost over all thresholds (minDCF).

    ``DCF = p_target * cost_miss * FRR + (1 - p_target) * cost_false_accept * FAR``, divided by the
    smaller of the two coefficients.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        True or 1 for a target trial, False or 0 for a non-target trial. Both must occur.
    y_score : array-like of shape (n_trials,)
        Similarity scores: higher favors the target hypothesis.
    p_target : float, default=0.01
        The prior probability of a target trial in the application.
    cost_miss, cost_false_accept : float, default=1.0
        The costs of a false rejection and of a false acceptance.

    Returns
    -------
    float
        From 0 to 1, where 1 is the cost of the better constant decision.

    Examples
    --------
    >>> min_detection_cost([1, 1, 1, 1, 0, 0, 0, 0], [9, 8, 5, 3, 6, 2, 1, 0])
    0.5
    """
    miss_weight, false_accept_weight = _compute_cost_weights(p_target, cost_miss, cost_false_accept)
    targets, impostors = split_trials(y_true, y_score)
    # Raising a threshold to the next target score adds no miss, so the minimum is at a target score.
    thresholds = targets.scores
    costs = miss_weight * targets.compute_reject_rate(
        thresholds
    ) + false_accept_weight * impostors.compute_accept_rate(thresholds)
    return float(min(costs.min(), miss_weight))


def detection_cost(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    p_target: float = 0.01,
    cost_miss: float = 1.0,
    cost_false_accept: float = 1.0,
) -> float:
    """Compute the normalized detection cost at the Bayes threshold (actual DCF).

    The prior and the costs set the threshold, so poor calibration shows as a cost above
    :func:`min_detection_cost`.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        True or 1 for a target trial, False or 0 for a non-target trial. Both must occur.
    y_score : array-like of shape (n_trials,)
        Natural-log likelihood ratios.
    p_target : float, default=0.01
        The prior probability of a target trial in the application.
    cost_miss, cost_false_accept : float, default=1.0
        The costs of a false rejection and of a false acceptance.

    Returns
    -------
    float
        0 is perfect, and above 1 is worse than ignoring the scores.

    Examples
    --------
    >>> detection_cost([1, 1, 0, 0], [3.0, -1.0, -2.0, -4.0], p_target=0.5)
    0.5
    """
    miss_weight, false_accept_weight = _compute_cost_weights(p_target, cost_miss, cost_false_accept)
    is_target, scores = check_trials(y_true, y_score)
    is_accepted = scores >= np.log(false_accept_weight / miss_weight)
    n_targets, n_true_accepts, n_accepted = map(
        np.count_nonzero, (is_target, is_accepted & is_target, is_accepted)
    )
    false_accept_rate = (n_accepted - n_true_accepts) / (len(scores) - n_targets)
    return float(
        miss_weight * (n_targets - n_true_accepts) / n_targets + false_accept_weight * false_accept_rate
    )


def cllr(y_true: ArrayLike, y_score: ArrayLike) -> float:
    """Compute the log-likelihood-ratio cost (Cllr), which summarizes all operating points.

    ``Cllr = (mean(log2(1 + exp(-target_llrs))) + mean(log2(1 + exp(impostor_llrs)))) / 2``

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        True or 1 for a target trial, False or 0 for a non-target trial. Both must occur.
    y_score : array-like of shape (n_trials,)
        Natural-log likelihood ratios.

    Returns
    -------
    float
        In bits: 0 is perfect, and above 1 is worse than ignoring the scores.

    Examples
    --------
    >>> cllr([1, 0], [0.0, 0.0])
    1.0
    """
    is_target, scores = check_trials(y_true, y_score)
    negative_margins = np.where(is_target, -scores, scores).astype(float, copy=False)
    # The softplus function; np.logaddexp is slower, since it is not vectorized.
    losses = np.log1p(np.exp(-abs(negative_margins))) + negative_margins.clip(min=0)
    return float((losses[is_target].mean() + losses[~is_target].mean()) / (2 * np.log(2)))


def min_cllr(y_true: ArrayLike, y_score: ArrayLike) -> float:
    """Compute minCllr: :func:`cllr` after the optimal monotonic calibration (isotonic regression).

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        True or 1 for a target trial, False or 0 for a non-target trial. Both must occur.
    y_score : array-like of shape (n_trials,)
        Similarity scores: higher favors the target hypothesis.

    Returns
    -------
    float
        In bits, between 0 and 1; lower is better.

    Examples
    --------
    >>> min_cllr([0, 1, 0, 1], [1, 2, 3, 4])
    0.5
    """
    from scipy.optimize import isotonic_regression
    from scipy.special import xlogy

    targets, impostors = split_trials(y_true, y_score)
    # The regression pools consecutive non-target trials, so the bins are the target scores and their gaps.
    edges = np.unique(targets.scores)
    cumulative_masses = [
        np.c_[trials.compute_reject_rate(edges, "left"), trials.compute_reject_rate(edges, "right")].ravel()
        for trials in (targets, impostors)
    ]
    masses = np.diff(cumulative_masses, prepend=0, append=1)
    target_mass, impostor_mass = masses[:, masses.any(axis=0)]
    total_mass = target_mass + impostor_mass
    posteriors = isotonic_regression(target_mass / total_mass, weights=total_mass).x
    losses = -xlogy(target_mass, posteriors) - xlogy(impostor_mass, 1 - posteriors)
    return float(losses.sum() / (2 * np.log(2)))
