"""Programs in MLIR's standard dialects, and their inputs, for the tests of recognition."""

import re

import ml_dtypes
import numpy as np

from support.element_types import DTYPES

CASTS = {"extf", "extsi", "extui", "fptosi", "fptoui", "sitofp", "truncf", "trunci", "uitofp"}
MATH = {"ceil", "floor", "round", "roundeven"}


def tensor(shape, element):
    return "tensor<" + "".join(f"{extent}x" for extent in shape) + element + ">"


class Function:
    """Collects lines, and remembers the shape and element type of each value."""

    def __init__(self):
        self.arguments, self.lines, self.types = [], [], {}

    def type(self, value):
        return tensor(*self.types[value])

    def argument(self, shape, element):
        value = f"%arg{len(self.arguments)}"
        self.types[value] = (tuple(shape), element)
        self.arguments.append(f"{value}: {self.type(value)}")
        return value

    def op(self, text, shape, element):
        """Adds `text`, in which $ stands for the result's type."""
        value = f"%v{len(self.lines)}"
        self.types[value] = (tuple(shape), element)
        self.lines.append(f"{value} = {text.replace('$', self.type(value))}")
        return value

    def sizes(self, shape):
        """Every dynamic extent is the first one of the first argument."""
        return ", ".join("%m" for extent in shape if extent == "?")

    def empty(self, shape, element):
        return self.op(f"tensor.empty({self.sizes(shape)}) : $", shape, element)

    def operands(self, *values):
        return ", ".join(values) + " : " + ", ".join(map(self.type, values))

    def structured(self, name, inputs, init, suffix="-> $"):
        text = f"linalg.{name} ins({self.operands(*inputs)}) outs({self.operands(init)}) {suffix}"
        return self.op(text, *self.types[init])

    def zeros(self, shape, element):
        zero = f"%zero{len(self.lines)}"
        self.lines.append(
            f"{zero} = arith.constant {'0' if element[0] == 'i' else '0.0'} : {element}"
        )
        init = self.empty(shape, element)
        return self.op(f"linalg.fill ins({zero} : {element}) outs({init} : $) -> $", shape, element)

    def transpose(self, value, order=(1, 0)):
        shape, element = self.types[value]
        init = self.empty([shape[dim] for dim in order], element)
        return self.structured("transpose", [value], init, f"permutation = {list(order)}")

    def broadcast(self, value, shape, added):
        init = self.empty(shape, self.types[value][1])
        return self.structured("broadcast", [value], init, f"dimensions = {added}")

    def collapse(self, value, groups, shape):
        text = f"tensor.collapse_shape {value} {groups} : {self.type(value)} into $"
        return self.op(text, shape, self.types[value][1])

    def cast(self, name, value, element):
        return self.op(f"{name} {value} : {self.type(value)} to $", self.types[value][0], element)

    def chain(self, steps, shape, **inputs):
        """A linalg.generic on the first of `inputs`, which are name=(value, index) for the loops
        i, j and k. `steps` is like "extsi i32 | subi z:extsi | sitofp f32 | mulf s"."""
        elements = {f"%{name}": self.types[value][1] for name, (value, _) in inputs.items()}
        value = next(iter(elements))
        element, body = elements[value], []

        def emit(text):
            body.append(f"%t{len(body)} = {text}")
            return f"%t{len(body) - 1}"

        def operand(word):
            name, _, cast = word.partition(":")
            if word.startswith("1/"):
                return emit(f"arith.divf {operand('1')}, {operand(word[2:])} : {element}")
            if cast:
                return emit(f"arith.{cast} %{name} : {elements[f'%{name}']} to {element}")
            if f"%{name}" in elements:
                return f"%{name}"
            return emit(f"arith.constant {word if element[0] == 'i' else float(word)} : {element}")

        for name, *words in map(str.split, steps.split("|")):
            flags = " ".join(words[1:])
            if name in CASTS:
                value = emit(f"arith.{name} {value} {flags} : {element} to {words[0]}")
                element = words[0]
            elif name == "scaling_extf":
                types = f"{element}, {elements['%s']} to {words[0]}"
                value, element = emit(f"arith.scaling_extf {value}, %s : {types}"), words[0]
            elif name in MATH:
                value = emit(f"math.{name} {value} : {element}")
            elif name == "clampf":
                low, high = map(operand, words)
                value = emit(f"math.clampf {value} to [{low}, {high}] : {element}")
            elif name in ("replace_if", "keep_if"):
                limit = operand(words[1])
                test = emit(f"arith.cmpf {words[0]}, {value}, {limit} : {element}")
                pair = f"{limit}, {value}" if name == "replace_if" else f"{value}, {limit}"
                value = emit(f"arith.select {test}, {pair} : {element}")
            else:
                value = emit(f"arith.{name} {value}, {operand(words[0])} {flags} : {element}")

        loops = ", ".join("ijk"[: len(shape)])
        indices = [index for _, index in inputs.values()] + [loops]
        maps = ", ".join(f"affine_map<({loops}) -> ({index})>" for index in indices)
        iterators = ", ".join(['"parallel"'] * len(shape))
        block = ", ".join(f"{name}: {type}" for name, type in {**elements, "%o": element}.items())
        return self.structured(
            f"generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}",
            [value for value, _ in inputs.values()],
            self.empty(shape, element),
            "\n".join(
                [f"{{\n^bb0({block}):", *body, f"linalg.yield {value} : {element}", "} -> $"]
            ),
        )

    def dequantize(self, codes, scales, format, element="f32"):
        types = f"{self.type(codes)}, {self.type(scales)} -> $"
        text = f"qgemm.dequantize {codes}, {scales} format(#qgemm.format<{format}>) : {types}"
        return self.op(text, self.types[codes][0], element)

    def matmul(self, lhs, rhs, element="f32"):
        shape = (self.types[lhs][0][0], self.types[rhs][0][0])
        return self.op(f"qgemm.matmul {self.operands(lhs, rhs)} -> $", shape, element)

    def text(self, *results):
        prologue = []
        if "%m" in "".join(self.lines):
            dim = self.types["%arg0"][0].index("?")
            prologue = [
                f"%dim = arith.constant {dim} : index",
                f"%m = tensor.dim %arg0, %dim : {self.type('%arg0')}",
            ]
        types = ", ".join(map(self.type, results))
        head = f"func.func @f({', '.join(self.arguments)}) -> ({types}) {{"
        return "\n".join([head, *prologue, *self.lines, f"return {self.operands(*results)}", "}\n"])


def signature(text, rows):
    """The shape and NumPy type of each argument."""
    found = re.findall(r"%arg\d+: tensor<((?:[?\d]+x)*)(\w+)>", text.split(" -> ")[0])
    return [
        ([rows if extent == "?" else int(extent) for extent in extents.split("x")[:-1]], DTYPES[e])
        for extents, e in found
    ]


def exact_arguments(text, rows=5):
    """Integers and powers of two, small enough that no sum rounds."""
    random = np.random.default_rng(0)
    return [
        random.integers(-100, 100, shape).astype(dtype)
        if np.dtype(dtype).kind == "i"
        else np.asarray(
            2.0 ** random.integers(-1, 2, shape)
            * (1 if dtype is ml_dtypes.float8_e8m0fnu else random.choice([-1, 1], shape))
        ).astype(dtype)
        for shape, dtype in signature(text, rows)
    ]


def hard_arguments(text, rows=12, with_nan=True):
    """Any bits for integers. For floats: ties, values near every limit, and special ones."""
    random = np.random.default_rng(1)
    special = [0.0, -0.0, np.inf, -np.inf, 1e-42, 3e38, 1e6, -1e6, *[np.nan] * with_nan]
    arguments = []
    for number, (shape, dtype) in enumerate(signature(text, rows)):
        if np.dtype(dtype).kind == "i" or np.dtype(dtype).itemsize == 1:
            bits = random.integers(0, 256, [*shape, np.dtype(dtype).itemsize], np.uint8)
            arguments.append(bits.view(dtype).reshape(shape))
            continue
        if number == 0:
            values = random.integers(-1200, 1200, shape) / random.choice([2, 4, 64, 7.3], shape)
        else:
            values = random.choice([0.5, 1, 2, 0.1, 0.37, -1.3, 0.004], shape)
        if number == 0 or with_nan:
            values = np.where(random.random(shape) < 0.1, random.choice(special, shape), values)
        with np.errstate(over="ignore"):
            arguments.append(np.asarray(values).astype(dtype))
    return arguments
