"""CAM++ (Wang et al., 2023) on the package's kernels, with the weights of an ONNX export.

It computes what the graph does, in float32, with less work: the 3 x 3 convolutions use Winograd's algorithm,
the dense blocks append to one buffer, and each context mask is computed per segment instead of per frame.
"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from skspeaker._jit import kernel
from skspeaker.features._convolution import Convolution
from skspeaker.features._winograd import WinogradConvolution

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

_SEGMENT_STEPS = 100  # time steps that share a context mask
_N_STAGES = 2  # of the 2-D ResNet


class _Affine(NamedTuple):
    """Batch normalization in evaluation mode."""

    gain: np.ndarray
    offset: np.ndarray


class _ResidualStage(NamedTuple):
    """Two residual blocks. The first halves the frequency axis."""

    first: WinogradConvolution
    second: WinogradConvolution
    shortcut: Convolution
    third: WinogradConvolution
    fourth: WinogradConvolution

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = self.second(self.first(x), self.shortcut(x, floor=-np.inf))
        return self.fourth(self.third(x), x)


class _DenseLayer(NamedTuple):
    norm: _Affine
    bottleneck: Convolution
    local: Convolution
    mask_parameters: tuple[np.ndarray, ...]  #: the weights and the bias of each of two linear layers

    def append_features(self, features: np.ndarray) -> None:
        """Read the first columns of `features`, and write the next ones."""
        hidden = self.bottleneck(_normalize_and_rectify(features, *self.norm))
        local = self.local(hidden, floor=-np.inf)
        if not len(features) == len(hidden) == len(local):  # the kernel has no bounds checks
            raise ValueError(f"A dense layer maps {len(features)} time steps to {len(local)}.")
        _mask_segments(hidden[:, 0], local[:, 0], *self.mask_parameters, features, len(self.norm.gain))


class _DenseBlock(NamedTuple):
    layers: list[_DenseLayer]
    norm: _Affine
    transition: Convolution

    def __call__(self, x: np.ndarray) -> np.ndarray:
        features = np.empty((len(x), len(self.norm.gain)), np.float32)
        features[:, : x.shape[2]] = x[:, 0]
        for layer in self.layers:
            layer.append_features(features)
        return self.transition(_normalize_and_rectify(features, *self.norm), floor=-np.inf)


class CamPlusPlus(NamedTuple):
    """A 2-D ResNet, densely connected TDNN blocks with context masks, and statistics pooling."""

    stem: Convolution
    stages: list[_ResidualStage]
    reduction: WinogradConvolution
    tdnn: Convolution
    blocks: list[_DenseBlock]
    projection: Convolution
    output_norm: _Affine
    output_floor: float  #: 0 if the graph ends in a ReLU, and otherwise -inf

    @classmethod
    def from_graph(cls, graph: GraphProto) -> CamPlusPlus:
        """Read the weights in the order in which they run. The connections between nodes are not checked.

        Raises
        ------
        LookupError, ValueError
            If the graph's layers are not those of CAM++.
        """
        reader = _LayerReader(graph)
        stem = reader.read_convolution()
        stages = [
            _ResidualStage(
                reader.read_winograd(),
                reader.read_winograd(),
                reader.read_convolution(),
                reader.read_winograd(),
                reader.read_winograd(),
            )
            for _ in range(_N_STAGES)
        ]
        reduction, tdnn = reader.read_winograd(), reader.read_convolution()
        blocks = list(reader.read_dense_blocks(tdnn.n_out))
        floor = 0 if graph.node[-1].op_type == "Relu" else -np.inf
        return cls(
            stem, stages, reduction, tdnn, blocks, reader.read_convolution(), reader.read_norm(), floor
        )

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Map float32 fbank features of shape (n_frames, n_mels) to an embedding."""
        x = self.stem(frames[..., None])
        for stage in self.stages:
            x = stage(x)
        x = self.tdnn(self.reduction(x).transpose(0, 2, 1).reshape(len(x), 1, -1))
        for block in self.blocks:
            x = block(x)
        x = np.maximum(x, 0, out=x)
        statistics = np.hstack([x.mean(axis=0), x.std(axis=0, ddof=1)])
        gain, offset = self.output_norm
        return np.maximum(self.projection(statistics[None], -np.inf)[0, 0] * gain + offset, self.output_floor)


class _LayerReader:
    """Consumes a graph's Conv and BatchNormalization nodes in order."""

    def __init__(self, graph: GraphProto) -> None:
        self._nodes = [
            node for node in reversed(graph.node) if node.op_type in ("Conv", "BatchNormalization")
        ]
        self._tensors = {tensor.name: tensor for tensor in graph.initializer} | {
            node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"
        }
        for node in graph.node:  # an exporter may store equal initializers once
            if node.op_type == "Identity" and node.input[0] in self._tensors:
                self._tensors[node.output[0]] = self._tensors[node.input[0]]

    def read_dense_blocks(self, n_channels: int) -> Iterator[_DenseBlock]:
        layers: list[_DenseLayer] = []
        while len(self._nodes) > 2:  # the projection and its normalization follow
            norm, convolution = self.read_norm(), self.read_convolution()
            if len(norm.gain) != n_channels:
                raise ValueError(
                    f"A dense layer normalizes {len(norm.gain)} channels; expected {n_channels}."
                )
            if len(self._nodes) > 2 and self._nodes[-1].op_type == "Conv":
                local = self.read_convolution()
                mask_parameters = self._read_mask_parameters(convolution.n_out, local.n_out)
                layers.append(_DenseLayer(norm, convolution, local, mask_parameters))
                n_channels += local.n_out
            else:
                yield _DenseBlock(layers, norm, convolution)
                layers, n_channels = [], convolution.n_out

    def read_convolution(self) -> Convolution:
        return Convolution.from_weights(*self._read_weights())

    def read_winograd(self) -> WinogradConvolution:
        weights, bias, (_, frequency_stride, _) = self._read_weights()
        return WinogradConvolution.from_weights(weights, bias, frequency_stride)

    def read_norm(self) -> _Affine:
        node = self._nodes.pop()
        scale, bias, mean, variance = self._read_parameters(node)
        epsilon = next((attribute.f for attribute in node.attribute if attribute.name == "epsilon"), 1e-5)
        gain = scale / np.sqrt(variance + epsilon)
        return _Affine(gain, bias - gain * mean)

    def _read_mask_parameters(self, n_in: int, n_out: int) -> tuple[np.ndarray, ...]:
        (first, first_bias, _), (second, second_bias, _) = self._read_weights(), self._read_weights()
        n_hidden = len(first_bias)
        first, second = first.reshape(n_in, n_hidden).T, second.reshape(n_hidden, n_out).T
        second_bias = second_bias.reshape(n_out)  # raises for another size
        return tuple(np.array(array, order="C") for array in (first, first_bias, second, second_bias))

    def _read_weights(self) -> tuple[np.ndarray, np.ndarray, tuple[int, int, int]]:
        """Return the arguments of `Convolution.from_weights`. In the graph, time is the last axis."""
        node = self._nodes.pop()
        weights, *bias = self._read_parameters(node)
        attributes = {attribute.name: list(attribute.ints) for attribute in node.attribute}
        *_, frequency_stride, time_stride = 1, *attributes.get("strides", [1])
        n_out, n_in, *_, n_time_taps = weights.shape
        return (
            weights.reshape(n_out, n_in, -1, n_time_taps).T,
            bias[0] if bias else np.zeros(n_out, np.float32),
            (time_stride, frequency_stride, attributes.get("dilations", [1])[-1]),
        )

    def _read_parameters(self, node: NodeProto) -> list[np.ndarray]:
        from onnx.numpy_helper import to_array

        return [to_array(self._tensors[name]).astype(np.float32, copy=False) for name in node.input[1:]]


@kernel
def _normalize_and_rectify(features: np.ndarray, gain: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return the ReLU of an affine map of the first columns, of shape (n_steps, 1, len(gain))."""
    output = np.empty((len(features), 1, len(gain)), np.float32)
    for step in range(len(features)):
        for channel in range(len(gain)):
            output[step, 0, channel] = max(
                features[step, channel] * gain[channel] + offset[channel], np.float32(0)
            )
    return output


@kernel
def _mask_segments(
    hidden: np.ndarray,
    local: np.ndarray,
    first_weights: np.ndarray,
    first_bias: np.ndarray,
    second_weights: np.ndarray,
    second_bias: np.ndarray,
    features: np.ndarray,
    first_column: int,
) -> None:
    """Write `local` to `features`, gated by the sum of the utterance and segment means of `hidden`."""
    n_steps, n_channels = hidden.shape
    sums = np.zeros((-(-n_steps // _SEGMENT_STEPS) + 1, n_channels), np.float32)  # the last row is the total
    for step in range(n_steps):
        segment_sum = sums[step // _SEGMENT_STEPS]
        for channel in range(n_channels):
            segment_sum[channel] += hidden[step, channel]
    for segment in range(len(sums) - 1):
        for channel in range(n_channels):
            sums[-1, channel] += sums[segment, channel]
    activations, mask = np.empty(len(first_bias), np.float32), np.empty(len(second_bias), np.float32)
    for start in range(0, n_steps, _SEGMENT_STEPS):
        stop, context = min(start + _SEGMENT_STEPS, n_steps), sums[start // _SEGMENT_STEPS]
        for channel in range(n_channels):
            context[channel] = context[channel] / (stop - start) + sums[-1, channel] / n_steps
        for unit in range(len(activations)):
            activations[unit] = max(_compute_dot(first_weights[unit], context) + first_bias[unit], 0)
        for unit in range(len(mask)):
            mask[unit] = 1 / (
                1 + math.exp(-_compute_dot(second_weights[unit], activations) - second_bias[unit])
            )
        for step in range(start, stop):
            row = features[step, first_column:]
            for unit in range(len(mask)):
                row[unit] = local[step, unit] * mask[unit]


@kernel
def _compute_dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = np.float32(0)
    for index in range(len(a)):
        total += a[index] * b[index]
    return total
