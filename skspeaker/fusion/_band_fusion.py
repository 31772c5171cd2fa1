"""Fusion of one verifier per frequency band, with lower weights for noisy bands."""

from collections.abc import Iterable
from itertools import combinations
from math import comb
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._persistence import register_tag
from skspeaker._typing import Batch, Scores
from skspeaker.audio import UnusableRecording, annotate_background_error
from skspeaker.base import (
    Enrolment,
    Purpose,
    Takes,
    VerifierLike,
    clone_and_prepare,
    extract_and_encode,
    get_snapshot,
)
from skspeaker.features import Features, as_features, check_frame_shape
from skspeaker.fusion._base import FusionTrials, WeightedFusion, check_weights
from skspeaker.fusion._formulas import noise_weights, snr_weights
from skspeaker.metrics import equal_error_rate
from skspeaker.utils import check_option
from skspeaker.verifiers import CovarianceVerifier

_GRID_STEPS = 20
_MAX_GRID_SIZE = 60_000  # six bands


@register_tag("banded-recording")
class _BandedRecording(NamedTuple):
    """One recording, extracted or encoded."""

    bands: tuple  #: the recording's representation for each band's verifier
    weights: np.ndarray | None  #: None before encoding, if the weights do not depend on the recording


class MappedWeightedFusion(WeightedFusion):
    """Score each band with its own clone of a verifier, and sum the mapped, weighted scores.

    This is eq. 9-11 of Choi, Lee and Seo (2007): see `score_mapping`, `noise_weights`, `snr_weights` and
    `fuse_scores`.

    Parameters
    ----------
    estimator : verifier, optional
        Any verifier that takes frames. The default is ``CovarianceVerifier()``.
    weights : {"snr", "noise", "equal", "search"} or array-like of shape (n_bands,), default="snr"
        "snr" weights the bands of each test recording by their speech-to-noise ratio in dB, clipped
        to 1-12. "noise" weights them by the inverse of their log energy in silence (eq. 10).
        "search" tries every set of weights on a 0.05 grid, for up to six bands, and selects the one
        with the lowest EER on held-out training scores. Weights are scaled to sum to 1.
    mapping : bool, default=True
        Whether to map each band's scores so that held-out impostor scores have mean 0 and variance 1.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
    estimators_ : list of length n_bands
        Each band's shared part. The speakers' models are in `models_`, one tuple per speaker.
    score_means_, score_scales_ : ndarray of shape (n_bands,)
        The mean and standard deviation of each band's held-out impostor scores.
    weights_ : ndarray of shape (n_bands,), or None
        None if the weights depend on the recording; see `band_weights`.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skspeaker import SubbandMFCC, SubbandPCA
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=4)
    >>> pipe = make_pipeline(SubbandMFCC(), SubbandPCA(), MappedWeightedFusion())
    >>> pipe.fit(X[::2], y[::2]).decision_function(X[1::2]).shape
    (12, 4)
    """

    def __init__(
        self,
        estimator: VerifierLike | None = None,
        weights: str | ArrayLike = "snr",
        *,
        mapping: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.weights = weights
        self.mapping = mapping
        self.n_jobs = n_jobs

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``estimator__shrinkage`` also applies to the default estimator."""
        is_default = params.get("estimator", self.estimator) is None
        if is_default and any("estimator__" in name for name in params):
            params["estimator"] = CovarianceVerifier()
        return super().set_params(**params)

    def band_weights(self, X: Batch) -> np.ndarray:
        """Return the band weights of a list of `Features`, of shape (n_recordings, n_bands)."""
        return _stack_weights(extract_and_encode(get_snapshot(self), X))

    def prepare(self) -> None:
        if isinstance(self.weights, str):
            check_option(self.weights, "weights", ["snr", "noise", "equal", "search"])
        self._base_estimator_ = clone_and_prepare(
            CovarianceVerifier() if self.estimator is None else self.estimator
        )

    def extract(self, X: Batch, purpose: Purpose) -> list[_BandedRecording]:
        features = as_features(X)
        n_bands, n_coeffs = features[0].frames.shape[1:]
        check_frame_shape(features, (n_bands, n_coeffs))
        bands = [
            self._base_estimator_.extract(_select_band(features, band), purpose) for band in range(n_bands)
        ]
        return list(
            map(
                _BandedRecording,
                zip(*bands, strict=True),
                map(self._compute_recording_weights, features),
                strict=True,
            )
        )

    def get_inner_inputs(self, X: Batch, index: int) -> Batch:
        return _select_band(as_features(X), index)

    def _get_weighting(self) -> str:
        """Return the name in `weights`, or "custom" if it is an array."""
        return self.weights if isinstance(self.weights, str) else "custom"

    def _compute_recording_weights(self, item: Features) -> np.ndarray | None:
        """Return the weights from this recording's band levels, or None if the weights are fixed."""
        weighting = self._get_weighting()
        if weighting not in ("snr", "noise"):
            return None
        if item.frames.shape[1] == 1:
            return np.ones(1)
        if item.noise_level is None or item.speech_level is None:
            raise ValueError(
                f"weights={self.weights!r} needs each band's noise and speech level. Pass Features with "
                "noise_level and speech_level, or set weights='equal'."
            )
        if weighting == "snr":
            return snr_weights(item.speech_level, item.noise_level)
        return noise_weights(item.noise_level)

    def fit_shared(self, takes: Takes[_BandedRecording]) -> list[_BandedRecording]:
        n_bands = len(takes.items[0].bands)
        _check_band_count(takes.items, n_bands)
        with annotate_background_error():
            _check_band_count(takes.background, n_bands)
        weighting = self._get_weighting()
        self.weights_ = None
        if weighting in ("custom", "equal"):
            weights = self.weights if weighting == "custom" else np.ones(n_bands)
            self.weights_ = check_weights(weights, n_bands, "band")
        self.estimators_ = [clone_and_prepare(self._base_estimator_) for _ in range(n_bands)]
        bands = self.fit_members(takes.with_items(_get_bands(takes.items), _get_bands(takes.background)))
        trials = self.fit_mapping(bands, needs_trials=weighting == "search")
        if weighting == "search":
            self.weights_ = _search_weights(trials)
        encoded = zip(*(band.items for band in bands), strict=True)
        return self._attach_weights(encoded, takes.items)

    def encode(self, items: list[_BandedRecording], purpose: Purpose) -> list[_BandedRecording]:
        _check_band_count(items, len(self.estimators_))
        return self._attach_weights(super().encode(_get_bands(items), purpose), items)

    def _attach_weights(
        self, encoded: Iterable[tuple], extracted: list[_BandedRecording]
    ) -> list[_BandedRecording]:
        """Pair each recording's encoded bands with its scoring weights."""
        return [
            _BandedRecording(bands, item.weights if self.weights_ is None else self.weights_)
            for bands, item in zip(encoded, extracted, strict=True)
        ]

    def build(self, enrolments: list[Enrolment]) -> list[tuple]:
        return super().build(
            [enrollment._replace(items=_get_bands(enrollment.items)) for enrollment in enrolments]
        )

    def match(self, encoded: list[_BandedRecording], gallery: list) -> Scores:
        return self.compute_weighted_sum(_get_bands(encoded), gallery, _stack_weights(encoded))


def _select_band(features: list[Features], band: int) -> list[Features]:
    """Return a contiguous single-band copy of each recording."""
    return [Features(item.frames[:, band].copy()[:, None]) for item in features]


def _get_bands(items: list[_BandedRecording]) -> list[tuple]:
    return [item.bands for item in items]


def _stack_weights(encoded: list[_BandedRecording]) -> np.ndarray:
    return np.array([item.weights for item in encoded])


def _check_band_count(items: list[_BandedRecording], n_bands: int) -> None:
    for index, item in enumerate(items):
        if len(item.bands) != n_bands:
            raise UnusableRecording(f"it has {len(item.bands)} bands; expected {n_bands}", index=index)


def make_weight_grid(n_bands: int) -> np.ndarray:
    """Return every set of weights on a 0.05 grid that sums to 1: 1,771 sets for four bands."""
    n_slots = _GRID_STEPS + n_bands - 1
    if comb(n_slots, n_bands - 1) > _MAX_GRID_SIZE:
        raise ValueError(f"weights='search' supports up to 6 bands; got {n_bands}.")
    # Stars and bars: a band's weight is the number of steps between two dividers.
    dividers = np.array([(-1, *indices, n_slots) for indices in combinations(range(n_slots), n_bands - 1)])
    return (np.diff(dividers) - 1) / _GRID_STEPS


def _search_weights(trials: FusionTrials) -> np.ndarray:
    """Return the grid weights with the lowest EER. Ties are resolved toward uniform weights."""
    grid = make_weight_grid(len(trials.scores))
    squared_norms = (grid**2).sum(axis=1)
    grid = grid[np.argsort(squared_norms, kind="stable")]
    error_rates = [equal_error_rate(trials.is_target, weights @ trials.scores) for weights in grid]
    return grid[np.argmin(error_rates)]
