"""Detection of the distinct sound sources in multichannel audio, and of the best channel for each."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from skspeaker.audio._samples import compute_peak, convert_to_float32

_FRAME_SECONDS = 0.064  # long enough to resolve harmonics; frames overlap by half
_SPEECH_BAND = (150, 3800)
_N_CEPSTRAL_FFT = 256  # exceeds the number of bins in the speech band
_MIN_SPEECH_FRAMES = 6  # shorter events are transients
_MAX_LAG = 4  # maximum delay between channels, in frames
# A channel this far below the loudest active one is background sound.
_MAX_UNVOICED_ATTENUATION_DB = 30
_MAX_VOICED_ATTENUATION_DB = 60  # electrical buzz is harmonic too
_MIN_VOICED_HARMONICITY = 0.15  # of a frame; noise seldom reaches it
_MIN_VOICED_FRACTION = 0.2  # of a channel's active frames
_SILENT_DB = -10_000  # marks digital silence; below the level of any nonzero float
_MAX_LEVEL_IMBALANCE_DB = 12
_MIN_HARMONIC_CORRELATION = 0.18


def find_source_channels(blocks: Iterable[np.ndarray], rate: float) -> list[int]:
    """Return the index of the channel with the most energy for each distinct source, in ascending order.

    `blocks` have shape (n_channels, n_samples). Two microphones on one speaker differ in gain, delay,
    polarity, noise and reverberation, but have correlated level envelopes and harmonics. If either is
    uncorrelated, the channels contain different sources. Without speech, it returns the loudest channel.
    """
    levels_by_block, harmonicity_by_block, cross_products_by_block = zip(
        *(_analyze_block(block, rate) for block in blocks), strict=True
    )
    levels = np.concatenate(levels_by_block, axis=1)
    cross_products = np.sum(cross_products_by_block, axis=0)
    is_active = _compute_activity_mask(levels)
    has_speech = _compute_speech_mask(levels, is_active, np.concatenate(harmonicity_by_block, axis=1))
    log_energies = np.logaddexp.reduce(levels * (np.log(10) / 10), axis=1)

    def is_different_source(channel: int, other: int) -> bool:
        imbalance = _compute_level_excess(levels, is_active, channel, other) + _compute_level_excess(
            levels, is_active, other, channel
        )
        return imbalance > _MAX_LEVEL_IMBALANCE_DB or _has_different_harmonics(cross_products, channel, other)

    selected: list[int] = []
    for channel in np.argsort(-log_energies, kind="stable").tolist():
        if has_speech[channel] and all(is_different_source(channel, other) for other in selected):
            selected.append(channel)
    return sorted(selected) or [int(log_energies.argmax())]


def _compute_speech_mask(levels: np.ndarray, is_active: np.ndarray, harmonicity: np.ndarray) -> np.ndarray:
    """Return a mask of the channels that may contain speech. Each input has shape (n_channels, n_frames)."""
    n_active = is_active.sum(axis=1)
    has_activity = n_active >= _MIN_SPEECH_FRAMES
    sustained_levels = _compute_sustained_levels(levels)
    attenuations = sustained_levels.max(where=has_activity, initial=_SILENT_DB) - sustained_levels
    n_voiced = (is_active & (harmonicity > _MIN_VOICED_HARMONICITY)).sum(axis=1)
    is_voiced = n_voiced >= np.maximum(_MIN_SPEECH_FRAMES, _MIN_VOICED_FRACTION * n_active)
    max_attenuations = np.where(is_voiced, _MAX_VOICED_ATTENUATION_DB, _MAX_UNVOICED_ATTENUATION_DB)
    return has_activity & (attenuations < max_attenuations)


def _has_different_harmonics(cross_products: np.ndarray, channel: int, other: int) -> bool:
    """Return whether the harmonic cross-correlation is below the threshold at every lag, of either sign."""
    max_product = max(cross_products[:, channel, other].max(), cross_products[:, other, channel].max())
    energies = cross_products[0].diagonal()
    return max_product < _MIN_HARMONIC_CORRELATION * np.sqrt(energies[channel] * energies[other])


def _analyze_block(block: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each frame's level in dB and harmonicity, and the harmonic cross products of the channels.

    The shapes are (n_channels, n_frames) twice, and (n_lags, n_channels, n_channels).
    """
    if block.dtype.kind != "f":
        block = convert_to_float32(block)
    # Dividing by a power of two is exact, and keeps the squares within float32.
    exponent = int(np.frexp(compute_peak(block))[1])
    spectra = _compute_spectrogram(convert_to_float32(np.ldexp(block, -exponent)), rate)
    power = np.einsum("cfb,cfb->cf", spectra, spectra)
    with np.errstate(divide="ignore"):
        levels = np.maximum(10 * np.log10(power) + 20 * np.log10(2) * exponent, _SILENT_DB)

    # Spectral ripple represents the harmonics. Mean subtraction removes hum and the microphone response.
    compressed = np.sqrt(np.sqrt(spectra))
    ripple = 2 * compressed[..., 3:-3] - compressed[..., :-6] - compressed[..., 6:]
    ripple -= ripple.mean(axis=1, keepdims=True)
    # Harmonicity is the fraction of the ripple's power at its strongest period, which is the pitch.
    cepstral_power = np.square(np.abs(fft.rfft(ripple, _N_CEPSTRAL_FFT)))
    harmonicity = cepstral_power.max(axis=2) / cepstral_power.sum(axis=2).clip(min=1e-30)
    ripple[:, ~_compute_activity_mask(levels).any(axis=0)] = 0
    n_channels, n_frames, _ = ripple.shape
    cross_products = np.zeros((_MAX_LAG + 1, n_channels, n_channels))
    for lag in range(min(_MAX_LAG + 1, n_frames)):
        lagged, leading = ripple[:, lag:], ripple[:, : n_frames - lag]
        cross_products[lag] = lagged.reshape(n_channels, -1) @ leading.reshape(n_channels, -1).T
    return levels, harmonicity, cross_products


def _compute_spectrogram(block: np.ndarray, rate: float) -> np.ndarray:
    """Return the magnitude spectrogram of the speech band, of shape (n_channels, n_frames, n_bins)."""
    n_fft = fft.next_fast_len(round(_FRAME_SECONDS * rate), real=True)
    if block.shape[1] < n_fft:
        block = np.pad(block, [(0, 0), (0, n_fft - block.shape[1])], mode="edge")
    frames = sliding_window_view(np.ascontiguousarray(block), n_fft, axis=1)[:, :: n_fft // 2]
    low, high = (round(frequency * n_fft / rate) for frequency in _SPEECH_BAND)
    return np.abs(fft.rfft(frames * np.hanning(n_fft).astype(np.float32))[..., low:high])


def _compute_sustained_levels(levels: np.ndarray) -> np.ndarray:
    """Return the highest level that each channel reaches in at least `_MIN_SPEECH_FRAMES` frames."""
    return np.sort(levels, axis=1)[:, -min(_MIN_SPEECH_FRAMES, levels.shape[1])]


def _compute_activity_mask(levels: np.ndarray) -> np.ndarray:
    """Return a mask of the frames 6 dB above the noise floor and within 20 dB of the sustained level."""
    nonsilent_levels = np.sort(levels[:, levels.max(axis=0) > _SILENT_DB], axis=1)
    if nonsilent_levels.size == 0:
        return np.zeros(levels.shape, dtype=bool)
    noise_floor = nonsilent_levels[:, nonsilent_levels.shape[1] // 10]
    return levels > np.maximum(noise_floor + 6, _compute_sustained_levels(levels) - 20)[:, np.newaxis]


def _compute_level_excess(levels: np.ndarray, is_active: np.ndarray, channel: int, other: int) -> float:
    """Return a high quantile of the level of `channel` minus the local maximum of `other`, in dB."""
    padded = np.pad(levels[other], _MAX_LAG + 1, mode="edge")
    local_max = sliding_window_view(padded, 2 * _MAX_LAG + 3).max(axis=1)
    excesses = np.sort((levels[channel] - local_max)[is_active[channel]])
    rank = max(_MIN_SPEECH_FRAMES, len(excesses) // 20)  # ignores transients on one channel
    return excesses[-rank]
