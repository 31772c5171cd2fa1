"""Pipelines in scikit-learn's model selection, and loaded in another process."""

import subprocess
import sys

import joblib
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker.datasets import make_speakers
from skspeaker.evaluation import OpenSetKFold, eer_scorer
from tests.estimators import VERIFIERS, parametrize_cases
from tests.support import select_by_mask

GRID = {"subbandpca__n_components": [4, 5, 6]}


def make_fusion_pipeline(*leading_steps, memory=None):
    fusion = sk.MappedWeightedFusion(sk.CovarianceVerifier())
    return make_pipeline(*leading_steps, sk.SubbandMFCC(), sk.SubbandPCA(), fusion, memory=memory)


def make_search(pipeline, grid=GRID, **options):
    return GridSearchCV(
        pipeline, grid, **{"scoring": eer_scorer, "cv": OpenSetKFold(), "error_score": "raise"} | options
    )


def get_mean_scores(fitted):
    return fitted.cv_results_["mean_test_score"]


def compute_cv_score(pipeline, X, y, splits):
    """Return the negated mean EER over `splits`, computed without scikit-learn's cross-validation."""
    eers = []
    for train, test in splits:
        model = clone(pipeline).fit([X[i] for i in train], y[train])
        scores = model.decision_function([X[i] for i in test])
        eers.append(sk.equal_error_rate((y[test, None] == model.classes_).ravel(), scores.ravel()))
    return -np.mean(eers)


@pytest.fixture(scope="module")
def short_corpus():
    """Short text-independent utterances, so that the candidates have different error rates."""
    return make_speakers(6, 6, duration=0.5)


@pytest.fixture(scope="module")
def expected_scores(short_corpus):
    candidates = [make_fusion_pipeline().set_params(subbandpca__n_components=count) for count in [4, 5, 6]]
    scores = [
        compute_cv_score(pipeline, *short_corpus, OpenSetKFold().split(*short_corpus))
        for pipeline in candidates
    ]
    assert len(set(scores)) > 1
    return scores


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_grid_search_accepts_paths(short_corpus, expected_scores, tmp_path, n_jobs):
    paths = [tmp_path / f"{index}.wav" for index in range(len(short_corpus[0]))]
    for path, (samples, rate) in zip(paths, short_corpus[0], strict=True):
        soundfile.write(path, samples, rate, subtype="FLOAT")
    fitted = make_search(make_fusion_pipeline(), n_jobs=n_jobs).fit(paths, short_corpus[1].astype(str))
    assert_allclose(get_mean_scores(fitted), expected_scores)
    assert_array_equal(sk.as_verifier(fitted).classes_, list("012345"))


def test_grid_search_supports_pipeline_memory(short_corpus, expected_scores, tmp_path):
    assert_allclose(
        get_mean_scores(make_search(make_fusion_pipeline(memory=str(tmp_path))).fit(*short_corpus)),
        expected_scores,
    )
    assert list(tmp_path.rglob("output.pkl"))


@pytest.mark.parametrize("routing", [False, True])
def test_integer_cv_is_stratified(short_corpus, routing):
    X, y = short_corpus
    folds = np.arange(36) % 6 // 2
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(3)]
    expected = compute_cv_score(make_fusion_pipeline(), X, y, splits)
    with config_context(enable_metadata_routing=routing):
        assert cross_val_score(
            make_fusion_pipeline(), X, y, cv=3, error_score="raise", params={}
        ).mean() == pytest.approx(1 + expected)
        assert get_mean_scores(make_search(make_fusion_pipeline(), {}, cv=3).fit(X, y)) == pytest.approx(
            [expected]
        )


@pytest.mark.parametrize("inner", [None, sk.CovarianceVerifier()], ids=["default", "given"])
def test_grid_search_sets_nested_parameter(short_corpus, inner):
    name, pipeline = "mappedweightedfusion__estimator__shrinkage", make_fusion_pipeline()
    expected = [
        compute_cv_score(
            pipeline.set_params(**{name: value}), *short_corpus, OpenSetKFold().split(*short_corpus)
        )
        for value in (0, 0.6)
    ]
    assert expected[0] != expected[1]
    pipeline.set_params(mappedweightedfusion__estimator=inner)
    assert_allclose(get_mean_scores(make_search(pipeline, {name: [0, 0.6]}).fit(*short_corpus)), expected)


@pytest.mark.parametrize("routing", [False, True])
def test_grid_search_passes_groups_to_splitter(short_corpus, routing):
    X, y = short_corpus
    groups = np.arange(36) % 3
    pipeline = make_fusion_pipeline().set_params(mappedweightedfusion__mapping=False)
    expected = compute_cv_score(pipeline, X, y, OpenSetKFold().split(X, y, groups))
    assert expected != compute_cv_score(pipeline, X, y, OpenSetKFold().split(X, y))
    with config_context(enable_metadata_routing=routing):
        assert get_mean_scores(make_search(pipeline, {}).fit(X, y, groups=groups)) == pytest.approx(
            [expected]
        )


def test_metadata_routing_passes_groups_to_verifier(short_corpus):
    X, y = short_corpus
    groups = np.arange(36) % 2
    expected = sk.as_verifier(make_fusion_pipeline()).fit(X, y, groups=groups).decision_function(X)
    with config_context(enable_metadata_routing=True):
        assert_allclose(make_fusion_pipeline().fit(X, y, groups=groups).decision_function(X), expected)
    assert not np.allclose(make_fusion_pipeline().fit(X, y).decision_function(X), expected)


@pytest.mark.parametrize("cached", [False, True])
def test_degrade_in_grid_search_applies_only_to_test_data(short_corpus, tmp_path, cached):
    X, y = short_corpus
    pipeline = make_fusion_pipeline(
        sk.Degrade("white", apply="predict"), memory=str(tmp_path) if cached else None
    )
    is_test = np.arange(36) % 2 == 0
    fitted = make_search(
        pipeline, {"degrade__snr": [5, 60]}, cv=[(np.flatnonzero(~is_test), np.flatnonzero(is_test))]
    ).fit(X, y)
    clean_pipeline = make_fusion_pipeline().fit(select_by_mask(X, ~is_test), y[~is_test])
    expected = [
        eer_scorer(clean_pipeline, sk.Degrade("white", snr=snr).transform(X[::2]), y[::2]) for snr in (5, 60)
    ]
    assert_allclose(get_mean_scores(fitted), expected)
    assert expected[0] < expected[1]


@parametrize_cases([case for case in VERIFIERS if case.input_kind != "frames"])
def test_grid_search_supports_audio_and_embedding_verifiers(case):
    assert (
        make_search(make_pipeline(case.clone_estimator()), {}, cv=2).fit(*case.get_data()).best_score_ > -0.3
    )


def test_saved_model_scores_are_identical_in_new_process(short_corpus, tmp_path):
    jobs = [(case.get_fitted(), case.get_data("test")[0]) for case in VERIFIERS]
    jobs.append((make_search(make_fusion_pipeline()).fit(*short_corpus).best_estimator_, short_corpus[0]))
    joblib.dump(jobs, tmp_path / "jobs")
    script = "import joblib; joblib.dump([m.decision_function(X) for m, X in joblib.load('jobs')], 'scores')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for (model, X), scores in zip(jobs, joblib.load(tmp_path / "scores"), strict=True):
        assert_array_equal(scores, model.decision_function(X))
