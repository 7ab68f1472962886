"""Traces Python's arithmetic into the scalar ops of an elementwise op."""

import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import ml_dtypes
import numpy as np

from qgemm.errors import Error
from qgemm.ir.attributes import FAST_MATH
from qgemm.ir.types import BOOL, E8M0, F32, F64, I32, I64, INDEX, Array, Type

_NAME = re.compile(r"%\w+")


def to_bits(type: Type, array: Array) -> Array:
    word = f"u{array.itemsize}"
    return np.asarray(array.view(word) & np.array((1 << type.bits) - 1, word))


def to_literal(type: Type, number: Any) -> str:
    """Floats are spelled by their bits, since decimals cannot say NaN or infinity."""
    if not type.is_float:
        return str(int(number))
    if type is F32 and isinstance(number, int | float) and abs(number) < 1e38:
        return "0x" + struct.pack(">f", number).hex().upper()
    with np.errstate(over="ignore"):
        return f"0x{int(to_bits(type, np.asarray(number, type.dtype))):X}"


class Body:
    """Scalar ops on %in0, %in1 and so on. `fast_math` allows approximate instructions."""

    def __init__(self, fast_math: bool = False):
        self._lines: list[str] = []
        self.flags = FAST_MATH * fast_math

    def input(self, number: int, type: Type) -> "Scalar":
        return Scalar(self, f"%in{number}", type)

    def emit(self, type: Type, text: str) -> "Scalar":
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {text}")
        return Scalar(self, name, type)

    def constant(self, type: Type, number: float) -> "Scalar":
        text = f"arith.constant {to_literal(type, number)} : {type.mlir}"
        return self.emit(type, f"{text}  // {number}" if type.is_float else text)

    def loop(self, dim: int) -> "Scalar":
        return self.emit(INDEX, f"linalg.index {dim} : index")

    def inline(self, text: str, inputs: Sequence["Scalar"]) -> "Scalar":
        """What the ops of another body, whose result is an f32, make of `inputs`."""
        names = {f"%in{number}": each.name for number, each in enumerate(inputs)}
        *ops, last = list_ops(text)
        for op in ops:
            name, _, rest = op.partition(" = ")
            names[name] = self.emit(F32, _NAME.sub(lambda m: names.get(m[0], m[0]), rest)).name
        result = last.removeprefix("linalg.yield ").partition(" ")[0]
        return Scalar(self, names.get(result, result), F32)

    def finish(self, result: "Scalar") -> str:
        """The ops on one line, because `torch.compile` pastes strings into comments of Python."""
        return "; ".join([*self._lines, f"linalg.yield {result.name} : {result.type.mlir}"])


def is_traced(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and "linalg.yield" in value


def list_ops(text: str) -> list[str]:
    """The lines of what `Body.finish` returns."""
    return [line.strip() for line in text.replace(";", "\n").strip().splitlines()]


def _operator(*names: str) -> Callable[["Scalar", "Scalar | float"], "Scalar"]:
    """`names` are those of arith's op for floats, for signed and for unsigned integers."""
    return lambda a, b: a.apply(f"arith.{a.choose(*names)}", b)


@dataclass(eq=False, slots=True)
class Scalar:
    body: Body
    name: str
    type: Type

    __add__ = _operator("addf", "addi", "addi")
    __sub__ = _operator("subf", "subi", "subi")
    __mul__ = _operator("mulf", "muli", "muli")
    __truediv__ = _operator("divf", "divsi", "divui")
    __mod__ = _operator("remf", "remsi", "remui")
    __and__ = _operator("andi", "andi", "andi")
    __or__ = _operator("ori", "ori", "ori")
    __xor__ = _operator("xori", "xori", "xori")
    divide_up = _operator("ceildivsi", "ceildivsi", "ceildivui")
    maximum = _operator("maximumf", "maxsi", "maxui")
    minimum = _operator("minimumf", "minsi", "minui")

    def __neg__(self) -> "Scalar":
        return self.apply("arith.negf") if self.type.is_float else self.like(0) - self

    def __abs__(self) -> "Scalar":
        if self.type.is_unsigned:
            return self
        return self.apply("math.absf" if self.type.is_float else "math.absi")

    def choose(self, real: str, signed: str, unsigned: str) -> str:
        return real if self.type.is_float else unsigned if self.type.is_unsigned else signed

    def like(self, other: "Scalar | float") -> "Scalar":
        if not isinstance(other, Scalar):
            return self.body.constant(self.type, other)
        if other.type is not self.type and other.type != self.type:
            raise Error(f"expected one type, but got {self.type.name} and {other.type.name}")
        return other

    def apply(self, op: str, *others: "Scalar | float") -> "Scalar":
        operands = self.name
        for other in others:
            operands += f", {self.like(other).name}"
        flags = self.body.flags if self.type.is_float else ""
        return self.body.emit(self.type, f"{op} {operands}{flags} : {self.type.mlir}")

    def math(self, function: str, *others: "Scalar | float") -> "Scalar":
        if not self.type.is_float:
            raise Error(f"expected floats, but got {self.type.name}")
        return self.apply(f"math.{function}", *others)

    def clip(self, least: float, greatest: float) -> "Scalar":
        return self.maximum(least).minimum(greatest)

    def compare(
        self, relation: str, other: "Scalar | float", signed: bool | None = None
    ) -> "Scalar":
        """`relation` is eq, ne, lt, le, gt or ge. Only ne holds for NaN. `signed` overrides the
        sign of an integer type."""
        if self.type.is_float:
            op = "cmpf une" if relation == "ne" else f"cmpf o{relation}"
        elif relation in ("eq", "ne"):
            op = f"cmpi {relation}"
        else:
            signed = not self.type.is_unsigned if signed is None else signed
            op = f"cmpi {'s' if signed else 'u'}{relation}"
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

    def _arith_cast(self, op: str, to: Type) -> "Scalar":
        return self.body.emit(to, f"arith.{op} {self.name} : {self.type.mlir} to {to.mlir}")

    def bitcast(self, to: Type) -> "Scalar":
        return self._arith_cast("bitcast", to)

    def convert(self, to: Type, saturate: bool = False, rounding: str | None = None) -> "Scalar":
        options = [f"rounding({rounding})"] * bool(rounding) + ["saturate"] * saturate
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
        if INDEX in (source, to):
            return self._arith_cast("index_cast", to)
        if not to.is_float:
            if not source.is_float:
                widen = "extui" if source.is_unsigned else "extsi"
                return self._arith_cast(widen if to.bits > source.bits else "trunci", to)
            whole = to if to.bits == 64 else I64 if to.bits == 32 and to.is_unsigned else I32
            return (
                self.widen()
                ._arith_cast("fptoui" if whole.is_unsigned else "fptosi", whole)
                .cast(to)
            )
        saturate = saturate and to.bits == 8
        if to == E8M0:
            return self.cast(F32).convert(to, saturate, rounding)
        if not source.is_float:
            exact = F32 if saturate else to
            real = self._arith_cast("uitofp" if source.is_unsigned else "sitofp", exact)
            return real.cast(to, saturate)
        if to == F64:
            return self.widen()._arith_cast("extf", to)
        if source == F64:
            limit = float(ml_dtypes.finfo(to.dtype).max)  # type: ignore[no-untyped-call, unused-ignore]
            return (self.clip(-limit, limit) if saturate else self)._arith_cast("truncf", to)
        return self.convert(to, saturate)
