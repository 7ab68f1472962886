"""The nodes of epilogues: elementwise ones, casts and reductions."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from qgemm.errors import Error
from qgemm.ir import Scalar
from qgemm.ir.types import BOOL, F32, Tensor, Type
from qgemm.onnx._builder import Builder
from qgemm.onnx._layout import reshape
from qgemm.onnx._node import Node, resolve_axis, translates
from qgemm.onnx._tensors import REALS, Constant, count, find_type, name_of, static

_E8M0_ROUNDINGS = {"up": "up", "down": "down", "nearest": "nearest_even"}


def _apply(builder: Builder, function: Callable[..., Scalar], inputs: list[Tensor]) -> Tensor:
    """Computes narrow floats in f32, and rounds the result once."""
    type = inputs[0].type
    for other in inputs:
        if other.type != type:
            raise Error(
                f"expected inputs of one type, but got {name_of(type)} and {name_of(other.type)}"
            )

    def compute(*scalars: Scalar) -> Scalar:
        result = function(*(scalar.widen() for scalar in scalars))
        return result if result.type == BOOL else result.cast(type)

    return builder.map(compute, *inputs)


def _define(type: str, function: Callable[..., Scalar], arity: int = 1, **defaults: Any) -> None:
    """`function` takes the inputs, and then the attributes by name."""

    @translates(type)
    def translate(builder: Builder, node: Node) -> Tensor:
        attributes = {name: node.attribute(name, value) for name, value in defaults.items()}
        inputs = [node.input(index) for index in range(arity or len(node.inputs))]
        return _apply(builder, functools.partial(function, **attributes), inputs)


def sigmoid(x: Scalar) -> Scalar:
    return x.like(1) / ((-x).math("exp") + 1)


def _gelu(x: Scalar, approximate: str = "none") -> Scalar:
    if approximate == "none":
        return x * 0.5 * ((x * math.sqrt(0.5)).math("erf") + 1)
    if approximate == "tanh":
        return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).math("tanh") + 1)
    raise Error(f"expected 'approximate' to be none or tanh, but got {approximate}")


def leaky(x: Scalar, alpha: Scalar | float) -> Scalar:
    return x.compare("lt", 0).select(x * alpha, x)


def _fold(function: Callable[[Scalar, Scalar], Scalar]) -> Callable[..., Scalar]:
    return lambda *scalars: functools.reduce(function, scalars)


for _type in ("Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Sin", "Sqrt", "Tanh"):
    _define(_type, functools.partial(Scalar.math, function=_type.lower()))
for _type, _relation in {
    "Equal": "eq",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
}.items():
    _define(_type, lambda a, b, relation=_relation: a.compare(relation, b), 2)
_define("And", operator.and_, 2)
_define("Or", operator.or_, 2)
_define("Xor", operator.xor, 2)
_define("Not", lambda x: x.compare("eq", 0))
_define("Add", operator.add, 2)
_define("Sub", operator.sub, 2)
_define("Mul", operator.mul, 2)
_define("Div", operator.truediv, 2)
_define("Max", _fold(Scalar.maximum), 0)
_define("Min", _fold(Scalar.minimum), 0)
_define("Sum", _fold(operator.add), 0)
_define("Neg", operator.neg)
_define("Abs", operator.abs)
_define("Round", lambda x: x.math("roundeven"))
_define("Reciprocal", lambda x: x.like(1) / x)
_define("Relu", lambda x: x.maximum(0))
_define("LeakyRelu", leaky, alpha=0.01)
_define("PRelu", leaky, 2)
_define("Elu", lambda x, alpha: x.compare("lt", 0).select(x.math("expm1") * alpha, x), alpha=1.0)
_define("Sigmoid", sigmoid)
_define("HardSigmoid", lambda x, alpha, beta: (x * alpha + beta).clip(0, 1), alpha=0.2, beta=0.5)
_define("HardSwish", lambda x: x * (x / 6 + 0.5).clip(0, 1))
_define("Softplus", lambda x: x.maximum(0) + (-x.math("absf")).math("exp").math("log1p"))
_define("Swish", lambda x, alpha: x * sigmoid(x * alpha), alpha=1.0)
_define("com.microsoft.QuickGelu", lambda x, alpha: x * sigmoid(x * alpha), alpha=1.702)
_define("Gelu", _gelu, approximate="none")
_define("com.microsoft.Gelu", _gelu)


@translates("Pow")
def _pow(builder: Builder, node: Node) -> Tensor:
    base = node.input(0, REALS)
    return builder.map(
        lambda x, y: x.widen().math("powf", y.cast(F32)).cast(base.type), base, node.input(1)
    )


@translates("Where")
def _where(builder: Builder, node: Node) -> Tensor:
    return builder.map(Scalar.select, *node.all_inputs())


@translates("Clip")
def _clip(builder: Builder, node: Node) -> Tensor:
    x = node.input(0)
    for index, name, function in ((1, "min", Scalar.maximum), (2, "max", Scalar.minimum)):
        limit = node.optional(index)
        if name in node.attributes:
            limit = Constant.of(x.type, node.attribute(name, 0.0))
        if limit:
            x = _apply(builder, function, [x, limit])
    return x


def _cast_to(builder: Builder, node: Node, type: Type) -> Tensor:
    x, saturate = node.input(0), bool(node.attribute("saturate", 1))
    mode = node.attribute("round_mode", "up")
    if mode not in _E8M0_ROUNDINGS:
        raise Error(f"expected 'round_mode' to be up, down or nearest, but got {mode}")
    if x.type == type:
        return x
    return builder.map(lambda number: number.cast(type, saturate, _E8M0_ROUNDINGS[mode]), x)


@translates("Cast")
def _cast(builder: Builder, node: Node) -> Tensor:
    return _cast_to(builder, node, find_type(node.attribute("to", 0)))


@translates("CastLike")
def _cast_like(builder: Builder, node: Node) -> Tensor:
    return _cast_to(builder, node, node.input(1).type)


def _reduce(combiner: str, builder: Builder, node: Node) -> Tensor:
    x, axes = node.input(0, REALS), node.integers("axes", 1)
    keeps_dims, may_skip = node.attribute("keepdims", 1), node.attribute("noop_with_empty_axes", 0)
    reduced = {resolve_axis(axis, x.rank) for axis in axes or range(0 if may_skip else x.rank)}
    if not reduced:
        return x
    block = tuple(None if dim in reduced else 1 for dim in range(x.rank))
    result = builder.reduce("add" if combiner == "mean" else combiner, builder.cast(x, F32), block)
    if combiner == "mean":
        terms = static(count(tuple(x.shape[dim] for dim in reduced)))
        result = builder.map(lambda total: total / terms, result)
    result = builder.cast(result, x.type)
    if keeps_dims:
        return result
    return reshape(builder, result, tuple(e for d, e in enumerate(x.shape) if d not in reduced))


for _type, _combiner in {"Max": "maximum", "Mean": "mean", "Min": "minimum", "Sum": "add"}.items():
    translates(f"Reduce{_type}")(functools.partial(_reduce, _combiner))


def softmax(builder: Builder, node: Node, x: Tensor, opset: int) -> Tensor:
    """In f32. Before opset 13, it spans all dimensions from the axis on."""
    axis = resolve_axis(node.attribute("axis", -1 if opset >= 13 else 1), x.rank)
    last = axis if opset >= 13 else x.rank
    block = tuple(None if axis <= dim <= last else 1 for dim in range(x.rank))
    wide = builder.cast(x, F32)
    top = builder.reduce("maximum", wide, block)
    powers = builder.map(lambda each, most: (each - most).math("exp"), wide, top)
    return builder.map(operator.truediv, powers, builder.reduce("add", powers, block))


@translates("Softmax")
def _softmax(builder: Builder, node: Node) -> Tensor:
    x = node.input(0, REALS)
    return builder.cast(softmax(builder, node, x, builder.opset), x.type)
