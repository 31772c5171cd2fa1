import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from skspeaker import SVMVerifier, TimeSegments
from tests.support import make_frames, select_by_mask

VECTORIZER = TimeSegments(2)


def compute_svc_scores(model, X, is_target, X_test, **params):
    return SVC(tol=1e-6, **params).fit(model.vectors(X), is_target).decision_function(model.vectors(X_test))


@pytest.mark.parametrize("C", [0.5, 10])
@pytest.mark.parametrize(
    ("kernel", "coef0", "expected_coef0"),
    [
        ("rbf", None, 0),
        ("linear", None, 0),
        ("poly", None, 1),
        ("poly", 0.3, 0.3),
        ("sigmoid", None, 0),
        ("sigmoid", -0.5, -0.5),
    ],
)
def test_svm_scores_match_svc(kernel, coef0, expected_coef0, C):
    (X, y), X_test = make_frames(5, 4), make_frames(6, 2, seed=1)[0]
    params = {"kernel": kernel, "C": C, "gamma": 0.4, "degree": 2}
    model = SVMVerifier(vector=VECTORIZER, coef0=coef0, **params).fit(X[:16], y[:16], background=X[16:])
    expected = [
        compute_svc_scores(model, X, y == speaker, X_test, coef0=expected_coef0, **params)
        for speaker in range(4)
    ]
    assert_allclose(model.decision_function(X_test), np.transpose(expected), atol=1e-2)


@pytest.mark.parametrize("vector", ["supervector", "segments", "log-covariance"])
def test_svm_vectors_are_normalized_and_separate_speakers(vector):
    (X, y), (X_test, y_test) = make_frames(4, 6, lengths=(80, 90)), make_frames(lengths=(80, 90), seed=1)
    model = SVMVerifier(vector=vector).fit(X, y)
    assert_allclose(np.linalg.norm(model.vectors(X_test), axis=1), 1, rtol=1e-5)
    assert model.score(X_test, y_test) > 0.9


@pytest.mark.parametrize("n_segments", [1, 8], ids=["tall", "wide"])
def test_svm_projects_out_nuisance_directions(n_segments):
    X, y = make_frames(4, 4)
    model = SVMVerifier(vector=TimeSegments(n_segments), n_nuisance=2).fit(X, y)
    vectors = model.vectorizer_.transform(X).reshape(4, 4, -1)
    axes = PCA(2).fit((vectors - vectors.mean(axis=1, keepdims=True)).reshape(16, -1)).components_
    assert_allclose(abs(model.nuisance_ @ axes.T), np.eye(2), atol=1e-3)
    assert_allclose(model.vectors(X) @ axes.T, 0, atol=1e-4)


def test_svm_samples_max_negatives_evenly():
    X, y = make_frames(6, 10)
    model = SVMVerifier(vector=VECTORIZER, max_negatives=20).fit(X[:50], y[:50], background=X[50:])
    assert model.negative_owners_.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, *[None] * 10]
    assert model.score(X, y) > 0.95


def test_svm_remove_purges_negatives_and_retrains():
    X, y = make_frames(4, 4)
    params = {"kernel": "rbf", "C": 10, "gamma": 0.5}
    model = SVMVerifier(vector=VECTORIZER, **params).fit(X, y)
    purged = model.negatives_[model.negative_owners_ == 1]
    saved = pickle.dumps(model.remove(1))
    assert_array_equal([saved.count(vector.tobytes()) for vector in purged], [0] * 4)
    expected = [
        compute_svc_scores(model, select_by_mask(X, y != 1), y[y != 1] == speaker, X, **params)
        for speaker in (0, 2, 3)
    ]
    assert_allclose(model.decision_function(X), np.transpose(expected), atol=1e-2)


def test_svm_raises_without_negatives():
    with pytest.raises(ValueError, match="second speaker, or pass background"):
        SVMVerifier().fit(*make_frames(1))


def test_svm_negatives_include_rare_speaker():
    X, y = make_frames(2, 27)
    model = SVMVerifier(vector=VECTORIZER, max_negatives=4).fit(X[:28], y[:28])
    assert set(model.negative_owners_) == {0, 1}


def test_grid_search_sets_parameters_of_named_vector():
    search = GridSearchCV(SVMVerifier(), {"vector__n_components": [2, 4]}, cv=2, error_score="raise")
    model = search.fit(*make_frames(n_utterances=4)).best_estimator_
    assert model.vectorizer_.n_components == search.best_params_["vector__n_components"]
    assert type(SVMVerifier().set_params(vector="segments", vector__n_segments=2).vector) is TimeSegments
