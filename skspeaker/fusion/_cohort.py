"""Score normalization against a cohort: T-norm, Z-norm, S-norm and adaptive S-norm."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from skspeaker._persistence import register_tag
from skspeaker._typing import Label, Scores
from skspeaker.audio import annotate_background_error
from skspeaker.base import (
    Enrolment,
    Purpose,
    Takes,
    Unwanted,
    VerifierLike,
    WrappingVerifier,
    clone_and_prepare,
)
from skspeaker.fusion._standardization import standardize_scores
from skspeaker.utils import check_count, check_option, sample_indices_evenly, select_indices, subsample_evenly

_MIN_COHORT_SIZE = 5  # a smaller cohort's variance is shrunk toward `impostor_variance_`
_MAX_IMPOSTOR_RECORDINGS = 1000  # for `impostor_variance_`, whose score matrix would otherwise be quadratic


@register_tag("cohort-member")
class _CohortEntry(NamedTuple):
    speaker: Label | None  #: None for the background
    value: object  #: a model, or an encoded recording


@register_tag("cohort-model")
class _NormalizedModel(NamedTuple):
    inner: object
    label: Label | None  #: the speaker whose cohort entries are excluded for this model
    mean: float  #: Z-norm: of the scores of the cohort's recordings against this model
    std: float


class _Gallery(NamedTuple):
    inner: object
    cohort_indices: np.ndarray  #: each model's index in the cohort, or -1
    means: np.ndarray
    stds: np.ndarray


class CohortNormalizer(WrappingVerifier):
    """Normalize scores by T-norm, Z-norm, S-norm or adaptive S-norm against a cohort of impostors.

    A claimed speaker is excluded from the cohort by name, and `remove` deletes a speaker from it. The
    recordings of `score_pairs` have no name, so their trials use the whole cohort.

    Parameters
    ----------
    estimator : verifier or Pipeline
    method : {"t", "z", "s", "as"}, default="t"
        T-norm compares with the test recording's scores against the cohort's models, and Z-norm with
        the claimed model's scores for the cohort's recordings. S-norm is the mean of the two, and
        adaptive S-norm the same on the `n_top` highest scores of each.
    cohort : {"sampled", "background"}, default="sampled"
        "sampled" is at most `cohort_size` of the speakers in `fit`, and then of the `background` recordings.
        "background" is an external cohort: every `background` recording, and none of the speakers.
    cohort_size : int, default=100
        For "sampled": the maximum number of cohort models, and of cohort recordings.
    n_top : int, default=20
        The number of highest cohort scores that "as" uses. `fit` raises if the cohort is smaller.
    student : bool, default=False
        Whether to scale each standard deviation to the 1% prediction interval of Student's t. A fixed
        threshold then keeps its false accept rate (FAR) as the cohort shrinks.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
    estimator_ : verifier
        The shared part of `estimator`.
    cohort_models_, cohort_recordings_ : list
        Each has its `speaker`, None for the background, and its `value`.

    Examples
    --------
    >>> from skspeaker import DTWVerifier, SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(phrase=0)
    >>> features = SubbandMFCC().transform(X)
    >>> CohortNormalizer(DTWVerifier()).fit(features[::2], y[::2]).decision_function(features[1::2]).shape
    (24, 8)
    """

    cohort = "sampled"  # for saved models that lack the parameter

    def __init__(
        self,
        estimator: VerifierLike,
        method: str = "t",
        *,
        cohort: str = "sampled",
        cohort_size: int = 100,
        n_top: int = 20,
        student: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.cohort = cohort
        self.cohort_size = cohort_size
        self.n_top = n_top
        self.student = student
        self.n_jobs = n_jobs

    def prepare(self) -> None:
        check_option(self.method, "method", ["t", "z", "s", "as"])
        check_option(self.cohort, "cohort", ["sampled", "background"])
        check_count(self.cohort_size, "cohort_size", 2)
        check_count(self.n_top, "n_top", 2)
        self.estimator_ = clone_and_prepare(self.estimator)

    def get_inner_models(self, index: int) -> list:
        return [model.inner for model in self.models_]

    def fit_shared(self, takes: Takes) -> list:
        inner = self.estimator_
        encoded = takes.with_items(inner.fit_shared(takes))
        cohort = self._select_cohort(encoded.enrolments(), takes.background)
        models = [
            _CohortEntry(enrollment.label, model)
            for enrollment, model in zip(cohort, inner.build(cohort), strict=True)
        ]

        n_per_speaker = max(1, self.cohort_size // len(cohort))
        recordings, model_indices = [], []
        for index, (label, items, _) in enumerate(cohort):
            for item in subsample_evenly(items, n_per_speaker):
                recordings.append(_CohortEntry(label, item))
                model_indices.append(index)

        sampled_recordings = subsample_evenly(_get_values(recordings), _MAX_IMPOSTOR_RECORDINGS)
        sampled_indices = np.array(subsample_evenly(model_indices, _MAX_IMPOSTOR_RECORDINGS))
        scores = inner.match(sampled_recordings, inner.gather(_get_values(models)))
        impostor_scores = scores[sampled_indices[:, None] != np.arange(len(models))]
        self.impostor_mean_ = impostor_scores.mean()
        self.impostor_variance_ = impostor_scores.var() or 1.0
        if len(models) < _MIN_COHORT_SIZE:  # the variance of so few speakers can be low by chance
            self.impostor_variance_ = max(self.impostor_variance_, scores.var() / 4)

        self._set_cohort([] if self.method == "z" else models, [] if self.method == "t" else recordings)
        return encoded.items

    def _select_cohort(self, speakers: list[Enrolment], background: list) -> list[Enrolment]:
        """Return the cohort's speakers. Each background recording counts as one speaker."""
        if self.cohort == "background":
            if len(background) < 2:
                raise ValueError(
                    f"background has {len(background)} recordings; expected at least 2 with "
                    "cohort='background'. To pass them to a Pipeline, use "
                    "as_verifier(pipeline).fit(X, y, background=...)."
                )
            cohort, indices = [], np.arange(len(background))
        else:
            cohort = subsample_evenly(speakers, self.cohort_size)
            indices = sample_indices_evenly(len(background), self.cohort_size - len(cohort))
        if len(indices):
            with annotate_background_error(indices):
                impostors = self.estimator_.encode(select_indices(background, indices), Purpose.ENROL)
            cohort += [Enrolment(None, [item]) for item in impostors]
        if len(cohort) < 2:
            raise ValueError(
                f"The cohort has {len(cohort)} speaker; expected at least 2. "
                "Add a second speaker, or pass background speech."
            )
        if self.method == "as" and self.n_top > len(cohort):
            is_truncated = self.cohort == "sampled" and len(speakers) + len(background) > len(cohort)
            remedy = f"raise cohort_size={self.cohort_size}" if is_truncated else "add background recordings"
            raise ValueError(
                f"n_top={self.n_top} exceeds the cohort's {len(cohort)} speakers. Lower n_top, {remedy}, "
                "or use method='s' for the whole cohort."
            )
        return cohort

    def _set_cohort(self, models: list[_CohortEntry], recordings: list[_CohortEntry]) -> None:
        self.cohort_models_, self.cohort_recordings_ = models, recordings
        self._cohort_gallery_ = self.estimator_.gather(_get_values(models)) if models else None

    def build(self, enrolments: list[Enrolment]) -> list[_NormalizedModel]:
        inner = self.estimator_
        unwrapped = [
            enrollment._replace(previous=enrollment.previous and enrollment.previous.inner)
            for enrollment in enrolments
        ]
        models = inner.build(unwrapped)
        scores = np.empty((0, len(models)))
        if self.cohort_recordings_:
            scores = inner.match(_get_values(self.cohort_recordings_), inner.gather(models))
        return [
            _NormalizedModel(model, label, *self._compute_z_norm_statistics(label, column))
            for (label, _, _), model, column in zip(enrolments, models, scores.T, strict=True)
        ]

    def _compute_z_norm_statistics(
        self, label: Label | None, cohort_scores: np.ndarray
    ) -> tuple[float, float]:
        """Return the mean and std of the other cohort speakers' scores against the model of `label`."""
        if label is not None:
            cohort_scores = cohort_scores[[entry.speaker != label for entry in self.cohort_recordings_]]
        ranked = -np.sort(-cohort_scores)
        top_scores = ranked[: self._get_n_top()].astype(float) - self.impostor_mean_
        return self._compute_mean_and_std(top_scores.sum(), (top_scores**2).sum(), len(top_scores))

    def gather(self, models: list[_NormalizedModel]) -> _Gallery:
        inner, labels, means, stds = zip(*models, strict=True)
        columns = {
            entry.speaker: i for i, entry in enumerate(self.cohort_models_) if entry.speaker is not None
        }
        cohort_indices = np.array([columns.get(label, -1) for label in labels])
        return _Gallery(self.estimator_.gather(list(inner)), cohort_indices, np.array(means), np.array(stds))

    def match(self, encoded: list, gallery: _Gallery) -> Scores:
        scores = self.estimator_.match(encoded, gallery.inner)
        normalized = []
        if self.method != "t":
            normalized.append(standardize_scores(scores, gallery.means, gallery.stds**2))
        if self.method != "z":
            means, stds = self._compute_t_norm_statistics(encoded)
            columns = gallery.cohort_indices
            normalized.append(standardize_scores(scores, means[:, columns], stds[:, columns] ** 2))
        return np.mean(normalized, axis=0)

    def _compute_t_norm_statistics(self, encoded: list) -> tuple[np.ndarray, np.ndarray]:
        """Return the T-norm means and stds, of shape (n_recordings, cohort_size + 1).

        Column i excludes cohort model i, and the last column excludes none.
        """
        cohort_size = len(self.cohort_models_)
        scores = np.empty((len(encoded), 0))
        if cohort_size:
            # In float32, the variance of the top scores would lose digits to cancellation.
            scores = self.estimator_.match(encoded, self._cohort_gallery_).astype(float) - self.impostor_mean_
        ranked = -np.sort(-scores)
        n_top = self._get_n_top() or cohort_size
        top_scores = ranked[:, :n_top]
        # To exclude a model, take the top n_top + 1 scores, and drop its score or else the lowest.
        extended_scores = ranked[:, : n_top + 1]
        dropped = np.maximum(scores, extended_scores[:, -1:]) if cohort_size else scores

        def sum_powers(power: int) -> np.ndarray:
            leave_one_out = (extended_scores**power).sum(axis=1, keepdims=True) - dropped**power
            return np.c_[leave_one_out, (top_scores**power).sum(axis=1)]

        counts = np.append([extended_scores.shape[1] - 1] * cohort_size, top_scores.shape[1])
        return self._compute_mean_and_std(sum_powers(1), sum_powers(2), counts)

    def _get_n_top(self) -> int | None:
        """Return the number of highest cohort scores to use, or None for all."""
        return self.n_top if self.method == "as" else None

    def _compute_mean_and_std[Values: (float, np.ndarray)](
        self, score_sum: Values, square_sum: Values, count: Values
    ) -> tuple[Values, Values]:
        """Return the mean and std from the sum and sum of squares of ``scores - impostor_mean_``."""
        mean = score_sum / np.maximum(count, 1)
        n_missing = np.maximum(_MIN_COHORT_SIZE - count, 0)
        size = count + n_missing
        variance = (square_sum - score_sum * mean + n_missing * self.impostor_variance_) / size
        if self.student:
            variance *= (stdtrit(size - 1, 0.99) / ndtri(0.99)) ** 2 * (size + 1) / (size - 1)
        std = np.sqrt(np.maximum(variance, 1e-6 * self.impostor_variance_))
        return self.impostor_mean_ + mean, std

    def forget(self, unwanted: Unwanted, models: list[_NormalizedModel]) -> list[_NormalizedModel]:
        entries = [entry for entry in self.cohort_models_ if not unwanted.is_speaker(entry.speaker)]
        recordings = [entry for entry in self.cohort_recordings_ if not unwanted.is_speaker(entry.speaker)]
        # Cohort models can depend on removed speakers too, so they are purged with the enrolled models.
        purged = super().forget(unwanted, [model.inner for model in models] + _get_values(entries))
        purged_models, purged_cohort = purged[: len(models)], purged[len(models) :]
        entries = [entry._replace(value=value) for entry, value in zip(entries, purged_cohort, strict=True)]
        self._set_cohort(entries, recordings)
        return [model._replace(inner=value) for model, value in zip(models, purged_models, strict=True)]

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_cohort_gallery_", None)  # a kernel-specific layout, which is rebuilt on loading
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "cohort_models_" in state:
            self._set_cohort(self.cohort_models_, self.cohort_recordings_)


def _get_values(entries: list[_CohortEntry]) -> list:
    return [entry.value for entry in entries]
