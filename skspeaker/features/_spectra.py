"""Weighted sums of short-time power spectra, after gain normalization. Each SIMD lane is a frame."""

from typing import NamedTuple

import numpy as np

from skspeaker._jit import kernel
from skspeaker._simd import LANES, allocate_aligned, fill, load, round_up_to_lanes, store

#: Every recording is scaled to this RMS, a typical speech level on the 16-bit scale.
TARGET_RMS = 1000.0
#: The RMS of the white noise whose spectrum is added to every frame's, so that logarithms are finite.
NOISE_FLOOR_RMS = 0.5


class SpectrumConfig(NamedTuple):
    """The framing parameters, the FFT tables, and the weights that are applied to each power spectrum."""

    hop_length: int
    preemphasis: float
    window: np.ndarray
    weights: np.ndarray  #: shape (n_sums, n_fft // 2 + 1)
    floor: np.ndarray  #: the sums for white noise at `NOISE_FLOOR_RMS`
    spans: np.ndarray  #: the start and stop bins of each sum's nonzero weights
    twiddles: np.ndarray  #: cosines and sines of the FFT's angles, of shape (n_fft // 2, 2)
    bit_reversal: np.ndarray  #: the bit-reversed index of each bin in the FFT's output

    @classmethod
    def from_weights(
        cls, frame_size: int, hop_length: int, preemphasis: float, weights: np.ndarray
    ) -> SpectrumConfig:
        """Precompute the tables. The FFT size is ``2 * (weights.shape[1] - 1)``."""
        window = np.hamming(frame_size + 1)[:-1]
        weights = np.ascontiguousarray(weights, np.float32)
        floor = NOISE_FLOOR_RMS**2 * (window @ window) * weights.sum(axis=1)
        n_bins = weights.shape[1]
        is_used = weights != 0
        spans = np.c_[is_used.argmax(axis=1), n_bins - is_used[:, ::-1].argmax(axis=1)]
        half = n_bins - 1
        rotations = np.exp(-1j * np.pi * np.arange(half) / half).astype(np.complex64)
        twiddles = rotations.view(np.float32).reshape(half, 2)
        # With one axis per bit, a transpose reverses the bits of each index.
        bit_reversal = np.arange(half).reshape([2] * (half.bit_length() - 1)).T.ravel()
        return cls(hop_length, preemphasis, window, weights, floor, spans, twiddles, bit_reversal)


@kernel
def measure_signal(samples: np.ndarray) -> tuple[int, int, float, float]:
    """Return ``(start, stop, mean, std)`` of the samples between leading and trailing digital silence."""
    start, stop = 0, len(samples)
    while start < stop and samples[start] == 0:
        start += 1
    while start < stop and samples[stop - 1] == 0:
        stop -= 1
    if start == stop:
        return start, stop, 0.0, 0.0
    # Sums are relative to the first sample, so that a large DC offset causes no cancellation.
    origin, total, squares = samples[start], np.float64(0), np.float64(0)
    for block_start in range(start, stop, 1024):
        block = samples[block_start : min(block_start + 1024, stop)]
        block_total = block_squares = np.float32(0)
        for i in range(len(block)):
            block_total += block[i] - origin
            block_squares += (block[i] - origin) * (block[i] - origin)
        total, squares = total + block_total, squares + block_squares
    mean = total / (stop - start)
    return start, stop, origin + mean, np.sqrt(max(squares / (stop - start) - mean**2, 0))


@kernel
def compute_spectral_sums(
    samples: np.ndarray, mean: float, std: float, spectrum_fields: tuple
) -> tuple[np.ndarray, int]:
    """Return the sums of a `SpectrumConfig`, of shape (n_sums, at least n_frames), and n_frames."""
    hop_length, preemphasis, window, weights, floor, spans, twiddles, bit_reversal = spectrum_fields
    n_frames, half = 1 + (len(samples) - len(window)) // hop_length, len(bit_reversal)
    sums = allocate_aligned(len(weights), round_up_to_lanes(n_frames))
    scaled_window = (window * (TARGET_RMS / std)).astype(np.float32)
    n_hops = LANES + (len(window) - 1) // hop_length
    hops, emphasized = allocate_aligned(hop_length, n_hops), np.empty(hop_length * n_hops, np.float32)
    points, power = allocate_aligned(2 * half, LANES), allocate_aligned(half + 1, LANES)
    for first_frame in range(0, n_frames, LANES):
        _apply_preemphasis(
            samples, first_frame * hop_length, np.float32(mean), np.float32(preemphasis), emphasized
        )
        # With one hop per column, the same sample of consecutive frames is contiguous.
        for i in range(hop_length):
            for column in range(n_hops):
                hops[i, column] = emphasized[np.uint64(column * hop_length + i)]
        for column in range(0, -(-len(window) // hop_length)):
            window_segment = scaled_window[column * hop_length : (column + 1) * hop_length]
            for i in range(len(window_segment)):
                store(
                    points,
                    (column * hop_length + i) * LANES,
                    load(hops, i * n_hops + column) * window_segment[i],
                )
        for i in range(len(window), 2 * half):
            store(points, i * LANES, fill(0))
        _compute_fft(points, twiddles)
        _compute_power(points, twiddles, bit_reversal, power)
        for sum_index in range(len(weights)):
            taps = weights[sum_index, spans[sum_index, 0] : spans[sum_index, 1]]
            even, odd = fill(floor[sum_index]), fill(0)  # two accumulators hide the addition latency
            for i in range(len(taps)):
                even, odd = odd, even + taps[i] * load(power, (spans[sum_index, 0] + i) * LANES)
            store(sums, sum_index * sums.shape[1] + first_frame, even + odd)
    return sums, n_frames


@kernel
def _apply_preemphasis(
    samples: np.ndarray, start: int, mean: float, coefficient: float, output: np.ndarray
) -> None:
    """Fill `output` with centered, pre-emphasized samples from `start`, zero-padded at the end."""
    current, previous, output_tail = samples[start + 1 : start + len(output)], samples[start:], output[1:]
    output[0] = (previous[0] - mean) - coefficient * (samples[max(start - 1, 0)] - mean)
    for i in range(len(current)):
        output_tail[i] = (current[i] - mean) - coefficient * (previous[i] - mean)
    output_tail[len(current) :] = 0


@kernel
def _compute_fft(points: np.ndarray, twiddles: np.ndarray) -> None:
    """Compute a radix-2 FFT in place. Real and imaginary parts are on consecutive rows of `points`.

    Library FFTs transform one frame at a time, which is several times slower for frames this short.
    """
    n_points = span = len(twiddles)
    while span > 1:
        step, span = 2 * n_points // span, span // 2
        for j in range(span):
            cos, sin = fill(twiddles[np.uint64(j * step), 0]), fill(twiddles[np.uint64(j * step), 1])
            a, stride = 2 * LANES * j, 2 * LANES * span
            while a < 2 * LANES * n_points:
                a_real, a_imag = load(points, a), load(points, a + LANES)
                b_real, b_imag = load(points, a + stride), load(points, a + stride + LANES)
                real, imag = a_real - b_real, a_imag - b_imag
                store(points, a, a_real + b_real)
                store(points, a + LANES, a_imag + b_imag)
                store(points, a + stride, real * cos - imag * sin)
                store(points, a + stride + LANES, real * sin + imag * cos)
                a += 2 * stride


@kernel
def _compute_power(
    points: np.ndarray, twiddles: np.ndarray, bit_reversal: np.ndarray, power: np.ndarray
) -> None:
    """Compute the power spectrum of real frames from the FFT of ``x[0::2] + 1j * x[1::2]``."""
    half = len(bit_reversal)
    for k in range(half // 2 + 1):
        a, b = 2 * LANES * bit_reversal[k], 2 * LANES * bit_reversal[(half - k) & (half - 1)]
        a_real, a_imag = load(points, a), load(points, a + LANES)
        b_real, b_imag = load(points, b), load(points, b + LANES)
        even_real, even_imag = a_real + b_real, a_imag - b_imag
        odd_real, odd_imag = a_imag + b_imag, b_real - a_real
        cos, sin = twiddles[k, 0], twiddles[k, 1]
        real, imag = odd_real * cos - odd_imag * sin, odd_real * sin + odd_imag * cos
        low_real, low_imag = even_real + real, even_imag + imag
        high_real, high_imag = even_real - real, even_imag - imag
        store(power, k * LANES, 0.25 * (low_real * low_real + low_imag * low_imag))
        store(power, (half - k) * LANES, 0.25 * (high_real * high_real + high_imag * high_imag))
