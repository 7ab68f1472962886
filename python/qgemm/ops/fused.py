"""Matrix products with an epilogue that is written in Python."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qgemm.epilogue import trace
from qgemm.errors import Error
from qgemm.formats.encoding import Dense, Encoding
from qgemm.formats.format import expect_one_of, get_format
from qgemm.formats.recipes import Recipe, expect_recipe, read_recipe
from qgemm.formats.storage import SCALE_LAYOUTS
from qgemm.formats.tensor import (
    QuantizedTensor,
    call_encoder,
    describe_result,
    expect_presence,
    keep_global,
    list_arguments,
    list_arrays,
    place_beside,
    wrap_encoded,
)
from qgemm.ir.types import Shape
from qgemm.ops.product import Extra, FusedProduct, check_product
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import as_tensor_of, find_real_type, name_type, recast
from qgemm.runtime.eager import Call, EagerCalls
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_fused(product: FusedProduct, chip: str | None, backend: str | None) -> Function:
    return compile(product.write(), chip, backend)


def _describe_matrix(name: str, value: Any) -> tuple[Dense | Encoding, list[Any]]:
    """An operand whose leading dimensions are merged, and its arguments."""
    if isinstance(value, QuantizedTensor):
        encoding = value.spec.encoding
        if len(encoding.shape) > 2:
            raise Error(f"expected blocks that tile {name} as one matrix, but got {value}")
        return encoding, list_arguments(value.spec, value.parts)
    tensor = as_tensor_of(name, value)
    dtype, shape = name_type(tensor.dtype), tuple(tensor.shape)
    merged = math.prod(shape[:-1]), math.prod(shape[-1:])
    return Dense(merged, dtype), [recast(tensor, merged)]


def describe_extra(name: str, value: Any, result: Shape) -> tuple[Extra, Any]:
    """How `value` broadcasts to the shape of the result, and its argument."""
    is_number = isinstance(value, int | float)
    tensor = np.array(value, np.float32) if is_number else as_tensor_of(name, value)
    dtype, shape, rows = name_type(tensor.dtype), tuple(tensor.shape), math.prod(result[:-1])
    kinds = {
        (*result[:-1], 1): ("m", (rows,)),
        result: ("mn", (rows, result[-1])),
        result[-1:]: ("n", result[-1:]),
        (): ("", ()),
    }
    if shape not in kinds:
        raise Error(f"expected {name} of shape {' or '.join(map(str, kinds))}, but got {shape}")
    axes, merged = kinds[shape]
    return Extra(axes, dtype), recast(tensor, merged)


class Fused:
    """`epilogue(x @ w0.T, x @ w1.T, ..., *extras)` in f32, element by element, as one function.

    `output` is the result's float type, by default that of `x`, or a format to quantize it to with
    `recipe` and `scale_layout`. `fast_math` allows approximate instructions.
    """

    def __init__(
        self,
        epilogue: Callable[..., Any],
        output: Any = None,
        *,
        recipe: Recipe = None,
        scale_layout: str = "row",
        fast_math: bool = False,
        backend: str | None = None,
        chip: str | None = None,
    ):
        self._trace = functools.cache(lambda count: trace(epilogue, count, fast_math))
        self._where, self._layout = (chip, backend), scale_layout
        self._real = find_real_type(output)
        self._format = format = None if output is None or self._real else get_format(output)
        if format is None and (recipe is not None or scale_layout != "row"):
            raise Error(f"expected a format with a recipe or a scale_layout, but got {output!r}")
        if format is not None:
            expect_recipe(format)
            expect_one_of("scale_layout", scale_layout, SCALE_LAYOUTS)
            if format.is_two_level or format.offset is not None:
                raise Error(
                    f"expected an output without two-level scales or offsets, but got {format}"
                )
        self._recipe, self._calls = read_recipe(recipe, fast_math), EagerCalls()

    def _describe(
        self, x: Any, weights: Any, extras: Sequence[Any]
    ) -> tuple[FusedProduct, list[Any], Shape]:
        weights = weights if isinstance(weights, list | tuple) else [weights]
        described = [_describe_matrix(f"weight {i}", w) for i, w in enumerate(weights)]
        operand, parts = _describe_matrix("x", x)
        shape = check_product(tuple(x.shape), [tuple(w.shape) for w in weights])
        further = [describe_extra(f"extra {i}", extra, shape) for i, extra in enumerate(extras)]

        operand = operand.with_dynamic_rows()
        output: str | Encoding = operand.dtype if isinstance(operand, Dense) else "float32"
        if self._format:
            output = describe_result(self._format, shape, self._layout).encoding
            if len(output.shape) > 2:
                raise Error(f"expected blocks that tile the result as one matrix, but got {shape}")
            output = replace(output, shape=(operand.shape[0], shape[-1]))
        product = FusedProduct(
            operand,
            tuple(weight for weight, _ in described),
            tuple(extra for extra, _ in further),
            self._trace(len(weights) + len(extras)),
            self._real or output,
            self._recipe,
        )
        arguments = [part for _, own in described for part in own]
        return product, [*arguments, *parts, *(array for _, array in further)], shape

    def mlir(self, x: Any, weights: Any, *extras: Any) -> str:
        """The program for arguments like these, with any number of rows."""
        return self._describe(x, weights, extras)[0].write()

    def compile(self, x: Any, weights: Any, *extras: Any) -> Function:
        """That program, with its `ptx`, `plan` and `remarks`."""
        return _compile_fused(self._describe(x, weights, extras)[0], *self._where)

    def __call__(self, x: Any, weights: Any, *extras: Any, global_scale: Any = None) -> Any:
        """`x` and the weight or list of weights are arrays or `QuantizedTensor`s. An extra is a
        number, or an array of shape [N], [..., 1] or [..., N]. `global_scale` is the result's."""
        format = self._format
        weights = weights if isinstance(weights, list | tuple) else [weights]
        specs, (first, *others) = list_arrays([x, *weights])
        expect_presence("global_scale", global_scale, bool(format and format.has_global_scale))
        given = {}
        if global_scale is not None:
            given["global_scale"] = keep_global("global_scale", global_scale, first)
        extras = tuple(
            place_beside(np.array(each, np.float32), first)
            if isinstance(each, int | float)
            else each
            for each in extras
        )

        def prepare(first: Any) -> Call:
            own = x if isinstance(x, QuantizedTensor) else first
            product, arguments, shape = self._describe(own, weights, extras)
            function = _compile_fused(product, *self._where)
            if format is None:
                return Call(function, arguments, [shape])
            spec = describe_result(format, shape, self._layout)
            return call_encoder(function, [*arguments, *given.values()], spec, given)

        others += [*extras, *given.values()]
        results = self._calls.run(first, others, prepare, specs)
        if format is None:
            return pytorch.refuse_backward("qgemm.Fused", results, (first, *others))
        shape = (*x.shape[:-1], weights[0].shape[0])
        return wrap_encoded(describe_result(format, shape, self._layout), results, given)
