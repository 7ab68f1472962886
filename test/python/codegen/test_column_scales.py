"""Weights with a scale for each row and step are the first operand of `wgmma_transposed`."""

from dataclasses import replace

import pytest

import qgemm
from codegen.test_schedules import compile_with
from support.gemm_programs import BF16, FP8_1X128, FP8_128X128, FP8_ROW, NVFP4, Format, Gemm
from support.gemm_reference import assert_same_bits, exact_case

ATOM = "atom = wgmma_transposed"
INT4 = Format("i4", (1, 128), "bf16")
W4A8 = Gemm(400, 1152, FP8_ROW, INT4, outputs=(BF16,))
INT8 = Gemm(144, 384, Format("i8", FP8_ROW.block), Format("i8", (1, 128)))
GATED = Gemm(144, 384, FP8_ROW, FP8_1X128, "halves", "reglu", outputs=(NVFP4,))
CASES = {
    "two parts": (W4A8, "columns = 256, cluster = 2"),
    "turns": (replace(W4A8, epilogue="bias_residual"), "columns = 256, turns = 2"),
    "stream": (W4A8, "columns = 128, stream = 3"),
    "split": (W4A8, "columns = 128, split = 2"),
    "scales of rows too": (replace(W4A8, activations=FP8_1X128), "columns = 128"),
    "short steps": (Gemm(144, 384, FP8_ROW, Format("f8E5M2", (1, 32))), "columns = 128"),
    "integers": (INT8, "columns = 256"),
    "blocks across warps": (GATED, "columns = 128"),
}


@pytest.mark.parametrize(("gemm", "fields"), CASES.values(), ids=CASES)
def test_every_bit_is_right(device_backend, gemm, fields):
    function = compile_with(f"{ATOM}, {fields}", gemm.text(), device_backend, "sm_90a")
    case = exact_case(gemm, 139)
    assert_same_bits(function(*case.arguments), case.results)


@pytest.mark.parametrize(
    ("activations", "columns", "atom"),
    [(FP8_ROW, 4096, ATOM), (FP8_1X128, 4096, "atom = wgmma"), (FP8_ROW, 4104, "atom = wgmma")],
    ids=["one scale a row", "as many scales of rows", "no sixteens"],
)
def test_the_cost_model_takes_it_where_it_fits_and_saves_scales(activations, columns, atom):
    gemm = Gemm(columns, 4096, activations, INT4, static_m=4096)
    (matmul,) = qgemm.compile(gemm.text(), "sm_90a", "eval").schedules
    assert f"<{atom}," in matmul["schedule"]


@pytest.mark.parametrize(
    ("gemm", "fields", "message"),
    [
        (replace(W4A8, weights=FP8_128X128), "columns = 128", "their own scales for each step"),
        (W4A8, "rows = 64", "expected parts of 128x128"),
        (W4A8, "stores = 1", "no stores"),
        (replace(W4A8, n=136), "columns = 128", "interleave"),
    ],
)
def test_what_it_cannot_take_is_refused(gemm, fields, message):
    with pytest.raises(qgemm.Error, match=message):
        compile_with(f"{ATOM}, {fields}", gemm.text(), "sim", "sm_90a")
