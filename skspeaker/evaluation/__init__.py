"""Splitters, scorers, held-out trials and reports."""

from skspeaker.evaluation._cross_validation import cross_val_trials
from skspeaker.evaluation._der_scorer import make_der_scorer
from skspeaker.evaluation._group_metrics import GroupFigures
from skspeaker.evaluation._held_out import assign_session_folds, compute_held_out_scores
from skspeaker.evaluation._report import Figures, Report, evaluate
from skspeaker.evaluation._scorers import (
    compute_trial_mask,
    eer_scorer,
    make_eer_scorer,
    make_multimetric_scorer,
    make_trial_scorer,
)
from skspeaker.evaluation._split import OpenSetKFold

__all__ = [
    "Figures",
    "GroupFigures",
    "OpenSetKFold",
    "Report",
    "assign_session_folds",
    "compute_held_out_scores",
    "compute_trial_mask",
    "cross_val_trials",
    "eer_scorer",
    "evaluate",
    "make_der_scorer",
    "make_eer_scorer",
    "make_multimetric_scorer",
    "make_trial_scorer",
]
