import math
import tracemalloc
from functools import cache

import numpy as np
import pytest
from dtaidistance import dtw_ndim
from numpy.testing import assert_allclose

from skspeaker import DTWVerifier
from tests.support import make_frames

STEP_PATTERNS = ["symmetric", "asymmetric"]


def compute_reference_dtw(test, template, pattern, band=None, W=None):
    """Eq. 1-2 of Choi, Lee and Chung, or their symmetric form, divided by the length."""
    n, m = len(test), len(template)
    slope = (m - 1) / (n - 1)
    steps = [(1, 0), (0, 1), (1, 1)]
    if pattern == "asymmetric":
        steps = [(1, skip) for skip in range(max(2, math.ceil(slope)) + 1)]

    @cache
    def compute_cumulative_cost(i, j):
        if min(i, j) < 0 or (band is not None and abs(j - i * slope) > max(band * m, slope, 1) + 1e-6):
            return math.inf
        difference = test[i].astype(float) - template[j]
        cost = difference @ (difference if W is None else W @ difference)
        return cost + (0 if i == j == 0 else min(compute_cumulative_cost(i - a, j - b) for a, b in steps))

    return compute_cumulative_cost(n - 1, m - 1) / (n + m if pattern == "symmetric" else n)


def make_random_walks(lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(length, 3)).cumsum(axis=0).astype(np.float32) for length in lengths]


@pytest.mark.parametrize("pattern", STEP_PATTERNS)
@pytest.mark.parametrize("band", [None, 0, 0.2])
@pytest.mark.parametrize(
    "lengths", [[2, 3, 5, 9, 17, 24, 33, 70], [6, 7, 8, 9, 10] * 8], ids=["unequal", "40 templates"]
)
def test_dtw_verifier_matches_reference_recursion(pattern, band, lengths):
    templates, X_test = make_random_walks(lengths), make_random_walks([2, 4, 11, 40], seed=1)
    model = DTWVerifier("euclidean", step_pattern=pattern, band=band).fit(templates, range(len(lengths)))
    expected = np.array(
        [[compute_reference_dtw(test, template, pattern, band) for template in templates] for test in X_test]
    )
    assert np.isfinite(expected).all()
    assert_allclose(-model.decision_function(X_test), expected, rtol=1e-3)


@pytest.mark.parametrize("pattern", STEP_PATTERNS)
@pytest.mark.parametrize(("aggregate", "combine"), [("mean", np.mean), ("best", np.min)])
def test_dtw_verifier_aggregates_mahalanobis_distances(pattern, aggregate, combine):
    (X, y), [test] = make_frames(2, 3, lengths=(8, 15)), make_frames(1, 1, seed=1)[0]
    W = np.linalg.inv(np.cov(np.concatenate(X).T, bias=True))
    distances = np.reshape([compute_reference_dtw(test, template, pattern, W=W) for template in X], (2, 3))
    model = DTWVerifier("mahalanobis", step_pattern=pattern, band=None, aggregate=aggregate).fit(X, y)
    assert_allclose(-model.decision_function([test])[0], combine(distances, axis=1), rtol=1e-3)


def test_dtw_verifier_matches_dtaidistance_on_long_recordings():
    templates, X_test = make_random_walks([150, 200, 290, 900]), make_random_walks([100, 700, 333], seed=1)
    expected = [
        [
            dtw_ndim.distance_fast(a.astype(float), b.astype(float), use_pruning=False) ** 2
            / (len(a) + len(b))
            for b in templates
        ]
        for a in X_test
    ]
    model = DTWVerifier("euclidean", step_pattern="symmetric", band=None).fit(templates, range(4))
    assert_allclose(-model.decision_function(X_test), expected, rtol=1e-3)


@pytest.mark.parametrize("pattern", STEP_PATTERNS)
@pytest.mark.parametrize("band", [None, 0.1])
def test_dtw_verifier_memory_is_linear_in_length(pattern, band):
    template, test = make_random_walks([5000, 5000])
    model = DTWVerifier(step_pattern=pattern, band=band).fit([template], [0])
    model.decision_function([test[:10]])  # compile before measuring memory
    tracemalloc.start()
    try:
        scores = model.decision_function([test])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert -1e6 < scores.item() < 0
    assert peak < 10e6  # the full cost matrix would take 100 MB


@pytest.mark.parametrize(
    ("name", "value"), [("metric", "cosine"), ("step_pattern", "itakura"), ("band", 10), ("aggregate", "max")]
)
def test_dtw_verifier_raises_on_invalid_parameters(name, value):
    with pytest.raises(ValueError, match=name):
        DTWVerifier(**{name: value}).fit(*make_frames())
