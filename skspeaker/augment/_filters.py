"""FIR filtering: band limiting and synthetic reverberation."""

import math

import numpy as np
from scipy import fft

from skspeaker.audio import load_audio
from skspeaker.utils import check_range

_BLOCK_SIZE = 2**17
_MAX_CHUNK_TO_TAPS_RATIO = 7  # larger FFTs exceed the CPU cache


def limit_band(
    samples: np.ndarray, sample_rate: int, *, low: float = 300.0, high: float = 3400.0
) -> np.ndarray:
    """Apply a zero-phase band-pass filter, by default to the telephone band.

    The gain is -6 dB at each cutoff, and about -50 dB from 60 Hz outside the passband.

    Parameters
    ----------
    samples : ndarray of shape (n_samples,)
    sample_rate : int
    low, high : float, default=300.0 and 3400.0
        The cutoffs, in Hz. ``low=0`` gives a low-pass filter, and ``high >= sample_rate / 2`` a high-pass.

    Returns
    -------
    filtered : float32 ndarray of shape (n_samples,)

    Examples
    --------
    >>> hum = np.sin(2 * np.pi * 50 * np.arange(16000) / 16000)
    >>> bool(limit_band(hum, 16000).std() < 0.01)
    True
    """
    samples = load_audio(samples, sample_rate, max_duration=math.inf)
    check_band(low, high, sample_rate)
    delay = round(0.016 * sample_rate)
    return _convolve(samples, design_band_pass(low, high, sample_rate, delay), delay)


def reverberate(
    samples: np.ndarray,
    sample_rate: int,
    *,
    rt60: float = 0.4,
    direct_to_reverberant: float = 5.0,
    random_state: int | np.random.Generator = 0,
) -> np.ndarray:
    """Convolve with a synthetic room impulse response: exponentially decaying noise with a 5 ms predelay.

    Parameters
    ----------
    samples : ndarray of shape (n_samples,)
    sample_rate : int
    rt60 : float, default=0.4
        The reverberation time (60 dB decay) in seconds, at most 30.
    direct_to_reverberant : float, default=5.0
        The direct-to-reverberant energy ratio (DRR), in dB.
    random_state : int or numpy.random.Generator, default=0

    Returns
    -------
    reverberant : float32 ndarray of shape (n_samples,)

    Examples
    --------
    >>> click = np.r_[1.0, np.zeros(15999)]
    >>> round(float(np.sum(reverberate(click, 16000, direct_to_reverberant=10) ** 2)), 2)
    1.1
    """
    samples = load_audio(samples, sample_rate, max_duration=math.inf)
    check_rt60(rt60)
    check_range(direct_to_reverberant, "direct_to_reverberant", -100, 200)
    length, predelay = math.ceil(rt60 * sample_rate), round(0.005 * sample_rate)
    tail = np.random.default_rng(random_state).standard_normal(length, dtype=np.float32)
    tail *= np.exp(np.arange(length, dtype=np.float32) * np.float32(-math.log(1000) / length))
    response = np.zeros(predelay + length, np.float32)
    response[0] = 1
    response[predelay:] = scale_to_energy(tail, -direct_to_reverberant)
    return _convolve(samples, response[: len(samples)], 0)


def check_band(low: float, high: float, sample_rate: int) -> None:
    check_range(low, "The band's low cutoff", 0, sample_rate / 2 - 1)
    check_range(high, "The band's high cutoff", low + 1)


def check_rt60(rt60: float) -> None:
    check_range(rt60, "rt60", 0.001, 30)


def scale_to_energy(tail: np.ndarray, energy_db: float) -> np.ndarray:
    """Scale a reverberation tail to `energy_db`, relative to a direct path of unit energy."""
    return tail * (10 ** (energy_db / 20) / np.linalg.norm(tail))


def design_band_pass(low: float, high: float, sample_rate: int, delay: int) -> np.ndarray:
    """Return the ``2 * delay + 1`` taps of a Hamming-windowed band-pass filter.

    Unlike ``scipy.signal.firwin``, it accepts cutoffs at or beyond 0 Hz and the Nyquist frequency.
    """
    low, high = max(2 * low / sample_rate, 0), min(2 * high / sample_rate, 1)
    n = np.arange(-delay, delay + 1)
    ideal = high * np.sinc(high * n) - low * np.sinc(low * n)
    return (ideal * np.hamming(len(n))).astype(np.float32)


def _convolve(samples: np.ndarray, taps: np.ndarray, delay: int) -> np.ndarray:
    """Filter by overlap-add, and return ``len(samples)`` output samples starting at index `delay`.

    Equivalent to ``scipy.signal.oaconvolve``, and up to twice as fast.
    """
    # SciPy's FFT vectorizes over four rows, so the chunk count is a multiple of four.
    n_chunk_groups = math.ceil(len(samples) / (4 * _MAX_CHUNK_TO_TAPS_RATIO * len(taps)))
    chunk_size = math.ceil(len(samples) / (4 * n_chunk_groups))
    n_fft = fft.next_fast_len(chunk_size + len(taps) - 1, real=True)
    block_size = 4 * chunk_size * math.ceil(_BLOCK_SIZE / (4 * chunk_size))
    response = fft.rfft(taps, n_fft)
    filtered = np.zeros(delay + len(samples), np.float32)
    for start in range(0, len(samples), block_size):
        spectra = fft.rfft(_split_padded_chunks(samples[start : start + block_size], chunk_size, n_fft))
        spectra *= response
        for index, chunk in enumerate(fft.irfft(spectra, n_fft, overwrite_x=True)):
            chunk_start = start + index * chunk_size
            filtered[chunk_start : chunk_start + n_fft] += chunk[: len(filtered) - chunk_start]
    return filtered[delay:]


def _split_padded_chunks(samples: np.ndarray, chunk_size: int, n_fft: int) -> np.ndarray:
    """Split `samples` into rows of length `chunk_size`, each zero-padded to `n_fft`."""
    n_full, n_remaining = divmod(len(samples), chunk_size)
    chunks = np.zeros((math.ceil(len(samples) / chunk_size), n_fft), np.float32)
    chunks[:n_full, :chunk_size] = samples[: n_full * chunk_size].reshape(n_full, chunk_size)
    chunks[n_full:, :n_remaining] = samples[n_full * chunk_size :]
    return chunks
