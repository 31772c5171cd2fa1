"""Input types from third-party libraries."""

import io
from collections import deque
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import wavfile

from skspeaker import Recording, SpeakerVerifier, SubbandMFCC, UnusableRecording, load_audio
from skspeaker.audio import as_recordings, is_raw_array, is_single_recording
from tests.audio_support import (
    OTHER_SIGNAL,
    SAMPLE_RATE,
    SIGNAL,
    encode_with_soundfile,
    make_voiced_signal,
    make_white_noise,
)

SIGNAL_8KHZ = make_voiced_signal(rate=8000)


class FakeTensor:
    """A stub of a torch tensor that requires gradients, which NumPy cannot convert."""

    def __init__(self, array):
        self.array, self.ndim = array, array.ndim

    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad.")

    def detach(self):
        return SimpleNamespace(cpu=lambda: self.array.view(FakeDetachedTensor))


class FakeDetachedTensor(np.ndarray):
    def is_floating_point(self):
        return self.dtype.kind == "f"

    def element_size(self):
        return self.itemsize


SOURCES = {
    "scipy": wavfile.read(io.BytesIO(encode_with_soundfile(SIGNAL_8KHZ, 8000))),
    "gradio stereo": (8000, (np.c_[SIGNAL_8KHZ, SIGNAL_8KHZ] * 32767).astype(np.int16)),
    "rate from an npz file": (SIGNAL_8KHZ, np.array(8000)),
    "list of frames": (np.c_[SIGNAL_8KHZ, SIGNAL_8KHZ].tolist(), 8000),
    "left and right": ([SIGNAL_8KHZ, -0.5 * SIGNAL_8KHZ], 8000),
    "left and silent right": ((SIGNAL_8KHZ.tolist(), [0] * len(SIGNAL_8KHZ)), 8000),
    "one block": ([SIGNAL_8KHZ], 8000),
    "hugging face": {"path": "a.wav", "array": SIGNAL_8KHZ.astype(float), "sampling_rate": 8000},
    "hugging face lists": {"array": [SIGNAL_8KHZ.tolist()] * 2, "sampling_rate": 8000},
    "hugging face undecoded": {"bytes": encode_with_soundfile(SIGNAL_8KHZ, 8000), "path": "elsewhere.wav"},
    "hugging face bytes alone": {"bytes": encode_with_soundfile(SIGNAL_8KHZ, 8000)},
    "hugging face decoder": SimpleNamespace(
        get_all_samples=lambda: SimpleNamespace(data=FakeTensor(SIGNAL_8KHZ[None]), sample_rate=8000)
    ),
    "torchaudio": (FakeTensor(SIGNAL_8KHZ[None]), 8000),
}


@pytest.mark.parametrize("case", SOURCES)
def test_load_audio_accepts_third_party_input_types(case):
    source = SOURCES[case]
    assert_allclose(load_audio(source), SIGNAL, atol=1e-3)
    assert_allclose(load_audio(Recording(source, channel=0, start=1)), SIGNAL[SAMPLE_RATE:], atol=1e-3)
    assert is_single_recording(source)
    assert not is_raw_array(source)
    for X in [[source, source], pd.Series([source, source])]:
        assert [recording is source for recording in as_recordings(X)] == [True, True]


def test_speaker_verifier_accepts_third_party_input_types(synthetic_corpus):
    X, _ = synthetic_corpus
    model = SpeakerVerifier().fit([(rate, samples) for samples, rate in X[:4]], ["ada"] * 4)
    samples, rate = X[4]
    expected = SpeakerVerifier().fit(X[:4], ["ada"] * 4).decision_function(X[4])
    for source in [(rate, samples), {"array": samples, "sampling_rate": rate}, (FakeTensor(samples), rate)]:
        assert_array_equal(model.decision_function(source), expected)


def test_load_audio_accepts_torch_tensors():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(SIGNAL, requires_grad=True)
    for source in [tensor, tensor.bfloat16(), (tensor[None].half(), torch.tensor(SAMPLE_RATE))]:
        assert is_single_recording(source)
        assert_allclose(load_audio(source), SIGNAL, atol=2e-3)
    assert_array_equal(as_recordings(torch.stack([tensor, tensor]))[1], SIGNAL)


def test_load_audio_uses_dict_path_when_bytes_is_none(tmp_path):
    (tmp_path / "a.wav").write_bytes(encode_with_soundfile(SIGNAL, subtype="FLOAT"))
    assert_array_equal(load_audio({"bytes": None, "path": str(tmp_path / "a.wav")}), SIGNAL)


def test_dict_input_errors_report_path_or_keys():
    silent = {"array": np.zeros(SAMPLE_RATE), "sampling_rate": SAMPLE_RATE, "path": "door.wav"}
    with pytest.raises(UnusableRecording, match=r"Recording 0 \(door\.wav\).*silent"):
        SubbandMFCC().transform([silent])
    with pytest.raises(UnusableRecording, match=r"row\['audio'\].*\['audio', 'speaker'\]"):
        load_audio({"audio": silent, "speaker": "ada"})
    with pytest.raises(UnusableRecording, match="'sampling_rate' must be a number, got None"):
        load_audio({"array": SIGNAL, "sampling_rate": None})
    with pytest.raises(UnusableRecording, match="all empty"):
        load_audio({"bytes": None, "path": None})


def test_load_audio_treats_list_as_channels_when_channel_is_specified():
    assert_array_equal(load_audio(Recording(([SIGNAL, OTHER_SIGNAL], SAMPLE_RATE), channel=1)), OTHER_SIGNAL)


def test_load_audio_accepts_short_microphone_array_recording():
    channels = np.array([(SIGNAL + make_white_noise(0.005, seed))[:8000] for seed in range(16)])
    assert_allclose(load_audio((channels, SAMPLE_RATE)), SIGNAL[:8000], atol=0.03)


BLOCKS = {
    "two": np.split(SIGNAL, 2),
    "many": np.split(SIGNAL, 250),
    "uneven": np.array_split(SIGNAL, 7),
    "columns": np.split(SIGNAL[:, None], 10),
    "lists": SIGNAL.reshape(10, -1).tolist(),
    "stacked": SIGNAL.reshape(10, -1),
    "with hum": np.split(SIGNAL + np.sin(2 * np.pi * 50 * np.arange(len(SIGNAL)) / SAMPLE_RATE), 2),
    "deque": deque(np.split(SIGNAL, 10)),
    "bytes": [block.tobytes() for block in np.split(SIGNAL, 10)],
}


@pytest.mark.parametrize("kind", BLOCKS)
def test_load_audio_rejects_unconcatenated_stream_blocks(kind):
    for source in [(BLOCKS[kind], SAMPLE_RATE), (SAMPLE_RATE, BLOCKS[kind])]:
        with pytest.raises(UnusableRecording, match=r"(concatenate|join)\(blocks\)"):
            load_audio(source)
