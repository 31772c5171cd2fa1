"""Scoring of trial lists."""

from collections.abc import Mapping

import numpy as np

from skspeaker._typing import FilePath, Scores
from skspeaker.audio import RecordingLike
from skspeaker.base import BaseVerifier, VerifierLike, as_verifier, get_final_step, get_snapshot
from skspeaker.datasets._trial_recordings import find_recordings
from skspeaker.datasets._trials import Trials
from skspeaker.utils import broadcast_labels, find_labels


def score_trial_list(
    model: VerifierLike,
    trials: Trials,
    recordings: FilePath | Mapping[str, RecordingLike],
    *,
    enrolled: bool = False,
) -> np.ndarray:
    """Score the trials of a trial list.

    Each recording is processed at most once for enrollment and once for testing, regardless of its number
    of trials. A `SpeakerVerifier` scores recording pairs in both directions, which doubles the cost.

    Parameters
    ----------
    model : fitted verifier or Pipeline
        It is not modified.
    trials : Trials
        From :func:`load_trials`.
    recordings : path, or mapping of str to recording
        The directory that the names are relative to, as in VoxCeleb, or a mapping from name to recording
        or embedding.
        A name may omit the suffix ``.sph``, ``.flac`` or ``.wav``. ``"name:a"`` and ``"name:b"`` are
        channels 0 and 1 of ``"name"``, unless recordings with those names exist.
    enrolled : bool, default=False
        Whether the first name of a trial is a speaker enrolled in `model`, as in many Kaldi lists.
        By default it is a recording, which is the only enrollment utterance of its trials.

    Returns
    -------
    scores : ndarray of shape (n_trials,)
        In the order of the list. A `SpeakerVerifier` or `CalibratedVerifierCV`, also at the end of a
        Pipeline, returns log-likelihood ratios: those of `compare`, or of `score_samples` for enrolled
        speakers. Other verifiers return the scores of `decision_function`.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skspeaker import CovarianceVerifier, SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(3)
    >>> model = make_pipeline(SubbandMFCC(), CovarianceVerifier()).fit(X, y)
    >>> trials = Trials(["a1"], ["a2", "b1"], np.array([0, 0]), np.array([0, 1]), np.array([True, False]))
    >>> score_trial_list(model, trials, {"a1": X[0], "a2": X[1], "b1": X[6]}).shape
    (2,)
    """
    verifier = get_snapshot(as_verifier(model))
    test_recordings = find_recordings(trials.test_names, recordings)
    if enrolled:
        return _score_enrolled_speakers(verifier, trials, test_recordings)
    hint = " If it is an enrolled speaker, pass enrolled=True, or --enrolled to the command."
    return _score_pairs(
        verifier, trials, find_recordings(trials.enroll_names, recordings, hint), test_recordings
    )


def _score_enrolled_speakers(
    verifier: BaseVerifier, trials: Trials, test_recordings: list[RecordingLike]
) -> Scores:
    # Names in a trial list are strings, so "7" must match the integer label 7.
    string_labels = verifier.classes_.astype(str)
    order = np.argsort(string_labels)
    names = broadcast_labels(trials.enroll_names, len(trials.enroll_names), "trials", string_labels)
    indices = find_labels(names, string_labels[order])
    if (indices < 0).any():
        raise ValueError(
            f"trials contains the speaker {trials.enroll_names[indices.argmin()]!r}, who is not enrolled."
        )
    labels = verifier.classes_[order[indices]]
    scores = verifier.score_trials(test_recordings, trials.test_index, labels[trials.enroll_index])
    final_step = get_final_step(verifier)
    return final_step.to_llr(scores) if hasattr(final_step, "to_llr") else scores


def _score_pairs(
    verifier: BaseVerifier,
    trials: Trials,
    enroll_recordings: list[RecordingLike],
    test_recordings: list[RecordingLike],
) -> Scores:
    scores = verifier.score_pairs(enroll_recordings, test_recordings, trials.enroll_index, trials.test_index)
    final_step = get_final_step(verifier)
    if not hasattr(final_step, "to_llr"):
        return scores
    # Equivalent to `compare`, which would process a recording once per trial.
    reversed_scores = verifier.score_pairs(
        test_recordings, enroll_recordings, trials.test_index, trials.enroll_index
    )
    return final_step.to_llr((scores + reversed_scores) / 2, of_pairs=True)
