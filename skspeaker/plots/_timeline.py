"""The plot of a diarization result."""

from __future__ import annotations  # or `inspect.signature` fails on names that only mypy imports

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, cast

from skspeaker._typing import Label
from skspeaker.audio import RecordingLike
from skspeaker.decision import SpeakerVerifier
from skspeaker.diarization import Span, SpeakerDiarizer, format_speaker
from skspeaker.plots._axes import escape_label, get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class TimelineDisplay:
    """A diarization plot: one row per speaker in order of appearance, then unknown speakers in gray.

    Parameters
    ----------
    spans : list of Span or of (start, stop, name)
        From `SpeakerDiarizer.diarize` or `SpeakerVerifier.timeline`.
    name : str, optional
        The title.

    Attributes
    ----------
    figure_ : matplotlib Figure
    ax_ : matplotlib Axes
    bars_ : dict
        The matplotlib collection of each name, with that of all unknown speakers under None.

    Examples
    --------
    >>> spans = [Span(0.0, 2.5, None, -4.0), Span(2.5, 6.0, "ada", 9.1)]
    >>> list(TimelineDisplay(spans).plot().bars_)
    ['ada', None]
    """

    def __init__(self, spans: Sequence[Sequence], *, name: str | None = None) -> None:
        self.spans = spans
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: SpeakerDiarizer | SpeakerVerifier,
        recording: RecordingLike,
        *,
        name: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Plot a diarizer's result, or a verifier's `timeline`, for a recording.

        Parameters
        ----------
        estimator : SpeakerDiarizer or SpeakerVerifier
        recording : recording
        name : str, optional
        ax : matplotlib Axes, optional
        """
        diarize = estimator.diarize if isinstance(estimator, SpeakerDiarizer) else estimator.timeline
        return cls(diarize(recording), name=name).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or in a new figure."""
        spans = list(map(Span.from_tuple, self.spans))
        keys = [(span.name, format_speaker(span)) for span in spans]
        speakers = sorted(dict.fromkeys(keys), key=lambda key: key[0] is None)
        ax = get_axes(ax, (10, 1.2 + 0.3 * len(speakers)))
        from matplotlib.collections import PolyCollection  # after `get_axes` has checked for matplotlib

        rows = {key: row for row, key in enumerate(speakers)}
        rectangles: dict[Label | None, list] = {name: [] for name, _ in speakers}
        for key, (start, stop, name, _) in zip(keys, spans, strict=True):
            low, high = rows[key] - 0.4, rows[key] + 0.4
            rectangles[name].append([(start, low), (start, high), (stop, high), (stop, low)])
        self.bars_ = {
            name: PolyCollection(vertices, color="0.7" if name is None else f"C{index}", linewidth=0)
            for index, (name, vertices) in enumerate(rectangles.items())
        }
        for bars in self.bars_.values():
            ax.add_collection(bars)
        ax.autoscale_view()
        ax.set_yticks(range(len(speakers)), [escape_label(label) for _, label in speakers])
        ax.set(xlabel="Time (s)", ylim=(max(len(speakers), 1) - 0.5, -0.5), xmargin=0.01)
        if self.name is not None:
            ax.set_title(escape_label(self.name))
        self.ax_, self.figure_ = ax, cast("Figure", ax.figure)
        return self
