"""Base classes and mixins that declare a transformer's input and output types to scikit-learn."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from skspeaker._estimator import Estimator


class ListTransformer(TransformerMixin, Estimator):
    """A transformer whose input is a list with one item per recording, instead of a 2-D array."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags


class StatelessTransformer(ListTransformer):
    """A `ListTransformer` that has no fitted state, and does not require `fit`."""

    def prepare(self) -> None:
        """Record any external state that must not change later. A verifier calls this instead of `fit`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class VectorOutputMixin(ABC):
    """A mixin for transformers that output a 2-D array. It names the columns, which enables `set_output`."""

    @abstractmethod
    def _get_n_dimensions(self) -> int:
        """Return the number of output columns."""

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return a name for each column, such as "supervector0". `input_features` is ignored."""
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{column}" for column in range(self._get_n_dimensions())], dtype=object)


class ListOutputMixin:
    """A mixin for transformers that output one object per recording, which a DataFrame cannot hold.

    A Pipeline's `set_output` and `get_feature_names_out` require these methods on every step.
    """

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(auto_wrap_output_keys=None, **kwargs)  # type: ignore[call-arg]

    def set_output(self, *, transform: str | None = None) -> Self:
        """Return `self` unchanged. The output is always a list."""
        return self

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return a single name, for the output object. `input_features` is ignored."""
        return np.array([type(self).__name__.lower()], dtype=object)
