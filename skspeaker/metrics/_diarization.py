"""The diarization error rate (DER), computed exactly from the segment boundaries."""

import math
import reprlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from skspeaker.utils import check_range

#: The ``(start, stop, name, ...)`` tuples of one recording, or a mapping from recording IDs to them.
type Segments = Iterable[Sequence[Any]] | Mapping[Any, Iterable[Sequence[Any]]]


class DiarizationErrors(NamedTuple):
    """The components of the diarization error rate, in seconds of speaker time.

    Attributes
    ----------
    missed : float
        The time of reference speakers in excess of the number of hypothesis speakers.
    false_alarm : float
        The time of hypothesis speakers in excess of the number of reference speakers.
    confusion : float
        The time that is attributed to the wrong speaker under the optimal mapping.
    total : float
        The scored time of the reference. Overlapped speech counts once for each speaker.

    Examples
    --------
    >>> DiarizationErrors(missed=1.0, false_alarm=0.5, confusion=0.5, total=8.0).rate
    0.25
    """

    missed: float
    false_alarm: float
    confusion: float
    total: float

    @property
    def rate(self) -> float:
        """The DER. If `total` is 0, it is 1 with any false alarm and otherwise 0."""
        error_seconds = self.missed + self.false_alarm + self.confusion
        return error_seconds / self.total if self.total else float(error_seconds > 0)


def diarization_error_rate(
    reference: Segments,
    hypothesis: Segments,
    *,
    collar: float = 0.0,
    skip_overlap: bool = False,
    uem: Segments | None = None,
) -> float:
    r"""Compute the diarization error rate (DER).

    .. math:: \mathrm{DER} = (\text{missed} + \text{false alarm} + \text{confusion}) / \text{total}

    The speakers of each recording are mapped one to one so that the confusion is minimal, so their names
    need not match. The segments named None are one speaker for each `Span.unknown_index`. A speaker's own
    overlapping segments count once.

    Parameters
    ----------
    reference, hypothesis : sequence of (start, stop, name, ...), or dict of them
        The segments of one recording in seconds, in any order, such as a list of `Span`. With dicts from
        recording IDs to segments, the times are summed over the recordings before the division.
    collar : float, default=0.0
        The total width in seconds of the unscored interval around each boundary of a reference segment,
        as in pyannote.metrics. NIST's collar of 0.25 s on each side is ``collar=0.5``.
    skip_overlap : bool, default=False
        Whether to exclude the time in which the reference has several speakers.
    uem : sequence of (start, stop), or dict of them, optional
        The intervals to score (NIST's un-partitioned evaluation map). By default all the time is scored.

    Returns
    -------
    der : float
        A fraction, which false alarms can raise above 1.

    See Also
    --------
    diarization_errors : The three components.

    Examples
    --------
    >>> reference = [(0, 6, "ada"), (6, 10, "bo")]
    >>> diarization_error_rate(reference, [(0, 5, "speaker_0"), (5, 9, "speaker_1")])
    0.2
    """
    return diarization_errors(reference, hypothesis, collar=collar, skip_overlap=skip_overlap, uem=uem).rate


def diarization_errors(
    reference: Segments,
    hypothesis: Segments,
    *,
    collar: float = 0.0,
    skip_overlap: bool = False,
    uem: Segments | None = None,
) -> DiarizationErrors:
    """Compute the missed speech, the false alarms and the speaker confusion, in seconds.

    Parameters
    ----------
    reference, hypothesis, collar, skip_overlap, uem
        As in :func:`diarization_error_rate`.

    Returns
    -------
    errors : DiarizationErrors

    Examples
    --------
    >>> reference = [(0, 6, "ada"), (6, 10, "bo")]
    >>> diarization_errors(reference, [(0, 5, "speaker_0"), (5, 9, "speaker_1")])
    DiarizationErrors(missed=1.0, false_alarm=0.0, confusion=1.0, total=10.0)
    """
    check_range(collar, "collar", 0, closed="left")
    inputs = {"reference": reference, "hypothesis": hypothesis} | ({} if uem is None else {"uem": uem})
    seconds = np.zeros(len(DiarizationErrors._fields))
    for recording in _iter_recordings(inputs):
        seconds += _score_recording(*recording, collar=collar, skip_overlap=skip_overlap)
    return DiarizationErrors(*seconds.tolist())


def _iter_recordings(inputs: dict[str, Any]) -> Iterator[list[list[np.ndarray]]]:
    """Yield, for each recording, the result of `_group_intervals` for each of the named `inputs`."""
    reference = inputs["reference"]
    for name, value in inputs.items():
        if isinstance(value, Mapping) != isinstance(reference, Mapping):
            raise ValueError(
                f"reference is a {type(reference).__name__} and {name} is a {type(value).__name__}; expected "
                "both to be dicts of recordings, or both to be the segments of one recording."
            )
        if isinstance(value, Mapping) and (missing := [key for key in reference if key not in value]):
            raise ValueError(f"{name} lacks the recording {missing[0]!r}, which is in reference.")
    if not isinstance(reference, Mapping):
        yield [_group_intervals(value, name, has_names=name != "uem") for name, value in inputs.items()]
        return
    if missing := [key for key in inputs["hypothesis"] if key not in reference]:
        raise ValueError(f"reference lacks the recording {missing[0]!r}, which is in hypothesis.")
    for key in reference:
        yield [
            _group_intervals(value[key], f"{name}[{key!r}]", has_names=name != "uem")
            for name, value in inputs.items()
        ]


def _group_intervals(segments: Any, name: str, *, has_names: bool) -> list[np.ndarray]:
    """Validate `segments`, and return each speaker's non-empty intervals, of shape (n_intervals, 2)."""
    expected = "(start, stop, name, ...)" if has_names else "(start, stop)"
    if isinstance(segments, str | bytes) or not isinstance(segments, Iterable):
        raise ValueError(f"{name} is {reprlib.repr(segments)}; expected a sequence of {expected} tuples.")
    intervals_by_speaker: dict[Hashable, list[tuple[float, float]]] = {}
    for index, segment in enumerate(segments):
        try:
            start, stop, *other_fields = segment
            speaker = other_fields[0] if has_names else None
            unknown_index = getattr(segment, "unknown_index", None) if has_names and speaker is None else None
            intervals = intervals_by_speaker.setdefault((speaker, unknown_index), [])
        except TypeError, ValueError, IndexError:
            raise ValueError(f"{name}[{index}] is {reprlib.repr(segment)}; expected {expected}.") from None
        if not all(isinstance(time, Real) and math.isfinite(time) for time in (start, stop)) or start > stop:
            raise ValueError(
                f"{name}[{index}] has start={start!r} and stop={stop!r}; expected finite numbers of seconds "
                "with start <= stop."
            )
        if start < stop:
            intervals.append((start, stop))
    return [np.array(intervals, float) for intervals in intervals_by_speaker.values() if intervals]


def _score_recording(
    reference: list[np.ndarray],
    hypothesis: list[np.ndarray],
    uem: list[np.ndarray] | None = None,
    *,
    collar: float,
    skip_overlap: bool,
) -> DiarizationErrors:
    """Score the intervals between consecutive boundaries. In each, the active speakers are constant."""
    collars = _stack_intervals(reference).reshape(-1, 1) + np.array([-collar / 2, collar / 2])
    reference, hypothesis = list(map(_merge_intervals, reference)), list(map(_merge_intervals, hypothesis))
    boundaries = np.unique(_stack_intervals([*reference, *hypothesis, *(uem or []), collars]))
    n_reference = _count_intervals(_stack_intervals(reference), boundaries)
    n_hypothesis = _count_intervals(_stack_intervals(hypothesis), boundaries)

    is_scored = _count_intervals(collars, boundaries) == 0
    if uem is not None:
        is_scored &= _count_intervals(_stack_intervals(uem), boundaries) > 0
    if skip_overlap:
        is_scored &= n_reference < 2
    durations = np.diff(boundaries) * is_scored

    n_correct = _count_correct_speakers(reference, hypothesis, boundaries, durations)
    return DiarizationErrors(
        missed=durations @ np.maximum(n_reference - n_hypothesis, 0),
        false_alarm=durations @ np.maximum(n_hypothesis - n_reference, 0),
        confusion=durations @ (np.minimum(n_reference, n_hypothesis) - n_correct),
        total=durations @ n_reference,
    )


def _count_correct_speakers(
    reference: list[np.ndarray], hypothesis: list[np.ndarray], boundaries: np.ndarray, durations: np.ndarray
) -> np.ndarray:
    """Count the optimally mapped speaker pairs that are both active between each two `boundaries`."""
    from scipy.optimize import linear_sum_assignment  # lazy: the import is slower than a verification

    starts, stops = boundaries.searchsorted(_stack_intervals(hypothesis)).T
    speaker_indices = np.repeat(np.arange(len(hypothesis)), [len(intervals) for intervals in hypothesis])
    shared_seconds = np.zeros((len(reference), len(hypothesis)))
    for row, intervals in zip(shared_seconds, reference, strict=True):
        cumulative_seconds = np.append(0, np.cumsum(durations * _count_intervals(intervals, boundaries)))
        np.add.at(row, speaker_indices, cumulative_seconds[stops] - cumulative_seconds[starts])
    n_correct = np.zeros(len(durations), int)
    for i, j in zip(*linear_sum_assignment(shared_seconds, maximize=True), strict=True):
        n_correct += _count_intervals(np.vstack([reference[i], hypothesis[j]]), boundaries) == 2
    return n_correct


def _stack_intervals(arrays: list[np.ndarray]) -> np.ndarray:
    return np.vstack([np.empty((0, 2)), *arrays])


def _merge_intervals(intervals: np.ndarray) -> np.ndarray:
    """Return the union of `intervals` as disjoint intervals."""
    starts, stops = np.sort(intervals, axis=0).T
    is_gap = starts[1:] > stops[:-1]
    return np.column_stack([starts[np.append(True, is_gap)], stops[np.append(is_gap, True)]])


def _count_intervals(intervals: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    """Count the `intervals` that cover the time between each two consecutive `boundaries`."""
    starts, stops = np.sort(intervals, axis=0).T
    return starts.searchsorted(boundaries[:-1], "right") - stops.searchsorted(boundaries[:-1], "right")
