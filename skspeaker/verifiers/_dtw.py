"""Template matching by dynamic time warping."""

from typing import NamedTuple

import numpy as np

from skspeaker._typing import Scores
from skspeaker.base import Enrolment, Takes
from skspeaker.features import Features, sample_frames
from skspeaker.utils import check_option
from skspeaker.verifiers._base import FrameVerifier
from skspeaker.verifiers._dtw_alignment import DTWTemplates, check_dtw_parameters

type _Templates = list[np.ndarray]


class _Gallery(NamedTuple):
    templates: DTWTemplates  #: of all speakers
    bounds: np.ndarray  #: each speaker's range of templates, of shape (n_speakers + 1,)


class DTWVerifier(FrameVerifier[np.ndarray, _Templates, _Gallery]):
    """Store each enrollment utterance as a template, and score by dynamic time warping (DTW).

    For text-dependent verification. The score is minus the `dtw_distance` to the speaker's closest template.
    Its scale depends on the test recording, so wrap this verifier in `CohortNormalizer`. Time is
    proportional to the product of the two lengths; memory is linear in them.

    Parameters
    ----------
    metric : {"mahalanobis", "euclidean"}, default="mahalanobis"
        "mahalanobis" weights differences by the inverse covariance of all the training frames.
    step_pattern : {"symmetric", "asymmetric"}, default="symmetric"
        "symmetric" advances in either recording or in both, and normalizes by the sum of their lengths.
        "asymmetric", eq. 1 of Choi, Lee and Chung, adds one distance per test frame. The template
        advances by 0, 1 or 2 frames, or by more if that is necessary to reach its end.
    band : float, optional
        The half-width of the Sakoe-Chiba band around the diagonal, as a fraction of the template's length.
        It is widened if it would contain no complete path.
    aggregate : {"best", "mean"}, default="best"
        How the distances to a speaker's templates are combined.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
    mean_ : ndarray of shape (n_features,)
    whitening_ : ndarray of shape (n_features, n_features)
    models_ : list of length n_speakers
        Each speaker's list of templates, ``(frames - mean_) @ whitening_`` with the bands concatenated.

    Examples
    --------
    >>> import numpy as np
    >>> rise = np.array([[0.0], [1.0], [2.0]])
    >>> model = DTWVerifier("euclidean").fit([rise, rise[::-1]], ["up", "down"])
    >>> model.predict([rise.repeat(2, axis=0)])
    array(['up'], dtype='<U4')
    """

    can_add_takes = True

    def __init__(
        self,
        metric: str = "mahalanobis",
        *,
        step_pattern: str = "symmetric",
        band: float | None = None,
        aggregate: str = "best",
        n_jobs: int | None = None,
    ) -> None:
        self.metric = metric
        self.step_pattern = step_pattern
        self.band = band
        self.aggregate = aggregate
        self.n_jobs = n_jobs

    def prepare(self) -> None:
        check_option(self.metric, "metric", ["mahalanobis", "euclidean"])
        check_option(self.aggregate, "aggregate", ["mean", "best"])
        check_dtw_parameters(self.step_pattern, self.band)

    def fit_frames(self, takes: Takes[Features]) -> list[np.ndarray]:
        frames = sample_frames(takes.items + takes.background).astype(float)
        self.mean_ = frames.mean(axis=0).astype(np.float32)
        self.whitening_ = np.eye(frames.shape[1], dtype=np.float32)
        if self.metric == "mahalanobis":
            self.whitening_ = _compute_whitening(frames)
        return self.encode_frames(takes.items)

    def encode_frames(self, items: list[Features]) -> list[np.ndarray]:
        return [(item.joined - self.mean_) @ self.whitening_ for item in items]

    def build(self, enrolments: list[Enrolment[np.ndarray, _Templates]]) -> list[_Templates]:
        return [(previous or []) + items for _, items, previous in enrolments]

    def gather(self, models: list[_Templates]) -> _Gallery:
        templates = DTWTemplates.from_arrays([template for model in models for template in model])
        return _Gallery(templates, np.cumsum([0, *map(len, models)]))

    def match(self, encoded: list[np.ndarray], gallery: _Gallery) -> Scores:
        distances = gallery.templates.compute_distances(encoded, self.step_pattern == "symmetric", self.band)
        if self.aggregate == "best":
            return -np.minimum.reduceat(distances, gallery.bounds[:-1], axis=1)
        return -np.add.reduceat(distances, gallery.bounds[:-1], axis=1) / np.diff(gallery.bounds)


def _compute_whitening(frames: np.ndarray) -> np.ndarray:
    """Return the matrix that whitens `frames`. A constant feature is not scaled."""
    covariance = np.atleast_2d(np.cov(frames.T, bias=True))
    variances = covariance.diagonal()
    ridge = np.diag(np.where(variances > 0, 1e-6 * variances, 1))
    return np.linalg.inv(np.linalg.cholesky(covariance + ridge)).T.astype(np.float32)
