"""A one-layer ONNX speaker network, and a reference implementation of its embedding."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import kaldi_native_fbank
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from skspeaker import XVector

THREE_D_SPEAKER = {
    "framework": "3d-speaker",
    "sample_rate": "16000",
    "normalize_samples": "1",
    "feature_normalize_type": "global-mean",
}
WESPEAKER = {"framework": "wespeaker", "sample_rate": "16000", "normalize_samples": "0"}


def make_network_weights(n_mels=80):
    """Return integer-valued weights, so that the file is byte-identical on every platform."""
    return np.cos(np.outer(np.arange(n_mels) + 0.5, np.arange(1, 25)) * 0.04).round().astype(np.float32)


def write_network(path, metadata=THREE_D_SPEAKER, names=("x", "embedding"), shape=("N", "T", 80), gain=1):
    """Write a network that mean-pools a ReLU projection of the frames, and return `path`."""
    nodes = [
        helper.make_node("MatMul", [names[0], "weights"], ["sums"]),
        helper.make_node("Relu", ["sums"], ["rectified"]),
        helper.make_node("ReduceMean", ["rectified"], [names[1]], axes=[1], keepdims=0),
    ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info(names[0], TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(names[1], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(gain * make_network_weights(shape[-1]), "weights")],
    )
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    helper.set_model_props(model, metadata)
    path.write_bytes(model.SerializeToString())
    return path


@cache
def get_tiny_network_path():
    """Return the path of a default network, which is deleted at exit."""
    directory = tempfile.mkdtemp(prefix="skspeaker-tests-")
    atexit.register(shutil.rmtree, directory)
    return write_network(Path(directory, "tiny.onnx"))


def compute_kaldi_frames(samples, sample_rate=16000, n_mels=80, window="povey"):
    """Compute log mel filterbank features with kaldi-native-fbank."""
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither = 0
    options.frame_opts.samp_freq = sample_rate
    options.frame_opts.window_type = window
    options.mel_opts.num_bins = n_mels
    filterbank = kaldi_native_fbank.OnlineFbank(options)
    filterbank.accept_waveform(sample_rate, samples.tolist())
    filterbank.input_finished()
    return np.array([filterbank.get_frame(index) for index in range(filterbank.num_frames_ready)], np.float32)


def compute_expected_embedding(samples, **options):
    """Compute the network's embedding with kaldi-native-fbank and NumPy."""
    frames = compute_kaldi_frames(samples, **options)
    projected = (frames - frames.mean(axis=0)) @ make_network_weights(frames.shape[1])
    embedding = np.maximum(projected, 0).mean(axis=0)
    return embedding / np.linalg.norm(embedding)


def write_xvector_file(path, seed=None):
    """Write the built-in network as a user's file. With a `seed`, its last bias is perturbed."""
    arrays = dict(np.load(XVector().get_file()))
    if seed is not None:
        arrays["head.bias"] += np.random.default_rng(seed).normal(0, 0.1, 192)
    np.savez(path, **arrays)
    return path
