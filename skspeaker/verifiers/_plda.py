"""Probabilistic linear discriminant analysis (PLDA), as the two-covariance model."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh

from skspeaker._typing import Scores
from skspeaker.verifiers._validation import check_array, check_covariances


def plda_score(
    X: ArrayLike, means: ArrayLike, counts: ArrayLike, *, within: ArrayLike, between: ArrayLike
) -> Scores:
    r"""PLDA log-likelihood ratio (same versus different speaker) of each test embedding and speaker.

    Speaker means are distributed around 0 with covariance :math:`B`, and embeddings around their speaker's
    mean with covariance :math:`W`. For a speaker with :math:`n` enrollment embeddings of mean :math:`\bar x`,

    .. math:: s(x) = \ln \frac{\mathcal N(x \mid n P W^{-1} \bar x,\ W + P)}{\mathcal N(x \mid 0,\ W + B)},
        \qquad P = (B^{-1} + n W^{-1})^{-1}

    This is the score of ``EmbeddingVerifier("plda")``, which also estimates the two covariances.

    Parameters
    ----------
    X : array-like of shape (n_recordings, n_features)
        The test embeddings, minus the global mean.
    means : array-like of shape (n_speakers, n_features)
        The mean of each speaker's enrollment embeddings, minus the global mean.
    counts : array-like of shape (n_speakers,)
        The number of enrollment embeddings of each speaker.
    within, between : array-like of shape (n_features, n_features)
        :math:`W` and :math:`B`, both positive definite.

    Returns
    -------
    scores : ndarray of shape (n_recordings, n_speakers)

    References
    ----------
    .. [1] S. Ioffe, "Probabilistic Linear Discriminant Analysis", ECCV, 2006.

    Examples
    --------
    >>> plda_score([[2.0], [-2.0]], [[2.0]], [1], within=[[1.0]], between=[[4.0]]).round(2)
    array([[ 0.87],
           [-2.69]])
    """
    X = check_array(X, "X", "n_recordings", "n_features")
    n_features = X.shape[1]
    means = check_array(means, "means", "n_speakers", n_features)
    counts = check_array(counts, "counts", len(means))
    if (counts < 0).any():
        raise ValueError(f"counts must be non-negative; got a minimum of {counts.min()}.")
    within = check_array(within, "within", n_features, n_features)
    between = check_array(between, "between", n_features, n_features)
    check_covariances(within, "within")
    check_covariances(between, "between")

    variances, projection = diagonalize_covariances(within, between)
    embedding_sums = counts[:, None] * means @ projection
    return compute_plda_llrs(X @ projection, compute_speaker_coefficients(counts, embedding_sums, variances))


def diagonalize_covariances(within: np.ndarray, between: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the projected between-speaker variances, and the projection that whitens `within`."""
    variances, projection = eigh(between, within, check_finite=False)
    return variances.clip(min=0), projection  # rounding can make those of a singular `between` negative


class PLDACoefficients(NamedTuple):
    """The score of a projected embedding ``x`` is ``weights @ [1, x, curvatures @ x**2]``.

    The weights of ``x**2`` depend only on the enrollment count, so they are stored once per distinct count.
    """

    weights: np.ndarray  #: of shape (n_speakers, 1 + n_dimensions + n_distinct_counts)
    curvatures: np.ndarray  #: of shape (n_distinct_counts, n_dimensions)


def compute_speaker_coefficients(
    counts: np.ndarray, embedding_sums: np.ndarray, between: np.ndarray
) -> PLDACoefficients:
    """Compute the coefficients from the projected `embedding_sums` and between-speaker variances."""
    unique_counts, count_indices = np.unique(counts, return_inverse=True)
    # A test embedding is Gaussian around the speaker's posterior mean (target) or around 0 (non-target).
    posterior_variances = between / (1 + unique_counts[:, None] * between)
    target_variances = 1 + posterior_variances
    nontarget_variances = 1 + between
    means = posterior_variances[count_indices] * embedding_sums
    slopes = means / target_variances[count_indices]
    constants = (
        -(
            np.log(target_variances / nontarget_variances).sum(axis=1)[count_indices]
            + np.vecdot(means, slopes)
        )
        / 2
    )
    count_one_hot = count_indices[:, None] == np.arange(len(unique_counts))
    weights = np.hstack([constants[:, None], slopes, count_one_hot], dtype=embedding_sums.dtype)
    return PLDACoefficients(
        weights, ((1 / nontarget_variances - 1 / target_variances) / 2).astype(embedding_sums.dtype)
    )


def compute_plda_llrs(projected: np.ndarray, coefficients: PLDACoefficients) -> Scores:
    """Return the log-likelihood ratio of each projected embedding for each speaker."""
    ones = np.ones((len(projected), 1), projected.dtype)
    return np.hstack([ones, projected, projected**2 @ coefficients.curvatures.T]) @ coefficients.weights.T
