"""The cohort for score normalization: the speakers in `fit`, as a sample of a deployment's impostors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skspeaker._persistence import register_tag
from skspeaker._typing import Label
from skspeaker.backend._quantization import dequantize_sums
from skspeaker.backend._voiceprint import (
    UtteranceEmbedding,
    Voiceprint,
    build_distinct_voiceprints,
    find_unique_indices,
)
from skspeaker.features import fit_nuisance_axes, normalize_rows
from skspeaker.utils import subsample_evenly

COHORT_CAPACITY = 60
#: Voiceprints of different speakers stay below this cosine, averaged over the extractors.
SAME_SPEAKER_COSINE = 0.8
_MAX_UTTERANCES_PER_SPEAKER = 5
_MAX_NUISANCE_AXES = 80
_WHITENING_FLOOR = 15.0  # an axis with this multiple of the mean within-speaker variance gets weight 0.5


@register_tag("peer")
class CohortSpeaker(NamedTuple):
    """One cohort speaker. Some utterances are stored, to refit the whitening when a speaker is removed."""

    name: Label | None
    voiceprint: Voiceprint
    utterance_voiceprints: list[Voiceprint]

    @classmethod
    def from_utterances(cls, name: Label | None, utterances: Sequence[UtteranceEmbedding]) -> CohortSpeaker:
        voiceprints = build_distinct_voiceprints(utterances)
        stored_voiceprints = subsample_evenly(voiceprints, _MAX_UTTERANCES_PER_SPEAKER)
        return cls(name, Voiceprint.merge(voiceprints), stored_voiceprints)

    def compute_residuals(self, extractor_index: int) -> np.ndarray:
        """Return each stored utterance's L2-normalized embedding minus their mean."""
        sums = [voiceprint.embedding_sums[extractor_index] for voiceprint in self.utterance_voiceprints]
        embeddings = normalize_rows(dequantize_sums(sums))
        return embeddings - embeddings.mean(axis=0)


@register_tag("cohort-view")
class WhitenedCohort(NamedTuple):
    r"""The cohort for one extractor, with a regularized within-class covariance normalization (WCCN).

    The whitened inner product attenuates the directions of within-speaker variance, which are due to the
    phonetic content and the noise. With :math:`S` the within-speaker scatter in :math:`d` dimensions,

    .. math::

        \langle a, b \rangle = a^\top (I - N^\top N) \, b, \qquad
        I - N^\top N = f \, (S + f I)^{-1}, \qquad f = 15 \operatorname{tr}(S) / d

    :math:`N` is truncated to the 80 leading eigenvectors of :math:`S`.
    """

    nuisance_axes: np.ndarray  #: :math:`N`, of shape (n_axes, n_dimensions)
    whitened_embeddings: np.ndarray  #: `whiten_embeddings` of the cohort's voiceprints

    @classmethod
    def from_speakers(cls, speakers: Sequence[CohortSpeaker], extractor_index: int) -> WhitenedCohort:
        sums = dequantize_sums([speaker.voiceprint.embedding_sums[extractor_index] for speaker in speakers])
        residuals = np.concatenate([speaker.compute_residuals(extractor_index) for speaker in speakers])
        axes, gains = fit_nuisance_axes(residuals, _MAX_NUISANCE_AXES, _WHITENING_FLOOR)
        nuisance_axes = axes * np.sqrt(1 - gains**2)[:, None]
        return cls(nuisance_axes, whiten_embeddings(sums, nuisance_axes))

    @classmethod
    def make_empty(cls, n_dimensions: int) -> WhitenedCohort:
        """Return a cohort without speakers, whose whitening is the identity."""
        empty = np.zeros((0, n_dimensions), np.float32)
        return cls(empty, empty)


@register_tag("cohort")
class Cohort(NamedTuple):
    """The cohort speakers and their whitening. It is empty with fewer than two distinct speakers."""

    speakers: list[CohortSpeaker]
    whitened: list[WhitenedCohort]  #: one for each extractor

    @classmethod
    def from_speakers(cls, speakers: list[CohortSpeaker]) -> Cohort:
        if len(speakers) > 1:  # a speaker who is enrolled under several names counts once
            voiceprints = [speaker.voiceprint for speaker in speakers]
            unique_indices = find_unique_indices(voiceprints, SAME_SPEAKER_COSINE, len(speakers))
            speakers = [speakers[index] for index in unique_indices]
        if len(speakers) < 2:
            return cls([], [])
        n_extractors = len(speakers[0].voiceprint.embedding_sums)
        return cls(speakers, [WhitenedCohort.from_speakers(speakers, index) for index in range(n_extractors)])


def compute_whitened_norms(embeddings: np.ndarray, nuisance_axes: np.ndarray) -> np.ndarray:
    r"""Return the norm of each row under the inner product of `WhitenedCohort`.

    .. math:: \sqrt{\langle x, x \rangle} = \sqrt{\lVert x \rVert^2 - \lVert N x \rVert^2}
    """
    projections = embeddings @ nuisance_axes.T
    squared_norms = np.einsum("ni,ni->n", embeddings, embeddings)
    return np.sqrt(squared_norms - np.einsum("ni,ni->n", projections, projections))


def whiten_embeddings(embeddings: np.ndarray, nuisance_axes: np.ndarray) -> np.ndarray:
    r"""Fold the whitening of both sides of a trial into one side, so that the other can stay quantized.

    .. math:: \hat x = \frac{(I - N^\top N) \, x}{\sqrt{\langle x, x \rangle}}

    The whitened cosine with :math:`m` is then :math:`\hat x^\top m / \sqrt{\langle m, m \rangle}`.
    """
    whitened = embeddings - embeddings @ nuisance_axes.T @ nuisance_axes
    return whitened / np.sqrt(np.einsum("ni,ni->n", whitened, embeddings))[:, None]
