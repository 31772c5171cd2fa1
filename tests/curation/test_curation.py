"""Clustering of unlabeled recordings, and audits of labeled ones."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted

from skspeaker import Degrade, SpeakerClustering, UnusableRecording, XVector, audit
from skspeaker.cli import main
from skspeaker.datasets import load_manifest, make_speakers
from skspeaker.testing._conventions import check_parameters
from tests.estimators import CLUSTERER
from tests.support import select_by_mask

X_ALL, Y_ALL = make_speakers(6, 4, duration=0.8, phrase=0)  # speakers 2 and 3 are similar to 0
X, y = select_by_mask(X_ALL, np.isin(Y_ALL, [0, 1, 4, 5])), np.arange(4).repeat(4)
NAMES = np.array(["ada", "bo", "cy", "di"])[y]
SILENCE = np.zeros(8000), 16000


def encode_audio(recording, sample_rate=16000, **format_options):
    file = io.BytesIO()
    soundfile.write(
        file, soxr.resample(0.5 * recording[0], recording[1], sample_rate), sample_rate, **format_options
    )
    return file.getvalue()


def summarize_problems(problems):
    return [(problem.kind, problem.index, problem.name, problem.other_name) for problem in problems]


@pytest.mark.parametrize(
    "indices",
    [range(16), [0], [0, 1, 2, 3], [0, 4, 1, 5], [0, 4, 8, 12], [0, 1, 2, 3, 4], [0, 0, 0], [0, 4, 0, 4, 1]],
    ids=["all", "one", "one-speaker", "two-speakers", "all-differ", "unequal", "copies", "some-copies"],
)
def test_clustering_estimates_speaker_count(indices):
    clustering = SpeakerClustering().fit([X[index] for index in indices])
    assert_array_equal(clustering.labels_, y[indices])
    assert clustering.n_clusters_ == len(set(y[indices]))


@pytest.mark.parametrize("n_clusters", [1, 2, 6, 8])
def test_clustering_respects_n_clusters(n_clusters):
    labels = SpeakerClustering(n_clusters).fit_predict(X[:8])
    assert len(set(labels)) == n_clusters
    assert len(set(zip(labels, y[:8], strict=True))) == max(
        n_clusters, 2
    )  # it splits or merges speakers, never both


def test_clustering_respects_min_llr():
    assert [SpeakerClustering(min_llr=llr).fit(X[2:6]).n_clusters_ for llr in (-99, 99)] == [1, 4]
    assert_array_equal(SpeakerClustering(min_llr=6).fit_predict(X_ALL[:16]), Y_ALL[:16])


def test_clustering_follows_sklearn_conventions():
    check_parameters(CLUSTERER)
    with pytest.raises(NotFittedError):
        check_is_fitted(SpeakerClustering())
    reverse_indexed = pd.Series(X[:8], index=range(8, 0, -1))
    assert_array_equal(SpeakerClustering(n_jobs=2).fit_predict(reverse_indexed), y[:8])
    pipeline = make_pipeline(Degrade("pink", snr=40, apply="both"), SpeakerClustering(embedding=XVector()))
    assert_array_equal(pipeline.fit_predict(X[:8]), y[:8])


def test_clustering_raises_or_skips_unusable_recording():
    clustering = SpeakerClustering().fit(X[:2])
    with pytest.raises(UnusableRecording, match=r"Recording 1 \(absent.wav\)"):
        clustering.fit([X[0], "absent.wav"])
    assert clustering.labels_.tolist() == [0, 0]
    clustering.set_params(skip_unusable=True, n_jobs=2).fit([X[0], X[4], X[1], SILENCE])
    clustering = pickle.loads(pickle.dumps(clustering))
    assert clustering.labels_.tolist() == [0, 1, 0, -1]
    assert [(error.index, error.code) for error in clustering.unusable_] == [(3, "no_speech")]
    assert clustering.fit([SILENCE]).n_clusters_ == 0


@pytest.mark.parametrize(
    ("params", "recordings", "message"),
    [
        ({"n_clusters": 3}, X[:2], "usable recordings, 2; got 3"),
        ({"n_clusters": 2, "skip_unusable": True}, [X[0], SILENCE], "usable recordings, 1; got 2"),
        ({"n_clusters": 0}, X, "n_clusters must be"),
        ({"min_llr": np.nan}, X, "min_llr must be"),
        ({}, [], "at least one recording"),
        ({}, [X[0][0]], "sample rate is unknown"),
    ],
)
def test_clustering_raises_on_invalid_input(params, recordings, message):
    with pytest.raises(ValueError, match=message):
        SpeakerClustering(**params).fit(recordings)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("indices", [range(16), [0], [0, 1, 2], [0, 4, 8], [0, 1, 4]], ids=str)
def test_audit_of_clean_collection_is_empty(indices):
    assert audit([X[index] for index in indices], NAMES[indices]) == []


def test_audit_finds_every_problem_kind():
    labels = NAMES.tolist()
    labels[0], labels[14:] = "bo", ["dee", "dee"]
    problems = audit([SILENCE, *X, X[8]], ["ed", *labels, "cy"])
    assert summarize_problems(problems) == [
        ("unusable", 0, "ed", None),
        ("duplicate", 17, "cy", "cy"),
        ("same_person", None, "dee", "di"),
        ("wrong_label", 1, "bo", "ada"),
    ]
    assert (problems[0].code, problems[1].other_index) == ("no_speech", 9)
    assert pd.DataFrame(problems).llr.gt(0).tolist() == [False, False, True, True]


def test_audit_flags_duplicated_unknown_speaker_without_suggestion():
    problems = audit([*X[:9], X[8]], [*y[:8], 0, 0])
    assert summarize_problems(problems[:1]) == [("duplicate", 9, 0, 0)]
    assert set(summarize_problems(problems[1:])) == {("wrong_label", 8, 0, None), ("wrong_label", 9, 0, None)}


def test_audit_finds_duplicates_across_formats_and_labels():
    samples, sample_rate = X[2]
    copies = [
        encode_audio(X[0], 44100, format="MP3"),
        encode_audio(X[1], 8000, format="WAV", subtype="ULAW"),
        (np.r_[np.zeros(10 * sample_rate), -samples], sample_rate),
        encode_audio(X[4], 48000, format="OGG", subtype="OPUS"),
    ]
    problems = audit([*X[:8], *copies], [*NAMES[:8], *["ada"] * 4])
    pairs = [(problem.index, problem.other_index) for problem in problems if problem.kind == "duplicate"]
    assert pairs == [(8, 0), (9, 1), (10, 2), (11, 4)]
    assert "is labeled 'ada' and not 'bo'" in str(problems[3])


def test_audit_without_usable_recordings_lists_reasons():
    assert [problem.code for problem in audit([b"text", SILENCE], [1, 2])] == ["unreadable", "no_speech"]


def test_audit_and_cluster_commands(tmp_path, monkeypatch, capsys):
    def run_cli(*argv):
        return main(argv), capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    for index in range(8):
        (tmp_path / NAMES[index]).mkdir(exist_ok=True)
        soundfile.write(f"{NAMES[index]}/{index}.wav", *X[index])
    assert run_cli("audit", ".") == (0, "Found 0 problems in 8 recordings.\n")
    (tmp_path / "ada/0.wav").rename("bo/0.wav")
    (tmp_path / "bo/empty.wav").touch()
    status, output = run_cli("audit", ".", "--json")
    actual = [
        (problem["kind"], problem["file"], problem["other_name"])
        for problem in json.loads(output)["problems"]
    ]
    assert status == 1
    assert actual == [
        ("unusable", str(tmp_path / "bo/empty.wav"), None),
        ("wrong_label", str(tmp_path / "bo/0.wav"), "ada"),
    ]

    status, output = run_cli("cluster", "ada/../bo/0.wav", "bo", "ada/1.wav", "bo/4.wav", "--json")
    files = [["bo/0.wav", "ada/1.wav"], [f"bo/{index}.wav" for index in range(4, 8)]]
    assert (status, json.loads(output)["speakers"]) == (0, files)
    assert json.loads(output)["unusable"][0]["file"] == "bo/empty.wav"
    assert run_cli("cluster", ".", "--speakers", "1")[1].endswith("Found 1 speaker in 8 recordings.\n")
    assert run_cli("cluster", "bo/empty.wav")[0] == run_cli("cluster", "absent")[0] == 2


def test_clustering_and_audit_on_real_speech(speech_directory):
    files, speakers, columns = load_manifest(speech_directory / "read/manifest.csv", return_columns=True)
    is_used = (columns["role"] == "enroll") & np.isin(speakers, np.unique(speakers)[::3])
    files, speakers = select_by_mask(files, is_used), speakers[is_used]
    assert adjusted_rand_score(speakers, SpeakerClustering().fit_predict(files)) >= 0.9
    assert SpeakerClustering().fit(files[::6]).n_clusters_ == len(set(speakers))  # one recording per speaker
    labels, mislabeled = speakers.copy(), np.arange(0, len(files), 20)
    labels[mislabeled] = speakers[mislabeled - 9]
    actual = {(problem.kind, problem.index, problem.other_name) for problem in audit(files, labels)}
    assert actual == {("wrong_label", index, speakers[index]) for index in mislabeled}
