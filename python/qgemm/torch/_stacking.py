"""Joins the weights of experts that are stored one by one. Bits move, but nothing is rounded."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from qgemm.errors import Error
from qgemm.formats.format import get_format
from qgemm.formats.spec import TensorSpec
from qgemm.formats.tensor import QuantizedTensor
from qgemm.runtime import pytorch
from qgemm.torch._numerics import Activations
from qgemm.torch._parts import Tensor, join_parts, list_parts
from qgemm.torch.modules import ARRANGEMENT, Weight, as_weight

One = Weight | QuantizedTensor
# [E, N, K], or for each expert a matrix or the two of gate and up.
ExpertWeights = One | Sequence[One | Sequence[One]]


def _merge_activations(weights: Sequence[Weight]) -> Activations | None:
    """A token is encoded once for all experts, so the largest static scale serves them all."""
    kinds = {
        w.activations and (get_format(w.activations.format), w.activations.recipe) for w in weights
    }
    if len(kinds) != 1:
        raise Error(
            f"expected experts that all quantize their inputs alike, but got {len(kinds)} ways"
        )
    every = [w.activations for w in weights if w.activations]
    scales = [each.list_static()[0] for each in every]
    if not every or any(
        scale is None or each.zero_point is not None
        for scale, each in zip(scales, every, strict=True)
    ):
        return replace(every[0], scale=None, zero_point=None) if every else None
    return replace(every[0], scale=torch.stack(scales).max())


def _stack_tensors(
    tensors: Sequence[QuantizedTensor], experts: int
) -> tuple[QuantizedTensor, Tensor | None]:
    spec, each = tensors[0].spec, len(tensors) // experts
    if other := next((q.spec for q in tensors if q.spec != spec), None):
        raise Error(f"expected experts of one format and shape, but got {spec} and {other}")
    if spec.scale_layout != "row":
        raise Error(f"expected experts with scale_layout 'row', but got {spec.scale_layout!r}")
    (rows, columns), format = spec.shape, spec.format
    height, width = format.block_for(2)
    listed = [list_parts(q) for q in tensors]
    parts = {
        name: torch.stack([pytorch.bits_of(own[name]) for own in listed]) for name in spec.parts
    }
    format = replace(format, block=(height, width))
    if height is None or (each > 1 and rows % height):
        # A block would span two matrices, so each row gets a copy of its scale.
        format = replace(format, block=(1, width))
        for name in parts.keys() - {*format.planes, "global_scale"}:
            parts[name] = parts[name].repeat_interleave(height or rows, 1)[:, :rows]
    parts = {name: part.view(listed[0][name].dtype) for name, part in parts.items()}

    factors = parts.pop("global_scale", None)
    parts = {name: part.reshape(experts, -1, part.shape[-1]) for name, part in parts.items()}
    if factors is not None and bool((factors == factors[0]).all()):
        parts["global_scale"], factors = factors[0].clone(), None
    elif factors is not None:
        if format.offset is not None:
            raise Error("expected one global scale for experts with offsets, but got several")
        format, factors = replace(format, has_global_scale=False), factors.view(experts, each)
    whole = TensorSpec(format, (experts, each * rows, columns), "row", spec.order, spec.is_wide)
    return join_parts(whole, parts.values()), factors


def stack(given: ExpertWeights, name: str) -> tuple[Weight, Tensor | None]:
    """A weight of shape [E, N, K], and any factors of shape [E, 1] or [E, 2] that multiply it."""
    if isinstance(given, Sequence):
        groups = [each if isinstance(each, Sequence) else [each] for each in given]
        if {len(group) for group in groups} not in ({1}, {2}):
            raise Error(f"expected {name} to list a matrix for each expert, or a pair for each")
        weights = [as_weight(weight) for group in groups for weight in group]
    else:
        weights = [as_weight(given, rank=3)]
    for key in ARRANGEMENT:
        if any(getattr(weight, key) is not None for weight in weights):
            raise Error(
                f"expected experts without {key}, as they share the tokens, but {name} has one"
            )
    if not isinstance(given, Sequence):
        return weights[0], None
    quantized, factors = _stack_tensors([weight.quantized for weight in weights], len(given))
    is_rounded = all(weight.is_rounded for weight in weights)
    return Weight(
        quantized, activations=_merge_activations(weights), is_rounded=is_rounded
    ), factors
