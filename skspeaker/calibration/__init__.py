"""Training of thresholds and LLR calibrations.

The scoring back end is calibrated on simulated deployments: `_training` runs `_simulation`, `_compensation`
and `_regression`, and `_system` selects a shipped or cached result. A user's estimator is calibrated by
`_cross_validation`, on the trials of `_held_out_trials`; `_calibrated_verifier` adds its public methods.
`_domain` adapts a system to in-domain speakers, on the trials of `_domain_trials`. `_score_calibrator`
calibrates columns of scores.
"""

from skspeaker.calibration._calibrated_verifier import CalibratedVerifierCV
from skspeaker.calibration._config import CalibrationConfig
from skspeaker.calibration._cross_validation import HeldOutCalibration
from skspeaker.calibration._decision_rules import (
    convert_margins_to_llr,
    get_llr_calibrations,
    resolve_unknown_label,
    select_speakers,
)
from skspeaker.calibration._domain import MIN_DOMAIN_SPEAKERS, CalibrationReport, fit_domain
from skspeaker.calibration._held_out_trials import check_impostor_count
from skspeaker.calibration._llr_verifier import LlrVerifier
from skspeaker.calibration._score_calibrator import ScoreCalibrator
from skspeaker.calibration._simulation import ReferenceCorpus
from skspeaker.calibration._system import (
    CalibratedBackend,
    EmbeddingLike,
    as_extractor,
)
from skspeaker.calibration._training import train_calibration

__all__ = [
    "MIN_DOMAIN_SPEAKERS",
    "CalibratedBackend",
    "CalibratedVerifierCV",
    "CalibrationConfig",
    "CalibrationReport",
    "EmbeddingLike",
    "HeldOutCalibration",
    "LlrVerifier",
    "ReferenceCorpus",
    "ScoreCalibrator",
    "as_extractor",
    "check_impostor_count",
    "convert_margins_to_llr",
    "fit_domain",
    "get_llr_calibrations",
    "resolve_unknown_label",
    "select_speakers",
    "train_calibration",
]
