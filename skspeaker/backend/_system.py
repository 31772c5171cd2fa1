"""An embedding system: the extractors, and everything that turns their embeddings into z-scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skspeaker._persistence import register_tag
from skspeaker._typing import Scores, Waveform
from skspeaker.backend._adaptation import DOMAIN_COHORT_WEIGHT, DomainAdaptation
from skspeaker.backend._calibration import Calibration, JointCalibration
from skspeaker.backend._cohort import Cohort, CohortSpeaker
from skspeaker.backend._compensation import stack_channel_features, stack_embeddings
from skspeaker.backend._gallery import VoiceprintGallery
from skspeaker.backend._quantization import dequantize_sums
from skspeaker.backend._scoring import TrialScores, score_trials
from skspeaker.backend._voiceprint import UtteranceEmbedding, Voiceprint, embed_utterances
from skspeaker.backend._z_scores import LinearCalibration
from skspeaker.base import Enrolment
from skspeaker.features import EmbeddingExtractor, normalize_rows


@register_tag("embedding-system")
class EmbeddingSystem(NamedTuple):
    """Runs the stages of a trial: embed, compensate, score, normalize and calibrate."""

    extractors: list[EmbeddingExtractor]  #: fitted, in order of increasing sensitivity to the channel
    calibration: Calibration | JointCalibration
    cohort: Cohort = Cohort([], [])
    adaptation: DomainAdaptation | None = None

    @property
    def system_id(self) -> str:
        """Identifies the extractors. Voiceprints are comparable only within one system."""
        return "+".join(extractor.model_id for extractor in self.extractors)

    @property
    def llr_calibrations(self) -> tuple[LinearCalibration, LinearCalibration]:
        """For a test utterance against a voiceprint, and for one utterance against another."""
        source = self.adaptation or self.calibration
        return source.llr_calibration, source.pair_llr_calibration

    def embed(self, speech: Sequence[Waveform]) -> list[UtteranceEmbedding]:
        """Embed the output of `apply_vad_batch`."""
        auxiliary_models = self.extractors[-1].auxiliary_models
        return embed_utterances(speech, self.extractors, auxiliary_models, self.calibration.chunk_seconds)

    def build_gallery(self, voiceprints: list[Voiceprint]) -> VoiceprintGallery:
        compensated = voiceprints
        for extractor_index, compensation in self.calibration.compensations.items():
            compensated = compensation.compensate_voiceprints(compensated, extractor_index)
        gallery = VoiceprintGallery.from_voiceprints(
            compensated, self.cohort, self.calibration.min_cohort_similarity
        )
        if self.adaptation is None:
            return gallery
        calibration, cohort, _, _, boundary, *_ = self.adaptation
        mean_embeddings = (
            dequantize_sums(gallery.by_extractor[0].embedding_sums) / gallery.n_utterances[:, None]
        )
        membership = boundary.compute_membership(
            boundary.compute_distances(gallery.channel_features, mean_embeddings)
        )
        domain_gallery = EmbeddingSystem(self.extractors, calibration, cohort).build_domain_gallery(
            voiceprints
        )
        return gallery._replace(domain=(domain_gallery, membership))

    def build_domain_gallery(self, voiceprints: list[Voiceprint]) -> VoiceprintGallery:
        """Return a gallery in which every speaker has the cohort weight of an in-domain cohort."""
        cohort_weight = DOMAIN_COHORT_WEIGHT if self.cohort.speakers else 0
        return self.build_gallery(voiceprints)._replace(
            cohort_weight=np.full(len(voiceprints), cohort_weight, np.float32),
            is_out_of_cohort=np.zeros(len(voiceprints), bool),
        )

    def compute_z_scores(self, utterances: list[UtteranceEmbedding], gallery: VoiceprintGallery) -> Scores:
        """Return an array of shape (n_utterances, n_speakers)."""
        z_scores = self.calibration.compute_z_scores(self.compute_trial_scores(utterances, gallery))
        if self.adaptation is None or gallery.domain is None:
            return z_scores
        calibration, cohort, tail, weight, boundary, *_ = self.adaptation
        domain_gallery, speaker_membership = gallery.domain
        scores = EmbeddingSystem(self.extractors, calibration, cohort).compute_z_scores(
            utterances, domain_gallery
        )
        embeddings = stack_embeddings(self.compensate_channel(utterances))
        distances = boundary.compute_distances(stack_channel_features(utterances), embeddings)
        weights = weight * np.minimum.outer(boundary.compute_membership(distances), speaker_membership)
        seconds = np.array([[utterance.chunk_seconds] for utterance in utterances])
        return z_scores + weights * (tail.compute_z_scores(scores, gallery.n_utterances, seconds) - z_scores)

    def compute_trial_scores(
        self, utterances: list[UtteranceEmbedding], gallery: VoiceprintGallery
    ) -> TrialScores:
        """Return the uncalibrated scores and the quality measures of all trials."""
        compensated = self.compensate_channel(utterances)
        return score_trials(compensated, gallery, self.cohort, self.calibration.speaker_similarity_margin)

    def compensate_channel(self, utterances: list[UtteranceEmbedding]) -> list[UtteranceEmbedding]:
        """Apply the channel compensation of each extractor that has one."""
        for extractor_index, compensation in self.calibration.compensations.items():
            utterances = compensation.compensate_utterances(utterances, extractor_index)
        return utterances

    def compute_unit_embeddings(self, voiceprints: Sequence[Voiceprint]) -> np.ndarray:
        """Return the first extractor's compensated, L2-normalized embedding of each voiceprint."""
        if compensation := self.calibration.compensations.get(0):
            return normalize_rows(compensation.compensate_sums(voiceprints, extractor_index=0))
        return normalize_rows(dequantize_sums([voiceprint.embedding_sums[0] for voiceprint in voiceprints]))

    def copy_with_cohort(self, speakers: Sequence[Enrolment]) -> EmbeddingSystem:
        """Return a copy whose cohort is `speakers`. An empty list disables S-norm."""
        cohort_speakers = [
            CohortSpeaker.from_utterances(speaker.label, self.compensate_channel(speaker.items))
            for speaker in speakers
        ]
        return self._replace(cohort=Cohort.from_speakers(cohort_speakers))
