"""Compensation of within-speaker (nuisance) variability, and length normalization."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted, validate_data

from skspeaker._estimator import Estimator
from skspeaker.utils import check_count, check_labels, check_range, group_indices

_MAX_GRAM_SIZE = 500  # up to this many vectors, the exact decomposition of their Gram matrix is cheap


class NuisanceWhitening(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Center vectors, apply regularized low-rank within-class whitening (WCCN), and L2-normalize.

    The main within-speaker directions reflect phonetic content, noise and channel. One with variance
    ``v`` is scaled by ``sqrt(f / (f + v))``, where ``f`` is `floor` times the mean variance.

    Parameters
    ----------
    n_components : int, default=60
        The maximum number of directions to attenuate.
    floor : float, default=1.0
        The regularization strength. Higher values attenuate less.
    between : float, default=0.0
        The fraction of each speaker's offset from the mean that is also treated as nuisance. A small value
        partly whitens the between-speaker covariance, which thins the tail of the impostor scores.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
    components_ : ndarray of shape (n_components, n_features)
    gains_ : ndarray of shape (n_components,)

    Examples
    --------
    >>> X = [[1, 9], [1, -9], [-1, 9], [-1, -9]]
    >>> NuisanceWhitening(floor=0.001).fit_transform(X, ["a", "a", "b", "b"]).round(1)[0]
    array([1. , 0.2], dtype=float32)
    """

    def __init__(self, n_components: int = 60, *, floor: float = 1.0, between: float = 0.0) -> None:
        self.n_components = n_components
        self.floor = floor
        self.between = between

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to vectors `X` of shape (n_recordings, n_features) and their speaker labels `y`."""
        check_count(self.n_components, "n_components", 0)
        check_range(self.floor, "floor", 0, closed="neither")
        vectors = validate_data(self, X, dtype=np.float32)
        check_range(self.between, "between", 0, 1)
        residuals = compute_speaker_residuals(vectors, check_labels(y, len(vectors)), self.between)
        self.components_, self.gains_ = fit_nuisance_axes(residuals, self.n_components, self.floor)
        self.mean_ = vectors.mean(axis=0)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return L2-normalized float32 vectors, in an array of the shape of `X`."""
        check_is_fitted(self)
        vectors = validate_data(self, X, dtype=np.float32, reset=False)
        return whiten_vectors(vectors, self.mean_, self.components_, self.gains_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def fit_nuisance_axes(
    residuals: np.ndarray, n_components: int, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the principal axes of within-speaker `residuals`, and their gains as in `NuisanceWhitening`."""
    variances, axes = compute_principal_axes(residuals, n_components)
    variance_floor = floor * np.vdot(residuals, residuals) / max(residuals.size, 1)
    return axes, np.sqrt(variance_floor / (variance_floor + variances))


def shrink_along_axes(vectors: np.ndarray, axes: np.ndarray, gains: np.ndarray) -> np.ndarray:
    r"""Scale the component of each row along each of the orthonormal `axes` by its gain.

    .. math:: W = I - \sum_i (1 - g_i) \, v_i v_i^\top
    """
    return vectors - (vectors @ axes.T * (1 - gains)) @ axes


def whiten_vectors(vectors: np.ndarray, mean: np.ndarray, axes: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Center `vectors`, scale them by `gains` along the rows of `axes`, and L2-normalize them."""
    centered = np.asarray(vectors) - mean  # `vectors` is a DataFrame under transform_output="pandas"
    return normalize_rows(shrink_along_axes(centered, axes, gains))


def compute_speaker_residuals(vectors: np.ndarray, speakers: np.ndarray, between: float = 0.0) -> np.ndarray:
    """Return each vector minus its speaker's mean, scaled so that the variance is unbiased.

    The fraction `between` of that mean's offset from the global mean is retained.
    """
    global_mean = vectors.mean(axis=0)
    parts = [vectors[:0]]  # sets the result's width if no speaker has two vectors
    for _, indices in group_indices(speakers):
        if len(indices) > 1:
            speaker_vectors = vectors[indices]
            speaker_vectors -= (1 - between) * speaker_vectors.mean(axis=0) + between * global_mean
            parts.append(speaker_vectors * (len(indices) / (len(indices) - 1)) ** 0.5)
    return np.concatenate(parts)


def compute_principal_axes(vectors: np.ndarray, n_components: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `n_components` largest uncentered variances of `vectors`, and their axes as rows."""
    if not (n_components and vectors.any()):
        return np.zeros(0, vectors.dtype), vectors[:0].copy()
    n_components = min(n_components, *vectors.shape)
    if len(vectors) <= _MAX_GRAM_SIZE:
        precise = vectors.astype(float)
        eigenvalues, eigenvectors = eigh(
            precise @ precise.T, subset_by_index=[len(vectors) - n_components, len(vectors) - 1]
        )
        singular_values = np.sqrt(eigenvalues[::-1].clip(min=1e-60)).astype(vectors.dtype)
        axes = eigenvectors.T[::-1].astype(vectors.dtype) @ vectors / singular_values[:, None]
    else:
        _, singular_values, axes = randomized_svd(
            vectors, n_components, n_oversamples=20, n_iter=2, random_state=0
        )
    is_significant = singular_values > 1e-3 * singular_values[0]
    return singular_values[is_significant] ** 2 / len(vectors), np.ascontiguousarray(axes[is_significant])


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """L2-normalize each row. A zero row is unchanged."""
    norms = np.sqrt(np.einsum("ni,ni->n", vectors, vectors))
    return vectors / norms.clip(min=1e-30)[:, None]
