"""Functions for epilogues, and the tracing that turns a Python function into their MLIR.

The functions also work on NumPy's arrays and PyTorch's tensors.
"""

import functools
import math
import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from qgemm.errors import Error
from qgemm.formats.format import REAL_TYPES, expect_one_of
from qgemm.ir.scalars import Body, Scalar
from qgemm.ir.types import BOOL, F32, TYPES, Array, Type
from qgemm.runtime import pytorch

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

_KINDS = {F32: "a number", BOOL: "a comparison"}
_SAMPLES = 64


def _math(name: str) -> Callable[..., Scalar]:
    return lambda x, *others: x.math(name, *others)


def _relation(name: str) -> Callable[..., Scalar]:
    return lambda a, b: a.compare(name, b)


# What each op is on scalars of the IR, and on NumPy's arrays. Functions have PyTorch's names.
_OPS: dict[str, tuple[Callable[..., Scalar], Callable[..., Any]]] = {
    **{n: (getattr(operator, n),) * 2 for n in ("add", "sub", "mul", "truediv", "neg", "abs")},
    **{n: (getattr(operator, n),) * 2 for n in ("and_", "or_", "xor")},
    **{n: (_relation(n), getattr(operator, n)) for n in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{n: (_math(n), getattr(np, n)) for n in ("exp", "log", "sqrt", "tanh")},
    "invert": (lambda x: x ^ 1, np.invert),
    "pow": (_math("powf"), np.power),
    "rsqrt": (_math("rsqrt"), lambda x: 1 / np.sqrt(x)),
    "erf": (_math("erf"), np.vectorize(math.erf, otypes=[float])),
    "minimum": (Scalar.minimum, np.minimum),
    "maximum": (Scalar.maximum, np.maximum),
    "where": (Scalar.select, np.where),
}
# The types of the operands, where they are not all f32.
_OPERANDS = dict.fromkeys(("and_", "or_", "xor", "invert"), (BOOL, BOOL)) | {
    "where": (BOOL, F32, F32)
}


class NotElementwiseError(Error):
    """The function does something that single elements cannot."""


class Trace(Body):
    """The ops that a function has applied so far."""

    uses_numpy = False

    def apply(
        self,
        on_scalars: Callable[..., Scalar],
        on_arrays: Callable[..., Any],
        operands: Sequence[Any],
        types: Sequence[Type] = (F32, F32),
    ) -> "Value":
        scalars, samples = zip(*map(self.read, operands, types), strict=True)
        return Value(self, on_scalars(*scalars), on_arrays(*samples))

    def find_function(self, name: str, library: str) -> Callable[..., Any] | None:
        """`library` is "numpy", "torch", or "" for a method."""
        return (KNOWN_FUNCTIONS if library else _FUNCTIONS).get(name)

    def read(self, operand: object, type: Type = F32) -> tuple[Scalar, Any]:
        """An operand in the IR, and on the samples."""
        if not isinstance(operand, Value):
            if isinstance(operand, numbers.Real) and type is F32:
                return self.constant(F32, float(operand)), np.float64(float(operand))
            raise Error(
                f"expected {_KINDS[type]} in an epilogue, but got {operand.__class__.__name__}; "
                "pass tensors as further arguments"
            )
        scalar, samples = operand._scalar, operand._samples
        if operand._trace is not self:
            raise Error("expected a value of this epilogue, but got one of another")
        if scalar.type is type:
            return scalar, samples
        if type is BOOL:
            raise Error(f"expected {_KINDS[BOOL]} in an epilogue, but got {_KINDS[F32]}")
        return scalar.cast(F32), samples.astype(float)


def _apply(op: str, *operands: Any) -> Any:
    on_scalars, on_arrays = _OPS[op]
    for operand in operands:
        if isinstance(operand, Value):
            types = _OPERANDS.get(op, (F32, F32))
            return operand._trace.apply(on_scalars, on_arrays, operands, types)
    tensors = [x for x in operands if isinstance(x, pytorch.tensor_class())]
    if not tensors:
        return on_arrays(*operands)
    if op != "where":
        full = tensors[0].new_full
        operands = tuple(full((), x) if isinstance(x, numbers.Real) else x for x in operands)
    return getattr(sys.modules["torch"], op)(*operands)


def _operator(op: str) -> Any:
    if op in ("neg", "abs", "invert"):
        return lambda a: _apply(op, a)
    return lambda a, b: _apply(op, a, b)


def _operators(op: str) -> tuple[Callable[..., "Value"], ...]:
    """An operator, its reflection, and the one that works in place."""
    return _operator(op), lambda a, b: _apply(op, b, a), lambda a, b: a._assign(_apply(op, a, b))


class Value:
    """One element in an epilogue: an f32, or the result of a comparison.

    As with an array, work in place shows under every name that it has.
    """

    def __init__(self, trace: Trace, scalar: Scalar, samples: Any):
        self._trace, self._scalar, self._samples = trace, scalar, samples

    def _assign(self, other: "Value") -> "Value":
        self._scalar, self._samples = other._scalar, other._samples
        return self

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __and__, __rand__, __iand__ = _operators("and_")
    __or__, __ror__, __ior__ = _operators("or_")
    __xor__, __rxor__, __ixor__ = _operators("xor")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_operator, ("eq", "ne"))
    __neg__, __abs__, __invert__ = map(_operator, ("neg", "abs", "invert"))

    def __bool__(self) -> NoReturn:
        raise Error(
            "expected an epilogue that does not branch on its values; "
            "use where, minimum and maximum of qgemm.epilogue, and & and | on comparisons"
        )

    def __float__(self) -> NoReturn:
        raise Error("expected the functions of qgemm.epilogue, NumPy or PyTorch in an epilogue")

    def __getattr__(self, name: str) -> Callable[..., "Value"]:
        if name.startswith("_") or not self._trace.find_function(name.removesuffix("_"), ""):
            raise AttributeError(f"a value in an epilogue has no attribute {name!r}")
        return lambda *operands, **options: _call(self._trace, "", name, (self, *operands), options)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> "Value":
        # A scalar of NumPy's on the left also gets here, and it suits PyTorch.
        self._trace.uses_numpy |= not isinstance(operands[0], np.generic)
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _call(self._trace, "numpy", name, operands, options)

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> "Value":
        self._trace.uses_numpy = True
        return _call(self._trace, "numpy", function.__name__, operands, options)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, operands: Any, options: Any = None) -> Any:
        options = dict(options or {})
        name = function.__name__ + "_" * options.pop("inplace", False)
        given = [*operands, *options.values()]
        nested = [each for own in given if isinstance(own, list | tuple) for each in own]
        value = next(each for each in given + nested if isinstance(each, Value))
        return _call(value._trace, "torch", name, operands, options)


def exp(x: Any) -> Any:
    return _apply("exp", x)


def log(x: Any) -> Any:
    return _apply("log", x)


def sqrt(x: Any) -> Any:
    return _apply("sqrt", x)


def rsqrt(x: Any) -> Any:
    return _apply("rsqrt", x)


def tanh(x: Any) -> Any:
    return _apply("tanh", x)


def erf(x: Any) -> Any:
    return _apply("erf", x)


def minimum(a: Any, b: Any) -> Any:
    """Propagates NaN."""
    return _apply("minimum", a, b)


def maximum(a: Any, b: Any) -> Any:
    """Propagates NaN."""
    return _apply("maximum", a, b)


def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def where(condition: Any, a: Any, b: Any) -> Any:
    return _apply("where", condition, a, b)


def relu(x: Any) -> Any:
    return maximum(x, 0)


def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(-x))


def silu(x: Any) -> Any:
    return x / (1 + exp(-x))


def gelu(x: Any, approximate: str = "none") -> Any:
    """With the error function, or with `approximate="tanh"`."""
    expect_one_of("approximate", approximate, ("none", "tanh"))
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def round_to(x: Any, dtype: str) -> Any:
    """Repeats the rounding of an unfused program that stores `x` as "float16" or "bfloat16"."""
    expect_one_of("dtype", dtype, REAL_TYPES)
    if isinstance(x, Value):
        on_arrays = functools.partial(round_to, dtype=dtype)
        return x._trace.apply(lambda a: a.convert(TYPES[dtype]).convert(F32), on_arrays, [x])
    if isinstance(x, pytorch.tensor_class()):
        return x.to(getattr(sys.modules["torch"], dtype)).to(x.dtype)
    array = np.asarray(x)
    return array.astype(np.float32).astype(dtype).astype(array.dtype)


# By the names that NumPy and PyTorch give them.
_ALIASES: dict[str, Callable[..., Any]] = {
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
KNOWN_FUNCTIONS = {**_FUNCTIONS, "where": where}


def _call(
    own: Trace, library: str, name: str, operands: tuple[Any, ...], options: dict[str, Any]
) -> Value:
    """As in PyTorch, a name that ends in an underscore works in place."""
    if (function := own.find_function(name.removesuffix("_"), library)) is None:
        raise NotElementwiseError(
            f"expected one of the functions {', '.join(sorted(KNOWN_FUNCTIONS))} in an epilogue, "
            f"but got {name}"
        )
    try:
        result: Value = function(*operands, **options)
    except TypeError as error:
        raise Error(f"cannot use {name} like this in an epilogue: {error}") from None
    return operands[0]._assign(result) if name.endswith("_") else result


@functools.cache
def draw_samples(number: int) -> Array:
    """Unrelated numbers for each input, of both signs and of magnitudes up to 80,000."""
    steps = np.arange(1, _SAMPLES + 1)
    return np.asarray(
        np.sinh(np.sin(steps**2 * (number + 1.3)) * np.resize([1, 3, 6, 12], _SAMPLES))
    )


def compare(
    function: Callable[..., Any], inputs: list[Array], traced: Sequence[Any], on_torch: bool
) -> None:
    """A trace misses what a function does for arrays alone, as after a test of a type."""
    wrap = sys.modules["torch"].from_numpy if on_torch else np.asarray
    kind = "PyTorch's tensors" if on_torch else "NumPy's arrays"
    try:
        results = function(*(wrap(each.copy()) for each in inputs))
        reals = [
            np.asarray(each.detach().numpy() if hasattr(each, "numpy") else each, float)
            for each in (results if isinstance(results, list | tuple) else [results])
        ]
    except Exception:  # It is not written for this kind of array.
        return
    for real, own in zip(reals, traced, strict=False):
        if real.ndim and np.ndim(own) and real.shape != np.shape(own):
            found = f"the shapes {real.shape} and {np.shape(own)}"
        else:
            real, own = (each.ravel() for each in np.broadcast_arrays(real, own))
            # Infinities and NaNs compare as false.
            is_wrong = abs(real - own) > 1e-6 + 1e-4 * abs(real)
            if not is_wrong.any():
                continue
            found = f"{real[is_wrong.argmax()]:.6g} and {own[is_wrong.argmax()]:.6g}"
        raise Error(
            f"expected an epilogue that computes the same on {kind} as on traced values, but for "
            f"samples it gives {found}; it may not depend on the types of its values or on "
            "earlier calls"
        )


def trace(function: Callable[..., Any], num_inputs: int, fast_math: bool = False) -> str:
    """The ops of `function` on the f32 values %in0, %in1 and so on, with semicolons between.

    It is also called on sample arrays, where it must give what its ops give. `fast_math` allows
    approximate instructions.
    """
    own, inputs = Trace(bool(fast_math)), [draw_samples(i) for i in range(num_inputs)]
    with np.errstate(all="ignore"):
        try:
            result = function(*(Value(own, own.input(i, F32), x) for i, x in enumerate(inputs)))
        except (TypeError, AttributeError) as error:
            message = f"cannot trace the epilogue on {num_inputs} values: {error}"
            raise NotElementwiseError(message) from error
        if not isinstance(result, Value | numbers.Real):
            found = type(result).__name__
            raise NotElementwiseError(f"expected the epilogue to return one value, but got {found}")
        scalar, samples = own.read(result)
        compare(function, inputs, [samples], on_torch=False)
        if pytorch.tensor_class() and not own.uses_numpy:
            compare(function, inputs, [samples], on_torch=True)
    return own.finish(scalar)
