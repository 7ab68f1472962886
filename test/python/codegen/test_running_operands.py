"""A wgmma reads its operand's registers while it runs, so nothing may write them until it ends."""

import pytest

from codegen.test_schedules import compile_with
from codegen.test_weight_schedules import FP4, INT8_ROWS
from differential import compile_case
from support.differential_cases import Case, Epilogue
from support.gemm_programs import BF16, F16, Format, Gemm
from support.gemm_reference import assert_same_bits, exact_case
from support.sass import find_early_reads, find_overwritten_operands

K = 2048
# The first two need no decoding, so their loads could go straight to those registers.
PRODUCTS = {
    "bf16": Gemm(256, K, BF16, BF16),
    "int8": Gemm(256, K, INT8_ROWS, INT8_ROWS),
    "int8 to f16": Gemm(256, K, F16, INT8_ROWS),
    "fp4": Gemm(256, K, F16, FP4),
    # A branch lies between its MMAs.
    "mxfp4": Gemm(256, K, BF16, Format("f4E2M1FN", (1, 32), "f8E8M0FNU")),
    "gated": Gemm(128, K, BF16, BF16, gate_up="halves", epilogue="reglu"),
}
# An f32 is multiplied as three pieces, all with the same weights.
F32 = Format("f32")
SPLIT = {
    "fp4": Gemm(256, 512, F32, FP4),
    "bf16": Gemm(256, 512, F32, BF16),
    "gated": Gemm(256, 512, F32, FP4, gate_up="halves", epilogue="reglu"),
}
TILES = ["columns = 128, parts = 1, depth = 128", "columns = 256, parts = 2, depth = 64"]
LOOP = """
.L_x_0:
        /*0000*/  LDSM.16.M88.4 R{}, [R5] ;
        /*0010*/  HGMMA.64x8x16.F32 R24, R8, gdesc[UR4], R24, gsb0 ;
        /*0020*/  WARPGROUP.DEPBAR.LE gsb0, 0x1 ;
        /*0030*/  HGMMA.64x8x16.F32 R24, R12, gdesc[UR4], R24, gsb0 ;
        /*0040*/  WARPGROUP.DEPBAR.LE gsb0, 0x1 ;
        /*0050*/  @P0 BRA `(.L_x_0) ;
        /*0060*/  EXIT ;
"""
# Its epilogue starts with a long chain, which ptxas would like to start early.
BEST_LOGIT = """!y = tensor<16x128256xbf16>
func.func @f(%x: tensor<16x4096xbf16>, %w: tensor<128256x4096xbf16>) -> (!y, tensor<16x1xf32>) {
  %sums = qgemm.matmul %x, %w : tensor<16x4096xbf16>, tensor<128256x4096xbf16>
      -> tensor<16x128256xf32>
  %y = qgemm.convert %sums : tensor<16x128256xf32> -> !y
  %wide = qgemm.convert %y : !y -> tensor<16x128256xf32>
  %best = qgemm.block_reduce maximum %wide [1, all] : tensor<16x128256xf32> -> tensor<16x1xf32>
  return %y, %best : !y, tensor<16x1xf32>
}"""


def compile_swapped(name, tile, backend):
    schedule = f"atom = wgmma_swapped, rows = 64, split = 1, {tile}"
    return compile_with(schedule, PRODUCTS[name].text(), backend, "sm_90a")


def compile_split(name, parts, backend):
    tile = f"rows = 16, columns = {128 * parts}, parts = {parts}, depth = 128, split = 1"
    case = Case(Epilogue(SPLIT[name]), (), "sm_90a")
    return compile_case(case, f"atom = wgmma_swapped, {tile}", backend)


def test_a_read_is_found_after_the_end_of_a_loop():
    read = "/*0060*/  FADD R0, R25, R1 ;"
    wait = "/*0060*/  WARPGROUP.DEPBAR.LE gsb0, 0x0 ;"
    loop = LOOP.format(8).replace("/*0060*/  EXIT ;", "{}\n{}")
    assert find_early_reads(loop.format(wait, read)) == []
    assert find_early_reads(loop.format(read, wait)) == ["FADD R0, R25, R1"]


def test_the_epilogue_reads_no_sum_before_the_last_wait(disassemble):
    tile = "rows = 16, columns = 128, parts = 1, warps = 4, depth = 128, split = 1"
    function = compile_with(f"atom = wgmma_swapped, {tile}", BEST_LOGIT, "eval", "sm_90a")
    listing = disassemble(function.ptx)
    assert "WARPGROUP.DEPBAR.LE gsb0, 0x1" in listing
    assert find_early_reads(listing) == []


def test_a_write_is_found_across_the_end_of_a_loop():
    assert find_overwritten_operands(LOOP.format(8)) == []
    assert find_overwritten_operands(LOOP.format(12)) == ["LDSM.16.M88.4 R12, [R5]"]


@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize("name", PRODUCTS)
def test_no_instruction_writes_them(name, tile, disassemble):
    listing = disassemble(compile_swapped(name, tile, "eval").ptx)
    assert "WARPGROUP.DEPBAR.LE gsb0, 0x1" in listing
    assert find_overwritten_operands(listing) == []
    assert find_early_reads(listing) == []


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("name", SPLIT)
def test_nor_those_that_the_pieces_of_an_f32_share(name, parts, disassemble):
    listing = disassemble(compile_split(name, parts, "eval").ptx)
    assert "GMMA" in listing
    assert find_overwritten_operands(listing) == []


@pytest.mark.parametrize("name", SPLIT)
def test_the_sums_of_the_pieces_are_right(name, device_backend):
    case = exact_case(SPLIT[name], 2056 if device_backend == "gpu" else 19)
    assert_same_bits(compile_split(name, 1, device_backend)(*case.arguments), case.results)


@pytest.mark.parametrize("name", PRODUCTS)
def test_the_sums_are_right(name, device_backend):
    case = exact_case(PRODUCTS[name], 131)
    function = compile_swapped(name, TILES[0], device_backend)
    assert_same_bits(function(*case.arguments), case.results)
