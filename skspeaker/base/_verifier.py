"""`BaseVerifier`: the public methods of every verifier, implemented on top of its steps."""

from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags

from skspeaker._estimator import Estimator
from skspeaker._typing import Label, Scores
from skspeaker.base._batch_processing import (
    build_single_utterance_models,
    extract_and_encode,
    extract_training_data,
    score_all_speakers,
    score_listed_trials,
)
from skspeaker.base._enrollment import begin_enrollment
from skspeaker.base._inputs import Input, Inputs, as_background_batch, as_batch, wrap_single_input
from skspeaker.base._state import (
    CACHE_ATTRIBUTE,
    SWAP_LOCKS,
    StatefulVerifier,
    get_snapshot,
    modify_atomically,
    refit_atomically,
    set_speakers,
    update_speakers,
)
from skspeaker.base._training_data import Purpose, Takes, Unwanted, encode_sessions
from skspeaker.metrics import equal_error_rate
from skspeaker.utils import (
    check_indices,
    check_labels,
    check_sessions,
    compute_target_mask,
    get_enrolled_indices,
    group_indices,
    map_items,
    select_indices,
)


class BaseVerifier[Extracted, Encoded, Model, Gallery](
    ClassifierMixin, Estimator, StatefulVerifier[Extracted, Encoded, Model, Gallery]
):
    """Base class of all verifiers.

    A verifier has shared parameters, such as a universal background model, and one model per speaker.
    A subclass implements the steps below, of which `extract`, `build` and `match` are required. It inherits
    fitting, enrollment, removal and persistence, and works in fusion, score normalization and calibration.

    ==============================  ================================================================
    ``prepare()``                   Validate the parameters; clone any inner estimators.
    ``extract(X, purpose)``         Validate and convert each recording, without fitted state.
    ``fit_shared(takes)``           Fit the shared parameters; return the encoded recordings.
    ``encode(items, purpose)``      Encode each extracted recording with the shared parameters.
    ``build(enrolments)``           Build one model from each speaker's encoded recordings.
    ``gather(models)``              Stack models for scoring; the result is the *gallery*.
    ``match(encoded, gallery)``     Score each encoded recording against each model.
    ``forget(unwanted, models)``    Purge a speaker from the shared parameters and the other models.
    ==============================  ================================================================

    The class is generic over the intermediate types: ``BaseVerifier[Extracted, Encoded, Model, Gallery]``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
        The enrolled names, sorted.
    models_ : list of length n_speakers
        The speaker models, in the order of `classes_`.
    """

    __metadata_request__fit: ClassVar = {"groups": True, "background": True}

    def fit(
        self, X: Inputs, y: ArrayLike, groups: ArrayLike | None = None, background: Inputs | None = None
    ) -> Self:
        """Fit the shared parameters, and enroll the speakers in `y`.

        Parameters
        ----------
        X : list of length n_recordings
            Recordings, features or embeddings, depending on the verifier.
        y : array-like of shape (n_recordings,)
            Speaker labels: all strings or all integers.
        groups : array-like of shape (n_recordings,), optional
            Session labels. Held-out scores are then computed across sessions.
        background : list or Background, optional
            Speech of non-target speakers, in the same form as `X`. It is never enrolled. Use a
            `Background` with scikit-learn's cross-validation, which may split a list.

        Returns
        -------
        self
        """
        X = as_batch(X)
        speakers = check_labels(y, len(X))
        sessions = encode_sessions(speakers, check_sessions(groups, len(X)))
        background_items = as_background_batch(background)
        raw = Takes(
            cast(list, X), speakers, sessions, cast(list, background_items), is_extra=np.zeros(len(X), bool)
        )
        with refit_atomically(self) as working_copy:
            working_copy.prepare()
            working_copy._fit(raw)
        return self

    def _fit(self, raw: Takes) -> None:
        extracted = self._extract_training_data(raw)
        encoded = extracted.with_items(self.fit_shared(extracted))
        models = map_items(self.build, encoded.enrolments(), self.n_jobs)
        set_speakers(self, np.unique(extracted.speakers), models)

    def _extract_training_data(self, raw: Takes) -> Takes:
        return extract_training_data(self, raw)

    def enroll(self, X: Input | Inputs, name: Label | ArrayLike, *, if_exists: str = "error") -> Self:
        """Enroll a speaker, without refitting the shared parameters.

        Parameters
        ----------
        X : recording, or list of length n_recordings
            The speaker's recordings.
        name : str, int or array-like of shape (n_recordings,)
            The speaker's name, or one name per recording to enroll several speakers.
        if_exists : {"error", "replace", "add"}, default="error"
            How to handle a name that is already enrolled. "add" is incremental enrollment: it needs
            none of the earlier recordings, and raises unless `can_add_takes` is True.

        Returns
        -------
        self
        """
        X, _ = wrap_single_input(X)
        with begin_enrollment(self, name, len(X), if_exists) as transaction:
            encoded = map_items(
                partial(extract_and_encode, transaction.working_copy, purpose=Purpose.ENROL), X, self.n_jobs
            )
            transaction.build_models(
                {
                    label: select_indices(encoded, indices)
                    for label, indices in group_indices(transaction.speakers)
                }
            )
        return self

    def remove(self, name: Label) -> Self:
        """Remove a speaker's model, and any of their data in the shared parameters.

        Parameters
        ----------
        name : str or int
            An enrolled name.

        Returns
        -------
        self
        """
        with modify_atomically(self) as working_copy:
            (index,) = get_enrolled_indices([name], working_copy.classes_, 1, "name")
            unwanted = Unwanted(working_copy.classes_[index].item())
            remaining_indices = np.delete(np.arange(len(working_copy.classes_)), index)
            models = working_copy.forget(unwanted, select_indices(working_copy.models_, remaining_indices))
            update_speakers(working_copy, working_copy.classes_[remaining_indices], models, remaining_indices)
        return self

    def decision_function(self, X: Inputs) -> Scores:
        """Score each recording against each enrolled speaker.

        Parameters
        ----------
        X : list of length n_recordings

        Returns
        -------
        scores : ndarray of shape (n_recordings, n_speakers)
            Columns are in the order of `classes_`. Higher means more similar.
        """
        return score_all_speakers(get_snapshot(self), as_batch(X))

    def predict(self, X: Inputs) -> np.ndarray:
        """Return the highest-scoring enrolled speaker per recording (closed-set identification)."""
        snapshot = get_snapshot(self)
        if not snapshot.models_:
            raise ValueError("No speaker is enrolled. Call fit or enroll first.")
        best_indices = score_all_speakers(snapshot, as_batch(X)).argmax(axis=1)
        return snapshot.classes_[best_indices]

    def score(self, X: Inputs, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return 1 minus the equal error rate (EER) over all pairs of recording and enrolled speaker.

        Parameters
        ----------
        X : list of length n_recordings
        y : array-like of shape (n_recordings,)
            Speaker labels. A speaker who is not enrolled yields only non-target trials.
        sample_weight : array-like of shape (n_recordings,), optional

        Returns
        -------
        score : float
        """
        snapshot, X = get_snapshot(self), as_batch(X)
        is_target = compute_target_mask(y, snapshot.classes_, len(X))
        if sample_weight is not None and np.shape(sample_weight) != (len(X),):
            raise ValueError(
                f"sample_weight has shape {np.shape(sample_weight)}; expected ({len(X)},), "
                "one weight per recording."
            )
        weights = None if sample_weight is None else np.repeat(sample_weight, is_target.shape[1])
        scores = score_all_speakers(snapshot, X)
        return 1 - equal_error_rate(is_target.ravel(), scores.ravel(), sample_weight=weights)

    def score_trials(self, X: Inputs, recordings: ArrayLike, claimed: ArrayLike) -> Scores:
        """Score a trial list: selected entries of `decision_function`.

        Parameters
        ----------
        X : list of length n_recordings
        recordings : array-like of shape (n_trials,)
            The index in `X` of each trial's test recording.
        claimed : array-like of shape (n_trials,)
            The claimed speaker of each trial, who must be enrolled.

        Returns
        -------
        scores : ndarray of shape (n_trials,)
        """
        snapshot, X = get_snapshot(self), as_batch(X)
        test_indices = check_indices(recordings, len(X), "recordings")
        model_indices = get_enrolled_indices(claimed, snapshot.classes_, len(test_indices), "claimed")
        return score_listed_trials(snapshot, X, snapshot.models_, test_indices, model_indices)

    def score_pairs(self, A: Inputs, B: Inputs, a_index: ArrayLike, b_index: ArrayLike) -> Scores:
        """Score pairs of recordings, without modifying the verifier.

        Parameters
        ----------
        A : list
            Enrollment recordings. A temporary model is built from each one.
        B : list
            Test recordings.
        a_index, b_index : array-like of shape (n_trials,)
            Each trial's indices in `A` and in `B`.

        Returns
        -------
        scores : ndarray of shape (n_trials,)
        """
        snapshot, A, B = get_snapshot(self), as_batch(A), as_batch(B)
        model_indices = check_indices(a_index, len(A), "a_index")
        test_indices = check_indices(b_index, len(B), "b_index")
        if len(test_indices) != len(model_indices):
            raise ValueError(
                f"a_index has {len(model_indices)} trials, but b_index has {len(test_indices)}; "
                "expected equal lengths."
            )
        temporary_models = map_items(partial(build_single_utterance_models, snapshot), A, snapshot.n_jobs)
        return score_listed_trials(snapshot, B, temporary_models, test_indices, model_indices)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A concurrent `fit`, `enroll` or `remove` does not overwrite them."""
        with SWAP_LOCKS.get_lock(self):
            return super().set_params(**params)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {CACHE_ATTRIBUTE: {}} if CACHE_ATTRIBUTE in state else state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "models_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags


#: A verifier, or a Pipeline that ends in one.
type VerifierLike = BaseVerifier | Pipeline
