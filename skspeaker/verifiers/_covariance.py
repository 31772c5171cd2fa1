"""Covariance models, compared by the Bhattacharyya distance."""

from typing import NamedTuple

import numpy as np

from skspeaker._typing import Scores
from skspeaker.base import Enrolment, Takes
from skspeaker.features import Features, Moments
from skspeaker.utils import check_range
from skspeaker.verifiers._base import FrameVerifier
from skspeaker.verifiers._bhattacharyya import compute_gallery_distances, pack_gallery
from skspeaker.verifiers._kernels.determinants import RIDGE


class _CovarianceGallery(NamedTuple):
    half_triangles: np.ndarray  #: lower triangles / 2, of shape (n_groups, n_bands, n_entries, n_lanes)
    log_dets: np.ndarray  #: shape (n_speakers,)


class CovarianceVerifier(FrameVerifier[Moments, Moments, _CovarianceGallery]):
    """Model each speaker by the covariance of their frames.

    The score is minus the `bhattacharyya_distance` between the speaker's covariance and the
    recording's, summed over the bands: eq. 7-8 of Choi, Lee and Seo (2007).

    Parameters
    ----------
    shrinkage : float, default=0.2
        The weight of the population covariance in each shrunk covariance, in [0, 1). The paper uses 0,
        but one word has too few frames for an unregularized estimate.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
    models_ : list of length n_speakers
        Each has `n_frames`, `mean`, and `covariance` of shape (n_bands, n_coeffs, n_coeffs).
    population_ : ndarray of shape (n_bands, n_coeffs, n_coeffs)
        The covariance of all the training frames.

    Examples
    --------
    >>> from skspeaker import SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=4)
    >>> features = SubbandMFCC().transform(X)
    >>> CovarianceVerifier().fit(features[::2], y[::2]).decision_function(features[1::2]).shape
    (12, 4)
    """

    can_add_takes = True

    def __init__(self, shrinkage: float = 0.2, *, n_jobs: int | None = None) -> None:
        self.shrinkage = shrinkage
        self.n_jobs = n_jobs

    def prepare(self) -> None:
        check_range(self.shrinkage, "shrinkage", 0, 1, "left")

    def fit_frames(self, takes: Takes[Features]) -> list[Moments]:
        encoded = self.encode_frames(takes.items)
        self.population_ = Moments.from_parts(encoded + self.encode_frames(takes.background)).covariance
        self._fit_shrinkage()
        return encoded

    def _fit_shrinkage(self) -> None:
        """Fold shrinking, scaling to unit variance and halving into one gain and one offset per entry."""
        n_coeffs = self.frame_shape_[1]
        rows, columns = np.tril_indices(n_coeffs)
        stds = np.sqrt(self.population_.diagonal(axis1=1, axis2=2))
        stds[stds == 0] = 1
        scales = 0.5 / (stds[:, rows] * stds[:, columns])
        ridge = RIDGE / 2 * (rows == columns)
        self._triangle_indices_ = rows * n_coeffs + columns
        self._gains_ = (1 - self.shrinkage) * scales
        self._prior_ = self.shrinkage * scales * self.population_[:, rows, columns] + ridge

    def encode_frames(self, items: list[Features]) -> list[Moments]:
        return [Moments.from_frames(item.frames) for item in items]

    def build(self, enrolments: list[Enrolment[Moments, Moments]]) -> list[Moments]:
        return [
            Moments.from_parts([*items, previous] if previous else items) for _, items, previous in enrolments
        ]

    def gather(self, models: list[Moments]) -> _CovarianceGallery:
        return _CovarianceGallery(*pack_gallery(self._pack_half_triangles(models)))

    def match(self, encoded: list[Moments], gallery: _CovarianceGallery) -> Scores:
        distances = compute_gallery_distances(
            self._pack_half_triangles(encoded), gallery.half_triangles, gallery.log_dets
        )
        return np.negative(distances, out=distances)

    def _pack_half_triangles(self, moments: list[Moments]) -> np.ndarray:
        """Return each shrunk covariance's lower triangle / 2, of shape (n, n_bands, n_entries)."""
        covariances = np.array([item.covariance for item in moments])
        flat = covariances.reshape(len(moments), len(self._gains_), -1)
        triangles = flat.take(self._triangle_indices_, axis=2)
        return np.ascontiguousarray(triangles * self._gains_ + self._prior_)
