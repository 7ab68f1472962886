"""Programs that move and reduce a product's elements, written in MLIR and NumPy at once."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import ml_dtypes
import numpy as np

_NUMPY = {"addf": np.add, "subf": np.subtract, "mulf": np.multiply, "maximumf": np.maximum}
_DTYPES = {"bf16": ml_dtypes.bfloat16, "f32": np.float32}
_DTYPES |= {"i8": np.int8, "i32": np.int32, "i64": np.int64}
_DEPTH = 64


def _spell(shape, element="f32"):
    return f"tensor<{'x'.join([*map(str, shape), element]).replace('None', '?')}>"


def _list(items):
    return f"[{', '.join(map(str, items))}]".replace("None", "%m")


@dataclass(frozen=True)
class Fold:
    """A reduction's body on a term %x, its index %n and the results so far, %r0 and on, and the
    same in NumPy. With `terms`, its inputs are those functions of %x, and are %t0 and on."""

    starts: tuple
    body: str
    step: Callable
    takes_nan: bool = False
    terms: tuple = ()


def _pick(takes, *pairs):
    return [np.where(takes, new, old) for new, old in pairs]


def _better_with_ties(x, n, best, at):
    stays = (best > x) | np.isnan(best)
    return np.where(stays, best, x), np.where(stays | ((best == x) & (at < n)), at, n)


_WHOLE = "%i = arith.fptosi %x : f32 to i32\n"
FOLDS = {
    "count": Fold(
        (("i64", 3),),
        """%zero = arith.constant 0.0 : f32
        %is = arith.cmpf ogt, %x, %zero : f32
        %one = arith.extui %is : i1 to i64
        %y0 = arith.addi %r0, %one overflow<nsw> : i64""",
        lambda x, n, count: [count + (x > 0)],
        takes_nan=True,
    ),
    "xor_and_sum": Fold(
        (("i32", 5), ("f32", 1.0)),
        _WHOLE + "%y0 = arith.xori %i, %r0 : i32\n%y1 = arith.addf %r1, %x : f32",
        lambda x, n, bits, total: [bits ^ np.int32(x), total + x],
    ),
    "signs": Fold(
        (("f32", 2.0),),
        """%one = arith.constant 1.0 : f32
        %sign = math.copysign %one, %x : f32
        %y0 = arith.mulf %r0, %sign : f32""",
        lambda x, n, product: [product * np.where(x < 0, -1, 1)],
    ),
    "least_byte": Fold(
        (("i8", 100),),
        _WHOLE + "%b = arith.trunci %i : i32 to i8\n%y0 = arith.minsi %r0, %b : i8",
        lambda x, n, least: [np.minimum(least, np.int32(x).astype(np.int8))],
    ),
    "last_greatest": Fold(
        (("f32", 9.0), ("i64", -1)),
        """%at = arith.index_cast %n : index to i64
        %takes = arith.cmpf oge, %x, %r0 : f32
        %y0 = arith.select %takes, %x, %r0 : f32
        %y1 = arith.select %takes, %at, %r1 : i64""",
        lambda x, n, best, at: _pick(x >= best, (x, best), (n, at)),
        takes_nan=True,
    ),
    # As StableHLO has it.
    "argmax_with_ties": Fold(
        (("f32", -99.0), ("i32", 0)),
        """%at = arith.index_cast %n : index to i32
        %greater = arith.cmpf ogt, %r0, %x : f32
        %nan = arith.cmpf une, %r0, %r0 : f32
        %stays = arith.ori %greater, %nan : i1
        %equal = arith.cmpf oeq, %r0, %x : f32
        %earlier = arith.cmpi slt, %r1, %at : i32
        %tie = arith.andi %equal, %earlier : i1
        %kept = arith.ori %stays, %tie : i1
        %y0 = arith.select %stays, %r0, %x : f32
        %y1 = arith.select %kept, %r1, %at : i32""",
        _better_with_ties,
        takes_nan=True,
    ),
    # Maps z -> a * z + b, one after another. That does not commute.
    "compose": Fold(
        (("i32", 3), ("i32", 7)),
        """%y0 = arith.muli %t0, %r0 : i32
        %scaled = arith.muli %t0, %r1 : i32
        %y1 = arith.addi %scaled, %t1 : i32""",
        lambda x, n, a, b: [(np.int32(x) | 1) * a, (np.int32(x) | 1) * b + np.int32(x)],
        terms=("ori %whole, %ones", "muli %whole, %ones"),
    ),
}


@dataclass(frozen=True)
class Tensor:
    """None in `shape` is the dynamic number of rows."""

    name: str
    shape: tuple
    array: np.ndarray
    element: str = "f32"

    @property
    def type(self):
        return _spell(self.shape, self.element)

    @property
    def typed(self):
        return f"{self.name} : {self.type}"


class Program:
    """Its data are small integers, so that no order of summation rounds."""

    def __init__(self, m, is_dynamic=True):
        self.m, self.rows = m, None if is_dynamic else m
        self.random = np.random.default_rng(m)
        self.arguments, self.lines = [], []
        self.x = self.argument((self.rows, _DEPTH), "bf16")
        self.lines += [
            "%c0 = arith.constant 0 : index",
            f"%m = tensor.dim %a0, %c0 : {self.x.type}",
        ]

    def argument(self, shape, element="f32"):
        array = np.float32(self.random.integers(-2, 3, [n or self.m for n in shape]))
        self.arguments.append(Tensor(f"%a{len(self.arguments)}", tuple(shape), array, element))
        return self.arguments[-1]

    def emit(self, op, shape, array, element="f32"):
        """`op` has a $ for the type of its result."""
        result = Tensor(f"%v{len(self.lines)}", tuple(shape), array, element)
        self.lines.append(f"{result.name} = {op.replace('$', result.type)}")
        return result

    def splat(self, shape, value, element="f32"):
        scalar = self.emit(f"arith.constant {value} : {element}", (), None)
        sizes = _list([None] * shape.count(None)) if None in shape else ""
        return self.emit(f"tensor.splat {scalar.name}{sizes} : $", shape, None, element)

    def product(self, n, x=None):
        x = x or self.x
        w = self.argument((n, x.shape[1]), "bf16")
        op = f"qgemm.matmul {x.name}, {w.name} : {x.type}, {w.type} -> $"
        return self.emit(op, (self.rows, n), x.array @ w.array.T)

    def binary(self, op, a, b):
        array = _NUMPY[op](a.array, b.array)
        return self.emit(f"arith.{op} {a.name}, {b.name} : $", a.shape, array)

    def negate(self, a):
        return self.emit(f"arith.negf {a.name} : $", a.shape, -a.array)

    def _place(self, a, first, size, step):
        leading = len(a.shape) - 1
        lists = [0] * leading + [first], [*a.shape[:-1], size], [1] * leading + [step]
        return " ".join(map(_list, lists)), np.s_[..., first : first + size * step : step]

    def slice(self, a, first, size, step=1):
        place, at = self._place(a, first, size, step)
        op = f"tensor.extract_slice {a.name}{place} : {a.type} to $"
        return self.emit(op, (*a.shape[:-1], size), a.array[at])

    def insert(self, part, a, first, step=1):
        place, at = self._place(a, first, part.shape[-1], step)
        array = a.array.copy()
        array[at] = part.array
        op = f"tensor.insert_slice {part.name} into {a.name}{place} : {part.type} into $"
        return self.emit(op, a.shape, array)

    def scatter(self, rows, a, slots):
        array = a.array.copy()
        array[np.int64(slots.array[..., 0])] = rows.array
        op = f"""tensor.scatter {rows.name} into {a.name}[{slots.name}] scatter_dims([0]) unique
            : ({rows.type}, $, {slots.type}) -> $"""
        return self.emit(op, a.shape, array)

    def concat(self, *parts):
        names, types = (", ".join(getattr(p, key) for p in parts) for key in ("name", "type"))
        array = np.concatenate([part.array for part in parts], -1)
        op = f"tensor.concat dim({array.ndim - 1}) {names} : ({types}) -> $"
        return self.emit(op, (*parts[0].shape[:-1], array.shape[-1]), array)

    def pad(self, a, low, high):
        zeros = [0] * (len(a.shape) - 1)
        op = f"""tensor.pad {a.name} low{_list([*zeros, low])} high{_list([*zeros, high])} {{
          ^bb0({", ".join(f"%i{n}: index" for n in range(len(a.shape)))}):
            %fill = arith.constant 7.0 : f32
            tensor.yield %fill : f32
          }} : {a.type} to $"""
        array = np.pad(a.array, [(0, 0)] * len(zeros) + [(low, high)], constant_values=7)
        return self.emit(op, (*a.shape[:-1], array.shape[-1]), array)

    def _group_last(self, rank):
        return _list([*([dim] for dim in range(rank - 2)), [rank - 2, rank - 1]])

    def split(self, a, size):
        shape = (*a.shape[:-1], a.shape[-1] // size, size)
        groups = self._group_last(len(shape))
        op = f"tensor.expand_shape {a.name} {groups} output_shape {_list(shape)} : {a.type} into $"
        return self.emit(op, shape, a.array.reshape(*a.array.shape[:-1], -1, size))

    def join(self, a):
        op = f"tensor.collapse_shape {a.name} {self._group_last(len(a.shape))} : {a.type} into $"
        array = a.array.reshape(*a.array.shape[:-2], -1)
        return self.emit(op, (*a.shape[:-2], array.shape[-1]), array)

    def transpose(self, a, order):
        shape = tuple(a.shape[dim] for dim in order)
        into = self.splat(shape, 0.0)
        op = f"linalg.transpose ins({a.typed}) outs({into.typed}) permutation = {_list(order)}"
        return self.emit(op, shape, a.array.transpose(order))

    def index(self, a, column, width=None):
        """Column n of the result is `column` of `a`, an expression of n in Python's syntax."""
        width = width or a.shape[1]
        into = self.splat((a.shape[0], width), 0.0)
        spelled = column.replace("//", "floordiv").replace("%", "mod")
        op = f"""linalg.generic {{iterator_types = ["parallel", "parallel"], indexing_maps = [
            affine_map<(m, n) -> (m, {spelled})>, affine_map<(m, n) -> (m, n)>]}}
            ins({a.typed}) outs({into.typed}) {{
          ^bb0(%in: f32, %out: f32):
            linalg.yield %in : f32
          }} -> $"""
        return self.emit(op, into.shape, a.array[:, eval(column, {"n": np.arange(width)})])

    def reduce(self, a, size, combiner="maximum"):
        """Reduces blocks of `size` along the last dimension."""
        extent = a.array.shape[-1]
        ufunc = {"maximum": np.maximum, "add": np.add}[combiner]
        array = ufunc.reduceat(a.array, range(0, extent, extent if size == "all" else size), -1)
        block = _list([1] * (len(a.shape) - 1) + [size])
        op = f"qgemm.block_reduce {combiner} {a.name} {block} : {a.type} -> $"
        count = array.shape[-1] if a.shape[-1] else "?"
        return self.emit(op, (*a.shape[:-1], count), array)

    @np.errstate(invalid="ignore")
    def fold(self, a, name, axis=1):
        """Reduces a matrix by one of `FOLDS`, term after term."""
        fold, shape, inputs = FOLDS[name], (a.shape[1 - axis],), [a]
        if fold.terms:
            whole = self.emit(f"arith.fptosi {a.typed} to $", a.shape, None, "i32")
            names = {"%whole": whole.name, "%ones": self.splat(a.shape, 1, "i32").name}
            ops = [re.sub(r"%\w+", lambda found: names[found[0]], op) for op in fold.terms]
            inputs = [self.emit(f"arith.{op} : $", a.shape, None, "i32") for op in ops]
        starts = [self.splat(shape, value, element) for element, value in fold.starts]
        arrays = [np.full(a.array.shape[1 - axis], v, _DTYPES[e]) for e, v in fold.starts]
        for number, term in enumerate(np.moveaxis(a.array, axis, 0)):
            arrays = fold.step(term, number, *arrays)

        def join(items, key):
            return ", ".join(getattr(each, key) for each in items)

        maps = ["affine_map<(m, n) -> (m, n)>"] * len(inputs)
        maps += [f"affine_map<(m, n) -> ({'nm'[axis]})>"] * len(starts)
        kinds = ['"reduction"' if dim == axis else '"parallel"' for dim in range(2)]
        scalars = [f"%t{n}: i32" for n in range(len(fold.terms))] or ["%x: f32"]
        scalars += [f"%r{n}: {each.element}" for n, each in enumerate(starts)]
        name = f"%v{len(self.lines)}"
        self.lines.append(f"""{name}:{len(starts)} = linalg.generic {{
            {"qgemm.associative," * bool(fold.terms)}
            iterator_types = {_list(kinds)}, indexing_maps = {_list(maps)}}}
            ins({join(inputs, "name")} : {join(inputs, "type")})
            outs({join(starts, "name")} : {join(starts, "type")}) {{
          ^bb0({", ".join(scalars)}):
            %n = linalg.index {axis} : index
            {fold.body}
            linalg.yield {", ".join(f"%y{n}" for n in range(len(starts)))}
                : {join(starts, "element")}
          }} -> ({join(starts, "type")})""")
        return [
            Tensor(f"{name}#{n}", shape, array, start.element)
            for n, (array, start) in enumerate(zip(arrays, starts, strict=True))
        ]

    def subtract_maximum(self, a, size):
        """The differences, and the maximum of each block."""
        peaks = self.reduce(a, size)
        extent = a.array.shape[-1]
        array = np.repeat(peaks.array, extent if size == "all" else size, -1)[..., :extent]
        block = _list([1] * (len(a.shape) - 1) + [size])
        sizes = "sizes(%m)" if None in a.shape else ""
        op = f"qgemm.block_broadcast {peaks.name} {block} {sizes} : {peaks.type} -> $"
        return self.binary("subf", a, self.emit(op, a.shape, array)), peaks

    def rotate_halves(self, a, size):
        heads = self.split(a, size)
        low, high = (self.slice(heads, first, size // 2) for first in (0, size // 2))
        turned = self.join(self.concat(self.negate(high), low))
        return self.binary("addf", a, self.binary("mulf", turned, self.argument(a.shape)))

    def mix(self, a, matrix):
        """Multiplies each block of a matrix's rows by a constant."""
        size = len(matrix)
        blocks = self.split(a, size)
        flat = (self.rows and self.rows * blocks.shape[1], size)
        op = f"tensor.collapse_shape {blocks.name} [[0, 1], [2]] : {blocks.type} into $"
        x = self.emit(op, flat, None)
        w = self.emit(
            f"arith.constant dense<{np.float32(matrix).tolist()}> : $", matrix.shape, None
        )
        y = self.emit(f"qgemm.matmul {x.name}, {w.name} : {x.type}, {w.type} -> $", flat, None)
        op = f"tensor.expand_shape {y.name} [[0, 1], [2]] output_shape {_list(blocks.shape)}"
        array = blocks.array @ np.float32(matrix).T
        return self.join(self.emit(f"{op} : {y.type} into $", blocks.shape, array))

    def butterfly(self, a, distance):
        pairs = self.split(a, 2 * distance)
        low, high = (self.slice(pairs, first, distance) for first in (0, distance))
        return self.join(
            self.concat(self.binary("addf", low, high), self.binary("subf", low, high))
        )

    def finish(self, results, attributes=""):
        """The text, the arguments and the expected results."""
        types = ", ".join(result.type for result in results)
        signature = ", ".join(argument.typed for argument in self.arguments)
        lines = [*self.lines, f"return {', '.join(result.name for result in results)} : {types}"]
        text = f"func.func @f({signature}) -> ({types}) attributes {{{attributes}}} {{\n"
        arrays = [each.array.astype(_DTYPES[each.element]) for each in self.arguments]
        return text + "\n".join(lines) + "\n}", arrays, [result.array for result in results]


def hadamard_matrix(size):
    """Sylvester's, with every third row and every fifth column negated."""
    places = np.arange(size)
    signs = np.array(
        [[(row & column).bit_count() for column in range(size)] for row in range(size)]
    )
    return (-1) ** (signs + (places[:, None] % 3 == 0) + (places % 5 == 0))


def draw_prologue(program, seed):
    """Steps on the rows of a product's operand, some of which are results too."""
    random, p = Random(seed), program
    unit = random.choice([8, 32, 128])
    a, results = p.argument((p.rows, unit * random.randint(1, 20))), []
    for _ in range(random.randint(1, 3)):
        if random.randrange(3) == 0:
            a = p.binary("addf", a, p.argument(a.shape))
        if random.randrange(3) == 0:
            blocks, peaks = p.subtract_maximum(p.split(a, unit), "all")
            a = p.join(blocks)
        else:
            a, peaks = p.subtract_maximum(a, random.choice(["all", "all", unit]))
        results += random.choice([[], [], [a], [peaks]])
    c = p.product(
        random.randint(1, 200), p.emit(f"arith.truncf {a.typed} to $", a.shape, a.array, "bf16")
    )
    return [random.choice([c, p.subtract_maximum(c, 8)[0]]), *results]


def draw_results(program, seed):
    """Ranges of a product's columns, each with its own moves, reductions and layout."""
    random, p = Random(seed), program
    unit = random.choice([16, 32, 64, 128, 256, 48, 80, 96])
    widths = [unit * random.randint(1, 3) for _ in range(random.randint(1, 3))]
    product, results = p.product(sum(widths)), []
    for number, width in enumerate(widths):
        a = p.slice(product, sum(widths[:number]), width)
        for _ in range(random.randint(0, 3)):
            size = random.choice([unit, *(n for n in range(2, unit + 1, 2) if unit % n == 0)])
            kind = random.randrange(9)
            if kind == 0:
                a = p.rotate_halves(a, size)
            elif kind == 1:
                a = p.butterfly(a, size // 2)
            elif kind == 2:
                roll = random.choice([1, size // 2])
                a = p.binary("subf", a, p.index(a, f"n // {size} * {size} + (n + {roll}) % {size}"))
            elif kind == 3:
                a = p.index(a, f"n // {size} * {size} + {size - 1} - n % {size}")
            elif kind == 4:
                a = p.insert(p.negate(p.slice(a, 1, width // 2, 2)), a, 0, 2)
            elif kind == 5:
                a = p.join(p.pad(p.slice(p.split(a, size), 0, size // 2), size // 2, 0))
            elif kind == 6 and size > 2:
                heads, part = p.split(a, size), 2 * random.randint(1, size // 2 - 1)
                turned = p.rotate_halves(p.slice(heads, 0, part), part)
                a = p.join(p.concat(turned, p.slice(heads, part, size - part)))
            elif kind == 7:
                a = p.mix(a, random.choice([hadamard_matrix(16), np.eye(4, k=1) - np.eye(4)]))
            else:
                blocks, peaks = p.subtract_maximum(p.split(a, size), size)
                a = p.join(blocks)
                results += [peaks] * random.randint(0, 1)
        if random.randrange(4) == 0:
            results += p.fold(a, random.choice(sorted(FOLDS.keys() - {"signs"})))
        if random.randrange(6) == 0:
            a = p.subtract_maximum(a, "all")[0]
        layout = random.randrange(8)
        if layout == 0:
            a = p.transpose(p.split(a, unit), random.choice([(1, 0, 2), (0, 2, 1), (2, 1, 0)]))
        elif layout == 1:
            a = p.reduce(a, random.choice([4, unit, "all"]), "add")
        elif layout == 2:
            slots = p.argument((p.rows, 1), "i32")
            slots.array[:, 0] = p.random.permutation(p.m + 3)[: p.m]
            a = p.scatter(a, p.argument((p.m + 3, width)), slots)
        elif layout == 3:
            heads, part = p.split(a, unit), random.choice([1, 8, unit // 2])
            results.append(p.slice(heads, 0, part))
            a = p.slice(heads, part, unit - part)
        elif layout == 4:
            a = p.pad(p.split(a, unit), random.choice([0, 8]), random.choice([3, 16, unit]))
        results.append(a)
    return results
