"""Moves the factor of an RMSNorm behind the products that read the norm.

No element then waits for the sum of its row's squares. So the product before the norm can store
the next one's input beside partial sums, and the norm needs no launch of its own.
"""

import contextlib
from typing import Any

import torch

from qgemm.ir import F32
from qgemm.ir.scalars import Body
from qgemm.torch.compiler._elementwise import is_elementwise
from qgemm.torch.compiler._graph import (
    FOR_NEXT_PRODUCT,
    RESHAPES,
    Node,
    Unsupported,
    aten,
    bind_arguments,
    fake,
    get_shape,
    have_same_sizes,
    is_tensor,
    list_readers,
    prims,
)
from qgemm.torch.compiler._products import PRODUCTS, Product, read_product
from qgemm.torch.compiler._rewriting import Rewriter

# The columns of one partial sum. More would keep a product with few rows from narrow tiles.
_PART = 32


def _list_terms(node: Node) -> list[Node]:
    """The operands of which any multiple gives the same multiple of `node`, but for rounding."""
    if node.target in (prims.convert_element_type.default, *RESHAPES):
        sources, kept = node.args[:1], slice(-1, None)
    else:
        sources, kept = node.args if node.target is aten.mul.Tensor else (), slice(None)
    return [
        source
        for source in sources
        if is_tensor(source)
        and sources.count(source) == 1
        and fake(source).is_floating_point()
        and have_same_sizes([fake(source).numel()], [fake(node).numel()])
        and have_same_sizes(get_shape(source)[kept], get_shape(node)[kept])
    ]


def _find_scaling(node: Node) -> tuple[Node, Node, Node] | None:
    """A multiplication on the way to `node` alone, its term, and its factor for each row."""
    for term in _list_terms(node):
        for factor in node.args if node.target is aten.mul.Tensor else ():
            if (
                getattr(factor, "target", None) is aten.rsqrt.default
                and have_same_sizes(get_shape(factor), (*get_shape(node)[:-1], 1))
                and factor is not term
                and fake(term).dtype == fake(node).dtype == torch.float32
            ):
                return node, term, factor
        if len(list_readers(term)) == 1 and (found := _find_scaling(term)):
            return found
    return None


def _is_epilogue(node: Node) -> bool:
    """Whether the last op that it needs, apart from elementwise ones, is a product."""
    waiting = {node}
    while waiting and (is_elementwise(last := max(waiting)) or last.target in RESHAPES):
        waiting.remove(last)
        waiting.update(filter(is_tensor, last.all_input_nodes))
    return bool(waiting) and last.target in PRODUCTS


def _scale_sums(product: Product) -> str:
    """The product's epilogue, on sums that it first multiplies by one more extra."""
    body, count = Body(), len(product.weights)
    *inputs, factor = (body.input(n, F32) for n in range(count + len(product.extras) + 1))
    inputs[:count] = [each * factor for each in inputs[:count]]
    text = product.epilogue
    return body.finish(body.inline(text, inputs) if text else sum(inputs[1:], inputs[0]))


def _give_factor(product: Product, factor: Node) -> None:
    given = bind_arguments(product.node)
    product.node.target, product.node.kwargs = torch.ops.qgemm.fused_linear.default, {}
    formats, extras = given.get("formats") or [given["format"]], [*product.extras, factor]
    options = None, False, given["round_weights"]
    product.node.args = product.x, given["parts"], formats, _scale_sums(product), extras, *options


def _split_mean(factor: Node, rewriter: Rewriter) -> None:
    """Into means of parts, which a tile holds, and their mean, which the next product takes."""
    mean = factor
    while is_elementwise(mean) and len(mean.all_input_nodes) == 1:
        (mean,) = mean.all_input_nodes
    if mean.target is not aten.mean.dim:
        return
    given = bind_arguments(mean)
    *rows, length = get_shape(given["self"])
    is_last = list(given["dim"] or ()) in ([-1], [len(rows)])
    if is_last and not given["dtype"] and type(length) is int and length % _PART == 0:
        with mean.graph.inserting_before(mean):
            parts = rewriter.reshape(given["self"], [*rows, length // _PART, _PART])
            mean.replace_input_with(given["self"], rewriter.call(aten.mean.dim, parts, [-1]))
        mean.meta[FOR_NEXT_PRODUCT] = True


def _defer(x: Node, rewriter: Rewriter, end: Node) -> None:
    readers = list_readers(x)
    if not all(node.target in PRODUCTS and node < end for node in readers):
        return
    products = [read_product(node) for node in readers]
    # A quantizer reads whole rows anyway, and a static scale expects them normalized.
    if any(p.x is not x or x in p.extras or p.weights[0].numerics.activations for p in products):
        return
    if (found := _find_scaling(x)) and _is_epilogue(found[1]):
        scaling, term, factor = found
        with x.graph.inserting_before(min(readers)):
            of_rows = rewriter.reshape(factor, [*get_shape(x)[:-1], 1])
        for product in products:
            _give_factor(product, of_rows)
        scaling.replace_all_uses_with(term)
        x.graph.erase_node(scaling)
        _split_mean(factor, rewriter)


def defer_factors(graph: Any, rewriter: Rewriter, end: Node) -> None:
    """No node before `end` writes to memory."""
    for x in dict.fromkeys(node.args[0] for node in graph.nodes if node.target in PRODUCTS):
        with contextlib.suppress(Unsupported):
            _defer(x, rewriter, end)
