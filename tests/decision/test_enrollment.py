"""Screening of enrollment utterances. Tests that depend on speaker similarity use real speech."""

import warnings
from copy import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker import EnrolmentWarning, SpeakerVerifier, UnusableRecording
from skspeaker.datasets import load_manifest
from skspeaker.decision import _screening
from skspeaker.features import _vad

pytestmark = pytest.mark.filterwarnings("error::skspeaker.EnrolmentWarning")


@pytest.fixture(scope="module")
def read_speakers(speech_directory):
    """Six recordings for each of twelve speakers."""
    X, y, columns = load_manifest(speech_directory / "read" / "manifest.csv", return_columns=True)
    is_enrollment = columns["role"] == "enroll"
    return [[X[index] for index in np.flatnonzero(is_enrollment & (y == name))] for name in np.unique(y)[:12]]


@pytest.fixture(scope="module")
def synthetic_speakers(synthetic_corpus):
    """Six utterances for each of three synthetic speakers."""
    X, _ = synthetic_corpus
    return X[12:18], X[24:30], X[30:36]


def assert_same_speaker(model, other, X_test):
    assert len(model.export_speaker("ada")) == len(other.export_speaker("ada"))  # equal utterance counts
    assert_allclose(model.decision_function(X_test), other.decision_function(X_test), atol=1e-3)


def test_enroll_with_impostor_utterance_raises_with_index(read_speakers):
    ada, bo, *_ = read_speakers
    model = SpeakerVerifier().enroll(ada[:3], "ada")
    before = model.export_speaker("ada")
    for utterances, if_exists, index in ([*ada[:2], bo[0], *ada[2:4]], "replace", 2), (bo[:3], "add", 0):
        with pytest.raises(UnusableRecording, match="other utterances of 'ada'") as caught:
            model.enroll(utterances, "ada", if_exists=if_exists)
        assert (caught.value.index, caught.value.code) == (index, "another_voice")
    assert model.export_speaker("ada") == before


def test_enroll_with_alternating_speakers_raises(read_speakers, monkeypatch):
    monkeypatch.setattr(_screening, "_MAX_GROUP_SIZE", 3)  # each group then has only one speaker
    ada, bo, *_ = read_speakers
    with pytest.raises(UnusableRecording, match=r"Recording 1 .* The same applies to recording 3 .*, 5 "):
        SpeakerVerifier().enroll([ada[0], bo[0], ada[1], bo[1], ada[2], bo[2]], "ada")
    assert SpeakerVerifier().enroll(ada, "ada").classes_.tolist() == ["ada"]


def test_enroll_excludes_outlier_with_warning(synthetic_corpus):
    X, _ = synthetic_corpus
    with pytest.warns(EnrolmentWarning, match="Recording 4 is dropped: it is an outlier"):
        model = SpeakerVerifier().enroll([*X[:4], X[6]], "ada")
    assert_same_speaker(model, SpeakerVerifier().enroll(X[:4], "ada"), X[5:7])


def test_enroll_does_not_count_duplicates_toward_majority(read_speakers):
    ada, bo, *_ = read_speakers
    with pytest.raises(UnusableRecording, match="Recording 0"):
        SpeakerVerifier().enroll([bo[0]] * 3 + ada[:2], "ada")


@pytest.mark.parametrize("passphrase", [False, True])
def test_enroll_ignores_duplicates_at_any_gain(synthetic_speakers, passphrase):
    utterance, unfitted = synthetic_speakers[0][0], SpeakerVerifier(passphrase=passphrase)
    repeated = (
        copy(unfitted)
        .enroll([utterance] * 5, "ada")
        .enroll((utterance[0] / 2, utterance[1]), "ada", if_exists="add")
    )
    assert_same_speaker(repeated, copy(unfitted).enroll(utterance, "ada"), synthetic_speakers[0][1:])


@pytest.mark.filterwarnings("ignore:.*will reject most target trials")
@pytest.mark.parametrize(
    "parameters",
    [{}, {"passphrase": True}, {"estimator": make_pipeline(sk.SubbandMFCC(), sk.CovarianceVerifier())}],
    ids=["default", "passphrase", "estimator"],
)
def test_fit_excludes_impostor_utterance_from_all_verifiers(read_speakers, parameters):
    speakers = [[sk.Recording(path, stop=3) for path in recordings[:5]] for recordings in read_speakers[:3]]
    X, y = [utterance for recordings in speakers for utterance in recordings[:3]], [0, 0, 0, 1, 1, 1, 2, 2, 2]
    with pytest.warns(EnrolmentWarning, match="Recording 9 .* is dropped") as caught:
        contaminated = SpeakerVerifier(**parameters).fit([*X, speakers[1][3]], [*y, 0])
    assert caught[0].filename == __file__
    X_test, clean = [recordings[4] for recordings in speakers], SpeakerVerifier(**parameters).fit(X, y)
    assert_allclose(contaminated.decision_function(X_test), clean.decision_function(X_test), atol=1e-3)


def test_enroll_without_strict_excludes_impostor_utterance(read_speakers):
    ada, bo, *_ = read_speakers
    with pytest.warns(
        EnrolmentWarning, match="Recording 0 .* is dropped: it is from a different speaker"
    ) as caught:
        model = SpeakerVerifier().enroll([bo[0], *ada], "ada", strict=False)
    assert caught[0].filename == __file__
    assert_same_speaker(model, SpeakerVerifier().enroll(ada, "ada"), bo[:2])


def test_enroll_warns_once_about_duplicate_speaker(synthetic_speakers):
    ada, bo, cy = synthetic_speakers
    model = SpeakerVerifier().enroll(ada[:3], "ada").enroll(bo[:3], "bo")
    with pytest.raises(EnrolmentWarning, match="'eve' is probably the same speaker as 'ada'"):
        model.enroll(ada[3:], "eve")
    assert model.enroll(ada[3:], "ada", if_exists="replace").classes_.tolist() == ["ada", "bo"]
    with pytest.warns(EnrolmentWarning, match="'di' is probably the same speaker as 'cy'") as caught:
        model.enroll(cy, ["cy", "di"] * 3)
    assert (len(caught), len(model.classes_)) == (1, 4)


def test_enroll_with_low_vad_confidence_requires_matching_utterance(synthetic_speakers, monkeypatch):
    ada, bo, _ = synthetic_speakers
    model, compute_probabilities = SpeakerVerifier().enroll(ada[:3], "ada"), _vad._run_network
    expected = copy(model).enroll(ada[4], "ada", if_exists="add")
    monkeypatch.setattr(_vad, "_run_network", lambda *args: compute_probabilities(*args) / 2)
    for utterances, if_exists, index in (ada[3:], "replace", 0), ([ada[4], bo[0]], "add", 1):
        with pytest.raises(UnusableRecording, match="may have no speech") as caught:
            model.enroll(utterances, "ada", if_exists=if_exists)
        assert (caught.value.index, caught.value.code) == (index, "no_speech")
    assert_same_speaker(model.enroll(ada[4], "ada", if_exists="add"), expected, bo[:2])


def test_enroll_reports_mixed_speakers_on_single_word(speech_directory):
    X, y, columns = load_manifest(speech_directory / "passphrase" / "manifest.csv", return_columns=True)
    indices_by_speaker = [
        np.flatnonzero((y == name) & (columns["phrase"] == "open")) for name in np.unique(y)
    ]
    messages = []
    for triple in np.reshape([indices[0] for indices in indices_by_speaker], (-1, 3)):
        try:
            SpeakerVerifier().enroll([X[index] for index in triple], "ada")
        except (UnusableRecording, EnrolmentWarning) as error:
            messages.append(str(error))
    assert len(messages) >= 8
    assert any("several speakers" in message for message in messages)
    for indices in indices_by_speaker[:10]:
        SpeakerVerifier().enroll([X[index] for index in indices[:3]], "ada")  # a warning would raise


def test_enroll_screens_more_utterances_than_group_size(read_speakers):
    segments = [
        sk.Recording(path, start=start, stop=start + 1.2) for path in read_speakers[0] for start in range(4)
    ]
    with pytest.warns(EnrolmentWarning, match=r"Recording 24 \(.*flac\) is dropped"):
        SpeakerVerifier().enroll([*segments, read_speakers[2][0]], "ada", strict=False)


def test_enroll_screening_error_rates_on_real_speech(read_speakers):
    def try_enroll(utterances):
        try:
            with warnings.catch_warnings(action="ignore"):
                return SpeakerVerifier().enroll(utterances, "ada")
        except UnusableRecording:
            return None

    triples = [
        (read_speakers[index], read_speakers[index - 1], read_speakers[index - 2])
        for index in range(len(read_speakers))
    ]
    assert all(try_enroll(recordings[:3]) for recordings, _, _ in triples)
    assert sum(not try_enroll([recordings[0] for recordings in triple]) for triple in triples) >= 8
    models = [(try_enroll([*recordings[:4], other[0]]), other[0]) for recordings, other, _ in triples]
    assert sum(bool(model and model.verify(utterance, "ada")) for model, utterance in models) <= 1
