"""I-vectors: the total variability model, its EM training, and the `IVector` extractor."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from skspeaker import _mixture as mixture
from skspeaker._typing import Seed
from skspeaker.features._nuisance import normalize_rows
from skspeaker.features._vectorizers import FrameBlock, Vectorizer, train_ubm
from skspeaker.utils import check_count

_UBM_MAX_ITER, _UBM_TOL = 20, 1e-2
_INITIAL_SCALE = 0.1  # of the random loadings, in standard deviations
_BLOCK_SIZE = 256  # recordings per block; each needs an (n_factors, n_factors) matrix
_RIDGE = 1e-6  # a Gaussian with zero occupancy gets zero loadings instead of a singular system


class IVector(Vectorizer):
    """Extract i-vectors: the latent factors of a recording's offset from the UBM mean supervector.

    I-vectors model both speaker and channel variability, so score them with ``EmbeddingVerifier("plda")``.
    Training needs many more recordings than factors: pass `background` if few speakers are enrolled.
    :func:`~skspeaker.features.ivectors` has the formula.

    Parameters
    ----------
    n_components : int, default=32
        The number of Gaussians.
    n_factors : int, default=50
        The dimension of the i-vectors.
    n_iter : int, default=10
        The number of EM iterations that train the loadings.
    unit_length : bool, default=True
        Whether to apply length normalization, which is standard before PLDA.
    random_state : int, RandomState or None, default=0
        Seeds the initialization of the UBM and of the loadings.

    Attributes
    ----------
    ubm_ : Mixture
        The universal background model. Has `weights`, `means` and `variances`, for standardized frames.
    loadings_ : ndarray of shape (n_components, n_features, n_factors)
        The total-variability matrix, in each Gaussian's standard deviations.

    References
    ----------
    N. Dehak, P. Kenny, R. Dehak, P. Dumouchel and P. Ouellet, "Front-end factor analysis for speaker
    verification", IEEE Transactions on Audio, Speech, and Language Processing 19(4), 2011.

    Examples
    --------
    >>> from skspeaker import SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers()
    >>> IVector(8, n_factors=10).fit_transform(SubbandMFCC().transform(X)).shape
    (48, 10)
    """

    def __init__(
        self,
        n_components: int = 32,
        *,
        n_factors: int = 50,
        n_iter: int = 10,
        unit_length: bool = True,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.n_factors = n_factors
        self.n_iter = n_iter
        self.unit_length = unit_length
        self.random_state = random_state

    def _fit(self, sample: np.ndarray, blocks: Iterator[FrameBlock]) -> None:
        for name in ["n_components", "n_factors", "n_iter"]:
            check_count(getattr(self, name), name)
        rng = check_random_state(self.random_state)
        ubm = train_ubm(mixture.expand_frames(sample), self.n_components, _UBM_MAX_ITER, _UBM_TOL, rng)
        parts = [_compute_statistics(block, ubm) for block in blocks]
        statistics = BaumWelchStatistics(
            counts=np.concatenate([part.counts for part in parts]),
            sums=np.concatenate([part.sums for part in parts]),
        )
        loadings = rng.normal(scale=_INITIAL_SCALE, size=(*ubm.means.shape, self.n_factors))
        for _ in range(self.n_iter):
            loadings = total_variability_m_step(total_variability_e_step(statistics, loadings))
        self.ubm_, self.loadings_ = ubm, loadings

    def _compute_vectors(self, block: FrameBlock) -> np.ndarray:
        vectors = ivectors(_compute_statistics(block, self.ubm_), self.loadings_).astype(np.float32)
        return normalize_rows(vectors) if self.unit_length else vectors


def _compute_statistics(block: FrameBlock, ubm: mixture.Mixture) -> BaumWelchStatistics:
    counts, sums = block.compute_statistics(
        mixture.pack_coefficients(ubm.compute_coefficients()), len(ubm.means)
    )
    whitened = (sums - counts[..., None] * ubm.means) / np.sqrt(ubm.variances)
    return BaumWelchStatistics(counts, whitened.astype(np.float32))


class BaumWelchStatistics(NamedTuple):
    r"""The zeroth-order and centered, whitened first-order statistics of each recording.

    With :math:`\gamma_{tc}` the posterior probability of Gaussian :math:`c` for frame :math:`x_t`,

    .. math:: N_c = \sum_t \gamma_{tc} \qquad F_c = \sum_t \gamma_{tc} \, (x_t - \mu_c) / \sigma_c

    Attributes
    ----------
    counts : ndarray of shape (n_recordings, n_components)
        :math:`N`.
    sums : ndarray of shape (n_recordings, n_components, n_features)
        :math:`F`.
    """

    counts: np.ndarray
    sums: np.ndarray


class FactorMoments(NamedTuple):
    r"""Sums over recordings of the posterior moments of their factors :math:`w`.

    Attributes
    ----------
    cross : ndarray of shape (n_components, n_features, n_factors)
        The sum of :math:`F_c \, E[w]^\top`.
    weighted : ndarray of shape (n_components, n_factors, n_factors)
        The sum of :math:`N_c \, E[w w^\top]`.
    spread : ndarray of shape (n_factors, n_factors)
        The mean of :math:`E[w w^\top]`.
    """

    cross: np.ndarray
    weighted: np.ndarray
    spread: np.ndarray


def ivectors(statistics: BaumWelchStatistics, loadings: np.ndarray) -> np.ndarray:
    r"""Compute each recording's i-vector, the posterior mean of its factors.

    A recording shifts the mean of Gaussian :math:`c` by :math:`T_c w` standard deviations, where the
    factors :math:`w` are standard normal. Their posterior has the precision and the mean

    .. math:: L = I + \sum_c N_c T_c^\top T_c \qquad E[w] = L^{-1} \sum_c T_c^\top F_c

    Parameters
    ----------
    statistics : BaumWelchStatistics
    loadings : ndarray of shape (n_components, n_features, n_factors)
        The total-variability matrix :math:`T`.

    Returns
    -------
    vectors : ndarray of shape (n_recordings, n_factors)

    References
    ----------
    N. Dehak, P. Kenny, R. Dehak, P. Dumouchel and P. Ouellet, "Front-end factor analysis for speaker
    verification", IEEE Transactions on Audio, Speech, and Language Processing 19(4), 2011.

    Examples
    --------
    >>> three_frames = BaumWelchStatistics(counts=np.array([[3.0]]), sums=np.array([[[6.0]]]))
    >>> ivectors(three_frames, loadings=np.ones((1, 1, 1)))
    array([[1.5]])
    """
    means = [
        np.linalg.solve(precisions, projections[..., None])[..., 0]
        for _, precisions, projections in _iter_posterior_equations(statistics, loadings)
    ]
    return np.concatenate(means)


def total_variability_e_step(statistics: BaumWelchStatistics, loadings: np.ndarray) -> FactorMoments:
    r"""Sum the posterior moments of the recordings' factors.

    With :math:`L` and :math:`E[w]` as in :func:`ivectors`,

    .. math:: E[w w^\top] = L^{-1} + E[w] \, E[w]^\top

    Parameters
    ----------
    statistics : BaumWelchStatistics
    loadings : ndarray of shape (n_components, n_features, n_factors)

    Returns
    -------
    moments : FactorMoments
    """
    n_components, _, n_factors = loadings.shape
    cross = np.zeros(loadings.shape)
    weighted = np.zeros((n_components, n_factors, n_factors))
    second_moment_sum = np.zeros((n_factors, n_factors))
    for block, precisions, projections in _iter_posterior_equations(statistics, loadings):
        covariances = np.linalg.inv(precisions)
        means = (covariances @ projections[..., None])[..., 0]
        second_moments = covariances + means[:, :, None] * means[:, None, :]
        cross += np.tensordot(block.sums, means, axes=(0, 0))
        weighted += np.tensordot(block.counts, second_moments, axes=(0, 0))
        second_moment_sum += second_moments.sum(axis=0)
    return FactorMoments(cross, weighted, spread=second_moment_sum / len(statistics.counts))


def total_variability_m_step(moments: FactorMoments) -> np.ndarray:
    r"""Return the maximum-likelihood loadings for the posterior moments.

    .. math:: T_c = \Big(\sum F_c \, E[w]^\top\Big) \Big(\sum N_c \, E[w w^\top]\Big)^{-1} Q

    The sums run over recordings, and :math:`Q Q^\top` is the mean of :math:`E[w w^\top]`. This last
    factor, the minimum-divergence step, makes the factors standard normal again and accelerates convergence.

    Parameters
    ----------
    moments : FactorMoments

    Returns
    -------
    loadings : ndarray of shape (n_components, n_features, n_factors)
    """
    ridge = _RIDGE * np.eye(len(moments.spread))
    loadings = np.linalg.solve(moments.weighted + ridge, moments.cross.mT).mT
    return loadings @ np.linalg.cholesky(moments.spread)


def _iter_posterior_equations(
    statistics: BaumWelchStatistics, loadings: np.ndarray
) -> Iterator[tuple[BaumWelchStatistics, np.ndarray, np.ndarray]]:
    """Yield blocks of recordings, each with the two sides of ``precision @ ivector = projection``."""
    grams = loadings.mT @ loadings
    identity = np.eye(loadings.shape[-1])
    for start in range(0, len(statistics.counts), _BLOCK_SIZE):
        indices = slice(start, start + _BLOCK_SIZE)
        block = BaumWelchStatistics(statistics.counts[indices], statistics.sums[indices])
        precisions = identity + np.tensordot(block.counts, grams, axes=1)
        projections = np.tensordot(block.sums, loadings, axes=2)
        yield block, precisions, projections
