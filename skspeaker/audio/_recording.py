"""The `Recording` input type, and the `UnusableRecording` error with its context managers."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._typing import EncodedAudio
from skspeaker.audio._reason import Reason


class UnusableRecording(ValueError):
    """Error for invalid or unusable input audio. An application can catch it to request a new recording.

    Parameters
    ----------
    reason : str
        A human-readable description of the cause.
    code : Reason, default="unreadable"
        The machine-readable cause.
    index : int, optional
        The index of the recording in the input list.
    name : str, optional
        The file name of the recording.
    in_background : bool, default=False
        Whether `index` refers to the `background` that was passed to `fit`.

    Examples
    --------
    >>> print(UnusableRecording("it is silent", index=3, name="door.wav"))
    Recording 3 (door.wav) cannot be used: it is silent
    """

    def __init__(
        self,
        reason: str,
        *,
        code: Reason = Reason.UNREADABLE,
        index: int | None = None,
        name: str | None = None,
        in_background: bool = False,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.code = code
        self.index = index
        self.name = name
        self.in_background = in_background

    def __str__(self) -> str:
        subject = "The recording" if self.index is None else f"Recording {self.index}"
        name = "" if self.name is None else f" ({self.name})"
        location = " (the index refers to background)" if self.in_background else ""
        return f"{subject}{name} cannot be used: {self.reason}{location}"


@dataclass(frozen=True)
class Recording:
    """A track, a channel or a time segment of a recording.

    Parameters
    ----------
    source : recording
        The complete recording, of any type that `load_audio` accepts. `max_duration` applies only to
        the segment.
    channel : int, optional
        The zero-based channel index, in `track` or else in the first audio track.
    start, stop : float, optional
        The segment boundaries, in seconds. A `stop` beyond the end is clipped to the duration.
    track : int, optional
        The zero-based index among the audio tracks of a file, such as a video.

    Examples
    --------
    >>> Recording("call.wav", channel=1, stop=30)
    Recording(source='call.wav', channel=1, start=None, stop=30, track=None)
    """

    source: RecordingLike
    channel: int | None = None
    start: float | None = None
    stop: float | None = None
    track: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.source, Recording):
            raise ValueError("source must not be a Recording; Recordings cannot be nested.")
        for name, index in [("channel", self.channel), ("track", self.track)]:
            if index is not None and not (isinstance(index, Integral) and index >= 0):
                raise ValueError(f"{name} must be a non-negative integer, got {index!r}.")
        for name, seconds in [("start", self.start), ("stop", self.stop)]:
            if seconds is not None and not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
                raise ValueError(f"{name} must be a finite, non-negative number of seconds, got {seconds!r}.")
        if self.stop is not None and self.stop <= (self.start or 0):
            raise ValueError(f"stop must be greater than start, got start={self.start} and stop={self.stop}.")


def get_recording_name(source: object) -> str | None:
    """Return the file name of a recording, or None if it has none.

    Examples
    --------
    >>> get_recording_name(Recording("call.wav", channel=0))
    'call.wav'
    """
    if isinstance(source, Recording):
        source = source.source
    if isinstance(source, Mapping):
        source = source.get("path")
    if hasattr(source, "read"):
        source = getattr(source, "name", None)
    return os.fsdecode(source) if isinstance(source, (str, os.PathLike)) else None


@contextmanager
def annotate_recording_error(index: int | None, source: object) -> Iterator[None]:
    """Set `index` and the name of `source` on any `UnusableRecording` raised in the context.

    Examples
    --------
    >>> try:
    ...     with annotate_recording_error(3, "door.wav"):
    ...         raise UnusableRecording("it is silent")
    ... except UnusableRecording as error:
    ...     print(error)
    Recording 3 (door.wav) cannot be used: it is silent
    """
    try:
        yield
    except UnusableRecording as error:
        error.index, error.name = index, get_recording_name(source) or error.name
        raise


@contextmanager
def annotate_background_error(indices: np.ndarray | None = None) -> Iterator[None]:
    """Set `in_background` on any `UnusableRecording` raised in the context.

    If the context processes a subset of the background, `indices` maps subset indices to background indices.
    """
    try:
        yield
    except UnusableRecording as error:
        error.in_background = True
        if indices is not None and error.index is not None:
            error.index = int(indices[error.index])
        raise


#: One recording, of any type that `load_audio` accepts.
type RecordingLike = (
    EncodedAudio | tuple[ArrayLike, float] | tuple[float, ArrayLike] | Mapping | ArrayLike | Recording
)


#: Several recordings: a list, a pandas Series, or an array with one recording per row.
type Recordings = Iterable[RecordingLike]
