"""Block-scaled mma.sync, which no GPU at hand can run, against NumPy."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import qgemm
from simulator.probes.snippets import load_registers, store_result
from simulator.simulator_blocks import TYPES, make_values, multiply, pack_nibbles
from support.simulator_kernels import Kernel

CHIP = "sm_120a"

# The (extent, stride) of each digit of a lane and then of an element, lowest first, in a
# column-major matrix. These are the layouts that CUTLASS gives the instructions.
LANES_A = {32: [(4, 64), (8, 1)], 64: [(4, 128), (8, 1)]}
LANES_B = {32: [(4, 32), (8, 1)], 64: [(4, 64), (8, 1)]}
ELEMENTS_A = {32: [(4, 16), (2, 8), (2, 256)], 64: [(8, 16), (2, 8), (2, 512)]}
ELEMENTS_B = {32: [(4, 8), (2, 128)], 64: [(8, 8), (2, 256)]}
SUMS = [(4, 32), (8, 1)], [(2, 16), (2, 8)]
SCALE_ROWS_A, SCALE_ROWS_B = [(2, 8), (2, 0), (8, 1)], [(4, 0), (8, 1)]


def offsets(digits):
    result = np.zeros(1, int)
    for extent, stride in digits:
        result = (np.arange(extent)[:, None] * stride + result).ravel()
    return result


def distribute(matrix, lanes, elements):
    return matrix.ravel("F")[offsets(lanes)[:, None] + offsets(elements)]


@dataclass
class Mma:
    kind: str
    count: int
    a: str = "e2m1"
    b: str = "e2m1"

    def __post_init__(self):
        self.depth = 32 if self.kind == "mxf8f6f4" else 64
        self.scale = "ue4m3" if self.count == 4 else "ue8m0"

    def kernel(self):
        """Each lane has words for A, B and C, and then a scale word and two ids for A and B."""
        sums = "!llvm.struct<(f32, f32, f32, f32)>"
        body = load_registers(["i32"] * 6 + ["f32"] * 4 + ["i32", "i16", "i16"] * 2)
        body += f"""
          %r = nvvm.mma.block_scale A[%x0, %x1, %x2, %x3] B[%x4, %x5] C[%x6, %x7, %x8, %x9]
            scaleA[%x10, %x11, %x12] scaleB[%x13, %x14, %x15]
            {{shape = #nvvm.shape<m = 16, n = 8, k = {self.depth}>,
             multiplicandAPtxType = #nvvm.mma_type<{self.a}>,
             multiplicandBPtxType = #nvvm.mma_type<{self.b}>,
             scaleVecSize = #nvvm.scale_vec_size<x{self.count}>,
             blockScaleFormat = #nvvm.block_scale_format<{self.scale}>,
             kind = #nvvm.block_scale_kind<{self.kind}>}} : (i32, i32, f32) -> {sums}"""
        return Kernel(body + store_result(sums), words=128)

    def make_operands(self):
        random = np.random.default_rng(1)
        return [
            make_values(random, (16, self.depth), self.a),
            make_values(random, (8, self.depth), self.b),
            make_values(random, (16, self.count), self.scale),
            make_values(random, (8, self.count), self.scale),
            random.integers(-99, 99, (16, 8)).astype(np.float32),
        ]

    def to_words(self, a, b, a_scales, b_scales, c, ids=(0, 0, 0, 0)):
        """Every byte that the ids do not select is a NaN."""

        def place_codes(matrix, lanes, elements):
            values = distribute(matrix, lanes[self.depth], elements[self.depth])
            if self.depth == 64:
                return pack_nibbles(values)
            return values.view(np.uint8) << (2 if matrix.dtype == TYPES["e2m1"] else 0)

        def place_scales(scales, rows, byte, thread, suppliers):
            word = np.full((32, 4), 0x7F if self.scale == "ue4m3" else 0xFF, np.uint8)
            chosen = np.arange(32) % 4 // suppliers == thread
            word[chosen, byte : byte + self.count] = scales.view(np.uint8)[offsets(rows)[chosen]]
            return [word, np.tile(np.uint32([byte, thread]), (32, 1))]

        parts = [
            place_codes(a, LANES_A, ELEMENTS_A),
            place_codes(b, LANES_B, ELEMENTS_B),
            distribute(c, *SUMS),
            *place_scales(a_scales, SCALE_ROWS_A, *ids[:2], 2),
            *place_scales(b_scales, SCALE_ROWS_B, *ids[2:], 1),
        ]
        return np.hstack([part.view(np.uint32) for part in parts])

    def compile(self):
        text = self.kernel().text(np.zeros(32 * 16, np.uint32))
        function = qgemm.compile(text, chip=CHIP, backend="sim")
        return lambda words: function(words.ravel()).view(np.float32).reshape(32, 4)


FOUR_SCALES, TWO_SCALES = Mma("mxf4nvf4", 4), Mma("mxf4", 2)
FORMS = [FOUR_SCALES, TWO_SCALES, Mma("mxf4nvf4", 2)] + [
    Mma("mxf8f6f4", 1, a, b) for a, b in itertools.product(["e4m3", "e5m2", "e2m1"], repeat=2)
]


@pytest.mark.parametrize("mma", FORMS, ids=str)
def test_every_selector_gives_the_product(mma, tool, tmp_path):
    *operands, c = mma.make_operands()
    expected = distribute(c + multiply(*operands), *SUMS)
    run, first_bytes = mma.compile(), range(0, 4, mma.count)
    for ids in itertools.product(first_bytes, range(2), first_bytes, range(4)):
        np.testing.assert_array_equal(run(mma.to_words(*operands, c, ids)), expected, str(ids))
    mma.kernel().assemble(tool, CHIP, tmp_path)


def test_sums_are_cut_towards_zero_and_scales_have_their_whole_range():
    mma = TWO_SCALES
    a, b, a_scales, b_scales, c = mma.make_operands()
    a[:], b[:], c[:], a_scales[:], b_scales[:] = 0, 1, 0, 1, 1
    a[:5, 0] = 1.5, -1.5, 1.5, 6, 0
    c[:2] = [[2**24], [-(2**24)]]
    a_scales[2:5, 0] = 2.0**-127, 2.0**127, np.nan
    expected = np.zeros((16, 8))
    expected[:5] = [[2**24], [-(2**24)], [1.5 * 2.0**-127], [np.inf], [np.nan]]
    found = mma.compile()(mma.to_words(a, b, a_scales, b_scales, c))
    np.testing.assert_array_equal(found, distribute(expected, *SUMS))


@pytest.mark.parametrize(
    ("mma", "place", "value", "expected"),
    [
        (FOUR_SCALES, np.s_[:, 11], 2, "a multiple of 4, but got byte 2"),
        (TWO_SCALES, np.s_[:, 14], 1, "a multiple of 2, but got byte 1"),
        (TWO_SCALES, np.s_[:, 14], 4, "but got byte 4"),
        (TWO_SCALES, np.s_[:, 12], 2, "expected a thread id below 2, but got 2"),
        (TWO_SCALES, np.s_[:, 15], 4, "expected a thread id below 4, but got 4"),
        (TWO_SCALES, np.s_[5, 15], 1, "expected the same thread id in the whole warp"),
        (FOUR_SCALES, np.s_[5, 10], 0xB800, "thread (5, 0, 0): expected a ue4m3 scale"),
        (FORMS[-1], np.s_[5, 0], 1, "expected an e2m1 code in bits 2 to 5"),
    ],
)
def test_bad_operand(mma, place, value, expected):
    words = mma.to_words(*mma.make_operands())
    words[place] = value
    with pytest.raises(qgemm.Error) as error:
        mma.compile()(words)
    assert expected in str(error.value)
