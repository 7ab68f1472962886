"""Prepares MXFP4 weights for the FP8 tensor cores, without changing their values."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, cast

from qgemm.errors import Error
from qgemm.formats.encoding import Encoding
from qgemm.formats.format import get_format
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import Shape
from qgemm.ir.writer import Body
from qgemm.runtime.arrays import recast
from qgemm.runtime.device_array import DeviceArray
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile

# E4M3 holds every E2M1 value times these powers of two: from 0.5 * 2^-8 to 6 * 2^6.
_LOWEST_SHIFT, _HIGHEST_SHIFT = -8, 6


@dataclass(frozen=True, eq=False)
class RebasedTensor:
    """`dequantize(relative) * row_scales`, where every element of the first is exact in E4M3."""

    relative: QuantizedTensor
    row_scales: Any

    @property
    def shape(self) -> Shape:
        return self.relative.shape


def _write(encoding: Encoding) -> str:
    columns, body = cast(int, encoding.shape[1]), Body()
    (unpacked,) = encoding.unpack_planes(body)
    codes, blocks = f"tensor<?x{columns}x", f"tensor<?x{-(-columns // 32)}x"
    rows = "tensor<?x1xf32>"
    each, loops = "affine_map<(r, b) -> (r, b)>", 'iterator_types = ["parallel", "parallel"]'
    return f"""
func.func @rebase(%data: {body.arguments["%data"]}, %scales: {blocks}f8E8M0FNU>)
    -> ({blocks}f8E8M0FNU>, {rows}, tensor<1x1xf32>) {{
  {body.lines[0]}
  %values = qgemm.convert {unpacked} : {codes}f4E2M1FN> -> {codes}f32>
  %magnitudes = math.absf %values : {codes}f32>
  %peaks = qgemm.block_reduce maximum %magnitudes [1, 32] : {codes}f32> -> {blocks}f32>
  %wide = qgemm.convert %scales : {blocks}f8E8M0FNU> -> {blocks}f32>
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32

  // A block of zeros has no say, unless its scale is a NaN.
  %used = linalg.map ins(%peaks, %wide : {blocks}f32>, {blocks}f32>) outs(%wide : {blocks}f32>)
      (%peak: f32, %scale: f32, %unused: f32) {{
    %is_used = arith.cmpf ogt, %peak, %zero : f32
    %factor = arith.uitofp %is_used : i1 to f32
    %kept = arith.mulf %scale, %factor : f32
    linalg.yield %kept : f32
  }}
  %tops = qgemm.block_reduce maximum %used [1, all] : {blocks}f32> -> {rows}
  %bases = linalg.map ins(%tops : {rows}) outs(%tops : {rows}) (%top: f32, %unused: f32) {{
    %step = arith.constant {2.0**-_HIGHEST_SHIFT} : f32
    %least_normal = arith.constant 0x00800000 : f32
    %lowered = arith.mulf %top, %step : f32
    %base = arith.maximumf %lowered, %least_normal : f32
    linalg.yield %base : f32
  }}
  %shifts = linalg.generic {{
      indexing_maps = [{each}, affine_map<(r, b) -> (r, 0)>, {each}], {loops}}}
      ins(%used, %bases : {blocks}f32>, {rows}) outs(%used : {blocks}f32>) {{
  ^bb0(%scale: f32, %base: f32, %unused: f32):
    %is_free = arith.cmpf oeq, %scale, %zero : f32
    %ratio = arith.divf %scale, %base : f32
    %shift = arith.select %is_free, %one, %ratio : f32
    linalg.yield %shift : f32
  }} -> {blocks}f32>
  %relative = qgemm.convert %shifts : {blocks}f32> -> {blocks}f8E8M0FNU>
  %least = qgemm.block_reduce minimum %shifts [all, all] : {blocks}f32> -> tensor<1x1xf32>
  return %relative, %bases, %least : {blocks}f8E8M0FNU>, {rows}, tensor<1x1xf32>
}}"""


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_rebaser(encoding: Encoding, chip: str | None, backend: str | None) -> Function:
    return compile(_write(encoding), chip, backend)


def rebase(
    w: QuantizedTensor, backend: str | None = None, chip: str | None = None
) -> RebasedTensor | QuantizedTensor:
    """The same MXFP4 weights in a form that `moe` multiplies with FP8 at the FP8 rate.

    That needs the scales of each row to be within a factor of 2^14, apart from those of blocks of
    zeros. If they are not, `w` is returned as it is. The codes are shared. Waits for the GPU.
    """
    if not isinstance(w, QuantizedTensor) or w.format != get_format("mxfp4") or not w.shape:
        raise Error(f"expected a QuantizedTensor of mxfp4, but got {w!r:.200}")
    if w.scale_layout != "row":
        raise Error(f"expected scale_layout 'row', but got {w.scale_layout!r}")
    rows = math.prod(w.shape[:-1])
    arrays = [recast(array, (rows, array.shape[-1])) for array in (w.data, w.scales)]
    codes = replace(w.spec.encoding, shape=(None, w.shape[-1]), block=(1, 32))
    relative, bases, least = _compile_rebaser(codes, chip, backend)(*arrays)
    least = least.numpy() if isinstance(least, DeviceArray) else least
    if not least.item() >= 2.0**_LOWEST_SHIFT:
        return w
    parts = {**w.parts, "scales": recast(relative, tuple(w.scales.shape))}
    return RebasedTensor(
        QuantizedTensor.from_parts(w.spec, parts), recast(bases, (*w.shape[:-1], 1))
    )
