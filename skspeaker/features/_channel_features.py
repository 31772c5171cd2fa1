"""Channel features: a speaker-independent summary of a recording's reverberation, noise and filtering."""

from functools import cache
from importlib.resources import files

import numpy as np

from skspeaker.features._filterbank import N_MELS, SAMPLE_RATE, compute_floored_logs, compute_mel_powers
from skspeaker.features._vad import Speech

CHANNEL_MODEL, FIRST_CHANNEL_MODEL = "acoustics-2", "acoustics-1"
_N_BANDS = 16
_VARIATION_FLOOR = np.float32(0.05)  # floors the variation of a band's log power before its logarithm


def compute_channel_features(speech: Speech, model: str = CHANNEL_MODEL) -> np.ndarray:
    """Return the 16 channel features of `speech`. They are near 0 for clean speech.

    Each has a standard deviation of about 1 across speakers on the same channel.
    """
    (origin, axes), (samples, _) = _load_projection(model), speech
    is_first_model = model == FIRST_CHANNEL_MODEL  # it was trained on a filter bank of its own
    mel_powers = compute_mel_powers(samples, SAMPLE_RATE / 2) if is_first_model else speech.mel_powers
    return (compute_channel_statistics(samples, mel_powers) - origin) @ axes


def compute_channel_statistics(samples: np.ndarray, mel_powers: np.ndarray) -> np.ndarray:
    """Return the log power's mean, log std and log mean absolute delta in 16 bands, and the crest factor.

    Filtering changes the mean, noise and reverberation the std and the delta, and clipping the crest factor.
    """
    log_mels = compute_floored_logs(mel_powers)
    band_mean = log_mels.mean(axis=0)
    log_std = np.log(log_mels.std(axis=0) + _VARIATION_FLOOR)
    log_delta = np.log(np.abs(np.diff(log_mels, axis=0)).mean(axis=0) + _VARIATION_FLOOR)
    band_statistics = (
        np.concatenate([band_mean, log_std, log_delta]).reshape(-1, N_MELS // _N_BANDS).mean(axis=1)
    )
    log_crest_factor = np.log(np.ptp(samples) / samples.std())
    return np.append(band_statistics, log_crest_factor)


@cache
def _load_projection(model: str) -> tuple[np.ndarray, np.ndarray]:
    with files("skspeaker.features").joinpath("models", f"{model}.npz").open("rb") as file:
        arrays = np.load(file)
        return arrays["origin"], arrays["axes"]
