"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

import numpy as np

from qgemm.errors import Error
from qgemm.ir import Quantization, Recipe, Scalar
from qgemm.ir.types import E2M1, E8M0, F32, I32, U8, Block, Tensor, Type
from qgemm.onnx._builder import Builder
from qgemm.onnx._layout import reshape
from qgemm.onnx._node import Node, resolve_axis, translates
from qgemm.onnx._tensors import (
    REALS,
    TYPES,
    Constant,
    Decoded,
    Shape,
    count,
    expect_shape,
    find_type,
    name_of,
    static,
)

_CODES = tuple(
    type
    for type in TYPES.values()
    if 2 <= type.bits <= (8 if type.is_float else 16) and type != E8M0
)
_RECIPE = Recipe("onnx")


def simplify_zeros(zeros: Tensor | None) -> Tensor | None:
    """Lets the compiler see when constant zero points are all the same, or all 0."""
    if not isinstance(zeros, Constant) or 0 in zeros.shape:
        return zeros
    first = zeros.array.flat[0]
    if (zeros.array != first).any():
        return zeros
    return Constant.of(zeros.type, np.broadcast_to(first, zeros.array.shape)) if first else None


def _type_attribute(node: Node, name: str, default: Type, allowed: tuple[Type, ...]) -> Type:
    code = node.attribute(name, 0)
    type = find_type(code) if code else default
    if type not in allowed:
        expected = " or ".join(name_of(each) for each in allowed)
        raise Error(f"expected '{name}' to be {expected}, but got {name_of(type)}")
    return type


def _read_blocks(
    builder: Builder, node: Node, shape: Shape, scales: Tensor, zeros: Tensor | None
) -> tuple[Block, Tensor, Tensor | None]:
    """The block of a tensor of `shape`, and its scales and zero points in that rank."""
    axis, size = node.attribute("axis", 1), node.attribute("block_size", 0)
    if size < 0:
        raise Error(f"expected a block size of 0 or more, but got {size}")
    if count(scales.shape) == 1:
        block: Block = (None,) * len(shape)
        blocks: Shape = (1,) * len(shape)
    else:
        axis = resolve_axis(axis, len(shape))
        if size:
            along = -(-static(shape[axis]) // size)
            block = tuple(size if dim == axis else 1 for dim in range(len(shape)))
            block = tuple(None if along == 1 and dim == axis else n for dim, n in enumerate(block))
            blocks = (*shape[:axis], along, *shape[axis + 1 :])
        else:
            block = tuple(1 if dim == axis else None for dim in range(len(shape)))
            blocks = tuple(extent if dim == axis else 1 for dim, extent in enumerate(shape))
        expect_shape("scales", blocks if size else (shape[axis],), scales.shape)
    if zeros and not count(zeros.shape) == count(scales.shape) == 1:
        expect_shape("zero points", scales.shape, zeros.shape)
    return block, reshape(builder, scales, blocks), zeros and reshape(builder, zeros, blocks)


def _with_rank(builder: Builder, tensor: Tensor) -> Tensor:
    """Blocks need a dimension."""
    return reshape(builder, tensor, tensor.shape or (1,))


@translates("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize(builder: Builder, node: Node) -> Tensor:
    x, scales = node.input(0, (*_CODES, I32)), node.input(1, (*REALS, E8M0))
    type = _type_attribute(node, "output_dtype", scales.type, REALS)
    codes = _with_rank(builder, x)
    block, scales, zeros = _read_blocks(
        builder, node, codes.shape, scales, node.optional(2, [x.type])
    )
    zeros = simplify_zeros(zeros)
    if x.type.is_float:
        if isinstance(zeros, Constant) and 0 not in zeros.shape:
            raise Error(f"expected zero points of 0 for {name_of(x.type)}, but got others")
        zeros = None
    if x.type != I32:
        decoded = Decoded(type, codes.shape, codes, zeros, scales, block, builder.place)
        return reshape(builder, decoded, x.shape)

    def decode(code: Scalar, scale: Scalar, zero: Scalar | None = None) -> Scalar:
        return ((code - zero if zero else code).cast(F32) * scale.cast(F32)).cast(type)

    parts = [builder.repeat_blocks(part, block, codes.shape) for part in (scales, zeros) if part]
    return reshape(builder, builder.map(decode, codes, *parts), x.shape)


@translates("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(builder: Builder, node: Node) -> Tensor:
    x, scales = node.input(0, (*REALS, I32)), node.input(1, (*REALS, E8M0, I32))
    zeros = node.optional(2, _CODES)
    type = _type_attribute(
        node, "output_dtype", zeros.type if zeros else U8, (zeros.type,) if zeros else _CODES
    )
    precision = _type_attribute(
        node, "precision", scales.type if scales.type in REALS else F32, REALS
    )
    saturate = bool(node.attribute("saturate", 1))
    source = builder.cast(_with_rank(builder, x), precision)
    block, scales, zeros = _read_blocks(builder, node, source.shape, scales, zeros)
    scales = builder.cast(scales, precision)
    if type != E2M1:
        zeros = None if type.is_float else simplify_zeros(zeros)

    # A format has neither zero points for floats nor codes that overflow.
    if type.is_float and (zeros or not saturate):

        def encode(number: Scalar, scale: Scalar, zero: Scalar | None = None) -> Scalar:
            ratio = (number.widen() / scale.widen()).cast(precision)
            if zero:
                ratio = (ratio.widen() + zero.widen()).cast(precision)
            return ratio.cast(type, saturate)

        parts = [builder.repeat_blocks(p, block, source.shape) for p in (scales, zeros) if p]
        return reshape(builder, builder.map(encode, source, *parts), x.shape)

    given = {"scales": scales} | ({"zero_points": builder.write(zeros)} if zeros else {})
    format = Quantization(type, block, precision, type if zeros else None)
    return reshape(builder, builder.quantize(source, format, _RECIPE, given)["codes"], x.shape)


@translates("DynamicQuantizeLinear")
def _dynamic_quantize(builder: Builder, node: Node) -> list[Tensor]:
    x = node.input(0, [F32])
    source = builder.write(_with_rank(builder, x))
    format = Quantization(U8, (None,) * source.rank, F32, U8)
    codes, scale, zero = builder.quantize(source, format, _RECIPE, {}).values()
    return [reshape(builder, *each) for each in ((codes, x.shape), (scale, ()), (zero, ()))]
