import pickle

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, normalize

from skspeaker import CohortNormalizer, DTWVerifier, EmbeddingVerifier, as_verifier
from skspeaker.datasets import Trials, score_trial_list
from tests.support import make_frames

METHODS = ["t", "z", "s", "as"]
N_TOP = 6


def make_embeddings(n_speakers, seed=0):
    y = np.repeat(np.arange(n_speakers), 2)
    speaker_means = np.random.default_rng(9).normal(size=(n_speakers, 8))
    return normalize(speaker_means[y] + 0.5 * np.random.default_rng(seed).normal(size=(len(y), 8))), y


def make_normalizer(method, cohort_size=100):
    return CohortNormalizer(EmbeddingVerifier("cosine"), method, cohort_size=cohort_size, n_top=N_TOP)


def compute_reference_score(method, test, enrolled, cohort):
    """Return one normalized cosine score. `enrolled` and each `cohort` item are a speaker's embeddings."""
    model, *others = normalize([vectors.mean(axis=0) for vectors in [enrolled, *cohort]])

    def compute_z_score(impostors):
        impostors = np.sort(impostors)[-N_TOP:] if method == "as" else impostors
        return (model @ test - impostors.mean()) / impostors.std()

    t, z = compute_z_score(others @ test), compute_z_score(np.concatenate(cohort) @ model)
    return {"t": t, "z": z}.get(method, (t + z) / 2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n_speakers", "n_background"), [(6, 0), (7, 0), (12, 0), (1, 8), (4, 6)])
def test_cohort_normalizer_matches_formulas(method, n_speakers, n_background):
    (X, y), X_test = make_embeddings(n_speakers), make_embeddings(14, seed=1)[0]
    background = normalize(np.random.default_rng(2).normal(size=(8, 8)))[:n_background]
    model = make_normalizer(method).fit(X, y, background=background).enroll(X_test[-2:], 99)
    speakers, impostors = list(X.reshape(-1, 2, 8)), list(background[:, None])
    expected = [
        [
            compute_reference_score(
                method, test, enrolled, [other for other in speakers if other is not enrolled] + impostors
            )
            for enrolled in [*speakers, X_test[-2:]]
        ]
        for test in X_test
    ]
    assert_allclose(model.decision_function(X_test), expected, rtol=1e-3, atol=1e-3)


def test_remove_deletes_speaker_from_t_norm_cohort():
    X, y = make_embeddings(9)
    expected = make_normalizer("t").fit(X[2:], y[2:]).decision_function(X)
    assert_allclose(make_normalizer("t").fit(X, y).remove(0).decision_function(X), expected, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_remove_purges_every_template(method):
    model = CohortNormalizer(DTWVerifier(), method, n_top=3).fit(*make_frames())
    templates = DTWVerifier().fit(*make_frames()).models_[2]
    assert all(pickle.dumps(model).count(template[0].tobytes()) for template in templates)
    saved = pickle.dumps(model.remove(2))
    assert not any(saved.count(template[0].tobytes()) for template in templates)


def test_fit_limits_cohort_size():
    X, y = make_embeddings(30)
    model = make_normalizer("s", cohort_size=10).fit(X, y, background=X)
    assert len(model.cohort_models_) == len(model.cohort_recordings_) == 10
    assert model.decision_function(X).shape == (60, 30)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_speakers", [2, 3, 4])
def test_decision_function_is_bounded_for_small_cohort(method, n_speakers):
    scores = (
        make_normalizer(method)
        .set_params(n_top=n_speakers)
        .fit(*make_embeddings(n_speakers))
        .decision_function(make_embeddings(50, seed=1)[0])
    )
    assert abs(scores).max() < 30


def test_fit_raises_without_impostors():
    with pytest.raises(ValueError, match="second speaker, or pass background"):
        make_normalizer("t").fit(*make_embeddings(1))


@pytest.mark.parametrize("method", METHODS)
def test_score_pairs_uses_whole_cohort(method):
    (X, y), X_test = make_embeddings(12), make_embeddings(14, seed=1)[0][-3:]
    scores = make_normalizer(method).fit(X, y).score_pairs(X_test[:1], X_test[1:], [0, 0], [0, 1])
    cohort = X.reshape(12, 2, 8)
    expected = [compute_reference_score(method, test, X_test[:1], cohort) for test in X_test[1:]]
    assert_allclose(scores, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("metric", ["cosine", "plda"])
@pytest.mark.parametrize(("n_utterances", "n_trials"), [(10, 60), (200, 150)], ids=["dense", "sparse"])
def test_as_norm_with_external_cohort_matches_formula_by_every_route(metric, n_utterances, n_trials):
    rng, (X, y), n_top = np.random.default_rng(3), make_embeddings(40), 30
    cohort, utterances = (normalize(rng.normal(size=(count, 8))) for count in (120, n_utterances))
    enroll_indices, test_indices = rng.integers(n_utterances, size=(2, n_trials))

    def score_raw(A, B):
        return (
            EmbeddingVerifier(metric)
            .fit(X, y)
            .score_pairs(A, B, *np.indices((len(A), len(B))).reshape(2, -1))
        )

    top_scores = np.sort(score_raw(utterances, cohort).reshape(n_utterances, -1))[:, -n_top:]
    raw = score_raw(utterances, utterances).reshape(n_utterances, -1)[enroll_indices, test_indices]
    expected = sum(
        (raw - top_scores.mean(axis=1)[indices]) / top_scores.std(axis=1)[indices] / 2
        for indices in (enroll_indices, test_indices)
    )

    normalizer = CohortNormalizer(EmbeddingVerifier(metric), "as", cohort="background", n_top=n_top)
    names = np.array([f"u{index:03}" for index in range(n_utterances)])
    trials = Trials(names.tolist(), names.tolist(), enroll_indices, test_indices, None)
    embeddings = dict(zip(names, utterances, strict=True))
    for model in normalizer, as_verifier(make_pipeline(Normalizer(), normalizer)):
        model.fit(X, np.char.add("x", y.astype(str)), background=cohort)
        routes = [
            model.score_pairs(utterances, utterances, enroll_indices, test_indices),
            score_trial_list(model, trials, embeddings),
            model.enroll(utterances, names).decision_function(utterances)[test_indices, enroll_indices],
            model.score_trials(utterances, test_indices, names[enroll_indices]),
            score_trial_list(model, trials, embeddings, enrolled=True),
        ]
        assert_allclose(routes, [expected] * len(routes), rtol=1e-5, atol=1e-5)


def test_external_cohort_has_every_background_recording_and_no_speaker():
    (X, y), background = make_embeddings(50), make_embeddings(600, seed=2)[0]
    model = make_normalizer("s").set_params(cohort="background").fit(X, y, background=background)
    assert [entry.speaker for entry in model.cohort_models_] == [None] * 1200
    assert_allclose([entry.value for entry in model.cohort_recordings_], background, atol=1e-6)
    with pytest.raises(ValueError, match="background has 0 recordings"):
        model.fit(X, y)


def test_fit_raises_if_n_top_exceeds_cohort():
    with pytest.raises(ValueError, match=r"n_top=6 exceeds the cohort's 5 speakers.*add background"):
        make_normalizer("as").fit(*make_embeddings(5))
    with pytest.raises(ValueError, match=r"n_top=6 exceeds the cohort's 4 speakers.*cohort_size=4"):
        make_normalizer("as", cohort_size=4).fit(*make_embeddings(30))


def test_student_option_scales_std_to_prediction_interval():
    (X, y), X_test = make_embeddings(8), make_embeddings(8, seed=1)[0]
    gaussian_scores, student_scores = (
        CohortNormalizer(EmbeddingVerifier(), student=student).fit(X, y).decision_function(X_test)
        for student in (False, True)
    )
    # A cohort of 7: the sample std, scaled to a prediction interval at the 1% point of t with 6 dof.
    factor = np.sqrt(7 / 6) * np.sqrt(1 + 1 / 7) * scipy.stats.t.isf(0.01, 6) / scipy.stats.norm.isf(0.01)
    assert_allclose(student_scores, gaussian_scores / factor, rtol=1e-5)
