"""I-vectors, against a direct implementation on full supervectors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm
from sklearn.pipeline import make_pipeline

from skspeaker import EmbeddingVerifier, IVector
from skspeaker.features import BaumWelchStatistics, total_variability_e_step, total_variability_m_step
from tests.support import make_frames, standardize_frames

LOADINGS_SHAPE = (3, 4, 2)  # components, features, factors


def sample_statistics(n_recordings):
    """Return random loadings, and Baum-Welch statistics sampled from that model."""
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=LOADINGS_SHAPE)
    counts = rng.uniform(0.5, 5, size=(n_recordings, 3, 1))
    shifts = np.einsum("cfk,nk->ncf", loadings, rng.normal(size=(n_recordings, 2)))
    sums = counts * shifts + np.sqrt(counts) * rng.normal(size=shifts.shape)
    return loadings, BaumWelchStatistics(counts[..., 0], sums)


def iter_em_loadings(statistics, n_iter):
    """Yield the loadings after each iteration."""
    loadings = np.random.default_rng(1).normal(scale=0.1, size=LOADINGS_SHAPE)
    for _ in range(n_iter):
        loadings = total_variability_m_step(total_variability_e_step(statistics, loadings))
        yield loadings


def test_ivector_matches_direct_formula():
    X = make_frames(6, 4)[0]
    model = IVector(3, n_factors=4, unit_length=False).fit(X)
    ubm = model.ubm_
    T = (model.loadings_ * np.sqrt(ubm.variances)[..., None]).reshape(-1, 4)
    precision = np.diag(1 / ubm.variances.ravel())
    expected = []
    for frames in (standardize_frames(model, recording)[:, None] for recording in X):
        densities = norm.logpdf(frames, ubm.means, np.sqrt(ubm.variances)).sum(axis=2)
        posteriors = softmax(densities + np.log(ubm.weights), axis=1)
        N = np.diag(posteriors.sum(axis=0).repeat(5))
        F = (posteriors[..., None] * (frames - ubm.means)).sum(axis=0).ravel()
        expected.append(np.linalg.inv(np.eye(4) + T.T @ precision @ N @ T) @ T.T @ precision @ F)
    assert_allclose(model.transform(X), expected, atol=1e-3)
    normalized = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    assert_allclose(model.set_params(unit_length=True).transform(X), normalized, atol=1e-3)


def test_em_step_matches_loop_over_recordings():
    loadings, statistics = sample_statistics(300)  # more than one block
    T = loadings.reshape(-1, 2)
    cross, weighted, mean_second_moment = 0, 0, 0
    for counts, sums in zip(statistics.counts, statistics.sums, strict=True):
        covariance = np.linalg.inv(np.eye(2) + T.T @ np.diag(counts.repeat(4)) @ T)
        mean = covariance @ T.T @ sums.ravel()
        second_moment = covariance + np.outer(mean, mean)
        cross += np.multiply.outer(sums, mean)
        weighted += np.multiply.outer(counts, second_moment)
        mean_second_moment += second_moment / 300
    expected = cross @ np.linalg.inv(weighted) @ np.linalg.cholesky(mean_second_moment)
    actual = total_variability_m_step(total_variability_e_step(statistics, loadings))
    assert_allclose(actual, expected, rtol=1e-6)


def test_em_increases_likelihood():
    statistics = sample_statistics(30)[1]

    def log_likelihood(loadings):
        T, total = loadings.reshape(-1, 2), 0
        for counts, sums in zip(statistics.counts.repeat(4, axis=1), statistics.sums, strict=True):
            total += multivariate_normal.logpdf(sums.ravel() / counts, cov=T @ T.T + np.diag(1 / counts))
        return total

    assert np.all(np.diff([log_likelihood(loadings) for loadings in iter_em_loadings(statistics, 5)]) > 0)


def test_em_recovers_true_subspace():
    true_loadings, statistics = sample_statistics(2000)
    *_, estimated = iter_em_loadings(statistics, 10)
    assert subspace_angles(estimated.reshape(-1, 2), true_loadings.reshape(-1, 2)).max() < 0.05


def test_ivector_trains_on_background():
    X = make_frames(6, 4)[0]
    without_background = IVector(3, n_factors=4).fit(X, background=None)
    with_background = IVector(3, n_factors=4).fit(X[:4], background=X[4:])
    assert_array_equal(with_background.loadings_, without_background.loadings_)


def test_ivector_is_finite_when_overparameterized():
    X = make_frames(2, 1, lengths=(3, 4))[0]
    vectors = IVector().fit(X).transform(make_frames()[0])
    assert vectors.shape == (12, 50)
    assert np.isfinite(vectors).all()


def test_ivector_with_plda_identifies_speakers():
    (X, y), (X_test, y_test) = make_frames(10, 6), make_frames(10, 2, seed=1)
    model = make_pipeline(IVector(4, n_factors=10), EmbeddingVerifier("plda")).fit(X, y)
    assert np.mean(model.predict(X_test) == y_test) >= 0.9


@pytest.mark.parametrize("name", ["n_components", "n_factors", "n_iter"])
def test_ivector_raises_on_invalid_parameters(name):
    with pytest.raises(ValueError, match=name):
        IVector(**{name: 0}).fit(make_frames()[0])
