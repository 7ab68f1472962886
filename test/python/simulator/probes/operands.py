"""Inputs for the probes, which stay the same for as long as their recorded results do."""

import hashlib
import math

import ml_dtypes
import numpy as np

FLOATS = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


ELEMENTS = {**FLOATS, "s8": np.int8, "u8": np.uint8, "s32": np.int32}


def random_bits(seed, count, dtype=np.uint64):
    """Unlike NumPy's generators, this is sure never to change."""
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(size), dtype).copy()


def make_floats(seed, count, name, lowest=-12, highest=10):
    """Bit patterns with exponents in a range, and with any number of trailing zeros."""
    info = ml_dtypes.finfo(FLOATS[name])
    bits, shift = random_bits(seed, count), random_bits(seed + "shift", count)
    fields = np.arange(
        max(lowest - info.minexp + 1, 0), min(highest, info.maxexp) - info.minexp + 1
    )
    exponent = fields.astype(np.uint64)[(shift >> 8) % len(fields)]
    zeros = shift % (info.nmant + 1)
    fraction = bits % (1 << info.nmant) >> zeros << zeros
    return bits >> 63 << info.bits - 1 | exponent << info.nmant | fraction


SPECIAL_VALUES = [0, np.inf, np.nan, 1, 0.5, 1.5, 2.5, 6, 127.5, 128, 448, 464, 465, 57344, 61440]
SPECIAL_VALUES += [65504, 65520, 2.0**31, 2.0**32, 2.0**63, 2.0**127, 3.4e38, 1e-38, 1e-45, 6e-8]


def make_operand(kind, position, count):
    """The bits of one operand: edge cases first, then ties, their neighbours and any pattern."""
    seed = f"{kind}{position}"
    anything = random_bits(seed + "any", count)
    if kind == "small":
        return anything % 70
    if kind.endswith("x2") and kind[:-2] in ("f16", "bf16"):
        low, high = (make_operand(kind[:-2], position + 3 * half, count) for half in (0, 1))
        return low | high << 16
    if kind not in FLOATS:
        shifts = (random_bits(seed, count) % 64).astype(np.int64)
        small = (anything.view(np.int64) >> shifts).view(np.uint64)
        return np.where(np.arange(count) % 2, anything, small)

    dtype = np.dtype(FLOATS[kind])
    values = make_floats(seed, count, kind)
    values[1::4] += 1
    values[2::8] -= 1
    values[3::4] = anything[3::4]
    with np.errstate(over="ignore"):
        edges = np.array(SPECIAL_VALUES).astype(dtype).view(f"u{dtype.itemsize}").astype(np.uint64)
    edges = np.stack([edges, edges | 1 << 8 * dtype.itemsize - 1], 1).ravel()
    values[: len(edges)] = edges
    # Every pair of zeros, infinities, NaNs and ones, and then any mix of edge cases.
    values[64:128] = edges[np.arange(64) // 8**position % 8]
    values[1024:2048] = edges[anything[:1024] % len(edges)]
    if count == 1 << 16 and dtype.itemsize == 2:
        values = np.arange(count, dtype=np.uint64) * 40503
    return values & (1 << 8 * dtype.itemsize) - 1


def make_matrix(seed, shape, kind, exponents=(-3, 3)):
    dtype = np.dtype(ELEMENTS[kind])
    if kind not in FLOATS:
        return random_bits(seed, math.prod(shape), dtype).reshape(shape)
    bits = make_floats(seed, math.prod(shape), kind, *exponents)
    return bits.astype(f"u{dtype.itemsize}").view(dtype).reshape(shape)


def to_fragments(matrices, run):
    """The words of each lane, for [warps, rows, columns], by the tables of the PTX manual.

    A lane holds `run` neighbours in a row, then those 8 rows down, then the next columns.
    """
    warps, rows, columns = matrices.shape
    lane, i = np.ogrid[:32, : rows * columns // 32]
    row = lane // 4 + i // run % (rows // 8) * 8
    column = lane % 4 * run + i % run + i // (run * rows // 8) * 4 * run
    return np.ascontiguousarray(matrices[:, row, column]).view(np.uint32).reshape(warps * 32, -1)
