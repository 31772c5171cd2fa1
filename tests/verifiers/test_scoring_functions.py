"""The public scoring functions, against direct implementations of their formulas."""

from itertools import pairwise, product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal, norm, zscore

import skspeaker as sk
from tests.support import make_frames, standardize_frames
from tests.verifiers.test_covariance import compute_equation_8
from tests.verifiers.test_dtw import STEP_PATTERNS, compute_reference_dtw, make_random_walks

UNIT_MATRIX = [[1.0]]
HMM_PARAMS = {"stay": [1], "weights": UNIT_MATRIX, "means": [UNIT_MATRIX], "variances": [UNIT_MATRIX]}


def make_covariances(count, size, seed=0):
    factors = np.random.default_rng(seed).normal(size=(count, size, 2 * size))
    return factors @ factors.mT / size


@pytest.mark.parametrize(("size", "scale"), [(1, 1), (5, 1e-12), (40, 1e12)])
def test_bhattacharyya_distance_is_scale_invariant(size, scale):
    A, B = make_covariances(3, size), make_covariances(130, size, seed=1)
    expected = [[compute_equation_8(a, b) for b in B] for a in A]
    assert_allclose(sk.bhattacharyya_distance(scale * A, scale * B), expected, atol=1e-9)


@pytest.mark.parametrize("pattern", STEP_PATTERNS)
@pytest.mark.parametrize("band", [None, 0.1])
def test_dtw_distance_is_accurate_with_large_offset(pattern, band):
    A, B = make_random_walks([2, 7, 30]), make_random_walks([3, 12, 25], seed=1)
    expected = [[compute_reference_dtw(a, b, pattern, band) for b in B] for a in A]
    A, B = ([frames.astype(float) + 1e5 for frames in part] for part in (A, B))
    assert_allclose(sk.dtw_distance(A, B, step_pattern=pattern, band=band), expected, rtol=1e-3)


@pytest.mark.parametrize("pattern", STEP_PATTERNS)
@pytest.mark.parametrize("band", [None, 0.1])
@pytest.mark.parametrize(("n", "m"), [(2, 2), (20, 31), (31, 9), (4, 30)])
def test_dtw_path_has_valid_steps_and_minimum_cost(pattern, band, n, m):
    a, b = make_random_walks([n, m])
    path = sk.dtw_path(a, b, step_pattern=pattern, band=band)
    assert_array_equal(path[[0, -1]], [[0, 0], [n - 1, m - 1]])
    steps = set(map(tuple, np.diff(path, axis=0).tolist()))
    if pattern == "symmetric":
        assert steps <= {(1, 0), (0, 1), (1, 1)}
    else:
        assert steps <= {(1, skip) for skip in range(1 + max(2, -(-(m - 1) // (n - 1))))}
    cost = ((a[path[:, 0]] - b[path[:, 1]]) ** 2).sum()
    length = n + m if pattern == "symmetric" else n
    assert cost / length == pytest.approx(compute_reference_dtw(a, b, pattern, band), rel=1e-4)


def test_dtw_path_accepts_single_frame():
    assert sk.dtw_path(UNIT_MATRIX, [[0], [1], [2]]).tolist() == [[0, 0], [0, 1], [0, 2]]
    assert sk.dtw_path([[0], [1], [2]], UNIT_MATRIX).tolist() == [[0, 0], [1, 0], [2, 0]]


def test_map_adapt_means_interpolates_data_and_prior():
    rng = np.random.default_rng(0)
    counts, data_means, prior = (
        rng.uniform(0, 9, (2, 4, 1)),
        rng.normal(size=(2, 4, 3)),
        rng.normal(size=(4, 3)),
    )
    alpha = counts / (counts + 5)
    adapted = sk.map_adapt_means(counts[..., 0], counts * data_means, prior, relevance=5)
    assert_allclose(adapted, alpha * data_means + (1 - alpha) * prior)


@pytest.mark.parametrize("n_frames", [1, 2, 6])
def test_hmm_log_likelihood_sums_over_every_path(n_frames):
    rng = np.random.default_rng(0)
    stay, weights = np.array([0.3, 0.8, 1]), rng.dirichlet([1, 1], 3)
    means, variances = 1e4 + rng.normal(size=(3, 2, 4)), rng.uniform(0.5, 2, (3, 2, 4))
    frames = 1e4 + rng.normal(size=(n_frames, 4))
    densities = norm.pdf(frames[:, None, None], means, np.sqrt(variances)).prod(axis=-1)
    emissions = (weights * densities).sum(axis=-1)
    transitions = np.diag(stay) + np.diag(1 - stay[:-1], 1)
    paths = [(0, *rest) for rest in product(range(3), repeat=n_frames - 1)]
    likelihood = sum(
        emissions[range(n_frames), path].prod()
        * np.prod([transitions[transition] for transition in pairwise(path)])
        for path in paths
    )
    actual = sk.hmm_log_likelihood(frames, stay, weights, means, variances)
    assert actual == pytest.approx(np.log(likelihood), rel=1e-5)


def test_hmm_verifier_matches_hmm_log_likelihood():
    X, y = make_frames(2)
    model = sk.HMMVerifier(3, 2).fit(X, y)
    frames = standardize_frames(model, X[0])
    *speakers, background = (
        sk.hmm_log_likelihood(frames, hmm.stay, *hmm.emissions) for hmm in [*model.hmms_, model.background_]
    )
    expected = (np.array(speakers) - background) / len(frames)
    assert_allclose(model.decision_function(X[:1])[0], expected, atol=1e-4)


def test_plda_score_matches_joint_likelihood_ratio():
    rng = np.random.default_rng(0)
    within, between = make_covariances(2, 3)
    X, enrolled = rng.normal(size=(4, 3)), [rng.normal(size=(count, 3)) for count in (1, 2, 5)]

    def compute_joint_logpdf(*vectors):
        n = len(vectors)
        covariance = np.kron(np.ones((n, n)), between) + np.kron(np.eye(n), within)
        return multivariate_normal(cov=covariance).logpdf(np.ravel(vectors))

    expected = [
        [
            compute_joint_logpdf(*embeddings, x) - compute_joint_logpdf(*embeddings) - compute_joint_logpdf(x)
            for embeddings in enrolled
        ]
        for x in X
    ]
    means = [embeddings.mean(axis=0) for embeddings in enrolled]
    assert_allclose(sk.plda_score(X, means, [1, 2, 5], within=within, between=between), expected)


def test_score_mapping_standardizes_impostor_scores():
    scores = np.random.default_rng(0).normal([[5], [-2]], [[3], [0.1]], size=(2, 50))
    means, scales = sk.score_mapping(scores)
    assert_allclose((scores - means[:, None]) / scales[:, None], zscore(scores, axis=1))
    assert_array_equal(sk.score_mapping([[4, 4]]), [[4], [1]])


def test_noise_and_snr_weights_accept_batches():
    noise = [[10, 20, 40], [-5, 1, 2]]
    assert_allclose(sk.noise_weights(noise), [[4 / 7, 2 / 7, 1 / 7], [0.4, 0.4, 0.2]])
    assert_allclose(sk.snr_weights([27, 27, 27], noise), [[0.6, 0.35, 0.05], [1 / 3] * 3])


@pytest.mark.parametrize("shape", [(3,), (4, 3)], ids=["shared", "per recording"])
def test_fuse_scores_matches_weighted_sum(shape):
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(size=(3, 4, 5)), rng.uniform(size=shape)
    means, scales = rng.normal(size=3), rng.uniform(1, 2, 3)
    by_band = scores.transpose(2, 1, 0)
    mapped = (by_band - means) / scales
    assert_allclose(sk.fuse_scores(scores, weights, means=means, scales=scales), (weights * mapped).sum(-1).T)
    assert_allclose(sk.fuse_scores(iter(scores), weights), (weights * by_band).sum(-1).T)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sk.bhattacharyya_distance(UNIT_MATRIX, [UNIT_MATRIX]), "A must have shape"),
        (lambda: sk.bhattacharyya_distance([UNIT_MATRIX], [np.eye(2)]), r"B must have shape \(n_b, 1, 1\)"),
        (
            lambda: sk.bhattacharyya_distance([UNIT_MATRIX], [[[0.0]]]),
            "B must be square and positive definite",
        ),
        (lambda: sk.bhattacharyya_distance([[[2, 0], [1, 2]]], [np.eye(2)]), "A must be symmetric"),
        (lambda: sk.dtw_distance([], [UNIT_MATRIX]), "at least one"),
        (lambda: sk.dtw_distance([[[1, 2]]], [UNIT_MATRIX]), r"recording must have shape \(n_frames, 1\)"),
        (lambda: sk.dtw_path([[np.nan]], UNIT_MATRIX), "finite"),
        (lambda: sk.dtw_path(np.empty((0, 1)), UNIT_MATRIX), "must have shape"),
        (lambda: sk.dtw_path(UNIT_MATRIX, UNIT_MATRIX, step_pattern="itakura"), "step_pattern"),
        (lambda: sk.map_adapt_means([1, 2], UNIT_MATRIX, UNIT_MATRIX, relevance=1), "counts must have shape"),
        (lambda: sk.map_adapt_means([1], UNIT_MATRIX, UNIT_MATRIX, relevance=0), "relevance"),
        (lambda: sk.map_adapt_means([-1], UNIT_MATRIX, UNIT_MATRIX, relevance=1), "negative"),
        (lambda: sk.hmm_log_likelihood([[1, 2]], **HMM_PARAMS), "frames must have shape"),
        (lambda: sk.hmm_log_likelihood(UNIT_MATRIX, **HMM_PARAMS | {"stay": [0.5]}), "last state"),
        (
            lambda: sk.hmm_log_likelihood(UNIT_MATRIX, **HMM_PARAMS | {"variances": [[[0]]]}),
            "must be positive",
        ),
        (
            lambda: sk.plda_score(UNIT_MATRIX, UNIT_MATRIX, [1, 1], within=UNIT_MATRIX, between=UNIT_MATRIX),
            "counts must have shape",
        ),
        (
            lambda: sk.plda_score(UNIT_MATRIX, UNIT_MATRIX, [-1], within=UNIT_MATRIX, between=UNIT_MATRIX),
            "negative",
        ),
        (
            lambda: sk.plda_score(UNIT_MATRIX, UNIT_MATRIX, [1], within=[[-1]], between=UNIT_MATRIX),
            "within .* positive definite",
        ),
        (lambda: sk.score_mapping([1, 2]), "n_bands, n_trials"),
        (lambda: sk.fuse_scores([UNIT_MATRIX], [1, 1]), "each of the 2 weights"),
        (lambda: sk.fuse_scores([UNIT_MATRIX] * 3, [1, 1]), "each of the 2 weights"),
        (lambda: sk.fuse_scores([[1], [2]], [1, 1]), "n_recordings, n_speakers"),
    ],
)
def test_scoring_functions_raise_on_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
