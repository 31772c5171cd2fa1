"""A 3 x 3 convolution with half the multiplications, by Winograd's F(4, 3) along time.

See Lavin and Gray (2016), Fast algorithms for convolutional neural networks, CVPR, for the three transforms.
"""

from typing import NamedTuple

import numpy as np

from skspeaker._jit import kernel
from skspeaker._simd import LANES, allocate_aligned, load, maximum, store
from skspeaker.features._convolution import convolve, pack_panels

_TILE_OUTPUTS, _TILE_INPUTS = 4, 6  # time steps
_BLOCK_TILES = 3  # tiles whose transforms stay in the cache
_WEIGHT_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


class WinogradConvolution(NamedTuple):
    """A zero-padded 3 x 3 convolution with a time stride of 1, then a bias, a residual and a ReLU."""

    panels: np.ndarray  #: `pack_panels` of a convolution over frequency, for each input of a tile
    bias: np.ndarray
    frequency_stride: int

    @classmethod
    def from_weights(
        cls, weights: np.ndarray, bias: np.ndarray, frequency_stride: int
    ) -> WinogradConvolution:
        """`weights` has the shape (3, 3, n_in, n_out). Both channel counts are multiples of `LANES`."""
        n_in, n_out = weights.shape[2:]
        if weights.shape[:2] != (3, 3) or n_in % LANES or n_out % LANES or bias.shape != (n_out,):
            raise ValueError(f"A Winograd convolution has weights {weights.shape} and a bias {bias.shape}.")
        transformed = np.einsum("jt,tfio->fijo", _WEIGHT_TRANSFORM, weights).reshape(1, 3, n_in, -1)
        panels = pack_panels(transformed).reshape(_TILE_INPUTS, -1, 1, 3 * n_in, LANES)
        return cls(panels, np.array(bias, np.float32), frequency_stride)

    def __call__(self, x: np.ndarray, residual: np.ndarray | None = None) -> np.ndarray:
        """Map float32 (n_steps, n_bins, n_in) to (n_steps, ceil(n_bins / frequency_stride), n_out)."""
        shape = len(x), -(-x.shape[1] // self.frequency_stride), len(self.bias)
        # The kernel has no bounds checks.
        if residual is not None and residual.shape != shape:
            raise ValueError(f"residual has the shape {residual.shape}; expected {shape}.")
        if 3 * x.shape[2] != self.panels.shape[3]:
            raise ValueError(
                f"A Winograd convolution of span {self.panels.shape[3]} got the shape {x.shape}."
            )
        output = np.empty(shape, np.float32)
        _convolve_tiles(x, *self, output[:0] if residual is None else residual, output)
        return output


@kernel
def _convolve_tiles(
    x: np.ndarray,
    panels: np.ndarray,
    bias: np.ndarray,
    frequency_stride: int,
    residual: np.ndarray,
    output: np.ndarray,
) -> None:
    (n_steps, n_bins, n_in), (_, n_output_bins, n_out) = x.shape, output.shape
    n_tiles = _TILE_INPUTS * _BLOCK_TILES
    inputs = allocate_aligned(n_tiles, (n_bins + 2) * n_in).reshape(_TILE_INPUTS, -1, n_bins + 2, n_in)
    products = allocate_aligned(n_tiles, n_output_bins * n_out).reshape(
        _TILE_INPUTS, -1, n_output_bins, n_out
    )
    zeros = allocate_aligned(1, max(n_bins * n_in, n_out))[0]
    rows = x.reshape(n_steps, -1)
    for start in range(0, n_steps, _BLOCK_TILES * _TILE_OUTPUTS):
        for tile in range(_BLOCK_TILES):
            _transform_inputs(rows, start + tile * _TILE_OUTPUTS - 1, zeros, inputs, tile)
        for index in range(_TILE_INPUTS):
            convolve(inputs[index], panels[index], zeros, 1, frequency_stride, 1, -np.inf, products[index])
        for tile in range(_BLOCK_TILES):
            _transform_outputs(products, tile, bias, residual, output, start + tile * _TILE_OUTPUTS)


@kernel
def _transform_inputs(rows: np.ndarray, first: int, zeros: np.ndarray, inputs: np.ndarray, tile: int) -> None:
    """Transform six time steps of `rows` from `first` on, and write them between the padding bins."""

    def get_row(step: int) -> np.ndarray:
        return rows[step] if 0 <= step < len(rows) else zeros

    r0, r1, r2 = get_row(first), get_row(first + 1), get_row(first + 2)
    r3, r4, r5 = get_row(first + 3), get_row(first + 4), get_row(first + 5)
    stride, offset = inputs[0].size, tile * inputs[0, 0].size + inputs.shape[3]
    for i in range(0, rows.shape[1], LANES):
        d0, d1, d2, d3, d4, d5 = load(r0, i), load(r1, i), load(r2, i), load(r3, i), load(r4, i), load(r5, i)
        even, odd = d4 - 4 * d2, d3 - 4 * d1
        store(inputs, offset + i, 4 * d0 - 5 * d2 + d4)
        store(inputs, offset + i + stride, even + odd)
        store(inputs, offset + i + 2 * stride, even - odd)
        store(inputs, offset + i + 3 * stride, d4 - d2 + 2 * (d3 - d1))
        store(inputs, offset + i + 4 * stride, d4 - d2 - 2 * (d3 - d1))
        store(inputs, offset + i + 5 * stride, 4 * d1 - 5 * d3 + d5)


@kernel
def _transform_outputs(
    products: np.ndarray, tile: int, bias: np.ndarray, residual: np.ndarray, output: np.ndarray, first: int
) -> None:
    """Write up to four time steps of `output` from `first` on. `residual` may be empty."""
    stride, row_size = products[0].size, products[0, 0].size
    for start in range(0, row_size, len(bias)):
        for channel in range(0, len(bias), LANES):
            i = tile * row_size + start + channel
            m0, m1, m2 = load(products, i), load(products, i + stride), load(products, i + 2 * stride)
            m3, m4 = load(products, i + 3 * stride), load(products, i + 4 * stride)
            sums = (
                m0 + (m1 + m2) + (m3 + m4),
                (m1 - m2) + 2 * (m3 - m4),
                (m1 + m2) + 4 * (m3 + m4),
                (m1 - m2) + 8 * (m3 - m4) + load(products, i + 5 * stride),
            )
            for step in range(_TILE_OUTPUTS):
                if first + step < len(output):
                    index = (first + step) * row_size + start + channel
                    value = sums[step] + load(bias, channel)
                    if len(residual):
                        value = value + load(residual, index)
                    store(output, index, maximum(value, 0))
