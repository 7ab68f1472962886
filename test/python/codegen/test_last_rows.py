"""The copy engine brings only the rows that the last tile has, and the others change nothing."""

import pytest

import qgemm
from codegen.test_schedules import compile_with
from support.gemm_programs import BF16, FP8_128X128, Format, Gemm
from support.gemm_reference import assert_same_bits, exact_case

INT4 = Format("i4", (1, 32), "bf16")
# The scale of a block of 128 rows would show what the rows past the end hold.
ACROSS_ROWS = Gemm(256, 384, outputs=(FP8_128X128,))
CASES = [
    (ACROSS_ROWS, "atom = wgmma, rows = 128, cluster = 2"),
    (Gemm(128, 384, BF16, BF16), "atom = wgmma, rows = 64, cluster = 1"),
    (Gemm(256, 384, BF16, INT4), "atom = wgmma_swapped, rows = 32, columns = 128, cluster = 2"),
    (Gemm(64, 512, BF16, INT4), "atom = mma_sync, rows = 16, columns = 32, teams = 2"),
]


@pytest.mark.parametrize(("gemm", "schedule"), CASES, ids=[s for _, s in CASES])
def test_every_remainder_of_rows(gemm, schedule, device_backend):
    function = compile_with(schedule, gemm.text(), device_backend, "sm_90a")
    for rows in (1, 15, 128, 129, 263):
        case = exact_case(gemm, rows)
        assert_same_bits(function(*case.arguments), case.results)


def list_boxes(launch):
    return [
        each["box"] for each in launch["parameters"] if each.get("buffer") == 0 and "box" in each
    ]


def test_a_range_within_one_tile_takes_one_tensor_map():
    attributes = "array<i64: 64>, qgemm.schedule = #qgemm.schedule<atom = wgmma, rows = 64>"
    text = Gemm(256, 384, BF16, BF16).text().replace("array<i64>", attributes)
    many, few = qgemm.compile(text, "sm_90a", "eval").plan["functions"][0]["launches"]
    left = ["add", ["mod", ["add", ["size", 0], -1], 64], 1]
    assert list_boxes(few) == [[64, left]]
    assert list_boxes(many) == [[64, 64], [64, left]]
