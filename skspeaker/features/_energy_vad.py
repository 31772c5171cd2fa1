"""The energy-based voice activity detection (VAD) of the cepstral front ends."""

import numpy as np

from skspeaker._jit import kernel

# A frame's level is the mean of these bands' levels in dB, which is robust to narrowband noise.
_BAND_EDGES = np.array([200, 700, 1400, 2400, 3800, 8000])
_DB_PER_LOG_POWER = 10 / np.log(10)
_NOISE_QUANTILE = 0.1  # the frames below this quantile estimate the noise level
# threshold = min(noise + _THRESHOLD_FRACTION * (peak - noise), peak - _MIN_DYNAMIC_RANGE)
_THRESHOLD_FRACTION = 0.25
_MIN_DYNAMIC_RANGE = 12.0  # dB; in a tightly trimmed clip, even the lowest-energy frames are speech
_HANGOVER = 0.05  # seconds retained on each side of speech, for weak consonants and decays
_SMOOTHING_WINDOW = 0.06  # seconds
_LEAKAGE = 35.0  # dB; a band this far below the strongest may contain only spectral leakage
# The minimum level range of speech in dB, by duration in seconds. Stationary noise stays below it.
_DURATIONS, _MIN_LEVEL_RANGES = (0.1, 0.3, 1.0, 5.0), (2.0, 6.5, 9.0, 10.5)


def make_vad_bands(frequencies: np.ndarray) -> np.ndarray:
    """Return a mask of the FFT bins in each VAD band, of shape (n_bands, n_bins)."""
    bands = (frequencies >= _BAND_EDGES[:-1, None]) & (frequencies < _BAND_EDGES[1:, None])
    return bands[bands.any(axis=1)]


@kernel
def is_stationary(log_energies: np.ndarray, n_frames: int, frame_rate: float) -> bool:
    """Return whether every band's smoothed level varies less than speech does. Rows are bands."""
    width = max(1, min(round(_SMOOTHING_WINDOW * frame_rate), n_frames // 3))
    max_levels, min_levels, peak_level = np.empty(len(log_energies)), np.empty(len(log_energies)), -1e30
    for band in range(len(log_energies)):
        band_energies = log_energies[band]
        window_sum, high, low = 0.0, -1e30, 1e30
        for t in range(width - 1):
            window_sum += band_energies[t]
        shifted = band_energies[width - 1 :]
        for t in range(n_frames - width + 1):
            window_sum += shifted[t]
            high, low = max(high, window_sum), min(low, window_sum)
            window_sum -= band_energies[t]
        max_levels[band], min_levels[band] = high * _DB_PER_LOG_POWER / width, low * _DB_PER_LOG_POWER / width
        peak_level = max(peak_level, max_levels[band])
    min_range = _MIN_LEVEL_RANGES[0]  # interpolated linearly over _DURATIONS
    for i in range(1, len(_DURATIONS)):
        fraction = (n_frames / frame_rate - _DURATIONS[i - 1]) / (_DURATIONS[i] - _DURATIONS[i - 1])
        min_range += min(max(fraction, 0), 1) * (_MIN_LEVEL_RANGES[i] - _MIN_LEVEL_RANGES[i - 1])
    for band in range(len(log_energies)):
        if max_levels[band] > peak_level - _LEAKAGE and max_levels[band] - min_levels[band] >= min_range:
            return False
    return True


@kernel
def find_speech_frames(
    log_energies: np.ndarray, n_frames: int, frame_rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the speech frames and of the noise (lowest-energy) frames."""
    level = np.zeros(n_frames, np.float32)
    for band in range(len(log_energies)):
        for t in range(n_frames):
            level[t] += log_energies[band, t] * np.float32(_DB_PER_LOG_POWER / len(log_energies))
    min_level = peak_level = level[0]
    for value in level:  # `min` and `max` of an array take a second to compile
        min_level, peak_level = min(min_level, value), max(peak_level, value)
    max_noise_level = _bisect_order_statistic(
        level, max(1, int(_NOISE_QUANTILE * n_frames)), min_level, peak_level
    )
    noise_indices, speech_indices = np.empty(n_frames, np.uint32), np.empty(n_frames, np.uint32)
    n_noise, noise_sum = 0, 0.0
    for t in range(n_frames):
        if level[t] <= max_noise_level:
            noise_indices[n_noise] = t
            n_noise += 1
            noise_sum += level[t]
    noise_level = noise_sum / n_noise
    threshold = min(
        noise_level + _THRESHOLD_FRACTION * (peak_level - noise_level), peak_level - _MIN_DYNAMIC_RANGE
    )

    hangover = round(_HANGOVER * frame_rate)
    n_speech = next_index = 0
    for t in range(n_frames):
        if level[t] >= threshold:
            for index in range(max(t - hangover, next_index), min(t + hangover + 1, n_frames)):
                speech_indices[n_speech] = index
                n_speech += 1
                next_index = index + 1
    return speech_indices[:n_speech], noise_indices[:n_noise]


@kernel
def _bisect_order_statistic(values: np.ndarray, rank: int, low: np.float32, high: np.float32) -> np.float32:
    """Return an upper bound of the `rank` smallest values, by bisection of [`low`, `high`]."""
    for _ in range(20):
        middle, count = np.float32(0.5) * (low + high), np.float32(0)
        for i in range(len(values)):
            count += np.float32(values[i] <= middle)
        low, high = (low, middle) if count >= rank else (middle, high)
    return high
