"""The segment type of diarization outputs and references."""

import math
import reprlib
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

from skspeaker._typing import Label


class _SpanFields(NamedTuple):
    start: float
    stop: float
    name: Label | None
    llr: float


class Span(_SpanFields):
    """A diarization segment: a time interval in which one speaker is active.

    It is the named tuple ``(start, stop, name, llr)``.

    Attributes
    ----------
    start, stop : float
        In seconds from the beginning of the file.
    name : str, int or None
        The speaker, or None for an unknown speaker.
    llr : float
        The natural log-likelihood ratio of that speaker, from their cluster's speech in the whole recording.
        For an unknown speaker it is that of the top-scoring enrolled speaker. NaN if no speaker is
        enrolled, if the speech is too short to score, or if the span was read from an RTTM file.
    unknown_index : int or None
        The number of an unknown speaker in the recording, from 0 in order of appearance. It is not
        an item of the tuple, so unpacking and comparisons ignore it.

    Examples
    --------
    >>> start, stop, name, llr = Span(0.5, 4.0, "ada", 9.1)
    """

    unknown_index: int | None = None

    def __new__(
        cls, start: float, stop: float, name: Label | None, llr: float, unknown_index: int | None = None
    ) -> Self:
        span = super().__new__(cls, start, stop, name, llr)
        if unknown_index is not None:
            span.unknown_index = unknown_index
        return span

    @classmethod
    def from_tuple(cls, segment: Sequence[Any]) -> Self:
        """Convert ``(start, stop, name, ...)``, with an `llr` of NaN. A `Span` is returned unchanged."""
        if isinstance(segment, cls):
            return segment
        try:
            start, stop, name, *_ = segment
        except TypeError, ValueError:
            start = stop = name = None
        if not (isinstance(start, Real) and isinstance(stop, Real)):
            raise ValueError(f"A segment is {reprlib.repr(segment)}; expected (start, stop, name, ...).")
        if not -math.inf < float(start) <= float(stop) < math.inf:
            raise ValueError(f"A segment has start={start} and stop={stop}; expected finite times in order.")
        return cls(float(start), float(stop), name, math.nan)

    @property
    def label(self) -> Label:
        """`name`, or for an unknown speaker "unknown_0", "unknown_1", ..., or "unknown" without an index."""
        if self.name is not None:
            return self.name
        return "unknown" if self.unknown_index is None else f"unknown_{self.unknown_index}"

    def _replace(self, **changes: Any) -> Self:
        """Return a copy with the attributes in `changes` replaced."""
        attributes: dict[str, Any] = self._asdict() | {"unknown_index": self.unknown_index}
        return type(self)(**attributes | changes)

    __replace__ = _replace
