"""Lays weights one after the other, so that products of one input can be one matmul."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from qgemm.formats.spec import TensorSpec
from qgemm.torch._parts import Tensor
from qgemm.torch.modules import QuantizedLinear

_ALIGNMENT = 16


def list_row_parts(spec: TensorSpec) -> list[str]:
    """The parts that grow with the number of rows."""
    return [name for name, part in spec.parts.items() if part.block[0]]


def can_join(first: TensorSpec, second: TensorSpec) -> bool:
    """Whether their parts, one after the other, are those of one matrix. Only scales of whole
    weights may be left over."""
    rows, format = first.shape[0], first.format
    whole = set(first.parts) - set(list_row_parts(first)) - {"global_scale"}
    return (
        replace(first, shape=(second.shape[0], first.shape[1])) == second
        and first.scale_layout == "row"
        and all(rows % (part.block[0] or 1) == 0 for part in first.parts.values())
        and (not whole or (whole == set(format.per_block) == {"scales"} and not any(format.block)))
        and not (format.offset and format.has_global_scale)
    )


def follows(first: Tensor, second: Tensor) -> bool:
    """Whether `second` starts where `first` ends, in one allocation. They may be fake."""
    offsets = first.storage_offset(), second.storage_offset()
    return bool(
        first.untyped_storage()._cdata == second.untyped_storage()._cdata
        and all(type(offset) is int for offset in offsets)
        and offsets[0] + first.numel() == offsets[1]
        and first.is_contiguous()
        and second.is_contiguous()
    )


def are_joined(tensors: Sequence[Tensor]) -> bool:
    return all(itertools.starmap(follows, itertools.pairwise(tensors)))


def _list_runs(module: Any) -> list[list[Any]]:
    runs: list[list[Any]] = []
    for child in module.children():
        if not isinstance(child, QuantizedLinear) or child._parameters:
            continue
        spec, parts = child._specs["weight"], child._join().parts
        if any(parts[n].nbytes % _ALIGNMENT or parts[n].is_meta for n in list_row_parts(spec)):
            continue
        for run in runs:
            last = run[-1]
            if last._get_device() == child._get_device() and can_join(last._specs["weight"], spec):
                run.append(child)
                break
        else:
            runs.append([child])
    return [run for run in runs if len(run) > 1]


def join_weights(model: Any) -> None:
    """Moves the weights of sibling linears that have one format and K into one allocation.

    Loading and quantizing do this, and a move to another device undoes it.
    """
    for module in model.modules():
        # An MLP's gate and up have one N, so they share a launch wherever they lie.
        for run in [] if hasattr(module, "_plan") else _list_runs(module):
            for name in list_row_parts(run[0]._specs["weight"]):
                parts = [linear._buffers[f"weight_{name}"] for linear in run]
                if are_joined(parts):
                    continue
                joint = torch.cat([part.view(torch.uint8) for part in parts]).view(parts[0].dtype)
                for linear, part in zip(run, joint.split([*map(len, parts)]), strict=True):
                    linear._buffers[f"weight_{name}"] = part.detach()
