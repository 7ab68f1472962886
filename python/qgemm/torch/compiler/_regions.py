"""Grows products into regions. The compiler's plan for a region decides whether it stands."""

import functools
import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from qgemm.errors import Error
from qgemm.ir.types import ROWS, Extent
from qgemm.ops.product import ALL_RANGES
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, compile
from qgemm.torch._parts import on_device
from qgemm.torch.compiler._elementwise import is_elementwise
from qgemm.torch.compiler._graph import (
    FOR_NEXT_PRODUCT,
    RESHAPES,
    SLICES,
    Node,
    Unsupported,
    are_equal,
    aten,
    fake,
    get_op,
    get_shape,
    is_tensor,
    is_view,
    list_inputs,
    list_readers,
    multiply,
    narrows,
)
from qgemm.torch.compiler._products import HAS_FEW_ROWS, Product, is_product
from qgemm.torch.compiler._values import Layout
from qgemm.torch.compiler._writer import REDUCTIONS, UPDATE, Writer

# The ops that may cost a launch, in the order in which an epilogue gives them up.
_UPDATES, _MOVES = {UPDATE}, {*SLICES, aten.cat.default}
_RETREATS = (_UPDATES, {*REDUCTIONS}, {*_UPDATES, *REDUCTIONS}, {*_UPDATES, *REDUCTIONS, *_MOVES})
# The number of rows to plan for if the graph has no example.
_USUAL_ROWS = 16
# A graph for few rows spends no time on kernels for many. One serves them all.
_FEW_RANGES = f"array<i64: 1, 8, {_USUAL_ROWS}>"


class Verdict(NamedTuple):
    """`launches` is infinite for a program that does not compile."""

    launches: float
    is_slow: bool
    reasons: tuple[str, ...]


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _judge(text: str, device: Any) -> Verdict:
    try:
        with on_device(device):
            # The evaluator's function makes a plan, but no PTX.
            function = compile(text, backend="eval")
        launches, remarks = function.plan["functions"][0]["launches"], function.remarks
    except Error as error:
        return Verdict(math.inf, True, (str(error).splitlines()[0].split(": error: ")[-1],))
    reasons = tuple(
        dict.fromkeys(each.split(", because ")[-1].split(": remark: ")[-1] for each in remarks)
    )
    count = sum(launch.get("path") != "portable" for launch in launches)
    return Verdict(count, any("general path" in each for each in remarks), reasons)


@dataclass
class Region:
    """Products of one input, and nodes before and after them, all in the graph's order."""

    products: Sequence[Product]
    nodes: list[Node]
    # Why nodes next to it are not in it.
    refusals: dict[Node, str] = field(default_factory=dict)

    @functools.cached_property
    def results(self) -> list[Node]:
        """A view costs nothing, so it stays in the graph and its source is the result."""
        own = set(self.nodes)

        def is_needed(node: Node) -> bool:
            return any(
                user not in own or (is_view(user) and is_needed(user)) for user in _list_users(node)
            )

        return [node for node in self.nodes if not is_view(node) and is_needed(node)]

    @property
    def count(self) -> Any:
        return multiply(get_shape(self.products[0].x)[:-1])

    @property
    def has_few_rows(self) -> bool:
        return HAS_FEW_ROWS in self.products[0].node.meta

    @property
    def example_rows(self) -> int:
        count = self.count
        if type(count) is int:
            return count
        hint = int(count.node.hint or _USUAL_ROWS)
        return min(hint, _USUAL_ROWS) if self.has_few_rows else hint

    def _write(
        self, rows: Extent, ranges: int | str = 0, settles: bool = False
    ) -> tuple[str, Writer]:
        writer = Writer(self.products, rows, settles)
        for node in self.nodes:
            writer.add(node)
        return writer.finish(self.results, dispatch=ranges), writer

    def write(self, settles: bool = False) -> tuple[str, Writer]:
        if type(self.count) is int:
            return self._write(self.count, settles=settles)
        return self._write(ROWS, _FEW_RANGES if self.has_few_rows else ALL_RANGES, settles)

    def check_any_rows(self) -> None:
        """Verdicts are for the example's rows, which take one kernel instead of many."""
        if type(self.count) is not int:
            verdict = _judge(self._write(ROWS, "array<i64>")[0], fake(self.products[0].x).device)
            if verdict.launches == math.inf:
                raise Unsupported(verdict.reasons[0])

    @functools.cached_property
    def verdict(self) -> Verdict:
        try:
            return _judge(self._write(self.example_rows)[0], fake(self.products[0].x).device)
        except Unsupported as problem:
            return Verdict(math.inf, True, (str(problem),))

    def fits(self, other: "Region", extra: int) -> bool:
        """Whether it takes at most `extra` more launches than a smaller one."""
        if self.verdict.launches <= 1 + extra and not self.verdict.is_slow:
            return True
        return (
            self.verdict.launches <= other.verdict.launches + extra
            and self.verdict.is_slow <= other.verdict.is_slow
        )


def _list_users(node: Node) -> Iterator[Node]:
    for user in list_readers(node):
        yield from user.users if isinstance(fake(user), list | tuple) and user.users else [user]


class _Later:
    """Orders a heap of nodes from the last."""

    def __init__(self, node: Node):
        self.node = node

    def __lt__(self, other: "_Later") -> bool:
        return bool(other.node < self.node)


def _is_rowwise(node: Node, x: Node) -> bool:
    """Whether it takes and gives the rows of `x`, and none that are longer."""
    *leading, length = get_shape(x)

    def has_rows(tensor: Node) -> bool:
        layout = is_tensor(tensor) and Layout.find(get_shape(tensor), multiply(leading))
        if not layout or fake(tensor).ndim < 2:
            return False
        size = multiply(layout.shape[dim] for dim in layout.columns)
        return type(size) is int and size <= length

    if is_elementwise(node):
        return has_rows(node)
    is_known = get_op(node) in {*REDUCTIONS, *RESHAPES, aten.slice.Tensor}
    return is_known and has_rows(node) and has_rows(list_inputs(node)[0])


def _find_prologue(products: Sequence[Product]) -> list[Node]:
    """What leads to their input or to a number for each row, and to nothing else they need."""
    factors = [n for product in products for n in product.extras if get_shape(n)[-1:] == (1,)]
    wanted, needed, found = {products[0].x, *factors}, set[Node](), []
    heap = [_Later(node) for product in products for node in product.node.all_input_nodes]
    needed.update(each.node for each in heap if each.node not in wanted)
    heapq.heapify(heap)
    seen = set[Node]()
    while wanted:
        node = heapq.heappop(heap).node
        if node in seen:
            continue
        seen.add(node)
        is_taken = node in wanted and node not in needed and _is_rowwise(node, products[0].x)
        wanted.discard(node)
        found += [node] * is_taken
        for source in list_inputs(node):
            (wanted if is_taken else needed).add(source)
            heapq.heappush(heap, _Later(source))
    prologue: list[Node] = []
    for node in reversed(found):
        if not is_view(node) or list_inputs(node)[0] in prologue:
            prologue.append(node)
    # A residual that is summed in f32 is stored in its own type, not for another launch to round.
    roundings = {user for node in prologue for user in node.users if narrows(user)}
    return sorted({*prologue, *(n for n in roundings - needed if n < products[0].node)})


def _grow(seed: Region, end: Node, refuse: Callable[[Any], str | None] = lambda _: None) -> Region:
    """Adds what follows from the products, up to `end`. Nothing that it adds depends on a node
    that depends on the region but stays outside. `refuse` says why an op must stay outside."""
    writer, given = Writer(seed.products, seed.example_rows), set(seed.nodes)
    region = Region(seed.products, [])
    products = {product.node for product in seed.products}
    followers, blocked, awaited = set[Node](), set[Node](), set(seed.nodes)
    node = seed.nodes[0]
    while awaited and node is not end:
        inputs = list_inputs(node) if node.op == "call_function" else []
        is_blocked = any(each in blocked for each in inputs)
        if node in given:
            if is_blocked:
                raise Unsupported("one of its operands follows from another")
            writer.add(node)
            region.nodes.append(node)
            followers.update([node] if node in products else [])
        elif is_blocked or any(each in writer.held or each in writer.updates for each in inputs):
            try:
                is_next = is_product(node) or FOR_NEXT_PRODUCT in node.meta
                if is_blocked or is_next or followers.isdisjoint(inputs):
                    raise Unsupported("")
                if problem := refuse(get_op(node)):
                    raise Unsupported(problem)
                writer.add(node)
                region.nodes.append(node)
                followers.update([node] if node in writer.held else [])
            except Unsupported as problem:
                blocked.add(node)
                if str(problem) and is_tensor(node):
                    region.refusals[node] = str(problem)
        awaited.discard(node)
        if node in followers:
            awaited.update(_list_users(node))
        node = node.next
    return _trim(region, given)


def _trim(region: Region, kept: set[Node]) -> Region:
    """Drops the last nodes if they are views, or only widen what another kernel reads."""
    own, width = set(region.nodes), fake(region.products[0].node).element_size()
    for node in reversed(region.nodes):
        users = list(_list_users(node))
        if node in kept or any(user in own for user in users):
            continue
        is_wide = is_elementwise(node) and fake(node).element_size() > width
        if is_view(node) or not users or (is_wide and all(user.op != "output" for user in users)):
            own.remove(node)
    return Region(region.products, [node for node in region.nodes if node in own], region.refusals)


def _ends_in_reduction(nodes: Sequence[Node]) -> bool:
    """Such a reduction takes a launch of its own in any case, but here a smaller one."""
    own = set(nodes)

    def stays_small(node: Node, size: Any) -> bool:
        return str(multiply(get_shape(node))) == size and all(
            stays_small(user, size) for user in _list_users(node) if user in own
        )

    return any(
        stays_small(node, str(multiply(get_shape(node))))
        for node in nodes
        if get_op(node) in REDUCTIONS
    )


def _explain(larger: Region, smaller: Region) -> str:
    reasons = [each for each in larger.verdict.reasons if each not in smaller.verdict.reasons]
    return "; ".join(reasons or larger.verdict.reasons) or "it takes another launch"


def _retreat(seed: Region, largest: Region, end: Node) -> Region:
    """Gives up kinds of ops after the products, until the rest takes no launch of its own."""

    def is_free(region: Region) -> bool:
        epilogue = [node for node in region.nodes if node not in seed.nodes]
        return region.fits(seed, _ends_in_reduction(epilogue))

    if is_free(largest):
        return largest
    reason = _explain(largest, seed)
    for ops in _RETREATS:
        if is_free(region := _grow(seed, end, dict.fromkeys(ops, reason).get)):
            return region
    return _grow(seed, end, lambda _: reason)


def find_region(products: Sequence[Product], end: Node) -> Region:
    """The largest region, before the node `end`, that takes no more launches than its parts."""
    bare = Region(products, [product.node for product in products])
    if are_equal(bare.count, 0):
        raise Unsupported("it has no rows")
    prologue = _find_prologue(products)
    seed, refusals = Region(products, prologue + bare.nodes), dict[Node, str]()
    # Elsewhere, a prologue with a reduction would take a launch too.
    extra = int(any(get_op(node) in REDUCTIONS for node in prologue))
    try:
        largest = _grow(seed, end)
        if largest.verdict.launches == 1 and not largest.verdict.is_slow:
            return largest
        if prologue and not seed.fits(bare, extra):
            raise Unsupported(_explain(seed, bare))
    except Unsupported as problem:
        seed, refusals = bare, {prologue[-1]: str(problem)} if prologue else {}
        largest = _grow(seed, end)
    region = _retreat(seed, largest, end)
    if region.verdict.launches == math.inf:
        raise Unsupported(region.verdict.reasons[0])
    region.refusals |= refusals
    return region
