"""Checks of scikit-learn's estimator conventions. A failure message quotes the check's docstring."""

import pickle

import numpy as np
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks, get_tags
from sklearn.utils.validation import check_is_fitted

from skspeaker.testing._assertions import assert_raises, assert_same_scores, assert_true
from skspeaker.testing._fixture import SPEAKER_NAMES, EstimatorFixture

_DATA_FREE_CHECKS = [
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimator_tags_renamed",
    "check_get_params_invariance",
    "check_mixin_order",
    "check_no_attributes_set_in_init",
    "check_parameters_default_constructible",
    "check_set_params",
    "check_valid_tag_types",
]


def check_parameters(fixture: EstimatorFixture) -> None:
    """`__init__` only stores its parameters, as scikit-learn's estimator checks require."""
    for name in _DATA_FREE_CHECKS:
        getattr(estimator_checks, name)(type(fixture.estimator).__name__, fixture.clone_estimator())


def check_fit_side_effects(fixture: EstimatorFixture) -> None:
    """`fit` modifies neither parameters nor input, and fitted attribute names end in "_"."""
    model = fixture.clone_estimator()
    X, y = fixture.get_data()
    params = model.get_params()
    attributes = set(vars(model))
    pickled_inputs = pickle.dumps((X, y))

    assert_true(model.fit(X, y) is model, "fit did not return self.")
    fixture.compute_output(model, X)
    assert_true(pickle.dumps((X, y)) == pickled_inputs, "The input was modified in place.")
    for name in set(vars(model)) - attributes:
        assert_true(
            name.endswith("_"), f"fit set the attribute {name!r}, whose name lacks a trailing underscore."
        )
    for name, value in model.get_params().items():
        assert_true(value is params[name], f"fit replaced the parameter {name!r}.")
        if isinstance(value, BaseEstimator):
            is_fitted = any(attribute.endswith("_") for attribute in vars(value))
            assert_true(not is_fitted, f"The parameter {name!r} was fitted. Fit a clone of it.")


def check_not_fitted(fixture: EstimatorFixture) -> None:
    """An estimator that requires `fit` raises NotFittedError until it is fitted."""
    X, _ = fixture.get_data()
    fitted = fixture.get_fitted()
    for model in [fixture.clone_estimator(), clone(fitted)]:
        if not get_tags(model).requires_fit:
            assert_array_equal(fixture.compute_output(model, X), fixture.compute_output(fitted, X))
            continue
        with assert_raises(NotFittedError, "fit"):
            check_is_fitted(model)
        with assert_raises(NotFittedError, "fit"):
            fixture.compute_output(model, X)


def check_repeatable(fixture: EstimatorFixture) -> None:
    """Results are identical after a pickle round trip, and after a refit on the same data."""
    model = fixture.get_fitted()
    X, y = fixture.get_data()
    X_test, _ = fixture.get_data("test")
    expected = fixture.compute_output(model, X_test)
    assert_array_equal(fixture.compute_output(pickle.loads(pickle.dumps(model)), X_test), expected)
    fixture.compute_output(model.fit(X[4:], y[4:]), X_test)
    assert_array_equal(fixture.compute_output(model.fit(X, SPEAKER_NAMES[y]), X_test), expected)


def check_batches(fixture: EstimatorFixture) -> None:
    """A recording's result does not depend on the other recordings in the batch."""
    model = fixture.get_fitted()
    X, _ = fixture.get_data("test")
    unbatched = np.concatenate([fixture.compute_output(model, [item]) for item in X])
    assert_same_scores(unbatched, fixture.compute_output(model, X))


def check_threads(fixture: EstimatorFixture) -> None:
    """Results do not depend on `n_jobs`."""
    params = fixture.estimator.get_params()
    name = "n_jobs" if "n_jobs" in params else "estimator__n_jobs"  # the latter for a Pipeline adapter
    if name in params:
        X, _ = fixture.get_data("test")
        threaded = fixture.clone_estimator().set_params(**{name: 2}).fit(*fixture.get_data())
        assert_same_scores(
            fixture.compute_output(threaded, X), fixture.compute_output(fixture.get_fitted(), X)
        )


CONVENTION_CHECKS = [
    check_parameters,
    check_fit_side_effects,
    check_not_fitted,
    check_repeatable,
    check_batches,
    check_threads,
]
