"""The overlapped speech detector."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from skspeaker import load_audio
from skspeaker.datasets import load_folder, make_speakers
from skspeaker.diarization import OVERLAP_MODEL, compute_overlap_mask, compute_overlap_probabilities
from skspeaker.features import SAMPLE_RATE, VAD_FRAME_SIZE, Speech, apply_vad, load_network


class PointwiseNetwork:
    """Its logits are differences between bands of one frame, which no window boundary should change."""

    def compute_frame_features(self, inputs):
        return inputs[::2, :2, 0] - inputs[::2, 2:4, 0]

    def head(self, features):
        return features


@pytest.fixture(scope="module")
def network():
    return load_network(OVERLAP_MODEL)


@pytest.fixture(scope="module")
def mel_powers():
    X, _ = make_speakers(3, 1, duration=3)
    return Speech(np.concatenate([load_audio(recording, SAMPLE_RATE) for recording in X])).mel_powers


@pytest.mark.parametrize("n_frames", [0, 1, 2, 399, 400, 401, 402, 699, 700, 701, 1234])
def test_compute_overlap_probabilities_aligns_windows(n_frames):
    powers = np.random.default_rng(n_frames).uniform(0.5, 2, (n_frames, 64))
    expected = powers[::2, 1] / (powers[::2, 1] + powers[::2, 3])
    actual = compute_overlap_probabilities(PointwiseNetwork(), powers)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_compute_overlap_probabilities_crossfades_windows(network, mel_powers):
    def run_window(powers):
        log_mels = np.log(powers / powers.mean() + np.float32(5e-5))
        inputs = np.dstack([log_mels, log_mels - log_mels.mean(axis=0)])
        return expit(network.head(network.compute_frame_features(inputs))[:, 1])

    first, second = run_window(mel_powers[:400]), run_window(mel_powers[300:700])
    weights = np.linspace(0, 1, 50)
    expected = np.hstack([first[:150], (1 - weights) * first[150:] + weights * second[:50], second[50:]])
    actual = compute_overlap_probabilities(network, mel_powers[:700])
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("gain", [1e-8, 1e6])
def test_compute_overlap_probabilities_ignores_gain(network, mel_powers, gain):
    expected = compute_overlap_probabilities(network, mel_powers)
    np.testing.assert_allclose(compute_overlap_probabilities(network, gain * mel_powers), expected, atol=1e-4)


@pytest.mark.parametrize("n_frames", [1, 3, 50])
def test_compute_overlap_probabilities_accepts_short_input(network, mel_powers, n_frames):
    probabilities = compute_overlap_probabilities(network, mel_powers[:n_frames])
    assert probabilities.shape == ((n_frames + 1) // 2,)
    assert ((probabilities >= 0) & (probabilities <= 1)).all()


@pytest.mark.filterwarnings("error")
def test_compute_overlap_probabilities_finds_nothing_in_silence_or_noise(network):
    assert not np.any(compute_overlap_probabilities(network, np.zeros((900, 64), np.float32)))
    noise = np.random.default_rng(0).standard_normal(10 * SAMPLE_RATE, np.float32)
    overlap = compute_overlap_probabilities(network, Speech(noise).mel_powers)
    assert overlap.max() < 0.1


def test_compute_overlap_probabilities_needs_constant_working_memory(network, mel_powers):
    def measure_working_bytes(powers):
        tracemalloc.start()
        probabilities = compute_overlap_probabilities(network, powers)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes - probabilities.nbytes

    compute_overlap_probabilities(network, mel_powers)  # compiles the kernel
    assert measure_working_bytes(np.tile(mel_powers, (20, 1))) < 1.1 * measure_working_bytes(mel_powers)


def test_compute_overlap_probabilities_detects_overlap_of_real_speakers(network, speech_directory):
    """Each mixture has 1 s of silence, 1 s of one speaker, 1 s of both and 1 s of the other."""
    X, y = load_folder(speech_directory / "read")
    utterances = [
        apply_vad(load_audio(X[index], SAMPLE_RATE))[0] for index in np.unique(y, return_index=True)[1]
    ]
    utterances = [samples[: 2 * SAMPLE_RATE] for samples in utterances if len(samples) >= 2 * SAMPLE_RATE][
        :12
    ]
    assert len(utterances) == 12
    rng, outputs = np.random.default_rng(0), []
    for first, second in zip(utterances[::2], utterances[1::2], strict=True):
        mixture = 0.01 * rng.standard_normal(4 * SAMPLE_RATE, np.float32)
        mixture[SAMPLE_RATE : 3 * SAMPLE_RATE] += first / first.std()
        mixture[2 * SAMPLE_RATE :] += second / second.std()
        outputs.append(compute_overlap_probabilities(network, Speech(mixture).mel_powers))
    overlap = np.hstack(outputs)
    counts = np.tile(np.repeat([0, 1, 2, 1], SAMPLE_RATE // VAD_FRAME_SIZE), 6)
    assert roc_auc_score(counts[counts > 0] == 2, overlap[counts > 0]) > 0.9
    assert np.mean(counts[overlap > 0.5] == 2) > 0.8


def test_compute_overlap_mask_drops_short_peaks_and_fills_short_dips():
    probabilities = np.zeros(200, np.float32)
    probabilities[20:30] = probabilities[100:] = 1
    probabilities[150:155] = 0
    # A mean above 0.7 needs 15 of the 21 frames.
    assert np.flatnonzero(compute_overlap_mask(probabilities)).tolist() == list(range(104, 200))
    assert compute_overlap_mask(probabilities[:0]).shape == (0,)
