import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy.stats import norm
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import log_loss, roc_curve
from sklearn.utils.class_weight import compute_sample_weight

from skspeaker.metrics import (
    cllr,
    confidence_interval,
    detection_cost,
    equal_error_rate,
    error_rates,
    min_cllr,
    min_detection_cost,
    miss_rate_at,
    paired_confidence_interval,
)
from skspeaker.metrics._bootstrap import ResampleBatch, SpeakerBootstrap

METRICS = [equal_error_rate, miss_rate_at, min_detection_cost, detection_cost, cllr, min_cllr]


def iter_random_trials(n_cases=60):
    """Yield small trial sets: from all tied to all distinct, and from reversed to separable."""
    rng = np.random.default_rng(0)
    for _ in range(n_cases):
        y = np.append([True, False], rng.random(rng.integers(60)) < rng.random())
        yield y, np.round(rng.normal(y * rng.uniform(-3, 5)) / 2, rng.choice([-1, 0, 1, 9]))


def compute_roc_rates(y, scores, sample_weight=None):
    false_accept_rates, true_accept_rates, _ = roc_curve(
        y, scores, sample_weight=sample_weight, drop_intermediate=False
    )
    return 1 - true_accept_rates[::-1], false_accept_rates[::-1]


def compute_roc_eer(y, scores, sample_weight=None):
    miss_rates, false_accept_rates = compute_roc_rates(y, scores, sample_weight)
    return np.interp(0, miss_rates - false_accept_rates, miss_rates)


@pytest.mark.parametrize(
    ("targets", "impostors", "expected"),
    [
        ([2, 3], [0, 1], 0),
        ([0, 1], [2, 3], 1),
        ([5], [5, 5, 5], 0.5),
        ([1, 3, 4], [0, 2], 1 / 3),
        ([1, 2], [0, 1], 0.25),
        ([np.inf, 1], [-np.inf, np.inf], 0.5),
    ],
)
def test_equal_error_rate_matches_worked_examples(targets, impostors, expected):
    y = [1] * len(targets) + [0] * len(impostors)
    assert equal_error_rate(y, targets + impostors) == approx(expected)


def test_equal_error_rate_matches_roc_curve():
    rng = np.random.default_rng(0)
    for y, scores in iter_random_trials():
        weights = np.append([1, 2], rng.integers(4, size=len(y) - 2)) / 7
        assert equal_error_rate(y, scores) == approx(compute_roc_eer(y, scores))
        assert equal_error_rate(y, scores, sample_weight=weights) == approx(
            compute_roc_eer(y, scores, weights)
        )


def test_error_rates_match_counts_at_each_threshold():
    for y, scores in iter_random_trials():
        thresholds, miss_rates, false_accept_rates = error_rates(y, scores)
        assert_allclose([miss_rates, false_accept_rates], compute_roc_rates(y, scores), atol=1e-12)
        assert_allclose(miss_rates, (scores[y] < thresholds[:, None]).mean(axis=1))


@pytest.mark.parametrize("rate", [0, 0.1, 0.5, 1])
def test_miss_rate_at_returns_lowest_frr_within_far(rate):
    for y, scores in iter_random_trials():
        miss_rates, false_accept_rates = compute_roc_rates(y, scores)
        assert miss_rate_at(y, scores, false_accept_rate=rate) == approx(
            miss_rates[false_accept_rates <= rate].min()
        )


def test_miss_rate_at_includes_exact_far_boundary():
    assert miss_rate_at([1] + [0] * 100, [98.5, *range(100)], false_accept_rate=0.01) == 0


@pytest.mark.parametrize(
    ("prior", "cost_miss", "cost_false_accept"), [(0.01, 1, 1), (0.01, 10, 1), (0.9, 1, 2)]
)
def test_detection_costs_match_definition(prior, cost_miss, cost_false_accept):
    options = {"p_target": prior, "cost_miss": cost_miss, "cost_false_accept": cost_false_accept}
    a, b = prior * cost_miss, (1 - prior) * cost_false_accept
    for y, scores in iter_random_trials():
        llrs = 4 * scores
        costs = [
            (a * np.mean(llrs[y] < threshold) + b * np.mean(llrs[~y] >= threshold)) / min(a, b)
            for threshold in [np.log(b / a), *llrs, np.inf]
        ]
        assert detection_cost(y, llrs, **options) == approx(costs[0])
        assert min_detection_cost(y, llrs, **options) == approx(min(costs))


def test_cllr_equals_balanced_log_loss_in_bits():
    for y, scores in iter_random_trials(30):
        weights = compute_sample_weight("balanced", y)
        isotonic_posteriors = IsotonicRegression().fit_transform(scores, y, sample_weight=weights)
        for metric, posteriors in (cllr, 1 / (1 + np.exp(-scores))), (min_cllr, isotonic_posteriors):
            expected = log_loss(y, posteriors, sample_weight=weights) / np.log(2)
            assert metric(y, scores) == approx(expected, abs=1e-9)


def test_cllr_is_stable_for_extreme_llrs():
    assert cllr([1, 0], [np.inf, -1e4]) == 0
    assert cllr([1, 0], [-1e4, -1e4]) == approx(5e3 / np.log(2))


def test_metrics_match_theory_for_calibrated_gaussian_llrs():
    y = np.arange(200_000) % 2 == 0
    llrs = np.random.default_rng(0).normal(np.where(y, 2, -2), 2)
    assert equal_error_rate(y, llrs) == approx(norm.cdf(-1), abs=0.003)
    assert detection_cost(y, llrs, p_target=0.5) == approx(2 * norm.cdf(-1), abs=0.006)
    assert 0 < cllr(y, llrs) - min_cllr(y, llrs) < 0.002


@pytest.mark.parametrize("metric", METRICS)
def test_metrics_accept_array_likes_and_do_not_mutate_input(metric):
    y, scores = np.array([1, 0, 1, 0, 0, 1]), np.array([5.0, 3, 2, 2, -1, 7])
    expected = metric(y, scores)
    assert_array_equal(scores, [5, 3, 2, 2, -1, 7])
    assert metric(pd.Series(y == 1, index=range(6, 0, -1)), pd.Series(scores.astype(int))) == expected
    assert metric(y.reshape(2, 3), scores.reshape(2, 3).astype(np.float32)) == expected


@pytest.mark.parametrize("metric", [*METRICS, error_rates])
@pytest.mark.parametrize(
    ("y", "scores", "message"),
    [
        ([], [], "no target"),
        ([0, 0], [1, 2], "no target"),
        ([1, 1], [1, 2], "no impostor"),
        ([1, 0], [1, np.nan], "NaN for trial 1"),
        ([1, 0], [1, 2, 3], "shape"),
        ([1, -1], [1, 2], "True or 1"),
        (["target", "nontarget"], [1, 2], "True or 1"),
    ],
)
def test_metrics_raise_on_invalid_trials(metric, y, scores, message):
    with pytest.raises(ValueError, match=message):
        metric(y, scores)


@pytest.mark.parametrize(
    ("metric", "name", "value"),
    [
        (equal_error_rate, "sample_weight", [1]),
        (equal_error_rate, "sample_weight", [1, -1]),
        (equal_error_rate, "sample_weight", [1, 0]),
        (miss_rate_at, "false_accept_rate", 5),
        (min_detection_cost, "p_target", 1),
        (detection_cost, "cost_miss", 0),
    ],
)
def test_metrics_name_invalid_parameter(metric, name, value):
    with pytest.raises(ValueError, match=name):
        metric([1, 0], [1, 0], **{name: value})


def make_biased_trials(seed, n_speakers=25):
    """Return trials with a score bias per test speaker and per claimed speaker. The true EER is Phi(-1)."""
    rng = np.random.default_rng(seed)
    speakers, claims, _ = np.indices((n_speakers, n_speakers, 2)).reshape(3, -1)
    y = speakers == claims
    speaker_bias, claim_bias = rng.normal(0, 0.4**0.5, (2, n_speakers))
    return y, rng.normal(2 * y + speaker_bias[speakers] + claim_bias[claims], 0.2**0.5), speakers, claims


def test_confidence_interval_covers_true_eer():
    intervals = [
        confidence_interval(equal_error_rate, *make_biased_trials(seed), n_resamples=100)
        for seed in range(40)
    ]
    low, high = np.transpose(intervals)
    assert np.mean((low < norm.cdf(-1)) & (norm.cdf(-1) < high)) >= 0.85
    assert np.mean(high - low) < 0.25


def test_confidence_interval_is_invariant_to_repeated_trials():
    trials = make_biased_trials(0)
    repeated = [np.tile(column, 5) for column in trials]
    expected = confidence_interval(equal_error_rate, *trials, n_resamples=50)
    assert confidence_interval(equal_error_rate, *repeated, n_resamples=50) == approx(expected)
    assert confidence_interval(equal_error_rate, *trials, n_resamples=50, random_state=1) != expected


@pytest.mark.parametrize(("n_speakers", "decimals"), [(3, 0), (4, 9), (12, 0), (12, 1), (12, 9)])
@pytest.mark.parametrize("level", [0.2, 0.95])
def test_confidence_interval_eer_kernel_matches_generic_path(n_speakers, decimals, level):
    y, scores, speakers, claims = make_biased_trials(n_speakers, n_speakers)
    scores = scores.round(decimals)  # few decimals make ties
    scores[-3:] = np.inf
    options = {"confidence_level": level, "n_resamples": 40}
    for labels in (speakers, claims), (speakers,):
        expected = confidence_interval(
            lambda *trials: equal_error_rate(*trials), y, scores, *labels, **options
        )
        assert confidence_interval(equal_error_rate, y, scores, *labels, **options) == approx(expected)


def test_eer_kernel_does_not_overflow_on_millions_of_ties():
    bootstrap = SpeakerBootstrap(np.array([True, False, False]), list("abc"), list("aaa"))
    n = 4_000_000
    batch = ResampleBatch(
        draw_counts=np.array([[1, n, n, n]]), n_targets=np.array([n]), n_impostors=np.array([2 * n])
    )
    assert bootstrap.make_statistic(equal_error_rate, np.zeros(3))(batch) == approx([0.5])


def test_confidence_interval_with_claims_includes_between_model_variance():
    y, _, speakers, claims = make_biased_trials(0)

    def compute_mean_impostor_score(y, scores):
        return scores[~y].mean()

    fixed = confidence_interval(compute_mean_impostor_score, y, claims, speakers)
    resampled = confidence_interval(compute_mean_impostor_score, y, claims, speakers, claims)
    assert np.ptp(fixed) < 1
    assert np.ptp(resampled) == approx(2 * 1.96 * claims.std() / np.sqrt(25), rel=0.15)


def test_paired_confidence_interval_detects_difference_despite_overlap():
    y, worse, speakers, claims = make_biased_trials(0)
    better = worse + 0.2 * y
    a, b = (
        confidence_interval(min_cllr, y, scores, speakers, claims, n_resamples=100)
        for scores in (better, worse)
    )
    assert a[1] > b[0]
    assert paired_confidence_interval(min_cllr, y, better, worse, speakers, claims, n_resamples=100)[1] < 0
    assert paired_confidence_interval(min_cllr, y, worse, worse, speakers, n_resamples=10) == (0, 0)


def test_confidence_interval_redraws_single_class_resamples():
    assert confidence_interval(equal_error_rate, [1, 0, 0], [1, 0, 0], list("abc"), list("aaa")) == (0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speakers": list("ab")}, "one entry for each trial"),
        ({"speakers": list("aab")}, "at least 3 speakers"),
        ({"claims": list("baa")}, "Trial 0 is a target"),
        ({"confidence_level": 95}, "confidence_level"),
        ({"n_resamples": 0}, "n_resamples"),
    ],
)
def test_confidence_interval_raises_on_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        confidence_interval(equal_error_rate, [1, 0, 0], [1, 0, 0], **{"speakers": list("abc"), **options})
