"""ATen's elementwise ops on scalars. As in eager mode, each computes in f32 and rounds once."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from qgemm.ir import TYPES, Scalar, Type
from qgemm.ir.types import BOOL
from qgemm.runtime.arrays import name_type
from qgemm.torch.compiler._graph import Node, Unsupported, aten, bind_arguments, fake, prims

_TYPES = ("float32", "float16", "bfloat16", "int64", "int32", "bool")


def get_type(dtype: Any) -> Type:
    if (name := name_type(dtype)) not in _TYPES:
        raise Unsupported(f"it has elements of {name}")
    return TYPES[name]


def _math(name: str) -> Callable[[Scalar], Scalar]:
    return lambda x: x.math(name)


def _compare(relation: str) -> Callable[[Scalar, Scalar], Scalar]:
    return lambda a, b: a.compare(relation, b)


def _same(x: Scalar) -> Scalar:
    return x


def _logistic_divisor(x: Scalar) -> Scalar:
    return (-x).math("exp") + 1


_RELATIONS = {getattr(aten, name): _compare(name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_ON_NUMBERS: dict[Any, Callable[..., Scalar]] = {
    aten.add: operator.add,
    aten.sub: operator.sub,
    aten.mul: operator.mul,
    aten.neg: operator.neg,
    aten.abs: operator.abs,
    aten.relu: lambda x: x.maximum(0),
    aten.maximum: Scalar.maximum,
    aten.minimum: Scalar.minimum,
    aten.clamp_min: Scalar.maximum,
    aten.clamp_max: Scalar.minimum,
    **_RELATIONS,
}
_MATH = ("exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos", "floor", "ceil")
_ON_FLOATS: dict[Any, Callable[..., Scalar]] = {
    **{getattr(aten, name): _math(name) for name in _MATH},
    aten.div: operator.truediv,
    aten.reciprocal: lambda x: x.like(1) / x,
    aten.sigmoid: lambda x: x.like(1) / _logistic_divisor(x),
    aten.silu: lambda x: x / _logistic_divisor(x),
    aten.pow: lambda x, y: x.math("powf", y),
}
_ON_ANY: dict[Any, Callable[..., Scalar]] = {
    aten.clone: _same,
    prims.convert_element_type: _same,
    aten.where: Scalar.select,
    aten.full: _same,
}
_FORMULAS = _ON_NUMBERS | _ON_FLOATS | _ON_ANY
# PyTorch multiplies for these exponents.
_POWERS: dict[Any, Callable[[Scalar], Scalar]] = {2: lambda x: x * x, 3: lambda x: x * x * x}
_OPERANDS = ("condition", "self", "a", "other", "min", "max", "exponent", "fill_value")


def is_elementwise(node: Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _FORMULAS


class Formula:
    """What an elementwise node makes of one element of each of its `tensors`."""

    def __init__(self, node: Node):
        op, arguments = node.target.overloadpacket, bind_arguments(node)
        self._result, self._function = get_type(fake(node).dtype), _FORMULAS[op]
        if arguments.get("alpha", 1) != 1 or arguments.get("rounding_mode"):
            raise Unsupported("it has an option that the back end does not know")
        exponent = arguments.get("exponent")
        if isinstance(exponent, int | float) and exponent in _POWERS:
            self._function = _POWERS[arguments.pop("exponent")]
        self._operands = [arguments[name] for name in _OPERANDS if name in arguments]
        self.tensors = [each for each in self._operands if not isinstance(each, int | float)]
        if not all(isinstance(fake(each), torch.Tensor) for each in self.tensors):
            raise Unsupported("it reads a number that varies from call to call")

        self._common = self._result
        if op in _RELATIONS:
            values = [
                each if isinstance(each, int | float) else fake(each) for each in self._operands
            ]
            self._common = get_type(torch.result_type(*values))
        # These compute on a number as it is, where the others first give it the tensor's type.
        self._widens_numbers = op in (aten.add, aten.sub, aten.mul, aten.div)
        self._has_condition = op is aten.where
        sources = [get_type(fake(each).dtype) for each in self.tensors]
        if not self._common.is_float and (
            op in _ON_FLOATS
            or any(source.is_float for source in sources)
            or (self._common is BOOL and op in _ON_NUMBERS)
        ):
            raise Unsupported(f"the back end does not know it for {self._common.name}")

    def apply(self, like: Scalar, elements: list[Scalar]) -> Scalar:
        """`like` is any scalar of the same body."""
        if self._function is _same and elements:
            return elements[0].cast(self._result)
        rest, scalars, common = iter(elements), list[Scalar](), self._common
        for operand in self._operands:
            if isinstance(operand, int | float):
                type = TYPES["float32"] if self._widens_numbers and common.is_float else common
                scalars.append(like.body.constant(type, operand).widen())
            elif self._has_condition and not scalars:
                scalars.append(next(rest))
            else:
                scalars.append(next(rest).cast(common).widen())
        return self._function(*scalars).cast(self._result)
