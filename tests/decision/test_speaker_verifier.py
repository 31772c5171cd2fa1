"""SpeakerVerifier on synthetic speakers. These tests cover behavior; accuracy needs real speech."""

import io
import os
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cache

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skspeaker as sk
from skspeaker import SpeakerVerifier, UnusableRecording
from skspeaker.augment import limit_band
from skspeaker.datasets import make_speakers
from skspeaker.features import apply_vad
from skspeaker.testing._behavior import find_speaker_arrays
from tests.support import assert_same_scores, select_by_mask

NAMES = np.array([f"speaker-{index:02}" for index in range(16)])
SPEAKER_INDICES, UTTERANCE_INDICES = np.divmod(np.arange(16 * 5), 5)
ESTIMATORS = {
    "default": None,
    "pipeline": make_pipeline(sk.SubbandMFCC(n_bands=1, n_mfcc=12), sk.DTWVerifier()),
    "frames": sk.DTWVerifier(),
    "embeddings": sk.EmbeddingVerifier("cosine"),
}
parametrize_systems = pytest.mark.parametrize(
    ("system", "n_speakers"),
    [
        ("default", 4),
        ("default", 12),
        ("pipeline", 4),
        ("pipeline", 12),
        ("frames", 4),
        ("frames", 12),
        ("embeddings", 12),
    ],
)


@cache
def get_corpus(system):
    if system == "embeddings":
        rng = np.random.default_rng(0)
        return list(
            rng.normal(size=(16, 64))[SPEAKER_INDICES] + 0.3 * rng.normal(size=(len(SPEAKER_INDICES), 64))
        )
    if system == "frames":
        return sk.SubbandMFCC(n_bands=1, n_mfcc=12, normalization=None).transform(get_corpus("default"))
    return make_speakers(16, 5, duration=0.8, phrase=0)[0]


def get_training_data(system, n_speakers):
    mask = (n_speakers > SPEAKER_INDICES) & (UTTERANCE_INDICES < 4)
    return select_by_mask(get_corpus(system), mask), NAMES[SPEAKER_INDICES[mask]]


def get_test_utterances(system):
    """Return one held-out utterance for each of the 16 speakers."""
    return get_corpus(system)[4::5]


def get_background(system):
    return get_corpus(system)[-10:]


@cache
def fit_model(system, n_speakers):
    needs_background = n_speakers == 1 if system == "pipeline" else n_speakers < 3 and system != "default"
    background = get_background(system) if needs_background else None
    return SpeakerVerifier(ESTIMATORS[system]).fit(
        *get_training_data(system, n_speakers), background=background
    )


def get_fitted_model(system="default", n_speakers=4):
    return copy(fit_model(system, n_speakers))


@pytest.mark.parametrize("system", ESTIMATORS)
@pytest.mark.parametrize("n_speakers", [1, 2, 3, 4, 12])
def test_decision_function_accepts_targets_and_rejects_impostors(system, n_speakers):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = fit_model.__wrapped__(system, n_speakers)
    margins = model.decision_function(get_test_utterances(system)[:14])
    is_target = np.eye(14, n_speakers, dtype=bool)
    assert margins.shape == (14, n_speakers)
    assert np.isfinite(margins).all()
    assert np.mean(margins[is_target] > 0) >= 0.5 or "will reject most" in str(caught[0].message)
    assert np.mean(margins[~is_target] > 0) <= 0.1


@pytest.mark.parametrize("system", ["pipeline", "frames", "embeddings"])
def test_fit_with_too_little_calibration_data_raises(system):
    model, (X, y) = SpeakerVerifier(ESTIMATORS[system]), get_training_data(system, 4)
    with pytest.raises(ValueError, match=r"Add speakers.*background"):
        model.fit(X[:4], y[:4])
    with pytest.raises(ValueError, match="Add more recordings"):
        model.fit(X[::4], y[::4])


def test_fit_on_two_ubm_speakers_rejects_impostors():
    front_end = sk.SubbandMFCC(n_bands=1, n_mfcc=12, normalization=None)
    model = SpeakerVerifier(make_pipeline(front_end, sk.GMMVerifier(4))).fit(*get_training_data("default", 2))
    assert np.mean(model.decision_function(get_test_utterances("default")[2:]) > 0) <= 0.1


def test_fit_on_features_of_two_speakers_raises():
    with pytest.raises(ValueError, match=r"calibrate false_accept_rate.*Add speakers.*background"):
        SpeakerVerifier(sk.GMMVerifier(4)).fit(*get_training_data("frames", 2))


def embed_by_length(X):
    """Return embeddings that depend only on the length of each recording."""
    return np.array([np.random.default_rng(len(samples) // 100).normal(size=64) for samples, _ in X])


def test_fit_adds_builtin_backend_if_estimator_decodes_audio():
    X, y = get_training_data("default", 12)
    X = [
        (samples[: 11000 + 100 * (index // 4)], sample_rate) for index, (samples, sample_rate) in enumerate(X)
    ]
    length_scorer = make_pipeline(FunctionTransformer(embed_by_length), sk.EmbeddingVerifier())
    X_test = [(samples[:11000], sample_rate) for samples, sample_rate in get_test_utterances("default")]
    assert (clone(length_scorer).fit(X, y).predict(X_test) == NAMES[0]).all()
    is_accepted = SpeakerVerifier(length_scorer).fit(X, y).verify(X_test, NAMES[0])
    assert is_accepted[0]
    assert is_accepted[1:].sum() <= 1


@pytest.mark.parametrize("embedding", [None, sk.XVector(), sk.VoiceEmbedding()], ids=str)
def test_builtin_embedding_verifies_with_8_kb_per_speaker(embedding):
    model = SpeakerVerifier(embedding=embedding).fit(*get_training_data("default", 4))
    is_accepted = model.decision_function(get_test_utterances("default")) > 0
    assert is_accepted.diagonal().sum() >= 3
    assert is_accepted[4:].mean() <= 0.1
    initial_size = len(pickle.dumps(model))
    assert len(pickle.dumps(model.enroll(get_corpus("default")[65:69], "zed"))) - initial_size <= 8000


def test_fit_with_uncalibrated_embedding_raises():
    with pytest.raises(ValueError, match="embedding must be XVector"):
        SpeakerVerifier(embedding=sk.SubbandMFCC()).fit(*get_training_data("default", 1))


def test_fit_with_embedding_and_no_audio_raises():
    with pytest.raises(ValueError, match="embedding and reference require audio"):
        SpeakerVerifier(ESTIMATORS["embeddings"], embedding=sk.XVector()).fit(
            *get_training_data("embeddings", 4)
        )


def test_fit_ignores_duplicate_recordings():
    utterance, X = get_corpus("default")[0], get_test_utterances("default")
    single, repeated = (SpeakerVerifier().fit([utterance] * count, ["ada"] * count) for count in (1, 5))
    assert_same_scores(repeated.decision_function(X), single.decision_function(X))


def test_enroll_add_ignores_duplicate_recordings():
    model, X = get_fitted_model(), get_test_utterances("default")
    before = model.decision_function(X)
    model.enroll(get_corpus("default")[1:3], NAMES[0], if_exists="add")
    assert_array_equal(model.decision_function(X), before)


def apply_telephone_band(X):
    return [(limit_band(samples, sample_rate), sample_rate) for samples, sample_rate in X]


def test_fit_background_does_not_change_margins():
    utterances, X = get_corpus("default")[65:69], get_test_utterances("default")
    expected = SpeakerVerifier().fit(utterances, ["zed"] * 4).decision_function(X)
    model = SpeakerVerifier().fit(utterances, ["zed"] * 4, background=get_corpus("default")[:40])
    assert_same_scores(model.decision_function(X), expected)


def test_decision_function_ignores_cohort_on_another_channel():
    (X, y), utterances = get_training_data("default", 12), apply_telephone_band(get_corpus("default")[65:69])
    X_test = apply_telephone_band(get_test_utterances("default"))
    expected = SpeakerVerifier().fit(utterances, ["zed"] * 4).decision_function(X_test)[:, 0]
    for model in (
        SpeakerVerifier().fit(X + utterances, [*y, *["zed"] * 4]),
        get_fitted_model(n_speakers=12).enroll(utterances, "zed"),
    ):
        assert_same_scores(model.decision_function(X_test)[:, -1], expected)


def test_fit_counts_long_recording_as_its_chunks():
    (utterance, test_utterance), _ = make_speakers(1, 2, duration=16)
    model = SpeakerVerifier().fit([utterance], ["ada"])
    (voiceprint,) = model.models_[0]
    assert voiceprint.n_utterances == np.ceil(len(apply_vad(utterance[0])[0]) / 16000 / 5) > 1
    assert model.verify(test_utterance, "ada")


def record_calibration_trials(n_speakers, groups=None, background=()):
    """Return the (trained, enrolled, tested) recording indices of each `match` call during calibration."""
    calls = []

    class SpyVerifier(sk.BaseVerifier):
        def extract(self, X, purpose):
            return [int(vector[0]) for vector in X]

        def fit_shared(self, takes):
            self.trained_indices_ = {*takes.items, *takes.background}
            return takes.items

        def build(self, enrolments):
            return [enrollment.items for enrollment in enrolments]

        def forget(self, unwanted, models):
            self.trained_indices_ = None  # this copy is used only to align the score scales of the folds
            return models

        def match(self, encoded, gallery):
            if self.trained_indices_ is not None:
                calls.append(
                    (self.trained_indices_, {index for model in gallery for index in model}, set(encoded))
                )
            is_target = np.array(encoded)[:, None] // 6 == [model[0] // 6 for model in gallery]
            return 5 * is_target + np.random.default_rng(0).normal(size=is_target.shape)

    indices = np.arange(6 * n_speakers)
    SpeakerVerifier(SpyVerifier()).fit(
        indices[:, None], indices // 6, groups, [np.array([index]) for index in background]
    )
    assert calls
    return calls


@pytest.mark.parametrize("n_speakers", [3, 4, 12])
def test_fit_calibrates_on_held_out_speakers(n_speakers):
    calls = record_calibration_trials(n_speakers)
    for trained, enrolled, tested in calls:
        assert not {index // 6 for index in trained} & {index // 6 for index in tested}
        assert not enrolled & tested
    assert set().union(*(tested for *_, tested in calls)) == set(range(6 * n_speakers))


@pytest.mark.parametrize("n_speakers", [1, 2, 4])
def test_fit_calibrates_on_disjoint_sessions_and_background(n_speakers):
    background = range(600, 612, 2)
    calls = record_calibration_trials(
        n_speakers, groups=np.arange(6 * n_speakers) % 6 // 2, background=background
    )
    for trained, enrolled, tested in calls:
        assert not {index // 2 for index in trained | enrolled} & {index // 2 for index in tested}
        assert enrolled.isdisjoint(background)
    assert set(background) <= set().union(*(tested for *_, tested in calls))


@pytest.mark.parametrize("false_accept_rate", [0.01, 0.05])
def test_false_accept_rate_holds_for_unseen_impostors(false_accept_rate):
    rng, y = np.random.default_rng(0), np.arange(60).repeat(4)
    X = rng.normal(size=(60, 64))[y] + 0.5 * rng.normal(size=(240, 64))
    model, impostors = (
        SpeakerVerifier(ESTIMATORS["embeddings"], false_accept_rate).fit(X, y),
        rng.normal(size=(2000, 64)),
    )
    assert false_accept_rate / 2 < np.mean(model.decision_function(impostors) > 0) < 2 * false_accept_rate
    assert np.mean(model.predict(impostors) != -1) < 2 * false_accept_rate


@parametrize_systems
def test_verify_identify_and_predict_agree_with_scores(system, n_speakers):
    model, X = get_fitted_model(system, n_speakers), get_test_utterances(system)
    margins, claimed = model.decision_function(X), np.arange(16) % n_speakers
    assert_array_equal(model.verify(X, NAMES[claimed]), margins[np.arange(16), claimed] > 0)
    assert_array_equal(model.verify(X, NAMES[1]), margins[:, 1] > 0)
    llr = model.score_samples(X)
    assert_array_equal(llr.argsort(axis=None), margins.argsort(axis=None))
    assert np.median(llr.diagonal()) > 0 > np.median(llr)
    names = model.identify(X)
    assert names[:n_speakers].any()
    assert all(name in (expected, None) for name, expected in zip(names[:n_speakers], NAMES, strict=False))
    assert names[n_speakers:].tolist().count(None) >= 15 - n_speakers
    assert all(margins[index, NAMES.searchsorted(name)] > 0 for index, name in enumerate(names) if name)
    assert model.predict(X).tolist() == [name or "unknown" for name in names]


@pytest.mark.parametrize("system", ESTIMATORS)
def test_single_recording_returns_single_result(system):
    model, X = get_fitted_model(system), get_test_utterances(system)
    assert model.verify(X[0], NAMES[0]) is True
    assert model.verify(X[0], NAMES[1]) is False
    assert model.identify(X[0]) == model.predict(X[0]) == NAMES[0]
    assert model.identify(X[15]) is None
    assert model.decision_function(X[0]).shape == model.score_samples(X[0]).shape == (4,)
    assert model.verify(X[:1], NAMES[0]).shape == model.identify(X[:1]).shape == (1,)


def test_verify_with_invalid_input_raises():
    model, X = get_fitted_model(), get_test_utterances("default")[:3]
    for claimed, message in [("zed", "'zed' is not enrolled"), (0, "same type"), (NAMES[:2], "2 labels")]:
        with pytest.raises(ValueError, match=message):
            model.verify(X, claimed)
    with pytest.raises(UnusableRecording, match=r"Recording 3 .*silent"):
        model.verify([*X, (np.zeros(16000), 16000)], NAMES[0])


def test_predict_unknown_label_matches_label_type():
    X, impostor = get_training_data("embeddings", 4)[0], get_test_utterances("embeddings")[15:]
    model = SpeakerVerifier(ESTIMATORS["embeddings"]).fit(X, np.arange(4).repeat(4))
    assert model.predict([X[0], *impostor]).tolist() == [0, -1]
    with pytest.raises(ValueError, match="-1 is an enrolled name"):
        model.enroll(get_test_utterances("embeddings")[9], -1).predict(impostor)
    assert model.set_params(unknown_label=99).predict(impostor).tolist() == [99]
    with pytest.raises(ValueError, match="same type"):
        model.set_params(unknown_label="nobody").predict(impostor)


@parametrize_systems
def test_compare_is_symmetric_and_leaves_model_unchanged(system, n_speakers):
    model, A, B = (
        get_fitted_model(system, n_speakers),
        get_corpus(system)[60::5],
        get_test_utterances(system)[12:],
    )
    before, target_llr = pickle.dumps(model), model.compare(A, B)
    assert target_llr.mean() > max(0, model.compare(A, B[::-1]).mean())
    assert_same_scores(model.compare(B, A), target_llr)
    assert_same_scores(model.compare(A[0], B)[0], target_llr[0])
    assert isinstance(model.compare(A[0], B[0]), float)
    assert pickle.dumps(model) == before
    with pytest.raises(ValueError, match="A has 4 recordings, but B has 2"):
        model.compare(A, B[:2])


@parametrize_systems
def test_false_accept_rate_change_moves_threshold(system, n_speakers):
    X, baseline = get_test_utterances(system)[:4], get_fitted_model(system, n_speakers)
    via_operating_point, via_set_params, via_attribute = (
        get_fitted_model(system, n_speakers) for _ in range(3)
    )
    assert via_operating_point.set_operating_point(1e-4).false_accept_rate == 1e-4
    via_set_params.set_operating_point(p_target=0.9).set_params(false_accept_rate=1e-4)
    via_attribute.false_accept_rate = 1e-4
    expected = baseline.decision_function(X) - (3.7190 - 2.3263)  # from a table of the normal distribution
    for model in via_operating_point, via_set_params, via_attribute:
        assert_allclose(model.decision_function(X), expected, atol=1e-3)
    assert_allclose(via_operating_point.score_samples(X), baseline.score_samples(X), atol=1e-4)


@pytest.mark.parametrize(
    ("p_target", "cost_miss", "cost_false_accept"), [(0.5, 1, 1), (0.01, 10, 1), (0.9, 1, 50)]
)
def test_set_operating_point_with_costs_sets_bayes_threshold(p_target, cost_miss, cost_false_accept):
    model, X = get_fitted_model("embeddings", 12), get_test_utterances("embeddings")
    model.set_operating_point(p_target=p_target, cost_miss=cost_miss, cost_false_accept=cost_false_accept)
    slope, at_threshold = np.polyfit(model.decision_function(X).ravel(), model.score_samples(X).ravel(), 1)
    assert slope > 0
    assert at_threshold == pytest.approx(
        np.log(cost_false_accept * (1 - p_target) / (cost_miss * p_target)), abs=1e-4
    )


def test_to_llr_requires_fit_only_with_estimator():
    margins = np.array([-1.0, 2.0])
    assert_allclose(SpeakerVerifier().to_llr(margins), get_fitted_model().to_llr(margins))
    with pytest.raises(NotFittedError):
        SpeakerVerifier(estimator=sk.DTWVerifier()).to_llr(margins)


@pytest.mark.parametrize("false_accept_rate", [0, 1, 5, np.nan, "1%"])
def test_invalid_false_accept_rate_raises(false_accept_rate):
    model = get_fitted_model()
    with pytest.raises(ValueError, match="false_accept_rate"):
        model.set_operating_point(false_accept_rate)
    assert model.false_accept_rate == 0.01
    with pytest.raises(ValueError, match="false_accept_rate"):
        model.set_params(false_accept_rate=false_accept_rate).verify(
            get_test_utterances("default")[0], NAMES[0]
        )


@pytest.mark.parametrize(("system", "n_speakers"), [("default", 1), ("default", 4), ("pipeline", 4)])
def test_passphrase_verifies_phrase_and_speaker(system, n_speakers):
    model, X = (
        SpeakerVerifier(ESTIMATORS[system], passphrase=True).fit(*get_training_data(system, n_speakers)),
        get_test_utterances(system),
    )
    wrong_phrases = [make_speakers(1, 1, duration=0.8, phrase=phrase)[0][0] for phrase in range(1, 6)]
    is_target_accepted, *is_impostor_accepted = model.verify(X, NAMES[0])
    assert is_target_accepted
    assert sum(is_impostor_accepted) <= 2
    assert not model.verify(wrong_phrases, NAMES[0]).any()
    assert not model.set_operating_point(0.5).verify(wrong_phrases, NAMES[0]).any()


def test_passphrase_change_after_fit_raises():
    model = get_fitted_model().set_params(passphrase=True)
    with pytest.raises(ValueError, match=r"passphrase.*fit"):
        model.verify(get_test_utterances("default")[0], NAMES[0])


@parametrize_systems
def test_enroll_adds_speaker_without_changing_other_scores(system, n_speakers):
    model, X, utterances = (
        get_fitted_model(system, n_speakers),
        get_test_utterances(system),
        get_corpus(system)[65:69],
    )
    before = model.decision_function(X)
    expected = model.enroll(utterances, "zed").decision_function(X)
    assert_same_scores(expected[:, :-1], before)
    assert expected[13, -1] > 0
    assert np.sum(expected[:, -1] > 0) <= 2
    with pytest.raises(ValueError, match="already enrolled"):
        model.enroll(utterances, "zed")
    model.enroll(utterances[0], "zed", if_exists="replace").enroll(utterances[1:], "zed", if_exists="add")
    assert_same_scores(model.decision_function(X), expected)


@parametrize_systems
def test_remove_erases_speaker_data_and_still_rejects_impostors(system, n_speakers, tmp_path):
    model, X, path = (
        get_fitted_model(system, n_speakers),
        get_test_utterances(system),
        tmp_path / "model.joblib",
    )
    speaker_arrays = [array for index in range(n_speakers) for array in find_speaker_arrays(model, index)]
    model.save(path)
    assert any(array in path.read_bytes() for array in speaker_arrays)
    for name in NAMES[:n_speakers]:
        assert np.mean(model.decision_function(X[12:]) > 0) <= 0.1
        model.remove(name)
    model.save(path)
    saved = path.read_bytes()
    assert not [array for array in speaker_arrays if array in saved]
    assert not [encoding for encoding in ["utf-8", "utf-32-le"] if "speaker-".encode(encoding) in saved]
    model = joblib.load(path)
    assert model.identify(X[0]) is None
    assert model.predict(X[:2]).tolist() == ["unknown"] * 2
    is_accepted = model.enroll(get_corpus(system)[65:69], 7).verify(X, 7)
    assert is_accepted[13]
    assert is_accepted.sum() <= 2


@pytest.mark.parametrize("n_speakers", [4, 12])
def test_remove_equals_fit_without_speaker(n_speakers):
    (X, y), X_test = get_training_data("default", n_speakers), get_test_utterances("default")
    removed, never_enrolled = (
        get_fitted_model("default", n_speakers).remove(NAMES[0]),
        SpeakerVerifier().fit(X[4:], y[4:]),
    )
    assert_same_scores(removed.decision_function(X_test), never_enrolled.decision_function(X_test))


def test_concurrent_enroll_and_remove_are_atomic():
    model, X = get_fitted_model("embeddings", 12), get_test_utterances("embeddings")

    def enroll_and_remove(name):
        for _ in range(30):
            model.enroll(X[15], name).remove(name)
        model.enroll(X[15], name)

    with ThreadPoolExecutor(2) as pool:
        futures = [
            pool.submit(enroll_and_remove, name) for name in "ab"
        ]  # these names shift all speaker indices
        while True:
            assert model.verify(X[:2], NAMES[0]).tolist() == [True, False]
            assert model.identify(X[3]) == NAMES[3]
            if all(future.done() for future in futures):
                break
    assert [future.exception() for future in futures] == [None, None]
    assert model.classes_.tolist() == ["a", "b", *NAMES[:12]]


@pytest.mark.parametrize("system", ["default", "pipeline"])
def test_raw_arrays_require_sample_rate(system):
    pairs, y = make_speakers(3, 3, duration=0.8, phrase=0, sample_rate=8000)
    raw_arrays, model = [samples for samples, _ in pairs], SpeakerVerifier(ESTIMATORS[system])
    with pytest.raises(UnusableRecording, match="sample_rate"):
        model.fit(raw_arrays, y)
    expected = model.fit(pairs, y).decision_function(pairs)
    with pytest.raises(UnusableRecording, match="sample_rate"):
        model.verify(raw_arrays[0], 0)
    model.set_params(sample_rate=8000).fit(np.array(raw_arrays), y)
    assert_same_scores(model.decision_function(raw_arrays), expected)


def test_verify_beyond_max_duration_raises():
    with pytest.raises(UnusableRecording, match="max_duration"):
        get_fitted_model().set_params(max_duration=0.5).verify(get_test_utterances("default")[0], NAMES[0])


@parametrize_systems
def test_save_round_trips_with_mode_0600(system, n_speakers, tmp_path):
    model, path, X = (
        get_fitted_model(system, n_speakers),
        tmp_path / "model.joblib",
        get_test_utterances(system)[:2],
    )
    path.write_text("an existing world-readable file")
    model.save(path)
    assert_array_equal(joblib.load(io.BytesIO(path.read_bytes())).score_samples(X), model.score_samples(X))
    assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]


def test_save_failure_preserves_existing_file(tmp_path, monkeypatch):
    def dump_with_full_disk(model, file):
        file.write(b"truncated model")
        raise OSError("No space left on device")

    path = tmp_path / "model.joblib"
    path.write_text("old")
    monkeypatch.setattr(joblib, "dump", dump_with_full_disk)
    with pytest.raises(OSError, match="No space"):
        get_fitted_model().save(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
