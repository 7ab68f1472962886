"""MatMul, Gemm, MatMulInteger, QLinearMatMul, QGemm and MatMulNBits."""

import dataclasses
from typing import Any

import numpy as np

from qgemm import ir
from qgemm.errors import Error
from qgemm.ir import Groups, Index, Scalar
from qgemm.ir.types import F32, F64, I8, I32, U8, Dynamic, Tensor, Type
from qgemm.onnx._builder import Builder
from qgemm.onnx._layout import broadcast, gather, reshape, swap_last_axes, take
from qgemm.onnx._node import Node, translates
from qgemm.onnx._qlinear import read_encoding, round_to_code
from qgemm.onnx._quantization import simplify_zeros
from qgemm.onnx._tensors import (
    REALS,
    TYPES,
    Constant,
    Decoded,
    Picked,
    Shape,
    broadcast_shapes,
    count,
    expect_shape,
    static,
)

Pair = tuple[int, int]

_BYTES = (I8, U8)
_MAX_GROUPS = 1024
_EXACT_IN_F32 = 1 << 24
# Two such scales and a sum below 2^24 multiply without underflow or overflow.
_MAX_SCALE_EXPONENT = 48


def _bound_exact_codes(matrix: Tensor) -> int | None:
    """The largest `code - zero`, if each row is integers times one known power of two."""
    if (
        not isinstance(matrix, Decoded)
        or not isinstance(matrix.scales, Constant)
        or matrix.type != F32
        or matrix.codes.type.is_float
        or matrix.block[-1] is not None
    ):
        return None
    fractions, exponents = np.frexp(matrix.scales.array.astype(np.float32))
    if (np.abs(fractions) != 0.5).any() or (np.abs(exponents) > _MAX_SCALE_EXPONENT).any():
        return None
    least, greatest = matrix.codes.type.limits
    zeros = (least, greatest) if matrix.zeros else (0, 0)
    if isinstance(matrix.zeros, Constant):
        numbers = matrix.zeros.array.astype(np.int32)
        zeros = (int(numbers.min(initial=greatest)), int(numbers.max(initial=least)))
    return max(greatest - zeros[0], zeros[1] - least)


def _is_exact_in_any_order(lhs: Tensor, rhs: Tensor) -> bool:
    left, right = _bound_exact_codes(lhs), _bound_exact_codes(rhs)
    return bool(left and right and static(lhs.shape[-1]) * left * right < _EXACT_IN_F32)


def _multiply_matrices(
    builder: Builder, lhs: Tensor, rhs: Tensor, groups: Groups | None = None, schedule: str = ""
) -> Tensor:
    is_strict = builder.strict and lhs.type.is_float and not _is_exact_in_any_order(lhs, rhs)
    a, b = builder.write(lhs), builder.write(rhs)
    return builder.matmul(a, b, groups, strict=is_strict, schedule=schedule)


def _find_experts(builder: Builder, stack: Tensor) -> Picked | None:
    """A stack of matrices as some of `[E, N, K]`, whether it is decoded before or after that."""
    codes = stack.codes if isinstance(stack, Decoded) else stack
    if not isinstance(codes, Picked) or codes.source.rank != 3:
        return None
    rank, experts = codes.indices.rank, static(codes.source.shape[0])
    if not 1 <= experts <= _MAX_GROUPS:
        return None
    if not isinstance(stack, Decoded):
        return codes
    parts: dict[str, Any] = {}
    for name, part in (("zeros", stack.zeros), ("scales", stack.scales)):
        if isinstance(part, Picked) and part.indices is codes.indices:
            parts[name] = part.source
        elif part and count(part.shape[:rank]) == 1:
            shared = reshape(builder, part, part.shape[rank:])
            parts[name] = broadcast(builder, shared, (experts, *shared.shape))
        elif part:
            return None
    shape, block = codes.source.shape, (1, *stack.block[rank:])
    if any(part.shape[0] != experts for part in parts.values()):
        return None
    source = dataclasses.replace(stack, shape=shape, codes=codes.source, block=block, **parts)
    return Picked.of(source, codes.indices)


def _multiply_experts(builder: Builder, lhs: Tensor, rhs: Picked, rows: Shape) -> Tensor:
    """Gives each of the result's `rows` an index. Where a token has several, they share its row."""
    depth, slots = lhs.shape[-1], rows[-2] if len(rows) > 1 else 1
    indices = broadcast(builder, reshape(builder, rhs.indices, (*rhs.indices.shape, 1)), rows)
    tokens = (*rows[:-2], 1, 1)
    if count(lhs.shape[-3:-1]) != 1 or isinstance(slots, Dynamic):
        tokens, slots = rows, 1
    lhs = reshape(builder, broadcast(builder, lhs, (*tokens, depth)), (count(tokens), depth))
    at = builder.write(reshape(builder, indices, (count(tokens), slots)))
    return _multiply_matrices(builder, lhs, rhs.source, Groups(at, "indices"))


def _multiply_pairs(builder: Builder, lhs: Tensor, rhs: Tensor, pairs: int) -> Tensor:
    """Each matrix of one stack by its own of the other, as groups that are all full."""
    a, b = (reshape(builder, x, (pairs, *x.shape[-2:])) for x in (lhs, rhs))
    counts = builder.write(Constant.of(I32, np.broadcast_to(np.int32(static(a.shape[1])), pairs)))
    return _multiply_matrices(builder, a, b, Groups(counts, "masked"))


def _first_row(batch: Shape, rows: int, rank: int) -> Index | int:
    """Where the matrix starts that a result of `rank` takes from a stack of shape `batch`."""
    terms = [
        ir.loops(rank)[rank - 2 - len(batch) + dim] * (static(count(batch[dim + 1 :])) * rows)
        for dim, extent in enumerate(batch)
        if static(extent) != 1
    ]
    return sum(terms[1:], start=terms[0]) if terms else 0


def _multiply_stacks(builder: Builder, lhs: Tensor, rhs: Tensor) -> Tensor:
    """`[..., M, K]` by `[..., N, K]`. The leading dimensions broadcast."""
    batch = broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2])
    shape = (*batch, lhs.shape[-2], rhs.shape[-2])
    if 0 not in shape and (experts := _find_experts(builder, rhs)):
        return reshape(builder, _multiply_experts(builder, lhs, experts, shape[:-1]), shape)
    pairs = count(rhs.shape[:-2])
    if (
        count(lhs.shape[:-2]) == pairs == count(batch)
        and 1 < static(pairs) <= _MAX_GROUPS
        and 0 not in shape
    ):
        return reshape(builder, _multiply_pairs(builder, lhs, rhs, static(pairs)), shape)
    a, b = (reshape(builder, x, (count(x.shape[:-1]), x.shape[-1])) for x in (lhs, rhs))
    if pairs == 1:
        return reshape(builder, _multiply_matrices(builder, a, b), shape)
    # The result is some blocks of the product of all rows. This atom computes no others.
    product = _multiply_matrices(builder, a, b, schedule=ir.schedule(atom="fma"))
    index = [
        _first_row(x.shape[:-2], static(x.shape[-2]), len(shape)) + loop
        for loop, x in zip(ir.loops(len(shape))[-2:], (lhs, rhs), strict=True)
    ]
    return builder.rearrange(product, shape, index)


def _multiply(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    """As `numpy.matmul`, to f32 or int32."""
    if a.rank == 0 or b.rank == 0 or static(a.shape[-1]) != static(b.shape[max(b.rank - 2, 0)]):
        raise Error(f"expected shapes that multiply, but got {list(a.shape)} and {list(b.shape)}")
    lhs = reshape(builder, a, (1, *a.shape)) if a.rank == 1 else a
    rhs = reshape(builder, b, (1, *b.shape)) if b.rank == 1 else swap_last_axes(builder, b)
    product = _multiply_stacks(builder, lhs, rhs)
    *batch, rows, columns = product.shape
    return reshape(builder, product, (*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)))


def _expect_to_broadcast(what: str, tensor: Tensor, shape: Shape) -> None:
    expect_shape(f"{what} and a product", shape, broadcast_shapes(shape, tensor.shape))


@translates("MatMul")
def _matmul(builder: Builder, node: Node) -> Tensor:
    a = node.input(0, (*REALS, I32))
    return builder.cast(_multiply(builder, a, node.input(1, [a.type])), a.type)


@translates("Gemm")
def _gemm(builder: Builder, node: Node) -> Tensor:
    a = node.input(0, REALS)
    b, c = node.input(1, [a.type]), node.optional(2, [a.type])
    alpha, beta = node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    if b.rank != 2:
        raise Error(f"expected B of rank 2, but got {b.rank}")
    if node.attribute("transA", 0) and a.rank > 1:
        a = swap_last_axes(builder, a)
    if node.attribute("transB", 0):
        b = swap_last_axes(builder, b)
    product = _multiply(builder, a, b)
    if c:
        _expect_to_broadcast("C", c, product.shape)

    def finish(total: Scalar, bias: Scalar | None = None) -> Scalar:
        total = total if alpha == 1 else total * alpha
        if bias:
            total += bias.widen() if beta == 1 else bias.widen() * beta
        return total.cast(a.type)

    return builder.map(finish, product, *([c] if c and beta else []))


def _align(builder: Builder, what: str, part: Tensor, codes: Tensor, side: int) -> Tensor:
    """A scale or zero point of A (side 0) or B, in the rank of its codes and constant along K."""
    if count(part.shape) == 1:
        return reshape(builder, part, (1,) * codes.rank)
    depth = max(codes.rank - 1 - side, 0)
    shape = (*part.shape, 1) if part.rank == 1 and side == 0 else part.shape
    shape = (1,) * (codes.rank - len(shape)) + shape
    full = tuple(1 if dim == depth else extent for dim, extent in enumerate(codes.shape))
    if len(shape) != len(full) or any(n not in (1, m) for n, m in zip(shape, full, strict=True)):
        expect_shape(f"one number or {what}", full, part.shape)
    return reshape(builder, part, shape)


def _subtract_zeros(builder: Builder, codes: Tensor, zeros: Tensor | None, side: int) -> Tensor:
    zeros = simplify_zeros(zeros and _align(builder, "zero points", zeros, codes, side))
    block = tuple(None if n == 1 else 1 for n in (zeros.shape if zeros else (1,) * codes.rank))
    return Decoded(I32, codes.shape, codes, zeros, None, block, builder.place)


def _multiply_codes(builder: Builder, node: Node, codes: Pair, zeros: Pair) -> Tensor:
    """`codes` and `zeros` say which inputs those of A and B are."""
    operands = []
    for side in (0, 1):
        x = node.input(codes[side], _BYTES)
        operands.append(_subtract_zeros(builder, x, node.optional(zeros[side], [x.type]), side))
    return _multiply(builder, *operands)


@translates("MatMulInteger")
def _matmul_integer(builder: Builder, node: Node) -> Tensor:
    return _multiply_codes(builder, node, (0, 1), (2, 3))


@translates("QLinearMatMul")
def _qlinear_matmul(builder: Builder, node: Node) -> Tensor:
    product = _multiply_codes(builder, node, (0, 3), (2, 5))
    a, b, real = node.input(0), node.input(3), node.input(1, REALS).type
    scales = []
    for side, (codes, other) in enumerate(((a, b), (b, a))):
        scale = _align(builder, "scales", node.input(3 * side + 1, [real]), codes, side)
        # A product with a vector lacks the dimension that stands for the vector's rows.
        shape = list(scale.shape)
        if codes.rank == 1 or other.rank == 1:
            del shape[max(codes.rank - 1 - side, 0)]
        scales.append(reshape(builder, scale, tuple(shape)))
    scale, zero = node.input(6, [real]), node.input(7, _BYTES)
    for part in (scale, zero):
        expect_shape("an output scale and zero point", (1,) * part.rank, part.shape)
    wide = F64 if builder.strict else F32

    def requantize(total: Scalar, a: Scalar, b: Scalar, y: Scalar, offset: Scalar) -> Scalar:
        factor = ((a.widen() * b.widen()).cast(real).widen() / y.widen()).cast(real)
        rounded = (total.cast(wide) * factor.cast(wide)).math("roundeven").cast(F32)
        return (rounded + offset.cast(F32)).convert(zero.type, saturate=True)

    outputs = (reshape(builder, part, ()) for part in (scale, zero))
    return builder.map(requantize, product, *scales, *outputs)


@translates("com.microsoft.QGemm")
def _qgemm(builder: Builder, node: Node) -> Tensor:
    operands, scales = [], []
    for side, flag in enumerate(("transA", "transB")):
        codes = node.input(3 * side, _BYTES)
        if codes.rank != 2:
            raise Error(f"expected {flag[-1]} of rank 2, but got {codes.rank}")
        if node.attribute(flag, 0):
            codes = swap_last_axes(builder, codes)
        zeros = node.optional(3 * side + 2, [codes.type])
        operands.append(_subtract_zeros(builder, codes, zeros, side))
        scales.append(_align(builder, "scales", node.input(3 * side + 1, [F32]), codes, side))
    product, alpha = _multiply(builder, *operands), node.attribute("alpha", 1.0)
    if bias := node.optional(6, [I32]):
        _expect_to_broadcast("C", bias, product.shape)
        product = builder.map(lambda total, offset: total + offset, product, bias)
    factor = builder.map(lambda a, b: a * alpha * b, *scales)
    if node.optional(7) is None:
        return builder.map(lambda total, f: total.cast(F32) * f, product, factor)
    scale, zero = read_encoding(builder, node, 7, node.input(8, _BYTES).type)
    return builder.map(
        lambda total, f, y, offset: round_to_code(total.cast(F32) * (f / y), offset),
        *(product, factor, scale, zero),
    )


def _as_rows(builder: Builder, what: str, tensor: Tensor, rows: int, columns: int) -> Tensor:
    """MatMulNBits takes flat tensors too."""
    if count(tensor.shape) != rows * columns or (tensor.rank > 1 and tensor.shape[0] != rows):
        expect_shape(what, (rows, columns), tensor.shape)
    return reshape(builder, tensor, (rows, columns))


def _read_packed_weight(builder: Builder, node: Node, real: Type) -> Tensor:
    """The weight of MatMulNBits, `[N, K]` of f32."""
    rows, depth = node.attribute("N", -1), node.attribute("K", -1)
    bits, size = node.attribute("bits", 4), node.attribute("block_size", 0)
    if bits not in (2, 4, 8):
        raise Error(f"expected 2, 4 or 8 bits, but got {bits}")
    if size < 16 or size & (size - 1):
        raise Error(f"expected a block size that is a power of two from 16, but got {size}")
    if rows < 0 or depth < 0:
        raise Error(f"expected attributes N and K of 0 or more, but got {rows} and {depth}")
    type, blocks = TYPES[f"uint{bits}"], -(-depth // size)

    stored = _as_rows(builder, "B", node.input(1, [U8]), rows, blocks * size * bits // 8)
    codes = builder.unpack_bytes(
        take(builder, stored, 1, range(-(-depth * bits // 8))), type, depth
    )
    scales = _as_rows(builder, "scales", node.input(2, [real]), rows, blocks)
    zeros = node.optional(3, (U8, real))
    if zeros is None:
        zeros = Constant.of(type, np.broadcast_to(type.dtype.type(1 << bits - 1), (rows, blocks)))
    elif zeros.type == U8:
        stored = _as_rows(builder, "zero points", zeros, rows, -(-blocks * bits // 8))
        zeros = builder.unpack_bytes(stored, type, blocks)
    else:
        zeros = _as_rows(builder, "zero points", zeros, rows, blocks)

    if groups := node.optional(4, [I32]):
        if groups.shape != (blocks * size,):
            expect_shape("g_idx", (depth,), groups.shape)
        groups = take(builder, groups, 0, range(depth))
        in_order = np.arange(depth) // size
        if not isinstance(groups, Constant) or (groups.array != in_order).any():
            scales, zeros = (gather(builder, part, groups, 1) for part in (scales, zeros))
            size = 1
    return Decoded(F32, (rows, depth), codes, zeros, scales, (1, size), builder.place)


@translates("com.microsoft.MatMulNBits")
def _matmul_nbits(builder: Builder, node: Node) -> Tensor:
    a = node.input(0, REALS)
    # It permits narrower arithmetic, but does not ask for it.
    node.attribute("accuracy_level", 0)
    if layout := node.attribute("weight_prepacked", 0):
        raise Error(f"expected 'weight_prepacked' to be 0, but got {layout}")
    weight = _read_packed_weight(builder, node, a.type)
    expect_shape("A", (*a.shape[:-1], weight.shape[1]), a.shape)
    rows = reshape(builder, a, (count(a.shape[:-1]), a.shape[-1]))
    product = _multiply_matrices(builder, rows, weight)
    if bias := node.optional(5, [a.type]):
        expect_shape("a bias", weight.shape[:1], bias.shape)
        product = builder.map(lambda total, offset: total + offset.widen(), product, bias)
    return reshape(builder, builder.cast(product, a.type), (*a.shape[:-1], weight.shape[0]))
