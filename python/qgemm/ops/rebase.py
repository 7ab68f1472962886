"""Prepares MXFP4 weights for the FP8 tensor cores, without changing their values."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

from qgemm import ir
from qgemm.errors import Error
from qgemm.formats.encoding import Encoding
from qgemm.formats.format import get_format
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir import F32, Builder, Read, Scalar
from qgemm.ir.types import E8M0, ROWS, Shape
from qgemm.runtime.arrays import copy_of, recast
from qgemm.runtime.device_array import DeviceArray
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile

# E4M3 holds every E2M1 value times these powers of two: from 0.5 * 2^-8 to 6 * 2^6.
_LOWEST_SHIFT, _HIGHEST_SHIFT = -8, 6
_LEAST_NORMAL = 2.0**-126


@dataclass(frozen=True, eq=False)
class RebasedTensor:
    """`dequantize(relative) * row_scales`, where every element of the first is exact in E4M3."""

    relative: QuantizedTensor
    row_scales: Any

    @property
    def shape(self) -> Shape:
        return self.relative.shape


def _keep_if_used(peak: Scalar, scale: Scalar) -> Scalar:
    """A block of zeros has no say, unless its scale is a NaN."""
    return scale * peak.compare("gt", 0).cast(F32)


def _find_base(top: Scalar) -> Scalar:
    return (top * 2.0**-_HIGHEST_SHIFT).maximum(_LEAST_NORMAL)


def _find_shift(scale: Scalar, base: Scalar) -> Scalar:
    return scale.compare("eq", 0).select(scale.like(1), scale / base)


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_rebaser(encoding: Encoding, chip: str | None, backend: str | None) -> Function:
    """Returns the relative scales, each row's base, and the least of the first."""
    builder, each = Builder(), ir.loops(2)
    parts = encoding.add_arguments(builder, "w")
    (codes,) = encoding.unpack_planes(builder, parts)
    peaks = builder.reduce("maximum", builder.absolute(builder.convert(codes, F32)), encoding.block)
    wide = builder.convert(parts["scales"], F32)
    used = builder.generic(wide.shape, [(peaks, each), (wide, each)], _keep_if_used, init=wide)
    tops = builder.reduce("maximum", used, (1, None))
    bases = builder.generic(tops.shape, [(tops, each)], _find_base, init=tops)
    reads: list[Read] = [(used, each), (bases, (each[0], 0))]
    shifts = builder.generic(used.shape, reads, _find_shift, init=used)
    results = builder.convert(shifts, E8M0), bases, builder.reduce("minimum", shifts, (None, None))
    return compile(builder.finish("rebase", results), chip, backend)


def rebase(
    w: QuantizedTensor, backend: str | None = None, chip: str | None = None
) -> RebasedTensor | QuantizedTensor:
    """The same MXFP4 weights in a form that `linear` and `moe` multiply at the FP8 rate.

    That needs the scales of each row to be within a factor of 2^14, apart from those of blocks of
    zeros. If they are not, `w` is returned as it is. Waits for the GPU.
    """
    if not isinstance(w, QuantizedTensor) or w.format != get_format("mxfp4") or not w.shape:
        raise Error(f"expected a QuantizedTensor of mxfp4, but got {w!r:.200}")
    if w.scale_layout != "row":
        raise Error(f"expected scale_layout 'row', but got {w.scale_layout!r}")
    rows = math.prod(w.shape[:-1])
    arrays = [recast(array, (rows, array.shape[-1])) for array in w.parts.values()]
    codes = replace(w.spec.encoding, shape=(ROWS, w.shape[-1]), block=(1, 32))
    relative, bases, least = _compile_rebaser(codes, chip, backend)(*arrays)
    least = least.numpy() if isinstance(least, DeviceArray) else least
    if not least.item() >= 2.0**_LOWEST_SHIFT:
        return w
    parts = {"data": copy_of(w.parts["data"]), "scales": recast(relative, tuple(w.scales.shape))}
    return RebasedTensor(
        QuantizedTensor.from_parts(w.spec, parts), recast(bases, (*w.shape[:-1], 1))
    )
