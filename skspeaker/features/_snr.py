"""The signal-to-noise ratio (SNR) of a recording."""

import numpy as np

from skspeaker.utils import sample_indices_evenly

_FRAME_SIZE, _N_BANDS, _MAX_FRAMES = 512, 16, 4000
# For stationary noise, mean band power = _NOISE_BIAS * the _NOISE_QUANTILE quantile of band power.
_NOISE_QUANTILE, _NOISE_BIAS = 0.1, 1.6
_SNR_RANGE_DB = (-20.0, 60.0)


def estimate_snr_db(samples: np.ndarray, speech: np.ndarray) -> float:
    """Estimate the SNR in dB of `samples` at 16 kHz, given the `speech` that the VAD found in them.

    The noise power is a low quantile of each band, so the speech needs no pause.
    """
    band_powers = _compute_band_powers(np.trim_zeros(samples))
    noise_power = _NOISE_BIAS * np.quantile(band_powers, _NOISE_QUANTILE, axis=0).sum()
    total_power = _compute_band_powers(speech).mean(axis=0).sum()
    with np.errstate(divide="ignore"):
        return float(np.clip(10 * np.log10(max(total_power - noise_power, 0) / noise_power), *_SNR_RANGE_DB))


def _compute_band_powers(samples: np.ndarray) -> np.ndarray:
    """Return the power in equal-width frequency bands, of shape (n_frames, n_bands)."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, _FRAME_SIZE)[:: _FRAME_SIZE // 2]
    frames = frames[sample_indices_evenly(len(frames), _MAX_FRAMES)].astype(float)
    frames -= frames.mean(axis=1, keepdims=True)
    powers = np.abs(np.fft.rfft(frames * np.hanning(_FRAME_SIZE))[:, 1:]) ** 2
    return powers.reshape(len(frames), _N_BANDS, -1).sum(axis=2)
