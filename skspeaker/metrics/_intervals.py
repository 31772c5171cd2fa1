"""Bootstrap confidence intervals. Speakers are resampled, since a speaker's trials are correlated."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from skspeaker.metrics._bootstrap import Metric, ResampleBatch, SpeakerBootstrap
from skspeaker.metrics._trials import check_trials


def confidence_interval(
    metric: Metric,
    y_true: ArrayLike,
    y_score: ArrayLike,
    speakers: ArrayLike,
    claims: ArrayLike | None = None,
    *,
    confidence_level: float = 0.95,
    n_resamples: int = 1000,
    random_state: int | None = 0,
) -> tuple[float, float]:
    """Estimate a confidence interval for a metric with a speaker-level percentile bootstrap.

    With few speakers or few errors the interval is too narrow, and with no errors it has zero width.

    Parameters
    ----------
    metric : callable
        ``metric(y_true, y_score)``, such as :func:`equal_error_rate`.
    y_true : array-like of shape (n_trials,)
        True or 1 for a target trial, False or 0 for a non-target trial. Both must occur.
    y_score : array-like of shape (n_trials,)
        The scores that ``metric`` takes.
    speakers : array-like of shape (n_trials,)
        The true speaker of each trial. The trials must involve at least three speakers.
    claims : array-like of shape (n_trials,), default=None
        The claimed speaker of each trial. In a resample, a non-target trial's weight is the product of the
        draw counts of its true and claimed speakers. If None, the enrolled speakers are not resampled.
    confidence_level : float, default=0.95
        The fraction of resamples that the interval covers.
    n_resamples : int, default=1000
        The number of resamples. A resample without target or non-target trials is redrawn.
    random_state : int or None, default=0
        Seeds the resampling.

    Returns
    -------
    low, high : float
        The bounds of the interval.

    Examples
    --------
    >>> from skspeaker.metrics import equal_error_rate
    >>> speakers, claims = np.indices((20, 20)).reshape(2, -1)
    >>> y_true = speakers == claims
    >>> y_score = np.random.default_rng(0).normal(2 * y_true)
    >>> low, high = confidence_interval(equal_error_rate, y_true, y_score, speakers, claims)
    >>> low < equal_error_rate(y_true, y_score) < high
    True
    """
    is_target, scores = check_trials(y_true, y_score)
    bootstrap = SpeakerBootstrap(is_target, speakers, claims)
    statistic = bootstrap.make_statistic(metric, scores)
    return _compute_percentile_interval(statistic, bootstrap, confidence_level, n_resamples, random_state)


def paired_confidence_interval(
    metric: Metric,
    y_true: ArrayLike,
    y_score_a: ArrayLike,
    y_score_b: ArrayLike,
    speakers: ArrayLike,
    claims: ArrayLike | None = None,
    *,
    confidence_level: float = 0.95,
    n_resamples: int = 1000,
    random_state: int | None = 0,
) -> tuple[float, float]:
    """Estimate a confidence interval for the difference of two systems' metrics on the same trials.

    Both systems are evaluated on the same resamples, so this can detect a difference where their
    separate intervals overlap.

    Parameters
    ----------
    metric, y_true
        As in :func:`confidence_interval`.
    y_score_a, y_score_b : array-like of shape (n_trials,)
        The scores of the two systems.
    speakers, claims, confidence_level, n_resamples, random_state
        As in :func:`confidence_interval`.

    Returns
    -------
    low, high : float
        The bounds of the interval for metric(A) - metric(B). If both are negative, A has the lower error.

    Examples
    --------
    >>> from skspeaker.metrics import equal_error_rate
    >>> speakers, claims = np.indices((20, 20)).reshape(2, -1)
    >>> y_true = speakers == claims
    >>> noise = np.random.default_rng(0).normal(size=400)
    >>> a, b = noise + 3 * y_true, noise + y_true
    >>> low, high = paired_confidence_interval(equal_error_rate, y_true, a, b, speakers, claims)
    >>> high < 0
    True
    """
    is_target, scores_a = check_trials(y_true, y_score_a)
    _, scores_b = check_trials(y_true, y_score_b)
    bootstrap = SpeakerBootstrap(is_target, speakers, claims)
    statistic_a, statistic_b = (
        bootstrap.make_statistic(metric, scores_a),
        bootstrap.make_statistic(metric, scores_b),
    )
    return _compute_percentile_interval(
        lambda batch: statistic_a(batch) - statistic_b(batch),
        bootstrap,
        confidence_level,
        n_resamples,
        random_state,
    )


def _compute_percentile_interval(
    statistic: Callable[[ResampleBatch], np.ndarray],
    bootstrap: SpeakerBootstrap,
    confidence_level: float,
    n_resamples: int,
    random_state: int | None,
) -> tuple[float, float]:
    """Return the equal-tailed percentile interval of `statistic` over `n_resamples` resamples."""
    if not 0 < confidence_level < 1:
        raise ValueError(f"confidence_level must be in (0, 1); got {confidence_level}.")
    if n_resamples < 2:
        raise ValueError(f"n_resamples must be at least 2; got {n_resamples}.")
    batches = bootstrap.resample(math.ceil(n_resamples), np.random.default_rng(random_state))
    values = np.concatenate([statistic(batch) for batch in batches])
    low, high = np.quantile(values, [(1 - confidence_level) / 2, (1 + confidence_level) / 2])
    return float(low), float(high)
