"""SpeakerVerifier.explain, and the methods that do not require `fit`."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import skspeaker as sk
from skspeaker import SpeakerVerifier
from skspeaker.datasets import make_speakers
from skspeaker.features import apply_vad
from tests.support import assert_same_scores

SAMPLE_RATE = 16000


@pytest.fixture(scope="module")
def model(synthetic_corpus):
    X, _ = synthetic_corpus
    return SpeakerVerifier().enroll(X[:4], "ada").enroll(X[6:10], "bo")


@pytest.mark.parametrize("passphrase", [False, True])
def test_enroll_without_fit_equals_fit(synthetic_corpus, passphrase):
    X, _ = synthetic_corpus
    enrolled = SpeakerVerifier(passphrase=passphrase).enroll(X[:4], 7)
    fitted = SpeakerVerifier(passphrase=passphrase).fit(X[:4], [7] * 4)
    assert_array_equal(enrolled.classes_, fitted.classes_, strict=True)
    assert_array_equal(enrolled.score_samples(X[5::6]), fitted.score_samples(X[5::6]))


def test_compare_and_failed_enroll_leave_model_unfitted(synthetic_corpus, model):
    (X, _), unfitted = synthetic_corpus, SpeakerVerifier()
    assert unfitted.compare(X[0], X[1]) == model.compare(X[0], X[1]) > 0
    with pytest.raises(sk.UnusableRecording):
        unfitted.enroll("missing.wav", "ada")
    assert vars(unfitted) == vars(SpeakerVerifier())


def test_compare_and_enroll_with_estimator_require_fit(synthetic_corpus):
    (X, _), unfitted = synthetic_corpus, SpeakerVerifier(sk.make_default_system())
    for call in lambda: unfitted.compare(X[0], X[1]), lambda: unfitted.enroll(X[0], "ada"):
        with pytest.raises(NotFittedError, match="Call fit"):
            call()


def test_concurrent_enroll_without_fit_adds_all_speakers(synthetic_corpus):
    (X, _), unfitted = synthetic_corpus, SpeakerVerifier()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(unfitted.enroll, X[:18:6], "abc"))
    assert unfitted.classes_.tolist() == ["a", "b", "c"]


def test_explain_agrees_with_verify_and_identify(synthetic_corpus, model):
    X, claimed = synthetic_corpus[0][5::6], ["ada", "bo"] * 3
    llr, decisions = model.score_samples(X), model.explain(X, claimed)
    assert list(map(bool, decisions)) == model.verify(X, claimed).tolist() == [True] * 2 + [False] * 4
    rejection_reasons = [
        "too_little_speech" if decision.llr > 0 else "another_voice" for decision in decisions[2:]
    ]
    assert [decision.reason for decision in decisions] == ["accepted", "accepted", *rejection_reasons]
    assert_same_scores(np.array([decision.llr for decision in decisions]), llr[range(6), [0, 1] * 3])
    decisions = model.explain(X)
    assert [decision.name for decision in decisions] == model.identify(X).tolist()
    assert_same_scores(np.array([decision.llr for decision in decisions]), llr.max(axis=1))
    assert model.explain(X[0]) == decisions[0]
    with pytest.raises(ValueError, match="'zed' is not enrolled"):
        model.explain(X, "zed")


def test_explain_returns_reason_for_unusable_recordings(synthetic_corpus, model):
    (ada, _), (bo, _) = synthetic_corpus[0][5], synthetic_corpus[0][11]
    cases = [
        ("unreadable", "missing.wav"),
        ("unreadable", b"not audio"),
        ("unreadable", None),
        ("unreadable", ada),
        ("no_speech", (np.zeros(SAMPLE_RATE), SAMPLE_RATE)),
        ("no_speech", (np.sin(np.arange(SAMPLE_RATE) / 5), SAMPLE_RATE)),
        ("too_little_speech", (ada[4000:4800], SAMPLE_RATE)),
        ("too_long", (np.ones(3601 * 2000, np.int8), 2000)),
        ("several_voices", (np.stack([np.r_[ada, 0 * bo], np.r_[0 * ada, bo]]), SAMPLE_RATE)),
    ]
    *rejected, accepted = model.explain([*(source for _, source in cases), (ada, SAMPLE_RATE)], "ada")
    assert accepted
    for (code, source), decision in zip(cases, rejected, strict=True):
        with pytest.raises(sk.UnusableRecording) as caught:
            model.verify([source], "ada")
        error = pickle.loads(pickle.dumps(caught.value))
        assert (decision.accepted, decision.reason, decision.problem) == (False, code, error.reason)
        assert error.code == code
        assert json.loads(json.dumps(decision.to_dict(), allow_nan=False))["llr"] is None


def test_explain_distinguishes_wrong_phrase_from_impostor(synthetic_corpus):
    X, _ = synthetic_corpus
    model = SpeakerVerifier(passphrase=True, false_accept_rate=0.1).enroll(X[:4], "ada")
    X_test = [X[5], make_speakers(1, 1, duration=0.8, phrase=1)[0][0], X[11]]
    for claimed in "ada", None:
        reasons = [decision.reason for decision in model.explain(X_test, claimed)]
        assert reasons == ["accepted", "other_words", "another_voice"]


def test_explain_on_embeddings_and_without_enrolled_speakers():
    rng, y = np.random.default_rng(0), np.arange(12).repeat(4)
    X = rng.normal(size=(12, 64))[y] + 0.3 * rng.normal(size=(48, 64))
    model = SpeakerVerifier(sk.EmbeddingVerifier("cosine")).fit(X, y)
    valid, invalid = model.explain(np.array([X[4], X[4] * np.nan]))
    assert (valid.name, invalid.reason) == (1, "unreadable")
    assert np.isnan(valid.snr_db)
    for name in range(12):
        model.remove(name)
    assert model.explain(X[0]).reason == "another_voice"


def test_explain_reports_signal_quality_as_rejection_reason(speech_directory):
    rng = np.random.default_rng(0)
    enrollment_path, test_path, *_ = sorted((speech_directory / "read" / "1272").iterdir())
    model = SpeakerVerifier(false_accept_rate=1e-30).enroll(enrollment_path, "ada")  # rejects every trial
    samples = sk.load_audio(test_path)
    power, noise = np.mean(apply_vad(samples)[0] ** 2), rng.standard_normal(len(samples))
    for snr, reason in (3, "too_noisy"), (18, "inconclusive"):
        decision = model.explain((samples + noise * np.sqrt(power / 10 ** (snr / 10)), SAMPLE_RATE))
        assert (decision.snr_db, decision.reason) == (pytest.approx(snr, abs=3), reason)
    clipping_level = np.quantile(abs(samples), 0.95)
    clipped = model.explain(
        (samples.clip(-clipping_level, clipping_level), 15000)
    )  # resampling smooths the clipped peaks
    assert (clipped.clipped, clipped.reason) == (True, "clipped")
    short = model.explain((apply_vad(samples)[0][8000:12000], SAMPLE_RATE))
    assert (short.speech_seconds, short.reason) == (pytest.approx(0.2, abs=0.06), "too_little_speech")
