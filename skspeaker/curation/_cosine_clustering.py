"""Average-linkage clustering of embeddings by cosine similarity, which needs no calibration."""

from functools import cache

import numpy as np

from skspeaker.audio import UnusableRecording
from skspeaker.base import Inputs, as_batch

_N_CANDIDATE_COUNTS = 40  # cluster counts that are tried over the whole range, and then around the best
# A cut's criterion is silhouette * n_clusters**_COUNT_EXPONENT. With many speakers, the silhouette alone
# can prefer two groups of similar speakers.
_COUNT_EXPONENT = 0.1


def check_embeddings(X: Inputs) -> tuple[np.ndarray, list[UnusableRecording]]:
    """Return `X` as a matrix, and the error of each row that has no cosine."""
    try:
        embeddings = np.asarray(as_batch(X), float)
    except TypeError, ValueError:
        embeddings = np.empty(0)
    if embeddings.ndim != 2 or embeddings.size == 0:
        raise ValueError(
            "With embedding='precomputed', X must be a non-empty numeric array of shape "
            "(n_recordings, n_features)."
        )
    is_usable = np.isfinite(embeddings).all(axis=1) & embeddings.any(axis=1)
    return embeddings, [
        UnusableRecording("its embedding is zero or not finite", index=index)
        for index in np.flatnonzero(~is_usable).tolist()
    ]


def cluster_embeddings(
    embeddings: np.ndarray, n_clusters: int | None, min_similarity: float | None
) -> np.ndarray:
    """Cut the dendrogram at `n_clusters`, at `min_similarity`, or else by the silhouette coefficient."""
    from scipy.cluster.hierarchy import linkage  # lazy, to reduce the import time
    from scipy.spatial.distance import squareform
    from sklearn.metrics.pairwise import cosine_distances

    n_embeddings = len(embeddings)
    if n_embeddings < 2:
        return np.zeros(n_embeddings, int)
    distances = cosine_distances(embeddings)
    merges = linkage(squareform(distances, checks=False), "average")
    if n_clusters is None and min_similarity is not None:
        n_clusters = n_embeddings - int(np.count_nonzero(1 - merges[:, 2] >= min_similarity))
    return _cut_dendrogram(merges, n_clusters or _estimate_cluster_count(merges, distances))


def _cut_dendrogram(merges: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return labels with exactly `n_clusters` values, even if several merges have the same height."""
    from scipy.cluster.hierarchy import fcluster

    ranks = np.arange(len(merges), dtype=float)
    return fcluster(merges, len(merges) - n_clusters, "monocrit", monocrit=ranks)


def _estimate_cluster_count(merges: np.ndarray, distances: np.ndarray) -> int:
    """Return the count from 2 to ``n_embeddings - 1`` with the best criterion, by a coarse-to-fine search."""
    from sklearn.metrics import silhouette_score

    if len(distances) < 3:
        raise ValueError(
            f"X has {len(distances)} usable embeddings; expected at least 3 to estimate the number of "
            "speakers. Pass n_clusters or min_similarity."
        )

    @cache
    def compute_criterion(count: int) -> float:
        labels = _cut_dendrogram(merges, count)
        return silhouette_score(distances, labels, metric="precomputed") * count**_COUNT_EXPONENT

    low, high = 2, len(distances) - 1
    for _ in range(2):
        counts = np.unique(np.geomspace(low, high, _N_CANDIDATE_COUNTS).round().astype(int)).tolist()
        best_index = int(np.argmax(list(map(compute_criterion, counts))))
        low, high = counts[max(best_index - 1, 0)], counts[min(best_index + 1, len(counts) - 1)]
    return counts[best_index]
