"""The custom ops in `torch.ops.qgemm`.

An op takes a quantized tensor as the list of its parts and a format, which is a name or the JSON
of a `TensorSpec`. Strings say all, so traced graphs can be cached and used by other processes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from qgemm.ops import quantize as quantization
from qgemm.runtime.eager import EagerCalls
from qgemm.torch._gradients import register_gradient, skip_idle_autograd
from qgemm.torch._parts import (
    Tensor,
    find_shape,
    list_part_types,
    list_parts,
    mark_layout,
    read_format,
    wrap_parts,
)
from qgemm.torch._products import (
    MOE_OPTIONS,
    follow_autocast,
    prepare_fused_linear,
    prepare_linear,
    prepare_moe,
    read_formulas,
)
from qgemm.torch._programs import register_run

_LIBRARY = torch.library.Library("qgemm", "DEF")
_LINEAR_CALLS = EagerCalls()


def _register(
    schema: str, real: Callable[..., Any], fake: Callable[..., Any], is_product: bool = True
) -> None:
    name = _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"qgemm::{name}", fake, lib=_LIBRARY)
    register_gradient(name, _LIBRARY)

    # PyTorch's own rule would cast the scales too.
    def autocast(x: Tensor, *arguments: Any) -> Tensor:
        x = follow_autocast(x)
        with torch._C._DisableAutocast():
            return getattr(torch.ops.qgemm, name)(x, *arguments)

    for backend in ("CPU", "CUDA") if is_product else ():
        _LIBRARY.impl(name, autocast, f"Autocast{backend}")
        skip_idle_autograd(name, real, backend, _LIBRARY)


def _quantize(
    x: Tensor,
    format: str,
    recipe: str | None = None,
    global_scale: Tensor | None = None,
    scale_layout: str = "row",
) -> list[Tensor]:
    q = quantization.quantize(
        x, read_format(format).format, read_formulas(recipe), global_scale, scale_layout
    )
    return [
        part.view(mark_layout(tuple(part.shape), x.ndim, scale_layout))
        if name in q.format.per_block
        else part
        for name, part in list_parts(q).items()
    ]


def _quantize_fake(
    x: Tensor,
    format: str,
    recipe: str | None = None,
    global_scale: Tensor | None = None,
    scale_layout: str = "row",
) -> list[Tensor]:
    own = read_format(format).format
    return [
        x.new_empty(mark_layout(s, x.ndim, scale_layout) if name in own.per_block else s, dtype=t)
        for name, (s, t) in list_part_types(own, tuple(x.shape), scale_layout).items()
    ]


def _dequantize(parts: Sequence[Tensor], format: str, dtype: Any = torch.float32) -> Tensor:
    return quantization.dequantize(wrap_parts(parts, format), dtype)


def _dequantize_fake(parts: Sequence[Tensor], format: str, dtype: Any = torch.float32) -> Tensor:
    shape = find_shape(format, tuple(parts[0].shape), parts[0].element_size())
    return parts[0].new_empty(shape, dtype=dtype)


def _linear(
    x: Tensor, parts: Sequence[Tensor], format: str, bias: Tensor | None = None, *options: Any
) -> Tensor:
    # Only the last option, `static_scales`, has tensors.
    plain, static = options[:4], (options[4] or () if len(options) > 4 else ())
    return _LINEAR_CALLS.run(
        x,
        (*parts, *static) if bias is None else (*parts, *static, bias),
        lambda x: prepare_linear(x, parts, format, bias, *options),
        (format, len(parts), len(static), plain),
    )


def _product_fake(x: Tensor, parts: Sequence[Tensor], *_: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], parts[0].shape[0]))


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
    is_product=False,
)
_register(
    "dequantize(Tensor[] parts, str format, ScalarType dtype=float) -> Tensor",
    _dequantize,
    _dequantize_fake,
    is_product=False,
)
_register(
    "linear(Tensor x, Tensor[] parts, str format, Tensor? bias=None, str? activations=None, "
    "bool batch_invariant=False, bool round_weights=False, str? recipe=None, "
    "Tensor[]? static_scales=None) -> Tensor",
    _linear,
    _product_fake,
)
_register(
    "fused_linear(Tensor x, Tensor[] parts, str[] formats, str epilogue, "
    "Tensor[] extras, str? activations=None, bool batch_invariant=False, "
    "bool round_weights=False, str? recipe=None, Tensor[]? static_scales=None) -> Tensor",
    lambda *arguments: prepare_fused_linear(*arguments).run(),
    _product_fake,
)
_register(
    "moe(Tensor x, Tensor experts, Tensor weights, Tensor[] gate_up, str? gate_up_format, "
    "Tensor[] down, str? down_format, str? activation=None, "
    + ", ".join(f"{type} {name}={default!r}" for name, (type, default) in MOE_OPTIONS.items())
    + ") -> Tensor",
    lambda *arguments: prepare_moe(*arguments).run(),
    _moe_fake,
)
register_run(_LIBRARY)
