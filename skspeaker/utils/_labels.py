"""Validation and lookup of speaker labels, which are all strings or all integers."""

from collections.abc import Iterable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from skspeaker.utils._unicode import (
    find_equivalent_labels,
    may_need_normalization,
    merge_equivalent_labels,
    normalize_nfc,
)

#: In characters. A string array pads every label to the longest, so this bounds its memory.
MAX_NAME_LENGTH = 256
_LABEL_CHUNK_SIZE = 2**16  # bounds the memory used to validate a long trial list


def check_labels(
    y: ArrayLike | None, n_recordings: int, name: str = "y", classes: Iterable = ()
) -> np.ndarray:
    """Validate one label per recording, and return an integer or string array with equivalents merged.

    The names in `classes` are exempt from `MAX_NAME_LENGTH`, since a saved model may have longer ones.
    """
    return merge_equivalent_labels(_as_label_array(y, n_recordings, name, classes))


def check_name(name: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Return `name`, or raise a ValueError if a NumPy string array cannot safely store it."""
    if len(name) > max_length:
        raise ValueError(
            f"the name {name[:40]!r}... has {len(name)} characters; expected at most {max_length}"
        )
    if name.endswith("\0"):  # NumPy strips it, which would yield another speaker's name
        raise ValueError(f"the name {name!r} ends with a NUL character")
    return name


def check_classes(classes: np.ndarray) -> np.ndarray:
    """Return any estimator's `classes_` as an array of strings or of integers."""
    return _as_label_array(classes, len(classes), "classes_", classes)


def _as_label_array(y: ArrayLike | None, n_recordings: int, name: str, classes: Iterable) -> np.ndarray:
    if y is None:
        raise ValueError(f"{name} is required: this requires y to be passed, but the target y is None.")
    has_label_dtype = isinstance(y, np.ndarray) and (
        np.can_cast(y.dtype, f"U{MAX_NAME_LENGTH}") if y.dtype.kind == "U" else _is_int64_compatible(y.dtype)
    )
    labels = np.asarray(y) if has_label_dtype else np.asarray(y, dtype=object)
    if labels.ndim != 1:
        raise ValueError(f"{name} must be 1-D, with one label per recording; got shape {labels.shape}.")
    if len(labels) != n_recordings:
        raise ValueError(f"{name} has {len(labels)} labels; expected {n_recordings}, one per recording.")
    if not has_label_dtype:
        labels = _convert_object_labels(labels.tolist(), name, classes)
    if labels.dtype.kind == "U" and (blank_indices := np.flatnonzero(np.strings.strip(labels) == "")).size:
        raise ValueError(f"The label of recording {blank_indices[0]} is missing from {name}: it is blank.")
    return labels


def _is_int64_compatible(dtype: np.dtype) -> bool:
    """Exclude uint64, which NumPy compares with int64 as float64, so that large labels would collide."""
    return dtype.kind in "iu" and np.can_cast(dtype, np.int64)


def _convert_object_labels(labels: list, name: str, classes: Iterable) -> np.ndarray:
    """Convert labels to an array, checking each type, since NumPy would coerce 7, "7" and None to strings."""
    is_string = [isinstance(label, str) for label in labels]
    if all(is_string):
        _check_string_labels(labels, name, classes)
        return np.array(labels, dtype=str)
    for index, label in enumerate(labels):
        if not (is_string[index] or (isinstance(label, Real) and label % 1 == 0)):
            raise ValueError(
                f"The label of recording {index} is missing from {name}, or is not a string or an "
                f"integer: got {label!r}."
            )
    if any(is_string):
        raise ValueError(
            f"{name} mixes strings, such as {labels[is_string.index(True)]!r}, with integers, such as "
            f"{labels[is_string.index(False)]!r}."
        )
    try:
        return np.array([int(label) for label in labels], dtype=np.int64)
    except OverflowError:
        raise ValueError(
            f"{name} has the label {max(labels, key=abs)}, which exceeds the range of int64. Use strings."
        ) from None


def _check_string_labels(labels: list[str], name: str, classes: Iterable) -> None:
    """Apply `check_name` to each label, without the length limit for those in `classes`."""
    has_long_label = max(map(len, labels), default=0) > MAX_NAME_LENGTH
    enrolled_names = {normalize_nfc(str(label)) for label in classes} if has_long_label else set()
    for label in dict.fromkeys(labels):
        is_exempt = has_long_label and normalize_nfc(label) in enrolled_names
        try:
            check_name(label, len(label) if is_exempt else MAX_NAME_LENGTH)
        except ValueError as error:
            raise ValueError(
                f"The label of recording {labels.index(label)} in {name} is invalid: {error}."
            ) from None


def broadcast_labels(
    names: ArrayLike, n_recordings: int, parameter_name: str, classes: np.ndarray
) -> np.ndarray:
    """Return one label per recording, like `check_labels` without normalization. A scalar is repeated."""
    if not isinstance(names, list | tuple) and np.ndim(names) == 0:
        names = np.array([names] * n_recordings, dtype=object)
    return _as_label_array(names, n_recordings, parameter_name, classes)


def find_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's index in the sorted `classes`, or -1 if it is not enrolled."""
    if not (len(classes) and len(labels)):
        return np.full(len(labels), -1)
    if (labels.dtype.kind == "U") != (classes.dtype.kind == "U"):
        raise ValueError(
            f"The label {labels[0].item()!r} is not of the same type as the enrolled names, such as "
            f"{classes[0].item()!r}. Labels must be all strings or all integers."
        )
    indices = classes.searchsorted(labels).clip(max=len(classes) - 1)
    is_missing = classes[indices] != labels
    indices[is_missing] = -1
    if is_missing.any() and (may_need_normalization(labels) or may_need_normalization(classes)):
        indices[is_missing] = find_equivalent_labels(labels[is_missing], classes)
    return indices


def normalize_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Map enrolled labels to their Unicode form in the sorted `classes`, and merge equivalent new labels."""
    indices = find_labels(labels, classes)
    if (indices < 0).all():
        return merge_equivalent_labels(labels)
    return np.where(indices >= 0, classes[indices], merge_equivalent_labels(labels))


def get_enrolled_indices(
    names: ArrayLike, classes: np.ndarray, n_trials: int, parameter_name: str
) -> np.ndarray:
    """Return each name's index in the sorted `classes`, or raise a ValueError if one is not enrolled."""
    sequence = names if isinstance(names, list | tuple) else np.asarray(names)
    if len(sequence) != n_trials:
        raise ValueError(f"{parameter_name} has {len(sequence)} names; expected {n_trials}, one per trial.")
    indices = np.empty(n_trials, np.intp)
    for start in range(0, n_trials, _LABEL_CHUNK_SIZE):
        chunk = sequence[start : start + _LABEL_CHUNK_SIZE]
        labels = _as_label_array(chunk, len(chunk), parameter_name, classes)
        chunk_indices = find_labels(labels, classes)
        if (chunk_indices < 0).any():
            raise ValueError(f"{labels[chunk_indices.argmin()].item()!r} is not enrolled.")
        indices[start : start + len(chunk)] = chunk_indices
    return indices


def compute_target_mask(y: ArrayLike, classes: np.ndarray, n_recordings: int) -> np.ndarray:
    """Return the mask of target trials, of shape (n_recordings, n_speakers)."""
    indices = find_labels(_as_label_array(y, n_recordings, "y", classes), check_classes(classes))
    return indices[:, None] == np.arange(len(classes))


def check_sessions(groups: ArrayLike | None, n_recordings: int) -> np.ndarray | None:
    """Validate one session label per recording, and return a sortable array, or None if `groups` is None."""
    if groups is None:
        return None
    has_strings = isinstance(groups, list | tuple) and any(isinstance(group, str) for group in groups)
    sessions = np.asarray(groups, dtype=object if has_strings else None)
    if sessions.shape != (n_recordings,):
        raise ValueError(f"groups has shape {sessions.shape}; expected ({n_recordings},), one per recording.")
    if sessions.dtype.kind in "iuU":
        return merge_equivalent_labels(sessions)
    for index, session in enumerate(sessions):
        if not isinstance(session, str) and str(session) in {"None", "nan", "NaT", "<NA>"}:
            raise ValueError(f"The session of recording {index} is missing from groups.")
    # `str` supports dates and other non-string labels. An object array does not pad them to the longest.
    return np.array([normalize_nfc(str(session)) for session in sessions], dtype=object)
