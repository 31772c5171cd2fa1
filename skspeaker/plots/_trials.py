"""The base class of the displays that plot a trial table."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skspeaker.base import Inputs
from skspeaker.evaluation import compute_trial_mask, cross_val_trials


class TrialsDisplay(ABC):
    """A display of a trial table, as `cross_val_trials` returns it."""

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, X: Inputs, y: ArrayLike, *, impostors: str = "all", **options: Any
    ) -> Self:
        """Plot a fitted estimator's trials on test recordings `X` of speakers `y`. See `from_trials`."""
        trials = cross_val_trials(estimator, X, y, cv="prefit")
        return cls.from_trials(trials, impostors=impostors, **options)

    @classmethod
    @abstractmethod
    def from_trials(cls, trials: Mapping, *, impostors: str = "all", **options: Any) -> Self:
        """Plot a trial table."""


def select_trials(trials: Mapping, impostors: str) -> tuple[np.ndarray, np.ndarray]:
    """Return `is_target` and `score` of the targets and of the non-targets that `impostors` selects."""
    mask = compute_trial_mask(trials["is_target"], trials["is_unseen"], impostors)
    return trials["is_target"][mask], trials["score"][mask]
