"""Principal component analysis of each sub-band."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from skspeaker.base import ListOutputMixin, ListTransformer
from skspeaker.features._container import Features, FeaturesLike, as_features, check_frame_shape
from skspeaker.features._moments import Moments
from skspeaker.utils import check_range


class SubbandPCA(ListOutputMixin, ListTransformer):
    """Project each band's features on that band's principal components.

    This is eq. 4-6 of Choi, Lee and Seo (2007). The bands' levels are unchanged.

    Parameters
    ----------
    n_components : int or float, optional
        The number of components retained per band; by default, all. A float up to 1 is the
        information ratio of eq. 5: the fewest components with which every band reaches it.

    Attributes
    ----------
    mean_ : ndarray of shape (n_bands, n_coeffs)
    components_ : ndarray of shape (n_bands, n_components, n_coeffs)
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_bands, n_components)
    n_components_ : int

    Examples
    --------
    >>> from skspeaker import SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers()
    >>> SubbandPCA(4).fit_transform(SubbandMFCC().transform(X))[0].frames.shape[1:]
    (4, 4)
    """

    def __init__(self, n_components: float | None = None) -> None:
        self.n_components = n_components

    def fit(self, X: Sequence[FeaturesLike], y: ArrayLike | None = None) -> Self:
        """Fit the components to the frames of `X`, a list of `Features` or of arrays. `y` is ignored."""
        features = as_features(X)
        check_frame_shape(features, features[0].frames.shape[1:])
        moments = Moments.from_parts([Moments.from_frames(item.frames) for item in features])
        variances, axes = _compute_principal_components(moments.covariance)
        ratios = variances / variances.sum(axis=1, keepdims=True)
        n_components = self._select_n_components(ratios)
        self.mean_ = moments.mean.astype(np.float32)
        self.components_ = axes[:, :n_components].astype(np.float32)
        self.explained_variance_, self.explained_variance_ratio_ = (
            variances[:, :n_components],
            ratios[:, :n_components],
        )
        self.n_components_ = n_components
        return self

    def _select_n_components(self, ratios: np.ndarray) -> int:
        """Return the number of components for explained variance `ratios` of shape (n_bands, n_coeffs)."""
        n_coeffs = ratios.shape[1]
        if self.n_components is None:
            return n_coeffs
        if isinstance(self.n_components, Integral):
            check_range(self.n_components, f"n_components (with {n_coeffs} features per band)", 1, n_coeffs)
            return int(self.n_components)
        check_range(self.n_components, "n_components (as an information ratio)", 0, 1, "right")
        is_below_target = ratios.cumsum(axis=1) < self.n_components
        n_required = 1 + is_below_target.sum(axis=1)
        return min(n_coeffs, int(n_required.max()))

    def transform(self, X: Sequence[FeaturesLike]) -> list[Features]:
        """Return a list of `Features` with frames of shape (n_frames, n_bands, n_components)."""
        check_is_fitted(self)
        features = as_features(X)
        check_frame_shape(features, self.mean_.shape)
        # One product with a block-diagonal matrix projects all the bands.
        n_bands, n_coeffs = self.mean_.shape
        blocks = np.einsum("ab,aqi->aibq", np.eye(n_bands, dtype=np.float32), self.components_)
        projection = blocks.reshape(n_bands * n_coeffs, -1)
        projected = []
        for item in features:
            joined = (item.joined - self.mean_.ravel()) @ projection
            projected.append(replace(item, frames=joined.reshape(-1, n_bands, self.n_components_)))
        return projected


def _compute_principal_components(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each band's eigenvalues in descending order, and the eigenvectors as rows."""
    variances, eigenvectors = np.linalg.eigh(covariances)
    variances, axes = variances[:, ::-1], eigenvectors.mT[:, ::-1]
    # An eigenvector's sign is arbitrary, so its largest entry is made positive.
    largest = np.take_along_axis(axes, abs(axes).argmax(axis=2, keepdims=True), axis=2)
    return variances.clip(min=1e-30), np.sign(largest) * axes
