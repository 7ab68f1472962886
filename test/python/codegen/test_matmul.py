"""Products with epilogues, bit for bit against NumPy on inputs whose sums are exact."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import qgemm
from support.gemm_programs import (
    ALL,
    BF16,
    F16,
    F32,
    FP8_1X128,
    FP8_128X128,
    FP8_ROW,
    FP8_TENSOR,
    INT8,
    NVFP4,
    NVFP4_128X4,
    Format,
    Gemm,
    list_launches,
)
from support.gemm_reference import (
    EPILOGUES,
    SATURATING_GAIN,
    assert_same_bits,
    decode,
    encode,
    exact_case,
)

E4M3 = ml_dtypes.float8_e4m3fn
SCALINGS = {
    "blocks": (FP8_1X128, FP8_128X128),
    "rows_of_blocks": (FP8_1X128, FP8_1X128),
    "rows": (FP8_ROW, FP8_ROW),
    "tensors": (FP8_TENSOR, FP8_TENSOR),
    "rows_and_tensor": (FP8_ROW, FP8_TENSOR),
    "tensor_and_blocks": (FP8_TENSOR, FP8_128X128),
    "unscaled": (Format("f8E4M3FN"), Format("f8E4M3FN")),
    "bf16": (BF16, BF16),
    "f16": (F16, F16),
    "int8_rows": (Format("i8", (1, ALL)), Format("i8", (1, ALL))),
    "int8_blocks": (Format("i8", (1, 128)), Format("i8", (128, 128))),
    "int8_groups_of_32": (Format("i8", (1, 32)), Format("i8", (1, ALL))),
    "invented": (Format("f8E5M2", (2, 256), "f16"), Format("f8E4M3FN", (64, 128), "bf16")),
}
OUTPUTS = {
    "f32": F32,
    "f16": F16,
    "bf16": BF16,
    "fp8": FP8_1X128,
    "fp8_transposed_scales": replace(FP8_1X128, order="transposed"),
    "int8": INT8,
    "int8_blocks": Format("i8", (1, 32)),
    "nvfp4": NVFP4,
    "nvfp4_128x4": NVFP4_128X4,
    "invented": Format("f8E5M2", (2, 8), "bf16"),
}
ARRANGEMENTS = ["halves", "two_weights", "runs_of_1", "runs_of_8"]
GATED = Gemm(128, 256, gate_up="halves", epilogue="reglu")


def each(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=table.keys())


def count_launches(function):
    return len(list_launches(function.plan))


def check(backend, gemm, *row_counts, gain=1.0, chip=None):
    """Runs one compiled function at each M."""
    function = qgemm.compile(gemm.text(), backend=backend, chip=chip)
    for m in row_counts:
        case = exact_case(gemm, m, gain)
        assert_same_bits(function(*case.arguments), case.results)
    return function


def check_fused(backend, gemm, *row_counts, gain=1.0):
    function = check(backend, gemm, *row_counts, gain=gain)
    if backend != "eval":
        assert count_launches(function) == 1, function.remarks
        is_usual_chip = function.plan["chip"] == "sm_90a"
        assert "wgmma.mma_async" in function.ptx or not is_usual_chip, function.remarks


@each("scaling", SCALINGS)
def test_input_scalings(backend, scaling):
    check_fused(backend, Gemm(264, 400, *scaling), 131)


@each("scaling", {name: SCALINGS[name] for name in ["rows", "tensors", "bf16"]})
def test_input_scalings_of_a_gated_product(backend, scaling):
    gemm = Gemm(144, 272, *scaling, gate_up="halves", epilogue="reglu", outputs=(NVFP4,))
    check_fused(backend, gemm, 70)


@each("output", OUTPUTS)
def test_outputs(backend, output):
    check_fused(backend, Gemm(336, 128, outputs=(output,)), 131)


@pytest.mark.parametrize("gate_up", ARRANGEMENTS)
@pytest.mark.parametrize("n", [256, 168])
def test_gate_and_up_arrangements(backend, gate_up, n):
    check_fused(backend, replace(GATED, n=n, gate_up=gate_up, outputs=(NVFP4,)), 70)


@pytest.mark.parametrize("gate_up", ARRANGEMENTS)
def test_row_scales_follow_the_arrangement(backend, gate_up):
    check_fused(backend, Gemm(136, 128, FP8_ROW, FP8_ROW, gate_up, "reglu"), 33)


@pytest.mark.parametrize("epilogue", ["bias_residual", "relu2"])
@each("output", {"bf16": BF16, "int8": INT8})
def test_epilogues(backend, epilogue, output):
    check_fused(backend, Gemm(200, 128, epilogue=epilogue, outputs=(output,)), 131)


def test_an_invented_activation(backend):
    check_fused(backend, replace(GATED, n=200, epilogue="invented"), 131)


@pytest.mark.parametrize(
    "epilogue", ["swiglu", "swiglu_clamp_before", "swiglu_clamp_after", "geglu"]
)
@pytest.mark.parametrize("approximate", [False, True], ids=["precise", "approximate"])
def test_transcendental_activations(backend, epilogue, approximate):
    gemm = replace(GATED, epilogue=epilogue, approximate_epilogue=approximate)
    # The sums spread over about +-25, on both sides of the limits.
    case = exact_case(gemm, 64, gain=1 / 16)
    found = qgemm.compile(gemm.text(), backend=backend)(*case.arguments)
    # An approximate exp(t) is off by about |t| ulp. In GELU's tail, 1 + erf(t) cancels and
    # leaves an error of an ulp of 1, times t * u.
    absolute = 2**-23 * 25**2 if epilogue == "geglu" else 0
    relative = 2**-18 if approximate else 2**-21
    np.testing.assert_allclose(found, case.results[0], rtol=relative, atol=absolute)


@each("output", {"nvfp4": NVFP4, "fp8": FP8_1X128})
def test_swiglu_is_exact_where_silu_saturates(backend, output):
    gemm = replace(GATED, n=256, epilogue="swiglu", outputs=(output,), approximate_epilogue=True)
    check_fused(backend, gemm, 131, gain=SATURATING_GAIN)


def test_random_inputs_rarely_differ_from_an_f32_product(backend):
    gemm = replace(GATED, k=512, epilogue="swiglu", outputs=(NVFP4,))
    gemm = replace(gemm, approximate_epilogue=True, approximate_quantize=True)
    random = np.random.default_rng(0)
    x, w = random.standard_normal((128, 512)), random.standard_normal((256, 512)) / 512**0.5
    operands = [encode(np.float32(x), FP8_1X128)[1], encode(np.float32(w), FP8_128X128)[1]]
    c = decode(*operands[0], FP8_1X128) @ decode(*operands[1], FP8_128X128).T
    given, expected = encode(EPILOGUES["swiglu"](c[:, :128], c[:, 128:]), NVFP4)
    found = qgemm.compile(gemm.text(), backend=backend)(*operands[0], *operands[1], *given)
    assert np.mean(decode(*found, NVFP4) != decode(*expected, NVFP4)) < 0.005


@each("outputs", {"two": (BF16, NVFP4), "four": (F32, FP8_1X128, NVFP4_128X4, INT8)})
def test_several_results(backend, outputs):
    check_fused(backend, replace(GATED, n=160, outputs=outputs), 70)


@each("output", {"bf16": BF16, "fp8": FP8_1X128, "nvfp4_128x4": NVFP4_128X4})
def test_one_function_serves_every_m(backend, output):
    check_fused(backend, replace(GATED, k=128, outputs=(output,)), 0, 1, 7, 64, 127, 128, 129, 257)


@each("scaling", {name: SCALINGS[name] for name in ["blocks", "bf16", "int8_rows"]})
def test_each_m_finds_one_of_the_kernels(device_backend, scaling):
    gemm = Gemm(80, 400, *scaling, "halves", "reglu", (NVFP4_128X4,), dispatches=True)
    function = check(device_backend, gemm, 0, 1, 8, 9, 16, 17, 128, 129)
    assert count_launches(function) > 1 or "general path" in str(function.remarks)


@pytest.mark.parametrize("m", [0, 1, 130])
def test_static_m(backend, m):
    check(backend, Gemm(136, 256, outputs=(NVFP4_128X4,), static_m=m), m)


@pytest.mark.parametrize("n", [1, 7, 129, 250])
@each("output", {"bf16": BF16, "fp8": FP8_1X128, "nvfp4_128x4": NVFP4_128X4})
def test_ragged_n(backend, n, output):
    check_fused(backend, Gemm(n, 128, outputs=(output,)), 35)


@pytest.mark.parametrize("h", [1, 24, 75, 144])
@pytest.mark.parametrize("gate_up", ["halves", "runs_of_1"])
def test_ragged_h(backend, h, gate_up):
    check(backend, replace(GATED, n=h, k=128, gate_up=gate_up, outputs=(NVFP4,)), 35)


@pytest.mark.parametrize("k", [0, 1, 16, 100, 144, 257])
@each("scaling", {name: SCALINGS[name] for name in ["blocks", "rows", "bf16"]})
def test_ragged_k(backend, k, scaling):
    check(backend, Gemm(72, k, *scaling, epilogue="bias_residual"), 35)


def test_no_columns(backend):
    check(backend, Gemm(0, 128), 0, 5)


def test_a_long_k_wraps_the_pipeline(backend):
    check_fused(backend, replace(GATED, k=11 * 128), 40)


@each("scaling", {name: SCALINGS[name] for name in ["blocks", "bf16"]})
def test_persistent_blocks_take_several_tiles(backend, scaling):
    # More tiles than SMs, in odd numbers, so that some cluster is half idle.
    m, n = (4200, 1408) if backend == "gpu" else (600, 384)
    check_fused(backend, Gemm(n, 384, *scaling, "halves", "reglu", (NVFP4,)), m)


@each(
    "output",
    {
        "row": FP8_ROW,
        "column": Format("i8", (ALL, 1)),
        "tensor": FP8_TENSOR,
        "tensor_scale": replace(NVFP4, tensor_scale="computed"),
    },
)
def test_a_wide_reduction_takes_more_launches(backend, output):
    # No cluster holds such a row.
    function = check(
        backend, Gemm(2100 if output is FP8_ROW else 300, 128, outputs=(output,)), 0, 140
    )
    if backend != "eval":
        assert count_launches(function) > 1
        assert function.remarks


CHAINED = """
#fp8 = #qgemm.format<f8E4M3FN, block = [1, 128], scale = f32>
func.func @chained(%x: tensor<?x64xbf16>, %first: tensor<256x64xbf16>,
                   %second: tensor<40x256xf8E4M3FN>) -> tensor<?x40xf32>
    attributes {qgemm.dispatch = array<i64>} {
  %h = qgemm.matmul %x, %first : tensor<?x64xbf16>, tensor<256x64xbf16> -> tensor<?x256xf32>
  %q, %s = qgemm.quantize %h format(#fp8) recipe(#qgemm.recipe<rceil>) : tensor<?x256xf32>
  %a = qgemm.dequantize %q, %s format(#fp8)
      : tensor<?x256xf8E4M3FN>, tensor<?x2xf32> -> tensor<?x256xf32>
  %y = qgemm.matmul %a, %second : tensor<?x256xf32>, tensor<40x256xf8E4M3FN> -> tensor<?x40xf32>
  return %y : tensor<?x40xf32>
}"""


def test_chained_products(backend):
    random = np.random.default_rng(0)
    x, first, second = (
        random.integers(-1, 2, shape) for shape in [(140, 64), (256, 64), (40, 256)]
    )
    function = qgemm.compile(CHAINED, backend=backend)
    found = function(
        x.astype(ml_dtypes.bfloat16), first.astype(ml_dtypes.bfloat16), second.astype(E4M3)
    )
    # Under a power-of-two scale, small integers round as they do without one.
    hidden = (x @ first.T).astype(E4M3).astype(np.int64)
    assert_same_bits(found, [(hidden @ second.T).astype(np.float32)])
    if backend != "eval":
        assert count_launches(function) == 2 or "general path" in str(function.remarks)
        assert function.remarks


@pytest.mark.parametrize("chip", ["sm_70", "sm_80", "sm_89", "sm_90", "sm_100a", "sm_120a"])
def test_other_chips(device_backend, chip):
    if device_backend == "gpu" and chip.endswith("a") and chip != qgemm.gpu_chip():
        pytest.skip(f"needs {chip}")
    gemm = replace(GATED, n=40, k=144, outputs=(BF16, NVFP4_128X4))
    check(device_backend, gemm, 0, 19, chip=chip)


@pytest.mark.parametrize("epilogue", ["swiglu_clamp_before", "swiglu_clamp_after"])
def test_the_swiglu_limit_is_kept(backend, epilogue):
    gemm = Gemm(3, 16, BF16, BF16, "runs_of_1", epilogue, approximate_epilogue=True)
    a, w = np.zeros((1, 16), ml_dtypes.bfloat16), np.zeros((6, 16), ml_dtypes.bfloat16)
    a[0, 0], w[:, 0] = 1, [20, 30, 10, -30, -20, 1]
    first = 99.99546 if epilogue == "swiglu_clamp_before" else 100
    found = qgemm.compile(gemm.text(), backend=backend)(a, w)
    np.testing.assert_allclose(found, [[first, -99.99546, -4.122307e-8]], rtol=4e-6)


@each("scaling", {name: SCALINGS[name] for name in ["blocks", "rows", "tensors", "unscaled"]})
def test_fp8_sums_are_promoted_to_f32(backend, scaling):
    # Next to 2^16, the FP8 accumulator would drop every later 1.
    row = np.ones((1, 4096), E4M3)
    row[0, :128], row[0, 0] = 0, 256
    arguments = []
    for form in scaling:
        arguments.append(row)
        if form.block:
            arguments.append(np.ones(form.scale_shape(row.shape), np.float32))
    found = qgemm.compile(Gemm(1, 4096, *scaling).text(), backend=backend)(*arguments)
    assert found.tolist() == [[69504]]


def test_nan_and_infinity_stay_in_their_rows_and_columns(backend):
    gemm = Gemm(136, 144)
    case = exact_case(gemm, 70)
    a, a_scales, w, _ = case.arguments
    a[3, 143], a_scales[69, 0], w[135, 0] = np.nan, np.inf, np.nan
    spoiled = np.zeros((70, 136), bool)
    spoiled[[3, 69], :] = spoiled[:, 135] = True
    found = qgemm.compile(gemm.text(), backend=backend)(*case.arguments)
    assert np.array_equal(~np.isfinite(found), spoiled)
    assert np.array_equal(found[~spoiled], case.results[0][~spoiled])


@pytest.mark.gpu
@each(
    "gemm",
    {
        "activations": Gemm(16, 8192, outputs=(BF16,)),
        "results": Gemm(8192, 128, outputs=(FP8_1X128,)),
    },
)
def test_offsets_past_2_to_the_31(gemm):
    # Rows are independent, so a small case at the end of a large matrix keeps its results.
    tail, m = 200, 2**31 // 8192 + 150
    case = exact_case(gemm, tail)
    arguments = list(case.arguments)
    for number in (0, 1):
        small = arguments[number]
        arguments[number] = np.zeros((m, small.shape[1]), small.dtype)
        arguments[number][-tail:] = small
    found = qgemm.compile(gemm.text(), backend="gpu")(*arguments)
    results = [found] if isinstance(found, np.ndarray) else found
    assert_same_bits([result[-tail:] for result in results], case.results)
    assert not any(result[:-tail].view(np.uint8).max() for result in results)


@pytest.mark.gpu
def test_weights_past_2_to_the_31():
    tail, n = 128, 2**31 // 8192 + 128
    case = exact_case(Gemm(tail, 8192), 9)
    a, a_scales, last_rows, last_scales = case.arguments
    w, w_scales = np.zeros((n, 8192), E4M3), np.ones((n // 128, 64), np.float32)
    w[-tail:], w_scales[-1:] = last_rows, last_scales
    found = qgemm.compile(Gemm(n, 8192).text(), backend="gpu")(a, a_scales, w, w_scales)
    assert_same_bits(np.ascontiguousarray(found[:, -tail:]), case.results)
    assert not found[:, :-tail].any()


@pytest.mark.parametrize("k", [130944, 131072 + 128])
def test_int8_sums_are_exact_and_never_overflow(k, backend):
    """Around the K at which a sum of the largest products leaves the range of an i32."""
    rows = Format("i8", (1, ALL))
    function = qgemm.compile(Gemm(8, k, rows, rows).text(), backend=backend)
    a, w = np.full((1, k), -128, np.int8), np.full((8, k), -128, np.int8)
    w[1] = 127
    found = function(a, np.ones((1, 1), np.float32), w, np.ones((8, 1), np.float32))
    assert found[0, :3].tolist() == [16384 * k, -16256 * k, 16384 * k]
    assert not function.remarks
