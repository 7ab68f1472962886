"""A mixture-of-experts layer, as one compiled function."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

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
from qgemm.ops.moe.layer import Layer
from qgemm.ops.rebase import RebasedTensor
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import as_tensor_of, find_real_type, name_type, recast
from qgemm.runtime.eager import Call, EagerCalls
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile

_MAX_EXPERTS = 1024
# The sort counts in f32.
_MAX_ROWS = 1 << 24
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
    name: str, weight: Any, scales: Any, bias: Any, parts: int
) -> tuple[Projection, list[Any]]:
    """A projection with `parts` results, and its arguments."""
    plain = weight.relative if isinstance(weight, RebasedTensor) else weight
    if not isinstance(plain, QuantizedTensor):
        plain = as_tensor_of(name, plain)
    shape = tuple(plain.shape)
    if len(shape) != 3 or not 1 <= shape[0] <= _MAX_EXPERTS or 0 in shape:
        raise Error(
            f"expected {name} of shape [E, N, K] with 1 to {_MAX_EXPERTS} experts, but got {shape}"
        )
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
    name: str, format: str | Format, recipe: ir.Recipe, layout: str = "row"
) -> Activations:
    if real := find_real_type(format):
        if layout != "row":
            raise Error(f"expected a format for {name} with scale_layout {layout!r}, but got none")
        return Activations(real)
    format = get_format(format)
    expect_recipe(format)
    if format.is_two_level or format.offset is not None or set(format.block_for(3)[:2]) != {1}:
        raise Error(
            f"expected a format for {name} whose blocks stay within a row, without two-level "
            f"scales or offsets, but got {format}"
        )
    return Activations(format, recipe, layout)


def _list_global_scale(name: str, value: Any, activations: Activations, x: Any) -> list[Any]:
    expect_presence(name, value, activations.has_global_scale)
    return [] if value is None else [place_beside(check_encoding_global(name, value), x)]


def _check_shapes(x: Shape, picks: Shape, gate_up: Shape, down: Shape, run: int | None) -> None:
    experts, columns, depth = gate_up
    if x[-1:] != (depth,) or columns % 2 or (down[0], 2 * down[2]) != (experts, columns):
        raise Error(
            "expected x of shape [..., K], gate_up of [E, 2 * H, K] and down of [E, N, H], "
            f"but got {x}, {gate_up} and {down}"
        )
    if len(picks) != len(x) or picks[:-1] != x[:-1] or picks[-1] == 0:
        raise Error(f"expected one or more experts for each row of {x}, but got shape {picks}")
    if run is not None and (type(run) is not int or run < 1 or down[2] % run):
        raise Error(f"expected interleave to be None or to divide {down[2]}, but got {run!r}")
    if (rows := math.prod(picks)) > (most := _MAX_ROWS - 128 * experts):
        raise Error(f"expected at most {most} picks of experts in one call, but got {rows}")


_trace_swiglu = functools.lru_cache(REMEMBERED_FUNCTIONS)(epilogue.trace)


def _trace(activation: Any, fast_math: Any) -> str:
    """Any function but our own may read numbers that have changed since the last call."""
    if is_traced(activation):
        return activation
    if not callable(activation):
        raise Error(f"expected the activation to be a function, but got {activation!r:.200}")
    trace = _trace_swiglu if type(activation) is SwiGLU else epilogue.trace
    return trace(activation, 2, bool(fast_math))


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
) -> tuple[Layer, list[Any]]:
    """Internal: the program for a call of `moe`, and its arguments."""
    x = as_tensor_of("x", x)
    experts = as_tensor_of("experts", experts, ("int32", "int64"))
    weights = _as_tensor_of_shape("weights", weights, REAL_TYPES, tuple(experts.shape))
    first, first_arguments = _describe_projection(
        "gate_up", gate_up, gate_up_scales, gate_up_bias, 2
    )
    second, second_arguments = _describe_projection("down", down, down_scales, down_bias, 1)
    _check_shapes(tuple(x.shape), tuple(experts.shape), first.shape, second.shape, interleave)
    expect_one_of("scale_layout", scale_layout, ("row", "128x4"))
    tokens, real = math.prod(x.shape[:-1]), name_type(x.dtype)
    if sort is None:
        # The picks of one token name different experts, so sorting them would save nothing.
        sort = tokens != 1 or scale_layout != "row"
    elif not sort and scale_layout != "row":
        raise Error(f"expected scale_layout 'row' without a sort, but got {scale_layout!r}")

    if round_weights:
        first, second = (replace(each, rounded_to=real) for each in (first, second))
    formulas = read_recipe(recipe, fast_math)
    layer = Layer(
        real,
        name_type(experts.dtype),
        name_type(weights.dtype),
        experts.shape[-1],
        first,
        second,
        interleave,
        _trace(activation, fast_math),
        _describe_activations("inputs", inputs or real, formulas),
        _describe_activations("hidden", hidden or inputs or real, formulas, scale_layout),
        bool(sort),
        bool(weigh_hidden),
        bool(observe_amax),
    )
    return layer, [
        *(recast(each, (tokens, each.shape[-1])) for each in (x, experts, weights)),
        *_list_global_scale("input_scale", input_scale, layer.inputs, x),
        *first_arguments,
        *_list_global_scale("hidden_scale", hidden_scale, layer.hidden, x),
        *second_arguments,
    ]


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
    **options: Any,
) -> Any:
    """The sum over each token's picks of `weight * down[e] @ activation(gate[e] @ x, up[e] @ x)`.

    `x` is [..., K], and `experts` and `weights` are [..., S]. `gate_up` is [E, 2 * H, K] and `down`
    [E, N, H]; each is an array, a `QuantizedTensor` or a `RebasedTensor`. The result is [..., N],
    in the type of `x`. `activation` is traced on every call, unless it is a `SwiGLU` or what
    `epilogue.trace` returns. docs/guide/moe.md lists the `options`.
    """
    rebased = [isinstance(each, RebasedTensor) for each in (gate_up, down)]
    operands = [experts, weights]
    for each in (gate_up, down):
        operands += [each.relative, each.row_scales] if isinstance(each, RebasedTensor) else [each]
    specs, others = list_arrays(operands)
    key: list[Any] = [specs, *rebased, chip, backend]
    for name, value in options.items():
        if name in ("input_scale", "hidden_scale") and value is not None:
            options[name] = value = place_beside(check_encoding_global(name, value), x)
        if isinstance(value, pytorch.tensor_class()):
            key.append((name,))
            others.append(value)
        else:
            key.append((name, freeze_recipe(value) if name == "recipe" else value))

    def prepare(x: Any) -> Call:
        layer, arguments = describe_layer(x, experts, weights, gate_up, down, traced, **options)
        shapes = [(*x.shape[:-1], layer.down.shape[1]), *[()] * layer.observes_amax]
        return Call(compile_layer(layer, chip, backend), arguments, shapes)

    try:
        traced = _trace(activation, options.get("fast_math"))
        results = _CALLS.run(x, others, prepare, (traced, *key))
    except TypeError as error:
        problem = str(error).replace(describe_layer.__name__, "moe")
        raise Error(f"cannot use these arguments of moe: {problem}") from error
    if isinstance(results, tuple):
        return pytorch.refuse_backward("qgemm.moe", results[0], (x, *others)), results[1]
    return pytorch.refuse_backward("qgemm.moe", results, (x, *others))
