"""Inference for the built-in convolutional networks (the x-vector and the VAD)."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from skspeaker.features._convolution import Convolution
from skspeaker.features._filterbank import compute_floored_logs

_MAX_CHUNK_FRAMES = 800  # bounds memory, and lets the gain normalization track a changing level


class ConvLayer(NamedTuple):
    """A zero-padded convolution and a ReLU, with a residual connection if the shape is unchanged."""

    convolution: Convolution
    gate: np.ndarray | None  #: squeeze-and-excitation weights, of shape (n_out, n_out)

    def __call__(self, feature_maps: np.ndarray) -> np.ndarray:
        """Map float32 feature maps of shape (n_frames, n_frequencies, n_channels) to the next ones."""
        outputs = self.convolution(feature_maps)
        if self.gate is not None:
            outputs *= 1 + np.tanh(outputs.mean(axis=(0, 1)) @ self.gate)
        if outputs.shape == feature_maps.shape:
            outputs += feature_maps
        return outputs


class Linear(NamedTuple):
    weights: np.ndarray  #: shape (n_in, n_out)
    bias: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x @ self.weights + self.bias


class ResidualBlock(NamedTuple):
    """``relu(x + gate * second(relu(first(x))))``, where `gate` is a squeeze-and-excitation, or 1."""

    first: Convolution
    second: Convolution
    excitation: list[Linear]  #: two layers, or none

    def __call__(self, x: np.ndarray) -> np.ndarray:
        y = self.second(self.first(x), floor=-np.inf)
        if self.excitation:
            squeeze, excite = self.excitation
            y *= expit(excite(np.maximum(squeeze(y.mean(axis=0)), 0)))
        y += x
        return np.maximum(y, 0, out=y)


class Network(NamedTuple):
    """2-D convolutions over the spectrogram, 1-D convolutions over time, and a linear head."""

    spectral: list[ConvLayer | ResidualBlock]
    temporal: list[ConvLayer | ResidualBlock]
    attention: list[Linear]  #: two layers, or none for uniform pooling
    head: Linear

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Network:
        """Build a network from the arrays that the scripts in examples/training export."""

        def read_array(name: str) -> np.ndarray:
            return np.ascontiguousarray(arrays[name], np.float32)

        def read_linear_layers(*names: str) -> list[Linear]:
            present = [name for name in names if f"{name}.bias" in arrays]
            return [Linear(read_array(f"{name}.weights"), read_array(f"{name}.bias")) for name in present]

        def read_convolution(name: str) -> Convolution:
            steps = tuple(arrays[f"{name}.steps"].tolist())
            return Convolution.from_weights(read_array(f"{name}.weights"), read_array(f"{name}.bias"), steps)

        def read_layer(name: str) -> ConvLayer | ResidualBlock:
            if f"{name}.weights" in arrays:
                gate = read_array(f"{name}.gate") if f"{name}.gate" in arrays else None
                return ConvLayer(read_convolution(name), gate)
            excitation = read_linear_layers(f"{name}.squeeze", f"{name}.excite")
            return ResidualBlock(
                read_convolution(f"{name}.first"), read_convolution(f"{name}.second"), excitation
            )

        def read_layers(prefix: str) -> list[ConvLayer | ResidualBlock]:
            indices = {int(key.split(".")[1]) for key in arrays if key.startswith(prefix)}
            return [read_layer(f"{prefix}.{index}") for index in sorted(indices)]

        attention = read_linear_layers("attention.0", "attention.1")
        return cls(read_layers("spectral"), read_layers("temporal"), attention, *read_linear_layers("head"))

    def compute_frame_features(self, inputs: np.ndarray) -> np.ndarray:
        """Map input of shape (n_frames, n_mels, n_channels) to frame-level features, one row per frame."""
        feature_maps = inputs
        for layer in self.spectral:
            feature_maps = layer(feature_maps)
        feature_maps = feature_maps.reshape(len(feature_maps), 1, -1)
        for layer in self.temporal:
            feature_maps = layer(feature_maps)
        return feature_maps[:, 0]

    def compute_pooling_weights(self, frame_features: np.ndarray) -> np.ndarray:
        """Return the attention weight of each frame and channel. A channel's weights have a mean of 1."""
        if not self.attention:
            return np.ones_like(frame_features)
        hidden, output = self.attention
        return len(frame_features) * softmax(output(np.tanh(hidden(frame_features))), axis=0)


@cache
def load_network(name: str) -> Network:
    """Load a network from the package's models directory."""
    with files("skspeaker.features").joinpath("models", f"{name}.npz").open("rb") as file:
        return Network.from_arrays(np.load(file))


def iter_log_mel_chunks(powers: np.ndarray) -> Iterator[np.ndarray]:
    """Yield log mel features in chunks of about equal length. All but the last have an even length."""
    n_chunks = -(-len(powers) // _MAX_CHUNK_FRAMES)
    length = 2 * -(-len(powers) // (2 * n_chunks))
    for start in range(0, len(powers), length):
        yield compute_floored_logs(powers[start : start + length])
