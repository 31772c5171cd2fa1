"""The standardization that T-norm, Z-norm and S-norm share."""

import numpy as np
from numpy.typing import ArrayLike


def standardize_scores(
    scores: ArrayLike, mean: ArrayLike, variance: ArrayLike, min_std: float | np.ndarray = 0
) -> np.ndarray:
    r"""Standardize scores by the mean and variance of cohort scores.

    .. math:: z = \frac{s - \mu}{\sqrt{\sigma^2 + \sigma_\mathrm{min}^2}}

    The statistics of the test recording yield T-norm, and those of the speaker model yield Z-norm.

    Parameters
    ----------
    scores, mean, variance : array-like
        They are broadcast against each other. float32 arrays yield a float32 result.
    min_std : float or ndarray, default=0
        :math:`\sigma_\mathrm{min}`, a lower bound on the denominator.

    Returns
    -------
    z_scores : ndarray

    Examples
    --------
    >>> standardize_scores([11.0, -4.0], mean=1.0, variance=16.0, min_std=3.0)
    array([ 2., -1.])
    """
    min_variance = min_std**2 if isinstance(min_std, np.ndarray) else float(min_std) ** 2
    return np.subtract(scores, mean) / np.sqrt(np.add(variance, min_variance))
