"""Random degradation in the frequency domain, for training-time augmentation."""

import numpy as np
from scipy import fft

from skspeaker.augment._filters import scale_to_energy
from skspeaker.augment._noise import sample_white_spectrum

_REVERB_SECONDS = 0.25


def degrade_at_random(samples: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Apply reverberation, equalization, noise and band limiting, each with a probability and at random.

    All four stages operate on one spectrum, so the cost is about three FFTs.
    """
    n_tail = round(_REVERB_SECONDS * sample_rate)
    n_fft = fft.next_fast_len(len(samples) + n_tail, real=True)
    spectrum = fft.rfft(samples - samples.mean(), n_fft)
    frequencies = np.linspace(0, sample_rate / 2, len(spectrum), dtype=np.float32)
    mels = np.log1p(frequencies / 700) / np.log1p(frequencies[-1] / 700)  # from 0 to 1

    if rng.random() < 0.3:
        spectrum *= fft.rfft(_make_room_response(n_tail, rng), n_fft)
    if rng.random() < 0.5:
        spectrum *= _make_smooth_gains(mels, rng, std_db=3, n_knots=6)
    if rng.random() < 0.7:
        gains = _make_noise_gains(frequencies, mels, rng)
        noise = sample_white_spectrum(len(frequencies), rng) * gains
        snr = rng.uniform(3, 20)
        noise_fraction = 10 ** (-snr / 10) * n_fft / len(samples)  # the noise fills the padding too
        spectrum += noise * np.sqrt(
            noise_fraction * _compute_energy(spectrum) / _compute_energy(noise), dtype=np.float32
        )
    if rng.random() < 0.3:
        spectrum /= _make_band_attenuation(frequencies, rng)
    return fft.irfft(spectrum, n_fft)[: len(samples)]


def _make_room_response(length: int, rng: np.random.Generator) -> np.ndarray:
    """Return an impulse response: the direct path, then exponentially decaying noise."""
    rt60 = rng.uniform(0.15, 0.8)
    decay = np.geomspace(1, 10 ** (-3 * _REVERB_SECONDS / rt60), length, dtype=np.float32)
    tail = rng.standard_normal(length, np.float32) * decay
    response = scale_to_energy(tail, energy_db=rng.uniform(-12, 3))
    response[0] = 1
    return response


def _make_smooth_gains(
    mels: np.ndarray, rng: np.random.Generator, *, std_db: float, n_knots: int
) -> np.ndarray:
    """Return gains interpolated between mel-spaced knots drawn from N(0, std_db**2) in dB."""
    knots = 10 ** (rng.normal(0, std_db, n_knots) / 20)
    return np.interp(mels, np.linspace(0, 1, n_knots), knots).astype(np.float32)


def _make_noise_gains(frequencies: np.ndarray, mels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random noise spectrum: narrowband, or broadband with a tilt and ripple."""
    if rng.random() < 0.35:
        center = float(np.interp(rng.uniform(0.03, 0.9), mels, frequencies))
        distance = (frequencies - center) / rng.uniform(50, 500)
        return 1 / (1 + np.square(np.square(np.square(distance))))  # much faster than distance**8
    ripple = _make_smooth_gains(mels, rng, std_db=6, n_knots=10)
    slope = rng.uniform(-0.25, 1.25)
    return ripple * (1 + frequencies / 200) ** -slope


def _make_band_attenuation(frequencies: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the reciprocal magnitude response of a random Butterworth band-pass filter."""
    low = rng.uniform(50, 450)
    high = rng.uniform(2800, rng.choice([4200, 7000]))
    order = int(rng.integers(3, 12))
    # Above 1 outside the band. The bounds keep the power within float32.
    frequency_ratio = np.maximum(low / frequencies.clip(min=low / 20), frequencies / high).clip(0.1, 20)
    return np.sqrt(1 + frequency_ratio ** (2 * order))


def _compute_energy(spectrum: np.ndarray) -> float:
    components = spectrum.view(np.float32)
    return np.einsum("i,i->", components, components, dtype=np.float64)
