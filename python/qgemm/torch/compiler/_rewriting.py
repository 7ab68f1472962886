"""Replaces regions of a graph by calls of their programs."""

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode

from qgemm.torch._programs import Recipe
from qgemm.torch.compiler._graph import (
    Node,
    Size,
    Unsupported,
    aten,
    fake,
    find_write_back,
    get_producer,
    get_shape,
    is_tensor,
    is_unit,
    multiply,
)
from qgemm.torch.compiler._regions import Region
from qgemm.torch.compiler._values import Layout
from qgemm.torch.compiler._writer import Argument


def _compute(*_: Any) -> Any:
    """Stands for a program, as a pure function, for as long as nodes may still move."""
    raise NotImplementedError


class Rewriter:
    def __init__(self, graph: Any):
        self._graph, self._pending = graph, dict[Node, Recipe]()
        self._made: dict[Any, Node] = {}
        self._inputs = [node for node in graph.find_nodes(op="placeholder") if "val" in node.meta]
        self._mode = detect_fake_mode([fake(node) for node in graph.nodes if is_tensor(node)][:1])

    def call(self, op: Any, *arguments: Any, is_shared: bool = True, **options: Any) -> Node:
        """All regions share what they derive from one tensor, such as the tables of RoPE."""
        key = op, repr(arguments), repr(options)
        if not is_shared or key not in self._made or self._made[key]._erased:
            node = self._made[key] = self._graph.call_function(op, arguments, options)
            _hoist_inputs(node)
            with self._mode:
                node.meta["val"] = op(*torch.fx.map_arg(arguments, fake), **options)
        return self._made[key]

    def _find_size(self, size: Size) -> Any:
        return size if type(size) is int else self._build_size(size.node.expr)

    def _build_size(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        for node in self._inputs:
            sizes = fake(node).shape if is_tensor(node) else [fake(node)]
            for dim, size in enumerate(sizes):
                if isinstance(size, torch.SymInt) and size.node.expr == expression:
                    return self.call(aten.sym_size.int, node, dim) if is_tensor(node) else node
        op = {"Mul": operator.mul, "Add": operator.add, "FloorDiv": operator.floordiv}.get(
            type(expression).__name__
        )
        if op is None:
            raise Unsupported("the number of rows does not follow from the inputs' shapes")
        total, *rest = map(self._build_size, expression.args)
        for operand in rest:
            total = self.call(op, total, operand)
        return total

    def reshape(self, node: Node, shape: Sequence[Size]) -> Node:
        if str(get_shape(node)) == str(tuple(shape)):
            return node
        return self.call(aten.reshape.default, node, [*map(self._find_size, shape)])

    def _permute(self, node: Node, order: Sequence[int]) -> Node:
        is_same = list(order) == sorted(order)
        return node if is_same else self.call(aten.permute.default, node, list(order))

    def _prepare(self, argument: Argument, count: Size, device: Any) -> list[Node]:
        if len(argument.nodes) > 1:
            return list(argument.nodes)
        (node,) = argument.nodes
        if fake(node).device != device:
            # A Python number that the graph takes as a tensor on the host.
            one = self.call(aten.full.default, [], 1, dtype=fake(node).dtype, device=device)
            node = self.call(aten.mul.Tensor, one, node)
        if layout := argument.layout:
            own = dict(zip(argument.places, get_shape(node), strict=True))
            shape = [own.get(dim, 1) for dim in range(len(layout.shape))]
            node = self.reshape(node, shape)
            if any(is_unit(shape[dim]) for dim in layout.rows):
                sizes = [layout.shape[d] if d in layout.rows else n for d, n in enumerate(shape)]
                node = self.call(aten.expand.default, node, [*map(self._find_size, sizes)])
            node = self._permute(node, _list_rows_first(layout))
        elif str(get_shape(node)[1:]) == str(argument.shape[1:]) and fake(node).ndim == len(
            argument.shape
        ):
            return [node]
        return [self.reshape(node, [count if n == -1 else n for n in argument.shape])]

    def _restore(self, matrix: Node, layout: Layout) -> Node:
        order = _list_rows_first(layout)
        tensor = self.reshape(matrix, [layout.shape[dim] for dim in order])
        return self._permute(tensor, [order.index(dim) for dim in range(len(order))])

    def _allocate(self, node: Node, layout: Layout, count: Size) -> Node:
        """A matrix that can hold `node`."""
        shape = [self._find_size(count), multiply(layout.measure(layout.columns))]
        options = {"dtype": fake(node).dtype, "device": fake(node).device}
        return self.call(aten.empty.memory_format, shape, is_shared=False, **options)

    def follows_call(self, node: Node) -> bool:
        """Whether it depends on a region that has been replaced."""
        seen, waiting = {node}, [node]
        while waiting:
            if (node := waiting.pop()) in self._pending:
                return True
            waiting += [each for each in node.all_input_nodes if each not in seen]
            seen.update(node.all_input_nodes)
        return False

    def replace(self, region: Region, settled: str) -> None:
        """`settled` is its program as in `Recipe`. If this fails, all that it added is dead."""
        (text, writer), graph, count = region.write(), self._graph, region.count
        device, replacements = fake(region.products[0].x).device, {}
        caches = {node: node.args[0] for node in region.results if node in writer.updates}
        write_backs = [find_write_back(node) for node in caches]
        with graph.inserting_before(region.results[0]):
            groups = [self._prepare(each, count, device) for each in writer.arguments]
            inputs = [
                *dict.fromkeys(n for each in groups for n in each if n not in caches.values())
            ]
            results = [
                caches.get(node) or self._allocate(node, writer.held[node].layout, count)
                for node in region.results
            ]
            call = graph.call_function(_compute, (inputs, results))
            _hoist_inputs(call)
            for place, node in enumerate(region.results):
                item = replacements[node] = graph.call_function(operator.getitem, (call, place))
                item.meta["val"] = fake(results[place])
                if node not in caches:
                    replacements[node] = self._restore(item, writer.held[node].layout)
        self._pending[call] = Recipe(
            text,
            settled,
            tuple(tuple(map((inputs + results).index, group)) for group in groups),
            tuple(place for place, each in enumerate(writer.arguments) if each.is_settled),
        )
        call.meta = {k: v for k, v in region.products[0].node.meta.items() if k == "stack_trace"}
        for node in write_backs:
            graph.erase_node(node)
        for node, replacement in replacements.items():
            node.replace_all_uses_with(replacement)
        self._erase(region.nodes)

    def _detach_size(self, size: Node) -> None:
        """Takes an extent from the inputs instead, so that its tensor can go."""
        with self._graph.inserting_before(size), contextlib.suppress(Unsupported):
            if isinstance(own := self._find_size(fake(size)), torch.fx.Node):
                for user in size.replace_all_uses_with(own):
                    _hoist_inputs(user)
                self._graph.erase_node(size)

    def _erase(self, nodes: Sequence[Node]) -> None:
        """Views that others use stay."""
        for node in reversed(nodes):
            for user in [user for user in node.users if user.target is aten.sym_size.int]:
                self._detach_size(user)
            for each in dict.fromkeys([node, get_producer(node)]):
                if not each.users:
                    self._graph.erase_node(each)

    def finish(self) -> None:
        """From here on, the graph has ops that write to their arguments."""
        self._graph.eliminate_dead_code(lambda node: node in self._pending or node.is_impure())
        for node, recipe in self._pending.items():
            inputs, results = node.args
            for item in list(node.users):
                item.replace_all_uses_with(results[item.args[1]])
                self._graph.erase_node(item)
            with self._graph.inserting_before(node):
                arguments = recipe.encode(), inputs, results
                call = self._graph.call_function(torch.ops.qgemm.run.default, arguments)
            call.meta = {**node.meta, "val": None}
            self._graph.erase_node(node)


def _list_rows_first(layout: Layout) -> list[int]:
    return [*layout.rows, *(dim for dim in range(len(layout.shape)) if dim not in layout.rows)]


def _hoist_inputs(node: Node) -> None:
    """Moves all that `node` needs in front of it."""
    waiting = [node]
    while waiting:
        user = waiting.pop()
        for source in user.all_input_nodes:
            if user < source:
                user.prepend(source)
                waiting.append(source)
