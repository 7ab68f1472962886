"""Each chip's own instructions give the same bits. A GPU runs the chips that it can."""

import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import qgemm
from codegen.test_schedules import compile_with, launches
from codegen.test_weight_schedules import FP4, INT4, INT8_ROWS
from support.gemm_programs import (
    BF16,
    F16,
    FP8_1X128,
    FP8_128X128,
    FP8_ROW,
    NVFP4,
    NVFP4_128X4,
    ONE_KERNEL,
    Format,
    Gemm,
)
from support.gemm_reference import assert_same_bits, exact_case
from support.known_chips import gpu_runs

MXFP4 = Format("f4E2M1FN", (1, 32), "f8E8M0FNU")
MXFP6 = Format("f6E2M3FN", (1, 32), "f8E8M0FNU")
MXFP8 = Format("f8E4M3FN", (1, 32), "f8E8M0FNU")
# Ragged in N and in K, with more steps than stages.
N, K = 136, 1120
HALVES = Gemm(N, K + 8, F16, F16, epilogue="bias_residual")
BFLOATS = Gemm(N, K + 8, BF16, BF16)
INTEGERS = Gemm(N, K, INT8_ROWS, INT8_ROWS)
FP8_BLOCKS = Gemm(N, K, FP8_1X128, FP8_128X128)
FP8_ROWS = Gemm(N, K, FP8_ROW, FP8_ROW)
WEIGHTS = Gemm(N, K, F16, INT4)
FP4_WEIGHTS = Gemm(N, K, F16, FP4)
BOTH_NVFP4 = Gemm(N, K, FP4, FP4)
BOTH_MXFP4 = Gemm(N, K, MXFP4, MXFP4)
BOTH_MXFP8 = Gemm(N, K, MXFP8, replace(MXFP8, element="f8E5M2"))
# A block of scales may cover several of the instruction's.
WIDE_BLOCKS = Gemm(N, K, replace(MXFP8, block=(1, 128)), replace(MXFP8, block=(128, 128)))
# These rows are a multiple of 16 bytes long, and so are those of their scales.
GATED = Gemm(160, 1280, FP4, FP4, "halves", "reglu", (NVFP4_128X4,))
GATED_FP8 = Gemm(160, 400, gate_up="runs_of_8", epilogue="reglu", outputs=(FP8_1X128, BF16))

# The chip, the product, and an instruction that its kernel for many rows must use.
DEFAULTS = [
    ("sm_70", HALVES, "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32"),
    ("sm_70", WEIGHTS, "wmma.mma"),
    ("sm_70", GATED, "wmma.mma"),
    ("sm_70", GATED_FP8, "wmma.mma"),
    ("sm_70", INTEGERS, "dp4a"),
    ("sm_70", BFLOATS, "fma.rn.f32"),
    ("sm_75", HALVES, "mma.sync.aligned.m16n8k8"),
    ("sm_75", FP4_WEIGHTS, "mma.sync.aligned.m16n8k8"),
    ("sm_75", Gemm(N, 256, F16, F16), "ldmatrix"),
    ("sm_75", GATED_FP8, "mma.sync.aligned.m16n8k8"),
    ("sm_75", INTEGERS, "mma.sync.aligned.m8n8k16"),
    ("sm_80", BFLOATS, "cp.async.cg"),
    ("sm_80", GATED, "mma.sync.aligned.m16n8k16"),
    ("sm_80", Gemm(N, K, BF16, MXFP6), "mma.sync.aligned.m16n8k16"),
    ("sm_80", INTEGERS, "mma.sync.aligned.m16n8k32"),
    ("sm_86", FP8_BLOCKS, "mma.sync.aligned.m16n8k16"),
    ("sm_86", WEIGHTS, "cp.async.cg"),
    ("sm_87", BFLOATS, "cp.async.cg"),
    ("sm_89", FP8_ROWS, "m16n8k32.row.col.f32.e4m3.e4m3.f32"),
    ("sm_89", GATED_FP8, "cvt.rn.satfinite.e4m3x2.f32"),
    ("sm_90", BFLOATS, "cp.async.bulk.tensor"),
    ("sm_100a", HALVES, "tcgen05.mma.cta_group::1.kind::f16"),
    ("sm_100a", BFLOATS, "tcgen05.mma.cta_group::1.kind::f16"),
    ("sm_100a", INTEGERS, "tcgen05.mma.cta_group::1.kind::i8"),
    ("sm_100a", GATED_FP8, "tcgen05.mma.cta_group::1.kind::f8f6f4"),
    ("sm_100a", BOTH_NVFP4, "kind::mxf4nvf4.block_scale.block16"),
    ("sm_100a", BOTH_MXFP4, "kind::mxf4nvf4.block_scale.block32"),
    ("sm_100a", BOTH_MXFP8, "kind::mxf8f6f4.block_scale"),
    ("sm_100a", WIDE_BLOCKS, "kind::mxf8f6f4.block_scale"),
    ("sm_100a", GATED, "cvt.rn.satfinite.e2m1x2.f32"),
    ("sm_100a", WEIGHTS, "mma.sync.aligned.m16n8k16"),
    ("sm_100f", BOTH_NVFP4, "kind::mxf4nvf4.block_scale.block16"),
    ("sm_103a", GATED_FP8, "tcgen05.mma.cta_group::1.kind::f8f6f4"),
    ("sm_103a", INTEGERS, "mma.sync.aligned.m16n8k32"),
    ("sm_110a", INTEGERS, "tcgen05.mma.cta_group::1.kind::i8"),
    ("sm_120f", BFLOATS, "shared::cta.global"),
    ("sm_121a", BOTH_NVFP4, "scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"),
    ("sm_120a", BOTH_NVFP4, "scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"),
    ("sm_120a", BOTH_MXFP4, "scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0"),
    ("sm_120a", BOTH_MXFP8, "scale_vec::1X.f32.e5m2.e4m3.f32.ue8m0"),
    ("sm_120a", Gemm(N, K, MXFP8, MXFP4), "scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0"),
    ("sm_120a", Gemm(N, K, MXFP4, MXFP6), "scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0"),
    ("sm_120a", WIDE_BLOCKS, "block_scale"),
    ("sm_120a", GATED, "cvt.rn.satfinite.e2m1x2.f32"),
    ("sm_120a", FP8_BLOCKS, "m16n8k32.row.col.f32.e4m3.e4m3.f32"),
]

SCHEDULES = [
    ("sm_70", HALVES, "wmma, rows = 16, columns = 16, warps = 1, run = 1"),
    ("sm_70", HALVES, "wmma, rows = 128, columns = 128, parts = 2, warps = 4, run = 8"),
    ("sm_70", FP8_BLOCKS, "wmma, rows = 32, columns = 128, warps = 16"),
    ("sm_80", FP4_WEIGHTS, "wmma, rows = 64, columns = 32, warps = 2"),
    ("sm_75", WEIGHTS, "mma_sync, rows = 8, columns = 48, warps = 6, depth = 128, teams = 2"),
    ("sm_75", HALVES, "mma_sync, rows = 16, columns = 16, warps = 4, depth = 64, teams = 4"),
    ("sm_80", WEIGHTS, "mma_sync, rows = 8, columns = 176, warps = 11, teams = 1, stages = 7"),
    ("sm_80", FP4_WEIGHTS, "mma_sync, rows = 16, columns = 32, warps = 16, depth = 64, teams = 8"),
    ("sm_80", BFLOATS, "mma_sync, rows = 128, columns = 256, warps = 8, depth = 64, stages = 3"),
    ("sm_80", WEIGHTS, "mma_sync, rows = 16, columns = 32, stages = 1"),
    ("sm_86", INTEGERS, "mma_sync, rows = 32, columns = 64, parts = 2, warps = 2, stages = 2"),
    ("sm_100a", BFLOATS, "mma_sync, rows = 128, columns = 128"),
    ("sm_100a", HALVES, "tcgen05, columns = 256, strips = 4, stages = 1, cluster = 1"),
    ("sm_100a", HALVES, "tcgen05, columns = 128, parts = 2, warps = 4, stages = 2, cluster = 4"),
    ("sm_100a", BFLOATS, "tcgen05, columns = 128, strips = 2, stores = 2"),
    ("sm_100a", GATED, "tcgen05_scaled, columns = 64, warps = 4, stores = 1"),
    ("sm_100a", FP8_BLOCKS, "tcgen05, columns = 128, parts = 2, warps = 8"),
    ("sm_100a", BOTH_NVFP4, "tcgen05_scaled, columns = 256, stages = 2"),
    ("sm_100a", BOTH_MXFP4, "tcgen05_scaled, columns = 32, stages = 1"),
    ("sm_100a", GATED, "tcgen05_scaled, columns = 128, parts = 2, cluster = 2"),
    ("sm_120a", BOTH_NVFP4, "mma_sync_scaled, rows = 8, columns = 48, teams = 2, split = 2"),
    ("sm_120a", BOTH_MXFP8, "mma_sync_scaled, rows = 16, columns = 64, warps = 2, depth = 256"),
    ("sm_120a", GATED, "mma_sync_scaled, rows = 128, columns = 32, warps = 4, run = 2"),
]


@pytest.fixture
def backend(device_backend, chip):
    if device_backend == "gpu" and not gpu_runs(chip):
        pytest.skip(f"{qgemm.gpu_chip()} cannot run {chip}")
    return device_backend


@pytest.mark.parametrize(
    ("chip", "gemm", "instruction"), DEFAULTS, ids=[f"{c}-{i[-24:]}" for c, _, i in DEFAULTS]
)
def test_default_schedules(backend, chip, gemm, instruction):
    text = gemm.text().replace(ONE_KERNEL, "attributes {qgemm.dispatch = array<i64: 8>}")
    function = qgemm.compile(text, chip, backend)
    assert instruction in function.ptx, function.remarks
    for m in (5, 131):
        case = exact_case(gemm, m)
        assert_same_bits(function(*case.arguments), case.results)


@pytest.mark.parametrize(
    ("chip", "gemm", "schedule"), SCHEDULES, ids=[f"{c}-{s}" for c, _, s in SCHEDULES]
)
def test_a_schedule_changes_no_bit(backend, chip, gemm, schedule):
    function = compile_with(f"atom = {schedule}", gemm.text(), backend, chip)
    rows = re.search(r"rows = (\d+)", schedule)
    # A persistent block takes several tiles.
    case = exact_case(gemm, int(rows[1]) + 1 if rows else 641)
    assert_same_bits(function(*case.arguments), case.results)


@pytest.mark.parametrize("chip", ["sm_100a", "sm_120a"])
def test_a_portable_function_takes_the_common_atom(backend, chip):
    gemm = replace(GATED, outputs=(NVFP4,))
    function = qgemm.compile(
        gemm.text().replace("attributes {", "attributes {qgemm.portable, "), chip, backend
    )
    assert "block_scale" not in function.ptx
    assert len(launches(function)) == 1
    case = exact_case(gemm, 131)
    assert_same_bits(function(*case.arguments), case.results)


@pytest.mark.parametrize("chip", ["sm_100a", "sm_120a"])
def test_a_scale_that_the_instruction_cannot_take_gives_nan(backend, chip):
    gemm = Gemm(32, 256, FP4, FP4)
    case = exact_case(gemm, 40)
    weight_scales, (expected,) = case.arguments[3], case.results
    weight_scales[3, 5], weight_scales[7] = -1, -0.0
    expected[:, 3], expected[:, 7] = np.nan, 0
    found = qgemm.compile(gemm.text(), chip, backend)(*case.arguments)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("chip", ["sm_70", "sm_75", "sm_80", "sm_89", "sm_100a", "sm_120a"])
def test_every_fp8_code_is_multiplied_exactly(backend, chip):
    gemm = Gemm(256, 64, Format("f8E4M3FN"), Format("f8E4M3FN"))
    codes = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn)
    picks = np.eye(64, dtype=codes.dtype)
    weights = np.zeros((256, 64), codes.dtype)
    weights[np.arange(256), np.arange(256) % 64] = codes
    found = qgemm.compile(gemm.text(), chip, backend)(picks, weights)
    np.testing.assert_array_equal(found, picks.astype(np.float32) @ weights.astype(np.float32).T)


@pytest.mark.parametrize("chip", ["sm_100f", "sm_103a"])
def test_integers_in_tensor_memory_are_refused_where_they_are_missing(chip):
    with pytest.raises(qgemm.Error, match=f"but got {chip}; the first that has it is sm_100a"):
        compile_with("atom = tcgen05", INTEGERS.text(), "sim", chip)
