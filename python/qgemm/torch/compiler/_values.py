"""The tensors of a graph as a program holds them, with all rows in the first dimension.

Whatever the order of a tensor's dimensions, some of them count the rows of the product, such as
batch and sequence. The others are static, and are its columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from qgemm import ir
from qgemm.ir import Builder, Value
from qgemm.torch.compiler._graph import (
    Size,
    Unsupported,
    are_equal,
    expect_static,
    is_unit,
    multiply,
)


@dataclass(frozen=True, eq=False)
class Layout:
    """`rows` are the dimensions of `shape` that count the rows, the slowest first. None of them
    has the extent 1."""

    shape: tuple[Size, ...]
    rows: tuple[int, ...]

    @staticmethod
    def find(shape: tuple[Size, ...], count: Size) -> "Layout | None":
        """The layout whose first dimensions count so many rows."""
        for rank in range(len(shape) + 1):
            if are_equal(multiply(shape[:rank]), count):
                return Layout(shape, tuple(d for d in range(rank) if not is_unit(shape[d])))
        return None

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(d for d, n in enumerate(self.shape) if d not in self.rows and not is_unit(n))

    def measure(self, dims: Sequence[int]) -> tuple[int, ...]:
        return expect_static(self.shape[dim] for dim in dims)


@dataclass(frozen=True, eq=False)
class Held:
    """After the rows, `value` has the dimensions `dims` of the tensor. None stands for one of
    extent 1."""

    value: Value
    layout: Layout
    dims: tuple[int | None, ...]

    def find_axis(self, dim: int) -> int:
        if dim not in self.dims:
            raise Unsupported("it works across rows")
        return 1 + self.dims.index(dim)

    def permute(self, order: Sequence[int]) -> "Held":
        order = [dim % len(order) for dim in order]
        shape = tuple(self.layout.shape[dim] for dim in order)
        layout = Layout(shape, tuple(map(order.index, self.layout.rows)))
        return Held(
            self.value, layout, tuple(d if d is None else order.index(d) for d in self.dims)
        )

    def resize(self, value: Value, shape: tuple[Size, ...]) -> "Held":
        """For an op that keeps the dimensions, but changes some extents."""
        dims = tuple(None if dim is None or is_unit(shape[dim]) else dim for dim in self.dims)
        return Held(value, replace(self.layout, shape=shape), dims)

    def reshape(self, builder: Builder, shape: tuple[Size, ...]) -> "Held":
        old = self.layout
        before, after = ([d for d, n in enumerate(s) if not is_unit(n)] for s in (old.shape, shape))
        if len(before) == len(after) and all(
            are_equal(old.shape[a], shape[b]) for a, b in zip(before, after, strict=True)
        ):
            moved = dict(zip(before, after, strict=True))
            dims = tuple(dim if dim is None else moved[dim] for dim in self.dims)
            return Held(self.value, Layout(shape, tuple(moved[dim] for dim in old.rows)), dims)
        layout = Layout.find(shape, multiply(old.shape[dim] for dim in old.rows))
        if not are_equal(multiply(shape), multiply(old.shape)):
            raise Unsupported("it repeats elements")
        if layout is None or list(old.rows) != before[: len(old.rows)]:
            raise Unsupported("it mixes rows and columns")
        return from_matrix(builder, self.to_matrix(builder), layout)

    def arrange(self, builder: Builder, dims: tuple[int | None, ...]) -> Value:
        """The value with these dimensions instead."""
        if dims == self.dims:
            return self.value
        extents = [1 if dim is None else self.layout.shape[dim] for dim in dims]
        loops = ir.loops(1 + len(dims))
        at = [0 if dim is None else loops[1 + dims.index(dim)] for dim in self.dims]
        shape = self.value.shape[0], *extents
        return builder.generic(shape, [(self.value, [loops[0], *at])], lambda x: x)

    def to_matrix(self, builder: Builder) -> Value:
        value, columns = self.value, self.layout.columns
        if tuple(dim for dim in self.dims if dim is not None) != columns:
            value = self.arrange(builder, columns)
        if value.rank == 2:
            return value
        shape = value.shape[0], cast(int, multiply(value.shape[1:]))
        return builder.collapse(value, shape, [[0], list(range(1, value.rank))])


def from_matrix(builder: Builder, matrix: Value, layout: Layout) -> Held:
    columns = layout.columns
    if len(columns) > 1:
        shape = matrix.shape[0], *layout.measure(columns)
        matrix = builder.expand(matrix, shape, [[0], list(range(1, len(shape)))])
    return Held(matrix, layout, columns or (None,))
