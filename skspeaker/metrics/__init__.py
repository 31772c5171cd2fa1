"""Verification metrics (EER, DCF, Cllr), their bootstrap confidence intervals, and the DER."""

from skspeaker.metrics._costs import cllr, detection_cost, min_cllr, min_detection_cost
from skspeaker.metrics._diarization import DiarizationErrors, diarization_error_rate, diarization_errors
from skspeaker.metrics._intervals import confidence_interval, paired_confidence_interval
from skspeaker.metrics._rates import equal_error_rate, error_rates, miss_rate_at
from skspeaker.metrics._span import Span

__all__ = [
    "DiarizationErrors",
    "Span",
    "cllr",
    "confidence_interval",
    "detection_cost",
    "diarization_error_rate",
    "diarization_errors",
    "equal_error_rate",
    "error_rates",
    "min_cllr",
    "min_detection_cost",
    "miss_rate_at",
    "paired_confidence_interval",
]
