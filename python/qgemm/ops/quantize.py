"""Quantizes and dequantizes arrays, with functions that are compiled on first use."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from qgemm.errors import Error
from qgemm.formats.encoding import Encoding
from qgemm.formats.format import REAL_TYPES, Format, expect_one_of, get_format
from qgemm.formats.recipes import Recipe, expect_recipe, write_recipe
from qgemm.formats.spec import TensorSpec
from qgemm.formats.tensor import (
    QuantizedTensor,
    check_global,
    check_per_block,
    expect_presence,
    list_arguments,
    place_beside,
)
from qgemm.ir.types import Shape
from qgemm.runtime.arrays import as_tensor_of, is_on_gpu, name_type, recast
from qgemm.runtime.device_array import DeviceArray
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile

# `qgemm.quantize` knows no offsets, so they are computed in the place of float zero points.
_OFFSET_RECIPE = {"zero": "min(lo, 0) - qmin * s * g", "code": "(x - z) / ifzero(s * g, inf)"}
# Those offsets are never positive, so unsigned codes of them need a negative step.
_NEGATIVE_STEP_RECIPE = {"scale": "min(lo, 0) / ifzero(qmax * g, inf)"}


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_quantizer(
    encoding: Encoding,
    real: str,
    recipe: str,
    has_scales: bool,
    global_kind: str,
    chip: str | None,
    backend: str | None,
) -> Function:
    return compile(encoding.write_quantizer(real, recipe, has_scales, global_kind), chip, backend)


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_dequantizer(
    encoding: Encoding, real: str, chip: str | None, backend: str | None
) -> Function:
    return compile(encoding.write_dequantizer(real), chip, backend)


def _invert(scale: Any) -> Any:
    if isinstance(scale, DeviceArray):
        scale = scale.numpy()
    if not is_on_gpu(scale) and scale < np.finfo(np.float32).tiny:
        raise Error(f"expected an inverse_global_scale that is not subnormal, but got {scale}")
    return 1 / scale


def _quantize_in_steps(
    x: Any, format: Format, recipe: Recipe, encode: Callable[..., QuantizedTensor], **where: Any
) -> QuantizedTensor:
    """Finds scales and shifts as if the format had one level and zero points, quantizes those
    that have formats, and encodes with what they decode to."""
    has_offsets = format.offset is not None
    if has_offsets:
        if isinstance(recipe, str):
            raise Error(f"expected formulas or no recipe with offsets, but got {recipe!r}")
        recipe = {**_OFFSET_RECIPE, **(recipe or {})}
    scale, zero = (
        "float32" if isinstance(type, Format) else type
        for type in (format.scale, format.offset or format.zero)
    )
    flat = replace(format, scale=cast(str, scale), zero=zero, offset=None)
    q = encode(x, flat, recipe)
    found = {"scales": q.scales, "zero_points": q.zero_points}
    stored = dict(found)
    for name, type in zip(found, format.per_block.values(), strict=False):
        if isinstance(type, Format):
            is_negative = name == "zero_points" and has_offsets and type.is_unsigned
            own = _NEGATIVE_STEP_RECIPE if is_negative and type.zero is None else None
            stored[name] = quantize(found[name], type, own, **where)
            found[name] = dequantize(stored[name], **where)
    if format.is_two_level:
        given = {} if q.global_scale is None else {"global_scale": q.global_scale}
        q = encode(x, flat, recipe, **found, **given, inverse_global_scale=None)
    if has_offsets:
        stored["offsets"] = stored.pop("zero_points")
    return QuantizedTensor(
        format,
        q.data,
        **stored,
        global_scale=q.global_scale,
        high_bits=q.high_bits,
        scale_layout=q.scale_layout,
        shape=q.shape,
    )


def quantize(
    x: Any,
    format: str | Format,
    recipe: Recipe = None,
    global_scale: Any = None,
    scale_layout: str = "row",
    backend: str | None = None,
    chip: str | None = None,
    *,
    scales: Any = None,
    zero_points: Any = None,
    inverse_global_scale: Any = None,
) -> QuantizedTensor:
    """Encodes a float32, float16 or bfloat16 array. The results are arrays of the same kind.

    `recipe` is a name, or formulas by field. Scales, zero points and the global scale are
    computed on the back end unless they are given. `scale_layout` is "row", "transposed" or
    "128x4". `inverse_global_scale` serves producers that store the reciprocal.
    """
    format, x = get_format(format), as_tensor_of("x", x)
    real, shape = name_type(x.dtype), tuple(x.shape)
    spec = TensorSpec(format, shape, scale_layout)
    expect_recipe(format)
    if format.is_two_level or format.offset is not None:
        if scales is not None or zero_points is not None:
            raise Error("expected no given scales with offsets or two-level scales, but got some")
        where: dict[str, Any] = {"backend": backend, "chip": chip}
        encode = functools.partial(
            quantize,
            global_scale=global_scale,
            scale_layout=scale_layout,
            inverse_global_scale=inverse_global_scale,
            **where,
        )
        return _quantize_in_steps(x, format, recipe, encode, **where)

    given = {}
    if scales is not None:
        expect_presence("zero_points", zero_points, format.has_zero_points)
        for name, array in zip(format.per_block, (scales, zero_points), strict=False):
            given[name] = check_per_block(name, array, spec)
    elif zero_points is not None:
        raise Error("expected scales next to zero_points, but got None")
    arguments = [recast(x, cast(Shape, spec.encoding.shape)), *list_arguments(spec, given)]
    has_scales = bool(given)

    kind, value = "global", global_scale
    if inverse_global_scale is not None:
        if global_scale is not None:
            raise Error("expected global_scale or inverse_global_scale, but got both")
        kind, value = "inverse_global", inverse_global_scale
    if value is not None or given:
        expect_presence(f"{kind}_scale", value, format.has_global_scale)
    if value is not None:
        value = check_global(f"{kind}_scale", value)
        if not is_on_gpu(value) and not 0 < value < math.inf:
            raise Error(f"expected a positive, finite {kind}_scale, but got {value}")
        inverse = None if kind == "global" else _invert(value)
        arguments.append(place_beside(value, x))
        given["global_scale"] = arguments[-1] if inverse is None else inverse

    kind = "" if value is None else kind
    results = _compile_quantizer(
        spec.encoding.with_dynamic_rows(),
        real,
        write_recipe(recipe),
        has_scales,
        kind,
        chip,
        backend,
    )(*arguments)
    computed = iter(results if isinstance(results, tuple) else (results,))
    parts = {
        name: given[name] if name in given else recast(next(computed), part.shape)
        for name, part in spec.parts.items()
    }
    return QuantizedTensor.from_parts(spec, parts)


def dequantize(
    q: QuantizedTensor, dtype: Any = "float32", backend: str | None = None, chip: str | None = None
) -> Any:
    """Decodes to float32, float16 or bfloat16, as an array of the same kind as `q.data`."""
    if not isinstance(q, QuantizedTensor):
        raise Error(f"expected a QuantizedTensor, but got {type(q).__name__}")
    real = name_type(dtype)
    expect_one_of("dtype", real, REAL_TYPES)
    decode = _compile_dequantizer(q.spec.encoding.with_dynamic_rows(), real, chip, backend)
    return recast(decode(*list_arguments(q.spec, q.parts)), q.shape)
