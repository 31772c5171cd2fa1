"""Vector quantization distortion. Each SIMD lane is a codeword."""

import numpy as np

from skspeaker._jit import kernel
from skspeaker._mixture import BLOCK_FRAMES, MIN_LOG_DENSITY
from skspeaker._simd import LANES, allocate_aligned, fill, load, matmul, maximum, reduce_max, reduce_sum


@kernel
def compute_mean_distortions(frames: np.ndarray, bounds: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """Return each recording's mean squared distance to the nearest codeword of each packed codebook."""
    distortions = np.zeros((len(bounds) - 1, len(tables)))
    products = allocate_aligned(BLOCK_FRAMES, tables.shape[2])
    for r in range(len(distortions)):
        recording = frames[bounds[r] : bounds[r + 1]]
        for start in range(0, len(recording), BLOCK_FRAMES):
            block = recording[start : start + BLOCK_FRAMES]
            squares = _sum_squares(block.ravel())  # `pack_centers` omits this term
            for model in range(len(tables)):
                matmul(block, tables[model, 1:], products)
                max_sum = _sum_row_maxima(products[: len(block)], tables[model, 0])
                distortions[r, model] += (squares - max_sum) / len(recording)
    return distortions


@kernel
def _sum_squares(values: np.ndarray) -> float:
    """Sum the squares in a fixed order, because the compiler's order would depend on the machine."""
    n_vectorized, accumulator = len(values) - len(values) % LANES, fill(0)
    for i in range(0, n_vectorized, LANES):
        accumulator = accumulator + load(values, i) * load(values, i)
    result = np.float64(reduce_sum(accumulator))
    for value in values[n_vectorized:]:
        result += value * value
    return result


@kernel
def _sum_row_maxima(products: np.ndarray, offsets: np.ndarray) -> float:
    """Return ``(products + offsets).max(axis=1).sum()``."""
    result = 0.0
    for row in range(len(products)):
        best = fill(MIN_LOG_DENSITY)
        for column in range(0, len(offsets), LANES):
            best = maximum(best, load(products, row * len(offsets) + column) + load(offsets, column))
        result += reduce_max(best)
    return result
