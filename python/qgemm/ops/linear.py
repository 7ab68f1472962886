"""Multiplies activations by quantized weights."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from qgemm.errors import Error
from qgemm.formats.encoding import Dense, Rebased
from qgemm.formats.format import REAL_TYPES, Format, expect_one_of, get_format
from qgemm.formats.spec import TensorSpec
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import ROWS
from qgemm.ops.product import Extra, FusedProduct, InputQuantizer, Product
from qgemm.ops.rebase import RebasedTensor
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import as_tensor, name_type
from qgemm.runtime.eager import Call, EagerCalls
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, compile

_CALLS = EagerCalls()


@dataclass(frozen=True)
class Linear:
    """The `FusedProduct` of one weight, plain activations and perhaps a bias.

    Without `rows` their number is dynamic, and without `result` that has the type `real`.
    """

    weight: TensorSpec
    real: str
    bias: str | None = None
    activations: Format | InputQuantizer | None = None
    round_weights: bool = False
    batch_invariant: bool = False
    rows: int | None = None
    schedule: str = ""
    result: str | None = None
    is_rebased: bool = False
    settled: bool = False

    def write(self) -> str:
        expect_one_of("the type of x", self.real, REAL_TYPES)
        if self.bias is not None:
            expect_one_of("the type of bias", self.bias, REAL_TYPES)
        if len(self.weight.shape) != 2:
            raise Error(f"expected w of shape [N, K], but got {self.weight.shape}")
        own = self.activations
        return FusedProduct(
            Dense((ROWS if self.rows is None else self.rows, self.weight.shape[1]), self.real),
            (Rebased(self.weight.encoding) if self.is_rebased else self.weight.encoding,),
            (Extra("n", self.bias),) if self.bias else (),
            None,
            self.result or self.real,
            activations=InputQuantizer(own) if isinstance(own, Format) else own,
            round_weights=self.round_weights,
            batch_invariant=self.batch_invariant,
            schedule=self.schedule,
            settled=self.settled,
        ).write("linear")


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_linear(
    spec: str,
    real: Any,
    bias: Any,
    is_rebased: bool,
    activations: Format | None,
    round_weights: bool,
    batch_invariant: bool,
    chip: str | None,
    backend: str | None,
) -> Product:
    """The key is quick to hash: a spec's JSON, and types as the arrays' library has them."""
    weight = TensorSpec.from_json(spec)
    bias = None if bias is None else name_type(bias)
    linear = Linear(weight, name_type(real), bias, activations, round_weights, batch_invariant)
    linear = replace(linear, is_rebased=is_rebased)
    return Product(compile(linear.write(), chip, backend), [weight])


def linear(
    x: Any,
    w: QuantizedTensor | RebasedTensor,
    bias: Any = None,
    backend: str | None = None,
    chip: str | None = None,
    *,
    activations: str | Format | None = None,
    round_weights: bool = False,
    batch_invariant: bool = False,
) -> Any:
    """`x @ dequantize(w).T + bias`, summed in float32 and rounded once to the type of `x`.

    `activations` quantizes `x` to a format first, such as "int8_1x32". `round_weights` rounds
    each decoded weight to the type of `x`. With `batch_invariant`, the bits of a row of the result
    do not depend on the other rows or on their number.
    """
    if pytorch.is_traced():
        from qgemm.torch import _traced

        given = activations, round_weights, batch_invariant
        return _traced.linear(x, w, bias, *given, backend=backend, chip=chip)
    is_rebased = isinstance(w, RebasedTensor)
    q = w.relative if isinstance(w, RebasedTensor) else w
    if not isinstance(q, QuantizedTensor):
        raise Error(f"expected w to be a QuantizedTensor, but got {type(q).__name__}")
    format = None if activations is None else get_format(activations)
    numerics = is_rebased, format, bool(round_weights), bool(batch_invariant)
    options = q.spec.json, *numerics, chip, backend
    parts: Iterable[Any] = q.parts.values()
    if isinstance(w, RebasedTensor):
        parts = *parts, w.row_scales
    others = parts if bias is None else (*parts, bias)
    y = _CALLS.run(x, others, lambda x: _prepare(x, q.spec, parts, bias, options), options)
    if getattr(x, "requires_grad", False) or getattr(bias, "requires_grad", False):
        return pytorch.refuse_backward("qgemm.linear", y, (x, bias))
    return y


def _prepare(
    x: Any, spec: TensorSpec, parts: Iterable[Any], bias: Any, options: tuple[Any, ...]
) -> Call:
    x = as_tensor("x", x)
    shape = tuple(x.shape)
    if len(spec.shape) != 2 or shape[-1:] != spec.shape[1:]:
        raise Error(
            f"expected x of shape [..., K] and w of [N, K], but got {shape} and {spec.shape}"
        )
    if bias is not None:
        bias = as_tensor("bias", bias)
        if tuple(bias.shape) != spec.shape[:1]:
            raise Error(f"expected a bias of shape {spec.shape[:1]}, but got {tuple(bias.shape)}")
    types = x.dtype, None if bias is None else bias.dtype
    product = _compile_linear(options[0], *types, *options[1:])
    return product.arrange(x, list(parts), () if bias is None else (bias,))
