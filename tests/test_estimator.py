import pickle

import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from tests.support import make_frames

X, Y = make_frames(n_speakers=12, n_utterances=4)


@pytest.mark.filterwarnings("ignore:.*will reject most target trials")
@pytest.mark.parametrize(
    "wrap",
    [
        sk.SpeakerVerifier,
        lambda inner: sk.CohortNormalizer(make_pipeline(inner)),
        lambda inner: sk.ScoreFusion([("inner", inner)]),
    ],
    ids=["SpeakerVerifier", "pipeline", "fusion"],
)
def test_fitted_search_parameter_survives_fit_clone_and_pickle(wrap):
    search = GridSearchCV(sk.CovarianceVerifier(), {"shrinkage": [0.9]}, cv=2).fit(X, Y)
    expected = wrap(sk.CovarianceVerifier(shrinkage=0.9)).fit(X, Y).decision_function(X)
    model = wrap(search)
    for estimator in model, clone(model), pickle.loads(pickle.dumps(model)):
        assert_allclose(estimator.fit(X, Y).decision_function(X), expected)


def test_unfitted_search_parameter_raises_type_error():
    with pytest.raises(TypeError, match="or a fitted search"):
        sk.SpeakerVerifier(GridSearchCV(sk.CovarianceVerifier(), {})).fit(X, Y)


def test_set_params_rejects_nested_parameter_of_non_estimator():
    with pytest.raises(ValueError, match="estimator__relevance cannot be set, since estimator=None"):
        sk.SpeakerVerifier().set_params(estimator__relevance=4)


def test_set_params_rejects_nested_parameter_of_fitted_search():
    search = GridSearchCV(sk.CovarianceVerifier(), {"shrinkage": [0.9]}, cv=2).fit(X, Y)
    for model, prefix in [
        (sk.SpeakerVerifier(search), "estimator"),
        (sk.CohortNormalizer(make_pipeline(search)), "estimator__gridsearchcv"),
        (sk.ScoreFusion([("inner", search)]), "inner"),
    ]:
        with pytest.raises(ValueError, match=f"since {prefix} is a fitted search.*best_estimator_"):
            model.set_params(**{f"{prefix}__estimator__shrinkage": 0.123})
    assert search.estimator.shrinkage != 0.123
    model = sk.SpeakerVerifier(search).set_params(estimator=search.best_estimator_, estimator__shrinkage=0.5)
    assert model.estimator.shrinkage == 0.5
