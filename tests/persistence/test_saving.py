"""The saved format: its contents, and the detection of corruption."""

import copy
import io
import pickle
import pickletools
import threading
from dataclasses import dataclass
from typing import NamedTuple

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skspeaker as sk
from skspeaker._persistence import _stable_names, register_tag
from tests.support import collect_pickled_objects, get_pickled_names, make_frames


def make_embeddings(n_speakers=4, n_features=6):
    X = np.random.default_rng(0).normal(size=(2 * n_speakers, n_features)).astype(np.float32)
    return X, np.repeat(np.arange(n_speakers), 2)


def dump_to_bytes(model):
    file = io.BytesIO()
    joblib.dump(model, file)
    return file.getvalue()


def flip_bit(data, bit):
    corrupted = bytearray(data)
    corrupted[bit // 8] ^= 1 << bit % 8
    return io.BytesIO(corrupted)


@dataclass
class Centroid:
    mean: np.ndarray


class CustomVerifier(sk.BaseVerifier):
    """Has a user-defined model class, and an attribute that cannot be pickled."""

    def __init__(self, n_jobs=None):
        self.n_jobs = n_jobs

    def prepare(self):
        self.lock_ = threading.Lock()

    def extract(self, X, purpose):
        return list(X)

    def build(self, enrolments):
        return [Centroid(np.mean(enrollment.items, axis=0)) for enrollment in enrolments]

    def match(self, encoded, gallery):
        with self.lock_:
            return np.array(encoded) @ np.array([model.mean for model in gallery]).T

    def __getstate__(self):
        return {name: value for name, value in super().__getstate__().items() if name != "lock_"}

    def __setstate__(self, state):
        vars(self).update(state, lock_=threading.Lock())


def make_mixed_model():
    """Return a fitted model that nests skspeaker, scikit-learn and user-defined estimators."""
    pipeline = make_pipeline(StandardScaler(), sk.CohortNormalizer(CustomVerifier(), "s"))
    return sk.as_verifier(pipeline).fit(*make_embeddings())


@pytest.mark.parametrize(
    "reload",
    [
        lambda model: joblib.load(io.BytesIO(dump_to_bytes(model))),
        lambda model: pickle.loads(pickle.dumps(model, protocol=0)),
        lambda model: pickle.loads(pickle.dumps(model, protocol=5)),
        copy.deepcopy,
    ],
    ids=["joblib", "protocol-0", "protocol-5", "deepcopy"],
)
def test_round_trip_preserves_user_defined_classes(reload):
    X, y = make_embeddings()
    for model in [make_mixed_model(), CustomVerifier().fit(X, y)]:
        reloaded = reload(model)
        assert vars(reloaded).keys() == vars(model).keys()
        assert_array_equal(reloaded.decision_function(X), model.decision_function(X))


def test_cloudpickle_serializes_local_classes_and_lambdas():
    class Local(CustomVerifier):
        pass

    cloudpickle = pytest.importorskip("cloudpickle")
    X, y = make_embeddings()
    model = sk.as_verifier(make_pipeline(FunctionTransformer(lambda X: np.square(X)), Local())).fit(X, y)
    assert_array_equal(
        pickle.loads(cloudpickle.dumps(model)).decision_function(X), model.decision_function(X)
    )


def test_load_never_returns_different_scores_after_bit_flip():
    model, (X, _) = make_mixed_model(), make_embeddings()
    saved, expected = dump_to_bytes(model), model.decision_function(X)
    contents = model.__reduce_ex__(4)[2]["contents"]
    start = saved.index(contents)
    state_bits = range(8 * start, 8 * (start + len(contents)))
    rng = np.random.default_rng(0)
    for bit in rng.choice(state_bits, 300):
        with pytest.raises(ValueError, match="model is corrupt"):
            joblib.load(flip_bit(saved, bit))

    # The other bits are opcodes of the outer pickle, whose corruption can raise any exception.
    for bit in rng.choice(np.setdiff1d(np.arange(8 * len(saved)), state_bits), 1000, replace=False):
        try:
            scores = joblib.load(flip_bit(saved, bit)).decision_function(X)
        except Exception:
            continue
        assert_array_equal(scores, expected)


def test_load_detects_corrupt_parameter():
    saved = dump_to_bytes(sk.SpeakerVerifier(false_accept_rate=0.01))
    rate_offset = saved.index(np.array(0.01, ">f8").tobytes())
    with pytest.raises(ValueError, match="model is corrupt"):
        joblib.load(flip_bit(saved, 8 * (rate_offset + 1) + 5))


@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_load_maps_and_checksums_large_arrays(mmap_mode, tmp_path):
    X, y = make_embeddings(n_speakers=100, n_features=200)
    model = sk.EmbeddingVerifier("plda").fit(X, y)
    saved = dump_to_bytes(model)
    (tmp_path / "intact").write_bytes(saved)
    reloaded = joblib.load(tmp_path / "intact", mmap_mode)
    assert isinstance(reloaded.projection_, np.memmap) == bool(mmap_mode)
    assert_array_equal(reloaded.decision_function(X), model.decision_function(X))
    assert_array_equal(pickle.loads(pickle.dumps(reloaded)).projection_, model.projection_)

    last_row_offset = saved.index(model.projection_[-1].tobytes())
    (tmp_path / "corrupt").write_bytes(flip_bit(saved, 8 * last_row_offset).getvalue())
    with pytest.raises(ValueError, match="model is corrupt"):
        joblib.load(tmp_path / "corrupt", mmap_mode)


def test_load_detects_changed_class_name():
    saved = pickle.dumps(sk.GMMVerifier()).replace(b"GMMVerifier", b"HMMVerifier")
    with pytest.raises(ValueError, match="model is corrupt"):
        pickle.loads(saved)


def test_load_requests_upgrade_for_unknown_class():
    saved = pickle.dumps(sk.GMMVerifier()).replace(b"GMMVerifier", b"NewVerifier")
    with pytest.raises(ValueError, match=r"NewVerifier.*upgrade"):
        pickle.loads(saved)


def test_load_checks_version_before_other_imports():
    """This lets release 0.1 request an upgrade, even for a class that it does not define."""
    opcodes = [
        (opcode.name, argument) for opcode, argument, _ in pickletools.genops(pickle.dumps(sk.IVector(), 2))
    ]
    leading_opcodes = opcodes[: opcodes.index(("REDUCE", None))]
    assert [argument for name, argument in leading_opcodes if name == "GLOBAL"] == [
        "skspeaker._estimator _restore"
    ]


def test_saved_size_per_speaker_is_close_to_array_size():
    small_model, large_model = (
        sk.CohortNormalizer(sk.EmbeddingVerifier()).fit(*make_embeddings(n, 1875)) for n in [100, 300]
    )
    assert small_model.models_[0].inner.embedding_sum.nbytes == 7500
    assert (len(dump_to_bytes(large_model)) - len(dump_to_bytes(small_model))) / 200 < 7750


def test_pickle_omits_cohort_gallery():
    model = sk.CohortNormalizer(sk.DTWVerifier()).fit(*make_frames())
    assert not [
        value for value in collect_pickled_objects(model) if isinstance(value, type(model._cohort_gallery_))
    ]


def test_register_tag_allows_renaming_class_and_reordering_fields(monkeypatch):
    monkeypatch.setattr(_stable_names, "_CLASSES_BY_TAG", dict(_stable_names._CLASSES_BY_TAG))
    monkeypatch.setattr(_stable_names, "_TAGS_BY_CLASS", dict(_stable_names._TAGS_BY_CLASS))
    original_class = register_tag("line")(NamedTuple("Line", [("slope", int), ("intercept", int)]))
    model = sk.EmbeddingVerifier()
    model.line_ = original_class(slope=1, intercept=2)
    saved = pickle.dumps(model)

    renamed_class = NamedTuple("Renamed", [("intercept", int), ("slope", int)])  # noqa: UP014
    with pytest.raises(ValueError, match="'line' is already registered"):
        register_tag("line")(renamed_class)
    del _stable_names._CLASSES_BY_TAG["line"]
    register_tag("line")(renamed_class)
    assert repr(pickle.loads(saved).line_) == "Renamed(intercept=2, slope=1)"


def test_pickle_stores_recording_parameter_under_public_name():
    degrade = sk.Degrade(sk.Recording("hum.wav", channel=1))
    assert get_pickled_names(degrade) == {"skspeaker._estimator._restore"}
    assert pickle.loads(pickle.dumps(degrade)).noise == degrade.noise
