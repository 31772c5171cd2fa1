"""Frame-level resegmentation: Viterbi decoding of chunk scores plus Gaussian models of the cepstra."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skspeaker.diarization._activity import Activity
from skspeaker.diarization._chunks import Chunks
from skspeaker.diarization._clustering import Clustering
from skspeaker.diarization._viterbi import decode_viterbi
from skspeaker.utils import group_indices, select_indices

NO_SPEAKER = -1
_MAX_BLOCK_CHUNKS = 500  # bounds the memory, and the number of candidate clusters
_MEAN_PRIOR_FRAMES, _COVARIANCE_PRIOR_FRAMES = 10, 400  # the weights of the block's Gaussian in a cluster's
_CEPSTRAL_WEIGHT, _MAX_CEPSTRAL_LLR = 0.25, 5
_CHANGE_PENALTY, _PAUSE_CHANGE_PENALTY = 9, 3  # in score times frames
_MIN_PAUSE_FRAMES = 3


def resegment_frames(
    activities: Sequence[Activity], chunks: Chunks, clustering: Clustering
) -> list[np.ndarray]:
    """Return the cluster label of each frame of each source, or `NO_SPEAKER` outside the chunks."""
    labels_by_source = [np.full(len(activity.is_speech), NO_SPEAKER) for activity in activities]
    for source_index, chunk_indices in group_indices(chunks.source_indices):
        for block in np.array_split(chunk_indices, -(-len(chunk_indices) // _MAX_BLOCK_CHUNKS)):
            block_chunks = select_indices(chunks.frame_indices, block)
            frame_indices, lengths = np.concatenate(block_chunks), list(map(len, block_chunks))
            clusters, labels = np.unique(clustering.labels[block], return_inverse=True)
            scores = clustering.scores[np.ix_(block, clusters)].repeat(lengths, axis=0)
            path = _decode_frames(activities[source_index], frame_indices, labels.repeat(lengths), scores)
            labels_by_source[source_index][frame_indices] = clusters[path]
    return labels_by_source


def _decode_frames(
    activity: Activity, frame_indices: np.ndarray, labels: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Return new `labels` for the speech frames. No cluster is eliminated."""
    n_clusters = scores.shape[1]
    if n_clusters == 1:
        return labels
    cepstra = activity.cepstra[frame_indices].astype(float)
    cepstra -= cepstra.mean(axis=0)
    prior_covariance = np.cov(cepstra.T)
    is_single_speaker = activity.overlap_probabilities[frame_indices] < 0.5
    gaussians = (
        _Gaussian.from_frames(cepstra[is_single_speaker & (labels == label)], prior_covariance)
        for label in range(n_clusters)
    )
    log_densities = np.column_stack([gaussian.compute_log_density(cepstra) for gaussian in gaussians])
    llrs = (log_densities - log_densities.max(axis=1, keepdims=True)).clip(min=-_MAX_CEPSTRAL_LLR)
    follows_pause = np.diff(frame_indices, prepend=0) > _MIN_PAUSE_FRAMES
    penalties = np.where(follows_pause, _PAUSE_CHANGE_PENALTY, _CHANGE_PENALTY)
    path = decode_viterbi(scores + _CEPSTRAL_WEIGHT * llrs, penalties)
    while not (is_retained := np.isin(labels, path)).all():
        path = np.where(is_retained, path, labels)
    return path


class _Gaussian(NamedTuple):
    mean: np.ndarray
    precision_cholesky: np.ndarray

    @classmethod
    def from_frames(cls, frames: np.ndarray, prior_covariance: np.ndarray) -> _Gaussian:
        """It is shrunk toward a mean of 0 and `prior_covariance`, since a cluster may have few frames."""
        mean = frames.sum(axis=0) / (len(frames) + _MEAN_PRIOR_FRAMES)
        scatter = (frames - mean).T @ (frames - mean) + _COVARIANCE_PRIOR_FRAMES * prior_covariance
        covariance = scatter / (len(frames) + _COVARIANCE_PRIOR_FRAMES)
        ridge = 1e-3 * np.eye(len(mean))
        return cls(mean, np.linalg.inv(np.linalg.cholesky(covariance + ridge)))

    def compute_log_density(self, frames: np.ndarray) -> np.ndarray:
        """Return the log density of each frame, up to an additive constant."""
        squared_distances = np.square((frames - self.mean) @ self.precision_cholesky.T).sum(axis=1)
        return np.log(self.precision_cholesky.diagonal()).sum() - squared_distances / 2
