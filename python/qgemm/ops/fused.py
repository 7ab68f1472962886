"""Matrix products with an epilogue that is written in Python."""

import functools
import math
import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qgemm.epilogue import NotElementwiseError, trace
from qgemm.errors import Error
from qgemm.formats.encoding import Dense, Encoding
from qgemm.formats.format import Format, expect_one_of, get_format
from qgemm.formats.recipes import Recipe, expect_recipe, read_recipe
from qgemm.formats.spec import TensorSpec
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
from qgemm.ops.arrays import program
from qgemm.ops.product import Extra, FusedProduct, InputQuantizer, check_product
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import as_tensor_of, find_real_type, name_type, recast
from qgemm.runtime.eager import Call, EagerCalls
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile

# A traced graph can hold a string, but no object.
FUSED_BY_KEY: "weakref.WeakValueDictionary[str, Fused]" = weakref.WeakValueDictionary()


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile(text: str, chip: str | None, backend: str | None) -> Function:
    return compile(text, chip, backend)


_write = functools.lru_cache(REMEMBERED_FUNCTIONS)(FusedProduct.write)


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


def _place_number(extra: Any, beside: Any) -> Any:
    is_number = isinstance(extra, (int, float))
    return place_beside(np.array(extra, np.float32), beside) if is_number else extra


def _read_output(output: Any) -> program.Output:
    if output is None or find_real_type(output):
        return find_real_type(output)
    format = get_format(output)
    expect_recipe(format)
    if format.is_two_level or format.offset is not None:
        raise Error(f"expected an output without two-level scales or offsets, but got {format}")
    return format


def _read_activations(name: str | Format) -> Format:
    format = InputQuantizer(get_format(name)).format
    expect_recipe(format)
    return format


class _Plain(NamedTuple):
    shape: Shape
    dtype: str


class _Described(NamedTuple):
    text: str
    arguments: list[Any]
    results: Sequence[_Plain | TensorSpec]


class Fused:
    """`epilogue(x @ w0.T, x @ w1.T, ..., *extras)` in f32, as one function.

    `output` is the result's float type, by default that of `x`, or a format to quantize it to with
    `recipe` and `scale_layout`. For several results, it may be a list. `fast_math` allows
    approximate instructions.

    `prologue(x, *extras)` gives what is multiplied in place of `x`, and perhaps further values for
    the epilogue. `activations` is a format to which that is quantized first.
    """

    def __init__(
        self,
        epilogue: Callable[..., Any],
        output: Any = None,
        *,
        prologue: Callable[..., Any] | None = None,
        activations: str | Format | None = None,
        recipe: Recipe = None,
        scale_layout: str = "row",
        fast_math: bool = False,
        backend: str | None = None,
        chip: str | None = None,
    ):
        self._function, self._fast_math = epilogue, bool(fast_math)
        self._prologue = prologue
        self._activations = None if activations is None else _read_activations(activations)
        self._key = uuid.uuid4().hex
        FUSED_BY_KEY[self._key] = self
        self._trace = functools.cache(self._trace_elements)
        self._write_arrays = functools.lru_cache(REMEMBERED_FUNCTIONS)(self._try_arrays)
        self._where, self._layout = (chip, backend), scale_layout
        is_list = isinstance(output, list | tuple)
        outputs = tuple(map(_read_output, output if is_list else [output]))
        self._outputs = outputs if is_list else outputs[0]
        formats = [each for each in outputs if isinstance(each, Format)]
        self._has_formats = bool(formats)
        self._has_global = any(each.has_global_scale for each in formats)
        if formats:
            expect_one_of("scale_layout", scale_layout, SCALE_LAYOUTS)
        elif recipe is not None or scale_layout != "row":
            raise Error(f"expected a format with a recipe or a scale_layout, but got {output!r}")
        self._recipe, self._calls = read_recipe(recipe, fast_math), EagerCalls()
        self._results: dict[tuple[Any, ...], Sequence[_Plain | TensorSpec]] = {}

    def _trace_elements(self, count: int) -> str | None:
        try:
            return trace(self._function, count, self._fast_math)
        except NotElementwiseError:
            return None

    @staticmethod
    def _try_arrays(product: program.ArrayProduct) -> program.Written | None:
        """None if the function needs to know the leading extents."""
        try:
            return product.write()
        except Error:
            if None in product.leading:
                return None
            raise

    def _describe(self, x: Any, weights: Any, extras: Sequence[Any]) -> _Described:
        weights = weights if isinstance(weights, list | tuple) else [weights]
        # A prologue may change K.
        shapes = [
            check_product(
                (*x.shape[:-1], *(w if self._prologue else x).shape[-1:]), [tuple(w.shape)]
            )
            for w in weights
        ]
        if not shapes:
            raise Error("expected a weight of shape [N, K], but got none")
        described = [_describe_matrix(f"weight {i}", w) for i, w in enumerate(weights)]
        operand, parts = _describe_matrix("x", x)
        arguments = [*(part for _, own in described for part in own), *parts]
        matrices = tuple(weight for weight, _ in described)
        extras = [
            np.array(each, np.float32) if isinstance(each, int | float) else each for each in extras
        ]
        tensors = [as_tensor_of(f"extra {i}", extra) for i, extra in enumerate(extras)]
        shape = shapes[0]
        plain = (), shape[-1:], shape, (*shape[:-1], 1)
        traced = None if self._prologue else self._trace(len(weights) + len(extras))
        if (
            traced is None
            or isinstance(self._outputs, tuple)
            or len(set(shapes)) > 1
            or any(tuple(each.shape) not in plain for each in tensors)
        ):
            return self._describe_arrays(operand, matrices, arguments, tensors, shape[:-1])

        further = [describe_extra(f"extra {i}", extra, shape) for i, extra in enumerate(tensors)]
        operand = operand.with_dynamic_rows()
        given = self._outputs or (operand.dtype if isinstance(operand, Dense) else "float32")
        output = given if isinstance(given, str) else self._encode(given, shape, operand)
        kinds = tuple(extra for extra, _ in further)
        first = InputQuantizer(self._activations) if self._activations else None
        text = _write(FusedProduct(operand, matrices, kinds, traced, output, self._recipe, first))
        arguments += [array for _, array in further]
        return _Described(text, arguments, [self._describe_result(given, shape)])

    def _describe_result(self, output: str | Format, shape: Shape) -> _Plain | TensorSpec:
        if isinstance(output, str):
            return _Plain(shape, output)
        return describe_result(output, shape, self._layout)

    def _encode(self, format: Format, shape: Shape, x: Dense | Encoding) -> Encoding:
        output = describe_result(format, shape, self._layout).encoding
        if len(output.shape) > 2:
            raise Error(f"expected blocks that tile the result as one matrix, but got {shape}")
        return replace(output, shape=(x.shape[0], shape[-1]))

    def _describe_arrays(
        self,
        x: Dense | Encoding,
        weights: tuple[Dense | Encoding, ...],
        arguments: list[Any],
        tensors: Sequence[Any],
        leading: Shape,
    ) -> _Described:
        """The program serves any number of rows, unless the function has to know it."""
        is_dynamic = bool(leading) and x.with_dynamic_rows() != x
        while True:
            extras = [
                program.describe_extra(
                    tuple(t.shape), name_type(t.dtype), leading if is_dynamic else None
                )
                for t in tensors
            ]
            product = program.ArrayProduct(
                self._function,
                x.with_dynamic_rows() if is_dynamic else x,
                (None,) * len(leading) if is_dynamic else leading,
                weights,
                tuple(extra for extra, _ in extras),
                self._outputs,
                self._recipe,
                self._layout,
                self._fast_math,
                self._prologue,
                self._activations,
            )
            if written := self._write_arrays(product):
                break
            is_dynamic = False
        arguments += [recast(t, shape) for t, (_, shape) in zip(tensors, extras, strict=True)]
        results = map(self._describe_result, written.outputs, written.measure(leading))
        return _Described(written.text, arguments, list(results))

    def mlir(self, x: Any, weights: Any, *extras: Any) -> str:
        """The program for arguments like these, with any number of rows."""
        return self._describe(x, weights, extras).text

    def compile(self, x: Any, weights: Any, *extras: Any) -> Function:
        """That program, with its `ptx`, `plan` and `remarks`."""
        return _compile(self.mlir(x, weights, *extras), *self._where)

    def __call__(self, x: Any, weights: Any, *extras: Any, global_scale: Any = None) -> Any:
        """`x` and the weight or list of weights are arrays or `QuantizedTensor`s. An extra is a
        number or an array. `global_scale` is that of each result whose format has one."""
        if pytorch.is_traced():
            from qgemm.torch import _traced

            return _traced.fused(self._key, x, weights, extras, global_scale)
        weights = weights if isinstance(weights, (list, tuple)) else [weights]
        specs, others = list_arrays((x, *weights))
        first, given = others.pop(0), {}
        if self._has_global or global_scale is not None:
            expect_presence("global_scale", global_scale, self._has_global)
            given["global_scale"] = keep_global("global_scale", global_scale, first)
        if extras:
            extras = tuple([_place_number(each, first) for each in extras])

        def prepare(first: Any) -> Call:
            own = x if isinstance(x, QuantizedTensor) else first
            text, arguments, results = self._describe(own, weights, extras)
            function, shapes, dtypes = _compile(text, *self._where), list[Shape](), list[str]()
            for result in results:
                if isinstance(result, TensorSpec):
                    arguments += list(given.values()) * result.format.has_global_scale
                    call = call_encoder(function, [], result, given)
                    shapes, dtypes = [*shapes, *call.shapes], [*dtypes, *call.dtypes]
                else:
                    shapes, dtypes = [*shapes, result.shape], [*dtypes, result.dtype]
            return Call(function, arguments, shapes, dtypes)

        others += extras
        others += given.values()
        arrays = self._calls.run(first, others, prepare, specs)
        if not self._has_formats and not isinstance(arrays, tuple):
            return pytorch.refuse_backward("qgemm.Fused", arrays, (first, *others))
        key = tuple([each.shape for each in (x, *weights, *extras)])
        if (results := self._results.get(key)) is None:
            if len(self._results) >= REMEMBERED_FUNCTIONS:
                self._results.clear()
            results = self._results[key] = self._describe(x, weights, extras).results
        return _assemble(results, arrays, given, (first, *others))


def _assemble(
    results: Sequence[_Plain | TensorSpec],
    arrays: Any,
    given: dict[str, Any],
    inputs: Sequence[Any],
) -> Any:
    """Gives each result its arrays."""
    rest, values = iter(arrays if isinstance(arrays, tuple) else [arrays]), []
    for result in results:
        if isinstance(result, TensorSpec):
            parts = tuple(next(rest) for name in result.parts if name not in given)
            values.append(wrap_encoded(result, parts, given))
        else:
            values.append(pytorch.refuse_backward("qgemm.Fused", next(rest), inputs))
    return values[0] if len(values) == 1 else tuple(values)
