"""Quantizers next to other ops in one function."""

import re

import numpy as np
import pytest

import qgemm
from support import quantization_reference as reference
from support.gemm_programs import ONE_KERNEL, count_launches
from support.quantization_reference import (
    BF16,
    E4M3,
    F32,
    SPECS,
    assert_same_bits,
    encode,
    make_input,
)

N, K = 200, 64
FP8_ROW = "#qgemm.format<f8E4M3FN, block = [1, all], scale = f32>"
# The code type, block and scale type of each format, and the rest of its attribute.
FORMATS = {
    "nvfp4": ("f4E2M1FN", "1, 16", "f8E4M3FN", ", global = f32"),
    "mxfp4": ("f4E2M1FN", "1, 32", "f8E8M0FNU", ""),
    "mxfp8": ("f8E4M3FN", "1, 32", "f8E8M0FNU", ""),
    "fp8_tensor": ("f8E4M3FN", "all, all", "f32", ""),
    "fp8_row": ("f8E4M3FN", "1, all", "f32", ""),
    "fp8_1x128": ("f8E4M3FN", "1, 128", "f32", ""),
    "fp8_128x128": ("f8E4M3FN", "128, 128", "f32", ""),
    "int8_column": ("i8", "all, 1", "f32", ""),
    "int8_1x32": ("i8", "1, 32", "f32", ""),
    "int8_asym_row": ("i8", "1, all", "f32", ", zero = i8"),
    "int4_1x32_f16": ("i4", "1, 32", "f16", ""),
    "uint4_1x128_f16": ("i4, unsigned", "1, 128", "f16", ", zero = i8"),
}


def write_quantizer(name, arguments, prologue, clauses=""):
    """A function that quantizes the %x of `prologue`, which has N columns."""
    code, block, scale, rest = FORMATS[name]
    spec, element = SPECS[name], code.partition(",")[0]
    blocks = f"{'?' if spec.block[0] else 1}x{-(-N // (spec.block[1] or N))}"
    results = {"%s": f"tensor<{blocks}x{scale}>"}
    if spec.asymmetric:
        results["%z"] = f"tensor<{blocks}xi8>"
    data = f"tensor<?x{N * spec.bits // 8}xi8>"
    return f"""
      func.func @f({arguments}, %g: tensor<f32>) -> ({data}, {", ".join(results.values())}) {{
        {prologue}
        %q, {", ".join(results)} = qgemm.quantize %x {"global(%g)" * spec.two_level}
            format(#qgemm.format<{code}, block = [{block}], scale = {scale}{rest}>) {clauses}
            : tensor<?x{N}xf32>
        %data = qgemm.pack %q : tensor<?x{N}x{element}> -> {data}
        return %data, {", ".join(results)} : {data}, {", ".join(results.values())}
      }}"""


@pytest.mark.parametrize(
    ("name", "rule"),
    [*((name, None) for name in FORMATS), ("mxfp4", "even"), ("fp8_1x128", "rceil")],
)
def test_as_an_epilogue(name, rule, backend):
    a_type, w_type = f"tensor<?x{K}xbf16>", f"tensor<{N}x{K}xbf16>"
    text = write_quantizer(
        name,
        f"%a: {a_type}, %w: {w_type}",
        f"%x = qgemm.matmul %a, %w : {a_type}, {w_type} -> tensor<?x{N}xf32>",
        f"recipe(#qgemm.recipe<{rule}>)" if rule else "",
    )
    rng, spec = np.random.default_rng(0), SPECS[name]
    a = rng.integers(-8, 9, (131, K)) * 2.0 ** rng.integers(-6, 7, (131, 1))
    w = rng.integers(-8, 9, (N, K))
    a[7] = 0
    function = qgemm.compile(text.replace(" {\n", f" {ONE_KERNEL} {{\n", 1), backend=backend)
    data, scales, *zeros = function(a.astype(BF16), w.astype(BF16), 1.7)

    expected = encode(a @ w.T + 0.0, spec, 1.7 if spec.two_level else None, rule)
    assert_same_bits(scales, expected.scales, "scales")
    if spec.asymmetric:
        assert_same_bits(zeros[0], expected.zeros.astype(np.int8), "zeros")
    assert_same_bits(data, reference.pack(expected.codes, spec.bits), "data")
    if backend != "eval" and spec.block[0] == 1 and spec.block[1]:
        assert count_launches(function.plan) == {1}


@pytest.mark.parametrize("name", ["nvfp4", "fp8_1x128", "int8_1x32"])
def test_approximate_division_moves_only_near_ties(name, backend):
    text = write_quantizer(name, f"%x: tensor<?x{N}xf32>", "", "fastmath<arcp, afn>")
    x, spec = make_input((64, N)), SPECS[name]
    x[0], x[1] = 0, np.resize(F32([0, 1e-37]), N)
    g = F32(0.37 if spec.two_level else 1)
    data, scales = qgemm.compile(text, backend=backend)(x, g)
    q = qgemm.QuantizedTensor(name, data, scales, g if spec.two_level else None)
    decoded = qgemm.dequantize(q, backend="eval")
    assert not decoded[0].any() and np.abs(decoded[1]).max() < 2e-37

    # Each result lies between those of inputs that are a few ulps smaller and larger.
    steps = reference.spread(scales.astype(F32) * g, spec.block, x.shape)
    bounds = []
    for factor in (F32(1 - 2**-21), F32(1 + 2**-21)):
        scaled = reference.divide(x, steps) * factor
        if spec.is_integer:
            codes = reference.to_integers(scaled, spec.limits)
        else:
            codes = reference.saturate(scaled, spec.code)
        values = reference.decode(reference.Encoded(codes, scales, g=g), spec)
        bounds.append((encode(x * factor, spec, g).scales.astype(F32), values))
    for found, one, other in zip((scales.astype(F32), decoded), *bounds, strict=True):
        assert np.all((np.minimum(one, other) <= found)[2:] & (found <= np.maximum(one, other))[2:])


def test_a_zero_row_gives_zero_products(backend):
    text = f"""
      func.func @f(%x: tensor<2x128xbf16>, %wq: tensor<1x128xf8E4M3FN>, %ws: tensor<1x1xf32>)
          -> tensor<2x1xf32> {{
        %q, %s = qgemm.quantize %x format({FP8_ROW}) : tensor<2x128xbf16>
        %a = qgemm.dequantize %q, %s format({FP8_ROW})
            : tensor<2x128xf8E4M3FN>, tensor<2x1xf32> -> tensor<2x128xf32>
        %w = qgemm.dequantize %wq, %ws format({FP8_ROW})
            : tensor<1x128xf8E4M3FN>, tensor<1x1xf32> -> tensor<1x128xf32>
        %y = qgemm.matmul %a, %w : tensor<2x128xf32>, tensor<1x128xf32> -> tensor<2x1xf32>
        return %y : tensor<2x1xf32>
      }}"""
    x = np.repeat([[0], [448]], 128, 1).astype(BF16)
    y = qgemm.compile(text, backend=backend)(x, np.ones((1, 128), E4M3), np.ones((1, 1), F32))
    assert y.tolist() == [[0], [57344]]


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        *(("nvfp4", recipe) for recipe in ("modelopt", "compressed_tensors", "torchao")),
        ("nvfp4", "transformer_engine"),
        *(("mxfp4", recipe) for recipe in ("modelopt", "torchao_rceil", "deepgemm", "gguf")),
        *(("fp8_row", recipe) for recipe in ("modelopt", "compressed_tensors", "torchao", "onnx")),
        *(("int8_asym_row_f16", recipe) for recipe in ("compressed_tensors", "torchao", "onnx")),
    ],
)
def test_zeros_decode_to_zeros_with_every_recipe(name, recipe):
    q = qgemm.quantize(np.zeros((2, 64), np.float16), name, recipe)
    assert not qgemm.dequantize(q).any()


def test_example_with_transposed_scales(examples, backend):
    x = make_input((5, 7168), BF16, octaves=2)
    data, scales = qgemm.compile(examples / "quantize_fp8_deepseek.mlir", backend=backend)(x)
    expected = encode(x, SPECS["fp8_1x128"])
    assert_same_bits(data, expected.codes)
    assert_same_bits(scales, expected.scales.T)


def test_example_with_its_own_recipe(examples, backend):
    x = make_input((5, 4096), np.float16)
    function = qgemm.compile(examples / "quantize_uint4_own_recipe.mlir", backend=backend)
    data, scales, zeros = function(x)
    groups = x.astype(F32).reshape(5, 32, 128)
    steps = (np.ptp(groups, 2) / F32(15)).astype(np.float16)
    offsets = reference.to_integers(-groups.min(2) / steps, (0, 15))
    codes = reference.to_integers(np.rint(groups / steps[..., None]) + offsets[..., None], (0, 15))
    assert_same_bits(scales, steps)
    assert_same_bits(zeros.view(np.uint8), reference.pack(offsets, 4))
    assert_same_bits(data.view(np.uint8), reference.pack(codes.reshape(5, 4096), 4))


def compile_wide_swiglu(examples, backend):
    return qgemm.compile(examples / "quantize_swiglu_fp8.mlir", backend=backend)


@pytest.mark.gpu
def test_rows_past_2_to_the_31_elements(examples):
    torch = pytest.importorskip("torch")
    x = torch.zeros((61682, 34816), dtype=torch.bfloat16, device="cuda")
    x[-1, :17408], x[-1, 17408:] = 2, 3
    data, scales = compile_wide_swiglu(examples, "gpu")(x)
    data = data.view(torch.uint8)
    assert (data[-1] == 0x7E).all() and not data[:-1].any() and not scales[:-1].any()
    np.testing.assert_allclose(scales[-1].cpu(), 6 / (1 + np.exp(-2)) / 448, rtol=1e-6)


def test_row_offsets_are_computed_in_64_bits(examples):
    """Every product with a row's length, in elements or in bytes, must be a wide one."""
    ptx = compile_wide_swiglu(examples, "sim").ptx
    products = re.findall(r"(?:mul|mad)\.(\w+\.\w+)\s[^;]*\b(?:17408|34816|69632)\b", ptx)
    assert products and all(kind.startswith("wide") or kind.endswith("64") for kind in products)
