"""Calibrate a user's estimator by cross-validation, so that its scores become z-scores."""

import os
import warnings
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skspeaker._persistence import register_tag
from skspeaker._typing import Batch, Scores
from skspeaker.audio import is_waveform_pair
from skspeaker.backend import Z_AT_1_PERCENT_FAR, LinearCalibration, ZScoreVerifier
from skspeaker.base import (
    Enrolment,
    Purpose,
    Takes,
    Unwanted,
    VerifierLike,
    WrappingVerifier,
    clone_and_prepare,
)
from skspeaker.calibration._held_out_trials import (
    CLEAN,
    MIN_RELIABLE_SPEAKERS,
    N_CALIBRATION_FOLDS,
    SHORT,
    AugmentedItem,
    HeldOutTrials,
    ScoreMeans,
    drop_augmented_copies,
    extract_augmented_copies,
)
from skspeaker.calibration._quality import (
    UNKNOWN_QUALITY,
    RecordingQuality,
    compute_reference_quality,
    measure_qualities,
)
from skspeaker.calibration._regression import fit_linear_calibration

# With these speaker counts, the 1% FAR threshold is at least this fraction of the way from the impostor mean
# to the target mean.
_SPEAKER_COUNTS = [1, 2, 4, 9]
_THRESHOLD_FRACTIONS = [0.8, 0.85, 0.65, 0.55]


@register_tag("score-scale")
class ImpostorDistribution(NamedTuple):
    """A normal approximation of the impostor scores in one test condition."""

    mean: float
    std: float

    @classmethod
    def from_upper_tail(cls, scores: np.ndarray) -> ImpostorDistribution:
        """Fit a line to the normal Q-Q plot of the top 10% of `scores`."""
        tail = -np.sort(-scores)[: max(len(scores) // 10, 10)]
        if len(tail) < 2:
            return cls(float(tail[0]), 0)
        normal_quantiles = -ndtri((np.arange(len(tail)) + 1) / (len(scores) + 1))
        slope, intercept = np.polyfit(normal_quantiles, tail, 1)
        # The slope is noisy, so it is shrunk toward the overall std. The 1% FAR threshold is preserved.
        std = (slope + 2 * scores.std()) / 3
        return cls(float(intercept + Z_AT_1_PERCENT_FAR * (slope - std)), float(std))


@register_tag("held-out-recording")
class _EncodedRecording(NamedTuple):
    inner: object
    quality: RecordingQuality


@register_tag("held-out-model")
class _SpeakerModel(NamedTuple):
    inner: object
    offset: float  #: subtracted from its scores


class _Gallery(NamedTuple):
    inner: object
    offsets: np.ndarray


@register_tag("held-out-calibration")
class HeldOutCalibration(WrappingVerifier, ZScoreVerifier):
    r"""Maps an estimator's scores to z-scores, by the scores of held-out impostors.

    Each test condition :math:`k` has an `ImpostorDistribution`, and the z-score is the minimum over the
    clean conditions:

    .. math:: z = \min_k \frac{s - \mu_k}{\sigma_k}

    The distributions of degraded and of short recordings would reject most target trials. So :math:`z` is
    lowered toward their minimum only in proportion to the test recording's degradation and shortness.
    """

    requires_vad = False
    n_folds = N_CALIBRATION_FOLDS  # for saved models that lack the parameter

    def __init__(
        self, estimator: VerifierLike, random_state: int = 0, n_folds: int = N_CALIBRATION_FOLDS
    ) -> None:
        self.estimator = estimator
        self.n_folds = n_folds
        self.random_state = random_state

    def prepare(self) -> None:
        self.estimator_ = clone_and_prepare(self.estimator)

    def extract(self, X: Batch, purpose: Purpose) -> list[AugmentedItem]:
        items = self.estimator_.extract(X, purpose)
        if not all(map(is_waveform_pair, X)):
            return [AugmentedItem(item, {}, UNKNOWN_QUALITY) for item in items]
        copies: Iterable[dict] = [{}] * len(X)
        if purpose == Purpose.FIT:
            copies = extract_augmented_copies(self.estimator_, X, self.random_state)
        return list(map(AugmentedItem, items, copies, measure_qualities(X), strict=True))

    def encode(self, items: list[AugmentedItem], purpose: Purpose) -> list[_EncodedRecording]:
        encoded = self.estimator_.encode([item.original for item in items], purpose)
        return list(map(_EncodedRecording, encoded, [item.quality for item in items], strict=True))

    def fit_shared(self, takes: Takes[AugmentedItem]) -> list[_EncodedRecording]:
        self.fitted_speakers_ = dict.fromkeys(np.unique(takes.speakers).tolist())
        n_speakers = len(self.fitted_speakers_)
        if n_speakers == 1 and len(takes.background) < N_CALIBRATION_FOLDS:
            raise ValueError(
                f"Cannot calibrate estimator on 1 speaker and {len(takes.background)} background recordings. "
                f"Add speakers, pass at least {N_CALIBRATION_FOLDS} recordings of other speakers as "
                "background=, or use SpeakerVerifier() without an estimator."
            )
        encoded = takes.with_items(self.estimator_.fit_shared(drop_augmented_copies(takes)))
        means = ScoreMeans.from_verifier(self.estimator_, encoded)
        if means.target is None and n_speakers < MIN_RELIABLE_SPEAKERS:
            raise ValueError(
                f"Cannot calibrate estimator on {n_speakers} speakers with one recording each; expected at "
                f"least {MIN_RELIABLE_SPEAKERS}. Add more recordings of each, or use SpeakerVerifier() "
                "without an estimator."
            )
        qualities = [item.quality for item in takes.items]
        self.reference_quality_ = compute_reference_quality(qualities)
        trials = HeldOutTrials(self.estimator, takes, means, self.n_folds)
        self._fit_distributions(trials, means)
        self._fit_llr_calibrations(trials)
        target_z = np.inf if means.target is None else self._compute_clean_z_scores(np.array(means.target))
        if target_z < Z_AT_1_PERCENT_FAR:
            warnings.warn(
                "At a 1% FAR, this estimator will reject most target trials. Add speakers or background "
                "speech, wrap it in CohortNormalizer, or use SpeakerVerifier() without an estimator.",
                skip_file_prefixes=(str(Path(__file__).parents[1]) + os.sep,),
            )
        return list(map(_EncodedRecording, encoded.items, qualities, strict=True))

    def build(self, enrolments: list[Enrolment[_EncodedRecording, _SpeakerModel]]) -> list[_SpeakerModel]:
        inner_enrollments = [
            Enrolment(label, [item.inner for item in items], previous and previous.inner)
            for label, items, previous in enrolments
        ]
        offsets = [
            0 if label in self.fitted_speakers_ else self.unseen_speaker_offset_ for label, _, _ in enrolments
        ]
        return list(map(_SpeakerModel, self.estimator_.build(inner_enrollments), offsets, strict=True))

    def gather(self, models: list[_SpeakerModel]) -> _Gallery:
        inner = self.estimator_.gather([model.inner for model in models])
        return _Gallery(inner, np.array([model.offset for model in models]))

    def match(self, encoded: list[_EncodedRecording], gallery: _Gallery) -> Scores:
        scores = self.estimator_.match([item.inner for item in encoded], gallery.inner) - gallery.offsets
        z_scores = self._compute_clean_z_scores(scores)
        reference = self.reference_quality_
        shortness = np.array([[item.quality.compute_shortness(reference)] for item in encoded])
        degradation = np.array([[item.quality.compute_degradation(reference)] for item in encoded])
        for distributions, weights in [
            (self.degraded_distributions_, degradation),
            (self.short_distributions_, shortness.clip(max=1)),
        ]:
            if distributions and weights.any():
                z_scores += weights * np.minimum(_compute_min_z_scores(scores, distributions) - z_scores, 0)
        return z_scores / shortness.clip(min=1)

    def forget(self, unwanted: Unwanted, models: list[_SpeakerModel]) -> list[_SpeakerModel]:
        # The estimator's cohort shrinks too, so the conservative distribution applies if few remain.
        self.fitted_speakers_ = {
            label: None for label in self.fitted_speakers_ if not unwanted.is_speaker(label)
        }
        inner_models = super().forget(unwanted, [model.inner for model in models])
        return [model._replace(inner=inner) for model, inner in zip(models, inner_models, strict=True)]

    def _fit_distributions(self, trials: HeldOutTrials, means: ScoreMeans) -> None:
        distributions = {
            condition: ImpostorDistribution.from_upper_tail(np.array(scores))
            for condition, scores in trials.impostor_scores.items()
            if scores
        }
        # A condition that collapses all scores would otherwise give extreme negative z-scores below its mean.
        min_std = max(next(iter(distributions.values())).std / 2, 1e-9)
        self.clean_distributions_: list[ImpostorDistribution] = []
        self.short_distributions_: list[ImpostorDistribution] = []
        self.degraded_distributions_: list[ImpostorDistribution] = []
        for condition, (mean, std) in distributions.items():
            distribution = ImpostorDistribution(mean, max(std, min_std))
            if condition.startswith(CLEAN):
                self.clean_distributions_.append(distribution)
            elif condition.startswith(SHORT):
                self.short_distributions_.append(distribution)
            else:
                self.degraded_distributions_.append(distribution)

        held_out_mean = float(np.mean(trials.get_clean_impostor_scores()))
        mean = held_out_mean if means.impostor is None else max(held_out_mean, means.impostor)
        margin = 0 if means.target is None else self._compute_conservative_margin(means.target - mean, trials)
        self.conservative_distribution_ = ImpostorDistribution(
            mean, max(margin / Z_AT_1_PERCENT_FAR, min_std)
        )
        # Impostors score higher against speakers who are enrolled after the fit than against fitted ones.
        unseen_speaker_mean = float(np.mean(trials.unseen_speaker_scores or held_out_mean))
        self.unseen_speaker_offset_ = max(unseen_speaker_mean - held_out_mean, 0)

    def _compute_conservative_margin(self, separation: float, trials: HeldOutTrials) -> float:
        """Return the 1% FAR threshold for few speakers, relative to the impostor mean.

        `separation` is the target mean minus the impostor mean.
        """
        n_speakers = len(self.fitted_speakers_)
        margin = separation * float(np.interp(n_speakers, _SPEAKER_COUNTS, _THRESHOLD_FRACTIONS))
        if n_speakers < N_CALIBRATION_FOLDS and trials.target_scores[CLEAN]:
            # No speaker was held out, so the threshold is as high as the target scores allow.
            return max(margin, separation - 1.5 * float(np.std(trials.target_scores[CLEAN])))
        return margin

    def _fit_llr_calibrations(self, trials: HeldOutTrials) -> None:
        """Use only clean trials, since degraded ones would shrink all LLRs toward 0."""
        impostor_scores = trials.impostor_scores[CLEAN] + trials.impostor_scores[f"{CLEAN} background"]
        self.llr_calibration_ = self._fit_llr_calibration(trials.target_scores[CLEAN], impostor_scores, 0)
        self.pair_llr_calibration_ = self._fit_llr_calibration(
            trials.pair_target_scores[CLEAN], trials.pair_impostor_scores[CLEAN], self.unseen_speaker_offset_
        )

    def _fit_llr_calibration(
        self, target_scores: list[float], impostor_scores: list[float], offset: float
    ) -> LinearCalibration | None:
        if not (target_scores and impostor_scores):
            return None
        return fit_linear_calibration(
            self._compute_clean_z_scores(np.array(target_scores) - offset),
            self._compute_clean_z_scores(np.array(impostor_scores) - offset),
        )

    def _compute_clean_z_scores(self, scores: Scores) -> Scores:
        distributions = self.clean_distributions_
        if len(self.fitted_speakers_) < MIN_RELIABLE_SPEAKERS:
            distributions = [*distributions, self.conservative_distribution_]
        return _compute_min_z_scores(scores, distributions)


def _compute_min_z_scores(scores: Scores, distributions: list[ImpostorDistribution]) -> Scores:
    return reduce(np.minimum, ((scores - mean) / std for mean, std in distributions))
