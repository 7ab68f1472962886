"""Element types, extents and typed values."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]
# One extent per dimension. None spans the dimension.
Block = tuple[int | None, ...]


@dataclass(frozen=True)
class Type:
    """An element type, by NumPy's name. In MLIR, integers have no sign."""

    name: str
    mlir: str
    bits: int

    @property
    def is_float(self) -> bool:
        return not self.mlir.startswith("i")

    @property
    def is_unsigned(self) -> bool:
        return self.name.startswith("uint") or self.name in ("bool", "index")

    @property
    def is_packed(self) -> bool:
        return 1 < self.bits < 8

    @property
    def limits(self) -> tuple[int, int]:
        least = 0 if self.is_unsigned else -(1 << self.bits - 1)
        return least, least + (1 << self.bits) - 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(getattr(ml_dtypes, self.name, self.name))


TYPES = {
    each.name: each
    for each in (
        Type("bool", "i1", 1),
        *(Type(f"{u}int{n}", f"i{n}", n) for u in ("", "u") for n in (2, 4, 5, 6, 8, 16, 32, 64)),
        Type("float64", "f64", 64),
        Type("float32", "f32", 32),
        Type("float16", "f16", 16),
        Type("bfloat16", "bf16", 16),
        Type("float8_e4m3fn", "f8E4M3FN", 8),
        Type("float8_e5m2", "f8E5M2", 8),
        Type("float8_e8m0fnu", "f8E8M0FNU", 8),
        Type("float6_e2m3fn", "f6E2M3FN", 6),
        Type("float6_e3m2fn", "f6E3M2FN", 6),
        Type("float4_e2m1fn", "f4E2M1FN", 4),
    )
}
BOOL, I8, U8, I32, I64 = (TYPES[name] for name in ("bool", "int8", "uint8", "int32", "int64"))
F32, F64, E8M0 = (TYPES[name] for name in ("float32", "float64", "float8_e8m0fnu"))
E4M3, E2M1 = TYPES["float8_e4m3fn"], TYPES["float4_e2m1fn"]
INDEX = Type("index", "index", 64)


@dataclass(frozen=True)
class Dynamic:
    """An extent that is a number times some extents that only a call decides."""

    symbols: tuple[str, ...]
    factor: int = 1

    def __mul__(self, other: "Extent") -> "Extent":
        symbols, factor = _factors(other)
        return _extent(Counter(self.symbols) + symbols, self.factor * factor)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "*".join([str(self.factor)] * (self.factor != 1) + list(self.symbols))


Extent = int | Dynamic
Extents = tuple[Extent, ...]
ROWS = Dynamic(("rows",))


def _factors(extent: Extent) -> tuple[Counter[str], int]:
    if isinstance(extent, int):
        return Counter(), extent
    return Counter(extent.symbols), extent.factor


def _extent(symbols: Counter[str], factor: int) -> Extent:
    return Dynamic(tuple(sorted(symbols.elements())), factor) if symbols and factor else factor


def divide(whole: Extent, part: Extent) -> Extent | None:
    """None unless it leaves no remainder, whatever the dynamic extents are."""
    (symbols, factor), (fewer, divisor) = _factors(whole), _factors(part)
    if divisor == 0 or factor % divisor or fewer - symbols:
        return None
    return _extent(symbols - fewer, factor // divisor)


def divide_up(extent: Extent, size: int) -> Extent:
    if not isinstance(extent, Dynamic):
        return -(-extent // size)
    return extent if size == 1 else Dynamic((f"ceil({extent}/{size})",))


def count_blocks(shape: tuple[Any, ...], block: Block) -> tuple[Any, ...]:
    """The extents may be of any kind that divides, such as PyTorch's symbolic ones."""
    return tuple(divide_up(n, size) if size else 1 for n, size in zip(shape, block, strict=True))


@dataclass(frozen=True, eq=False)
class Tensor:
    type: Type
    shape: Extents

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def mlir(self) -> str:
        extents = "".join("?x" if isinstance(n, Dynamic) else f"{n}x" for n in self.shape)
        return f"tensor<{extents}{self.type.mlir}>"


@dataclass(frozen=True, eq=False)
class Value(Tensor):
    """An argument, or the result of an op."""

    name: str

    def view(self, type: Type) -> "Value":
        """The same integers with another sign."""
        assert type.mlir == self.type.mlir
        return Value(type, self.shape, self.name)
