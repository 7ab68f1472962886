"""The product ops of a graph, and the matmuls that they become."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from qgemm import ir
from qgemm.errors import Error
from qgemm.formats.encoding import Dense, Encoding
from qgemm.formats.spec import TensorSpec
from qgemm.ir import F32, TYPES, Builder, Value
from qgemm.ops.product import InputQuantizer
from qgemm.runtime.arrays import name_type
from qgemm.torch._joining import can_join, follows, list_row_parts
from qgemm.torch._parts import describe_parts, read_format
from qgemm.torch._products import describe_input
from qgemm.torch.compiler._graph import (
    Node,
    Unsupported,
    aten,
    bind_arguments,
    expect_static,
    fake,
    get_shape,
    is_dense_input,
)

PRODUCTS = torch.ops.qgemm.linear.default, torch.ops.qgemm.fused_linear.default
# Up to so many rows, a product with a plain weight only waits for memory, whoever computes it.
_FEW_ROWS = 16
# In a product's `meta`: the pass's caller says so.
HAS_FEW_ROWS = "qgemm_has_few_rows"

# Adds an argument that is these tensors, one after the other.
AddArgument = Callable[[Sequence[Node], ir.Tensor], Value]


@dataclass(frozen=True)
class Numerics:
    activations: InputQuantizer | None
    static_scales: tuple[Node, ...]
    round_weights: bool


@dataclass(frozen=True, eq=False)
class Weight:
    spec: TensorSpec | Dense
    parts: dict[str, Node]
    numerics: Numerics

    @property
    def rows(self) -> int:
        return int(get_shape(self.parts["data"])[0])

    def precedes(self, other: "Weight") -> bool:
        """Whether the two are one matrix in memory, and one matmul can stand for both."""
        return (
            self.numerics == other.numerics
            and isinstance(self.spec, TensorSpec)
            and isinstance(other.spec, TensorSpec)
            and can_join(self.spec, other.spec)
            and not (self.numerics.round_weights and _list_factors(self.spec))
            and all(
                follows(fake(self.parts[name]), fake(other.parts[name]))
                for name in list_row_parts(self.spec)
            )
        )


@dataclass(frozen=True)
class Product:
    """Without an `epilogue`, there is one weight, and any extra is its bias."""

    node: Node
    x: Node
    weights: tuple[Weight, ...]
    epilogue: str | None
    extras: tuple[Node, ...]


def is_plain_linear(node: Node) -> bool:
    """Whether it multiplies by a weight of 16 bits, and perhaps adds a bias."""
    if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
        return False
    *bias, _, turned = node.args
    return bool(
        turned.target is aten.permute.default
        and list(turned.args[1]) == [1, 0]
        and is_dense_input(turned.args[0])
        and fake(node).dtype in (torch.float16, torch.bfloat16)
        and all(type(size) is int and size > 0 for size in get_shape(turned))
        and all(fake(each).ndim == 1 for each in bias)
    )


def is_product(node: Node) -> bool:
    """One of our ops, or a plain linear with few rows, such as a head or a router."""
    if not is_plain_linear(node):
        return node.target in PRODUCTS
    rows = get_shape(node)[0]
    return HAS_FEW_ROWS in node.meta or (type(rows) is int and 0 < rows <= _FEW_ROWS)


def get_input(product: Node) -> Node:
    return product.args[product.target is aten.addmm.default]


def read_product(node: Node) -> Product:
    if node.target not in PRODUCTS:
        *bias, x, turned = node.args
        data = turned.args[0]
        plain = Dense(get_shape(data), name_type(fake(data).dtype))
        weight = Weight(plain, {"data": data}, Numerics(None, (), False))
        return Product(node, x, (weight,), None, tuple(bias))
    given = bind_arguments(node)
    if given["batch_invariant"]:
        raise Unsupported("it is batch invariant")
    static, parts, weights = tuple(given["static_scales"] or ()), iter(given["parts"]), []
    try:
        quantizer = describe_input(given["activations"], given["recipe"], len(static))
        numerics = Numerics(quantizer, static, given["round_weights"])
        for format in given.get("formats") or [given["format"]]:
            own = dict(zip(read_format(format).parts, parts, strict=False))
            types = tuple((fake(n).dtype, expect_static(get_shape(n))) for n in own.values())
            weights.append(Weight(describe_parts(format, types), own, numerics))
    except Error as error:
        raise Unsupported(str(error)) from None
    shape = *get_shape(node)[-1:], *expect_static(get_shape(given["x"])[-1:])
    if next(parts, None) or any(weight.spec.shape != shape for weight in weights):
        raise Unsupported("its operands do not fit together")
    extras = given.get("extras") or ([given["bias"]] if given.get("bias") else [])
    return Product(node, given["x"], tuple(weights), given.get("epilogue"), tuple(extras))


def _list_factors(spec: TensorSpec) -> list[str]:
    """The parts that scale a whole weight. In a joint matmul, they scale its sums."""
    return [name for name in spec.parts if name not in list_row_parts(spec)]


def join_weights(products: Sequence[Product]) -> list[list[Weight]]:
    """The weights of each matmul, in the order of their rows."""
    weights = [weight for product in products for weight in product.weights]
    runs: list[list[Weight]] = []
    for weight in sorted(weights, key=_find_offset):
        if run := next((run for run in runs if run[-1].precedes(weight)), None):
            run.append(weight)
        else:
            runs.append([weight])
    return runs


def _find_offset(weight: Weight) -> Any:
    offset = fake(weight.parts["data"]).storage_offset()
    return offset if type(offset) is int else 0


def _decode(builder: Builder, add: AddArgument, run: Sequence[Weight], real: ir.Type) -> Value:
    spec, parts = run[0].spec, {}
    if isinstance(spec, Dense):
        return add([run[0].parts["data"]], ir.Tensor(TYPES[spec.dtype], spec.shape))
    factors = _list_factors(spec) if len(run) > 1 else []
    format = replace(spec.format, has_global_scale=False) if factors else spec.format
    rows = sum(weight.rows for weight in run)
    encoding = replace(spec, format=format, shape=(rows, spec.shape[1])).encoding
    for name, tensor in encoding.list_arguments().items():
        if name in factors:
            parts[name] = builder.splat(1, tensor.type, tensor.shape)
        else:
            parts[name] = add([weight.parts[name] for weight in run], tensor)
    return encoding.decode(builder, parts, real)


def _quantize(builder: Builder, add: AddArgument, x: Value, numerics: Numerics) -> Value:
    if (own := numerics.activations) is None:
        return x
    encoding = Encoding.of(own.format, x.shape)
    tensors = encoding.list_arguments()
    given = {
        name: add([node], tensors[name])
        for name, node in zip(own.given, numerics.static_scales, strict=True)
    }
    return encoding.round_trip(builder, x, own.recipe, given)


def write_matmuls(
    builder: Builder, add: AddArgument, x: Value, products: Sequence[Product]
) -> dict[Weight, Value]:
    """The sums of each weight."""
    sums, inputs = {}, dict[Numerics, Value]()
    for run in join_weights(products):
        numerics = run[0].numerics
        if numerics not in inputs:
            inputs[numerics] = _quantize(builder, add, x, numerics)
        real = x.type if numerics.round_weights else F32
        joint = builder.matmul(inputs[numerics], _decode(builder, add, run, real))
        if len(run) == 1:
            sums[run[0]] = joint
            continue
        ends = itertools.accumulate((weight.rows for weight in run), initial=0)
        for weight, (start, end) in zip(run, itertools.pairwise(ends), strict=True):
            own = builder.slice(joint, {1: range(start, end)})
            assert isinstance(weight.spec, TensorSpec)
            for name in _list_factors(weight.spec):
                type = TYPES[weight.spec.parts[name].dtype]
                factor = add([weight.parts[name]], ir.Tensor(type, ()))
                reads = [(own, ir.loops(2)), (factor, ())]
                own = builder.generic(own.shape, reads, lambda a, b: a * b.cast(F32))
            sums[weight] = own
    return sums
