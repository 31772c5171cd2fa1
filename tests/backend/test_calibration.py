"""Applying and serializing a calibration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from skspeaker.backend import (
    Calibration,
    CohortCondition,
    FusionWeights,
    JointCalibration,
    LinearCalibration,
    TrialScores,
)
from skspeaker.backend._scoring import EmbeddingScores
from tests.backend.simulation import get_calibration, get_compensation, make_condition, score_speakers


@pytest.fixture
def calibration():
    return get_calibration()


@pytest.fixture
def compensation():
    return get_compensation()


def test_calibration_round_trips_through_json(calibration, compensation):
    assert Calibration.from_json(calibration.to_json()) == calibration
    loaded = Calibration.from_json(calibration._replace(compensation=compensation).to_json())
    for actual, expected in zip(loaded.compensation, compensation, strict=True):
        assert_allclose(actual, expected, atol=1e-5)


def test_compute_z_scores_is_limited_by_max_cohort_gain(calibration):
    speakers = make_condition(np.random.default_rng(0))
    trials = score_speakers(speakers[0].test_utterances, speakers[:1], speakers)
    ((cosines, s_norm_scores),) = trials.embedding_scores
    inflated_trials = trials._replace(embedding_scores=[EmbeddingScores(cosines, s_norm_scores + 100)])
    no_cohort_z = calibration.compute_z_scores(score_speakers(speakers[0].test_utterances, speakers[:1], []))
    expected = no_cohort_z + calibration.max_cohort_gain
    assert_allclose(calibration.compute_z_scores(inflated_trials), expected, atol=1e-4)


def test_compute_z_scores_does_not_extrapolate_to_lower_thresholds(calibration):
    speakers = make_condition(np.random.default_rng(0))
    trials = score_speakers(speakers[1].test_utterances, speakers[:1], [])
    lowering_sign = -np.sign(calibration.terms["channel_distance"].coefficient)

    def score_at_distance(distance):
        quality_measures = trials.quality_measures | {"channel_distance": lowering_sign * distance}
        return calibration.compute_z_scores(trials._replace(quality_measures=quality_measures))

    assert_allclose(score_at_distance(9), score_at_distance(99))
    assert (score_at_distance(9) > calibration.compute_z_scores(trials)).all()
    assert (score_at_distance(-99) < score_at_distance(-9)).all()


@pytest.mark.parametrize(("seconds", "built_in_weight"), [(0.5, 2), (1, 1), (4, 0.25)])
def test_joint_calibration_weights_by_duration_with_unit_variance(calibration, seconds, built_in_weight):
    identity = calibration._replace(
        weights=FusionWeights([1], [1]),
        terms={},
        threshold_offsets=CohortCondition(*[norm.isf(0.01)] * 3),
        impostor_std=1,
    )  # the z-score equals the cosine
    scores = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 20_000)
    trials = TrialScores(
        embedding_scores=[EmbeddingScores(cosines[:, None], 0.0) for cosines in scores.T],
        cohort_weight=np.zeros(1),
        is_out_of_cohort=np.ones(1, bool),
        quality_measures={
            "log_test_seconds": np.log([[seconds]]),
            "bandwidth_deficit": 0,
            "shared_band_limit": 0,
            "talker_level": 0,
        },
    )
    z_scores = JointCalibration(identity, identity).compute_z_scores(trials).ravel()
    network_coefficient, built_in_coefficient = np.linalg.lstsq(scores, z_scores)[0]
    assert built_in_coefficient / network_coefficient == pytest.approx(built_in_weight)
    assert z_scores.std() == pytest.approx(1, abs=0.02)


def test_joint_calibration_combines_parameters(calibration, compensation):
    network = calibration._replace(
        chunk_seconds=3, llr_calibration=LinearCalibration(-2, 1), compensation=compensation
    )
    built_in = calibration._replace(
        chunk_seconds=5, llr_calibration=LinearCalibration(-4, 2), compensation=compensation._replace()
    )
    joint = JointCalibration(network, built_in)
    assert (joint.chunk_seconds, joint.llr_calibration) == (3, (-3, 1.5))
    assert joint.compensations[0] is network.compensation
    assert joint.compensations[1] is built_in.compensation
