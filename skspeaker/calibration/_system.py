"""Resolve `embedding=` and `reference=` to extractors and their calibration."""

import os
from functools import cache
from importlib.resources import files
from typing import cast

from sklearn.base import clone

from skspeaker._persistence import register_tag
from skspeaker._typing import FilePath
from skspeaker.backend import Calibration, EmbeddingSystem, JointCalibration, ScoringBackend
from skspeaker.base import unwrap_frozen
from skspeaker.calibration._cache import get_network_calibration
from skspeaker.calibration._config import CalibrationConfig
from skspeaker.calibration._reference_speech import ReferenceSpeech
from skspeaker.features import EmbeddingExtractor, NeuralEmbedding, VoiceEmbedding, XVector

#: An extractor, or the name or path of a pretrained network.
type EmbeddingLike = EmbeddingExtractor | FilePath

DEFAULT_SYSTEM_ID = "xvector-1+librispeech-251"
FIRST_DEFAULT_SYSTEM_ID = "xvector-1+librispeech-251"  #: the default of release 0.2
#: What the same `embedding` selected in release 0.2. Their voiceprints can be enrolled beside new ones.
_PREVIOUS_SYSTEM_IDS: dict[str, tuple[str, ...]] = {DEFAULT_SYSTEM_ID: (FIRST_DEFAULT_SYSTEM_ID,)}


def load_system(embedding: EmbeddingLike | None, reference: FilePath | None) -> EmbeddingSystem:
    """Return the system that these parameters of a SpeakerVerifier select."""
    match as_extractor(unwrap_frozen(embedding)):
        case NeuralEmbedding() as network:
            return _join_network(clone(network).fit(), DEFAULT_SYSTEM_ID, reference)
        case XVector() as network if network.model not in network.models:
            # It is derived from the built-in network, so fusing the two would count one score twice.
            network = clone(network).fit()
            speech = ReferenceSpeech(reference)
            return EmbeddingSystem(
                [network], get_network_calibration(network, network.auxiliary_models, speech)
            )
        case None:
            system_id = DEFAULT_SYSTEM_ID
        case XVector() | VoiceEmbedding() as extractor:
            system_id = clone(extractor).fit().model_id
        case _:
            raise ValueError(
                "embedding must be XVector(), VoiceEmbedding(), a NeuralEmbedding, or the name or path of "
                f"a pretrained network; got {embedding!r}. "
                "Pass any other transformer as estimator=make_pipeline(transformer, EmbeddingVerifier())."
            )
    if reference is not None:
        raise ValueError(
            f"reference is for a pretrained network; got reference={reference!r} with "
            f'embedding={embedding!r}, which ships calibrated. Omit reference, or pass embedding="campplus".'
        )
    return _load_built_in_system(system_id)


def _load_built_in_system(system_id: str) -> EmbeddingSystem:
    extractors = [
        XVector(model=model) if model in XVector.models else VoiceEmbedding(model=model)
        for model in system_id.split("+")
    ]
    return EmbeddingSystem([extractor.fit() for extractor in extractors], _load_calibration(system_id))


def _join_network(network: NeuralEmbedding, built_in_id: str, reference: FilePath | None) -> EmbeddingSystem:
    extractors = _load_built_in_system(built_in_id).extractors
    speech = ReferenceSpeech(reference)
    network_calibration = get_network_calibration(network, extractors[-1].auxiliary_models, speech)
    calibration = JointCalibration(network_calibration, _load_calibration(built_in_id))
    return EmbeddingSystem([network, *extractors], calibration)


def as_extractor(embedding: EmbeddingLike | None) -> EmbeddingExtractor | None:
    """Wrap the name or path of a network in its extractor, and return any other value unchanged."""
    if not isinstance(embedding, str | os.PathLike):
        return embedding
    is_xvector = embedding in XVector.models or os.fspath(embedding).lower().endswith(".npz")
    return XVector(model=embedding) if is_xvector else NeuralEmbedding(embedding)


@cache
def _load_calibration(system_id: str) -> Calibration:
    file = files("skspeaker.calibration").joinpath("data", f"{system_id}.json")
    calibration = Calibration.from_json(file.read_text("utf-8"))
    if system_id == FIRST_DEFAULT_SYSTEM_ID:  # its released file has neither field
        config = CalibrationConfig()
        return calibration._replace(
            min_cohort_similarity=config.min_cohort_similarity,
            band_limit_penalty=config.band_limit_penalty,
        )
    return calibration


@register_tag("voice-matcher")
class CalibratedBackend(ScoringBackend):
    """A `ScoringBackend` with the extractors and the calibration that `embedding` and `reference` select."""

    def __init__(self, embedding: EmbeddingLike | None = None, reference: FilePath | None = None) -> None:
        self.embedding = embedding
        self.reference = reference

    def prepare(self) -> None:
        # The calibration is fitted state, so a later release does not change a saved model's thresholds.
        self.extractors_, self.calibration_, self.cohort_, _ = load_system(self.embedding, self.reference)
        self.llr_calibration_ = self.calibration_.llr_calibration
        self.pair_llr_calibration_ = self.calibration_.pair_llr_calibration

    def list_systems(self) -> list[EmbeddingSystem]:
        """Return the primary system, and the secondary ones that have speakers or are likely to get some."""
        system, system_ids = self.get_system(), set(self.active_system_ids_)
        if system.system_id == DEFAULT_SYSTEM_ID:
            system_ids.add(FIRST_DEFAULT_SYSTEM_ID)
        return [system, *map(self.load_secondary_system, sorted(system_ids - {system.system_id}))]

    def load_secondary_system(self, system_id: str) -> EmbeddingSystem:
        """Return the system that the same `embedding` selected in release 0.2, or raise a ValueError."""
        if system_id in self.secondary_systems_:
            return self.secondary_systems_[system_id]
        primary_id, network = self.get_system().system_id, self.extractors_[0]
        if system_id in _PREVIOUS_SYSTEM_IDS.get(primary_id, ()):
            return _load_built_in_system(system_id)
        network_id, _, built_in_id = system_id.partition("+")
        is_same_network = isinstance(network, NeuralEmbedding) and network_id == network.model_id
        if is_same_network and built_in_id == FIRST_DEFAULT_SYSTEM_ID:
            return _join_network(cast(NeuralEmbedding, network), built_in_id, self.reference)
        raise ValueError(f"it was made with the embeddings {system_id!r}; expected {primary_id!r}")
