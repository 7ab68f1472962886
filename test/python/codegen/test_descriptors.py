"""Of a descriptor that is a 64-bit sum, ptxas 13.0 may compute only the low word."""

import re

import pytest

from codegen.test_schedules import compile_with
from support.gemm_programs import BF16, Format, Gemm
from support.gemm_reference import assert_same_bits, exact_case

INT4 = Format("i4", (1, 128), "bf16")
# A loop that never wraps around its ring has descriptors that LLVM can count up.
CASES = [
    (Gemm(512, 3072, BF16, INT4), "wgmma_swapped, rows = 64, columns = 256, split = 8, stages = 3"),
    (Gemm(256, 1536, BF16, BF16), "wgmma_swapped, rows = 16, columns = 64, split = 2, stages = 6"),
    (Gemm(256, 512), "wgmma, rows = 64, columns = 64, stages = 4"),
]
each_case = pytest.mark.parametrize(("gemm", "schedule"), CASES, ids=[s for _, s in CASES])


@each_case
def test_each_is_joined_from_two_words(gemm, schedule):
    ptx = compile_with(f"atom = {schedule}", gemm.text(), "eval", "sm_90a").ptx
    descriptors = set(re.findall(r"%rd\d+", "".join(re.findall(r"wgmma\.mma_async[^;]*", ptx))))
    assert descriptors
    assert descriptors <= set(re.findall(r"mov\.b64 (%rd\d+), \{", ptx))


@each_case
def test_the_sums_are_right(gemm, schedule, device_backend):
    case = exact_case(gemm, 41)
    function = compile_with(f"atom = {schedule}", gemm.text(), device_backend, "sm_90a")
    assert_same_bits(function(*case.arguments), case.results)
