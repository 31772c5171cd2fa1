"""Cross-validation that returns every held-out trial in a table."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from numbers import Integral
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import BaseCrossValidator, check_cv
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from skspeaker._typing import Batch
from skspeaker.audio import UnusableRecording
from skspeaker.base import (
    Background,
    Inputs,
    as_batch,
    as_verifier,
    get_final_step,
    get_snapshot,
    is_open_set,
    iter_open_set_verifiers,
)
from skspeaker.evaluation._scorers import compute_llr_matrix, compute_score_matrix
from skspeaker.evaluation._split import OpenSetKFold
from skspeaker.utils import (
    check_classes,
    check_count,
    check_labels,
    check_sessions,
    compute_target_mask,
    normalize_labels,
    select_indices,
)

#: A number of splits, a splitter, the splits themselves, or "prefit".
type CrossValidation = int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | str
#: Trials, as columns of equal length.
type _TrialTable = dict[str, np.ndarray]

_MAX_TRIALS_PER_BLOCK = 2**22


class _Fold(NamedTuple):
    """One split. `train` and `test` are indices into `X`."""

    fold_index: int
    train: np.ndarray
    test: np.ndarray
    max_impostor_trials: float  #: approximate, since the trials are sampled


def cross_val_trials(
    estimator: BaseEstimator,
    X: Inputs,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    cv: CrossValidation | None = None,
    n_jobs: int | None = None,
    params: Mapping[str, object] | None = None,
    max_trials: int | None = None,
) -> Bunch:
    """Score each held-out recording against each speaker who is enrolled in its split.

    Parameters
    ----------
    estimator : estimator
        Any estimator with `classes_` and `decision_function`. Pass a search for nested cross-validation.
    X : list of length n_recordings
    y : array-like of shape (n_recordings,)
        The speaker label of each recording.
    groups : array-like of shape (n_recordings,), optional
        The session of each recording. It is passed to `cv`, and to any splitter or verifier in `estimator`.
    cv : int, splitter, iterable of splits or "prefit", optional
        The default is ``OpenSetKFold()``, and an integer is its `n_splits`. Each split fits a clone.
        "prefit" fits nothing: it tests a fitted estimator on all of `X`, which it was not fitted on.
        A fitted estimator needs an explicit `cv`, since either could be meant.
    n_jobs : int, optional
        The number of splits that run in parallel.
    params : dict, optional
        Passed to `fit`, such as ``{"background": Background(recordings)}``; a Pipeline takes that
        as ``as_verifier(pipeline)``. Any other entry with one value per recording is split with `X`.
    max_trials : int, optional
        Subsample the non-target trials to about this many, with a fixed seed. All target trials remain.
        Without it the result grows as recordings times speakers.

    Returns
    -------
    trials : Bunch of arrays of shape (n_trials,)
        The trial table, which ``pandas.DataFrame`` accepts.

        - `recording`: the index in `X`.
        - `speaker`, `claim`: the true and the claimed speaker.
        - `is_target`: whether they are the same speaker.
        - `is_unseen`: whether the speaker is not enrolled in this split.
        - `fold`: the index of the split.
        - `score`: from `decision_function`. For a `SpeakerVerifier` it is the margin above the threshold.
        - `llr`: the log-likelihood ratio from `score_samples`, if the estimator has it. `cllr` and
          `detection_cost` need this column.
        - `is_accepted`: the decision of `verify`, if the estimator has it or contains a `SpeakerVerifier`.

    Examples
    --------
    >>> from skspeaker import CovarianceVerifier, SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers()
    >>> list(cross_val_trials(CovarianceVerifier(), SubbandMFCC().transform(X), y))
    ['recording', 'speaker', 'claim', 'is_target', 'is_unseen', 'fold', 'score']
    """
    X = as_batch(X)
    y = check_labels(y, len(X), classes=getattr(estimator, "classes_", ()))
    groups = check_sessions(groups, len(X))
    indices = np.arange(len(X))
    if max_trials is not None:
        check_count(max_trials, "max_trials")
    max_impostor_trials = max_trials or np.inf
    if isinstance(cv, str) and cv == "prefit":
        if groups is not None or params:
            raise ValueError("cv='prefit' neither splits nor fits, so groups and params must be None.")
        check_is_fitted(estimator)
        fold = _Fold(0, train=indices[:0], test=indices, max_impostor_trials=max_impostor_trials)
        return _concatenate_tables(list(_score_fold(estimator, X, y, fold)))

    if cv is None and hasattr(estimator, "classes_"):
        raise ValueError(
            "cv=None is ambiguous for a fitted estimator. Pass cv='prefit' to test it on new recordings, or "
            "cv=3 to cross-validate unfitted clones."
        )
    if cv is None or isinstance(cv, Integral):
        cv = OpenSetKFold() if cv is None else OpenSetKFold(int(cv))
    splits = list(check_cv(cv).split(X, y, groups))
    folds = [
        _Fold(fold_index, indices[train], indices[test], max_impostor_trials / len(splits))
        for fold_index, (train, test) in enumerate(splits)
    ]
    tables_by_fold = Parallel(n_jobs)(
        delayed(_fit_and_score)(clone(estimator), X, y, groups, params or {}, fold) for fold in folds
    )
    return _concatenate_tables([table for tables in tables_by_fold for table in tables])


def _fit_and_score(
    model: BaseEstimator,
    X: Batch,
    y: np.ndarray,
    groups: np.ndarray | None,
    params: Mapping[str, object],
    fold: _Fold,
) -> list[_TrialTable]:
    train = fold.train
    params = {
        name: _wrap_background(model, name, value)
        if name.endswith("background")
        else _index_fit_param(value, train, len(X))
        for name, value in params.items()
    }
    with _remap_error_index(train):
        _fit_with_groups(
            model, _index_batch(X, train), y[train], None if groups is None else groups[train], params
        )
    return list(_score_fold(model, X, y, fold))


def _fit_with_groups(
    model: BaseEstimator, X: Batch, y: np.ndarray, groups: np.ndarray | None, params: Mapping[str, object]
) -> None:
    """Fit `model`, and pass `groups` if it or a nested estimator or splitter consumes them."""
    try:
        if groups is not None and has_fit_parameter(model, "groups"):
            model.fit(X, y, groups=groups, **params)
        elif groups is not None and get_routing_for_object(model).consumes("fit", ["groups"]):
            # Without routing, a search does not forward `groups` to its estimator, and a Pipeline raises.
            with config_context(enable_metadata_routing=True):
                model.fit(X, y, groups=groups, **params)
        else:
            model.fit(X, y, **params)
    except ValueError:
        if hasattr(model, "refit") and hasattr(model, "estimator"):
            # A search reports indices within its inner splits. A direct fit raises with the index in `X`.
            _fit_with_groups(clone(model.estimator), X, y, groups, params)
        raise


def _score_fold(model: BaseEstimator, X: Batch, y: np.ndarray, fold: _Fold) -> Iterator[_TrialTable]:
    """Yield the trials in blocks, so that the unsampled trials are never all in memory."""
    classes = check_classes(model.classes_)
    n_tests = len(fold.test)
    if not (n_tests and len(classes)):
        raise ValueError(
            f"Split {fold.fold_index} has {n_tests} test recordings and {len(classes)} enrolled speakers; "
            "expected at least one of each."
        )
    y = normalize_labels(y, classes)
    sampling_rate = fold.max_impostor_trials / (n_tests * len(classes))
    rng = np.random.default_rng(fold.fold_index)
    block_size = max(1, _MAX_TRIALS_PER_BLOCK // len(classes))
    for start in range(0, n_tests, block_size):
        test_indices = fold.test[start : start + block_size]
        is_target = compute_target_mask(y[test_indices], classes, len(test_indices))
        is_unseen = is_target.sum(axis=1) == 0
        is_sampled = is_target | (rng.random(is_target.shape) < sampling_rate)
        rows, columns = np.nonzero(is_sampled)
        table = {
            "recording": test_indices[rows],
            "speaker": y[test_indices][rows],
            "claim": classes[columns],
            "is_target": is_target[rows, columns],
            "is_unseen": is_unseen[rows],
            "fold": np.full(len(rows), fold.fold_index),
        }
        with _remap_error_index(test_indices):
            matrices = _compute_trial_matrices(model, _index_batch(X, test_indices))
        yield table | {name: matrix[rows, columns] for name, matrix in matrices.items()}


def _compute_trial_matrices(model: BaseEstimator, X: Batch) -> dict[str, np.ndarray]:
    """Return the columns of the trial table that `model` computes, of shape (n_recordings, n_speakers)."""
    matrices = {"score": compute_score_matrix(model, X)}
    if hasattr(model, "score_samples"):
        matrices["llr"] = compute_llr_matrix(model, X, matrices["score"])
    final_step = get_final_step(model)
    if hasattr(final_step, "verify"):  # its decision threshold is 0
        matrices["is_accepted"] = matrices["score"] > 0
    elif is_open_set(final_step):
        deciders = iter_open_set_verifiers(get_snapshot(as_verifier(model)), X)
        matrices["is_accepted"] = np.all(
            [decider.decision_function(inputs) > 0 for decider, inputs in deciders], axis=0
        )
    return matrices


def _concatenate_tables(tables: list[_TrialTable]) -> Bunch:
    """Concatenate `tables`, emptying them column by column to limit peak memory."""
    # A search may choose a model with `verify` in one split and one without it in another.
    common_columns = [name for name in tables[0] if all(name in table for table in tables)]
    return Bunch(**{name: np.concatenate([table.pop(name) for table in tables]) for name in common_columns})


def _index_batch(X: Batch, indices: np.ndarray) -> Batch:
    return X[indices] if isinstance(X, np.ndarray) else select_indices(list(X), indices)


def _wrap_background(model: BaseEstimator, name: str, background: object) -> object:
    """Wrap `background`, so that a search that forwards it does not split it with `X`."""
    if background is None or has_fit_parameter(model, name):
        return background
    return Background(cast(Inputs, background))


def _index_fit_param(value: object, train: np.ndarray, n_recordings: int) -> object:
    """Select the `train` entries of a `fit` parameter, if it has one value per recording."""
    if not isinstance(value, Sized) or isinstance(value, str | dict):
        return value
    return _index_batch(cast(Batch, value), train) if len(value) == n_recordings else value


@contextmanager
def _remap_error_index(indices: np.ndarray) -> Iterator[None]:
    """Convert the index of an `UnusableRecording` raised for ``X[indices]`` to its index in `X`."""
    try:
        yield
    except UnusableRecording as error:
        if error.index is not None and not error.in_background:
            error.index = int(indices[error.index])
        raise
