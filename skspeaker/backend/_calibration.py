"""Map trial scores and quality measures to z-scores. `skspeaker.calibration` trains the parameters."""

import json
from typing import NamedTuple

import numpy as np

from skspeaker._persistence import register_tag, rename_fields
from skspeaker._typing import Scores
from skspeaker.backend._compensation import ChannelCompensation
from skspeaker.backend._scoring import CohortCondition, TrialScores
from skspeaker.backend._z_scores import Z_AT_1_PERCENT_FAR, LinearCalibration


@register_tag("fusion-weights")
class FusionWeights(NamedTuple):
    """The weight of each extractor in a linear score fusion."""

    cosines: list[float]  #: :math:`u_e`
    s_norm_scores: list[float]  #: :math:`v_e`

    def fuse_scores(self, trials: TrialScores) -> Scores:
        r"""Interpolate between the fused raw and S-normalized scores, by the cohort weight.

        .. math:: (1 - \lambda) \sum_e u_e c_e + \lambda \sum_e v_e s_e
        """
        fused_s_norm = sum(
            weight * scores.s_norm_scores
            for weight, scores in zip(self.s_norm_scores, trials.embedding_scores, strict=True)
        )
        return (1 - trials.cohort_weight) * self.fuse_cosines(trials) + trials.cohort_weight * fused_s_norm

    def fuse_cosines(self, trials: TrialScores) -> Scores:
        r"""Return :math:`\sum_e u_e c_e`, the fused score without a cohort."""
        cosines = [scores.cosines for scores in trials.embedding_scores]
        return np.tensordot(np.array(self.cosines, np.float32), cosines, axes=1)


@register_tag("threshold-term")
class ThresholdTerm(NamedTuple):
    r"""The term :math:`\max(\beta_j q_j, \ell_j)` that quality measure :math:`q_j` adds to a threshold."""

    coefficient: float  #: :math:`\beta_j`
    #: :math:`\ell_j`, the minimum in training. Extrapolation may raise the threshold, but never lowers it.
    floor: float


@register_tag("calibration")
class Calibration(NamedTuple):
    r"""Score calibration with quality measures.

    Impostors should exceed a z-score no more often than a standard normal variable does. The raw scores
    :math:`c_e` and the S-normalized scores :math:`s_e` each give one, which is 2.33 at a 1% FAR:

    .. math::

        z_0 = 2.33 + \frac{\sum_e u_e c_e - \sum_j \max(\beta_j q_j, \ell_j) - \theta_0}{\sigma}, \qquad
        z_\mathrm{c} = 2.33 + \frac{\sum_e v_e s_e - \theta_\mathrm{c}}{\sigma}

    The cohort weight :math:`\lambda` interpolates between them:

    .. math::

        z = \min \bigl( (1 - \lambda) \, z_0 + \lambda \, z_\mathrm{c},\ z_0 + g \bigr)
        - \kappa d - \eta \phi - \tau b

    :math:`d` is the number of octaves by which the test utterance's bandwidth is below a telephone line's,
    :math:`\phi` measures a sharp telephone band that the enrollment shares, and
    :math:`b` is the level of a background talker in the enrollment.
    """

    chunk_seconds: float  #: the longest chunk in training; longer speech is split
    speaker_similarity_margin: float  #: see `score_trials`
    weights: FusionWeights
    terms: dict[str, ThresholdTerm]  #: by the name of the quality measure
    threshold_offsets: CohortCondition[float]  #: :math:`\theta_0`, and the two :math:`\theta_\mathrm{c}`
    impostor_std: float  #: :math:`\sigma`, the standard deviation of fused impostor scores
    #: :math:`g`. Without this limit, two men in a cohort of women would be accepted as each other.
    max_cohort_gain: float
    llr_calibration: LinearCalibration  #: for a test utterance against a voiceprint
    pair_llr_calibration: LinearCalibration  #: for one utterance against another
    compensation: ChannelCompensation | None  #: for the first extractor, applied before scoring
    #: :math:`\kappa`. On low-passed held-out speech, impostors' 99th percentile rises by this per octave.
    bandwidth_penalty: float = 3.0
    #: :math:`\tau`. On held-out speech with a shared talker, high impostor scores rise by this per unit.
    talker_penalty: float = 3.0
    # With these defaults, a format 2 model retains its scores on speech of a telephone band or wider.
    min_cohort_similarity: float = -1.0  #: see `VoiceprintGallery`
    band_limit_penalty: float = 0.0  #: :math:`\eta`

    @property
    def compensations(self) -> dict[int, ChannelCompensation]:
        """The channel compensations, by extractor index."""
        return {0: self.compensation} if self.compensation else {}

    def replace_compensations(self, compensations: dict[int, ChannelCompensation]) -> Calibration:
        return self._replace(compensation=compensations.get(0))

    def compute_z_scores(self, trials: TrialScores) -> Scores:
        """Return :math:`z`, of shape (n_tests, n_speakers)."""
        quality_shift = sum(
            np.maximum(coefficient * trials.quality_measures[name], floor)
            for name, (coefficient, floor) in self.terms.items()
        )
        offset = np.dot(self.threshold_offsets, trials.compute_condition_weights())
        threshold = (1 - trials.cohort_weight) * quality_shift + offset
        margin = self.weights.fuse_scores(trials) - threshold
        no_cohort_margin = (
            self.weights.fuse_cosines(trials) - quality_shift - self.threshold_offsets.no_cohort
        )
        penalty = (
            self.bandwidth_penalty * trials.quality_measures["bandwidth_deficit"]
            + self.band_limit_penalty * trials.quality_measures["shared_band_limit"]
            + self.talker_penalty * trials.quality_measures["talker_level"]
        )
        return (
            Z_AT_1_PERCENT_FAR
            - penalty
            + np.minimum(
                margin / self.impostor_std, no_cohort_margin / self.impostor_std + self.max_cohort_gain
            )
        )

    def to_json(self) -> str:
        """Serialize with one line per field, and arrays rounded to five decimals."""
        lines = [
            f' "{name}": {json.dumps(value, default=_encode_array)}' for name, value in self._asdict().items()
        ]
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @classmethod
    def from_json(cls, text: str) -> Calibration:
        """Parse the output of `to_json`, with the field names of format 2 or later."""
        fields = cls._field_defaults | rename_fields("calibration", json.loads(text))
        return cls(
            chunk_seconds=fields["chunk_seconds"],
            speaker_similarity_margin=fields["speaker_similarity_margin"],
            weights=FusionWeights(*fields["weights"]),
            terms={name: ThresholdTerm(*values) for name, values in fields["terms"].items()},
            threshold_offsets=CohortCondition(*fields["threshold_offsets"]),
            impostor_std=fields["impostor_std"],
            max_cohort_gain=fields["max_cohort_gain"],
            llr_calibration=LinearCalibration(*fields["llr_calibration"]),
            pair_llr_calibration=LinearCalibration(*fields["pair_llr_calibration"]),
            compensation=fields["compensation"] and _decode_compensation(fields["compensation"]),
            bandwidth_penalty=fields["bandwidth_penalty"],
            talker_penalty=fields["talker_penalty"],
            min_cohort_similarity=fields["min_cohort_similarity"],
            band_limit_penalty=fields["band_limit_penalty"],
        )


@register_tag("joint-calibration")
class JointCalibration(NamedTuple):
    r"""Fuses a pretrained network, which is the first extractor, with the built-in system.

    It has the scoring interface of `Calibration`. For test chunks of :math:`t` seconds,

    .. math::

        z = \frac{z_\mathrm{network} + w \, z_\mathrm{builtin}}{\sqrt{1 + 2 r w + w^2}}, \qquad w = t_0 / t

    The built-in system is strongest on single words, and a large network on sentences. The denominator
    restores unit variance. A single calibration of all extractors would be trained on the reference speech
    only, which lacks the phrases and the range of conditions behind the shipped one.
    """

    network: Calibration
    built_in: Calibration
    equal_weight_seconds: float = 1.0  #: :math:`t_0`
    correlation: float = 0.5  #: :math:`r`, between an impostor's two z-scores

    @property
    def chunk_seconds(self) -> float:
        return min(self.network.chunk_seconds, self.built_in.chunk_seconds)

    @property
    def speaker_similarity_margin(self) -> float:
        """That of the built-in system, since it applies only to the last extractor."""
        return self.built_in.speaker_similarity_margin

    @property
    def min_cohort_similarity(self) -> float:
        """That of the built-in system, since it applies only to the last extractor."""
        return self.built_in.min_cohort_similarity

    @property
    def compensations(self) -> dict[int, ChannelCompensation]:
        """The channel compensations, by extractor index."""
        shifted = {index + 1: compensation for index, compensation in self.built_in.compensations.items()}
        return self.network.compensations | shifted

    def replace_compensations(self, compensations: dict[int, ChannelCompensation]) -> JointCalibration:
        return self._replace(
            network=self.network._replace(compensation=compensations.get(0)),
            built_in=self.built_in._replace(compensation=compensations.get(1)),
        )

    @property
    def llr_calibration(self) -> LinearCalibration:
        return _average_calibrations(self.network.llr_calibration, self.built_in.llr_calibration)

    @property
    def pair_llr_calibration(self) -> LinearCalibration:
        return _average_calibrations(self.network.pair_llr_calibration, self.built_in.pair_llr_calibration)

    def compute_z_scores(self, trials: TrialScores) -> Scores:
        """Return :math:`z`, of shape (n_tests, n_speakers)."""
        scores = trials.embedding_scores
        network_z = self.network.compute_z_scores(trials._replace(embedding_scores=scores[:1]))
        built_in_z = self.built_in.compute_z_scores(trials._replace(embedding_scores=scores[1:]))
        weight = self.equal_weight_seconds / np.exp(trials.quality_measures["log_test_seconds"])
        return (network_z + weight * built_in_z) / np.sqrt(1 + 2 * self.correlation * weight + weight**2)


def _average_calibrations(a: LinearCalibration, b: LinearCalibration) -> LinearCalibration:
    return LinearCalibration((a.intercept + b.intercept) / 2, (a.slope + b.slope) / 2)


def _encode_array(array: np.ndarray) -> list:
    return array.astype(float).round(5).tolist()


def _decode_compensation(fields: list) -> ChannelCompensation:
    mean, channel_loadings, axes, gains = (np.array(field, np.float32) for field in fields[:-1])
    return ChannelCompensation(mean, channel_loadings, axes, gains, variance_gain=fields[-1])
