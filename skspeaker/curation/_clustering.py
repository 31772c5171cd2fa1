"""Unsupervised clustering of recordings by speaker."""

import math
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from skspeaker._estimator import Estimator
from skspeaker._typing import FilePath, Scores
from skspeaker.audio import MAX_DURATION, Recordings, UnusableRecording, as_recordings
from skspeaker.backend import Z_AT_1_PERCENT_FAR
from skspeaker.calibration import EmbeddingLike
from skspeaker.curation._cosine_clustering import check_embeddings, cluster_embeddings
from skspeaker.curation._embeddings import UtteranceScorer, embed_collection
from skspeaker.utils import check_count, check_range

_MAX_ITERATIONS = 3  # each further iteration risks merging similar speakers
_FULL_THRESHOLD_SECONDS = 2.0  # of speech; the same-speaker z-scores of shorter recordings are lower
_MIN_NEAREST_NEIGHBOR_Z_SCORE = 1.28  # 10% of impostors exceed it
_NEAREST_NEIGHBOR_MARGIN = 1.6  # about two standard deviations of same-speaker z-scores


class SpeakerClustering(ClusterMixin, Estimator):
    """Cluster single-speaker recordings by speaker, and estimate the number of speakers.

    Average-linkage agglomerative clustering merges recordings by `SpeakerVerifier`'s log-likelihood ratios.
    The clusters are then enrolled, with each other as the S-norm cohort, and clustered up to twice more.
    Each recording is embedded once. Time and memory are then quadratic in the number of recordings.

    With ``embedding="precomputed"``, `X` has one embedding per row, and is clustered by cosine similarity.

    Parameters
    ----------
    n_clusters : int, optional
        The number of speakers, if it is known.
    min_llr : float, optional
        Clusters are merged above this natural log-likelihood ratio. Higher values give more, purer clusters.
        The default is the log prior odds against a merge, which rise with the number of clusters, up to
        the threshold of `SpeakerVerifier()`. It is lower for recordings with under 2 s of speech.
    min_similarity : float, optional
        For precomputed embeddings: clusters are merged down to this mean cosine similarity. Without it and
        `n_clusters`, the silhouette coefficient selects the number of clusters, which is then at least 2.
    embedding : "precomputed", or as in `SpeakerVerifier`
    reference, sample_rate, max_duration
        As in `SpeakerVerifier`.
    skip_unusable : bool, default=False
        Whether an unusable recording gets the label -1 instead of raising `UnusableRecording`.
    n_jobs : int, optional
        The number of threads for embedding extraction.

    Attributes
    ----------
    labels_ : ndarray of shape (n_recordings,)
        The cluster labels, numbered from 0 in order of first appearance.
    n_clusters_ : int
    unusable_ : list of UnusableRecording
        The error of each skipped recording.

    Examples
    --------
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=2, n_recordings=3, phrase=0)
    >>> SpeakerClustering().fit_predict(X)
    array([0, 0, 0, 1, 1, 1])
    >>> SpeakerClustering(embedding="precomputed", min_similarity=0.5).fit_predict([[1, 0], [0, 2], [3, 1]])
    array([0, 1, 0])
    """

    min_similarity: float | None = None  # for saved models that lack the parameter

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        min_llr: float | None = None,
        min_similarity: float | None = None,
        embedding: EmbeddingLike | None = None,
        reference: FilePath | None = None,
        sample_rate: int | None = None,
        max_duration: float = MAX_DURATION,
        skip_unusable: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.min_llr = min_llr
        self.min_similarity = min_similarity
        self.embedding = embedding
        self.reference = reference
        self.sample_rate = sample_rate
        self.max_duration = max_duration
        self.skip_unusable = skip_unusable
        self.n_jobs = n_jobs

    def fit(self, X: Recordings, y: ArrayLike | None = None) -> Self:
        """Assign each recording to a speaker cluster.

        Parameters
        ----------
        X : list of length n_recordings, or array-like of shape (n_recordings, n_features)
            Recordings, or precomputed embeddings.
        y : ignored

        Returns
        -------
        self
        """
        if self.n_clusters is not None:
            check_count(self.n_clusters, "n_clusters")
        is_precomputed = self.embedding == "precomputed"
        usable_labels, errors = self._cluster_embeddings(X) if is_precomputed else self._cluster_audio(X)
        is_usable = np.ones(len(usable_labels) + len(errors), bool)
        is_usable[[cast(int, error.index) for error in errors]] = False
        labels = np.full(len(is_usable), -1)
        labels[is_usable] = _renumber_by_first_appearance(usable_labels)
        self.labels_, self.n_clusters_, self.unusable_ = labels, int(labels.max()) + 1, errors
        return self

    def _cluster_embeddings(self, X: Recordings) -> tuple[np.ndarray, list[UnusableRecording]]:
        """Return the labels of the usable embeddings, and the errors of the others."""
        if self.min_llr is not None or self.reference is not None:
            raise ValueError(
                f"min_llr={self.min_llr!r} and reference={self.reference!r}; expected None with "
                "embedding='precomputed', which has no calibration. Use min_similarity."
            )
        if self.min_similarity is not None:
            check_range(self.min_similarity, "min_similarity", -1, 1)
        embeddings, errors = check_embeddings(X)
        if errors and not self.skip_unusable:
            raise errors[0]
        usable = np.delete(embeddings, [cast(int, error.index) for error in errors], axis=0)
        self._check_recording_count(len(usable))
        return cluster_embeddings(usable, self.n_clusters, self.min_similarity), errors

    def _cluster_audio(self, X: Recordings) -> tuple[np.ndarray, list[UnusableRecording]]:
        """Return the labels of the usable recordings, and the errors of the others."""
        if self.min_similarity is not None:
            raise ValueError(
                f"min_similarity={self.min_similarity!r} requires embedding='precomputed'. "
                "For audio, use min_llr."
            )
        if self.min_llr is not None:
            check_range(self.min_llr, "min_llr", -np.inf, closed="neither")
        if self.sample_rate is None and isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind == "f":
            raise UnusableRecording(
                f"X is an array of shape {X.shape} without a sample rate. Pass sample_rate if its rows are "
                "waveforms, or embedding='precomputed' if they are embeddings",
                index=0,
            )
        X = as_recordings(X)
        self._check_recording_count(len(X))
        collection = embed_collection(
            X,
            embedding=self.embedding,
            reference=self.reference,
            sample_rate=self.sample_rate,
            max_duration=self.max_duration,
            n_jobs=self.n_jobs,
            skip_unusable=self.skip_unusable,
        )
        self._check_recording_count(len(collection.usable_indices))
        return self._cluster_utterances(collection.scorer), collection.errors

    def _check_recording_count(self, n_usable: int) -> None:
        if self.n_clusters is not None and self.n_clusters > n_usable:
            raise ValueError(
                f"n_clusters must be at most the number of usable recordings, {n_usable}; "
                f"got {self.n_clusters}."
            )

    def _cluster_utterances(self, scorer: UtteranceScorer) -> np.ndarray:
        labels, min_clusters = np.arange(len(scorer.utterances)), self.n_clusters or 1
        for iteration in range(_MAX_ITERATIONS):
            n_before = len(np.unique(labels))
            if n_before <= min_clusters:
                break
            if iteration == 0:  # every recording may be a different speaker, and any pair may match by chance
                llr_calibration = scorer.calibration.pair_llr_calibration
                odds_against_merge = 1 + math.comb(n_before, 2)
            else:
                llr_calibration, odds_against_merge = scorer.calibration.llr_calibration, n_before
            z_scores = scorer.score_group_pairs(labels)
            if iteration == 0:
                z_threshold = _compute_z_threshold(
                    z_scores, [item.speech_seconds for item in scorer.utterances]
                )
            llrs = llr_calibration.compute_llrs(z_scores)
            default_min_llr = min(np.log(odds_against_merge), llr_calibration.compute_llrs(z_threshold))
            merged = _merge_clusters(llrs, min_llr=default_min_llr if self.min_llr is None else self.min_llr)
            n_after = merged.max() + 1
            is_last = n_after == n_before or iteration == _MAX_ITERATIONS - 1
            if self.n_clusters and (is_last or n_after < min_clusters):
                merged = _merge_clusters(llrs, n_clusters=self.n_clusters)
            labels = merged[labels]
            if is_last:
                break
        return labels

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = self.embedding == "precomputed"
        return tags


def _compute_z_threshold(z_scores: Scores, speech_seconds: list[float]) -> float:
    """Return the verification threshold, lowered in proportion to the duration of short recordings.

    It stays within a margin of the median nearest neighbor's score, which is high even for short
    recordings if they share a phrase. If that score is low, most speakers have one recording, and the
    threshold is not lowered.
    """
    scaled = Z_AT_1_PERCENT_FAR * np.median(speech_seconds) / _FULL_THRESHOLD_SECONDS
    nearest = z_scores.max(axis=1, where=~np.eye(len(z_scores), dtype=bool), initial=-np.inf)
    if np.median(nearest) < _MIN_NEAREST_NEIGHBOR_Z_SCORE:
        return Z_AT_1_PERCENT_FAR
    return float(min(max(scaled, np.median(nearest) - _NEAREST_NEIGHBOR_MARGIN), Z_AT_1_PERCENT_FAR))


def _merge_clusters(
    llrs: Scores, *, min_llr: float | None = None, n_clusters: int | None = None
) -> np.ndarray:
    """Run average-linkage clustering on symmetric `llrs`, down to `min_llr` or to `n_clusters`."""
    from sklearn.cluster import AgglomerativeClustering  # lazy, to reduce the import time

    max_llr = float(llrs.max())  # distances must be non-negative
    threshold = None if min_llr is None else max(max_llr - min_llr, 0)
    return AgglomerativeClustering(
        n_clusters, metric="precomputed", linkage="average", distance_threshold=threshold
    ).fit_predict(max_llr - llrs)


def _renumber_by_first_appearance(labels: np.ndarray) -> np.ndarray:
    _, first_indices, labels = np.unique(labels, return_index=True, return_inverse=True)
    return first_indices.argsort().argsort()[labels]
