import json
import pickle
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skspeaker import CovarianceVerifier, SubbandMFCC, UnusableRecording, as_verifier
from skspeaker.datasets import make_speakers
from skspeaker.evaluation import (
    OpenSetKFold,
    cross_val_trials,
    eer_scorer,
    evaluate,
    make_eer_scorer,
    make_trial_scorer,
)
from skspeaker.metrics import cllr, equal_error_rate, min_detection_cost


def make_embeddings(n_speakers, n_per_speaker=6):
    rng = np.random.default_rng(0)
    y = np.arange(n_speakers).repeat(n_per_speaker)
    return rng.normal(size=(n_speakers, 3))[y] + 0.6 * rng.normal(size=(len(y), 3)), y


X, y = make_embeddings(9)
SESSIONS = np.tile(["a", "a", "b", "b", "c", "c"], 9)


class NearestCentroidScorer(ClassifierMixin, BaseEstimator):
    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(self, radius=1.5, needs_groups=False):
        self.radius = radius
        self.needs_groups = needs_groups

    def fit(self, X, y, groups=None):
        assert not self.needs_groups or len(groups) == len(y)
        self.classes_ = np.unique(y)
        self.means_ = np.array([X[y == name].mean(axis=0) for name in self.classes_])
        return self

    def decision_function(self, X):
        return self.radius - np.linalg.norm(X[:, None] - self.means_, axis=2)


class NearestCentroidVerifier(NearestCentroidScorer):
    def verify(self, X, claimed):
        return self.decision_function(X)[:, self.classes_.searchsorted(claimed)] > 0

    def score_samples(self, X):
        return 3 * self.decision_function(X) + 1


@pytest.mark.parametrize("seed", range(40))
def test_open_set_kfold_yields_both_trial_classes_and_disjoint_sessions(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 7, size=rng.integers(2, 9))
    speakers = np.append(np.arange(len(counts)).repeat(counts), [0, 0])
    groups = np.append(rng.integers(3, size=counts.sum()), [0, 1])
    cv = OpenSetKFold(rng.integers(2, 6), shuffle=seed % 2, random_state=seed)
    single_session_speakers = {name for name in speakers if len(set(groups[speakers == name])) == 1}
    splits = list(cv.split(None, speakers, groups))
    assert len(splits) == cv.get_n_splits()
    for train, test in splits:
        enrolled, tested = set(speakers[train]), set(speakers[test])
        sessions = [set(zip(speakers[indices], groups[indices], strict=True)) for indices in (train, test)]
        assert not sessions[0] & sessions[1]
        assert enrolled and enrolled <= tested and len(tested) > 1 and not enrolled & single_session_speakers
        assert tested - enrolled or (len(counts) == 2 and not single_session_speakers)
    assert single_session_speakers <= {name for _, test in splits for name in speakers[test]}


def test_open_set_kfold_holds_out_each_speaker_once_without_repeated_targets():
    trials = pd.DataFrame(cross_val_trials(NearestCentroidScorer(), X, y))
    assert trials[trials.is_unseen].groupby("speaker").fold.nunique().tolist() == [1] * 9
    assert trials[trials.is_target].recording.is_unique


def test_open_set_kfold_shuffle_is_seeded():
    def get_test_indices(**options):
        return [test.tolist() for _, test in OpenSetKFold(**options).split(X, y)]

    assert (
        get_test_indices()
        != get_test_indices(shuffle=True)
        == get_test_indices(shuffle=True)
        != get_test_indices(shuffle=True, random_state=1)
    )


@pytest.mark.parametrize(
    ("speakers", "groups", "message"),
    [
        ([1, 1, 1], None, "at least 2 speakers"),
        ([1, 2, 3], None, "only one recording"),
        ([1, 1, 2], [0, 0, 1], "only one session"),
        ([1, 1, 2], [0, 1], "groups has shape"),
        ([1, 1], None, "y has 2 labels; expected 3"),
        (None, None, "y is required"),
    ],
)
def test_open_set_kfold_raises_on_invalid_labels(speakers, groups, message):
    with pytest.raises(ValueError, match=message):
        next(OpenSetKFold().split(["a", "b", "c"], speakers, groups))


@pytest.mark.parametrize("impostors", ["all", "unseen"])
def test_eer_scorer_matches_roc_curve(impostors):
    model = NearestCentroidScorer().fit(X[:36:2], y[:36:2])
    trials = [
        (speaker == claim, score)
        for speaker, scores in zip(y, model.decision_function(X), strict=True)
        for claim, score in enumerate(scores)
        if speaker == claim or speaker > 5 or impostors == "all"
    ]
    false_accept_rates, true_accept_rates, _ = roc_curve(*zip(*trials, strict=True))
    expected = np.interp(0, false_accept_rates + true_accept_rates - 1, false_accept_rates)
    assert pickle.loads(pickle.dumps(make_eer_scorer(impostors)))(model, X, y) == pytest.approx(-expected)


def test_cllr_scorer_uses_llrs_if_available():
    is_target, scorer = y[:, None] == np.arange(9), make_trial_scorer(cllr)
    scores = NearestCentroidScorer().fit(X, y).decision_function(X)
    assert scorer(NearestCentroidScorer().fit(X, y), X, y) == pytest.approx(-cllr(is_target, scores))
    assert scorer(make_pipeline(NearestCentroidVerifier()).fit(X, y), X, y) == pytest.approx(
        -cllr(is_target, 3 * scores + 1)
    )


def test_eer_scorer_accepts_binary_classifier():
    X_separable = X[:12] + 20 * y[:12, None]
    assert eer_scorer(LogisticRegression().fit(X_separable, y[:12]), X_separable, y[:12]) == 0


def test_scorers_raise_on_missing_trial_class():
    model = NearestCentroidScorer().fit(X, y)
    with pytest.raises(ValueError, match="no unseen impostor"):
        make_eer_scorer("unseen")(model, X, y)
    with pytest.raises(ValueError, match="no target"):
        eer_scorer(model, X, y + 100)
    with pytest.raises(ValueError, match="no impostor"):
        eer_scorer(NearestCentroidScorer().fit(X[:6], y[:6]), X[:6], y[:6])
    with pytest.raises(ValueError, match="impostors must be"):
        make_eer_scorer("seen")


@pytest.mark.parametrize("routing", [False, True])
def test_scorers_work_in_multimetric_grid_search(routing):
    scoring = {"eer": eer_scorer, "dcf": make_trial_scorer(min_detection_cost, p_target=0.5)}
    pipeline = make_pipeline(FunctionTransformer(), NearestCentroidScorer())
    search = GridSearchCV(
        pipeline, {"nearestcentroidscorer__radius": [1]}, scoring=scoring, refit="eer", cv=OpenSetKFold()
    )
    groups = np.tile([0, 1, 2], 18)
    with config_context(enable_metadata_routing=routing):
        results = search.fit(X, y, groups=groups).cv_results_
    trials = pd.DataFrame(cross_val_trials(pipeline, X, y, groups=groups))
    for fold, fold_trials in trials.groupby("fold"):
        assert -results[f"split{fold}_test_eer"] == pytest.approx(
            equal_error_rate(fold_trials.is_target, fold_trials.score)
        )
        cost = min_detection_cost(fold_trials.is_target, fold_trials.score, p_target=0.5)
        assert -results[f"split{fold}_test_dcf"] == pytest.approx(cost)


def test_cross_val_trials_matches_reference_loop():
    names, expected = np.array(list("abcdefghi"))[y], []
    for fold, (train, test) in enumerate(OpenSetKFold().split(X, names)):
        model = NearestCentroidScorer().fit(X[train], names[train])
        for index in test:
            for claim, score in zip(model.classes_, model.decision_function(X[[index]])[0], strict=True):
                speaker = names[index]
                expected.append(
                    (index, speaker, claim, speaker == claim, speaker not in model.classes_, fold, score)
                )
    reverse_indexed_names = pd.Series(names, index=np.arange(54)[::-1])
    trials = cross_val_trials(NearestCentroidScorer(), pd.DataFrame(X), reverse_indexed_names)
    assert list(zip(*trials.values(), strict=True)) == expected


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_cross_val_trials_routes_groups_to_inner_splitter_and_estimator(routing, in_pipeline):
    model = NearestCentroidVerifier(needs_groups=True)
    model = make_pipeline(FunctionTransformer(), model) if in_pipeline else model
    search = GridSearchCV(model, {}, scoring=eer_scorer, cv=GroupKFold(2), error_score="raise")
    with config_context(enable_metadata_routing=routing):
        nested, direct = (cross_val_trials(estimator, X, y, groups=SESSIONS) for estimator in (search, model))
    pd.testing.assert_frame_equal(pd.DataFrame(nested), pd.DataFrame(direct))
    assert "is_accepted" in nested


def test_cross_val_trials_splits_params_except_background():
    class ParamCheckingScorer(NearestCentroidScorer):
        def fit(self, X, y, sample_weight, background):
            assert (sample_weight == y).all() and len(background) == 54
            return super().fit(X, y)

    assert (
        cross_val_trials(ParamCheckingScorer(), X, y, params={"sample_weight": y, "background": X}).fold.max()
        == 2
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("unusable_index", [1, 10, 19])
@pytest.mark.parametrize("error_score", [None, "raise", np.nan])
def test_cross_val_trials_reports_original_index_of_unusable_recording(unusable_index, error_score):
    recordings, speakers = make_speakers(5, 4, duration=0.4)
    recordings[unusable_index] = np.zeros(8000)
    model = make_pipeline(SubbandMFCC(), CovarianceVerifier())
    if error_score is not None:
        model = GridSearchCV(model, {}, scoring=eer_scorer, cv=OpenSetKFold(2), error_score=error_score)
    with pytest.raises(UnusableRecording, match=f"Recording {unusable_index} cannot"):
        cross_val_trials(model, recordings, speakers)


def test_evaluate_reports_index_of_unusable_background_recording():
    recordings, speakers = make_speakers(3, 3, duration=0.4)
    model = as_verifier(make_pipeline(SubbandMFCC(), CovarianceVerifier()))
    with pytest.raises(UnusableRecording, match=r"Recording 0 .* background") as caught:
        evaluate(model, recordings, speakers, params={"background": [(np.zeros(8000), 16000)]})
    assert (caught.value.in_background, caught.value.reason) == (True, "it is silent")


def test_cross_val_trials_subsampling_preserves_targets_and_eer():
    dataset = make_embeddings(150)
    full, sample = (
        cross_val_trials(NearestCentroidScorer(), *dataset, max_trials=limit) for limit in (None, 10_000)
    )
    assert (sample.score[sample.is_target] == full.score[full.is_target]).all()
    assert (~sample.is_target).sum() == pytest.approx(10_000, rel=0.05)
    rates = [equal_error_rate(trials.is_target, trials.score) for trials in (full, sample)]
    assert rates[0] == pytest.approx(rates[1], abs=0.01)


def test_evaluate_prefit_reports_far_frr_and_cllr():
    model = NearestCentroidVerifier().fit(X[:36:2], y[:36:2])
    report = evaluate(model, X[1::2], y[1::2], cv="prefit")
    scores, is_target = model.decision_function(X[1::2]), y[1::2, None] == np.arange(6)
    assert (report.all.n_targets, report.all.n_impostors, report.unseen.n_impostors) == (18, 144, 54)
    assert report.unseen.false_accept_rate == np.mean(scores[18:] > 0)
    assert report.all.refusal_rate == np.mean(scores[is_target] <= 0)
    assert report.all.cllr == pytest.approx(cllr(is_target, 3 * scores + 1))
    assert report.all.eer_interval[0] < report.all.eer < report.all.eer_interval[1]
    assert json.loads(json.dumps(report.to_dict()))["all"]["eer"] == equal_error_rate(is_target, scores)
    assert f"{report.unseen.false_accept_rate:.2%}" in repr(report)


def test_evaluate_two_speakers_has_no_unseen_impostors():
    model = NearestCentroidScorer()
    report = evaluate(model, X[:12], y[:12])
    assert report.unseen is report.all.eer_interval is report.all.false_accept_rate is None
    assert "unseen impostors may be higher" in str(report) and "model threshold" not in str(report)
    assert not hasattr(model, "classes_")


def test_evaluate_requires_explicit_cv_for_fitted_model():
    with pytest.raises(ValueError, match="cv='prefit'"):
        evaluate(NearestCentroidScorer().fit(X, y), X, y)
    with pytest.raises(NotFittedError):
        evaluate(NearestCentroidScorer(), X, y, cv="prefit")
    assert cross_val_trials(NearestCentroidScorer().fit(X, y), X, y, cv=2).fold.max() == 1
