"""The classical verifiers, and their scoring functions."""

from skspeaker.verifiers._bhattacharyya import bhattacharyya_distance
from skspeaker.verifiers._covariance import CovarianceVerifier
from skspeaker.verifiers._dtw import DTWVerifier
from skspeaker.verifiers._dtw_alignment import DTWTemplates, dtw_distance, dtw_path
from skspeaker.verifiers._embedding import EmbeddingVerifier
from skspeaker.verifiers._gmm import GMMVerifier
from skspeaker.verifiers._hmm import HMMVerifier
from skspeaker.verifiers._hmm_algorithms import hmm_log_likelihood
from skspeaker.verifiers._map_adaptation import map_adapt_means
from skspeaker.verifiers._plda import plda_score
from skspeaker.verifiers._svm import SVMVerifier
from skspeaker.verifiers._vq import VQVerifier

__all__ = [
    "CovarianceVerifier",
    "DTWTemplates",
    "DTWVerifier",
    "EmbeddingVerifier",
    "GMMVerifier",
    "HMMVerifier",
    "SVMVerifier",
    "VQVerifier",
    "bhattacharyya_distance",
    "dtw_distance",
    "dtw_path",
    "hmm_log_likelihood",
    "map_adapt_means",
    "plda_score",
]
