"""Builds the ops that decode codes which index a table."""

from collections.abc import Sequence

from qgemm import ir
from qgemm.ir import F32, TYPES, Block, Builder, Scalar, Value
from qgemm.ir.types import I32


def decode_with_table(
    builder: Builder, codes: Value, table: Sequence[float], block: Block, scales: Value, to: ir.Type
) -> Value:
    """Entries that are all int8 stay codes, which the tensor cores multiply without rounding."""
    are_bytes = all(entry in range(-128, 128) for entry in table)
    indices = builder.arith("extui", codes, to=I32)
    entries = builder.take(builder.table(table, TYPES["int8"] if are_bytes else F32), indices)
    if are_bytes:
        return builder.dequantize(entries, block, {"scales": scales}, to)

    def decode(entry: Scalar, scale: Scalar) -> Scalar:
        return (entry * scale.cast(F32)).cast(to)

    loops = ir.loops(codes.rank)
    at = [loop // extent if extent else 0 for loop, extent in zip(loops, block, strict=True)]
    return builder.generic(codes.shape, [(entries, loops), (scales, at[: scales.rank])], decode)
