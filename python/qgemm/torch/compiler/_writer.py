"""Translates nodes of a graph into one program, in their order."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from qgemm import ir
from qgemm.ir import F32, Builder, Dynamic, Extent, Scalar, Value
from qgemm.ir.types import I64, ROWS
from qgemm.torch.compiler._elementwise import Formula, get_type, is_elementwise
from qgemm.torch.compiler._graph import (
    RESHAPES,
    SLICES,
    SPLITS,
    Node,
    Size,
    Unsupported,
    are_equal,
    aten,
    bind_arguments,
    expect_static,
    fake,
    find_write_back,
    get_op,
    get_shape,
    have_same_sizes,
    is_dense_input,
    is_tensor,
    is_unit,
    is_view,
    list_inputs,
    multiply,
    narrows,
    prims,
    shows_strides,
)
from qgemm.torch.compiler._products import Product, Weight, write_matmuls
from qgemm.torch.compiler._values import Held, Layout, from_matrix

REDUCTIONS = {
    aten.sum.dim_IntList: "add",
    aten.mean.dim: "add",
    aten.var_mean.correction: "add",
    aten.amax.default: "maximum",
    aten.amin.default: "minimum",
    aten.argmax.default: "",
}
UPDATE = aten.index_put.default
# How many cheap ops on a graph's inputs a region repeats, so that they need no launch.
_REPEATED_OPS = 4
_MOST_PROLOGUE_ROWS = 16

# For each dimension of an operand, that of the result along which it runs.
Places = Sequence[int]
# An operand's element, from the numbers of the loops and the elements of all reads.
Element = Callable[[Sequence[Scalar], Sequence[Scalar]], Scalar]


@dataclass(frozen=True)
class Argument:
    """`nodes` one after the other, in `shape`, where -1 stands for the rows. With a `layout`, the
    node's dimensions have `places` in it, and are repeated for all of its rows."""

    nodes: tuple[Node, ...]
    shape: tuple[int, ...]
    layout: Layout | None = None
    places: tuple[int, ...] = ()
    # Whether only kernels before this graph write it.
    is_settled: bool = False


def _align(node: Node, places: Places) -> Places:
    """As broadcasting does."""
    return places[len(places) - fake(node).ndim :]


def _wrap(index: Scalar, length: int) -> Scalar:
    """A negative index counts from the end."""
    return index.compare("lt", 0).select(index + length, index)


def _is_cheap(node: Node, budget: int = _REPEATED_OPS) -> bool:
    """Whether a few elementwise ops make it of the graph's inputs, as they do `1 + weight`."""
    if node.op == "placeholder" or node.target is prims.iota.default:
        return True
    try:
        tensors = Formula(node).tensors if budget and is_elementwise(node) else None
    except Unsupported:
        return False
    return tensors is not None and all(_is_cheap(each, budget - 1) for each in tensors)


def _widens(node: Node) -> bool:
    """Reading its source instead takes fewer bytes, and no launch."""
    return (
        node.target is prims.convert_element_type.default
        and fake(node.args[0]).dtype in (torch.bfloat16, torch.float16)
        and fake(node).dtype == torch.float32
    )


class Writer:
    """`rows` is their extent in the program, and `count` their number in the graph. With
    `settles`, it declares that no running kernel writes the graph's inputs."""

    def __init__(self, products: Sequence[Product], rows: Extent, settles: bool = False):
        self._builder, self._rows, self._settles = Builder(), rows, settles
        self._products = {product.node: product for product in products}
        self._count = multiply(get_shape(products[0].x)[:-1])
        self._device = fake(products[0].x).device
        self._sums: dict[Weight, Value] = {}
        self._known: dict[Any, Value] = {}
        self.held: dict[Node, Held] = {}
        self.updates: dict[Node, Value] = {}
        self.arguments: list[Argument] = []

    def add(self, node: Node) -> None:
        """Any input that was not added becomes an argument."""
        op, self._builder.place = get_op(node), str(len(self.held) + len(self.updates))
        if not is_tensor(node) or fake(node).device != self._device:
            raise Unsupported("it is no tensor on the product's device")
        if node not in self._products and shows_strides(node):
            raise Unsupported("its strides matter")
        if op is UPDATE:
            self.updates[node] = self._update(node)
        elif node in self._products:
            self.held[node] = self._multiply(self._products[node])
        elif is_elementwise(node):
            self.held[node] = self._compute(node)
        elif op in REDUCTIONS:
            self.held[node] = self._reduce(node)
        elif is_view(node):
            self.held[node] = self._view(node, self._hold(list_inputs(node)[0]))
        elif op is aten.cat.default:
            self.held[node] = self._concatenate(node)
        else:
            raise Unsupported("the back end has no translation for it")

    def finish(self, results: Sequence[Node], **attributes: int | str) -> str:
        values = [self.updates.get(n) or self.held[n].to_matrix(self._builder) for n in results]
        # Profiles show the name.
        rows = sum(weight.rows for weight in self._sums)
        first = next(iter(self._products.values()))
        # A prologue that only makes a number for each row is short with any rows that it takes.
        if first.x not in self.held and any(extra in self.held for extra in first.extras):
            attributes["prologue_rows"] = _MOST_PROLOGUE_ROWS
        depth = get_shape(first.x)[-1]
        return self._builder.finish(f"region_{rows}x{depth}", values, **attributes)

    # Arguments.

    def _take(self, argument: Argument, tensor: ir.Tensor) -> Value:
        layout = argument.layout
        key = argument.nodes, argument.shape, argument.places, layout and repr(layout)
        if key not in self._known:
            for node in argument.nodes:
                if node in self.held or node in self.updates:
                    raise Unsupported("it needs a value of the same launch in memory")
                if fake(node).device != self._device and fake(node).ndim:
                    raise Unsupported("it reads a tensor on another device")
            is_settled = self._settles and argument.is_settled
            self.arguments.append(argument)
            self._known[key] = self._builder.argument(tensor.type, tensor.shape, settled=is_settled)
        return self._known[key]

    def _take_whole(
        self, nodes: Sequence[Node], tensor: ir.Tensor, is_written: bool = False
    ) -> Value:
        shape = tuple(n if isinstance(n, int) else -1 for n in tensor.shape)
        is_input = all(is_dense_input(n) and fake(n).device == self._device for n in nodes)
        return self._take(
            Argument(tuple(nodes), shape, is_settled=is_input and not is_written), tensor
        )

    def _find_layout(self, node: Node) -> Layout:
        if (layout := Layout.find(get_shape(node), self._count)) is None:
            raise Unsupported("it does not have the rows of the product")
        return layout

    def _hold(self, node: Node) -> Held:
        if node in self.held:
            return self.held[node]
        layout = self._find_layout(node)
        tensor = ir.Tensor(
            get_type(fake(node).dtype), (self._rows, math.prod(layout.measure(layout.columns)))
        )
        return from_matrix(self._builder, self._take_whole([node], tensor), layout)

    # Element by element.

    def _read(self, node: Node, places: Places, result: Layout) -> ir.Read:
        """Where a result, whose loops are its rows and then its columns, reads `node`."""
        shape, columns = get_shape(node), result.columns
        loops = ir.loops(1 + max(len(columns), 1))
        varying = [dim for dim, size in enumerate(shape) if not is_unit(size)]

        def find_loop(dim: int | None) -> ir.Index | int:
            return 0 if dim is None else loops[1 + columns.index(places[dim])]

        held = self.held.get(node) or self._look_up(node)
        if held and tuple(places[dim] for dim in held.layout.rows) == result.rows:
            return held.value, [loops[0], *map(find_loop, held.dims)]
        if node in self.held:
            raise Unsupported("it combines values of different rows")
        own = [dim for dim in varying if places[dim] not in result.rows]
        extents, type = expect_static(shape[dim] for dim in own), get_type(fake(node).dtype)
        if own == varying:
            return self._take_whole([node], ir.Tensor(type, extents)), [*map(find_loop, own)]
        rows = Layout(
            tuple(n if d in result.rows else 1 for d, n in enumerate(result.shape)), result.rows
        )
        argument = Argument((node,), (-1, *extents), rows, tuple(places))
        value = self._take(argument, ir.Tensor(type, (self._rows, *extents)))
        return value, [loops[0], *map(find_loop, own)]

    @staticmethod
    def _count_along(dim: int, result: Layout) -> Element:
        """An element's number in one dimension."""
        if dim in result.columns:
            return lambda loops, _: loops[1 + result.columns.index(dim)].cast(I64)
        if dim not in result.rows:
            return lambda loops, _: loops[0].body.constant(I64, 0)
        place = result.rows.index(dim)
        period = math.prod(result.measure(result.rows[place + 1 :]))
        extent = result.measure([dim])[0] if place else None

        def count(loops: Sequence[Scalar], _: Sequence[Scalar]) -> Scalar:
            number = loops[0] / period if period > 1 else loops[0]
            return (number % extent if extent else number).cast(I64)

        return count

    def _plan(self, node: Node, places: Places, result: Layout, reads: list[ir.Read]) -> Element:
        if node not in self.held and _widens(node):
            return self._plan_formula(node, places, result, reads)
        if node not in self.held and node.op != "placeholder" and _is_cheap(node):
            if node.target is not prims.iota.default:
                return self._plan_formula(node, places, result, reads)
            start, step = node.kwargs["start"], node.kwargs["step"]
            is_countable = all(type(result.shape[dim]) is int for dim in result.rows[1:])
            if type(start) is type(step) is int and is_countable:
                type_ = get_type(fake(node).dtype)
                dim = -1 if is_unit(get_shape(node)[0]) else places[0]
                count = self._count_along(dim, result)
                return lambda *given: (count(*given) * step + start).cast(type_)
        reads.append(self._read(node, places, result))
        place = len(reads) - 1
        return lambda _, elements: elements[place]

    def _plan_formula(
        self, node: Node, places: Places, result: Layout, reads: list[ir.Read]
    ) -> Element:
        formula = Formula(node)
        plans = [self._plan(n, _align(n, places), result, reads) for n in formula.tensors]
        return lambda loops, read: formula.apply(loops[0], [plan(loops, read) for plan in plans])

    def _generate(self, layout: Layout, reads: list[ir.Read], element: Element) -> Held:
        shape = self._rows, *(layout.measure(layout.columns) or [1])

        if self._rows is ROWS and not any(-1 in each.shape[:1] for each in self.arguments):
            raise Unsupported("no argument has its number of rows")

        def compute(*scalars: Scalar) -> Scalar:
            return element(scalars[: len(shape)], scalars[len(shape) :])

        value = self._builder.generic(shape, reads, compute, takes_loops=True)
        return Held(value, layout, layout.columns or (None,))

    def _compute(self, node: Node) -> Held:
        shape, reads = get_shape(node), list[ir.Read]()
        places = range(len(shape))
        if first := next((n for n in node.all_input_nodes if n in self.held), None):
            own = _align(first, places)
            layout = Layout(shape, tuple(own[dim] for dim in self.held[first].layout.rows))
        else:
            layout = self._find_layout(node)
        return self._generate(layout, reads, self._plan_formula(node, places, layout, reads))

    def _map(self, value: Value, formula: Callable[[Scalar], Scalar]) -> Value:
        return self._builder.generic(value.shape, [(value, ir.loops(value.rank))], formula)

    # Products.

    def _multiply(self, product: Product) -> Held:
        builder, x = self._builder, self._hold(product.x)
        last = len(x.layout.shape) - 1
        if x.layout.columns != (last,):
            raise Unsupported("its input has other rows")
        if not self._sums:
            products = list(self._products.values())
            self._sums = write_matmuls(builder, self._take_whole, x.to_matrix(builder), products)
        sums = [self._sums[weight] for weight in product.weights]
        layout, y = Layout(get_shape(product.node), x.layout.rows), sums[0]
        reads: list[ir.Read] = [(each, ir.loops(2)) for each in sums]
        for extra in product.extras:
            value, at = self._read(extra, _align(extra, range(last + 1)), layout)
            reads.append((builder.to_type(value, F32), at))
        if product.epilogue or product.extras:
            y = builder.generic(y.shape, reads, product.epilogue or (lambda a, b: a + b))
        return from_matrix(builder, builder.to_type(y, get_type(fake(product.node).dtype)), layout)

    # Moves.

    def _look_up(self, node: Node) -> Held | None:
        """Rows of an input at each row's own place, such as RoPE's angles, or a view of those."""
        if is_view(node):
            source = self._look_up(list_inputs(node)[0])
            with contextlib.suppress(Unsupported):
                return source and self._view(node, source)
        if node.target is not aten.index.Tensor or len(node.args[1]) != 1:
            return None
        (table, (index,)), builder = node.args, self._builder
        table, shape = table.args[0] if narrows(table) else table, get_shape(table)
        if (
            not is_dense_input(table)
            or [type(size) for size in shape] != [int, int]
            or fake(index).dtype not in (torch.int32, torch.int64)
            or not are_equal(multiply(get_shape(index)), self._count)
        ):
            return None
        if node not in self._known:
            places = self._hold(index).to_matrix(builder)
            places = self._map(places, lambda at: _wrap(at, shape[0]))
            whole = ir.Tensor(get_type(fake(table).dtype), shape)
            rows = builder.collapse(places, (self._rows,), [[0, 1]])
            found = builder.take(self._take_whole([table], whole), rows)
            self._known[node] = builder.to_type(found, get_type(fake(node).dtype))
        return from_matrix(builder, self._known[node], self._find_layout(node))

    def _view(self, node: Node, source: Held) -> Held:
        if get_op(node) in RESHAPES:
            return source.reshape(self._builder, get_shape(node))
        return self._slice(node, source) if get_op(node) in SLICES else source.permute(node.args[1])

    def _slice(self, node: Node, source: Held) -> Held:
        given, shape = bind_arguments(node), get_shape(node)
        whole = source.layout.shape
        dim = given["dim"] % len(whole)
        kept = shape if len(shape) == len(whole) else (*shape[:dim], 1, *shape[dim:])
        if have_same_sizes(kept, whole):
            return source.reshape(self._builder, shape)
        axis = source.find_axis(dim)
        if get_op(node) in SPLITS:
            before = fake(node.args[0])[: node.args[1]]
            start = sum(expect_static(each.shape[dim] for each in before))
            part = slice(start, start + kept[dim])
        elif "index" in given:
            part = slice(given["index"], None, whole[dim])
        else:
            part = slice(given["start"], given["end"], given["step"])
        if not all(n is None or type(n) is int for n in (part.start, part.stop, part.step)):
            raise Unsupported("its bounds vary from call to call")
        expect_static([kept[dim]])
        value = self._builder.slice(source.value, {axis: range(whole[dim])[part]})
        return source.resize(value, kept).reshape(self._builder, shape)

    def _concatenate(self, node: Node) -> Held:
        given, shape = bind_arguments(node), get_shape(node)
        parts, dim = [self._hold(each) for each in given["tensors"]], given["dim"] % len(shape)
        layout = Layout(shape, parts[0].layout.rows)
        if any(p.layout.rows != layout.rows or len(p.layout.shape) != len(shape) for p in parts):
            raise Unsupported("it combines values of different rows")
        if dim not in layout.columns:
            raise Unsupported("it works across rows")
        type, columns = get_type(fake(node).dtype), layout.columns
        if any(part.value.type != type for part in parts):
            raise Unsupported("it joins different types")
        values = [
            part.arrange(self._builder, tuple(d if d in part.dims else None for d in columns))
            for part in parts
        ]
        return Held(self._builder.concat(values, 1 + columns.index(dim)), layout, columns)

    def _update(self, node: Node) -> Value:
        """A write to some places along one dimension of an input, such as a cache."""
        given, builder = bind_arguments(node), self._builder
        cache, indices, values = given["self"], given["indices"], self.held.get(given["values"])
        if cache.op != "placeholder" or not is_dense_input(cache) or not find_write_back(node):
            raise Unsupported("it is not the only use of an input, which it changes in place")
        shape, dim, index = get_shape(cache), len(indices) - 1, indices[-1]
        if (
            values is None
            or given["accumulate"]
            or any(indices[:-1])
            or fake(index).dtype not in (torch.int32, torch.int64)
            or dim >= len(shape) - 1
            or max(values.layout.rows, default=0) > dim
            or not have_same_sizes(
                values.layout.shape, (*shape[:dim], *get_shape(index), *shape[dim + 1 :])
            )
        ):
            raise Unsupported("it does not replace whole rows at a vector of places")
        *middle, length = expect_static(shape[min(dim, 1) : dim + 1])
        rest, reads = expect_static(shape[dim + 1 :]), list[ir.Read]()
        layout = Layout(values.layout.shape[: dim + 1], values.layout.rows)
        counts = [self._count_along(each, layout) for each in range(dim)]
        read_index = self._plan(index, [dim], layout, reads)

        def find_row(*given: Sequence[Scalar]) -> Scalar:
            at = _wrap(read_index(*given).cast(I64), length)
            row = at.like(0)
            for count, extent in zip(counts, [*middle, length], strict=False):
                row = (row + count(*given)) * extent
            # A place outside its own dimension must not land in a neighbour's.
            return at.compare("lt", length, signed=False).select(row + at, at.like(-1))

        rows = self._generate(layout, reads, find_row)
        dims = rows.dims, tuple(d if d in values.dims else None for d in range(dim + 1, len(shape)))
        source = values.arrange(builder, dims[0] + dims[1])
        first = shape[0] if type(shape[0]) is int else Dynamic(("entries",))
        whole = self._take_whole([cache], ir.Tensor(source.type, (first, *shape[1:])), True)
        groups = [list(range(dim + 1)), *([each] for each in range(dim + 1, len(shape)))]
        if dim == 0:
            return builder.update(whole, source, rows.value)
        flat = builder.collapse(whole, (first * math.prod(shape[1 : dim + 1]), *rest), groups)
        return builder.expand(builder.update(flat, source, rows.value), whole.shape, groups)

    # Reductions.

    def _reduce(self, node: Node) -> Held:
        given, op, builder = bind_arguments(node), get_op(node), self._builder
        source, type = self._hold(given["self"]), get_type(fake(node).dtype)
        whole, dims = source.layout.shape, given["dim"]
        dims = [dims] if isinstance(dims, int) else dims or range(len(whole))
        axes = {source.find_axis(d % len(whole)) for d in dims if not is_unit(whole[d])}
        if not axes or not source.value.type.is_float or given.get("dtype"):
            raise Unsupported("it does not reduce columns of floats")
        kept = tuple(1 if d in dims or d - len(whole) in dims else n for d, n in enumerate(whole))
        terms, count = builder.to_type(source.value, F32), math.prod(whole[d] for d in dims)
        if op is aten.argmax.default:
            return self._find_greatest(node, source, terms, axes, kept)
        block = tuple(None if axis in axes else 1 for axis in range(terms.rank))
        total = builder.reduce(REDUCTIONS[op], terms, block)
        if op in (aten.mean.dim, aten.var_mean.correction):
            total = self._map(total, lambda x: x / count)
        if op is aten.var_mean.correction and node.args[1] == 0:
            loops = ir.loops(terms.rank)
            reads = [
                (terms, loops),
                (total, [0 if n is None else at for n, at in zip(block, loops, strict=True)]),
            ]
            squares = builder.generic(terms.shape, reads, lambda x, mean: (d := x - mean) * d)
            freedom = max(count - (1 if given["correction"] is None else given["correction"]), 0)
            total = self._map(builder.reduce("add", squares, block), lambda x: x / freedom)
        return source.resize(builder.to_type(total, type), kept).reshape(builder, get_shape(node))

    def _find_greatest(
        self, node: Node, source: Held, terms: Value, axes: set[int], kept: tuple[Size, ...]
    ) -> Held:
        origin = node.args[0]
        while origin.target in (prims.convert_element_type.default, *RESHAPES, *SLICES) and (
            fake(origin).dtype is torch.float32
        ):
            origin = origin.args[0]
        if len(axes) > 1 or fake(origin).dtype not in (torch.float16, torch.bfloat16):
            raise Unsupported("it is not along one dimension of 16-bit floats")

        def rank(x: Scalar) -> Scalar:
            """NaN beats infinity in PyTorch. No float of 16 bits reaches the greatest of 32."""
            finite = x.minimum(float(np.finfo(np.float32).max))
            return x.compare("ne", x).select(x.like(math.inf), finite)

        (axis,) = axes
        found = self._builder.find_greatest(self._map(terms, rank), axis)
        dims = source.dims[: axis - 1] + source.dims[axis:]
        if not dims:
            found, dims = self._builder.expand(found, (self._rows, 1), [[0, 1]]), (None,)
        held = Held(found, Layout(kept, source.layout.rows), dims)
        return held.reshape(self._builder, get_shape(node))
