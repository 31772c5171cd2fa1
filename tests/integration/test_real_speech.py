"""Error rates on real speech, and scores of one recording in many file formats."""

from copy import copy

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker.datasets import load_manifest
from tests.support import select_by_mask


def make_paper_pipeline():
    return make_pipeline(sk.SubbandMFCC(), sk.SubbandPCA(), sk.MappedWeightedFusion(sk.CovarianceVerifier()))


def make_full_band_pipeline(verifier):
    return make_pipeline(sk.SubbandMFCC(n_bands=1, n_mfcc=12), verifier)


class PassphraseCorpus:
    """Thirty speakers who say "open", with five enrollment and five test utterances each."""

    def __init__(self, speech_directory):
        X, y, columns = load_manifest(speech_directory / "passphrase" / "manifest.csv", return_columns=True)
        mask = columns["phrase"] == "open"
        self.X, self.y = [(sk.load_audio(path), 16000) for path in select_by_mask(X, mask)], y[mask]
        self.names, self.is_test = np.unique(y), columns["role"][mask] == "test"

    def fit(self, model, names):
        mask = ~self.is_test & np.isin(self.y, names)
        return model.fit(select_by_mask(self.X, mask), self.y[mask])

    def score_trials(self, model):
        """Return `is_target` and the score of each trial."""
        scores = model.decision_function(select_by_mask(self.X, self.is_test))
        return (self.y[self.is_test, None] == model.classes_).ravel(), scores.ravel()


@pytest.fixture(scope="module")
def corpus(speech_directory):
    return PassphraseCorpus(speech_directory)


@pytest.fixture(scope="module")
def default_model(corpus):
    return corpus.fit(sk.SpeakerVerifier(), corpus.names[:20])


@pytest.fixture(scope="module")
def paper_model(corpus):
    return corpus.fit(make_paper_pipeline(), corpus.names[:20])


@pytest.mark.parametrize(
    ("model", "max_eer"),
    [
        pytest.param(make_paper_pipeline(), 0.1, id="paper"),
        pytest.param(make_full_band_pipeline(sk.CovarianceVerifier()), 0.08, id="covariance"),
        pytest.param(make_full_band_pipeline(sk.GMMVerifier()), 0.05, id="gmm"),
        pytest.param(make_full_band_pipeline(sk.HMMVerifier()), 0.05, id="hmm"),
        pytest.param(make_full_band_pipeline(sk.CohortNormalizer(sk.DTWVerifier())), 0.05, id="dtw"),
        pytest.param(make_full_band_pipeline(sk.SVMVerifier()), 0.05, id="svm"),
    ],
)
def test_classical_verifier_eer(corpus, model, max_eer):
    assert sk.equal_error_rate(*corpus.score_trials(corpus.fit(model, corpus.names[:20]))) <= max_eer


def test_default_model_error_rates_with_twenty_speakers(corpus, default_model):
    is_target, margins = corpus.score_trials(default_model)
    assert sk.equal_error_rate(is_target, margins) <= 0.02
    assert np.mean(margins[~is_target] > 0) <= 0.02
    assert np.mean(margins[is_target] <= 0) <= 0.05


def test_default_model_error_rates_with_speakers_enrolled_after_fit(corpus, default_model):
    mask = ~corpus.is_test & np.isin(corpus.y, corpus.names[20:])
    model = copy(default_model).enroll(select_by_mask(corpus.X, mask), corpus.y[mask])
    is_target, margins = (array.reshape(-1, 30)[:, 20:] for array in corpus.score_trials(model))
    assert np.mean(margins[~is_target] > 0) <= 0.02
    assert np.mean(margins[is_target] <= 0) <= 0.06


@pytest.mark.parametrize(("n_speakers", "n_models"), [(4, 3), (1, 6)])
def test_default_model_error_rates_with_few_speakers(corpus, n_speakers, n_models):
    speaker_groups = corpus.names[: n_speakers * n_models].reshape(n_models, n_speakers)
    trials = [corpus.score_trials(corpus.fit(sk.SpeakerVerifier(), names)) for names in speaker_groups]
    is_target, margins = map(np.concatenate, zip(*trials, strict=True))
    assert np.mean(margins[~is_target] > 0) <= 0.03
    assert np.mean(margins[is_target] <= 0) <= 0.15


def test_default_model_error_rates_on_8_khz_digits(speech_directory):
    X, y, columns = load_manifest(speech_directory / "digits8k" / "manifest.csv", return_columns=True)
    X, is_enrollment = np.array(X), np.array(columns["role"]) == "enroll"
    is_enrolled = is_enrollment & np.isin(y, np.unique(y)[:4])
    model = sk.SpeakerVerifier().fit(X[is_enrolled], y[is_enrolled])
    metrics = sk.evaluate(model, X[~is_enrollment], y[~is_enrollment], cv="prefit").all
    assert metrics.false_accept_rate <= 0.03
    assert metrics.eer <= 0.03
    assert metrics.refusal_rate <= 0.56  # the FRR; each speaker's channel differs, so no cohort applies


@pytest.mark.parametrize("n_speakers", [2, 4, 20])
def test_custom_estimator_error_rates(corpus, n_speakers):
    model = corpus.fit(
        sk.SpeakerVerifier(make_full_band_pipeline(sk.CohortNormalizer(sk.VQVerifier()))),
        corpus.names[:n_speakers],
    )
    is_target, margins = corpus.score_trials(model)
    assert np.mean(margins[~is_target] > 0) <= 0.03
    assert np.mean(margins[is_target] <= 0) <= 0.5


def test_gmm_with_two_speakers_warns_and_keeps_far(corpus):
    with pytest.warns(UserWarning, match="will reject most target trials"):
        model = corpus.fit(sk.SpeakerVerifier(make_full_band_pipeline(sk.GMMVerifier())), corpus.names[:2])
    is_target, margins = corpus.score_trials(model)
    assert np.mean(margins[~is_target] > 0) <= 0.03


@pytest.fixture(params=["default_model", "paper_model"])
def model(request):
    return request.getfixturevalue(request.param)


def list_audio_variants(speech_directory, kind):
    files = sorted((speech_directory.parent / "audio_variants" / kind).iterdir())
    assert files
    return files


def test_decision_function_on_lossless_files_matches_reference(speech_directory, model):
    files = list_audio_variants(speech_directory, "same")
    reference, *scores = model.decision_function(
        [speech_directory.parent / "audio_variants" / "reference.wav", *files]
    )
    shifts = np.abs(scores - reference).max(axis=1) / (reference[0] - reference[1:].mean())
    assert reference.argmax() == 0
    assert not {file.name: shift for file, shift in zip(files, shifts, strict=True) if not 0 <= shift <= 0.05}


def test_decision_function_on_lossy_files_ranks_target_first(speech_directory, model):
    for file in list_audio_variants(speech_directory, "lossy"):
        scores = model.decision_function([file])[0]
        assert len(sk.load_audio(file)) == pytest.approx(16000, rel=0.1), file.name
        assert np.isfinite(scores).all(), file.name
        assert scores.argmax() == 0 or file.name.startswith("telephone"), file.name


def test_decision_function_on_unusable_files_raises(speech_directory, model):
    for file in list_audio_variants(speech_directory, "refuse"):
        with pytest.raises(sk.UnusableRecording, match=rf"{file.name}\) cannot be used: \w+"):
            model.decision_function([file])
