"""Builds the ops that decode codes which index a table.

A lookup is arithmetic and no load, so that a matmul does it in registers.
"""

from collections.abc import Sequence

import numpy as np

from qgemm import ir
from qgemm.ir import F32, TYPES, Block, Builder, Scalar, Value
from qgemm.ir.types import I32, I64


def _select(code: Scalar, entries: Sequence[Scalar], bit: int = 1) -> Scalar:
    """The entry that the bits of `code` from `bit` up name."""
    if len(entries) == 1:
        return entries[0]
    is_odd = (code & bit).compare("ne", 0)
    rest = [*map(is_odd.select, entries[1::2], entries[::2])]
    return _select(code, rest, 2 * bit)


def _look_up_byte(code: Scalar, table: Sequence[float]) -> Scalar:
    code = code.cast(I32)
    words = [code.body.constant(I64, word) for word in np.array(table, np.int8).view("<i8")]
    shift = ((code & 7) * 8).cast(I64)
    return _select(code, words, 8).apply("arith.shrui", shift).cast(TYPES["int8"])


def decode_with_table(
    builder: Builder, codes: Value, table: Sequence[float], block: Block, scales: Value, to: ir.Type
) -> Value:
    """Entries that are all int8 stay codes, which the tensor cores multiply without rounding."""
    loops = ir.loops(codes.rank)
    if all(entry in range(-128, 128) for entry in table):
        wide = builder.generic(codes.shape, [(codes, loops)], lambda c: _look_up_byte(c, table))
        return builder.dequantize(wide, block, {"scales": scales}, to)

    def decode(code: Scalar, scale: Scalar) -> Scalar:
        entries = [code.body.constant(F32, entry) for entry in table]
        return (_select(code.cast(I32), entries) * scale.cast(F32)).cast(to)

    at = [loop // extent if extent else 0 for loop, extent in zip(loops, block, strict=True)]
    return builder.generic(codes.shape, [(codes, loops), (scales, at[: scales.rank])], decode)
