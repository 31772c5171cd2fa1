"""Assign recordings to the groups that `evaluate` reports on."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skspeaker._typing import Batch
from skspeaker.evaluation._pitch import PITCH_BIN_EDGES, estimate_speaker_pitches

#: A boolean mask over the recordings for each group name, in display order.
type GroupMasks = dict[str, np.ndarray]

_MISSING_GROUP = "(missing)"
_MAX_LEVELS = 10  # a numeric column with more distinct values is treated as continuous
_MISSING_MARKERS = {"", "na", "n/a", "nan", "none", "null", "unknown", "-", "?"}


def make_group_masks(by: ArrayLike | str, model: BaseEstimator, X: Batch, y: np.ndarray) -> GroupMasks:
    """Return the non-empty groups that the `by` parameter of `evaluate` defines."""
    if isinstance(by, str) and by == "pitch":
        masks = _group_by_bins(estimate_speaker_pitches(model, X, y), PITCH_BIN_EDGES, unit=" Hz")
    else:
        masks = _group_by_column(by, len(y))
    is_grouped = np.any([np.zeros(len(y), bool), *masks.values()], axis=0)
    masks[_MISSING_GROUP] = masks.get(_MISSING_GROUP, False) | ~is_grouped
    return {name: mask for name, mask in masks.items() if mask.any()}


def _group_by_column(column: ArrayLike, n_recordings: int) -> GroupMasks:
    values = np.asarray(column, dtype=object)
    if values.shape != (n_recordings,):
        description = repr(column) if isinstance(column, str) else f"shape {values.shape}"
        raise ValueError(
            f"by must be 'pitch', or one value for each of the {n_recordings} recordings; got {description}."
        )
    categorical: Any = getattr(column, "cat", column)  # a pandas categorical defines the order
    if hasattr(categorical, "categories"):
        codes = np.asarray(categorical.codes)
        return {str(name): codes == code for code, name in enumerate(categorical.categories)}
    texts = np.array(list(map(_format_value, values)), object)
    numbers = _parse_numbers(texts)
    levels = np.unique(numbers[np.isfinite(numbers)])
    if len(levels) > _MAX_LEVELS:
        return _group_by_bins(numbers, _compute_quartile_edges(numbers[np.isfinite(numbers)]))
    if len(levels):
        return {f"{level:.15g}": numbers == level for level in levels}
    return {name: texts == name for name in np.unique(texts).tolist() if name}


def _parse_numbers(texts: np.ndarray) -> np.ndarray:
    """Parse a text column as floats. Return all NaN unless each entry is a number or a missing marker."""
    try:
        return np.array([np.nan if text.lower() in _MISSING_MARKERS else float(text) for text in texts])
    except ValueError:
        return np.full(len(texts), np.nan)


def _format_value(value: object) -> str:
    """Return `value` as stripped text, or "" for None and the missing values of NumPy and pandas."""
    text = str(value).strip()
    return "" if not isinstance(value, str) and text in {"None", "nan", "NaT", "<NA>"} else text


def _compute_quartile_edges(numbers: np.ndarray) -> list[float]:
    """Return quartile edges, deduplicated so that ties leave no bin empty."""
    levels = np.unique(numbers)
    edges = np.quantile(numbers, [0.25, 0.5, 0.75], method="higher")
    return np.unique(edges.clip(min=levels[1])).tolist()


def _group_by_bins(numbers: np.ndarray, edges: Sequence[float], unit: str = "") -> GroupMasks:
    """Return a mask for each half-open bin [low, high). NaN is in no bin."""
    masks = {f"under {edges[0]:.10g}{unit}": numbers < edges[0]}
    for low, high in pairwise(edges):
        masks[f"{low:.10g} to under {high:.10g}{unit}"] = (low <= numbers) & (numbers < high)
    masks[f"{edges[-1]:.10g}{unit} or more"] = numbers >= edges[-1]
    return masks
