"""Questions about the nodes of a functional FX graph of ATen's ops."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

Node = Any
# An integer, or PyTorch's symbol for one.
Size = Any

aten, prims = torch.ops.aten, torch.ops.prims

RESHAPES = {
    aten.reshape.default,
    aten.view.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.alias.default,
    aten.expand.default,
}
SPLITS = {aten.split.Tensor, aten.split_with_sizes.default}
SLICES = {aten.slice.Tensor, aten.select.int, *SPLITS}
VIEWS = {*RESHAPES, *SLICES, aten.permute.default}
# In a node's `meta`: the region of an earlier product does not take it.
FOR_NEXT_PRODUCT = "qgemm_for_next_product"


class Unsupported(Exception):
    """A node stays in the graph. The text continues "because"."""


def fake(node: Node) -> Any:
    return node.meta.get("val")


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.fx.Node) and isinstance(fake(value), torch.Tensor)


def simplify(size: Size) -> Size:
    """A symbol whose value is known becomes an integer."""
    is_known = isinstance(size, torch.SymInt) and size.node.expr.is_number
    return int(size.node.expr) if is_known else size


def get_shape(node: Node) -> tuple[Size, ...]:
    return tuple(map(simplify, fake(node).shape))


def are_equal(a: Size, b: Size) -> bool:
    """Whether they are equal in every call. Comparing symbols would add a guard instead."""
    return bool(statically_known_true(a == b))


def have_same_sizes(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(are_equal, a, b))


def is_unit(size: Size) -> bool:
    return type(size) is int and size == 1


def multiply(sizes: Iterable[Size]) -> Size:
    return simplify(math.prod(sizes))


def expect_static(sizes: Iterable[Size]) -> tuple[int, ...]:
    sizes = tuple(sizes)
    if not all(type(size) is int and size > 0 for size in sizes):
        raise Unsupported("an extent other than the number of rows is dynamic or 0")
    return sizes


def get_producer(node: Node) -> Node:
    """An item of an op with several results counts as an op of its own, on that op's inputs."""
    return node.args[0] if node.target is operator.getitem else node


def get_op(node: Node) -> Any:
    return get_producer(node).target


def list_inputs(node: Node) -> list[Node]:
    return list(get_producer(node).all_input_nodes)


def list_readers(node: Node) -> list[Node]:
    """The users that need its elements."""
    return [user for user in node.users if user.target is not aten.sym_size.int]


def bind_arguments(node: Node) -> dict[str, Any]:
    """By the names of the op's schema, with its defaults."""
    node = get_producer(node)
    return {
        each.name: node.args[place]
        if place < len(node.args)
        else node.kwargs.get(each.name, each.default_value)
        for place, each in enumerate(node.target._schema.arguments)
    }


def is_view(node: Node) -> bool:
    return get_op(node) in VIEWS


def is_mutation(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return bool(schema and schema.is_mutable)


def find_write_back(update: Node) -> Node | None:
    """The copy of `update` into its first operand, if those two are all that read that."""
    target = update.args[0]
    others = [user for user in list_readers(target) if user is not update]
    is_copy = [(n.target, n.args[:2]) for n in others] == [(aten.copy_.default, (target, update))]
    return others[0] if is_copy else None


def is_dense_input(node: Node) -> bool:
    """Whether it is in the memory of one of the graph's inputs, and needs no copy."""
    while fake(node).is_contiguous() and is_view(node):
        node = get_producer(node).args[0]
    return bool(node.op in ("placeholder", "get_attr") and fake(node).is_contiguous())


def narrows(node: Node) -> bool:
    """Whether it rounds f32 to a float of 16 bits."""
    return (
        node.target is prims.convert_element_type.default
        and fake(node.args[0]).dtype == torch.float32
        and fake(node).dtype in (torch.bfloat16, torch.float16)
    )


def shows_strides(node: Node) -> bool:
    """Whether any result depends on where its elements lie in memory."""
    return any(
        user.target in (aten.as_strided.default, aten.as_strided_scatter.default)
        or (is_view(user) and shows_strides(user))
        for user in node.users
    )


def name_op(node: Node) -> str:
    op = get_op(node)
    return str(getattr(op, "__name__", op)).split(".")[0]
