"""Median pitch (F0) of each speaker, for ``evaluate(by="pitch")``."""

import math
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from skspeaker._typing import Batch
from skspeaker.audio import is_raw_array, load_waveforms
from skspeaker.utils import group_indices, map_items, sample_speaker_indices

#: In Hz. Most men fall in the first two bins, most women in the last two, and children in the last.
PITCH_BIN_EDGES = (125, 175, 225)
_SAMPLE_RATE = 8000
_MIN_PITCH, _MAX_PITCH = 60, 500  # Hz
_FRAME_PARAMS: dict = {"frame_length": 512, "hop_length": 160}
_MAX_RECORDINGS = 3  # per speaker
_MAX_SECONDS = 5  # per recording
_MIN_RELATIVE_RMS = 0.2  # relative to the 95th percentile of the frame RMS
_MAX_LOG_PITCH_STEP = 0.05  # between consecutive voiced frames


def estimate_speaker_pitches(model: BaseEstimator, X: Batch, y: np.ndarray) -> np.ndarray:
    """Return the median pitch of each recording's speaker, in Hz, or NaN if none was found."""
    default_sample_rate = _get_default_sample_rate(model)
    if hasattr(X[0], "frames") or (default_sample_rate is None and any(map(is_raw_array, X))):
        raise ValueError(
            "by='pitch' needs audio with a known sample rate, but X holds features or raw arrays. "
            "Pass files or (samples, rate) pairs, or set by to one value per recording."
        )
    indices = sample_speaker_indices(y, n_speakers=len(y), n_per_speaker=_MAX_RECORDINGS)
    tracks = map_items(
        partial(_track_pitch_batch, default_sample_rate=default_sample_rate), X, indices=indices
    )
    medians = []
    for _, speaker_indices in group_indices(y[indices]):
        pitches = np.concatenate([tracks[index] for index in speaker_indices])
        medians.append(np.median(pitches) if len(pitches) else np.nan)
    return np.array(medians)[np.unique(y, return_inverse=True)[1]]


def _get_default_sample_rate(model: BaseEstimator) -> int | None:
    """Return the sample rate that `model` assumes for raw arrays, or None if it has no such parameter."""
    rates = (value for name, value in model.get_params().items() if name.endswith("sample_rate"))
    return next(filter(None, rates), None)


def _track_pitch_batch(X: Batch, default_sample_rate: int | None) -> list[np.ndarray]:
    return [
        _track_voiced_pitch(samples)
        for samples, _ in load_waveforms(X, _SAMPLE_RATE, np.inf, default_sample_rate)
    ]


def _track_voiced_pitch(samples: np.ndarray) -> np.ndarray:
    """Return the pitch of each voiced frame in the `_MAX_SECONDS` loudest one-second chunks.

    YIN makes no voicing decision. On loud frames with stable pitch it agrees with pYIN, which is much slower.
    """
    import librosa  # lazy: the import takes seconds

    chunks = np.array_split(samples, math.ceil(len(samples) / _SAMPLE_RATE))
    loudest = np.concatenate(sorted(chunks, key=np.var)[-_MAX_SECONDS:])
    loudest -= loudest.mean()
    pitches = librosa.yin(loudest, fmin=_MIN_PITCH, fmax=_MAX_PITCH, sr=_SAMPLE_RATE, **_FRAME_PARAMS)
    (rms,) = librosa.feature.rms(y=loudest, **_FRAME_PARAMS)
    is_loud = rms > _MIN_RELATIVE_RMS * np.quantile(rms, 0.95)
    is_stable = np.abs(np.diff(np.log(pitches), prepend=0)) < _MAX_LOG_PITCH_STEP
    return pitches[is_loud & is_stable]
