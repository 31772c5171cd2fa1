"""The base class of the cepstral front ends: VAD, deltas and normalization."""

from abc import ABCMeta, abstractmethod
from collections.abc import Hashable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from skspeaker._typing import Waveform
from skspeaker.audio import (
    DEFAULT_SAMPLE_RATE,
    RecordingLike,
    Recordings,
    annotate_recording_error,
    as_recordings,
    get_conforming_samples,
    iter_sources,
)
from skspeaker.base import ListOutputMixin, StatelessTransformer
from skspeaker.features._cepstra import (
    MIN_DURATION,
    CepstralConfig,
    FeatureLayout,
    check_status,
    compute_cepstral_features,
    compute_sliding_ranks,
)
from skspeaker.features._container import Features
from skspeaker.features._energy_vad import make_vad_bands
from skspeaker.features._spectra import SpectrumConfig
from skspeaker.utils import check_count, check_option, check_range, map_items

_WARP_WINDOW = 3.0  # seconds


class FilterDesign(NamedTuple):
    """The filters and the cepstral transform of a front end."""

    weights: np.ndarray  #: applied to the power spectrum, of shape (n_sums, n_fft // 2 + 1)
    n_bands: int
    n_cepstra: int
    #: Maps a band's log filter energies to its log energy and cepstra. None selects linear prediction.
    transform: np.ndarray | None


class FrontEnd(ListOutputMixin, StatelessTransformer, metaclass=ABCMeta):
    """A stateless transformer from recordings to `Features`."""

    sample_rate: int | None
    frame_length: float
    hop_length: float
    preemphasis: float
    deltas: int
    delta_deltas: int
    energy: bool
    c0: bool
    normalization: str | float | None
    speech_only: bool
    max_duration: float
    n_jobs: int | None

    @property
    def effective_sample_rate(self) -> int:
        """The rate in Hz to which recordings are resampled."""
        return DEFAULT_SAMPLE_RATE if self.sample_rate is None else self.sample_rate

    @abstractmethod
    def _design_filters(self, frame_size: int) -> FilterDesign:
        """Validate the subclass's parameters, and design its filters."""

    def fit(self, X: Recordings | None = None, y: ArrayLike | None = None) -> Self:
        """Validate the parameters. The transformer is stateless, so `X` and `y` are ignored."""
        self._get_config()
        return self

    def transform(self, X: Recordings) -> list[Features]:
        """Compute the features of each recording.

        Parameters
        ----------
        X : list of length n_recordings
            Paths, bytes, binary files, ``(samples, rate)`` pairs, `Recording` objects, or mono
            arrays if `sample_rate` is set.

        Returns
        -------
        features : list of Features
        """
        transform_block = partial(self._transform_block, self._get_config())
        return map_items(transform_block, as_recordings(X), self.n_jobs, probe_files=False)

    def transform_speech(self, speech: Sequence[Waveform]) -> list[Features]:
        """Transform the output of `apply_vad`, without the stationarity check, which relies on pauses."""
        return self._transform_block(self._get_config()._replace(reject_stationary=False), speech)

    def band_edges(self) -> np.ndarray | None:
        """Return the edges of the bands in Hz, or None if the front end has no filter bank."""
        return None

    def _get_config(self) -> CepstralConfig:
        params = {name: getattr(self, name) for name in _get_parameter_names(type(self))}
        return self._get_cached_config(**params)

    @classmethod
    @lru_cache(maxsize=32, typed=True)
    def _get_cached_config(cls, **params: Hashable) -> CepstralConfig:
        """Cache the configuration, because filter design takes longer than transforming a short clip."""
        return cls(**params)._build_config()

    def _build_config(self) -> CepstralConfig:
        self._check_parameters()
        sample_rate = self.effective_sample_rate
        frame_size, hop_size = round(self.frame_length * sample_rate), round(self.hop_length * sample_rate)
        design = self._design_filters(frame_size)
        frequencies = np.linspace(0, sample_rate / 2, design.weights.shape[1])
        weights = np.vstack([design.weights, make_vad_bands(frequencies)])
        spectrum_config = SpectrumConfig.from_weights(frame_size, hop_size, float(self.preemphasis), weights)
        layout = FeatureLayout.from_options(
            design.n_bands,
            design.n_cepstra,
            c0=self.c0,
            energy=self.energy,
            deltas=self.deltas,
            delta_deltas=self.delta_deltas,
            mean_fraction=self._get_mean_fraction(),
        )
        return CepstralConfig(
            spectrum_config=tuple(spectrum_config),
            layout=tuple(layout),
            transform=None
            if design.transform is None
            else np.ascontiguousarray(design.transform, np.float32),
            n_sums=len(design.weights),
            n_lp_cepstra=int(design.n_cepstra) if design.transform is None else None,
            sample_rate=int(sample_rate),
            speech_only=bool(self.speech_only),
        )

    def _check_parameters(self) -> None:
        check_count(self.effective_sample_rate, "sample_rate", 2000)
        check_range(self.frame_length, "frame_length (in seconds)", 8 / self.effective_sample_rate, 1)
        check_range(self.hop_length, "hop_length (in seconds)", 1 / self.effective_sample_rate, 1)
        check_range(self.preemphasis, "preemphasis", 0, 1)
        check_count(self.deltas, "deltas", 0)
        check_count(self.delta_deltas, "delta_deltas", 0)
        if isinstance(self.normalization, float):
            check_range(self.normalization, "normalization", 0, 1)
        else:
            check_option(self.normalization, "normalization", ["mean", "variance", "warp", None])

    def _get_mean_fraction(self) -> float:
        if isinstance(self.normalization, float):
            return self.normalization
        return 0.0 if self.normalization is None else 1.0

    def _transform_block(self, config: CepstralConfig, X: Sequence[RecordingLike]) -> list[Features]:
        features = []
        for index, source in enumerate(X):
            with annotate_recording_error(index, source):
                features.append(self._transform_recording(config, source))
        return features

    def _transform_recording(self, config: CepstralConfig, source: RecordingLike) -> Features:
        # The kernel detects an extreme gain or a NaN, so conforming samples need no validation pass.
        samples = get_conforming_samples(source, config.sample_rate, self.max_duration, self.sample_rate)
        result = None if samples is None else compute_cepstral_features(samples, config)
        if result is None or result.status:
            (samples,) = iter_sources(source, config.sample_rate, self.max_duration, self.sample_rate)
            result = compute_cepstral_features(samples, config)
            check_status(result.status, result.duration, max(MIN_DURATION, self.frame_length))
        frames = result.frames
        if self.normalization == "variance":
            frames /= np.maximum(frames.std(axis=0), 1e-3)
        elif self.normalization == "warp":
            frames = ndtri(compute_sliding_ranks(frames, round(_WARP_WINDOW / self.hop_length)))
        return Features(frames, result.noise_level, result.speech_level, result.times)


@lru_cache
def _get_parameter_names(cls: type[FrontEnd]) -> list[str]:
    """Cache the names, because `get_params` inspects the signature on every call."""
    return list(cls().get_params())


def compute_fft_size(n_samples: int) -> int:
    """Return the smallest power of two that is at least `n_samples`."""
    return 1 << (n_samples - 1).bit_length()
