"""Cepstral feature extraction as one kernel, which releases the GIL for a whole recording.

Intermediate arrays have one column per frame. `assemble_frames` transposes them.
"""

from typing import NamedTuple

import numpy as np

from skspeaker._jit import kernel
from skspeaker._simd import LANES, allocate_aligned, load, log, matmul, store
from skspeaker.audio import Reason, UnusableRecording
from skspeaker.features._energy_vad import find_speech_frames, is_stationary
from skspeaker.features._spectra import SpectrumConfig, compute_spectral_sums, measure_signal

MIN_DURATION = 0.1  # seconds
OK, SILENT, TOO_SHORT, STATIONARY = range(4)


class CepstralConfig(NamedTuple):
    """The arguments of `compute_cepstral_features`. numba dispatches plain tuples faster than named ones."""

    spectrum_config: tuple  #: the fields of a `SpectrumConfig`, whose last sums are the VAD bands
    layout: tuple  #: the fields of a `FeatureLayout`
    transform: np.ndarray | None  #: maps a band's log filter energies to its log energy and cepstra
    n_sums: int  #: the number of spectral sums, excluding the VAD bands
    n_lp_cepstra: int | None  #: the number of LP cepstra, if `transform` is None
    sample_rate: int
    speech_only: bool
    reject_stationary: bool = True


class CepstralResult(NamedTuple):
    """The result of `compute_cepstral_features`. The arrays are empty unless `status` is `OK`."""

    status: int
    duration: float  #: in seconds, excluding leading and trailing digital silence
    frames: np.ndarray
    noise_level: np.ndarray
    speech_level: np.ndarray
    times: np.ndarray


def check_status(status: int, duration: float, min_duration: float = MIN_DURATION) -> None:
    """Raise `UnusableRecording` unless `status` is `OK`. Durations are in seconds."""
    if status == SILENT:
        raise UnusableRecording("it is silent", code=Reason.NO_SPEECH)
    if status == TOO_SHORT:
        raise UnusableRecording(
            f"it is too short: {duration:.3g} s of signal; expected at least {min_duration:g} s",
            code=Reason.TOO_LITTLE_SPEECH,
        )
    if status == STATIONARY:
        raise UnusableRecording(
            "it has no speech, only a stationary signal such as hum or noise", code=Reason.NO_SPEECH
        )


@kernel
def is_silent(mean: float, std: float) -> bool:
    """Return whether the signal is constant up to rounding error, or is not finite."""
    return not max(1e-6 * abs(mean), 1e-15) < std < 1e15


def compute_cepstral_features(samples: np.ndarray, config: CepstralConfig) -> CepstralResult:
    """Run the energy VAD on mono float32 samples, and compute their cepstral features."""
    return CepstralResult(*_compute_cepstral_features(samples, *config))


@kernel
def _compute_cepstral_features(
    samples: np.ndarray,
    spectrum_fields: tuple,
    layout_fields: tuple,
    transform: np.ndarray | None,
    n_sums: int,
    n_lp_cepstra: int | None,
    sample_rate: int,
    speech_only: bool,
    reject_stationary: bool,
) -> tuple[int, float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    spectrum_config, layout = SpectrumConfig(*spectrum_fields), FeatureLayout(*layout_fields)
    frame_size = len(spectrum_config.window)
    frame_rate = sample_rate / spectrum_config.hop_length
    empty, empty_frames = np.empty(0), np.empty((0, 0, 0), np.float32)

    start, stop, mean, std = measure_signal(samples)
    duration = (stop - start) / sample_rate
    if is_silent(mean, std):
        return SILENT, duration, empty_frames, empty, empty, empty
    if stop - start < frame_size or duration < MIN_DURATION:
        return TOO_SHORT, duration, empty_frames, empty, empty, empty

    sums, n_frames = compute_spectral_sums(samples[start:stop], mean, std, spectrum_fields)
    feature_sums, vad_log_energies = sums[:n_sums], apply_log(sums[n_sums:])
    if reject_stationary and is_stationary(vad_log_energies, n_frames, frame_rate):
        return STATIONARY, duration, empty_frames, empty, empty, empty
    speech_indices, noise_indices = find_speech_frames(vad_log_energies, n_frames, frame_rate)

    # numba prunes a branch on an argument that is None, which saves seconds of compilation.
    if transform is not None:
        cepstra = compute_mel_cepstra(feature_sums, transform)
    if n_lp_cepstra is not None:
        cepstra = compute_lp_cepstra(feature_sums, n_lp_cepstra)
    frame_indices = speech_indices if speech_only else np.arange(n_frames).astype(np.uint32)
    frames = assemble_frames(cepstra, n_frames, frame_indices, layout)
    noise_level = compute_band_levels(cepstra, layout.n_bands, noise_indices)
    speech_level = compute_band_levels(cepstra, layout.n_bands, speech_indices)
    times = (start + frame_size / 2 + frame_indices * float(spectrum_config.hop_length)) / sample_rate
    return OK, duration, frames, noise_level, speech_level, times


class FeatureLayout(NamedTuple):
    """The source coefficient, delta order and mean normalization of each feature in a band."""

    n_bands: int
    coefficient_indices: np.ndarray  #: 0 for the band's log energy, and i for its cepstrum ci
    delta_orders: np.ndarray  #: 0 for the value, 1 for its delta, 2 for its delta-delta
    mean_fractions: np.ndarray  #: the fraction of the feature's mean that is subtracted

    @classmethod
    def from_options(
        cls,
        n_bands: int,
        n_cepstra: int,
        c0: bool,
        energy: bool,
        deltas: int,
        delta_deltas: int,
        mean_fraction: float,
    ) -> FeatureLayout:
        """Order the features as in eq. 3 of Choi, Lee and Seo (2007), followed by delta-deltas and c0."""
        cepstra = list(range(1, n_cepstra + 1))

        def select_cepstra(count: int) -> list[int]:
            return cepstra if count is True else cepstra[:count]

        log_energy = [0]
        parts = [
            (cepstra, 0),
            (log_energy if energy else [], 1),
            (select_cepstra(deltas), 1),
            (log_energy if energy and delta_deltas else [], 2),
            (select_cepstra(delta_deltas), 2),
            (log_energy if c0 else [], 0),
        ]
        coefficient_indices = np.array([index for part, _ in parts for index in part])
        delta_orders = np.array([order for part, order in parts for _ in part])
        # Deltas are not mean-normalized, and the log energy always is.
        mean_fractions = np.select([delta_orders > 0, coefficient_indices == 0], [0.0, 1.0], mean_fraction)
        return cls(n_bands, coefficient_indices, delta_orders, mean_fractions)


@kernel
def apply_log(sums: np.ndarray) -> np.ndarray:
    """Take the logarithm in place. The rows must be padded to a multiple of `LANES`."""
    for i in range(0, sums.size, LANES):
        store(sums, i, log(load(sums, i)))
    return sums


@kernel
def compute_mel_cepstra(energies: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Apply `transform` to the log energies of each band."""
    n_out, n_in = transform.shape
    n_bands = len(energies) // n_in
    cepstra, log_energies = allocate_aligned(n_bands * n_out, energies.shape[1]), apply_log(energies)
    for band in range(n_bands):
        matmul(transform, log_energies[band * n_in :], cepstra[band * n_out :])
    return cepstra


@kernel
def compute_lp_cepstra(autocorrelations: np.ndarray, n_cepstra: int) -> np.ndarray:
    """Return the log prediction error and the LP cepstra of each frame."""
    result = allocate_aligned(n_cepstra + 1, autocorrelations.shape[1])
    for start in range(0, result.shape[1], 256):
        cepstra = _run_levinson_durbin(autocorrelations[:, start : start + 256].astype(np.float64), n_cepstra)
        for m in range(len(cepstra)):  # an assignment to a slice would take seconds to compile
            for t in range(cepstra.shape[1]):
                result[m, start + t] = cepstra[m, t]
    return result


@kernel
def _run_levinson_durbin(lags: np.ndarray, n_cepstra: int) -> np.ndarray:
    """Run the Levinson-Durbin and cepstral recursions on `lags` of shape (order + 1, n_frames)."""
    order, n_frames = len(lags) - 1, lags.shape[1]
    predictor = np.zeros((max(order, n_cepstra) + 1, n_frames))
    error = lags[0] * (1 + 1e-6)  # regularizes the equations of a pure tone against float32 rounding
    for m in range(1, order + 1):
        reflection = predictor[m]
        for t in range(n_frames):
            reflection[t] = lags[m, t]
        for k in range(1, m):
            for t in range(n_frames):
                reflection[t] -= predictor[k, t] * lags[m - k, t]
        for t in range(n_frames):
            reflection[t] = min(max(reflection[t] / error[t], -0.9999), 0.9999)
            error[t] *= 1 - reflection[t] ** 2
        for k in range(1, m // 2 + 1):
            for t in range(n_frames):
                low, high = predictor[k, t], predictor[m - k, t]
                predictor[k, t], predictor[m - k, t] = low - reflection[t] * high, high - reflection[t] * low

    cepstra = predictor[: n_cepstra + 1].copy()
    for t in range(n_frames):
        cepstra[0, t] = np.log(error[t])
    for m in range(2, n_cepstra + 1):
        for k in range(1, m):
            for t in range(n_frames):
                cepstra[m, t] += k / m * cepstra[k, t] * predictor[m - k, t]
    return cepstra


@kernel
def assemble_frames(
    cepstra: np.ndarray, n_frames: int, frame_indices: np.ndarray, layout: FeatureLayout
) -> np.ndarray:
    """Return the selected frames with their deltas, of shape (len(frame_indices), n_bands, n_coeffs)."""
    n_bands, coefficient_indices, delta_orders, mean_fractions = layout
    frames = np.empty((len(frame_indices), n_bands, len(coefficient_indices)), np.float32)
    values, padded = np.empty(n_frames, np.float32), np.empty(n_frames + 4, np.float32)
    for band in range(n_bands):
        for j in range(len(coefficient_indices)):
            coefficient = cepstra[band * len(cepstra) // n_bands + coefficient_indices[j]]
            for t in range(n_frames):
                values[t] = coefficient[t]
            # Deltas are a five-frame regression over all frames, selected or not, with edge padding.
            for _ in range(delta_orders[j]):
                padded[0] = padded[1] = values[0]
                padded[-1] = padded[-2] = values[-1]
                for t in range(n_frames):
                    padded[t + 2] = values[t]
                for t in range(n_frames):
                    values[t] = np.float32(0.1) * (
                        padded[t + 3] - padded[t + 1] + np.float32(2) * (padded[t + 4] - padded[t])
                    )
            offset = np.float32(
                mean_fractions[j] * _compute_mean(values, frame_indices) if mean_fractions[j] else 0
            )
            for i in range(len(frame_indices)):
                frames[i, band, j] = values[frame_indices[i]] - offset
    return frames


@kernel
def compute_band_levels(cepstra: np.ndarray, n_bands: int, frame_indices: np.ndarray) -> np.ndarray:
    """Return each band's mean log energy over `frame_indices`, in dB."""
    result = np.empty(n_bands)
    for band in range(n_bands):
        result[band] = 10 / np.log(10) * _compute_mean(cepstra[band * len(cepstra) // n_bands], frame_indices)
    return result


@kernel
def _compute_mean(values: np.ndarray, frame_indices: np.ndarray) -> float:
    total = 0.0
    for i in range(len(frame_indices)):
        total += values[frame_indices[i]]
    return total / len(frame_indices)


@kernel
def compute_sliding_ranks(frames: np.ndarray, window: int) -> np.ndarray:
    """Return each value's quantile within a sliding `window` of frames, for feature warping."""
    flat = frames.reshape(len(frames), -1)
    window = min(window, len(flat))
    ranks = np.zeros(flat.shape, np.float32)
    for t in range(len(flat)):
        start = min(max(t - window // 2, 0), len(flat) - window)
        for neighbor_index in range(start, start + window):
            for i in range(flat.shape[1]):
                value, neighbor = flat[t, i], flat[neighbor_index, i]
                ranks[t, i] += np.float32(neighbor < value) + np.float32(neighbor <= value)  # a tie is half
    return (ranks / np.float32(2 * window)).reshape(frames.shape)
