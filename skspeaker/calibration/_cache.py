"""Calibrate a pretrained network on first use, and cache the result in memory and on disk."""

import hashlib
import json
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from skspeaker.backend import Calibration, CohortCondition
from skspeaker.calibration._config import CalibrationConfig
from skspeaker.calibration._reference_speech import ReferenceSpeech
from skspeaker.calibration._training import train_calibration
from skspeaker.features import AuxiliaryModels, EmbeddingExtractor, XVector

#: Increment it when a code change alters the calibration for the same config, network and speech.
CACHE_VERSION = 3
NETWORK_CONFIG = CalibrationConfig(
    # The no_cohort margin is large: the compensation is fitted to the reference speech, so real impostors in
    # one room score higher than simulated ones.
    CohortCondition(no_cohort=1.25, in_cohort=0.3, out_of_cohort=0.1),
    # N_CONDITIONS is too small to estimate more coefficients.
    quality_measures=("inverse_utterance_count", "log_test_seconds", "channel_similarity"),
    speaker_similarity_margin=1.0,  # disabled, since in use the network is not the last extractor
    min_cohort_similarity=-1.0,
)
# A user's reference may have only 30 speakers from one source, so its calibration transfers less well.
CUSTOM_REFERENCE_CONFIG = NETWORK_CONFIG._replace(margins=NETWORK_CONFIG.margins._replace(no_cohort=1.75))
# An x-vector's impostor scores have a larger std, in which the built-in system's margins suffice.
XVECTOR_CONFIG = NETWORK_CONFIG._replace(margins=CalibrationConfig().margins)
N_CONDITIONS = 44
SPEAKER_COUNT_RANGE = (8, 24)
_MIN_LLR_SLOPE = 0.3  # a working system has 2 or more
_memory_cache: dict[str, Calibration] = {}


def get_network_calibration(
    network: EmbeddingExtractor, auxiliary_models: AuxiliaryModels, speech: ReferenceSpeech
) -> Calibration:
    """Return the calibration of the fitted `network` alone, training it on a cache miss."""
    if isinstance(network, XVector):
        config = XVECTOR_CONFIG
    else:
        config = NETWORK_CONFIG if speech.path is None else CUSTOM_REFERENCE_CONFIG
    # JSON writes a NamedTuple as a list, so the key does not depend on class or field names.
    settings = CACHE_VERSION, config, N_CONDITIONS, SPEAKER_COUNT_RANGE
    key_fields = *settings, network.model_id, auxiliary_models, speech.compute_digest()
    key = hashlib.sha256(json.dumps(key_fields).encode()).hexdigest()
    if key not in _memory_cache:
        _memory_cache[key] = _load_or_train_calibration(
            get_cache_directory() / f"{key}.json",
            partial(_train_network_calibration, network, config, auxiliary_models, speech),
        )
    return _memory_cache[key]


def get_cache_directory() -> Path:
    from skspeaker.datasets import get_data_home

    return get_data_home() / "calibrations"


def _load_or_train_calibration(path: Path, train: Callable[[], Calibration]) -> Calibration:
    """A file lock serializes parallel workers. A read-only directory disables the disk cache."""
    from filelock import FileLock

    with ExitStack() as locks:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            locks.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(OSError, ValueError, KeyError, TypeError):  # the file is missing or corrupt
            return Calibration.from_json(path.read_text("utf-8"))
        text = train().to_json()
        with suppress(OSError):
            path.write_text(text, "utf-8")
        return Calibration.from_json(text)  # with the rounding of a later cache hit


def _train_network_calibration(
    network: EmbeddingExtractor,
    config: CalibrationConfig,
    auxiliary_models: AuxiliaryModels,
    speech: ReferenceSpeech,
) -> Calibration:
    # The progress bar needs a terminal, and without a message the wait would look like a hang.
    logger, start = logging.getLogger("skspeaker"), time.monotonic()
    logger.warning(
        "skspeaker: calibrating %s, which takes a minute or more. The result is cached.", network.model
    )
    calibration = train_calibration(
        [network],
        speech.load_corpus(n_jobs=-1),
        config,
        auxiliary_models=auxiliary_models,
        n_conditions=N_CONDITIONS,
        speaker_count_range=SPEAKER_COUNT_RANGE,
        n_jobs=-1,
    )
    if (slope := calibration.llr_calibration.slope) < _MIN_LLR_SLOPE:
        raise ValueError(
            f"The network does not discriminate between the reference speakers: its LLR slope is "
            f"{slope:.2f}; expected at least {_MIN_LLR_SLOPE}. Check that embedding is a speaker embedding "
            "network, and that each label in reference is a different speaker."
        )
    logger.warning("skspeaker: calibrated %s in %.0f s.", network.model, time.monotonic() - start)
    return calibration
