"""`evaluate` and its `Report`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from skspeaker import metrics
from skspeaker.base import Inputs, as_batch
from skspeaker.evaluation._cross_validation import CrossValidation, cross_val_trials
from skspeaker.evaluation._group_metrics import GroupFigures, compute_group_metrics, format_group_table
from skspeaker.evaluation._grouping import make_group_masks
from skspeaker.evaluation._scorers import compute_trial_mask
from skspeaker.utils import check_labels

_N_RESAMPLES = 500
#: The label and the format string of each field of `Figures`.
_ROWS = {
    "n_targets": ("Target trials", "{:,}"),
    "n_impostors": ("Impostor trials", "{:,}"),
    "eer": ("Equal error rate", "{:.2%}"),
    "eer_interval": ("  95% interval", "{0[0]:.2%} to {0[1]:.2%}"),
    "miss_rate_at_1_percent": ("FRR at 1% FAR", "{:.2%}"),
    "min_dcf": ("minDCF (target prior 0.01)", "{:.3f}"),
    "min_cllr": ("Minimum Cllr", "{:.3f}"),
    "cllr": ("Cllr", "{:.3f}"),
    "false_accept_rate": ("FAR at model threshold", "{:.2%}"),
    "refusal_rate": ("FRR at model threshold", "{:.2%}"),
}


@dataclass(frozen=True)
class Figures:
    """The metrics of all target trials against one set of non-target trials. Rates are in [0, 1].

    Attributes
    ----------
    n_targets, n_impostors : int
        The numbers of trials.
    eer : float
    eer_interval : (float, float), or None
        A 95% speaker-level bootstrap interval. None with fewer than three speakers, or if the EER is 0.
    miss_rate_at_1_percent : float
        The lowest FRR with a FAR of at most 1%.
    min_dcf : float
        With a target prior of 0.01 and equal costs.
    min_cllr : float
    cllr : float or None
        None unless the model has `score_samples`.
    false_accept_rate, refusal_rate : float or None
        The FAR and the FRR at the model's threshold. None unless it has `verify`.
    """

    n_targets: int
    n_impostors: int
    eer: float
    eer_interval: tuple[float, float] | None
    miss_rate_at_1_percent: float
    min_dcf: float
    min_cllr: float
    cllr: float | None
    false_accept_rate: float | None
    refusal_rate: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The result of :func:`evaluate`. Print it for a table.

    Attributes
    ----------
    n_recordings, n_speakers, n_splits : int
    unseen : Figures or None
        Against impostors who are not enrolled. None if there were none.
    all : Figures
        Against all impostors, enrolled or not.
    trials : Bunch
        The trial table of :func:`cross_val_trials`, for plots and further metrics.
    by_group : dict of str to GroupFigures, or None
        For each group of `by`, if that was given.
    """

    n_recordings: int
    n_speakers: int
    n_splits: int
    unseen: Figures | None
    all: Figures
    trials: Bunch
    by_group: dict[str, GroupFigures] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return all fields except `trials`, as a JSON-serializable dict."""
        data = {
            name: asdict(value) if isinstance(value, Figures) else value
            for name, value in vars(self).items()
            if name not in ("trials", "by_group")
        }
        if self.by_group:
            data["by_group"] = {name: asdict(result) for name, result in self.by_group.items()}
        return data

    def __repr__(self) -> str:
        columns = {"Unseen impostors": self.unseen, "All impostors": self.all}
        columns = {title: result for title, result in columns.items() if result}
        table = [["", *columns]]
        for name, (label, template) in _ROWS.items():
            values = [getattr(result, name) for result in columns.values()]
            if any(value is not None for value in values):
                table.append([label, *("-" if value is None else template.format(value) for value in values)])
        splits = "one test set" if self.n_splits == 1 else f"{self.n_splits} splits"
        lines = [f"{self.n_recordings:,} recordings of {self.n_speakers:,} speakers, in {splits}", ""]
        lines += [label.ljust(26) + "".join(field.rjust(20) for field in fields) for label, *fields in table]
        if self.unseen is None:
            lines += ["", "All impostors were enrolled speakers. The FAR on unseen impostors may be higher."]
        if self.by_group:
            impostors = "unseen impostors" if self.unseen else "impostors"
            title = f"By group, at the model's threshold, against {impostors}"
            if self.all.refusal_rate is None:
                title = f"By group, at the threshold of a 1% FAR over all {impostors}"
            lines += ["", title, "", *format_group_table(self.by_group)]
        return "\n".join(lines)


def evaluate(
    model: BaseEstimator,
    X: Inputs,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    by: ArrayLike | str | None = None,
    cv: CrossValidation | None = None,
    n_jobs: int | None = None,
    params: Mapping[str, object] | None = None,
    max_trials: int | None = 200_000,
) -> Report:
    """Compute a model's verification metrics on held-out recordings and speakers.

    The trials of all the splits are pooled, so they share one threshold.

    Parameters
    ----------
    model : estimator
        It is left unchanged.
    X : list of length n_recordings
    y : array-like of shape (n_recordings,)
        The speaker label of each recording.
    groups : array-like of shape (n_recordings,), optional
        The session of each recording. Without it, the cross-session error rates are underestimated.
    by : array-like of shape (n_recordings,) or "pitch", optional
        Also report error rates for each of these values, such as sex, age or device. More than ten distinct
        numbers are binned at their quartiles, and missing values form a group. "pitch" needs no labels: it
        groups the speakers by median pitch (F0).
    cv : int, splitter, iterable of splits or "prefit", optional
        The default cross-validates clones with ``OpenSetKFold()``. "prefit" tests a fitted model as
        it is, on recordings that it was not fitted on. A fitted model needs an explicit `cv`.
    n_jobs, params : optional
        As in :func:`cross_val_trials`.
    max_trials : int or None, default=200000
        Above about this many non-target trials, they are subsampled with a fixed seed.

    Returns
    -------
    report : Report

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skspeaker import CovarianceVerifier, SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers()
    >>> report = evaluate(make_pipeline(SubbandMFCC(), CovarianceVerifier()), X, y)
    >>> print(report)
    48 recordings of 8 speakers, in 3 splits
    ...
    >>> report.unseen.eer < 0.5
    True
    """
    X = as_batch(X)
    labels = check_labels(y, len(X), classes=getattr(model, "classes_", ()))
    # Validate `by` before the slow cross-validation.
    group_masks = None if by is None else make_group_masks(by, model, X, labels)
    trials = cross_val_trials(
        model, X, y, groups=groups, cv=cv, n_jobs=n_jobs, params=params, max_trials=max_trials
    )
    encoded_trials = _encode_speaker_labels(trials)
    return Report(
        n_recordings=len(labels),
        n_speakers=len(np.unique(labels)),
        n_splits=len(np.unique(trials.fold)),
        unseen=_compute_metrics(encoded_trials, "unseen") if trials.is_unseen.any() else None,
        all=_compute_metrics(encoded_trials, "all"),
        trials=trials,
        by_group=compute_group_metrics(trials, labels, group_masks) if group_masks else None,
    )


def _encode_speaker_labels(trials: Bunch) -> Bunch:
    """Return `trials` with integer codes for `speaker` and `claim`, since strings are slow to sort."""
    labels = np.union1d(trials.speaker, trials.claim)
    encoded_columns = {name: labels.searchsorted(trials[name]) for name in ("speaker", "claim")}
    return Bunch(**trials | encoded_columns)


def _compute_metrics(trials: Bunch, impostors: str) -> Figures:
    """Return the metrics of the target trials against the non-target trials that `impostors` selects."""
    mask = compute_trial_mask(trials.is_target, trials.is_unseen, impostors)
    trials = Bunch(**{name: column[mask] for name, column in trials.items()})
    is_target, scores = trials.is_target, trials.score
    eer = metrics.equal_error_rate(is_target, scores)
    n_speakers = np.count_nonzero(np.bincount(np.append(trials.speaker, trials.claim)))
    interval = None
    if eer > 0 and n_speakers >= 3:
        interval = metrics.confidence_interval(
            metrics.equal_error_rate,
            is_target,
            scores,
            trials.speaker,
            trials.claim,
            n_resamples=_N_RESAMPLES,
        )
    has_decisions = "is_accepted" in trials
    return Figures(
        n_targets=int(is_target.sum()),
        n_impostors=int((~is_target).sum()),
        eer=eer,
        eer_interval=interval,
        miss_rate_at_1_percent=metrics.miss_rate_at(is_target, scores, false_accept_rate=0.01),
        min_dcf=metrics.min_detection_cost(is_target, scores),
        min_cllr=metrics.min_cllr(is_target, scores),
        cllr=metrics.cllr(is_target, trials.llr) if "llr" in trials else None,
        false_accept_rate=float(trials.is_accepted[~is_target].mean()) if has_decisions else None,
        refusal_rate=float((~trials.is_accepted[is_target]).mean()) if has_decisions else None,
    )
