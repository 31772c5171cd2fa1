"""A pulse-and-noise vocoder, which synthesizes both animal calls and pitch-shifted speech for the VAD.

Both classes pass through it, so its artifacts do not predict the label. A spectral envelope is an array of
magnitudes of shape (n_frames, len(FREQUENCIES)), with one frame per `HOP_LENGTH` samples.
"""

from typing import NamedTuple

import numpy as np
from manifest import HOP_LENGTH, SAMPLE_RATE
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from scipy import fft, ndimage, signal

N_FFT = 512
FREQUENCIES = fft.rfftfreq(N_FFT, 1 / SAMPLE_RATE).astype(np.float32)
ANALYSIS_WINDOW = signal.get_window("hann", N_FFT).astype(np.float32)
SYNTHESIS_WINDOW = signal.get_window("hann", 2 * HOP_LENGTH).astype(np.float32)
MIN_LAG, MAX_LAG = SAMPLE_RATE // 500, SAMPLE_RATE // 70


class SpeechParameters(NamedTuple):
    """One row per frame."""

    f0: np.ndarray  #: in Hz, interpolated across unvoiced frames
    voicing: np.ndarray  #: from 0 to 1
    envelope: np.ndarray


def upsample_track(track: np.ndarray, factor: int) -> np.ndarray:
    """Interpolate linearly to `factor` times as many values."""
    track = track.astype(np.float32)
    slopes = np.diff(track, append=track[-1])
    return (track[:, None] + slopes[:, None] * (np.arange(factor, dtype=np.float32) / factor)).ravel()


def draw_white_noise(rng: Generator, length: int) -> np.ndarray:
    """Return uniform noise of unit variance."""
    return (rng.random(length, np.float32) - 0.5) * 12**0.5


def synthesize_pulses(
    rng: Generator,
    f0: np.ndarray,
    hop_length: int,
    jitter: np.ndarray | float,
    subharmonic_depth: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Return a band-limited pulse train of unit power, from tracks with one value per `hop_length` samples.

    `jitter` is the relative std of each period, and a third of that of each amplitude.
    `subharmonic_depth` modulates the amplitudes at a half, a third or a quarter of `f0`.
    """
    length, phase = len(f0) * hop_length, np.r_[0, np.cumsum(f0)] * (hop_length / SAMPLE_RATE)
    cycles = np.arange(int(phase[-1]) + 1)
    indices = (phase.searchsorted(cycles, "right") - 1).clip(max=len(f0) - 1)
    jitter, depth = (np.broadcast_to(track, f0.shape)[indices] for track in (jitter, subharmonic_depth))
    offsets = signal.lfilter([1], [1, -0.9], jitter * rng.normal(size=len(cycles)))
    times = np.interp(cycles + offsets, phase, np.arange(len(phase)) * hop_length)
    amplitudes = np.sqrt(SAMPLE_RATE / f0[indices]) * (1 + 3 * jitter * rng.normal(size=len(cycles)))
    amplitudes *= 1 + depth * np.cos(cycles * (2 * np.pi / rng.choice([2, 2, 3, 4])))
    taps = times.astype(int)[:, None] + np.arange(-5, 7)
    distances = (taps - times[:, None]).astype(np.float32)
    values = amplitudes[:, None] * np.sinc(distances) * (1 - (distances / 6) ** 2) ** 2
    pulses = np.bincount(taps.ravel() + 5, values.ravel(), length + 12)[5 : 5 + length]
    return pulses.astype(np.float32) - upsample_track(np.sqrt(f0 / SAMPLE_RATE), hop_length)


def apply_envelope(excitation: np.ndarray, envelope: np.ndarray) -> np.ndarray:
    """Filter `len(envelope) * HOP_LENGTH` samples by overlap-add, with zero phase."""
    frames = sliding_window_view(np.pad(excitation, HOP_LENGTH // 2), 2 * HOP_LENGTH)[::HOP_LENGTH]
    buffers = np.zeros((len(frames), N_FFT), np.float32)
    margin = N_FFT // 2 - HOP_LENGTH
    buffers[:, margin:-margin] = frames * SYNTHESIS_WINDOW
    filtered = fft.irfft(fft.rfft(buffers) * envelope.astype(np.float32))
    blocks = np.pad(filtered, ((0, 0), (0, -N_FFT % HOP_LENGTH))).reshape(len(frames), -1, HOP_LENGTH)
    output = np.zeros((len(frames) + blocks.shape[1], HOP_LENGTH), np.float32)
    for index in range(blocks.shape[1]):
        output[index : index + len(frames)] += blocks[:, index]
    return output.ravel()[margin + HOP_LENGTH // 2 :][: len(excitation)]


def warp_envelope(envelope: np.ndarray, formant_ratio: np.ndarray | float) -> np.ndarray:
    """Multiply the formant frequencies by `formant_ratio`, a scalar or one value per frame."""
    bins = np.rint(np.arange(len(FREQUENCIES)) / np.reshape(formant_ratio, (-1, 1))).astype(int)
    return np.take_along_axis(envelope, bins.clip(max=len(FREQUENCIES) - 1), axis=1)


def analyze_speech(waveform: np.ndarray) -> SpeechParameters:
    """Estimate f0 by autocorrelation, and the envelope by averaging the power over one harmonic spacing."""
    frames = sliding_window_view(np.pad(waveform, (N_FFT - HOP_LENGTH) // 2), N_FFT)[::HOP_LENGTH]
    power = np.abs(fft.rfft(frames * ANALYSIS_WINDOW)) ** 2 + 1e-10
    autocorrelation = fft.irfft(np.sqrt(power) * ((FREQUENCIES > 60) & (FREQUENCIES < 2000)))
    candidates = autocorrelation[:, MIN_LAG:MAX_LAG] / autocorrelation[:, :1]
    strength = ndimage.median_filter(candidates.max(axis=1), 3)
    voicing = np.interp(strength, [0.17, 0.3], [0, 1])
    f0 = SAMPLE_RATE / (MIN_LAG + candidates.argmax(axis=1))
    level = power.sum(axis=1)
    is_reliable = (voicing > 0.9) & (level > 0.02 * level.max())
    is_reliable[level.argmax()] = True
    median_f0 = np.quantile(f0[is_reliable], 0.5, method="nearest")
    reliable = np.flatnonzero(is_reliable & (np.abs(np.log(f0 / median_f0)) < 0.45))  # no octave errors
    f0 = np.interp(np.arange(len(f0)), reliable, ndimage.median_filter(f0[reliable], 5))
    width = max(round(median_f0 / FREQUENCIES[1]), 3)
    smoothed = ndimage.convolve1d(power, np.ones(width) / width, axis=1)
    smoothed = ndimage.convolve1d(smoothed, [0.25, 0.5, 0.25], axis=1)
    return SpeechParameters(ndimage.uniform_filter1d(f0, 3), voicing, np.sqrt(smoothed))


def synthesize_speech(rng: Generator, parameters: SpeechParameters, jitter: float) -> np.ndarray:
    f0, voicing, envelope = parameters
    pulses = synthesize_pulses(rng, f0, HOP_LENGTH, jitter)
    aperiodicity = np.maximum(1 - voicing[:, None], 0.03 + rng.uniform(0.1, 0.8) * FREQUENCIES / 8000)
    periodic = apply_envelope(pulses, envelope * np.sqrt(1 - aperiodicity**2))
    return periodic + apply_envelope(draw_white_noise(rng, len(pulses)), envelope * aperiodicity)
