"""Histograms of target and non-target scores."""

from __future__ import annotations  # or `inspect.signature` fails on names that only mypy imports

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skspeaker.metrics import error_rates
from skspeaker.plots._axes import escape_label, get_axes
from skspeaker.plots._trials import TrialsDisplay, select_trials

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ScoreDistributionDisplay(TrialsDisplay):
    """Histograms of target and impostor scores, with a threshold and the resulting FRR and FAR.

    Create one with `from_estimator`, `from_predictions` or `from_trials`.

    Parameters
    ----------
    target_scores, impostor_scores : ndarray
        Infinite scores count in the end bins.
    threshold : float
        Scores above it are accepted.
    is_equal_error : bool, default=False
        Whether `threshold` is the EER threshold of the plotted trials, rather than one set in advance.
    name : str, optional
        The title.

    Attributes
    ----------
    figure_ : matplotlib Figure
    ax_ : matplotlib Axes
    threshold_line_ : matplotlib Line2D

    Examples
    --------
    >>> ScoreDistributionDisplay.from_predictions([0, 0, 1, 1], [1.0, 2.0, 4.0, 5.0]).threshold
    3.0
    """

    def __init__(
        self,
        *,
        target_scores: np.ndarray,
        impostor_scores: np.ndarray,
        threshold: float,
        is_equal_error: bool = False,
        name: str | None = None,
    ) -> None:
        self.target_scores = target_scores
        self.impostor_scores = impostor_scores
        self.threshold = threshold
        self.is_equal_error = is_equal_error
        self.name = name

    @classmethod
    def from_trials(cls, trials: Mapping, *, impostors: str = "all", **options: Any) -> Self:
        """Plot the scores of a trial table. The threshold defaults to 0 if it has `is_accepted`.

        Parameters
        ----------
        trials : Bunch or DataFrame
            From `cross_val_trials`, or a report's `trials`.
        impostors : {"all", "unseen"}, default="all"
            "unseen" counts only the impostors who are not enrolled.
        **options
            `threshold`, `name`, `ax` and `bins`, as in `from_predictions`.
        """
        y_true, y_score = select_trials(trials, impostors)
        if "is_accepted" in trials:
            options.setdefault("threshold", 0.0)
        return cls.from_predictions(y_true, y_score, **options)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_score: ArrayLike,
        *,
        threshold: float | None = None,
        name: str | None = None,
        ax: Axes | None = None,
        bins: int = 50,
    ) -> Self:
        """Plot the distributions of labeled scores.

        Parameters
        ----------
        y_true : array-like of shape (n_trials,)
            True for a target trial.
        y_score : array-like of shape (n_trials,)
        threshold : float, optional
            By default, the EER threshold of these trials, which the legend labels as such.
        name : str, optional
        ax : matplotlib Axes, optional
        bins : int, default=50
        """
        thresholds, miss_rates, false_accept_rates = error_rates(y_true, y_score)
        is_equal_error = threshold is None
        if threshold is None:
            # The midpoint of the score that minimizes |FRR - FAR| and the next lower score.
            eer_index = np.abs(miss_rates - false_accept_rates)[1:].argmin()
            threshold = float(_clip_infinite(thresholds)[eer_index : eer_index + 2].mean())
        is_target, scores = np.asarray(y_true, bool), np.asarray(y_score, float)
        return cls(
            target_scores=scores[is_target],
            impostor_scores=scores[~is_target],
            threshold=threshold,
            is_equal_error=is_equal_error,
            name=name,
        ).plot(ax, bins=bins)

    def plot(self, ax: Axes | None = None, *, bins: int = 50) -> Self:
        """Draw on `ax`, or in a new figure."""
        ax = get_axes(ax, (7, 4))
        targets, impostors = self.target_scores, self.impostor_scores
        edges = np.histogram_bin_edges(_clip_infinite(np.append(targets, impostors)), bins)
        for scores, class_name, color, error_text in [
            (impostors, "Impostors", "C1", f"FAR {np.mean(impostors > self.threshold):.2%}"),
            (targets, "Targets", "C0", f"FRR {np.mean(targets <= self.threshold):.2%}"),
        ]:
            density, _ = np.histogram(np.clip(scores, edges[0], edges[-1]), edges, density=True)
            label = f"{class_name} ({len(scores):,}): {error_text}"
            ax.stairs(density, edges, fill=True, alpha=0.55, color=color, label=label)
        threshold_label = "EER threshold" if self.is_equal_error else "Threshold"
        self.threshold_line_ = ax.axvline(
            self.threshold,
            color="black",
            linestyle="--",
            linewidth=1,
            label=f"{threshold_label} {self.threshold:.3g}",
        )
        ax.set(xlabel="Score", ylabel="Density")
        ax.margins(y=0.4)  # room for the legend
        if self.name is not None:
            ax.set_title(escape_label(self.name))
        ax.legend(loc="upper right", framealpha=1)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _clip_infinite(scores: np.ndarray) -> np.ndarray:
    """Clip infinite scores to the range of the finite ones."""
    finite_scores = scores[np.isfinite(scores)]
    return scores.clip(finite_scores.min(), finite_scores.max()) if len(finite_scores) else np.sign(scores)
