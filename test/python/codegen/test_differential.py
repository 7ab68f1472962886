"""A few seeds of differential.py, its checks, and the faults that other seeds have found."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from codegen import test_integer_matmul as integers
from differential import check_seed, compare, compile_case, list_families
from support.differential_cases import Case, Epilogue, Integers, Moves
from support.gemm_programs import F16, FP8_1X128, FP8_128X128, Format, Gemm

FP4 = Format("f4E2M1FN", (1, 16), "f8E4M3FN")


@pytest.mark.parametrize("seed", range(24))
def test_seed(device_backend, seed):
    check_seed(seed, device_backend)


def test_a_kernel_of_another_program_is_caught():
    gemm = Gemm(8, 16, F16, F16)
    case = Case(Epilogue(gemm), (3,), "sm_80")
    other = replace(case, program=Epilogue(replace(gemm, epilogue="relu2")))
    with pytest.raises(AssertionError, match=r"sim, M = 3: result 0: .* differ"):
        compare(case, compile_case(other, "", "sim"))


ON_MOCK = """
import os
from differential import *
case, schedule = list_repeated("sm_90a")[0]
function, arguments = compile_case(case, schedule, "gpu"), case.program.sample(5).arguments
print(repeat(function, arguments, 150, [0, 1], guard=0))
launch = Call.launch
Call.launch = lambda call, copy=0, stream=0: copy == 7 or launch(call, copy, stream)
print(repeat(function, arguments, 150, [0, 1], guard=0))
run(function, arguments)
"""


def test_the_gpu_checks_catch_a_lost_launch_and_an_overrun(tool, mock_gpu, monkeypatch):
    # Then each kernel fills the allocation of its result to the end.
    monkeypatch.setenv("MOCK_PATTERN", "1")
    process = tool(sys.executable, "-c", ON_MOCK, check=False)
    assert process.stdout.split() == ["0", "4"], process.stderr
    assert "result 0 of 2560 bytes: byte 2560 was overwritten" in process.stderr


GATED = Gemm(40, 272, FP8_1X128, FP8_1X128, "two_weights", "reglu")
FOUND = {
    "every_tile_spills": (Case(Epilogue(GATED), (40,), "sm_100a"), ""),
    "a_tile_that_spills_is_given": (
        Case(Epilogue(GATED), (40,), "sm_100a"),
        "atom = tcgen05, rows = 128, columns = 32",
    ),
    "a_block_of_the_result_spills": (
        Case(Epilogue(replace(GATED, n=136, outputs=(FP8_128X128,))), (40,), "sm_70"),
        "",
    ),
    "a_probe_of_no_rows": (Case(Epilogue(Gemm(32, 64, FP4, FP4, static_m=0)), (0,), "sm_120a"), ""),
    "an_ordered_fold_of_one_row": (Case(Moves(4203, 1, False, False), (1,), "sm_100a"), ""),
}


@pytest.mark.parametrize(("case", "schedule"), FOUND.values(), ids=FOUND)
def test_a_case_that_failed(case, schedule):
    compare(case, compile_case(case, schedule, "sim"))


def test_the_default_schedule_of_zero_points_can_be_given():
    operand = integers.Operand(np.uint8, "row")
    case = Case(Integers(operand, operand, None, 272, 896, "i32"), (), "sm_90")
    default = compile_case(case, "", "sim")
    schedule = default.schedules[0]["schedule"].removeprefix("#qgemm.schedule<")[:-1]
    assert compile_case(case, schedule, "sim").ptx == default.ptx


def test_every_family_compiles_with_its_schedule():
    for case, schedule in list_families():
        chosen = compile_case(case, schedule, "eval").schedules
        assert schedule.partition(",")[0] in chosen[0]["schedule"]
