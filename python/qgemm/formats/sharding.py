"""Cuts quantized tensors between their blocks."""

import math
import numbers
from dataclasses import replace

import numpy as np

from qgemm.errors import Error
from qgemm.formats.tensor import QuantizedTensor
from qgemm.runtime import pytorch


def shard(q: QuantizedTensor, dim: int, index: int, count: int) -> QuantizedTensor:
    """A copy of piece `index` of `count` equal ones along `dim`. It decodes to the same numbers.

    Scales that span the dimension go into every piece.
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
    units = [part.block[dim] or 1 for part in spec.parts.values()]
    if dim == rank - 1:
        units += [part.granule for part in spec.parts.values()]
    size, unit = q.shape[dim] // count, math.lcm(*units)
    if count > 1 and q.shape[dim] % (count * unit):
        raise Error(
            f"expected dimension {dim} of shape {q.shape} to split into {count} equal multiples "
            f"of {unit}, but got {q.shape[dim]}"
        )

    parts = {}
    for name, array in q.parts.items():
        if not isinstance(array, np.ndarray | pytorch.tensor_class()):
            raise Error(f"expected arrays of NumPy or PyTorch, but got {type(array).__name__}")
        if count > 1 and (block := spec.parts[name].block[dim]):
            cut = slice(index * size // block, (index + 1) * size // block)
            array = array[(*[slice(None)] * dim, cut)]
        parts[name] = array.copy() if isinstance(array, np.ndarray) else pytorch.copy(array)
    shape = (*q.shape[:dim], size, *q.shape[dim + 1 :])
    return QuantizedTensor.from_parts(replace(spec, shape=shape), parts)
