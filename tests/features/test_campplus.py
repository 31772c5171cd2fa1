"""CAM++ on the package's kernels, against onnxruntime."""

import sys

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, load, numpy_helper

from skspeaker.features._campplus import CamPlusPlus
from skspeaker.features._onnx_network import open_network
from tests.tiny_network import THREE_D_SPEAKER, get_tiny_network_path

N_MELS = 24


class GraphBuilder:
    """Appends nodes with random weights. Each method returns the name of its output."""

    def __init__(self):
        self.nodes, self.tensors, self.rng = [], [], np.random.default_rng(0)

    def add_node(self, op_type, *inputs, **attributes):
        names = [value if isinstance(value, str) else self.add_tensor(value) for value in inputs]
        self.nodes.append(helper.make_node(op_type, names, [f"node_{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def add_tensor(self, values):
        array = np.float32(values) if np.asarray(values).dtype == float else np.array(values)
        self.tensors.append(numpy_helper.from_array(array, f"tensor_{len(self.tensors)}"))
        return self.tensors[-1].name

    def add_convolution(self, x, shape, strides=None, dilation=1, has_bias=True, has_relu=True):
        weights = self.rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        bias, n_axes = [self.rng.normal(0, 0.2, shape[0])] * has_bias, len(shape) - 2
        pads = [dilation * (size // 2) for size in shape[2:]] * 2
        y = self.add_node(
            "Conv",
            x,
            weights,
            *bias,
            strides=strides or [1] * n_axes,
            dilations=[dilation] * n_axes,
            pads=pads,
        )
        return self.add_node("Relu", y) if has_relu else y

    def add_norm(self, x, n_channels, has_relu=True):
        y = self.add_node("BatchNormalization", x, *self.rng.uniform(0.5, 1.5, (4, n_channels)), epsilon=1e-3)
        return self.add_node("Relu", y) if has_relu else y

    def add_residual_block(self, x, stride):
        y = self.add_convolution(x, (16, 16, 3, 3), [stride, 1])
        y = self.add_convolution(y, (16, 16, 3, 3), has_relu=False)
        if stride > 1:
            x = self.add_convolution(x, (16, 16, 1, 1), [stride, 1], has_relu=False)
        return self.add_node("Relu", self.add_node("Add", x, y))

    def add_dense_layer(self, x, n_channels, dilation, segment_steps):
        hidden = self.add_convolution(self.add_norm(x, n_channels), (20, n_channels, 1))
        local = self.add_convolution(hidden, (8, 20, 3), dilation=dilation, has_bias=False, has_relu=False)
        size = [segment_steps]
        means = self.add_node("AveragePool", hidden, kernel_shape=size, strides=size, ceil_mode=1)
        steps = self.add_node("Range", 0, self.add_node("Gather", self.add_node("Shape", hidden), 2), 1)
        means = self.add_node("Gather", means, self.add_node("Div", steps, segment_steps), axis=2)
        context = self.add_node("Add", means, self.add_node("ReduceMean", hidden, axes=[2]))
        logits = self.add_convolution(self.add_convolution(context, (10, 20, 1)), (8, 10, 1), has_relu=False)
        return self.add_node(
            "Concat", x, self.add_node("Mul", local, self.add_node("Sigmoid", logits)), axis=1
        )


def write_small_campplus(path, segment_steps=100, has_output_relu=False):
    graph = GraphBuilder()
    x = graph.add_node("Unsqueeze", graph.add_node("Transpose", "x", perm=[0, 2, 1]), [1])
    x = graph.add_convolution(x, (16, 1, 3, 3))
    for stride in 2, 1, 2, 1:
        x = graph.add_residual_block(x, stride)
    x = graph.add_node("Reshape", graph.add_convolution(x, (16, 16, 3, 3), [2, 1]), [1, 2 * N_MELS, -1])
    x = graph.add_convolution(x, (24, 2 * N_MELS, 5), [2])
    for dilation in 1, 2:
        for n_channels in 24, 32, 40:
            x = graph.add_dense_layer(x, n_channels, dilation, segment_steps)
        x = graph.add_convolution(graph.add_norm(x, 48), (24, 48, 1), has_relu=dilation == 2)
    mean = graph.add_node("ReduceMean", x, axes=[2])
    n_steps = graph.add_node(
        "Cast", graph.add_node("Gather", graph.add_node("Shape", x), 2), to=TensorProto.FLOAT
    )
    square_sum = graph.add_node("ReduceSumSquare", graph.add_node("Sub", x, mean), axes=[2])
    std = graph.add_node("Sqrt", graph.add_node("Div", square_sum, graph.add_node("Sub", n_steps, 1.0)))
    x = graph.add_convolution(graph.add_node("Concat", mean, std, axis=1), (12, 48, 1), has_relu=False)
    output = graph.add_norm(graph.add_node("Squeeze", x, [2]), 12, has_output_relu)
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, "T", N_MELS))]
    outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, (1, 12))]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "small", inputs, outputs, graph.tensors),
        ir_version=7,
        opset_imports=[helper.make_opsetid("", 13)],
    )
    helper.set_model_props(model, THREE_D_SPEAKER)
    path.write_bytes(model.SerializeToString())
    return path


def assert_network_equals_onnxruntime(path, n_mels, frame_counts):
    session, rng = onnxruntime.InferenceSession(path), np.random.default_rng(1)
    for n_frames in frame_counts:
        frames = (rng.standard_normal((n_frames, n_mels)) * np.linspace(1, 4, n_frames)[:, None]).astype("f4")
        (expected,) = session.run(None, {"x": frames[None]})[0]
        assert expected.any()
        assert_allclose(open_network(path)._run_inference(frames), expected, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize("has_output_relu", [False, True])
def test_campplus_equals_onnxruntime(tmp_path, has_output_relu):
    path = write_small_campplus(tmp_path / "small.onnx", has_output_relu=has_output_relu)
    assert isinstance(open_network(path)._run_inference, CamPlusPlus)
    assert_network_equals_onnxruntime(path, N_MELS, [20, 21, 199, 200, 201, 202, 613])


def test_full_size_campplus_equals_onnxruntime(speech_directory):
    path = speech_directory.parent / "models" / "campplus_zh_en.onnx"
    assert isinstance(open_network(path)._run_inference, CamPlusPlus)
    assert_network_equals_onnxruntime(path, 80, [20, 201, 433])


def test_graph_with_the_same_layers_but_other_segments_runs_in_onnxruntime(tmp_path):
    path = write_small_campplus(tmp_path / "other.onnx", segment_steps=50)
    assert not isinstance(open_network(path)._run_inference, CamPlusPlus)
    assert_network_equals_onnxruntime(path, N_MELS, [300])


def test_other_architecture_runs_in_onnxruntime():
    assert not isinstance(open_network(get_tiny_network_path())._run_inference, CamPlusPlus)
    assert_network_equals_onnxruntime(get_tiny_network_path(), 80, [30])


def test_campplus_reads_shared_initializers_and_default_attributes(tmp_path):
    model = load(path := write_small_campplus(tmp_path / "small.onnx"))
    convolution = next(node for node in model.graph.node if node.op_type == "Conv")
    for attribute in list(convolution.attribute):
        if attribute.name != "pads":
            convolution.attribute.remove(attribute)
    bias, convolution.input[2] = convolution.input[2], "shared_bias"
    model.graph.node.insert(0, helper.make_node("Identity", [bias], ["shared_bias"]))
    path.write_bytes(model.SerializeToString())
    assert isinstance(open_network(path)._run_inference, CamPlusPlus)


def test_campplus_with_asymmetric_padding_runs_in_onnxruntime(tmp_path):
    model = load(path := write_small_campplus(tmp_path / "small.onnx"))
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    next(pads for pads in attributes if pads.name == "pads" and pads.ints == [2, 2]).ints[1] = 1
    path.write_bytes(model.SerializeToString())
    assert_network_equals_onnxruntime(path, N_MELS, [100, 101])


def test_campplus_runs_in_onnxruntime_without_onnx(tmp_path, monkeypatch):
    path = write_small_campplus(tmp_path / "small.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert_network_equals_onnxruntime(path, N_MELS, [100])
