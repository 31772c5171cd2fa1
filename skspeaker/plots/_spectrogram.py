"""A spectrogram annotated with VAD segments, subband edges and fusion weights."""

from __future__ import annotations  # or `inspect.signature` fails on names that only mypy imports

import math
from typing import TYPE_CHECKING, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from skspeaker._typing import Batch
from skspeaker.audio import RecordingLike, decode_recordings
from skspeaker.base import flatten_pipeline, unwrap_frozen
from skspeaker.features import FrontEnd
from skspeaker.plots._axes import escape_label, get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_COLUMNS = 4000  # exceeds the horizontal resolution of a screen
_DYNAMIC_RANGE_DB = 80


class SpectrogramDisplay:
    """A recording's spectrogram, with its speech segments (VAD), its subbands and their fusion weights.

    Create one with `from_estimator`.

    Parameters
    ----------
    levels : ndarray of shape (n_frequencies, n_columns)
        In dB below the peak, from 0 Hz to half the sample rate.
    duration : float
        In seconds.
    sample_rate : int
    speech : ndarray of shape (n_segments, 2)
        The start and stop time of each speech segment, in seconds.
    band_edges : ndarray of shape (n_bands + 1,), optional
        In Hz. Adjacent bands overlap by half a filter; an inner edge is where they cross.
    weights : ndarray of shape (n_bands,), optional
    name : str, optional
        The title.

    Attributes
    ----------
    figure_ : matplotlib Figure
    ax_ : matplotlib Axes
    image_ : matplotlib QuadMesh
        For ``figure_.colorbar``.

    Examples
    --------
    >>> from skspeaker import SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(2, 1)
    >>> SpectrogramDisplay.from_estimator(SubbandMFCC(), X[0]).band_edges.shape
    (5,)
    """

    def __init__(
        self,
        *,
        levels: np.ndarray,
        duration: float,
        sample_rate: int,
        speech: np.ndarray,
        band_edges: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        name: str | None = None,
    ) -> None:
        self.levels = levels
        self.duration = duration
        self.sample_rate = sample_rate
        self.speech = speech
        self.band_edges = band_edges
        self.weights = weights
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        recording: RecordingLike,
        *,
        name: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Plot the spectrogram of one recording.

        Parameters
        ----------
        estimator : front end, Pipeline or fitted search
            `SubbandMFCC` or `LPCC`, or a Pipeline with one of them. Steps before it, such as `Degrade`,
            are applied. A Pipeline that ends in a fitted `MappedWeightedFusion` shows the weights too.
        recording : path, bytes, binary file, (samples, rate) pair, Recording or array
        name : str, optional
        ax : matplotlib Axes, optional
        """
        preceding_steps, front_end, following_steps = _split_at_front_end(estimator)
        sample_rate = front_end.effective_sample_rate
        transformed = _apply_transforms(preceding_steps, [recording])
        X = decode_recordings(transformed, sample_rate, front_end.max_duration, front_end.sample_rate)
        [(samples, _)] = X
        weights = None
        if following_steps and hasattr(following_steps[-1], "band_weights"):
            *transformers, fusion = following_steps
            [weights] = fusion.band_weights(_apply_transforms([front_end, *transformers], X))
        [speech] = clone(front_end).set_params(speech_only=True).transform(X)
        return cls(
            levels=_compute_spectrogram_db(samples, round(front_end.frame_length * sample_rate)),
            duration=len(samples) / sample_rate,
            sample_rate=sample_rate,
            speech=_find_speech_segments(speech.times, front_end.hop_length),
            band_edges=front_end.band_edges(),
            weights=weights,
            name=name,
        ).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or in a new figure. The frequency axis is on the mel scale."""
        ax = get_axes(ax, (8, 4))
        import librosa.display  # lazy: the import takes seconds, and verification does not need it

        nyquist = self.sample_rate / 2
        n_frequencies, n_columns = self.levels.shape
        self.image_ = librosa.display.specshow(
            self.levels,
            x_coords=np.linspace(0, self.duration, n_columns),
            y_coords=np.linspace(0, nyquist, n_frequencies),
            x_axis="s" if self.duration < 120 else "time",  # "time" shows minutes and hours
            y_axis="mel",
            vmin=-_DYNAMIC_RANGE_DB,
            vmax=0,
            ax=ax,
        )
        ax.set(xlim=(0, self.duration), ylim=(0, nyquist))

        vad_ax = ax.inset_axes((0, 1.035, 1, 0.05), sharex=ax)
        vad_ax.broken_barh([(start, stop - start) for start, stop in self.speech], (0, 1), color="C2")
        vad_ax.set(ylim=(0, 1), yticks=[0.5], yticklabels=["Speech"])
        vad_ax.tick_params(bottom=False, labelbottom=False, left=False)
        if self.name is not None:
            vad_ax.set_title(escape_label(self.name))
        if self.band_edges is not None:
            ax.hlines(self.band_edges, 0, self.duration, colors="white", linestyles="--", linewidths=1)
            if self.weights is not None:
                _draw_weights(ax, self.band_edges, self.weights)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _draw_weights(ax: Axes, edges: np.ndarray, weights: np.ndarray) -> None:
    weight_ax = ax.inset_axes((1.02, 0, 0.18, 1), sharey=ax)
    bars = weight_ax.barh(edges[:-1], weights, np.diff(edges), align="edge", edgecolor="white")
    weight_ax.bar_label(bars, fmt="%.2f", padding=3)
    weight_ax.set(xlim=(0, 1.7 * weights.max()), xticks=[], xlabel="Weight")
    weight_ax.tick_params(left=False, labelleft=False)
    weight_ax.spines[:].set_visible(False)


def _split_at_front_end(estimator: BaseEstimator) -> tuple[list, FrontEnd, list]:
    """Return the steps before the front end, the front end, and the steps after it."""
    model = unwrap_frozen(getattr(estimator, "best_estimator_", estimator))
    steps = [unwrap_frozen(step) for step in flatten_pipeline(model)]
    for index, step in enumerate(steps):
        if isinstance(step, FrontEnd):
            return steps[:index], step, steps[index + 1 :]
    raise TypeError(
        f"estimator must be SubbandMFCC, LPCC or a Pipeline with one of them as a step; got {estimator!r}."
    )


def _apply_transforms(steps: list[BaseEstimator], X: Batch) -> Batch:
    for step in steps:
        X = step.transform(X)
    return X


def _compute_spectrogram_db(samples: np.ndarray, frame_size: int) -> np.ndarray:
    """Return the spectrogram in dB relative to its peak, of shape (frame_size + 1, n_columns)."""
    import librosa

    hop_length = max(frame_size // 8, math.ceil(len(samples) / _MAX_COLUMNS))
    normalized = librosa.util.normalize(samples)  # amplitude_to_db has an absolute floor, `amin`
    spectra = librosa.stft(normalized, n_fft=2 * frame_size, win_length=frame_size, hop_length=hop_length)
    return librosa.amplitude_to_db(np.abs(spectra), ref=np.max, top_db=_DYNAMIC_RANGE_DB)


def _find_speech_segments(times: np.ndarray, hop_length: float) -> np.ndarray:
    """Return the start and stop time of each run of consecutive frames, of shape (n_segments, 2)."""
    gaps = np.flatnonzero(np.diff(times) > 1.5 * hop_length)
    runs = np.split(times, gaps + 1)
    return np.array([(run[0] - hop_length / 2, run[-1] + hop_length / 2) for run in runs])
