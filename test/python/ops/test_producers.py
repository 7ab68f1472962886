"""The named recipes against the packages of requirements-producers.txt, on their CPU paths."""

import importlib

import numpy as np
import pytest

import qgemm
from support.quantization_reference import (
    BF16,
    E2M1,
    E4M3,
    F16,
    F32,
    assert_same_bits,
    make_input,
    pack,
    spread,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SHAPE = (128, 256)
DTYPES = pytest.mark.parametrize("dtype", [F32, BF16])
SCALE_SUFFIXES = {F32: "", F16: "_f16", BF16: "_bf16"}


def load(name):
    """Only a missing package is a reason to skip, not a missing part of it."""
    pytest.importorskip(name.partition(".")[0])
    return importlib.import_module(name)


def make_weights(dtype, zero_rows=True, octaves=None):
    """Blocks span enough octaves to reach every clamp on a narrow scale."""
    x = make_input(SHAPE, dtype, octaves=octaves or (4 if dtype is F16 else 14))
    if zero_rows:
        x[5], x[6] = 0.0, -0.0
    return x


def to_torch(x):
    torch = load("torch")
    return torch.from_numpy(x.astype(F32)).to(getattr(torch, x.dtype.name))


def assert_same(actual, tensor, what):
    """`tensor` holds the same bits, or the same numbers in a type of another width."""
    torch = load("torch")
    if tensor.element_size() == actual.itemsize:
        expected = tensor.reshape(-1).contiguous().view(torch.uint8).numpy().view(actual.dtype)
    else:
        actual, expected = actual.astype(F32), tensor.float().numpy()
    assert_same_bits(actual, expected.reshape(actual.shape), what)


@pytest.fixture
def check(backend):
    """Quantizes with a recipe, and compares with the producer's tensors."""

    def run(x, name, recipe, data, scales, zeros=None, g=None, **options):
        q = qgemm.quantize(x, name, recipe, backend=backend, **options)
        if g is not None:
            assert_same(q.global_scale, g, "global scale")
        assert_same(q.scales, scales, "scales")
        if zeros is not None:
            assert_same(q.zero_points, zeros, "zero points")
        if "int4" in name:
            data = load("torch").from_numpy(pack(data.int().numpy(), 4))
        assert_same(q.data, data, "data")

    return run


@DTYPES
def test_modelopt_nvfp4(dtype, check):
    x = make_weights(dtype)
    qtensor = load("modelopt.torch.quantization.qtensor")
    q, scales, g = qtensor.NVFP4QTensor.quantize(to_torch(x), 16)
    check(x, "nvfp4", "modelopt", q._quantized_data, scales, g=g)


@pytest.mark.parametrize("name", ["mxfp4", "mxfp8"])
def test_modelopt_mx(name, check):
    x = make_weights(BF16, octaves=124)
    qtensor = load("modelopt.torch.quantization.qtensor")
    if name == "mxfp4":
        q, scales = qtensor.MXFP4QTensor.quantize(to_torch(x), 32)
    else:
        q, scales = qtensor.MXFP8QTensor.quantize(to_torch(x))
    check(x, name, "modelopt", q._quantized_data, scales)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("fp8_tensor", BF16, {}),
        ("fp8_row", F32, {"axis": 0}),
        ("fp8_64x128", BF16, {"block_sizes": {-1: 128, -2: 64}}),
        ("int8_row", BF16, {"axis": 0}),
        ("int8_1x32", F32, {"block_sizes": {-1: 32}}),
    ],
)
def test_modelopt_8_bits(name, dtype, options, check):
    x = make_weights(dtype, zero_rows=name != "fp8_row")
    qtensor = load("modelopt.torch.quantization.qtensor")
    producer = qtensor.FP8QTensor if name.startswith("fp8") else qtensor.INT8QTensor
    q, scales = producer.quantize(to_torch(x), **options)
    check(x, name, "modelopt", q._quantized_data, scales)


def run_compressed_tensors(x, block, inverse=None, **options):
    """Codes, scales and zero points from the minimum and maximum of each block."""
    package = load("compressed_tensors.quantization")
    arguments, tensor = package.QuantizationArgs(**options), to_torch(x)
    blocks = tensor.view(SHAPE[0] // block[0], block[0], SHAPE[1] // block[1], block[1])
    scales, zeros = load("compressed_tensors.quantization.utils").calculate_qparams(
        blocks.amin((1, 3)), blocks.amax((1, 3)), arguments, inverse
    )
    forward = load("compressed_tensors.quantization.lifecycle.forward")
    return forward.quantize(tensor, scales, zeros, arguments, global_scale=inverse), scales, zeros


@pytest.mark.parametrize(("dtype", "given"), [(F32, False), (BF16, False), (BF16, True)])
def test_compressed_tensors_nvfp4(dtype, given, check):
    x, torch = make_weights(dtype), load("torch")
    inverse = load("compressed_tensors.quantization.utils").generate_gparam(*to_torch(x).aminmax())
    if given:
        inverse = torch.tensor([0.11])
    codes, scales, _ = run_compressed_tensors(
        x,
        (1, 16),
        inverse,
        num_bits=4,
        type="float",
        strategy="tensor_group",
        group_size=16,
        scale_dtype=torch.float8_e4m3fn,
    )
    data = load("compressed_tensors.compressors.nvfp4.helpers").pack_fp4_to_uint8(codes)
    options = {"inverse_global_scale": inverse} if given else {}
    check(x, "nvfp4", "compressed-tensors", data, scales, g=1 / inverse, **options)


@pytest.mark.parametrize(("dtype", "octaves"), [(F32, 124), (BF16, 124), (F16, 12)])
@pytest.mark.parametrize("bits", [4, 8])
def test_compressed_tensors_mx(bits, dtype, octaves, check):
    x, torch = make_weights(dtype, octaves=octaves), load("torch")
    codes, scales, _ = run_compressed_tensors(
        x, (1, 32), num_bits=bits, type="float", group_size=32, scale_dtype=torch.uint8
    )
    if bits == 4:
        codes = load("compressed_tensors.compressors.nvfp4.helpers").pack_fp4_to_uint8(codes)
    check(x, f"mxfp{bits}", "compressed_tensors", codes, scales)


@pytest.mark.parametrize(
    ("name", "dtype", "block", "options"),
    [
        ("fp8_tensor", BF16, SHAPE, {"strategy": "tensor"}),
        ("fp8_row", F16, (1, 256), {"strategy": "channel"}),
        ("fp8_64x128", F32, (64, 128), {"strategy": "block", "block_structure": [64, 128]}),
        ("int8_row", BF16, (1, 256), {"strategy": "channel"}),
        ("int8_asym_row", F32, (1, 256), {"strategy": "channel"}),
        ("int8_asym_1x32", BF16, (1, 32), {"group_size": 32}),
        ("int4_1x128", F32, (1, 128), {"group_size": 128}),
        ("int4_asym_1x32", F16, (1, 32), {"group_size": 32}),
    ],
)
def test_compressed_tensors_scaled(name, dtype, block, options, check):
    x = make_weights(dtype)
    codes, scales, zeros = run_compressed_tensors(
        x,
        block,
        num_bits=4 if "int4" in name else 8,
        type="float" if "fp8" in name else "int",
        symmetric="asym" not in name,
        **options,
    )
    codes = codes if "fp8" in name else codes.int()
    zeros = zeros if "asym" in name else None
    check(x, name + SCALE_SUFFIXES[dtype], "compressed_tensors", codes, scales, zeros)


@DTYPES
def test_torchao_nvfp4(dtype, check):
    x, nvfp4 = make_weights(dtype), load("torchao.prototype.mx_formats.nvfp4_tensor")
    g = nvfp4.per_tensor_amax_to_scale(to_torch(x).abs().max())
    scales, data = nvfp4.nvfp4_quantize(to_torch(x), 16, g)
    tiled = load("torchao.prototype.mx_formats.utils").to_blocked(scales)
    check(x, "nvfp4", "torchao", data, tiled, g=g, scale_layout="128x4")


@pytest.mark.parametrize(
    ("name", "rule", "dtype"),
    [
        *(("mxfp4", rule, F32) for rule in ("floor", "ceil", "even", "rceil")),
        *(("mxfp8", rule, BF16) for rule in ("floor", "ceil", "even", "rceil")),
        ("mxfp8_e5m2", "even", BF16),
    ],
)
def test_torchao_mx(name, rule, dtype, check):
    x, torch = make_weights(dtype, octaves=124), load("torch")
    mx = load("torchao.prototype.mx_formats.mx_tensor")
    code = {"mxfp4": torch.float4_e2m1fn_x2, "mxfp8": torch.float8_e4m3fn}
    scales, data = mx.to_mx(
        to_torch(x), code.get(name, torch.float8_e5m2), 32, mx.ScaleCalculationMode[rule.upper()]
    )
    check(x, name, "torchao" if rule == "floor" else f"torchao_{rule}", data, scales)


@pytest.mark.parametrize(
    ("name", "dtype", "block"),
    [("fp8_tensor", F32, SHAPE), ("fp8_row", BF16, (1, 256)), ("fp8_64x128", BF16, (64, 128))],
)
def test_torchao_fp8(name, dtype, block, check):
    x = make_weights(dtype, zero_rows=name != "fp8_row")
    primitives = load("torchao.quantization.quant_primitives")
    scales = primitives._choose_scale_float8(to_torch(x), list(block))
    check(x, name, "torchao", primitives._quantize_affine_float8(to_torch(x), scales), scales)


@pytest.mark.parametrize(
    ("name", "dtype", "block", "limits"),
    [
        ("int8_row", BF16, (1, 256), (-128, 127)),
        ("int8_asym_row", BF16, (1, 256), (-128, 127)),
        ("int8_asym_1x32", F32, (1, 32), (-128, 127)),
        ("int4_1x32_bf16", BF16, (1, 32), (-8, 7)),
        ("uint4_1x32_bf16", BF16, (1, 32), (0, 15)),
    ],
)
def test_torchao_integers(name, dtype, block, limits, check):
    x, torch = make_weights(dtype), load("torch")
    primitives = load("torchao.quantization.quant_primitives")
    asymmetric = "asym" in name or "uint" in name
    scales, zeros = primitives.choose_qparams_affine(
        to_torch(x),
        primitives.MappingType["ASYMMETRIC" if asymmetric else "SYMMETRIC"],
        block,
        torch.int8,
        *limits,
        eps=torch.finfo(torch.float32).eps,
        scale_dtype=torch.bfloat16 if name.endswith("bf16") else torch.float32,
        zero_point_dtype=torch.int8,
    )
    codes = primitives.quantize_affine(to_torch(x), block, scales, zeros, torch.int8, *limits)
    check(x, name, "torchao", codes, scales, zeros if asymmetric else None)


def run_onnx(operator, inputs, outputs=1, **attributes):
    names = [f"input{index}" for index in range(len(inputs))]
    node = load("onnx").helper.make_node(
        operator, names, [f"output{index}" for index in range(outputs)], **attributes
    )
    evaluator = load("onnx.reference").ReferenceEvaluator(node)
    return evaluator.run(None, dict(zip(names, inputs, strict=True)))


def test_onnx_dynamic_quantize_linear(backend):
    # Earlier releases give an all-zero tensor the scale 1/255 instead of 1.
    pytest.importorskip("onnx", minversion="1.24")
    for x in (make_weights(F32, octaves=1), -abs(make_weights(F32)), np.zeros(SHAPE, F32)):
        data, scale, zero = run_onnx("DynamicQuantizeLinear", [x], outputs=3)
        q = qgemm.quantize(x, "uint8_tensor", "onnx", backend=backend)
        assert (q.scales.item(), q.zero_points.item()) == (scale, zero)
        assert_same_bits(q.data, data)


@pytest.mark.parametrize(
    ("code", "dtype", "block", "attributes"),
    [
        ("uint8", F32, (None, None), {}),
        ("int8", F16, (1, None), {"axis": 0}),
        ("int4", F32, (1, 48), {"axis": 1, "block_size": 48}),
        ("uint4", BF16, (48, 1), {"axis": 0, "block_size": 48}),
        (np.dtype(E4M3).name, F16, (None, 1), {"axis": 1}),
        (np.dtype(E2M1).name, F32, (1, 32), {"axis": 1, "block_size": 32}),
    ],
)
def test_onnx_quantize_linear(code, dtype, block, attributes, backend):
    rng, is_integer = np.random.default_rng(3), "int" in code
    counts = [-(-n // (size or n)) for n, size in zip(SHAPE, block, strict=True)]
    scales = (rng.integers(1, 40, counts) / 7).astype(dtype)
    steps = rng.integers(-600, 600, SHAPE) >> rng.integers(0, 7, SHAPE)
    x = (steps / 2 * spread(scales, block, SHAPE).astype(F32)).astype(dtype)
    zeros = rng.integers(0, 8, counts).astype(code.replace("4", "8")) if is_integer else None
    format = qgemm.Format(code, block, np.dtype(dtype).name, has_zero_points=is_integer)
    q = qgemm.quantize(x, format, "onnx", scales=scales, zero_points=zeros, backend=backend)

    parameters = [scales, zeros.astype(code)] if is_integer else [scales]
    parameters = [array.squeeze() for array in parameters]
    output_dtype = load("onnx").helper.np_dtype_to_tensor_dtype(np.dtype(code))
    (codes,) = run_onnx("QuantizeLinear", [x, *parameters], output_dtype=output_dtype, **attributes)
    plain = codes.astype(np.int32) if is_integer else codes
    assert_same_bits(q.data, pack(plain, 8 // format.codes_per_item))
    (decoded,) = run_onnx("DequantizeLinear", [codes, *parameters], **attributes)
    assert_same_bits(qgemm.dequantize(q, dtype, backend), decoded)


def test_gguf_q8_0(backend):
    x, gguf = make_weights(F32), load("gguf")
    stored = gguf.quants.quantize(x, gguf.GGMLQuantizationType.Q8_0)
    blocks = stored.reshape(SHAPE[0], -1, 34)
    q = qgemm.quantize(x, "int8_1x32_f16", "gguf", backend=backend)
    assert_same_bits(q.scales, blocks[..., :2].copy().view(F16)[..., 0])
    assert_same_bits(q.data, blocks[..., 2:].reshape(SHAPE))
    decoded = gguf.quants.dequantize(stored, gguf.GGMLQuantizationType.Q8_0)
    assert_same_bits(qgemm.dequantize(q, backend=backend), decoded)


def test_gguf_mxfp4(backend):
    x, gguf = make_weights(F32, octaves=100), load("gguf")
    blocks = gguf.quants.quantize(x, gguf.GGMLQuantizationType.MXFP4).reshape(SHAPE[0], -1, 17)
    codes = np.concatenate([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], axis=2).reshape(SHAPE)
    q = qgemm.quantize(x, "mxfp4", "gguf", backend=backend)
    assert_same_bits(q.scales, blocks[..., 0])
    assert_same_bits(q.data, pack(codes, 4))
