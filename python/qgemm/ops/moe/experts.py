"""Writes the MLIR of the experts' grouped products, and of the rows between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from qgemm.epilogue import trace
from qgemm.formats.encoding import Encoding
from qgemm.formats.format import Format
from qgemm.formats.spec import TensorSpec
from qgemm.formats.storage import list_planes
from qgemm.ir.types import Extents, Shape
from qgemm.ir.writer import Body, Dense, Tensor, Writer, schedule_clause

_FP8_ROWS = "#qgemm.format<f8E4M3FN, block = [1, 1, all], scale = f32>"


@dataclass(frozen=True)
class Groups:
    """How rows belong to experts. `rows` has their extents, and no elements."""

    integers: Tensor
    grouping: str
    rows: Tensor

    @property
    def clause(self) -> str:
        integers = self.integers
        return f"groups({integers.name} : {integers.type}, #qgemm.grouping<{self.grouping}>)"

    @property
    def loops(self) -> str:
        return "r" if len(self.rows.shape) == 1 else "m, s"

    def matrix(self, name: str, *columns: int | None) -> Tensor:
        return Tensor(name, self.rows.shape + columns, "float32", self.rows.size)

    def spread(self, writer: Writer, values: Tensor) -> Tensor:
        """Takes an argument with a slice per expert, and gives each row its own in f32."""
        out = self.matrix(f"{values.name}_rows", *values.shape[1:])._replace(element=values.element)
        sizes = f" sizes({out.size})" if out.size else ""
        writer.apply(out, f"qgemm.per_group {values.name} {self.clause}{sizes}", values)
        return writer.convert(f"{values.name}_wide", out)


@dataclass(frozen=True)
class Projection:
    """Weights of shape [E, N, K], with perhaps a bias and `scales` tensor scales per expert.

    `is_rebased` weights have a scale per row too, and without that they are exact in FP8.
    """

    weight: TensorSpec | Dense
    is_rebased: bool = False
    scales: int = 0
    bias: str | None = None
    schedule: str = ""

    @property
    def shape(self) -> Shape:
        return cast(Shape, self.weight.shape)

    def _encodings(self, prefix: str = "%") -> tuple[Encoding, Encoding]:
        """Of the codes and of the rest. Codes in an order are one matrix for all experts."""
        spec = cast(TensorSpec, self.weight)
        flat = replace(spec.encoding, prefix=prefix)
        whole = replace(flat, shape=spec.shape, block=spec.format.block_for(3))
        return whole if spec.order == "plain" else flat, whole

    def argument_shapes(self) -> list[Extents]:
        """Those of a quantized weight's parts."""
        codes, rest = (each.argument_shapes() for each in self._encodings())
        return [(codes if name in ("data", "high_bits") else rest)[name] for name in rest]

    def _read_weight(self, writer: Writer, name: str) -> Tensor:
        if isinstance(self.weight, Dense):
            return writer.argument(Tensor(name, self.shape, self.weight.dtype))
        (stored, whole), weight = self._encodings(f"{name}_"), Tensor(name, self.shape, "float32")
        planes = stored.unpack_planes(writer)
        if stored != whole:
            kinds = list_planes(whole.format, whole.order, whole.is_wide).values()
            for number, (value, kind) in enumerate(zip(planes, kinds, strict=True)):
                flat = Tensor(value, stored.shape, kind.element)
                out = weight.like(f"{value}_per_expert", kind.element)
                planes[number] = writer.expand(out, flat, "[[0, 1], [2]]").name
        whole.decode(writer, name, "float32", planes)
        if not self.is_rebased:
            return weight
        scales = writer.argument(weight.like(f"{name}_row_scales", columns=1))
        codes = writer.convert(f"{name}_fp8", weight, "float8_e4m3fn")
        op = f"qgemm.dequantize {codes.name}, {scales.name} format({_FP8_ROWS})"
        return writer.apply(weight.like(f"{name}_scaled"), op, codes, scales)

    def multiply(
        self,
        writer: Writer,
        name: str,
        x: Tensor,
        groups: Groups,
        parts: Sequence[str],
        run: int | None = None,
    ) -> list[Tensor]:
        """Takes the weight's arrays, the scales and the bias as arguments. `parts` names the
        results, which take the product's columns in turns of `run`, or else in one turn."""
        experts, columns, _ = self.shape
        weight = self._read_weight(writer, name)
        op = f"qgemm.matmul {x.name}, {weight.name} {groups.clause}{schedule_clause(self.schedule)}"
        sums = writer.apply(groups.matrix(f"{name}_sums", columns), op, x, weight)
        scales = bias = None
        if self.scales:
            given = Tensor(f"{name}_expert_scales", (experts, self.scales), "float32")
            scales = groups.spread(writer, writer.argument(given))
        if self.bias:
            given = Tensor(f"{name}_bias", (experts, columns), self.bias)
            bias = groups.spread(writer, writer.argument(given))
        if len(parts) == 1 and not scales and not bias:
            return [sums]

        def adjust(y: float, *further: float) -> float:
            y = y * further[0] if scales else y
            return y + further[-1] if bias else y

        results, rows, width = [], groups.loops, columns // len(parts)

        def select(whole: Tensor, number: int) -> tuple[Tensor, str]:
            if len(parts) == 1:
                return whole, f"{rows}, n"
            if run is None:
                out = whole.like(f"{whole.name}_{number}", columns=width)
                return writer.slice(out, whole, number * width), f"{rows}, n"
            step = len(parts) * run
            turn = f"n * {step}" if run == 1 else f"n floordiv {run} * {step} + n mod {run}"
            return whole, f"{rows}, {turn}" + f" + {number * run}" * bool(number)

        for number, part in enumerate(parts):
            inputs = [select(sums, number)]
            inputs += [(scales, f"{rows}, {number % self.scales}")] if scales else []
            inputs += [select(bias, number)] if bias else []
            out = sums.like(part, columns=width)
            results.append(writer.generic(out, f"{rows}, n", inputs, trace(adjust, len(inputs))))
        return results


@dataclass(frozen=True)
class Activations:
    """How rows are stored between launches: in a format, or else in a float type."""

    format: Format | str
    recipe: str = ""
    layout: str = "row"

    @property
    def has_global_scale(self) -> bool:
        return isinstance(self.format, Format) and self.format.has_global_scale

    def _encoding(self, like: Tensor, prefix: str) -> Encoding:
        format = cast(Format, self.format)
        block = format.block_for(len(like.shape))
        return Encoding(format, like.shape, block, self.layout, prefix=prefix)

    def encode(self, writer: Writer, x: Tensor, global_scale: str) -> list[Tensor]:
        """The arrays that store `x`. Takes a global scale as an argument of that name."""
        if isinstance(self.format, str):
            return [writer.convert(f"{x.name}_rounded", x, self.format)]
        own, kind = Body(), "global" * self.has_global_scale
        encoding = self._encoding(x, f"{x.name}_")
        results = encoding.encode(own, x.name, x.element, self.recipe, False, kind)
        if kind:
            writer.argument(Tensor(global_scale, (), "float32"))
        writer.splice(own, [global_scale] * bool(kind))
        shapes = encoding.argument_shapes().values()
        return [
            Tensor(name, shape, type[:-1].rpartition("x")[2], x.size)
            for (name, type), shape in zip(results.items(), shapes, strict=False)
        ]

    def decode(
        self, writer: Writer, out: Tensor, arrays: Sequence[Tensor], global_scale: str
    ) -> Tensor:
        if isinstance(self.format, str):
            return arrays[0]
        own = Body()
        self._encoding(out, f"{out.name}_").decode(own, out.name, "float32")
        writer.splice(own, [each.name for each in arrays] + [global_scale] * self.has_global_scale)
        return out

    def read(self, writer: Writer, out: Tensor) -> Tensor:
        """Takes the arrays as arguments."""
        if isinstance(self.format, str):
            return writer.argument(out._replace(element=self.format))
        self._encoding(out, f"{out.name}_").decode(writer, out.name, "float32")
        return out


def write_gated(
    writer: Writer, x: Tensor, groups: Groups, gate_up: Projection, run: int | None, ops: str
) -> Tensor:
    """The activation `ops` of gate and up, which alternate in runs or else are two halves."""
    halves = gate_up.multiply(writer, "%gate_up", x, groups, ["%gate", "%up"], run)
    loops = f"{groups.loops}, n"
    return writer.generic(halves[0].like("%h"), loops, [(half, loops) for half in halves], ops)
