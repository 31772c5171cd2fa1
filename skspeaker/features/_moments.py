"""Means and covariances of frames, as sufficient statistics that can be pooled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skspeaker._jit import kernel
from skspeaker._persistence import register_tag

_BLOCK_FRAMES = 64  # frames


@register_tag("moments")
class Moments(NamedTuple):
    """The frame count, mean and covariance of each band."""

    n_frames: int
    mean: np.ndarray  #: shape (n_bands, n_coeffs)
    covariance: np.ndarray  #: shape (n_bands, n_coeffs, n_coeffs), divided by `n_frames`

    @classmethod
    def from_frames(cls, frames: np.ndarray) -> Moments:
        """Compute the moments of frames of shape (n_frames, n_bands, n_coeffs)."""
        return cls(len(frames), *_compute_moments(frames))

    @classmethod
    def from_parts(cls, parts: Sequence[Moments]) -> Moments:
        """Pool `parts` into the moments of all their frames."""
        if len(parts) == 1:
            return parts[0]
        counts = np.array([part.n_frames for part in parts])
        means = np.array([part.mean for part in parts])
        covariances = np.array([part.covariance for part in parts])
        weights = counts / counts.sum()
        mean = np.einsum("n,nbi->bi", weights, means)
        between = np.einsum("n,nbi,nbj->bij", weights, means - mean, means - mean)
        within = np.einsum("n,nbij->bij", weights, covariances)
        return cls(int(counts.sum()), mean, within + between)


@kernel
def _compute_moments(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and covariance of each band, in float64."""
    n_frames, n_bands, n_coeffs = frames.shape
    flat, mean = frames.reshape(n_frames, -1), np.zeros(n_bands * n_coeffs)
    for t in range(n_frames):
        for i in range(len(mean)):
            mean[i] += flat[t, i]
    mean /= n_frames
    covariance, centered = np.zeros((n_bands, n_coeffs, n_coeffs)), np.zeros((len(mean), _BLOCK_FRAMES))
    for start in range(0, n_frames, _BLOCK_FRAMES):
        block = flat[start : start + _BLOCK_FRAMES]
        for i in range(len(mean)):
            for t in range(len(block)):
                centered[i, t] = block[t, i] - mean[i]
            centered[i, len(block) :] = 0
        for band in range(n_bands):
            band_values = centered[band * n_coeffs :]
            for i in range(n_coeffs):
                for j in range(i + 1):
                    total = 0.0
                    for t in range(_BLOCK_FRAMES):
                        total += band_values[i, t] * band_values[j, t]
                    covariance[band, i, j] += total / n_frames
                    covariance[band, j, i] = covariance[band, i, j]
    return mean.reshape(n_bands, n_coeffs), covariance
