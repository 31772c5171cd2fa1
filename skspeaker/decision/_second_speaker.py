"""Detect a second speaker within one enrollment recording."""

import numpy as np

from skspeaker.backend import EmbeddingSystem
from skspeaker.decision._screening import score_utterance_pairs
from skspeaker.features import SAMPLE_RATE, Speech

_SEGMENT_SECONDS = 1.5
_MAX_SEGMENTS = 400  # longer speech gets longer segments, since all pairs are scored
_MIN_CLUSTER_SIZE = 2  # segments; a single one may be a cough or a laugh
# The mean z-score between two clusters. On held-out speech, 0.6% of single speakers' recordings are lower.
_MIN_BETWEEN_Z_SCORE = 0.6


def select_main_speaker(speech: Speech, system: EmbeddingSystem) -> Speech:
    """Return the part of `speech` that belongs to the speaker who talks most: all, if there is one."""
    samples, _ = speech
    n_segments = min(round(len(samples) / SAMPLE_RATE / _SEGMENT_SECONDS), _MAX_SEGMENTS)
    if n_segments < 2 * _MIN_CLUSTER_SIZE:
        return speech
    segments = speech.split_evenly(n_segments)
    utterances = system.embed(segments)
    z_scores, indices = score_utterance_pairs(system, utterances), np.arange(n_segments)
    while len(indices) >= 2 * _MIN_CLUSTER_SIZE:
        minor, major = (indices[cluster] for cluster in _bisect(z_scores[np.ix_(indices, indices)]))
        if z_scores[np.ix_(minor, major)].mean() >= _MIN_BETWEEN_Z_SCORE:
            break
        indices = np.sort(major)
    if len(indices) == n_segments:
        return speech
    return Speech(np.concatenate([segments[index][0] for index in indices]))


def _bisect(scores: np.ndarray) -> list[np.ndarray]:
    """Split on the first principal coordinate at Otsu's threshold, and return the smaller cluster first."""
    n = len(scores)
    similarities = scores + np.diag(scores.sum(axis=1) / (n - 1))  # the diagonal of `scores` is 0
    similarities -= similarities.mean(axis=0)
    similarities -= similarities.mean(axis=1, keepdims=True)
    coordinates = np.linalg.eigh(similarities).eigenvectors[:, -1]
    order, sizes = np.argsort(coordinates), np.arange(_MIN_CLUSTER_SIZE, n - _MIN_CLUSTER_SIZE + 1)
    between_variances = np.cumsum(coordinates[order])[sizes - 1] ** 2 / (sizes * (n - sizes))
    clusters = np.split(order, [sizes[between_variances.argmax()]])
    return sorted(clusters, key=lambda cluster: (len(cluster), -cluster.min()))
