"""Sample validation and conversion, common to arrays and decoded files."""

import math
from typing import NamedTuple

import numpy as np

from skspeaker.audio._reason import Reason
from skspeaker.audio._recording import Recording, UnusableRecording

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 2_000, 768_000
MAX_CHANNELS = 64
# Long recordings are processed in blocks of about this many samples, summed over channels.
BLOCK_SIZE = 2**21


class SampleBlock(NamedTuple):
    """Consecutive samples of a decoded file."""

    samples: np.ndarray  #: finite float32, of shape (n_channels, n_samples)
    rate: int


def check_audio_format(rate: float, n_channels: int, channel: int | None) -> None:
    """Raise if `rate` or `n_channels` is unsupported, or `channel` is out of range."""
    if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
        raise UnusableRecording(
            f"the sample rate is {rate} Hz; expected {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
        )
    if n_channels > MAX_CHANNELS:
        raise UnusableRecording(f"the audio has {n_channels} channels; expected at most {MAX_CHANNELS}")
    if channel is not None and channel >= n_channels:
        raise UnusableRecording(f"channel={channel} is out of range; expected 0 to {n_channels - 1}")


def check_duration(seconds: float, max_duration: float) -> None:
    if seconds > max_duration:
        raise UnusableRecording(
            f"the duration exceeds max_duration={max_duration:g} s; "
            "increase max_duration, or select a segment with Recording(source, start=, stop=)",
            code=Reason.TOO_LONG,
        )


def get_sample_range(recording: Recording, rate: float) -> tuple[int, int]:
    """Return the half-open range of sample indices that `recording` specifies."""
    stop = 2**62 if recording.stop is None else round(recording.stop * rate)
    return round((recording.start or 0) * rate), stop


def compute_peak(samples: np.ndarray) -> float:
    """Return the maximum absolute value of float samples. Raise if any is not finite."""
    magnitude = max(samples.max(), -samples.min())
    if not magnitude < math.inf:
        raise UnusableRecording("some samples are not finite (NaN or infinity)")
    return magnitude


def convert_to_float32(samples: np.ndarray) -> np.ndarray:
    """Convert to float32. Integers are scaled to [-1, 1]; floats are not scaled."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    full_scale = 2 ** (8 * samples.itemsize - 1)
    if samples.dtype.kind == "u":
        samples = (samples - full_scale).view(f"i{samples.itemsize}")  # exact, by wraparound
    scaled = samples.astype(np.float32)
    scaled *= 1 / full_scale
    return scaled


def rescale_extreme_gain(samples: np.ndarray) -> np.ndarray:
    """Return finite float32 samples, rescaled only if their power would not fit in float32."""
    if samples.dtype.kind != "f":
        samples = convert_to_float32(samples)
    if samples.dtype == np.float32 and 1e-15 < np.vdot(samples, samples) < 1e15:
        return samples
    exponent = int(np.frexp(compute_peak(samples))[1])
    return convert_to_float32(samples if abs(exponent) <= 32 else np.ldexp(samples, -exponent))
