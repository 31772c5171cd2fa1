"""The shipped calibration and its channel features, on real speech."""

from itertools import chain

import numpy as np
import pytest

import skspeaker as sk
from skspeaker.augment import Channel
from skspeaker.datasets import load_manifest
from skspeaker.features import apply_vad, compute_channel_features


def load_split(corpus_directory, channel, n_speakers):
    """Return the enrollment and the test recordings by speaker, all passed through `channel`."""
    X, y, columns = load_manifest(corpus_directory / "manifest.csv", return_columns=True)
    rng, is_test = np.random.default_rng(0), columns["role"] == "test"
    has_first_phrase = columns["phrase"] == columns["phrase"][0]

    def load_recordings(mask):
        indices = np.flatnonzero(mask & has_first_phrase)[:4]
        return [(channel(sk.load_audio(X[index]), rng), 16000) for index in indices]

    speakers = rng.permutation(np.unique(y[is_test]))[:n_speakers]
    enrollment = [load_recordings((y == speaker) & ~is_test) for speaker in speakers]
    return enrollment, [load_recordings((y == speaker) & is_test) for speaker in speakers]


def flatten_speakers(recordings_by_speaker):
    """Return X and y, with each speaker's index as the label."""
    y = np.repeat(range(len(recordings_by_speaker)), list(map(len, recordings_by_speaker)))
    return list(chain(*recordings_by_speaker)), y


@pytest.mark.parametrize(
    "channel",
    [Channel(clipping_level=0.15), Channel(frequency_response=1.0 * (np.arange(257) < 120))],
    ids=["clipping", "narrowband"],
)
def test_channel_features_vary_more_by_channel_than_by_speaker(speech_directory, channel):
    def compute_features(channel):
        enrollment, _ = load_split(speech_directory / "one_room", channel, 8)
        return np.array([compute_channel_features(apply_vad(recordings[0][0])) for recordings in enrollment])

    clean, degraded = compute_features(Channel()), compute_features(channel)
    assert np.square(degraded.mean(axis=0) - clean.mean(axis=0)).sum() > 2 * clean.var(axis=0).sum()


@pytest.mark.parametrize(("corpus", "seed"), [("passphrase", 1), ("read", 2), ("one_room", 3), ("phones", 4)])
def test_speaker_verifier_rejects_impostors_on_target_channel(speech_directory, corpus, seed):
    channel = Channel.from_random(np.random.default_rng(seed))
    enrollment, test = load_split(speech_directory / corpus, channel, 20)
    model = sk.SpeakerVerifier().fit(*flatten_speakers(enrollment[:4]))
    for speaker in range(4, 20):  # half of them with a single utterance
        model.enroll(enrollment[speaker][: 1 if speaker % 2 else None], speaker)
    X_test, y_test = flatten_speakers(test)
    is_accepted = model.decision_function(X_test) > 0
    is_target = y_test[:, None] == model.classes_
    assert is_accepted[~is_target].mean() <= 0.02
    assert (is_accepted & ~is_target).mean(axis=0).max() <= 0.12  # the worst per-speaker FAR
    assert is_accepted[is_target].mean() >= 0.25


def test_speaker_verifier_rejects_impostors_with_cohort_from_another_corpus(speech_directory):
    enrollment, test = load_split(speech_directory / "one_room", Channel(), 28)
    foreign, _ = load_split(speech_directory / "read", Channel(), 20)
    model = sk.SpeakerVerifier().fit(*flatten_speakers(enrollment[:4] + [X[:2] for X in foreign]))
    X_test, y_test = flatten_speakers(test)
    is_accepted = model.decision_function(X_test)[:, :4] > 0
    assert is_accepted[y_test >= 4].mean() <= 0.03
    assert is_accepted[np.flatnonzero(y_test < 4), y_test[y_test < 4]].mean() >= 0.85


def test_speaker_verifier_eer_on_text_independent_speech(speech_directory):
    enrollment, test = load_split(speech_directory / "one_room", Channel(), 45)
    model = sk.SpeakerVerifier().fit(*flatten_speakers(enrollment[:30]))
    X_test, y_test = flatten_speakers(test)
    is_target = y_test[:, None] == model.classes_
    assert sk.equal_error_rate(is_target.ravel(), model.decision_function(X_test).ravel()) <= 0.05
