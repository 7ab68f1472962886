"""What the importer knows about a tensor."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from qgemm.errors import Error
from qgemm.ir.types import Array


class NeedsShapesError(Error):
    """The model can be translated once the shapes of its inputs are known."""


@dataclass(frozen=True)
class Type:
    """An element type. In MLIR, integers have no sign."""

    name: str
    mlir: str
    bits: int

    @property
    def is_float(self) -> bool:
        return not self.mlir.startswith("i")

    @property
    def is_unsigned(self) -> bool:
        return self.name.startswith("uint") or self.name == "bool"

    @property
    def is_packed(self) -> bool:
        return 1 < self.bits < 8

    @property
    def limits(self) -> tuple[int, int]:
        least = 0 if self.is_unsigned else -(1 << self.bits - 1)
        return least, least + (1 << self.bits) - 1

    @property
    def dtype(self) -> np.dtype[Any]:
        code = TensorProto.DataType.Value(self.name.upper())
        dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(code)
        return dtype


TYPES = {
    each.name: each
    for each in (
        Type("bool", "i1", 1),
        *(Type(f"{u}int{n}", f"i{n}", n) for u in ("", "u") for n in (2, 4, 8, 16, 32, 64)),
        Type("double", "f64", 64),
        Type("float", "f32", 32),
        Type("float16", "f16", 16),
        Type("bfloat16", "bf16", 16),
        Type("float8e4m3fn", "f8E4M3FN", 8),
        Type("float8e5m2", "f8E5M2", 8),
        Type("float8e8m0", "f8E8M0FNU", 8),
        Type("float4e2m1", "f4E2M1FN", 4),
    )
}
BOOL, I8, U8, I32, I64 = (TYPES[name] for name in ("bool", "int8", "uint8", "int32", "int64"))
F32, F64, E8M0, E2M1 = (TYPES[name] for name in ("float", "double", "float8e8m0", "float4e2m1"))
REALS = (F32, TYPES["float16"], TYPES["bfloat16"])


def find_type(code: int) -> Type:
    name = str(code)
    if code in TensorProto.DataType.values():
        name = TensorProto.DataType.Name(code).lower()
    if name not in TYPES:
        raise Error(f"expected one of the types {', '.join(TYPES)}, but got {name}")
    return TYPES[name]


@dataclass(frozen=True)
class Dynamic:
    """An extent that is a number times some of the inputs' dynamic extents."""

    symbols: tuple[str, ...]
    factor: int = 1

    def __mul__(self, other: "Extent") -> "Extent":
        symbols, factor = _factors(other)
        return _extent(Counter(self.symbols) + symbols, self.factor * factor)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "*".join([str(self.factor)] * (self.factor != 1) + list(self.symbols))


Extent = int | Dynamic
Shape = tuple[Extent, ...]


def _factors(extent: Extent) -> tuple[Counter[str], int]:
    if isinstance(extent, int):
        return Counter(), extent
    return Counter(extent.symbols), extent.factor


def _extent(symbols: Counter[str], factor: int) -> Extent:
    return Dynamic(tuple(sorted(symbols.elements())), factor) if symbols and factor else factor


def count(shape: Shape) -> Extent:
    total: Extent = 1
    for extent in shape:
        total = total * extent
    return total


def divide(whole: Extent, part: Extent) -> Extent | None:
    """None unless it leaves no remainder, whatever the dynamic extents are."""
    (symbols, factor), (fewer, divisor) = _factors(whole), _factors(part)
    if divisor == 0 or factor % divisor or fewer - symbols:
        return None
    return _extent(symbols - fewer, factor // divisor)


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
class Tensor:
    type: Type
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def mlir(self) -> str:
        extents = "".join(f"{e}x" if isinstance(e, int) else "?x" for e in self.shape)
        return f"tensor<{extents}{self.type.mlir}>"


@dataclass(frozen=True, eq=False)
class Value(Tensor):
    """An argument, or the result of an op."""

    name: str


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


# Per dimension, how many elements share a scale. None spans the dimension.
Block = tuple[int | None, ...]


@dataclass(frozen=True, eq=False)
class Decoded(Tensor):
    """`(codes - zeros) * scales`, all of one rank.

    Reshapes and transposes move its parts instead, so that a matmul still sees the codes.
    """

    codes: Tensor
    zeros: Tensor | None
    scales: Tensor | None
    block: Block
    location: str


@dataclass(frozen=True, eq=False)
class Picked(Tensor):
    """`source[indices]`, kept apart so that a matmul still sees all the experts."""

    source: Tensor
    indices: Tensor

    @classmethod
    def of(cls, source: Tensor, indices: Tensor) -> "Picked":
        return cls(source.type, indices.shape + source.shape[1:], source, indices)
