"""Copy-on-write updates of a verifier's fitted state.

A writer modifies a working copy, then commits it atomically. A failed call leaves the verifier unchanged,
and readers need no lock, since they use a snapshot.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from sklearn.exceptions import NotFittedError

from skspeaker.base._steps import VerifierSteps
from skspeaker.utils import select_indices

#: The attribute that `get_cached` uses. It holds a dict, which a verifier and its snapshots share.
CACHE_ATTRIBUTE = "_cache_"


class StatefulVerifier[Extracted, Encoded, Model, Gallery](VerifierSteps[Extracted, Encoded, Model, Gallery]):
    """The steps plus the enrolled speakers: the part of `BaseVerifier` that the functions here use."""

    classes_: np.ndarray
    models_: list[Model]


class _SpeakerArrays(NamedTuple):
    """A cache entry of `get_speaker_arrays`."""

    arrays: tuple[np.ndarray, ...]  #: one row per speaker
    is_stale: np.ndarray  #: marks the rows that are not computed yet


class _LockRegistry:
    """One lock per model, stored outside the models so that they can be copied and pickled."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            # A forked child lacks the threads that hold the locks, so they would never be released.
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._registry_lock = threading.Lock()
        self._locks_by_id: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()

    def get_lock(self, model: object) -> threading.RLock:
        """Return the lock of `model`. It stays registered while any thread holds it or waits for it."""
        with self._registry_lock:
            return self._locks_by_id.setdefault(id(model), threading.RLock())


#: Held for a whole read-modify-write of the enrolled speakers, to prevent lost updates.
_WRITER_LOCKS = _LockRegistry()
#: Held only during a commit or `set_params`, so that `set_params` never waits for an enrollment.
SWAP_LOCKS = _LockRegistry()


def get_snapshot[Verifier: StatefulVerifier](verifier: Verifier) -> Verifier:
    """Return a shallow copy that later updates do not affect, or raise NotFittedError."""
    snapshot = copy(verifier)
    if not hasattr(snapshot, "models_"):
        methods = "fit" if snapshot.needs_fit else "fit or enroll"
        raise NotFittedError(f"This {type(verifier).__name__} is not fitted yet. Call {methods} first.")
    return snapshot


def get_initialized_copy[Verifier: StatefulVerifier](verifier: Verifier) -> Verifier:
    """Like `get_snapshot`, but initialize an unfitted verifier with no speakers if `needs_fit` is False."""
    snapshot = copy(verifier)
    if not (hasattr(snapshot, "models_") or snapshot.needs_fit):
        snapshot.prepare()
        set_speakers(snapshot, np.array([], str), [])
    return get_snapshot(snapshot)


@contextmanager
def modify_atomically[Verifier: StatefulVerifier](
    verifier: Verifier, make_copy: Callable[[Verifier], Verifier] = get_snapshot
) -> Iterator[Verifier]:
    """Yield a working copy of a fitted verifier, and commit it unless the block raises.

    The copy is shallow, so rebind its attributes instead of modifying them in place.
    """
    with _WRITER_LOCKS.get_lock(verifier):
        working_copy = make_copy(verifier)
        initial_attributes = _get_unfitted_attributes(working_copy)
        yield working_copy
        _commit_state(verifier, working_copy, initial_attributes)


@contextmanager
def refit_atomically[Verifier: StatefulVerifier](verifier: Verifier) -> Iterator[Verifier]:
    """Yield an unfitted working copy of `verifier`, and commit it unless the block raises."""
    working_copy = copy(verifier)
    initial_attributes = _get_unfitted_attributes(working_copy)
    working_copy.__dict__ = initial_attributes.copy()
    yield working_copy
    # A fit reads no earlier state, so only its commit needs the lock.
    with _WRITER_LOCKS.get_lock(verifier):
        _commit_state(verifier, working_copy, initial_attributes)


def _get_unfitted_attributes(verifier: object) -> dict[str, object]:
    """Return the attributes whose names have no trailing underscore."""
    return {name: value for name, value in vars(verifier).copy().items() if not name.endswith("_")}


def _commit_state(verifier: object, working_copy: object, initial_attributes: dict[str, object]) -> None:
    """Replace the state of `verifier`, but preserve attributes that differ from `initial_attributes`."""
    with SWAP_LOCKS.get_lock(verifier):
        concurrent_updates = {
            name: value
            for name, value in _get_unfitted_attributes(verifier).items()
            if name not in initial_attributes or value is not initial_attributes[name]
        }
        verifier.__dict__ = vars(working_copy) | concurrent_updates


def set_speakers(working_copy: StatefulVerifier, classes: np.ndarray, models: list) -> None:
    """Set the enrolled speakers and reset the cache. `classes` must be sorted."""
    working_copy.classes_ = classes
    working_copy.models_ = models
    setattr(working_copy, CACHE_ATTRIBUTE, {})


def update_speakers(
    working_copy: StatefulVerifier, classes: np.ndarray, models: list, previous_indices: np.ndarray
) -> None:
    """Like `set_speakers`, but retain the rows that `get_speaker_arrays` has cached.

    `previous_indices` has each speaker's index in the previous `classes_`, or -1 for a new model.
    """
    retained = {
        name: _SpeakerArrays(
            tuple(array.take(previous_indices, axis=0) for array in entry.arrays),
            entry.is_stale[previous_indices] | (previous_indices < 0),
        )
        for name, entry in getattr(working_copy, CACHE_ATTRIBUTE).copy().items()
        if isinstance(entry, _SpeakerArrays) and len(models)
    }
    set_speakers(working_copy, classes, models)
    setattr(working_copy, CACHE_ATTRIBUTE, retained)


def copy_without_speakers[Verifier: StatefulVerifier](verifier: Verifier) -> Verifier:
    """Return a snapshot that has the shared parameters but no `classes_` or `models_`."""
    snapshot = get_snapshot(verifier)
    for name in ["classes_", "models_", CACHE_ATTRIBUTE]:
        delattr(snapshot, name)
    return snapshot


def get_cached[Value](snapshot: StatefulVerifier, name: str, compute: Callable[[], Value]) -> Value:
    """Return the result of `compute`, cached under `name` until the enrolled speakers change."""
    cache = getattr(snapshot, CACHE_ATTRIBUTE)
    if name not in cache:
        cache[name] = compute()
    return cache[name]


def get_speaker_arrays(
    snapshot: StatefulVerifier, name: str, compute: Callable[[list], tuple[np.ndarray, ...]]
) -> tuple[np.ndarray, ...]:
    """Return ``compute(snapshot.models_)``, arrays with one row per speaker, computing only new models' rows.

    A row must depend only on its speaker's model, and on nothing that `forget` changes.
    """
    models = snapshot.models_
    arrays, is_stale = get_cached(
        snapshot, name, lambda: _SpeakerArrays(compute(models), np.zeros(len(models), bool))
    )
    if len(indices := np.flatnonzero(is_stale)):
        # Concurrent readers write identical rows, and `is_stale` is cleared last, so this needs no lock.
        for array, rows in zip(arrays, compute(select_indices(models, indices)), strict=True):
            array[indices] = rows
        getattr(snapshot, CACHE_ATTRIBUTE)[name] = _SpeakerArrays(arrays, np.zeros_like(is_stale))
    return arrays


def get_enrolled_gallery[Gallery](snapshot: StatefulVerifier[Any, Any, Any, Gallery]) -> Gallery:
    """Return the cached gallery of the enrolled speakers."""
    return get_cached(snapshot, "gallery", lambda: snapshot.gather(snapshot.models_))
