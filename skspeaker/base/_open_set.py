"""Preservation of an inner `SpeakerVerifier`'s decisions by the meta-estimators around it."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np

from skspeaker._typing import Batch
from skspeaker.base._inputs import Inputs, as_batch
from skspeaker.base._state import get_cached, get_snapshot, set_speakers
from skspeaker.base._verifier import BaseVerifier
from skspeaker.utils import map_blocks


class MetaVerifier[Extracted, Encoded, Model, Gallery](BaseVerifier[Extracted, Encoded, Model, Gallery]):
    """A verifier with inner verifiers. It never names a speaker whom an inner `SpeakerVerifier` rejects."""

    @abstractmethod
    def get_inner_verifiers(self) -> Sequence[BaseVerifier]:
        """Return the fitted inner verifiers, which store no speakers."""

    @abstractmethod
    def get_inner_models(self, index: int) -> list:
        """Return the part of each of `models_` that belongs to inner verifier `index`."""

    def get_inner_inputs(self, X: Batch, index: int) -> Batch:
        """Convert test recordings to the input of inner verifier `index`."""
        return X

    def predict(self, X: Inputs) -> np.ndarray:
        """Return the highest-scoring enrolled speaker per recording.

        It is the `unknown_label` of an inner `SpeakerVerifier` that does not identify this speaker.
        """
        snapshot = get_snapshot(self)
        if not is_open_set(snapshot):
            return super().predict(X)
        return np.concatenate(list(map_blocks(snapshot._predict_open_set, as_batch(X), snapshot.n_jobs)))

    def _predict_open_set(self, X: Batch) -> np.ndarray:
        deciders = list(iter_open_set_verifiers(self, X))
        first_decider, first_inputs = deciders[0]
        # Without speakers, every recording is predicted as unknown.
        unknown_labels = _copy_with_speakers(first_decider, self.classes_[:0], []).predict(first_inputs)
        if not self.models_:
            return unknown_labels
        names = super().predict(X)
        is_identified = np.all([decider.predict(inputs) == names for decider, inputs in deciders], axis=0)
        return np.where(is_identified, names, unknown_labels)


def is_open_set(verifier: object) -> bool:
    """Return whether a fitted `verifier` can reject all speakers: it is or contains a `SpeakerVerifier`."""
    if hasattr(verifier, "identify"):
        return True
    return isinstance(verifier, MetaVerifier) and any(map(is_open_set, verifier.get_inner_verifiers()))


def iter_open_set_verifiers(snapshot: BaseVerifier, X: Batch) -> Iterator[tuple[BaseVerifier, Batch]]:
    """Yield each outermost `SpeakerVerifier` in `snapshot`, with the speakers enrolled, and its input."""
    if hasattr(snapshot, "identify"):
        yield snapshot, X
    elif isinstance(snapshot, MetaVerifier):
        for index, inner in enumerate(snapshot.get_inner_verifiers()):
            if is_open_set(inner):
                inputs = snapshot.get_inner_inputs(X, index)
                yield from iter_open_set_verifiers(get_enrolled_inner(snapshot, index), inputs)


def get_enrolled_inner(snapshot: MetaVerifier, index: int) -> BaseVerifier:
    """Return a cached copy of inner verifier `index` that has the speakers of `snapshot`."""
    inner = snapshot.get_inner_verifiers()[index]
    return get_cached(
        snapshot,
        f"inner_verifier_{index}",
        lambda: _copy_with_speakers(inner, snapshot.classes_, snapshot.get_inner_models(index)),
    )


def _copy_with_speakers(verifier: BaseVerifier, classes: np.ndarray, models: list) -> BaseVerifier:
    copied = copy(verifier)
    set_speakers(copied, classes, models)
    return copied
