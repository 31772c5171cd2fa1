"""Train a calibration on simulated deployments."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from skspeaker.backend import Calibration, ChannelCompensation, UtteranceEmbedding, embed_utterances
from skspeaker.calibration._compensation import fit_channel_compensation
from skspeaker.calibration._config import CalibrationConfig
from skspeaker.calibration._deployments import Deployment, SimulatedCondition, simulate_deployments
from skspeaker.calibration._regression import fit_calibration
from skspeaker.calibration._simulation import (
    SPEAKER_COUNT_RANGE,
    ReferenceCorpus,
    SimulatedSpeaker,
    simulate_conditions,
)
from skspeaker.features import SAMPLE_RATE, AuxiliaryModels, EmbeddingExtractor, apply_vad

_N_FOLDS = 4


def train_calibration(
    extractors: Sequence[EmbeddingExtractor],
    reference: ReferenceCorpus,
    config: CalibrationConfig,
    *,
    auxiliary_models: AuxiliaryModels | None = None,
    n_conditions: int,
    speaker_count_range: tuple[int, int] = SPEAKER_COUNT_RANGE,
    random_state: int = 0,
    n_jobs: int = 1,
) -> Calibration:
    """Train the channel compensation, fusion weights and thresholds of `extractors` on reference speech.

    Parameters
    ----------
    extractors : list of EmbeddingExtractor
        In order of increasing sensitivity to the channel.
    reference : ReferenceCorpus
        Speakers whom no extractor was trained on, most of them with two or more recordings.
    config : CalibrationConfig
    auxiliary_models : AuxiliaryModels, optional
        Those of the system that will use the calibration. The default is those of the last extractor.
    n_conditions : int
        The number of simulated conditions.
    speaker_count_range : (int, int), default=(10, 44)
        The minimum and maximum number of speakers per condition. Each costs about 5 to 10 embeddings.
    random_state : int, default=0
    n_jobs : int, default=1
        The number of threads, or -1 for one per core.

    Returns
    -------
    calibration : Calibration
    """
    from tqdm import tqdm

    # Impostor scores rise with the chunk duration, so chunks must not be longer than the reference speech.
    max_seconds = float(np.quantile(list(map(len, reference.speech)), 0.9)) / SAMPLE_RATE
    config = config._replace(chunk_seconds=min(config.chunk_seconds, max_seconds))

    def embed(samples: np.ndarray) -> UtteranceEmbedding:
        models = auxiliary_models or extractors[-1].auxiliary_models
        return embed_utterances([apply_vad(samples)], extractors, models, config.chunk_seconds)[0]

    conditions = simulate_conditions(
        reference, embed, n_conditions, speaker_count_range, random_state, n_jobs
    )
    conditions = tqdm(conditions, "Calibrating", n_conditions, unit="condition", disable=None)
    return train_on_conditions(list(conditions), config, np.random.default_rng(random_state))


def train_on_conditions(
    conditions: list[SimulatedCondition], config: CalibrationConfig, rng: np.random.Generator
) -> Calibration:
    """Fit the channel compensation, and then the calibration of the compensated embeddings."""

    def fit_compensation(training_conditions: Iterable[SimulatedCondition]) -> ChannelCompensation | None:
        if not config.use_compensation:
            return None
        return fit_channel_compensation(
            [speaker for condition in training_conditions for speaker in condition]
        )

    # Cross-fitting: a compensation overfits its training channels, which would bias the thresholds.
    deployments: list[Deployment] = []
    for fold in range(_N_FOLDS):
        compensation = fit_compensation(
            condition for index, condition in enumerate(conditions) if index % _N_FOLDS != fold
        )
        for condition in conditions[fold::_N_FOLDS]:
            compensated = _compensate_condition(condition, compensation)
            deployments += simulate_deployments(compensated, config.speaker_similarity_margin, rng)
    return fit_calibration(deployments, config)._replace(compensation=fit_compensation(conditions))


def _compensate_condition(
    condition: SimulatedCondition, compensation: ChannelCompensation | None
) -> SimulatedCondition:
    if compensation is None:
        return condition
    compensate = partial(compensation.compensate_utterances, extractor_index=0)
    return [
        SimulatedSpeaker(*(utterances and compensate(utterances) for utterances in speaker))
        for speaker in condition
    ]
