"""Adapt an embedding system to labeled in-domain speakers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skspeaker.backend import (
    Z_AT_1_PERCENT_FAR,
    DomainAdaptation,
    DomainBoundary,
    EmbeddingSystem,
    ImpostorTail,
    LinearCalibration,
    compute_z_threshold,
    stack_channel_features,
    stack_embeddings,
)
from skspeaker.calibration._domain_trials import (
    DomainSpeaker,
    DomainTrials,
    EnrollmentSize,
    score_held_out_trials,
)
from skspeaker.calibration._regression import fit_linear_calibration, fit_quantile_regression
from skspeaker.metrics import confidence_interval, equal_error_rate
from skspeaker.utils import subsample_evenly

MIN_DOMAIN_SPEAKERS = 10  #: with two or more distinct utterances
DOMAIN_COHORT_CAPACITY = 100
_HALF_WEIGHT_SPEAKER_COUNT = 5  # weight = n**2 / (n**2 + this**2), for n speakers
_PRIOR_SPEAKER_COUNT = 10  # the weight of the shipped embedding mean and channel covariance, in speakers
_MAX_EER = 0.35
_MIN_EER_GAIN = 0.1  # relative; a smaller gain from the in-domain compensation may be chance
_TAIL_PROBABILITIES = np.geomspace(0.2, 0.005, 12)
_MIN_NODE_FRACTION = 0.2  # of the trials; an enrollment size that few speakers reach is interpolated
_MIN_TAIL_STD = 0.3  # in units of the shipped z-score
_MAX_DURATION_SLOPE = 0.5  # recordings of nearly equal durations give an arbitrary slope
_BOUNDARY_RANGE = (1.5, 3.0)  # in standard deviations above the mean distance of held-out speakers
_N_FOLDS = 5


@dataclass(frozen=True)
class CalibrationReport:
    """Cross-validated error rates of `SpeakerVerifier.calibrate`, with 95% bootstrap intervals.

    Each speaker is enrolled with all but one utterance, and scored with a cohort and a threshold that were
    fitted on other speakers. If each speaker has one session, the FRR is optimistic. The rates leave out
    the decisions of an `estimator` and of the passphrase check. With no errors, an interval has zero width.

    Attributes
    ----------
    n_speakers, n_recordings : int
        Those that were used.
    uses_compensation : bool
        Whether the in-domain channel compensation lowered the EER enough to be used.
    false_accept_rate : float
        The setting at which the rates were measured.
    far, frr : float
        The false accept rate and the false reject rate.
    far_interval, frr_interval : (float, float)
    uncalibrated_far, uncalibrated_frr : float
        On the same trials, without the in-domain calibration or a cohort.
    """

    n_speakers: int
    n_recordings: int
    uses_compensation: bool
    false_accept_rate: float
    far: float
    far_interval: tuple[float, float]
    frr: float
    frr_interval: tuple[float, float]
    uncalibrated_far: float
    uncalibrated_frr: float

    def __str__(self) -> str:
        return (
            f"Calibrated on {self.n_recordings} recordings of {self.n_speakers} speakers.\n"
            f"Cross-validated, at false_accept_rate={self.false_accept_rate:g}:\n"
            f"FAR {self.far:.1%} (95% interval {self.far_interval[0]:.1%} to {self.far_interval[1]:.1%}), "
            f"{self.uncalibrated_far:.1%} before\n"
            f"FRR {self.frr:.1%} (95% interval {self.frr_interval[0]:.1%} to {self.frr_interval[1]:.1%}), "
            f"{self.uncalibrated_frr:.1%} before"
        )


class DomainFit(NamedTuple):
    adaptation: DomainAdaptation
    report: CalibrationReport


def fit_domain(
    system: EmbeddingSystem, speakers: Sequence[DomainSpeaker], false_accept_rate: float, random_state: int
) -> DomainFit:
    """Learn the compensation, cohort, threshold and LLR mapping of `system` for the domain of `speakers`."""
    shipped = EmbeddingSystem(system.extractors, system.calibration)
    trials = score_held_out_trials(shipped, speakers, lambda _: shipped, random_state)
    centered_trials = score_held_out_trials(
        shipped, speakers, lambda training: _center_system(shipped, training), random_state
    )
    eer, centered_eer = (equal_error_rate(item.is_target, item.scores) for item in (trials, centered_trials))
    if eer > _MAX_EER:
        raise ValueError(
            f"The speakers cannot be told apart: their cross-validated EER is {eer:.0%}; expected at most "
            f"{_MAX_EER:.0%}. Check that y has the speaker of each recording, in the order of X."
        )
    if uses_compensation := bool(centered_eer < (1 - _MIN_EER_GAIN) * eer):
        trials = centered_trials
    adapted = _center_system(shipped, speakers) if uses_compensation else shipped

    weight = len(speakers) ** 2 / (len(speakers) ** 2 + _HALF_WEIGHT_SPEAKER_COUNT**2)
    boundary, membership = _fit_boundary(shipped, speakers)
    z_scores = np.empty(len(trials.scores))
    for fold in range(_N_FOLDS):
        is_enrolled, is_tested = (
            trials.enrolled_speakers % _N_FOLDS == fold,
            trials.test_speakers % _N_FOLDS == fold,
        )
        tail = _fit_tail(trials.select(~is_enrolled & ~is_tested))
        z_scores[is_enrolled] = tail.compute_z_scores(
            trials.scores, trials.n_utterances, trials.chunk_seconds
        )[is_enrolled]
    z_scores += (1 - weight * membership[trials.test_indices]) * (trials.shipped_z_scores - z_scores)

    def fit_llrs(mask: np.ndarray, prior: LinearCalibration) -> LinearCalibration:
        fitted = fit_linear_calibration(z_scores[mask & trials.is_target], z_scores[mask & ~trials.is_target])
        return LinearCalibration(*np.average([fitted, prior], axis=0, weights=[weight, 1 - weight]).tolist())

    adaptation = DomainAdaptation(
        adapted.calibration,
        adapted.copy_with_cohort(subsample_evenly(list(speakers), DOMAIN_COHORT_CAPACITY)).cohort,
        _fit_tail(trials),
        weight,
        boundary,
        fit_llrs(~trials.is_single, shipped.calibration.llr_calibration),
        fit_llrs(trials.is_single, shipped.calibration.pair_llr_calibration),
    )
    is_largest = trials.enrollment_sizes == EnrollmentSize.ALL_BUT_ONE
    rates = _measure_rates(trials.select(is_largest), z_scores[is_largest], false_accept_rate)
    n_recordings = sum(len(speaker.items) for speaker in speakers)
    report = CalibrationReport(len(speakers), n_recordings, uses_compensation, false_accept_rate, *rates)
    return DomainFit(adaptation, report)


def _center_system(system: EmbeddingSystem, speakers: Sequence[DomainSpeaker]) -> EmbeddingSystem:
    """Move the mean of each channel compensation toward that of `speakers`."""
    compensations = {}
    for index, compensation in system.calibration.compensations.items():
        residuals = [
            stack_embeddings(speaker.items, index)
            - stack_channel_features(speaker.items) @ compensation.channel_loadings
            for speaker in speakers
        ]
        means = [rows.mean(axis=0) for rows in residuals] + [compensation.mean] * _PRIOR_SPEAKER_COUNT
        compensations[index] = compensation._replace(mean=np.mean(means, axis=0))
    return system._replace(calibration=system.calibration.replace_compensations(compensations))


def _fit_tail(trials: DomainTrials) -> ImpostorTail:
    """Fit a normal distribution to the upper quantiles of impostor scores, for each enrollment size.

    The lower quantiles are from impostors of the other sex, and say little about the FAR.
    """
    trials, nodes = trials.select(~trials.is_target), []
    min_seconds = float(np.quantile(trials.chunk_seconds, 0.05))
    log_durations = np.log(trials.chunk_seconds / min_seconds).clip(min=0)
    masks = [trials.enrollment_sizes == size for size in EnrollmentSize]
    masks = [mask for mask in masks if mask.mean() > _MIN_NODE_FRACTION]
    design = np.column_stack([log_durations, *masks])
    duration_slope = float(
        fit_quantile_regression(design, trials.scores, 0.9)[0].clip(0, _MAX_DURATION_SLOPE)
    )
    for mask in masks:
        quantiles = np.quantile(
            (trials.scores - duration_slope * log_durations)[mask], 1 - _TAIL_PROBABILITIES
        )
        std, mean = np.polyfit(-ndtri(_TAIL_PROBABILITIES), quantiles, 1)
        inverse_count = np.mean(1 / trials.n_utterances[mask])
        nodes.append((inverse_count, mean + Z_AT_1_PERCENT_FAR * std, max(std, _MIN_TAIL_STD)))
    nodes.sort()
    (inverse_count, threshold, std), *_, (single_inverse_count, single_threshold, _) = nodes
    # For more utterances than the speakers had, the threshold is extrapolated, but never downward.
    slope = max(threshold - single_threshold, 0) / max(single_inverse_count - inverse_count, 0.25)
    limit = 0.0, threshold + slope * inverse_count, std
    inverse_counts, thresholds, stds = np.transpose([limit, *nodes]).tolist()
    return ImpostorTail(inverse_counts, thresholds, stds, duration_slope, min_seconds)


def _fit_boundary(
    system: EmbeddingSystem, speakers: Sequence[DomainSpeaker]
) -> tuple[DomainBoundary, np.ndarray]:
    """Return the boundary, and each utterance's membership in one that is fitted without its speaker."""
    utterances = [utterance for speaker in speakers for utterance in speaker.items]
    features, embeddings = (
        stack_channel_features(utterances),
        stack_embeddings(system.compensate_channel(utterances)),
    )
    folds = np.repeat(np.arange(len(speakers)) % _N_FOLDS, [len(speaker.items) for speaker in speakers])

    def fit_moments(mask: np.ndarray) -> DomainBoundary:
        # Within one channel, the features have about the identity covariance.
        covariances = [np.cov(features[mask].T), np.eye(features.shape[1])]
        covariance = np.average(covariances, axis=0, weights=[len(speakers), _PRIOR_SPEAKER_COUNT])
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        return DomainBoundary(features[mask].mean(axis=0), whitening, embeddings[mask].mean(axis=0), [])

    distances = np.empty((2, len(utterances)))
    for fold in range(_N_FOLDS):
        mask = folds == fold
        distances[:, mask] = fit_moments(~mask).compute_distances(features[mask], embeddings[mask])
    ranges = [(values.mean() + values.std() * np.array(_BOUNDARY_RANGE)).tolist() for values in distances]
    boundary = fit_moments(folds >= 0)._replace(distance_ranges=ranges)
    return boundary, boundary.compute_membership(list(distances))


def _measure_rates(trials: DomainTrials, z_scores: np.ndarray, false_accept_rate: float) -> tuple:
    """Return the fields of `CalibrationReport` from `far` to `uncalibrated_frr`."""
    threshold = compute_z_threshold(false_accept_rate)

    def compute_far(is_target: np.ndarray, scores: np.ndarray) -> float:
        return float(np.mean(scores[~is_target] > threshold))

    def compute_frr(is_target: np.ndarray, scores: np.ndarray) -> float:
        return float(np.mean(scores[is_target] <= threshold))

    fields: list = []
    for metric in compute_far, compute_frr:
        arguments = trials.is_target, z_scores, trials.test_speakers, trials.enrolled_speakers
        fields += [metric(*arguments[:2]), confidence_interval(metric, *arguments, n_resamples=400)]
    return *fields, *(
        metric(trials.is_target, trials.shipped_z_scores) for metric in (compute_far, compute_frr)
    )
