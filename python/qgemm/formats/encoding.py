"""Writes the MLIR that encodes, decodes and repacks a format."""

from dataclasses import dataclass, replace

from qgemm.formats.format import ELEMENTS, Block, Format
from qgemm.formats.storage import SCALE_ORDERS, Plane, count_blocks, list_planes, store_shape
from qgemm.ir.types import Extents
from qgemm.ir.writer import Body, tensor_type


def _order_clause(order: str) -> str:
    return f" order(#qgemm.order<{order}>)" if order else ""


@dataclass(frozen=True)
class Encoding:
    """A format on tensors of one shape. The first extent is dynamic if it is None.

    The names of all values that it writes start with `prefix`.
    """

    format: Format
    shape: Extents
    block: Block
    layout: str = "row"
    order: str = "plain"
    is_wide: bool = False
    prefix: str = "%"
    # Only an argument of rank 0 may come from the host when the others are on a GPU.
    takes_scalars: bool = True

    def with_dynamic_rows(self) -> "Encoding":
        # Padded scales of tall blocks would need arithmetic on the row count to be read.
        if self.layout == "128x4" and self.block[0] not in (1, None):
            return self
        return replace(self, shape=(None, *self.shape[1:]))

    def _planes(self) -> dict[str, Plane]:
        return list_planes(self.format, self.order, self.is_wide)

    def _words(self, plane: Plane) -> Extents:
        return (*self.shape[:-1], plane.count_words(self.shape[-1] or 0))

    def _blocks(self, layout: str = "row") -> Extents:
        counts = count_blocks(tuple(n or 0 for n in self.shape), self.block)
        shape: list[int | None] = list(store_shape(counts, layout))
        if self.shape[0] is None and self.block[0] is not None:
            shape[layout == "transposed"] = None
        return tuple(shape)

    def _given(self, layout: str = "row") -> Extents:
        is_single = self.layout == "row" and not any(self.block) and not self.format.is_two_level
        return () if is_single and self.takes_scalars else self._blocks(layout)

    def _inner(self, name: str, format: Format) -> "Encoding":
        block = format.block_for(len(self.shape))
        return Encoding(format, self._blocks(), block, prefix=f"{self.prefix}{name}_")

    def argument_shapes(self) -> dict[str, Extents]:
        """The arrays that a decoder takes, in order."""
        shapes = {name: self._words(plane) for name, plane in self._planes().items()}
        for name, type in self.format.per_block.items():
            if isinstance(type, Format):
                inner = self._inner(name, type).argument_shapes()
                shapes |= {f"{name}_{part}": shape for part, shape in inner.items()}
            else:
                shapes[name] = self._given(self.layout)
        return shapes | ({"global_scale": ()} if self.format.has_global_scale else {})

    def _elements(self) -> dict[str, str]:
        """The element type of each operand that has an element per block."""
        types = self.format.per_block
        elements = {name: t if isinstance(t, str) else "float32" for name, t in types.items()}
        if isinstance(self.format.zero, int):
            elements["zero_points"] = self.format.integer_zero_type
        return elements

    def _attribute(self) -> str:
        types = {name: ELEMENTS[element][0] for name, element in self._elements().items()}
        fields = [ELEMENTS[self.format.code][0], *["unsigned"] * self.format.is_unsigned]
        fields.append(f"block = [{', '.join(str(size or 'all') for size in self.block)}]")
        optional = {
            "scale": types["scales"],
            "zero": types.get("zero_points"),
            "global": "f32" if self.format.has_global_scale else None,
            "offset": types.get("offsets"),
        }
        fields += [f"{name} = {type}" for name, type in optional.items() if type]
        return f"format(#qgemm.format<{', '.join(fields)}>)"

    def _type(self, element: str) -> str:
        return tensor_type(self.shape, element)

    def _operand(self, name: str) -> str:
        return f"{self.prefix}{name} : {tensor_type(self._given(), self._elements()[name])}"

    def _clause(self, keyword: str, name: str) -> str:
        return f" {keyword}({self._operand(name)})" if name in self._elements() else ""

    def _read_per_block(self, body: Body, like: str) -> None:
        """Defines the scales, zero points and offsets for the tensor `like`."""
        for name, type in self.format.per_block.items():
            value = self.prefix + name
            if isinstance(type, Format):
                self._inner(name, type).decode(body, value, "float32")
                continue
            plain = tensor_type(self._given(), type)
            if self.layout == "row":
                body.arguments[value] = plain
                continue
            stored, sizes = tensor_type(self._blocks(self.layout), type), ""
            body.arguments[f"{value}_stored"] = stored
            if self.layout == "128x4" and self._blocks()[0] is None:
                body.add_rows(f"{value}_rows", like)
                sizes = f" sizes({value}_rows)"
            body.lines.append(
                f"{value} = qgemm.unpack {value}_stored{_order_clause(SCALE_ORDERS[self.layout])}"
                f"{sizes} : {stored} -> {plain}"
            )
        if isinstance(zero := self.format.zero, int):
            element, like = self.format.integer_zero_type, self._operand("scales")
            body.add_splat(f"{self.prefix}zero_points", zero, self._given(), element, like)

    def unpack_planes(self, body: Body) -> list[str]:
        """Takes each plane as an argument, and returns the values that hold their elements."""
        values = []
        for name, plane in self._planes().items():
            value, words = self.prefix + name, tensor_type(self._words(plane), plane.word)
            body.arguments[value] = words
            if plane.order or plane.codes_per_word > 1:
                body.lines.append(
                    f"{value}_unpacked = qgemm.unpack {value}{_order_clause(plane.order)}"
                    f" : {words} -> {self._type(plane.element)}"
                )
                value += "_unpacked"
            values.append(value)
        return values

    def _pack_planes(self, body: Body, values: list[str]) -> dict[str, str]:
        results = {}
        for value, plane in zip(values, self._planes().values(), strict=True):
            words = tensor_type(self._words(plane), plane.word)
            if plane.order or plane.codes_per_word > 1:
                body.lines.append(
                    f"{value}_packed = qgemm.pack {value}{_order_clause(plane.order)}"
                    f" : {self._type(plane.element)} -> {words}"
                )
                value += "_packed"
            results[value] = words
        return results

    def _join_planes(self, body: Body, values: list[str]) -> str:
        if len(values) == 1:
            return values[0]
        p, codes = self.prefix, self._type(self.format.code)
        low, high = self._planes().values()
        body.lines.append(
            f"{p}low = arith.extui {values[0]} : {self._type(low.element)} to {codes}"
        )
        body.add_splat(f"{p}shift", low.bits, self.shape, self.format.code, f"{p}low : {codes}")
        body.lines += [
            f"{p}high = arith.extui {values[1]} : {self._type(high.element)} to {codes}",
            f"{p}raised = arith.shli {p}high, {p}shift : {codes}",
            f"{p}codes = arith.ori {p}low, {p}raised : {codes}",
        ]
        return f"{p}codes"

    def _split_planes(self, body: Body, value: str) -> list[str]:
        if len(self.format.planes) == 1:
            return [value]
        p, codes = self.prefix, self._type(self.format.code)
        low, high = self._planes().values()
        body.add_splat(f"{p}shift", low.bits, self.shape, self.format.code, f"{value} : {codes}")
        body.lines += [
            f"{p}low = arith.trunci {value} : {codes} to {self._type(low.element)}",
            f"{p}lowered = arith.shrui {value}, {p}shift : {codes}",
            f"{p}high = arith.trunci {p}lowered : {codes} to {self._type(high.element)}",
        ]
        return [f"{p}low", f"{p}high"]

    def _dequantize(self, result: str, codes: str, real: str) -> str:
        scales, scales_type = self._operand("scales").split(" : ")
        clauses = self._clause("zero", "zero_points")
        if self.format.has_global_scale:
            clauses += f" global({self.prefix}global_scale)"
        return (
            f"{result} = qgemm.dequantize {codes}, {scales}{clauses}"
            f"{self._clause('offset', 'offsets')} {self._attribute()}"
            f" : {self._type(self.format.code)}, {scales_type} -> {self._type(real)}"
        )

    def decode(self, body: Body, result: str, real: str, planes: list[str] | None = None) -> None:
        """Adds the arguments of `argument_shapes`, and the ops that make `result` of them.

        `planes` are values that stand in for those of `unpack_planes`.
        """
        codes = self._join_planes(body, planes or self.unpack_planes(body))
        self._read_per_block(body, f"{codes} : {self._type(self.format.code)}")
        if self.format.has_global_scale:
            body.arguments[f"{self.prefix}global_scale"] = "tensor<f32>"
        body.lines.append(self._dequantize(result, codes, real))

    def round_trip(self, body: Body, result: str, source: str, real: str) -> None:
        """Adds the ops that quantize `source`, and decode it again as the f32 `result`."""
        names = ", ".join(self.prefix + name for name in ["codes", *self._computed(True)])
        body.lines.append(
            f"{names} = qgemm.quantize {source} {self._attribute()} : {self._type(real)}"
        )
        ranked = replace(self, takes_scalars=False)
        body.lines.append(ranked._dequantize(result, f"{self.prefix}codes", "float32"))

    def _computed(self, with_global: bool) -> list[str]:
        has_global = with_global and self.format.has_global_scale
        return [*self.format.per_block, *["global_scale"] * has_global]

    def write_quantizer(self, real: str, recipe: str, has_scales: bool, global_kind: str) -> str:
        """Takes the source and what is given of scales, zero points and the global scale, which
        is a "global", an "inverse_global" or "". Returns the planes and the others.

        The format has one level and no offsets. A constant zero point is in the middle.
        """
        body = Body({"%x": self._type(real)})
        return body.write(
            "quantize", self.encode(body, "%x", real, recipe, has_scales, global_kind)
        )

    def encode(
        self, body: Body, source: str, real: str, recipe: str, has_scales: bool, global_kind: str
    ) -> dict[str, str]:
        """Adds what `write_quantizer` does with the value `source`, and returns the results."""
        format, p = self.format, self.prefix
        is_biased = isinstance(format.zero, int)
        own = (
            replace(self, format=replace(format, code=format.code[1:], zero=None))
            if is_biased
            else self
        )
        clauses = ""
        if has_scales:
            own._read_per_block(body, f"{source} : {self._type(real)}")
            clauses = own._clause("scales", "scales") + own._clause("zero", "zero_points")
        if global_kind:
            body.arguments["%given"] = "tensor<f32>"
            clauses += f" {global_kind}(%given)"
        computed = [] if has_scales else own._computed(not global_kind)
        body.lines.append(
            f"{', '.join(p + name for name in ['codes', *computed])} = qgemm.quantize {source}"
            f"{clauses} {own._attribute()}{recipe} : {self._type(real)}"
        )
        codes, type = f"{p}codes", self._type(format.code)
        if is_biased:
            sign = -(1 << format.bits - 1)
            body.add_splat(f"{p}sign", sign, self.shape, format.code, f"{codes} : {type}")
            body.lines.append(f"{p}biased = arith.xori {codes}, {p}sign : {type}")
            codes = f"{p}biased"
        results = self._pack_planes(body, self._split_planes(body, codes))
        for name in computed:
            results |= self._store_computed(body, name)
        return results

    def _store_computed(self, body: Body, name: str) -> dict[str, str]:
        value = self.prefix + name
        if name == "global_scale":
            return {value: "tensor<f32>"}
        element = self._elements()[name]
        plain, stored = (tensor_type(self._blocks(way), element) for way in ("row", self.layout))
        if self.layout == "row":
            return {value: plain}
        order = _order_clause(SCALE_ORDERS[self.layout])
        body.lines.append(f"{value}_stored = qgemm.pack {value}{order} : {plain} -> {stored}")
        return {f"{value}_stored": stored}

    def write_dequantizer(self, real: str) -> str:
        body = Body()
        self.decode(body, "%x", real)
        return body.write("dequantize", {"%x": self._type(real)})

    def write_repacker(self, order: str) -> str:
        """Takes the planes, and returns them in another order."""
        body = Body()
        results = replace(self, order=order)._pack_planes(body, self.unpack_planes(body))
        return body.write("repack", results)
