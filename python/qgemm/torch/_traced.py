"""`linear`, `quantize`, `dequantize`, `Fused` and `moe` while Dynamo traces them.

Dynamo follows only the public functions here, which pack their arguments into tensors, numbers and
strings. It does not look into those that it allows in the graph. They become custom ops when the
back end traces them, and so the compiled graph needs nothing from this process.
"""

import contextlib
import dataclasses
import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from qgemm.errors import Error
from qgemm.formats.format import REAL_TYPES, Format, expect_one_of, get_format
from qgemm.formats.spec import TensorSpec
from qgemm.formats.tensor import QuantizedTensor, check_encoding_global, expect_presence
from qgemm.ops.fused import FUSED_BY_KEY, _Plain
from qgemm.ops.moe.call import SwiGLU, describe_layer, trace_activation
from qgemm.ops.moe.layer import Layer
from qgemm.ops.moe.router import Router
from qgemm.ops.rebase import RebasedTensor
from qgemm.runtime.arrays import name_type
from qgemm.torch._gradients import refuse_gradient
from qgemm.torch._numerics import spell
from qgemm.torch._parts import Tensor, join_parts, list_part_types, on_device, read_format
from qgemm.torch._programs import Recipe
from qgemm.torch._views import WeightView

_CLASSES = {each.__name__: each for each in (Format, TensorSpec, Router, SwiGLU, RebasedTensor)}
# Added to a dynamic extent, it shows which others follow from that one.
_SHIFT = 1009


class _TracedTensor(QuantizedTensor):
    """The result of a traced call. Its shape may be symbolic, so its spec comes later."""

    def __init__(self, described: tuple[str, tuple[str, ...]], tensors: Sequence[Tensor]):
        self._format, self._shape = described[0], tuple(tensors[0].shape)
        self._fields = {name: tensors[1 + place] for place, name in enumerate(described[1])}

    @functools.cached_property
    def spec(self) -> TensorSpec:  # type: ignore[override]
        return dataclasses.replace(read_format(self._format), shape=self._shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def parts(self) -> dict[str, Any]:
        return dict(self._fields)


class _Quantized(NamedTuple):
    """`spec` may lack its shape."""

    spec: TensorSpec
    shape: tuple[Any, ...]
    parts: list[Tensor]

    @property
    def format(self) -> str:
        """As ops take it."""
        return dataclasses.replace(
            self.spec, shape=(*[1] * (len(self.shape) - 1), int(self.shape[-1]))
        ).json


def _pack(value: Any) -> Any:
    """Tuples stand for objects."""
    if isinstance(value, _TracedTensor):
        return "quantized", value._format, list(value._shape), _pack(list(value._fields.values()))
    if isinstance(value, QuantizedTensor):
        return "quantized", _pack(value.spec), None, _pack(_list_parts(value))
    if isinstance(value, np.ndarray):
        return torch.as_tensor(value)
    if isinstance(value, (list, tuple)):
        return [_pack(each) for each in value]
    if isinstance(value, dict):
        return {name: _pack(each) for name, each in value.items()}
    if isinstance(value, (Format, TensorSpec, Router, SwiGLU, RebasedTensor)):
        kind = type(value).__name__
        return kind, {name: _pack(getattr(value, name)) for name in _list_fields(kind)}
    return value


def _list_parts(q: QuantizedTensor) -> list[Any]:
    if isinstance(q, WeightView):
        return list(q._arrays)
    parts = []
    for field in q._fields.values():
        parts += _list_parts(field) if isinstance(field, QuantizedTensor) else [field]
    return parts


@torch.compiler.assume_constant_result
def _list_fields(kind: str) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(_CLASSES[kind]))


def _unpack(value: Any, stand_in: Callable[[Tensor], Tensor] | None = None) -> Any:
    """With `stand_in`, tensors are replaced by its results, and quantized ones are real."""
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    if isinstance(value, torch.Tensor):
        return stand_in(value) if stand_in else value
    if isinstance(value, list):
        return tuple(_unpack(each, stand_in) for each in value)
    if isinstance(value, dict):
        return {name: _unpack(each, stand_in) for name, each in value.items()}
    if not isinstance(value, tuple):
        return value
    if value[0] != "quantized":
        return _CLASSES[value[0]](**_unpack(value[1], stand_in))
    _, spec, shape, parts = value
    spec = read_format(spec) if isinstance(spec, str) else _unpack(spec)
    if stand_in is None:
        parts = [part.to(parts[0].device) for part in parts]
        return _Quantized(spec, tuple(shape or spec.shape), parts)
    parts = [stand_in(part) for part in parts]
    shape = *parts[0].shape[:-1], int((shape or spec.shape)[-1])
    return join_parts(dataclasses.replace(spec, shape=shape), parts)


def _expect_quantized(name: str, value: Any) -> _Quantized:
    if not isinstance(value, _Quantized):
        raise Error(f"expected {name} to be a QuantizedTensor, but got {type(value).__name__}")
    return value


def _expect_none(**options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise Error(f"expected no {name} under torch.compile, but got one")


def _describe_format(format: str | Format, layout: str) -> tuple[str, tuple[str, ...]]:
    spec = TensorSpec(get_format(format), (1, 1), layout)
    return spec.json, tuple(spec.parts)


def _place(value: Any, device: Any, name: str = "global_scale") -> Tensor:
    if isinstance(value, torch.Tensor):
        return value.to(device, torch.float32).reshape(())
    return torch.full(
        (), float(check_encoding_global(name, value)), device=device, dtype=torch.float32
    )


@torch.compiler.allow_in_graph
def _linear(*packed: Any) -> Tensor:
    x, w, bias, activations, round_weights, batch_invariant = _unpack(list(packed))
    w, activations = _expect_quantized("w", w), activations and spell(activations)
    format = dataclasses.replace(w.spec, shape=tuple(map(int, w.shape))).json
    options = activations, bool(batch_invariant), bool(round_weights)
    return torch.ops.qgemm.linear(x, w.parts, format, bias, *options)


def linear(x: Any, w: Any, bias: Any, *options: Any, **others: Any) -> Any:
    _expect_none(**others)
    return _linear(*_pack([x, w, bias, *options]))


@torch.compiler.allow_in_graph
def _dequantize(packed: Any, dtype: Any) -> Tensor:
    q = _expect_quantized("q", _unpack(packed))
    expect_one_of("dtype", name_type(dtype), REAL_TYPES)
    return torch.ops.qgemm.dequantize(q.parts, q.format, getattr(torch, name_type(dtype)))


def dequantize(q: Any, dtype: Any, **others: Any) -> Any:
    _expect_none(**others)
    return _dequantize(_pack(q), dtype)


def _show_shape(shape: Sequence[Any], like: Tensor) -> Tensor:
    """Only tensors leave a function that is allowed in the graph."""
    return like.new_empty(()).detach().expand(shape)


def _unmark(parts: Sequence[Tensor], spec: TensorSpec, shape: Sequence[Any]) -> list[Tensor]:
    types = list_part_types(spec.format, tuple(shape), spec.scale_layout)
    return [part.reshape(own) for part, (own, _) in zip(parts, types.values(), strict=True)]


@torch.compiler.allow_in_graph
def _quantize(*packed: Any) -> list[Tensor]:
    x, format, recipe, scale, layout = _unpack(list(packed))
    if get_format(format).is_two_level:
        raise Error(f"expected one level of scales under torch.compile, but got {format}")
    recipe = json.dumps(recipe) if isinstance(recipe, dict) else recipe
    scale = None if scale is None else _place(scale, x.device)
    parts = torch.ops.qgemm.quantize(x.detach(), spell(format), recipe, scale, layout)
    return [_show_shape(x.shape, x), *_unmark(parts, TensorSpec(format, (1, 1), layout), x.shape)]


@torch.compiler.assume_constant_result
def _describe_packed(format: Any, layout: str) -> tuple[str, tuple[str, ...]]:
    return _describe_format(_unpack(format), layout)


def quantize(
    x: Any, format: Any, recipe: Any, scale: Any, layout: str, **others: Any
) -> QuantizedTensor:
    _expect_none(**others)
    tensors = _quantize(*_pack([x, format, recipe, scale, layout]))
    return _TracedTensor(_describe_packed(_pack(format), layout), tensors)


class _Described(NamedTuple):
    """A program. An argument is the number of a traced tensor, or a constant. A result is a shape
    and a type's name, or a spec."""

    text: str
    arguments: list[int | float]
    results: list[Any]


# Returns a program, its arguments and its results.
_Describe = Callable[..., tuple[str, Sequence[Any], Sequence[Any]]]


def _describe(describe: _Describe, packed: Any, shift: int) -> tuple[_Described, list[Tensor]]:
    """Calls `describe` on tensors without memory, whose dynamic extents are the example's plus
    `shift`. Also returns the traced tensors."""
    tensors, stand_ins = list[Tensor](), list[Tensor]()

    def stand_in(tensor: Tensor) -> Tensor:
        shape = [
            n if isinstance(n, int) else n.node.hint + shift * (not n.node.expr.is_number)
            for n in tensor.shape
        ]
        tensors.append(tensor)
        stand_ins.append(torch.empty(shape, dtype=tensor.dtype, device="meta"))
        return stand_ins[-1]

    with _disable_current_modes():
        text, arguments, results = describe(*_unpack(packed, stand_in))
    owners = [each.untyped_storage()._cdata for each in stand_ins]
    numbers = [
        owners.index(each.untyped_storage()._cdata) if torch.is_tensor(each) else float(each)
        for each in arguments
    ]
    return _Described(text, numbers, list(results)), tensors


def _fix_extents(packed: Any, rows: Sequence[Any]) -> None:
    """Guards all extents that are not among `rows`."""
    hints = {size.node.hint for size in rows if not isinstance(size, int)}
    for tensor in torch.utils._pytree.tree_leaves(packed):
        for dim, size in enumerate(getattr(tensor, "shape", ())):
            if not isinstance(size, int) and (dim >= len(rows) or size.node.hint not in hints):
                int(size)


def _find_shapes(describe: _Describe, packed: Any, example: _Described, rows: Any) -> list[Any]:
    """Those of the results. They have the symbolic `rows` if one program serves all numbers."""
    with contextlib.suppress(Error):
        other = _describe(describe, packed, _SHIFT)[0]
        shapes = [list(result.shape) for result in example.results]
        changes = [
            (shape, dim, size - shape[dim])
            for shape, result in zip(shapes, other.results, strict=True)
            for dim, size in enumerate(result.shape)
            if size != shape[dim]
        ]
        if example.text == other.text and all(
            change == _SHIFT and dim < len(rows) and not isinstance(rows[dim], int)
            for _, dim, change in changes
        ):
            for shape, dim, _ in changes:
                shape[dim] = rows[dim]
            return shapes
    _fix_extents(packed, ())
    return [result.shape for result in example.results]


def _run(describe: _Describe, packed: Any, x: Any, name: str) -> list[Any]:
    """Emits the program that `describe` returns. A quantized result is a list of tensors."""
    x = _unpack(x)
    rows, like = tuple(x.shape[:-1]), x.parts[0] if isinstance(x, _Quantized) else x
    _fix_extents(packed, rows)
    with on_device(like.device):
        example, tensors = _describe(describe, packed, 0)
        shapes = _find_shapes(describe, packed, example, rows)
    inputs = [
        tensors[n].detach().to(like.device)
        if isinstance(n, int)
        else like.new_full((), n, dtype=torch.float32)
        for n in example.arguments
    ]
    results: list[Any] = []
    for result, shape in zip(example.results, shapes, strict=True):
        if isinstance(result, TensorSpec):
            types = list_part_types(result.format, tuple(shape), result.scale_layout)
            types.pop("global_scale", None)
            results.append(
                [like.new_empty(own, dtype=type).detach() for own, type in types.values()]
            )
        else:
            results.append(like.new_empty(shape, dtype=getattr(torch, result.dtype)).detach())
    recipe = Recipe(example.text, example.text, [[n] for n in range(len(inputs))], ())
    torch.ops.qgemm.run(recipe.encode(), inputs, torch.utils._pytree.tree_leaves(results))
    return [
        [_show_shape(shape, like), *each]
        if isinstance(each, list)
        else refuse_gradient(each, name, *tensors)
        for each, shape in zip(results, shapes, strict=True)
    ]


@torch.compiler.allow_in_graph
def _fused(key: str, x: Any, weights: Any, extras: Any, scale: Any) -> list[Any]:
    fused = FUSED_BY_KEY[key]
    _expect_none(chip=fused._where[0], backend=fused._where[1])
    expect_presence("global_scale", scale, fused._has_global)
    own = _unpack(x)
    device = (own.parts[0] if isinstance(own, _Quantized) else own).device
    scale = None if scale is None else _place(_unpack(scale), device).clone()
    formats: list[bool] = []

    def describe(x: Any, weights: Any, extras: Any, scale: Any) -> Any:
        text, arguments, results = fused._describe(x, weights, extras)
        formats[:] = [isinstance(r, TensorSpec) and r.format.has_global_scale for r in results]
        return text, [*arguments, *[scale] * sum(formats)], results

    results = _run(describe, [x, weights, extras, scale], x, "qgemm.Fused")
    return [[*each, scale] if has else each for each, has in zip(results, formats, strict=True)]


@torch.compiler.assume_constant_result
def _describe_output(key: str, place: int) -> tuple[str, tuple[str, ...]]:
    outputs: Any = FUSED_BY_KEY[key]._outputs
    layout = FUSED_BY_KEY[key]._layout
    return _describe_format(outputs[place] if isinstance(outputs, tuple) else outputs, layout)


def fused(key: str, *arguments: Any) -> Any:
    results = [
        _TracedTensor(_describe_output(key, place), each) if isinstance(each, list) else each
        for place, each in enumerate(_fused(key, *_pack(list(arguments))))
    ]
    return results[0] if len(results) == 1 else tuple(results)


@torch.compiler.allow_in_graph
def _moe(arguments: list[Any], options: dict[str, Any]) -> list[Tensor]:
    tokens, layers = math.prod(getattr(arguments[0], "shape", ())[:-1]), list[Layer]()
    # An exported graph has to serve every number of tokens.
    if (
        torch.compiler.is_exporting()
        and not isinstance(tokens, int)
        and options.get("sort") is None
    ):
        options = {**options, "sort": True}

    def describe(arguments: Any, options: Any) -> Any:
        layer, operands = describe_layer(*arguments, **options)
        layers.append(layer)
        # The example decides who sorts.
        chosen = {name: getattr(layers[0], name) for name in ("sorts", "gathers", "range_ends")}
        layer = dataclasses.replace(layer, **chosen)
        y = _Plain((*arguments[0].shape[:-1], layer.down.shape[1]), layer.real)
        return layer.write(), operands, [y, *[_Plain((), "float32")] * layer.observes_amax]

    results = _run(describe, [arguments, options], arguments[0], "qgemm.moe")
    if ends := layers[0].range_ends:
        # A guard, as more tokens would each read their experts' weights.
        bool(tokens <= ends[-1])
    return results


@torch.compiler.assume_constant_result
def _trace_activation(activation: Any, fast_math: Any, is_gated: Any) -> str:
    return trace_activation(activation, fast_math, is_gated)


def moe(arguments: list[Any], activation: Any, options: dict[str, Any], **others: Any) -> Any:
    _expect_none(**others)
    if not isinstance(activation, (SwiGLU, str)):
        is_gated = options.get("gated", True)
        activation = _trace_activation(activation, options.get("fast_math"), is_gated)
    results = _moe(_pack([*arguments, activation]), _pack(options))
    return results[0] if len(results) == 1 else tuple(results)
