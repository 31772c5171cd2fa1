"""The gallery: enrolled voiceprints, with every statistic that does not depend on the test utterance."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skspeaker.backend._cohort import SAME_SPEAKER_COSINE, Cohort, WhitenedCohort, compute_whitened_norms
from skspeaker.backend._quantization import EmbeddingSum, dequantize_sums
from skspeaker.backend._voiceprint import Voiceprint, group_sums_by_extractor

_BLOCK_SIZE = 128  # voiceprints that are dequantized at a time
# The constants of the cohort weight, whose formula is in `VoiceprintGallery`.
_HALF_WEIGHT_COHORT_SIZE = 7
_MAX_EFFECTIVE_COHORT_SIZE = 30
_SIMILARITY_RAMP_WIDTH = 0.04
_MAJORITY_RANGE = (0.5, 0.75)
_CHANNEL_MISMATCH_RANGE = (2, 4)
_TALKER_MISMATCH_RANGE = (0.1, 0.2)
_CHANNEL_VARIANCE_RANGE = (0.4, 1.0)  # clipped, since a cohort may be small or span several channels


class ExtractorGallery(NamedTuple):
    """The enrolled speakers for one extractor. Their sums stay quantized, to bound the memory."""

    embedding_sums: list[EmbeddingSum]
    norms: np.ndarray  #: shape (n_speakers,)
    whitened_norms: np.ndarray  #: shape (n_speakers,)
    cohort_cosines: np.ndarray  #: whitened, of shape (n_speakers, n_cohort_speakers)

    @classmethod
    def from_sums(cls, embedding_sums: list[EmbeddingSum], cohort: WhitenedCohort) -> ExtractorGallery:
        norms, whitened_norms, cosines = [], [], []
        for block in _iter_dequantized_blocks(embedding_sums):
            norms.append(np.sqrt(np.einsum("ni,ni->n", block, block)))
            whitened_norms.append(compute_whitened_norms(block, cohort.nuisance_axes))
            cosines.append(block @ cohort.whitened_embeddings.T / whitened_norms[-1][:, None])
        return cls(embedding_sums, *map(np.concatenate, (norms, whitened_norms, cosines)))

    def compute_dot_products(self, embeddings: np.ndarray) -> np.ndarray:
        """Return the dot product of each embedding with each sum, of shape (n_embeddings, n_speakers)."""
        return np.hstack([embeddings @ block.T for block in _iter_dequantized_blocks(self.embedding_sums)])


class VoiceprintGallery(NamedTuple):
    r"""The enrolled speakers, prepared for scoring. Every array has one row per speaker.

    The *cohort weight* sets how much a speaker's S-normalized scores count. With :math:`n` other cohort
    speakers who resemble them, counted up to 30,

    .. math:: \lambda = \frac{n^2}{n^2 + 7^2} \, h

    A cohort speaker's count rises linearly from 0 to 1 as the last extractor's cosine between the two rises
    by 0.04 from `min_cohort_similarity`. A cohort from another source says little about the impostors.
    One that is mostly similar is from the speaker's source, so its other speakers come to count too, as the
    similar fraction rises from 0.5 to 0.75.

    :math:`h` falls linearly from 1 to 0 as the mean squared distance between the speaker's and the cohort's
    channel features rises from 2 to 4 times the cohort's variance, and as the speaker's background talker
    level rises from 0.1 to 0.2 above the cohort's.
    """

    by_extractor: list[ExtractorGallery]
    n_utterances: np.ndarray
    channel_features: np.ndarray
    #: Shape (n_speakers, n_cohort_speakers). A row averages over the cohort, without that speaker.
    averaging_weights: np.ndarray
    is_out_of_cohort: np.ndarray
    cohort_weight: np.ndarray  #: :math:`\lambda`, from 0 to 1
    talker_levels: np.ndarray
    #: With a `DomainAdaptation`: the same speakers prepared for it, and their membership in its domain.
    domain: tuple[VoiceprintGallery, np.ndarray] | None = None

    @classmethod
    def from_voiceprints(
        cls, voiceprints: Sequence[Voiceprint], cohort: Cohort, min_cohort_similarity: float = -1.0
    ) -> VoiceprintGallery:
        sums_by_extractor = group_sums_by_extractor(voiceprints)
        whitened_cohorts = cohort.whitened or [
            WhitenedCohort.make_empty(dequantize_sums(sums[:1]).shape[1]) for sums in sums_by_extractor
        ]
        by_extractor = list(map(ExtractorGallery.from_sums, sums_by_extractor, whitened_cohorts, strict=True))
        n_utterances = np.array([voiceprint.n_utterances for voiceprint in voiceprints], np.float32)
        channel_features = np.array([voiceprint.channel_features for voiceprint in voiceprints])

        cohort_cosines = np.mean([gallery.cohort_cosines for gallery in by_extractor], axis=0)
        is_impostor = cohort_cosines < SAME_SPEAKER_COSINE
        cohort_sizes = is_impostor.sum(axis=1, dtype=np.float32)
        averaging_weights = is_impostor / cohort_sizes.clip(min=1)[:, None]
        is_out_of_cohort = is_impostor.all(axis=1)
        channel_match = _compute_channel_match(channel_features, cohort, averaging_weights)
        # Without channel features, only cohort speakers are assumed to share the cohort's channel.
        channel_match = np.where(np.isnan(channel_match), ~is_out_of_cohort, channel_match)
        talker_levels = np.array([voiceprint.talker_level for voiceprint in voiceprints], np.float32)
        cohort_level = averaging_weights @ [speaker.voiceprint.talker_level for speaker in cohort.speakers]
        channel_match *= np.interp(talker_levels - cohort_level, _TALKER_MISMATCH_RANGE, [1, 0])
        excess_cosines = by_extractor[-1].cohort_cosines - min_cohort_similarity
        similarity_weights = (excess_cosines / _SIMILARITY_RAMP_WIDTH).clip(0, 1)
        similar_counts = (is_impostor * similarity_weights).sum(axis=1)
        remainder_weights = np.interp(similar_counts / cohort_sizes.clip(min=1), _MAJORITY_RANGE, [0, 1])
        effective_sizes = similar_counts + remainder_weights * (cohort_sizes - similar_counts)
        cohort_weight = (_compute_size_weight(effective_sizes) * channel_match).astype(np.float32)
        return cls(
            by_extractor,
            n_utterances,
            channel_features,
            averaging_weights,
            is_out_of_cohort,
            cohort_weight,
            talker_levels,
        )

    def compute_enrollment_similarity(self) -> np.ndarray:
        r"""Return the mean pairwise cosine of each speaker's :math:`k` utterances, or 0 if :math:`k = 1`.

        .. math:: \frac{\lVert m \rVert^2 - k}{k (k - 1)}

        It uses the last extractor, which is the most sensitive to the channel and the phrase.
        """
        n_pairs = self.n_utterances * (self.n_utterances - 1)
        return (n_pairs > 0) * (self.by_extractor[-1].norms ** 2 - self.n_utterances) / n_pairs.clip(min=1)


def _compute_size_weight(cohort_sizes: np.ndarray) -> np.ndarray:
    squared_sizes = cohort_sizes.clip(max=_MAX_EFFECTIVE_COHORT_SIZE) ** 2
    return squared_sizes / (squared_sizes + _HALF_WEIGHT_COHORT_SIZE**2)


def _compute_channel_match(
    channel_features: np.ndarray, cohort: Cohort, averaging_weights: np.ndarray
) -> np.ndarray:
    """Return h. A cohort on another channel scores low against any test utterance, which raises the FAR."""
    cohort_features = np.reshape(
        [speaker.voiceprint.channel_features for speaker in cohort.speakers], (-1, channel_features.shape[1])
    )
    means = averaging_weights @ cohort_features
    variances = (averaging_weights @ cohort_features**2 - means**2).mean(axis=1)
    distances = np.square(channel_features - means).mean(axis=1)
    return np.interp(distances / variances.clip(*_CHANNEL_VARIANCE_RANGE), _CHANNEL_MISMATCH_RANGE, [1, 0])


def _iter_dequantized_blocks(embedding_sums: list[EmbeddingSum]) -> Iterator[np.ndarray]:
    for start in range(0, len(embedding_sums), _BLOCK_SIZE):
        yield dequantize_sums(embedding_sums[start : start + _BLOCK_SIZE])
