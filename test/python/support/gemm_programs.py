"""Describes a product with an epilogue, and writes it as MLIR text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

ALL = 0
NIBBLES = ("i4", "f4E2M1FN")
ONE_KERNEL = "attributes {qgemm.dispatch = array<i64>}"
Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Format:
    """Plain floats, or with `block` codes and scales."""

    element: str
    block: tuple[int, int] | None = None
    scale: str = "f32"
    # Outputs only. A scale or tensor scale that is "given" is an argument.
    scales: str = "computed"
    tensor_scale: str | None = None
    # That of the scales. An operand's can only be "tiled_128x4".
    order: str | None = None
    # Whether an operand's FP6 has four codes in three bytes, and not one in each.
    is_dense: bool = False

    def attribute(self) -> str:
        assert self.block
        block = ", ".join(str(extent or "all") for extent in self.block)
        tensor_scale = ", global = f32" if self.tensor_scale else ""
        return (
            f"#qgemm.format<{self.element}, block = [{block}], scale = {self.scale}{tensor_scale}>"
        )

    def scale_shape(self, shape: Shape) -> Shape:
        assert self.block
        if self.block == (ALL, ALL):
            return ()
        return tuple(
            1 if size == ALL else extent and -(-extent // size)
            for extent, size in zip(shape, self.block, strict=True)
        )


F32, F16, BF16 = Format("f32"), Format("f16"), Format("bf16")
FP8_1X128 = Format("f8E4M3FN", (1, 128))
FP8_128X128 = Format("f8E4M3FN", (128, 128))
FP8_ROW = Format("f8E4M3FN", (1, ALL))
FP8_TENSOR = Format("f8E4M3FN", (ALL, ALL))
INT8 = Format("i8", (ALL, ALL), scales="given")
NVFP4 = Format("f4E2M1FN", (1, 16), "f8E4M3FN", tensor_scale="given")
NVFP4_128X4 = replace(NVFP4, order="tiled_128x4")

# Each body computes %y from the sum %t and, if it is gated, the sum %u. The side inputs %bias
# and %residual become arguments. APPROXIMATE stands for the fast-math flags.
_SILU = """
    %negated = arith.negf %gate : f32
    %exp = math.exp %negated APPROXIMATE : f32
    %sum = arith.addf %one, %exp : f32
    %silu = arith.divf %gate, %sum APPROXIMATE : f32"""
_CLAMP_UP = """
    %capped = arith.minimumf %u, %ten : f32
    %clamped = arith.maximumf %capped, %minus_ten : f32"""
EPILOGUES = {
    "bias_residual": """
    %biased = arith.addf %t, %bias : f32
    %wide = arith.extf %residual : bf16 to f32
    %y = arith.addf %biased, %wide : f32""",
    "relu2": """
    %relu = arith.maximumf %t, %zero : f32
    %y = arith.mulf %relu, %relu : f32""",
    # Not symmetric in gate and up, and exact.
    "reglu": """
    %relu = arith.maximumf %t, %zero : f32
    %y = arith.mulf %relu, %u : f32""",
    "swiglu": _SILU.replace("%gate", "%t")
    + """
    %y = arith.mulf %silu, %u : f32""",
    "swiglu_clamp_before": """
    %gate = arith.minimumf %t, %ten : f32"""
    + _SILU
    + _CLAMP_UP
    + """
    %y = arith.mulf %silu, %clamped : f32""",
    "swiglu_clamp_after": _SILU.replace("%gate", "%t")
    + _CLAMP_UP
    + """
    %limited = arith.minimumf %silu, %ten : f32
    %y = arith.mulf %limited, %clamped : f32""",
    "geglu": """
    %root_half = arith.constant 0.70710678 : f32
    %scaled = arith.mulf %t, %root_half : f32
    %erf = math.erf %scaled : f32
    %shifted = arith.addf %erf, %one : f32
    %halved = arith.mulf %t, %half : f32
    %gelu = arith.mulf %halved, %shifted : f32
    %y = arith.mulf %gelu, %u : f32""",
    # No model has this one. It depends on the position, and every step of it is exact.
    "invented": """
    %row = linalg.index 0 : index
    %column = linalg.index 1 : index
    %diagonal = arith.subi %row, %column : index
    %integer = arith.index_cast %diagonal : index to i32
    %distance = arith.sitofp %integer : i32 to f32
    %magnitude = math.absf %t : f32
    %root = math.sqrt %magnitude : f32
    %signed = math.copysign %root, %u : f32
    %floor = math.floor %u : f32
    %stepped = arith.addf %floor, %distance : f32
    %is_less = arith.cmpf olt, %t, %u : f32
    %y = arith.select %is_less, %signed, %stepped : f32""",
}
_CONSTANTS = {"zero": 0.0, "half": 0.5, "one": 1.0, "ten": 10.0, "minus_ten": -10.0}
_FLAGS = "fastmath<arcp, afn>"


@dataclass(frozen=True)
class Gemm:
    """M x k activations times weights, to results of `n` columns. M is dynamic unless given.

    With `gate_up` there are 2n weight rows: "halves", "two_weights", "runs_of_1" or "runs_of_8".
    The arguments are the operands, the epilogue's side inputs, then the outputs' given scales.
    """

    n: int
    k: int
    activations: Format = FP8_1X128
    weights: Format = FP8_128X128
    gate_up: str | None = None
    epilogue: str | None = None
    outputs: tuple[Format, ...] = (F32,)
    approximate_epilogue: bool = False
    approximate_quantize: bool = False
    static_m: int | None = None
    # Without it one kernel serves every M, which compiles in a quarter of the time.
    dispatches: bool = False

    def weight_rows(self) -> list[int]:
        if self.gate_up == "two_weights":
            return [self.n, self.n]
        return [2 * self.n if self.gate_up else self.n]

    def text(self) -> str:
        return _Writer(self).write()


def list_launches(plan: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of the first function, without what it may fall back to."""
    return [each for each in plan["functions"][0]["launches"] if each.get("path") != "portable"]


def count_launches(plan: dict[str, Any]) -> set[int]:
    """How many kernels a call of the first function runs, over all numbers of rows."""
    ranges = [launch.get("when", {"least": 0}) for launch in list_launches(plan)]
    edges = {0, *(r["least"] for r in ranges), *(r["most"] + 1 for r in ranges if "most" in r)}
    return {sum(r["least"] <= m <= r.get("most", m) for r in ranges) for m in edges}


@dataclass(frozen=True)
class _Value:
    name: str
    shape: Shape
    element: str

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> str:
        extents = "".join(f"{'?' if extent is None else extent}x" for extent in self.shape)
        return f"tensor<{extents}{self.element}>"


def _names(values: Sequence[_Value]) -> str:
    return ", ".join(value.name for value in values)


def _types(values: Sequence[_Value]) -> str:
    return ", ".join(value.type for value in values)


def _pad_to_tiles(shape: Shape) -> Shape:
    rows, columns = shape
    return rows and -(-rows // 128) * 128, columns and -(-columns // 4) * 4


class _Writer:
    def __init__(self, gemm: Gemm) -> None:
        self.gemm = gemm
        self.shape: Shape = (gemm.static_m, gemm.n)
        self.m = "%m" if gemm.static_m is None else str(gemm.static_m)
        self.arguments: list[_Value] = []
        self.lines: list[str] = []

    def argument(self, shape: Shape, element: str) -> _Value:
        self.arguments.append(_Value(f"%arg{len(self.arguments)}", shape, element))
        return self.arguments[-1]

    def op(self, text: str, shape: Shape, element: str = "f32") -> _Value:
        """Adds an op whose text ends just before its result type."""
        result = _Value(f"%v{len(self.lines)}", shape, element)
        self.lines.append(f"{result} = {text} {result.type}")
        return result

    def operand(self, rows: int | None, form: Format) -> _Value:
        if form.element in NIBBLES or form.is_dense:
            bits = 6 if form.is_dense else 4
            packed = self.argument((rows, -(-self.gemm.k * bits // 8)), "i8")
            text = f"qgemm.unpack {packed} : {packed.type} ->"
            codes = self.op(text, (rows, self.gemm.k), form.element)
        else:
            codes = self.argument((rows, self.gemm.k), form.element)
        if not form.block:
            return codes
        both = [codes, self.scales(form.scale_shape(codes.shape), form)]
        text = f"qgemm.dequantize {_names(both)} format({form.attribute()}) : {_types(both)} ->"
        return self.op(text, codes.shape)

    def scales(self, shape: Shape, form: Format) -> _Value:
        if not form.order:
            return self.argument(shape, form.scale)
        stored = self.argument(_pad_to_tiles(shape), form.scale)
        sizes = "sizes(%m)" if shape[0] is None else ""
        text = f"qgemm.unpack {stored} order(#qgemm.order<{form.order}>) {sizes} : {stored.type} ->"
        return self.op(text, shape, form.scale)

    def product(self, a: _Value, rows: int) -> _Value:
        w = self.operand(rows, self.gemm.weights)
        return self.op(f"qgemm.matmul {a}, {w} : {a.type}, {w.type} ->", (a.shape[0], rows))

    def columns(self, c: _Value, first: int, step: int) -> _Value:
        place = f"[0, {first}] [{self.m}, {self.gemm.n}] [1, {step}]"
        return self.op(f"tensor.extract_slice {c}{place} : {c.type} to", self.shape)

    def runs(self, c: _Value, length: int) -> list[_Value]:
        rows, count, groups = c.shape[0], self.gemm.n // length, "[[0], [1, 2]]"
        sizes = f"output_shape [{self.m}, {count}, {2 * length}]"
        text = f"tensor.expand_shape {c} {groups} {sizes} : {c.type} into"
        pairs = self.op(text, (rows, count, 2 * length))
        halves = []
        for first in (0, length):
            place = f"[0, 0, {first}] [{self.m}, {count}, {length}] [1, 1, 1]"
            text = f"tensor.extract_slice {pairs}{place} : {pairs.type} to"
            runs = self.op(text, (rows, count, length))
            text = f"tensor.collapse_shape {runs} {groups} : {runs.type} into"
            halves.append(self.op(text, self.shape))
        return halves

    def split(self, products: list[_Value]) -> list[_Value]:
        c = products[0]
        match self.gemm.gate_up:
            case "halves":
                return [self.columns(c, 0, 1), self.columns(c, self.gemm.n, 1)]
            case "runs_of_1":
                return [self.columns(c, 0, 2), self.columns(c, 1, 2)]
            case "runs_of_8":
                return self.runs(c, 8)
        return products

    def epilogue(self, sums: list[_Value], body: str) -> _Value:
        inputs = dict(zip(["%t", "%u"], sums, strict=False))
        if "%bias" in body:
            inputs["%bias"] = self.argument(self.shape[1:], "f32")
        if "%residual" in body:
            inputs["%residual"] = self.argument(self.shape, "bf16")
        values = list(inputs.values())
        empty = self.op(f"tensor.empty({'%m' if self.m == '%m' else ''}) :", self.shape)
        maps = ", ".join(
            f"affine_map<(m, n) -> ({'m, n' if len(value.shape) == 2 else 'n'})>"
            for value in [*values, empty]
        )
        scalars = ", ".join(f"{name}: {value.element}" for name, value in inputs.items())
        constants = "".join(
            f"\n    %{name} = arith.constant {value} : f32" for name, value in _CONSTANTS.items()
        )
        body = body.replace("APPROXIMATE", _FLAGS if self.gemm.approximate_epilogue else "")
        text = f"""linalg.generic {{
      indexing_maps = [{maps}], iterator_types = ["parallel", "parallel"]}}
      ins({_names(values)} : {_types(values)}) outs({empty} : {empty.type}) {{
  ^bb0({scalars}, %unused: f32):{constants}{body}
    linalg.yield %y : f32
  }} ->"""
        return self.op(text, self.shape)

    def quantize(self, y: _Value, form: Format) -> list[_Value]:
        name = f"%v{len(self.lines)}"
        results = [_Value(f"{name}_codes", y.shape, form.element)]
        text = f"qgemm.quantize {y}"
        if form.scales == "given":
            scales = self.argument(form.scale_shape(y.shape), form.scale)
            text += f" scales({scales} : {scales.type})"
        else:
            shape = form.scale_shape(y.shape) or (1, 1)
            results.append(_Value(f"{name}_scales", shape, form.scale))
        if form.tensor_scale == "given":
            text += f" global({self.argument((), 'f32')})"
        elif form.tensor_scale:
            results.append(_Value(f"{name}_global", (), "f32"))
        flags = _FLAGS if self.gemm.approximate_quantize else ""
        self.lines.append(
            f"{_names(results)} = {text} format({form.attribute()}) {flags} : {y.type}"
        )
        return results

    def output(self, y: _Value, form: Format) -> list[_Value]:
        if form == F32:
            return [y]
        if not form.block:
            return [self.op(f"arith.truncf {y} : {y.type} to", y.shape, form.element)]
        results = self.quantize(y, form)
        if form.element == "f4E2M1FN":
            codes, shape = results[0], (y.shape[0], -(-self.gemm.n // 2))
            results[0] = self.op(f"qgemm.pack {codes} : {codes.type} ->", shape, "i8")
        if form.order:
            scales = results[1]
            is_transposed = form.order == "transposed"
            stored = scales.shape[::-1] if is_transposed else _pad_to_tiles(scales.shape)
            text = f"qgemm.pack {scales} order(#qgemm.order<{form.order}>) : {scales.type} ->"
            results[1] = self.op(text, stored, form.scale)
        return results

    def write(self) -> str:
        gemm = self.gemm
        a = self.operand(gemm.static_m, gemm.activations)
        # The order of the activations' scales needs it.
        place = 0 if gemm.activations.order else len(self.lines)
        self.lines[place:place] = [
            "%c0 = arith.constant 0 : index",
            f"%m = tensor.dim %arg0, %c0 : {self.arguments[0].type}",
        ]
        sums = self.split([self.product(a, rows) for rows in gemm.weight_rows()])
        y = self.epilogue(sums, EPILOGUES[gemm.epilogue]) if gemm.epilogue else sums[0]
        results = [result for form in gemm.outputs for result in self.output(y, form)]
        arguments = ", ".join(f"{value}: {value.type}" for value in self.arguments)
        attributes = "" if gemm.dispatches else f" {ONE_KERNEL}"
        return "\n  ".join(
            [
                f"func.func @gemm({arguments}) -> ({_types(results)}){attributes} {{",
                *self.lines,
                f"return {_names(results)} : {_types(results)}\n}}\n",
            ]
        )
