"""Quantizes the layers of a whole model, and says what became of them."""

import collections
import fnmatch
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from tqdm.auto import tqdm

from qgemm.errors import Error
from qgemm.formats.format import Format, get_format
from qgemm.formats.recipes import Recipe
from qgemm.ops.quantize import quantize
from qgemm.torch import mlp
from qgemm.torch._classes import Module
from qgemm.torch._holder import Holder
from qgemm.torch._joining import join_weights
from qgemm.torch._numerics import ActivationsOption
from qgemm.torch._parts import Tensor, on_device, read_format
from qgemm.torch._stacking import ExpertWeights
from qgemm.torch.loading.marking import mark_quantized
from qgemm.torch.modules import QuantizedLinear
from qgemm.torch.swapping import (
    find_obstacle,
    get_expert_matrices,
    get_matrix,
    is_experts,
    swap,
    swap_experts,
)

HEAD = ("lm_head",)
_SKIPPED = "skipped"
_EXAMPLES = 2


def _list_patterns(patterns: Sequence[str]) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(f".{name}", f"*.{each}") for each in _list_patterns(patterns))


def _has_weights(module: Module) -> bool:
    """Whether it is of a kind that gets quantized."""
    return get_matrix(module) is not None or is_experts(module)


def check_patterns(model: Module, skip: Sequence[str]) -> None:
    """A pattern that spares nothing is a mistake, but not every model has a head."""
    names = [
        name
        for name, module in model.named_modules(remove_duplicate=False)
        if module._parameters or module._buffers or _has_weights(module)
    ]
    for pattern in _list_patterns(skip):
        if pattern not in HEAD and not any(matches(name, [pattern]) for name in names):
            example = f", such as {names[len(names) // 2]!r}" if names else ""
            raise Error(
                f"expected the pattern {pattern!r} of skip to match the end of a layer's name"
                f"{example}, but it matches none; its wildcards are a shell's, and 'mlp.*' stands "
                "for all layers in 'mlp'"
            )


def list_kept_in_f32(model: Module) -> set[str]:
    """The layers that a model of `transformers` computes in f32, and those that are in f32 while
    most of the model is narrower. A quantized layer would take the type of its input."""
    patterns = [
        f"{pattern}.*"
        for module in model.modules()
        for kind in ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict")
        for pattern in getattr(module, kind, None) or ()
    ]
    sizes: collections.Counter[Any] = collections.Counter()
    for parameter in model.parameters():
        sizes[parameter.dtype] += parameter.numel()
    is_narrow = sizes[torch.float16] + sizes[torch.bfloat16] > sizes[torch.float32]
    patterns = sorted(set(patterns))
    return {
        name
        for name, module in model.named_modules()
        for key, parameter in module.named_parameters(name, recurse=False)
        if parameter.ndim > 1
        and (matches(f"{key}.", patterns) or (is_narrow and parameter.dtype == torch.float32))
    }


def choose_modules(model: Module, skip: Sequence[str] = HEAD) -> tuple[list[str], dict[str, str]]:
    """The names of the layers to quantize, and why each other one is left alone."""
    check_patterns(model, skip)
    everywhere = model.named_modules(remove_duplicate=False)
    skipped = {id(module) for name, module in everywhere if matches(name, skip)}
    names, reasons, wide = [], {}, list_kept_in_f32(model)
    for name, module in model.named_modules():
        if not name or not _has_weights(module):
            continue
        if id(module) in skipped:
            reasons[name] = _SKIPPED
        elif name in wide:
            reasons[name] = "the model keeps it in f32"
        elif obstacle := find_obstacle(module):
            reasons[name] = obstacle
        else:
            names.append(name)
    return names, reasons


def _list_mlps(model: Module) -> list[tuple[str, Module]]:
    """Modules that might be MLPs of quantized linears."""
    return [
        (name, module)
        for name, module in model.named_modules()
        if any(isinstance(child, QuantizedLinear) for child in module.children())
        and len(mlp.list_layers(module)) > 1
    ]


def fuse_mlps(model: Module) -> None:
    for _, module in _list_mlps(model):
        mlp.fuse(module)


def _name_format(format: Format) -> str:
    block = " x ".join(str(extent or "all") for extent in format.block)
    return f"{format.code}{' with a table' * bool(format.table)} in blocks of {block}"


def _list_some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _EXAMPLES} more" if len(names) > _EXAMPLES else ""
    return ", ".join(names[:_EXAMPLES]) + more


def _seems_to_hold_experts(name: str, module: Module) -> bool:
    """Some models join their experts into one matrix."""
    ranks = {parameter.ndim for parameter in module.parameters(recurse=False)}
    is_named = "expert" in type(module).__name__.lower()
    return bool(ranks & {2, 3}) if is_named else 3 in ranks and "expert" in name


def summarize(model: Module, reasons: Mapping[str, str] | None = None) -> str:
    """How many parameters are in which format, and what was left alone or unfused, and why.
    `reasons` has those of the caller, by the names of modules."""
    sizes: collections.Counter[str] = collections.Counter()
    left = collections.defaultdict(list)
    for name, module in model.named_modules():
        if isinstance(module, Holder):
            inputs = module.get_activations()
            suffix = (
                f", with inputs of {_name_format(read_format(inputs).format)}" if inputs else ""
            )
            for spec in module._specs.values():
                sizes[_name_format(spec.format) + suffix] += torch.Size(spec.shape).numel()
        elif reasons and name in reasons:
            left[f"Left alone ({reasons[name]})"].append(name)
        elif _seems_to_hold_experts(name, module):
            left["Left alone (experts of an unknown kind)"].append(name)
    for parameter in model.parameters():
        sizes[str(parameter.dtype).removeprefix("torch.")] += parameter.numel()
    for name, module in _list_mlps(model):
        is_mlp = re.search("(?i)mlp|feed_?forward|ffn", type(module).__name__)
        if (is_mlp or hasattr(module, "down_proj")) and (problem := mlp.find_problem(module)):
            left[f"Not fused ({problem})"].append(name or "the model")
    lines = [f"{number:,} parameters: {format}" for format, number in sizes.most_common()]
    return "\n".join(lines + [f"{why}: {_list_some(names)}" for why, names in left.items()])


def quantize_experts(stacked: Tensor, format: str | Format, recipe: Recipe = None) -> ExpertWeights:
    """Quantizes [E, N, K] so that no two experts share a scale."""
    format, stacked = get_format(format), stacked.detach()
    with on_device(stacked.device):
        if format.has_global_scale or format.block[0] is None:
            return [quantize(matrix, format, recipe) for matrix in stacked]
        return quantize(stacked, format, recipe)


def quantize_model(
    model: Module,
    format: str | Format,
    recipe: Recipe = None,
    *,
    skip: Sequence[str] = HEAD,
    activations: ActivationsOption = None,
    progress: bool = True,
) -> Module:
    """Quantizes each linear and all experts where they are, fuses the MLPs, and returns the model.

    `skip` holds patterns for the ends of module names, such as "layers.0.*". `activations` is a
    format for the layers' inputs. `progress` shows a bar, and a summary at the end.
    """
    format = get_format(format)
    names, reasons = choose_modules(model, skip)
    if not names:
        found = "; ".join(f"{name}: {why}" for name, why in list(reasons.items())[:_EXAMPLES])
        raise Error(
            "expected a model that holds a torch.nn.Linear to quantize, but found none"
            + (f" ({found})" if found else "")
        )
    for name in names:
        if any(each.is_meta for each in model.get_submodule(name).parameters(recurse=False)):
            raise Error(f"expected the weight of {name} in memory, but it is on the meta device")
    for name in tqdm(names, "Quantizing", unit="layer", disable=not progress):
        module = model.get_submodule(name)
        if is_experts(module):
            gate_up, down = (
                quantize_experts(m, format, recipe) for m in get_expert_matrices(module).values()
            )
            swap_experts(module, gate_up, down, activations=activations)
            continue
        with on_device(module.weight.device):
            weight = quantize(get_matrix(module).detach(), format, recipe)
        swap(module, weight, activations=activations)
    fuse_mlps(model)
    join_weights(model)
    mark_quantized(model)
    if progress:
        print(summarize(model, reasons), file=sys.stderr)
    return model
