"""Training a calibration and a channel compensation on synthetic data."""

import numpy as np
import pytest
from scipy.stats import norm

from skspeaker import XVector
from skspeaker.backend import stack_embeddings
from skspeaker.calibration import CalibrationConfig, ReferenceCorpus, train_calibration
from skspeaker.datasets import make_speakers
from tests.backend.simulation import (
    DISABLED_SIMILARITY_MARGIN,
    get_calibration,
    get_compensation,
    make_condition,
    make_linear_channel_condition,
    score_speakers,
)


@pytest.mark.parametrize("cohort_size", [0, 12])
def test_fit_calibration_achieves_far_in_unseen_conditions(cohort_size):
    rng, target_scores, impostor_scores = np.random.default_rng(1), [], []
    for speakers in (make_condition(rng, 30) for _ in range(60)):
        test_utterances = [speaker.test_utterances[0] for speaker in speakers]
        trials = score_speakers(test_utterances, speakers[:12], speakers[:cohort_size])
        z_scores = get_calibration().compute_z_scores(trials)
        target_scores.append(z_scores.diagonal())
        impostor_scores.append(z_scores[12:])
    assert 0.005 < np.mean(np.array(impostor_scores) > norm.isf(0.01)) < 0.015
    assert np.mean(np.array(impostor_scores) > norm.isf(0.001)) < 0.002
    assert np.mean(np.array(target_scores) > norm.isf(0.01)) > 0.95


def test_fit_channel_compensation_removes_offset_of_unseen_channel():
    speakers = make_linear_channel_condition(np.random.default_rng(1))
    enrollment = [speaker.enrollment_utterances[0] for speaker in speakers]
    test = [speaker.test_utterances[0] for speaker in speakers]
    raw_cosines = np.inner(stack_embeddings(enrollment), stack_embeddings(test))
    enrollment, test = (get_compensation().compensate_utterances(side, 0) for side in (enrollment, test))
    compensated_cosines = np.inner(stack_embeddings(enrollment), stack_embeddings(test))
    is_target = np.eye(len(speakers), dtype=bool)
    assert raw_cosines[~is_target].mean() > 0.7
    assert abs(compensated_cosines[~is_target].mean()) < 0.15
    assert compensated_cosines[is_target].mean() > 0.6


def test_train_calibration_returns_plausible_parameters():
    X, y = make_speakers(8, 3, duration=0.6)
    unlabeled = np.full(len(X), "")
    reference = ReferenceCorpus([samples for samples, _ in X], y, groups=unlabeled, phrases=unlabeled)
    config = CalibrationConfig(speaker_similarity_margin=DISABLED_SIMILARITY_MARGIN)
    calibration = train_calibration([XVector()], reference, config, n_conditions=4)
    assert 0.2 < calibration.impostor_std < 2  # fused scores have a std of about 1
    assert calibration.chunk_seconds == pytest.approx(0.6)
    assert 2 < calibration.weights.cosines[0] < 20  # the inverse std of impostor cosines
    assert calibration.llr_calibration.slope > 0.5  # target trials score higher
