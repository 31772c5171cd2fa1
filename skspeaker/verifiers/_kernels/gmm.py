"""Log-likelihood ratios of MAP-adapted mixtures against their background model."""

from typing import Any

import numpy as np

from skspeaker import _mixture as mixture
from skspeaker._jit import kernel
from skspeaker._simd import (
    LANES,
    allocate_aligned,
    exp,
    fill,
    load,
    log,
    matmul,
    maximum,
    round_up_to_lanes,
    store,
)


@kernel
def compute_llr_coefficients(
    statistics: np.ndarray, means: np.ndarray, precisions: np.ndarray, relevance: float
) -> np.ndarray:
    """Return the weights of ``[1, x]`` in each Gaussian's LLR: (n_groups, n_components, width, LANES)."""
    n_speakers, n_components, width = statistics.shape
    n_groups = round_up_to_lanes(n_speakers) // LANES
    coefficients = allocate_aligned(n_groups * n_components * width, LANES).reshape(
        n_groups, n_components, width, LANES
    )
    for speaker in range(n_speakers):
        group, lane = coefficients[speaker // LANES], speaker % LANES
        for k in range(n_components):
            count, constant = statistics[speaker, k, 0], 0.0
            for i in range(width - 1):
                shift = mixture.compute_map_shift_compiled(
                    count, statistics[speaker, k, 1 + i], means[k, i], relevance
                )
                group[k, 1 + i, lane] = shift * precisions[k, i]
                constant -= shift * precisions[k, i] * (means[k, i] + shift / 2)
            group[k, 0, lane] = constant
    return coefficients


@kernel
def select_top_gaussians(frames: np.ndarray, table: np.ndarray, n_best: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's top `n_best` Gaussians and renormalized log posteriors, one column per frame."""
    top_indices, log_posteriors = (
        np.empty((n_best, len(frames)), np.int32),
        allocate_aligned(n_best, round_up_to_lanes(len(frames))),
    )
    densities = allocate_aligned(mixture.BLOCK_FRAMES, table.shape[1])
    for start in range(0, len(frames), mixture.BLOCK_FRAMES):
        block = mixture.expand_frames(frames[start : start + mixture.BLOCK_FRAMES])
        matmul(block, table, densities)
        for c in range(n_best):
            for t in range(len(block)):
                k = mixture.find_row_argmax(densities, t)
                top_indices[c, start + t], log_posteriors[c, start + t], densities[t, k] = (
                    k,
                    densities[t, k],
                    mixture.MIN_LOG_DENSITY,
                )
    for t in range(0, log_posteriors.shape[1], LANES):
        norm = _compute_logsumexp(log_posteriors, t, log_posteriors.shape[1])
        for i in range(t, log_posteriors.size, log_posteriors.shape[1]):
            store(log_posteriors, i, load(log_posteriors, i) - norm)
    return top_indices, log_posteriors


@kernel
def _compute_logsumexp(terms: np.ndarray, start: int, step: int) -> Any:
    """Return the logsumexp of a column of SIMD vectors."""
    max_term, norm = fill(mixture.MIN_LOG_DENSITY), fill(0)
    for row in range(len(terms)):
        max_term = maximum(max_term, load(terms, start + row * step))
    for row in range(len(terms)):
        norm = norm + exp(load(terms, start + row * step) - max_term)
    return max_term + log(norm)


@kernel
def compute_mean_llrs(
    frames: np.ndarray,
    bounds: np.ndarray,
    top_indices: np.ndarray,
    log_posteriors: np.ndarray,
    coefficients: np.ndarray,
) -> np.ndarray:
    """Return each recording's mean log-likelihood ratio. Each SIMD lane is a speaker."""
    (n_groups, _, width, _), last = coefficients.shape, len(top_indices) - 1
    scores, terms = np.zeros((len(bounds) - 1, n_groups * LANES)), allocate_aligned(len(top_indices), LANES)
    for g in range(n_groups):
        group = coefficients[g]
        for r in range(len(scores)):
            score = scores[r, g * LANES :]
            for t in range(bounds[r], bounds[r + 1]):
                frame = frames[t]
                # Four accumulators hide the latency. Indices past the end repeat the last Gaussian.
                for c0 in range(0, len(top_indices), 4):
                    c1, c2, c3 = min(c0 + 1, last), min(c0 + 2, last), min(c0 + 3, last)
                    k0, k1 = top_indices[c0, t] * width * LANES, top_indices[c1, t] * width * LANES
                    k2, k3 = top_indices[c2, t] * width * LANES, top_indices[c3, t] * width * LANES
                    s0, s1, s2, s3 = load(group, k0), load(group, k1), load(group, k2), load(group, k3)
                    for i in range(len(frame)):
                        x, row = frame[i], (i + 1) * LANES
                        s0, s1 = s0 + x * load(group, k0 + row), s1 + x * load(group, k1 + row)
                        s2, s3 = s2 + x * load(group, k2 + row), s3 + x * load(group, k3 + row)
                    store(terms, c0 * LANES, s0 + log_posteriors[c0, t])
                    store(terms, c1 * LANES, s1 + log_posteriors[c1, t])
                    store(terms, c2 * LANES, s2 + log_posteriors[c2, t])
                    store(terms, c3 * LANES, s3 + log_posteriors[c3, t])
                store(terms, 0, _compute_logsumexp(terms, 0, LANES))
                for lane in range(LANES):
                    score[lane] += terms[0, lane]
            for lane in range(LANES):
                score[lane] /= bounds[r + 1] - bounds[r]
    return scores
