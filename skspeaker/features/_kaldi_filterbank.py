"""Kaldi-compatible log mel filterbank (fbank) features for third-party networks."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from skspeaker.features._frontend import compute_fft_size

_FRAME_LENGTH_MS, _HOP_LENGTH_MS = 25, 10
_PREEMPHASIS = 0.97
_FMIN = 20  # Hz
_POWER_FLOOR = np.finfo(np.float32).eps


class KaldiFilterbank(NamedTuple):
    """Kaldi's ``compute-fbank-feats`` without dither. All other options have Kaldi's defaults."""

    sample_rate: int
    n_mels: int
    window: Literal["povey", "hamming"]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Return float32 fbank features of shape (n_frames, n_mels). `samples` must span a frame."""
        window, filters = _get_window(self), _get_filters(self)
        frames = sliding_window_view(samples, len(window))[:: self.sample_rate * _HOP_LENGTH_MS // 1000]
        frames = frames - frames.mean(axis=1, keepdims=True)
        frames[:, 1:] -= _PREEMPHASIS * frames[:, :-1]
        frames[:, 0] *= 1 - _PREEMPHASIS  # Kaldi pre-emphasizes each frame independently
        frames *= window
        # In float32, the rounding error of a frame's strongest bins would dominate its weakest.
        spectra = fft.rfft(frames.astype(np.float64), compute_fft_size(len(window)))
        powers = (spectra.real**2 + spectra.imag**2).astype(np.float32)
        return np.log(np.maximum(powers @ filters, _POWER_FLOOR))


@cache
def _get_window(filterbank: KaldiFilterbank) -> np.ndarray:
    size = filterbank.sample_rate * _FRAME_LENGTH_MS // 1000
    window = np.hamming(size) if filterbank.window == "hamming" else np.hanning(size) ** 0.85
    return window.astype(np.float32)


@cache
def _get_filters(filterbank: KaldiFilterbank) -> np.ndarray:
    """Return triangular mel filters with a peak of 1, of shape (n_bins, n_mels)."""
    n_fft = compute_fft_size(len(_get_window(filterbank)))
    bins = _convert_hz_to_mel(fft.rfftfreq(n_fft, 1 / filterbank.sample_rate))
    edges = np.linspace(
        _convert_hz_to_mel(_FMIN), _convert_hz_to_mel(filterbank.sample_rate / 2), filterbank.n_mels + 2
    )
    triangles = [np.interp(bins, edges[i : i + 3], [0, 1, 0]) for i in range(filterbank.n_mels)]
    return np.column_stack(triangles).astype(np.float32)


def _convert_hz_to_mel(frequencies: float | np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(frequencies / 700)
