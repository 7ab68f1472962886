"""Compiles the products of ops and modules, and arranges their arguments."""

import functools
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

from qgemm.errors import Error
from qgemm.formats.encoding import Dense
from qgemm.formats.format import REAL_TYPES, expect_one_of, get_format
from qgemm.formats.spec import TensorSpec
from qgemm.ir.types import ROWS
from qgemm.ops.fused import describe_extra
from qgemm.ops.linear import Linear
from qgemm.ops.product import Extra, FusedProduct, Product, check_product
from qgemm.runtime.arrays import name_type
from qgemm.runtime.eager import Call
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile
from qgemm.torch._parts import (
    Tensor,
    Types,
    describe_parts,
    list_types,
    read_format,
)


class SlowPathWarning(UserWarning):
    """No fast kernel covers a product. Its result is right all the same."""


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def warn_if_slow(function: Function, weight: object) -> None:
    for remark in function.remarks if function.backend == "gpu" else ():
        if "general path" in remark:
            problem = remark.partition("remark: ")[2]
            warnings.warn(f"{weight}: {problem}", SlowPathWarning, stacklevel=1)


def _compile_product(text: str, weights: Sequence[TensorSpec]) -> Product:
    function = compile(text)
    warn_if_slow(function, weights[0])
    return Product(function, weights)


def _arrange(
    product: Product, x: Tensor, parts: Sequence[Tensor], others: Sequence[Tensor]
) -> Call:
    if not x.ndim or x.shape[-1] != product.weight_shape[1]:
        check_product(tuple(x.shape), [product.weight_shape])
    return product.arrange(x, parts, others)


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_linear(
    format: str, parts: Types, x: Any, bias: Any, activations: str | None, batch_invariant: bool
) -> Product:
    linear = Linear(
        describe_parts(format, parts),
        name_type(x),
        None if bias is None else name_type(bias),
        None if activations is None else get_format(activations),
        batch_invariant=batch_invariant,
    )
    return _compile_product(linear.write(), [linear.weight])


def prepare_linear(
    x: Tensor,
    parts: Sequence[Tensor],
    format: str,
    bias: Tensor | None = None,
    activations: str | None = None,
    batch_invariant: bool = False,
) -> Call:
    types = list_types(parts), x.dtype, None if bias is None else bias.dtype
    product = _compile_linear(format, *types, activations, batch_invariant)
    return _arrange(product, x, parts, () if bias is None else (bias,))


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_fused_linear(
    formats: tuple[str, ...], parts: Types, x: Any, epilogue: str, extras: tuple[Extra, ...]
) -> Product:
    counts = [len(read_format(format).parts) for format in formats]
    if not formats or sum(counts) != len(parts):
        raise Error(f"expected {sum(counts)} parts for the formats {formats}, but got {len(parts)}")
    ends = itertools.pairwise(itertools.accumulate(counts, initial=0))
    specs = [
        describe_parts(format, parts[a:b]) for format, (a, b) in zip(formats, ends, strict=True)
    ]
    check_product(specs[0].shape[-1:], [spec.shape for spec in specs])
    expect_one_of("the type of x", real := name_type(x), REAL_TYPES)
    weights = tuple(spec.encoding for spec in specs)
    product = FusedProduct(Dense((ROWS, specs[0].shape[1]), real), weights, extras, epilogue, real)
    return _compile_product(product.write(), specs)


def prepare_fused_linear(
    x: Tensor,
    parts: Sequence[Tensor],
    formats: Sequence[str],
    epilogue: str,
    extras: Sequence[Tensor],
) -> Call:
    kinds, others = [], []
    for index, extra in enumerate(extras if parts else ()):
        shape = (*x.shape[:-1], *parts[0].shape[:1])
        kind, tensor = describe_extra(f"extra {index}", extra, shape)
        kinds.append(kind)
        others.append(tensor)
    types = list_types(parts), x.dtype
    product = _compile_fused_linear(tuple(formats), *types, epilogue, tuple(kinds))
    return _arrange(product, x, parts, others)
