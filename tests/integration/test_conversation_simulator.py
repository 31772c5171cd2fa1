"""The conversation simulator of examples/training, on tones whose frequencies identify the speakers."""

from importlib import import_module
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

SAMPLE_RATE, FREQUENCIES = 16000, [500, 1000, 2000]


@pytest.fixture
def simulate(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "training")
    conversations, times = import_module("conversations"), np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    speakers = [
        conversations.Speaker(
            str(frequency), "tones", [np.sin(2 * np.pi * frequency * times)] * 5, np.zeros(257)
        )
        for frequency in FREQUENCIES
    ]

    def simulate(seed, interactivity=0.6, setting="headset", **options):
        rng = np.random.default_rng(seed)
        style = conversations.Style.from_random(rng, interactivity)
        return conversations.simulate_conversation(rng, speakers, [], setting=setting, style=style, **options)

    return simulate


def compute_activity(segments, n_frames):
    """Return the reference in frames of 20 ms, of shape (n_frames, n_speakers)."""
    is_active = np.zeros((n_frames, len(FREQUENCIES)), bool)
    for start, stop, name, _ in segments:
        is_active[round(50 * start) : round(50 * stop), FREQUENCIES.index(int(name))] = True
    return is_active


@pytest.mark.parametrize("setting", ["headset", "room", "far", "telephone"])
def test_simulate_conversation_reference_matches_audio(simulate, setting):
    waveform, segments = simulate(0, setting=setting, seconds=60, repeat=True, codec_probability=1)
    assert waveform.shape == (60 * SAMPLE_RATE,)
    spectra = np.fft.rfft(waveform.reshape(-1, 320) * np.hanning(320))
    magnitudes = np.abs(spectra[:, np.array(FREQUENCIES) // 50])
    for magnitude, is_active in zip(magnitudes.T, compute_activity(segments, 3000).T, strict=True):
        assert np.median(magnitude[is_active]) > 10 * np.median(magnitude[~is_active])


@pytest.mark.parametrize("seed", range(4))
def test_simulate_conversation_without_repeat_uses_all_speech_once(simulate, seed):
    waveform, segments = simulate(seed, seconds=600)
    assert len(waveform) / SAMPLE_RATE == pytest.approx(max(stop for _, stop, *_ in segments) + 1, abs=0.05)
    for name in map(str, FREQUENCIES):
        intervals = [segment[:2] for segment in segments if segment.name == name]
        pauses = [following[0] - previous[1] for previous, following in pairwise(intervals)]
        assert min(pauses, default=0.3) > 0.299
        assert 9.5 < sum(stop - start for start, stop in intervals) < 11.5  # 10 s, with bridged pauses


@pytest.mark.parametrize(("interactivity", "low", "high"), [(0, 0, 0), (0.1, 0.005, 0.06), (0.5, 0.08, 0.22)])
def test_simulate_conversation_overlap_follows_interactivity(simulate, interactivity, low, high):
    segments = [simulate(seed, interactivity, seconds=60, repeat=True).segments for seed in range(4)]
    counts = np.concatenate([compute_activity(spans, 3000).sum(axis=1) for spans in segments])
    assert low <= np.mean(counts[counts > 0] > 1) <= high
