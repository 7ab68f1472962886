"""A schedule changes how a result is computed, and never a bit of it."""

import re

import ml_dtypes
import numpy as np
import pytest

import qgemm
from support.gemm_programs import (
    ALL,
    BF16,
    FP8_1X128,
    FP8_128X128,
    NVFP4,
    ONE_KERNEL,
    Format,
    Gemm,
    list_launches,
)
from support.gemm_reference import assert_same_bits, encode, exact_case

E4M3 = ml_dtypes.float8_e4m3fn
# Ragged in M, N and K, with more K steps than stages and several tiles each way.
M = 301
SCALED = Gemm(288, 528)
UNSCALED = Gemm(288, 272, BF16, BF16, epilogue="bias_residual")
GATED = Gemm(160, 400, gate_up="halves", epilogue="reglu", outputs=(NVFP4,))

SCHEDULES = [
    (SCALED, "rows = 64, columns = 32, stages = 1, cluster = 1, band = 1"),
    (SCALED, "rows = 64, columns = 256, parts = 4, run = 4, stages = 2, cluster = 4, band = 4"),
    (SCALED, "rows = 128, columns = 256, parts = 2, strips = 2, stages = 3, cluster = 2"),
    (SCALED, "rows = 128, columns = 64, warps = 4, run = 8, cluster = 1, band = 2"),
    (SCALED, "rows = 256, columns = 64, strips = 4, run = 2, stages = 2"),
    (SCALED, "atom = fma, rows = 32, columns = 128, parts = 2, warps = 4, run = 2, band = 4"),
    (UNSCALED, "rows = 64, columns = 128, strips = 8, stages = 1, cluster = 2, band = 2"),
    (UNSCALED, "atom = wgmma, rows = 128, columns = 256, run = 8, stages = 2, cluster = 4"),
    (UNSCALED, "rows = 256, columns = 128, parts = 2, stages = 3, cluster = 1, band = 64"),
    (GATED, "rows = 64, columns = 64, strips = 2, run = 2, stages = 2, cluster = 4"),
    (GATED, "rows = 128, columns = 32, run = 8, stages = 1, cluster = 2"),
    (GATED, "atom = fma, rows = 16, columns = 32, warps = 2"),
]


def launches(function):
    return list_launches(function.plan)


def compile_with(schedule, text, backend, chip=None):
    """Compiles the function in `text`, and checks that it got the schedule."""
    given = f"qgemm.schedule = #qgemm.schedule<{schedule}>"
    text = re.sub(r"attributes \{qgemm\.dispatch = [^{}]*\}", "", text)
    function = qgemm.compile(
        text.replace(" {\n", f" attributes {{{given}}} {{\n", 1), chip, backend
    )
    # The others are those of operands' copies, of a fallback and of its probe.
    chosen = re.findall(r"#qgemm\.schedule<(.*?)>", function.lowered)
    first = next((each for each in chosen if "atom = fma" not in each), chosen[0])
    assert set(schedule.split(", ")) <= set((chosen[0] if "fma" in schedule else first).split(", "))
    return function


def check_on_tensor_cores(backend, text, arguments, results, launch_count=1):
    function = qgemm.compile(text, "sm_90a", backend)
    assert_same_bits(function(*arguments), results)
    assert len(launches(function)) == launch_count, function.remarks
    assert "wgmma.mma_async" in function.ptx, function.remarks


@pytest.mark.parametrize(("gemm", "schedule"), SCHEDULES, ids=[s for _, s in SCHEDULES])
def test_schedules_of_a_product(device_backend, gemm, schedule):
    function = compile_with(schedule, gemm.text(), device_backend)
    case = exact_case(gemm, M)
    assert_same_bits(function(*case.arguments), case.results)
    assert ("wgmma.mma_async" in function.ptx) == ("fma" not in schedule)


@pytest.mark.parametrize(
    "schedule",
    [
        "rows = 2, columns = 32, warps = 1, run = 1",
        "rows = 2, columns = 256, warps = 8, run = 1",
        "rows = 16, columns = 128, parts = 2, warps = 2, run = 4, band = 4",
        "rows = 64, columns = 64, warps = 32, run = 32",
    ],
)
def test_schedules_of_a_plain_kernel(device_backend, schedule):
    form = Format("i8", (2, 32))
    text = f"""func.func @f(%x: tensor<?x300xf32>) -> (tensor<?x300xi8>, tensor<?x10xf32>) {{
      %q, %s = qgemm.quantize %x format({form.attribute()}) : tensor<?x300xf32>
      return %q, %s : tensor<?x300xi8>, tensor<?x10xf32>
    }}"""
    x = np.random.default_rng(0).standard_normal((75, 300), np.float32)
    assert_same_bits(compile_with(schedule, text, device_backend)(x), encode(x, form)[1])


@pytest.mark.parametrize("steps", [1, 8, 9, 17])
@pytest.mark.parametrize("weights", [FP8_128X128, FP8_1X128], ids=["128x128", "1x128"])
def test_scales_travel_eight_steps_at_a_time(device_backend, weights, steps):
    gemm = Gemm(136, 128 * steps - 16, weights=weights)
    case = exact_case(gemm, 131)
    check_on_tensor_cores(device_backend, gemm.text(), case.arguments, case.results)


def test_a_block_takes_several_tiles_with_a_partial_slot_of_scales(device_backend):
    gemm = Gemm(8 * 70, 128 * 9, weights=FP8_1X128)
    function = compile_with("rows = 64, columns = 8, stages = 2", gemm.text(), device_backend)
    case = exact_case(gemm, 131)
    assert_same_bits(function(*case.arguments), case.results)


def test_transposed_scales(device_backend):
    gemm = Gemm(136, 128 * 9)
    unpack = """ {
      %scales = qgemm.unpack %stored order(#qgemm.order<transposed>)
          : tensor<9x?xf32> -> tensor<?x9xf32>\n"""
    text = gemm.text().replace("%arg1: tensor<?x9xf32>", "%stored: tensor<9x?xf32>")
    text = text.replace("%arg1", "%scales").replace(" {\n", unpack, 1)
    case = exact_case(gemm, 131)
    case.arguments[1] = np.ascontiguousarray(case.arguments[1].T)
    check_on_tensor_cores(device_backend, text, case.arguments, case.results)


def integers(shape, dtype, seed):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32).astype(dtype)


def product(a, w):
    return (a.astype(np.float64) @ w.astype(np.float64).T + 0.0).astype(np.float32)


def test_e8m0_scales_per_32(device_backend):
    form = Format("f8E4M3FN", (1, 32), "f8E8M0FNU")
    arguments, values = [], []
    for rows in (131, 136):
        codes = integers((rows, 304), E4M3, rows)
        scales = np.exp2(np.random.default_rng(rows).integers(-2, 3, (rows, 10)))
        arguments += [codes, scales.astype(ml_dtypes.float8_e8m0fnu)]
        values.append(codes.astype(np.float64) * scales.repeat(32, axis=1)[:, :304])
    text = Gemm(136, 304, form, form).text()
    check_on_tensor_cores(device_backend, text, arguments, [product(*values)])


# Other ways to write a product and its epilogue.

A = integers((131, 128), ml_dtypes.bfloat16, 1)
W = integers((256, 128), ml_dtypes.bfloat16, 2)
C = product(A, W)


def after_product(body, results, argument=""):
    """A function whose `body` starts from %c, the product of A and W, and its %m rows."""
    return f"""
    !c = tensor<?x256xf32>
    #each = affine_map<(m, n) -> (m, n)>
    func.func @f(%a: tensor<?x128xbf16>, %w: tensor<256x128xbf16>{argument})
        -> ({results}) {ONE_KERNEL} {{
      %zero = arith.constant 0 : index
      %m = tensor.dim %a, %zero : tensor<?x128xbf16>
      %c = qgemm.matmul %a, %w : tensor<?x128xbf16>, tensor<256x128xbf16> -> !c
      {body} : {results}
    }}"""


def each_element(body):
    return f"""%y = linalg.generic {{
        indexing_maps = [#each], iterator_types = ["parallel", "parallel"]}} outs(%c : !c) {{
      ^bb0(%t: f32):
        {body}
        linalg.yield %r : f32
      }} -> !c
      return %y"""


def test_an_epilogue_that_calls_a_scalar_function(device_backend):
    text = after_product(each_element("%r = func.call @square(%t) : (f32) -> f32"), "!c")
    text += """
    func.func private @square(%x: f32) -> f32 {
      %y = arith.mulf %x, %x : f32
      return %y : f32
    }"""
    check_on_tensor_cores(device_backend, text, [A, W], [C * C])


def test_a_bias_that_is_extracted_at_the_column(device_backend):
    body = """%j = linalg.index 1 : index
        %b = tensor.extract %bias[%j] : tensor<256xf32>
        %r = arith.addf %t, %b : f32"""
    text = after_product(each_element(body), "!c", ", %bias: tensor<256xf32>")
    bias = np.arange(256, dtype=np.float32)
    check_on_tensor_cores(device_backend, text, [A, W, bias], [C + bias])


def test_interleaved_runs_that_indexing_maps_take_apart(device_backend):
    body = """%empty = tensor.empty(%m) : tensor<?x128xf32>
      %y = linalg.generic {iterator_types = ["parallel", "parallel"], indexing_maps = [
          affine_map<(m, n) -> (m, (n floordiv 8) * 16 + n mod 8)>,
          affine_map<(m, n) -> (m, (n floordiv 8) * 16 + n mod 8 + 8)>, #each]}
          ins(%c, %c : !c, !c) outs(%empty : tensor<?x128xf32>) {
      ^bb0(%t: f32, %u: f32, %unused: f32):
        %r = arith.subf %t, %u : f32
        linalg.yield %r : f32
      } -> tensor<?x128xf32>
      return %y"""
    runs = C.reshape(-1, 16, 2, 8)
    y = (runs[:, :, 0] - runs[:, :, 1]).reshape(-1, 128)
    check_on_tensor_cores(device_backend, after_product(body, "tensor<?x128xf32>"), [A, W], [y])


def test_slices_of_different_shapes_share_the_products_launch(device_backend):
    body = """%q = tensor.extract_slice %c[0, 0] [%m, 128] [1, 1] : !c to tensor<?x128xf32>
      %k = tensor.extract_slice %c[0, 128] [%m, 64] [1, 1] : !c to tensor<?x64xf32>
      %v = tensor.extract_slice %c[0, 192] [%m, 64] [1, 1] : !c to tensor<?x64xf32>
      return %q, %k, %v"""
    text = after_product(body, "tensor<?x128xf32>, tensor<?x64xf32>, tensor<?x64xf32>")
    check_on_tensor_cores(device_backend, text, [A, W], np.hsplit(C, [128, 192]))


def test_slices_of_decoded_weights(device_backend):
    text = f"""
    !a = tensor<?x256xf32>
    !w = tensor<256x256xf32>
    !half = tensor<128x256xf32>
    !y = tensor<?x128xf32>
    func.func @f(%p: tensor<?x256xf8E4M3FN>, %ps: tensor<?x2xf32>,
                 %q: tensor<256x256xf8E4M3FN>, %qs: tensor<2x2xf32>) -> !y {ONE_KERNEL} {{
      %a = qgemm.dequantize %p, %ps format({FP8_1X128.attribute()})
          : tensor<?x256xf8E4M3FN>, tensor<?x2xf32> -> !a
      %w = qgemm.dequantize %q, %qs format({FP8_128X128.attribute()})
          : tensor<256x256xf8E4M3FN>, tensor<2x2xf32> -> !w
      %top = tensor.extract_slice %w[0, 0] [128, 256] [1, 1] : !w to !half
      %bottom = tensor.extract_slice %w[128, 0] [128, 256] [1, 1] : !w to !half
      %t = qgemm.matmul %a, %top : !a, !half -> !y
      %u = qgemm.matmul %a, %bottom : !a, !half -> !y
      %y = arith.subf %t, %u : !y
      return %y : !y
    }}"""
    case = exact_case(Gemm(256, 256), 131)
    t, u = np.hsplit(case.results[0], 2)
    check_on_tensor_cores(device_backend, text, case.arguments, [t - u])


def test_codes_that_arrive_as_bytes(device_backend):
    gemm = Gemm(136, 256)
    unpack = " {\n%codes = qgemm.unpack %bytes : tensor<?x256xi8> -> tensor<?x256xf8E4M3FN>\n"
    text = gemm.text().replace("%arg0: tensor<?x256xf8E4M3FN>", "%bytes: tensor<?x256xi8>")
    text = text.replace("%arg0", "%codes").replace(" {\n", unpack, 1)
    case = exact_case(gemm, 131)
    case.arguments[0] = case.arguments[0].view(np.int8)
    check_on_tensor_cores(device_backend, text, case.arguments, case.results)


def test_tall_blocks_of_long_rows(device_backend):
    form = Format("i8", (128, ALL))
    text = f"""func.func @f(%x: tensor<?x9000xf32>) -> (tensor<?x9000xi8>, tensor<?x1xf32>) {{
      %q, %s = qgemm.quantize %x format({form.attribute()}) : tensor<?x9000xf32>
      return %q, %s : tensor<?x9000xi8>, tensor<?x1xf32>
    }}"""
    x = np.random.default_rng(0).standard_normal((131, 9000), np.float32)
    function = qgemm.compile(text, backend=device_backend)
    assert_same_bits(function(x), encode(x, form)[1])
    assert len(launches(function)) == 3, function.remarks
