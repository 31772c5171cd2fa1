"""Adapters that expose scikit-learn's Pipeline, FrozenEstimator and searches as verifiers."""

from copy import copy
from itertools import takewhile
from typing import cast

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from skspeaker._persistence import register_tag
from skspeaker._typing import Batch, Scores
from skspeaker.audio import DEFAULT_SAMPLE_RATE, annotate_background_error
from skspeaker.base._batch_processing import extract_and_encode, extract_training_data
from skspeaker.base._inputs import Inputs, as_batch
from skspeaker.base._meta_estimators import WrappingVerifier
from skspeaker.base._open_set import get_enrolled_inner
from skspeaker.base._state import copy_without_speakers, get_snapshot, set_speakers
from skspeaker.base._steps import AudioFormat
from skspeaker.base._training_data import Purpose, Takes
from skspeaker.base._transformer import StatelessTransformer
from skspeaker.base._verifier import BaseVerifier, VerifierLike


class VerifierAdapter(WrappingVerifier):
    """A wrapper that does not alter scores, and can therefore expose the inner `score_samples`."""

    estimator: BaseVerifier

    @available_if(lambda self: hasattr(self.estimator, "score_samples"))
    def score_samples(self, X: Inputs) -> Scores:
        """Return the verifier's log-likelihood ratios, of shape (n_recordings, n_speakers)."""
        snapshot = get_snapshot(self)
        return get_enrolled_inner(snapshot, 0).score_samples(snapshot.get_inner_inputs(as_batch(X), 0))

    def _predict_open_set(self, X: Batch) -> np.ndarray:
        return get_enrolled_inner(self, 0).predict(self.get_inner_inputs(X, 0))


def unwrap_frozen(estimator: BaseEstimator) -> BaseEstimator:
    """Return the estimator inside a ``FrozenEstimator``, or `estimator` itself if it is not frozen."""
    return unwrap_frozen(estimator.estimator) if isinstance(estimator, FrozenEstimator) else estimator


@register_tag("frozen")
class FrozenVerifier(VerifierAdapter):
    """A verifier with frozen shared parameters, whose `fit` only enrolls the speakers."""

    def __init__(self, estimator: FrozenEstimator) -> None:
        self.estimator = estimator

    @property
    def n_jobs(self) -> int | None:  # type: ignore[override]
        return self.estimator.n_jobs

    def prepare(self) -> None:
        self.estimator_ = copy(unwrap_frozen(self.estimator))

    def fit_shared(self, takes: Takes) -> list:
        return self.estimator_.encode(takes.items, Purpose.ENROL)


def as_verifier(estimator: BaseEstimator) -> BaseVerifier:
    """Adapt a verifier, a Pipeline that ends in one, or a fitted search over either, to `BaseVerifier`.

    This adds `enroll`, `remove`, `score_trials` and ``fit(background=...)`` to a Pipeline. The result
    starts from the Pipeline's fitted state, if any, and never modifies it. For a ``FrozenEstimator``,
    `fit` retains the shared parameters and only enrolls the speakers. `predict` is that of `estimator`.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skspeaker import CovarianceVerifier, SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=3)
    >>> pipe = make_pipeline(SubbandMFCC(), CovarianceVerifier()).fit(X[:12], y[:12])
    >>> as_verifier(pipe).enroll(X[12:], 2).classes_
    array([0, 1, 2])
    """
    if isinstance(estimator, FrozenEstimator):
        fitted = get_snapshot(as_verifier(estimator.estimator))
        frozen = FrozenVerifier(FrozenEstimator(copy_without_speakers(fitted)))
        frozen.prepare()
        set_speakers(frozen, fitted.classes_, fitted.models_)
        return frozen
    if hasattr(estimator, "best_estimator_"):
        return as_verifier(estimator.best_estimator_)
    if isinstance(estimator, BaseVerifier):
        return estimator
    if not isinstance(estimator, Pipeline):
        raise TypeError(
            "estimator must be one of skspeaker's verifiers, a Pipeline that ends in one, or a fitted search "
            f"with refit over either; got {estimator!r}."
        )
    *transformers, final_step = flatten_pipeline(estimator)
    adapter = PipelineAdapter(transformers, as_verifier(final_step))
    if hasattr(adapter.estimator, "models_"):
        fitted = get_snapshot(adapter.estimator)
        # Only the adapter stores the speakers, so that `remove` leaves no copy in the inner verifier.
        adapter.set_steps([copy(step) for step in transformers], copy_without_speakers(fitted))
        set_speakers(adapter, fitted.classes_, fitted.models_)
    return adapter


def clone_and_prepare(estimator: VerifierLike) -> BaseVerifier:
    """Return an unfitted clone of `estimator` as a verifier, after calling its `prepare`."""
    verifier = clone(as_verifier(estimator))
    verifier.prepare()
    return verifier


def flatten_pipeline(step: BaseEstimator | str | None) -> list[BaseEstimator]:
    """Return the estimators of a Pipeline in execution order, expanding nested Pipelines."""
    if isinstance(step, Pipeline):
        return [leaf for _, inner_step in step.steps for leaf in flatten_pipeline(inner_step)]
    return [] if step is None or step == "passthrough" else [step]


def get_final_step(model: BaseEstimator) -> BaseEstimator:
    """Return the estimator that computes the scores, unwrapping searches, Pipelines and adapters."""
    model = unwrap_frozen(model)
    if hasattr(model, "best_estimator_"):
        return get_final_step(model.best_estimator_)
    if isinstance(model, Pipeline):
        return get_final_step(model[-1])
    if isinstance(model, VerifierAdapter):
        return get_final_step(getattr(model, "estimator_", model.estimator))
    return model


@register_tag("chain")
class PipelineAdapter(VerifierAdapter):
    """Exposes a Pipeline as a verifier. Leading stateless transformers run in `extract`."""

    def __init__(self, transformers: list[BaseEstimator], estimator: BaseVerifier) -> None:
        self.transformers = transformers
        self.estimator = estimator

    @property
    def n_jobs(self) -> int | None:  # type: ignore[override]
        steps = [*self.transformers, self.estimator]
        return next((step.n_jobs for step in steps if getattr(step, "n_jobs", None)), None)

    def prepare(self) -> None:
        self.set_steps(clone(self.transformers), clone_and_prepare(self.estimator))
        for step in self.stateless_steps_:
            if isinstance(step, StatelessTransformer):
                step.prepare()

    def set_steps(self, transformers: list[BaseEstimator], verifier: BaseVerifier) -> None:
        """Use `transformers` and `verifier`, which may be fitted, without cloning them."""
        self.stateless_steps_ = list(takewhile(lambda step: not get_tags(step).requires_fit, transformers))
        self.fitted_steps_ = transformers[len(self.stateless_steps_) :]
        self.estimator_ = verifier

    def extract(self, X: Batch, purpose: Purpose) -> list:
        X = _apply_transformers(self.stateless_steps_, X, purpose)
        return list(X) if self.fitted_steps_ else self.estimator_.extract(X, purpose)

    def fit_shared(self, takes: Takes) -> list:
        if self.fitted_steps_:
            takes = extract_training_data(self.estimator_, self._fit_transformers(takes))
        return self.estimator_.fit_shared(takes)

    def _fit_transformers(self, takes: Takes) -> Takes:
        """Fit and apply `fitted_steps_` in sequence, and return the transformed training set."""
        X = _stack_vectors(takes.items)
        background = _stack_vectors(takes.background)
        for step in self.fitted_steps_:
            if isinstance(step, FrozenEstimator):
                X = _apply_transformers([step], X, Purpose.ENROL)
            else:
                fit_params = {"background": background} if has_fit_parameter(step, "background") else {}
                X = step.fit_transform(X, takes.speakers, **fit_params)
            with annotate_background_error():
                background = _apply_transformers([step], background, Purpose.ENROL) if len(background) else []
        return takes.with_items(_convert_data_frame(X), background)

    def encode(self, items: list, purpose: Purpose) -> list:
        if not self.fitted_steps_:
            return self.estimator_.encode(items, purpose)
        transformed = _apply_transformers(self.fitted_steps_, _stack_vectors(items), purpose)
        return extract_and_encode(self.estimator_, transformed, purpose)

    def get_inner_inputs(self, X: Batch, index: int) -> Batch:
        X = _apply_transformers(self.stateless_steps_, X, Purpose.TEST)
        return _apply_transformers(self.fitted_steps_, X, Purpose.TEST)

    def audio_format(self) -> AudioFormat | None:
        if not self.transformers:
            return self.estimator_.audio_format()
        first_step = self.transformers[0]
        return (
            AudioFormat(first_step.sample_rate or DEFAULT_SAMPLE_RATE, first_step.max_duration)
            if hasattr(first_step, "max_duration")
            else None
        )


def _apply_transformers(steps: list[BaseEstimator], X: Batch, purpose: Purpose) -> Batch:
    """Apply `steps` in sequence, with `transform_enrolment` for non-test data if a step defines it."""
    for step in steps:
        if purpose != Purpose.TEST and hasattr(step, "transform_enrolment"):
            X = step.transform_enrolment(X)
        else:
            X = step.transform(X)
    return _convert_data_frame(X)


def _convert_data_frame(X: Batch) -> Batch:
    """Convert a DataFrame to an array, since iterating over a DataFrame yields its column names."""
    return cast(Batch, np.asarray(X)) if hasattr(X, "columns") else X


def _stack_vectors(items: list) -> Batch:
    """Stack equal-length vectors into the 2-D array that scikit-learn's transformers expect."""
    shapes = {item.shape if isinstance(item, np.ndarray) else () for item in items}
    are_equal_length_vectors = len(shapes) == 1 and len(shapes.pop()) == 1
    return cast(Batch, np.stack(items)) if are_equal_length_vectors else items
