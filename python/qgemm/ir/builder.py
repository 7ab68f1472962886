"""Writes one function, an op at a time.

A stored tuning applies to exactly the ops that it was made for. So each method emits its ops where
it is called, and callers that change the ops or their order lose their users' tunings.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from qgemm.ir.affine import Index, loops, spell_map
from qgemm.ir.attributes import (
    Groups,
    Order,
    Quantization,
    Recipe,
    spell_block,
    spell_location,
    spell_order,
)
from qgemm.ir.scalars import Body, Scalar, list_ops, to_literal
from qgemm.ir.types import (
    F32,
    I32,
    I64,
    INDEX,
    Array,
    Block,
    Dynamic,
    Extent,
    Extents,
    Tensor,
    Type,
    Value,
    count_blocks,
)

# A tensor, and where each element of a result reads it.
Read = tuple[Value, Sequence[Index | int]]
# A function of scalars, or the text of a traced one on f32.
Formula = Callable[..., Scalar] | str

# The keyword of each optional operand of `quantize` and `dequantize`, in their order.
_CLAUSES = {
    "scales": "scales",
    "zero_points": "zero",
    "global_scale": "global",
    "inverse_global_scale": "inverse_global",
    "offsets": "offset",
}


def _spell_operands(operands: Mapping[str, Value]) -> str:
    text = ""
    for name, keyword in _CLAUSES.items():
        if value := operands.get(name):
            type = "" if "global" in name else f" : {value.mlir}"
            text += f" {keyword}({value.name}{type})"
    return text


def _names(values: Sequence[Value]) -> str:
    return ", ".join(value.name for value in values)


def _types(values: Sequence[Tensor]) -> str:
    return ", ".join(value.mlir for value in values)


class _Inline(Body):
    """Scalar ops in the function itself."""

    def __init__(self, define: Callable[[str], str]):
        super().__init__()
        self._define = define

    def emit(self, type: Type, text: str) -> Scalar:
        return Scalar(self, self._define(text), type)


class Builder:
    """Ops are located at `place`, if that is not empty."""

    def __init__(self) -> None:
        self.place = ""
        self._arguments: list[str] = []
        self._lines: list[str] = []
        self._uses: Counter[str] = Counter()
        self._scalars = _Inline(lambda text: self._define(1, text)[0])
        self._sizes: dict[Extent, Scalar] = {}
        # The first value that has each dynamic extent, and in which dimension.
        self._holders: dict[Dynamic, tuple[Value, int]] = {}

    def finish(self, name: str, results: Sequence[Value], **attributes: int | bool | str) -> str:
        """The function's text. `attributes` are the dialect's; False and "" leave one out."""
        spelled = ", ".join(
            f"qgemm.{key}" if value is True else f"qgemm.{key} = {value}"
            for key, value in attributes.items()
            if value
        )
        clause = f" attributes {{{spelled}}}" if spelled else ""
        lines = [*self._lines, f"return {_names(results)} : {_types(results)}"]
        body = "".join(f"  {line}".rstrip() + "\n" for line in lines)
        signature = f"({', '.join(self._arguments)}) -> ({_types(results)})"
        return f"func.func @{name}{signature}{clause} {{\n{body}}}\n"

    def comment(self, text: str) -> None:
        self._lines += ["", *(f"// {line}" for line in text.splitlines())]

    def _name(self, hint: str) -> str:
        self._uses[hint] += 1
        return f"%{hint}" if self._uses[hint] == 1 else f"%{hint}.{self._uses[hint]}"

    def _locate(self, line: str) -> str:
        code, slashes, comment = line.partition("  // ")
        return code + spell_location(self.place) + slashes + comment

    def _define(self, count: int, text: str) -> list[str]:
        """Results are named after their op."""
        hint = re.split(r"\W", text, maxsplit=2)[1]
        names = [self._name(hint) for _ in range(count)]
        *lines, last = f"{', '.join(names)} = {text}".split("\n")
        self._lines += [*lines, self._locate(last)]
        return names

    def _value(self, tensor: Tensor, name: str) -> Value:
        value = Value(tensor.type, tensor.shape, name)
        for dim, extent in enumerate(value.shape):
            if isinstance(extent, Dynamic):
                self._holders.setdefault(extent, (value, dim))
        return value

    def emit(self, result: Tensor, text: str) -> Value:
        """An op that is given as text, for tests of ops that the package has no use for."""
        return self._value(result, self._define(1, text)[0])

    def _apply(self, result: Tensor, op: str, *sources: Value, arrow: str = "->") -> Value:
        return self.emit(result, f"{op} : {_types(sources)} {arrow} {result.mlir}")

    def argument(
        self, type: Type, shape: Extents, name: str = "arg", settled: bool = False
    ) -> Value:
        """No running kernel writes an argument that is `settled`."""
        value = self._value(Tensor(type, shape), self._name(name))
        suffix = " {qgemm.settled}" * settled + spell_location(self.place)
        self._arguments.append(f"{value.name}: {value.mlir}{suffix}")
        return value

    # Extents.

    def size(self, extent: Extent) -> Scalar:
        """The extent as an index, which is computed where it is first needed."""
        if extent not in self._sizes:
            if isinstance(extent, int):
                size = self._scalars.constant(INDEX, extent)
            elif len(extent.symbols) == extent.factor == 1:
                size = self._read_extent(*self._holders[extent])
            else:
                *others, last = extent.symbols
                rest = Dynamic(tuple(others), extent.factor) if others else extent.factor
                size = self.size(rest) * self.size(Dynamic((last,)))
            self._sizes[extent] = size
        return self._sizes[extent]

    def _read_extent(self, value: Value, dim: int) -> Scalar:
        text = f"tensor.dim {value.name}, {self.size(dim).name} : {value.mlir}"
        return self._scalars.emit(INDEX, text)

    def extent(self, size: Scalar) -> Dynamic:
        """An extent that is computed from the `size` of others."""
        extent = Dynamic((size.name,))
        self._sizes[extent] = size
        return extent

    def measure(self, value: Value) -> Extents:
        """The shape, with its dynamic extents read from this very value."""
        return tuple(
            self.extent(self._read_extent(value, dim)) if isinstance(n, Dynamic) else n
            for dim, n in enumerate(value.shape)
        )

    def _extents(self, shape: Extents) -> str:
        return ", ".join(self.size(n).name if isinstance(n, Dynamic) else str(n) for n in shape)

    def _dynamic_sizes(self, shape: Extents) -> str:
        return self._extents(tuple(extent for extent in shape if isinstance(extent, Dynamic)))

    def _sizes_clause(self, shape: Extents) -> str:
        sizes = self._dynamic_sizes(shape)
        return sizes and f" sizes({sizes})"

    # Tensors without a source.

    def empty(self, type: Type, shape: Extents) -> Value:
        result = Tensor(type, shape)
        return self.emit(result, f"tensor.empty({self._dynamic_sizes(shape)}) : {result.mlir}")

    def splat(self, number: float, type: Type, shape: Extents) -> Value:
        result = Tensor(type, shape)
        if sizes := self._dynamic_sizes(shape):
            scalar = self._scalars.constant(type, number)
            return self.emit(result, f"tensor.splat {scalar.name}[{sizes}] : {result.mlir}")
        literal = to_literal(type, number)
        return self.emit(result, f"arith.constant dense<{literal}> : {result.mlir}")

    def table(self, numbers: Sequence[float] | Array, type: Type) -> Value:
        def spell(part: Any) -> str:
            return f"[{', '.join(map(spell, part))}]" if np.ndim(part) else to_literal(type, part)

        result = Tensor(type, np.shape(numbers))
        return self.emit(result, f"arith.constant dense<{spell(numbers)}> : {result.mlir}")

    # Element by element.

    def generic(
        self,
        shape: Extents,
        reads: Sequence[Read],
        formula: Formula,
        *,
        takes_loops: bool = False,
        init: Value | None = None,
    ) -> Value:
        """Each element is `formula` of one element of each tensor, after the element's own indices
        with `takes_loops`. `init` has the result's type and shape, and saves computing that."""
        inputs, rank, type = [value for value, _ in reads], len(shape), init.type if init else F32
        if not isinstance(formula, str):
            body = Body()
            scalars = [body.loop(dim) for dim in range(rank * takes_loops)]
            result = formula(*scalars, *(body.input(i, x.type) for i, x in enumerate(inputs)))
            formula, type = body.finish(result), result.type
        if init is None:
            init = self.empty(type, shape)
            if 0 in shape:
                return init
        maps = ", ".join(spell_map(rank, at) for at in (*(at for _, at in reads), loops(rank)))
        iterators = ", ".join(['"parallel"'] * rank)
        elements = "".join(f"%in{i}: {each.type.mlir}, " for i, each in enumerate(inputs))
        lines = [
            "linalg.generic {",
            f"    indexing_maps = [{maps}],",
            f"    iterator_types = [{iterators}]}}",
            *[f"    ins({_names(inputs)} : {_types(inputs)})"] * bool(inputs),
            f"    outs({init.name} : {init.mlir}) {{",
            f"^bb0({elements}%unused: {type.mlir}):",
            *(f"  {self._locate(line)}" for line in list_ops(formula)),
            f"}} -> {init.mlir}",
        ]
        return self.emit(init, "\n".join(lines))

    def arith(self, op: str, *operands: Value, to: Type | None = None) -> Value:
        """An op of that dialect on whole tensors of one type. A cast has a type to go `to`."""
        first, text = operands[0], f"arith.{op} {_names(operands)}"
        if to is None:
            return self.emit(first, f"{text} : {first.mlir}")
        return self._apply(Tensor(to, first.shape), text, first, arrow="to")

    def absolute(self, source: Value) -> Value:
        return self.emit(source, f"math.absf {source.name} : {source.mlir}")

    def convert(self, source: Value, type: Type) -> Value:
        return self._apply(Tensor(type, source.shape), f"qgemm.convert {source.name}", source)

    def to_type(self, source: Value, type: Type) -> Value:
        """`convert`, unless the type is right already."""
        return source if source.type == type else self.convert(source, type)

    # Moving elements.

    def repeat_row(self, row: Value, like: Value) -> Value:
        operands = f"ins({row.name} : {row.mlir}) outs({like.name} : {like.mlir})"
        return self.emit(like, f"linalg.broadcast {operands} dimensions = [0]")

    def collapse(self, source: Value, shape: Extents, groups: list[list[int]]) -> Value:
        op = f"tensor.collapse_shape {source.name} {groups}"
        return self._apply(Tensor(source.type, shape), op, source, arrow="into")

    def expand(self, source: Value, shape: Extents, groups: list[list[int]]) -> Value:
        op = f"tensor.expand_shape {source.name} {groups} output_shape [{self._extents(shape)}]"
        return self._apply(Tensor(source.type, shape), op, source, arrow="into")

    def slice(self, source: Value, ranges: Mapping[int, range]) -> Value:
        """The elements in a range along some axes."""
        offsets, shape, steps = [0] * source.rank, list(source.shape), [1] * source.rank
        for axis, places in ranges.items():
            offsets[axis], shape[axis] = places.start, len(places)
            steps[axis] = places.step if len(places) > 1 else 1
        result = Tensor(source.type, tuple(shape))
        op = f"tensor.extract_slice {source.name}{offsets} [{self._extents(result.shape)}] {steps}"
        return self._apply(result, op, source, arrow="to")

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        """The extents along `axis` are static."""
        shape = list(parts[0].shape)
        shape[axis] = sum(cast(int, part.shape[axis]) for part in parts)
        result = Tensor(parts[0].type, tuple(shape))
        op = f"tensor.concat dim({axis}) {_names(parts)} : ({_types(parts)}) -> {result.mlir}"
        return self.emit(result, op)

    def take(self, source: Value, at: Value) -> Value:
        result = Tensor(source.type, at.shape + source.shape[1:])
        return self._apply(result, f"qgemm.take {source.name}[{at.name}]", source, at)

    def scatter(self, source: Value, at: Value, rows: Extent) -> Value:
        op = f"qgemm.scatter {source.name}[{at.name}]{self._sizes_clause((rows,))}"
        return self._apply(Tensor(source.type, (rows, *source.shape[at.rank :])), op, source, at)

    def update(self, target: Value, rows: Value, at: Value) -> Value:
        """`target`, but with `rows` at the distinct places `at` along its first dimension."""
        groups = [[dim] for dim in range(at.rank - 1)] + [[at.rank - 1, at.rank]]
        at = self.expand(at, (*at.shape, 1), groups)
        op = f"tensor.scatter {rows.name} into {target.name}[{at.name}] scatter_dims([0]) unique"
        return self.emit(target, f"{op} : ({_types([rows, target, at])}) -> {target.mlir}")

    def per_group(self, values: Value, groups: Groups, rows: Extents) -> Value:
        op = f"qgemm.per_group {values.name} {groups}{self._sizes_clause(rows)}"
        return self._apply(Tensor(values.type, rows + values.shape[1:]), op, values)

    def pack(self, source: Value, stored: Tensor, order: Order = "") -> Value:
        clause = order and f" order(#qgemm.order<{spell_order(order)}>)"
        return self._apply(stored, f"qgemm.pack {source.name}{clause}", source)

    def unpack(self, stored: Value, plain: Tensor, order: Order = "", sizes: Extents = ()) -> Value:
        """`sizes` are the dynamic extents that padding hides."""
        clause = order and f" order(#qgemm.order<{spell_order(order)}>)"
        op = f"qgemm.unpack {stored.name}{clause}{self._sizes_clause(sizes)}"
        return self._apply(plain, op, stored)

    # Arithmetic across elements.

    def reduce(self, combiner: str, source: Value, block: Block) -> Value:
        result = Tensor(source.type, count_blocks(source.shape, block))
        op = f"qgemm.block_reduce {combiner} {source.name} {spell_block(block)}"
        return self._apply(result, op, source)

    def multiply_along(self, source: Value, axes: Sequence[int]) -> Value:
        """The product of floats. The result lacks those axes."""
        shape = tuple(n for axis, n in enumerate(source.shape) if axis not in axes)
        ones = self.splat(1, source.type, shape)
        operands = f"ins({source.name} : {source.mlir}) outs({ones.name} : {ones.mlir})"
        op = f"linalg.reduce {{ arith.mulf }} {operands} dimensions = {sorted(axes)}"
        return self.emit(ones, op)

    def find_greatest(self, source: Value, axis: int) -> Value:
        """The first index of the greatest element along a static axis. It skips NaN."""
        shape = source.shape[:axis] + source.shape[axis + 1 :]
        starts = self.splat(-math.inf, F32, shape), self.splat(0, I64, shape)
        every = loops(source.rank)
        kept = spell_map(source.rank, every[:axis] + every[axis + 1 :])
        kinds = ", ".join('"reduction"' if n == axis else '"parallel"' for n in range(source.rank))
        text = f"""linalg.generic {{
    indexing_maps = [{spell_map(source.rank, every)}, {kept}, {kept}], iterator_types = [{kinds}]}}
    ins({source.name} : {source.mlir}) outs({_names(starts)} : {_types(starts)}) {{
^bb0(%term: f32, %best: f32, %place: i64):
  %at = linalg.index {axis} : index
  %here = arith.index_cast %at : index to i64
  %wins = arith.cmpf ogt, %term, %best : f32
  %winner = arith.select %wins, %term, %best : f32
  %where = arith.select %wins, %here, %place : i64
  linalg.yield %winner, %where : f32, i64
}} -> ({_types(starts)})"""
        return self._value(starts[1], self._define(2, text)[1])

    def matmul(
        self,
        lhs: Value,
        rhs: Value,
        groups: Groups | None = None,
        *,
        strict: bool = False,
        schedule: str = "",
    ) -> Value:
        """`[M, K]` by `[N, K]`, or by `[E, N, K]` with groups, to f32 or int32."""
        rows = groups.integers.shape if groups and groups.kind == "indices" else lhs.shape[:-1]
        op = f"qgemm.matmul {lhs.name}, {rhs.name}" + " strict" * strict
        op += f" {groups}" if groups else ""
        op += schedule and f" {{qgemm.schedule = {schedule}}}"
        result = Tensor(F32 if lhs.type.is_float else I32, (*rows, rhs.shape[-2]))
        return self._apply(result, op, lhs, rhs)

    def quantize(
        self, source: Value, format: Quantization, recipe: Recipe, given: Mapping[str, Value]
    ) -> dict[str, Value]:
        """The "codes", and those of "scales", "zero_points" and "global_scale" that are not
        `given`. An "inverse_global_scale" may stand for the last."""
        results = {"codes": Tensor(format.code, source.shape)}
        for name, type in (("scales", format.scale), ("zero_points", format.zero)):
            if type and "scales" not in given:
                results[name] = Tensor(type, count_blocks(source.shape, format.block))
        if format.has_global_scale and not any("global" in name for name in given):
            results["global_scale"] = Tensor(F32, ())
        op = f"qgemm.quantize {source.name}{_spell_operands(given)} {format}{recipe}"
        names = self._define(len(results), f"{op} : {source.mlir}")
        return dict(zip(results, map(self._value, results.values(), names), strict=True))

    def dequantize(self, codes: Value, block: Block, parts: Mapping[str, Value], to: Type) -> Value:
        """`parts` has the "scales", and perhaps "zero_points", a "global_scale" and "offsets"."""
        others = dict(parts)
        scales = others.pop("scales")
        zero, offset = (parts[n].type if n in parts else None for n in ("zero_points", "offsets"))
        format = Quantization(codes.type, block, scales.type, zero, "global_scale" in parts, offset)
        op = f"qgemm.dequantize {codes.name}, {scales.name}{_spell_operands(others)} {format}"
        return self._apply(Tensor(to, codes.shape), op, codes, scales)
