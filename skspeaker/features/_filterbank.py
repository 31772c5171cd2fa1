"""Log mel filterbank (fbank) features for the built-in networks."""

from functools import cache

import numpy as np

from skspeaker.features._spectra import SpectrumConfig, compute_spectral_sums, measure_signal

SAMPLE_RATE = 16000
FRAME_SIZE, HOP_LENGTH = 512, 160  # samples
N_MELS = 64
_FMIN, _FMAX = 60, 7200  # Hz; resamplers and codecs differ most above this
# Relative to the mean power. Lower powers depend on the channel more than on the speaker.
_POWER_FLOOR = 5e-5


def compute_mel_powers(samples: np.ndarray, fmax: float = _FMAX) -> np.ndarray:
    """Return the gain-normalized mel power spectrogram, of shape (n_frames, N_MELS).

    `samples` must be at `SAMPLE_RATE`, at least `FRAME_SIZE` long, and not constant.
    """
    _, _, mean, std = measure_signal(samples)
    sums, n_frames = compute_spectral_sums(samples, mean, std, _get_spectrum_fields(fmax))
    return sums[:, :n_frames].T


def compute_centered_mel_powers(samples: np.ndarray) -> np.ndarray:
    """Return `compute_mel_powers` with one frame centered on each hop of `HOP_LENGTH` samples."""
    return compute_mel_powers(np.pad(samples, (FRAME_SIZE - HOP_LENGTH) // 2, "reflect"))


def compute_floored_logs(powers: np.ndarray) -> np.ndarray:
    """Return the logarithms of `powers`, of shape (..., n_frames, N_MELS), relative to their mean."""
    return np.log(powers / powers.mean(axis=(-2, -1), keepdims=True) + np.float32(_POWER_FLOOR))


def compute_peak_db_above(mel_powers: np.ndarray, frequency: float) -> float:
    """Return the highest power above `frequency` in any frame, in dB relative to the mean power."""
    is_above = _get_band_edges(_FMAX)[1:-1] > frequency
    return float(10 * np.log10(mel_powers[:, is_above].max() / mel_powers.mean() + 1e-20))


def estimate_bandwidth(mel_powers: np.ndarray) -> float:
    """Return the upper edge of the passband in Hz, from the pre-emphasized spectrogram of some speech.

    It is the highest band whose mean level is within 20 dB of the median from 500 to 2,500 Hz. Levels are
    averaged in dB, since the mean power is that of a few vowels, whose spectrum falls steeply on any channel.
    """
    centers = _get_band_edges(_FMAX)[1:-1]
    levels_db = 10 * np.log10(mel_powers / mel_powers.mean() + np.float32(1e-9)).mean(axis=0)
    reference_db = np.median(levels_db[(centers > 500) & (centers < 2500)])
    # With a cutoff under 1 kHz, the reference is itself in the stopband.
    min_level_db = min(max(reference_db - 20, -50), levels_db.max())
    return float(centers[np.flatnonzero(levels_db >= min_level_db)[-1]])


@cache
def _get_band_edges(fmax: float) -> np.ndarray:
    return np.geomspace(700 + _FMIN, 700 + fmax, N_MELS + 2) - 700


@cache
def _get_spectrum_fields(fmax: float) -> tuple:
    frequencies = np.fft.rfftfreq(FRAME_SIZE, 1 / SAMPLE_RATE)
    edges = _get_band_edges(fmax)
    filters = np.array([np.interp(frequencies, edges[i : i + 3], [0, 1, 0]) for i in range(N_MELS)])
    return tuple(
        SpectrumConfig.from_weights(
            FRAME_SIZE, HOP_LENGTH, 0.97, filters / filters.sum(axis=1, keepdims=True)
        )
    )
