"""Compiles the products of ops and modules, and arranges their arguments."""

import functools
import itertools
import json
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from qgemm.errors import Error
from qgemm.formats.encoding import Dense
from qgemm.formats.format import REAL_TYPES, expect_one_of
from qgemm.formats.recipes import Recipe, read_recipe
from qgemm.formats.spec import TensorSpec
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import ROWS
from qgemm.ops.fused import describe_extra
from qgemm.ops.linear import Linear
from qgemm.ops.moe.call import compile_layer, describe_layer
from qgemm.ops.moe.layer import Layer
from qgemm.ops.product import Extra, FusedProduct, InputQuantizer, Product, check_product
from qgemm.runtime.arrays import name_type
from qgemm.runtime.eager import Call
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile
from qgemm.torch._parts import (
    Tensor,
    Types,
    describe_parts,
    fit_parts,
    list_types,
    read_format,
    wrap_parts,
)

# The options of `qgemm.moe` that the op has, in order, with their types and defaults.
MOE_OPTIONS: dict[str, tuple[str, Any]] = {
    "interleave": ("int?", None),
    **dict.fromkeys(
        ("gate_up_scales", "gate_up_bias", "down_scales", "down_bias"), ("Tensor?", None)
    ),
    **dict.fromkeys(("inputs", "hidden"), ("str?", None)),
    **dict.fromkeys(("input_scale", "hidden_scale"), ("Tensor?", None)),
    "recipe": ("str?", None),
    "scale_layout": ("str", "row"),
    "weigh_hidden": ("bool", False),
    "round_weights": ("bool", False),
    "gated": ("bool", True),
    "empty_slots": ("bool", False),
    "expert_map": ("Tensor?", None),
    "batch_invariant": ("bool", False),
}
_CAST_BY_AUTOCAST = (torch.float32, torch.float16, torch.bfloat16)


class SlowPathWarning(UserWarning):
    """No fast kernel covers a product. Its result is right all the same."""


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def warn_if_slow(function: Function, weight: object) -> None:
    # A slow matmul has a remark, and remarks cost nothing, while schedules take a compilation.
    if function.backend == "gpu" and function.remarks:
        for reason in {each["reason"]: None for each in function.schedules if not each["fast"]}:
            problem = f"{weight}: this matmul takes the slow general path: {reason}"
            warnings.warn(problem, SlowPathWarning, stacklevel=1)


def follow_autocast(x: Tensor) -> Tensor:
    """`x` in the type that autocast gives the input of a `torch.nn.Linear`."""
    if not torch._C._is_any_autocast_enabled() or x.dtype not in _CAST_BY_AUTOCAST:
        return x
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


def read_formulas(recipe: str | None) -> Recipe:
    """An op takes a recipe's name, or its formulas as JSON."""
    try:
        return json.loads(recipe) if recipe and recipe.startswith("{") else recipe
    except ValueError:
        raise Error(f"expected a recipe's name or JSON, but got {recipe!r:.200}") from None


def describe_input(format: str | None, recipe: str | None, static: int) -> InputQuantizer | None:
    """`static` counts the given scales."""
    quantizer = None
    if format is not None:
        formulas = read_recipe(read_formulas(recipe))
        quantizer = InputQuantizer(read_format(format).format, formulas, static > 0)
    if static != len(names := quantizer.given if quantizer else []):
        raise Error(f"expected the static_scales {names}, but got {static} tensors")
    return quantizer


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_product(
    formats: tuple[str, ...],
    parts: Types,
    x: Any,
    epilogue: str | None,
    extras: tuple[Extra, ...],
    options: tuple[str | None, bool, bool, str | None, int, bool],
) -> tuple[Product, list[TensorSpec]]:
    """Without an epilogue it is a linear, and any extra is its bias."""
    counts = [len(read_format(format).parts) for format in formats]
    if epilogue is None:
        counts = [len(parts)]
    elif not formats or sum(counts) != len(parts):
        raise Error(f"expected {sum(counts)} parts for the formats {formats}, but got {len(parts)}")
    ends = itertools.pairwise(itertools.accumulate(counts, initial=0))
    specs = [
        describe_parts(format, parts[a:b]) for format, (a, b) in zip(formats, ends, strict=True)
    ]
    check_product(specs[0].shape[-1:], [spec.shape for spec in specs])
    expect_one_of("the type of x", real := name_type(x), REAL_TYPES)
    activations, batch_invariant, round_weights, recipe, static, settled = options
    numerics: dict[str, Any] = {
        "activations": describe_input(activations, recipe, static),
        "round_weights": round_weights,
        "batch_invariant": batch_invariant,
        "settled": settled,
    }
    if epilogue is None:
        # This is the text of `qgemm.linear`, so that the two share kernels and tuning.
        text = Linear(specs[0], real, extras[0].dtype if extras else None, **numerics).write()
    else:
        rows, weights = Dense((ROWS, specs[0].shape[1]), real), tuple(s.encoding for s in specs)
        text = FusedProduct(rows, weights, extras, epilogue, real, **numerics).write()
    function = compile(text)
    warn_if_slow(function, specs[0])
    return Product(function, specs), specs


def _prepare(
    x: Tensor,
    parts: Sequence[Tensor],
    formats: Sequence[str],
    epilogue: str | None,
    extras: Sequence[tuple[Extra, Tensor]],
    activations: str | None = None,
    batch_invariant: bool = False,
    round_weights: bool = False,
    recipe: str | None = None,
    static_scales: Sequence[Tensor] | None = None,
    *,
    settled: bool,
) -> Call:
    static, kinds = static_scales or (), tuple([kind for kind, _ in extras])
    options = activations, batch_invariant, round_weights, recipe, len(static), settled
    product, specs = _compile_product(
        tuple(formats), list_types(parts), x.dtype, epilogue, kinds, options
    )
    if not x.ndim or x.shape[-1] != product.weight_shape[1]:
        check_product(tuple(x.shape), [product.weight_shape])
    return product.arrange(x, fit_parts(parts, specs), [*(each for _, each in extras), *static])


def prepare_linear(
    x: Tensor,
    parts: Sequence[Tensor],
    format: str,
    bias: Tensor | None = None,
    *options: Any,
    settled: bool = False,
) -> Call:
    extras = [] if bias is None else [(Extra("n", name_type(bias.dtype)), bias)]
    return _prepare(x, parts, (format,), None, extras, *options, settled=settled)


def prepare_fused_linear(
    x: Tensor,
    parts: Sequence[Tensor],
    formats: Sequence[str],
    epilogue: str,
    extras: Sequence[Tensor],
    *options: Any,
    settled: bool = False,
) -> Call:
    described = [
        describe_extra(f"extra {index}", extra, (*x.shape[:-1], *parts[0].shape[:1]))
        for index, extra in enumerate(extras if parts else ())
    ]
    return _prepare(x, parts, formats, epilogue, described, *options, settled=settled)


def _wrap_experts(parts: Sequence[Tensor], format: str | None) -> QuantizedTensor | Tensor:
    if format is not None:
        return wrap_parts(parts, format)
    if len(parts) != 1:
        raise Error(f"expected a format with {len(parts)} parts, but got None")
    return parts[0]


def describe_moe(
    x: Tensor,
    experts: Tensor,
    weights: Tensor,
    gate_up: Sequence[Tensor],
    gate_up_format: str | None,
    down: Sequence[Tensor],
    down_format: str | None,
    activation: str | None = None,
    *options: Any,
) -> tuple[Layer, list[Any]]:
    matrices = _wrap_experts(gate_up, gate_up_format), _wrap_experts(down, down_format)
    named = dict(zip(MOE_OPTIONS, options, strict=False))
    for name in ("inputs", "hidden"):
        if (named.get(name) or "").startswith("{"):
            named[name] = read_format(named[name]).format
    named["recipe"] = read_formulas(named.get("recipe"))
    if activation:
        named["activation"] = activation
    return describe_layer(x, experts, weights, *matrices, **named)


def prepare_moe(x: Tensor, *arguments: Any) -> Call:
    layer, operands = describe_moe(x, *arguments)
    function = compile_layer(layer, None, None)
    warn_if_slow(function, f"experts of shape {layer.gate_up.shape}")
    return Call(function, operands, [(*x.shape[:-1], layer.down.shape[1])])
