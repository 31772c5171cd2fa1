"""The decision on one recording: accept or reject, with the score and the reason."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from skspeaker._typing import Label
from skspeaker.audio import Reason, UnusableRecording
from skspeaker.backend import LinearCalibration, ZScoreVerifier, compute_z_threshold
from skspeaker.calibration import convert_margins_to_llr
from skspeaker.decision._signal_quality import SignalQuality


@dataclass(frozen=True)
class Decision:
    """The result of `SpeakerVerifier.explain` for one recording. Its truth value is `accepted`.

    Attributes
    ----------
    accepted : bool
    name : str, int or None
        The accepted speaker, or None if the recording is rejected.
    reason : Reason
    llr : float
        The natural log-likelihood ratio, target against impostor, of the claimed speaker or else of the
        best-scoring one. NaN if the recording is unusable or no speaker is enrolled.
    margin : float
        The z-score minus the threshold, in standard deviations of impostor scores. It is positive if and
        only if the recording is accepted, and NaN if `llr` is.
    speech_seconds : float
        The duration of the speech that voice activity detection (VAD) found.
    snr_db : float
        The estimated ratio of speech power to stationary noise power, from -20 to 60 dB. It and
        `speech_seconds` are NaN if they could not be measured.
    clipped : bool
        Whether the waveform is clipped.
    problem : str or None
        A message that says why the recording is unusable, or None if it was scored.

    Examples
    --------
    >>> decision = Decision.of_unusable(UnusableRecording("it is silent", code=Reason.NO_SPEECH))
    >>> bool(decision), decision.reason, decision.problem
    (False, 'no_speech', 'it is silent')
    """

    accepted: bool
    name: Label | None
    reason: Reason
    llr: float = math.nan
    margin: float = math.nan
    speech_seconds: float = math.nan
    snr_db: float = math.nan
    clipped: bool = False
    problem: str | None = None

    @classmethod
    def of_unusable(cls, error: UnusableRecording) -> Decision:
        """Return the rejection of a recording that raised `error` and has no score."""
        seconds = 0.0 if error.code == Reason.NO_SPEECH else math.nan
        return cls(False, None, error.code, speech_seconds=seconds, problem=error.reason)

    def to_dict(self) -> dict[str, object]:
        """Return the attributes as a JSON-serializable dict, with None in place of NaN."""
        return {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in asdict(self).items()
        }

    def __bool__(self) -> bool:
        return self.accepted


def make_decision(
    z_scores: np.ndarray,
    speakers: np.ndarray,
    verifiers: Sequence[ZScoreVerifier],
    quality: SignalQuality,
    *,
    llr_calibration: LinearCalibration,
    false_accept_rate: float,
    n_comparisons: int,
) -> Decision:
    """Accept the best of `speakers` if every sub-verifier's z-score exceeds the threshold.

    `z_scores` has shape (n_verifiers, n_speakers). `n_comparisons` is 1 for verification, and the number of
    enrolled speakers for identification.
    """
    min_z_scores = z_scores.min(axis=0)
    best_index = min_z_scores.argmax()
    verification_margin = min_z_scores[best_index] - compute_z_threshold(false_accept_rate)
    llr = float(convert_margins_to_llr(verification_margin, llr_calibration, false_accept_rate))
    threshold = compute_z_threshold(false_accept_rate, n_comparisons)
    margin = float(min_z_scores[best_index] - threshold)
    if margin > 0:
        return Decision(True, speakers[best_index].item(), Reason.ACCEPTED, llr, margin, *quality[:3])
    verifies_speaker = [verifier.rejection_reason == Reason.ANOTHER_VOICE for verifier in verifiers]
    is_enrolled_speaker = (z_scores[verifies_speaker] > threshold).all(axis=0).any()
    mismatch = Reason.INCONCLUSIVE if llr > 0 else Reason.ANOTHER_VOICE
    if is_enrolled_speaker:
        mismatch = Reason.OTHER_WORDS
    return Decision(False, None, quality.find_rejection_reason(llr) or mismatch, llr, margin, *quality[:3])
