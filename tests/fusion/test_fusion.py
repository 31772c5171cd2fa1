"""MappedWeightedFusion and ScoreFusion, against Choi, Lee and Seo's eq. 9-11."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skspeaker as sk
from skspeaker import CovarianceVerifier, Features, MappedWeightedFusion, ScoreFusion, equal_error_rate
from skspeaker.augment import add_narrowband_noise
from skspeaker.datasets import make_speakers
from skspeaker.fusion._band_fusion import make_weight_grid
from tests.support import assert_same_scores, make_frames, select_by_mask

PAPER_VERIFIER = CovarianceVerifier(shrinkage=0)  # has no shared part, so it can be refitted on any subset


def select_band(X, k):
    return [getattr(item, "frames", item)[:, k] for item in X]


def score_held_out_trials(X, y, sessions):
    """Return scores against models enrolled without the test session, and the target mask."""
    scores, is_target = [], []
    for fold in range(3):
        is_test = (sessions + y) % 3 == fold
        model = clone(PAPER_VERIFIER).fit(select_by_mask(X, ~is_test), y[~is_test])
        scores.append(model.decision_function(select_by_mask(X, is_test)))
        is_target.append(y[is_test, None] == model.classes_)
    return np.ravel(scores), np.ravel(is_target)


@pytest.mark.parametrize("verifier", [PAPER_VERIFIER, sk.GMMVerifier(4)], ids=["covariance", "gmm"])
@pytest.mark.parametrize("mapping", [True, False])
@pytest.mark.parametrize("weights", ["snr", "noise", "equal", [2, 0, 1, 1]], ids=str)
def test_band_fusion_matches_equations_9_to_11(synthetic_features, verifier, mapping, weights):
    X, y = synthetic_features
    noise = np.random.default_rng(0).uniform(20, 70, size=(6, 4))
    X_test = [
        Features(item.frames, level, np.full(4, 60.0)) for item, level in zip(X[::6], noise, strict=True)
    ]
    rules = {"snr": (60 - noise).clip(1, 12), "noise": 1 / (6 * noise), "equal": np.ones((6, 4))}
    phi = rules[weights] if isinstance(weights, str) else np.tile(weights, (6, 1))
    w = phi / phi.sum(axis=1, keepdims=True)
    model = MappedWeightedFusion(verifier, weights, mapping=mapping).fit(X, y)
    expected = 0
    for k in range(4):
        d = clone(verifier).fit(select_band(X, k), y).decision_function(select_band(X_test, k))
        expected += w[:, [k]] * ((d - model.score_means_[k]) / model.score_scales_[k] if mapping else d)
    assert_allclose(model.band_weights(X_test), w)
    assert_same_scores(model.decision_function(X_test), expected)


def test_band_fusion_fits_mapping_on_cross_session_impostor_trials():
    X, y = make_frames(3, 4, shape=(2, 3))
    sessions = np.arange(12) % 2
    model = MappedWeightedFusion(PAPER_VERIFIER, "equal").fit(X, y, groups=sessions)
    for k in range(2):
        scores, is_target = score_held_out_trials(select_band(X, k), y, sessions)
        impostors = scores[~is_target]
        assert model.score_means_[k] == pytest.approx(np.mean(impostors), rel=1e-5)
        assert model.score_scales_[k] == pytest.approx(np.std(impostors), rel=1e-5)


def test_make_weight_grid_returns_all_1771_combinations():
    expected = {weights for weights in product(range(21), repeat=4) if sum(weights) == 20}
    assert len(make_weight_grid(4)) == len(expected) == 1771
    assert {tuple(weights) for weights in np.rint(20 * make_weight_grid(4)).tolist()} == expected


def test_band_fusion_search_minimizes_held_out_eer():
    X, y = make_frames(6, 3, shape=(3, 2), lengths=(15, 25))
    model = MappedWeightedFusion(PAPER_VERIFIER, "search", mapping=False).fit(X, y)
    scores, is_target = zip(
        *(score_held_out_trials(select_band(X, k), y, np.arange(18) % 3) for k in range(3)), strict=True
    )
    best = min(equal_error_rate(is_target[0], weights @ scores) for weights in make_weight_grid(3))
    assert equal_error_rate(is_target[0], model.weights_ @ scores) == pytest.approx(best)


@pytest.mark.parametrize("weights", ["snr", "noise"])
def test_band_weights_are_lower_for_noisy_band_at_any_gain(synthetic_corpus, weights):
    X, y = synthetic_corpus
    front_end, noisy = (
        sk.SubbandMFCC(n_bands=4, sample_rate=16000),
        add_narrowband_noise(*X[0], centre=1250, snr=5),
    )
    model = MappedWeightedFusion(weights=weights).fit(front_end.transform(X), y)
    clean_weights, noisy_weights, attenuated_weights = model.band_weights(
        front_end.transform([X[0], noisy, noisy * 1e-4])
    )
    assert (noisy_weights / clean_weights).argmin() == 1
    assert_allclose(attenuated_weights, noisy_weights, atol=1e-4)


@pytest.mark.parametrize(
    ("weights", "n_bands", "message"),
    [
        ("best", 2, "weights must be one of"),
        ([1, 1, 1], 2, "2 numbers"),
        ([1, -1], 2, "non-negative"),
        ([0, 0], 2, "not all 0"),
        ("snr", 2, "noise and speech level"),
        ("search", 7, "up to 6 bands"),
    ],
)
def test_band_fusion_raises_on_invalid_weights(weights, n_bands, message):
    with pytest.raises(ValueError, match=message):
        MappedWeightedFusion(weights=weights).fit(*make_frames(shape=(n_bands, 2)))


def test_band_fusion_raises_on_band_count_mismatch():
    model = MappedWeightedFusion(weights="equal").fit(*make_frames(shape=(2, 3)))
    with pytest.raises(ValueError, match="3 bands; expected 2"):
        model.decision_function(make_frames(shape=(3, 3))[0])


@pytest.mark.parametrize(("n_speakers", "n_utterances"), [(1, 1), (1, 4), (2, 1), (4, 1)])
def test_band_fusion_scores_are_bounded_with_few_held_out_trials(n_speakers, n_utterances):
    model = MappedWeightedFusion(weights="equal").fit(*make_frames(n_speakers, n_utterances, shape=(2, 3)))
    scores = model.decision_function(make_frames(shape=(2, 3), seed=1)[0])
    assert abs(scores).max() < 1e3


@pytest.mark.parametrize("mapping", [True, False])
@pytest.mark.parametrize(("weights", "expected_weights"), [("equal", [0.5, 0.5]), ([3, 1], [0.75, 0.25])])
def test_score_fusion_is_weighted_sum_of_pipelines(synthetic_corpus, mapping, weights, expected_weights):
    X, y = synthetic_corpus
    estimators = [
        ("wide", make_pipeline(sk.SubbandMFCC(), sk.SubbandPCA(4), sk.GMMVerifier(4))),
        ("phone", make_pipeline(sk.LPCC(8000, 10, 10), CovarianceVerifier())),
    ]
    model = ScoreFusion(estimators, weights, mapping=mapping).fit(X[::2], y[::2])
    scores = np.dstack(
        [clone(estimator).fit(X[::2], y[::2]).decision_function(X[1::2]) for _, estimator in estimators]
    )
    mapped = (scores - model.score_means_) / model.score_scales_ if mapping else scores
    assert_same_scores(model.decision_function(X[1::2]), mapped @ expected_weights)


@pytest.mark.parametrize(
    "estimator",
    [CovarianceVerifier(), sk.GMMVerifier(16), sk.SVMVerifier(), sk.CohortNormalizer(sk.VQVerifier())],
    ids=["covariance", "gmm", "svm", "cohort"],
)
def test_score_fusion_standardizes_unseen_impostor_scores(estimator):
    front_end = sk.SubbandMFCC(n_bands=1, n_mels=40, n_mfcc=12)
    X, y = make_speakers(12, 8, duration=0.6, phrase=0)
    X = front_end.transform(X)
    scores = ScoreFusion([("only", estimator)]).fit(X[::2], y[::2]).decision_function(X[1::2])
    impostors = scores[y[1::2, None] != np.arange(12)]
    assert abs(impostors.mean()) < 0.7
    assert 0.6 < impostors.std() < 1.4


def test_score_fusion_learns_higher_weight_for_informative_estimator():
    rng, y = np.random.default_rng(0), np.repeat(np.arange(10), 6)
    X = np.c_[rng.normal(size=(10, 8))[y], np.zeros((60, 8))] + 0.5 * rng.normal(size=(60, 16))
    estimators = [
        (
            name,
            make_pipeline(
                FunctionTransformer(np.take, kw_args={"indices": columns, "axis": 1}), sk.EmbeddingVerifier()
            ),
        )
        for name, columns in [("speaker", range(8)), ("noise", range(8, 16))]
    ]
    weights = ScoreFusion(estimators, "learned").fit(X, y).weights_
    assert weights.sum() == pytest.approx(1)
    assert 0 <= weights[1] < 0.15


def test_score_fusion_sets_and_drops_estimators_by_name():
    X, y = make_frames()
    model = ScoreFusion([("a", CovarianceVerifier()), ("b", sk.VQVerifier())], [1, 3], mapping=False)
    model.set_params(a__shrinkage=0, b="drop").fit(X, y)
    assert list(model.named_estimators_) == ["a"]
    assert_array_equal(model.decision_function(X), clone(PAPER_VERIFIER).fit(X, y).decision_function(X))


@pytest.mark.parametrize(
    ("estimators", "message"),
    [
        ([], "pairs"),
        ([PAPER_VERIFIER], "pairs"),
        ([("a", PAPER_VERIFIER)] * 2, "must be unique"),
        ([("weights", PAPER_VERIFIER)], "parameter"),
    ],
)
def test_score_fusion_raises_on_invalid_estimators(estimators, message):
    with pytest.raises(ValueError, match=message):
        ScoreFusion(estimators).fit(*make_frames())


@pytest.mark.parametrize(("n_speakers", "n_utterances"), [(1, 4), (4, 1)])
def test_score_fusion_learning_requires_target_and_nontarget_trials(n_speakers, n_utterances):
    with pytest.raises(ValueError, match="Learning weights needs"):
        ScoreFusion([("a", PAPER_VERIFIER)], "learned").fit(*make_frames(n_speakers, n_utterances))
