"""Humming, with the schedule that its own heuristics pick. Written for its version 0.1.21."""

import functools
import importlib
from dataclasses import replace
from typing import Any

import torch

import qgemm
import timing
from harness.contenders import Checked, Rival
from rivals.checking import check_first
from workloads.inputs import Tensor
from workloads.linear import PRODUCTS, Work, compute_reference, make_activations, make_weight
from workloads.reference import name_parts, read_codes

NAME, MODULE = "Humming", "humming"
_FP4 = "float4_e2m1fn"
_BYTE_SCALES = {"float8_e4m3fn": "float8e4m3", "float8_e8m0fnu": "float8e8m0"}


def pack_words(codes: Tensor, bits: int) -> Tensor:
    """Each row of unsigned codes as one string of bits, lowest first, in 32-bit words."""
    shifts = torch.arange(8)
    eights = (codes.unflatten(1, (-1, 8)).long() << bits * shifts).sum(2, keepdim=True)
    return (eights >> 8 * shifts[:bits] & 255).to(torch.uint8).flatten(1).view(torch.int32)


def describe(format: qgemm.Format) -> dict[str, Any]:
    return {
        "dtype": "float4e2m1" if format.code == _FP4 else f"uint{format.bits}",
        "group_size": format.block[1],
        "scale_dtype": _BYTE_SCALES.get(str(format.scale), format.scale),
        "scale_2_type": "tensor" if format.has_global_scale else None,
    }


def _convert(work: Work, weight: list[Tensor]) -> dict[str, Tensor]:
    """The same weight as a checkpoint of Humming's has it."""
    format, parts = work.spec.format, name_parts(work.format, weight, work.k)
    if format.code == _FP4:
        words = parts["data"].view(torch.int32)
    else:
        # Its integers are biased by half their range.
        codes = read_codes(format, parts, work.k, False) + 2 ** (format.bits - 1)
        words = pack_words(codes, format.bits)
    tensors = {"weight": words, "weight_scale": parts["scales"]}
    if format.has_global_scale:
        tensors["weight_scale_2"] = parts["global_scale"].reshape(1)
    return tensors


@functools.lru_cache(1)
def _make_layers(work: Work) -> tuple[list[Tensor], list[Any]]:
    """A weight, and layers that each have a copy of it."""
    weight, layers = make_weight(work), []
    tensors = _convert(work, weight)
    for _ in range(timing.count_input_sets(work.weight_bytes)):
        layer = importlib.import_module(f"{MODULE}.layer").HummingLayer(
            shape_n=work.n,
            shape_k=work.k,
            weight_config=describe(work.spec.format),
            pad_n_to_multiple=256,
            torch_dtype=getattr(torch, work.real),
        )
        layer.load_from_tensors(tensors)
        layer.transform()
        layers.append(layer)
    return weight, layers


def _takes(work: Work) -> bool:
    if work.format in PRODUCTS or work.real == "float32":
        return False
    format = work.spec.format
    is_symmetric = format.zero is None and format.offset is None
    has_groups = format.block[0] == 1 and format.block[1] is not None
    known = format.code in (_FP4, "int4", "int5", "int6", "int8")
    return is_symmetric and has_groups and known and format.scale in (work.real, *_BYTE_SCALES)


def linear(work: Work) -> Rival | None:
    """None if it does not take these operands."""
    if not _takes(work):
        return None
    same = Work(work.format, work.m, work.n, work.k, real=work.real)

    def prepare() -> Checked:
        weight, layers = _make_layers(replace(same, m=1))
        # Without this, it would compile its kernels for every M, and then pick the same one.
        choose = importlib.import_module(f"{MODULE}.tune").get_heuristics_config
        schedule = choose(layers[0].humming_config, shape_m=same.m)
        inputs = [make_activations(same)[0] for _ in layers]
        out = torch.empty(same.m, same.n, dtype=inputs[0].dtype)
        calls = [
            functools.partial(layer, x, outputs=out, tuning_config=schedule)
            for layer, x in zip(layers, inputs, strict=True)
        ]
        return check_first(calls, compute_reference(same, [*weight, inputs[0]]), out)

    return Rival(NAME, prepare, MODULE, compiles=True)
