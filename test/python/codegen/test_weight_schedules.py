"""Schedules and epilogues of the atoms that take the weights in registers."""

import re
from dataclasses import replace

import pytest

import qgemm
from codegen.test_schedules import compile_with, launches
from support.gemm_programs import (
    ALL,
    BF16,
    F16,
    FP8_1X128,
    FP8_128X128,
    INT8,
    NVFP4,
    NVFP4_128X4,
    Format,
    Gemm,
)
from support.gemm_reference import assert_same_bits, exact_case

# Scales are applied to each step's sums, to the decoded weights, or after the loop.
INT4 = Format("i4", (1, 32), "f16")
FP4 = Format("f4E2M1FN", (1, 16), "f8E4M3FN")
INT8_ROWS = Format("i8", (1, ALL))
# Ragged in N, and in K for every depth above 64.
STEPPED = Gemm(200, 1088, BF16, INT4, epilogue="bias_residual")
IN_OPERAND = Gemm(200, 1088, F16, FP4)
INTEGERS = Gemm(200, 1088, INT8_ROWS, INT8_ROWS)
W4A8 = Gemm(200, 1088, Format("i8", (1, 32)), INT4)
FP8 = Gemm(200, 1088, FP8_1X128, FP8_128X128)
ATOMS = {"mma_sync": 11, "wgmma_swapped": 70}

SCHEDULES = [
    (STEPPED, "mma_sync, rows = 8, columns = 64, warps = 1, depth = 64, split = 1, stages = 1"),
    (STEPPED, "mma_sync, rows = 16, columns = 128, parts = 2, warps = 4, depth = 128, split = 3"),
    (STEPPED, "mma_sync, rows = 8, columns = 64, warps = 2, run = 4, depth_run = 2, split = 5"),
    (IN_OPERAND, "mma_sync, rows = 8, columns = 256, warps = 16, depth = 128, split = 8"),
    (
        IN_OPERAND,
        "mma_sync, rows = 32, columns = 32, warps = 2, depth = 256, depth_run = 16, split = 2",
    ),
    (
        IN_OPERAND,
        "mma_sync, rows = 128, columns = 32, warps = 4, depth = 64, depth_run = 4, blocks = 2",
    ),
    (
        INTEGERS,
        "mma_sync, rows = 8, columns = 16, warps = 1, depth = 1024, depth_run = 4, split = 2",
    ),
    (W4A8, "mma_sync, rows = 8, columns = 64, depth = 128, depth_run = 8, split = 7, stages = 3"),
    (STEPPED, "mma_sync, rows = 8, columns = 48, warps = 6, depth = 128, teams = 2, split = 2"),
    (IN_OPERAND, "mma_sync, rows = 16, columns = 16, warps = 8, depth = 64, teams = 8, split = 1"),
    # Four warps copy, with shares of K and a ring that they do not divide.
    (IN_OPERAND, "mma_sync, rows = 8, columns = 32, depth = 64, teams = 4, stages = 6, split = 2"),
    (IN_OPERAND, "mma_sync, rows = 8, columns = 176, warps = 11, teams = 1"),
    (W4A8, "mma_sync, rows = 8, columns = 48, warps = 12, depth = 128, teams = 4, stages = 5"),
    (FP8, "mma_sync, rows = 16, columns = 64, depth = 128, split = 4"),
    (
        STEPPED,
        "wgmma_swapped, rows = 8, columns = 64, warps = 4, depth = 64, split = 6, stages = 1",
    ),
    (STEPPED, "wgmma_swapped, rows = 32, columns = 256, parts = 2, warps = 8, cluster = 2"),
    (IN_OPERAND, "wgmma_swapped, rows = 256, columns = 64, warps = 4, depth = 64, split = 1"),
    (
        IN_OPERAND,
        "wgmma_swapped, rows = 16, columns = 128, warps = 4, run = 4, cluster = 4, band = 4",
    ),
    (
        IN_OPERAND,
        "wgmma_swapped, rows = 64, columns = 128, parts = 2, warps = 4, depth = 256, split = 2",
    ),
    (W4A8, "wgmma_swapped, rows = 64, columns = 128, warps = 8, depth = 128, split = 3"),
    (IN_OPERAND, "wgmma_swapped, rows = 24, columns = 64, blocks = 3, split = 2"),
    (STEPPED, "wgmma_swapped, rows = 16, columns = 128, warps = 8, blocks = 2, split = 1"),
    # Clusters along the columns, which share the rows.
    (IN_OPERAND, "wgmma_swapped, rows = 72, columns = 64, cluster = 4, band = 1"),
    (STEPPED, "wgmma_swapped, rows = 64, columns = 128, cluster = 2, band = 1, stream = 2"),
    (FP8, "wgmma, rows = 64, columns = 64, cluster = 2, band = 1"),
]


@pytest.mark.parametrize(("gemm", "schedule"), SCHEDULES, ids=[s for _, s in SCHEDULES])
def test_a_schedule_changes_no_bit(device_backend, gemm, schedule):
    function = compile_with(f"atom = {schedule}", gemm.text(), device_backend)
    # One row more than a tile.
    case = exact_case(gemm, min(int(re.search(r"rows = (\d+)", schedule)[1]), 128) + 1)
    assert_same_bits(function(*case.arguments), case.results)


GATED = Gemm(72, 384, BF16, INT4, epilogue="reglu")
EPILOGUES = {
    "halves": replace(GATED, gate_up="halves", outputs=(NVFP4,)),
    "two_weights": replace(GATED, weights=FP4, gate_up="two_weights", outputs=(BF16, INT8)),
    "runs_of_1": replace(GATED, weights=FP4, gate_up="runs_of_1", outputs=(NVFP4_128X4,)),
    "runs_of_8": replace(GATED, n=136, gate_up="runs_of_8", outputs=(FP8_1X128,)),
    "position": replace(GATED, gate_up="halves", epilogue="invented"),
    "tall_blocks": Gemm(75, 384, F16, INT4, outputs=(Format("f8E5M2", (2, 8), "bf16"),)),
}


@pytest.mark.parametrize("gemm", EPILOGUES.values(), ids=EPILOGUES)
@pytest.mark.parametrize("atom", ATOMS)
def test_epilogues_fuse_and_run_once(device_backend, atom, gemm):
    gemm = replace(gemm, static_m=ATOMS[atom])
    function = compile_with(f"atom = {atom}, split = 2", gemm.text(), device_backend)
    case = exact_case(gemm, ATOMS[atom])
    assert_same_bits(function(*case.arguments), case.results)
    assert len(launches(function)) == 1, function.remarks


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("atom = wgmma_swapped, columns = 256, cluster = 2, band = 1", "divides the columns"),
        ("atom = wgmma_swapped, blocks = 2, stream = 2", "neither cluster nor stream with 2"),
        ("atom = mma_sync, split = 9", "expected a split of 1 to 8, but got 9"),
        ("atom = mma_sync, depth = 512, split = 4", "expected a split of at most 3, but got 4"),
        ("atom = wgmma_swapped, split = 2, cluster = 2", "a split or a cluster, but got both"),
        ("atom = mma_sync, cluster = 2", "a cluster of 1"),
        ("atom = mma_sync, depth = 32", "expected a depth of at least 64"),
        ("atom = mma_sync, depth = 96", "expected 'depth' to be a power of two"),
        ("atom = mma_sync, rows = 8, depth_run = 16", "a depth_run of at most 8"),
        ("atom = mma_sync, rows = 8, columns = 32, warps = 4, teams = 1", "that 4 warps divide"),
        ("atom = mma_sync, columns = 24", "warps divide"),
        (
            "atom = mma_sync, rows = 8, columns = 16, teams = 4, stages = 2",
            "expected at most 2 teams",
        ),
        (
            "atom = mma_sync, rows = 8, columns = 16, teams = 4, depth = 512, split = 1",
            "expected at most 3 teams",
        ),
        ("atom = wgmma_swapped, columns = 192", "expected 'columns' to be a power of two"),
        ("atom = mma_sync, rows = 8, depth = 1024, stages = 64", "bytes of shared memory"),
        (
            "atom = mma_sync, rows = 64, columns = 256, warps = 8, blocks = 4",
            "registers of a thread",
        ),
        ("atom = wgmma_swapped, depth_run = 8", "a depth_run of 8"),
        ("atom = wgmma_swapped, warps = 16", "expected at most 8 warps"),
        ("atom = wgmma_swapped, strips = 2", "expected strips of 1"),
        ("atom = fma, split = 2", "a split of 1 for fma"),
    ],
)
def test_a_schedule_that_does_not_fit_is_a_located_error(schedule, message):
    with pytest.raises(qgemm.Error, match=rf"<source>:\d+:\d+: error: .*{re.escape(message)}"):
        compile_with(schedule, STEPPED.text(), "sim")


def test_few_rows_load_their_bias_before_the_loop():
    gemm = Gemm(64, 2048, BF16, BF16, epilogue="bias_residual")
    schedule = "atom = mma_sync, rows = 8, columns = 32, teams = 1, blocks = 1"
    before, _, after = compile_with(schedule, gemm.text(), "eval", "sm_90a").ptx.partition(
        "mma.sync"
    )
    assert "ld.global" in before
    # The residual is as large as the sums.
    assert "ld.global" in after
