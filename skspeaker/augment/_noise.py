"""Additive noise at a given signal-to-noise ratio."""

import math

import numpy as np
from scipy import fft

from skspeaker._jit import kernel
from skspeaker.audio import RecordingLike, UnusableRecording, get_recording_name, load_audio
from skspeaker.augment._filters import design_band_pass
from skspeaker.utils import check_range

# Synthetic noise is periodic with at most this many samples, which bounds the FFT size.
_MAX_PERIOD = 2**20


def add_narrowband_noise(
    samples: np.ndarray,
    sample_rate: int,
    *,
    centre: float = 1250.0,
    width: float = 400.0,
    snr: float = 10.0,
    random_state: int | np.random.Generator = 0,
) -> np.ndarray:
    """Add white noise passed through a band-pass FIR filter, as Choi, Lee and Seo (2007) do.

    The filter order is 100 at 16 kHz, and scales with `sample_rate` to preserve the frequency response.

    Parameters
    ----------
    samples : ndarray of shape (n_samples,)
    sample_rate : int
    centre, width : float, default=1250.0 and 400.0
        The center frequency and the bandwidth, in Hz.
    snr : float, default=10.0
        The signal-to-noise ratio (of variances), in dB.
    random_state : int or numpy.random.Generator, default=0

    Returns
    -------
    noisy : float32 ndarray of shape (n_samples,)

    Examples
    --------
    >>> tone = np.sin(np.arange(16000) / 10)
    >>> noise = add_narrowband_noise(tone, 16000, snr=20) - tone
    >>> round(float(tone.var() / noise.var()))
    100
    """
    samples = load_audio(samples, sample_rate, max_duration=math.inf)
    check_center_frequency(centre, sample_rate)
    check_range(width, "width", 1, sample_rate)
    delay = round(50 * sample_rate / 16000)
    taps = design_band_pass(centre - width / 2, centre + width / 2, sample_rate, delay)
    period = _compute_noise_period(samples, sample_rate)
    return _mix_at_snr(samples, _make_gaussian_noise(fft.rfft(taps, period), period, random_state), snr)


def add_coloured_noise(
    samples: np.ndarray,
    sample_rate: int,
    *,
    exponent: float = 0.0,
    snr: float = 10.0,
    random_state: int | np.random.Generator = 0,
) -> np.ndarray:
    """Add colored Gaussian noise, with power spectral density proportional to ``1 / f**exponent``.

    The density is zero below 20 Hz, where inaudible drift would otherwise dominate the noise power.

    Parameters
    ----------
    samples : ndarray of shape (n_samples,)
    sample_rate : int
    exponent : float, default=0.0
        0 is white, 1 pink, 2 brown and -1 blue. From -6 to 6.
    snr : float, default=10.0
        The signal-to-noise ratio (of variances), in dB.
    random_state : int or numpy.random.Generator, default=0

    Returns
    -------
    noisy : float32 ndarray of shape (n_samples,)

    Examples
    --------
    >>> add_coloured_noise(np.sin(np.arange(16000) / 10), 16000, exponent=1).shape
    (16000,)
    """
    samples = load_audio(samples, sample_rate, max_duration=math.inf)
    check_range(exponent, "exponent", -6, 6)
    period = _compute_noise_period(samples, sample_rate)
    first_bin = math.ceil(20 * period / sample_rate)
    gains = np.zeros(period // 2 + 1, np.float32)
    relative_frequencies = np.arange(first_bin, len(gains), dtype=np.float32) / first_bin
    gains[first_bin:] = relative_frequencies ** np.float32(-exponent / 2)
    return _mix_at_snr(samples, _make_gaussian_noise(gains, period, random_state), snr)


def add_noise(
    samples: np.ndarray,
    sample_rate: int,
    *,
    noise: RecordingLike,
    snr: float = 10.0,
    random_state: int | np.random.Generator = 0,
) -> np.ndarray:
    """Add a random segment of a noise recording, looped if it is shorter than `samples`.

    Parameters
    ----------
    samples : ndarray of shape (n_samples,)
    sample_rate : int
    noise : ndarray of shape (n_noise_samples,), or any recording
        An array is at `sample_rate`.
    snr : float, default=10.0
        The signal-to-noise ratio (of variances) over the segment, in dB.
    random_state : int or numpy.random.Generator, default=0

    Returns
    -------
    noisy : float32 ndarray of shape (n_samples,)

    Examples
    --------
    >>> hum = np.sin(2 * np.pi * np.arange(320) / 320)
    >>> add_noise(np.sin(np.arange(16000) / 10), 16000, noise=hum).shape
    (16000,)
    """
    samples = load_audio(samples, sample_rate, max_duration=math.inf)
    noise = load_noise(noise, sample_rate, math.inf)
    return add_noise_segment(samples, noise, snr, np.random.default_rng(random_state))


def check_snr(snr: float) -> None:
    check_range(snr, "snr", -100, 200)


def check_center_frequency(frequency: float, sample_rate: int) -> None:
    check_range(frequency, "centre", 0, sample_rate / 2)


def load_noise(source: RecordingLike, sample_rate: int, max_duration: float) -> np.ndarray:
    """Decode a noise recording. It is a parameter, so errors are `ValueError`, not `UnusableRecording`."""
    subject = f"The noise ({name})" if (name := get_recording_name(source)) else "The noise"
    try:
        noise = load_audio(source, sample_rate, max_duration=max_duration)
    except UnusableRecording as error:
        raise ValueError(f"{subject} cannot be used: {error.reason}") from error
    if np.ptp(noise) == 0:
        raise ValueError(f"{subject} cannot be used: it is silent")
    return noise


def add_noise_segment(
    samples: np.ndarray, noise: np.ndarray, snr: float, rng: np.random.Generator
) -> np.ndarray:
    """Add a random segment of `noise` at `snr` dB. Both arrays must already be validated."""
    length = len(samples)
    if len(noise) < length:
        return _mix_at_snr(samples, np.roll(noise, rng.integers(len(noise))), snr)
    last_start = len(noise) - length
    start = int(rng.integers(last_start + 1))
    if np.ptp(noise[start : start + length]) == 0:
        # Digital silence cannot be scaled to an SNR, so center the segment on the largest sample step.
        max_step_index = int(np.abs(np.diff(noise)).argmax())
        start = min(max(max_step_index - length // 2 + 1, 0), last_start)
    return _mix_at_snr(samples, noise[start : start + length], snr)


def sample_white_spectrum(n_bins: int, rng: np.random.Generator) -> np.ndarray:
    """Sample white noise directly in the frequency domain, which saves an FFT."""
    return rng.standard_normal(2 * n_bins, dtype=np.float32).view(np.complex64)


def _compute_noise_period(samples: np.ndarray, sample_rate: int) -> int:
    """Return a fast FFT size that covers `samples` and at least 0.1 s, up to `_MAX_PERIOD`."""
    min_length = max(len(samples), round(0.1 * sample_rate))
    return fft.next_fast_len(min(min_length, _MAX_PERIOD), real=True)


def _make_gaussian_noise(
    gains: np.ndarray, period: int, random_state: int | np.random.Generator
) -> np.ndarray:
    """Return `period` samples of Gaussian noise, filtered by ``period // 2 + 1`` spectral gains."""
    spectrum = sample_white_spectrum(len(gains), np.random.default_rng(random_state))
    return fft.irfft(spectrum * gains, period, overwrite_x=True)


def _mix_at_snr(samples: np.ndarray, noise: np.ndarray, snr: float) -> np.ndarray:
    """Add `noise`, truncated or looped to ``len(samples)``. DC offsets are excluded from the SNR."""
    check_snr(snr)
    return _add_scaled_noise(samples, noise[: len(samples)], float(snr))


@kernel
def _add_scaled_noise(samples: np.ndarray, noise: np.ndarray, snr: float) -> np.ndarray:
    noisy = np.empty(len(samples), np.float32)
    for start in range(0, len(samples), len(noise)):
        part = noisy[start : start + len(noise)]
        for i in range(len(part)):
            part[i] = noise[i]
    _, signal_power = _compute_mean_and_variance(samples)
    dc_offset, noise_power = _compute_mean_and_variance(noisy)
    gain = np.float32(np.sqrt(signal_power / noise_power / 10 ** (snr / 10)) if noise_power else 0)
    for i in range(len(samples)):
        noisy[i] = samples[i] + gain * (noisy[i] - np.float32(dc_offset))
    return noisy


@kernel
def _compute_mean_and_variance(values: np.ndarray) -> tuple[float, float]:
    """Return the mean and variance in one pass, shifted by the first value to avoid cancellation."""
    deviation_sum = squared_sum = 0.0
    for i in range(len(values)):
        deviation = np.float64(values[i]) - values[0]
        deviation_sum += deviation
        squared_sum += deviation**2
    shift = deviation_sum / len(values)
    return values[0] + shift, max(squared_sum / len(values) - shift**2, 0)
