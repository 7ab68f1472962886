"""Quantizes and dequantizes arrays, with functions that are compiled on first use."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from qgemm import ir
from qgemm.errors import Error
from qgemm.formats.encoding import Encoding
from qgemm.formats.format import REAL_TYPES, Format, expect_one_of, get_format
from qgemm.formats.recipes import Recipe, expect_recipe, freeze_recipe, read_recipe
from qgemm.formats.spec import TensorSpec
from qgemm.formats.storage import SCALE_LAYOUTS
from qgemm.formats.tensor import (
    QuantizedTensor,
    call_encoder,
    check_encoding_global,
    check_per_block,
    describe_result,
    expect_presence,
    keep_global,
    list_arguments,
    place_beside,
    wrap_encoded,
)
from qgemm.ir import F32, TYPES, Builder
from qgemm.ir.types import Shape
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import as_tensor, as_tensor_of, copy_of, is_on_gpu, name_type, recast
from qgemm.runtime.device_array import DeviceArray
from qgemm.runtime.eager import Call, EagerCalls
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile

# `qgemm.quantize` knows no offsets, so they are computed in the place of float zero points.
_OFFSET_RECIPE = {"zero": "min(lo, 0) - qmin * s * g", "code": "(x - z) / ifzero(s * g, inf)"}
# Those offsets are never positive, so unsigned codes of them need a negative step.
_NEGATIVE_STEP_RECIPE = {"scale": "min(lo, 0) / ifzero(qmax * g, inf)"}

_QUANTIZE_CALLS, _DEQUANTIZE_CALLS = EagerCalls(), EagerCalls()


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_quantizer(
    encoding: Encoding,
    real: str,
    recipe: ir.Recipe,
    given: tuple[str, ...],
    chip: str | None,
    backend: str | None,
) -> Function:
    """Takes the source and the `given` parts, and returns the others and the global scale."""
    builder = Builder()
    x = builder.argument(TYPES[real], encoding.shape, "x")
    parts = encoding.add_arguments(builder, "given", given)
    if "inverse_global_scale" in given:
        parts["inverse_global_scale"] = builder.argument(F32, (), "inverse_global_scale")
    results = encoding.encode(builder, x, recipe, parts)
    if "global_scale" in given:
        # A launch of the same plan copies it in less time than the caller's library would.
        results["global_scale"] = parts["global_scale"]
    return compile(builder.finish("quantize", list(results.values())), chip, backend)


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_dequantizer(
    encoding: Encoding, real: str, chip: str | None, backend: str | None
) -> Function:
    builder = Builder()
    x = encoding.decode(builder, encoding.add_arguments(builder, "x"), TYPES[real])
    return compile(builder.finish("dequantize", [x]), chip, backend)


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
        q.parts["data"],
        **stored,
        global_scale=q.global_scale,
        high_bits=q.high_bits,
        scale_layout=q.scale_layout,
        shape=q.shape,
    )


@functools.lru_cache(4096)
def _describe_quantized(format: str | Format, shape: Shape, layout: str) -> tuple[TensorSpec, bool]:
    """The result, and whether it takes several functions. That is longer work than a launch."""
    format = get_format(format)
    expect_one_of("scale_layout", layout, SCALE_LAYOUTS)
    spec = describe_result(format, tuple(shape), layout)
    expect_recipe(format)
    return spec, format.is_two_level or format.offset is not None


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
    if pytorch.is_traced():
        from qgemm.torch import _traced

        others = {"backend": backend, "chip": chip, "scales": scales, "zero_points": zero_points}
        others["inverse_global_scale"] = inverse_global_scale
        return _traced.quantize(x, format, recipe, global_scale, scale_layout, **others)
    if not isinstance(format, (str, Format)) or not isinstance(scale_layout, str):
        get_format(format)
        expect_one_of("scale_layout", scale_layout, SCALE_LAYOUTS)
    x = as_tensor("x", x)
    spec, takes_steps = _describe_quantized(format, x.shape, scale_layout)
    format = spec.format
    if takes_steps:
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

    # The result gets copies, since later changes would not reach its codes.
    given: dict[str, Any] = {}
    if scales is not None:
        expect_presence("zero_points", zero_points, format.has_zero_points)
        for name, array in zip(format.per_block, (scales, zero_points), strict=False):
            given[name] = copy_of(check_per_block(name, array, spec))
    elif zero_points is not None:
        raise Error("expected scales next to zero_points, but got None")
    operands = dict(zip(given, list_arguments(spec, given), strict=True)) if given else {}

    if inverse_global_scale is not None:
        if global_scale is not None:
            raise Error("expected global_scale or inverse_global_scale, but got both")
        name = "inverse_global_scale"
        expect_presence(name, inverse_global_scale, format.has_global_scale)
        inverse = check_encoding_global(name, inverse_global_scale)
        given["global_scale"] = keep_global("global_scale", _invert(inverse), x)
        operands[name] = place_beside(inverse, x)
    elif global_scale is not None or given:
        expect_presence("global_scale", global_scale, format.has_global_scale)
        if format.has_global_scale:
            scale = check_encoding_global("global_scale", global_scale)
            operands["global_scale"] = place_beside(scale, x)

    def prepare(x: Any) -> Call:
        real, encoding = name_type(as_tensor_of("x", x).dtype), spec.encoding
        function = _compile_quantizer(
            encoding.with_dynamic_rows(), real, read_recipe(recipe), tuple(operands), chip, backend
        )
        arguments = [recast(x, cast(Shape, encoding.shape)), *operands.values()]
        return call_encoder(function, arguments, spec, given)

    options = spec.json, freeze_recipe(recipe), chip, backend, *operands
    return wrap_encoded(spec, _QUANTIZE_CALLS.run(x, operands.values(), prepare, options), given)


def dequantize(
    q: QuantizedTensor, dtype: Any = "float32", backend: str | None = None, chip: str | None = None
) -> Any:
    """Decodes to float32, float16 or bfloat16, as an array of the same kind as `q.data`."""
    if pytorch.is_traced():
        from qgemm.torch import _traced

        return _traced.dequantize(q, dtype, backend=backend, chip=chip)
    if not isinstance(q, QuantizedTensor):
        raise Error(f"expected a QuantizedTensor, but got {type(q).__name__}")
    spec, parts = q.spec, q.parts

    def prepare(data: Any) -> Call:
        real = name_type(dtype)
        expect_one_of("dtype", real, REAL_TYPES)
        decode = _compile_dequantizer(spec.encoding.with_dynamic_rows(), real, chip, backend)
        return Call(decode, list_arguments(spec, {**parts, "data": data}), [spec.shape])

    data, *others = parts.values()
    return _DEQUANTIZE_CALLS.run(data, others, prepare, (spec.json, dtype, chip, backend))
