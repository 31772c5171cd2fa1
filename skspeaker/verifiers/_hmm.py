"""Left-to-right hidden Markov models of a spoken phrase."""

import math
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from skspeaker import _mixture as mixture
from skspeaker._typing import Scores, Seed
from skspeaker.base import Enrolment, Takes
from skspeaker.features import Features, concatenate_frames
from skspeaker.utils import check_count, check_option, check_range
from skspeaker.verifiers import _hmm_algorithms as hmm_algorithms
from skspeaker.verifiers._base import StandardizingVerifier
from skspeaker.verifiers._hmm_algorithms import HMM, HMMStatistics
from skspeaker.verifiers._map_adaptation import map_adapt_means

_MAX_BACKGROUND_FRAMES = 40_000
_BLOCK_SIZE = 64  # HMMs per scoring block, so that their parameters fit in the CPU cache


class _Gallery(NamedTuple):
    """The speakers' HMMs, followed by the background HMM."""

    stay: np.ndarray  #: shape (n_hmms, n_states)
    coefficients: np.ndarray  #: of every state's mixture, concatenated over the HMMs


class HMMVerifier(StandardizingVerifier[HMMStatistics, _Gallery]):
    """Model each speaker's phrase by a left-to-right hidden Markov model with no skips.

    For text-dependent verification. Baum-Welch trains a background model on all recordings, which should be
    of one phrase. The score is the speaker's `hmm_log_likelihood` minus the background model's, per frame.

    Parameters
    ----------
    n_states : int, default=8
        The number of states.
    n_components : int, default=4
        The number of Gaussians in each state.
    adaptation : {"map", None}, default="map"
        "map" adapts the background model's means to each speaker. None runs Baum-Welch on the
        speaker's recordings alone, as Choi, Lee and Chung do.
    likelihood_ratio : bool, default=True
        Whether to subtract the background model's log-likelihood.
    relevance : float, default=4.0
        With "map", the relevance factor: the frame count at which a mean is adapted halfway.
    max_iter : int, default=20
        The maximum number of Baum-Welch iterations.
    tol : float, default=1e-2
        Baum-Welch stops when the mean per-frame log-likelihood changes by less than `tol`.
    random_state : int, RandomState or None, default=0
        Seeds the k-means initialization of each state's mixture.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
    mean_, scale_ : ndarray of shape (n_features,)
        The models describe ``(frames - mean_) / scale_``, with the bands concatenated.
    background_ : HMM
        Has `stay` and `emissions`. It is trained on about 40,000 frames at most.
    hmms_ : list of HMM
        The speakers' models.
    log_likelihoods_ : list of float
        The background model's mean per-frame log-likelihood, before each iteration.

    Examples
    --------
    >>> from skspeaker import SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=4, phrase=0)
    >>> features = SubbandMFCC().transform(X)
    >>> HMMVerifier().fit(features[::2], y[::2]).decision_function(features[1::2]).shape
    (12, 4)
    """

    can_add_takes = True

    def __init__(
        self,
        n_states: int = 8,
        n_components: int = 4,
        *,
        adaptation: str | None = "map",
        likelihood_ratio: bool = True,
        relevance: float = 4.0,
        max_iter: int = 20,
        tol: float = 1e-2,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_states = n_states
        self.n_components = n_components
        self.adaptation = adaptation
        self.likelihood_ratio = likelihood_ratio
        self.relevance = relevance
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def hmms_(self) -> list[HMM]:
        return self._build_hmms(self.models_)

    def prepare(self) -> None:
        for name in ["n_states", "n_components", "max_iter"]:
            check_count(getattr(self, name), name)
        check_option(self.adaptation, "adaptation", ["map", None])
        check_range(self.relevance, "relevance", 0, closed="neither")
        check_range(self.tol, "tol", 0)

    def fit_frames(self, takes: Takes[Features]) -> list[np.ndarray]:
        self.fit_scaling(takes)
        encoded = self.encode_frames(takes.items)
        recordings = encoded + self.encode_frames(takes.background)
        step = math.ceil(sum(map(len, recordings)) / _MAX_BACKGROUND_FRAMES)
        statistics, self.log_likelihoods_ = self._run_baum_welch(recordings[::step])
        self.background_ = hmm_algorithms.m_step(statistics)
        return encoded

    def _run_baum_welch(
        self, recordings: list[np.ndarray], previous: HMMStatistics | None = None
    ) -> tuple[HMMStatistics, list[float]]:
        """Train an HMM from `previous` statistics, or from a flat start."""
        frames, bounds = concatenate_frames(recordings)
        expanded = mixture.expand_frames(frames)
        initial = previous
        if initial is None:
            rng = check_random_state(self.random_state)
            initial = hmm_algorithms.initialize_flat_start(
                expanded, bounds, self.n_states, self.n_components, rng
            )
        return hmm_algorithms.run_baum_welch(expanded, bounds, initial, self.max_iter, self.tol, previous)

    def build(self, enrolments: list[Enrolment[np.ndarray, HMMStatistics]]) -> list[HMMStatistics]:
        """Return each speaker's sufficient statistics, accumulated onto any previous ones."""
        return [self._compute_statistics(items, previous) for _, items, previous in enrolments]

    def _compute_statistics(
        self, recordings: list[np.ndarray], previous: HMMStatistics | None
    ) -> HMMStatistics:
        if self.adaptation is None:
            statistics, _ = self._run_baum_welch(recordings, previous)
            return statistics
        frames, bounds = concatenate_frames(recordings)
        statistics, _ = hmm_algorithms.e_step(mixture.expand_frames(frames), bounds, self.background_)
        return statistics.add(previous)

    def _build_hmms(self, models: list[HMMStatistics]) -> list[HMM]:
        """Return the HMM for each speaker's statistics."""
        if self.adaptation is None or not models:
            return [hmm_algorithms.m_step(statistics) for statistics in models]
        stay, prior = self.background_
        emissions = np.array([statistics.emissions for statistics in models])
        counts, sums = mixture.split_statistics(emissions, len(self.mean_))
        adapted = map_adapt_means(counts, sums, prior.means, relevance=self.relevance)
        return [HMM(stay, prior._replace(means=means)) for means in adapted]

    def gather(self, models: list[HMMStatistics]) -> _Gallery:
        hmms = [*self._build_hmms(models), self.background_]
        coefficients = np.concatenate([hmm.emissions.compute_coefficients() for hmm in hmms])
        return _Gallery(np.array([hmm.stay for hmm in hmms]), coefficients)

    def match(self, encoded: list[np.ndarray], gallery: _Gallery) -> Scores:
        stay, coefficients = gallery
        scores = np.empty((len(encoded), len(stay)))
        for start in range(0, len(stay), _BLOCK_SIZE):
            stop = start + _BLOCK_SIZE
            states = coefficients[start * self.n_states : stop * self.n_states]
            scores[:, start:stop] = [
                hmm_algorithms.compute_log_likelihoods(frames, stay[start:stop], states) / len(frames)
                for frames in encoded
            ]
        speaker_scores, background_scores = scores[:, :-1], scores[:, -1:]
        return speaker_scores - (background_scores if self.likelihood_ratio else self.compute_log_jacobian())
