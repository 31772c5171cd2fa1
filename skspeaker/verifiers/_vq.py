"""Vector quantization (VQ) codebooks."""

import numpy as np
from sklearn.utils import check_random_state

from skspeaker import _mixture as mixture
from skspeaker._typing import Scores, Seed
from skspeaker.base import Enrolment, Takes
from skspeaker.features import Features, concatenate_frames
from skspeaker.utils import check_count
from skspeaker.verifiers._base import StandardizingVerifier
from skspeaker.verifiers._kernels.vq import compute_mean_distortions


class VQVerifier(StandardizingVerifier[np.ndarray, np.ndarray]):
    """Model each speaker by a k-means codebook of their frames.

    The score is minus the mean squared distance from a frame to its nearest codeword. Its scale
    depends on the test recording, so wrap this verifier in `CohortNormalizer`.

    Parameters
    ----------
    n_codewords : int, default=32
        The size of each codebook.
    max_iter : int, default=10
        The maximum number of k-means iterations.
    random_state : int, RandomState or None, default=0
        Seeds the choice of the initial codewords.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
    mean_, scale_ : ndarray of shape (n_features,)
        Distances are between ``(frames - mean_) / scale_``, with the bands concatenated.
    codebooks_ : ndarray of shape (n_speakers, n_codewords, n_features)

    Examples
    --------
    >>> from skspeaker import SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=4)
    >>> VQVerifier(16).fit(SubbandMFCC().transform(X), y).codebooks_.shape
    (4, 16, 28)
    """

    can_add_takes = True

    def __init__(
        self, n_codewords: int = 32, *, max_iter: int = 10, random_state: Seed = 0, n_jobs: int | None = None
    ) -> None:
        self.n_codewords = n_codewords
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def codebooks_(self) -> np.ndarray:
        return np.array([_compute_codebook(statistics) for statistics in self.models_])

    def prepare(self) -> None:
        check_count(self.n_codewords, "n_codewords")
        check_count(self.max_iter, "max_iter")

    def fit_frames(self, takes: Takes[Features]) -> list[np.ndarray]:
        self.fit_scaling(takes)
        return self.encode_frames(takes.items)

    def build(self, enrolments: list[Enrolment[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
        """Return each speaker's frame count and sum per codeword, accumulated onto any previous ones."""
        # The initial codewords are a stratified sample over time of the speaker's frames.
        jitter = check_random_state(self.random_state).random_sample(self.n_codewords)
        fractions = (np.arange(self.n_codewords) + jitter) / self.n_codewords
        return [
            self._run_k_means(np.concatenate(items), fractions, previous) for _, items, previous in enrolments
        ]

    def _run_k_means(
        self, frames: np.ndarray, fractions: np.ndarray, previous: np.ndarray | None
    ) -> np.ndarray:
        """Run k-means from the `previous` codewords, or from the frames at `fractions` of the duration."""
        centers = frames[(fractions * len(frames)).astype(int)]
        if previous is None:
            previous = np.zeros((self.n_codewords, 1 + frames.shape[1]))
        else:
            is_used = previous[:, :1] > 0
            centers = np.where(is_used, _compute_codebook(previous), centers)
        augmented_frames = np.hstack([np.ones((len(frames), 1), np.float32), frames])
        return mixture.run_k_means(augmented_frames, centers, self.max_iter, previous)

    def gather(self, models: list[np.ndarray]) -> np.ndarray:
        return np.array([mixture.pack_centers(_compute_codebook(statistics)) for statistics in models])

    def match(self, encoded: list[np.ndarray], gallery: np.ndarray) -> Scores:
        return -compute_mean_distortions(*concatenate_frames(encoded), gallery)


def _compute_codebook(statistics: np.ndarray) -> np.ndarray:
    """Return the centroids from rows of ``[count, *sum]``. An empty cluster copies the largest."""
    largest = statistics[statistics[:, 0].argmax()]
    filled = np.where(statistics[:, :1] > 0, statistics, largest)
    counts, frame_sums = filled[:, :1], filled[:, 1:]
    return (frame_sums / counts).astype(np.float32)
