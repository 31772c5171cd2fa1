"""Maximum a posteriori (MAP) adaptation of a universal background model (UBM) to a speaker."""

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._mixture import compute_map_shift
from skspeaker.utils import check_range


def map_adapt_means(counts: ArrayLike, sums: ArrayLike, means: ArrayLike, *, relevance: float) -> np.ndarray:
    r"""MAP-adapt the means of a universal background model to a speaker's Baum-Welch statistics.

    .. math:: \hat\mu_k = \frac{F_k + r \mu_k}{N_k + r}, \qquad
        N_k = \sum_t \gamma_{tk}, \qquad F_k = \sum_t \gamma_{tk} x_t

    where :math:`\gamma_{tk}` is the posterior probability of Gaussian :math:`k` for frame :math:`x_t`.
    The statistics are additive, so `GMMVerifier` and `HMMVerifier` support incremental enrollment.

    Parameters
    ----------
    counts : array-like of shape (..., n_components)
        :math:`N_k`. Leading axes, if any, stack speakers or states.
    sums : array-like of shape (..., n_components, n_features)
        :math:`F_k`.
    means : array-like of shape (..., n_components, n_features)
        The background means :math:`\mu_k`, which are broadcast against `sums`.
    relevance : float
        The relevance factor :math:`r`: the count at which a mean is adapted halfway. Must be positive.

    Returns
    -------
    adapted : ndarray of shape (..., n_components, n_features)

    References
    ----------
    .. [1] D. A. Reynolds, T. F. Quatieri and R. B. Dunn, "Speaker Verification Using Adapted Gaussian
       Mixture Models", Digital Signal Processing 10, 2000.

    Examples
    --------
    Three frames at 4 move the first mean halfway to 4. The second has no frames, and is unchanged.

    >>> map_adapt_means([3, 0], [[12.0], [0.0]], [[0.0], [9.0]], relevance=3)
    array([[2.],
           [9.]])
    """
    check_range(relevance, "relevance", 0, closed="neither")
    counts, sums, means = np.asarray(counts), np.asarray(sums), np.asarray(means)
    if counts.shape != sums.shape[:-1] or means.shape[-2:] != sums.shape[-2:]:
        raise ValueError(
            "counts must have shape (..., n_components), and sums and means (..., n_components, n_features); "
            f"got {counts.shape}, {sums.shape} and {means.shape}."
        )
    if (counts < 0).any():
        raise ValueError(f"counts must be non-negative; got a minimum of {counts.min()}.")
    return means + compute_map_shift(counts[..., None], sums, means, relevance)
