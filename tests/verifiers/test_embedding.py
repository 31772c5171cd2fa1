import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize

from skspeaker import EmbeddingVerifier, UnusableRecording


def make_embeddings(counts, n_features=4):
    rng, y = np.random.default_rng(0), np.repeat(np.arange(len(counts)), counts)
    within = rng.normal(size=(len(y), n_features)) @ np.tri(n_features)
    return 3 + 2 * rng.normal(size=(len(counts), n_features))[y] + within, y


def test_cosine_scores_against_mean_normalized_embedding():
    X, y = make_embeddings([1, 2, 5])
    centroids = [normalize(X[y == speaker]).mean(axis=0) for speaker in range(3)]
    for data in [X, X.tolist(), pd.DataFrame(X)]:
        scores = EmbeddingVerifier("cosine").fit(data, y).decision_function(data)
        assert_allclose(scores, cosine_similarity(X, centroids), atol=1e-6)


@pytest.mark.parametrize(("n_features", "shrinkage"), [(4, 0), (7, 0), (4, 0.01), (4, 1), (30, 0.3)])
def test_plda_matches_two_covariance_likelihood_ratio(n_features, shrinkage):
    X, y = make_embeddings([1, 2, 3, 4, 3, 2], n_features)
    means, counts = np.array([X[y == speaker].mean(axis=0) for speaker in range(6)]), np.bincount(y)[y]
    residuals = (X - means[y])[1:] * np.sqrt(counts[1:] / (counts[1:] - 1))[:, None]
    within, between = (
        (1 - shrinkage) * covariance + shrinkage * np.trace(covariance) / n_features * np.eye(n_features)
        for covariance in (residuals.T @ residuals / len(residuals), np.cov(means.T, bias=True))
    )

    def compute_joint_logpdf(*vectors):
        n = len(vectors)
        covariance = np.kron(np.ones((n, n)), between) + np.kron(np.eye(n), within)
        return multivariate_normal(cov=covariance).logpdf((vectors - means.mean(axis=0)).ravel())

    X_test = X[::5] + 0.5
    expected = [
        [
            compute_joint_logpdf(*X[y == s], test)
            - compute_joint_logpdf(*X[y == s])
            - compute_joint_logpdf(test)
            for s in range(6)
        ]
        for test in X_test
    ]
    model = EmbeddingVerifier("plda", shrinkage=shrinkage).fit(X, y)
    assert_allclose(model.decision_function(X_test), expected, rtol=1e-4, atol=1e-3)


def test_plda_without_shrinkage_is_invariant_to_feature_scales():
    X, y = make_embeddings([4] * 8)
    scores, scaled_scores = (
        EmbeddingVerifier("plda", shrinkage=0).fit(data, y).decision_function(data)
        for data in (X, X * [1e-4, 1, 10, 1e3])
    )
    assert_allclose(scaled_scores, scores, rtol=1e-4, atol=1e-3)


def test_plda_without_shrinkage_raises_for_singular_within_covariance():
    X, y = make_embeddings([4] * 8)
    for data, labels, rank in [
        (*make_embeddings([2, 2, 2], 30), "3 of 30"),
        (np.c_[X, X[:, 0] + X[:, 1]], y, "4 of 5"),
        (np.c_[X, np.full(len(X), 0.1)], y, "4 of 5"),
    ]:
        with pytest.raises(ValueError, match=f"shrinkage=0 .*rank {rank}"):
            EmbeddingVerifier("plda", shrinkage=0).fit(data, labels)


@pytest.mark.parametrize("counts", [[5], [1, 1, 1]])
def test_plda_requires_within_and_between_speaker_variation(counts):
    with pytest.raises(ValueError, match="PLDA needs"):
        EmbeddingVerifier("plda").fit(*make_embeddings(counts))


def test_cosine_score_of_zero_embedding_is_zero():
    assert EmbeddingVerifier("cosine").fit(*make_embeddings([2, 2])).decision_function(
        np.zeros((1, 4))
    ).tolist() == [[0, 0]]


def test_embedding_verifier_raises_on_invalid_embeddings():
    model, X = EmbeddingVerifier().fit(*make_embeddings([2, 2])), np.ones((400, 4))
    with pytest.raises(ValueError, match=r"3 features; expected n_features_in_=4"):
        model.decision_function(X[:, :3])
    for invalid_input in [["a.wav"], [np.ones((9, 4))], [np.ones(4), np.ones(5)]]:
        with pytest.raises(ValueError, match="one embedding per recording"):
            model.decision_function(invalid_input)
    X[300, 1] = np.inf
    with pytest.raises(UnusableRecording, match=r"Recording 300 .*not finite"):
        model.decision_function(X)
