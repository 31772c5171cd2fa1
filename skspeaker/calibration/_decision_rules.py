"""Margins to LLRs and to identified speakers. A margin is a z-score minus the verification threshold."""

from collections.abc import Sequence

import numpy as np

from skspeaker._typing import Label, Scores
from skspeaker.backend import LinearCalibration, ZScoreVerifier, compute_z_threshold
from skspeaker.utils import check_labels, find_labels

# The fallback without held-out target trials. It is exact for unit-variance target z-scores with mean 2.
_DEFAULT_LLR_CALIBRATION = LinearCalibration(intercept=-2.0, slope=2.0)


def get_llr_calibrations(verifiers: Sequence[ZScoreVerifier]) -> tuple[LinearCalibration, LinearCalibration]:
    """Return the first available LLR calibration for trials, and the first for pairs of recordings."""
    for_trials = filter(None, (verifier.llr_calibration_ for verifier in verifiers))
    for_pairs = filter(None, (verifier.pair_llr_calibration_ for verifier in verifiers))
    return next(for_trials, _DEFAULT_LLR_CALIBRATION), next(for_pairs, _DEFAULT_LLR_CALIBRATION)


def convert_margins_to_llr(
    margins: np.ndarray, calibration: LinearCalibration, false_accept_rate: float
) -> np.ndarray:
    """Return ``intercept + slope * (margins + threshold)``, for the threshold at `false_accept_rate`."""
    intercept, slope = calibration
    llr = slope * margins
    llr += intercept + slope * compute_z_threshold(false_accept_rate)
    return llr


def select_speakers(
    margins: Scores,
    candidates: np.ndarray,
    *,
    n_enrolled: int,
    false_accept_rate: float,
    unknown_label: np.ndarray,
) -> np.ndarray:
    """Return the best candidate for each row of verification `margins`, or `unknown_label`, of shape (1,).

    The threshold has a Bonferroni correction: each trial runs at ``false_accept_rate / n_enrolled``.
    """
    min_margin = compute_z_threshold(false_accept_rate, n_enrolled) - compute_z_threshold(false_accept_rate)
    return np.where(margins.max(axis=1) > min_margin, candidates[margins.argmax(axis=1)], unknown_label)


def resolve_unknown_label(unknown_label: Label | None, classes: np.ndarray) -> np.ndarray:
    """Return `unknown_label`, or its default for the type of `classes`, in an array of shape (1,)."""
    default = "unknown" if classes.dtype.kind == "U" else -1
    label = check_labels([default if unknown_label is None else unknown_label], 1, "unknown_label")
    if find_labels(label, classes)[0] >= 0:
        raise ValueError(
            f"unknown_label={label[0].item()!r} is an enrolled name; expected a label not in classes_."
        )
    return label
