import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skspeaker as sk
from skspeaker.metrics import cllr, detection_cost, min_detection_cost

Y = np.arange(12).repeat(6)
X = np.random.default_rng(0).normal(size=(12, 8))[Y] + np.random.default_rng(1).normal(size=(len(Y), 8))
SCORERS = {
    "eer": sk.eer_scorer,
    "unseen": sk.make_eer_scorer("unseen"),
    "min_dcf": sk.make_trial_scorer(min_detection_cost, p_target=0.05),
    "dcf": sk.make_trial_scorer(detection_cost, p_target=0.5),
    "cllr": sk.make_trial_scorer(cllr),
}


@pytest.mark.filterwarnings("ignore:.*will reject most target trials")
@pytest.mark.parametrize("verifier", [sk.EmbeddingVerifier(), sk.SpeakerVerifier(sk.EmbeddingVerifier())])
def test_multimetric_scorer_and_cross_val_trials_score_once(verifier):
    counts = []
    front_end = FunctionTransformer(lambda X: counts.append(len(X)) or X)
    model = make_pipeline(front_end, verifier).fit(X[:60:2], Y[:60:2])
    expected = {name: scorer(model, X[1::2], Y[1::2]) for name, scorer in SCORERS.items()}
    counts.clear()
    assert sk.make_multimetric_scorer(SCORERS)(model, X[1::2], Y[1::2]) == expected
    sk.cross_val_trials(model, X[1::2], Y[1::2], cv="prefit")
    assert counts == [36, 36]


def test_multimetric_scorer_works_in_pickled_search():
    scorer = sk.make_multimetric_scorer(SCORERS)
    search = GridSearchCV(sk.EmbeddingVerifier(), {}, scoring=scorer, refit="eer", cv=sk.OpenSetKFold())
    restored = pickle.loads(pickle.dumps(search.fit(X, Y)))
    assert {f"mean_test_{name}" for name in SCORERS} <= restored.cv_results_.keys()
    assert repr(restored.scoring) == repr(scorer)


@pytest.mark.parametrize("scorers", [{}, [sk.eer_scorer], {"cllr": cllr}])
def test_make_multimetric_scorer_rejects_invalid_scorers(scorers):
    with pytest.raises(TypeError, match=r"scorers.* must be"):
        sk.make_multimetric_scorer(scorers)
