"""Meta-estimators preserve the decisions of an inner SpeakerVerifier."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skspeaker as sk
from tests.support import make_frames

WRAPPERS = {
    "pipeline": lambda inner: sk.as_verifier(make_pipeline(FunctionTransformer(), inner)),
    "augmented": lambda inner: sk.Augmented(inner, n_copies=0),
    "cohort": lambda inner: sk.CohortNormalizer(inner),
    "fusion": lambda inner: sk.ScoreFusion(
        [("covariance", make_pipeline(sk.SubbandMFCC(), sk.CovarianceVerifier())), ("decision", inner)],
        weights=[1, 9],
    ),
    "nested": lambda inner: sk.as_verifier(make_pipeline(sk.CohortNormalizer(make_pipeline(inner)))),
    "search": lambda inner: GridSearchCV(sk.CohortNormalizer(inner), {}, cv=2),
}


@pytest.fixture(scope="module")
def corpus(synthetic_corpus):
    """Training data of three speakers, and one test recording each of these and of three impostors."""
    X, y = synthetic_corpus
    names = np.array(["ada", "bo", "cy", "di", "ed", "flo"])[y]
    train = [index for index in range(18) if index % 6 > 1]
    return [X[index] for index in train], names[train], X[::6], names[::6]


@pytest.fixture(scope="module")
def unwrapped(corpus):
    return sk.SpeakerVerifier(unknown_label="nobody").fit(*corpus[:2])


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrapper_preserves_decisions(corpus, unwrapped, wrapper):
    X, y, X_test, y_test = corpus
    model = WRAPPERS[wrapper](sk.SpeakerVerifier(unknown_label="nobody")).fit(X, y)
    expected = ["ada", "bo", "cy", "nobody", "nobody", "nobody"]
    assert model.predict(X_test).tolist() == unwrapped.predict(X_test).tolist() == expected
    assert pickle.loads(pickle.dumps(model)).predict(X_test).tolist() == expected
    trials = sk.cross_val_trials(model, X_test, y_test, cv="prefit")
    assert_array_equal(trials.is_accepted, unwrapped.decision_function(X_test).ravel() > 0)


@pytest.mark.parametrize("wrap", [make_pipeline, FrozenEstimator])
def test_as_verifier_predict_follows_enrollment(corpus, unwrapped, wrap):
    model, X_test = sk.as_verifier(wrap(unwrapped)), corpus[2]
    assert_array_equal(model.predict(X_test), unwrapped.predict(X_test))
    assert model.remove("bo").predict(X_test[:2]).tolist() == ["ada", "nobody"]
    assert model.remove("ada").remove("cy").predict(X_test[:1]).tolist() == ["nobody"]


def test_fusion_predicts_unknown_if_any_speaker_verifier_rejects(corpus):
    X, y, X_test, _ = corpus
    members = [("default", sk.SpeakerVerifier()), ("strict", sk.SpeakerVerifier(false_accept_rate=1e-300))]
    assert set(sk.ScoreFusion(members, mapping=False).fit(X, y).predict(X_test)) == {"unknown"}


@pytest.mark.filterwarnings("ignore:.*will reject most target trials")
def test_band_fusion_preserves_decisions():
    X, y = make_frames(n_speakers=12, n_utterances=4, shape=(2, 3))
    inner = sk.SpeakerVerifier(sk.CovarianceVerifier(), false_accept_rate=1e-300)
    assert set(sk.MappedWeightedFusion(inner, "equal", mapping=False).fit(X, y).predict(X)) == {-1}
