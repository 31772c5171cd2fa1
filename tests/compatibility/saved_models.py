"""The saved-model fixtures. ``python -m tests.compatibility.saved_models`` writes the missing ones.

A released fixture is never regenerated, since it verifies that the models of that release still load.
"""

import os
from copy import deepcopy
from pathlib import Path

import joblib
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker._estimator import FORMAT_VERSION
from skspeaker.datasets import make_speakers
from tests.support import write_corpus
from tests.tiny_network import get_tiny_network_path

SAVED_DIRECTORY = Path(__file__).absolute().parent / "saved"


def iter_estimators():
    """Yield ``(name, estimator, input_kind)`` for each fixture."""
    front_end = sk.SubbandMFCC(n_bands=2, n_mels=8, n_mfcc=2)
    small_pipeline = make_pipeline(front_end, sk.SubbandPCA(3), sk.CovarianceVerifier())
    for estimator in [
        front_end,
        sk.LPCC(order=4, n_cepstra=2),
        sk.VoiceEmbedding(),
        sk.XVector(),
        sk.NeuralEmbedding("tiny.onnx", get_tiny_network_path()),
        sk.Degrade(band=(300, 3400)),
        sk.SpeakerClustering(),
        sk.SpeakerDiarizer(max_speakers=4, embedding=sk.XVector()),
    ]:
        yield type(estimator).__name__, estimator, "audio"
    for estimator in [
        sk.SubbandPCA(3),
        sk.TimeSegments(2),
        sk.Supervector(2),
        sk.IVector(2, n_factors=3),
        sk.LogCovariance(),
        sk.CovarianceVerifier(),
        sk.GMMVerifier(2),
        sk.HMMVerifier(2, 1),
        sk.DTWVerifier(),
        sk.VQVerifier(2),
        sk.SVMVerifier(vector=sk.Supervector(2)),
        sk.MappedWeightedFusion(),
        sk.CohortNormalizer(sk.GMMVerifier(2), "s"),
        sk.ScoreFusion([("covariance", sk.CovarianceVerifier()), ("vq", sk.VQVerifier(2))]),
    ]:
        yield type(estimator).__name__, estimator, "frames"
    yield "NuisanceWhitening", sk.NuisanceWhitening(2), "vectors"
    yield "EmbeddingVerifier", sk.EmbeddingVerifier("plda"), "vectors"
    yield "CalibratedVerifierCV", sk.CalibratedVerifierCV(small_pipeline), "audio"
    yield "ScoreCalibrator", sk.ScoreCalibrator(), "trials"
    yield "Augmented", sk.Augmented(small_pipeline, 1), "audio"
    yield "SpeakerVerifier", sk.SpeakerVerifier(passphrase=True), "audio"
    yield "SpeakerVerifier-cohort", sk.SpeakerVerifier(embedding=sk.XVector()), "many speakers"
    yield "SpeakerVerifier-network", sk.SpeakerVerifier(embedding="tiny.onnx", reference="others"), "audio"
    yield "SpeakerVerifier-pipeline", sk.SpeakerVerifier(small_pipeline), "audio"
    yield "as_verifier", sk.as_verifier(small_pipeline), "audio"
    grid, cv = {"shrinkage": [0.1, 0.3]}, sk.OpenSetKFold(2)
    search = GridSearchCV(sk.CovarianceVerifier(), grid, scoring=sk.make_eer_scorer(), cv=cv)
    yield "GridSearchCV", search, "frames"


def compute_output(estimator, X):
    """Return a flat sample of the output of the fitted `estimator` on `X`."""
    if isinstance(estimator, sk.NeuralEmbedding):
        estimator.set_params(path=get_tiny_network_path())  # the path differs between runs
    if getattr(estimator, "reference", None):
        estimator.set_params(embedding__path=get_tiny_network_path())
    if isinstance(estimator, sk.SpeakerClustering):
        return estimator.labels_
    if isinstance(estimator, sk.SpeakerDiarizer):
        return np.ravel([span[:2] for span in estimator.diarize(X[0])])
    if hasattr(estimator, "decision_function"):
        return estimator.decision_function(X).ravel()
    first_output = estimator.transform(X)[0]
    values = np.ravel(
        first_output[0] if isinstance(first_output, tuple) else getattr(first_output, "frames", first_output)
    )
    return values[:: 1 + len(values) // 100]


if __name__ == "__main__":
    output_directory = SAVED_DIRECTORY / f"format-{FORMAT_VERSION}"
    output_directory.mkdir(parents=True, exist_ok=True)
    audio, y = make_speakers(3, 4, duration=0.4, sample_rate=8000, phrase=0)
    # The synthesizer may change, so each fixture also stores its test recording.
    audio = [((samples * 20000 / abs(samples).max()).astype(np.int16), rate) for samples, rate in audio]
    frames = [item.frames for item in sk.SubbandMFCC(n_bands=2, n_mels=8, n_mfcc=2).transform(audio)]
    inputs = {
        "audio": audio,
        "frames": [sk.Features(values, np.array([30.0, 20.0]), np.array([40.0, 50.0])) for values in frames],
        "vectors": np.array([values.std(axis=0).ravel() for values in frames]),
    }
    corpora = {kind: (X, y) for kind, X in inputs.items()}
    corpora["trials"] = inputs["vectors"][:, :1], np.arange(12) % 2
    corpora["many speakers"] = make_speakers(12, 3, duration=0.5, phrase=0)
    # Models then refer to the network and the reference corpus by relative paths.
    os.chdir(get_tiny_network_path().parent)
    write_corpus(Path("others"), *make_speakers(30, 2, duration=2.6, random_state=1))
    for name, estimator, input_kind in iter_estimators():
        if not (path := output_directory / f"{name}.joblib").exists():
            X, y = corpora[input_kind]
            estimator.fit(X[1:], y[1:])
            joblib.dump((estimator, X[:1], compute_output(deepcopy(estimator), X[:1])), path, compress=9)
