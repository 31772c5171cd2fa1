"""Models saved by every release must load, with the scores of that release."""

import inspect
import pickle
import pkgutil
import sys
from importlib import import_module
from types import ModuleType

import joblib
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator

import skspeaker as sk
from skspeaker import _format_1
from skspeaker._estimator import FORMAT_VERSION
from skspeaker._persistence import rename_fields, resolve_stable_name
from skspeaker._persistence._renames import RENAMES
from skspeaker.datasets import make_speakers
from tests.compatibility.saved_models import SAVED_DIRECTORY, compute_output
from tests.support import get_pickled_names

FORMAT_1_VERIFIER_PATHS = sorted(SAVED_DIRECTORY.glob("format-1/decisions/*.joblib"))


def get_fixture_id(path):
    return f"{path.parent.name}-{path.stem}"


#: The default thresholds of format 1 were unsafe, so this model retains its speakers but not its scores.
RESCORED_PATH = SAVED_DIRECTORY / "format-1" / "SpeakerVerifier.joblib"


# scikit-learn warns when it unpickles its own objects, such as a Pipeline, from another version.
@pytest.mark.filterwarnings("error", "ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "path", sorted(set(SAVED_DIRECTORY.glob("*/*.joblib")) - {RESCORED_PATH}), ids=get_fixture_id
)
def test_saved_model_reproduces_scores(path):
    estimator, X, expected = joblib.load(path)
    assert_allclose(compute_output(estimator, X), expected, rtol=1e-3, atol=1e-3 * abs(expected).max())


def test_format_1_default_model_retains_speakers_and_passphrases():
    model, X, expected = joblib.load(RESCORED_PATH)
    assert model.classes_.tolist() == [0, 1, 2]
    assert_array_equal(compute_output(model, X) > 0, expected > 0)
    assert not model.verify(make_speakers(1, 1, duration=0.4, sample_rate=8000, phrase=3)[0][0], 0)


@pytest.mark.parametrize("name", ["cohort-nested", "cohort-SpeakerVerifier"])
def test_format_1_cohort_supports_enrollment(name):
    model, X, _ = joblib.load(SAVED_DIRECTORY / "format-1" / f"{name}.joblib")
    assert model.enroll(X, "new-speaker").predict(X) == ["new-speaker"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("path", FORMAT_1_VERIFIER_PATHS, ids=get_fixture_id)
def test_format_1_speaker_verifier_retains_speakers(path):
    model, X, expected, speakers = joblib.load(path)
    assert model.identify(X).tolist() == speakers
    if model.estimator is None:
        assert isinstance(model.embedding, sk.VoiceEmbedding)
    else:
        # Passphrase verification now drops pauses, and affects only the scores of rejected trials.
        is_accepted = expected > 0
        assert_array_equal(compute_output(model, X) > 0, is_accepted)
        assert_allclose(
            compute_output(model, X)[expected > -10], expected[expected > -10], rtol=1e-3, atol=1e-3
        )

    model.enroll(X[-1], "new-speaker").enroll(X[0], speakers[0], if_exists="add")
    model = pickle.loads(pickle.dumps(model))
    assert model.verify(X[0], speakers[0])
    assert speakers[0] not in model.remove(speakers[0]).identify(X)


def test_format_1_cohort_weight_survives_incremental_enrollment():
    model, X, _, speakers = joblib.load(SAVED_DIRECTORY / "format-1" / "decisions" / "default-12.joblib")
    model.enroll(X[0], speakers[0], if_exists="add").enroll(X[-1], "zed")
    (((*_, gallery),),) = model.gather(model.models_)
    assert (gallery.cohort_weight > 0.5).tolist() == [True] * 12 + [False]


@pytest.mark.parametrize(
    "path", [*sorted(SAVED_DIRECTORY.glob("*/*.joblib")), *FORMAT_1_VERIFIER_PATHS], ids=get_fixture_id
)
def test_saved_model_repickles_without_private_names(path):
    assert get_pickled_names(joblib.load(path)[0]) - {"skspeaker.eer_scorer"} == {
        "skspeaker._estimator._restore"
    }


@pytest.mark.parametrize("legacy_path", _format_1._TUPLE_SPECS)
def test_format_1_tuple_name_is_not_reused_with_other_fields(legacy_path):
    cls = pkgutil.resolve_name(f"skspeaker.{legacy_path}")
    if not issubclass(cls, _format_1.LegacyRecord):
        fields, tag = _format_1._TUPLE_SPECS[legacy_path]
        assert cls._fields == tuple(rename_fields(tag, dict.fromkeys(fields.split())))


def test_format_1_loads_without_legacy_modules(monkeypatch):
    for name in ["decision._calibration", "verifiers._gmm"]:  # simulate removed modules
        monkeypatch.setitem(sys.modules, f"skspeaker.{name}", None)
    monkeypatch.setattr(_format_1, "import_module", import_unless_removed)
    for name in ["decision._voice", "decision._words", "decision._quality", "_mixture", "fusion._cohort"]:
        monkeypatch.setitem(
            sys.modules, f"skspeaker.{name}", ModuleType(name)
        )  # simulate reused module names
    monkeypatch.setattr(_format_1, "_RECORD_CLASSES", {})
    _format_1.install_legacy_paths()
    for name in ["default-12", "pipeline-12-passphrase"]:
        model, X, _, speakers = joblib.load(SAVED_DIRECTORY / "format-1" / "decisions" / f"{name}.joblib")
        assert model.identify(X).tolist() == speakers
        assert get_pickled_names(model) == {"skspeaker._estimator._restore"}  # no LegacyRecord remains


def import_unless_removed(name):
    if name in sys.modules and sys.modules[name] is None:
        del sys.modules[name]
        raise ModuleNotFoundError(name=name)
    return import_module(name)


def test_current_format_has_fixture_for_every_estimator():
    public = {name: getattr(sk, name) for name in sk.__all__}
    estimators = {
        name for name, value in public.items() if isinstance(value, type) and issubclass(value, BaseEstimator)
    }
    saved = {path.stem for path in (SAVED_DIRECTORY / f"format-{FORMAT_VERSION}").glob("*.joblib")}
    assert estimators - saved == {"BaseVerifier"}


@pytest.mark.parametrize("tag", [tag for tag in RENAMES if tag != "calibration.terms"])
def test_renames_map_old_names_to_current_names(tag):
    cls, renames = resolve_stable_name(tag), RENAMES[tag]
    if issubclass(cls, tuple):
        assert set(renames.values()) <= set(cls._fields)
        assert not renames.keys() & set(cls._fields)
    else:
        source = inspect.getsource(cls)
        assert all(f"self.{name}" in source for name in renames.values())
        assert not any(f"self.{name}" in source for name in renames)
