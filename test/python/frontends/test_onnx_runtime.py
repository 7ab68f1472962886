"""Models that ONNX Runtime's tools quantize, against ONNX Runtime."""

import os

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx_ir")

from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from frontends.onnx_models import model, node
from qgemm.onnx.backend import prepare

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(0.3, 1, (24, 128)).astype(np.float32)
SHAPES = {"w1": (128, 96), "b1": (96,), "w2": (96, 40), "b2": (40,)}
WEIGHTS = {name: RANDOM.normal(0, 0.1, shape).astype(np.float32) for name, shape in SHAPES.items()}


def mlp(second_layer):
    nodes = [node("MatMul", "x,w1", "c"), node("Add", "c,b1", "d"), node("Relu", "d", "h")]
    if second_layer == "Gemm":
        nodes += [node("Gemm", "h,w2,b2")]
    else:
        nodes += [node("MatMul", "h,w2", "e"), node("Add", "e,b2")]
    proto = model(nodes, {"x": X}, WEIGHTS, shapes={"x": ["rows", 128]}, opset=21)
    proto.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["rows", 40])
    )
    return proto


def run_both(proto, types, backend, **options):
    assert types <= {each.op_type for each in proto.graph.node}
    settings = ort.SessionOptions()
    # Its own fusions narrow activations, and its u8 x s8 kernels saturate on some CPUs.
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(proto.SerializeToString(), settings, ["CPUExecutionProvider"])
    return prepare(proto, backend=backend, **options).run(X)[0], session.run(None, {"x": X})[0]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": X}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize(
    ("activations", "per_channel", "strict"), [("QUInt8", True, False), ("QInt8", False, True)]
)
def test_qdq(backend, tmp_path, activations, per_channel, strict):
    quantization.quantize_static(
        mlp("Gemm"),
        tmp_path / "qdq.onnx",
        Calibration(),
        quant_format=quantization.QuantFormat.QDQ,
        activation_type=quantization.QuantType[activations],
        per_channel=per_channel,
    )
    proto = onnx.load(tmp_path / "qdq.onnx")
    found, expected = run_both(proto, {"QuantizeLinear", "Gemm"}, backend, strict=strict)
    # A sum in another order can tip a rounding that is next to a tie.
    (step,) = (
        onnx.numpy_helper.to_array(t) for t in proto.graph.initializer if t.name == "y_scale"
    )
    assert len(np.unique(expected)) > 100
    assert np.mean(found != expected) < 0.01
    assert np.abs(found - expected).max() <= step * 1.001


@pytest.mark.parametrize("is_symmetric", [True, False])
def test_matmul_nbits(backend, is_symmetric):
    quantizer = MatMulNBitsQuantizer(mlp("MatMul"), block_size=32, is_symmetric=is_symmetric)
    quantizer.process()
    found, expected = run_both(quantizer.model.model, {"MatMulNBits"}, backend)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def test_dynamic_quantization(backend, tmp_path):
    path = tmp_path / "dynamic.onnx"
    quantization.quantize_dynamic(mlp("MatMul"), path, weight_type=quantization.QuantType.QUInt8)
    found, expected = run_both(onnx.load(path), {"DynamicQuantizeLinear", "MatMulInteger"}, backend)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("activations", "per_channel"), [("QUInt8", True), ("QInt8", False)])
@pytest.mark.parametrize(
    ("nodes", "types"),
    [
        ([node("Gemm", "x,w1,b1", alpha=0.5)], "QGemm"),
        ([node("MatMul", "x,w1", "c"), node("Add", "c,b1")], "QLinearMatMul QLinearAdd"),
        ([node("Sigmoid", "x", "s"), node("Mul", "x,s")], "QLinearSigmoid QLinearMul"),
        ([node("LeakyRelu", "x", alpha=0.3)], "QLinearLeakyRelu"),
        ([node("Mul", "x,x", "s"), node("Softmax", "s")], "QLinearSoftmax"),
        (
            [node("Mul", "x,x", "s"), node("MatMul", "x,w1", "c"), node("Concat", "c,s", axis=1)],
            "QLinearConcat",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_qoperator(backend, tmp_path, nodes, types, activations, per_channel):
    used = {name: w for name, w in WEIGHTS.items() if any(name in each.input for each in nodes)}
    proto = model(nodes, {"x": X}, used, shapes={"x": ["rows", 128]}, opset=21)
    proto.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["rows", None])
    )
    quantization.quantize_static(
        proto,
        tmp_path / "qoperator.onnx",
        Calibration(),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[activations],
        per_channel=per_channel,
    )
    proto = onnx.load(tmp_path / "qoperator.onnx")
    found, expected = run_both(proto, set(types.split()), backend)
    (step,) = (t for t in proto.graph.initializer if t.name == proto.graph.node[-1].input[1])
    assert len(np.unique(expected)) > 30
    assert np.mean(found != expected) < 0.01
    assert np.abs(found - expected).max() <= onnx.numpy_helper.to_array(step) * 1.001


@pytest.fixture
def minilm():
    """The variable names onnx/model_quantized.onnx of Xenova/all-MiniLM-L6-v2."""
    return onnx.load(os.environ.get("QGEMM_TEST_MINILM") or pytest.skip("no QGEMM_TEST_MINILM"))


SENTENCES = np.array(
    [[101, 1996, 4937, 2938, 2006, 1996, 13523, 102], [101, 7592, 2088, 999, 102, 0, 0, 0]]
)
TOKENS = {
    "input_ids": SENTENCES,
    "attention_mask": np.int64(SENTENCES > 0),
    "token_type_ids": 0 * SENTENCES,
}


def assert_near(found, expected, bound):
    assert np.linalg.norm(found - expected) <= bound * np.linalg.norm(expected)


def test_a_published_model(minilm):
    # A code that rounds the other way near a tie changes many in the later layers.
    (expected,) = ort.InferenceSession(minilm.SerializeToString()).run(None, TOKENS)
    (found,) = prepare(minilm, backend="eval").run(TOKENS)
    assert_near(found, expected, 0.2)


def test_a_published_model_between_its_quantizers(minilm):
    def describe(name):
        shape = ["batch_size", "sequence_length", None]
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    graph = minilm.graph
    quantizers = [each for each in graph.node if each.op_type == "DynamicQuantizeLinear"]
    assert len(quantizers) == 24
    graph.output.extend(describe(each.input[0]) for each in quantizers)
    expected = ort.InferenceSession(minilm.SerializeToString()).run(None, TOKENS)

    # Each quantizer gets the input that it had in ONNX Runtime, so no tie can spread.
    inputs = dict(TOKENS)
    for each, value in zip(quantizers, expected[1:], strict=True):
        each.input[0] += "_given"
        graph.input.append(describe(each.input[0]))
        inputs[each.input[0]] = value
    for found, wanted in zip(prepare(minilm, backend="eval").run(inputs), expected, strict=True):
        assert_near(found, wanted, 1e-5)
