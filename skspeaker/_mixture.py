"""Diagonal-covariance Gaussian mixtures (EM, MAP adaptation) and k-means, on standardized float32 frames.

`statistics` are the zeroth-, first- and second-order Baum-Welch statistics, with one row per component.
A `table` is a coefficient matrix in the SIMD layout of `pack_coefficients`.
"""

import math
from typing import NamedTuple

import numpy as np

from skspeaker._jit import kernel
from skspeaker._persistence import register_tag
from skspeaker._simd import (
    LANES,
    allocate_aligned,
    exp,
    fill,
    find_first_equal,
    load,
    log,
    matmul,
    maximum,
    reduce_max,
    reduce_sum,
    round_up_to_lanes,
    store,
)

VARIANCE_FLOOR = 1e-2  #: relative to the unit variance of standardized features
BLOCK_FRAMES = 64  #: small enough for a block's log densities to stay in the CPU cache
MIN_LOG_DENSITY = np.float32(-1e30)  #: a finite substitute for -inf, used for padding


@register_tag("mixture")
class Mixture(NamedTuple):
    """The parameters of a diagonal-covariance GMM. Leading axes, if any, index several mixtures."""

    weights: np.ndarray  #: shape (..., n_components)
    means: np.ndarray  #: shape (..., n_components, n_features)
    variances: np.ndarray  #: shape (..., n_components, n_features)

    def compute_coefficients(self) -> np.ndarray:
        """Return `C` such that ``expand_frames(frames) @ C.T`` is each component's weighted log density."""
        linear_terms = self.means / self.variances
        normalizers = (np.log(2 * np.pi * self.variances) + linear_terms * self.means).sum(axis=-1)
        constants = np.log(self.weights) - normalizers / 2
        return np.concatenate(
            [constants[..., None], linear_terms, -0.5 / self.variances], -1, dtype=np.float32
        )


@kernel
def expand_frames(frames: np.ndarray) -> np.ndarray:
    """Return ``[1, x, x**2]`` for each frame `x`. Their posterior-weighted sums are the statistics."""
    n_frames, n_features = frames.shape
    expanded = np.empty((n_frames, 1 + 2 * n_features), np.float32)
    for t in range(n_frames):
        expanded[t, 0] = 1
        linear, squared = expanded[t, 1:], expanded[t, 1 + n_features :]
        for i in range(n_features):
            linear[i] = frames[t, i]
            squared[i] = frames[t, i] * frames[t, i]
    return expanded


def pack_coefficients(coefficients: np.ndarray) -> np.ndarray:
    """Transpose `coefficients`, and pad to a multiple of `LANES` with components of `MIN_LOG_DENSITY`."""
    *stack, n_components, width = coefficients.shape
    n_vectors = math.ceil(n_components / LANES)
    table = np.zeros((*stack, width, n_vectors * LANES), np.float32)
    table[..., :n_components] = coefficients.mT
    table[..., 0, n_components:] = MIN_LOG_DENSITY
    return table


def e_step(
    expanded: np.ndarray, coefficients: np.ndarray, width: int | None = None
) -> tuple[np.ndarray, float]:
    """Return the statistics, of shape (n_components, 1 + 2 * n_features), and the mean log-likelihood.

    If `width` is given, only the first `width` columns of the statistics are computed.
    """
    sums, log_likelihood = accumulate_statistics(
        expanded, pack_coefficients(coefficients), width or expanded.shape[1]
    )
    return sums.T[: len(coefficients)].copy(), log_likelihood / len(expanded)


@kernel
def accumulate_statistics(expanded: np.ndarray, table: np.ndarray, width: int) -> tuple[np.ndarray, float]:
    """Return the first `width` statistics, with one column per component, and the total log-likelihood."""
    sums, log_likelihood = np.zeros((width, table.shape[1])), 0.0
    posteriors = allocate_aligned(2 * BLOCK_FRAMES, table.shape[1])
    block_sums = allocate_aligned(width, table.shape[1])
    flat_sums, flat_block_sums = sums.ravel(), block_sums.ravel()
    for start in range(0, len(expanded), 2 * BLOCK_FRAMES):
        block = expanded[start : start + 2 * BLOCK_FRAMES]
        matmul(block, table, posteriors)
        log_likelihood += apply_softmax(posteriors, len(block))
        matmul(block.T[:width], posteriors, block_sums)
        for i in range(len(flat_sums)):
            flat_sums[i] += flat_block_sums[i]
    return sums, log_likelihood


@kernel
def apply_softmax(log_densities: np.ndarray, n_rows: int) -> float:
    """Convert ``log_densities[:n_rows]`` to posteriors in place, and return the total log-likelihood."""
    # Separate passes over all rows keep iterations independent, so that the CPU can pipeline them.
    width = log_densities.shape[1]
    row_maxima = np.empty(n_rows, np.float32)
    row_sums = np.ones(round_up_to_lanes(n_rows), np.float32)
    for row in range(n_rows):
        row_maxima[row] = find_row_max(log_densities, row)
    for row in range(n_rows):
        accumulator = fill(0)
        for i in range(row * width, (row + 1) * width, LANES):
            terms = exp(load(log_densities, i) - row_maxima[row])
            store(log_densities, i, terms)
            accumulator = accumulator + terms
        row_sums[row] = reduce_sum(accumulator)
    for row in range(n_rows):
        for i in range(row * width, (row + 1) * width, LANES):
            store(log_densities, i, load(log_densities, i) * (np.float32(1) / row_sums[row]))
    log_likelihood = 0.0
    for row in range(n_rows):
        log_likelihood += row_maxima[row]
    for row in range(0, n_rows, LANES):
        log_likelihood += reduce_sum(log(load(row_sums, row)))
    return log_likelihood


@kernel
def find_row_max(values: np.ndarray, row: int) -> float:
    """Return ``values[row].max()``. ``values.shape[1]`` must be a multiple of `LANES`."""
    maxima = fill(MIN_LOG_DENSITY)
    for column in range(0, values.shape[1], LANES):
        maxima = maximum(maxima, load(values, row * values.shape[1] + column))
    return reduce_max(maxima)


@kernel
def find_row_argmax(values: np.ndarray, row: int) -> int:
    """Return ``values[row].argmax()``. ``values.shape[1]`` must be a multiple of `LANES`."""
    row_max, argmax = find_row_max(values, row), 0
    for column in range(values.shape[1] - LANES, -1, -LANES):
        lane = find_first_equal(load(values, row * values.shape[1] + column), row_max)
        argmax = column + lane if lane < LANES else argmax
    return argmax


@kernel
def compute_mean_log_likelihoods(frames: np.ndarray, bounds: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """Return the mean log-likelihood of each ``frames[bounds[i] : bounds[i + 1]]`` under each table."""
    scores = np.zeros((len(bounds) - 1, len(tables)))
    log_densities = allocate_aligned(BLOCK_FRAMES, tables.shape[2])
    for index in range(len(scores)):
        for start in range(bounds[index], bounds[index + 1], BLOCK_FRAMES):
            block = expand_frames(frames[start : min(start + BLOCK_FRAMES, bounds[index + 1])])
            for model_index in range(len(tables)):
                matmul(block, tables[model_index], log_densities)
                log_likelihood = apply_softmax(log_densities, len(block))
                scores[index, model_index] += log_likelihood / (bounds[index + 1] - bounds[index])
    return scores


def m_step(statistics: np.ndarray) -> Mixture:
    """Return the maximum-likelihood mixture. A component with a zero count becomes a standard normal."""
    n_features = statistics.shape[-1] // 2
    counts = statistics[..., :1] + 1e-6
    means = statistics[..., 1 : 1 + n_features] / counts
    mean_squares = (statistics[..., 1 + n_features :] + 1e-6) / counts
    variances = (mean_squares - means**2).clip(min=VARIANCE_FLOOR)
    weights = counts / counts.sum(axis=-2, keepdims=True)
    return Mixture(weights[..., 0], means, variances)


def compute_map_shift[Values: (float, np.ndarray)](
    count: Values, frame_sum: Values, prior_mean: Values, relevance: float
) -> Values:
    """Return the MAP-adapted mean minus `prior_mean`, given `count` frames that sum to `frame_sum`."""
    return (frame_sum - count * prior_mean) / (count + relevance)


#: The scalar version, for use in kernels.
compute_map_shift_compiled = kernel(compute_map_shift)


def split_statistics(statistics: np.ndarray, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the zeroth-order (counts) and first-order (weighted sums) statistics."""
    return statistics[..., 0], statistics[..., 1 : 1 + n_features]


def run_em(
    expanded: np.ndarray,
    statistics: np.ndarray,
    max_iter: int,
    tol: float,
    previous_statistics: np.ndarray | float = 0,
) -> tuple[np.ndarray, int]:
    """Run EM from `statistics`, and return the final statistics and the number of iterations.

    `previous_statistics`, from frames that are no longer available, are added after each E-step.
    """
    previous_log_likelihood, n_iter = -np.inf, 0
    while n_iter < max_iter:
        statistics, log_likelihood = e_step(expanded, m_step(statistics).compute_coefficients())
        statistics += previous_statistics
        n_iter += 1
        if abs(log_likelihood - previous_log_likelihood) < tol:
            break
        previous_log_likelihood = log_likelihood
    return statistics, n_iter


def initialize_statistics(expanded: np.ndarray, n_components: int, rng: np.random.RandomState) -> np.ndarray:
    """Return the statistics of up to five k-means iterations on a random sample of the frames."""
    sample = expanded[rng.permutation(len(expanded))[: 100 * n_components]]
    n_features = expanded.shape[1] // 2
    centers = np.resize(sample[:n_components, 1 : 1 + n_features], (n_components, n_features))
    return run_k_means(sample, centers, 5, np.zeros((n_components, expanded.shape[1])))


@kernel
def run_k_means(
    rows: np.ndarray, centers: np.ndarray, max_iter: int, previous_sums: np.ndarray
) -> np.ndarray:
    """Run Lloyd's algorithm on rows that begin with ``[1, x]``, and return the sum of each cluster's rows.

    `previous_sums`, from rows that are no longer available, keep their cluster assignments.
    """
    width, sums, assignments = 1 + centers.shape[1], previous_sums.copy(), np.full(len(rows), -1)
    for _ in range(max_iter):
        table, n_reassigned = pack_centers(centers), 0
        similarities, sums = allocate_aligned(BLOCK_FRAMES, table.shape[1]), previous_sums.copy()
        for start in range(0, len(rows), BLOCK_FRAMES):
            block = rows[start : start + BLOCK_FRAMES]
            matmul(block[:, :width], table, similarities)
            for t in range(len(block)):
                k = find_row_argmax(similarities, t)
                n_reassigned, assignments[start + t] = n_reassigned + (assignments[start + t] != k), k
                cluster_sum = sums[k]
                for i in range(len(cluster_sum)):
                    cluster_sum[i] += block[t, i]
        if n_reassigned == 0:
            break
        centers = centers.copy()
        for k in range(len(centers)):
            for i in range(centers.shape[1] if sums[k, 0] > 0 else 0):
                centers[k, i] = sums[k, 1 + i] / sums[k, 0]
    return sums


@kernel
def pack_centers(centers: np.ndarray) -> np.ndarray:
    """Return a table whose product with ``[1, x]`` is ``|x|**2 - |x - center|**2`` for each center."""
    table = allocate_aligned(1 + centers.shape[1], round_up_to_lanes(len(centers)))
    table[0, len(centers) :] = MIN_LOG_DENSITY
    for k in range(len(centers)):
        for i in range(centers.shape[1]):
            table[0, k] -= centers[k, i] ** 2
            table[1 + i, k] = 2 * centers[k, i]
    return table
