"""Writes MLIR functions as text, one op at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from qgemm.epilogue import list_ops
from qgemm.formats.format import ELEMENTS
from qgemm.ir.types import Extents

# A kernel for every range of rows that gains from one. The disk cache spreads their cost.
ALL_RANGES = "qgemm.dispatch = 10"


def tensor_type(shape: Extents, element: str) -> str:
    """`element` has NumPy's name or MLIR's."""
    extents = "".join(f"{'?' if n is None else n}x" for n in shape)
    return f"tensor<{extents}{ELEMENTS[element][0] if element in ELEMENTS else element}>"


def schedule_clause(schedule: str) -> str:
    return f" {{qgemm.schedule = {schedule}}}" if schedule else ""


@dataclass
class Body:
    """A function that is being written: its arguments' types by name, and its ops."""

    arguments: dict[str, str] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)

    def add_splat(self, name: str, value: int, shape: Extents, element: str, like: str) -> None:
        """`like` is a value and its type, whose first extent serves if that of `shape` is None."""
        type = tensor_type(shape, element)
        if None not in shape:
            self.lines.append(f"{name} = arith.constant dense<{value}> : {type}")
            return
        self.add_rows(f"{name}_rows", like)
        self.lines.append(f"{name}_value = arith.constant {value} : {ELEMENTS[element][0]}")
        self.lines.append(f"{name} = tensor.splat {name}_value[{name}_rows] : {type}")

    def add_rows(self, name: str, like: str) -> None:
        value, type = like.split(" : ")
        self.lines.append(f"{name}_axis = arith.constant 0 : index")
        self.lines.append(f"{name} = tensor.dim {value}, {name}_axis : {type}")

    def write(self, name: str, results: dict[str, str], attributes: str = "") -> str:
        signature = ", ".join(f"{value}: {type}" for value, type in self.arguments.items())
        types = ", ".join(results.values())
        lines = [*self.lines, f"return {', '.join(results)} : {types}"]
        body = "".join(f"  {line}".rstrip() + "\n" for line in lines)
        clause = f" attributes {{{attributes}}}" if attributes else ""
        return f"func.func @{name}({signature}) -> ({types}){clause} {{\n{body}}}\n"


@dataclass(frozen=True)
class Dense:
    """A plain matrix. None rows are dynamic."""

    shape: Extents
    dtype: str


class Tensor(NamedTuple):
    """A value of the function. `size` names its dynamic extent, which is the first."""

    name: str
    shape: Extents
    element: str
    size: str = ""

    @property
    def type(self) -> str:
        return tensor_type(self.shape, self.element)

    @property
    def scalar_type(self) -> str:
        return tensor_type((), self.element)[len("tensor<") : -1]

    @property
    def extents(self) -> str:
        return f"[{', '.join(self.size if n is None else str(n) for n in self.shape)}]"

    def like(self, name: str, element: str | None = None, columns: int | None = None) -> "Tensor":
        shape = self.shape if columns is None else (*self.shape[:-1], columns)
        return Tensor(name, shape, element or self.element, self.size)


class Writer(Body):
    """Each method adds the ops that define the tensor `out`, and returns that."""

    def comment(self, text: str) -> None:
        self.lines += ["", *(f"// {line}" for line in text.splitlines())]

    def argument(self, out: Tensor) -> Tensor:
        self.arguments[out.name] = out.type
        return out

    def extent(self, name: str, op: str, size: str, number: int) -> str:
        self.lines += [
            f"{name}_by = arith.constant {number} : index",
            f"{name} = arith.{op} {size}, {name}_by : index",
        ]
        return name

    def apply(self, out: Tensor, op: str, *sources: Tensor) -> Tensor:
        types = ", ".join(source.type for source in sources)
        self.lines += [f"{out.name} = {op}", f"    : {types} -> {out.type}"]
        return out

    def convert(self, name: str, source: Tensor, element: str = "float32") -> Tensor:
        if source.element == element:
            return source
        return self.apply(source.like(name, element), f"qgemm.convert {source.name}", source)

    def generic(
        self, out: Tensor, loops: str, inputs: Sequence[tuple[Tensor, str]], ops: str
    ) -> Tensor:
        """`ops` take %in0, %in1 and so on: each input's element at its indices."""
        tensors, indices = [each for each, _ in inputs], [at for _, at in inputs]
        maps = [f"affine_map<({loops}) -> ({at})>" for at in (*indices, loops)]
        elements = "".join(f"%in{i}: {each.scalar_type}, " for i, each in enumerate(tensors))
        names, types = (", ".join(getattr(t, key) for t in tensors) for key in ("name", "type"))
        kinds = ", ".join(['"parallel"'] * len(out.shape))
        self.lines += [
            f"{out.name}_init = tensor.empty({out.size}) : {out.type}",
            f"{out.name} = linalg.generic {{",
            f"    indexing_maps = [{', '.join(maps)}],",
            f"    iterator_types = [{kinds}]}}",
            *[f"    ins({names} : {types})"] * bool(tensors),
            f"    outs({out.name}_init : {out.type}) {{",
            f"^bb0({elements}%unused: {out.scalar_type}):",
            *(f"  {line}" for line in list_ops(ops)),
            f"}} -> {out.type}",
        ]
        return out

    def collapse(self, out: Tensor, source: Tensor, groups: str) -> Tensor:
        self.lines.append(
            f"{out.name} = tensor.collapse_shape {source.name} {groups}"
            f" : {source.type} into {out.type}"
        )
        return out

    def expand(self, out: Tensor, source: Tensor, groups: str) -> Tensor:
        self.lines += [
            f"{out.name} = tensor.expand_shape {source.name} {groups} output_shape {out.extents}",
            f"    : {source.type} into {out.type}",
        ]
        return out

    def slice(self, out: Tensor, source: Tensor, column: int) -> Tensor:
        offsets, steps = [*[0] * (len(out.shape) - 1), column], [1] * len(out.shape)
        self.lines += [
            f"{out.name} = tensor.extract_slice {source.name}{offsets} {out.extents} {steps}",
            f"    : {source.type} to {out.type}",
        ]
        return out

    def reduce(self, out: Tensor, combiner: str, source: Tensor, block: str) -> Tensor:
        return self.apply(out, f"qgemm.block_reduce {combiner} {source.name} [{block}]", source)

    def take(self, name: str, source: Tensor, at: Tensor) -> Tensor:
        out = Tensor(name, at.shape + source.shape[1:], source.element, at.size)
        return self.apply(out, f"qgemm.take {source.name}[{at.name}]", source, at)

    def scatter(self, name: str, source: Tensor, at: Tensor, size: str) -> Tensor:
        out = Tensor(name, (None, *source.shape[len(at.shape) :]), source.element, size)
        return self.apply(out, f"qgemm.scatter {source.name}[{at.name}] sizes({size})", source, at)

    def splice(self, other: Body, values: Sequence[str]) -> None:
        """Adds the ops of `other`, with `values` for its arguments."""
        names = dict(zip(other.arguments, values, strict=True))
        for line in other.lines:
            self.lines.append(re.sub(r"%\w+", lambda name: names.get(name[0], name[0]), line))
