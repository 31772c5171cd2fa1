"""Score fusion and score normalization."""

from skspeaker.fusion._band_fusion import MappedWeightedFusion
from skspeaker.fusion._cohort import CohortNormalizer
from skspeaker.fusion._formulas import fuse_scores, noise_weights, score_mapping, snr_weights
from skspeaker.fusion._score_fusion import ScoreFusion
from skspeaker.fusion._standardization import standardize_scores

__all__ = [
    "CohortNormalizer",
    "MappedWeightedFusion",
    "ScoreFusion",
    "fuse_scores",
    "noise_weights",
    "score_mapping",
    "snr_weights",
    "standardize_scores",
]
