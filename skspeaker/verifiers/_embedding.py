"""Cosine and PLDA scoring of fixed-dimension embeddings."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from skspeaker._persistence import register_tag
from skspeaker._typing import Batch, Scores
from skspeaker.audio import UnusableRecording
from skspeaker.base import BaseVerifier, Enrolment, Purpose, Takes
from skspeaker.features import normalize_rows
from skspeaker.utils import check_option, check_range
from skspeaker.verifiers._plda import (
    PLDACoefficients,
    compute_plda_llrs,
    compute_speaker_coefficients,
    diagonalize_covariances,
)


@register_tag("embedding-model")
class _EmbeddingSum(NamedTuple):
    n_embeddings: int
    embedding_sum: np.ndarray  #: the sum of the encoded embeddings


class EmbeddingVerifier(BaseVerifier[np.ndarray, np.ndarray, _EmbeddingSum, np.ndarray | PLDACoefficients]):
    """Score embeddings by cosine similarity or PLDA. `X` has shape (n_recordings, n_features).

    Parameters
    ----------
    metric : {"cosine", "plda"}, default="cosine"
        "cosine" is the cosine similarity to the mean of the speaker's L2-normalized embeddings.
        "plda" is `plda_score`, the log-likelihood ratio of a two-covariance model, and needs several
        speakers with several recordings each.
    shrinkage : float, default=0.3
        For "plda": the shrinkage of the within-speaker and between-speaker covariances toward a multiple
        of the identity, in [0, 1]. With 0, the within-speaker covariance must have full rank.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
    n_features_in_ : int
    mean_ : ndarray of shape (n_features,)
    projection_ : ndarray of shape (n_features, n_dimensions)
        For "plda": ``(X - mean_) @ projection_`` has the identity as its within-speaker covariance.
    between_ : ndarray of shape (n_dimensions,)
        For "plda": the between-speaker variances after that projection.

    Examples
    --------
    >>> model = EmbeddingVerifier().fit([[1.0, 0.0], [0.0, 2.0]], ["ada", "bo"])
    >>> model.decision_function([[3.0, 4.0]]).round(2)
    array([[0.6, 0.8]])
    """

    can_add_takes = True

    def __init__(self, metric: str = "cosine", *, shrinkage: float = 0.3, n_jobs: int | None = None) -> None:
        self.metric = metric
        self.shrinkage = shrinkage
        self.n_jobs = n_jobs

    def prepare(self) -> None:
        check_option(self.metric, "metric", ["cosine", "plda"])
        check_range(self.shrinkage, "shrinkage", 0, 1)

    def extract(self, X: Batch, purpose: Purpose) -> list[np.ndarray]:
        try:
            embeddings = np.asarray(X, dtype=np.float32)
        except TypeError, ValueError:
            embeddings = np.empty(0, np.float32)
        if embeddings.ndim != 2 or embeddings.size == 0:
            raise ValueError(
                "X must be a non-empty numeric array of shape (n_recordings, n_features), with one embedding "
                "per recording. For audio or frames, apply an embedding extractor first."
            )
        is_finite = np.isfinite(embeddings)
        if not is_finite.all():
            index = int(is_finite.all(axis=1).argmin())
            raise UnusableRecording("its embedding is not finite (NaN or infinity)", index=index)
        return list(embeddings)

    def fit_shared(self, takes: Takes[np.ndarray]) -> list[np.ndarray]:
        self.n_features_in_ = len(takes.items[0])
        if self.metric == "plda":
            self._fit_plda(self._stack_embeddings(takes.items), takes.speakers)
        return self.encode(takes.items, Purpose.FIT)

    def _fit_plda(self, embeddings: np.ndarray, speakers: np.ndarray) -> None:
        _, speaker_indices, counts = np.unique(speakers, return_inverse=True, return_counts=True)
        averaging = csr_array(
            (1 / counts[speaker_indices], (speaker_indices, np.arange(len(speaker_indices))))
        )
        means = (averaging @ embeddings).astype(np.float32)
        # A speaker with one embedding has no within-speaker residual. The others are scaled to be unbiased.
        sizes = counts[speaker_indices, None].astype(np.float32)
        has_residual = counts[speaker_indices] > 1
        residuals = (embeddings - means[speaker_indices])[has_residual] / np.sqrt(1 - 1 / sizes[has_residual])
        if len(means) < 2 or not residuals.any():
            raise ValueError(
                f"PLDA needs at least 2 speakers, and 2 distinct embeddings of one of them; "
                f"got {len(embeddings)} embeddings of {len(means)} speakers."
            )
        self.mean_ = means.mean(axis=0)
        within = self._compute_shrunk_covariance(residuals)
        if self.shrinkage == 0 and (rank := _compute_covariance_rank(within)) < len(within):
            raise ValueError(
                f"shrinkage=0 needs a within-speaker covariance of full rank, but {len(embeddings)} "
                f"embeddings of {len(means)} speakers yield rank {rank} of {len(within)}. Use a positive "
                "shrinkage, add embeddings, or reduce their dimension."
            )
        between = self._compute_shrunk_covariance(means - self.mean_)
        self.between_, projection = diagonalize_covariances(within, between)
        self.projection_ = np.ascontiguousarray(projection, np.float32)

    def _compute_shrunk_covariance(self, centered: np.ndarray) -> np.ndarray:
        covariance = (centered.T @ centered).astype(float) / len(centered)
        scaled_identity = np.eye(len(covariance)) * covariance.diagonal().mean()
        return (1 - self.shrinkage) * covariance + self.shrinkage * scaled_identity

    def _stack_embeddings(self, items: list[np.ndarray]) -> np.ndarray:
        """Stack embeddings, each of which must have `n_features_in_` features."""
        lengths = list(map(len, items))
        if lengths.count(self.n_features_in_) < len(items):
            index = int(np.not_equal(lengths, self.n_features_in_).argmax())
            reason = (
                f"its embedding has {lengths[index]} features; expected n_features_in_={self.n_features_in_}"
            )
            raise UnusableRecording(reason, index=index)
        return np.array(items)

    def encode(self, items: list[np.ndarray], purpose: Purpose) -> list[np.ndarray]:
        embeddings = self._stack_embeddings(items)
        if self.metric == "cosine":
            return list(normalize_rows(embeddings))
        return list((embeddings - self.mean_) @ self.projection_)

    def build(self, enrolments: list[Enrolment[np.ndarray, _EmbeddingSum]]) -> list[_EmbeddingSum]:
        models = []
        for _, items, previous in enrolments:
            n_embeddings, embedding_sum = previous or (0, np.zeros(1, np.float32))
            models.append(_EmbeddingSum(n_embeddings + len(items), sum(items, start=embedding_sum)))
        return models

    def gather(self, models: list[_EmbeddingSum]) -> np.ndarray | PLDACoefficients:
        embedding_sums = np.array([model.embedding_sum for model in models])
        if self.metric == "cosine":
            return normalize_rows(embedding_sums)
        counts = np.array([model.n_embeddings for model in models])
        return compute_speaker_coefficients(counts, embedding_sums, self.between_)

    def match(self, encoded: list[np.ndarray], gallery: np.ndarray | PLDACoefficients) -> Scores:
        embeddings = np.array(encoded)
        return (
            compute_plda_llrs(embeddings, gallery)
            if isinstance(gallery, PLDACoefficients)
            else embeddings @ gallery.T
        )


def _compute_covariance_rank(covariance: np.ndarray) -> int:
    """Return the rank of a covariance of float32 data, regardless of the scale of each feature."""
    stds = np.sqrt(covariance.diagonal()).clip(min=1e-30)
    return int(np.linalg.matrix_rank(covariance / np.outer(stds, stds), hermitian=True, rtol=1e-6))
