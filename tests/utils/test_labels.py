"""Distinct labels never collide, and canonically equivalent Unicode labels identify the same speaker."""

import unicodedata
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import skspeaker as sk
from skspeaker.datasets import Trials, score_trial_list
from skspeaker.utils import check_sessions
from tests.support import make_frames

X, Y = make_frames(n_speakers=3, n_utterances=4)


def make_labels(form, names=("José", "민아", "Josf")):
    """Return `names` in the normalization `form`. The third sorts between the first's NFC and NFD forms."""
    return np.array([unicodedata.normalize(form, name) for name in names])


@pytest.mark.parametrize(("enrolled", "queried"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_label_lookup_accepts_nfc_and_nfd(enrolled, queried):
    names, query_names = make_labels(enrolled), make_labels(queried)
    model = sk.SVMVerifier(vector="segments").fit(X, names[Y])
    assert set(model.predict(X)) == set(names)  # scikit-learn's metrics compare code points
    assert_array_equal(model.score_trials(X, [0, 1, 2], query_names), model.score_trials(X, [0, 1, 2], names))
    assert model.score(X, query_names[Y]) == model.score(X, names[Y])
    trials = sk.cross_val_trials(model, X, query_names[Y], cv="prefit")
    assert_array_equal(trials.is_target, trials.speaker == trials.claim)
    assert trials.is_target.sum() == len(X)
    with pytest.raises(ValueError, match="already enrolled"):
        model.enroll(X[:1], query_names[0])
    assert set(model.enroll(X[:1], query_names[0], if_exists="add").classes_) == set(names)
    model.remove(query_names[0]).remove(query_names[1])
    assert set(model.classes_) == set(model.negative_owners_) == {"Josf"}


def test_fit_and_enroll_merge_equivalent_labels():
    mixed = np.where(np.arange(len(X)) % 2, make_labels("NFC")[Y], make_labels("NFD")[Y])
    expected = sk.CovarianceVerifier().fit(X, make_labels("NFC")[Y])
    model = sk.CovarianceVerifier().fit(X, mixed)
    assert_array_equal(model.classes_, expected.classes_)
    assert_array_equal(model.decision_function(X), expected.decision_function(X))
    extended = sk.CovarianceVerifier().fit(X[8:], ["bo"] * 4).enroll(X[:4], mixed[:4])
    assert extended.classes_.tolist() == ["José", "bo"]


def test_remove_distinguishes_equivalent_labels_in_format_1_model():
    model, *_ = joblib.load(
        Path(__file__).parents[1] / "compatibility/saved/format-1/CovarianceVerifier.joblib"
    )
    variants = [unicodedata.normalize(form, "Zoë") for form in ["NFD", "NFC"]]
    model.classes_ = np.array([*map(str, range(len(model.classes_) - 2)), *variants])
    assert model.remove(variants[0]).classes_[-1] == variants[1]
    assert variants[1] not in model.remove(variants[0]).classes_


def test_label_lookup_accepts_partly_composed_form():
    partly_composed = "Vi\u00ea\u0323t"  # neither NFC nor NFD
    model = sk.CovarianceVerifier().fit(X, np.array([partly_composed, "Viet", "Vit"])[Y])
    assert model.remove("Vi\u1ec7t").classes_.tolist() == ["Viet", "Vit"]


@pytest.mark.parametrize(
    ("name", "message"), [("mina\0", "ends with a NUL"), ("x" * 257, "257 characters; expected at most 256")]
)
def test_invalid_name_raises_and_leaves_model_unchanged(name, message):
    model = sk.CovarianceVerifier().fit(X, np.array(["mina", "bo", "x" * 256])[Y])
    scores = model.decision_function(X)
    for call in [
        lambda: model.enroll(X[4:6], name, if_exists="replace"),
        lambda: model.enroll(X[4:6], np.array(["bo", name], "T"), if_exists="add"),
        lambda: model.remove(name),
        lambda: model.score_trials(X, [0], (name,)),
        lambda: model.fit(X[:2], ["mina", name]),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_array_equal(model.decision_function(X), scores)


def test_remove_accepts_long_name_of_earlier_release():
    model = sk.CovarianceVerifier().fit(X, Y)
    model.classes_ = np.array(["a", "b", "x" * 300])
    assert model.enroll(X[:1], "c").remove("x" * 300).classes_.tolist() == ["a", "b", "c"]


def test_name_length_limit_applies_only_to_names_that_are_not_enrolled(synthetic_corpus):
    recordings, long_name = synthetic_corpus[0], "\u00e9" * 300
    model = sk.SpeakerVerifier().enroll(recordings[:2], "a").enroll(recordings[-4:-2], "b")
    test_recordings = [recordings[2], recordings[-1]]
    expected = model.verify(test_recordings, "b")
    model.classes_ = np.array(["a", long_name])  # as in a model saved without the limit
    for name in long_name, unicodedata.normalize("NFD", long_name):
        assert_array_equal(model.verify(test_recordings, name), expected)
        assert model.verify(recordings[-1], name) == model.explain(recordings[-1], name).accepted
        assert model.stream(name, sample_rate=16000).feed(np.tile(recordings[-1][0], 2)).problem is None
    assert model.score(test_recordings, ["a", long_name]) == 1
    assert sk.cross_val_trials(model, test_recordings, ["a", long_name], cv="prefit").is_target.sum() == 2
    trials = Trials([long_name], ["test"], np.array([0]), np.array([0]), None)
    assert score_trial_list(model, trials, {"test": recordings[-1]}, enrolled=True).shape == (1,)
    model.enroll(recordings[-2], long_name, if_exists="add")
    with pytest.raises(ValueError, match="299 characters; expected at most 256"):
        model.enroll(recordings[0], long_name[1:])
    assert model.classes_.tolist() == ["a", long_name]


def test_enroll_distinguishes_large_integers_of_any_dtype():
    model = sk.CovarianceVerifier().fit(X, 2**60 + Y)
    with pytest.raises(sk.AlreadyEnrolled):
        model.enroll(X[:1], np.array([2**60 + 1], np.uint64))
    with pytest.raises(ValueError, match="exceeds the range of int64"):
        model.enroll(X[:1], 2**63)


def test_check_sessions_does_not_pad_to_longest():
    sessions = check_sessions(["x" * 5000, "None", "e\u0301", "\u00e9"], 4)
    assert (sessions.tolist()[1:], sessions.nbytes) == (["None", "\u00e9", "\u00e9"], 8 * 4)
