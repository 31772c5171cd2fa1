"""The built-in networks: the convolution layer, the x-vector and the VAD."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import skspeaker as sk
from skspeaker.augment import add_coloured_noise
from skspeaker.datasets import load_folder, make_speakers
from skspeaker.features import SAMPLE_RATE, apply_vad
from skspeaker.features._cnn import ConvLayer
from skspeaker.features._convolution import Convolution
from tests.support import assert_same_scores


@pytest.fixture(scope="module")
def utterance():
    return make_speakers(1, 1, duration=1.5)[0][0][0]


@pytest.mark.parametrize(("size", "steps"), [((5, 5), (2, 1, 1)), ((3, 3), (2, 2, 1)), ((3, 1), (1, 1, 4))])
@pytest.mark.parametrize("n_frames", [1, 12, 13])
@pytest.mark.parametrize(
    "gate", [None, np.arange(-4, 5, dtype="f4").reshape(3, 3) / 20], ids=["ungated", "gated"]
)
def test_conv_layer_matches_scipy_correlation(size, steps, n_frames, gate):
    rng = np.random.default_rng(0)
    feature_maps, weights, bias = (
        rng.normal(size=shape).astype("f4") for shape in [(n_frames, 8, 3), (*size, 3, 3), 3]
    )
    dilated = np.zeros(((size[0] - 1) * steps[2] + 1, size[1], 3, 3))
    dilated[:: steps[2]] = weights
    padded = np.pad(feature_maps, [(len(dilated) // 2,) * 2, (size[1] // 2,) * 2, (0, 0)])
    sums = np.concatenate([signal.correlate(padded, dilated[..., out], "valid") for out in range(3)], axis=2)
    expected = np.maximum(sums[:: steps[0], :: steps[1]] + bias, 0)
    if gate is not None:
        expected *= 1 + np.tanh(expected.mean(axis=(0, 1)) @ gate)
    if expected.shape == feature_maps.shape:
        expected += feature_maps
    assert_allclose(
        ConvLayer(Convolution.from_weights(weights, bias, steps), gate)(feature_maps), expected, atol=1e-4
    )


def test_xvector_is_robust_to_gain_zero_padding_and_duration(utterance):
    original, attenuated, padded, repeated = sk.XVector(sample_rate=SAMPLE_RATE).transform(
        [utterance, utterance / 300, np.pad(utterance, 999), np.tile(utterance, 15)]
    )
    assert_same_scores(attenuated, original)
    assert_same_scores(padded, original)
    assert repeated @ original > 0.9


def make_non_speech(kind):
    time, rng = np.arange(SAMPLE_RATE) / SAMPLE_RATE, np.random.default_rng(0)
    if kind == "claps":
        non_speech = rng.normal(size=SAMPLE_RATE) * np.exp(-60 * (time % 0.3))
    elif kind == "hum":
        non_speech = signal.sawtooth(2 * np.pi * 100 * time)
    else:
        notes = {"chime": [784], "chords": [220, 277, 330]}[kind]
        pitch = np.where(time < 0.5, 1, 1.5)
        non_speech = sum(np.sin(2 * np.pi * note * pitch * time) for note in notes) * np.exp(
            -5 * (time % 0.5)
        )
    return (0.05 * non_speech / non_speech.std() + rng.normal(0, 3e-4, SAMPLE_RATE)).astype(np.float32)


@pytest.mark.parametrize("kind", ["chime", "chords", "claps", "hum"])
def test_vad_removes_non_speech_and_raises_without_speech(kind, utterance):
    non_speech = make_non_speech(kind)
    assert len(apply_vad(np.r_[non_speech, utterance])[0]) == pytest.approx(
        len(apply_vad(utterance)[0]), abs=0.15 * SAMPLE_RATE
    )
    assert "no speech" in sk.check_recordings([non_speech])[0].reason
    with pytest.raises(sk.UnusableRecording, match=r"Recording 1 .*no speech"):
        sk.SpeakerVerifier().fit([(utterance, SAMPLE_RATE), (non_speech, SAMPLE_RATE)], ["ada", "ada"])


@pytest.mark.parametrize("corpus", ["passphrase", "phones", "digits8k"])
def test_vad_detects_real_speech_at_10_db_snr(speech_directory, corpus):
    paths = load_folder(speech_directory / corpus)[0]
    clips = [sk.load_audio(path) for path in paths[:: len(paths) // 120]]
    noisy = [
        add_coloured_noise(clip, SAMPLE_RATE, exponent=seed % 3, random_state=seed)
        for seed, clip in enumerate(clips)
    ]
    assert len(sk.check_recordings(noisy)) < 0.01 * len(noisy)
