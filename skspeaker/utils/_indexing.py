"""Selecting, grouping and subsampling by index."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np


def sample_indices_evenly(count: int, limit: int) -> np.ndarray:
    """Return at most `limit` evenly spaced indices in ``range(count)``."""
    return np.linspace(0, count, min(count, limit), endpoint=False, dtype=int)


def subsample_evenly[Item](items: Sequence[Item], limit: int) -> list[Item]:
    """Return at most `limit` evenly spaced items."""
    return select_indices(items, sample_indices_evenly(len(items), limit))


def sample_speaker_indices(speakers: np.ndarray, n_speakers: int, n_per_speaker: int) -> np.ndarray:
    """Return sorted indices of at most `n_speakers` speakers, with at most `n_per_speaker` each."""
    groups = subsample_evenly(group_indices(speakers), n_speakers)
    return np.sort(
        np.concatenate([indices[sample_indices_evenly(len(indices), n_per_speaker)] for _, indices in groups])
    )


def group_indices(keys: np.ndarray) -> list[tuple[Any, np.ndarray]]:
    """Return ``(key, indices)`` for each unique key, in sorted order."""
    order = np.argsort(keys, kind="stable")
    unique_keys, starts = np.unique(keys[order], return_index=True)
    groups = [order[start:stop] for start, stop in pairwise([*starts.tolist(), len(keys)])]
    return list(zip(unique_keys.tolist(), groups, strict=True))


def select_indices[Item](items: Sequence[Item], indices: np.ndarray) -> list[Item]:
    """Return the items at `indices`, as a list."""
    return [items[index] for index in indices.tolist()]
