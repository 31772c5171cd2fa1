"""Speed and pitch perturbation with librosa's phase vocoder."""

import numpy as np

from skspeaker.utils import check_range

#: A constant, or the (low, high) bounds of a uniform distribution.
type ValueOrRange = float | tuple[float, float]

_FRAME_SECONDS = 0.032  # librosa's default frame suits music, and would smear syllables together


def change_speed(samples: np.ndarray, sample_rate: int, factor: float) -> np.ndarray:
    """Time-stretch `samples` to `factor` times the tempo, preserving the pitch."""
    import librosa  # lazy: the import takes seconds

    padded, n_fft = _prepare_vocoder_input(samples, sample_rate)
    stretched = librosa.effects.time_stretch(padded, rate=factor, n_fft=n_fft)
    return stretched[: max(round(len(samples) / factor), 1)].astype(np.float32)


def change_pitch(samples: np.ndarray, sample_rate: int, semitones: float) -> np.ndarray:
    """Shift the pitch and the formants by `semitones`, preserving the duration."""
    import librosa

    padded, n_fft = _prepare_vocoder_input(samples, sample_rate)
    shifted = librosa.effects.pitch_shift(padded, sr=sample_rate, n_steps=semitones, n_fft=n_fft)
    return shifted[: len(samples)].astype(np.float32)


def _prepare_vocoder_input(samples: np.ndarray, sample_rate: int) -> tuple[np.ndarray, int]:
    """Return `samples` as float64, padded to at least one frame, and the frame size."""
    n_fft = 4 * max(round(_FRAME_SECONDS * sample_rate / 4), 1)
    padded = np.pad(samples, (0, max(n_fft - len(samples), 0)))
    # The vocoder accumulates phase over the whole recording; float32 loses precision within seconds.
    return padded.astype(float), n_fft


def sample_parameter(value: ValueOrRange, rng: np.random.Generator) -> float:
    """Return `value` if it is a number, or a uniform sample if it is a range."""
    return rng.uniform(*np.broadcast_to(value, 2))


def check_value_or_range(value: ValueOrRange, name: str, minimum: float, maximum: float) -> None:
    """Raise a ValueError unless `value` is a number or a range within [`minimum`, `maximum`]."""
    bounds = np.array(value, dtype=object)
    if bounds.shape not in [(), (2,)]:
        raise ValueError(f"{name} must be a number or a (low, high) pair; got {value!r}.")
    low, high = np.broadcast_to(bounds, 2)
    check_range(low, name, minimum, maximum)
    check_range(high, f"The upper bound of {name}", low, maximum)
