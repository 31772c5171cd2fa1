"""The built-in embeddings as an uncalibrated scoring pipeline, for tuning or fusion."""

from collections.abc import Sequence

import numpy as np
from sklearn.pipeline import Pipeline

from skspeaker._persistence import register_tag
from skspeaker._typing import Waveform
from skspeaker.audio import MAX_DURATION
from skspeaker.augment import Augmented
from skspeaker.features import EmbeddingExtractor, NuisanceWhitening, VoiceEmbedding, XVector, normalize_rows
from skspeaker.fusion import CohortNormalizer
from skspeaker.verifiers import EmbeddingVerifier


@register_tag("both-embeddings")
class ConcatenatedEmbedding(EmbeddingExtractor):
    """The length-normalized concatenation of `VoiceEmbedding` and `network_weight` times `XVector`."""

    models = ("librispeech-251+xvector-1",)

    def __init__(
        self,
        sample_rate: int | None = None,
        *,
        network_weight: float = 0.6,
        model: str = models[0],
        max_duration: float = MAX_DURATION,
        n_jobs: int | None = None,
    ) -> None:
        self.sample_rate = sample_rate
        self.network_weight = network_weight
        self.model = model
        self.max_duration = max_duration
        self.n_jobs = n_jobs

    def embed(self, speech: Sequence[Waveform]) -> np.ndarray:
        supervector_model, xvector_model = self.model.split("+")
        embeddings = [
            VoiceEmbedding(model=supervector_model).embed(speech),
            self.network_weight * XVector(model=xvector_model).embed(speech),
        ]
        return normalize_rows(np.hstack(embeddings))


def make_default_system(*, max_duration: float = MAX_DURATION, random_state: int = 0) -> Augmented:
    """Return an unfitted scoring pipeline on the built-in embeddings, for tuning or fusion.

    It takes audio, and is intended for ten or more speakers on similar channels. It concatenates
    `VoiceEmbedding` and `XVector`, whitens them with augmented copies, and applies cohort score
    normalization. Its scores are not calibrated, so it has no threshold.

    Parameters
    ----------
    max_duration : float, default=3600.0
        The maximum duration in seconds. A longer recording raises `UnusableRecording`.
    random_state : int, default=0
        The seed of the augmentation.

    Examples
    --------
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=10, n_recordings=2)
    >>> make_default_system().fit(X[::2], y[::2]).decision_function(X[1::2]).shape
    (10, 10)
    """
    steps = [  # the step names are public: parameter grids refer to them
        ("voiceembedding", ConcatenatedEmbedding(max_duration=max_duration)),
        ("nuisancewhitening", NuisanceWhitening(160, floor=25.0, between=0.3)),
        ("cohortnormalizer", CohortNormalizer(EmbeddingVerifier(), student=True)),
    ]
    return Augmented(Pipeline(steps), enroll_copies=False, random_state=random_state)
