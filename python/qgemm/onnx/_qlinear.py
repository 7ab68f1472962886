"""ONNX Runtime's nodes on codes. Each decodes to f32, computes and encodes."""

import functools
import operator
from collections.abc import Callable

from qgemm.errors import Error
from qgemm.ir import Scalar
from qgemm.ir.types import F32, I8, U8, Tensor, Type
from qgemm.onnx._builder import Builder
from qgemm.onnx._elementwise import leaky, sigmoid, softmax
from qgemm.onnx._layout import concatenate, reshape
from qgemm.onnx._node import Node, translates
from qgemm.onnx._tensors import Constant, expect_shape


def read_encoding(builder: Builder, node: Node, index: int, type: Type) -> list[Tensor]:
    """The scale at `index` and the zero point after it, of a whole tensor."""
    parts = node.input(index, [F32]), node.optional(index + 1, [type]) or Constant.of(type, 0)
    for part in parts:
        expect_shape("a scale and a zero point", (1,) * part.rank, part.shape)
    return [reshape(builder, part, ()) for part in parts]


def round_to_code(ratio: Scalar, zero: Scalar) -> Scalar:
    return (ratio.math("roundeven") + zero.cast(F32)).convert(zero.type, saturate=True)


def _decode(builder: Builder, node: Node, index: int, type: Type) -> Tensor:
    return builder.map(
        lambda code, scale, zero: (code.cast(F32) - zero.cast(F32)) * scale,
        node.input(index, [type]),
        *read_encoding(builder, node, index + 1, type),
    )


def _encode(builder: Builder, node: Node, index: int, type: Type, real: Tensor) -> Tensor:
    parts = read_encoding(builder, node, index, type)
    return builder.map(lambda x, scale, zero: round_to_code(x / scale, zero), real, *parts)


def _define(name: str, function: Callable[..., Scalar], arity: int, **defaults: float) -> None:
    @translates(f"com.microsoft.QLinear{name}")
    def translate(builder: Builder, node: Node) -> Tensor:
        type = node.input(0, (I8, U8)).type
        attributes = {key: node.attribute(key, value) for key, value in defaults.items()}
        inputs = [_decode(builder, node, 3 * number, type) for number in range(arity)]
        real = builder.map(functools.partial(function, **attributes), *inputs)
        return _encode(builder, node, 3 * arity, type, real)


_define("Add", operator.add, 2)
_define("Mul", operator.mul, 2)
_define("Sigmoid", sigmoid, 1)
_define("LeakyRelu", leaky, 1, alpha=0.01)


@translates("com.microsoft.QLinearSoftmax")
def _softmax(builder: Builder, node: Node) -> Tensor:
    type = node.input(0, (I8, U8)).type
    node.attributes.setdefault("axis", -1)
    real = softmax(builder, node, _decode(builder, node, 0, type), node.attribute("opset", 13))
    return _encode(builder, node, 3, type, real)


@translates("com.microsoft.QLinearConcat")
def _concat(builder: Builder, node: Node) -> Tensor:
    type = node.input(2, (I8, U8)).type
    if len(node.inputs) % 3 != 2:
        raise Error(f"expected 2 inputs and 3 for each tensor, but got {len(node.inputs)}")
    parts = [_decode(builder, node, index, type) for index in range(2, len(node.inputs), 3)]
    return _encode(builder, node, 0, type, concatenate(builder, node, parts))
