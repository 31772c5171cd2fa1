"""Train the channel compensation on simulated speakers."""

from collections.abc import Callable, Sequence

import numpy as np

from skspeaker.backend import (
    ChannelCompensation,
    UtteranceEmbedding,
    stack_channel_features,
    stack_embeddings,
)
from skspeaker.calibration._simulation import SimulatedSpeaker
from skspeaker.features import NuisanceWhitening, compute_speaker_residuals, shrink_along_axes

_N_NUISANCE_AXES = 64
_WHITENING_FLOOR = 2.0
_RIDGE_PENALTY = 0.3  # per speaker, in units of the channel features' within-channel variance


def fit_channel_compensation(speakers: Sequence[SimulatedSpeaker[UtteranceEmbedding]]) -> ChannelCompensation:
    """Fit the first extractor's compensation on parallel clean and degraded utterances.

    The channel loadings are a ridge regression of each speaker's embedding shift on their channel feature
    shift. The axes and gains are a `NuisanceWhitening` of the residual embeddings.
    """
    speakers = [speaker for speaker in speakers if speaker.can_enroll]
    embedding_shifts = _compute_channel_shifts(speakers, stack_embeddings)
    feature_shifts = _compute_channel_shifts(speakers, stack_channel_features)
    penalty = _RIDGE_PENALTY * len(feature_shifts) * np.eye(feature_shifts.shape[1], dtype=np.float32)
    loadings = np.linalg.solve(
        feature_shifts.T @ feature_shifts + penalty, feature_shifts.T @ embedding_shifts
    )

    utterances_by_speaker = [
        [*speaker.enrollment_utterances, *speaker.clean_enrollment_utterances, *speaker.test_utterances]
        for speaker in speakers
    ]
    utterances = [utterance for group in utterances_by_speaker for utterance in group]
    labels = np.repeat(range(len(speakers)), list(map(len, utterances_by_speaker)))
    embeddings = stack_embeddings(utterances) - stack_channel_features(utterances) @ loadings
    whitening = NuisanceWhitening(_N_NUISANCE_AXES, floor=_WHITENING_FLOOR).fit(embeddings, labels)
    axes, gains = whitening.components_, whitening.gains_
    residuals = compute_speaker_residuals(embeddings, labels)
    variance_gain = np.square(shrink_along_axes(residuals, axes, gains)).sum() / np.square(residuals).sum()
    return ChannelCompensation(whitening.mean_, loadings, axes, gains, float(variance_gain))


def _compute_channel_shifts(
    speakers: Sequence[SimulatedSpeaker[UtteranceEmbedding]],
    stack_values: Callable[[Sequence[UtteranceEmbedding]], np.ndarray],
) -> np.ndarray:
    """Return each speaker's mean over the degraded enrollment utterances minus that over the clean ones."""
    return np.array(
        [
            stack_values(speaker.enrollment_utterances).mean(axis=0)
            - stack_values(speaker.clean_enrollment_utterances).mean(axis=0)
            for speaker in speakers
        ]
    )
