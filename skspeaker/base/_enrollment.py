"""Atomic enrollment: either all the speakers of a call are enrolled, or none is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._typing import Label
from skspeaker.base._state import StatefulVerifier, get_initialized_copy, modify_atomically, update_speakers
from skspeaker.base._training_data import Enrolment
from skspeaker.utils import broadcast_labels, check_option, find_labels, normalize_labels, select_indices


class AlreadyEnrolled(ValueError):
    """Raised by `enroll` and `import_speaker` for an existing name when ``if_exists="error"``.

    Attributes
    ----------
    name : str or int
        The name that is already enrolled.
    """

    def __init__(self, name: Label) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return (
            f"{self.name!r} is already enrolled. Pass if_exists='replace', "
            "or if_exists='add' to add utterances."
        )


class EnrollmentTransaction[Verifier: StatefulVerifier](NamedTuple):
    """The state of an uncommitted enrollment."""

    working_copy: Verifier  #: does not contain the new speakers before `flush_models`
    speakers: np.ndarray  #: one label per recording, in the Unicode form of `classes_`
    previous_models: dict  #: the existing models of `speakers` if ``if_exists="add"``, otherwise empty
    models: dict  #: the new models by name, which the caller fills in

    def build_models(self, items_by_name: dict[Label, list]) -> None:
        """Build a model from each speaker's encoded recordings, and store it in `models`."""
        enrollments = [
            Enrolment(name, items, self.previous_models.get(name)) for name, items in items_by_name.items()
        ]
        if enrollments:
            self.models.update(zip(items_by_name, self.working_copy.build(enrollments), strict=True))

    def flush_models(self) -> None:
        """Move `models` into `working_copy`, without sorting or hashing the names of the other speakers."""
        if not self.models:
            return
        names, models = np.array(sorted(self.models)), self.working_copy.models_
        classes = self.working_copy.classes_ if models else names[:0]  # an empty `classes_` has any dtype
        indices = find_labels(names, classes)
        is_new = indices < 0
        insertion_indices = classes.searchsorted(names[is_new])

        # `order` indexes the existing models followed by the new ones.
        order, new_order = np.arange(len(models)), len(models) + np.arange(len(names))
        order[indices[~is_new]] = new_order[~is_new]
        order = np.insert(order, insertion_indices, new_order[is_new])
        update_speakers(
            self.working_copy,
            np.insert(
                classes.astype(np.result_type(classes, names), copy=False), insertion_indices, names[is_new]
            ),
            select_indices(models + [self.models.pop(name) for name in names.tolist()], order),
            previous_indices=np.where(order < len(models), order, -1),
        )


@contextmanager
def begin_enrollment[Verifier: StatefulVerifier](
    verifier: Verifier, names: ArrayLike, n_recordings: int, if_exists: str
) -> Iterator[EnrollmentTransaction[Verifier]]:
    """Yield an `EnrollmentTransaction`, and commit its `models` unless the block raises."""
    check_option(if_exists, "if_exists", ["error", "replace", "add"])
    with modify_atomically(verifier, get_initialized_copy) as working_copy:
        labels = broadcast_labels(names, n_recordings, "name", working_copy.classes_)
        speakers = normalize_labels(labels, working_copy.classes_)
        indices = find_labels(speakers, working_copy.classes_)
        existing_models = {
            name: working_copy.models_[index]
            for name, index in zip(speakers.tolist(), indices.tolist(), strict=True)
            if index >= 0
        }
        _check_if_exists(working_copy, list(existing_models), if_exists)
        transaction = EnrollmentTransaction(
            working_copy, speakers, existing_models if if_exists == "add" else {}, {}
        )
        yield transaction
        transaction.flush_models()


def _check_if_exists(verifier: StatefulVerifier, existing_names: list[Label], if_exists: str) -> None:
    """Raise unless `if_exists` allows `existing_names`, which are already enrolled."""
    if existing_names and if_exists == "error":
        raise AlreadyEnrolled(existing_names[0])
    if existing_names and if_exists == "add" and not verifier.can_add_takes:
        raise ValueError(
            f"{type(verifier).__name__} cannot add utterances to {existing_names[0]!r}: if_exists='add' "
            "requires can_add_takes=True on the verifier and all its inner verifiers. "
            "Enroll all of the speaker's recordings with if_exists='replace'."
        )
