"""Removes launches that Inductor would leave between the regions of every layer."""

import collections
import operator
from typing import Any

import torch
from torch._inductor.inductor_prims import force_stride_order

from qgemm.torch.compiler._elementwise import is_elementwise
from qgemm.torch.compiler._graph import (
    RESHAPES,
    VIEWS,
    Node,
    aten,
    bind_arguments,
    fake,
    get_shape,
    have_same_sizes,
    is_view,
    list_inputs,
)

# These take keys and values with fewer heads than the queries.
_GROUPED_ATTENTION = {
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
}
_ATTENTION = {*_GROUPED_ATTENTION, aten._scaled_dot_product_efficient_attention.default}
_MASKING = {*VIEWS, aten.scalar_tensor.default, aten.constant_pad_nd.default}


def _find_unrepeated(node: Node) -> Node | None:
    """The tensor of whose heads `node` has each several times in a row."""
    chain = [node]
    for ops in (RESHAPES, {aten.clone.default}, {aten.expand.default}, RESHAPES):
        if chain[-1].target not in ops:
            return None
        chain.append(chain[-1].args[0])
    whole, _, repeated, single, source = map(get_shape, chain)
    if len(source) != 4 or len(repeated) != 5 or fake(chain[-1]).stride(-1) != 1:
        return None
    (batch, heads, *rest), times = source, repeated[2]
    wanted = (batch, heads * times, *rest), (batch, heads, times, *rest), (batch, heads, 1, *rest)
    return chain[-1] if all(map(have_same_sizes, (whole, repeated, single), wanted)) else None


def _share(node: Node, known: dict[Any, Node]) -> Node:
    """The first node that computes the same, by the same cheap ops."""
    if not is_elementwise(node) and node.target not in _MASKING:
        return node
    if node not in known:
        operands = torch.fx.map_arg((node.args, node.kwargs), lambda each: _share(each, known))
        known[node] = known.setdefault((node.target, repr(operands)), node)
    return known[node]


def _store(mask: Node) -> None:
    """Inductor would compute it again for each reader."""
    while is_view(mask):
        mask = list_inputs(mask)[0]
    strides = fake(mask).stride()
    if mask.op == "call_function" and all(type(stride) is int for stride in strides):
        with mask.graph.inserting_after(mask):
            stored = mask.graph.call_function(force_stride_order, (mask, strides))
        stored.meta["val"] = fake(mask)
        mask.replace_all_uses_with(stored, lambda user: user is not stored)


def _tidy_attention(graph: Any, end: Node) -> None:
    known, masks = dict[Any, Node](), collections.Counter[Node]()
    for node in [node for node in graph.nodes if node.target in _ATTENTION and node < end]:
        given = bind_arguments(node)
        if mask := given.get("attn_bias") or given.get("attn_mask"):
            node.replace_input_with(mask, _share(mask, known))
            masks[known.get(mask, mask)] += 1
        key, value = (_find_unrepeated(given[name]) for name in ("key", "value"))
        if node.target not in _GROUPED_ATTENTION or not key or not value:
            continue
        if have_same_sizes(get_shape(key)[:2], get_shape(value)[:2]):
            node.args = node.args[0], key, value, *node.args[3:]
    for mask, readers in masks.items():
        if readers > 1:
            _store(mask)


def _join_counters(graph: Any, end: Node) -> None:
    """Each layer's cache counts its own tokens."""
    groups = collections.defaultdict(list)
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        counter, total = write.args[:2]
        if (
            total.target is aten.add.Tensor
            and total.args[0] is counter
            and total < end
            and type(total.args[1]) is int
            and (len(total.users), total.kwargs, fake(total).dtype) == (1, {}, fake(counter).dtype)
            and have_same_sizes([fake(counter).numel()], [1])
        ):
            groups[total.args[1], fake(total).device, fake(total).dtype].append(total)
    for (step, *_), totals in groups.items():
        if len(totals) == 1:
            continue
        with graph.inserting_before(end):
            counters = [total.args[0] for total in totals]
            sums = graph.call_function(aten._foreach_add.Scalar, (counters, step))
            sums.meta["val"] = [fake(total) for total in totals]
            for place, total in enumerate(totals):
                item = graph.call_function(operator.getitem, (sums, place))
                item.meta["val"] = fake(total)
                total.replace_all_uses_with(item)


def tidy(graph: Any, end: Node) -> None:
    """No node before `end` writes to memory. It leaves dead nodes behind."""
    _tidy_attention(graph, end)
    _join_counters(graph, end)
