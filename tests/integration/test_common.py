"""Tests that apply to every estimator."""

import inspect
import pickle
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import skspeaker
from skspeaker import Features, MappedWeightedFusion, NuisanceWhitening, SubbandMFCC, UnusableRecording
from skspeaker.testing import check_verifier
from skspeaker.testing._conventions import CONVENTION_CHECKS
from tests.estimators import (
    CLUSTERER,
    DIARIZER,
    ESTIMATORS,
    FRAME_VERIFIERS,
    SPEAKER_NAMES,
    SPEAKER_VERIFIERS,
    TRANSFORMERS,
    VERIFIERS,
    parametrize_cases,
)
from tests.support import collect_pickled_objects, get_pickled_names, make_frames


def test_estimator_cases_cover_every_public_estimator():
    classes = [value for name in skspeaker.__all__ if inspect.isclass(value := getattr(skspeaker, name))]
    public = {cls for cls in classes if issubclass(cls, BaseEstimator) and not inspect.isabstract(cls)}
    # ScoreCalibrator takes trials instead of recordings, and passes scikit-learn's own checks.
    assert public == {type(case.estimator) for case in [*ESTIMATORS, CLUSTERER, DIARIZER]} | {
        skspeaker.ScoreCalibrator
    }


@pytest.mark.parametrize("package", ["skspeaker", "skspeaker.plots", "skspeaker.base", "skspeaker.datasets"])
def test_public_signatures_can_be_inspected(package):
    module = import_module(package)
    public = [getattr(module, name) for name in module.__all__]
    members = [value for cls in filter(inspect.isclass, public) for value in vars(cls).values()]
    functions = [getattr(value, "__func__", value) for value in public + members]
    assert all(map(inspect.signature, filter(inspect.isfunction, functions)))


@parametrize_cases(VERIFIERS)
def test_check_verifier(case):
    check_verifier(case.estimator, takes=case.input_kind)


@parametrize_cases(TRANSFORMERS)
@pytest.mark.parametrize("check", CONVENTION_CHECKS)
def test_transformer_passes_convention_checks(case, check):
    check(case)


def test_nuisance_whitening_passes_sklearn_checks():
    estimator_checks.check_estimator(NuisanceWhitening(), on_skip=None)


@parametrize_cases([*ESTIMATORS, CLUSTERER, DIARIZER])
def test_docstring_lists_every_parameter(case):
    cls = type(case.estimator)
    documented = {
        name for line in inspect.getdoc(cls).splitlines() for name in line.split(" : ")[0].split(", ")
    }
    assert set(inspect.signature(cls).parameters) <= documented


@parametrize_cases([case for case in ESTIMATORS if case.name != "whitening"])
def test_series_is_indexed_by_position(case):
    X, y = case.get_data()
    index = np.arange(len(X))[::-1]
    series = pd.Series(X, index=index)
    model = case.clone_estimator().fit(series, pd.Series(SPEAKER_NAMES[y], index=index))
    assert_array_equal(case.compute_output(model, series), case.compute_output(case.get_fitted(), X))


@parametrize_cases([*ESTIMATORS, CLUSTERER, DIARIZER])
def test_pickle_contains_no_audio_or_sklearn_estimator(case):
    objects = collect_pickled_objects(case.get_fitted())
    sklearn_objects = [value for value in objects if type(value).__module__.startswith("sklearn")]
    assert not [value for value in sklearn_objects if isinstance(value, BaseEstimator)]
    if case.input_kind == "audio":
        lengths = {len(samples) for samples, _ in case.get_data()[0]}
        assert not [
            value for value in objects if isinstance(value, np.ndarray) and lengths & set(value.shape)
        ]


@parametrize_cases([*ESTIMATORS, CLUSTERER, DIARIZER])
def test_pickle_refers_to_no_private_module(case):
    """A private class that fails this lacks `register_tag`."""
    assert get_pickled_names(case.get_fitted()) == {"skspeaker._estimator._restore"}
    assert pickle.dumps(case.get_fitted()).count(b"skspeaker._") == 1


@parametrize_cases([*ESTIMATORS, CLUSTERER, DIARIZER])
def test_load_raises_for_newer_format(case, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("skspeaker._estimator.FORMAT_VERSION", 999)
        pickled = pickle.dumps(case.clone_estimator())
    with pytest.raises(ValueError, match=r"format 999.*Upgrade"):
        pickle.loads(pickled)


@parametrize_cases(VERIFIERS)
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 15, "15 labels; expected 16"),
        (["a"] * 15 + [None], "recording 15 is missing"),
        ([1] * 15 + [np.nan], "recording 15 is missing"),
        (["a"] * 15 + [" "], "recording 15 is missing"),
        (["7"] * 8 + [7] * 8, "mixes strings"),
        (None, "y is required"),
    ],
    ids=["short", "none", "nan", "blank", "mixed", "absent"],
)
def test_fit_raises_for_invalid_labels(case, labels, message):
    with pytest.raises(ValueError, match=message):
        case.clone_estimator().fit(case.get_data()[0], labels)


@parametrize_cases([case for case in ESTIMATORS if case.name != "whitening"])
def test_single_recording_raises_except_in_speaker_verifier(case):
    model, single = case.get_fitted(), case.get_data()[0][0]
    if case in SPEAKER_VERIFIERS:
        assert_array_equal(case.compute_output(model, single), case.compute_output(model, [single])[0])
    else:
        with pytest.raises(ValueError, match=r"(?i)single recording|list of recordings"):
            case.compute_output(model, single)
    with pytest.raises(ValueError, match="at least one recording"):
        case.compute_output(model, [])


@parametrize_cases(FRAME_VERIFIERS)
def test_frame_verifier_raises_for_waveforms(case, synthetic_corpus):
    X, y = synthetic_corpus
    raw_arrays = [samples for samples, _ in X]
    for waveforms in [X, raw_arrays, np.array(raw_arrays), ["utterance.wav"] * len(X)]:
        with pytest.raises(ValueError, match="front end"):
            case.clone_estimator().fit(waveforms, y)


@parametrize_cases(FRAME_VERIFIERS)
def test_frame_verifier_reports_index_of_invalid_frames(case):
    model, valid = case.get_fitted(), case.get_data()[0][0]
    for frames, reason in [(valid.frames[:0], "empty"), (valid.frames * np.nan, "not finite")]:
        with pytest.raises(UnusableRecording, match=f"Recording 2 .*{reason}"):
            model.decision_function([valid, valid, Features(frames, valid.noise_level, valid.speech_level)])


@parametrize_cases(FRAME_VERIFIERS)
def test_frame_verifier_treats_2d_array_as_one_band(case):
    X, y = make_frames()
    wrapped = [Features(frames[:, None]) for frames in X]
    expected = case.clone_estimator().fit(wrapped, y).decision_function(wrapped)
    X_float64 = [np.asfortranarray(frames, float) for frames in X]
    model = case.clone_estimator().fit(X_float64, y)
    assert_array_equal(model.decision_function(X_float64), expected)
    with pytest.raises(ValueError, match=r"4 features.*5"):
        model.decision_function([X[0][:, :4]])


@parametrize_cases(FRAME_VERIFIERS)
@pytest.mark.parametrize("n_frames", [1, 3])
def test_frame_verifier_handles_fewer_frames_than_features(case, n_frames):
    X, y = make_frames(shape=(8,))
    short = [frames[:n_frames] for frames in X]
    for model in [case.clone_estimator().fit(X, y), case.clone_estimator().fit(short, y)]:
        assert np.isfinite(model.decision_function(short + X)).all()


@parametrize_cases(FRAME_VERIFIERS)
def test_frame_verifier_handles_constant_feature(case):
    (X, y), (X_test, y_test) = make_frames(), make_frames(seed=1)
    X, X_test = ([np.c_[frames, np.full(len(frames), 0.1)] for frames in split] for split in (X, X_test))
    assert np.mean(case.clone_estimator().fit(X, y).predict(X_test) == y_test) >= 0.75


@parametrize_cases(FRAME_VERIFIERS)
def test_frame_verifier_works_in_band_fusion_and_grid_search(case, synthetic_corpus):
    X, y = synthetic_corpus[0][:18], synthetic_corpus[1][:18]
    pipeline = make_pipeline(SubbandMFCC(n_bands=2, n_mfcc=6), case.clone_estimator())
    grid = {pipeline.steps[-1][0]: [case.clone_estimator(), MappedWeightedFusion(case.clone_estimator())]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y)
    assert search.cv_results_["mean_test_score"].min() > 0.7
    assert search.decision_function(X).shape == (18, 3)
