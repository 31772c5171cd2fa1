"""One support vector machine per speaker, on one vector per recording."""

from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn import config_context
from sklearn.base import clone

from skspeaker._persistence import register_tag
from skspeaker._typing import Batch, Label, Scores
from skspeaker.base import Enrolment, Takes, Unwanted, extract_and_encode, get_snapshot, unwrap_frozen
from skspeaker.features import (
    Features,
    LogCovariance,
    Supervector,
    TimeSegments,
    Vectorizer,
    compute_principal_axes,
    compute_speaker_residuals,
    concatenate_frames,
    normalize_rows,
)
from skspeaker.utils import check_count, check_option, check_range, group_indices
from skspeaker.verifiers._base import FrameVerifier

_VECTORIZERS = {"segments": TimeSegments, "supervector": Supervector, "log-covariance": LogCovariance}


@register_tag("svm-model")
class _SpeakerSVM(NamedTuple):
    label: Label | None
    positives: np.ndarray  #: the speaker's enrollment vectors
    positive_coefs: np.ndarray
    negative_coefs: np.ndarray  #: one for each of `negatives_`
    intercept: float


class _Gallery(NamedTuple):
    """The stacked SVMs of all speakers."""

    positives: np.ndarray
    bounds: np.ndarray  #: each speaker's range in `positives`
    positive_coefs: np.ndarray
    negative_coefs: np.ndarray  #: shape (n_speakers, n_negatives)
    intercepts: np.ndarray


class SVMVerifier(FrameVerifier[np.ndarray, _SpeakerSVM, _Gallery]):
    """Train a one-versus-rest support vector machine (SVM) for each speaker.

    Each recording is mapped to one centered, L2-normalized vector. All speakers use one set of negatives,
    whose Gram matrix is computed once. scikit-learn's ``SVC`` trains each SVM.

    Parameters
    ----------
    kernel : {"rbf", "poly", "sigmoid", "linear"}, default="rbf"
    vector : {"supervector", "segments", "log-covariance"} or transformer, default="supervector"
        How a recording becomes a vector: `Supervector`, `TimeSegments` or `LogCovariance` with its
        defaults, or an instance of one with custom parameters.
    C : float, default=10.0
        The cost of a margin violation.
    gamma : float, default=0.5
        The scale of the "rbf", "poly" and "sigmoid" kernels, as in ``SVC``.
    degree : int, default=3
        The degree of the "poly" kernel.
    coef0 : float, optional
        The constant term: by default 1 for "poly" and 0 for "sigmoid".
    n_nuisance : int, default=0
        The number of within-speaker directions that nuisance attribute projection (NAP) removes.
    max_negatives : int, default=1000
        The maximum number of negatives, sampled evenly from the speakers in `fit` and from `background`.
    n_hardest : int, default=40
        Each SVM is trained on the ``n_hardest * max(n_recordings, 5)`` negatives that are most similar to
        its speaker's recordings, so its training cost does not grow with the number of speakers.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
    vectorizer_ : transformer
    nuisance_ : ndarray of shape (n_nuisance, n_values)
    negatives_ : ndarray of shape (n_negatives, n_values)
    negative_owners_ : ndarray of shape (n_negatives,)
        The speaker of each negative, or None for the background. Removing a speaker deletes their
        negatives, and retrains the SVMs that had any of them as a support vector.

    Examples
    --------
    >>> from skspeaker import SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=4)
    >>> features = SubbandMFCC().transform(X)
    >>> SVMVerifier().fit(features[::2], y[::2]).decision_function(features[1::2]).shape
    (12, 4)
    """

    can_add_takes = True

    def __init__(
        self,
        kernel: str = "rbf",
        vector: str | Vectorizer = "supervector",
        *,
        C: float = 10.0,
        gamma: float = 0.5,
        degree: int = 3,
        coef0: float | None = None,
        n_nuisance: int = 0,
        max_negatives: int = 1000,
        n_hardest: int = 40,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.vector = vector
        self.C = C
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_nuisance = n_nuisance
        self.max_negatives = max_negatives
        self.n_hardest = n_hardest
        self.n_jobs = n_jobs

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``vector__n_components`` also applies to a `vector` that is given by name."""
        vector = params.get("vector", self.vector)
        if isinstance(vector, str) and any(name.startswith("vector__") for name in params):
            check_option(vector, "vector", _VECTORIZERS)
            params["vector"] = _VECTORIZERS[vector]()
        return super().set_params(**params)

    def vectors(self, X: Batch) -> np.ndarray:
        """Return the SVM input vector of each recording, of shape (n_recordings, n_values)."""
        return np.array(extract_and_encode(get_snapshot(self), X))

    def prepare(self) -> None:
        check_option(self.kernel, "kernel", ["rbf", "poly", "sigmoid", "linear"])
        if not isinstance(unwrap_frozen(self.vector), Vectorizer):
            check_option(self.vector, "vector", _VECTORIZERS)
        check_range(self.C, "C", 0, closed="neither")
        check_range(self.gamma, "gamma", 0, closed="neither")
        check_count(self.degree, "degree")
        check_count(self.n_hardest, "n_hardest")
        check_count(self.n_nuisance, "n_nuisance", 0)
        check_count(self.max_negatives, "max_negatives", 2)

    def fit_frames(self, takes: Takes[Features]) -> list[np.ndarray]:
        if not takes.background and len(np.unique(takes.speakers)) < 2:
            raise ValueError(
                "SVMVerifier needs negatives, but y has 1 speaker and background is empty. "
                "Add a second speaker, or pass background speech."
            )
        self.vectorizer_ = _VECTORIZERS[self.vector]() if isinstance(self.vector, str) else clone(self.vector)
        features = takes.items + takes.background
        vectors = np.asarray(self.vectorizer_.fit(features, None).transform(features))
        n_labeled = len(takes.items)
        self.mean_ = vectors.mean(axis=0)
        residuals = (
            compute_speaker_residuals(vectors[:n_labeled], takes.speakers) if self.n_nuisance else vectors[:0]
        )
        self.nuisance_ = compute_principal_axes(residuals, self.n_nuisance)[1]
        vectors = self._normalize_vectors(vectors)
        self._sample_negatives(vectors, takes)
        return list(vectors[:n_labeled])

    def _sample_negatives(self, vectors: np.ndarray, takes: Takes[Features]) -> None:
        """Sample the negatives from `vectors`, whose rows are the labeled and then background recordings."""
        n_background = len(takes.background)
        indices = _sample_round_robin(takes.speakers, n_background, self.max_negatives)
        speakers = np.array(takes.speakers.tolist() + [None] * n_background, dtype=object)
        sessions = np.append(takes.sessions, [-1] * n_background)
        self.negatives_ = vectors[indices]
        self.negative_owners_ = speakers[indices]
        self._sessions_ = sessions[indices]
        # The Gram matrix is saved, because recomputing it after a removal could round differently.
        self._gram_ = self._compute_kernel(self.negatives_, self.negatives_)

    def encode_frames(self, items: list[Features]) -> list[np.ndarray]:
        return list(self._normalize_vectors(np.asarray(self.vectorizer_.transform(items))))

    def _normalize_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Center `vectors`, project out the nuisance directions, and L2-normalize."""
        centered = vectors - self.mean_
        centered -= centered @ self.nuisance_.T @ self.nuisance_
        return normalize_rows(centered)

    def _compute_kernel(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        products = A @ B.T
        if self.kernel == "linear":
            return products
        if self.kernel == "rbf":
            return np.exp(2 * self.gamma * (products - 1))  # |a - b|**2 = 2 - 2 * a @ b for unit vectors
        if self.kernel == "poly":
            return (self.gamma * products + (1.0 if self.coef0 is None else self.coef0)) ** self.degree
        return np.tanh(self.gamma * products + (self.coef0 or 0.0))

    def build(self, enrolments: list[Enrolment[np.ndarray, _SpeakerSVM]]) -> list[_SpeakerSVM]:
        if not enrolments:
            return []
        labels = [enrollment.label for enrollment in enrolments]
        positives = [
            np.array([*previous.positives, *items] if previous else items)
            for _, items, previous in enrolments
        ]
        stacked, bounds = concatenate_frames(positives)
        cross_kernel = np.split(self._compute_kernel(stacked, self.negatives_), bounds[1:-1])
        with config_context(assume_finite=True, skip_parameter_validation=True):
            return list(map(self._train_svm, labels, positives, cross_kernel, strict=True))

    def _train_svm(self, label: Label | None, positives: np.ndarray, cross_kernel: np.ndarray) -> _SpeakerSVM:
        """Train one SVM. `cross_kernel` is the kernel between `positives` and `negatives_`."""
        from sklearn.svm import SVC

        n_positives = len(positives)
        positive_gram = self._compute_kernel(positives, positives)
        negative_coefs = np.zeros(len(self.negatives_), np.float32)
        negative_indices = self._select_hard_negatives(label, cross_kernel)
        if (
            len(negative_indices) == 0
        ):  # all other speakers were removed: put the boundary at half the self-similarity
            return _SpeakerSVM(
                label,
                positives,
                np.full(n_positives, 1 / n_positives),
                negative_coefs,
                -positive_gram.mean() / 2,
            )

        cross_kernel = cross_kernel[:, negative_indices]
        negative_gram = self._gram_.take(negative_indices, 0).take(negative_indices, 1)
        gram = np.block([[positive_gram, cross_kernel], [cross_kernel.T, negative_gram]])
        is_positive = np.arange(len(gram)) < n_positives
        # At the default tol, thread-dependent rounding would change scores by 1e-3.
        svc = SVC(C=self.C, kernel="precomputed", tol=1e-4).fit(gram, is_positive)

        coefs = np.zeros(len(gram), np.float32)
        coefs[svc.support_] = svc.dual_coef_[0]
        negative_coefs[negative_indices] = coefs[n_positives:]
        return _SpeakerSVM(
            label, positives, coefs[:n_positives].copy(), negative_coefs, float(svc.intercept_[0])
        )

    def _select_hard_negatives(self, label: Label | None, cross_kernel: np.ndarray) -> np.ndarray:
        """Return the indices of the other speakers' negatives that are most similar to this speaker."""
        candidates = np.flatnonzero((self.negative_owners_ != label) | (label is None))
        similarity = cross_kernel.mean(axis=0)[candidates]
        limit = self.n_hardest * max(len(cross_kernel), 5)
        hardest = np.argsort(-similarity, kind="stable")[:limit]
        return np.sort(candidates[hardest])

    def gather(self, models: list[_SpeakerSVM]) -> _Gallery:
        positives, bounds = concatenate_frames([model.positives for model in models])
        positive_coefs = np.concatenate([model.positive_coefs for model in models])
        negative_coefs = np.array([model.negative_coefs for model in models])
        intercepts = np.array([model.intercept for model in models])
        return _Gallery(positives, bounds, positive_coefs, negative_coefs, intercepts)

    def match(self, encoded: list[np.ndarray], gallery: _Gallery) -> Scores:
        vectors = np.array(encoded)
        terms = self._compute_kernel(vectors, gallery.positives) * gallery.positive_coefs
        positive_terms = np.add.reduceat(terms, gallery.bounds[:-1], axis=1)
        negative_terms = self._compute_kernel(vectors, self.negatives_) @ gallery.negative_coefs.T
        return positive_terms + negative_terms + gallery.intercepts

    def forget(self, unwanted: Unwanted, models: list[_SpeakerSVM]) -> list[_SpeakerSVM]:
        is_removed_speaker = np.array(
            [unwanted.is_speaker(speaker) for speaker in self.negative_owners_], bool
        )
        is_dropped = is_removed_speaker | np.isin(self._sessions_, unwanted.sessions)
        is_retained = ~is_dropped
        self.negatives_ = self.negatives_[is_retained]
        self.negative_owners_ = self.negative_owners_[is_retained]
        self._sessions_ = self._sessions_[is_retained]
        self._gram_ = self._gram_[is_retained][:, is_retained]

        # An SVM with a dropped support vector is retrained. The others lose only zero coefficients.
        needs_retraining = [model.negative_coefs[is_dropped].any() for model in models]
        retrained = iter(
            self.build([Enrolment(model.label, [], model) for model in compress(models, needs_retraining)])
        )
        return [
            next(retrained)
            if is_retrained
            else model._replace(negative_coefs=model.negative_coefs[is_retained])
            for model, is_retrained in zip(models, needs_retraining, strict=True)
        ]


def _sample_round_robin(speakers: np.ndarray, n_background: int, limit: int) -> np.ndarray:
    """Return at most `limit` sorted indices into the labeled recordings followed by the background.

    Sampling is round-robin: each round takes one recording per speaker, and as many background recordings
    as there are speakers.
    """
    groups = group_indices(speakers)
    rounds = np.zeros(len(speakers) + n_background)
    for _, indices in groups:
        rounds[indices] = np.arange(len(indices))
    rounds[len(speakers) :] = np.arange(n_background) // len(groups)
    tie_breaks = np.random.default_rng(0).random(len(rounds))
    return np.sort(np.argsort(rounds + tie_breaks)[:limit])
