"""Gives a module a quantized weight, in place.

The module keeps its identity, and so its hooks, its attributes and all who refer to it. If its
`forward` is not the usual one, that stays too, and finds a `weight` that answers as a tensor does.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from qgemm.errors import Error
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ops.moe.call import trace_activation
from qgemm.torch._classes import Module, combine
from qgemm.torch._holder import Holder, read_stored
from qgemm.torch._numerics import Activations, Numerics
from qgemm.torch._parts import Tensor, read_format
from qgemm.torch._stacking import ExpertWeights
from qgemm.torch.experts import (
    PREFIXES,
    BatchedExperts,
    QuantizedExperts,
    find_layout,
    follow_gate,
    get_layout,
)
from qgemm.torch.modules import (
    ARRANGEMENT,
    STATIC,
    QuantizedEmbedding,
    QuantizedLinear,
    Weight,
    as_weight,
)

_REAL_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_OF_EVERY_MODULE = set(vars(torch.nn.Module()))
# These would hide a module's own attributes of the same names.
_OURS = sorted(
    name
    for name in (*vars(Holder), *vars(QuantizedLinear), *ARRANGEMENT, *STATIC, "weight_scales")
    if name != "weight" and "__" not in name
)


def _find_usual_class(module: Module) -> Any:
    for kind in () if isinstance(module, Holder) else type(module).__mro__:
        is_conv = kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")
        if is_conv or kind in (torch.nn.Linear, torch.nn.Embedding):
            return kind
    return None


def get_matrix(module: Module) -> Tensor:
    """The [N, K] weight of a linear, a subclass of one or a `Conv1D`, or else None."""
    kind = _find_usual_class(module)
    if kind in (None, torch.nn.Embedding) or not isinstance(module.weight, torch.Tensor):
        return None
    return module.weight if kind is torch.nn.Linear else module.weight.T


def _find_parameter_obstacle(module: Module, name: str, rank: int) -> str | None:
    parameter = module._parameters.get(name)
    if parameter is None:
        return f"its {name} is computed from other tensors"
    if type(parameter) not in (torch.nn.Parameter, torch.Tensor):
        return f"its {name} is a {type(parameter).__name__}"
    if parameter.dtype not in _REAL_TYPES or parameter.ndim != rank:
        return f"its {name} is of {parameter.dtype} and shape {tuple(parameter.shape)}"
    return None


def find_obstacle(module: Module) -> str | None:
    """Why the module's weights cannot be replaced by quantized ones."""
    if is_experts(module):
        return _find_experts_obstacle(module)
    if _find_usual_class(module) is None:
        return f"it is a {type(module).__name__}, and no linear or embedding"
    if getattr(module, "max_norm", None) is not None:
        return "max_norm changes its weight"
    has_bias = getattr(module, "bias", None) is not None
    bias = _find_parameter_obstacle(module, "bias", 1) if has_bias else None
    hidden = [
        name for name in _OURS if hasattr(module, name) and not hasattr(torch.nn.Module, name)
    ]
    clash = f"it has an attribute {hidden[0]} of its own" if hidden else None
    return _find_parameter_obstacle(module, "weight", 2) or bias or clash


def _become(module: Module, new: Holder, kind: type) -> None:
    """Gives the module the class `kind`, and what `new` has beyond an empty module."""
    attributes = {name: value for name, value in vars(new).items() if name not in _OF_EVERY_MODULE}
    for name in (*new._specs, *attributes, *new._buffers):
        module._parameters.pop(name, None)
    module._buffers.update(new._buffers)
    module.__dict__.update(attributes)
    module.__class__ = kind


def _check_shape(old: Tensor, found: tuple[int, ...]) -> None:
    if tuple(found) != tuple(old.shape):
        raise Error(f"expected shape {tuple(old.shape)} for the model, but got {tuple(found)}")


def _build(module: Module, weight: Weight, bias: Tensor | None, options: dict[str, Any]) -> Holder:
    if obstacle := "it holds experts" if is_experts(module) else find_obstacle(module):
        raise Error(f"expected a module whose weight can be quantized, but {obstacle}")
    matrix = get_matrix(module)
    _check_shape(module.weight if matrix is None else matrix, weight.quantized.shape)
    if matrix is None:
        if any(getattr(weight, name) is not None for name in ARRANGEMENT):
            raise Error("expected an embedding whose columns are not reordered, scaled or rotated")
        return QuantizedEmbedding(weight.quantized, module.weight.dtype)
    new = QuantizedLinear(weight, bias, **options)
    new._dtype = module.weight.dtype
    new._was_transposed = _find_usual_class(module) is not torch.nn.Linear
    new._settle()
    return new


def _take_over(module: Module, new: Holder) -> None:
    own, usual = type(module), _find_usual_class(module)
    keeps_forward = own.forward is not usual.forward
    _become(module, new, type(new) if own is usual else combine(type(new), own, keeps_forward))


def swap(module: Module, weight: Weight | QuantizedTensor, **options: Any) -> None:
    """Makes a linear a `QuantizedLinear` with these `options`, or an embedding a
    `QuantizedEmbedding`. The weight is [N, K], and the module keeps its bias."""
    _take_over(module, _build(module, as_weight(weight), getattr(module, "bias", None), options))


def _read_activations(numerics: Numerics, *static: Tensor | None) -> Activations | None:
    if numerics.activations is None:
        return None
    scale, zero_point = (*static, None)[:2]
    return Activations(read_format(numerics.activations).format, scale, zero_point, numerics.recipe)


def _check_keys(state: Mapping[str, Tensor], module: Module, new: Holder) -> None:
    described = [name + end for name in new._specs for end in ("", "_spec", "_options")]
    if unknown := state.keys() - {
        *described,
        *new._buffers,
        *module._parameters,
        *module._buffers,
        *STATIC,
    }:
        raise Error(f"expected a place for the tensor {min(unknown)} in the module, but found none")


def _read_bias(state: Mapping[str, Tensor], module: Module, name: str, like: str) -> Tensor | None:
    bias = state.get(name, getattr(module, name, None))
    return None if bias is None else bias.to(getattr(module, like).dtype)


def is_experts(module: Module) -> bool:
    """Whether the module holds plain experts in a known layout."""
    return not isinstance(module, Holder) and find_layout(module) is not None


def get_expert_matrices(module: Module) -> dict[str, Tensor]:
    """Gate and up, and down, each as [E, N, K]."""
    layout = get_layout(module)
    stacked = {name: getattr(module, name) for name in layout.names}
    return {name: each.mT if layout.is_transposed else each for name, each in stacked.items()}


def _find_experts_obstacle(module: Module) -> str | None:
    """Why `qgemm.moe` cannot compute what these experts do."""
    # Only the interface's own `forward` promises that the flags and `_apply_gate` say all.
    origin = getattr(type(module).forward, "__globals__", {}).get("__name__", "")
    layout = get_layout(module)
    usual = "transformers." if layout.is_batched else "transformers.integrations."
    if "forward" in vars(module) or not origin.startswith(usual):
        return "it has a forward of its own"
    names = layout.names
    known = {*names, *(f"{name}_bias" for name in names if layout.has_bias)}
    others = {name for name, _ in (*module.named_parameters(), *module.named_buffers())} - known
    if others or getattr(module, "has_post_expert_norm", False):
        return f"it also has {min(others, default='a norm')}"
    if getattr(module, "_is_expert_parallel", False):
        return "it is spread over processes"
    for name in names:
        if obstacle := _find_parameter_obstacle(module, name, 3):
            return obstacle
    try:
        trace_activation(follow_gate(module), False, layout.has_gate)
    except Error as error:
        return str(error)
    return None


def _build_experts(
    module: Module, gate_up: ExpertWeights, down: ExpertWeights, options: dict[str, Any]
) -> Holder:
    if (
        obstacle := _find_experts_obstacle(module)
        if is_experts(module)
        else "it is not of that kind"
    ):
        raise Error(f"expected experts that can be quantized, but {obstacle}")
    trace = follow_gate(module)
    if (
        trace.is_interleaved
        and isinstance(gate_up, Sequence)
        and any(isinstance(each, Sequence) for each in gate_up)
    ):
        raise Error(
            "expected one matrix for each expert that interleaves gate and up, but got pairs"
        )
    stacks, layout = get_expert_matrices(module), get_layout(module)
    biases = {f"{PREFIXES[name]}_bias": getattr(module, f"{name}_bias", None) for name in stacks}
    # The routers of `transformers` fill every slot.
    kind: dict[str, Any] = {"gated": layout.has_gate, "empty_slots": layout.is_batched}
    make = BatchedExperts if layout.is_batched else QuantizedExperts
    new = make(gate_up, down, trace, **{**kind, **biases, **options})
    for name, matrices in stacks.items():
        _check_shape(matrices, new._specs[name].shape)
    new.follow(trace)
    new._dtype, new._was_transposed = module.down_proj.dtype, layout.is_transposed
    new._settle()
    return new


def swap_experts(
    module: Module, gate_up: ExpertWeights, down: ExpertWeights, **options: Any
) -> None:
    """Makes experts of `transformers` a `QuantizedExperts`. They keep their biases and their
    activation, and after an error they are as they were."""
    new = _build_experts(module, gate_up, down, options)
    _become(module, new, combine(type(new), type(module), False))


def _restore_experts(module: Module, state: Mapping[str, Tensor], option: Any = None) -> None:
    weights, options = [], {}
    for name in get_layout(module).names:
        numerics, short = Numerics.read(state.get(f"{name}_options")), PREFIXES[name]
        activations = _read_activations(numerics, state.get(f"{name}_activation_scale"))
        weights.append(
            Weight(read_stored(state, name), activations=activations, is_rounded=numerics.may_round)
        )
        options[f"{short}_scales"] = state.get(f"{name}_factors")
        options[f"{short}_bias"] = _read_bias(state, module, f"{name}_bias", name)
        option = numerics.quantizes if option is None else option
    new = _build_experts(module, weights[0], weights[1], {**options, "activations": option})
    _check_keys(state, module, new)
    _become(module, new, combine(type(new), type(module), False))


def read_saved_weight(state: Mapping[str, Tensor]) -> Weight:
    numerics = Numerics.read(state.get("weight_options"))
    return Weight(
        read_stored(state, "weight"),
        activations=_read_activations(numerics, *(state.get(name) for name in STATIC)),
        is_rounded=numerics.may_round,
        **{name: state.get(name) for name in ARRANGEMENT},
    )


def restore(module: Module, state: Mapping[str, Tensor], **options: Any) -> None:
    """Swaps a module for the one whose `state_dict` this is. Options that are not None prevail."""
    if "down_proj_spec" in state:
        return _restore_experts(module, state, options.get("activations"))
    numerics = Numerics.read(state.get("weight_options"))
    weight = read_saved_weight(state)
    stored = {
        "activations": numerics.quantizes,
        "batch_invariant": numerics.batch_invariant,
        "round_weights": numerics.round_weights,
    }
    options = stored | {name: value for name, value in options.items() if value is not None}
    new = _build(module, weight, _read_bias(state, module, "bias", "weight"), options)
    _check_keys(state, module, new)
    _take_over(module, new)
