"""Compatibility with scikit-learn's DataFrame output, FeatureUnion, FrozenEstimator and fit parameters."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

import skspeaker as sk
from skspeaker.metrics import cllr
from tests.estimators import TRANSFORMERS, VERIFIERS, parametrize_cases

LIST_OUTPUT_CASES = {"mfcc", "lpcc", "degrade", "pca"}


@parametrize_cases([case for case in TRANSFORMERS if case.name not in LIST_OUTPUT_CASES])
def test_set_output_returns_data_frame(case):
    X, y = case.get_data()
    model = case.clone_estimator().set_output(transform="pandas").fit(X, y)
    data_frame = pickle.loads(pickle.dumps(model)).transform(X)
    assert isinstance(data_frame, pd.DataFrame)
    assert data_frame.columns.tolist() == model.get_feature_names_out().tolist()
    assert data_frame.columns.is_unique
    assert_array_equal(data_frame, case.clone_estimator().fit(X, y).transform(X))


def test_feature_union_names_output_columns(synthetic_corpus):
    X, y = pd.Series(synthetic_corpus[0][:12], index=range(100, 112)), synthetic_corpus[1][:12]
    union = make_union(
        make_pipeline(
            sk.Degrade("pink", apply="both"), sk.SubbandMFCC(), sk.SubbandPCA(1), sk.TimeSegments(1)
        ),
        make_pipeline(sk.LPCC(n_cepstra=1), sk.TimeSegments(1), sk.NuisanceWhitening(1)),
    )
    expected = union.fit_transform(X, y)
    data_frame = union.set_output(transform="pandas").fit_transform(X, y)
    names = [
        f"pipeline-{branch}__timesegments{n}" for branch, width in [(1, 4), (2, 3)] for n in range(width)
    ]
    assert data_frame.columns.tolist() == union.get_feature_names_out().tolist() == names
    assert_array_equal(data_frame, expected)


def test_pandas_output_config_does_not_change_scores(synthetic_corpus):
    X, y = synthetic_corpus[0][:12], synthetic_corpus[1][:12]
    embedding_pipeline = make_pipeline(
        sk.SubbandMFCC(), sk.Supervector(2), sk.NuisanceWhitening(2), sk.EmbeddingVerifier()
    )
    svm_pipeline = make_pipeline(sk.SubbandMFCC(), sk.SVMVerifier(vector=sk.TimeSegments(2)))
    for model in [
        embedding_pipeline,
        sk.as_verifier(embedding_pipeline),
        svm_pipeline,
        make_pipeline(sk.VoiceEmbedding(), embedding_pipeline[-1]),
    ]:
        expected = model.fit(X, y).decision_function(X[:2])
        with config_context(transform_output="pandas"):
            assert_allclose(model.fit(X, y).decision_function(X[:2]), expected, atol=1e-4)


@parametrize_cases(TRANSFORMERS)
def test_frozen_transformer_output_is_unchanged(case):
    model, (X, y) = case.get_fitted(), case.get_data()
    frozen = copy.deepcopy(FrozenEstimator(model))
    assert isinstance(frozen, FrozenEstimator)
    assert_array_equal(
        case.compute_output(frozen.fit(X[:2], y[:2]), X[:2]), case.compute_output(model, X[:2])
    )


@parametrize_cases(
    [case for case in VERIFIERS if case.name in {"gmm", "bands", "plda", "fused-pipelines", "default"}]
)
def test_frozen_verifier_retains_shared_parameters(case):
    model, (X, _) = case.get_fitted(), case.get_data()
    frozen = FrozenEstimator(model)
    assert_array_equal(sk.as_verifier(frozen).decision_function(X[:2]), model.decision_function(X[:2]))
    enrolled_scores = copy.copy(model).enroll(X[4:7], "zz").decision_function(X[:2])[:, -1:]
    refitted = pickle.loads(pickle.dumps(sk.as_verifier(frozen).fit(X[4:7], ["zz"] * 3)))
    assert_allclose(refitted.decision_function(X[:2]), enrolled_scores, atol=1e-4)
    assert "zz" not in model.classes_


def test_meta_estimators_support_frozen_steps(synthetic_corpus, synthetic_features):
    (X, y), (features, _) = synthetic_corpus, synthetic_features
    trained = make_pipeline(sk.SubbandMFCC(), sk.Supervector(2)).fit(X[18:])
    vectors = trained.transform(X[:18])
    expected = sk.EmbeddingVerifier().fit(vectors, y[:18]).decision_function(vectors[:2])
    for steps in [[FrozenEstimator(trained)], [FrozenEstimator(step) for step in trained]]:
        model = sk.as_verifier(make_pipeline(*steps, sk.EmbeddingVerifier())).fit(X[:18], y[:18])
        assert_allclose(pickle.loads(pickle.dumps(model)).decision_function(X[:2]), expected, atol=1e-4)

    svm = sk.SVMVerifier(vector=FrozenEstimator(trained[-1])).fit(features[:18], y[:18])
    assert_allclose(svm.mean_, vectors.mean(axis=0), atol=1e-4)
    gmm = sk.GMMVerifier(4).fit(features[18:], y[18:])
    fusion = sk.ScoreFusion([("gmm", FrozenEstimator(gmm))]).fit(features[:18], y[:18])
    unfused_scores = copy.copy(gmm).enroll(features[:18], y[:18]).decision_function(features[:4])[:, :3]
    assert np.corrcoef(fusion.decision_function(features[:4]).ravel(), unfused_scores.ravel())[0, 1] > 0.9999


def test_score_samples_propagates_through_wrappers(synthetic_corpus):
    X, _ = synthetic_corpus
    model = sk.SpeakerVerifier().fit(X[:5] + X[6:11], [0] * 5 + [1] * 5)
    X_test, y_test = [X[5], X[11]], [0, 1]
    llrs = model.score_samples(X_test).ravel()
    pipeline = make_pipeline(FunctionTransformer(), model)
    for wrapped in [
        pipeline,
        sk.as_verifier(pipeline),
        FrozenEstimator(pipeline),
        sk.as_verifier(FrozenEstimator(model)),
    ]:
        trials = sk.cross_val_trials(wrapped, X_test, y_test, cv="prefit")
        assert_allclose(trials.llr, llrs, atol=1e-4)
        assert_array_equal(trials.is_accepted, model.decision_function(X_test).ravel() > 0)
        assert sk.make_trial_scorer(cllr)(wrapped, X_test, y_test) == pytest.approx(
            -cllr([1, 0, 0, 1], llrs), 1e-3
        )
    assert not hasattr(sk.as_verifier(make_pipeline(sk.SubbandMFCC(), sk.GMMVerifier())), "score_samples")


@pytest.fixture
def background_sizes(monkeypatch):
    """The number of background recordings in each fit of a CovarianceVerifier."""
    sizes, fit_shared = [], sk.CovarianceVerifier.fit_shared

    def spy(self, takes):
        sizes.append(len(takes.background))
        return fit_shared(self, takes)

    monkeypatch.setattr(sk.CovarianceVerifier, "fit_shared", spy)
    return sizes


@pytest.mark.parametrize("routing", [False, True])
def test_background_is_not_split_by_cross_validation(synthetic_features, background_sizes, routing):
    features, y = synthetic_features
    X, y, X_background = features[:18], y[:18], features[18:]
    search = GridSearchCV(sk.CovarianceVerifier(), {"shrinkage": [0.1]}, cv=2, error_score="raise")
    with config_context(enable_metadata_routing=routing):
        cross_val_score(
            sk.CovarianceVerifier(), X, y, cv=2, params={"background": sk.Background(X_background)}
        )
        search.fit(X, y, background=sk.Background(X_background))
    assert background_sizes == [18] * 5


def test_cross_val_trials_does_not_split_background_list(synthetic_features, background_sizes):
    features, y = synthetic_features
    search = GridSearchCV(sk.CovarianceVerifier(), {"shrinkage": [0.1]}, cv=2, error_score="raise")
    split = np.arange(0, 24, 2), np.arange(1, 24, 2)
    sk.cross_val_trials(search, features[:24], y[:24], cv=[split], params={"background": features[24:]})
    assert background_sizes == [12] * 3


def test_vectorizer_accepts_background(synthetic_features):
    X, X_background = synthetic_features[0][:6], synthetic_features[0][6:]
    wrapped = sk.TimeSegments().fit(X, background=sk.Background(X_background))
    assert_array_equal(wrapped.mean_, sk.TimeSegments().fit(X + X_background).mean_)
