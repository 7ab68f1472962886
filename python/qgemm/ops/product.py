"""The program behind `linear` and `Fused`: products of one input, and what follows them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from qgemm import ir
from qgemm.errors import Error
from qgemm.formats.encoding import Dense, Encoding, Rebased
from qgemm.formats.format import Format
from qgemm.formats.spec import TensorSpec
from qgemm.ir import F32, TYPES, Builder, Value
from qgemm.ir.types import Shape
from qgemm.runtime.arrays import recast
from qgemm.runtime.eager import Call
from qgemm.runtime.function import Function

# As many ranges of rows as gain from their kernel. The disk cache spreads their cost.
ALL_RANGES = 256


@dataclass(frozen=True)
class Extra:
    """A further input of an epilogue, which varies along the `axes` "", "m", "n" or "mn"."""

    axes: str
    dtype: str


@dataclass(frozen=True)
class InputQuantizer:
    """Quantizes `x` before the products. A static one takes arguments of rank 0: the format's
    global scale, or else the scale and any zero point of the whole tensor."""

    format: Format
    recipe: ir.Recipe = ir.Recipe()
    is_static: bool = False

    def __post_init__(self) -> None:
        format = self.format
        if format.is_two_level or format.offset is not None or isinstance(format.zero, int):
            raise Error(
                "expected a format for activations without two-level scales, offsets or a "
                f"constant zero point, but got {format}"
            )
        if self.is_static and not format.has_global_scale and any(format.block):
            raise Error(
                "expected a format with a scale for the whole tensor for static activations, "
                f"but got {format}"
            )

    @property
    def given(self) -> list[str]:
        """The names of the arguments."""
        if not self.is_static:
            return []
        return ["global_scale"] if self.format.has_global_scale else list(self.format.per_block)

    @property
    def mixes_rows(self) -> bool:
        """Whether the codes of a row depend on other rows."""
        if self.format.has_global_scale:
            return not self.is_static or self.format.block_for(2)[0] != 1
        return not self.is_static and self.format.block_for(2)[0] != 1


@dataclass(frozen=True)
class FusedProduct:
    """A function of the weights' parts, those of `x`, the extras, the arguments of `activations`
    and the result's global scale.

    `epilogue` is traced. Without one, there is one weight, and any extra is a bias. `settled`
    declares that of the weights.
    """

    x: Dense | Encoding
    weights: tuple[Dense | Encoding | Rebased, ...]
    extras: tuple[Extra, ...]
    epilogue: str | None
    output: str | Encoding
    recipe: ir.Recipe = ir.Recipe()
    activations: InputQuantizer | None = None
    round_weights: bool = False
    batch_invariant: bool = False
    schedule: str = ""
    settled: bool = False

    def __post_init__(self) -> None:
        if self.batch_invariant and self.activations and self.activations.mixes_rows:
            raise Error(
                "expected activations whose rows share no scale with batch_invariant, "
                f"but got {self.activations.format}"
            )

    def write(self, name: str = "fused") -> str:
        builder = Builder()
        real = TYPES[self.x.dtype] if self.round_weights and isinstance(self.x, Dense) else F32
        weights = [
            w.decode(builder, w.add_arguments(builder, "w", settled=self.settled), real)
            for w in self.weights
        ]
        x = self.x.decode(builder, self.x.add_arguments(builder, "x"))
        extents = {"m": x.shape[0], "n": weights[0].shape[0]}
        extras = [
            builder.argument(TYPES[extra.dtype], tuple(extents[a] for a in extra.axes), "extra")
            for extra in self.extras
        ]
        if own := self.activations:
            encoding = Encoding.of(own.format, x.shape)
            given = encoding.add_arguments(builder, "x", own.given)
            x = encoding.round_trip(builder, x, own.recipe, given)
        sums = [builder.matmul(x, weight, schedule=self.schedule) for weight in weights]
        y = self._combine(builder, sums, [builder.convert(extra, F32) for extra in extras])
        if isinstance(self.output, str):
            results = [builder.convert(y, TYPES[self.output])]
        else:
            given = self.output.add_arguments(builder, "y", ["global_scale"])
            results = list(self.output.encode(builder, y, self.recipe, given).values())
        return builder.finish(
            name, results, dispatch=ALL_RANGES, batch_invariant=self.batch_invariant
        )

    def _combine(self, builder: Builder, sums: list[Value], extras: list[Value]) -> Value:
        y = sums[0]
        if self.epilogue is None:
            for bias in extras:
                y = builder.arith("addf", y, builder.repeat_row(bias, y))
            return y
        loops = dict(zip("mn", ir.loops(2), strict=True))
        axes = ["mn"] * len(sums) + [extra.axes for extra in self.extras]
        reads = [(v, [loops[a] for a in own]) for v, own in zip(sums + extras, axes, strict=True)]
        return builder.generic(y.shape, reads, self.epilogue, init=y)


def check_product(x: Shape, weights: Sequence[Shape]) -> Shape:
    """The shape of the result."""
    if len(set(weights)) != 1 or len(weights[0]) != 2 or x[-1:] != weights[0][1:]:
        raise Error(
            f"expected x of shape [..., K] and weights of one shape [N, K], but got {x} and "
            f"{list(weights)}"
        )
    return *x[:-1], weights[0][0]


class Product:
    """A compiled `FusedProduct` of quantized weights, whose `x` and result are plain."""

    def __init__(self, function: Function, weights: Sequence[TensorSpec]):
        self._function, self.weight_shape = function, weights[0].shape
        self._shapes = [shape for w in weights for shape in w.argument_shapes.values()]

    def arrange(self, x: Any, parts: Sequence[Any], others: Sequence[Any]) -> Call:
        shape, (n, k) = x.shape, self.weight_shape
        matrix = x if len(shape) == 2 else recast(x, (math.prod(shape[:-1]), k))
        arguments = [*parts, matrix, *others]
        # A single scale and flat tiles of scales have another rank.
        for index, wanted in enumerate(self._shapes):
            if len(arguments[index].shape) != len(wanted):
                arguments[index] = recast(arguments[index], wanted)
        return Call(self._function, arguments, [(*shape[:-1], n)])
