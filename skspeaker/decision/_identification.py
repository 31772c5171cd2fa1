"""Open-set identification: the enrolled speakers who are scored."""

from typing import NamedTuple

import numpy as np

#: With more enrolled speakers than this, only the nearest `N_CANDIDATES` are scored.
MAX_EXHAUSTIVE_SPEAKERS = 2000
N_CANDIDATES = 128


class Candidates(NamedTuple):
    """Encoded recordings, and the enrolled speakers to score them against."""

    encoded: list[tuple]
    speakers: np.ndarray
    gallery: list


def is_exhaustive_search(n_speakers: int) -> bool:
    """Return whether all `n_speakers` are scored. Pruning can cause a false reject, but no false accept."""
    return n_speakers <= MAX_EXHAUSTIVE_SPEAKERS
