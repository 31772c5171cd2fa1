import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.mixture import GaussianMixture

from skspeaker import GMMVerifier, SubbandMFCC, Supervector
from tests.support import make_frames, select_by_mask, standardize_frames


def make_sklearn_mixture(mixture):
    model = GaussianMixture(len(mixture.weights), covariance_type="diag")
    model.weights_, model.means_, model.covariances_ = mixture
    model.precisions_cholesky_ = mixture.variances**-0.5
    return model


def adapt_means(ubm, frames, relevance):
    posteriors = make_sklearn_mixture(ubm).predict_proba(frames)
    counts = posteriors.sum(axis=0)[:, None]
    return ubm._replace(means=(posteriors.T @ frames + relevance * ubm.means) / (counts + relevance))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_gmm_em_steps_match_sklearn():
    X, y = make_frames(lengths=(100, 150))
    initial, trained = (GMMVerifier(4, adaptation="map", max_iter=count, tol=0).fit(X, y) for count in (1, 4))
    weights, means, variances = initial.ubm_
    expected = GaussianMixture(
        4,
        covariance_type="diag",
        max_iter=3,
        tol=0,
        reg_covar=0,
        weights_init=weights,
        means_init=means,
        precisions_init=1 / variances,
    ).fit(standardize_frames(initial, np.concatenate(X)))
    assert trained.n_iter_ == 4
    for actual, reference in zip(
        trained.ubm_, [expected.weights_, expected.means_, expected.covariances_], strict=True
    ):
        assert_allclose(actual, reference, atol=1e-3)


def test_gmm_em_stops_at_tol():
    assert GMMVerifier(4, adaptation="map", max_iter=500, tol=1e-2).fit(*make_frames()).n_iter_ < 50


@pytest.mark.parametrize(("n_speakers", "n_best"), [(3, None), (70, None), (3, 100)])
def test_gmm_map_scores_match_sklearn(n_speakers, n_best):
    X, y = make_frames(n_speakers, 2)
    X_test = [*make_frames(2, 1, lengths=(600, 700), seed=1)[0], X[0][:1], X[0][:64], X[0] + 20]
    model = GMMVerifier(6, adaptation="map", relevance=5, n_best=n_best).fit(X, y)
    expected = []
    for speaker, mixture in enumerate(model.mixtures_):
        expected_mixture = adapt_means(
            model.ubm_, standardize_frames(model, np.concatenate(select_by_mask(X, y == speaker))), 5
        )
        assert_allclose(mixture.means, expected_mixture.means, atol=2e-3)
        frames = [standardize_frames(model, test) for test in X_test]
        expected.append(
            [
                make_sklearn_mixture(mixture).score(x) - make_sklearn_mixture(model.ubm_).score(x)
                for x in frames
            ]
        )
    assert_allclose(model.decision_function(X_test), np.transpose(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("n_best", [1, 3])
def test_gmm_scores_only_top_n_best_gaussians(n_best):
    X, y = make_frames()
    model = GMMVerifier(8, adaptation="map", n_best=n_best).fit(X, y)
    frames = standardize_frames(model, X[0])[:, None]
    ubm, *speakers = (
        np.log(weights) + norm.logpdf(frames, means, variances**0.5).sum(axis=2)
        for weights, means, variances in [model.ubm_, *model.mixtures_]
    )
    is_best = ubm >= np.sort(ubm)[:, [-n_best]]
    expected = [np.mean(logsumexp(speaker, 1, is_best) - logsumexp(ubm, 1, is_best)) for speaker in speakers]
    assert_allclose(model.decision_function(X[:1])[0], expected, atol=1e-4)


def test_gmm_without_adaptation_scores_unscaled_log_likelihood():
    X, y = make_frames(lengths=(100, 300))
    model = GMMVerifier(3, adaptation=None).fit(X, y)
    unscaled = [
        mixture._replace(
            means=mixture.means * model.scale_ + model.mean_, variances=mixture.variances * model.scale_**2
        )
        for mixture in model.mixtures_
    ]
    expected = [
        [make_sklearn_mixture(mixture).score(frames.astype(float)) for mixture in unscaled] for frames in X
    ]
    assert_allclose(model.decision_function(X), expected, rtol=1e-4)


def test_supervector_matches_scaled_map_mean_offsets():
    X = make_frames()[0]
    model = Supervector(4, temperature=2, relevance=3).fit(X)
    weights, means, variances = model.ubm_

    def compute_posteriors(frames):
        densities = scipy.stats.norm.logpdf(frames[:, None], means, np.sqrt(variances)).sum(axis=2)
        return scipy.special.softmax((densities + np.log(weights)) / 2, axis=1)

    all_frames, frames = standardize_frames(model, np.concatenate(X)), standardize_frames(model, X[0])
    for k, shift in enumerate(model.transform(X)[0].reshape(4, -1)):
        center = np.average(all_frames, axis=0, weights=compute_posteriors(all_frames)[:, k])
        variance = np.average(
            (all_frames - center) ** 2, axis=0, weights=compute_posteriors(all_frames)[:, k]
        )
        posteriors = compute_posteriors(frames)[:, k]
        assert_allclose(
            shift, posteriors @ (frames - center) / (posteriors.sum() + 3) / np.sqrt(variance), atol=1e-3
        )


@pytest.mark.parametrize("adaptation", ["map", None])
def test_gmm_accepts_more_gaussians_than_frames(adaptation):
    X, y = make_frames(2, 1, lengths=(5, 9))
    assert GMMVerifier(64, adaptation=adaptation).fit(X, y).predict(X).tolist() == [0, 1]


def test_gmm_parameter_count_matches_table_3(synthetic_corpus):
    X = SubbandMFCC(n_bands=1, n_mfcc=12, deltas=False, energy=False).transform(synthetic_corpus[0])
    assert (
        sum(part.size for part in GMMVerifier(17, adaptation=None).fit(X, synthetic_corpus[1]).mixtures_[0])
        == 425
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [("n_components", 0), ("adaptation", "mllr"), ("relevance", 0), ("n_best", 0), ("tol", -1)],
)
def test_gmm_raises_on_invalid_parameters(name, value):
    with pytest.raises(ValueError, match=name):
        GMMVerifier(**{name: value}).fit(*make_frames())


def test_gmm_mixtures_are_empty_after_removing_all_speakers():
    assert GMMVerifier(2).fit(*make_frames(2)).remove(0).remove(1).mixtures_ == []


def test_supervector_is_float32_with_float64_relevance():
    assert Supervector(2, relevance=np.float64(4)).fit_transform(make_frames()[0]).dtype == np.float32
