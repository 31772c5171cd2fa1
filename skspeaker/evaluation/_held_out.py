"""Session-held-out trials for fusion and calibration, without refitting the verifier's shared model."""

from copy import copy

import numpy as np

from skspeaker.base import BaseVerifier, Takes, Unwanted
from skspeaker.utils import group_indices, sample_speaker_indices, select_indices

_MAX_SPEAKERS = 50  # enough to estimate score statistics, and it bounds the number of trials
_MAX_UTTERANCES_PER_SPEAKER = 20
_NO_FOLD = -1


def assign_session_folds(speakers: np.ndarray, sessions: np.ndarray, n_folds: int) -> np.ndarray:
    """Return each utterance's fold, assigned round-robin by session, or -1 for a single-session speaker."""
    folds = np.full(len(speakers), _NO_FOLD)
    for offset, (_, indices) in enumerate(group_indices(speakers)):
        _, session_ranks = np.unique(sessions[indices], return_inverse=True)
        if session_ranks.any():
            folds[indices] = (session_ranks + offset) % n_folds
    return folds


def compute_held_out_scores(
    verifier: BaseVerifier, encoded: Takes, n_folds: int = 3
) -> tuple[np.ndarray, np.ndarray]:
    """Score recordings against models enrolled without their session.

    Returns the scores and the `is_target` mask, both of shape (n_trials,). The trials
    depend only on the speakers and sessions, so they match across verifiers.
    """
    encoded = encoded.subset(np.flatnonzero(~encoded.is_extra))
    encoded = encoded.subset(
        sample_speaker_indices(encoded.speakers, _MAX_SPEAKERS, _MAX_UTTERANCES_PER_SPEAKER)
    )
    classes = np.unique(encoded.speakers)
    folds = assign_session_folds(encoded.speakers, encoded.sessions, n_folds)
    scores, is_target = [], []
    for fold in np.unique(folds):
        test_indices = np.flatnonzero(folds == fold)
        is_held_out = (folds == fold) & (fold != _NO_FOLD)
        fold_verifier = copy(verifier)
        fold_verifier.forget(Unwanted(sessions=encoded.sessions[is_held_out]), [])
        enrolled = encoded.subset(np.flatnonzero(~is_held_out))
        gallery = fold_verifier.gather(fold_verifier.build(enrolled.enrolments()))

        is_same_speaker = encoded.speakers[test_indices, None] == classes
        # A speaker's only session stays enrolled, so it yields non-target trials only.
        is_valid_trial = ~is_same_speaker | (fold != _NO_FOLD)
        scores.append(
            fold_verifier.match(select_indices(encoded.items, test_indices), gallery)[is_valid_trial]
        )
        is_target.append(is_same_speaker[is_valid_trial])
    return np.concatenate(scores), np.concatenate(is_target)
