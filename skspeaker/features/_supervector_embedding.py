"""`VoiceEmbedding`: a pretrained GMM supervector concatenated with a log-covariance vector."""

from collections.abc import Sequence
from functools import cache, partial
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from skspeaker._typing import Waveform
from skspeaker.audio import MAX_DURATION
from skspeaker.features._container import Features
from skspeaker.features._embedding import EmbeddingExtractor
from skspeaker.features._filterbank import SAMPLE_RATE
from skspeaker.features._mfcc import SubbandMFCC
from skspeaker.features._nuisance import NuisanceWhitening, whiten_vectors
from skspeaker.features._vectorizers import LogCovariance, Supervector


class Branch(NamedTuple):
    """The pipeline that computes one part of the embedding."""

    front_end: SubbandMFCC
    vectorizer: Supervector | LogCovariance
    whitening: NuisanceWhitening

    def embed(self, features: list[Features]) -> np.ndarray:
        """Return an L2-normalized vector for each item of `features`, the output of `front_end`."""
        vectors = self.vectorizer.transform(features)
        # Bypass `whitening.transform`, whose validation takes longer than whitening one vector.
        return whiten_vectors(
            vectors, self.whitening.mean_, self.whitening.components_, self.whitening.gains_
        )


def make_branches() -> list[Branch]:
    """Return the unfitted steps of `VoiceEmbedding`."""
    front_end = partial(SubbandMFCC, SAMPLE_RATE, n_bands=1, c0=True, max_duration=np.inf, n_jobs=1)
    coarse = front_end(n_mels=32, n_mfcc=15, delta_deltas=11, normalization=0.5)
    fine = front_end(n_mels=64, n_mfcc=31, deltas=9, delta_deltas=9, normalization=None)
    return [
        Branch(coarse, Supervector(128, max_iter=20), NuisanceWhitening(100)),
        Branch(fine, LogCovariance(), NuisanceWhitening(100)),
    ]


def export_branch_arrays(branches: list[Branch]) -> dict[str, np.ndarray]:
    """Return the fitted state of the branches, keyed as in a model file."""
    return {
        f"{index}.{step}.{name}": np.asarray(value, np.float16 if name == "components_" else None)
        for index, branch in enumerate(branches)
        for step in ["vectorizer", "whitening"]
        for name, value in vars(getattr(branch, step)).items()
        if name.endswith("_") and name != "ubm_"  # inference needs only `table_`
    }


@cache
def _load_branches(model: str) -> list[Branch]:
    """Load fitted branches from a file of `export_branch_arrays` output."""
    branches = make_branches()
    with files("skspeaker.features").joinpath("models", f"{model}.npz").open("rb") as file:
        for key, value in np.load(file).items():
            index, step, name = key.split(".")
            fitted = value.astype(np.float32) if value.dtype.kind == "f" else value
            estimator = getattr(branches[int(index)], step)
            setattr(estimator, name, tuple(value) if "shape" in name else fitted)
    return branches


class VoiceEmbedding(EmbeddingExtractor):
    """Extract an L2-normalized embedding from each recording with a pretrained GMM supervector system.

    The embedding concatenates a `Supervector` and a `LogCovariance`, each after `NuisanceWhitening`. They
    were trained on 50 minutes of read English by 251 speakers, with augmentation, from
    LibriSpeech, by Panayotov, Chen, Povey and Khudanpur (2015), under CC BY 4.0.

    Parameters
    ----------
    sample_rate : int, optional
        The sample rate of raw arrays, in Hz. Without it, a raw array raises `UnusableRecording`.
    model : {"librispeech-251"}, default="librispeech-251"
    max_duration : float, default=3600.0
        The maximum duration of a recording, in seconds. A longer one raises `UnusableRecording`.
    n_jobs : int, optional
        The number of threads, or of jobs on the backend selected by ``joblib.parallel_config``.

    Examples
    --------
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=2)
    >>> VoiceEmbedding().transform(X).shape
    (12, 7062)
    """

    models = ("librispeech-251",)

    def __init__(
        self,
        sample_rate: int | None = None,
        *,
        model: str = "librispeech-251",
        max_duration: float = MAX_DURATION,
        n_jobs: int | None = None,
    ) -> None:
        self.sample_rate = sample_rate
        self.model = model
        self.max_duration = max_duration
        self.n_jobs = n_jobs

    def embed(self, speech: Sequence[Waveform]) -> np.ndarray:
        return self._embed_features(
            [branch.front_end.transform_speech(speech) for branch in _load_branches(self.model)]
        )

    def _transform_waveforms(self, waveforms: Sequence[Waveform]) -> np.ndarray:
        return self._embed_features(
            [branch.front_end.transform(waveforms) for branch in _load_branches(self.model)]
        )

    def _embed_features(self, features: list[list[Features]]) -> np.ndarray:
        parts = [
            branch.embed(branch_features)
            for branch, branch_features in zip(_load_branches(self.model), features, strict=True)
        ]
        return np.hstack(parts) * len(parts) ** -0.5
