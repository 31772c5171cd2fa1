"""Mapping, weighting and summing scores: eq. 9-11 of Choi, Lee and Seo (2007)."""

from collections.abc import Iterable
from itertools import zip_longest

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._typing import Scores

_SNR_RANGE = (1.0, 12.0)  # dB


def score_mapping(impostor_scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    r"""The mean and the scale that map each band's impostor scores to mean 0 and variance 1.

    .. math:: d_\mathrm{map}^{(k)} = \mu_R + \frac{\sigma_R}{\sigma_k} \bigl(d^{(k)} - \mu_k\bigr)

    The paper does not specify the reference distribution. We use :math:`\mu_R = 0` and :math:`\sigma_R = 1`.
    `fuse_scores` applies the mapping.

    Parameters
    ----------
    impostor_scores : array-like of shape (n_bands, n_trials)
        The non-target scores, in each band or under each system.

    Returns
    -------
    means, scales : ndarray of shape (n_bands,)
        :math:`\mu_k` and :math:`\sigma_k`. The scale of constant scores is 1.

    References
    ----------
    .. [1] M. Choi, Y. Lee and C. Seo, "PCA Covariance Model Based on Multiband for Speaker
       Verification", 2007, eq. 9.

    Examples
    --------
    >>> score_mapping([[0.0, 2.0], [10.0, 30.0]])
    (array([ 1., 20.]), array([ 1., 10.]))
    """
    scores = np.asarray(impostor_scores)
    if scores.ndim != 2 or scores.size == 0:
        raise ValueError(f"impostor_scores must have shape (n_bands, n_trials); got {scores.shape}.")
    stds = scores.std(axis=1)
    return scores.mean(axis=1), np.where(stds == 0, 1, stds)


def noise_weights(noise_level: ArrayLike) -> np.ndarray:
    r"""Weight each band by the inverse of its log energy in silence.

    .. math:: w_k = \frac{\varphi_k}{\sum_l \varphi_l}, \qquad \varphi_k = 1 / \max(E_k, 1)

    Parameters
    ----------
    noise_level : array-like of shape (..., n_bands)
        :math:`E_k` in dB, from `Features`. The weights depend on the gain, which the front ends normalize.

    Returns
    -------
    weights : ndarray of shape (..., n_bands)

    References
    ----------
    .. [1] M. Choi, Y. Lee and C. Seo, "PCA Covariance Model Based on Multiband for Speaker
       Verification", 2007, eq. 10.

    Examples
    --------
    >>> noise_weights([20, 60])
    array([0.75, 0.25])
    """
    inverses = 1 / np.maximum(noise_level, 1)
    return inverses / inverses.sum(axis=-1, keepdims=True)


def snr_weights(speech_level: ArrayLike, noise_level: ArrayLike) -> np.ndarray:
    r"""Weight each band by its speech-to-noise ratio, which is independent of the gain.

    .. math:: w_k = \frac{\varphi_k}{\sum_l \varphi_l}, \qquad \varphi_k = \min(\max(S_k - E_k, 1), 12)

    Parameters
    ----------
    speech_level, noise_level : array-like of shape (..., n_bands)
        :math:`S_k` and :math:`E_k` in dB, from `Features`.

    Returns
    -------
    weights : ndarray of shape (..., n_bands)

    References
    ----------
    .. [1] M. Choi, Y. Lee and C. Seo, "PCA Covariance Model Based on Multiband for Speaker
       Verification", 2007, eq. 10, with a different :math:`\varphi_k`.

    Examples
    --------
    >>> snr_weights([60, 60], [20, 56])
    array([0.75, 0.25])
    """
    ratios = np.subtract(speech_level, noise_level).clip(*_SNR_RANGE)
    return ratios / ratios.sum(axis=-1, keepdims=True)


def fuse_scores(
    scores: Iterable[ArrayLike], weights: ArrayLike, *, means: ArrayLike = 0.0, scales: ArrayLike = 1.0
) -> Scores:
    r"""Map each band's scores to one scale, and sum them with weights.

    .. math:: D = \sum_k w_k \, \frac{d^{(k)} - \mu_k}{\sigma_k}

    This is the score of `MappedWeightedFusion`, and of `ScoreFusion`, whose "bands" are whole systems.

    Parameters
    ----------
    scores : iterable of n_bands array-likes of shape (n_recordings, n_speakers)
        They are consumed one at a time, so a generator saves memory.
    weights : array-like of shape (n_bands,) or (n_recordings, n_bands)
        For example from `noise_weights` or `snr_weights`. They are not normalized.
    means, scales : float or array-like of shape (n_bands,), default=0.0 and 1.0
        For example from `score_mapping`.

    Returns
    -------
    fused : ndarray of shape (n_recordings, n_speakers)

    References
    ----------
    .. [1] M. Choi, Y. Lee and C. Seo, "PCA Covariance Model Based on Multiband for Speaker
       Verification", 2007, eq. 9 and 11.

    Examples
    --------
    >>> low_band, high_band = [[3.0, 1.0]], [[20.0, 40.0]]
    >>> fuse_scores([low_band, high_band], [0.75, 0.25], means=[1, 20], scales=[1, 10])
    array([[1.5, 0.5]])
    """
    # The mapping is folded into the weights, which saves two passes over each band's scores.
    gains = np.atleast_2d(np.divide(weights, scales))
    fused = -(gains * means).sum(axis=1, keepdims=True)
    for band, gain in zip_longest(scores, gains.T):
        if gain is None or np.ndim(band) != 2:
            raise ValueError(
                "scores must have an array of shape (n_recordings, n_speakers) for each of the "
                f"{gains.shape[1]} weights."
            )
        fused = fused + band * gain[:, None]
    return fused
