"""The convolution layer of the built-in networks."""

from typing import NamedTuple

import numpy as np

from skspeaker._jit import kernel
from skspeaker._simd import LANES, TILE_ROWS, allocate_aligned, load, maximum, store

_BLOCK_ROWS = 96  # outputs whose inputs stay in the cache while every panel of weights passes over them


class Convolution(NamedTuple):
    """A zero-padded convolution over time and frequency, with a bias and a ReLU."""

    #: The weights of each `LANES` output channels, of shape (n_panels, n_time_taps, span, LANES), where
    #: ``span = n_frequency_taps * n_in``.
    panels: np.ndarray
    bias: np.ndarray  #: padded to whole panels
    n_out: int
    steps: tuple[int, int, int]  #: the time stride, the frequency stride and the time dilation

    @classmethod
    def from_weights(cls, weights: np.ndarray, bias: np.ndarray, steps: tuple[int, int, int]) -> Convolution:
        """`weights` has the shape (n_time_taps, n_frequency_taps, n_in, n_out)."""
        n_time_taps, _, _, n_out = weights.shape
        if bias.shape != (n_out,) or n_time_taps % 2 == 0:
            raise ValueError(f"A convolution has weights {weights.shape} and a bias {bias.shape}.")
        return cls(pack_panels(weights), np.pad(bias, (0, -n_out % LANES)).astype(np.float32), n_out, steps)

    def __call__(self, x: np.ndarray, floor: float = 0.0) -> np.ndarray:
        """Map float32 (n_steps, n_bins, n_in) to `n_out` channels. A `floor` of -inf disables the ReLU."""
        (n_steps, n_bins, n_in), (_, n_time_taps, span, _) = x.shape, self.panels.shape
        if span % n_in or span // n_in % 2 == 0 or min(self.steps) < 0:  # the kernel has no bounds checks
            raise ValueError(f"A convolution of span {span} and steps {self.steps} got {n_in} channels.")
        time_stride, frequency_stride, dilation = self.steps
        time_padding, frequency_padding = dilation * (n_time_taps // 2), span // n_in // 2
        if time_padding or frequency_padding:
            padded = np.zeros((n_steps + 2 * time_padding, n_bins + 2 * frequency_padding, n_in), np.float32)
            padded[time_padding : time_padding + n_steps, frequency_padding : frequency_padding + n_bins] = x
        else:
            padded = np.ascontiguousarray(x, np.float32)
        shape = -(-n_steps // time_stride), -(-n_bins // frequency_stride), len(self.bias)
        output = np.empty(shape, np.float32)
        convolve(padded, self.panels, self.bias, *self.steps, floor, output)
        return output[..., : self.n_out]


def pack_panels(weights: np.ndarray) -> np.ndarray:
    """Convert weights of shape (n_time_taps, n_frequency_taps, n_in, n_out) to `Convolution.panels`."""
    n_time_taps, n_frequency_taps, n_in, n_out = weights.shape
    padded = np.pad(weights, [(0, 0)] * 3 + [(0, -n_out % LANES)])
    panels = padded.reshape(n_time_taps, n_frequency_taps * n_in, -1, LANES).transpose(2, 0, 1, 3)
    aligned = allocate_aligned.py_func(1, panels.size).reshape(panels.shape)  # type: ignore[attr-defined]
    aligned[...] = panels
    return aligned


@kernel
def convolve(
    padded: np.ndarray,
    panels: np.ndarray,
    bias: np.ndarray,
    time_stride: int,
    frequency_stride: int,
    dilation: int,
    floor: float,
    output: np.ndarray,
) -> None:
    """A matrix product that reads each patch where it lies in `padded`, which saves BLAS's copy of them."""
    n_panels, n_time_taps, span, _ = panels.shape
    n_steps, n_bins, width = output.shape
    step_size, n_rows = padded.shape[1] * padded.shape[2], n_steps * n_bins
    x = padded.reshape(padded.size)
    starts = np.empty(n_rows + 8, np.int64)  # past the end, the last row repeats
    for row in range(len(starts)):
        step, column = divmod(min(row, n_rows - 1), n_bins)
        starts[row] = step * time_stride * step_size + column * frequency_stride * padded.shape[2]
    for block in range(0, n_rows, _BLOCK_ROWS):
        for panel in range(n_panels):
            for row in range(block, min(block + _BLOCK_ROWS, n_rows), TILE_ROWS):
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = load(bias, panel * LANES)
                for tap in range(n_time_taps):
                    tap_x, first = x[tap * dilation * step_size :], (panel * n_time_taps + tap) * span
                    x0, x1, x2 = tap_x[starts[row] :], tap_x[starts[row + 1] :], tap_x[starts[row + 2] :]
                    x3, x4, x5 = tap_x[starts[row + 3] :], tap_x[starts[row + 4] :], tap_x[starts[row + 5] :]
                    x6, x7 = tap_x[starts[row + 6] :], tap_x[starts[row + 7] :]
                    for k in range(span):
                        w = load(panels, (first + k) * LANES)
                        s0, s1, s2, s3 = s0 + x0[k] * w, s1 + x1[k] * w, s2 + x2[k] * w, s3 + x3[k] * w
                        s4, s5, s6, s7 = s4 + x4[k] * w, s5 + x5[k] * w, s6 + x6[k] * w, s7 + x7[k] * w
                sums = (s0, s1, s2, s3, s4, s5, s6, s7)
                for index in range(TILE_ROWS):  # the compiler drops any sums beyond these
                    store(
                        output,
                        min(row + index, n_rows - 1) * width + panel * LANES,
                        maximum(sums[index], floor),
                    )
