"""Synthetic 64-dimensional embeddings, and back-end parameters that are trained on them."""

from functools import cache

import numpy as np

from skspeaker.backend import (
    Cohort,
    CohortCondition,
    CohortSpeaker,
    UtteranceEmbedding,
    Voiceprint,
    VoiceprintGallery,
    score_trials,
)
from skspeaker.calibration import CalibrationConfig
from skspeaker.calibration._compensation import fit_channel_compensation
from skspeaker.calibration._deployments import simulate_deployments
from skspeaker.calibration._regression import fit_calibration
from skspeaker.calibration._simulation import SimulatedSpeaker
from skspeaker.features import normalize_rows

DISABLED_SIMILARITY_MARGIN = 1.0


def make_condition(rng, n_speakers=16):
    """Return speakers whose embeddings share a random offset. Their channel features track its scale."""
    offset_scale = rng.uniform(0, 0.6)
    speaker_means = offset_scale * rng.normal(size=64) + rng.normal(size=(n_speakers, 1, 64))
    embeddings = (speaker_means + 0.8 * rng.normal(size=(n_speakers, 7, 64))).astype(np.float32)

    def make_utterance(embedding):
        seconds = rng.uniform(1, 3)
        channel_features = rng.normal(3 * offset_scale, 1, 16).astype(np.float32)
        return UtteranceEmbedding((embedding,), 1, seconds, channel_features)

    by_speaker = [list(map(make_utterance, normalize_rows(rows))) for rows in embeddings]
    return [SimulatedSpeaker(utterances[:5], utterances[:5], utterances[5:]) for utterances in by_speaker]


def make_linear_channel_condition(rng, n_speakers=10):
    """Return speakers whose embeddings have a global offset, and one linear in the channel features."""
    global_offset, *channel_loadings = np.random.default_rng(9).normal(size=(17, 64))
    channel, speaker_means = rng.normal(0, 2, 16), rng.normal(size=(n_speakers, 1, 64))

    def make_utterances(channel_features, n_utterances):
        embeddings = speaker_means + 0.5 * rng.normal(size=(n_speakers, n_utterances, 64)) + 2 * global_offset
        embeddings = (embeddings + 0.15 * channel_features @ channel_loadings).astype(np.float32)
        return [
            [UtteranceEmbedding((row,), 1, 1.0, np.float32(channel_features)) for row in normalize_rows(rows)]
            for rows in embeddings
        ]

    enrollment, clean_enrollment = make_utterances(channel, 4), make_utterances(0 * channel, 4)
    return list(map(SimulatedSpeaker, enrollment, clean_enrollment, make_utterances(channel, 2), strict=True))


def score_speakers(test_utterances, enrolled, cohort_speakers, similarity_margin=DISABLED_SIMILARITY_MARGIN):
    """Return the `TrialScores` of `test_utterances` against the `enrolled` speakers."""
    cohort = Cohort.from_speakers(
        [CohortSpeaker.from_utterances(None, speaker.enrollment_utterances) for speaker in cohort_speakers]
    )
    voiceprints = [Voiceprint.from_utterances(speaker.enrollment_utterances) for speaker in enrolled]
    gallery = VoiceprintGallery.from_voiceprints(voiceprints, cohort)
    return score_trials(test_utterances, gallery, cohort, similarity_margin)


@cache
def get_calibration():
    """Return a calibration for `make_condition`, without safety margins."""
    rng = np.random.default_rng(0)
    deployments = [
        deployment
        for _ in range(60)
        for deployment in simulate_deployments(make_condition(rng, 20), DISABLED_SIMILARITY_MARGIN, rng)
    ]
    config = CalibrationConfig(
        CohortCondition(0, 0, 0), std_inflation=1, speaker_similarity_margin=DISABLED_SIMILARITY_MARGIN
    )
    return fit_calibration(deployments, config)


@cache
def get_compensation():
    """Return a channel compensation for `make_linear_channel_condition`."""
    rng = np.random.default_rng(0)
    speakers = [speaker for _ in range(40) for speaker in make_linear_channel_condition(rng)]
    return fit_channel_compensation(speakers)
