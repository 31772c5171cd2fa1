"""Gaussian mixture models of speakers."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from skspeaker import _mixture as mixture
from skspeaker._typing import Scores, Seed
from skspeaker.base import Enrolment, Takes
from skspeaker.features import Features, concatenate_frames
from skspeaker.utils import check_count, check_option, check_range
from skspeaker.verifiers._base import StandardizingVerifier
from skspeaker.verifiers._kernels.gmm import (
    compute_llr_coefficients,
    compute_mean_llrs,
    select_top_gaussians,
)
from skspeaker.verifiers._map_adaptation import map_adapt_means


class _Gallery(NamedTuple):
    n_speakers: int
    table: np.ndarray  #: the packed coefficients of the UBM, or of each speaker if there is no UBM
    llr_coefficients: np.ndarray | None = None  #: from `compute_llr_coefficients`; UBM only


class GMMVerifier(StandardizingVerifier[np.ndarray, _Gallery]):
    """Model each speaker by a mixture of Gaussians with diagonal covariances.

    By default this is a GMM-UBM: each speaker's means are adapted from a universal background model (UBM)
    by `map_adapt_means`, and the score is the mean per-frame log-likelihood ratio against the UBM.

    Parameters
    ----------
    n_components : int, default=32
        The number of Gaussians.
    adaptation : {"map", None}, default="map"
        None fits each speaker independently, and scores by the mean per-frame log-likelihood.
    relevance : float, default=3.0
        The MAP relevance factor: the frame count at which a mean is adapted halfway.
    n_best : int or None, default=8
        With "map", the number of top-scoring UBM Gaussians to evaluate per frame. None uses all.
    max_iter : int, default=20
        The maximum number of EM iterations.
    tol : float, default=1e-2
        EM stops when the mean per-frame log-likelihood changes by less than `tol`.
    random_state : int, RandomState or None, default=0
        Seeds the k-means initialization of EM.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
    mean_, scale_ : ndarray of shape (n_features,)
        The mixtures describe ``(frames - mean_) / scale_``, with the bands concatenated.
    ubm_ : Mixture or None
        Has `weights`, `means` and `variances`. It is trained on at most 250,000 evenly spaced frames.
    mixtures_ : list of Mixture
        The speakers' mixtures.
    n_iter_ : int
        The number of EM iterations that trained the UBM.

    Examples
    --------
    >>> from skspeaker import SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=4)
    >>> features = SubbandMFCC().transform(X)
    >>> GMMVerifier(8).fit(features[::2], y[::2]).decision_function(features[1::2]).shape
    (12, 4)
    """

    can_add_takes = True

    def __init__(
        self,
        n_components: int = 32,
        *,
        adaptation: str | None = "map",
        relevance: float = 3.0,
        n_best: int | None = 8,
        max_iter: int = 20,
        tol: float = 1e-2,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.adaptation = adaptation
        self.relevance = relevance
        self.n_best = n_best
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def mixtures_(self) -> list[mixture.Mixture]:
        if self.ubm_ is None or not self.models_:
            return [mixture.m_step(statistics) for statistics in self.models_]
        counts, sums = mixture.split_statistics(np.array(self.models_), len(self.mean_))
        adapted = map_adapt_means(counts, sums, self.ubm_.means, relevance=self.relevance)
        return [self.ubm_._replace(means=means) for means in adapted]

    def prepare(self) -> None:
        check_count(self.n_components, "n_components")
        check_option(self.adaptation, "adaptation", ["map", None])
        check_range(self.relevance, "relevance", 0, closed="neither")
        check_count(self.max_iter, "max_iter")
        check_range(self.tol, "tol", 0)
        if self.n_best is not None:
            check_count(self.n_best, "n_best")

    def fit_frames(self, takes: Takes[Features]) -> list[np.ndarray]:
        frames = self.fit_scaling(takes)
        self.ubm_: mixture.Mixture | None = None
        self.n_iter_ = 0
        if self.adaptation == "map":
            statistics, self.n_iter_ = self._run_em(mixture.expand_frames(frames))
            self.ubm_ = mixture.m_step(statistics)
            self._coefficients_ = self.ubm_.compute_coefficients()
        return self.encode_frames(takes.items)

    def _run_em(self, expanded: np.ndarray, previous: np.ndarray | None = None) -> tuple[np.ndarray, int]:
        """Run EM from `previous` statistics, or from k-means. Return the statistics and iteration count."""
        if previous is not None:
            return mixture.run_em(expanded, previous, self.max_iter, self.tol, previous)
        initial_statistics = mixture.initialize_statistics(
            expanded, self.n_components, check_random_state(self.random_state)
        )
        return mixture.run_em(expanded, initial_statistics, self.max_iter, self.tol)

    def build(self, enrolments: list[Enrolment[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
        """Return each speaker's sufficient statistics, accumulated onto any previous ones."""
        return [self._compute_statistics(items, previous) for _, items, previous in enrolments]

    def _compute_statistics(self, recordings: list[np.ndarray], previous: np.ndarray | None) -> np.ndarray:
        expanded = mixture.expand_frames(np.concatenate(recordings))
        if self.ubm_ is None:
            statistics, _ = self._run_em(expanded, previous)
            return statistics
        # Only the means are adapted, so second-order statistics are omitted.
        statistics, _ = mixture.e_step(expanded, self._coefficients_, width=1 + len(self.mean_))
        if previous is not None:
            statistics += previous
        return statistics.astype(np.float32)

    def gather(self, models: list[np.ndarray]) -> _Gallery:
        statistics = np.array(models)
        if self.ubm_ is None:
            return _Gallery(
                len(models), mixture.pack_coefficients(mixture.m_step(statistics).compute_coefficients())
            )
        means = self.ubm_.means.astype(np.float32)
        precisions = (1 / self.ubm_.variances).astype(np.float32)
        llr_coefficients = compute_llr_coefficients(statistics, means, precisions, float(self.relevance))
        return _Gallery(len(models), mixture.pack_coefficients(self._coefficients_), llr_coefficients)

    def match(self, encoded: list[np.ndarray], gallery: _Gallery) -> Scores:
        frames, bounds = concatenate_frames(encoded)
        if gallery.llr_coefficients is None:
            log_likelihoods = mixture.compute_mean_log_likelihoods(frames, bounds, gallery.table)
            return log_likelihoods - self.compute_log_jacobian()
        n_best = min(self.n_best or self.n_components, self.n_components)
        top_indices, log_posteriors = select_top_gaussians(frames, gallery.table, n_best)
        return compute_mean_llrs(frames, bounds, top_indices, log_posteriors, gallery.llr_coefficients)[
            :, : gallery.n_speakers
        ]
