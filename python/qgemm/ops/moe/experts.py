"""Builds the experts' grouped products, and the rows between them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

from qgemm import ir
from qgemm.formats.encoding import Dense, Encoding, Rebased
from qgemm.formats.format import Format
from qgemm.formats.spec import TensorSpec
from qgemm.ir import F32, TYPES, Builder, Extents, Groups, Read, Scalar, Value
from qgemm.ir.types import Shape


@dataclass(frozen=True)
class Projection:
    """Weights of shape [E, N, K], with perhaps a bias and `scales` tensor scales per expert, or
    else the [N, K] of one expert that takes every row.

    `is_rebased` weights have a scale per row too, and without that they are exact in FP8.
    `rounded_to` is the float type that quantized weights are decoded to.
    """

    weight: TensorSpec | Dense
    is_rebased: bool = False
    scales: int = 0
    bias: str | None = None
    schedule: str = ""
    rounded_to: str = "float32"

    @property
    def shape(self) -> Shape:
        return cast(Shape, self.weight.shape)

    def _encodings(self) -> tuple[Encoding, Encoding]:
        """Of the codes and of the rest. Codes in an order are one matrix for all experts."""
        spec = cast(TensorSpec, self.weight)
        whole = replace(
            spec.encoding, shape=spec.shape, block=spec.format.block_for(len(spec.shape))
        )
        return whole if spec.order in ("plain", "dense") else spec.encoding, whole

    def argument_shapes(self) -> list[Extents]:
        """Those of a quantized weight's parts."""
        codes, rest = (each.argument_shapes() for each in self._encodings())
        return [(codes if name in ("data", "high_bits") else rest)[name] for name in rest]

    def _read_weight(self, builder: Builder, name: str) -> Value:
        if isinstance(self.weight, Dense):
            return self.weight.add_arguments(builder, name)["data"]
        stored, whole = self._encodings()
        codes = stored.add_arguments(builder, name, list(whole.planes))
        planes = stored.unpack_planes(builder, codes)
        if stored.shape != whole.shape:
            planes = [builder.expand(plane, self.shape, [[0, 1], [2]]) for plane in planes]
        rest = [part for part in whole.list_arguments() if part not in codes]
        parts = whole.add_arguments(builder, name, rest)
        if not self.is_rebased:
            return whole.decode(builder, parts, TYPES[self.rounded_to], planes)
        parts["row_scales"] = builder.argument(F32, (*self.shape[:2], 1), f"{name}_row_scales")
        return Rebased(whole).decode(builder, parts, TYPES[self.rounded_to], planes)

    def multiply(
        self,
        builder: Builder,
        name: str,
        x: Value,
        groups: Groups | None,
        parts: int = 1,
        run: int | None = None,
    ) -> list[Value]:
        """Takes the weight's arrays, the scales and the bias as arguments. The `parts` results take
        the product's columns in turns of `run`, or else in one turn."""
        experts, columns = self.shape[0], self.shape[-2]
        sums = builder.matmul(x, self._read_weight(builder, name), groups, schedule=self.schedule)

        def spread(type: str, width: int, what: str) -> Value:
            """Takes a slice per expert, and gives each row its own in f32."""
            assert groups is not None
            given = builder.argument(TYPES[type], (experts, width), f"{name}_{what}")
            return builder.to_type(builder.per_group(given, groups, sums.shape[:-1]), F32)

        scales = spread("float32", self.scales, "expert_scales") if self.scales else None
        bias = spread(self.bias, columns, "bias") if self.bias else None
        if parts == 1 and not scales and not bias:
            return [sums]

        def adjust(y: Scalar, *further: Scalar) -> Scalar:
            y = y * further[0] if scales else y
            return y + further[-1] if bias else y

        (*rows, n), width = ir.loops(sums.rank), columns // parts

        def select(whole: Value, part: int) -> Read:
            if parts == 1:
                return whole, (*rows, n)
            if run is None:
                own = range(part * width, (part + 1) * width)
                return builder.slice(whole, {len(rows): own}), (*rows, n)
            return whole, (*rows, n // run * (parts * run) + n % run + part * run)

        results = []
        for part in range(parts):
            reads = [select(sums, part)]
            reads += [(scales, (*rows, part % self.scales))] if scales else []
            reads += [select(bias, part)] if bias else []
            results.append(builder.generic((*sums.shape[:-1], width), reads, adjust))
        return results


@dataclass(frozen=True)
class Activations:
    """How rows are stored between launches: in a format, or else in a float type.

    A static format has one scale for the whole tensor, which is given.
    """

    format: Format | str
    recipe: ir.Recipe = ir.Recipe()
    layout: str = "row"
    is_static: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether all rows share their only scale."""
        return isinstance(self.format, Format) and not any(self.format.block)

    @property
    def takes_scale(self) -> bool:
        return self.is_static or (isinstance(self.format, Format) and self.format.has_global_scale)

    def stored(self, shape: Extents) -> Dense | Encoding:
        if isinstance(self.format, str):
            return Dense(shape, self.format)
        return Encoding.of(self.format, shape, self.layout)

    def add_arguments(self, builder: Builder, name: str) -> dict[str, Value]:
        """The scale that the caller gives, if any."""
        part = "scales" if self.is_static else "global_scale"
        return {part: builder.argument(F32, (), f"{name}_{part}")} if self.takes_scale else {}

    def measure(self, builder: Builder, x: Value) -> dict[str, Value]:
        """The one scale of all of `x`, as it would be given."""
        scales = self.encode(builder, x, {})["scales"]
        return {"scales": builder.generic((), [(scales, [0] * scales.rank)], lambda scale: scale)}

    def encode(self, builder: Builder, x: Value, given: Mapping[str, Value]) -> dict[str, Value]:
        """The parts that store `x`, with those that are `given`."""
        stored = self.stored(x.shape)
        if isinstance(stored, Dense):
            return {"data": builder.to_type(x, TYPES[stored.dtype])}
        return {**stored.encode(builder, x, self.recipe, given), **given}

    def decode(self, builder: Builder, shape: Extents, parts: Mapping[str, Value]) -> Value:
        return self.stored(shape).decode(builder, parts)

    def round_trip(self, builder: Builder, x: Value, given: Mapping[str, Value]) -> Value:
        return self.decode(builder, x.shape, self.encode(builder, x, given))


def write_gated(
    builder: Builder,
    x: Value,
    groups: Groups | None,
    gate_up: Projection,
    run: int | None,
    ops: str,
    parts: int = 2,
) -> Value:
    """The activation `ops` of gate and up, which alternate in runs or else are two halves. With one
    part, there is no gate."""
    halves = gate_up.multiply(builder, "gate_up", x, groups, parts, run)
    return builder.generic(halves[0].shape, [(half, ir.loops(half.rank)) for half in halves], ops)
