"""Random graphs of views, reductions and products of small integers, with their NumPy values."""

from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np

from qgemm import epilogue
from qgemm.formats.format import get_format
from qgemm.ir import F32, TYPES, Builder, Tensor, Value, loops
from qgemm.ir.types import I32, ROWS
from support.odd_maps import Nest, draw_read, draw_write
from support.product_programs import Operand, Sample, finish, to_extents
from support.quantization_reference import reduce_blocks, spread

# A dynamic extent is at most this.
MOST_ROWS = 256
_EXTENTS = [1, 2, 3, 8, 12, 16, 24, 32, 33, 48, 64, 64, 96, 128, 128, 130, 192, 256]
_COMBINERS = {"add": np.add, "maximum": np.maximum, "minimum": np.minimum}
_FORMATS = ["fp8_1x128_e8m0", "mxfp4", "mxfp8", "int4_1x32_e8m0", "int8_row_e8m0"]
_ADD = epilogue.trace(lambda a, b: a + b, 2)
_SUBTRACT = epilogue.trace(lambda a, b: a - b, 2)
_CLAMP = epilogue.trace(lambda a: epilogue.clamp(a, -2, 3), 1)
_COPY = epilogue.trace(lambda a: a, 1)
_I, _J, _K = loops(3)


class _Node(NamedTuple):
    """A matrix of f32, whose elements are integers of a magnitude up to `bound`."""

    tensor: Value
    array: Any
    bound: int

    @property
    def shape(self):
        """None is the dynamic extent."""
        return tuple(n if isinstance(n, int) else None for n in self.tensor.shape)


class _Builder:
    """The ops depend on `seed` alone, and the data on `m` too."""

    def __init__(self, seed, m):
        self.random, self.data, self.m = Random(seed), np.random.default_rng([seed, m]), m
        self.builder, self.arguments, self.nodes = Builder(), [], []

    def sizes(self, shape):
        return [self.m if extent is None else extent for extent in shape]

    def argument(self, shape, element=None):
        element = element or self.random.choice(["float32", "float16", "bfloat16", "float8_e4m3fn"])
        array = self.data.integers(-3, 4, self.sizes(shape)).astype(np.float32)
        self.arguments.append(array.astype(element))
        stored = self.builder.argument(TYPES[element], to_extents(shape))
        return _Node(self.widen(stored), array, 3)

    def widen(self, narrow):
        return narrow if narrow.type == F32 else self.builder.arith("extf", narrow, to=F32)

    def quantized(self, rows, k):
        operand = Operand(get_format(self.random.choice(_FORMATS)), exponent=5)
        drawn = operand.draw(self.data, rows, k)
        if "float" in operand.format.code:
            drawn.scales = (2 * drawn.scales.astype(np.float32)).astype(drawn.scales.dtype)
        self.arguments += operand.store(drawn)
        out = operand.read(self.builder, (rows, k))
        return _Node(out, np.float32(operand.decode(drawn)) + 0, 512)

    def generic(self, shape, inputs, ops):
        inputs = [(node.tensor, at) for node, at in inputs]
        return self.builder.generic(to_extents(shape), inputs, ops)

    def slice(self, a, whole=()):
        places = []
        for axis, extent in enumerate(a.shape):
            if extent is None or axis in whole or self.random.random() < 0.3:
                places.append((0, extent, 1))
                continue
            first = self.random.choice([0, 1, 8, 16, 64, extent // 2]) % extent
            step = self.random.choice([1, 1, 1, 2, 3])
            most = -(-(extent - first) // step)
            places.append((first, self.random.choice([most, -(-most // 2), min(most, 32)]), step))
        firsts, shape, steps = zip(*places, strict=True)
        ranges = {
            axis: range(first, first + size * step, step)
            for axis, (first, size, step) in enumerate(places)
            if size
        }
        out = self.builder.slice(a.tensor, ranges)
        array = a.array[firsts[0] :: steps[0], firsts[1] :: steps[1]][: shape[0], : shape[1]]
        return _Node(out, array, a.bound)

    def transpose(self, a):
        return _Node(self.generic(a.shape[::-1], [(a, (_J, _I))], _COPY), a.array.T, a.bound)

    def reverse(self, a):
        rows, columns = a.shape
        if columns is None or (rows and self.random.random() < 0.5):
            at, array = (rows - 1 - _I, _J), a.array[::-1]
        else:
            at, array = (_I, columns - 1 - _J), a.array[:, ::-1]
        return _Node(self.generic(a.shape, [(a, at)], _COPY), array, a.bound)

    def reshape(self, a):
        """Moves a factor from the columns to the rows, or interleaves the columns."""
        rows, columns = a.shape
        factors = [n for n in (2, 3, 4, 8, 32) if columns and columns % n == 0]
        if not factors:
            return a
        n = self.random.choice(factors)
        split = self.builder.expand(a.tensor, to_extents((rows, n, columns // n)), [[0], [1, 2]])
        array = a.array.reshape(len(a.array), n, columns // n)
        if rows and rows * n <= 2 * MOST_ROWS and self.random.random() < 0.5:
            out = self.builder.collapse(split, (rows * n, columns // n), [[0, 1], [2]])
            return _Node(out, array.reshape(out.shape), a.bound)
        shape = to_extents((rows, columns // n, n))
        turned = self.builder.generic(shape, [(split, (_I, _K, _J))], _COPY)
        out = self.builder.collapse(turned, a.tensor.shape, [[0], [1, 2]])
        return _Node(out, array.swapaxes(1, 2).reshape(a.array.shape), a.bound)

    def clamp(self, a):
        out = self.generic(a.shape, [(a, (_I, _J))], _CLAMP)
        return _Node(out, np.clip(a.array, -2, 3), 3)

    def add(self, a):
        rows, columns = shape = a.shape
        peers = [node for node in self.nodes if node.shape == shape and node is not a]
        if peers and self.random.random() < 0.7:
            b, at = self.random.choice(peers), (_I, _J)
        else:
            small, at = self.random.choice(
                [(shape, (_I, _J)), ((1, columns), (0, _J)), ((rows, 1), (_I, 0))]
            )
            b = self.argument(small)
        out = self.generic(shape, [(a, (_I, _J)), (b, at)], _ADD)
        return _Node(out, a.array + b.array, a.bound + b.bound)

    def reduce(self, a):
        """Perhaps subtracts each block's result from its elements."""
        shape, combiner = a.shape, self.random.choice(list(_COMBINERS))
        block = [self.random.choice([1, 1, 1, None] + [2, 5, 16, 32, 128] * bool(n)) for n in shape]
        bound = a.bound
        for extent, size in zip(shape, block, strict=True):
            bound *= (size or extent or MOST_ROWS) if combiner == "add" else 1
        if bound > 1 << 22:
            return self.clamp(a)
        spelled = ", ".join(str(size or "all") for size in block)
        out = self.builder.reduce(combiner, a.tensor, block)
        b = _Node(out, reduce_blocks(_COMBINERS[combiner], a.array, block), bound)
        if self.random.random() < 0.3:
            return b
        sizes = f" sizes({self.builder.size(ROWS).name})" if None in shape else ""
        op = f"qgemm.block_broadcast {out.name} [{spelled}]{sizes} : {out.mlir} -> {a.tensor.mlir}"
        b = _Node(self.builder.emit(a.tensor, op), b.array, bound)
        out = self.generic(shape, [(a, (_I, _J)), (b, (_I, _J))], _SUBTRACT)
        return _Node(out, a.array - spread(b.array, block, a.array.shape), a.bound + bound)

    def run_nest(self, nest, inputs, shape):
        init = self.argument(shape, "float32")
        carriers = [(self.builder.empty(F32, n).name, n) for n in nest.list_carriers()]
        operands = [(x.tensor.name, x.shape) for x in inputs] + carriers
        text = nest.text(operands, (init.tensor.name, shape))
        out = self.builder.emit(Tensor(F32, to_extents(shape)), text)
        array = nest.apply([x.array for x in inputs], init.array, self.m)
        return _Node(
            out, array, int(np.prod([x.bound for x in inputs])) * self.count_terms(nest) + 3
        )

    def count_terms(self, nest):
        return (nest.loops[-1] or MOST_ROWS) if nest.combiner == "addf" else 1

    def remap(self, a):
        """Reads and writes at strides, rolls and repeats."""
        (i, rows), (j, columns) = map(draw_read, [self.random] * 2, "ij", a.shape)
        writes, shape = zip(*map(draw_write, [self.random] * 2, "ij", (rows, columns)), strict=True)
        return self.run_nest(Nest((rows, columns), (f"{i}, {j}",), ", ".join(writes)), [a], shape)

    def fold(self, a):
        """Reduces either axis with such maps, into one line of the result."""
        a, turn = a if a.bound < 1 << 12 else self.clamp(a), self.random.choice([1, -1])
        (i, kept), (j, count) = map(draw_read, [self.random] * 2, "ij", a.shape[::turn])
        write, extent = draw_write(self.random, "i", kept)
        lines = self.random.choice([1, 1, 3])
        nest = Nest(
            (kept, count),
            (", ".join([i, j][::turn]),),
            ", ".join([write, str(self.random.randrange(lines))][::turn]),
            self.random.choice(["addf", "maximumf", "minimumf"]),
        )
        return self.run_nest(nest, [a], (extent, lines)[::turn])

    def contract(self, a):
        """A sum of products in a linalg op, with such maps."""
        if a.shape[1] is None:
            return a
        a = self.narrow(a, self.random.choice(["float16", "bfloat16"]))
        b = self.argument([self.random.choice(_EXTENTS[:10]) for _ in "nk"])
        (i, rows), (k, depth) = map(draw_read, [self.random] * 2, "ik", a.shape)
        j, columns = draw_read(self.random, "j", b.shape[0])
        other, _ = draw_read(self.random, "k", b.shape[1], depth)
        writes, shape = zip(*map(draw_write, [self.random] * 2, "ij", (rows, columns)), strict=True)
        nest = Nest(
            (rows, columns, depth), (f"{i}, {k}", f"{j}, {other}"), ", ".join(writes), "addf"
        )
        return self.run_nest(nest, [a, b], shape)

    def take(self, a):
        if a.shape[1] is None:
            return a
        count = self.random.choice([self.random.choice(_EXTENTS), a.shape[0]])
        indices = self.data.integers(len(a.array), size=self.sizes([count]), dtype=np.int32)
        self.arguments.append(indices)
        out = self.builder.take(a.tensor, self.builder.argument(I32, to_extents([count])))
        taken = _Node(out, a.array[indices], a.bound)
        # The copy tells the compiler that there are M indices.
        return (
            taken
            if count
            else taken._replace(tensor=self.generic(out.shape, [(taken, (_I, _J))], _COPY))
        )

    def narrow(self, a, element):
        a = a if a.bound <= 3 else self.clamp(a)
        stored = self.builder.to_type(a.tensor, TYPES[element])
        return _Node(self.widen(stored), a.array, a.bound)

    def multiply(self, a):
        rows, k = a.shape
        element = self.random.choice(["float16", "float16", "bfloat16", "float8_e4m3fn"])
        a = self.narrow(a, element)
        peers = [node for node in self.nodes if node.shape[1] == k and (rows or node.shape[0])]
        n, source = self.random.choice(_EXTENTS), self.random.random()
        if peers and source < 0.25:
            b = self.narrow(self.random.choice(peers), element)
        else:
            b = self.quantized(n, k) if k and source < 0.6 else self.argument((n, k), element)
            if k and self.random.random() < 0.3:
                b = self.slice(b, whole=[1])
        if self.random.random() < 0.15:
            a, b = b, a
        out = self.builder.matmul(a.tensor, b.tensor)
        return _Node(out, a.array @ b.array.T + 0, a.bound * b.bound * (k or MOST_ROWS))

    def build(self, rows, attributes):
        self.nodes.append(self.argument((rows, self.random.choice(_EXTENTS))))
        if rows is None:
            self.builder.size(ROWS)
        kinds = [self.slice, self.transpose, self.reverse, self.reshape, self.take]
        kinds += [self.slice, self.add, self.add, self.reduce, self.reduce, self.multiply]
        kinds += [self.remap, self.fold, self.contract]
        steps = self.random.choices(kinds, k=self.random.randint(1, 7))
        steps.insert(self.random.randint(0, min(len(steps), 3)), self.multiply)
        for step in steps:
            a = self.random.choice(self.nodes if self.random.random() < 0.2 else self.nodes[-1:])
            self.nodes.append(step(a if a.bound < 1 << 22 else self.clamp(a)))
        results = [
            self.nodes[-1],
            *self.random.sample(self.nodes, self.random.choice([0, 0, 1, 2])),
        ]
        results = {node.tensor.name: node for node in results}
        values = [node.tensor for node in results.values()]
        arrays = [np.array(node.array, np.float32, order="C") for node in results.values()]
        return finish(self.builder, "graph", values, attributes), Sample(self.arguments, arrays)


@dataclass(frozen=True)
class Graph:
    """It takes 1 to MOST_ROWS rows, whose number is dynamic if `rows` is None."""

    seed: int
    rows: int | None

    def text(self, attributes=""):
        return _Builder(self.seed, 1).build(self.rows, attributes)[0]

    def sample(self, m):
        return _Builder(self.seed, m).build(self.rows, "")[1]
