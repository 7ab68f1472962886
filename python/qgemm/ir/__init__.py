"""Builds MLIR. No other part of the package writes its text.

Text is the wire format, because the packaged MLIR has no Python bindings.
"""

from qgemm.ir.affine import Index, loops
from qgemm.ir.attributes import Groups, Order, Quantization, Recipe, schedule
from qgemm.ir.builder import Builder, Read
from qgemm.ir.scalars import Scalar
from qgemm.ir.types import F32, TYPES, Block, Dynamic, Extent, Extents, Tensor, Type, Value

__all__ = [
    "F32",
    "TYPES",
    "Block",
    "Builder",
    "Dynamic",
    "Extent",
    "Extents",
    "Groups",
    "Index",
    "Order",
    "Quantization",
    "Read",
    "Recipe",
    "Scalar",
    "Tensor",
    "Type",
    "Value",
    "loops",
    "schedule",
]
