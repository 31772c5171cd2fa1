"""`SpeakerVerifier.calibrate`: the in-domain cohort, threshold and LLR mapping."""

import pickle
from copy import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import skspeaker as sk
from skspeaker.augment import Channel
from skspeaker.calibration._domain import _fit_tail
from skspeaker.calibration._domain_trials import DomainTrials, EnrollmentSize
from skspeaker.datasets import load_manifest, make_speakers
from tests.support import assert_same_scores, make_frames, select_by_mask

pytestmark = pytest.mark.filterwarnings("ignore::skspeaker.EnrolmentWarning")
TELEPHONE = Channel(frequency_response=1.0 * (abs(np.arange(257) - 60) < 50))


@pytest.fixture(scope="module")
def corpus():
    """Twelve speakers to calibrate on, followed by three to enroll, with three utterances each."""
    return make_speakers(15, 3, duration=0.8)


@pytest.fixture(scope="module")
def calibrated(corpus):
    X, y = corpus
    return sk.SpeakerVerifier().calibrate(X[:36], y[:36])


def test_calibrate_enrolls_nobody_and_reports_its_data(calibrated):
    report = calibrated.calibration_report_
    assert calibrated.classes_.size == 0
    assert (report.n_speakers, report.n_recordings, report.false_accept_rate) == (12, 36, 0.01)
    assert report.far_interval[0] <= report.far <= report.far_interval[1]
    assert report.frr_interval[0] <= report.frr <= report.frr_interval[1]
    assert f"FRR {report.frr:.1%}" in str(report)


def test_calibrate_applies_to_speakers_enrolled_before_or_after_or_imported(corpus, calibrated):
    X, y = corpus
    enrollment, X_test = (X[36::3], y[36::3]), X[37::3]
    before = sk.SpeakerVerifier().enroll(*enrollment)
    uncalibrated_scores = before.decision_function(X_test)
    voiceprints = list(map(before.export_speaker, before.classes_))
    expected = copy(calibrated).enroll(*enrollment).decision_function(X_test)
    assert np.abs(expected - uncalibrated_scores).max() > 0.1
    for model in [
        before.calibrate(X[:36], y[:36]),
        copy(calibrated).import_speaker(voiceprints),
        pickle.loads(pickle.dumps(before)),
    ]:
        assert_same_scores(model.decision_function(X_test), expected)
        assert model.calibration_report_ == calibrated.calibration_report_
        assert list(map(model.export_speaker, model.classes_)) == voiceprints
    assert_same_scores(clone(before).enroll(*enrollment).decision_function(X_test), uncalibrated_scores)


def test_fit_retains_the_calibration(corpus, calibrated):
    X, y = corpus
    fitted, enrolled = copy(calibrated).fit(X[:2], y[:2]), copy(calibrated).enroll(X[:2], y[:2])
    assert fitted.calibration_report_ == calibrated.calibration_report_
    assert_same_scores(fitted.decision_function(X[2:9]), enrolled.decision_function(X[2:9]))


def test_calibrated_outputs_agree(corpus, calibrated):
    X, y = corpus
    model = copy(calibrated).enroll(X[36::3], y[36::3])
    margins, llrs = model.decision_function(X[37:])[:, 0], model.score_samples(X[37:])[:, 0]
    decisions = model.explain(X[37:], y[36])
    assert_array_equal(model.verify(X[37:], y[36]), margins > 0)
    assert_allclose([decision.margin for decision in decisions], margins, atol=1e-3)
    assert_allclose([decision.llr for decision in decisions], llrs, atol=1e-2)
    assert model.llr_calibration_ != sk.SpeakerVerifier().enroll(X[0], "ada").llr_calibration_


def test_fit_with_another_embedding_does_not_use_the_calibration(corpus, calibrated):
    X, y = corpus
    model = copy(calibrated).set_params(embedding=sk.VoiceEmbedding()).fit(X[36:], y[36:])
    assert not hasattr(model, "calibration_report_")
    assert model._domain is None
    assert_same_scores(
        model.decision_function(X[:3]), clone(model).fit(X[36:], y[36:]).decision_function(X[:3])
    )


def test_calibrate_raises_for_shuffled_labels(corpus):
    X, y = corpus
    with pytest.raises(ValueError, match="cannot be told apart"):
        sk.SpeakerVerifier().calibrate(X, np.random.default_rng(0).permutation(y))


def test_calibrate_does_not_decode_speakers_with_one_recording(corpus, calibrated):
    X, y = corpus
    model = sk.SpeakerVerifier().calibrate([*X[:36], *["missing.wav"] * 999], [*y[:36], *range(100, 1099)])
    assert model.calibration_report_ == calibrated.calibration_report_


def test_remove_retains_another_cohort_speaker_of_the_same_name(corpus, calibrated):
    X, y = corpus
    assert copy(calibrated).enroll(X[15:18], y[0]).remove(y[0])._domain is calibrated._domain


def test_remove_purges_the_speaker_from_the_cohort(corpus, calibrated):
    X, y = corpus
    model = copy(calibrated).enroll(X[:3], y[0]).remove(y[0])
    for adaptation in [*model._domain.adaptations.values(), *model.estimators_[0].adaptations_.values()]:
        assert [speaker.name for speaker in adaptation.cohort.speakers] == np.unique(y[3:36]).tolist()
    assert len(calibrated.estimators_[0].get_system().adaptation.cohort.speakers) == 12


@pytest.mark.parametrize(
    ("indices", "labels", "count"),
    [
        (np.arange(27), np.arange(27) // 3, 9),
        (np.arange(0, 36, 3), np.arange(12), 0),
        (np.arange(0, 36, 3).repeat(2), np.arange(12).repeat(2), 0),
        (np.arange(36) % 6, np.arange(36) // 3, 2),
    ],
    ids=["few speakers", "one recording each", "duplicate recordings", "repeated speakers"],
)
def test_calibrate_raises_for_too_few_speakers_and_changes_nothing(corpus, indices, labels, count):
    model = sk.SpeakerVerifier()
    with pytest.raises(ValueError, match=f"at least 10 different speakers.*got {count} among"):
        model.calibrate([corpus[0][index] for index in indices], labels)
    assert vars(model) == vars(sk.SpeakerVerifier())


def test_calibrate_skips_an_unusable_recording_with_a_warning(corpus, calibrated):
    X, y = corpus
    with pytest.warns(sk.EnrolmentWarning, match=r"Recording 36 \(missing.wav\) is skipped"):
        model = sk.SpeakerVerifier().calibrate([*X[:36], "missing.wav"], [*y[:36], y[35]])
    assert model.calibration_report_ == calibrated.calibration_report_


def test_calibrate_requires_a_model_on_audio():
    X, y = make_frames()
    model = sk.SpeakerVerifier(sk.GMMVerifier(2))
    with pytest.raises(NotFittedError):
        model.calibrate(X, y)
    with pytest.raises(ValueError, match="calibrate needs a model that was fitted on audio"):
        model.fit(X, y).calibrate(X, y)


def test_tail_fit_ignores_the_lower_mode_and_recovers_the_effects_of_count_and_duration():
    rng, n_trials = np.random.default_rng(0), 200_000
    is_single, seconds = np.arange(n_trials) % 2 == 0, rng.choice([1.0, 4.0], n_trials)
    scores = rng.normal(np.where(is_single, 0, 0.6) + 0.2 * np.log(seconds), 0.8)
    scores[scores < np.median(scores)] -= 3
    zeros, counts = np.zeros(n_trials, int), np.where(is_single, 1, 4)
    sizes = np.where(is_single, EnrollmentSize.ONE, EnrollmentSize.ALL_BUT_ONE)
    tail = _fit_tail(DomainTrials(scores, scores, zeros, zeros + 1, zeros, counts, seconds, sizes))
    quantile = -0.8 * ndtri(0.01)
    assert_allclose(tail[:3], [[0, 0.25, 1], quantile + np.array([0.8, 0.6, 0]), [0.8] * 3], atol=0.04)
    assert_allclose(tail[3:], [0.2, 1], atol=0.02)


@pytest.fixture(scope="module")
def telephone_folds(speech_directory):
    """For each half of a corpus: its model with and without a calibration on the other, and its tests."""
    X, y, columns = load_manifest(speech_directory / "phones" / "manifest.csv", return_columns=True)
    rng, is_test = np.random.default_rng(0), columns["role"] == "test"
    X = [(TELEPHONE(sk.load_audio(source), rng), 16000) for source in X]
    is_even, folds = np.unique(y, return_inverse=True)[1] % 2 == 0, []
    for is_calibration in is_even, ~is_even:
        calibration, enrollment, test = (
            (select_by_mask(X, mask), y[mask])
            for mask in (is_calibration, ~is_calibration & ~is_test, ~is_calibration & is_test)
        )
        database = sk.SpeakerVerifier().enroll(*enrollment, strict=False)
        voiceprints = map(database.export_speaker, database.classes_)
        folds.append(
            (sk.SpeakerVerifier().calibrate(*calibration).import_speaker(voiceprints), database, test)
        )
    return folds


def test_calibrate_lowers_the_frr_and_holds_the_far_on_other_speakers(telephone_folds):
    """The rates are averaged over both folds, since one half's speakers are more alike than the other's."""
    rates = []
    for model, uncalibrated, (X, y) in telephone_folds:
        margins, is_target = model.decision_function(X), y[:, None] == model.classes_
        targets, impostors = margins[is_target], margins[~is_target]
        errors = [
            impostors > 0,
            targets <= 0,
            targets <= np.quantile(impostors, 0.99),
            uncalibrated.decision_function(X)[is_target] <= 0,
        ]
        rates.append(list(map(np.mean, errors)))
    far, frr, frr_at_true_far, uncalibrated_frr = np.mean(rates, axis=0)
    assert far <= 0.015
    assert frr <= frr_at_true_far + 0.05
    assert frr < 0.7 * uncalibrated_frr


def test_audio_outside_the_domain_gets_the_shipped_threshold(telephone_folds, speech_directory):
    X = load_manifest(speech_directory / "one_room" / "manifest.csv")[0][:80:4]
    scores = [
        copy(model).enroll(X[0], "new").score_trials(X, range(20), ["new"] * 20)
        for model in telephone_folds[0][:2]
    ]
    assert_allclose(*scores, atol=1e-3)
