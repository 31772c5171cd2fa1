"""The z-score scale of a SpeakerVerifier's sub-verifiers: its thresholds, and its conversion to LLRs."""

from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from skspeaker._persistence import register_tag
from skspeaker.audio import Reason
from skspeaker.base import BaseVerifier
from skspeaker.utils import check_range

#: 2.33, the z-score that 1% of impostor trials exceed.
Z_AT_1_PERCENT_FAR = float(-ndtri(0.01))


def compute_z_threshold(false_accept_rate: float, n_comparisons: int = 1) -> float:
    r"""Return the z-score threshold for a FAR of :math:`\alpha`, Bonferroni-corrected for `n_comparisons`.

    .. math:: \Phi^{-1}(1 - \alpha / N)
    """
    check_range(false_accept_rate, "false_accept_rate", 0, 1, "neither")
    return -ndtri(false_accept_rate / n_comparisons)


def compute_bayes_threshold(p_target: float, cost_miss: float, cost_false_accept: float) -> float:
    r"""Return the LLR threshold that minimizes the expected detection cost.

    .. math:: \log \frac{C_\mathrm{fa} \, (1 - P_\mathrm{target})}{C_\mathrm{miss} \, P_\mathrm{target}}
    """
    check_range(p_target, "p_target", 0, 1, "neither")
    check_range(cost_miss, "cost_miss", 0, closed="neither")
    check_range(cost_false_accept, "cost_false_accept", 0, closed="neither")
    return np.log(cost_false_accept * (1 - p_target) / (cost_miss * p_target))


@register_tag("llr-line")
class LinearCalibration(NamedTuple):
    r"""An affine map from z-scores to natural log-likelihood ratios.

    .. math:: \mathrm{LLR} = b_0 + b_1 z
    """

    intercept: float
    slope: float

    def compute_llrs[Value: (float, np.ndarray)](self, z_scores: Value) -> Value:
        return self.intercept + self.slope * z_scores

    def compute_false_accept_rate(self, llr: float) -> float:
        """Return the FAR at the threshold `llr`, clipped so that it never rounds to 0 or 1."""
        return float(ndtr(-np.clip((llr - self.intercept) / self.slope, -8, 37)))


class ZScoreVerifier(BaseVerifier):
    """A verifier that outputs z-scores: impostors exceed z no more often than a standard normal variable.

    A SpeakerVerifier takes the minimum over its sub-verifiers, so any of them can reject a trial.
    """

    #: Whether `extract` expects the output of `apply_vad_batch` instead of the original recordings.
    requires_vad: ClassVar[bool] = True
    #: The reason that is reported when this verifier rejects a trial.
    rejection_reason: ClassVar[Reason] = Reason.ANOTHER_VOICE
    #: Against a speaker model, and against a single utterance. None if there were no trials to fit them on.
    llr_calibration_: LinearCalibration | None = None
    pair_llr_calibration_: LinearCalibration | None = None
