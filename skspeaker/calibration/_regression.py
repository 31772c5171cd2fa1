"""Fit a calibration's fusion weights, thresholds and LLR coefficients to simulated trials."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from skspeaker.backend import (
    Z_AT_1_PERCENT_FAR,
    Calibration,
    CohortCondition,
    FusionWeights,
    LinearCalibration,
    ThresholdTerm,
    TrialScores,
)
from skspeaker.calibration._config import CalibrationConfig
from skspeaker.calibration._deployments import Deployment


def fit_calibration(deployments: Sequence[Deployment], config: CalibrationConfig) -> Calibration:
    r"""Estimate the location and scale of fused impostor scores, given the quality measures.

    The threshold of each cohort condition is

    .. math:: \theta = \mathrm{median} + (2.33 + \mathrm{margin}) \, \sigma

    Both estimates are medians, since one outlying condition can fill the top 1% of the pooled scores.
    """
    weights = _fit_fusion_weights(deployments, config)
    (scores,) = _stack_impostor_values(deployments, lambda trials: [weights.fuse_scores(trials)]).T
    condition_weights = _stack_impostor_values(deployments, TrialScores.compute_condition_weights)
    measures = _stack_impostor_values(
        deployments, lambda trials: [trials.quality_measures[name] for name in config.quality_measures]
    )
    lower_bounds, upper_bounds = np.quantile(measures, [0.01, 0.99], axis=0)
    no_cohort_weights = CohortCondition(*condition_weights.T).no_cohort[:, None]
    measures = no_cohort_weights * measures.clip(lower_bounds, upper_bounds)

    # Quality measures change the variance as well as the mean, so they are fitted at an upper quantile.
    coefficients = fit_quantile_regression(np.hstack([measures, condition_weights]), scores, 0.9)
    coefficients = coefficients[: len(config.quality_measures)]
    floors = np.minimum(coefficients * lower_bounds, coefficients * upper_bounds)
    terms = map(ThresholdTerm, coefficients.tolist(), floors.tolist(), strict=True)
    residuals = scores - measures @ coefficients
    medians = fit_quantile_regression(condition_weights, residuals, 0.5)
    median_std = float(_compute_median_std(deployments, residuals - condition_weights @ medians))
    impostor_std = config.std_inflation * median_std
    thresholds = medians + impostor_std * Z_AT_1_PERCENT_FAR

    without_margins = Calibration(
        chunk_seconds=config.chunk_seconds,
        speaker_similarity_margin=config.speaker_similarity_margin,
        weights=weights,
        terms=dict(zip(config.quality_measures, terms, strict=True)),
        threshold_offsets=CohortCondition(*thresholds.tolist()),
        impostor_std=impostor_std,
        max_cohort_gain=config.max_cohort_gain,
        llr_calibration=LinearCalibration(0, 1),
        pair_llr_calibration=LinearCalibration(0, 1),
        compensation=None,
        min_cohort_similarity=config.min_cohort_similarity,
        band_limit_penalty=config.band_limit_penalty,
    )
    single_utterance_deployments = [
        deployment
        for deployment in deployments
        if deployment.trials.quality_measures["is_single_utterance"].all()
    ]
    # Real z-scores with the margins match simulated ones without them, so the LLRs are fitted on the latter.
    return without_margins._replace(
        threshold_offsets=CohortCondition(*(thresholds + impostor_std * np.array(config.margins)).tolist()),
        llr_calibration=_fit_llr_calibration(without_margins, deployments),
        pair_llr_calibration=_fit_llr_calibration(without_margins, single_utterance_deployments),
    )


def fit_linear_calibration(target_scores: np.ndarray, impostor_scores: np.ndarray) -> LinearCalibration:
    """Fit the map from z-scores to LLRs, by logistic regression with equal class priors."""
    from sklearn.linear_model import LogisticRegression  # lazy, to reduce the import time

    z_scores = np.concatenate([target_scores, impostor_scores])
    is_target = np.arange(len(z_scores)) < len(target_scores)
    regression = LogisticRegression(class_weight="balanced").fit(z_scores[:, None], is_target)
    return LinearCalibration(float(regression.intercept_[0]), max(float(regression.coef_[0, 0]), 0.01))


def _fit_llr_calibration(calibration: Calibration, deployments: Sequence[Deployment]) -> LinearCalibration:
    target_scores, impostor_scores = [], []
    for deployment in deployments:
        z_scores = calibration.compute_z_scores(deployment.trials)
        target_scores.append(z_scores[deployment.is_target])
        impostor_scores.append(z_scores[deployment.is_impostor])
    return fit_linear_calibration(np.concatenate(target_scores), np.concatenate(impostor_scores))


def _fit_fusion_weights(deployments: Sequence[Deployment], config: CalibrationConfig) -> FusionWeights:
    """Weight each extractor by d', its target-impostor mean difference over its impostor std."""
    cosines = _stack_impostor_values(
        deployments, lambda trials: [scores.cosines for scores in trials.embedding_scores]
    )
    stds = config.std_inflation * _compute_median_std(deployments, cosines)
    mean_differences = [
        _compute_mean_differences(deployment) for deployment in deployments if deployment.has_both_classes()
    ]
    d_primes = np.median(mean_differences, axis=0) / stds
    return FusionWeights(
        cosines=(_compute_unit_variance_weights(d_primes, config.no_cohort_weight) / stds).tolist(),
        s_norm_scores=_compute_unit_variance_weights(d_primes, config.in_cohort_weight).tolist(),
    )


def _compute_mean_differences(deployment: Deployment) -> list[float]:
    """Return the mean target cosine minus the mean impostor cosine, for each extractor."""
    return [
        cosines[deployment.is_target].mean() - cosines[deployment.is_impostor].mean()
        for cosines, _ in deployment.trials.embedding_scores
    ]


def _compute_unit_variance_weights(d_primes: np.ndarray, secondary_factor: float) -> np.ndarray:
    """Return weights proportional to d'**2, times `secondary_factor` for all extractors but the first.

    They are scaled so that a weighted sum of standardized scores with correlation 0.5 has unit variance.
    """
    weights = d_primes.clip(min=0.01) ** 2 * [1, *[secondary_factor] * (len(d_primes) - 1)]
    return weights / np.sqrt((weights.sum() ** 2 + np.square(weights).sum()) / 2)


def _stack_impostor_values(
    deployments: Sequence[Deployment], get_arrays: Callable[[TrialScores], Iterable[np.ndarray]]
) -> np.ndarray:
    """Return a matrix with one row per impostor trial, and one column per array of `get_arrays`."""
    blocks = [
        list(map(deployment.select_impostor_values, get_arrays(deployment.trials)))
        for deployment in deployments
    ]
    return np.hstack(blocks).T.astype(float)


def _compute_median_std(deployments: Sequence[Deployment], values: np.ndarray) -> np.ndarray:
    """Return the median within-deployment std of `values`, which has one row per impostor trial."""
    stops = np.cumsum([deployment.is_impostor.sum() for deployment in deployments])
    return np.median([block.std(axis=0) for block in np.split(values, stops[:-1]) if len(block) > 1], axis=0)


def fit_quantile_regression(X: np.ndarray, y: np.ndarray, quantile: float) -> np.ndarray:
    """Return the coefficients of a linear quantile regression.

    L-BFGS minimizes a softplus-smoothed pinball loss. The exact linear program is too slow at this size.
    """
    # Whitening the design matrix makes the optimizer converge in a few iterations.
    second_moments = X.T @ X / len(X) + 1e-7 * np.eye(X.shape[1])
    whitening = np.linalg.inv(np.linalg.cholesky(second_moments)).T
    design, smoothing, tail_probability = X @ whitening, 0.03, 1 - quantile

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        residuals = (y - design @ coefficients) / smoothing
        loss = smoothing * np.mean(np.logaddexp(0, residuals) / tail_probability - residuals)
        return loss, (1 - expit(residuals) / tail_probability) @ design / len(design)

    initial_coefficients = np.quantile(y, quantile) * design.mean(axis=0)  # the best fit to a constant
    return (
        whitening @ minimize(compute_loss_and_gradient, initial_coefficients, jac=True, method="L-BFGS-B").x
    )
