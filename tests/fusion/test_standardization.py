import numpy as np
import scipy.stats
from numpy.testing import assert_allclose

from skspeaker.fusion import standardize_scores


def test_standardize_scores_matches_scipy():
    rng = np.random.default_rng(0)
    scores, cohort_scores = rng.normal(size=(4, 3)), rng.normal(2, 5, size=(4, 30))
    mean, variance = cohort_scores.mean(axis=1, keepdims=True), cohort_scores.var(axis=1, keepdims=True)
    expected = scipy.stats.zmap(scores, cohort_scores, axis=1)
    assert_allclose(standardize_scores(scores, mean, variance), expected)


def test_standardize_scores_bounds_denominator_and_preserves_float32():
    scores, mean, variance = np.float32([[11, 11], [1, 1], [0, 16]])
    z_scores = standardize_scores(scores, mean, variance, min_std=np.float64(3))
    assert z_scores.dtype == np.float32
    assert_allclose(z_scores, [10 / 3, 2])
