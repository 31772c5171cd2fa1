"""Open-set cross-validation: every test set includes unseen impostors."""

from collections.abc import Iterator, Sized
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state

from skspeaker._estimator import PersistenceMixin
from skspeaker._typing import Seed
from skspeaker.utils import check_count, check_labels, check_sessions, group_indices


class OpenSetKFold(PersistenceMixin, BaseCrossValidator):
    """Open-set K-fold splitter: holds out some speakers entirely, and some sessions of the others.

    Each split tests all the recordings of about one speaker in `n_splits`, as unseen impostors, and
    about one session in `n_splits` of each other speaker. A recording is thus tested in more than one split.

    A session is one speaker's recordings with the same value in `groups`, so speakers may share
    session names. A session is never in both the training and the test set. Without `groups`, each
    recording is a session. A speaker with a single session is never enrolled, and is only an unseen impostor.

    Two speakers always stay enrolled, if two have several sessions. With only two speakers there is
    therefore no unseen impostor, and each is the other's impostor.

    Parameters
    ----------
    n_splits : int, default=3
        At least 2.
    shuffle : bool, default=False
        Whether to shuffle the speakers and their sessions. Otherwise adjacent recordings are
        held out together.
    random_state : int, RandomState or None, default=0
        Seeds the shuffle.

    Examples
    --------
    >>> y = ["ann", "ann", "bo", "bo", "cy", "cy"]
    >>> for train, test in OpenSetKFold().split(None, y):
    ...     print(train, test)
    [2 5] [0 1 3 4]
    [1 4] [0 2 3 5]
    [0 3] [1 2 4 5]
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, n_splits: int = 3, *, shuffle: bool = False, random_state: Seed = 0) -> None:
        check_count(n_splits, "n_splits", 2)
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state

    def get_n_splits(
        self, X: Sized | None = None, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> int:
        """Return `n_splits`. The arguments are ignored."""
        return self.n_splits

    def split(
        self, X: Sized | None, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the indices of the training and the test recordings of each split.

        Parameters
        ----------
        X : list of length n_recordings, or None
            Only its length is used.
        y : array-like of shape (n_recordings,)
            The speaker label of each recording.
        groups : array-like of shape (n_recordings,), optional
            The session of each recording.
        """
        labels = check_labels(y, np.asarray(y).size if X is None else len(X))
        speaker_indices, session_indices, n_sessions = self._encode_sessions(
            labels, check_sessions(groups, len(labels))
        )
        multi_session, single_session = np.flatnonzero(n_sessions > 1), np.flatnonzero(n_sessions == 1)
        if len(n_sessions) < 2:
            raise ValueError(f"Non-target trials need at least 2 speakers; y has {len(n_sessions)}.")
        if not len(multi_session):
            unit = "recording" if groups is None else "session in groups"
            raise ValueError(f"Every speaker in y has only one {unit}; target trials need at least 2.")

        n_partitions = n_sessions.clip(max=self.n_splits)
        partition_indices = session_indices * n_partitions[speaker_indices] // n_sessions[speaker_indices]
        next_partition = np.arange(len(n_sessions))
        for split_index in range(self.n_splits):
            is_enrolled = n_sessions > 1
            candidates = self._select_fold_speakers(multi_session, split_index)
            is_enrolled[candidates[: max(len(multi_session) - 2, 0)]] = False  # two stay enrolled
            is_unseen = (n_sessions > 1) & ~is_enrolled
            is_unseen[self._select_fold_speakers(single_session, split_index)] = True
            is_held_out = partition_indices == (next_partition % n_partitions)[speaker_indices]
            next_partition += is_enrolled
            yield (
                np.flatnonzero(is_enrolled[speaker_indices] & ~is_held_out),
                np.flatnonzero(is_enrolled[speaker_indices] & is_held_out | is_unseen[speaker_indices]),
            )

    def _encode_sessions(self, labels: np.ndarray, groups: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """Return each recording's speaker and within-speaker session index, and the session counts."""
        make_order = check_random_state(self.random_state).permutation if self.shuffle else np.arange
        speakers = group_indices(labels)
        speaker_indices, session_indices = np.empty((2, len(labels)), int)
        n_sessions = np.empty(len(speakers), int)
        for speaker_index, (_, indices) in zip(make_order(len(speakers)), speakers, strict=True):
            sessions, ranks = (
                (indices, slice(None)) if groups is None else np.unique(groups[indices], return_inverse=True)
            )
            speaker_indices[indices] = speaker_index
            session_indices[indices] = make_order(len(sessions))[ranks]
            n_sessions[speaker_index] = len(sessions)
        return speaker_indices, session_indices, n_sessions

    def _select_fold_speakers(self, speakers: np.ndarray, split_index: int) -> np.ndarray:
        """Return the `speakers` held out in a split. If there are fewer than `n_splits`, they repeat."""
        step = np.clip(len(speakers), 1, self.n_splits)
        return speakers[split_index % step :: step]
