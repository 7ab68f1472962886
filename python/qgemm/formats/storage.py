"""The shapes and orders of the arrays that store codes and scales."""

import ctypes
import functools
import math
from dataclasses import dataclass
from typing import Any, cast

from qgemm.errors import Error
from qgemm.formats.format import Format, expect_one_of
from qgemm.ir import Order
from qgemm.ir.attributes import spell_order
from qgemm.ir.types import TYPES, Block, Shape, divide_up
from qgemm.runtime.library import library

SCALE_ORDERS = {"transposed": "transposed", "128x4": "tiled_128x4"}
SCALE_LAYOUTS = ("row", *SCALE_ORDERS)
# For each order of codes, that of a plane of each width.
ORDERS: dict[str, dict[int, Order]] = {
    "plain": dict.fromkeys((1, 2, 4, 8, 16), ""),
    "pairs_v1": {bits: f"pairs_v1_{bits}bit" for bits in (1, 2, 4, 8)},
    "executorch": {
        1: (("row", None, 1), ("col", None, 8), ("col", 2, 1), ("col", 4, 2)),
        2: (("row", None, 1), ("col", None, 32), ("col", 2, 1), ("col", 4, 8), ("col", 4, 2)),
        4: "",
        8: "",
    },
    "dense": {6: ""},
}


def _ask_shape(order: Order, rows: int, columns: int) -> Shape:
    plain, stored = (ctypes.c_int64 * 2)(rows, columns), (ctypes.c_int64 * 2)()
    library().qgemmGetStoredShape(2, plain, None, spell_order(order).encode(), 1, stored)
    return tuple(stored)


@functools.cache
def _find_tile(order: Order) -> tuple[int, int, bool]:
    """The multiples that an order pads the stored rows and columns to, and whether it transposes.

    The compiler is asked for these and not for shapes, because PyTorch's may be symbolic.
    """
    if not order:
        return 1, 1, False
    rows, columns = _ask_shape(order, 1, 1)
    return rows, columns, _ask_shape(order, 1, rows * columns + 1)[1] == columns


def _arrange(order: Order, rows: Any, columns: Any) -> tuple[Any, Any]:
    height, width, transposes = _find_tile(order)
    if transposes:
        rows, columns = columns, rows
    return divide_up(rows, height) * height, divide_up(columns, width) * width


def store_shape(blocks: tuple[Any, ...], layout: str) -> tuple[Any, ...]:
    """The shape of scales in a layout. All but "row" take them as a matrix."""
    if layout == "row":
        return blocks
    return _arrange(SCALE_ORDERS[layout], math.prod(blocks[:-1]), math.prod(blocks[-1:]))


def merge_rows(shape: Shape, format: Format, layout: str) -> tuple[Shape, Block]:
    """The same blocks in as few dimensions as possible, but at least two."""
    expect_one_of("scale_layout", layout, SCALE_LAYOUTS)
    padded = (1,) * (2 - len(shape)) + shape
    block = format.block_for(len(padded))
    extents, sizes = [padded[0]], [block[0]]
    for extent, size in zip(padded[1:-1], block[1:-1], strict=True):
        if sizes[-1] is None if size is None else sizes[-1] == 1 and extent % size == 0:
            extents[-1], sizes[-1] = extents[-1] * extent, size
        else:
            extents.append(extent)
            sizes.append(size)
    if layout != "row" and len(extents) > 1:
        raise Error(
            f"expected blocks that also tile the tensor as one matrix for scale_layout {layout!r}, "
            f"but got blocks of {block} in shape {shape}"
        )
    return (*extents, padded[-1]), (*sizes, block[-1])


@dataclass(frozen=True)
class Plane:
    """Some bits of every code, in the words of one array."""

    element: str
    bits: int
    word: str
    order: Order

    @property
    def granule(self) -> int:
        """How many columns the order mixes."""
        return _find_tile(self.order)[1]

    @property
    def share(self) -> tuple[int, int]:
        """The fewest codes that fill whole words, and how many words those are."""
        common = math.gcd(TYPES[self.word].bits, self.bits)
        return TYPES[self.word].bits // common, self.bits // common

    @property
    def is_packed(self) -> bool:
        return bool(self.order) or self.share != (1, 1)

    def count_words(self, columns: int) -> int:
        codes, words = self.share
        return cast(int, divide_up(_arrange(self.order, 1, columns)[1], codes) * words)


def list_planes(format: Format, order: str, is_wide: bool) -> dict[str, Plane]:
    """`is_wide` puts the data in 32-bit words."""
    expect_one_of("the order of the codes", order, tuple(ORDERS))
    if order == "dense":
        if not format.code.startswith("float6") or is_wide:
            raise Error(
                f"expected FP6 codes in bytes for order dense, but got {format.code}"
                + " in 32-bit words" * is_wide
            )
        return {"data": Plane(format.code, format.bits, format.data_type, "")}
    planes = {}
    for name, bits in format.planes.items():
        if bits not in ORDERS[order]:
            raise Error(f"expected codes of at most 8 bits in order {order}, but got {format.code}")
        element = format.code if bits == format.bits else "bool" if bits == 1 else f"int{bits}"
        word = "int32" if is_wide and name == "data" else format.data_type
        planes[name] = Plane(element, bits, word, ORDERS[order][bits])
    return planes
