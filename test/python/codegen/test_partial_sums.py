"""The wgmmas of a step share their registers, and each result must be read before the next."""

import re

import pytest

from differential import compare, compile_case
from qgemm.formats.format import Format
from support.differential_cases import Case, Epilogue
from support.equal_reads import find_equal_reads
from support.gemm_programs import Format as Scaled
from support.gemm_programs import Gemm
from support.product_programs import Operand, Product
from support.sass import find_unread_sums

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
# Each block has one step, so all products and parts scale their sums alike and add them to zero.
MX_ROWS, MX_WEIGHTS = (
    Scaled(element, (1, 64), "f8E8M0FNU") for element in ("f8E4M3FN", "f4E2M1FN")
)
ALIKE = Case(Epilogue(Gemm(384, 96, MX_ROWS, MX_WEIGHTS, "halves", "reglu")), (24,), "sm_90a")
ONE_STEP = "atom = wgmma_swapped, rows = 32, columns = 128, parts = 2, warps = 4, depth = 64, \
split = 2, horizon = 1"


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


@pytest.mark.parametrize(
    ("before", "total", "count"),
    [("", "%r9", 1), ("", "%r8", 0), ("pmevent.mask 1;", "%r9", 0)],
    ids=["copy of the total", "other total", "event"],
)
def test_an_equal_read_is_found(before, total, count):
    wgmma = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r1, %r2}, %rd1, %rd2, 0;"
    reads = ["add.rn.f32 %r5, %r1, %r7;", f"add.rn.f32 %r6, %r1, {total};"]
    lines = ["mov.b32 %r9, %r7;", wgmma, reads[0], wgmma, before, reads[1]]
    assert find_equal_reads("\n".join(lines)) == reads[1:] * count


@pytest.mark.parametrize(
    ("case", "schedule"),
    [(ALIKE, ONE_STEP), (build_case(True), SHARING["both"][1])],
    ids=["f32", "integers"],
)
def test_no_read_equals_that_of_an_earlier_sum(case, schedule):
    assert find_equal_reads(compile_case(case, schedule, "eval").ptx) == []


def test_an_unread_sum_is_found():
    listing = """
        /*0000*/  HGMMA.64x8x16.F32 R24, R8, gdesc[UR4], RZ, !UPT, gsb0 ;
        /*0010*/  FADD R4, R{}, R25 ;
        /*0020*/  STG.E.64 desc[UR4][R2.64], R26 ;
        /*0030*/  HGMMA.64x8x16.F32 R24, R8, gdesc[UR4], RZ, !UPT, gsb0 ;
        /*0040*/  STG.E.128 desc[UR4][R2.64], R24 ;
        /*0050*/  EXIT ;
    """
    assert find_unread_sums(listing.format(24)) == []
    assert [each[:3] for each in find_unread_sums(listing.format(5))] == ["R24"]


def test_ptxas_keeps_reads_that_look_alike(disassemble):
    assert find_unread_sums(disassemble(compile_case(ALIKE, ONE_STEP, "eval").ptx)) == []


def test_sums_that_are_read_alike_are_right(device_backend):
    compare(ALIKE, compile_case(ALIKE, ONE_STEP, device_backend))
