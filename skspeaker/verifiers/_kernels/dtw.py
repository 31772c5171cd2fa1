"""The recursion of dynamic time warping. Each SIMD lane is a template."""

import numpy as np

from skspeaker._jit import kernel
from skspeaker._simd import LANES, TILE_ROWS, allocate_aligned, fill, load, matmul, minimum, store

_MAX_COST = np.float32(1e30)


@kernel
def align_to_templates(
    augmented_frames: np.ndarray,
    bounds: np.ndarray,
    lengths: np.ndarray,
    coefficients: np.ndarray,
    symmetric: bool,
    band: float,
    lattice: np.ndarray,
) -> np.ndarray:
    """Align each recording with a group of templates, storing one row of cumulative costs.

    Unless `lattice` is empty, it receives the first template's cumulative cost matrix.
    """
    width = coefficients.shape[1]
    distances = np.empty((len(bounds) - 1, LANES))
    cumulative_costs, costs = allocate_aligned(width // LANES, LANES), allocate_aligned(TILE_ROWS, width)
    for r in range(len(distances)):
        recording = augmented_frames[bounds[r] : bounds[r + 1]]
        for frame in range(len(recording)):
            if frame % TILE_ROWS == 0:
                matmul(recording[frame : frame + TILE_ROWS], coefficients, costs)
            row = costs[frame % TILE_ROWS]
            if band < 1:
                _apply_band(row.reshape(-1, LANES), frame, len(recording), lengths, band)
            if symmetric:
                _apply_symmetric_step(row, cumulative_costs, frame == 0)
            else:
                _apply_asymmetric_step(row, cumulative_costs, frame == 0, len(recording), lengths)
            for j in range(lattice.shape[1]):
                lattice[frame, j] = cumulative_costs[j, 0]
        for lane in range(LANES):
            distances[r, lane] = max(cumulative_costs[lengths[lane] - 1, lane], 0) / (
                len(recording) + lengths[lane] * symmetric
            )
    return distances


@kernel
def _apply_band(costs: np.ndarray, frame: int, n_frames: int, lengths: np.ndarray, band: float) -> None:
    for lane in range(LANES):
        slope = (lengths[lane] - 1) / (n_frames - 1)
        width = max(slope, 1, band * lengths[lane]) + 1e-3
        costs[: max(0, int(np.ceil(frame * slope - width))), lane] = _MAX_COST
        costs[int(frame * slope + width) + 1 : lengths[lane], lane] = _MAX_COST


@kernel
def _apply_symmetric_step(costs: np.ndarray, cumulative_costs: np.ndarray, is_first: bool) -> None:
    left, diagonal = fill(_MAX_COST), fill(0 if is_first else _MAX_COST)
    for j in range(len(cumulative_costs)):
        above = fill(_MAX_COST) if is_first else load(cumulative_costs, j * LANES)
        left = load(costs, j * LANES) + minimum(left, minimum(above, diagonal))
        store(cumulative_costs, j * LANES, left)
        diagonal = above


@kernel
def _apply_asymmetric_step(
    costs: np.ndarray, cumulative_costs: np.ndarray, is_first: bool, n_frames: int, lengths: np.ndarray
) -> None:
    # Skips of more than two frames are allowed only if shorter ones cannot reach the template's end.
    penalties = np.zeros((1 + max(2, (lengths.max() + n_frames - 3) // (n_frames - 1)), LANES), np.float32)
    for skip in range(3, len(penalties)):
        for lane in range(LANES):
            penalties[skip, lane] = 0 if (skip - 1) * (n_frames - 1) < lengths[lane] - 1 else _MAX_COST
    for j in range(len(cumulative_costs) - 1, -1, -1):
        best = fill(0 if is_first and j == 0 else _MAX_COST)
        for skip in range(0 if is_first else min(j + 1, len(penalties))):
            best = minimum(best, load(cumulative_costs, (j - skip) * LANES) + load(penalties, skip * LANES))
        store(cumulative_costs, j * LANES, best + load(costs, j * LANES))
