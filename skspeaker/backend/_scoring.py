"""Cosine scoring, S-norm and quality measures: the inputs of the calibration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skspeaker._persistence import register_tag
from skspeaker._typing import Scores
from skspeaker.backend._cohort import Cohort, WhitenedCohort, compute_whitened_norms, whiten_embeddings
from skspeaker.backend._compensation import stack_embeddings
from skspeaker.backend._gallery import ExtractorGallery, VoiceprintGallery
from skspeaker.backend._voiceprint import UtteranceEmbedding
from skspeaker.fusion import standardize_scores

_T_NORM_WEIGHT = 0.75  # test utterances vary more than voiceprints, so T-norm outweighs Z-norm
# Floors on the std of cohort scores, which may be small by chance. An out-of-cohort speaker may also have an
# undetected channel mismatch.
_MIN_STD_IN_COHORT = 0.03
_MIN_STD_OUT_OF_COHORT = 0.1
_TELEPHONE_BANDWIDTHS = (3200, 3700)  # Hz; the range of `estimate_bandwidth` on sharp telephone bands


class EmbeddingScores(NamedTuple):
    """One extractor's scores, of shape (n_tests, n_speakers)."""

    cosines: Scores
    s_norm_scores: Scores | float  #: 0.0 if every cohort weight is 0


@register_tag("situations")
class CohortCondition[Value](NamedTuple):
    """One value for each relation of an enrolled speaker to the cohort."""

    no_cohort: Value
    in_cohort: Value
    out_of_cohort: Value


class TrialScores(NamedTuple):
    """The scores and side information of all trials. Every array broadcasts to (n_tests, n_speakers)."""

    embedding_scores: list[EmbeddingScores]  #: one for each extractor
    cohort_weight: np.ndarray
    is_out_of_cohort: np.ndarray
    quality_measures: dict[str, np.ndarray]  #: keyed like `Calibration.terms`

    def compute_condition_weights(self) -> CohortCondition[np.ndarray]:
        """Return each speaker's weight in each cohort condition. The three sum to 1."""
        return CohortCondition(
            1 - self.cohort_weight,
            self.cohort_weight * ~self.is_out_of_cohort,
            self.cohort_weight * self.is_out_of_cohort,
        )


def score_trials(
    test_utterances: Sequence[UtteranceEmbedding],
    gallery: VoiceprintGallery,
    cohort: Cohort,
    speaker_similarity_margin: float,
) -> TrialScores:
    r"""Score each test utterance against each voiceprint, with each extractor :math:`e`.

    The raw score is the cosine similarity to the embedding sum :math:`m_e`, averaged over the test chunks:

    .. math:: c_e = \frac{x_e^\top m_e}{\lVert m_e \rVert}

    S-norm standardizes the whitened cosine :math:`\tilde c_e` by the cohort's scores against the test
    utterance (T-norm) and against the voiceprint (Z-norm), without the claimed speaker:

    .. math::

        s_e = \sqrt{\lVert x_e \rVert} \left(
            0.75 \, \frac{\tilde c_e - \mu_\mathrm{T}}{\sqrt{\sigma_\mathrm{T}^2 + \epsilon^2}}
            + 0.25 \, \frac{\tilde c_e - \mu_\mathrm{Z}}{\sqrt{\sigma_\mathrm{Z}^2 + \epsilon^2}} \right)

    :math:`\epsilon` is 0.03 for a cohort speaker, and otherwise 0.1. For the last extractor,
    :math:`\tilde c_e` is first reduced by :math:`\max(\rho - \delta - \mu_\mathrm{Z}, 0)`, where
    :math:`\rho` is the enrollment similarity. Speaker identity explains a difference
    :math:`\rho - \mu_\mathrm{Z}` of up to :math:`\delta`, the `speaker_similarity_margin`. The rest is
    attributed to a phrase or a channel, which an impostor may share.
    """
    embedding_scores = []
    for index, enrolled in enumerate(gallery.by_extractor):
        embeddings = stack_embeddings(test_utterances, index)
        if gallery.cohort_weight.any():
            is_last = index == len(gallery.by_extractor) - 1
            min_mean = (
                gallery.compute_enrollment_similarity() - speaker_similarity_margin if is_last else -1.0
            )
            scores = _score_with_s_norm(embeddings, enrolled, gallery, cohort.whitened[index], min_mean)
        else:
            scores = EmbeddingScores(enrolled.compute_dot_products(embeddings) / enrolled.norms, 0.0)
        embedding_scores.append(scores)
    quality_measures = compute_quality_measures(test_utterances, gallery)
    return TrialScores(embedding_scores, gallery.cohort_weight, gallery.is_out_of_cohort, quality_measures)


def compute_quality_measures(
    test_utterances: Sequence[UtteranceEmbedding], gallery: VoiceprintGallery
) -> dict[str, np.ndarray]:
    """Return the trial properties that shift impostor scores. Each broadcasts to (n_tests, n_speakers)."""
    test_features = np.array([utterance.channel_features for utterance in test_utterances])
    mean_products = test_features @ gallery.channel_features.T / test_features.shape[1]
    test_mean_squares = np.square(test_features).mean(axis=1, keepdims=True)
    enrollment_mean_squares = np.square(gallery.channel_features).mean(axis=1)
    distances = test_mean_squares - 2 * mean_products + enrollment_mean_squares
    shared_fractions = np.nan_to_num(1 - distances / test_mean_squares.clip(min=1), nan=1).clip(0, 1)
    chunk_durations = [[utterance.chunk_seconds] for utterance in test_utterances]
    bandwidths = np.array([[utterance.bandwidth] for utterance in test_utterances], np.float32)
    return {
        # More speech gives less noisy embeddings, which raises all scores.
        "is_single_utterance": (gallery.n_utterances == 1).astype(np.float32),
        "inverse_utterance_count": 1 / gallery.n_utterances,
        "log_test_seconds": np.log(chunk_durations, dtype=np.float32),
        # A phrase or a channel that makes the enrollment utterances similar does so for an impostor's too.
        "enrollment_similarity": gallery.compute_enrollment_similarity(),
        # Speakers sound alike in a narrow band. The measure is 0 for a telephone band or a wider one.
        "bandwidth_deficit": np.log2(_TELEPHONE_BANDWIDTHS[0] / bandwidths).clip(min=0),
        # From 0 to 1: a telephone band with a sharp edge, as far as the enrollment shares the test's channel.
        "shared_band_limit": np.interp(bandwidths, _TELEPHONE_BANDWIDTHS, [1, 0]) * shared_fractions,
        # A background talker in the voiceprint matches the same talker behind an impostor.
        "talker_level": gallery.talker_levels,
        # A shared degraded channel raises impostor scores, and a channel mismatch lowers them.
        "test_channel_magnitude": np.log1p(test_mean_squares),
        "channel_similarity": np.arcsinh(mean_products),
        "channel_distance": np.log1p(distances),
    }


class _CohortMoments(NamedTuple):
    """The first two moments of the cohort's scores against a test utterance or a voiceprint."""

    mean: np.ndarray
    mean_square: np.ndarray

    def standardize_scores(self, scores: Scores, min_std: np.ndarray) -> Scores:
        return standardize_scores(scores, self.mean, self.mean_square - self.mean**2, min_std)


def _score_with_s_norm(
    embeddings: np.ndarray,
    enrolled: ExtractorGallery,
    gallery: VoiceprintGallery,
    cohort: WhitenedCohort,
    min_cohort_mean: np.ndarray | float,
) -> EmbeddingScores:
    # Stacked, so that the voiceprints are dequantized once for both products.
    stacked = np.vstack([embeddings, whiten_embeddings(embeddings, cohort.nuisance_axes)])
    raw_products, whitened_products = np.split(enrolled.compute_dot_products(stacked), 2)
    scores = whitened_products / enrolled.whitened_norms

    weights = gallery.averaging_weights
    test_norms = compute_whitened_norms(embeddings, cohort.nuisance_axes)
    test_cosines = embeddings @ cohort.whitened_embeddings.T / test_norms[:, None]
    test_moments = _CohortMoments(test_cosines @ weights.T, test_cosines**2 @ weights.T)
    enrollment_moments = _CohortMoments(
        (enrolled.cohort_cosines * weights).sum(axis=1), (enrolled.cohort_cosines**2 * weights).sum(axis=1)
    )
    scores -= (min_cohort_mean - enrollment_moments.mean).clip(min=0)

    min_std = np.where(
        gallery.is_out_of_cohort, np.float32(_MIN_STD_OUT_OF_COHORT), np.float32(_MIN_STD_IN_COHORT)
    )
    t_norm = test_moments.standardize_scores(scores, min_std)
    z_norm = enrollment_moments.standardize_scores(scores, min_std)
    s_norm = _T_NORM_WEIGHT * t_norm + (1 - _T_NORM_WEIGHT) * z_norm
    # The mean of several chunks has a norm below 1 and less noise, which raises a similar impostor's score.
    # This factor restores the FAR of a single chunk.
    s_norm *= np.sqrt(np.linalg.norm(embeddings, axis=1, keepdims=True))
    return EmbeddingScores(raw_products / enrolled.norms, s_norm)
