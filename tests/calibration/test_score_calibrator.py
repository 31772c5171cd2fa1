import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import logit
from sklearn.utils.estimator_checks import check_estimator

from skspeaker import ScoreCalibrator
from skspeaker.metrics import cllr
from tests.support import get_pickled_names

TARGET_MEANS, COVARIANCE = np.array([2.0, 30.0]), np.array([[1.0, 4.0], [4.0, 400.0]])


def make_trials(n_targets=300, n_nontargets=1500, seed=0):
    """Return two systems' Gaussian scores, with equal covariances in both classes, and the labels."""
    is_target = np.arange(n_targets + n_nontargets) < n_targets
    noise = np.random.default_rng(seed).multivariate_normal([0, 0], COVARIANCE, len(is_target))
    return noise + np.outer(is_target, TARGET_MEANS), is_target


@pytest.mark.parametrize("p_target", [0.5, 0.2])
def test_score_calibrator_passes_sklearn_checks(p_target):
    check_estimator(ScoreCalibrator(p_target), on_skip=None)


@pytest.mark.parametrize("p_target", [0.5, 0.01])
@pytest.mark.parametrize(("alpha", "tolerance"), [(0, 1e-4), (1e-6, 2e-3)])
def test_fit_minimizes_prior_weighted_cross_entropy(p_target, alpha, tolerance):
    X, is_target = make_trials()

    def compute_cost(parameters):
        log_odds = X @ parameters[:2] + parameters[2] + logit(p_target)
        miss_cost, false_accept_cost = np.logaddexp(0, -log_odds), np.logaddexp(0, log_odds)
        return p_target * miss_cost[is_target].mean() + (1 - p_target) * false_accept_cost[~is_target].mean()

    *weights, offset = minimize(compute_cost, np.zeros(3), jac="3-point", tol=1e-10).x
    llrs = ScoreCalibrator(p_target, alpha=alpha).fit(X, is_target).decision_function(X)
    assert_allclose(llrs, X @ weights + offset, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("n_targets", "p_target"), [(20000, 0.5), (5000, 0.5), (20000, 0.05)])
def test_fit_recovers_gaussian_llr_at_any_class_ratio_and_prior(n_targets, p_target):
    calibrator = ScoreCalibrator(p_target).fit(*make_trials(n_targets, 40000))
    weights = np.linalg.solve(COVARIANCE, TARGET_MEANS)
    assert_allclose(calibrator.coef_[0], weights, rtol=0.05)
    assert_allclose(calibrator.intercept_, -weights @ TARGET_MEANS / 2, rtol=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_llrs_are_invariant_to_affine_maps_and_constant_columns(seed):
    (X, is_target), rng = make_trials(seed=seed), np.random.default_rng(seed)
    unit_norms = 1 + 1e-7 * rng.normal(size=len(X))
    mapped = np.c_[(X + rng.normal(0, 50, 2)) * 10 ** rng.uniform(-6, 6, 2), unit_norms, np.zeros(len(X))]
    expected = ScoreCalibrator().fit(X, is_target).decision_function(X)
    assert_allclose(ScoreCalibrator().fit(mapped, is_target).decision_function(mapped), expected, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_fit_handles_separable_duplicate_and_uninformative_columns():
    X, is_target = make_trials()
    separable = X[:, [0, 0]] + 10 * is_target[:, None]
    llrs = ScoreCalibrator().fit(separable, is_target).decision_function(separable)
    assert cllr(is_target, llrs) < 0.001
    assert abs(llrs).max() < 100
    assert ScoreCalibrator(0.1).fit(np.ones_like(X), is_target).decision_function(X[:1]) == [0]


def test_failed_fit_raises_and_preserves_calibration():
    X, is_target = make_trials()
    frame = pd.DataFrame(X, columns=["plda", "cosine"])
    calibrator = ScoreCalibrator().fit(frame, np.where(is_target, "target", "nontarget"))
    expected = calibrator.decision_function(frame)
    for arguments, message in [
        ((X[:, :1], np.ones(len(X), bool)), "only one class.*True"),
        ((X[:, :1], is_target, is_target), "only one class"),
        ((X[:, :1], np.arange(len(X)) % 3), "y is multiclass"),
        ((X[:, :1], is_target, -np.ones(len(X))), "sample_weight must be"),
        ((X[:, 0], is_target), "Expected 2D array"),
    ]:
        with pytest.raises(ValueError, match=message):
            calibrator.fit(*arguments)
    assert_array_equal(pickle.loads(pickle.dumps(calibrator)).decision_function(frame), expected)
    assert_array_equal(calibrator.predict(frame) == "target", expected > 0)
    assert get_pickled_names(calibrator) == {"skspeaker._estimator._restore"}
    with pytest.raises(ValueError, match=r"p_target must be a number in \(0, 1\); got 1"):
        ScoreCalibrator(1).fit(X, is_target)
