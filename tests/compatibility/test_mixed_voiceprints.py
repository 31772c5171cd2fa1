"""Voiceprints of release 0.2's system, enrolled beside speakers of the current one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import skspeaker as sk
from skspeaker.calibration import _system
from skspeaker.datasets import make_speakers
from skspeaker.decision import _identification
from tests.support import assert_same_scores

pytestmark = pytest.mark.filterwarnings("ignore::skspeaker.EnrolmentWarning")


@pytest.fixture(autouse=True)
def replace_default_system(monkeypatch):
    """Make `XVector` alone the default, as a release with another default would."""
    monkeypatch.setattr(_system, "DEFAULT_SYSTEM_ID", "xvector-1")
    monkeypatch.setitem(_system._PREVIOUS_SYSTEM_IDS, "xvector-1", (_system.FIRST_DEFAULT_SYSTEM_ID,))


@pytest.fixture
def first_model(synthetic_corpus, monkeypatch):
    """A model with the default system of release 0.2, and the speakers "b" and "d"."""
    X, _ = synthetic_corpus
    with monkeypatch.context() as patch:
        patch.setattr(_system, "DEFAULT_SYSTEM_ID", _system.FIRST_DEFAULT_SYSTEM_ID)
        return sk.SpeakerVerifier().enroll(X[6:9], "b").enroll(X[18:21], "d")


@pytest.fixture
def current_model(synthetic_corpus):
    X, _ = synthetic_corpus
    return sk.SpeakerVerifier().enroll(X[:3], "a").enroll(X[12:15], "c")


@pytest.fixture
def mixed_model(first_model, current_model):
    voiceprints = [current_model.export_speaker(name) for name in "ac"]
    return sk.SpeakerVerifier().import_speaker(
        voiceprints + [first_model.export_speaker(name) for name in "bd"]
    )


def assert_scored_by_own_system(mixed_model, current_model, first_model, X):
    for method in "decision_function", "score_samples":
        scores = getattr(mixed_model, method)(X)
        assert_same_scores(scores[:, ::2], getattr(current_model, method)(X))
        assert_same_scores(scores[:, 1::2], getattr(first_model, method)(X))
    for model, name in (current_model, "a"), (first_model, "b"):
        assert mixed_model.export_speaker(name) == model.export_speaker(name)
        assert mixed_model.explain(X[0], name).llr == pytest.approx(model.explain(X[0], name).llr, abs=1e-3)


def test_each_speaker_is_scored_by_the_system_that_enrolled_them(
    synthetic_corpus, mixed_model, current_model, first_model
):
    X = synthetic_corpus[0][5::6]
    assert current_model.export_speaker("a")[5:20] != first_model.export_speaker("b")[5:20]
    assert_scored_by_own_system(mixed_model, current_model, first_model, X)
    assert_scored_by_own_system(pickle.loads(pickle.dumps(mixed_model)), current_model, first_model, X)


def test_if_exists_add_updates_a_voiceprint_in_its_own_system(
    synthetic_corpus, mixed_model, current_model, first_model
):
    X, _ = synthetic_corpus
    mixed_model.enroll([X[3], X[9]], ["a", "b"], if_exists="add")
    current_model.enroll(X[3], "a", if_exists="add")
    first_model.enroll(X[9], "b", if_exists="add")
    assert mixed_model.models_[1][0].n_utterances == 4
    assert_scored_by_own_system(mixed_model, current_model, first_model, X[5::6])


def test_if_exists_replace_moves_a_speaker_to_the_current_system(synthetic_corpus, mixed_model):
    X, _ = synthetic_corpus
    mixed_model.remove("d").enroll(X[6:9], "b", if_exists="replace")
    assert mixed_model.export_speaker("b") == sk.SpeakerVerifier().enroll(X[6:9], "b").export_speaker("b")
    assert not mixed_model.estimators_[0].active_system_ids_


def test_candidate_search_covers_both_systems(synthetic_corpus, mixed_model, monkeypatch):
    X, _ = synthetic_corpus
    monkeypatch.setattr(_identification, "MAX_EXHAUSTIVE_SPEAKERS", 0)
    monkeypatch.setattr("skspeaker.decision._verifier.N_CANDIDATES", 1)
    assert mixed_model.identify(X[:24:6]).tolist() == ["a", "b", "c", "d"]


def test_enroll_warns_about_a_duplicate_in_the_other_system(synthetic_corpus, mixed_model):
    with pytest.warns(sk.EnrolmentWarning, match="'e' is probably the same speaker as 'b'"):
        mixed_model.enroll(synthetic_corpus[0][9:12], "e")


def test_calibrate_adapts_voiceprints_of_release_0_2_that_are_imported_later(synthetic_corpus, first_model):
    X, y = make_speakers(10, 2, duration=0.8, phrase=0, random_state=1)
    tests, voiceprint = synthetic_corpus[0][9:15], first_model.export_speaker("b")
    uncalibrated = first_model.decision_function(tests)[:, 0]
    scores = sk.SpeakerVerifier().calibrate(X, y).import_speaker(voiceprint).decision_function(tests)[:, 0]
    assert_allclose(scores, first_model.calibrate(X, y).decision_function(tests)[:, 0], atol=1e-3)
    assert np.abs(scores - uncalibrated).max() > 0.1
