"""The estimators that parametrize the common tests. Add each new public estimator here."""

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker.testing._fixture import SPEAKER_NAMES as SPEAKER_NAMES
from skspeaker.testing._fixture import EstimatorFixture
from tests.tiny_network import get_tiny_network_path


class EstimatorCase(EstimatorFixture):
    """A named `EstimatorFixture`, whose estimator may be a transformer."""

    def __init__(self, name, estimator, input_kind):
        super().__init__(estimator, input_kind)
        self.name = name

    def compute_output(self, model, X):
        """Return the scores or the transformed recordings, as one array."""
        if is_classifier(model):
            return model.decision_function(X)
        items = [item[0] if isinstance(item, tuple) else item for item in model.transform(X)]
        return np.concatenate([getattr(item, "frames", item) for item in items])


def _make_frame_pipeline(verifier):
    return make_pipeline(sk.SubbandMFCC(n_bands=2, n_mfcc=4), sk.SubbandPCA(8), verifier)


def _make_svm():
    return sk.SVMVerifier(vector=sk.Supervector(4))


TRANSFORMERS = [
    EstimatorCase("mfcc", sk.SubbandMFCC(), "audio"),
    EstimatorCase("lpcc", sk.LPCC(), "audio"),
    EstimatorCase("degrade", sk.Degrade("pink", snr=20, apply="both"), "audio"),
    EstimatorCase("embedding", sk.VoiceEmbedding(), "audio"),
    EstimatorCase("xvector", sk.XVector(), "audio"),
    EstimatorCase("neural", sk.NeuralEmbedding(get_tiny_network_path()), "audio"),
    EstimatorCase("whitening", sk.NuisanceWhitening(3), "vectors"),
    EstimatorCase("pca", sk.SubbandPCA(3), "frames"),
    EstimatorCase("segments", sk.TimeSegments(), "frames"),
    EstimatorCase("supervector", sk.Supervector(4), "frames"),
    EstimatorCase("ivector", sk.IVector(4, n_factors=3), "frames"),
    EstimatorCase("log-covariance", sk.LogCovariance(), "frames"),
]
FRAME_VERIFIERS = [
    EstimatorCase("covariance", sk.CovarianceVerifier(), "frames"),
    EstimatorCase("gmm", sk.GMMVerifier(8), "frames"),
    EstimatorCase("gmm-unadapted", sk.GMMVerifier(4, adaptation=None), "frames"),
    EstimatorCase("hmm", sk.HMMVerifier(3, 2), "frames"),
    EstimatorCase("hmm-unadapted", sk.HMMVerifier(3, 1, adaptation=None), "frames"),
    EstimatorCase("dtw", sk.DTWVerifier(), "frames"),
    EstimatorCase("vq", sk.VQVerifier(8), "frames"),
    EstimatorCase("svm", _make_svm(), "frames"),
    EstimatorCase("bands", sk.MappedWeightedFusion(), "frames"),
    EstimatorCase("t-norm", sk.CohortNormalizer(sk.DTWVerifier(), "t"), "frames"),
    EstimatorCase("s-norm", sk.CohortNormalizer(_make_svm(), "s"), "frames"),
    EstimatorCase(
        "fusion", sk.ScoreFusion([("dtw", sk.DTWVerifier()), ("svm", _make_svm())], "learned"), "frames"
    ),
]
SPEAKER_VERIFIERS = [
    EstimatorCase("default", sk.SpeakerVerifier(), "audio"),
    EstimatorCase("decisions", sk.SpeakerVerifier(sk.EmbeddingVerifier("cosine")), "vectors"),
    EstimatorCase(
        "calibrated", sk.CalibratedVerifierCV(sk.CohortNormalizer(sk.EmbeddingVerifier())), "vectors"
    ),
]
VERIFIERS = [
    *FRAME_VERIFIERS,
    EstimatorCase("cosine", sk.EmbeddingVerifier("cosine"), "vectors"),
    EstimatorCase("plda", sk.EmbeddingVerifier("plda"), "vectors"),
    EstimatorCase("augmented", sk.Augmented(_make_frame_pipeline(sk.GMMVerifier(4)), 1), "audio"),
    EstimatorCase(
        "fused-pipelines", sk.ScoreFusion([("dtw", _make_frame_pipeline(sk.DTWVerifier()))]), "audio"
    ),
    *SPEAKER_VERIFIERS,
]
CLUSTERER = EstimatorCase("clustering", sk.SpeakerClustering(), "audio")
DIARIZER = EstimatorCase("diarizer", sk.SpeakerDiarizer(), "audio")
ESTIMATORS = TRANSFORMERS + VERIFIERS


def parametrize_cases(cases):
    """Parametrize the `case` argument of a test over `cases`."""
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)
