"""What the importer knows about a tensor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from qgemm import ir
from qgemm.errors import Error
from qgemm.ir.types import F32, F64, Array, Block, Dynamic, Extent, Extents, Tensor, Type


class NeedsShapesError(Error):
    """The model can be translated once the shapes of its inputs are known."""


Shape = Extents

# By ONNX's names.
TYPES = {
    name.replace("_", "").removesuffix("fnu").replace("e2m1fn", "e2m1"): type
    for name, type in ir.TYPES.items()
    if type.bits not in (5, 6) and type not in (F32, F64)
} | {"double": F64, "float": F32}
REALS = (F32, TYPES["float16"], TYPES["bfloat16"])


def name_of(type: Type) -> str:
    return next(name for name, each in TYPES.items() if each == type)


def find_type(code: int) -> Type:
    name = str(code)
    if code in TensorProto.DataType.values():
        name = TensorProto.DataType.Name(code).lower()
    if name not in TYPES:
        raise Error(f"expected one of the types {', '.join(TYPES)}, but got {name}")
    return TYPES[name]


def count(shape: Shape) -> Extent:
    total: Extent = 1
    for extent in shape:
        total = total * extent
    return total


def static(extent: Extent) -> int:
    if isinstance(extent, Dynamic):
        raise NeedsShapesError(f"expected a static extent, but got {extent}")
    return extent


def expect_shape(what: str, expected: Shape, found: Shape) -> None:
    if expected != found:
        is_open = any(isinstance(extent, Dynamic) for extent in expected + found)
        raise (NeedsShapesError if is_open else Error)(
            f"expected {what} of shape {list(expected)}, but got {list(found)}"
        )


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Extent] = []
    for back in range(max(map(len, shapes)), 0, -1):
        extents = {shape[-back] for shape in shapes if len(shape) >= back} - {1}
        if len(extents) > 1:
            is_open = any(isinstance(extent, Dynamic) for extent in extents)
            found = " and ".join(str(list(shape)) for shape in shapes)
            raise (NeedsShapesError if is_open else Error)(
                f"expected shapes that broadcast, but got {found}"
            )
        result.append(extents.pop() if extents else 1)
    return tuple(result)


@dataclass(frozen=True, eq=False)
class Constant(Tensor):
    """It is rearranged on the host until an op uses it."""

    array: Array

    @classmethod
    def of(cls, type: Type, array: Any) -> "Constant":
        array = np.asarray(array, type.dtype)
        return cls(type, array.shape, array)

    @classmethod
    def parse(cls, proto: TensorProto) -> "Constant":
        type = find_type(proto.data_type)
        try:
            return cls.of(type, onnx.numpy_helper.to_array(proto))
        except (ValueError, OSError, onnx.checker.ValidationError) as error:
            raise Error(f"cannot read the data: {error}") from None


@dataclass(frozen=True, eq=False)
class Decoded(Tensor):
    """`(codes - zeros) * scales`, all of one rank.

    Reshapes and transposes move its parts instead, so that a matmul still sees the codes.
    """

    codes: Tensor
    zeros: Tensor | None
    scales: Tensor | None
    block: Block
    place: str


@dataclass(frozen=True, eq=False)
class Picked(Tensor):
    """`source[indices]`, kept apart so that a matmul still sees all the experts."""

    source: Tensor
    indices: Tensor

    @classmethod
    def of(cls, source: Tensor, indices: Tensor) -> "Picked":
        return cls(source.type, indices.shape + source.shape[1:], source, indices)


def measure_delay(tensor: Tensor | None) -> int:
    """The length of the longest chain of tensors without ops that ends in this one."""
    if isinstance(tensor, Picked):
        return 1 + measure_delay(tensor.source)
    if isinstance(tensor, Decoded):
        return 1 + max(map(measure_delay, (tensor.codes, tensor.zeros, tensor.scales)))
    return 0
