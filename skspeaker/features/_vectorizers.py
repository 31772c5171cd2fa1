"""Utterance-level vectors from frame-level features: segment means, GMM supervectors, log-covariances."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from skspeaker import _mixture as mixture
from skspeaker._typing import Seed
from skspeaker.audio import annotate_background_error
from skspeaker.base import Background, ListTransformer, VectorOutputMixin, as_background_batch
from skspeaker.features._container import (
    Features,
    FeaturesLike,
    as_features,
    check_frame_shape,
    concatenate_frames,
    sample_standardized_frames,
)
from skspeaker.utils import check_count, check_range, map_blocks


class FrameBlock(NamedTuple):
    """The concatenated, standardized frames of several recordings."""

    frames: np.ndarray  #: shape (n_frames, n_features)
    bounds: np.ndarray  #: shape (n_recordings + 1,): recording i is ``frames[bounds[i]:bounds[i + 1]]``

    @classmethod
    def from_features(cls, features: Sequence[Features], mean: np.ndarray, scale: np.ndarray) -> Self:
        frames, bounds = concatenate_frames([item.joined for item in features])
        frames -= mean
        frames /= scale
        return cls(frames, bounds)

    def split_recordings(self) -> list[np.ndarray]:
        return [self.frames[start:stop] for start, stop in pairwise(self.bounds.tolist())]

    def compute_statistics(self, table: np.ndarray, n_components: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each recording's zeroth- and first-order statistics for the packed Gaussians in `table`."""
        n_features = self.frames.shape[1]
        statistics = [
            mixture.accumulate_statistics(mixture.expand_frames(frames), table, 1 + n_features)[0]
            for frames in self.split_recordings()
        ]
        return mixture.split_statistics(np.array(statistics, np.float32).mT[:, :n_components], n_features)


class Vectorizer(VectorOutputMixin, ListTransformer):
    """Base class that concatenates the bands, standardizes the frames, and pools each recording's frames."""

    @abstractmethod
    def _fit(self, sample: np.ndarray, blocks: Iterator[FrameBlock]) -> None:
        """Fit to a `sample` of frames, of shape (n_frames, n_features), or to `blocks` of recordings."""

    @abstractmethod
    def _compute_vectors(self, block: FrameBlock) -> np.ndarray:
        """Return the vectors of a block's recordings, of shape (n_recordings, n_values)."""

    def fit(
        self,
        X: Sequence[FeaturesLike],
        y: ArrayLike | None = None,
        background: Sequence[FeaturesLike] | Background | None = None,
    ) -> Self:
        """Fit to the frames of `X` and `background`, lists of `Features` or arrays. `y` is ignored."""
        features = as_features(X)
        shape = features[0].frames.shape[1:]
        check_frame_shape(features, shape)
        if len(background_batch := as_background_batch(background)):
            with annotate_background_error():
                background_features = as_features(background_batch)
                check_frame_shape(background_features, shape)
            features = features + background_features
        sample, mean, scale = sample_standardized_frames(features)
        self._fit(sample, _iter_blocks(features, mean, scale))
        self.frame_shape_, self.mean_, self.scale_ = shape, mean, scale
        return self

    def transform(self, X: Sequence[FeaturesLike]) -> np.ndarray:
        """Return one vector per recording, in a float32 array of shape (n_recordings, n_values)."""
        check_is_fitted(self)
        features = as_features(X)
        check_frame_shape(features, self.frame_shape_)
        return np.concatenate(
            [self._compute_vectors(block) for block in _iter_blocks(features, self.mean_, self.scale_)]
        )

    def _get_n_dimensions(self) -> int:
        check_is_fitted(self)
        one_frame = FrameBlock(np.zeros((1, len(self.mean_)), np.float32), np.array([0, 1]))
        return self._compute_vectors(one_frame).shape[1]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "scale_")


def _iter_blocks(features: list[Features], mean: np.ndarray, scale: np.ndarray) -> Iterator[FrameBlock]:
    """Yield standardized blocks lazily, so that the frames are never all copied at once."""
    yield from map_blocks(partial(FrameBlock.from_features, mean=mean, scale=scale), features, n_jobs=1)


def train_ubm(
    expanded: np.ndarray, n_components: int, max_iter: int, tol: float, rng: np.random.RandomState
) -> mixture.Mixture:
    """Fit a universal background model (UBM) to expanded frames, by k-means and then EM."""
    initial_statistics = mixture.initialize_statistics(expanded, n_components, rng)
    statistics, _ = mixture.run_em(expanded, initial_statistics, max_iter, tol)
    return mixture.m_step(statistics)


class TimeSegments(Vectorizer):
    """Concatenate the mean frames of equal segments of a recording, for text-dependent verification.

    Parameters
    ----------
    n_segments : int, default=8

    Examples
    --------
    >>> import numpy as np
    >>> TimeSegments(2).fit_transform([np.array([[0.0], [0.0], [2.0], [2.0]])])
    array([[-1.,  1.]], dtype=float32)
    """

    def __init__(self, n_segments: int = 8) -> None:
        self.n_segments = n_segments

    def _fit(self, sample: np.ndarray, blocks: Iterator[FrameBlock]) -> None:
        check_count(self.n_segments, "n_segments")

    def _compute_vectors(self, block: FrameBlock) -> np.ndarray:
        offsets, lengths = block.bounds[:-1, None], np.diff(block.bounds)[:, None]
        starts = (offsets + lengths * np.arange(self.n_segments) // self.n_segments).ravel()
        # With fewer frames than segments, frames are repeated.
        counts = np.diff(starts, append=len(block.frames)).clip(min=1).astype(np.float32)
        means = np.add.reduceat(block.frames, starts) / counts[:, None]
        return means.reshape(len(lengths), -1)


class Supervector(Vectorizer):
    """GMM supervector: the MAP-adapted mean offsets of a recording from a universal background model.

    Each offset is divided by the Gaussian's standard deviations.

    Parameters
    ----------
    n_components : int, default=32
        The number of Gaussians.
    temperature : float, default=3.0
        Log densities are divided by this value, which softens the posteriors.
    relevance : float, default=0.3
        The MAP relevance factor: the frame count at which a mean is adapted halfway.
    max_iter : int, default=5
        The maximum number of EM iterations.
    tol : float, default=1e-2
        EM stops when the mean per-frame log-likelihood changes by less than `tol`.
    random_state : int, RandomState or None, default=0
        Seeds the k-means initialization of EM.

    Attributes
    ----------
    ubm_ : Mixture
        Has `weights`, `means` and `variances`, for standardized frames.
    centres_, deviations_ : ndarray of shape (n_components, n_features)
        The mean and standard deviation of the training frames, weighted by the posteriors at `temperature`.

    Examples
    --------
    >>> from skspeaker import SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers()
    >>> Supervector(8).fit_transform(SubbandMFCC().transform(X)).shape
    (48, 224)
    """

    def __init__(
        self,
        n_components: int = 32,
        *,
        temperature: float = 3.0,
        relevance: float = 0.3,
        max_iter: int = 5,
        tol: float = 1e-2,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.temperature = temperature
        self.relevance = relevance
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _fit(self, sample: np.ndarray, blocks: Iterator[FrameBlock]) -> None:
        check_count(self.n_components, "n_components")
        check_range(self.relevance, "relevance", 0, closed="neither")
        check_range(self.temperature, "temperature", 0, closed="neither")
        check_count(self.max_iter, "max_iter")
        check_range(self.tol, "tol", 0)
        expanded = mixture.expand_frames(sample)
        rng = check_random_state(self.random_state)
        self.ubm_ = train_ubm(expanded, self.n_components, self.max_iter, self.tol, rng)
        self.table_ = mixture.pack_coefficients(
            self.ubm_.compute_coefficients() / np.float32(self.temperature)
        )
        sums, _ = mixture.accumulate_statistics(expanded, self.table_, expanded.shape[1])
        tempered_ubm = mixture.m_step(sums.T[: self.n_components])
        self.centres_ = np.ascontiguousarray(tempered_ubm.means, np.float32)
        self.deviations_ = np.ascontiguousarray(tempered_ubm.variances**0.5, np.float32)

    def _compute_vectors(self, block: FrameBlock) -> np.ndarray:
        counts, sums = block.compute_statistics(self.table_, len(self.centres_))
        shifts = mixture.compute_map_shift(counts[..., None], sums, self.centres_, float(self.relevance))
        return (shifts / self.deviations_).reshape(len(counts), -1)


class LogCovariance(Vectorizer):
    """The matrix logarithm of a recording's covariance, and its mean, whitened by the training covariance.

    Parameters
    ----------
    shrinkage : float, default=0.2
        The weight of the training covariance in the shrunk covariance, in (0, 1).

    Examples
    --------
    >>> from skspeaker import SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers()
    >>> LogCovariance().fit_transform(SubbandMFCC().transform(X)).shape
    (48, 434)
    """

    def __init__(self, shrinkage: float = 0.2) -> None:
        self.shrinkage = shrinkage

    def _fit(self, sample: np.ndarray, blocks: Iterator[FrameBlock]) -> None:
        check_range(self.shrinkage, "shrinkage", 0, 1, "neither")
        covariance = (sample.T @ sample).astype(float) / len(sample)
        variances, axes = np.linalg.eigh(covariance)
        inverse_root = (axes / np.sqrt(variances.clip(min=1e-4))) @ axes.T
        self.whitening_ = inverse_root.astype(np.float32)

    def _compute_vectors(self, block: FrameBlock) -> np.ndarray:
        recordings = block._replace(frames=block.frames @ self.whitening_).split_recordings()
        means = np.array([frames.mean(axis=0) for frames in recordings])
        covariances = np.array(
            [frames.T @ frames / len(frames) for frames in map(np.subtract, recordings, means, strict=True)]
        )
        variances, axes = np.linalg.eigh(covariances)
        log_variances = np.log((1 - self.shrinkage) * variances.clip(min=0) + self.shrinkage)
        logarithms = axes * log_variances[:, None] @ axes.mT
        rows, columns = np.tril_indices(means.shape[1], -1)
        lower = np.sqrt(2) * logarithms[:, rows, columns]  # accounts for the upper triangle
        return np.hstack([logarithms.diagonal(axis1=1, axis2=2), lower, means], dtype=np.float32)
