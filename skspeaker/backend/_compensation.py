"""Channel compensation: remove the global mean and the channel's effect from a network's embeddings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skspeaker._persistence import register_tag
from skspeaker.backend._quantization import dequantize_sums, quantize_sum
from skspeaker.backend._voiceprint import UtteranceEmbedding, Voiceprint
from skspeaker.features import shrink_along_axes


@register_tag("correction")
class ChannelCompensation(NamedTuple):
    r"""An affine map of one extractor's embeddings, followed by length normalization.

    For a mean :math:`x` of L2-normalized embeddings, with channel features :math:`a`,

    .. math::

        y = W (x - \mu - A a), \qquad
        x \to \frac{y}{\sqrt{\lVert y \rVert^2 + \gamma \max(1 - \lVert x \rVert^2, 0)}}

    :math:`W` is `shrink_along_axes`. :math:`1 - \lVert x \rVert^2` is the variance of the averaged
    embeddings, so the result approximates the mean of the individually compensated ones.
    It is applied at scoring time, so stored voiceprints do not depend on the calibration.
    """

    mean: np.ndarray  #: :math:`\mu`, the mean embedding of clean speech
    channel_loadings: np.ndarray  #: :math:`A^\top`, of shape (n_channel_features, n_dimensions)
    axes: np.ndarray  #: principal axes of the within-speaker covariance, of shape (n_axes, n_dimensions)
    gains: np.ndarray  #: for each axis, from 0 to 1
    variance_gain: float  #: :math:`\gamma`, the fraction of within-speaker variance that :math:`W` retains

    def compensate_utterances(
        self, utterances: Sequence[UtteranceEmbedding], extractor_index: int
    ) -> list[UtteranceEmbedding]:
        """Return copies of `utterances` in which the embedding at `extractor_index` is compensated."""
        embeddings = self._transform(
            stack_embeddings(utterances, extractor_index), stack_channel_features(utterances)
        )
        return [
            utterance._replace(embeddings=_replace_item(utterance.embeddings, extractor_index, embedding))
            for utterance, embedding in zip(utterances, embeddings, strict=True)
        ]

    def compensate_sums(self, voiceprints: Sequence[Voiceprint], extractor_index: int) -> np.ndarray:
        """Return the compensated embedding sums, of shape (n_voiceprints, n_dimensions)."""
        counts = np.array([[voiceprint.n_utterances] for voiceprint in voiceprints], np.float32)
        sums = dequantize_sums([voiceprint.embedding_sums[extractor_index] for voiceprint in voiceprints])
        return counts * self._transform(sums / counts, stack_channel_features(voiceprints))

    def compensate_voiceprints(
        self, voiceprints: Sequence[Voiceprint], extractor_index: int
    ) -> list[Voiceprint]:
        """Return copies of `voiceprints` in which the sum at `extractor_index` is compensated."""
        sums = (quantize_sum(row, np.int16) for row in self.compensate_sums(voiceprints, extractor_index))
        return [
            voiceprint._replace(
                embedding_sums=_replace_item(voiceprint.embedding_sums, extractor_index, embedding_sum)
            )
            for voiceprint, embedding_sum in zip(voiceprints, sums, strict=True)
        ]

    def _transform(self, embeddings: np.ndarray, channel_features: np.ndarray) -> np.ndarray:
        centered = embeddings - self.mean - channel_features @ self.channel_loadings
        shrunk = shrink_along_axes(centered, self.axes, self.gains)
        variances = self.variance_gain * (1 - np.square(embeddings).sum(axis=1)).clip(min=0)
        return shrunk / np.sqrt(np.square(shrunk).sum(axis=1) + variances)[:, None]


def stack_embeddings(utterances: Sequence[UtteranceEmbedding], extractor_index: int = 0) -> np.ndarray:
    """Return one extractor's embeddings, of shape (n_utterances, n_dimensions)."""
    return np.array([utterance.embeddings[extractor_index] for utterance in utterances])


def stack_channel_features(items: Sequence[UtteranceEmbedding] | Sequence[Voiceprint]) -> np.ndarray:
    """Return a float32 array of shape (n_items, n_channel_features)."""
    return np.array([item.channel_features for item in items], np.float32)


def _replace_item[Item](items: tuple[Item, ...], index: int, item: Item) -> tuple[Item, ...]:
    return (*items[:index], item, *items[index + 1 :])
