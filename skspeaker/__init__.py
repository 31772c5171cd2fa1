"""scikit-learn estimators for speaker verification."""

from skspeaker import _startup  # noqa: F401 (it must run before the slow imports)
from skspeaker._persistence import _format_1
from skspeaker.audio import Recording, UnusableRecording, load_audio
from skspeaker.augment import Augmented, Degrade
from skspeaker.decision import SpeakerVerifier, make_default_system
from skspeaker.evaluation import (
    OpenSetKFold,
    cross_val_trials,
    eer_scorer,
    evaluate,
    make_eer_scorer,
    make_trial_scorer,
)
from skspeaker.features import (
    LPCC,
    Features,
    IVector,
    LogCovariance,
    NeuralEmbedding,
    NuisanceWhitening,
    SubbandMFCC,
    SubbandPCA,
    Supervector,
    TimeSegments,
    VoiceEmbedding,
    XVector,
    as_features,
    check_recordings,
)
from skspeaker.fusion import (
    CohortNormalizer,
    MappedWeightedFusion,
    ScoreFusion,
    fuse_scores,
    noise_weights,
    score_mapping,
    snr_weights,
)
from skspeaker.metrics import equal_error_rate
from skspeaker.protocol import (
    AudioFormat,
    Background,
    BaseVerifier,
    Enrolment,
    Purpose,
    Takes,
    Unwanted,
    as_verifier,
)
from skspeaker.verifiers import (
    CovarianceVerifier,
    DTWVerifier,
    EmbeddingVerifier,
    GMMVerifier,
    HMMVerifier,
    SVMVerifier,
    VQVerifier,
    bhattacharyya_distance,
    dtw_distance,
    dtw_path,
    hmm_log_likelihood,
    map_adapt_means,
    plda_score,
)

__version__ = "0.1.0"

__all__ = [
    "LPCC",
    "AudioFormat",
    "Augmented",
    "Background",
    "BaseVerifier",
    "CohortNormalizer",
    "CovarianceVerifier",
    "DTWVerifier",
    "Degrade",
    "EmbeddingVerifier",
    "Enrolment",
    "Features",
    "GMMVerifier",
    "HMMVerifier",
    "IVector",
    "LogCovariance",
    "MappedWeightedFusion",
    "NeuralEmbedding",
    "NuisanceWhitening",
    "OpenSetKFold",
    "Purpose",
    "Recording",
    "SVMVerifier",
    "ScoreFusion",
    "SpeakerVerifier",
    "SubbandMFCC",
    "SubbandPCA",
    "Supervector",
    "Takes",
    "TimeSegments",
    "UnusableRecording",
    "Unwanted",
    "VQVerifier",
    "VoiceEmbedding",
    "XVector",
    "as_features",
    "as_verifier",
    "bhattacharyya_distance",
    "check_recordings",
    "cross_val_trials",
    "dtw_distance",
    "dtw_path",
    "eer_scorer",
    "equal_error_rate",
    "evaluate",
    "fuse_scores",
    "hmm_log_likelihood",
    "load_audio",
    "make_default_system",
    "make_eer_scorer",
    "make_trial_scorer",
    "map_adapt_means",
    "noise_weights",
    "plda_score",
    "score_mapping",
    "snr_weights",
]

_format_1.install()
