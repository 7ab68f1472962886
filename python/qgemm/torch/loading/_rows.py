"""Cuts, joins and permutes quantized weights as a conversion does plain ones.

The conversion runs on the numbers of the rows. If it keeps each row whole, the result says where
each one goes.
"""

import bisect
import contextlib
import itertools
import math
import operator
from dataclasses import replace

import torch

from qgemm.ops.quantize import dequantize
from qgemm.runtime import pytorch
from qgemm.torch._parts import Tensor, join_parts, list_parts, on_device
from qgemm.torch.loading._plan import Convert
from qgemm.torch.modules import ARRANGEMENT, Weight

# Enough to show any change to the columns.
_COLUMNS = 3

# A matrix, a stack of them, or for each expert its matrix or the two halves of that.
Matrices = Weight | list[Weight | tuple[Weight, ...]]


def _unbind(weight: Weight) -> list[Weight]:
    q = weight.quantized
    if len(q.shape) == 2:
        return [weight]
    spec, parts = replace(q.spec, shape=q.shape[1:]), list_parts(q).values()
    experts = ([p[e % len(p)] if p.ndim else p for p in parts] for e in range(q.shape[0]))
    return [replace(weight, quantized=join_parts(spec, each)) for each in experts]


def _take_rows(weight: Weight, rows: Tensor) -> Weight:
    q = weight.quantized
    if torch.equal(rows, torch.arange(q.shape[0])):
        return weight
    format, (height, width) = q.format, q.format.block_for(2)
    if height:
        whole = (rows[::height, None] // height * height + torch.arange(height)).flatten()
        if not torch.equal(rows, whole[: len(rows)]):
            # Each row takes the scales of its block along.
            format = replace(format, block=(1, width))
    spec = replace(q.spec, format=format, shape=(len(rows), q.shape[1]))
    parts = []
    for (name, part), old in zip(list_parts(q).items(), q.spec.parts.values(), strict=True):
        if old.block[0]:
            chosen = rows[:: spec.parts[name].block[0]] // old.block[0]
            part = pytorch.bits_of(part)[chosen].view(part.dtype)
        parts.append(part)
    return replace(weight, quantized=join_parts(spec, parts))


def _follow_rows(convert: Convert, weights: list[Weight]) -> dict[str, Tensor] | None:
    shapes = [weight.quantized.shape for weight in weights]
    if len({shape[-1] for shape in shapes}) > 1:
        return None
    sizes = [math.prod(shape[:-1]) * _COLUMNS for shape in shapes]
    numbers = torch.arange(sum(sizes)).split(sizes)
    # One that needs real columns may fail in any way.
    with contextlib.suppress(Exception):
        results = convert([n.view(*s[:-1], _COLUMNS) for n, s in zip(numbers, shapes, strict=True)])
        rows = {name: result[..., 0] // _COLUMNS for name, result in results.items()}
        whole = (each[..., None] * _COLUMNS + torch.arange(_COLUMNS) for each in rows.values())
        if all(map(torch.equal, whole, results.values())):
            return rows
    return None


def convert_quantized(convert: Convert, weights: list[Weight]) -> dict[str, Matrices] | None:
    """None if the results are neither parts of single weights nor experts made of such."""
    if (found := _follow_rows(convert, weights)) is None:
        return None
    matrices = [matrix for weight in weights for matrix in _unbind(weight)]
    starts = [0, *itertools.accumulate(matrix.quantized.shape[0] for matrix in matrices)]

    def gather(rows: Tensor) -> Weight | None:
        index = bisect.bisect(starts, int(rows.min())) - 1
        is_single = int(rows.max()) < starts[index + 1]
        return _take_rows(matrices[index], rows - starts[index]) if is_single else None

    def gather_halves(rows: Tensor) -> tuple[Weight, ...] | None:
        first, second = map(gather, rows.chunk(2))
        return (first, second) if first and second else None

    results: dict[str, Matrices] = {}
    for name, rows in found.items():
        if rows.ndim == 1 and (matrix := gather(rows)):
            results[name] = matrix
            continue
        experts = (
            [gather(each) or gather_halves(each) for each in rows] if rows.ndim == 2 else [None]
        )
        if any(expert is None for expert in experts):
            return None
        results[name] = [expert for expert in experts if expert]
    return results


def find_shape(matrices: Matrices) -> tuple[int, ...]:
    if isinstance(matrices, Weight):
        return tuple(matrices.quantized.shape)
    halves = matrices[0] if isinstance(matrices[0], tuple) else (matrices[0],)
    shapes = [half.quantized.shape for half in halves]
    return len(matrices), sum(shape[0] for shape in shapes), shapes[0][1]


def move(weight: Weight, device: object, copy: bool = False) -> Weight:
    old = list_parts(weight.quantized).values()
    parts = [part.to(device, copy=copy) for part in old]
    if all(map(operator.is_, parts, old)):
        return weight
    vectors = {name: getattr(weight, name) for name in ARRANGEMENT}
    vectors = {name: v.to(device, copy=copy) for name, v in vectors.items() if v is not None}
    return replace(weight, quantized=join_parts(weight.quantized.spec, parts), **vectors)


def copy_to(matrices: Matrices, device: object) -> Matrices:
    """Modules that shared memory could not be saved. Stacking a list will copy it anyway."""
    if isinstance(matrices, Weight):
        return move(matrices, device, copy=True)
    return [
        tuple(move(half, device) for half in each)
        if isinstance(each, tuple)
        else move(each, device)
        for each in matrices
    ]


def decode(matrices: Matrices, dtype: object) -> Tensor:
    """What a plain layer would multiply its input by."""
    if not isinstance(matrices, Weight):
        experts = (each if isinstance(each, tuple) else (each,) for each in matrices)
        return torch.stack([torch.cat([decode(half, dtype) for half in each]) for each in experts])
    with on_device(device := list_parts(matrices.quantized)["data"].device):
        values = dequantize(matrices.quantized)
    if matrices.input_order is not None:
        values = values[..., matrices.input_order.argsort().to(device)]
    if matrices.input_scales is not None:
        values = values * matrices.input_scales.to(device)
    if (rotation := matrices.input_rotation) is not None:
        values = (values.unflatten(-1, (-1, len(rotation))) @ rotation.T.to(device)).flatten(-2)
    return values.to(dtype)
