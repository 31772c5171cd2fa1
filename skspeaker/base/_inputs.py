"""The input types of a verifier's methods, and their conversion to batches."""

from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import Protocol, cast

import numpy as np

from skspeaker._typing import Batch
from skspeaker.audio import RecordingLike, as_recordings, is_single_recording


class HasFrames(Protocol):
    """A structural type for `Features`, which is defined in a later layer."""

    @property
    def frames(self) -> np.ndarray: ...


#: One sample of a verifier's input: audio, features or an embedding.
type Input = RecordingLike | HasFrames
type Inputs = Iterable[Input]


def as_batch(X: Input | Inputs) -> Batch:
    """Convert recordings, features or embeddings to a sequence that is indexed by position."""
    is_numeric_frame = hasattr(X, "columns") and all(dtype.kind in "iuf" for dtype in X.dtypes)  # type: ignore[union-attr]
    if is_numeric_frame:
        X = np.asarray(X)
    if isinstance(X, np.ndarray) and X.ndim > 1 and X.dtype.kind in "iuf" and len(X):
        return cast(Batch, X)
    return as_recordings(X)


def wrap_single_input(X: Input | Inputs) -> tuple[Batch, bool]:
    """Return `X` as a batch, and whether it was a single recording."""
    if is_single_recording(X) or hasattr(X, "frames"):
        return [X], True
    return as_batch(X), False


class Background:
    """Background recordings that can be passed through ``cross_val_score`` and ``GridSearchCV``.

    scikit-learn splits any fit parameter that has the same length as `X`, so each fit could receive a
    subset of a plain list. This wrapper has no length, so every fit receives all of its recordings.

    Parameters
    ----------
    recordings : list
        Speech of non-target speakers, in the same form as `X`.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> from skspeaker import GMMVerifier, SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=4)
    >>> features = SubbandMFCC().transform(X)
    >>> params = {"background": Background(features[12:])}
    >>> cross_val_score(GMMVerifier(4), features[:12], y[:12], cv=2, params=params).shape
    (2,)
    """

    def __init__(self, recordings: Inputs) -> None:
        self.recordings: Batch = as_background_batch(recordings)

    def __iter__(self) -> Iterator[Input]:
        return iter(self.recordings)

    def __repr__(self) -> str:
        return f"Background(<{len(self.recordings)} recordings>)"


def as_background_batch(background: Inputs | None) -> Batch:
    """Convert `background` to a sequence, which is empty for None."""
    if isinstance(background, Background):
        return background.recordings
    return [] if background is None or length_hint(background, 1) == 0 else as_batch(background)
