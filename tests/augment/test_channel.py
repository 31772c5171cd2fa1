"""Simulated channels."""

import numpy as np
import pytest
from scipy import signal

from skspeaker.augment import Channel
from skspeaker.augment._channel import CODECS
from skspeaker.datasets import make_speakers


@pytest.fixture(scope="module")
def speech():
    return make_speakers(1, 1, duration=1.5)[0][0][0]


@pytest.mark.parametrize("codec", CODECS, ids=lambda codec: f"{codec.encoder}-{codec.sample_rate}")
def test_codec_transmit_is_lossy_and_correlated_with_input(codec, speech):
    decoded = codec.transmit(speech, codec.bit_rates[-1])
    assert decoded.shape == speech.shape
    correlation = signal.correlate(decoded, speech).max() / np.linalg.norm(decoded) / np.linalg.norm(speech)
    assert 0.6 < correlation < 0.9999


def test_channel_adds_noise_at_snr(speech):
    rng = np.random.default_rng(0)
    noise = Channel(noise=rng.normal(size=999).astype(np.float32), snr=20)(speech, rng) - speech
    assert speech.var() / noise.var() == pytest.approx(100, rel=1e-3)
