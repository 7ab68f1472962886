"""A mixture-of-experts layer, as one compiled function."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from qgemm import epilogue, ir
from qgemm.errors import Error
from qgemm.formats.encoding import Dense
from qgemm.formats.format import REAL_TYPES, Format, expect_one_of, get_format
from qgemm.formats.recipes import Recipe, expect_recipe, freeze_recipe, read_recipe
from qgemm.formats.tensor import (
    QuantizedTensor,
    check_encoding_global,
    expect_presence,
    list_arrays,
    place_beside,
)
from qgemm.ir.scalars import is_traced
from qgemm.ir.types import Shape
from qgemm.ops.moe.experts import Activations, Projection
from qgemm.ops.moe.layer import Layer, Shared
from qgemm.ops.moe.router import Router
from qgemm.ops.moe.sorting import choose_sort
from qgemm.ops.rebase import RebasedTensor
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import as_tensor_of, find_real_type, name_type, recast
from qgemm.runtime.eager import Call, EagerCalls
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile

_MAX_EXPERTS = 1024
# The sort counts in f32.
_MAX_ROWS = 1 << 24
_GLOBAL_SCALES = "input_scale", "hidden_scale"
_CALLS = EagerCalls()


@dataclass(frozen=True)
class SwiGLU:
    """`t * sigmoid(alpha * t) * (u + shift)`, where `t = min(gate, limit)` and `u` is `up` clamped
    to plus and minus `limit`. `clamps_after` limits the first two factors' product instead of `t`.
    """

    limit: float | None = None
    alpha: float = 1
    shift: float = 0
    clamps_after: bool = False

    def __call__(self, gate: Any, up: Any) -> Any:
        early, late = (None, self.limit) if self.clamps_after else (self.limit, None)
        t = epilogue.clamp(gate, max=early)
        active = epilogue.clamp(t / (1 + epilogue.exp(t * -self.alpha)), max=late)
        if self.limit is not None:
            up = epilogue.clamp(up, -self.limit, self.limit)
        return active * (up + self.shift if self.shift else up)


def _as_tensor_of_shape(name: str, value: Any, types: tuple[str, ...], *shapes: Shape) -> Any:
    tensor = as_tensor_of(name, value, types)
    if tuple(tensor.shape) not in shapes:
        wanted = " or ".join(map(str, dict.fromkeys(shapes)))
        raise Error(f"expected {name} of shape {wanted}, but got {tuple(tensor.shape)}")
    return tensor


def _describe_projection(
    name: str, weight: Any, scales: Any = None, bias: Any = None, parts: int = 1, rank: int = 3
) -> tuple[Projection, list[Any]]:
    """A projection with `parts` results, and its arguments."""
    plain = weight.relative if isinstance(weight, RebasedTensor) and rank == 3 else weight
    if not isinstance(plain, QuantizedTensor):
        plain = as_tensor_of(name, plain)
    shape = tuple(plain.shape)
    if len(shape) != rank or 0 in shape or (rank == 3 and shape[0] > _MAX_EXPERTS):
        wanted = f"[E, N, K] with 1 to {_MAX_EXPERTS} experts" if rank == 3 else "[N, K]"
        raise Error(f"expected {name} of shape {wanted}, but got {shape}")
    if isinstance(plain, QuantizedTensor):
        if plain.scale_layout != "row":
            raise Error(f"expected {name} with scale_layout 'row', but got {plain.scale_layout!r}")
        projection = Projection(plain.spec, isinstance(weight, RebasedTensor))
        shapes = cast(list[Shape], projection.argument_shapes())
        arguments = [recast(*each) for each in zip(plain.parts.values(), shapes, strict=True)]
    else:
        projection, arguments = Projection(Dense(shape, name_type(plain.dtype))), [plain]
    if projection.is_rebased:
        arguments.append(weight.row_scales)
    if scales is not None:
        scales = _as_tensor_of_shape(
            f"{name}_scales", scales, ("float32",), shape[:1], (shape[0], parts)
        )
        projection = replace(projection, scales=math.prod(scales.shape[1:]))
        arguments.append(recast(scales, (shape[0], projection.scales)))
    if bias is not None:
        arguments.append(_as_tensor_of_shape(f"{name}_bias", bias, REAL_TYPES, shape[:2]))
        projection = replace(projection, bias=name_type(arguments[-1].dtype))
    return projection, arguments


def _describe_activations(
    name: str, format: str | Format, recipe: ir.Recipe, scale: Any, layout: str = "row"
) -> Activations:
    if real := find_real_type(format):
        if layout != "row":
            raise Error(f"expected a format for {name} with scale_layout {layout!r}, but got none")
        return Activations(real)
    format = get_format(format)
    expect_recipe(format)
    if format == Format(format.code, format.block) and not any(format.block) and layout == "row":
        return Activations(format, recipe, is_static=scale is not None)
    if format.is_two_level or format.offset is not None or set(format.block_for(3)[:2]) != {1}:
        raise Error(
            f"expected a format for {name} whose blocks stay within a row, without two-level "
            f"scales or offsets, or else one float32 scale for all rows, but got {format}"
        )
    return Activations(format, recipe, layout)


def _list_scale(name: str, value: Any, activations: Activations, x: Any) -> list[Any]:
    expect_presence(name, value, activations.takes_scale)
    return [] if value is None else [place_beside(check_encoding_global(name, value), x)]


def _check_shapes(x: Shape, gate_up: Shape, down: Shape, parts: int, run: int | None) -> None:
    """Of stacks of matrices, or of single ones."""
    *experts, columns, depth = gate_up
    if x[-1:] != (depth,) or (*down[:-2], parts * down[-1]) != (*experts, columns):
        stack, whose = ("E, ", "") if experts else ("", "a shared ")
        raise Error(
            f"expected x of shape [..., K], {whose}gate_up of [{stack}{'2 * ' * (parts > 1)}H, K] "
            f"and down of [{stack}N, H], but got {x}, {gate_up} and {down}"
        )
    if run is not None and parts == 1:
        raise Error(f"expected no interleave without a gate, but got {run!r}")
    if run is not None and (type(run) is not int or run < 1 or down[-1] % run):
        raise Error(f"expected interleave to be None or to divide {down[-1]}, but got {run!r}")


def _describe_routing(
    rows: Shape, held: int, experts: Any, weights: Any, bias: Any, places: Any
) -> tuple[dict[str, Any], list[Any]]:
    """Some fields of a `Layer` that holds `held` experts, and their arguments."""
    fields: dict[str, Any] = {"index": "int32"}
    if places is not None:
        places = as_tensor_of("expert_map", places, ("int32",))
        if len(shape := tuple(places.shape)) != 1 or not shape[0]:
            raise Error(f"expected expert_map to have an entry for each expert, but got {shape}")
        fields["mapped"] = shape[0]
    if isinstance(experts, Router):
        experts.check(count := fields.get("mapped", held), bias is not None)
        matrices = [_as_tensor_of_shape("the router's logits", weights, REAL_TYPES, (*rows, count))]
        fields |= {"router": experts, "picks": experts.picks}
        if bias is not None:
            bias = _as_tensor_of_shape("router_bias", bias, REAL_TYPES, (count,))
            fields["router_bias"] = name_type(bias.dtype)
    else:
        if bias is not None:
            raise Error("expected a Router in the place of the picks, since there is a router_bias")
        experts = as_tensor_of("experts", experts, ("int32", "int64"))
        if not (shape := tuple(experts.shape)) or shape[:-1] != rows or shape[-1] == 0:
            raise Error(f"expected one or more experts for each of {rows} rows, but got {shape}")
        matrices = [experts, _as_tensor_of_shape("weights", weights, REAL_TYPES, shape)]
        fields |= {"index": name_type(experts.dtype), "picks": shape[-1]}
    fields["routing"] = name_type(matrices[-1].dtype)
    tokens = math.prod(rows)
    if (picks := tokens * fields["picks"]) > (most := _MAX_ROWS - 128 * (held + 1)):
        raise Error(f"expected at most {most} picks of experts in one call, but got {picks}")
    arguments = [recast(each, (tokens, each.shape[-1])) for each in matrices]
    return fields, arguments + [each for each in (bias, places) if each is not None]


def _as_pair(name: str, value: Any) -> Sequence[Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise Error(f"expected {name} to be a pair, but got {type(value).__name__}")
    return value


def _describe_shared(
    x: Shape, pair: Any, weights: Any, layer: Layer
) -> tuple[Shared | None, list[Any]]:
    if pair is None:
        if weights is not None:
            raise Error("expected a shared expert next to shared_weights, but got None")
        return None, []
    gate_up, down = _as_pair("shared", pair)
    first, arguments = _describe_projection("the shared gate_up", gate_up, rank=2)
    second, further = _describe_projection("the shared down", down, rank=2)
    _check_shapes(x, first.shape, second.shape, layer.parts, layer.run)
    if second.shape[0] != (columns := layer.down.shape[1]):
        raise Error(f"expected a shared down of {columns} rows, but got shape {second.shape}")
    first, second = (replace(each, rounded_to=layer.down.rounded_to) for each in (first, second))
    if weights is None:
        return Shared(first, second), arguments + further
    weights = _as_tensor_of_shape("shared_weights", weights, REAL_TYPES, x[:-1], (*x[:-1], 1))
    further.append(recast(weights, (math.prod(x[:-1]),)))
    return Shared(first, second, name_type(weights.dtype)), arguments + further


def _view_out(out: Any, shape: Shape, type: str) -> Any:
    """As the function takes it. A reshape must not copy."""
    tensor = _as_tensor_of_shape("out", out, (type,), shape)
    tensor = out if isinstance(out, np.ndarray) else tensor
    is_dense = getattr(getattr(tensor, "flags", None), "c_contiguous", True)
    if not (tensor.is_contiguous() if isinstance(tensor, pytorch.tensor_class()) else is_dense):
        raise Error("expected out to be dense and row-major, but got a strided array")
    return recast(tensor, (math.prod(shape[:-1]), shape[-1])) if shape else tensor


_trace_swiglu = functools.lru_cache(REMEMBERED_FUNCTIONS)(epilogue.trace)


def trace_activation(activation: Any, fast_math: Any, is_gated: Any) -> str:
    """Any function but our own may read numbers that have changed since the last call."""
    if is_traced(activation):
        return activation
    if not callable(activation):
        raise Error(f"expected the activation to be a function, but got {activation!r:.200}")
    if not is_gated and type(activation) is SwiGLU:
        raise Error("expected an activation of one value without a gate, but got a SwiGLU")
    trace = _trace_swiglu if type(activation) is SwiGLU else epilogue.trace
    return trace(activation, 2 if is_gated else 1, bool(fast_math))


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def compile_layer(layer: Layer, chip: str | None, backend: str | None) -> Function:
    return compile(layer.write(), chip, backend)


def describe_layer(
    x: Any,
    experts: Any,
    weights: Any,
    gate_up: Any,
    down: Any,
    activation: Callable[..., Any] | str = SwiGLU(),
    *,
    interleave: int | None = None,
    gate_up_scales: Any = None,
    gate_up_bias: Any = None,
    down_scales: Any = None,
    down_bias: Any = None,
    inputs: str | Format | None = None,
    hidden: str | Format | None = None,
    input_scale: Any = None,
    hidden_scale: Any = None,
    recipe: Recipe = None,
    scale_layout: str = "row",
    weigh_hidden: bool = False,
    observe_amax: bool = False,
    sort: bool | None = None,
    fast_math: bool = False,
    round_weights: bool = False,
    gated: bool = True,
    empty_slots: bool = False,
    expert_map: Any = None,
    router_bias: Any = None,
    shared: Any = None,
    shared_weights: Any = None,
    batch_invariant: bool = False,
    slab_bytes: int | None = None,
    chip: str | None = None,
) -> tuple[Layer, list[Any]]:
    """Internal: the program for a call of `moe`, and its arguments."""
    x, parts = as_tensor_of("x", x), 2 if gated else 1
    first, first_arguments = _describe_projection(
        "gate_up", gate_up, gate_up_scales, gate_up_bias, parts
    )
    second, second_arguments = _describe_projection("down", down, down_scales, down_bias)
    _check_shapes(shape := tuple(x.shape), first.shape, second.shape, parts, interleave)
    fields, routing = _describe_routing(
        shape[:-1], first.shape[0], experts, weights, router_bias, expert_map
    )
    expect_one_of("scale_layout", scale_layout, ("row", "128x4"))
    if slab_bytes is not None and not (type(slab_bytes) is int and 0 <= slab_bytes < 1 << 63):
        raise Error(f"expected slab_bytes to be None or a number of bytes, but got {slab_bytes!r}")
    tokens, real, is_mapped = math.prod(shape[:-1]), name_type(x.dtype), expert_map is not None
    if sort is None and (scale_layout != "row" or is_mapped or batch_invariant):
        sort = True
    elif not sort and scale_layout != "row":
        raise Error(f"expected scale_layout 'row' without a sort, but got {scale_layout!r}")

    if round_weights:
        first, second = (replace(each, rounded_to=real) for each in (first, second))
    formulas, inputs = read_recipe(recipe, fast_math), inputs or real
    layer = Layer(
        real,
        gate_up=first,
        down=second,
        run=interleave,
        activation=trace_activation(activation, fast_math, gated),
        inputs=_describe_activations("inputs", inputs, formulas, input_scale),
        hidden=_describe_activations(
            "hidden", hidden or inputs, formulas, hidden_scale, scale_layout
        ),
        sorts=bool(sort),
        weighs_hidden=bool(weigh_hidden),
        observes_amax=bool(observe_amax),
        has_empty_slots=is_mapped or (bool(empty_slots) and "router" not in fields),
        parts=parts,
        batch_invariant=bool(batch_invariant),
        slab_bytes=slab_bytes,
        **fields,
    )
    for each in (layer.inputs, layer.hidden) if batch_invariant else ():
        if each.is_whole and not each.is_static:
            raise Error(
                "expected activations whose rows share no computed scale with batch_invariant, "
                f"but got {each.format}"
            )
    expert, shared_arguments = _describe_shared(shape, shared, shared_weights, layer)
    layer = replace(layer, shared=expert)
    return choose_sort(layer, tokens, chip) if sort is None else layer, [
        recast(x, (tokens, shape[-1])),
        *routing,
        *_list_scale("input_scale", input_scale, layer.inputs, x),
        *first_arguments,
        *_list_scale("hidden_scale", hidden_scale, layer.hidden, x),
        *second_arguments,
        *shared_arguments,
    ]


def _list_weights(gate_up: Any, down: Any, shared: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """What a remembered call needs to know of them, and their arrays."""
    if shared is None and RebasedTensor not in (type(gate_up), type(down)):
        return list_arrays((gate_up, down))
    operands: list[Any] = []
    for each in (gate_up, down):
        operands += [each.relative, each.row_scales] if isinstance(each, RebasedTensor) else [each]
    specs, arrays = list_arrays(
        [*operands, *(() if shared is None else _as_pair("shared", shared))]
    )
    return (specs, isinstance(gate_up, RebasedTensor), isinstance(down, RebasedTensor)), arrays


def moe(
    x: Any,
    experts: Any,
    weights: Any,
    gate_up: Any,
    down: Any,
    activation: Callable[..., Any] | str = SwiGLU(),
    *,
    backend: str | None = None,
    chip: str | None = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """The sum over each token's picks of `weight * down[e] @ activation(gate[e] @ x, up[e] @ x)`.

    `x` is [..., K], and `experts` and `weights` are [..., S], or else a `Router` and its logits.
    `gate_up` is [E, 2 * H, K] and `down` [E, N, H]; each is an array, a `QuantizedTensor` or a
    `RebasedTensor`. The result is [..., N], in the type of `x`. `activation` is traced on every
    call, unless it is a `SwiGLU` or what `epilogue.trace` returns. docs/guide/moe.md lists the
    `options`.
    """
    if pytorch.is_traced():
        from qgemm.torch import _traced

        operands = [x, experts, weights, gate_up, down]
        return _traced.moe(operands, activation, options, backend=backend, chip=chip, out=out)
    router = experts if isinstance(experts, Router) else None
    specs, others = _list_weights(gate_up, down, options.get("shared"))
    others += (weights,) if router else (experts, weights)
    key: list[Any] = [specs, router, chip, backend]
    tensor = pytorch.tensor_class()
    for name, value in options.items():
        if name in _GLOBAL_SCALES and value is not None:
            options[name] = value = place_beside(check_encoding_global(name, value), x)
        if isinstance(value, tensor):
            key.append(name)
            others.append(value)
        elif name != "shared":
            key.append((name, freeze_recipe(value) if name == "recipe" else value))
    outs = () if out is None else _as_pair("out", out) if options.get("observe_amax") else (out,)

    def prepare(x: Any) -> Call:
        layer, arguments = describe_layer(
            x, experts, weights, gate_up, down, activation, chip=chip, **options
        )
        shapes = [(*x.shape[:-1], layer.down.shape[1]), *[()] * layer.observes_amax]
        views = [*map(_view_out, outs, shapes, (layer.real, "float32"))]
        return Call(compile_layer(layer, chip, backend), arguments, shapes, out=views)

    try:
        is_gated = options.get("gated", True)
        if type(activation) is SwiGLU and is_gated:
            key += activation.limit, activation.alpha, activation.shift, activation.clamps_after
        else:
            activation = trace_activation(activation, options.get("fast_math"), is_gated)
            key.append(activation)
        results = _CALLS.run(x, (*others, *outs), prepare, (len(outs), *key))
    except TypeError as error:
        problem = str(error).replace(describe_layer.__name__, "moe")
        raise Error(f"cannot use these arguments of moe: {problem}") from error
    if outs:
        results = tuple(outs) if len(outs) > 1 else out
    if isinstance(results, tuple):
        return pytorch.refuse_backward("qgemm.moe", results[0], (x, *others)), results[1]
    return pytorch.refuse_backward("qgemm.moe", results, (x, *others))
