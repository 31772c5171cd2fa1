"""The forward algorithm and Baum-Welch for left-to-right GMM-HMMs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skspeaker import _mixture as mixture
from skspeaker._persistence import register_tag
from skspeaker.verifiers._kernels.hmm import (
    LOG_ZERO,
    compute_log_emissions,
    run_forward,
    run_forward_backward,
)
from skspeaker.verifiers._validation import check_array

_BLOCK_FRAMES = 256  # bounds the memory of the emission log-likelihoods
_NO_POSTERIORS = np.empty((0, 0), np.float32)


@register_tag("hmm")
class HMM(NamedTuple):
    """A left-to-right HMM without skips, which starts in its first state and may end in any."""

    stay: np.ndarray  #: the self-loop probabilities, of shape (n_states,)
    emissions: mixture.Mixture  #: one mixture per state


@register_tag("hmm-statistics")
class HMMStatistics(NamedTuple):
    """The sufficient statistics that an E-step passes to an M-step."""

    transition_counts: np.ndarray  #: the expected self-loops and exits, of shape (n_states, 2)
    emissions: np.ndarray  #: shape (n_states, n_components, 1 + 2 * n_features)

    def add(self, other: HMMStatistics | None) -> HMMStatistics:
        """Return the sum of these statistics and `other`."""
        if other is None:
            return self
        return HMMStatistics(
            self.transition_counts + other.transition_counts, self.emissions + other.emissions
        )


def hmm_log_likelihood(
    frames: ArrayLike, stay: ArrayLike, weights: ArrayLike, means: ArrayLike, variances: ArrayLike
) -> float:
    r"""Log-likelihood of a recording under a left-to-right hidden Markov model, by the forward algorithm.

    .. math:: \ln p(x_1 \dots x_T) = \ln \sum_s \alpha_T(s), \qquad
        \alpha_t(s) = \bigl[a_s \alpha_{t-1}(s) + (1 - a_{s-1}) \alpha_{t-1}(s - 1)\bigr] b_s(x_t)

    where :math:`b_s` is state :math:`s`'s mixture of Gaussians with diagonal covariances. The HMM starts
    in its first state and may end in any. The score of `HMMVerifier` is this value minus the background
    model's, divided by :math:`T`.

    Parameters
    ----------
    frames : array-like of shape (n_frames, n_features)
    stay : array-like of shape (n_states,)
        :math:`a_s`, the self-loop probabilities. The last must be 1, and the others in (0, 1).
    weights : array-like of shape (n_states, n_components)
    means, variances : array-like of shape (n_states, n_components, n_features)
        The mixtures. Weights and variances must be positive.

    Returns
    -------
    log_likelihood : float
        The densities are computed in float32.

    References
    ----------
    .. [1] L. R. Rabiner, "A Tutorial on Hidden Markov Models and Selected Applications in Speech
       Recognition", Proceedings of the IEEE 77(2), 1989.

    Examples
    --------
    An HMM with state means 0 and 5 scores a rising sequence higher than a falling one:

    >>> hmm = dict(stay=[0.5, 1], weights=[[1], [1]], means=[[[0]], [[5]]], variances=[[[1]], [[1]]])
    >>> rise, fall = [[0], [5]], [[5], [0]]
    >>> round(hmm_log_likelihood(rise, **hmm), 1), round(hmm_log_likelihood(fall, **hmm), 1)
    (-2.5, -15.0)
    """
    means = check_array(means, "means", "n_states", "n_components", "n_features")
    n_states, n_components, n_features = means.shape
    frames = check_array(frames, "frames", "n_frames", n_features)
    stay = check_array(stay, "stay", n_states)
    weights = check_array(weights, "weights", n_states, n_components)
    variances = check_array(variances, "variances", *means.shape)
    if stay[-1] != 1 or ((stay[:-1] <= 0) | (stay[:-1] >= 1)).any():
        raise ValueError(f"stay must be in (0, 1), and 1 for the last state; got {stay}.")
    if (weights <= 0).any() or (variances <= 0).any():
        raise ValueError(
            f"weights and variances must be positive; got minima of {weights.min()} and {variances.min()}."
        )
    center = means.mean(axis=(0, 1))  # centering limits float32 cancellation
    coefficients = mixture.Mixture(weights, means - center, variances).compute_coefficients()
    centered = (frames - center).astype(np.float32, order="C")
    return compute_log_likelihoods(centered, stay[None].copy(), np.ascontiguousarray(coefficients)).item()


def compute_log_likelihoods(frames: np.ndarray, stay: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the `hmm_log_likelihood` of one recording's float32 frames under each HMM.

    `stay` has shape (n_hmms, n_states), and `coefficients` stacks all their states' mixtures.
    """
    log_prior = np.full(stay.shape, LOG_ZERO)
    log_prior[:, 0] = 0
    for start in range(0, len(frames), _BLOCK_FRAMES):
        expanded = mixture.expand_frames(frames[start : start + _BLOCK_FRAMES])
        emissions = compute_log_emissions(expanded, coefficients, _NO_POSTERIORS)
        run_forward(emissions.reshape(*stay.shape, -1), stay, log_prior)
    return np.logaddexp.reduce(log_prior, axis=1)


def e_step(expanded: np.ndarray, bounds: np.ndarray, hmm: HMM) -> tuple[HMMStatistics, float]:
    """Return the statistics of the recordings in `bounds`, and the mean per-frame log-likelihood."""
    coefficients = hmm.emissions.compute_coefficients()
    n_states, n_components, _ = coefficients.shape
    posteriors = np.empty((n_states * n_components, len(expanded)), np.float32)
    log_densities = compute_log_emissions(expanded, coefficients, posteriors)
    occupancy, transition_counts, log_likelihood = run_forward_backward(log_densities, bounds, hmm.stay)
    posteriors *= occupancy.repeat(n_components, axis=0)
    emissions = (posteriors @ expanded).reshape(coefficients.shape)
    return HMMStatistics(transition_counts, emissions.astype(float)), log_likelihood / len(expanded)


def m_step(statistics: HMMStatistics) -> HMM:
    """Return the maximum-likelihood HMM, with transition probabilities clipped away from 0."""
    self_loops, exits = statistics.transition_counts.T + 1e-6
    stay = (self_loops / (self_loops + exits)).clip(0.01, 0.999)
    stay[-1] = 1
    return HMM(stay, mixture.m_step(statistics.emissions))


def initialize_flat_start(
    expanded: np.ndarray, bounds: np.ndarray, n_states: int, n_components: int, rng: np.random.RandomState
) -> HMMStatistics:
    """Return the statistics of a uniform segmentation of each recording into states."""
    lengths = np.diff(bounds)
    states = np.concatenate([np.arange(length) * min(length, n_states) // length for length in lengths])
    state_frames = [expanded[states == state] for state in range(n_states)]
    n_exits = len(lengths)  # each recording leaves each state once
    transition_counts = [[max(len(frames) - n_exits, 0), n_exits] for frames in state_frames]
    emissions = [mixture.initialize_statistics(frames, n_components, rng) for frames in state_frames]
    return HMMStatistics(np.array(transition_counts, dtype=float), np.array(emissions))


def run_baum_welch(
    expanded: np.ndarray,
    bounds: np.ndarray,
    statistics: HMMStatistics,
    max_iter: int,
    tol: float,
    previous: HMMStatistics | None = None,
) -> tuple[HMMStatistics, list[float]]:
    """Run EM from `statistics`; return the last ones, and the mean log-likelihood before each iteration.

    `previous` are fixed statistics of earlier frames, which are added in each iteration.
    """
    history = []
    for _ in range(max_iter):
        statistics, log_likelihood = e_step(expanded, bounds, m_step(statistics))
        statistics = statistics.add(previous)
        history.append(log_likelihood)
        if len(history) > 1 and abs(history[-1] - history[-2]) < tol:
            break
    return statistics, history
