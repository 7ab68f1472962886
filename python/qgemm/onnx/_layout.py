"""Nodes that only move elements."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from qgemm.errors import Error
from qgemm.ir import Scalar, loops
from qgemm.ir.types import F32, I32, I64, Array, Block, Extent, Tensor, divide
from qgemm.onnx._builder import Builder
from qgemm.onnx._node import Node, resolve_axis, translates
from qgemm.onnx._tensors import (
    Constant,
    Decoded,
    Picked,
    Shape,
    count,
    expect_shape,
    static,
)


def _move_parts(
    tensor: Decoded, codes: Tensor, block: Block, move: Callable[[Tensor], Tensor]
) -> Decoded:
    zeros, scales = (part and move(part) for part in (tensor.zeros, tensor.scales))
    return dataclasses.replace(
        tensor, shape=codes.shape, codes=codes, zeros=zeros, scales=scales, block=block
    )


def broadcast(builder: Builder, tensor: Tensor, shape: Shape) -> Tensor:
    if tensor.shape == shape:
        return tensor
    if isinstance(tensor, Constant) and all(isinstance(extent, int) for extent in shape):
        return Constant.of(tensor.type, np.broadcast_to(tensor.array, tuple(map(static, shape))))
    return builder.map(lambda x: x, tensor, shape=shape)


def transpose(builder: Builder, tensor: Tensor, order: Sequence[int]) -> Tensor:
    if list(order) == sorted(order):
        return tensor
    if isinstance(tensor, Constant):
        return Constant.of(tensor.type, tensor.array.transpose(order))
    if isinstance(tensor, Decoded):
        block = tuple(tensor.block[dim] for dim in order)
        codes = transpose(builder, tensor.codes, order)
        return _move_parts(tensor, codes, block, lambda part: transpose(builder, part, order))
    if isinstance(tensor, Picked):
        rank = tensor.indices.rank
        if list(order[:rank]) == list(range(rank)):
            inner = [0, *(dim - rank + 1 for dim in order[rank:])]
            return Picked.of(transpose(builder, tensor.source, inner), tensor.indices)
    index = [loops(tensor.rank)[order.index(dim)] for dim in range(tensor.rank)]
    shape = tuple(tensor.shape[dim] for dim in order)
    return builder.rearrange(tensor, shape, index)


def swap_last_axes(builder: Builder, tensor: Tensor) -> Tensor:
    rank = tensor.rank
    return transpose(builder, tensor, [*range(rank - 2), rank - 1, rank - 2])


def _pair_dimensions(old: Shape, new: Shape) -> list[tuple[slice, slice]]:
    """Cuts two shapes of one size into the shortest runs of dimensions with equal sizes."""
    cuts = [(0, 0)]
    for i, j in itertools.product(range(1, len(old)), range(1, len(new))):
        if i > cuts[-1][0] and j > cuts[-1][1] and count(old[:i]) == count(new[:j]):
            is_trivial = count(old[cuts[-1][0] : i]) == 1 or count(old[i:]) == 1
            cuts += [] if is_trivial else [(i, j)]
    cuts.append((len(old), len(new)))
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in itertools.pairwise(cuts)]


def _reshape_decoded(builder: Builder, tensor: Decoded, shape: Shape) -> Decoded | None:
    """None if the blocks would not be blocks in the new shape."""
    per_block = (tensor.scales or tensor.zeros or tensor.codes).shape
    block: Block = ()
    before: Shape = ()
    after: Shape = ()
    for old, new in _pair_dimensions(tensor.shape, shape):
        runs = zip(tensor.block[old], tensor.shape[old], per_block[old], strict=True)
        kept = [(size, blocks) for size, extent, blocks in runs if extent != 1]
        sizes = {size for size, _ in kept}
        if sizes <= {None}:
            block += (None,) * len(shape[new])
            before, after = before + per_block[old], after + (1,) * len(shape[new])
        elif sizes <= {None, 1}:
            block += (1,) * len(shape[new])
            before, after = before + tensor.shape[old], after + shape[new]
        elif len(kept) == 1 and count(shape[new]) in shape[new]:
            block += tuple(None if extent == 1 else kept[0][0] for extent in shape[new])
            before += per_block[old]
            after += tuple(1 if extent == 1 else kept[0][1] for extent in shape[new])
        else:
            return None

    def move(part: Tensor) -> Tensor:
        return reshape(builder, broadcast(builder, part, before), after)

    return _move_parts(tensor, reshape(builder, tensor.codes, shape), block, move)


def reshape(builder: Builder, tensor: Tensor, shape: Shape) -> Tensor:
    if tensor.shape == shape:
        return tensor
    if 0 in shape:
        return builder.empty(tensor.type, shape)
    if isinstance(tensor, Constant):
        return Constant.of(tensor.type, tensor.array.reshape(tuple(map(static, shape))))
    if (
        isinstance(tensor, Decoded)
        and shape
        and (moved := _reshape_decoded(builder, tensor, shape))
    ):
        return moved
    if isinstance(tensor, Picked) and shape[: tensor.indices.rank] == tensor.indices.shape:
        inner = (tensor.source.shape[0], *shape[tensor.indices.rank :])
        return Picked.of(reshape(builder, tensor.source, inner), tensor.indices)
    value = builder.write(tensor)
    pairs = _pair_dimensions(tensor.shape, shape) if tensor.shape and shape else []
    merged = tuple(count(shape[new]) for _, new in pairs)
    if len(merged) < tensor.rank:
        value = builder.collapse(value, merged, [list(range(o.start, o.stop)) for o, _ in pairs])
    if len(merged) < len(shape):
        value = builder.expand(value, shape, [list(range(n.start, n.stop)) for _, n in pairs])
    return value


def take(builder: Builder, tensor: Tensor, axis: int, places: range) -> Tensor:
    """The elements at `places` along `axis`."""
    if places == range(static(tensor.shape[axis])):
        return tensor
    if isinstance(tensor, Constant):
        return Constant.of(tensor.type, tensor.array.take(np.array(places, np.intp), axis))
    shape = (*tensor.shape[:axis], len(places), *tensor.shape[axis + 1 :])
    if places.step < 0 or 0 in shape:
        index = list(loops(tensor.rank))
        index[axis] = index[axis] * places.step + places.start
        return builder.rearrange(tensor, shape, index)
    return builder.slice(builder.write(tensor), {axis: places})


def _resolve_indices(builder: Builder, indices: Tensor, extent: int) -> Tensor:
    """A negative index counts from the end."""
    if isinstance(indices, Constant):
        check_indices(indices.array, extent)
        if (indices.array >= 0).all():
            return indices
    if (indices, extent) not in builder.indices:
        resolved = builder.map(lambda i: i.compare("lt", 0).select(i + extent, i), indices)
        builder.indices[indices, extent] = resolved
    return builder.indices[indices, extent]


def gather(builder: Builder, tensor: Tensor, indices: Tensor, axis: int) -> Tensor:
    extent, rank = static(tensor.shape[axis]), indices.rank
    if isinstance(indices, Constant) and count(indices.shape) == 1:
        check_indices(indices.array, extent)
        place = int(indices.array.flat[0]) % extent
        shape = (*tensor.shape[:axis], *indices.shape, *tensor.shape[axis + 1 :])
        return reshape(builder, take(builder, tensor, axis, range(place, place + 1)), shape)
    source = transpose(builder, tensor, [axis, *range(axis), *range(axis + 1, tensor.rank)])
    picked = Picked.of(source, _resolve_indices(builder, indices, extent))
    order = [*range(rank, rank + axis), *range(rank), *range(rank + axis, picked.rank)]
    return transpose(builder, picked, order)


def check_indices(indices: Array, extent: int) -> None:
    outside = indices[(indices < -extent) | (indices >= extent)]
    if outside.size:
        raise Error(f"expected indices from {-extent} to {extent - 1}, but got {outside[0]}")


def _resolve_axes(axes: Sequence[int], rank: int) -> list[int]:
    resolved = [resolve_axis(axis, rank) for axis in axes]
    if len(set(resolved)) < len(resolved):
        raise Error(f"expected different axes, but got {list(axes)}")
    return resolved


@translates("Identity")
def _identity(builder: Builder, node: Node) -> Tensor:
    return node.input(0)


@translates("Constant")
def _constant(builder: Builder, node: Node) -> Tensor:
    if "value" in node.attributes:
        return Constant.parse(node.attributes.pop("value"))
    for name in ("value_float", "value_floats", "value_int", "value_ints"):
        if name in node.attributes:
            return Constant.of(F32 if "float" in name else I64, node.attributes.pop(name))
    raise Error(f"expected dense numbers, but got {list(node.attributes)}")


@translates("Transpose")
def _transpose(builder: Builder, node: Node) -> Tensor:
    x = node.input(0)
    order = node.attribute("perm", list(reversed(range(x.rank))))
    if sorted(order) != list(range(x.rank)):
        raise Error(f"expected a permutation of {x.rank} axes, but got {order}")
    return transpose(builder, x, order)


@translates("Reshape")
def _reshape(builder: Builder, node: Node) -> Tensor:
    x, written = node.input(0), node.integers("shape", 1) or []
    copied = 0 if node.attribute("allowzero", 0) else x.rank
    shape = [x.shape[dim] if n == 0 and dim < copied else n for dim, n in enumerate(written)]
    if shape.count(-1) == 1:
        rest = divide(count(x.shape), count(tuple(n for n in shape if n != -1)))
        shape[shape.index(-1)] = -1 if rest is None else rest
    if count(tuple(shape)) != count(x.shape) or any(isinstance(n, int) and n < 0 for n in shape):
        raise Error(f"expected a shape of {static(count(x.shape))} elements, but got {written}")
    return reshape(builder, x, tuple(shape))


@translates("Flatten")
def _flatten(builder: Builder, node: Node) -> Tensor:
    x, axis = node.input(0), node.attribute("axis", 1)
    axis = axis if axis == x.rank else resolve_axis(axis, x.rank)
    return reshape(builder, x, (count(x.shape[:axis]), count(x.shape[axis:])))


@translates("Squeeze")
def _squeeze(builder: Builder, node: Node) -> Tensor:
    x, axes = node.input(0), node.integers("axes", 1)
    if axes is None:
        axes = [dim for dim, extent in enumerate(x.shape) if static(extent) == 1]
    axes = _resolve_axes(axes, x.rank)
    expected = tuple(1 if dim in axes else extent for dim, extent in enumerate(x.shape))
    expect_shape("an input", expected, x.shape)
    return reshape(builder, x, tuple(e for dim, e in enumerate(x.shape) if dim not in axes))


@translates("Unsqueeze")
def _unsqueeze(builder: Builder, node: Node) -> Tensor:
    x, axes = node.input(0), node.integers("axes", 1) or []
    shape: list[Extent] = list(x.shape)
    for axis in sorted(_resolve_axes(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return reshape(builder, x, tuple(shape))


@translates("Slice")
def _slice(builder: Builder, node: Node) -> Tensor:
    x, starts, ends = (
        node.input(0),
        node.integers("starts", 1) or [],
        node.integers("ends", 2) or [],
    )
    axes = _resolve_axes(node.integers("axes", 3) or range(len(starts)), x.rank)
    steps = node.integers("steps", 4) or [1] * len(starts)
    if 0 in steps or not len(starts) == len(ends) == len(axes) == len(steps):
        raise Error(
            "expected a start, an end and a step other than 0 for each axis, "
            f"but got {starts}, {ends} and {steps} for {axes}"
        )
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        extent = static(x.shape[axis])
        x = take(builder, x, axis, range(extent)[max(start, -extent) : end : step])
    return x


@translates("Split")
def _split(builder: Builder, node: Node) -> list[Tensor]:
    x = node.input(0)
    axis = resolve_axis(node.attribute("axis", 0), x.rank)
    extent, parts = static(x.shape[axis]), node.num_outputs
    each = -(-extent // max(node.attribute("num_outputs", parts), 1))
    sizes = node.integers("split", 1) or [each] * (parts - 1) + [extent - each * (parts - 1)]
    if len(sizes) != parts or sum(sizes) != extent or min(sizes) < 0:
        raise Error(f"expected {parts} sizes that add up to {extent}, but got {sizes}")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [take(builder, x, axis, range(start, stop)) for start, stop in bounds]


@translates("Gather")
def _gather(builder: Builder, node: Node) -> Tensor:
    x = node.input(0)
    axis = resolve_axis(node.attribute("axis", 0), x.rank)
    return gather(builder, x, node.input(1, (I32, I64)), axis)


@translates("Shape")
def _shape(builder: Builder, node: Node) -> Tensor:
    x = node.input(0)
    extents = x.shape[node.attribute("start", 0) : node.attribute("end", x.rank)]
    return Constant.of(I64, [static(extent) for extent in extents])


def concatenate(builder: Builder, node: Node, parts: Sequence[Tensor]) -> Tensor:
    first = parts[0]
    axis = resolve_axis(node.attribute("axis", 0), first.rank)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        expect_shape(
            "an input", (*before, *(part.shape[axis : axis + 1] or [1]), *after), part.shape
        )
    arrays = [part.array for part in parts if isinstance(part, Constant)]
    if len(arrays) == len(parts):
        return Constant.of(first.type, np.concatenate(arrays, axis))
    parts = [part for part in parts if static(part.shape[axis])]
    *starts, total = itertools.accumulate((static(p.shape[axis]) for p in parts), initial=0)
    shape = (*before, total, *after)
    if 0 in shape:
        return builder.empty(first.type, shape)
    # Each part repeats along the axis, so that it can be read everywhere.
    reads = []
    for part, start in zip(parts, starts, strict=True):
        index, length = list(loops(first.rank)), static(part.shape[axis])
        index[axis] = (index[axis] + -start % length) % length
        reads.append((builder.write(part), index))

    def choose(*scalars: Scalar) -> Scalar:
        place, chosen = scalars[axis].cast(I32), scalars[first.rank]
        for start, element in zip(starts[1:], scalars[first.rank + 1 :], strict=True):
            chosen = place.compare("ge", start).select(element, chosen)
        return chosen

    return builder.generic(shape, reads, choose, takes_loops=True)


@translates("Concat")
def _concat(builder: Builder, node: Node) -> Tensor:
    types = [node.input(0).type]
    return concatenate(builder, node, [node.input(i, types) for i in range(len(node.inputs))])
