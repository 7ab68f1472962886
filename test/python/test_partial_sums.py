"""The wgmmas of a step share their registers, so nothing converted from them outlives the next."""

import re

import pytest

from differential import compare, compile_case
from differential_cases import Case
from product_programs import Operand, Product
from qgemm.formats import Format

SCALES = Format("uint8", (1, 8), "float16")
ROWS = Operand(Format("int4", (128, 32), "float8_e4m3fn"), exponent=-3)
WEIGHTS = Operand(Format("uint5", (1, 32), SCALES, offset=SCALES), "executorch")
TILE = "atom = wgmma_swapped, rows = 32, warps = 8, depth = 128, split = 1, horizon = 1"
# Each product and each part multiplies its offsets by the same sums of rows.
SHARING = {
    "products": (True, f"{TILE}, columns = 128, parts = 1"),
    "parts": (False, f"{TILE}, columns = 256, parts = 2"),
    "both": (True, f"{TILE}, columns = 256, parts = 2"),
}


def build_case(is_gated):
    return Case(Product(128, 1152, ROWS, WEIGHTS, is_gated=is_gated), (173,), "sm_90a", sm_count=2)


@pytest.mark.parametrize(("is_gated", "schedule"), SHARING.values(), ids=SHARING)
def test_a_converted_sum_is_scaled_before_the_next_wgmma(is_gated, schedule):
    ptx = compile_case(build_case(is_gated), schedule, "eval").ptx
    _, *stretches = ptx.split("wgmma.mma_async")
    overwritten = set()
    for stretch in stretches:
        assert overwritten.isdisjoint(re.findall(r"fma\.rn\.f32\s+%\w+, (%\w+),", stretch))
        overwritten.update(re.findall(r"cvt\.rn\.f32\.s32\s+(%\w+),", stretch))
    assert overwritten


@pytest.mark.parametrize(("is_gated", "schedule"), SHARING.values(), ids=SHARING)
def test_the_sums_are_right(is_gated, schedule, device_backend):
    case = build_case(is_gated)
    compare(case, compile_case(case, schedule, device_backend))
