"""The scoring back end: embeddings in, z-scores out.

`EmbeddingSystem` runs the stages, each of which has a module::

    _voiceprint -> _compensation -> _scoring (with _gallery and _cohort) -> _calibration

The formulas use the notation of the system description in the manual.
"""

from skspeaker.backend._adaptation import DomainAdaptation, DomainBoundary, ImpostorTail
from skspeaker.backend._calibration import Calibration, FusionWeights, JointCalibration, ThresholdTerm
from skspeaker.backend._candidate_search import CandidateIndex
from skspeaker.backend._cohort import (
    COHORT_CAPACITY,
    SAME_SPEAKER_COSINE,
    Cohort,
    CohortSpeaker,
)
from skspeaker.backend._compensation import (
    ChannelCompensation,
    stack_channel_features,
    stack_embeddings,
)
from skspeaker.backend._gallery import VoiceprintGallery
from skspeaker.backend._quantization import (
    EmbeddingSum,
    dequantize_sums,
    pack_vector,
    quantize_sums,
    unpack_vectors,
)
from skspeaker.backend._scoring import CohortCondition, TrialScores, score_trials
from skspeaker.backend._scoring_backend import ScoringBackend, find_backend_index, get_backend
from skspeaker.backend._system import EmbeddingSystem
from skspeaker.backend._voiceprint import (
    FINGERPRINT_SIZE,
    PRIMARY_SYSTEM,
    UtteranceEmbedding,
    Voiceprint,
    embed_utterances,
    find_distinct_utterances,
    find_unique_indices,
    pack_channel_features,
    select_system,
)
from skspeaker.backend._z_scores import (
    Z_AT_1_PERCENT_FAR,
    LinearCalibration,
    ZScoreVerifier,
    compute_bayes_threshold,
    compute_z_threshold,
)

__all__ = [
    "COHORT_CAPACITY",
    "FINGERPRINT_SIZE",
    "PRIMARY_SYSTEM",
    "SAME_SPEAKER_COSINE",
    "Z_AT_1_PERCENT_FAR",
    "Calibration",
    "CandidateIndex",
    "ChannelCompensation",
    "Cohort",
    "CohortCondition",
    "CohortSpeaker",
    "DomainAdaptation",
    "DomainBoundary",
    "EmbeddingSum",
    "EmbeddingSystem",
    "FusionWeights",
    "ImpostorTail",
    "JointCalibration",
    "LinearCalibration",
    "ScoringBackend",
    "ThresholdTerm",
    "TrialScores",
    "UtteranceEmbedding",
    "Voiceprint",
    "VoiceprintGallery",
    "ZScoreVerifier",
    "compute_bayes_threshold",
    "compute_z_threshold",
    "dequantize_sums",
    "embed_utterances",
    "find_backend_index",
    "find_distinct_utterances",
    "find_unique_indices",
    "get_backend",
    "pack_channel_features",
    "pack_vector",
    "quantize_sums",
    "score_trials",
    "select_system",
    "stack_channel_features",
    "stack_embeddings",
    "unpack_vectors",
]
