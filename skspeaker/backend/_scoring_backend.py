"""The verifier that scores each speaker with the embedding system that enrolled them."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import NamedTuple, Self, cast

import numpy as np

from skspeaker._typing import Scores, Waveform
from skspeaker.backend._adaptation import DomainAdaptation
from skspeaker.backend._calibration import Calibration, JointCalibration
from skspeaker.backend._cohort import COHORT_CAPACITY, Cohort
from skspeaker.backend._gallery import VoiceprintGallery
from skspeaker.backend._system import EmbeddingSystem
from skspeaker.backend._voiceprint import PRIMARY_SYSTEM, UtteranceEmbedding, Voiceprint, select_system
from skspeaker.backend._z_scores import ZScoreVerifier
from skspeaker.base import Enrolment, Purpose, Takes, Unwanted
from skspeaker.features import EmbeddingExtractor
from skspeaker.utils import group_indices, select_indices, subsample_evenly


class SystemGallery(NamedTuple):
    """The enrolled speakers of one system."""

    system_id: str
    speaker_indices: np.ndarray
    gallery: VoiceprintGallery


class ScoringBackend(ZScoreVerifier):
    """Scores utterances against voiceprints as z-scores, for any number of enrolled speakers.

    Speakers are enrolled in the primary system. An imported voiceprint may belong to a secondary one, which
    then embeds every utterance too. `fit` stores its speakers as the primary system's S-norm cohort.
    `background` is excluded from the cohort, since it may have been recorded on another channel.
    """

    can_add_takes = True

    # The primary system, which a subclass's `prepare` sets.
    extractors_: list[EmbeddingExtractor]
    calibration_: Calibration | JointCalibration
    cohort_: Cohort
    secondary_systems_: Mapping[str, EmbeddingSystem] = {}  #: by ID
    active_system_ids_: frozenset[str] = frozenset()  #: of the secondary systems that have speakers
    adaptations_: Mapping[str, DomainAdaptation] = {}  #: by system ID

    def get_system(self, system_id: str = PRIMARY_SYSTEM) -> EmbeddingSystem:
        """Return the system of a voiceprint with this `Voiceprint.system_id`."""
        if system_id == PRIMARY_SYSTEM:
            system = EmbeddingSystem(self.extractors_, self.calibration_, self.cohort_)
        else:
            system = self.secondary_systems_[system_id]
        return (
            system._replace(adaptation=self.adaptations_.get(system.system_id))
            if self.adaptations_
            else system
        )

    def copy_with_adaptations(self, adaptations: Mapping[str, DomainAdaptation]) -> Self:
        """Return a shallow copy whose systems have these in-domain calibrations."""
        backend = copy(self)
        backend.adaptations_ = adaptations
        backend.llr_calibration_, backend.pair_llr_calibration_ = backend.get_system().llr_calibrations
        return backend

    def copy_with_systems(self, systems: Mapping[str, EmbeddingSystem]) -> Self:
        """Return a shallow copy that also scores voiceprints of the secondary `systems`."""
        backend = copy(self)
        backend.secondary_systems_ = {**systems, **self.secondary_systems_}
        backend.active_system_ids_ = self.active_system_ids_.union(systems)
        return backend

    def extract(self, X: Sequence[Waveform], purpose: Purpose) -> list[UtteranceEmbedding]:
        utterances = self.get_system().embed(X)
        for system_id in self.active_system_ids_:
            utterances = [
                utterance._replace(secondary=(*utterance.secondary, (system_id, secondary)))
                for utterance, secondary in zip(utterances, self.get_system(system_id).embed(X), strict=True)
            ]
        return utterances

    def fit_shared(self, takes: Takes[UtteranceEmbedding]) -> list[UtteranceEmbedding]:
        speakers = subsample_evenly(takes.enrolments(), COHORT_CAPACITY)
        self.cohort_ = self.get_system().copy_with_cohort(speakers).cohort
        return takes.items

    def build(self, enrolments: list[Enrolment[UtteranceEmbedding, Voiceprint]]) -> list[Voiceprint]:
        return [
            Voiceprint.from_utterances(
                select_system(items, previous.system_id) if previous else items, previous
            )
            for _, items, previous in enrolments
        ]

    def gather(self, models: list[Voiceprint]) -> list[SystemGallery]:
        groups = [(PRIMARY_SYSTEM, np.arange(len(models)))]
        if self.active_system_ids_:
            groups = list(group_indices(np.array([model.system_id for model in models])))
        return [
            SystemGallery(
                system_id, indices, self.get_system(system_id).build_gallery(select_indices(models, indices))
            )
            for system_id, indices in groups
        ]

    def match(self, encoded: list[UtteranceEmbedding], gallery: list[SystemGallery]) -> Scores:
        z_scores = np.empty((len(encoded), sum(len(part.speaker_indices) for part in gallery)), np.float32)
        for system_id, speaker_indices, system_gallery in gallery:
            z_scores[:, speaker_indices] = self.get_system(system_id).compute_z_scores(
                select_system(encoded, system_id), system_gallery
            )
        return z_scores

    def forget(self, unwanted: Unwanted, models: list[Voiceprint]) -> list[Voiceprint]:
        remaining = [speaker for speaker in self.cohort_.speakers if not unwanted.is_speaker(speaker.name)]
        if len(remaining) < len(self.cohort_.speakers):
            self.cohort_ = Cohort.from_speakers(remaining)
        if self.active_system_ids_:
            self.active_system_ids_ &= {model.system_id for model in models}
        return models


def find_backend_index(verifiers: Sequence[ZScoreVerifier]) -> int | None:
    """Return the index of the `ScoringBackend`, or None for a model fitted on features or vectors."""
    indices = (index for index, verifier in enumerate(verifiers) if isinstance(verifier, ScoringBackend))
    return next(indices, None)


def get_backend(verifiers: Sequence[ZScoreVerifier], method_name: str) -> ScoringBackend:
    """Return the `ScoringBackend`, or raise a ValueError that names the method that requires it."""
    index = find_backend_index(verifiers)
    if index is None:
        raise ValueError(
            f"{method_name} needs a model that was fitted on audio; got one fitted on features or vectors."
        )
    return cast(ScoringBackend, verifiers[index])
