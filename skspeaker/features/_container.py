"""The `Features` container, and validation, sampling and concatenation of frames."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from skspeaker.audio import UnusableRecording, is_single_recording


@dataclass(frozen=True, eq=False)
class Features:
    """The frame-level features of one recording.

    Attributes
    ----------
    frames : ndarray of shape (n_frames, n_bands, n_coeffs)
        One vector for each band of each frame of speech.
    noise_level, speech_level : ndarray of shape (n_bands,), or None
        Each band's mean log energy in the lowest-energy frames and in speech, in dB. The recording is
        first normalized to a fixed RMS on the 16-bit scale, so both are positive at any gain.
    times : ndarray of shape (n_frames,), or None
        The center of each frame, in seconds from the start of the recording.

    Examples
    --------
    >>> import numpy as np
    >>> Features(np.zeros((80, 4, 7))).joined.shape
    (80, 28)
    """

    frames: np.ndarray
    noise_level: np.ndarray | None = None
    speech_level: np.ndarray | None = None
    times: np.ndarray | None = None

    @property
    def joined(self) -> np.ndarray:
        """The frames with their bands concatenated, of shape (n_frames, n_bands * n_coeffs)."""
        return self.frames.reshape(len(self.frames), -1)

    @property
    def nbytes(self) -> int:
        """The size of `frames` in bytes."""
        return self.frames.nbytes


#: `Features`, or an array of shape (n_frames, n_features) or (n_frames, n_bands, n_coeffs).
type FeaturesLike = Features | np.ndarray


def as_features(X: Iterable[FeaturesLike]) -> list[Features]:
    """Validate a list of `Features` or of frame arrays, and return `Features` with float32 frames."""
    if isinstance(X, Features) or is_single_recording(X):
        raise ValueError(
            "X is a single recording; expected a list of recordings' features. Pass [recording]."
        )
    features = [_validate_features(item, index) for index, item in enumerate(X)]
    if not features:
        raise ValueError("X is empty; expected at least one recording.")
    return features


def _validate_features(item: FeaturesLike, index: int) -> Features:
    """Return `item` with finite, contiguous float32 frames of shape (n_frames, n_bands, n_coeffs)."""
    if not isinstance(item, Features):
        if is_single_recording(item):
            raise UnusableRecording(
                "it is audio or a 1-D array; expected frames of shape (n_frames, n_features). "
                "Apply a front end first, as in make_pipeline(SubbandMFCC(), ...), and wrap the frames of "
                "a single recording in a list",
                index=index,
            )
        item = Features(np.asarray(item))
    frames = item.frames
    if frames.ndim not in (2, 3) or frames.dtype.kind not in "iuf":
        raise UnusableRecording(
            f"its frames are {frames.dtype} of shape {frames.shape}; expected a 2-D or 3-D numeric array",
            index=index,
        )
    if frames.size == 0:
        raise UnusableRecording("it is empty: it has no frames", index=index)
    if frames.ndim == 2 or frames.dtype != np.float32 or not frames.flags.c_contiguous:
        frames = np.ascontiguousarray(frames, np.float32).reshape(len(frames), -1, frames.shape[-1])
        item = replace(item, frames=frames)
    if not np.vdot(frames, frames) < np.inf:
        raise UnusableRecording(
            "it has frames that are not finite (NaN, infinity or beyond 1e19)", index=index
        )
    return item


def check_frame_shape(features: Sequence[Features], expected: tuple[int, ...]) -> None:
    """Raise `UnusableRecording` unless every recording's (n_bands, n_coeffs) is `expected`."""
    for index, item in enumerate(features):
        if item.frames.shape[1:] != expected:
            _, n_bands, n_coeffs = item.frames.shape
            expected_bands, expected_coeffs = expected
            raise UnusableRecording(
                f"it has {n_bands} bands of {n_coeffs} features; expected "
                f"{expected_bands} bands of {expected_coeffs}, with frames along the first axis",
                index=index,
            )


def sample_frames(items: list[Features], max_frames: int = 250_000) -> np.ndarray:
    """Return about `max_frames` evenly spaced frames at most, with their bands concatenated."""
    n_frames = sum(len(item.frames) for item in items)
    step = math.ceil(n_frames / max_frames)
    return np.concatenate([item.joined[index % step :: step] for index, item in enumerate(items)])


def sample_standardized_frames(items: list[Features]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `sample_frames` standardized to zero mean and unit variance, and the mean and the scale."""
    frames = sample_frames(items)
    mean = frames.mean(axis=0, dtype=np.float64).astype(np.float32)
    frames -= mean
    std = np.sqrt(np.einsum("ti,ti->i", frames, frames) / len(frames))
    scale = np.where(std > 0, std, np.float32(1))
    frames /= scale
    return frames, mean, scale


def concatenate_frames(recordings: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return all the frames in one array, and the ``n + 1`` bounds of the recordings in it."""
    return np.concatenate(recordings), np.array([0, *accumulate(map(len, recordings))])
