"""Assertions that need no test runner, and that ``python -O`` does not strip."""

import io
import pickle
from unittest import TestCase

import numpy as np
from numpy.testing import assert_allclose

from skspeaker._estimator import PersistenceMixin
from skspeaker._typing import Scores

_MIN_ACCURACY = 0.75

assert_raises = TestCase().assertRaisesRegex


def assert_true(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def assert_same_scores(actual: Scores, expected: Scores) -> None:
    """Assert that the scores are equal up to float32 rounding."""
    assert_allclose(actual, expected, rtol=1e-3, atol=2e-4 * np.abs(expected).max())


def assert_min_accuracy(predicted: np.ndarray, expected: np.ndarray) -> None:
    assert_true(
        np.mean(predicted == expected) >= _MIN_ACCURACY,
        f"Accuracy is below {_MIN_ACCURACY}: predicted {predicted}, expected {expected}.",
    )


def collect_pickled_objects(model: object) -> list:
    """Return every object that pickling `model` visits."""
    objects = []

    class RecordingPickler(pickle.Pickler):
        def persistent_id(self, value: object) -> None:
            objects.append(value)

        def reducer_override(self, value: object) -> str | tuple:
            # Bypass PersistenceMixin, whose nested pickle would hide the state from this pickler.
            return object.__reduce_ex__(value, 4) if isinstance(value, PersistenceMixin) else NotImplemented

    RecordingPickler(io.BytesIO()).dump(model)
    return objects
