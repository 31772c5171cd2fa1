r"""Cluster chunks by speaker, alternating Viterbi decoding and agglomerative clustering (AHC).

A chunk's embedding is modeled as its speaker's plus independent noise. With a cosine of :math:`\rho`
between two chunks of one speaker, the fraction of noise in a centroid of :math:`n` chunks is

.. math:: \nu(n) = \frac{1 - \rho}{\rho n + 1 - \rho}

Two clusters are merged while their centroids' cosine exceeds ``min_similarity`` minus the mean of their
noise fractions, so the stopping rule accounts for duration, and :math:`\rho` comes from the recording.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from skspeaker.diarization._chunks import Chunks
from skspeaker.diarization._embeddings import estimate_same_speaker_cosine
from skspeaker.diarization._viterbi import decode_viterbi
from skspeaker.features import normalize_rows
from skspeaker.utils import group_indices

DEFAULT_MIN_SIMILARITY = 0.78
_MAX_BLOCK_CHUNKS = 200  # initialized together, at quadratic cost
_CHUNKS_PER_INITIAL_CLUSTER, _MIN_INITIAL_CLUSTERS = 3, 4
_NEIGHBOR_WEIGHT = 0.6  # of the adjacent chunks, in the embeddings of the initialization
_N_BLOCK_ITERATIONS, _N_RECORDING_ITERATIONS = 2, 2  # each has one Viterbi pass and one AHC pass
# Scales the noise fractions in the merge threshold. It is tuned, and exceeds 1 because adjacent chunks are
# more similar than distant chunks of one speaker, so their cosine underestimates the noise.
_NOISE_WEIGHT = 1.05
_SINGLETON_SCORE = 0.7  # the assumed score of a chunk with a cluster that has no other chunk
_CHANGE_PENALTY, _PAUSE_CHANGE_PENALTY = 0.15, 0.09  # in score times weight
_CROSS_SOURCE_COST_FACTOR = 3  # a speaker is seldom on several channels


class Clustering(NamedTuple):
    labels: np.ndarray  #: of each chunk, from 0
    scores: np.ndarray  #: from `score_chunks`
    model: ChunkModel


def cluster_chunks(
    embeddings: np.ndarray, chunks: Chunks, min_similarity: float, min_speakers: int, max_speakers: float
) -> Clustering:
    """Cluster each block of each source, and then the clusters of all blocks."""
    model = ChunkModel(
        embeddings=embeddings,
        source_indices=chunks.source_indices,
        weights=chunks.weights,
        follows_pause=chunks.follows_pause,
        same_speaker_cosine=estimate_same_speaker_cosine(embeddings),
    )
    labels = np.full(len(embeddings), -1)
    for _, chunk_indices in group_indices(chunks.source_indices):
        for block in np.array_split(chunk_indices, -(-len(chunk_indices) // _MAX_BLOCK_CHUNKS)):
            block_model = model.select_chunks(block)
            block_labels = block_model.initialize_labels(min_speakers)
            for _ in range(_N_BLOCK_ITERATIONS):
                block_labels = block_model.reassign_chunks(block_labels, min_speakers)
                block_labels = block_model.merge_clusters(block_labels, min_similarity, min_speakers, np.inf)
            labels[block] = labels.max() + 1 + block_labels
    for _ in range(_N_RECORDING_ITERATIONS):
        labels = model.merge_clusters(labels, min_similarity, min_speakers, max_speakers)
        labels = model.reassign_chunks(labels, min_speakers)
    return Clustering(labels, model.score_chunks(labels), model)


def regroup_clusters(clustering: Clustering, clusters: list[int]) -> dict[int, int]:
    """Merge `clusters`, which are sorted, down to the default similarity, and return the group of each."""
    indices = np.flatnonzero(np.isin(clustering.labels, clusters))
    if not len(indices):
        return {}
    labels = clustering.labels[indices]
    groups = clustering.model.select_chunks(indices).merge_clusters(
        np.searchsorted(clusters, labels), DEFAULT_MIN_SIMILARITY, 1, np.inf
    )
    return dict(zip(labels.tolist(), groups.tolist(), strict=True))


class ChunkModel(NamedTuple):
    """L2-normalized chunk embeddings, with the other fields of `Chunks` and the noise model."""

    embeddings: np.ndarray
    source_indices: np.ndarray
    weights: np.ndarray
    follows_pause: np.ndarray
    same_speaker_cosine: float

    def select_chunks(self, indices: np.ndarray) -> ChunkModel:
        return self._replace(
            embeddings=self.embeddings[indices],
            source_indices=self.source_indices[indices],
            weights=self.weights[indices],
            follows_pause=self.follows_pause[indices],
        )

    def initialize_labels(self, min_clusters: int) -> np.ndarray:
        """Return more clusters than speakers, by Ward's AHC of temporally smoothed embeddings."""
        from sklearn.cluster import AgglomerativeClustering  # lazy, to reduce the import time

        n_chunks = len(self.weights)
        n_clusters = max(n_chunks // _CHUNKS_PER_INITIAL_CLUSTER, _MIN_INITIAL_CLUSTERS, 2 * min_clusters)
        if n_clusters >= n_chunks:
            return np.arange(n_chunks)
        weighted = self.embeddings * self.weights[:, None]
        neighbor_weights = np.where(self.follows_pause[1:, None], 0, _NEIGHBOR_WEIGHT)
        smoothed = weighted.copy()
        smoothed[1:] += neighbor_weights * weighted[:-1]
        smoothed[:-1] += neighbor_weights * weighted[1:]
        return AgglomerativeClustering(n_clusters).fit_predict(normalize_rows(smoothed))

    def reassign_chunks(self, labels: np.ndarray, min_clusters: int) -> np.ndarray:
        """Return the Viterbi labels, or `labels` if fewer than `min_clusters` clusters would remain."""
        penalties = np.where(self.follows_pause, _PAUSE_CHANGE_PENALTY, _CHANGE_PENALTY)
        path = decode_viterbi(self.score_chunks(labels) * self.weights[:, None], penalties)
        clusters, new_labels = np.unique(path, return_inverse=True)
        return new_labels if len(clusters) >= min_clusters else labels

    def merge_clusters(
        self, labels: np.ndarray, min_similarity: float, min_clusters: int, max_clusters: float
    ) -> np.ndarray:
        """Run centroid-linkage AHC. A pair's cost is its cosine distance over the maximum for one speaker."""
        sums, sizes = self._sum_clusters(labels)
        products, has_source = (sums @ sums.T).astype(float), self._find_cluster_sources(labels)
        clusters = np.arange(len(sizes))  # those that remain
        merged_labels = clusters.copy()  # the remaining cluster that contains each initial one
        while len(clusters) > min_clusters:
            block = products[np.ix_(clusters, clusters)]
            distances = 1 - block / np.sqrt(np.outer(block.diagonal(), block.diagonal()))
            noise = _NOISE_WEIGHT * self._compute_noise_fractions(sizes[clusters])
            costs = distances / (1 - min_similarity + (noise + noise[:, None]) / 2)
            costs[has_source[clusters] @ has_source[clusters].T == 0] *= _CROSS_SOURCE_COST_FACTOR
            np.fill_diagonal(costs, np.inf)
            if costs.min() > 1 and len(clusters) <= max_clusters:
                break
            target, merged = clusters[list(divmod(costs.argmin(), len(clusters)))]
            for array in products, products.T, sizes, has_source:
                array[target] += array[merged]
            merged_labels = np.where(merged_labels == merged, target, merged_labels)
            clusters = clusters[clusters != merged]
        return np.searchsorted(clusters, merged_labels)[labels]

    def score_chunks(self, labels: np.ndarray) -> np.ndarray:
        """Return the cosines with leave-one-out centroids, of shape (n_chunks, n_clusters).

        They are corrected for noise, so that 1 is expected for the chunk's speaker. A cluster that is
        absent from the chunk's source scores -inf.
        """
        sums, sizes = self._sum_clusters(labels)
        products = self.embeddings @ sums.T
        self_weights = np.where(labels[:, None] == np.arange(len(sizes)), self.weights[:, None], 0)
        squared_norms = np.square(sums).sum(axis=1) - 2 * self_weights * products + self_weights**2
        signal_fractions = 1 - self._compute_noise_fractions((sizes - self_weights).clip(min=1))
        scales = np.sqrt(squared_norms.clip(min=1e-6) * signal_fractions * self.same_speaker_cosine)
        scores = (products - self_weights) / scales
        is_singleton = np.bincount(labels)[labels] == 1
        scores[is_singleton, labels[is_singleton]] = _SINGLETON_SCORE
        return np.where(self._find_cluster_sources(labels).T[self.source_indices], scores, -np.inf)

    def _sum_clusters(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted sum of each cluster's embeddings, and the sum of its weights."""
        weights = csr_array((self.weights.astype(np.float32), (labels, np.arange(len(labels)))))
        return weights @ self.embeddings, np.bincount(labels, self.weights)

    def _find_cluster_sources(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask of shape (n_clusters, n_sources)."""
        has_source = np.zeros((labels.max() + 1, self.source_indices.max() + 1), bool)
        has_source[labels, self.source_indices] = True
        return has_source

    def _compute_noise_fractions(self, sizes: np.ndarray) -> np.ndarray:
        noise = 1 - self.same_speaker_cosine
        return noise / (self.same_speaker_cosine * sizes + noise)
