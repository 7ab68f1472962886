"""The program of a `Fused` whose function sees whole arrays."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qgemm import epilogue, ir
from qgemm.errors import Error
from qgemm.formats.encoding import Dense, Encoding
from qgemm.formats.format import Format
from qgemm.formats.tensor import describe_result
from qgemm.ir import F32, TYPES, Builder, Dynamic, Extents
from qgemm.ir.types import ROWS, Shape
from qgemm.ops.arrays.functions import find_function
from qgemm.ops.arrays.values import Array, ArrayTrace
from qgemm.ops.product import ALL_RANGES
from qgemm.runtime import pytorch

# A float type's name, a format, or None for the default.
Output = str | Format | None


class Extra(NamedTuple):
    """`shape` follows the leading extents of `x` if it `has_rows`."""

    shape: Shape
    dtype: str
    has_rows: bool


class Written(NamedTuple):
    text: str
    # Each result's type or format, and its shape for the leading extents of an `x`.
    outputs: list[str | Format]
    measure: Callable[[Shape], list[Shape]]


@dataclass(frozen=True)
class ArrayProduct:
    """A function of the weights' parts, those of `x`, the extras and the results' global scales.
    `leading` has the first extents of `x`, or None for each that is dynamic."""

    function: Callable[..., Any]
    x: Dense | Encoding
    leading: tuple[int | None, ...]
    weights: tuple[Dense | Encoding, ...]
    extras: tuple[Extra, ...]
    outputs: Output | tuple[Output, ...]
    recipe: ir.Recipe
    scale_layout: str
    fast_math: bool
    prologue: Callable[..., Any] | None = None
    activations: Format | None = None

    def write(self) -> Written:
        builder = Builder()
        names = [ROWS, *(Dynamic((f"rows{n}",)) for n in range(1, len(self.leading)))]
        leading = tuple(
            name if n is None else n for n, name in zip(self.leading, names, strict=False)
        )
        trace = ArrayTrace(builder, leading, self.fast_math, find_function)
        weights = [w.decode(builder, w.add_arguments(builder, "w")) for w in self.weights]
        x = self.x.decode(builder, self.x.add_arguments(builder, "x"))
        shapes = [leading * extra.has_rows + extra.shape for extra in self.extras]
        extras = [
            builder.argument(TYPES[extra.dtype], trace.merge(shape), "extra")
            for extra, shape in zip(self.extras, shapes, strict=True)
        ]
        numbers = itertools.count()

        def wrap(value: ir.Value, shape: Extents) -> Array:
            # An odd period keeps rows and heads from looking alike.
            samples = np.resize(epilogue.draw_samples(next(numbers))[:61], trace.resolve(shape))
            return Array(trace, value, shape, samples)

        def wrap_rows(matrix: ir.Value) -> Array:
            return wrap(trace.split_rows(matrix, leading), (*leading, matrix.shape[1]))

        def wrap_extras() -> list[Array]:
            pairs = zip(extras, shapes, strict=True)
            return [wrap(builder.convert(extra, F32), shape) for extra, shape in pairs]

        if self.prologue:
            others = wrap_extras()
            inputs = [wrap_rows(builder.to_type(x, F32)), *others]
            rows, *kept = _run("prologue", self.prologue, trace, inputs)
            x = self._make_operand(trace, rows, x.type)
        if self.activations:
            x = Encoding.of(self.activations, x.shape).round_trip(builder, x, ir.Recipe(), {})
        inputs = [wrap_rows(builder.matmul(x, weight)) for weight in weights]
        inputs += [*others, *kept] if self.prologue else wrap_extras()
        arrays = _run("epilogue", self.function, trace, inputs)

        outputs = self._choose_outputs(arrays)
        results = [
            part
            for array, output in zip(arrays, outputs, strict=True)
            for part in self._encode(trace, array, output)
        ]
        text = builder.finish("fused", results, dispatch=ALL_RANGES)
        extents = [array.extents for array in arrays]
        return Written(text, outputs, lambda x: [trace.resolve(e, x) for e in extents])

    def _make_operand(self, trace: ArrayTrace, rows: Array, type: ir.Type) -> ir.Value:
        """The prologue's result as a matrix of the type of `x`."""
        for weight in self.weights:
            if rows.extents != (wanted := (*trace.leading, weight.shape[1])):
                raise Error(
                    f"expected the prologue to return an array of shape {wanted} first, "
                    f"but got {rows.extents}"
                )
        return trace.builder.to_type(trace.join_rows(rows.as_numbers().value), type)

    def _choose_outputs(self, arrays: Sequence[Array]) -> list[str | Format]:
        given = self.outputs if isinstance(self.outputs, tuple) else (self.outputs,) * len(arrays)
        if len(given) != len(arrays):
            raise Error(f"expected an output for each of {len(arrays)} results, but got {given}")
        default = self.x.dtype if isinstance(self.x, Dense) else "float32"
        return [
            "int64" if array.value.type.name == "int64" else output or default
            for array, output in zip(arrays, given, strict=True)
        ]

    def _encode(self, trace: ArrayTrace, array: Array, output: str | Format) -> list[ir.Value]:
        builder = trace.builder
        if output == "int64":
            return [array.value]
        value = array.as_numbers().value
        if isinstance(output, str):
            return [builder.to_type(value, TYPES[output])]
        encoding = describe_result(output, trace.resolve(array.extents), self.scale_layout).encoding
        if len(encoding.shape) != 2 or isinstance(value.shape[-1], Dynamic):
            raise Error(
                f"expected blocks that tile a result as one matrix, but got {array.extents}"
            )
        if encoding.block[0] not in (1, None):
            trace.expect_static(array.extents, unless_plain=array.ndim == 2)
        value = trace.join_rows(value)
        encoding = replace(encoding, shape=value.shape)
        given = encoding.add_arguments(builder, "y", ["global_scale"])
        return list(encoding.encode(builder, value, self.recipe, given).values())


def _run(
    role: str, function: Callable[..., Any], trace: ArrayTrace, inputs: Sequence[Array]
) -> list[Array]:
    samples = [each._samples for each in inputs]
    with np.errstate(all="ignore"):
        try:
            returned = function(*inputs)
        except (TypeError, AttributeError, IndexError, ValueError) as error:
            raise Error(f"cannot trace the {role} on {len(inputs)} values: {error}") from error
        arrays = list(returned) if isinstance(returned, tuple | list) else [returned]
        if not arrays or not all(isinstance(a, Array) and a._trace is trace for a in arrays):
            found = [type(each).__name__ for each in arrays]
            raise Error(f"expected the {role} to return its arrays, but got {found}")
        traced = [array._samples for array in arrays]
        if not trace.uses_torch:
            epilogue.compare(function, samples, traced, on_torch=False)
        if pytorch.tensor_class() and not trace.uses_numpy:
            epilogue.compare(function, samples, traced, on_torch=True)
    return arrays


def describe_extra(shape: Shape, dtype: str, leading: Shape | None) -> tuple[Extra, Shape]:
    """An extra, and the shape of its argument. `leading` is given if those extents are dynamic."""
    if not leading or len(shape) <= len(leading) or shape[: len(leading)] != leading:
        return Extra(shape, dtype, False), shape
    own = shape[len(leading) :]
    return Extra(own, dtype, True), (math.prod(leading), *[1] * (len(leading) - 1), *own)
