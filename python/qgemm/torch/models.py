"""Swaps the linears and gated MLPs of a model for quantized modules."""

import contextlib
import copy
import fnmatch
from collections.abc import Callable, Sequence
from typing import Any

import torch
from tqdm.auto import tqdm

from qgemm.errors import Error
from qgemm.formats.format import Format, get_format
from qgemm.formats.recipes import Recipe
from qgemm.ops.quantize import quantize
from qgemm.torch._parts import Tensor
from qgemm.torch.modules import GatedMLP, QuantizedLinear

Module = Any

HEAD = ("lm_head",)
_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")


def get_matrix(module: Module) -> Tensor:
    """The [N, K] weight of a plain linear, or None. A subclass might compute something else."""
    if type(module) is torch.nn.Linear:
        return module.weight
    is_transposed = type(module).__name__ == "Conv1D" and "transformers" in type(module).__module__
    return module.weight.T if is_transposed else None


def matches(name: str, patterns: Sequence[str]) -> bool:
    patterns = [patterns] if isinstance(patterns, str) else patterns
    return any(fnmatch.fnmatchcase(f".{name}", f"*.{pattern}") for pattern in patterns)


class _Probe:
    """Stands for the input or the output of an MLP, and lets nothing be done to it."""


def _find_activation(mlp: Module) -> Callable[[Any, Any], Any]:
    """What the module's own `forward` does between its projections, if it does nothing else."""

    def activation(gate: Any, up: Any) -> Any:
        x, y, hidden = _Probe(), _Probe(), []

        def project(value: Any) -> Callable[[Any], Any]:
            return lambda given: value if given is x else None

        def down(value: Any) -> _Probe:
            hidden.append(value)
            return y

        stand_in = copy.copy(mlp)
        vars(stand_in).update(gate_proj=project(gate), up_proj=project(up), down_proj=down)
        if stand_in.forward(x) is not y or len(hidden) != 1:
            raise Error("expected an MLP that ends in down_proj")
        return hidden[0]

    return activation


def fuse_mlps(model: Module) -> None:
    for name, mlp in list(model.named_modules()):
        projections: list[Any] = [getattr(mlp, part, None) for part in _PROJECTIONS]
        if not name or isinstance(mlp, GatedMLP) or not isinstance(projections[0], QuantizedLinear):
            continue
        # The fused module would lose other state, and hooks.
        owners = {
            key.partition(".")[0] for key, _ in (*mlp.named_parameters(), *mlp.named_buffers())
        }
        hooked = (m._forward_hooks or m._forward_pre_hooks for m in (mlp, *mlp.children()))
        if owners != set(_PROJECTIONS) or any(hooked) or "forward" in vars(mlp):
            continue
        # A `forward` may fail on the probes in any way. It then stays as it is, and as right.
        with contextlib.suppress(Exception):
            fused = GatedMLP(projections[0], projections[1], projections[2], _find_activation(mlp))
            model.set_submodule(name, fused.train(mlp.training))


def quantize_model(
    model: Module,
    format: str | Format,
    recipe: Recipe = None,
    *,
    skip: Sequence[str] = HEAD,
    progress: bool = True,
) -> Module:
    """Quantizes each linear where it is, fuses the gated MLPs, and returns the model.

    `skip` holds patterns for the ends of module names, such as "layers.0.*".
    """
    format = get_format(format)
    names = [
        name
        for name, module in model.named_modules()
        if name and get_matrix(module) is not None and not matches(name, skip)
    ]
    if not names:
        raise Error("expected a model that holds a torch.nn.Linear to quantize, but found none")
    for name in tqdm(names, "Quantizing", unit="layer", disable=not progress):
        module = model.get_submodule(name)
        with on_device(module.weight.device):
            weight = quantize(get_matrix(module).detach(), format, recipe)
        model.set_submodule(name, QuantizedLinear(weight, module.bias))
    fuse_mlps(model)
    return model


def on_device(device: Any) -> Any:
    """Functions are compiled for the current GPU."""
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
