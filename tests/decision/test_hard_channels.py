"""Recorded prompts, second speakers and narrow bandwidths."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import skspeaker as sk
from skspeaker import SpeakerVerifier
from skspeaker.augment import Channel
from skspeaker.datasets import load_folder, make_speakers
from skspeaker.decision import _prompts
from skspeaker.features import Speech, estimate_bandwidth, find_prompts, remove_prompts

SAMPLE_RATE = 16000


@pytest.fixture(scope="module")
def speakers():
    """Twelve real speakers with six utterances each."""
    if "SKSPEAKER_SPEECH" not in os.environ:
        pytest.skip("SKSPEAKER_SPEECH is not set")
    directories = sorted(
        path for path in Path(os.environ["SKSPEAKER_SPEECH"], "read").iterdir() if path.is_dir()
    )
    return [
        [sk.load_audio(path, SAMPLE_RATE) for path in sorted(directory.glob("*.flac"))[:6]]
        for directory in directories[:12]
    ]


def as_pairs(waveforms):
    return [(samples, SAMPLE_RATE) for samples in waveforms]


def prepend_prompt(prompt, samples, seed):
    """`samples` after a random delay and `prompt`, with independent noise."""
    rng = np.random.default_rng(seed)
    joined = np.r_[
        np.zeros(rng.integers(4000)), prompt * samples.std() / prompt.std(), np.zeros(3000), samples
    ]
    return (joined + rng.normal(0, 0.02 * samples.std(), len(joined))).astype(np.float32)


def apply_low_pass(samples, cutoff):
    return signal.fftconvolve(samples, signal.firwin(255, cutoff, fs=SAMPLE_RATE), "same").astype(np.float32)


@pytest.fixture(scope="module")
def prompted():
    """Four synthetic speakers with four utterances each, after the prompt of a fifth."""
    X, _ = make_speakers(5, 4, duration=1.5, random_state=3)
    return [prepend_prompt(X[-1][0], samples, seed) for seed, (samples, _) in enumerate(X[:16])], X


def test_remove_prompts_leaves_the_speakers_own_speech(prompted):
    waveforms, X = prompted
    prompts = find_prompts(waveforms[:3])
    for samples, (own, _) in zip(waveforms, X[:16], strict=True):
        assert len(own) - 1600 < len(remove_prompts(samples, prompts)) < len(own) + 8000
        assert_array_equal(remove_prompts(own, prompts), own)


def test_find_prompts_ignores_repetitions_copies_and_overlapping_excerpts():
    X, _ = make_speakers(1, 3, duration=3, phrase=0)
    samples = X[0][0]
    noisy = samples + np.random.default_rng(0).normal(0, 0.1 * samples.std(), len(samples)).astype(np.float32)
    assert find_prompts([repetition for repetition, _ in X]) == []
    assert find_prompts([samples, samples, noisy]) == []
    assert find_prompts([samples[:32000], samples[16000:]]) == []


@pytest.mark.parametrize("seed", range(3))
def test_fit_finds_no_prompt_in_repetitions_of_a_passphrase(seed):
    X, y = make_speakers(12, 3, phrase=seed, random_state=seed)
    assert not SpeakerVerifier().fit(X, y)._prompts_


@pytest.mark.parametrize("passphrase", [False, True])
def test_prompts_survive_pickle_and_export(prompted, passphrase):
    X = as_pairs(prompted[0])
    model = SpeakerVerifier(passphrase=passphrase).enroll(X[:3], "ada")
    expected = model.decision_function(X)
    imported = SpeakerVerifier(passphrase=passphrase).import_speaker(model.export_speaker("ada"))
    fitted = SpeakerVerifier(passphrase=passphrase).fit(X[:3], ["ada"] * 3)
    assert len(model._prompts_) == 1
    for other in pickle.loads(pickle.dumps(model)), imported, fitted:
        assert_allclose(other.decision_function(X), expected, atol=1e-4)


def test_fit_finds_a_prompt_across_speakers_with_one_utterance(prompted):
    waveforms, X = prompted
    model = SpeakerVerifier().fit(as_pairs(waveforms[::4]), range(4))
    assert model.explain(X[-1], 0).reason == "no_speech"


def test_prompt_is_exported_and_removed_with_the_speakers_who_had_it(prompted):
    waveforms, X = prompted
    model = SpeakerVerifier().enroll(X[8:11], "cy")
    without_prompt = model.export_speaker("cy")
    model.enroll(as_pairs(waveforms[:3]), "ada").enroll((waveforms[4], SAMPLE_RATE), "bo")
    assert model.export_speaker("cy") == without_prompt
    assert [prompt.speakers for prompt in model.remove("ada")._prompts_] == [{"bo"}]
    assert not model.remove("bo")._prompts_


def test_fit_finds_a_prompt_after_duplicates_and_in_a_single_recording(prompted):
    waveforms, X = prompted
    assert SpeakerVerifier().fit(as_pairs(waveforms[index] for index in (0, 0, 0, 1, 2)), [0] * 5)._prompts_
    assert SpeakerVerifier().fit([*X[:2], *as_pairs(waveforms[3:5])], [0, 0, 0, 1])._prompts_


def test_failed_enroll_stores_no_prompt(prompted):
    waveforms, X = prompted
    model = SpeakerVerifier().enroll(X[4:7], "bo")
    with pytest.raises(sk.UnusableRecording, match="Recording 3"):
        model.enroll([*as_pairs(waveforms[:3]), "missing.wav"], "ada")
    assert not model._prompts_


def test_enroll_warns_beyond_the_prompt_limit(prompted, monkeypatch):
    monkeypatch.setattr(_prompts, "MAX_PROMPTS", 0)
    with pytest.warns(sk.EnrolmentWarning, match="more than 0 recorded prompts"):
        SpeakerVerifier().enroll(as_pairs(prompted[0][:3]), "ada")


def test_verify_with_a_prompt_decides_as_without_it(speakers):
    prompt, *_ = speakers[-1]
    with_prompt = [
        [prepend_prompt(prompt[16000:48000], samples, seed) for seed, samples in enumerate(utterances)]
        for utterances in speakers[:-1]
    ]
    plain = [  # with the same noise
        [prompted[-len(samples) :] for prompted, samples in zip(*pair, strict=True)]
        for pair in zip(with_prompt, speakers[:-1], strict=True)
    ]
    margins = [
        SpeakerVerifier()
        .enroll(as_pairs(corpus[0][:4]), "ada")
        .decision_function(as_pairs(utterances[5] for utterances in corpus))[:, 0]
        for corpus in (plain, with_prompt)
    ]
    assert (margins[1] > 0).tolist() == [True] + [False] * 10
    assert_allclose(*margins, atol=0.75)


def test_enroll_raises_for_a_second_speaker_and_fit_trims_it(speakers):
    ada, bo = speakers[:2]
    conversation = np.concatenate([ada[0], bo[0], ada[1], bo[1], ada[2], ada[3]]), SAMPLE_RATE
    with pytest.raises(sk.UnusableRecording, match=r"Recording 1 .* several speakers") as raised:
        SpeakerVerifier().enroll([(ada[4], SAMPLE_RATE), conversation], "ada")
    assert raised.value.code == "several_voices"
    with pytest.warns(sk.EnrolmentWarning, match="Recording 0 is trimmed to one speaker"):
        model = SpeakerVerifier().fit([conversation], ["ada"])
    assert model.verify(as_pairs([ada[5], bo[5]]), "ada").tolist() == [True, False]


@pytest.mark.filterwarnings("error")
def test_enroll_accepts_long_recordings_of_one_speaker(speakers):
    for utterances in speakers:
        SpeakerVerifier().enroll((np.concatenate(utterances[:4]), SAMPLE_RATE), "ada")


@pytest.mark.parametrize("cutoff", [1800, 2500, 3400, 5000])
def test_estimate_bandwidth_finds_the_cutoff_of_a_filter(cutoff):
    noise = np.random.default_rng(0).standard_normal(SAMPLE_RATE)
    bandwidth = estimate_bandwidth(Speech(apply_low_pass(noise, cutoff)).mel_powers)
    assert bandwidth == pytest.approx(cutoff, rel=0.08)


def test_speech_at_4_khz_is_unusable_and_at_8_khz_is_not(speakers):
    samples = speakers[0][0]
    narrow, telephone = ((signal.resample_poly(samples, 1, step), SAMPLE_RATE // step) for step in (4, 2))
    model = SpeakerVerifier().enroll(telephone, "ada")
    with pytest.raises(sk.UnusableRecording, match="bandwidth is too narrow"):
        model.verify(narrow, "ada")
    assert model.explain(narrow).reason == "narrow_bandwidth"
    assert [(error.index, error.code) for error in sk.check_recordings([telephone, narrow])] == [
        (1, "narrow_bandwidth")
    ]


def test_bandwidth_penalty_follows_its_formula(synthetic_corpus):
    X, _ = synthetic_corpus
    (backend,) = (model := SpeakerVerifier().enroll(X[:4], "ada")).estimators_
    ((utterance,),), (gallery,) = model.extract(X[5:6], sk.Purpose.TEST), model.gather(model.models_)
    utterance = utterance._replace(channel_features=-10 * model.models_[0][0].channel_features)  # not shared
    z_scores = backend.match([utterance._replace(bandwidth=hz) for hz in (8000, 3200, 1600, 800)], gallery)
    assert_allclose(z_scores[0, 0] - z_scores[:, 0], [0, 0, 3, 6], atol=1e-4)


def test_band_limit_penalty_applies_to_a_shared_channel(synthetic_corpus):
    X, _ = synthetic_corpus
    (backend,) = (model := SpeakerVerifier().enroll(X[:4], "ada")).estimators_
    ((utterance,),), (gallery,) = model.extract(X[5:6], sk.Purpose.TEST), model.gather(model.models_)
    utterance = utterance._replace(channel_features=model.models_[0][0].channel_features)
    z_scores = backend.match([utterance._replace(bandwidth=hz) for hz in (8000, 3700, 3450, 1600)], gallery)
    assert_allclose(z_scores[0, 0] - z_scores[:, 0], [0, 0, 0.35, 0.7 + 3], atol=1e-4)


def test_explain_is_inconclusive_for_a_rejection_with_a_positive_llr(speakers):
    model = SpeakerVerifier(false_accept_rate=1e-12).enroll(as_pairs(speakers[0][:4]), "ada")
    target, impostor = model.explain(as_pairs([speakers[0][5], speakers[1][5]]), "ada")
    assert (target.accepted, target.llr > 0, target.reason) == (False, True, "inconclusive")
    assert (impostor.accepted, impostor.llr > 0, impostor.reason) == (False, False, "another_voice")


def test_background_talker_raises_the_threshold_of_its_voiceprint(speech_directory):
    X, y = load_folder(speech_directory / "phones")
    rng, indices = np.random.default_rng(0), np.flatnonzero(np.isin(y, np.unique(y)[:12]))
    talker = sk.load_audio(load_folder(speech_directory / "background")[0][7])
    clean = [sk.load_audio(X[index]) for index in indices]
    mixed = as_pairs([Channel(noise=talker, snr=10)(samples, rng) for samples in clean])
    y, is_test = y[indices], np.arange(len(indices)) % 2 == 1
    with pytest.warns(sk.EnrolmentWarning, match="background talker"):
        model = SpeakerVerifier().enroll(mixed[::2], y[~is_test], strict=False)
    levels = np.array([voiceprint.talker_level for (voiceprint,) in model.models_])
    margins, is_impostor = model.decision_function(mixed[1::2]), y[is_test, None] != model.classes_
    assert np.mean(margins[is_impostor] > 0) <= 0.02 < np.mean((margins + 3 * levels)[is_impostor] > 0)

    imported = SpeakerVerifier().import_speaker(map(model.export_speaker, model.classes_))
    assert_allclose(imported.decision_function(mixed[1:6:2]), margins[:3], atol=1e-4)
    clean_model = SpeakerVerifier().enroll(as_pairs(clean[::2]), y[~is_test], strict=False)
    assert np.mean([voiceprint.talker_level for (voiceprint,) in clean_model.models_]) < 0.01
