import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import skspeaker as sk
from skspeaker import CalibratedVerifierCV, EmbeddingVerifier, SpeakerVerifier
from skspeaker.datasets import Trials, load_folder, make_speakers, score_trial_list
from tests.support import write_corpus


def make_embeddings(n_speakers, seed=0):
    y = np.arange(n_speakers).repeat(4)
    speaker_means = np.random.default_rng(9).normal(size=(n_speakers, 64))
    return speaker_means[y] + 0.5 * np.random.default_rng(seed).normal(size=(len(y), 64)), y


def make_audio_pipeline(sample_rate=None):
    return make_pipeline(sk.XVector(sample_rate), EmbeddingVerifier())


@pytest.mark.parametrize("cv", [3, 10, 100])
@pytest.mark.parametrize("false_accept_rate", [0.01, 0.05])
def test_false_accept_rate_holds_for_unseen_impostors(false_accept_rate, cv):
    model = CalibratedVerifierCV(EmbeddingVerifier(), cv=cv).fit(*make_embeddings(40))
    model.set_params(false_accept_rate=false_accept_rate)
    impostors = np.random.default_rng(1).normal(size=(2000, 64))
    assert false_accept_rate / 2 < np.mean(model.decision_function(impostors) > 0) < 1.5 * false_accept_rate
    assert np.mean(model.predict(impostors) != -1) < 1.5 * false_accept_rate
    assert model.verify(*make_embeddings(40, seed=2)).all()


@pytest.mark.parametrize(
    ("n_speakers", "cv", "fold_sizes"), [(12, 4, [9] * 4), (12, 10, [10] * 6), (5, 2, [4] * 5)]
)
def test_fit_holds_out_cv_folds_of_speakers(n_speakers, cv, fold_sizes):
    speaker_counts = []

    class SpyVerifier(EmbeddingVerifier):
        def fit_shared(self, takes):
            speaker_counts.append(len(set(takes.speakers)))
            return super().fit_shared(takes)

    CalibratedVerifierCV(SpyVerifier(), cv=cv).fit(*make_embeddings(n_speakers))
    assert speaker_counts == [n_speakers, *fold_sizes]


@pytest.mark.parametrize("n_speakers", [4, 12])
def test_results_on_embeddings_match_speaker_verifier(n_speakers):
    (X, y), X_test = make_embeddings(n_speakers), make_embeddings(16, seed=1)[0]
    plda = EmbeddingVerifier("plda")
    model, expected = (
        verifier.fit(X, y).enroll(X_test[-2:], 99).set_operating_point(p_target=0.1)
        for verifier in (CalibratedVerifierCV(plda, cv=3), SpeakerVerifier(plda))
    )
    assert model.false_accept_rate == expected.false_accept_rate != 0.01
    for inputs in X_test, X_test[0]:
        for method in "decision_function", "score_samples", "identify", "predict":
            assert_array_equal(getattr(model, method)(inputs), getattr(expected, method)(inputs), strict=True)
        assert_array_equal(model.verify(inputs, 0), expected.verify(inputs, 0), strict=True)
        assert_array_equal(model.compare(inputs, X[0]), expected.compare(inputs, X[0]), strict=True)


def test_estimator_decides_alone_on_every_form_of_audio(tmp_path):
    X, y = make_speakers(4, 4, duration=0.8, phrase=0)
    paths, _ = load_folder(write_corpus(tmp_path, X, y))
    waveforms = [(sk.load_audio(path, 16000), 16000) for path in paths]
    model = CalibratedVerifierCV(make_audio_pipeline()).fit(paths[::2], y[::2])
    margins = model.decision_function(paths[1::2])
    assert_array_equal(margins.argmax(axis=1), y[1::2])

    # SpeakerVerifier takes the minimum of these margins and those of the built-in system.
    builtin, combined = (
        SpeakerVerifier(estimator).fit(waveforms[::2], y[::2]).decision_function(waveforms[1::2])
        for estimator in (None, make_audio_pipeline())
    )
    assert_allclose(combined, np.minimum(margins, builtin), atol=1e-4)
    assert (margins > combined + 0.1).any()

    arrays = [samples for samples, _ in waveforms]
    raw_model = CalibratedVerifierCV(make_audio_pipeline(16000)).fit(arrays[::2], y[::2])
    assert_allclose(raw_model.decision_function(arrays[1::2]), margins, atol=1e-4)
    with pytest.raises(sk.UnusableRecording, match="sample rate"):
        model.verify(arrays[0], 0)


def test_false_accept_rate_of_plda_on_real_speech(speech_directory):
    X, y = load_folder(speech_directory / "phones")
    model = CalibratedVerifierCV(EmbeddingVerifier("plda"))
    trials = sk.cross_val_trials(model, sk.XVector().transform(X), y)
    assert trials.is_accepted[trials.is_unseen].mean() < 0.02
    assert trials.is_accepted[trials.is_target].mean() > 0.93


def test_llrs_reach_trial_lists_and_trial_tables_through_pipeline():
    X, y = make_embeddings(12)
    pipeline = make_pipeline(Normalizer(), CalibratedVerifierCV(EmbeddingVerifier()))
    table = sk.cross_val_trials(pipeline, X, y)
    assert_array_equal(table.is_accepted, table.score > 0)
    assert np.median(table.llr[table.is_target]) > 0 > np.median(table.llr[~table.is_target])

    trials = Trials(["a"], ["b", "c"], np.array([0, 0]), np.array([0, 1]), None)
    llrs = score_trial_list(pipeline.fit(X, y), trials, {"a": X[0], "b": X[1], "c": X[4]})
    assert_allclose(llrs, pipeline[-1].compare(X[0], X[[1, 4]]), atol=1e-4)


def test_frozen_estimator_is_calibrated_without_refit():
    plda = EmbeddingVerifier("plda").fit(*make_embeddings(60))
    X, y = (values[-48:] for values in make_embeddings(72, seed=1))
    model = CalibratedVerifierCV(FrozenEstimator(plda)).fit(X[::2], y[::2])
    raw_scores = plda.enroll(X[::2], y[::2]).decision_function(X[1::2])[:, -12:]
    assert np.corrcoef(model.decision_function(X[1::2]).ravel(), raw_scores.ravel())[0, 1] > 0.99999


def test_fit_warns_at_call_site_if_most_targets_are_rejected():
    X = np.random.default_rng(0).normal(size=(48, 8))
    with pytest.warns(UserWarning, match="reject most target trials") as caught:
        CalibratedVerifierCV(EmbeddingVerifier()).fit(X, np.arange(48) // 4)
    assert caught[0].filename == __file__


def test_invalid_input_raises():
    for params, n_speakers, message in [
        ({}, 2, "y has 2 speakers and background has 0"),
        ({"cv": 1}, 4, "cv must be an integer of at least 2; got 1"),
        ({"false_accept_rate": 0}, 4, "false_accept_rate must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            CalibratedVerifierCV(EmbeddingVerifier(), **params).fit(*make_embeddings(n_speakers))
    with pytest.raises(ValueError, match=r"(?s)n_top=11 .*fold of the calibration, which has 10 of the"):
        CalibratedVerifierCV(sk.CohortNormalizer(EmbeddingVerifier(), "as", n_top=11)).fit(
            *make_embeddings(12)
        )
    with pytest.raises(NotFittedError):
        CalibratedVerifierCV(EmbeddingVerifier()).to_llr(np.zeros(1))
