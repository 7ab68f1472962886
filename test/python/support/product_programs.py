"""A product of any two stored operands, perhaps in groups: its MLIR, and its results in NumPy."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from qgemm import Format, epilogue
from qgemm.formats.encoding import Dense, Encoding
from qgemm.formats.format import get_format
from qgemm.formats.spec import TensorSpec
from qgemm.ir import F32, TYPES, Builder, Groups, Recipe, loops
from qgemm.ir.types import I32, I64, ROWS
from qgemm.ops.moe.experts import Projection, write_gated
from support import quantization_reference as reference
from support.moe_reference import find_gate_columns, round_trip
from support.weight_reference import Weight, make_weight

GROUPINGS = ["offsets", "ends", "counts", "aligned", "masked", "indices"]
PICKS = 2
_REGLU = epilogue.trace(lambda gate, up: epilogue.clamp(gate, min=0) * up, 2)
_ADD = epilogue.trace(lambda y, bias: y + bias, 2)


def tensor_type(shape, element):
    """None is a dynamic extent. `element` has NumPy's name or MLIR's."""
    extents = "".join(f"{'?' if n is None else n}x" for n in shape)
    return f"tensor<{extents}{TYPES[element].mlir if element in TYPES else element}>"


def to_extents(shape):
    return tuple(ROWS if n is None else n for n in shape)


def finish(builder, name, results, attributes):
    """The function's text, with attributes that are given as text."""
    header, body = builder.finish(name, results).split(" {\n", 1)
    return f"{header} attributes {{{attributes}}} {{\n{body}"


def add_groups(builder, kind, experts, rows):
    """Takes the integers of one of GROUPINGS as an argument."""
    if kind == "indices":
        return Groups(builder.argument(I64, (rows, PICKS)), kind)
    integers = builder.argument(I32, (experts + (kind == "offsets"),))
    if kind == "aligned":
        return Groups(integers, "counts", 128)
    return Groups(integers, "offsets" if kind == "ends" else kind)


@dataclass(frozen=True)
class Sample:
    """`results` is None where only the evaluator knows them. Only `rows` are specified."""

    arguments: list[Any]
    results: list[Any] | None
    rows: Any = ...


@dataclass(frozen=True)
class Operand:
    """A format or a float type, and how it is stored."""

    format: Format | str
    order: str = "plain"
    layout: str = "row"
    is_wide: bool = False
    is_transposed: bool = False
    # The type that it is decoded to.
    real: str = "float32"
    # Plain floats are integers up to this.
    largest: int = 3
    # Of a power of two that multiplies the scales.
    exponent: int = 0

    def encoding(self, shape):
        block = self.format.block_for(len(shape))
        return Encoding(self.format, shape, block, self.layout, self.order, self.is_wide)

    def read(self, builder, shape):
        """Takes the stored arrays as arguments."""

        def transpose(stored):
            return builder.generic(shape, [(stored, loops(2)[::-1])], lambda x: x)

        if isinstance(self.format, str):
            if not self.is_transposed:
                return builder.argument(TYPES[self.format], shape)
            return transpose(builder.argument(TYPES[self.format], shape[::-1]))
        encoding, planes, names = self.encoding(shape), None, None
        if self.is_transposed:
            turned = self.encoding(shape[::-1])
            codes = turned.add_arguments(builder, "turned", self.format.planes)
            planes = list(map(transpose, turned.unpack_planes(builder, codes)))
            names = encoding.list_arguments().keys() - codes.keys()
        parts = encoding.add_arguments(builder, "stored", names)
        return encoding.decode(builder, parts, TYPES[self.real], planes)

    def draw(self, random, rows, k):
        if isinstance(self.format, str):
            values = random.integers(-self.largest, self.largest + 1, (rows, k))
            return values.astype(np.float32).astype(self.format).astype(np.float32)
        weight = make_weight(self.format, rows, k, random.integers(1 << 32))
        if self.exponent:
            scales = np.ldexp(weight.scales.astype(np.float32), self.exponent)
            weight.scales = scales.astype(weight.scales.dtype)
        return weight

    def decode(self, drawn):
        return np.float64(drawn.decode().astype(self.real) if isinstance(drawn, Weight) else drawn)

    def store(self, drawn):
        if not isinstance(drawn, Weight):
            return [np.ascontiguousarray(drawn.T if self.is_transposed else drawn, self.format)]
        parts = dict(drawn.store(self.order, self.layout, self.is_wide).parts)
        if self.is_transposed:
            turned = Weight(
                Format(self.format.code, (None, None)), drawn.codes.T, np.ones((1, 1), "f")
            )
            stored = turned.store(self.order, is_wide=self.is_wide).parts
            parts |= {name: stored[name] for name in self.format.planes}
        shapes = self.encoding(drawn.codes.shape).argument_shapes()
        return [part if shapes[name] else part.reshape(()) for name, part in parts.items()]


def _find_quantum(values):
    """The largest power of two that divides them all."""
    fractions, exponents = np.frexp(values[values != 0])
    digits = np.int64(np.ldexp(fractions, 53))
    return np.ldexp(digits & -digits, exponents - 53).min(initial=2.0**100)


def _thin(drawn, random):
    """Makes a third of the values zero."""
    is_zero = random.random((drawn.codes if isinstance(drawn, Weight) else drawn).shape) < 1 / 3
    if not isinstance(drawn, Weight):
        drawn[is_zero] = 0
    elif drawn.zeros is None:
        drawn.codes[is_zero] = drawn.format.zero or 0
    else:
        zeros = reference.spread(drawn.zeros, drawn.format.block, drawn.codes.shape)
        drawn.codes[is_zero] = zeros[is_zero]


@dataclass(frozen=True)
class Product:
    """Results have `n` columns. `rows` is M, or a masked group's capacity; None is dynamic.

    `requantized` and `output` are keys of quantization_reference.SPECS, and `output` may be a
    float type. Gate and up are two weights, or in groups two halves or runs of `interleave`.
    """

    n: int
    k: int
    x: Operand
    w: Operand
    rows: int | None = None
    requantized: str | None = None
    grouping: str | None = None
    experts: int = 1
    is_gated: bool = False
    interleave: int | None = None
    has_bias: bool = False
    output: str = "float32"
    output_layout: str = "row"

    def _projection(self):
        shape, w = (self.experts, self.n << self.is_gated, self.k), self.w
        if isinstance(w.format, str):
            weight = Dense(shape, w.format)
        else:
            weight = TensorSpec(w.format, shape, order=w.order, is_wide=w.is_wide)
        return Projection(weight, bias="float32" if self.has_bias else None)

    def _write_groups(self, builder, x):
        groups = add_groups(builder, self.grouping, self.experts, x.shape[0])
        if self.is_gated:
            return write_gated(builder, x, groups, self._projection(), self.interleave, _REGLU)
        return self._projection().multiply(builder, "w", x, groups)[0]

    def _write_plain(self, builder, x):
        (m, n), count = loops(2), 1 + self.is_gated
        sums = [builder.matmul(x, self.w.read(builder, (self.n, self.k))) for _ in range(count)]
        if self.has_bias:
            for i, y in enumerate(sums):
                bias = builder.argument(F32, (self.n,), "bias")
                sums[i] = builder.generic(y.shape, [(y, (m, n)), (bias, (n,))], _ADD)
        if not self.is_gated:
            return sums[0]
        return builder.generic(sums[0].shape, [(y, (m, n)) for y in sums], _REGLU)

    def _leading(self, rows):
        return (self.experts, rows) if self.grouping == "masked" else (rows,)

    def text(self, attributes=""):
        builder, shape = Builder(), to_extents((*self._leading(self.rows), self.k))
        x = self.x.read(builder, shape)
        if self.requantized:
            x = Encoding.of(get_format(self.requantized), shape).round_trip(
                builder, x, Recipe(), {}
            )
        y = self._write_groups(builder, x) if self.grouping else self._write_plain(builder, x)
        if self.output not in reference.SPECS:
            return finish(builder, "product", [builder.to_type(y, TYPES[self.output])], attributes)
        stored = Encoding.of(get_format(self.output), y.shape, self.output_layout)
        given = stored.add_arguments(builder, "y", ["global_scale"] * bool(self.grouping))
        results = stored.encode(builder, y, Recipe(), given)
        return finish(builder, "product", list(results.values()), attributes)

    def _route(self, random, m):
        """The groups' integers, and the expert of each row of the result, or -1."""
        experts, kind = self.experts, self.grouping
        if kind is None:
            return [], np.zeros(m, int)
        shares = random.dirichlet([random.choice([0.2, 5])] * experts)
        if kind == "indices":
            picks = random.choice(experts, (m, PICKS), p=shares)
            return [picks], picks
        if kind == "masked":
            counts = np.minimum(np.int32(shares * experts * m), m)
            owners = np.where(np.arange(m) < counts[:, None], np.arange(experts)[:, None], -1)
            return [counts], owners
        first = end = min(random.integers(4), m) * (kind == "offsets")
        counts, owners = random.multinomial(m - first, shares), np.full(m, -1)
        for expert in random.permutation(experts)[: random.integers(2)]:
            counts[expert] //= 2
        for expert in range(experts):
            start = -(-end // 128) * 128 if kind == "aligned" else end
            counts[expert] = np.clip(m - start, 0, counts[expert])
            end = start + counts[expert]
            owners[start:end] = expert
        integers = {"offsets": np.cumsum([first, *counts]), "ends": np.cumsum(counts)}
        return [np.int32(integers.get(kind, counts))], owners

    def _draw_weights(self, random):
        """The arguments, and values of shape [experts, columns, K]."""
        if not self.grouping:
            drawn = [self.w.draw(random, self.n, self.k) for _ in range(1 + self.is_gated)]
            values = np.concatenate([self.w.decode(each) for each in drawn])[None]
            return [part for each in drawn for part in self.w.store(each)], values
        projection = self._projection()
        drawn = [self.w.draw(random, *projection.shape[1:]) for _ in range(self.experts)]
        parts = [np.stack(part) for part in zip(*map(self.w.store, drawn), strict=True)]
        if not isinstance(self.w.format, str):
            shapes = zip(parts, projection.argument_shapes(), strict=True)
            parts = [part.reshape(shape) if shape else part[0, ...] for part, shape in shapes]
        return parts, np.stack([self.w.decode(each) for each in drawn])

    def _draw_activations(self, random, rows, weights):
        """With so many zeros that every partial sum is exact, in any order."""
        drawn = self.x.draw(random, rows, self.k)
        # A code and an offset that cancel may be summed apart.
        largest = np.abs(weights).max((0, 1))
        while True:
            x = self.x.decode(drawn)
            if self.requantized and rows:
                x = round_trip(x, reference.SPECS[self.requantized])
            room = 2**23 * _find_quantum(x) * _find_quantum(weights)
            if (np.abs(x) @ largest).max(initial=0) < room:
                return self.x.store(drawn), x
            _thin(drawn, random)

    def _encode(self, y):
        """The further arguments, and the results."""
        spec = reference.SPECS.get(self.output)
        if spec is None:
            with np.errstate(over="ignore"):
                return [], [y.astype(self.output)]
        given = [np.array(0.375, np.float32)] * bool(self.grouping and spec.two_level)
        if not y.size:
            return given, None
        encoded = reference.encode(y.reshape(-1, self.n), spec, *given)
        results = [reference.pack(encoded.codes, spec.bits)]
        results.append(reference.lay_out(encoded.scales, self.output_layout))
        if spec.asymmetric:
            results.append(reference.lay_out(encoded.zeros.astype(np.uint8), self.output_layout))
        if y.ndim == 3:
            results = [each.reshape(*y.shape[:2], -1) for each in results]
        return given, results + [np.array(encoded.g)] * (spec.two_level and not given)

    def sample(self, m):
        random, leading = np.random.default_rng([m, self.n, self.k]), self._leading(m)
        integers, owners = self._route(random, m)
        w_parts, w = self._draw_weights(random)
        x_parts, x = self._draw_activations(random, math.prod(leading), w)
        if self.grouping == "masked":
            x_parts = [p.reshape(*leading, p.shape[1]) if p.ndim else p for p in x_parts]
        if (
            self.grouping
            and self.grouping != "indices"
            and self.x.format in ("float16", "bfloat16")
        ):
            x_parts[0][owners < 0] = np.nan
        x = (
            x[:, None].repeat(PICKS, 1)
            if self.grouping == "indices"
            else x.reshape(*leading, self.k)
        )
        y = np.zeros((*owners.shape, w.shape[1]), np.float32)
        for expert, matrix in enumerate(w):
            y[owners == expert] = x[owners == expert] @ matrix.T + 0.0
        arguments = [*x_parts, *integers, *w_parts]
        if self.has_bias:
            bias = random.standard_normal(w.shape[:2], np.float32)
            arguments += [bias] if self.grouping else list(bias.reshape(-1, self.n))
            y += bias[owners]
        if self.is_gated:
            is_gate = find_gate_columns(self.n, self.interleave)
            y = np.maximum(y[..., is_gate], 0) * y[..., ~is_gate]
        given, results = self._encode(np.ascontiguousarray(y))
        return Sample(arguments + given, results, owners >= 0 if self.grouping else ...)
