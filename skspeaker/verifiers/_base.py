"""The base classes of verifiers on frame-level features."""

from abc import abstractmethod

import numpy as np

from skspeaker._jit import kernel
from skspeaker._typing import Batch
from skspeaker.audio import annotate_background_error
from skspeaker.base import BaseVerifier, Purpose, Takes
from skspeaker.features import Features, as_features, check_frame_shape, sample_standardized_frames


class FrameVerifier[Encoded, Model, Gallery](BaseVerifier[Features, Encoded, Model, Gallery]):
    """A verifier on `Features`, or on single-band arrays of shape (n_frames, n_features)."""

    def extract(self, X: Batch, purpose: Purpose) -> list[Features]:
        return as_features(X)

    def fit_shared(self, takes: Takes[Features]) -> list[Encoded]:
        self.frame_shape_ = takes.items[0].frames.shape[1:]
        check_frame_shape(takes.items, self.frame_shape_)
        with annotate_background_error():
            check_frame_shape(takes.background, self.frame_shape_)
        return self.fit_frames(takes)

    def encode(self, items: list[Features], purpose: Purpose) -> list[Encoded]:
        check_frame_shape(items, self.frame_shape_)
        return self.encode_frames(items)

    @abstractmethod
    def fit_frames(self, takes: Takes[Features]) -> list[Encoded]:
        """Implement `fit_shared` for features whose frame shape has been validated."""

    @abstractmethod
    def encode_frames(self, items: list[Features]) -> list[Encoded]:
        """Implement `encode` for features whose frame shape has been validated."""


class StandardizingVerifier[Model, Gallery](FrameVerifier[np.ndarray, Model, Gallery]):
    """A frame verifier that concatenates the bands and standardizes each feature."""

    def fit_scaling(self, takes: Takes[Features]) -> np.ndarray:
        """Fit `mean_` and `scale_`, and return a standardized sample of all the frames."""
        frames, self.mean_, self.scale_ = sample_standardized_frames(takes.items + takes.background)
        return frames

    def encode_frames(self, items: list[Features]) -> list[np.ndarray]:
        return [_standardize_frames(item.joined, self.mean_, self.scale_) for item in items]

    def compute_log_jacobian(self) -> float:
        """Return the log Jacobian term that standardization adds to a frame's log density."""
        return np.log(self.scale_).sum()


@kernel
def _standardize_frames(frames: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return ``(frames - mean) / scale``. NumPy broadcasting is slow for rows this short."""
    result = np.empty(frames.shape, np.float32)
    for t in range(len(frames)):
        for i in range(len(mean)):
            result[t, i] = (frames[t, i] - mean[i]) / scale[i]
    return result
