"""Multiplies activations by quantized weights."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from qgemm.errors import Error
from qgemm.formats.encoding import Encoding
from qgemm.formats.format import REAL_TYPES, Format, expect_one_of, get_format
from qgemm.formats.spec import TensorSpec
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.writer import ALL_RANGES, Body, schedule_clause, tensor_type
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import as_tensor, name_type, recast
from qgemm.runtime.eager import Call
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile


@dataclass(frozen=True)
class Linear:
    """A function of the weight's parts, the activations and the bias.

    Without `rows` their number is dynamic, and without `result` that has the type `real`.
    """

    weight: TensorSpec
    real: str
    bias: str | None = None
    activations: Format | None = None
    round_weights: bool = False
    batch_invariant: bool = False
    rows: int | None = None
    schedule: str = ""
    result: str | None = None

    def __post_init__(self) -> None:
        expect_one_of("the type of x", self.real, REAL_TYPES)
        if self.bias is not None:
            expect_one_of("the type of bias", self.bias, REAL_TYPES)
        if len(self.weight.shape) != 2:
            raise Error(f"expected w of shape [N, K], but got {self.weight.shape}")
        format = self.activations
        if format is None:
            return
        if format.is_two_level or format.offset is not None or isinstance(format.zero, int):
            raise Error(
                "expected a format for activations without two-level scales, offsets or a "
                f"constant zero point, but got {format}"
            )
        if self.batch_invariant and (format.has_global_scale or format.block_for(2)[0] != 1):
            raise Error(
                "expected activations whose rows share no scale with batch_invariant, "
                f"but got {format}"
            )

    def write(self) -> str:
        body, (n, k) = Body(), self.weight.shape
        decoded = self.real if self.round_weights else "float32"
        replace(self.weight.encoding, prefix="%w_").decode(body, "%w", decoded)
        shape = self.rows, k
        body.arguments["%x"] = tensor_type(shape, self.real)
        x, x_type = "%x", body.arguments["%x"]
        if format := self.activations:
            x, x_type = "%a", tensor_type(shape, "float32")
            encoding = Encoding(format, shape, format.block_for(2), prefix="%a_")
            encoding.round_trip(body, x, "%x", self.real)
        y, sums = "%sums", tensor_type((self.rows, n), "float32")
        body.lines.append(
            f"{y} = qgemm.matmul {x}, %w{schedule_clause(self.schedule)}"
            f" : {x_type}, {tensor_type((n, k), decoded)} -> {sums}"
        )
        if self.bias:
            body.arguments["%bias"] = tensor_type((n,), self.bias)
            y, row = "%biased", tensor_type((n,), "float32")
            body.lines += [
                f"%wide = qgemm.convert %bias : {body.arguments['%bias']} -> {row}",
                f"%each = linalg.broadcast ins(%wide : {row}) outs(%sums : {sums})"
                " dimensions = [0]",
                f"{y} = arith.addf %sums, %each : {sums}",
            ]
        result = tensor_type((self.rows, n), self.result or self.real)
        body.lines.append(f"%y = qgemm.convert {y} : {sums} -> {result}")
        attributes = ALL_RANGES + ", qgemm.batch_invariant" * self.batch_invariant
        return body.write("linear", {"%y": result}, attributes)


class Product:
    """A function of the parts of some weights, then `x`, and then other tensors."""

    def __init__(self, function: Function, weights: Sequence[TensorSpec]):
        self._function, self.weight_shape = function, weights[0].shape
        shapes = [shape for w in weights for shape in w.encoding.argument_shapes().values()]
        self._scalars = [index for index, shape in enumerate(shapes) if not shape]

    def arrange(self, x: Any, parts: Sequence[Any], others: Sequence[Any]) -> Call:
        shape, (n, k) = x.shape, self.weight_shape
        matrix = x if len(shape) == 2 else recast(x, (math.prod(shape[:-1]), k))
        arguments = [*parts, matrix, *others]
        # Only a single scale changes its shape.
        for index in self._scalars:
            if arguments[index].shape:
                arguments[index] = recast(arguments[index], ())
        return Call(self._function, arguments, len(parts), (*shape[:-1], n))


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_linear(
    spec: str,
    real: Any,
    bias: Any,
    activations: Format | None,
    round_weights: bool,
    batch_invariant: bool,
    chip: str | None,
    backend: str | None,
) -> Product:
    """The key is quick to hash: a spec's JSON, and types as the arrays' library has them."""
    weight = TensorSpec.from_json(spec)
    bias = None if bias is None else name_type(bias)
    linear = Linear(weight, name_type(real), bias, activations, round_weights, batch_invariant)
    return Product(compile(linear.write(), chip, backend), [weight])


def linear(
    x: Any,
    w: QuantizedTensor,
    bias: Any = None,
    backend: str | None = None,
    chip: str | None = None,
    *,
    activations: str | Format | None = None,
    round_weights: bool = False,
    batch_invariant: bool = False,
) -> Any:
    """`x @ dequantize(w).T + bias`, summed in float32 and rounded once to the type of `x`.

    `activations` quantizes `x` to a format first, such as "int8_1x32". `round_weights` rounds
    each decoded weight to the type of `x`. With `batch_invariant`, the bits of a row of the result
    do not depend on the other rows or on their number.
    """
    if not isinstance(w, QuantizedTensor):
        raise Error(f"expected w to be a QuantizedTensor, but got {type(w).__name__}")
    format = None if activations is None else get_format(activations)
    options = format, bool(round_weights), bool(batch_invariant), chip, backend
    tensor = pytorch.tensor_class()
    if type(x) is tensor and x.is_cuda and w.eager and (bias is None or type(bias) is tensor):
        calls, get_parts = w.eager
        others, kind = get_parts(w), None
        if bias is not None:
            others, kind = (*others, bias), (bias.dtype, bias.shape, bias.stride())
        return calls.run(x, others, lambda x: _prepare(x, w, bias, options), (options, kind))
    call = _prepare(as_tensor("x", x), w, bias, options)
    return recast(call.function(*call.arguments), call.shape)


def _prepare(x: Any, w: QuantizedTensor, bias: Any, options: tuple[Any, ...]) -> Call:
    spec, shape = w.spec, tuple(x.shape)
    if len(spec.shape) != 2 or shape[-1:] != spec.shape[1:]:
        raise Error(f"expected x of shape [..., K] and w of [N, K], but got {shape} and {w.shape}")
    if bias is not None:
        bias = as_tensor("bias", bias)
        if tuple(bias.shape) != spec.shape[:1]:
            raise Error(f"expected a bias of shape {w.shape[:1]}, but got {tuple(bias.shape)}")
    types = x.dtype, None if bias is None else bias.dtype
    product = _compile_linear(spec.json, *types, *options)
    return product.arrange(x, list(w.parts.values()), () if bias is None else (bias,))
