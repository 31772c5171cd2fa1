"""The estimator under test, and its synthetic data."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from sklearn.base import clone

from skspeaker._typing import Scores
from skspeaker.base import BaseVerifier, Input
from skspeaker.datasets import make_speakers
from skspeaker.features import SubbandMFCC
from skspeaker.utils import select_indices

type InputKind = Literal["audio", "frames", "vectors"]
INPUT_KINDS: list[InputKind] = ["audio", "frames", "vectors"]
SPEAKER_NAMES = np.array(["ada-lee", "bo-chen", "cy-diaz", "di-egan"])


@dataclass(frozen=True)
class EstimatorFixture:
    """An estimator and a corpus of six synthetic speakers, each with six utterances of one phrase."""

    estimator: BaseVerifier
    input_kind: InputKind

    def clone_estimator(self) -> BaseVerifier:
        return clone(self.estimator)

    def get_data(self, split: str = "train") -> tuple[list, np.ndarray]:
        """Return ``(X, y)`` for `split`.

        "train" and "test" have four and two utterances of each of four speakers. "unseen" and "background"
        each have one other speaker.
        """
        X, y = _make_corpus(self.input_kind)
        is_test = np.arange(len(y)) % 6 >= 4
        masks = {
            "train": (y < 4) & ~is_test,
            "test": (y < 4) & is_test,
            "unseen": y == 4,
            "background": y == 5,
        }
        indices = np.flatnonzero(masks[split])
        return deepcopy(select_indices(X, indices)), y[indices]  # a faulty estimator may modify them

    def get_fitted(self) -> BaseVerifier:
        """Return a newly fitted clone, with `SPEAKER_NAMES` enrolled."""
        X, y = self.get_data()
        return self.clone_estimator().fit(X, SPEAKER_NAMES[y])

    def compute_output(self, model: BaseVerifier, X: list) -> Scores:
        """Return the output of `model` on `X`, which the checks compare."""
        return model.decision_function(X)

    def make_unusable_input(self) -> Input:
        """Return an input whose values are all NaN."""
        shapes = {"audio": (9600,), "frames": (20, 2, 9), "vectors": (48,)}
        values = np.full(shapes[self.input_kind], np.nan)
        return (values, 16000) if self.input_kind == "audio" else values


@cache
def _make_corpus(input_kind: InputKind) -> tuple[list, np.ndarray]:
    if input_kind == "vectors":
        rng = np.random.default_rng(0)
        speaker_means = rng.normal(size=(6, 48))
        y = np.repeat(np.arange(6), 6)
        return list(speaker_means[y] + 0.3 * rng.normal(size=(len(y), 48))), y
    X, y = make_speakers(6, 6, duration=0.6, phrase=0)
    if input_kind == "frames":
        return SubbandMFCC(n_bands=2, n_mels=24, n_mfcc=4, normalization=None).transform(X), y
    return X, y
