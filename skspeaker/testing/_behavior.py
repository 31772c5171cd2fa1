"""Checks of the verifier contract. A failure message quotes the check's docstring."""

import pickle
from copy import copy

import numpy as np
from numpy.testing import assert_array_equal
from sklearn.base import is_classifier

from skspeaker.audio import UnusableRecording
from skspeaker.base import BaseVerifier, copy_without_speakers, extract_and_encode
from skspeaker.testing._assertions import (
    assert_min_accuracy,
    assert_raises,
    assert_same_scores,
    assert_true,
    collect_pickled_objects,
)
from skspeaker.testing._fixture import SPEAKER_NAMES, EstimatorFixture


def check_scores(fixture: EstimatorFixture) -> None:
    """Scores have one column per sorted label, even for two speakers, and higher means more similar."""
    X, y = fixture.get_data()
    X_test, y_test = fixture.get_data("test")
    reversed_model = fixture.clone_estimator().fit(X, SPEAKER_NAMES[::-1][y])
    assert_true(is_classifier(reversed_model), "is_classifier returned False; expected True.")
    assert_array_equal(reversed_model.classes_, SPEAKER_NAMES)
    assert_min_accuracy(reversed_model.decision_function(X_test).argmax(axis=1), 3 - y_test)

    background = X[8:] if hasattr(reversed_model, "verify") else None  # calibration needs impostors
    scores = fixture.clone_estimator().fit(X[:8], y[:8], background=background).decision_function(X_test[:4])
    assert_true(scores.shape == (4, 2), f"decision_function returned shape {scores.shape}; expected (4, 2).")
    assert_true(np.isfinite(scores).all(), "Some scores are not finite.")
    assert_min_accuracy(scores.argmax(axis=1), y_test[:4])


def check_names(fixture: EstimatorFixture) -> None:
    """Labels may be strings or any integers, and `predict` returns the highest-scoring label."""
    X, y = fixture.get_data()
    X_test, y_test = fixture.get_data("test")
    string_model = fixture.get_fitted()
    integer_model = fixture.clone_estimator().fit(X, (10 * y - 5).tolist())
    assert_array_equal(string_model.classes_, SPEAKER_NAMES)
    assert_array_equal(integer_model.classes_, [-5, 5, 15, 25])
    scores = string_model.decision_function(X_test)
    assert_array_equal(scores, integer_model.decision_function(X_test))

    predicted = string_model.predict(X_test)
    is_best = predicted == SPEAKER_NAMES[scores.argmax(axis=1)]
    is_rejected = (predicted == "unknown") & hasattr(string_model, "unknown_label")
    assert_true((is_best | is_rejected).all(), "predict disagrees with decision_function.")
    assert_min_accuracy(integer_model.predict(X_test), 10 * y_test - 5)


def check_unusable(fixture: EstimatorFixture) -> None:
    """`extract` raises UnusableRecording, with its index, for a recording that is not finite."""
    model = fixture.get_fitted()
    X, y = fixture.get_data()
    X_invalid = [*X[:-1], fixture.make_unusable_input()]
    with assert_raises(UnusableRecording, "Recording 15 "):
        model.decision_function(X_invalid)
    with assert_raises(UnusableRecording, "Recording 1 "):
        fixture.clone_estimator().fit(X, y, background=X_invalid[-2:])


def check_steps_alone(fixture: EstimatorFixture) -> None:
    """The steps never read the enrolled speakers, so that meta-estimators can call them."""
    model = fixture.get_fitted()
    X_test, _ = fixture.get_data("test")
    steps = copy_without_speakers(model)
    scores = steps.match(extract_and_encode(steps, X_test), steps.gather(model.models_))
    assert_same_scores(scores, model.decision_function(X_test))


def check_listed_trials(fixture: EstimatorFixture) -> None:
    """A speaker's score does not depend on the other speakers in the gallery."""
    model = fixture.get_fitted()
    X, _ = fixture.get_data("test")
    expected = model.decision_function(X)
    test_indices, model_indices = np.random.default_rng(0).integers([8, 4], size=(20, 2)).T
    assert_same_scores(
        model.score_trials(X, test_indices, SPEAKER_NAMES[model_indices]),
        expected[test_indices, model_indices],
    )
    assert_same_scores(model.score_trials(X, range(8), SPEAKER_NAMES[[2] * 8]), expected[:, 2])


def check_pairs(fixture: EstimatorFixture) -> None:
    """`build` can build a model from a single unlabeled recording."""
    model = fixture.get_fitted()
    A, _ = fixture.get_data("unseen")
    B, _ = fixture.get_data("test")
    scores = model.score_pairs(A[:2], B, [1, 0, 1], [7, 2, 0])
    assert_true(np.isfinite(scores).all(), "Some scores are not finite.")
    assert_array_equal(model.classes_, SPEAKER_NAMES)


def check_enroll(fixture: EstimatorFixture) -> None:
    """A newly enrolled speaker is recognized, and the other speakers' scores are unchanged."""
    model = fixture.get_fitted()
    X_unseen, _ = fixture.get_data("unseen")
    X_enrolled, _ = fixture.get_data("test")
    X_test = X_enrolled + X_unseen[4:]
    scores_before = model.decision_function(X_test)
    assert_true(model.enroll(X_unseen[:4], "bo-with-a-longer-name") is model, "enroll did not return self.")
    assert_array_equal(model.classes_, [*SPEAKER_NAMES[:2], "bo-with-a-longer-name", *SPEAKER_NAMES[2:]])
    scores_after = model.decision_function(X_test)
    assert_same_scores(np.delete(scores_after, 2, axis=1), scores_before)
    assert_true(
        scores_after[8:, 2].mean() > scores_after[:8, 2].mean(),
        "The new speaker's target scores are below the non-target scores.",
    )


def check_replace(fixture: EstimatorFixture) -> None:
    """`enroll` builds the same model as `fit`, so `fit_shared` must return what `encode` would."""
    model = fixture.get_fitted()
    X, _ = fixture.get_data()
    X_test, _ = fixture.get_data("test")
    expected = model.decision_function(X_test)
    with assert_raises(ValueError, "'ada-lee' is already enrolled"):
        model.enroll(X[:4], SPEAKER_NAMES[0])
    model.enroll(X[:2], SPEAKER_NAMES[0], if_exists="replace")
    model.enroll(X[:4], SPEAKER_NAMES[0], if_exists="replace")
    assert_same_scores(model.decision_function(X_test), expected)


def check_add(fixture: EstimatorFixture) -> None:
    """With `can_add_takes`, `build` combines the `previous` model and new utterances in a new model."""
    model = fixture.get_fitted()
    X, _ = fixture.get_data()
    X_test, _ = fixture.get_data("test")
    if not model.can_add_takes:
        with assert_raises(ValueError, "cannot add utterances"):
            model.enroll(X[:2], SPEAKER_NAMES[0], if_exists="add")
        return
    # With nearest-neighbor scoring, an added utterance may affect only its own score, so test on it too.
    n_held_out, X_test = len(X_test), [*X_test, *X[:4]]
    second_half_scores = model.enroll(X[2:4], SPEAKER_NAMES[0], if_exists="replace").decision_function(X_test)
    first_half_scores = model.enroll(X[:2], SPEAKER_NAMES[0], if_exists="replace").decision_function(X_test)
    snapshot = copy(model)
    combined_scores = model.enroll(X[2:4], SPEAKER_NAMES[0], if_exists="add").decision_function(X_test)
    assert_true(
        not np.allclose(combined_scores[:, 0], first_half_scores[:, 0]), "The added utterances were ignored."
    )
    assert_true(
        not np.allclose(combined_scores[:, 0], second_half_scores[:, 0]), "The previous model was ignored."
    )
    assert_true(
        combined_scores[:2, 0].min() > combined_scores[2:n_held_out, 0].mean(),
        "After if_exists='add', the target scores are below the non-target scores.",
    )
    assert_array_equal(
        _pickle_round_trip(snapshot).decision_function(X_test),
        first_half_scores,
        "A model was modified in place.",
    )


def check_remove(fixture: EstimatorFixture) -> None:
    """After `remove`, a pickle contains neither the label nor any part of the model; see `forget`."""
    model = fixture.get_fitted()
    X_test, _ = fixture.get_data("test")
    scores_before = model.decision_function(X_test)
    snapshot = copy(model)
    signatures = find_speaker_arrays(model, 1)
    assert_true(model.remove(SPEAKER_NAMES[1]) is model, "remove did not return self.")
    pickled = pickle.dumps(model)
    assert_true(
        not any(signature in pickled for signature in signatures),
        "The pickle still contains arrays of the removed speaker.",
    )
    for encoding in ["utf-8", "utf-32-le"]:  # str and NumPy string arrays
        assert_true(
            SPEAKER_NAMES[1].encode(encoding) not in pickled,
            "The pickle still contains the removed speaker's label.",
        )
    assert_array_equal(model.classes_, SPEAKER_NAMES[[0, 2, 3]])
    assert_min_accuracy(model.predict(X_test[4:]), SPEAKER_NAMES[[2, 2, 3, 3]])
    assert_array_equal(
        _pickle_round_trip(snapshot).decision_function(X_test),
        scores_before,
        "A model was modified in place.",
    )


def check_remove_everyone(fixture: EstimatorFixture) -> None:
    """All speakers can be removed, and another enrolled afterward."""
    model = fixture.get_fitted()
    X, _ = fixture.get_data()
    X_test, _ = fixture.get_data("test")
    for name in SPEAKER_NAMES:
        assert_true(np.isfinite(model.decision_function(X_test)).all(), "Some scores are not finite.")
        model.remove(name)
    assert_array_equal(model.decision_function(X_test).shape, (8, 0))
    scores = model.enroll(X[:4], 7).decision_function(X_test)
    assert_true(
        scores[:2].mean() > scores[2:].mean(),
        "With one speaker, the target scores are below the non-target scores.",
    )


def find_speaker_arrays(model: BaseVerifier, index: int) -> list[bytes]:
    """Return the byte strings of ``model.models_[index]`` that identify it in a pickle of `model`."""
    values = collect_pickled_objects(model.models_[index])
    arrays = [value for value in values if isinstance(value, np.ndarray)]
    rows = [row for array in arrays if array.size >= 8 for row in array.reshape(-1, array.shape[-1])]
    # Short rows and rows with zeros, such as unused coefficients, are not unique to a speaker.
    signatures = [row.tobytes() for row in rows if len(row) >= 8 and row.all()]
    signatures += [value for value in values if isinstance(value, bytes) and len(set(value)) >= 32]
    pickled = pickle.dumps(model)
    return [signature for signature in signatures if signature in pickled]


def _pickle_round_trip(model: BaseVerifier) -> BaseVerifier:
    """Return a deep copy that has no cached gallery."""
    return pickle.loads(pickle.dumps(model))


BEHAVIOR_CHECKS = [
    check_scores,
    check_names,
    check_unusable,
    check_steps_alone,
    check_listed_trials,
    check_pairs,
    check_enroll,
    check_replace,
    check_add,
    check_remove,
    check_remove_everyone,
]
