"""Input types: detection, normalization and validation of single recordings and of collections."""

import os
from collections import deque
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Real
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._typing import EncodedAudio
from skspeaker.audio._recording import Recording, RecordingLike, UnusableRecording
from skspeaker.audio._samples import MAX_CHANNELS, rescale_extreme_gain

MAX_TYPICAL_CHANNELS = 8  # a longer axis is assumed to be time
_MAX_BLOCK_SECONDS = 1.0
_MIN_CHANNEL_CORRELATION = 0.5  # between channels of one sound source


def is_encoded(source: object) -> TypeGuard[EncodedAudio]:
    """Return whether `source` is a path, bytes or a file object, which needs decoding."""
    return isinstance(source, (str, bytes, bytearray, memoryview, os.PathLike)) or hasattr(source, "read")


def is_waveform_pair(source: object) -> TypeGuard[tuple[ArrayLike, float]]:
    """Return whether `source` is ``(samples, rate)``."""
    if not (isinstance(source, (tuple, list)) and len(source) == 2):
        return False
    samples, rate = source
    return _is_number(rate) and _is_array(samples)


def _is_rate_first(source: object) -> TypeGuard[tuple[float, ArrayLike]]:
    """Return whether `source` is ``(rate, samples)``, as from Gradio or ``scipy.io.wavfile.read``."""
    return isinstance(source, (tuple, list)) and len(source) == 2 and is_waveform_pair(source[::-1])


def _is_number(value: object) -> TypeGuard[float]:
    """Return whether `value` is a number or a 0-D array, such as a rate from an .npz file or a tensor."""
    return isinstance(value, (int, Real)) or (getattr(value, "ndim", None) == 0 and not np.isscalar(value))


def _is_array(source: object) -> bool:
    return isinstance(source, (list, tuple, deque)) or (
        hasattr(source, "__array__") and getattr(source, "ndim", None) != 0
    )


def _is_hugging_face_audio(source: object) -> bool:
    """Return whether `source` is a Hugging Face audio value: a dict, or a ``datasets>=4`` decoder."""
    if isinstance(source, Mapping):
        is_decoded = {"array", "sampling_rate"} <= source.keys()
        return is_decoded or {"bytes", "path"} <= source.keys() or list(source) in (["bytes"], ["path"])
    return hasattr(source, "get_all_samples")


def normalize_source(source: RecordingLike) -> RecordingLike:
    """Convert third-party input types to a ``(samples, rate)`` pair or a file. Return others unchanged."""
    if _is_rate_first(source):
        return source[1], source[0]
    if decode := getattr(source, "get_all_samples", None):
        decoded = decode()
        return decoded.data, decoded.sample_rate
    if not isinstance(source, Mapping):
        return source
    if not _is_hugging_face_audio(source):
        raise UnusableRecording(
            "a dict must have the keys 'array' and 'sampling_rate', or 'bytes' and 'path', like row['audio'] "
            f"of a Hugging Face dataset; got {list(source)!r:.100}"
        )
    if source.get("array") is None:
        if not (file := source.get("bytes") or source.get("path")):
            raise UnusableRecording("the dict's 'array', 'bytes' and 'path' are all empty")
        return file
    if not _is_number(rate := source.get("sampling_rate")):
        raise UnusableRecording(f"the dict's 'sampling_rate' must be a number, got {rate!r:.60}")
    return as_array(source["array"]), rate  # a nested list is unambiguously channels here


def as_array(values: object) -> np.ndarray:
    """Convert to an ndarray, including torch tensors with gradients, with 16-bit floats or on a GPU."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        is_half = tensor.is_floating_point() and tensor.element_size() < 4
        values = tensor.float() if is_half else tensor
    try:
        return np.asarray(values)
    except ValueError as error:
        raise UnusableRecording("expected a numeric array or a (samples, rate) pair") from error


def is_raw_array(source: object) -> bool:
    """Return whether `source` is an array without a sample rate, optionally in a `Recording`.

    Examples
    --------
    >>> is_raw_array([0.0, 0.1, 0.0]), is_raw_array(([0.0, 0.1, 0.0], 8000))
    (True, False)
    """
    if isinstance(source, Recording):
        source = source.source
    return _is_array(source) and not (is_waveform_pair(source) or _is_rate_first(source))


def is_single_recording(X: object) -> TypeGuard[RecordingLike]:
    """Return whether `X` is one recording, as opposed to a collection of them.

    Examples
    --------
    >>> is_single_recording("door.wav"), is_single_recording(["door.wav"])
    (True, False)
    """
    if isinstance(X, (list, tuple)):
        has_scalar_items = len(X) > 0 and isinstance(X[0], Real) and isinstance(X[-1], Real)
        return has_scalar_items or (len(X) == 2 and (is_waveform_pair(X) or _is_rate_first(X)))
    if isinstance(X, Recording) or is_encoded(X) or _is_hugging_face_audio(X):
        return True
    if not hasattr(X, "__array__"):
        return False
    array = as_array(X)
    return array.ndim == 1 and array.size > 0 and array.dtype.kind in "iuf"


def as_recordings(X: object) -> list:
    """Return a collection of recordings as a list, without reading any of them.

    Parameters
    ----------
    X : list, tuple, array or pandas Series
        The recordings. A 2-D numeric array has one recording per row.

    Returns
    -------
    recordings : list

    Examples
    --------
    >>> as_recordings(("a.wav", "b.wav"))
    ['a.wav', 'b.wav']
    """
    if hasattr(X, "columns"):
        raise ValueError("Expected a list of recordings, got a DataFrame. Pass one column, as in df['path'].")
    if is_single_recording(X):
        raise ValueError("Expected a list of recordings, got a single recording. Pass [recording].")
    if isinstance(X, (Mapping, Set)) or not isinstance(X, Iterable):
        raise ValueError(f"Expected a list of recordings, got {type(X).__name__}.")
    recordings = _split_recording_array(as_array(X)) if hasattr(X, "__array__") else list(X)
    if not recordings:
        raise ValueError("Expected at least one recording, got none.")
    return recordings


def _split_recording_array(X: np.ndarray) -> list:
    """Split an array whose rows are paths, ``(samples, rate)`` pairs or mono samples."""
    if X.ndim == 1:
        return X.tolist()
    if X.ndim == 2 and X.dtype.kind not in "iuf":
        # A table of paths converts to one column, and a list of pairs to two.
        return X[:, 0].tolist() if X.shape[1] == 1 else [tuple(row) for row in X.tolist()]
    if X.ndim != 2 or X.shape[1] <= MAX_TYPICAL_CHANNELS < X.shape[0]:
        raise ValueError(
            f"Expected one mono recording per row, got an array of shape {X.shape}. "
            "Pass a recording with several channels as [(samples, rate)]."
        )
    return list(X)


def check_not_block_sequence(samples: object, rate: float, channel: int | None) -> None:
    """Raise if `samples` may be consecutive blocks of a stream, which would be misread as channels."""
    if isinstance(samples, (list, tuple, deque)) and len(samples) > 0:
        _check_sample_list(samples, channel)
    elif isinstance(samples, np.ndarray) and samples.ndim == 2 and channel is None:
        n_rows, row_length = samples.shape
        has_many_short_rows = MAX_TYPICAL_CHANNELS < n_rows <= row_length <= _MAX_BLOCK_SECONDS * rate
        if has_many_short_rows and not _are_correlated(list(samples)):
            raise UnusableRecording(
                f"samples has {n_rows} channels that are short and uncorrelated, like blocks of a stream. "
                "Pass (np.concatenate(blocks), rate), or select a channel with Recording(source, channel=0)"
            )


def _check_sample_list(samples: Sequence, channel: int | None) -> None:
    if isinstance(samples[0], (bytes, bytearray)):
        raise UnusableRecording(
            "samples is a list of bytes objects; expected an array. For 16-bit mono PCM, "
            "pass (np.frombuffer(b''.join(blocks), np.int16), rate)"
        )
    are_arrays = len(samples) > 1 and as_array(samples[-1]).ndim > 0
    if not (are_arrays and as_array(samples[0]).size > MAX_TYPICAL_CHANNELS):
        return
    rows = [as_array(row) for row in samples]
    could_be_channels = all(row.ndim == 1 and row.shape == rows[0].shape for row in rows)
    is_channel_specified = channel is not None and len(rows) <= MAX_TYPICAL_CHANNELS
    if not (could_be_channels and (is_channel_specified or _are_correlated(rows))):
        raise UnusableRecording(
            "samples is a list of arrays, which could be consecutive blocks or channels. "
            "Pass (np.concatenate(blocks), rate) or (np.stack(channels), rate)"
        )


def _are_correlated(rows: list[np.ndarray]) -> bool:
    """Return whether all non-silent rows are correlated with the first."""
    if len(rows) > MAX_CHANNELS or any(row.dtype.kind not in "iuf" for row in rows):
        return False
    # The first difference attenuates hum and DC offset, which would also correlate consecutive blocks.
    differences = (np.diff(rescale_extreme_gain(row)) for row in rows)
    unit_differences = [
        difference / norm for difference in differences if (norm := np.linalg.norm(difference))
    ]
    return all(abs(unit_differences[0] @ other) > _MIN_CHANNEL_CORRELATION for other in unit_differences[1:])
