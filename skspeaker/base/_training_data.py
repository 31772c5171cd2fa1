"""The arguments of a verifier's steps: training utterances, enrollment data and removal requests."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Self

import numpy as np

from skspeaker._typing import Label
from skspeaker.utils import group_indices, sample_speaker_indices, select_indices


class Purpose(Enum):
    """The stage for which a recording is processed: training, enrollment or test.

    `FIT` is `ENROL` for a recording that also trains the shared parameters, and may yield augmented copies.
    """

    FIT = auto()
    ENROL = auto()
    TEST = auto()


class Enrolment[Item, Model](NamedTuple):
    """The enrollment data from which one speaker model is built.

    Attributes
    ----------
    label : str, int or None
        None for a temporary model.
    items : list
        The encoded recordings.
    previous : model or None
        The speaker's existing model, for incremental enrollment.
    """

    label: Label | None
    items: list[Item]
    previous: Model | None = None

    def member(self: Enrolment[Any, Any], index: int) -> Enrolment:
        """Return the data of ensemble member `index`, where each item and model is a tuple over members."""
        previous = None if self.previous is None else self.previous[index]
        return Enrolment(self.label, [item[index] for item in self.items], previous)


class Unwanted(NamedTuple):
    """The speaker or sessions to purge from a verifier's shared parameters.

    Attributes
    ----------
    label : str, int or None
        The speaker to remove.
    sessions : sequence of int
        The held-out session IDs, as in `Takes.sessions`.
    """

    label: Label | None = None
    sessions: Sequence[int] | np.ndarray = ()

    def is_speaker(self, owner: Label | None) -> bool:
        """Return whether `owner`, a speaker label or None for background data, is the speaker to purge."""
        return owner is not None and owner == self.label


@dataclass(frozen=True)
class Takes[Item]:
    """A training set: labeled utterances and unlabeled background speech, at any processing stage.

    Attributes
    ----------
    items : list of length n_recordings
    speakers : ndarray of shape (n_recordings,)
    sessions : ndarray of shape (n_recordings,)
        Integer session IDs. A session is never split between training and test.
    background : list
        Utterances of non-target speakers, at the same stage as `items`.
    is_extra : ndarray of shape (n_recordings,)
        Marks augmented copies, which train the shared parameters but are not enrolled.
    """

    items: list[Item]
    speakers: np.ndarray
    sessions: np.ndarray
    background: list[Item]
    is_extra: np.ndarray

    def with_items[Other](self, items: Sequence[Other], background: Sequence[Other] = ()) -> Takes[Other]:
        """Return a copy with the same labels, and with `items` and `background` replaced."""
        return Takes(list(items), self.speakers, self.sessions, list(background), self.is_extra)

    def subset(self, rows: np.ndarray) -> Self:
        """Return the utterances at the indices `rows`, with the full background."""
        items = select_indices(self.items, rows)
        return type(self)(
            items, self.speakers[rows], self.sessions[rows], self.background, self.is_extra[rows]
        )

    def sample(self) -> np.ndarray:
        """Return the indices of the bounded subsample that is extracted with `Purpose.FIT`."""
        return sample_speaker_indices(self.speakers, n_speakers=100, n_per_speaker=10)

    def enrolments(self) -> list[Enrolment]:
        """Return the enrollment data of each speaker, sorted by label."""
        return [
            Enrolment(label, select_indices(self.items, indices[~self.is_extra[indices]]))
            for label, indices in group_indices(self.speakers)
        ]


def encode_sessions(speakers: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return integer session IDs. Each recording of a single-session speaker gets a separate ID."""
    sessions = np.arange(len(speakers))
    if groups is not None:
        for _, indices in group_indices(speakers):
            _, first_indices, session_indices = np.unique(
                groups[indices], return_index=True, return_inverse=True
            )
            if len(first_indices) > 1:
                sessions[indices] = indices[first_indices][session_indices]
    return sessions
