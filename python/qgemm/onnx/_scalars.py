"""Writes the scalar code in the body of a linalg op."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from qgemm.errors import Error
from qgemm.ir.types import Array
from qgemm.onnx._tensors import BOOL, E8M0, F32, F64, I32, I64, Type


def to_bits(type: Type, array: Array) -> Array:
    word = f"u{array.itemsize}"
    return np.asarray(array.view(word) & np.array((1 << type.bits) - 1, word))


def to_literal(type: Type, number: Any) -> str:
    bits = int(to_bits(type, np.asarray(number, type.dtype)))
    return f"0x{bits:X}" if type.is_float else str(bits)


class Body:
    def __init__(self, names: Iterator[str]):
        self.names = names
        self.lines: list[str] = []

    def emit(self, type: Type, text: str) -> "Scalar":
        name = next(self.names)
        self.lines.append(f"{name} = {text}")
        return Scalar(self, name, type)

    def constant(self, type: Type, number: float) -> "Scalar":
        return self.emit(type, f"arith.constant {to_literal(type, number)} : {type.mlir}")


def _operator(*names: str) -> Callable[["Scalar", "Scalar | float"], "Scalar"]:
    """`names` are those of arith's op for floats, for signed and for unsigned integers."""
    return lambda a, b: a.apply(f"arith.{a.choose(*names)}", b)


@dataclass(frozen=True)
class Scalar:
    body: Body
    name: str
    type: Type

    __add__ = _operator("addf", "addi", "addi")
    __sub__ = _operator("subf", "subi", "subi")
    __mul__ = _operator("mulf", "muli", "muli")
    __truediv__ = _operator("divf", "divsi", "divui")
    maximum = _operator("maximumf", "maxsi", "maxui")
    minimum = _operator("minimumf", "minsi", "minui")

    def __neg__(self) -> "Scalar":
        return self.apply("arith.negf") if self.type.is_float else self.like(0) - self

    def choose(self, real: str, signed: str, unsigned: str) -> str:
        return real if self.type.is_float else unsigned if self.type.is_unsigned else signed

    def like(self, other: "Scalar | float") -> "Scalar":
        if not isinstance(other, Scalar):
            return self.body.constant(self.type, other)
        if other.type != self.type:
            raise Error(f"expected one type, but got {self.type.name} and {other.type.name}")
        return other

    def apply(self, op: str, *others: "Scalar | float") -> "Scalar":
        operands = ", ".join(self.like(each).name for each in (self, *others))
        return self.body.emit(self.type, f"{op} {operands} : {self.type.mlir}")

    def math(self, function: str, *others: "Scalar | float") -> "Scalar":
        if not self.type.is_float:
            raise Error(f"expected floats, but got {self.type.name}")
        return self.apply(f"math.{function}", *others)

    def clip(self, least: float, greatest: float) -> "Scalar":
        return self.maximum(least).minimum(greatest)

    def compare(self, relation: str, other: "Scalar | float") -> "Scalar":
        """`relation` is eq, ne, lt, le, gt or ge. Only ne holds for NaN."""
        real = "une" if relation == "ne" else f"o{relation}"
        signed, unsigned = (relation if relation in ("eq", "ne") else s + relation for s in "su")
        op = self.choose(f"cmpf {real}", f"cmpi {signed}", f"cmpi {unsigned}")
        operands = f"{self.name}, {self.like(other).name}"
        return self.body.emit(BOOL, f"arith.{op}, {operands} : {self.type.mlir}")

    def select(self, yes: "Scalar", no: "Scalar") -> "Scalar":
        if self.type != BOOL:
            raise Error(f"expected a condition of bool, but got {self.type.name}")
        operands = f"{self.name}, {yes.name}, {yes.like(no).name}"
        return self.body.emit(yes.type, f"arith.select {operands} : {yes.type.mlir}")

    def widen(self) -> "Scalar":
        """Floats are computed in at least f32."""
        return self.cast(F32) if self.type.is_float and self.type.bits < 32 else self

    def arith_cast(self, op: str, to: Type) -> "Scalar":
        return self.body.emit(to, f"arith.{op} {self.name} : {self.type.mlir} to {to.mlir}")

    def convert(self, to: Type, *options: str) -> "Scalar":
        words = [self.name, *options, *["unsigned"] * (to.is_unsigned or self.type.is_unsigned)]
        return self.body.emit(
            to, f"qgemm.convert {' '.join(words)} : {self.type.mlir} -> {to.mlir}"
        )

    def cast(self, to: Type, saturate: bool = False, rounding: str = "up") -> "Scalar":
        """As ONNX's Cast. The options are for floats of 8 bits."""
        source = self.type
        if to.mlir == source.mlir:
            return Scalar(self.body, self.name, to)
        if to == BOOL:
            return self.widen().compare("ne", 0)
        if not to.is_float:
            if not source.is_float:
                widen = "extui" if source.is_unsigned else "extsi"
                return self.arith_cast(widen if to.bits > source.bits else "trunci", to)
            whole = to if to.bits == 64 else I64 if to.bits == 32 and to.is_unsigned else I32
            return (
                self.widen().arith_cast("fptoui" if whole.is_unsigned else "fptosi", whole).cast(to)
            )
        options = ["saturate"] * (saturate and to.bits == 8)
        if to == E8M0:
            return self.cast(F32).convert(to, f"rounding({rounding})", *options)
        if not source.is_float:
            exact = F32 if options else to
            real = self.arith_cast("uitofp" if source.is_unsigned else "sitofp", exact)
            return real.cast(to, saturate)
        if to == F64:
            return self.widen().arith_cast("extf", to)
        if source == F64:
            limit = float(ml_dtypes.finfo(to.dtype).max)  # type: ignore[no-untyped-call, unused-ignore]
            return (self.clip(-limit, limit) if options else self).arith_cast("truncf", to)
        return self.convert(to, *options)
