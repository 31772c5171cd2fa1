"""Error rates by speaker group, at one shared threshold."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils import Bunch

from skspeaker.evaluation._grouping import GroupMasks
from skspeaker.metrics import equal_error_rate
from skspeaker.utils import find_labels

_MIN_SPEAKERS = 5
_N_RESAMPLES = 1000
#: The two header lines and the format string of each field of `GroupFigures`.
_COLUMNS = {
    "n_speakers": ("", "Speakers", "{:,}"),
    "n_targets": ("Target", "trials", "{:,}"),
    "refusal_rate": ("", "FRR", "{:.2%}"),
    "refusal_interval": ("", "95% interval", "{0[0]:.1%} to {0[1]:.1%}"),
    "n_impostors": ("All", "impostors", "{:,}"),
    "false_accept_rate": ("", "FAR", "{:.2%}"),
    "n_same_group": ("Same-group", "impostors", "{:,}"),
    "same_group_false_accept_rate": ("", "FAR", "{:.2%}"),
    "eer": ("", "EER", "{:.2%}"),
}


@dataclass(frozen=True)
class GroupFigures:
    """The error rates of one group, at the threshold shared by all groups. A rate with no trials is None.

    The threshold is the model's, or for a model without `verify`, that of a 1% FAR over all impostors.
    Only unseen (not enrolled) impostors count, if the trials have any.

    Attributes
    ----------
    n_speakers, n_recordings : int
    n_targets : int
        The number of target trials whose test recording is in the group.
    refusal_rate : float or None
        The false rejection rate (FRR) on those trials.
    refusal_interval : (float, float), or None
        A 95% speaker-level bootstrap interval of the FRR. None if fewer than five speakers have
        target trials, or if the FRR is 0.
    n_impostors : int
        The number of non-target trials whose claimed speaker is in the group.
    false_accept_rate : float or None
        The FAR on those trials.
    n_same_group : int
        The number of those trials whose test recording is also in the group.
    same_group_false_accept_rate : float or None
        The FAR on the same-group trials.
    eer : float or None
        The EER of the target trials against the same-group non-target trials.
    """

    n_speakers: int
    n_recordings: int
    n_targets: int
    refusal_rate: float | None
    refusal_interval: tuple[float, float] | None
    n_impostors: int
    false_accept_rate: float | None
    n_same_group: int
    same_group_false_accept_rate: float | None
    eer: float | None


def compute_group_metrics(trials: Bunch, y: np.ndarray, group_masks: GroupMasks) -> dict[str, GroupFigures]:
    """Return the metrics of each group. `y` and each mask have one entry per recording."""
    is_impostor = trials.is_unseen if trials.is_unseen.any() else ~trials.is_target
    if "is_accepted" in trials:
        is_accepted = trials.is_accepted
    else:
        is_accepted = trials.score > np.quantile(trials.score[is_impostor], 0.99, method="higher")
    labels, speaker_indices = np.unique(y, return_inverse=True)
    claim_indices = find_labels(trials.claim, labels)

    def compute_metrics(is_member: np.ndarray) -> GroupFigures:
        member_indices = np.unique(speaker_indices[is_member])
        is_test_in_group = is_member[trials.recording]
        is_target = trials.is_target & is_test_in_group
        is_impostor_of_group = is_impostor & np.isin(claim_indices, member_indices)
        is_same_group = is_impostor_of_group & is_test_in_group
        eer = None
        if is_target.any() and is_same_group.any():
            mask = is_target | is_same_group
            eer = equal_error_rate(is_target[mask], trials.score[mask])
        return GroupFigures(
            n_speakers=len(member_indices),
            n_recordings=int(is_member.sum()),
            n_targets=int(is_target.sum()),
            refusal_rate=_compute_error_rate(~is_accepted[is_target]),
            refusal_interval=_bootstrap_frr_interval(~is_accepted[is_target], claim_indices[is_target]),
            n_impostors=int(is_impostor_of_group.sum()),
            false_accept_rate=_compute_error_rate(is_accepted[is_impostor_of_group]),
            n_same_group=int(is_same_group.sum()),
            same_group_false_accept_rate=_compute_error_rate(is_accepted[is_same_group]),
            eer=eer,
        )

    return {name: compute_metrics(is_member) for name, is_member in group_masks.items()}


def _compute_error_rate(is_error: np.ndarray) -> float | None:
    return float(is_error.mean()) if len(is_error) else None


def _bootstrap_frr_interval(
    is_rejected: np.ndarray, speaker_indices: np.ndarray
) -> tuple[float, float] | None:
    """Return a 95% percentile interval of the FRR, resampling speakers because their trials correlate."""
    _, speaker_indices, trial_counts = np.unique(speaker_indices, return_inverse=True, return_counts=True)
    if len(trial_counts) < _MIN_SPEAKERS or not is_rejected.any():
        return None
    rejection_counts = np.bincount(speaker_indices, weights=is_rejected)
    drawn_indices = np.random.default_rng(0).integers(
        len(trial_counts), size=(_N_RESAMPLES, len(trial_counts))
    )
    low, high = np.quantile(
        rejection_counts[drawn_indices].sum(axis=1) / trial_counts[drawn_indices].sum(axis=1), [0.025, 0.975]
    )
    return float(low), float(high)


def format_group_table(by_group: dict[str, GroupFigures]) -> list[str]:
    """Return the lines of a table with a row for each group."""
    small_flags = [metrics.n_speakers < _MIN_SPEAKERS for metrics in by_group.values()]
    labels = [
        "",
        "Group",
        *(name + " *" * is_small for name, is_small in zip(by_group, small_flags, strict=True)),
    ]
    columns = [np.strings.ljust(labels, max(map(len, labels)))]
    for field, (*header, template) in _COLUMNS.items():
        values = [getattr(metrics, field) for metrics in by_group.values()]
        fields = [*header, *("-" if value is None else template.format(value) for value in values)]
        columns.append(np.strings.rjust(fields, max(map(len, fields))))
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    if any(small_flags):
        lines += ["", f"* Fewer than {_MIN_SPEAKERS} speakers: the estimates are unreliable."]
    return lines
