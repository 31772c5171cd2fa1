"""SpeakerVerifier with a pretrained network: calibration training, its cache, and the network file."""

import pickle
import re
import shutil

import joblib
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator

from skspeaker import (
    NeuralEmbedding,
    SpeakerClustering,
    SpeakerVerifier,
    XVector,
    audit,
    datasets,
    equal_error_rate,
)
from skspeaker.calibration import CalibrationConfig, _cache, _simulation
from skspeaker.calibration._reference_speech import ReferenceSpeech
from skspeaker.cli import main
from skspeaker.datasets import load_folder, load_manifest, make_speakers
from tests.support import write_corpus
from tests.tiny_network import make_network_weights, write_network, write_xvector_file

X, y = make_speakers(3, 4, duration=0.8, phrase=0)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return write_corpus(
        tmp_path_factory.mktemp("reference"), *make_speakers(30, 2, duration=2.6, random_state=1)
    )


@pytest.fixture
def network(tmp_path):
    return write_network(tmp_path / "network.onnx")


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SKSPEAKER_DATA", str(tmp_path / "cache"))
    monkeypatch.setattr(_cache, "_memory_cache", {})
    return tmp_path / "cache" / "calibrations"


@pytest.fixture(scope="module")
def trained_calibrations():
    """Holds one calibration, trained on a few small conditions and shared by all tests."""
    return []


@pytest.fixture
def training_calls(cache_directory, trained_calibrations, monkeypatch):
    """The reference corpus of each call to `train_calibration`."""
    calls, train_calibration = [], _cache.train_calibration

    def record_call(extractors, corpus, config, n_conditions, **options):
        calls.append(corpus)
        if not trained_calibrations:
            # The default margins suffice, since the test speakers come from the reference distribution.
            config = config._replace(margins=CalibrationConfig().margins)
            trained_calibrations.append(
                train_calibration(extractors, corpus, config, n_conditions=10, **options)
            )
        return trained_calibrations[0]

    monkeypatch.setattr(_cache, "SPEAKER_COUNT_RANGE", (10, 12))
    monkeypatch.setattr(_cache, "train_calibration", record_call)
    return calls


def test_speaker_verifier_methods_work_with_network(network, reference, training_calls):
    model = SpeakerVerifier(embedding=network, reference=reference).fit(X[:3], ["ada"] * 3)
    assert model.enroll(X[4:7], "bo").identify(X[3::4]).tolist() == ["ada", "bo", None]
    assert model.compare(X[8], X[9]) > model.compare(X[8], X[0])
    assert model.score_samples(X[3])[0] > 0
    assert [span.name for span in model.timeline(X[7])] == ["bo"]
    stream = model.stream(sample_rate=X[7][1])
    stream.feed(X[7][0])
    assert stream.flush().name == "bo"
    assert model.remove("ada").identify(X[3]) is None


@pytest.mark.parametrize("n_fitted", [1, 3], ids=["no-cohort", "in-cohort"])
def test_joint_calibration_without_network_weight_matches_default(
    network, reference, training_calls, n_fitted
):
    is_enrolled = (y < n_fitted) & (np.arange(len(y)) % 4 < 3)
    training_data = [X[index] for index in np.flatnonzero(is_enrolled)], y[is_enrolled]
    model = SpeakerVerifier(embedding=network, reference=reference).fit(*training_data)
    (backend,) = model.estimators_
    backend.calibration_ = backend.calibration_._replace(
        equal_weight_seconds=1e6
    )  # only the built-in system counts
    expected = SpeakerVerifier().fit(*training_data).decision_function(X[3::4])
    # With a network, the XVector sum is quantized to int8 instead of int16.
    assert_allclose(model.decision_function(X[3::4]), expected, atol=0.1)


def test_clustering_and_audit_work_with_network(network, reference, training_calls):
    params = {"embedding": network, "reference": reference}
    assert_array_equal(SpeakerClustering(3, **params).fit_predict(X), y)
    problems = audit([*X, X[0]], [*y[:-1], 0, 0], **params)
    assert [(problem.kind, problem.index) for problem in problems] == [("duplicate", 12), ("wrong_label", 11)]
    assert len(training_calls) == 1


def test_cache_is_keyed_by_network_and_reference_content(network, reference, training_calls, tmp_path):
    def fit_and_count_calls(embedding=network, speech=reference):
        _cache._memory_cache.clear()  # as in a new process
        model = SpeakerVerifier(embedding=embedding, reference=speech).fit(X[:2], y[:2])
        scores.append(model.decision_function(X[3:5]))
        return len(training_calls)

    reference_copy, scores = shutil.copytree(reference, tmp_path / "copy"), []
    assert fit_and_count_calls() == 1
    network_copy = FrozenEstimator(NeuralEmbedding(path=shutil.copy(network, tmp_path / "copy.onnx")))
    assert fit_and_count_calls(network_copy, reference_copy) == 1
    assert_array_equal(*scores)  # the second calibration was loaded from disk
    assert fit_and_count_calls(write_network(tmp_path / "other.onnx", gain=-1)) == 2
    soundfile.write(reference_copy / "0" / "0.wav", *make_speakers(1, 1, duration=2.7)[0][0])
    assert fit_and_count_calls(speech=reference_copy) == 3


def test_cache_retrains_if_corrupt_or_unwritable(network, reference, training_calls, cache_directory):
    model = SpeakerVerifier(embedding=network, reference=reference)
    expected = model.fit(X, y).decision_function(X[:2])
    (path,) = cache_directory.glob("*.json")
    path.write_text(path.read_text()[:100])
    _cache._memory_cache.clear()
    assert_array_equal(model.fit(X, y).decision_function(X[:2]), expected)

    shutil.rmtree(cache_directory)
    cache_directory.write_text("not a directory")
    _cache._memory_cache.clear()
    assert_array_equal(model.fit(X, y).decision_function(X[:2]), expected)
    assert len(training_calls) == 3


def test_default_reference_is_fetched_only_on_cache_miss(network, reference, training_calls, monkeypatch):
    fetches = [load_folder(reference)]
    monkeypatch.setattr(datasets, "fetch_reference_speech", fetches.pop)  # a second call would raise
    for _ in range(2):
        _cache._memory_cache.clear()
        SpeakerVerifier(embedding=network).fit(X[:2], y[:2])
    assert len(np.unique(training_calls[0].speakers)) == 30


def test_insufficient_reference_raises_value_error(network, reference, cache_directory, tmp_path):
    speech = shutil.copytree(reference, tmp_path / "speech")
    soundfile.write(speech / "0" / "0.wav", np.zeros(40000), 16000)
    with pytest.raises(ValueError, match=r"29 usable speakers of 30; expected at least 30, each with 2 s"):
        SpeakerVerifier(embedding=network, reference=speech).fit(X, y)
    with pytest.raises(ValueError, match="There is no directory or CSV file"):
        SpeakerVerifier(embedding=network, reference=tmp_path / "missing").fit(X, y)
    assert not list(cache_directory.glob("*.json"))


def test_indistinguishable_reference_speakers_raise_value_error(
    network, cache_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(_cache, "N_CONDITIONS", 2)
    monkeypatch.setattr(_cache, "SPEAKER_COUNT_RANGE", (10, 12))
    speech = write_corpus(
        tmp_path / "speech", make_speakers(1, 2, duration=1.5)[0] * 30, np.arange(30).repeat(2)
    )
    with pytest.raises(ValueError, match="does not discriminate between the reference speakers"):
        SpeakerVerifier(embedding=network, reference=speech).fit(X, y)
    assert not list(cache_directory.glob("*.json"))


def test_reference_speech_concatenates_short_recordings(tmp_path):
    write_corpus(tmp_path, *make_speakers(30, 6, duration=0.9))
    corpus = ReferenceSpeech(tmp_path).load_corpus(n_jobs=1)
    assert np.bincount(corpus.speakers).tolist() == [2] * 30
    assert min(map(len, corpus.speech)) > 2 * 16000


@pytest.mark.parametrize("embedding", [None, XVector()], ids=str)
def test_reference_with_built_in_embedding_raises_value_error(embedding, reference):
    with pytest.raises(ValueError, match="reference is for a pretrained network"):
        SpeakerVerifier(embedding=embedding, reference=reference).fit(X, y)


@pytest.mark.parametrize(
    "make_embedding", [lambda path: path, lambda path: NeuralEmbedding(path=path)], ids=["path", "estimator"]
)
def test_pickled_model_requires_only_network_file(
    network, reference, training_calls, cache_directory, tmp_path, make_embedding
):
    speech = shutil.copytree(reference, tmp_path / "speech")
    model = SpeakerVerifier(embedding=make_embedding(network), reference=speech).fit(X, y)
    saved, expected = pickle.dumps(model), model.decision_function(X[:2])
    assert make_network_weights().tobytes()[:400] not in saved
    assert b"pathlib" not in saved

    moved_path = network.rename(tmp_path / "moved.onnx")
    for directory in speech, cache_directory:
        shutil.rmtree(directory)
    model = pickle.loads(saved)
    with pytest.raises(FileNotFoundError, match=r"network\.onnx"):
        model.verify(X[0], 0)
    with pytest.raises(ValueError, match="different weights"):
        model.set_params(embedding__path=write_network(tmp_path / "other.onnx", gain=-1)).verify(X[0], 0)
    model.set_params(embedding="campplus")  # does not affect the fitted state
    assert_array_equal(model.set_params(embedding__path=moved_path).decision_function(X[:2]), expected)


def test_import_speaker_requires_same_network_weights(network, reference, training_calls, tmp_path):
    first = SpeakerVerifier(embedding=network, reference=reference).enroll(X[:2], "ada")
    data = first.export_speaker("ada")
    second = SpeakerVerifier(embedding=shutil.copy(network, tmp_path / "copy.onnx"), reference=reference)
    assert second.import_speaker(data).explain(X[3]) == first.explain(X[3])
    other = write_network(tmp_path / "other.onnx", gain=-1)
    with pytest.raises(ValueError, match="made with the embeddings"):
        SpeakerVerifier(embedding=other, reference=reference).import_speaker(data)


def test_fine_tuned_xvector_is_calibrated_and_identified_by_its_digest(
    reference, cache_directory, monkeypatch, tmp_path
):
    monkeypatch.setattr(_cache, "N_CONDITIONS", 4)
    monkeypatch.setattr(_cache, "SPEAKER_COUNT_RANGE", (8, 8))
    path = write_xvector_file(tmp_path / "tuned.npz", seed=0)
    model = SpeakerVerifier(embedding=XVector(model=path), reference=reference).enroll(X[:3], "ada")
    margins, voiceprint = model.decision_function(X[3:]), model.export_speaker("ada")
    assert margins.argmax() == 0
    assert len(list(cache_directory.glob("*.json"))) == 1
    assert XVector(model=path).fit().digest_.encode() in voiceprint
    with pytest.raises(ValueError, match="made with the embeddings"):
        SpeakerVerifier().import_speaker(voiceprint)

    loaded, moved = pickle.loads(pickle.dumps(model)), path.rename(tmp_path / "moved.npz")
    assert_array_equal(loaded.set_params(embedding__path=moved).decision_function(X[3:]), margins)
    imported = SpeakerVerifier(embedding=moved, reference=reference).import_speaker(voiceprint)
    assert_array_equal(imported.decision_function(X[3:]), margins)


def test_calibration_logs_its_start_and_duration_only_on_a_cache_miss(
    network, reference, training_calls, caplog
):
    for _ in range(2):
        SpeakerVerifier(embedding=network, reference=reference).enroll(X[0], "ada")
    started, finished = (message for message in caplog.messages if "calibrat" in message)
    assert "calibrating" in started
    assert re.search(r"calibrated .*network\.onnx in \d+ s", finished)


def test_cli_relocates_network_file(network, reference, training_calls, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / "speakers", X, y)
    assert main(["fit", "speakers", "model", "--embedding", network.name, "--reference", str(reference)]) == 0
    monkeypatch.chdir("speakers")  # --embedding was relative to the parent directory
    assert main(["verify", "../model", "0", "0/0.wav"]) == 0
    network.rename("moved.onnx")
    assert main(["verify", "../model", "0", "0/0.wav"]) == 2
    assert "--embedding" in capsys.readouterr().err
    assert main(["verify", "../model", "0", "1/4.wav", "--embedding", "moved.onnx"]) == 1
    assert main(["enroll", "../model", "0", "0/1.wav", "--add", "--embedding", "moved.onnx"]) == 0
    assert main(["identify", "../model", "0/0.wav"]) == 0  # enroll saved the new path

    joblib.dump(SpeakerVerifier().fit(X, y), "built-in")
    assert main(["verify", "built-in", "0", "0/0.wav", "--embedding", "moved.onnx"]) == 2
    assert "without a pretrained network" in capsys.readouterr().err


def test_campplus_calibration_transfers_to_another_corpus(speech_directory, cache_directory, monkeypatch):
    monkeypatch.setattr(_cache, "N_CONDITIONS", 4)  # the default is 44, so the bounds are loose
    monkeypatch.setattr(_cache, "SPEAKER_COUNT_RANGE", (14, 16))
    monkeypatch.setattr(_simulation, "_SEGMENT_DURATIONS", (0.6, 2.0))
    network = NeuralEmbedding(path=speech_directory.parent / "models" / "campplus_zh_en.onnx")
    model = SpeakerVerifier(embedding=network, reference=speech_directory / "phones")
    paths, names, columns = load_manifest(speech_directory / "one_room" / "manifest.csv", return_columns=True)
    is_used, is_test = np.isin(names, np.unique(names)[:12]), columns["role"] == "test"
    paths = np.array(paths)
    enrollment_paths, speakers = paths[is_used & ~is_test], names[is_used & ~is_test]
    model.fit(enrollment_paths[:4], speakers[:4]).enroll(enrollment_paths[4:], speakers[4:])  # no cohort
    margins = model.decision_function(paths[is_used & is_test])
    is_target = names[is_used & is_test, None] == model.classes_
    assert equal_error_rate(is_target.ravel(), margins.ravel()) <= 0.03
    assert np.mean(margins[~is_target] > 0) <= 0.03
    assert np.mean(margins[is_target] > 0) >= 0.7
