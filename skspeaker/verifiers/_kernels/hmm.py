"""Emission log-likelihoods and the forward-backward algorithm for left-to-right GMM-HMMs."""

import numpy as np

from skspeaker import _mixture as mixture
from skspeaker._jit import kernel
from skspeaker._simd import LANES, allocate_aligned, exp, fill, load, log, matmul, maximum, store

LOG_ZERO = -1e30  #: a log probability that stays finite under addition


@kernel
def compute_log_emissions(
    expanded: np.ndarray, coefficients: np.ndarray, posteriors: np.ndarray
) -> np.ndarray:
    """Return each mixture's log-likelihood of each frame. SIMD lanes are frames, as mixtures are small.

    Unless `posteriors` is empty, it receives each Gaussian's posterior within its mixture.
    """
    (n_mixtures, n_components, width), n_frames = coefficients.shape, len(expanded)
    flat_coefficients, group_size = coefficients.reshape(-1, width), max(1, 64 // n_components)
    result, tile = np.empty((n_mixtures, n_frames), np.float32), allocate_aligned(width, LANES)
    densities, buffer = allocate_aligned(group_size * n_components, LANES), allocate_aligned(1, LANES)
    for start in range(0, n_frames, LANES):
        count = min(LANES, n_frames - start)
        for t in range(count):
            for i in range(width):
                tile[i, t] = expanded[start + t, i]
        for m in range(n_mixtures):
            first = m % group_size * n_components
            if first == 0:
                matmul(flat_coefficients[m * n_components : (m + group_size) * n_components], tile, densities)
            max_density, norm = fill(mixture.MIN_LOG_DENSITY), fill(0)
            for k in range(first, first + n_components):
                max_density = maximum(max_density, load(densities, k * LANES))
            for k in range(first, first + n_components):
                store(densities, k * LANES, exp(load(densities, k * LANES) - max_density))
                norm = norm + load(densities, k * LANES)
            store(buffer, 0, max_density + log(norm))
            for t in range(count):
                result[m, start + t] = buffer[0, t]
            for k in range(n_components if len(posteriors) else 0):
                store(buffer, 0, load(densities, (first + k) * LANES) / norm)
                for t in range(count):
                    posteriors[m * n_components + k, start + t] = buffer[0, t]
    return result


@kernel
def _add_logs(a: float, b: float) -> float:
    """Return log(exp(a) + exp(b)), to float32 precision."""
    difference = abs(a - b)
    return max(a, b) + (np.log(np.float32(1) + np.exp(np.float32(-difference))) if difference < 16 else 0)


@kernel
def _compute_forward_lattice(emissions: np.ndarray, stay: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Return the forward lattice. `log_prior`, each state's log probability before a frame, is updated."""
    n_states, n_frames = emissions.shape
    alpha, log_stay, log_leave = np.empty((n_frames, n_states)), np.log(stay), np.log(1 - stay[:-1])
    for t in range(n_frames):
        for s in range(n_states):
            alpha[t, s] = log_prior[s] + emissions[s, t]
        log_prior[0] = alpha[t, 0] + log_stay[0]
        for s in range(1, n_states):
            log_prior[s] = _add_logs(alpha[t, s] + log_stay[s], alpha[t, s - 1] + log_leave[s - 1])
    return alpha


@kernel
def run_forward(emissions: np.ndarray, stay: np.ndarray, log_prior: np.ndarray) -> None:
    """Advance each HMM's row of `log_prior` in place over a block of frames."""
    for hmm in range(len(stay)):
        _compute_forward_lattice(emissions[hmm], stay[hmm], log_prior[hmm])


@kernel
def run_forward_backward(
    emissions: np.ndarray, bounds: np.ndarray, stay: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the state occupancies, the expected transition counts, and the total log-likelihood."""
    n_states = len(stay)
    occupancy, transition_counts, log_likelihood = (
        np.zeros(emissions.shape, np.float32),
        np.zeros((n_states, 2)),
        0.0,
    )
    log_odds = np.log((1 - stay[:-1]) / stay[1:])
    for r in range(len(bounds) - 1):
        start, stop = bounds[r], bounds[r + 1]
        log_prior = np.full(n_states, LOG_ZERO)
        log_prior[0] = 0
        alpha = _compute_forward_lattice(np.ascontiguousarray(emissions[:, start:stop]), stay, log_prior)
        last = np.exp(alpha[-1] - alpha[-1].max())
        log_likelihood += alpha[-1].max() + np.log(last.sum())
        occupancy[:, stop - 1] = last / last.sum()
        # The backward pass splits each state's posterior between its self-loop and its predecessor.
        for t in range(stop - 1, start, -1):
            previous_alpha = alpha[t - 1 - start]
            for s in range(n_states):
                self_loop = occupancy[s, t]
                if s > 0 and self_loop > 0:
                    self_loop /= 1 + np.exp(
                        min(previous_alpha[s - 1] - previous_alpha[s] + log_odds[s - 1], 100.0)
                    )
                    occupancy[s - 1, t - 1] += occupancy[s, t] - self_loop
                    transition_counts[s - 1, 1] += occupancy[s, t] - self_loop
                occupancy[s, t - 1] += self_loop
                transition_counts[s, 0] += self_loop
    return occupancy, transition_counts, log_likelihood
