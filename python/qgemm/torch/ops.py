"""The custom ops in `torch.ops.qgemm`.

An op takes a quantized tensor as the list of its parts and a format, which is a name or the JSON
of a `TensorSpec`. Strings say all, so traced graphs can be cached and used by other processes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from qgemm.errors import Error
from qgemm.formats.format import get_format
from qgemm.formats.spec import TensorSpec
from qgemm.formats.storage import store_shape
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import count_blocks
from qgemm.ops import quantize as quantization
from qgemm.ops.moe.call import compile_layer, describe_layer
from qgemm.torch._parts import (
    Tensor,
    find_shape,
    list_parts,
    wrap_parts,
)
from qgemm.torch._products import prepare_fused_linear, prepare_linear, warn_if_slow

_LIBRARY = torch.library.Library("qgemm", "DEF")


def _register(schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> None:
    name = _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"qgemm::{name}", fake, lib=_LIBRARY)


def _quantize(
    x: Tensor,
    format: str,
    recipe: str | None = None,
    global_scale: Tensor | None = None,
    scale_layout: str = "row",
) -> list[Tensor]:
    # The result of an op must not be its argument.
    own = None if global_scale is None else global_scale.clone()
    return list(list_parts(quantization.quantize(x, format, recipe, own, scale_layout)).values())


def _quantize_fake(
    x: Tensor,
    format: str,
    recipe: str | None = None,
    global_scale: Tensor | None = None,
    scale_layout: str = "row",
) -> list[Tensor]:
    # The shape of `x` may be symbolic, and parts' blocks depend only on the rank.
    spec, results = TensorSpec(get_format(format), (1,) * x.ndim), []
    for name, part in spec.parts.items():
        shape = count_blocks(tuple(x.shape), part.block) if part.shape else ()
        if name in spec.format.per_block:
            shape = store_shape(shape, scale_layout)
        results.append(x.new_empty(shape, dtype=getattr(torch, part.dtype)))
    return results


def _dequantize(parts: Sequence[Tensor], format: str, dtype: Any = torch.float32) -> Tensor:
    return quantization.dequantize(wrap_parts(parts, format), dtype)


def _dequantize_fake(parts: Sequence[Tensor], format: str, dtype: Any = torch.float32) -> Tensor:
    shape = find_shape(format, tuple(parts[0].shape), parts[0].element_size())
    return parts[0].new_empty(shape, dtype=dtype)


def _product_fake(x: Tensor, parts: Sequence[Tensor], *_: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], parts[0].shape[0]))


# The options of `qgemm.moe` that the op has, in order, as a schema spells them.
_MOE_OPTIONS = {
    "interleave": "int? {}=None",
    **dict.fromkeys(
        ("gate_up_scales", "gate_up_bias", "down_scales", "down_bias"), "Tensor? {}=None"
    ),
    **dict.fromkeys(("inputs", "hidden"), "str? {}=None"),
    **dict.fromkeys(("input_scale", "hidden_scale"), "Tensor? {}=None"),
    "recipe": "str? {}=None",
    "scale_layout": "str {}='row'",
    "weigh_hidden": "bool {}=False",
}


def _wrap_experts(parts: Sequence[Tensor], format: str | None) -> QuantizedTensor | Tensor:
    if format is not None:
        return wrap_parts(parts, format)
    if len(parts) != 1:
        raise Error(f"expected a format with {len(parts)} parts, but got None")
    return parts[0]


def _moe(
    x: Tensor,
    experts: Tensor,
    weights: Tensor,
    gate_up: Sequence[Tensor],
    gate_up_format: str | None,
    down: Sequence[Tensor],
    down_format: str | None,
    activation: str | None = None,
    *options: Any,
) -> Tensor:
    matrices = _wrap_experts(gate_up, gate_up_format), _wrap_experts(down, down_format)
    named = dict(zip(_MOE_OPTIONS, options, strict=False))
    layer, arguments = describe_layer(x, experts, weights, *matrices, **named)
    function = compile_layer(replace(layer, activation=activation or layer.activation), None, None)
    warn_if_slow(function, f"experts of shape {layer.gate_up.shape}")
    return function(*arguments).view(*x.shape[:-1], layer.down.shape[1])


def _moe_fake(
    x: Tensor,
    experts: Tensor,
    weights: Tensor,
    gate_up: Sequence[Tensor],
    gate_up_format: str | None,
    down: Sequence[Tensor],
    *_: Any,
) -> Tensor:
    return x.new_empty((*x.shape[:-1], down[0].shape[1]))


_register(
    "quantize(Tensor x, str format, str? recipe=None, Tensor? global_scale=None, "
    "str scale_layout='row') -> Tensor[]",
    _quantize,
    _quantize_fake,
)
_register(
    "dequantize(Tensor[] parts, str format, ScalarType dtype=float) -> Tensor",
    _dequantize,
    _dequantize_fake,
)
_register(
    "linear(Tensor x, Tensor[] parts, str format, Tensor? bias=None, str? activations=None, "
    "bool batch_invariant=False) -> Tensor",
    lambda *arguments: prepare_linear(*arguments).run(),
    _product_fake,
)
_register(
    "fused_linear(Tensor x, Tensor[] parts, str[] formats, str epilogue, "
    "Tensor[] extras) -> Tensor",
    lambda *arguments: prepare_fused_linear(*arguments).run(),
    _product_fake,
)
_register(
    "moe(Tensor x, Tensor experts, Tensor weights, Tensor[] gate_up, str? gate_up_format, "
    "Tensor[] down, str? down_format, str? activation=None, "
    f"{', '.join(schema.format(name) for name, schema in _MOE_OPTIONS.items())}) -> Tensor",
    _moe,
    _moe_fake,
)
