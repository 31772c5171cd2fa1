"""Detection error tradeoff (DET) curves."""

from __future__ import annotations  # or `inspect.signature` fails on names that only mypy imports

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from skspeaker.metrics import equal_error_rate, error_rates
from skspeaker.plots._axes import escape_label, get_axes
from skspeaker.plots._trials import TrialsDisplay, select_trials

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TICKS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8]
_AXIS_LIMITS = (0.0005, 0.6)
_MIN_RATE = 1e-9  # rates of 0 and 1 have an infinite probit


class DetCurveDisplay(TrialsDisplay):
    """A DET curve: FRR against FAR on probit axes, with a marker at the equal error rate (EER).

    Create one with `from_estimator`, `from_predictions` or `from_trials`. To compare systems, give
    each a `name` and draw them on the same `ax`.

    Parameters
    ----------
    false_accept_rates, miss_rates : ndarray of shape (n_thresholds,)
    eer : float
    name : str, optional
        The system's name in the legend.

    Attributes
    ----------
    figure_ : matplotlib Figure
    ax_ : matplotlib Axes
        Its data are rates from 0 to 1, so ``ax_.set_xlim(1e-4, 0.2)`` sets the range.
    line_, marker_ : matplotlib Line2D
        The curve, and the EER marker.

    Examples
    --------
    >>> y_true = np.arange(1000) < 200
    >>> noise = np.random.default_rng(0).normal(size=1000)
    >>> first = DetCurveDisplay.from_predictions(y_true, noise + 2 * y_true, name="old")
    >>> second = DetCurveDisplay.from_predictions(y_true, noise + 3 * y_true, name="new", ax=first.ax_)
    >>> second.eer < first.eer
    True
    """

    def __init__(
        self, *, false_accept_rates: np.ndarray, miss_rates: np.ndarray, eer: float, name: str | None = None
    ) -> None:
        self.false_accept_rates = false_accept_rates
        self.miss_rates = miss_rates
        self.eer = eer
        self.name = name

    @classmethod
    def from_trials(cls, trials: Mapping, *, impostors: str = "all", **options: Any) -> Self:
        """Plot the DET curve of a trial table.

        Parameters
        ----------
        trials : Bunch or DataFrame
            From `cross_val_trials`, or a report's `trials`.
        impostors : {"all", "unseen"}, default="all"
            "unseen" counts only the impostors who are not enrolled.
        **options
            `name`, `ax` and the line's style, as in `from_predictions`.
        """
        y_true, y_score = select_trials(trials, impostors)
        return cls.from_predictions(y_true, y_score, **options)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_score: ArrayLike,
        *,
        name: str | None = None,
        ax: Axes | None = None,
        **style: Any,
    ) -> Self:
        """Plot the DET curve of labeled scores.

        Parameters
        ----------
        y_true : array-like of shape (n_trials,)
            True for a target trial.
        y_score : array-like of shape (n_trials,)
        name : str, optional
        ax : matplotlib Axes, optional
        **style
            Passed to ``Axes.plot``.
        """
        _, miss_rates, false_accept_rates = error_rates(y_true, y_score)
        eer = equal_error_rate(y_true, y_score)
        return cls(false_accept_rates=false_accept_rates, miss_rates=miss_rates, eer=eer, name=name).plot(
            ax, **style
        )

    def plot(self, ax: Axes | None = None, **style: Any) -> Self:
        """Draw on `ax`, or in a new figure. `style` is passed to ``Axes.plot``."""
        ax = get_axes(ax, (5.5, 5.5))
        if ax.get_xscale() != "function":
            _configure_axes(ax)
        label = (
            f"EER {self.eer:.2%}" if self.name is None else f"{escape_label(self.name)} (EER {self.eer:.2%})"
        )
        (self.line_,) = ax.plot(self.false_accept_rates, self.miss_rates, **{"label": label, **style})
        (self.marker_,) = ax.plot(self.eer, self.eer, "o", color=self.line_.get_color(), zorder=3)
        ax.legend(loc="upper right")
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _apply_probit(rates: np.ndarray) -> np.ndarray:
    return ndtri(np.clip(rates, _MIN_RATE, 1 - _MIN_RATE))


def _configure_axes(ax: Axes) -> None:
    """Set probit scales with ticks in percent, and draw the diagonal FAR = FRR."""
    ax.set_xscale("function", functions=(_apply_probit, ndtr))
    ax.set_yscale("function", functions=(_apply_probit, ndtr))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(_TICKS)
        axis.set_major_formatter(lambda rate, _: f"{100 * rate:g}")
    ax.plot([0, 1], [0, 1], ":", color="0.6", linewidth=1)
    ax.set(xlim=_AXIS_LIMITS, ylim=_AXIS_LIMITS, xlabel="FAR (%)", ylabel="FRR (%)", box_aspect=1)
    ax.grid(alpha=0.3)
