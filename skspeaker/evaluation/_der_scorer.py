"""A scorer of diarization, for model selection."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sklearn.base import BaseEstimator

from skspeaker._estimator import PersistenceMixin
from skspeaker._persistence import register_tag
from skspeaker.audio import Recording, Recordings, as_recordings
from skspeaker.metrics import diarization_error_rate
from skspeaker.utils import check_range

type Segments = Iterable[Sequence[Any]]
#: For each recording, its ``(start, stop, name, ...)`` segments, or `load_rttm`'s dict with only them.
type References = Iterable[Segments | Mapping[Any, Segments]]


def make_der_scorer(
    *, collar: float = 0.0, skip_overlap: bool = False
) -> Callable[[BaseEstimator, Recordings, References], float]:
    """Make a scorer that returns the negated diarization error rate of a `SpeakerDiarizer`.

    Its `X` is a list of recordings, and its `y` has the reference segments of each, as a list or as the
    result of `load_rttm` for a file with one recording. A `Recording` is scored only from its `start` to its
    `stop`. The errors are summed over the recordings before the division.

    Parameters
    ----------
    collar, skip_overlap
        As in :func:`~skspeaker.metrics.diarization_error_rate`.

    Returns
    -------
    scorer : callable
        Pass it as ``scoring=``.

    Examples
    --------
    >>> make_der_scorer(collar=0.25)
    make_der_scorer(collar=0.25, skip_overlap=False)
    """
    check_range(collar, "collar", 0, closed="left")
    return _DerScorer(collar, skip_overlap)


@register_tag("der-scorer")
class _DerScorer(PersistenceMixin):
    def __init__(self, collar: float, skip_overlap: bool) -> None:
        self.collar = collar
        self.skip_overlap = skip_overlap

    def __call__(self, estimator: BaseEstimator, X: Recordings, y: References) -> float:
        if isinstance(y, Mapping):
            raise ValueError("y is a dict; expected a list with the reference segments of each recording.")
        X = as_recordings(X)
        references = {index: _unwrap_reference(reference, index) for index, reference in enumerate(y)}
        if len(references) != len(X):
            raise ValueError(f"y has {len(references)} references; expected {len(X)}, one per recording.")
        hypotheses = dict(enumerate(estimator.predict(X)))
        uem = {index: [_get_scored_interval(recording)] for index, recording in enumerate(X)}
        return -diarization_error_rate(
            references, hypotheses, collar=self.collar, skip_overlap=self.skip_overlap, uem=uem
        )

    def __repr__(self) -> str:
        return f"make_der_scorer(collar={self.collar!r}, skip_overlap={self.skip_overlap!r})"


def _unwrap_reference(reference: Segments | Mapping[Any, Segments], index: int) -> Segments:
    """Return the segments of ``y[index]``. An RTTM file without speech gives an empty dict."""
    if not isinstance(reference, Mapping):
        return reference
    if len(reference) > 1:
        raise ValueError(
            f"y[{index}] is a dict of {len(reference)} recordings; expected one. Select its segments by "
            f"recording ID, such as {next(iter(reference))!r}."
        )
    return next(iter(reference.values()), [])


def _get_scored_interval(recording: object) -> tuple[float, float]:
    start, stop = (recording.start, recording.stop) if isinstance(recording, Recording) else (None, None)
    return start or 0, min(stop or math.inf, sys.float_info.max)  # a UEM must be finite
