"""The guarantees of the built-in verifiers beyond `check_verifier`, and the Pipeline adapter."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skspeaker as sk
from skspeaker import UnusableRecording, as_verifier, equal_error_rate
from skspeaker.testing._behavior import find_speaker_arrays
from tests.estimators import SPEAKER_NAMES, VERIFIERS, parametrize_cases
from tests.support import assert_same_scores, make_frames

# Incremental enrollment refines the previous clusters in these, and pools exact statistics in the others.
APPROXIMATE_INCREMENTAL_CASES = {"gmm-unadapted", "hmm-unadapted", "vq"}
IGNORES_BACKGROUND = {"cosine", "plda", "default", "decisions"}


def make_pca_pipeline(verifier):
    return make_pipeline(sk.SubbandMFCC(), sk.SubbandPCA(4), verifier)


@parametrize_cases(VERIFIERS)
def test_methods_raise_not_fitted_error(case):
    model, (X, y) = case.clone_estimator(), case.get_data()
    calls = {
        "predict": [X],
        "score": [X, y],
        "enroll": [X, y],
        "remove": [0],
        "score_trials": [X, [0], [0]],
        "score_pairs": [X, X, [0], [0]],
    }
    if not model.needs_fit:
        assert_array_equal(case.clone_estimator().enroll(X, y).classes_, np.unique(y))
        del calls["enroll"]
    for method, arguments in calls.items():
        with pytest.raises(NotFittedError):
            getattr(model, method)(*arguments)


@parametrize_cases(VERIFIERS)
def test_fit_uses_background_without_enrolling_it(case):
    (X, y), X_test = case.get_data(), case.get_data("test")[0]
    model = case.clone_estimator().fit(X, SPEAKER_NAMES[y], background=case.get_data("background")[0])
    assert_array_equal(model.classes_, SPEAKER_NAMES)
    is_same = np.array_equal(model.decision_function(X_test), case.get_fitted().decision_function(X_test))
    assert is_same == (case.name in IGNORES_BACKGROUND)
    with pytest.raises(UnusableRecording, match=r"Recording 1 .*background"):
        case.clone_estimator().fit(X, y, background=[X[0], case.make_unusable_input()])


@parametrize_cases([case for case in VERIFIERS if case.name not in ("plda", "fusion")])
def test_fit_accepts_one_speaker_with_background(case):
    (X, y), X_test = case.get_data(), case.get_data("test")[0]
    scores = case.clone_estimator().fit(X[:4], y[:4], background=X[4:]).decision_function(X_test)
    assert scores.shape == (8, 1)
    assert scores[:2].mean() > scores[2:].mean()


@parametrize_cases([case for case in VERIFIERS if case.name not in APPROXIMATE_INCREMENTAL_CASES])
def test_incremental_enrollment_matches_batch_enrollment(case):
    model, X_speaker, X_test = case.get_fitted(), case.get_data()[0][:4], case.get_data("test")[0]
    expected = model.decision_function(X_test)
    model.enroll(X_speaker[:2], SPEAKER_NAMES[0], if_exists="replace").enroll(
        X_speaker[2:], SPEAKER_NAMES[0], if_exists="add"
    )
    assert_same_scores(model.decision_function(X_test), expected)


@parametrize_cases(VERIFIERS)
def test_find_speaker_arrays_is_not_empty(case):
    assert find_speaker_arrays(case.get_fitted(), 1)


def test_predict_raises_without_enrolled_speakers():
    model = sk.EmbeddingVerifier().fit([[1.0, 0.0]], ["ada"]).remove("ada")
    with pytest.raises(ValueError, match="enrolled"):
        model.predict([[1.0, 0.0]])


@parametrize_cases(VERIFIERS)
def test_failed_call_leaves_verifier_unchanged(case):
    model, (X, y) = case.get_fitted(), case.get_data()
    expected, X_invalid = model.decision_function(X), [*X[:-1], case.make_unusable_input()]
    failures = [
        (lambda: model.fit(X_invalid, y), "Recording 15 .*not finite"),
        (lambda: model.fit(X, y, groups=[0]), "groups"),
        (lambda: model.enroll(X_invalid, SPEAKER_NAMES[y], if_exists="replace"), "Recording 15 .*not finite"),
        (lambda: model.enroll(X[:2], ["new", SPEAKER_NAMES[0]]), "already enrolled"),
        (lambda: model.enroll(X, 7), "same type"),
        (lambda: model.enroll(X, "new", if_exists="merge"), "if_exists"),
        (lambda: model.remove("missing"), "'missing' is not enrolled"),
        (lambda: model.score_trials(X, [0], ["missing"]), "'missing' is not enrolled"),
        (lambda: model.score_trials(X, [-1], SPEAKER_NAMES[:1]), "from 0 to 15"),
        (lambda: model.score_pairs(X, X, [0, 1], [0]), "2 trials"),
    ]
    for call, message in failures:
        with pytest.raises(ValueError, match=message):
            call()
        assert_array_equal(model.classes_, SPEAKER_NAMES)
    assert_array_equal(model.decision_function(X), expected)


@parametrize_cases([case for case in VERIFIERS if not isinstance(case.estimator, sk.CohortNormalizer)])
def test_score_pairs_matches_single_utterance_enrollment(case):
    model, A, B = case.get_fitted(), case.get_data("unseen")[0][:2], case.get_data("test")[0]
    scores = model.score_pairs(A, B, [1, 0, 1], [7, 2, 0])
    assert_array_equal(model.classes_, SPEAKER_NAMES)
    assert_same_scores(scores, model.enroll(A, ["y", "z"]).decision_function(B)[[7, 2, 0], [5, 4, 5]])


@parametrize_cases(VERIFIERS)
def test_score_is_one_minus_eer_with_unknown_speakers_as_impostors(case):
    model, X = case.get_fitted(), case.get_data("test")[0] + case.get_data("unseen")[0]
    names = np.append(np.roll(SPEAKER_NAMES.repeat(2), 1), ["impostor"] * 6)
    is_target, scores = (names[:, None] == SPEAKER_NAMES).ravel(), model.decision_function(X).ravel()
    weights = np.arange(1.0, 15)
    assert model.score(X, names) == pytest.approx(1 - equal_error_rate(is_target, scores))
    weighted = equal_error_rate(is_target, scores, sample_weight=weights.repeat(4))
    assert model.score(X, names, sample_weight=weights) == pytest.approx(1 - weighted)


def test_score_trials_handles_sparse_trials_across_blocks():
    rng = np.random.default_rng(0)
    model, X = sk.EmbeddingVerifier().fit(rng.normal(size=(100, 6)), range(100)), rng.normal(size=(900, 6))
    test_indices, model_indices = rng.permutation(np.r_[0:200, 600:900]), rng.integers(100, size=500)
    assert_same_scores(
        model.score_trials(X, test_indices, model_indices),
        model.decision_function(X)[test_indices, model_indices],
    )


@pytest.mark.parametrize(
    "invalid", [np.full((9, 5), np.nan), np.ones(16000), np.ones((9, 4))], ids=["nan", "waveform", "width"]
)
def test_decision_function_reports_invalid_index_past_first_block(invalid):
    X, y = make_frames()
    with pytest.raises(ValueError, match="ecording 300 "):
        sk.CovarianceVerifier().fit(X, y).decision_function([X[0]] * 300 + [invalid])


def test_adapter_scores_match_pipeline(synthetic_corpus):
    X, y = synthetic_corpus
    pipeline = make_pipeline(
        sk.Degrade("pink"),
        make_pipeline(sk.SubbandMFCC(), "passthrough"),
        make_pca_pipeline(sk.GMMVerifier(4))[1:],
    )
    refitted = as_verifier(pipeline).fit(X[::2], y[::2])
    expected = pipeline.fit(X[::2], y[::2]).decision_function(X[1::2])
    assert_same_scores(refitted.decision_function(X[1::2]), expected)
    assert_same_scores(as_verifier(pipeline).decision_function(X[1::2]), expected)


def test_adapter_supports_sklearn_transformers(synthetic_features):
    X, y = synthetic_features
    pipeline = make_pipeline(sk.TimeSegments(2), StandardScaler(), sk.EmbeddingVerifier())
    assert_same_scores(
        as_verifier(pipeline).fit(X, y).decision_function(X), pipeline.fit(X, y).decision_function(X)
    )
    with pytest.raises(TypeError, match="verifiers"):
        as_verifier(pipeline[:-1])


def test_adapter_does_not_modify_pipeline(synthetic_corpus):
    X, y = synthetic_corpus
    pipeline = make_pca_pipeline(sk.SVMVerifier(vector="segments")).fit(X[:24], y[:24])
    expected = pipeline.decision_function(X)
    assert_array_equal(as_verifier(pipeline).remove(0).enroll(X[24], 9).classes_, [1, 2, 3, 9])
    assert_array_equal(pipeline.decision_function(X), expected)


def test_adapter_is_unaffected_by_pipeline_refit(synthetic_corpus):
    X, y = synthetic_corpus
    pipeline = make_pca_pipeline(sk.CovarianceVerifier()).fit(X[:12], y[:12])
    model = as_verifier(pipeline)
    expected = model.decision_function(X)
    pipeline.fit(X[12:], y[12:])
    assert_array_equal(model.decision_function(X), expected)


def test_adapter_remove_purges_speaker_fitted_by_pipeline(synthetic_corpus):
    model = as_verifier(
        make_pca_pipeline(sk.DTWVerifier()).fit(synthetic_corpus[0][:24], SPEAKER_NAMES.repeat(6))
    )
    template = model.models_[1][0].tobytes()
    assert template in pickle.dumps(model)
    pickled = pickle.dumps(model.remove(SPEAKER_NAMES[1]))
    assert pickled.count(template) == pickled.count(SPEAKER_NAMES[1].encode("utf-32-le")) == 0


def test_pickle_omits_speakers_of_fitted_parameter(synthetic_corpus):
    X, y = synthetic_corpus
    fitted_pipeline = make_pca_pipeline(sk.DTWVerifier()).fit(X[:24], SPEAKER_NAMES.repeat(6))
    pickled = pickle.dumps(sk.CohortNormalizer(fitted_pipeline).fit(X[24:], y[24:]))
    assert pickled.count(SPEAKER_NAMES[1].encode("utf-32-le")) == 0
    assert_array_equal(fitted_pipeline.classes_, SPEAKER_NAMES)


def test_fit_raises_for_single_background_recording(synthetic_corpus, tmp_path):
    with pytest.raises(ValueError, match="single recording"):
        as_verifier(make_pca_pipeline(sk.CovarianceVerifier())).fit(
            *synthetic_corpus, background=tmp_path / "others.wav"
        )


@pytest.mark.parametrize(
    "model",
    [
        sk.GMMVerifier(2),
        sk.MappedWeightedFusion(weights="equal"),
        sk.Supervector(2),
        as_verifier(make_pipeline(sk.Supervector(2), sk.EmbeddingVerifier())),
        as_verifier(make_pipeline(sk.SubbandPCA(2), sk.CovarianceVerifier())),
    ],
    ids=["verifier", "bands", "vectorizer", "step-with-background", "step-without"],
)
@pytest.mark.parametrize("invalid", [np.ones((30, 3, 4)), np.full((30, 2, 4), np.nan)], ids=["shape", "nan"])
def test_fit_reports_index_within_background(model, invalid):
    X, y = make_frames(shape=(2, 4))
    for background in [[invalid], [X[0], invalid]]:
        with pytest.raises(UnusableRecording) as exc_info:
            model.fit(X, y, background=background)
        assert (exc_info.value.index, exc_info.value.in_background) == (len(background) - 1, True)
    with pytest.raises(UnusableRecording) as exc_info:
        model.fit([*X[:-1], invalid], y, background=X)
    assert (exc_info.value.index, exc_info.value.in_background) == (len(X) - 1, False)


def test_cohort_normalizer_reports_invalid_background():
    model = sk.CohortNormalizer(sk.EmbeddingVerifier())
    with pytest.raises(UnusableRecording, match=r"Recording 0 .* 2 features.*background"):
        model.fit(np.eye(3), [0, 1, 2], background=np.eye(2))


class RejectsShortestBackground(sk.CovarianceVerifier):
    def fit_frames(self, takes):
        shortest = np.argmin([len(features.frames) for features in takes.background])
        raise UnusableRecording("it is too short", index=int(shortest), in_background=True)


def test_augmented_reports_index_of_source_recording(synthetic_corpus):
    X, y = synthetic_corpus
    model = sk.Augmented(make_pipeline(sk.SubbandMFCC(), RejectsShortestBackground()), 2)
    samples, rate = X[0]
    with pytest.raises(UnusableRecording, match=r"Recording 2 .*background"):
        model.fit(X[:2], y[:2], background=[X[0], X[1], (samples[: len(samples) // 3], rate)])
