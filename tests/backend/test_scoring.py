"""Cosine scoring, S-norm and the cohort weight."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skspeaker.backend import Cohort, CohortSpeaker, UtteranceEmbedding, VoiceprintGallery, stack_embeddings
from skspeaker.features import normalize_rows
from tests.backend.simulation import make_condition, score_speakers


@pytest.mark.parametrize(
    ("speaker_index", "min_std"), [(2, 0.03), (9, 0.1)], ids=["in-cohort", "out-of-cohort"]
)
def test_score_trials_matches_direct_s_norm_of_whitened_cosines(speaker_index, min_std):
    speakers = make_condition(np.random.default_rng(0), 11)
    utterance = speakers[10].test_utterances[0]
    ((cosine, s_norm),) = score_speakers(
        [utterance], [speakers[speaker_index]], speakers[:9]
    ).embedding_scores

    embeddings = np.array([stack_embeddings(speaker.enrollment_utterances) for speaker in speakers])
    means = embeddings.mean(axis=1)
    assert_allclose(cosine, [[normalize_rows(means)[speaker_index] @ utterance.embeddings[0]]], atol=1e-3)
    residuals = (embeddings - means[:, None])[:9].reshape(-1, 64)
    scatter = residuals.T @ residuals
    whitening = np.linalg.cholesky(np.linalg.inv(scatter + 15 * scatter.trace() / 64 * np.eye(64)))
    *means, test_embedding = normalize_rows(np.vstack([means, utterance.embeddings[0]]) @ whitening)
    cohort = np.array([means[index] for index in range(9) if index != speaker_index])
    t_norm, z_norm = (
        (means[speaker_index] @ test_embedding - scores.mean()) / np.hypot(scores.std(), min_std)
        for scores in (cohort @ test_embedding, cohort @ means[speaker_index])
    )
    assert_allclose(s_norm, [[0.75 * t_norm + 0.25 * z_norm]], atol=5e-3)


def test_cohort_weight_counts_duplicate_speakers_once():
    speakers = make_condition(np.random.default_rng(0))
    unique, repeated = (
        score_speakers(speakers[9].test_utterances, speakers[:6], speakers[:6] * count) for count in (1, 4)
    )
    assert_allclose(repeated.cohort_weight, unique.cohort_weight)


def test_cohort_weight_counts_only_similar_speakers():
    def make_speaker(embedding):
        utterance = UtteranceEmbedding((np.float32(embedding),), 1, 1.0, np.zeros(16, np.float32))
        return CohortSpeaker.from_utterances(None, [utterance])

    cosines, axes = np.array([0.5, 0.5, 0.5, 0.22, 0.21, 0.1, 0, -0.3]), np.eye(64)
    cohort = Cohort.from_speakers(
        [
            make_speaker(c * axes[0] + (1 - c**2) ** 0.5 * axis)
            for c, axis in zip(cosines, axes[1:], strict=False)
        ]
    )
    for min_similarity, count in (-1, 8), (0.05, 8), (0.15, 5 + 0.5 * 3), (0.2, 3 + 0.5 + 0.25), (0.6, 0):
        gallery = VoiceprintGallery.from_voiceprints(
            [make_speaker(axes[0]).voiceprint], cohort, min_similarity
        )
        assert_allclose(gallery.cohort_weight, [count**2 / (count**2 + 7**2)], atol=0.01)


def test_score_trials_penalizes_enrollment_similarity_above_margin():
    speakers = make_condition(np.random.default_rng(0), 11)
    unpenalized, penalized = (
        score_speakers(speakers[10].test_utterances, speakers[:9], speakers[:9], margin).embedding_scores[0]
        for margin in (1.0, 0.2)
    )
    assert (penalized.s_norm_scores < unpenalized.s_norm_scores - 1).all()
