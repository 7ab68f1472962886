"""The pass over Inductor's graph."""

import contextlib
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch._inductor.custom_graph_pass import CustomGraphPass

import qgemm
from qgemm.errors import Error
from qgemm.runtime.library import library
from qgemm.torch._programs import start_compiling
from qgemm.torch.compiler._graph import (
    Node,
    Unsupported,
    fake,
    get_op,
    get_shape,
    is_mutation,
    is_view,
    name_op,
)
from qgemm.torch.compiler._norms import defer_factors
from qgemm.torch.compiler._products import (
    HAS_FEW_ROWS,
    PRODUCTS,
    get_input,
    is_plain_linear,
    is_product,
    join_weights,
    read_product,
)
from qgemm.torch.compiler._regions import Region, find_region
from qgemm.torch.compiler._report import Fusion, Report
from qgemm.torch.compiler._rewriting import Rewriter
from qgemm.torch.compiler._tidying import tidy
from qgemm.torch.compiler._writer import REDUCTIONS

_APART = "the weights do not lie one after the other in one format; see qgemm.torch.join_weights"


@functools.cache
def _identify() -> str:
    """Names the code that decides what the pass makes of a graph."""
    digest = hashlib.sha256(library().identity.encode())
    for path in sorted(Path(qgemm.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _name_shape(product: Node) -> str:
    return f"{get_shape(product)[-1]}x{get_shape(get_input(product))[-1]}"


def _describe(region: Region, program: str) -> Fusion:
    products, nodes = [product.node for product in region.products], region.nodes
    first = nodes.index(products[0])
    names = [
        tuple(name_op(node) for node in part if node not in products and not is_view(node))
        for part in (nodes[:first], nodes[first:])
    ]
    notes = [f"not {name_op(node)}, because {why}" for node, why in region.refusals.items()]
    if region.verdict.launches > 1 or region.verdict.is_slow:
        is_apart = len(products) > 1 and len(join_weights(region.products)) > 1
        reasons = [*region.verdict.reasons, *[_APART] * is_apart]
        notes = [*(f"because {reason}" for reason in reasons), *notes]
    shapes = tuple(
        _name_shape(node) for each in region.products for node in [each.node] * len(each.weights)
    )
    launches = int(region.verdict.launches)
    return Fusion(shapes, launches, names[0], names[1], tuple(dict.fromkeys(notes)), program)


class FusionPass(CustomGraphPass):
    """Grows each product of a functional graph into the largest region that the compiler fuses.

    `defer_norms` lets an RMSNorm's factor multiply the next product's sums instead of its input,
    which changes roundings. `few_rows` says that the graph runs with few rows, whatever its example
    has, so that all of its 16-bit linears are worth taking. `reports` gets an entry for each graph.
    """

    def __init__(self, *, defer_norms: bool = False, few_rows: bool = False) -> None:
        for name, value in (("defer_norms", defer_norms), ("few_rows", few_rows)):
            if not isinstance(value, bool):
                raise Error(f"expected {name} to be a bool, but got {value!r}")
        self._defers_norms, self._has_few_rows = defer_norms, few_rows
        self.reports: list[Report] = []

    def uuid(self) -> str:
        return f"{_identify()} {self._defers_norms} {self._has_few_rows}"

    def __call__(self, graph: Any) -> None:
        self.reports.append(report := Report())
        for node in graph.nodes:
            if self._has_few_rows and (node.target in PRODUCTS or is_plain_linear(node)):
                node.meta[HAS_FEW_ROWS] = True
        if not any(node.target in PRODUCTS or HAS_FEW_ROWS in node.meta for node in graph.nodes):
            return
        rewriter = Rewriter(graph)
        # Nothing may move across a write to memory. A functional graph has them all at its end.
        last = next(node for node in graph.nodes if is_mutation(node) or node.op == "output").prev
        with graph.inserting_after(last):
            end = graph.call_function(_mark)
        if self._defers_norms:
            defer_factors(graph, rewriter, end)
        waiting = [node for node in graph.nodes if is_product(node)]
        while waiting:
            nodes, fusion = self._fuse_first(waiting, end, rewriter)
            report.fusions.append(fusion)
            waiting = [node for node in waiting if node not in nodes]
        tidy(graph, end)
        graph.erase_node(end)
        rewriter.finish()

    def _fuse_first(
        self, waiting: Sequence[Node], end: Node, rewriter: Rewriter
    ) -> tuple[list[Node], Fusion]:
        """With the other products of its input, or else alone."""
        first = waiting[0]
        group = [node for node in waiting if get_input(node) is get_input(first) and node < end]
        if len(group) > 1:
            with contextlib.suppress(Unsupported):
                return group, self._fuse(group, end, rewriter)
        try:
            if end < first:
                raise Unsupported("it comes after an op that writes to memory")
            return [first], self._fuse([first], end, rewriter)
        except Unsupported as problem:
            return [first], Fusion((_name_shape(first),), notes=(f"because {problem}",))

    def _fuse(self, nodes: Sequence[Node], end: Node, rewriter: Rewriter) -> Fusion:
        products = [read_product(node) for node in nodes]
        region = find_region(products, end)
        is_plain = all(node.target not in PRODUCTS for node in nodes)
        if is_plain and region.verdict.is_slow:
            raise Unsupported("its weight is not quantized, and it has no fast kernel")
        has_reduction = any(get_op(node) in REDUCTIONS for node in region.nodes)
        if is_plain and not has_reduction and not self._has_few_rows:
            raise Unsupported("its weight is not quantized, and no reduction would join it")
        # A kernel lets its successor start only once its own predecessor has ended. So after one
        # of ours, nothing runs any more that came before this graph and could write its inputs.
        program = region.write(settles=rewriter.follows_call(products[0].x))[0]
        region.check_any_rows()
        fusion = _describe(region, program)
        rewriter.replace(region, program)
        start_compiling(program, fake(products[0].x).device)
        return fusion


def _mark() -> None:
    """A place in a graph."""
