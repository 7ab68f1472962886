"""Traced arrays. Each op writes its IR, and repeats itself on a sample in NumPy."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from qgemm import epilogue, ir
from qgemm.errors import Error
from qgemm.ir import F32, Builder, Dynamic, Extent, Extents, Scalar, Type
from qgemm.ir.types import divide


def multiply(extents: Sequence[Extent]) -> Extent:
    return cast(Extent, math.prod(cast(Any, extents)))


def _same(x: Any) -> Any:
    return x


def _refuse_rows(*_: Any) -> NoReturn:
    raise Error("expected an epilogue that does not depend on the number of rows")


class Rows:
    """A dynamic extent as the function sees it. All that it can do is to go back into a shape."""

    def __init__(self, extent: Dynamic):
        self.extent = extent

    __eq__ = __ne__ = __bool__ = __hash__ = _refuse_rows


class ArrayTrace(epilogue.Trace):
    """`leading` are the first extents of `x`. If they are dynamic, the IR has all rows in the first
    of them, and 1 for the others."""

    uses_torch = False

    def __init__(
        self,
        builder: Builder,
        leading: Extents,
        fast_math: bool,
        functions: Callable[[str, str], Callable[..., Any] | None],
    ):
        super().__init__(fast_math)
        self.builder, self.leading, self._functions = builder, leading, functions

    def find_function(self, name: str, library: str) -> Callable[..., Any] | None:
        self.uses_torch |= library == "torch" and bool(self._functions(name, library))
        return self._functions(name, library) or super().find_function(name, library)

    def merge(self, shape: Extents) -> Extents:
        """The shape in the IR."""
        hidden = [extent for extent in self.leading[1:] if isinstance(extent, Dynamic)]
        return tuple(1 if extent in hidden else extent for extent in shape)

    def resolve(self, shape: Extents, sizes: Sequence[int] | None = None) -> tuple[int, ...]:
        """The shape for an `x` with these leading extents, by default those of the samples."""
        sizes = [3, *[2] * len(self.leading)] if sizes is None else sizes
        known = {
            extent.symbols[0]: size
            for extent, size in zip(self.leading, sizes, strict=False)
            if isinstance(extent, Dynamic)
        }
        return tuple(
            n.factor * math.prod(known[s] for s in n.symbols) if isinstance(n, Dynamic) else n
            for n in shape
        )

    def expect_static(self, extents: Sequence[Extent], unless_plain: bool = False) -> None:
        """`unless_plain` allows a dynamic extent if the IR has it as it is."""
        is_plain = unless_plain and len(self.leading) == 1
        if not is_plain and any(isinstance(extent, Dynamic) for extent in extents):
            _refuse_rows()

    def join_rows(self, value: ir.Value) -> ir.Value:
        """A matrix whose columns are the last dimension."""
        matrix = multiply(value.shape[:-1]), value.shape[-1]
        if value.rank == 1:
            return self.builder.expand(value, matrix, [[0, 1]])
        groups = [list(range(value.rank - 1)), [value.rank - 1]]
        return value if value.rank == 2 else self.builder.collapse(value, matrix, groups)

    def split_rows(self, matrix: ir.Value, rows: Extents) -> ir.Value:
        shape, rank = self.merge((*rows, matrix.shape[1])), len(rows)
        if rank == 0:
            return self.builder.collapse(matrix, shape, [[0, 1]])
        return matrix if rank == 1 else self.builder.expand(matrix, shape, [[*range(rank)], [rank]])

    def apply(
        self,
        on_scalars: Callable[..., Scalar],
        on_arrays: Callable[..., Any],
        operands: Sequence[Any],
        types: Sequence[Type] = (F32, F32),
    ) -> "Array":
        body, arrays, elements = epilogue.Trace(bool(self.flags)), [], []
        for each in operands:
            if isinstance(each, Array) and each._trace is self:
                arrays.append(each)
                scalar = body.input(len(arrays) - 1, each.value.type)
                each = epilogue.Value(body, scalar, each._samples)
            elements.append(each)
        shape = _broadcast([each.extents for each in arrays])
        result = body.apply(on_scalars, on_arrays, elements, types)
        loops = ir.loops(len(shape))
        reads: list[ir.Read] = []
        for each in arrays:
            own = zip(loops[len(shape) - each.ndim :], each.extents, strict=True)
            reads.append((each.value, [0 if extent == 1 else loop for loop, extent in own]))
        init = self.builder.empty(result._scalar.type, self.merge(shape))
        value = self.builder.generic(init.shape, reads, body.finish(result._scalar), init=init)
        return Array(self, value, shape, result._samples)


def _broadcast(shapes: Sequence[Extents]) -> Extents:
    rank, result = max(map(len, shapes)), []
    for extents in zip(*((1,) * (rank - len(own)) + own for own in shapes), strict=True):
        if len(distinct := set(extents) - {1}) > 1:
            found = " and ".join(map(str, shapes))
            raise Error(f"expected shapes that broadcast in an epilogue, but got {found}")
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)


class Array(epilogue.Value):
    _trace: ArrayTrace

    def __init__(self, trace: ArrayTrace, value: ir.Value, extents: Extents, samples: Any):
        self._trace, self._samples = trace, samples
        self.value, self.extents = value, extents
        # Whether NumPy or PyTorch could keep it in the memory of another array.
        self._is_shared = False

    def _assign(self, other: epilogue.Value) -> "Array":
        assert isinstance(other, Array)
        if self._is_shared or other.extents != self.extents:
            raise Error(
                "expected work in place only on an array that has no views, and keeps its shape"
            )
        self.value, self._samples = other.value, other._samples
        return self

    def _view(self, value: ir.Value, extents: Extents, samples: Any) -> "Array":
        view = Array(self._trace, value, extents, samples)
        self._is_shared = view._is_shared = True
        return view

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(Rows(n) if isinstance(n, Dynamic) else n for n in self.extents)

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def T(self) -> "Array":
        return self.permute_axes(range(self.ndim)[::-1])

    def find_axis(self, axis: int) -> int:
        if not -self.ndim <= axis < self.ndim:
            raise Error(f"expected an axis of an array of rank {self.ndim}, but got {axis}")
        return axis % self.ndim

    def to_shape(self, shape: Sequence[Any]) -> "Array":
        """A reshape. One extent may be -1."""
        wanted = [n.extent if isinstance(n, Rows) else n for n in shape]
        if -1 in wanted:
            known = multiply([n for n in wanted if n != -1])
            wanted[wanted.index(-1)] = divide(multiply(self.extents), known)
        if any(n is None or n == -1 for n in wanted) or multiply(wanted) != multiply(self.extents):
            raise Error(f"expected a shape for the elements of {self.extents}, but got {shape}")
        trace, extents, value = self._trace, tuple(wanted), self.value
        # The dimensions that stay are kept apart, so that rows remain rows.
        kept = 0
        while kept < min(self.ndim, len(extents)) - 1 and extents[kept] == self.extents[kept]:
            kept += 1
        ends = extents[kept:], self.extents[kept:]
        starts_alike = ends[0][:1] == ends[1][:1]
        trace.expect_static([n for own in ends for n in own[starts_alike:]], unless_plain=True)

        def group(rank: int) -> list[list[int]]:
            return [[dim] for dim in range(kept)] + [list(range(kept, rank))]

        flat = trace.merge((*extents[:kept], multiply(trace.merge(extents[kept:]))))
        if extents != self.extents:
            if self.ndim == 0:
                value = trace.builder.expand(value, flat, [])
            elif self.ndim > len(flat):
                value = trace.builder.collapse(value, flat, group(self.ndim))
            if not extents:
                value = trace.builder.collapse(value, (), [])
            elif len(extents) > len(flat):
                value = trace.builder.expand(value, trace.merge(extents), group(len(extents)))
        return self._view(value, extents, np.reshape(self._samples, trace.resolve(extents)))

    def _read_at(self, extents: Extents, indices: Sequence[ir.Index | int]) -> ir.Value:
        shape = self._trace.merge(extents)
        return self._trace.builder.generic(shape, [(self.value, indices)], _same)

    def permute_axes(self, axes: Sequence[int]) -> "Array":
        axes = [self.find_axis(axis) for axis in axes]
        if sorted(axes) != list(range(self.ndim)):
            raise Error(f"expected a permutation of {self.ndim} axes, but got {axes}")
        moved = [self.extents[axis] for place, axis in enumerate(axes) if place != axis]
        self._trace.expect_static(moved, unless_plain=True)
        extents, loops = tuple(self.extents[axis] for axis in axes), ir.loops(self.ndim)
        value = self._read_at(extents, [loops[axes.index(dim)] for dim in range(self.ndim)])
        return self._view(value, extents, np.transpose(self._samples, axes))

    def take_range(self, axis: int, part: slice) -> "Array":
        if part == slice(None):
            return self
        self._trace.expect_static(self.extents[axis : axis + 1])
        places = range(*part.indices(cast(int, self.extents[axis])))
        if not places:
            raise Error(f"expected a slice with elements in an epilogue, but got {part}")
        extents = (*self.extents[:axis], len(places), *self.extents[axis + 1 :])
        if places.step > 0:
            value = self._trace.builder.slice(self.value, {axis: places})
        else:
            at: list[ir.Index] = list(ir.loops(self.ndim))
            at[axis] = at[axis] * places.step + places.start
            value = self._read_at(extents, at)
        return self._view(value, extents, np.take(self._samples, places, axis))

    def __getitem__(self, key: Any) -> "Array":
        keys = list(key) if isinstance(key, tuple) else [key]
        if not all(isinstance(k, int | slice | None) or k is ... for k in keys):
            raise Error("expected integers, slices, None and ... as indices in an epilogue")
        rest = self.ndim - sum(k is not None and k is not ... for k in keys)
        if rest < 0:
            raise Error(f"expected at most {self.ndim} indices, but got {len(keys)}")
        place = keys.index(...) if ... in keys else len(keys)
        keys[place : place + 1] = [slice(None)] * rest
        array, shape, axes = self, list[Extent](), iter(range(self.ndim))
        for each in keys:
            if each is None:
                shape.append(1)
                continue
            axis, is_slice = next(axes), isinstance(each, slice)
            array = array.take_range(axis, each if is_slice else slice(each, each + 1 or None))
            shape += array.extents[axis : axis + is_slice]
        return array.to_shape(shape)

    def __iter__(self) -> Any:
        self._trace.expect_static(self.extents[:1])
        return (self[number] for number in range(cast(int, self.extents[0])))

    def as_numbers(self) -> "Array":
        return self if self.value.type is F32 else self._trace.apply(_same, _same, [self])

    def reduce_axes(self, combiner: str, axes: Sequence[int]) -> "Array":
        """`combiner` is add, multiply, maximum or minimum. The axes stay, with an extent of 1."""
        source = self.as_numbers()
        self._trace.expect_static([self.extents[axis] for axis in axes], unless_plain=True)
        extents = tuple(1 if axis in axes else n for axis, n in enumerate(self.extents))
        samples = getattr(np, combiner).reduce(source._samples, tuple(axes), keepdims=True)
        if combiner == "multiply":
            value = self._trace.builder.multiply_along(source.value, axes)
            left = tuple(n for axis, n in enumerate(self.extents) if axis not in axes)
            return Array(self._trace, value, left, samples).to_shape(extents)
        block = tuple(None if axis in axes else 1 for axis in range(self.ndim))
        value = self._trace.builder.reduce(combiner, source.value, block)
        return Array(self._trace, value, extents, samples)

    def __matmul__(self, other: Any) -> "Array":
        """By a matrix, which may also be a constant of NumPy's or PyTorch's."""
        trace = self._trace
        if not isinstance(other, Array):
            trace.uses_numpy |= isinstance(other, np.ndarray)
            numbers = np.array(other.tolist(), np.float32)
            value = trace.builder.table(numbers, F32)
            other = Array(trace, value, numbers.shape, numbers.astype(float))
        if other._trace is not trace or other.ndim != 2 or self.extents[-1:] != other.extents[:1]:
            found = f"{self.extents} and {other.extents}"
            raise Error(f"expected arrays of shapes [..., K] and [K, N] for @, but got {found}")
        trace.expect_static(other.extents)
        lhs, rhs = self.as_numbers(), other.as_numbers().T
        product = trace.builder.matmul(trace.join_rows(lhs.value), rhs.value)
        value = trace.split_rows(product, self.extents[:-1])
        extents = (*self.extents[:-1], other.extents[1])
        return Array(trace, value, extents, lhs._samples @ rhs._samples.T)

    def find_greatest(self, axis: int) -> "Array":
        self._trace.expect_static(self.extents[axis : axis + 1])
        value = self._trace.builder.find_greatest(self.as_numbers().value, axis)
        extents = self.extents[:axis] + self.extents[axis + 1 :]
        return Array(self._trace, value, extents, np.argmax(self._samples, axis))


def concatenate(arrays: Sequence[Array], axis: int) -> Array:
    first, arrays = arrays[0], [each.as_numbers() for each in arrays]
    axis, trace = first.find_axis(axis), first._trace
    if len({(a.ndim, a.extents[:axis], a.extents[axis + 1 :]) for a in arrays}) > 1:
        found = [each.extents for each in arrays]
        raise Error(f"expected shapes that differ only in axis {axis}, but got {found}")
    trace.expect_static([each.extents[axis] for each in arrays])
    value = trace.builder.concat([each.value for each in arrays], axis)
    extents = (*first.extents[:axis], value.shape[axis], *first.extents[axis + 1 :])
    return Array(trace, value, extents, np.concatenate([each._samples for each in arrays], axis))
