"""Run a verifier's steps over blocks of recordings, in parallel: extraction, encoding and scoring."""

from dataclasses import replace
from functools import partial

import numpy as np

from skspeaker._typing import Batch, Scores
from skspeaker.audio import annotate_background_error
from skspeaker.base._state import StatefulVerifier, get_enrolled_gallery
from skspeaker.base._steps import VerifierSteps
from skspeaker.base._training_data import Enrolment, Purpose, Takes
from skspeaker.utils import group_indices, map_blocks, map_items, sample_indices_evenly, select_indices

# If the trials cover more than this fraction of their score matrix, computing all of it is faster.
_DENSE_TRIAL_FRACTION = 1 / 16
# The maximum number of background recordings to extract with Purpose.FIT, which may augment them.
_MAX_FIT_BACKGROUND = 100


def extract_training_data(verifier: VerifierSteps, raw: Takes) -> Takes:
    """Apply `verifier.extract` to the labeled recordings and the background of `raw`."""
    items = _extract_by_purpose(verifier, raw.items, raw.sample())
    with annotate_background_error():
        background = _extract_by_purpose(
            verifier, raw.background, sample_indices_evenly(len(raw.background), _MAX_FIT_BACKGROUND)
        )
    return replace(raw, items=items, background=background)


def _extract_by_purpose(verifier: VerifierSteps, X: Batch, fit_indices: np.ndarray) -> list:
    """Extract `fit_indices` with `Purpose.FIT`, and the rest with `Purpose.ENROL`."""
    enroll_indices = np.delete(np.arange(len(X)), fit_indices)
    items = np.empty(len(X), object)
    for indices, purpose in [(fit_indices, Purpose.FIT), (enroll_indices, Purpose.ENROL)]:
        extracted = map_items(partial(verifier.extract, purpose=purpose), X, verifier.n_jobs, indices)
        items[indices] = np.fromiter(extracted, object)
    return items.tolist()


def extract_and_encode(verifier: VerifierSteps, X: Batch, purpose: Purpose = Purpose.TEST) -> list:
    """Apply the `extract` and `encode` steps to `X`."""
    return verifier.encode(verifier.extract(X, purpose), purpose)


def build_single_utterance_models(verifier: VerifierSteps, X: Batch) -> list:
    """Build a temporary speaker model from each recording."""
    return verifier.build(
        [Enrolment(None, [item]) for item in extract_and_encode(verifier, X, Purpose.ENROL)]
    )


def score_all_speakers(snapshot: StatefulVerifier, X: Batch) -> Scores:
    """Score each recording against each enrolled speaker. Returns shape (n_recordings, n_speakers)."""
    scores = np.empty((len(X), len(snapshot.models_)))
    if not snapshot.models_:
        return scores
    start = 0
    for block in map_blocks(
        partial(_score_block, snapshot, get_enrolled_gallery(snapshot)), X, snapshot.n_jobs
    ):
        scores[start : start + len(block)] = block
        start += len(block)
    return scores


def _score_block(verifier: VerifierSteps, gallery: object, X: Batch) -> Scores:
    return verifier.match(extract_and_encode(verifier, X), gallery)


def score_listed_trials(
    verifier: VerifierSteps, X: Batch, models: list, test_indices: np.ndarray, model_indices: np.ndarray
) -> Scores:
    """Score ``X[test_indices[i]]`` against ``models[model_indices[i]]``. Returns shape (n_trials,)."""
    scores = np.empty(len(test_indices))
    order = np.argsort(test_indices, kind="stable")
    sorted_test_indices = test_indices[order]
    start = 0
    for encoded in map_blocks(partial(extract_and_encode, verifier), X, verifier.n_jobs):
        first, last = sorted_test_indices.searchsorted([start, start + len(encoded)])
        trial_indices = order[first:last]
        scores[trial_indices] = _score_encoded_trials(
            verifier, encoded, models, test_indices[trial_indices] - start, model_indices[trial_indices]
        )
        start += len(encoded)
    return scores


def _score_encoded_trials(
    verifier: VerifierSteps, encoded: list, models: list, test_indices: np.ndarray, model_indices: np.ndarray
) -> Scores:
    """Score the listed trials of one block of encoded recordings."""
    unique_indices, inverse = np.unique(model_indices, return_inverse=True)
    if len(test_indices) > _DENSE_TRIAL_FRACTION * len(encoded) * len(unique_indices):
        return verifier.match(encoded, verifier.gather(select_indices(models, unique_indices)))[
            test_indices, inverse
        ]
    scores = np.empty(len(test_indices))
    for test_index, trial_indices in group_indices(test_indices):
        gallery = verifier.gather(select_indices(models, model_indices[trial_indices]))
        scores[trial_indices] = verifier.match([encoded[test_index]], gallery)[0]
    return scores
