"""Functions for epilogues, and the tracing that turns a Python function into their MLIR."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from qgemm.errors import Error
from qgemm.formats.format import ELEMENTS, REAL_TYPES, expect_one_of

__all__ = [
    "Value",
    "clamp",
    "erf",
    "exp",
    "gelu",
    "log",
    "maximum",
    "minimum",
    "relu",
    "round_to",
    "rsqrt",
    "sigmoid",
    "silu",
    "sqrt",
    "tanh",
    "trace",
    "where",
]

_KINDS = {"f32": "a number", "i1": "a comparison"}


class _Body:
    """The ops that a function has applied so far."""

    def __init__(self, fast_math: bool):
        self.lines: list[str] = []
        self.flags = " fastmath<arcp, afn>" if fast_math else ""

    def add(self, op: str, type: str = "f32") -> "Value":
        value = Value(self, f"%v{len(self.lines)}", type)
        self.lines.append(f"{value.name} = {op}")
        return value

    def name(self, operand: object, type: str = "f32") -> str:
        if isinstance(operand, numbers.Real) and type == "f32":
            bits = np.float32(float(operand)).view(np.uint32)
            return self.add(f"arith.constant 0x{bits:08X} : f32  // {float(operand)}").name
        if not isinstance(operand, Value):
            raise Error(
                f"expected {_KINDS[type]} in an epilogue, but got {operand.__class__.__name__}; "
                "pass tensors as further arguments"
            )
        if operand.body is not self:
            raise Error("expected a value of this epilogue, but got one of another")
        if operand.type == "i1" and type == "f32":
            return self.add(f"arith.uitofp {operand.name} : i1 to f32").name
        if operand.type != type:
            raise Error(f"expected {_KINDS[type]} in an epilogue, but got {_KINDS[operand.type]}")
        return operand.name


def _body_of(*operands: object) -> _Body:
    for operand in operands:
        if isinstance(operand, Value):
            return operand.body
    raise Error(f"expected a value of an epilogue, but got {operands[0]!r}")


def _apply(op: str, *operands: object) -> "Value":
    body = _body_of(*operands)
    return body.add(f"{op} {', '.join(map(body.name, operands))}{body.flags} : f32")


def _arithmetic(op: str) -> tuple[Callable[..., "Value"], Callable[..., "Value"]]:
    """An operator and its reflection."""
    return lambda a, b: _apply(op, a, b), lambda a, b: _apply(op, b, a)


def _comparison(predicate: str) -> Any:
    def compare(a: "Value", b: object) -> "Value":
        return a.body.add(f"arith.cmpf {predicate}, {a.body.name(a)}, {a.body.name(b)} : f32", "i1")

    return compare


def _logic(op: str) -> Callable[..., "Value"]:
    return lambda a, b: a.body.add(
        f"{op} {a.body.name(a, 'i1')}, {a.body.name(b, 'i1')} : i1", "i1"
    )


class Value:
    """One element in an epilogue: an f32, or the result of a comparison."""

    def __init__(self, body: _Body, name: str, type: str):
        self.body, self.name, self.type = body, name, type

    __add__, __radd__ = _arithmetic("arith.addf")
    __sub__, __rsub__ = _arithmetic("arith.subf")
    __mul__, __rmul__ = _arithmetic("arith.mulf")
    __truediv__, __rtruediv__ = _arithmetic("arith.divf")
    __pow__, __rpow__ = _arithmetic("math.powf")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("olt", "ole", "ogt", "oge"))
    __eq__, __ne__ = map(_comparison, ("oeq", "une"))
    __and__, __or__, __xor__ = map(_logic, ("arith.andi", "arith.ori", "arith.xori"))

    def __neg__(self) -> "Value":
        return _apply("arith.negf", self)

    def __abs__(self) -> "Value":
        return _apply("math.absf", self)

    def __invert__(self) -> "Value":
        return self ^ self.body.add("arith.constant true", "i1")

    def __bool__(self) -> NoReturn:
        raise Error(
            "expected an epilogue that does not branch on its values; "
            "use where, minimum and maximum of qgemm.epilogue, and & and | on comparisons"
        )

    def __float__(self) -> NoReturn:
        raise Error("expected the functions of qgemm.epilogue, NumPy or PyTorch in an epilogue")

    def __getattr__(self, name: str) -> Callable[..., "Value"]:
        if name not in _FUNCTIONS:
            raise AttributeError(f"a value in an epilogue has no attribute {name!r}")
        return lambda *operands, **options: _call(name, (self, *operands), options)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> "Value":
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _call(name, operands, options)

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> "Value":
        return _call(function.__name__, operands, options)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, operands: Any, options: Any = None) -> Any:
        options = dict(options or {})
        if not options.get("inplace"):
            options.pop("inplace", None)
        return _call(function.__name__, operands, options)


def exp(x: Value) -> Value:
    return _apply("math.exp", x)


def log(x: Value) -> Value:
    return _apply("math.log", x)


def sqrt(x: Value) -> Value:
    return _apply("math.sqrt", x)


def rsqrt(x: Value) -> Value:
    return _apply("math.rsqrt", x)


def tanh(x: Value) -> Value:
    return _apply("math.tanh", x)


def erf(x: Value) -> Value:
    return _apply("math.erf", x)


def minimum(a: Value | float, b: Value | float) -> Value:
    """Propagates NaN."""
    return _apply("arith.minimumf", a, b)


def maximum(a: Value | float, b: Value | float) -> Value:
    """Propagates NaN."""
    return _apply("arith.maximumf", a, b)


def clamp(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def where(condition: Value, a: Value | float, b: Value | float) -> Value:
    body = _body_of(condition, a, b)
    choice = f"{body.name(condition, 'i1')}, {body.name(a)}, {body.name(b)}"
    return body.add(f"arith.select {choice} : f32")


def relu(x: Value) -> Value:
    return maximum(x, 0)


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def silu(x: Value) -> Value:
    return x / (1 + exp(-x))


def gelu(x: Value, approximate: str = "none") -> Value:
    """With the error function, or with `approximate="tanh"`."""
    expect_one_of("approximate", approximate, ("none", "tanh"))
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def round_to(x: Value, dtype: str) -> Value:
    """Repeats the rounding of an unfused program that stores `x` as "float16" or "bfloat16"."""
    expect_one_of("dtype", dtype, REAL_TYPES)
    body, narrow = _body_of(x), ELEMENTS[dtype][0]
    rounded = body.add(f"qgemm.convert {body.name(x)} : f32 -> {narrow}")
    return body.add(f"qgemm.convert {rounded.name} : {narrow} -> f32")


# By the names that NumPy and PyTorch give them.
_ALIASES: dict[str, Callable[..., Value]] = {
    "add": Value.__add__,
    "sub subtract": Value.__sub__,
    "mul multiply": Value.__mul__,
    "div divide": Value.__truediv__,
    "pow power": Value.__pow__,
    "neg negative": Value.__neg__,
    "abs absolute": Value.__abs__,
    "clamp clip": clamp,
    "square": lambda x: x * x,
}
_FUNCTIONS = {name: function for names, function in _ALIASES.items() for name in names.split()}
_FUNCTIONS |= {f.__name__: f for f in (exp, log, sqrt, rsqrt, tanh, erf, relu, sigmoid, silu)}
_FUNCTIONS |= {"minimum": minimum, "maximum": maximum, "gelu": gelu}
# As a method, PyTorch's `where` takes its operands in another order.
_FREE_FUNCTIONS = {**_FUNCTIONS, "where": where}


def _call(name: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Value:
    if name not in _FREE_FUNCTIONS:
        known = ", ".join(sorted(_FREE_FUNCTIONS))
        raise Error(f"expected one of the functions {known} in an epilogue, but got {name}")
    try:
        return _FREE_FUNCTIONS[name](*operands, **options)
    except TypeError as error:
        raise Error(f"cannot use {name} like this in an epilogue: {error}") from None


def trace(function: Callable[..., Any], num_inputs: int, fast_math: bool = False) -> str:
    """Calls `function` once, and returns its ops on the f32 values %in0, %in1 and so on.

    They are on one line, with semicolons between, because `torch.compile` pastes an op's strings
    into comments of the Python that it generates. `fast_math` allows approximate instructions.
    """
    body = _Body(fast_math)
    try:
        result = function(*(Value(body, f"%in{i}", "f32") for i in range(num_inputs)))
    except (TypeError, AttributeError) as error:
        raise Error(f"cannot trace the epilogue on {num_inputs} values: {error}") from error
    if not isinstance(result, Value | numbers.Real):
        raise Error(f"expected the epilogue to return one value, but got {type(result).__name__}")
    last = f"linalg.yield {body.name(result)} : f32"
    return "; ".join([*body.lines, last])


def list_ops(text: str) -> list[str]:
    """The lines of MLIR in a traced epilogue."""
    return [line.strip() for line in text.replace(";", "\n").strip().splitlines()]
