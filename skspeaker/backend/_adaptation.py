"""Scoring with a calibration to a user's domain. `skspeaker.calibration` trains the parameters."""

from typing import NamedTuple

import numpy as np

from skspeaker._persistence import register_tag
from skspeaker._typing import Scores
from skspeaker.backend._calibration import Calibration, JointCalibration
from skspeaker.backend._cohort import Cohort
from skspeaker.backend._z_scores import Z_AT_1_PERCENT_FAR, LinearCalibration

#: The raw and the S-normalized scores make errors on different trials, so their mean has a lower EER.
DOMAIN_COHORT_WEIGHT = 0.5


@register_tag("domain-boundary")
class DomainBoundary(NamedTuple):
    """Tests whether audio is in the domain: by its channel, and by its population, language and phrase."""

    channel_mean: np.ndarray
    channel_whitening: np.ndarray  #: of shape (n_channel_features, n_channel_features)
    embedding_mean: np.ndarray  #: of the first extractor, after the shipped compensation
    #: For each of the two distances, the range over which the membership falls from 1 to 0.
    distance_ranges: list[list[float]]

    def compute_distances(self, channel_features: np.ndarray, embeddings: np.ndarray) -> list[np.ndarray]:
        """Return the channel's Mahalanobis distance, and the negative mean cosine with in-domain speech.

        A voiceprint without channel features has a distance of 0.
        """
        whitened = np.nan_to_num(channel_features - self.channel_mean) @ self.channel_whitening
        return [np.linalg.norm(whitened, axis=1), -embeddings @ self.embedding_mean]

    def compute_membership(self, distances: list[np.ndarray]) -> np.ndarray:
        """Return 1 inside the domain and 0 outside."""
        pairs = zip(distances, self.distance_ranges, strict=True)
        return np.min([np.interp(values, limits, [1, 0]) for values, limits in pairs], axis=0)


@register_tag("impostor-tail")
class ImpostorTail(NamedTuple):
    """The upper tail of in-domain impostor scores, by enrollment utterance count and test duration."""

    inverse_counts: list[float]  #: 1 / (enrollment utterances), increasing from 0 to 1
    thresholds: list[float]  #: for a 1% FAR
    stds: list[float]  #: of the normal distribution with that tail
    duration_slope: float  #: the rise of the threshold per unit of log(seconds / `min_seconds`)
    min_seconds: float  #: shorter test chunks than in training lower the threshold no further

    def compute_z_scores(self, scores: Scores, n_utterances: np.ndarray, chunk_seconds: np.ndarray) -> Scores:
        scores = scores - self.duration_slope * np.log(chunk_seconds / self.min_seconds).clip(min=0)
        thresholds = np.interp(1 / n_utterances, self.inverse_counts, self.thresholds)
        stds = np.interp(1 / n_utterances, self.inverse_counts, self.stds)
        return Z_AT_1_PERCENT_FAR + (scores - thresholds) / stds


@register_tag("domain-adaptation")
class DomainAdaptation(NamedTuple):
    r"""What `SpeakerVerifier.calibrate` learns for one embedding system.

    A trial is scored a second time, with the in-domain `calibration` and `cohort`, and `tail` maps that score
    to :math:`z_\mathrm{d}`. With :math:`m` the lower membership of the test utterance and the voiceprint,

    .. math:: z \to (1 - w m) \, z + w m \, z_\mathrm{d}
    """

    calibration: Calibration | JointCalibration
    cohort: Cohort
    tail: ImpostorTail
    weight: float  #: :math:`w`, which rises to 1 with the number of speakers
    boundary: DomainBoundary
    llr_calibration: LinearCalibration
    pair_llr_calibration: LinearCalibration
