"""Builds the ops that encode, decode and repack a format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from qgemm import ir
from qgemm.errors import Error
from qgemm.formats.format import Format
from qgemm.formats.storage import SCALE_ORDERS, Plane, list_planes, store_shape
from qgemm.formats.tables import decode_with_table
from qgemm.ir import F32, TYPES, Block, Builder, Dynamic, Extents, Tensor, Value
from qgemm.ir.types import E4M3, ROWS, count_blocks

Parts = Mapping[str, Value]


@dataclass(frozen=True)
class Dense:
    """A plain tensor of floats. It stands wherever an `Encoding` may."""

    shape: Extents
    dtype: str

    def with_dynamic_rows(self) -> "Dense":
        return replace(self, shape=(ROWS, *self.shape[1:]))

    def add_arguments(
        self, builder: Builder, name: str, *, settled: bool = False
    ) -> dict[str, Value]:
        return {"data": builder.argument(TYPES[self.dtype], self.shape, name, settled)}

    def decode(self, builder: Builder, parts: Parts, real: ir.Type = F32) -> Value:
        """A matmul takes every float type, so `real` is only for codes."""
        return parts["data"]


@dataclass(frozen=True)
class Encoding:
    """A format on tensors of one shape, of which only the first extent may be dynamic."""

    format: Format
    shape: Extents
    block: Block
    layout: str = "row"
    order: str = "plain"
    is_wide: bool = False

    @classmethod
    def of(cls, format: Format, shape: Extents, layout: str = "row") -> "Encoding":
        return cls(format, shape, format.block_for(len(shape)), layout)

    def with_dynamic_rows(self) -> "Encoding":
        # Padded scales of tall blocks would need arithmetic on the row count to be read.
        if self.layout == "128x4" and self.block[0] not in (1, None):
            return self
        return replace(self, shape=(ROWS, *self.shape[1:]))

    @property
    def planes(self) -> dict[str, Plane]:
        return list_planes(self.format, self.order, self.is_wide)

    def _words(self, plane: Plane) -> Tensor:
        words = plane.count_words(cast(int, self.shape[-1]))
        return Tensor(TYPES[plane.word], (*self.shape[:-1], words))

    def _blocks(self, layout: str = "row") -> Extents:
        return store_shape(count_blocks(self.shape, self.block), layout)

    def _inner(self, format: Format) -> "Encoding":
        return Encoding.of(format, self._blocks())

    def list_arguments(self) -> dict[str, Tensor]:
        """The arrays that a decoder takes, in order."""
        tensors = {name: self._words(plane) for name, plane in self.planes.items()}
        # Only an argument of rank 0 may come from the host when the others are on a GPU.
        is_single = self.layout == "row" and not any(self.block) and not self.format.is_two_level
        for name, type in self.format.per_block.items():
            if isinstance(type, Format):
                inner = self._inner(type).list_arguments()
                tensors |= {f"{name}_{part}": tensor for part, tensor in inner.items()}
            else:
                tensors[name] = Tensor(TYPES[type], () if is_single else self._blocks(self.layout))
        return tensors | ({"global_scale": Tensor(F32, ())} if self.format.has_global_scale else {})

    def argument_shapes(self) -> dict[str, Extents]:
        return {name: tensor.shape for name, tensor in self.list_arguments().items()}

    def add_arguments(
        self,
        builder: Builder,
        name: str,
        only: Sequence[str] | None = None,
        *,
        settled: bool = False,
    ) -> dict[str, Value]:
        return {
            part: builder.argument(tensor.type, tensor.shape, f"{name}_{part}", settled)
            for part, tensor in self.list_arguments().items()
            if only is None or part in only
        }

    def unpack_planes(self, builder: Builder, parts: Parts) -> list[Value]:
        """Each plane with an element per code."""
        values = []
        for name, plane in self.planes.items():
            value = parts[name]
            if plane.is_packed:
                value = builder.unpack(value, Tensor(TYPES[plane.element], self.shape), plane.order)
            values.append(value)
        return values

    def pack_planes(self, builder: Builder, values: Sequence[Value]) -> dict[str, Value]:
        parts = {}
        for value, (name, plane) in zip(values, self.planes.items(), strict=True):
            if plane.is_packed:
                value = builder.pack(value, self._words(plane), plane.order)
            parts[name] = value
        return parts

    def reorder(self, builder: Builder, parts: Parts, order: str) -> dict[str, Value]:
        """The planes of another order."""
        other, planes = replace(self, order=order), self.unpack_planes(builder, parts)
        if len(planes) != len(other.planes):
            planes = other._split_planes(builder, self._join_planes(builder, planes))
        return other.pack_planes(builder, planes)

    def _join_planes(self, builder: Builder, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        code = TYPES[self.format.code]
        bits = TYPES[f"uint{code.bits}"] if code.is_float else code
        low = builder.arith("extui", values[0], to=bits)
        shift = builder.splat(values[0].type.bits, bits, builder.measure(low))
        high = builder.arith("extui", values[1], to=bits)
        codes = builder.arith("ori", low, builder.arith("shli", high, shift))
        return builder.arith("bitcast", codes, to=code) if code.is_float else codes

    def _split_planes(self, builder: Builder, codes: Value) -> list[Value]:
        if len(self.planes) == 1:
            return [codes]
        if codes.type.is_float:
            codes = builder.arith("bitcast", codes, to=TYPES[f"uint{codes.type.bits}"])
        low, high = (TYPES[plane.element] for plane in self.planes.values())
        shift = builder.splat(low.bits, codes.type, builder.measure(codes))
        return [
            builder.arith("trunci", codes, to=low),
            builder.arith("trunci", builder.arith("shrui", codes, shift), to=high),
        ]

    def _read_per_block(self, builder: Builder, parts: Parts, like: Value) -> dict[str, Value]:
        """The scales, zero points and offsets of the tensor `like`, as plain arrays."""
        values = {}
        for name, type in self.format.per_block.items():
            if isinstance(type, Format):
                inner = self._inner(type)
                own = {part: parts[f"{name}_{part}"] for part in inner.list_arguments()}
                values[name] = inner.decode(builder, own)
            elif self.layout == "row":
                values[name] = parts[name]
            else:
                plain = Tensor(TYPES[type], self._blocks())
                is_hidden = self.layout == "128x4" and isinstance(plain.shape[0], Dynamic)
                sizes = builder.measure(like) if is_hidden else ()
                values[name] = builder.unpack(parts[name], plain, SCALE_ORDERS[self.layout], sizes)
        if isinstance(zero := self.format.zero, int):
            shape = builder.measure(values["scales"])
            values["zero_points"] = builder.splat(zero, TYPES[self.format.integer_zero_type], shape)
        return values

    def decode(
        self,
        builder: Builder,
        parts: Parts,
        real: ir.Type = F32,
        planes: Sequence[Value] | None = None,
    ) -> Value:
        """`planes` stand in for those of `unpack_planes`."""
        codes = self._join_planes(builder, planes or self.unpack_planes(builder, parts))
        operands = self._read_per_block(builder, parts, codes)
        if table := self.format.table:
            return decode_with_table(builder, codes, table, self.block, operands["scales"], real)
        if self.format.has_global_scale:
            operands["global_scale"] = parts["global_scale"]
        return builder.dequantize(codes, self.block, operands, real)

    def _quantize(
        self, builder: Builder, source: Value, recipe: ir.Recipe, given: Parts
    ) -> dict[str, Value]:
        format, operands = self.format, dict(given)
        if format.table:
            raise Error("expected a format to quantize to, but one with a table is only decoded")
        if "scales" in given:
            operands |= self._read_per_block(builder, given, source)
        scale, *zero = (TYPES[cast(str, type)] for type in format.per_block.values())
        quantization = ir.Quantization(
            TYPES[format.code],
            self.block,
            scale,
            zero[0] if zero else None,
            format.has_global_scale,
        )
        return builder.quantize(source, quantization, recipe, operands)

    def round_trip(self, builder: Builder, source: Value, recipe: ir.Recipe, given: Parts) -> Value:
        """Quantizes `source`, and decodes it again to f32."""
        parts = {**given, **self._quantize(builder, source, recipe, given)}
        return builder.dequantize(parts.pop("codes"), self.block, parts, F32)

    def encode(
        self, builder: Builder, source: Value, recipe: ir.Recipe, given: Parts
    ) -> dict[str, Value]:
        """The parts that are not `given`, which `Builder.quantize` names.

        The format has one level and no offsets. A constant zero point is in the middle.
        """
        format, own = self.format, self
        if is_biased := isinstance(format.zero, int):
            own = replace(self, format=replace(format, code=format.code[1:], zero=None))
        computed = own._quantize(builder, source, recipe, given)
        codes = computed.pop("codes")
        if is_biased:
            sign = builder.splat(codes.type.limits[0], codes.type, builder.measure(codes))
            codes = builder.arith("xori", codes, sign).view(TYPES[format.code])
        parts = self.pack_planes(builder, self._split_planes(builder, codes))
        for name, value in computed.items():
            if name in format.per_block and self.layout != "row":
                stored = Tensor(value.type, self._blocks(self.layout))
                value = builder.pack(value, stored, SCALE_ORDERS[self.layout])
            parts[name] = value
        return parts


@dataclass(frozen=True)
class Rebased:
    """MXFP4 that is exact in E4M3, and a scale for each row. It stands for an `Encoding` too."""

    relative: Encoding

    def add_arguments(
        self, builder: Builder, name: str, *, settled: bool = False
    ) -> dict[str, Value]:
        parts = self.relative.add_arguments(builder, name, settled=settled)
        shape = *self.relative.shape[:-1], 1
        return parts | {"row_scales": builder.argument(F32, shape, f"{name}_row_scales", settled)}

    def decode(
        self, builder: Builder, parts: Parts, real: ir.Type = F32, planes: Sequence[Value] = ()
    ) -> Value:
        exact = builder.convert(self.relative.decode(builder, parts, F32, planes), E4M3)
        block = (*[1] * (len(exact.shape) - 1), None)
        return builder.dequantize(exact, block, {"scales": parts["row_scales"]}, real)
