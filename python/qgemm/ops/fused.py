"""Matrix products with an epilogue that is written in Python."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qgemm.epilogue import list_ops, trace
from qgemm.errors import Error
from qgemm.formats.encoding import Encoding
from qgemm.formats.format import get_format
from qgemm.formats.recipes import Recipe, expect_recipe, write_recipe
from qgemm.formats.spec import TensorSpec
from qgemm.formats.tensor import (
    QuantizedTensor,
    check_global,
    expect_presence,
    list_arguments,
    place_beside,
)
from qgemm.ir.types import Shape
from qgemm.ir.writer import ALL_RANGES, Body, Dense, tensor_type
from qgemm.runtime.arrays import as_tensor_of, find_real_type, name_type, recast
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile


@dataclass(frozen=True)
class Extra:
    """A further input of an epilogue, which varies along the `axes` "", "m", "n" or "mn"."""

    axes: str
    dtype: str


@dataclass(frozen=True)
class FusedProduct:
    """A function of the weights' parts, those of `x`, the extras and the result's global scale."""

    x: Dense | Encoding
    weights: tuple[Dense | Encoding, ...]
    extras: tuple[Extra, ...]
    epilogue: str
    output: str | Encoding
    recipe: str = ""

    def write(self) -> str:
        body, rows, n = Body(), self.x.shape[0], self.weights[0].shape[0]
        weights = [_read(body, f"%w{i}", weight) for i, weight in enumerate(self.weights)]
        x, sums = _read(body, "%x", self.x), tensor_type((rows, n), "float32")
        inputs, axes = {}, []
        for i, weight in enumerate(weights):
            body.lines.append(f"%sums{i} = qgemm.matmul %x, %w{i} : {x}, {weight} -> {sums}")
            inputs[f"%sums{i}"] = sums
            axes.append("mn")
        for i, extra in enumerate(self.extras):
            shape = tuple(rows if axis == "m" else n for axis in extra.axes)
            given = _read(body, f"%extra{i}", Dense(shape, extra.dtype))
            inputs[f"%wide{i}"] = wide = tensor_type(shape, "float32")
            body.lines.append(f"%wide{i} = qgemm.convert %extra{i} : {given} -> {wide}")
            axes.append(extra.axes)

        maps = ", ".join(f"affine_map<(m, n) -> ({', '.join(each)})>" for each in [*axes, "mn"])
        elements = "".join(f"%in{i}: f32, " for i in range(len(inputs)))
        body.lines += [
            f"%h = linalg.generic {{indexing_maps = [{maps}],",
            '                     iterator_types = ["parallel", "parallel"]}',
            f"    ins({', '.join(inputs)} : {', '.join(inputs.values())}) outs(%sums0 : {sums}) {{",
            f"^bb0({elements}%unused: f32):",
            *(f"  {line}" for line in list_ops(self.epilogue)),
            f"}} -> {sums}",
        ]
        if isinstance(self.output, str):
            result = tensor_type((rows, n), self.output)
            body.lines.append(f"%y = qgemm.convert %h : {sums} -> {result}")
            return body.write("fused", {"%y": result}, ALL_RANGES)
        kind = "global" if self.output.format.has_global_scale else ""
        output = replace(self.output, prefix="%y_")
        parts = output.encode(body, "%h", "float32", self.recipe, False, kind)
        return body.write("fused", parts, ALL_RANGES)


def _read(body: Body, name: str, operand: Dense | Encoding) -> str:
    """Defines the value `name`, and returns its type."""
    if isinstance(operand, Dense):
        return body.arguments.setdefault(name, tensor_type(operand.shape, operand.dtype))
    replace(operand, prefix=f"{name}_").decode(body, name, "float32")
    return tensor_type(operand.shape, "float32")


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


def check_product(x: Shape, weights: Sequence[Shape]) -> Shape:
    """The shape of the result."""
    if len(set(weights)) != 1 or len(weights[0]) != 2 or x[-1:] != weights[0][1:]:
        raise Error(
            f"expected x of shape [..., K] and weights of one shape [N, K], but got {x} and "
            f"{list(weights)}"
        )
    return *x[:-1], weights[0][0]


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
            if format.is_two_level or format.offset is not None:
                raise Error(
                    f"expected an output without two-level scales or offsets, but got {format}"
                )
        self._recipe = write_recipe(recipe, fast_math)

    def _describe(
        self, x: Any, weights: Any, extras: Sequence[Any]
    ) -> tuple[FusedProduct, list[Any], Shape]:
        weights = weights if isinstance(weights, list | tuple) else [weights]
        described = [_describe_matrix(f"weight {i}", w) for i, w in enumerate(weights)]
        operand, parts = _describe_matrix("x", x)
        shape = check_product(tuple(x.shape), [tuple(w.shape) for w in weights])
        further = [describe_extra(f"extra {i}", extra, shape) for i, extra in enumerate(extras)]

        output: str | Encoding
        if isinstance(operand, Dense):
            operand, output = replace(operand, shape=(None, operand.shape[1])), operand.dtype
        else:
            operand, output = operand.with_dynamic_rows(), "float32"
        if self._format:
            output = TensorSpec(self._format, shape, self._layout).encoding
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
        product, arguments, shape = self._describe(x, weights, extras)
        format = self._format
        expect_presence("global_scale", global_scale, bool(format and format.has_global_scale))
        given = []
        if global_scale is not None:
            given.append(place_beside(check_global("global_scale", global_scale), arguments[0]))
        results = _compile_fused(product, *self._where)(*arguments, *given)
        if format is None:
            return recast(results, shape)
        spec = TensorSpec(format, shape, self._layout)
        parts = zip(spec.parts.items(), [*results, *given], strict=True)
        return QuantizedTensor.from_parts(
            spec, {name: recast(array, part.shape) for (name, part), array in parts}
        )
