"""Cuts quantized tensors into pieces that decode to the same numbers."""

import itertools
import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qgemm.errors import Error
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import Array
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import copy_of


def _list_sizes(segments: Any, extent: int) -> list[int]:
    if isinstance(segments, numbers.Integral) and 0 < int(segments) <= max(extent, 1):
        sizes = [extent // int(segments)] * int(segments)
    else:
        sizes = list(segments) if isinstance(segments, Sequence) else []
    is_whole = all(isinstance(n, numbers.Integral) and n >= 0 for n in sizes)
    if not sizes or not is_whole or sum(sizes) != extent:
        raise Error(
            f"expected a number of equal segments of {extent}, or sizes that add up to it, "
            f"but got {segments!r:.200}"
        )
    return [int(size) for size in sizes]


def _stays_in_blocks(places: Array, block: int) -> bool:
    """Whether each block of each piece, which is a row of `places`, comes from one block."""
    blocks = places // block
    return bool((blocks == blocks[:, np.arange(places.shape[1]) // block * block]).all())


def _take(array: Any, items: Array, dim: int) -> Any:
    if isinstance(array, np.ndarray):
        return array.take(items, dim)
    indices = pytorch.from_numpy(items).to(array.device)
    return pytorch.bits_of(array).index_select(dim, indices).view(array.dtype)


def shard(
    q: QuantizedTensor, dim: int, index: int, count: int, *, segments: int | Sequence[int] = 1
) -> QuantizedTensor:
    """A copy of piece `index` of `count` equal ones along `dim`. It decodes to the same numbers.

    A weight that is several side by side, such as gate and up, has `segments`: their number if they
    are equal, or else their sizes. The piece then has its share of each. A scale goes into every
    piece that has a part of its block.
    """
    if not isinstance(q, QuantizedTensor):
        raise Error(f"expected a QuantizedTensor, but got {type(q).__name__}")
    if not all(isinstance(n, numbers.Integral) for n in (dim, index, count)):
        raise Error(f"expected integers for dim, index and count, but got {(dim, index, count)}")
    spec, rank = q.spec, len(q.shape)
    if dim not in range(-rank, rank):
        raise Error(f"expected a dimension of shape {q.shape}, but got {dim}")
    if index not in range(count):
        raise Error(f"expected the index of one of {count} pieces, but got {index}")
    if spec.scale_layout != "row":
        raise Error(f"expected scale_layout 'row' to shard, but got {spec.scale_layout!r}")
    dim %= rank
    sizes = _list_sizes(segments, q.shape[dim])

    def refuse(unit: int) -> Error:
        return Error(
            f"expected {'each segment of ' * (len(sizes) > 1)}dimension {dim} of shape {q.shape} "
            f"to split into {count} equal multiples of {unit}, but got {', '.join(map(str, sizes))}"
        )

    # Codes that share a word, or that an order mixes, stay together.
    planes = [part for name, part in spec.parts.items() if name.endswith(("data", "high_bits"))]
    granules = [part.granule for part in planes] if dim == rank - 1 else []
    unit = math.lcm(*(part.block[dim] or 1 for part in planes), *granules)
    if count > 1 and any(size % (count * unit) for size in sizes):
        raise refuse(unit)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    places = np.hstack([np.arange(a, b).reshape(count, (b - a) // count) for a, b in bounds])

    parts = {}
    for name, array in q.parts.items():
        if not isinstance(array, (np.ndarray, pytorch.tensor_class())):
            raise Error(f"expected arrays of NumPy or PyTorch, but got {type(array).__name__}")
        if count == 1 or not (block := spec.parts[name].block[dim]):
            parts[name] = copy_of(array)
        elif _stays_in_blocks(places, block):
            words = spec.parts[name].words if dim == rank - 1 else 1
            first = places[index, ::block] // block * words
            parts[name] = _take(array, np.add.outer(first, np.arange(words)).ravel(), dim)
        else:
            raise refuse(math.lcm(unit, block))
    shape = (*q.shape[:dim], places.shape[1], *q.shape[dim + 1 :])
    return QuantizedTensor.from_parts(replace(spec, shape=shape), parts)
