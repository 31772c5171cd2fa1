"""Feature extraction: VAD, cepstral front ends, and speaker embeddings."""

from skspeaker.features._channel_features import compute_channel_features
from skspeaker.features._cnn import Network, load_network
from skspeaker.features._container import (
    Features,
    as_features,
    check_frame_shape,
    concatenate_frames,
    sample_frames,
    sample_standardized_frames,
)
from skspeaker.features._embedding import AuxiliaryModels, EmbeddingExtractor
from skspeaker.features._filterbank import SAMPLE_RATE, compute_centered_mel_powers, estimate_bandwidth
from skspeaker.features._frontend import FrontEnd
from skspeaker.features._ivector import (
    BaumWelchStatistics,
    FactorMoments,
    IVector,
    ivectors,
    total_variability_e_step,
    total_variability_m_step,
)
from skspeaker.features._lpcc import LPCC
from skspeaker.features._mfcc import SubbandMFCC
from skspeaker.features._moments import Moments
from skspeaker.features._neural_embedding import NeuralEmbedding
from skspeaker.features._nuisance import (
    NuisanceWhitening,
    compute_principal_axes,
    compute_speaker_residuals,
    fit_nuisance_axes,
    normalize_rows,
    shrink_along_axes,
)
from skspeaker.features._pca import SubbandPCA
from skspeaker.features._prompts import PROMPT_FINGERPRINT_WIDTH, find_prompts, remove_prompts
from skspeaker.features._recording_checks import MIN_BANDWIDTH, check_bandwidth, check_recordings
from skspeaker.features._snr import estimate_snr_db
from skspeaker.features._supervector_embedding import VoiceEmbedding, export_branch_arrays, make_branches
from skspeaker.features._vad import (
    FIRST_VAD_MODEL,
    MIN_SPEECH_FRAMES,
    VAD_FRAME_SIZE,
    Speech,
    apply_vad,
    apply_vad_batch,
    as_speech,
    compute_any_speech_probabilities,
    compute_vad_frame_cepstra,
    compute_vad_mask,
)
from skspeaker.features._vectorizers import LogCovariance, Supervector, TimeSegments, Vectorizer
from skspeaker.features._xvector import XVector

__all__ = [
    "FIRST_VAD_MODEL",
    "LPCC",
    "MIN_BANDWIDTH",
    "MIN_SPEECH_FRAMES",
    "PROMPT_FINGERPRINT_WIDTH",
    "SAMPLE_RATE",
    "VAD_FRAME_SIZE",
    "AuxiliaryModels",
    "BaumWelchStatistics",
    "EmbeddingExtractor",
    "FactorMoments",
    "Features",
    "FrontEnd",
    "IVector",
    "LogCovariance",
    "Moments",
    "Network",
    "NeuralEmbedding",
    "NuisanceWhitening",
    "Speech",
    "SubbandMFCC",
    "SubbandPCA",
    "Supervector",
    "TimeSegments",
    "Vectorizer",
    "VoiceEmbedding",
    "XVector",
    "apply_vad",
    "apply_vad_batch",
    "as_features",
    "as_speech",
    "check_bandwidth",
    "check_frame_shape",
    "check_recordings",
    "compute_any_speech_probabilities",
    "compute_centered_mel_powers",
    "compute_channel_features",
    "compute_principal_axes",
    "compute_speaker_residuals",
    "compute_vad_frame_cepstra",
    "compute_vad_mask",
    "concatenate_frames",
    "estimate_bandwidth",
    "estimate_snr_db",
    "export_branch_arrays",
    "find_prompts",
    "fit_nuisance_axes",
    "ivectors",
    "load_network",
    "make_branches",
    "normalize_rows",
    "remove_prompts",
    "sample_frames",
    "sample_standardized_frames",
    "shrink_along_axes",
    "total_variability_e_step",
    "total_variability_m_step",
]
