"""Parameter validation."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def check_option(value: object, name: str, options: Collection[str | None]) -> None:
    """Raise a ValueError unless `value` is one of `options`."""
    if not isinstance(value, str | None) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")


def check_count(value: Any, name: str, minimum: int = 1) -> None:
    """Raise a ValueError unless `value` is an integer of at least `minimum`."""
    if not (hasattr(value, "__index__") and value >= minimum):
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")


def check_range(value: Any, name: str, low: float, high: float = float("inf"), closed: str = "both") -> None:
    """Raise a ValueError unless `value` is a number between `low` and `high`.

    `closed` specifies the inclusive bounds: "both", "left", "right" or "neither".
    """
    includes_low = closed in ("both", "left")
    includes_high = closed in ("both", "right")
    if hasattr(value, "__float__"):
        is_above = value >= low if includes_low else value > low
        is_below = value <= high if includes_high else value < high
        if is_above and is_below:
            return
    interval = f"{'[' if includes_low else '('}{low:g}, {high:g}{']' if includes_high else ')'}"
    raise ValueError(f"{name} must be a number in {interval}; got {value!r}.")


def check_indices(indices: ArrayLike, length: int, name: str) -> np.ndarray:
    """Return `indices` as a 1-D integer array, or raise a ValueError unless all are in ``range(length)``."""
    array = np.asarray(indices) if np.size(indices) else np.arange(0)
    requirement = f"{name} must be a 1-D array of integers from 0 to {length - 1}"
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise ValueError(f"{requirement}; got shape {array.shape} and dtype {array.dtype}.")
    if (is_out_of_range := (array < 0) | (array >= length)).any():
        raise ValueError(f"{requirement}; got {array[is_out_of_range.argmax()]}.")
    return array
