"""Draws a program, its sizes, a chip and schedules from a seed."""

import re
from dataclasses import MISSING, dataclass, fields, is_dataclass, replace
from random import Random
from typing import Any

import numpy as np

import qgemm
from codegen import test_integer_matmul as integers
from qgemm import Format, epilogue
from qgemm.formats.format import get_format
from qgemm.ops.moe.call import describe_layer
from support import gemm_programs, moe_reference, moving_programs
from support.gemm_programs import ALL, NIBBLES, ONE_KERNEL, Gemm
from support.gemm_reference import SATURATING_GAIN, draw_operand, exact_case
from support.graph_programs import MOST_ROWS, Graph
from support.known_chips import CHIPS
from support.product_programs import GROUPINGS, Operand, Product, Sample, tensor_type
from support.quantization_reference import SPECS
from support.weight_reference import FORMATS

ONE_RANGE = "qgemm.dispatch = array<i64>"
# The simulator takes about a second for so many multiplications.
MOST_PRODUCTS = 1 << 25
# How often each kind of program is drawn.
KINDS = {
    "epilogue": 8,
    "product": 8,
    "grouped": 6,
    "integers": 2,
    "siblings": 2,
    "mixture": 1,
    "graph": 6,
    "moves": 4,
    "prologue": 3,
}
FIELDS = {
    "rows": [8, 16, 24, 32, 64, 72, 128, 192, 256],
    "columns": [16, 32, 48, 64, 96, 104, 128, 176, 192, 256, 512],
    "parts": [1, 2, 4],
    "strips": [1, 2, 4, 8],
    "warps": [1, 2, 3, 4, 6, 8, 12, 16, 32],
    "run": [1, 2, 4, 8, 16, 32],
    "stages": [1, 2, 3, 4, 5, 6, 8, 16],
    "cluster": [1, 2, 4],
    "band": [1, 2, 4, 64],
    "depth": [32, 64, 128, 256, 512, 1024],
    "depth_run": [1, 2, 4, 8, 16, 32],
    "split": [1, 2, 3, 4, 5, 8],
    "teams": [1, 2, 4, 8],
    "blocks": [1, 2, 3],
    "horizon": [1, 2, 3],
    "turns": [1, 2],
    "stream": [2, 3, 8],
    "stores": [1, 2],
}


@dataclass(frozen=True)
class Epilogue:
    """A `Gemm`, which has the most epilogues and results."""

    gemm: Gemm

    def text(self, attributes=""):
        return self.gemm.text().replace(ONE_KERNEL, f"attributes {{{attributes}}}")

    def sample(self, m):
        is_saturated = "swiglu" in (self.gemm.epilogue or "")
        case = exact_case(self.gemm, m, SATURATING_GAIN if is_saturated else 1)
        return Sample(case.arguments, case.results)


@dataclass(frozen=True)
class Integers:
    """Codes of 8 bits less their zero points, summed in i32."""

    a: integers.Operand
    b: integers.Operand
    rows: int | None
    n: int
    k: int
    result: str

    def text(self, attributes=""):
        rows = "?" if self.rows is None else self.rows
        text = integers.program(self.a, self.b, rows, self.n, self.k, result=self.result)
        return text.replace("> {\n", f"> attributes {{{attributes}}} {{\n", 1)

    def sample(self, m):
        arguments, exact = integers.case(self.a, self.b, m, self.n, self.k)
        if self.result == "i8":
            exact = np.clip(np.rint(np.float32(exact) / 1024) + 3, -128, 127)
        dtype = {"i32": np.int32, "f32": np.float32, "i8": np.int8}[self.result]
        return Sample(arguments, [exact.astype(dtype)])


@dataclass(frozen=True)
class Siblings:
    """Several weights that share their activations. The extents in `dynamic` are not known."""

    count: int
    n: int
    k: int
    activations: gemm_programs.Format
    weights: gemm_programs.Format
    dynamic: str

    def text(self, attributes=""):
        arguments, lines = {}, []
        n, k = (None if name in self.dynamic else getattr(self, name) for name in "nk")

        def read(name, rows, form):
            codes = arguments[f"{name}_codes"] = tensor_type((rows, k), form.element)
            if not form.block:
                return f"{name}_codes", codes
            scales = tensor_type(form.scale_shape((rows, k)), form.scale)
            arguments[f"{name}_scales"], real = scales, tensor_type((rows, k), "f32")
            lines.append(
                f"{name} = qgemm.dequantize {name}_codes, {name}_scales "
                f"format({form.attribute()}) : {codes}, {scales} -> {real}"
            )
            return name, real

        x, x_type = read("%x", None, self.activations)
        sums = tensor_type((None, n), "f32")
        for i in range(self.count):
            w, w_type = read(f"%w{i}", n, self.weights)
            lines.append(f"%y{i} = qgemm.matmul {x}, {w} : {x_type}, {w_type} -> {sums}")
        types = ", ".join([sums] * self.count)
        lines.append(f"return {', '.join(f'%y{i}' for i in range(self.count))} : {types}")
        signature = ", ".join(f"{name}: {type}" for name, type in arguments.items())
        header = f"func.func @siblings({signature}) -> ({types}) attributes {{{attributes}}} {{"
        return "\n  ".join([header, *lines]) + "\n}\n"

    def sample(self, m):
        random, results = np.random.default_rng(m), []
        arguments, x = draw_operand(random, (m, self.k), self.activations, 1)
        for _ in range(self.count):
            parts, w = draw_operand(random, (self.n, self.k), self.weights, 1)
            arguments += parts
            results.append(np.float32(x @ w.T + 0.0))
        return Sample(arguments, results)


@dataclass(frozen=True)
class Mixture:
    """A whole layer of `qgemm.moe`, whose activation gives small integers."""

    shape: tuple[int, int, int, int]  # Experts, K, hidden columns and N.
    picks: int
    weights: str
    order: str
    activations: str | None
    interleave: int | None
    scale_layout: str
    sort: bool

    def _describe(self, m):
        experts, k, hidden, n = self.shape
        x = moe_reference.make_rows(m, k)
        picks = moe_reference.route(m, self.picks, experts, is_skewed=m % 2)
        shares = np.random.default_rng(m).choice(np.float32([0.5, 1, 2]), picks.shape)
        gate_up = moe_reference.make_experts(self.weights, (experts, 2 * hidden, k), self.order)
        down = moe_reference.make_experts(self.weights, (experts, n, hidden), self.order)
        layer, arguments = describe_layer(
            *(x, picks, shares, gate_up.stored, down.stored, _step),
            interleave=self.interleave,
            inputs=self.activations,
            scale_layout=self.scale_layout,
            sort=self.sort,
        )
        # Every format of the activations holds these small integers exactly.
        h = moe_reference.compute_hidden(
            np.float64(x),
            picks,
            gate_up.values,
            lambda gate, up: _step(gate, up, np.clip),
            interleave=self.interleave,
        )
        y = moe_reference.compute_output(h, picks, shares, down.values)
        return layer, Sample(arguments, [np.float32(y).astype(x.dtype)])

    def text(self, attributes=""):
        head, rest = self._describe(1)[0].write().split(" {\n", 1)
        return f"{head.split(' attributes ')[0]} attributes {{{attributes}}} {{\n{rest}"

    def sample(self, m):
        return self._describe(m)[1]


@dataclass(frozen=True)
class Moves:
    """Moves and reductions after a product or, if it `prepares` its rows, before it."""

    seed: int
    m: int
    is_dynamic: bool
    prepares: bool

    def _finish(self, attributes=""):
        program = moving_programs.Program(self.m, self.is_dynamic)
        draw = moving_programs.draw_prologue if self.prepares else moving_programs.draw_results
        return program.finish(draw(program, self.seed), attributes)

    def text(self, attributes=""):
        return self._finish(attributes)[0]

    def sample(self, m):
        # NumPy's zeros may have other signs.
        return Sample(self._finish()[1], None)


def _step(gate, up, clamp=epilogue.clamp):
    return clamp(gate * 2.0**20, -1, 2) - clamp(up * 2.0**20, 0, 1)


@dataclass(frozen=True)
class Case:
    """The program is compiled once, and run with each number of rows."""

    program: Any
    rows: tuple[int, ...]
    chip: str
    attributes: str = ONE_RANGE
    sm_count: int | None = None

    def text(self, schedule=""):
        given = f"qgemm.schedule = #qgemm.schedule<{schedule}>" * bool(schedule)
        return self.program.text(", ".join(filter(None, [self.attributes, given])))


def describe(value):
    """Like `repr`, without the fields that have their defaults."""
    if type(value) is tuple:
        return f"({', '.join(map(describe, value))}{',' * (len(value) == 1)})"
    if not is_dataclass(value):
        return repr(value)
    changed = [
        f"{field.name}=" * (field.default is not MISSING) + describe(getattr(value, field.name))
        for field in fields(value)
        if getattr(value, field.name) != field.default
    ]
    return f"{type(value).__name__}({', '.join(changed)})"


def _draw_extent(random, most):
    """Tiny, ragged, next to a tile's edge, or a multiple of a vector, a block or a tile."""
    unit = random.choice([1, 1, 2, 8, 16, 16, 32, 32, 64, 128, 128])
    if unit > 1:
        return unit * random.randint(1, max(most // unit, 1))
    edge = (16 << random.randrange(5)) + random.choice([-1, 1])
    return random.choice([random.randint(1, 9), random.randint(1, most), edge])


def _draw_rows(random):
    few, many = random.randint(1, 33), random.randint(34, 300)
    return random.choice([0, 1, few, few, few, many, many, many, many, 128, 129, 257, 520])


def _draw_gemm_operands(random, is_scaled):
    form = gemm_programs.Format

    def block(widths):
        return random.choice([1, 1, 1, 1, 128, 32, 3, ALL]), random.choice(widths)

    def scaled(kind):
        if kind == "nv":
            return form("f4E2M1FN", block([16, 16, 16, 32, 48]), "f8E4M3FN")
        element = "f4E2M1FN" if kind == "mx4" else random.choice(["f8E4M3FN", "f8E5M2"])
        return form(element, block([32, 32, 32, 64, 96, 128]), "f8E8M0FNU")

    def coded(elements):
        scale = random.choice(["f32", "f32", "f16", "bf16", "f8E4M3FN", "f8E8M0FNU"])
        return form(
            random.choice(elements), block([ALL, ALL, 128, 128, 256, 64, 32, 16, 24]), scale
        )

    if is_scaled:
        kind = random.choice(["nv", "mx4", "mx8"])
        return scaled(kind), scaled(kind if random.random() < 0.9 else "mx4")
    fp8, every = ["f8E4M3FN", "f8E4M3FN", "f8E5M2"], ["f8E4M3FN", "f8E5M2", "i8", "i4", "f4E2M1FN"]
    half = form(random.choice(["f16", "f16", "bf16"]))
    plain = form(random.choice(["f32", "f16", "bf16", *fp8]))
    return random.choice(
        [
            (half, half),
            (half, half),
            (coded(fp8), coded(fp8)),
            (coded(fp8), coded(fp8)),
            (coded(["i8"]), coded(["i8", "i8", "i4"])),
            (half, coded(every)),
            (plain, random.choice([half, plain, coded(every)])),
            (coded(every), random.choice([plain, coded(every)])),
        ]
    )


def _draw_gemm_output(random):
    form = gemm_programs.Format
    if random.random() < 0.5:
        return form(random.choice(["f32", "f32", "f16", "bf16"]))
    order = random.choice([None, None, "transposed", "tiled_128x4"])
    if random.random() < 0.3:
        tensor_scale = random.choice(["given", "given", "computed"])
        return replace(gemm_programs.NVFP4, tensor_scale=tensor_scale, order=order)
    element = random.choice(["f8E4M3FN", "f8E5M2", "i8"])
    block = random.choice([1, 1, 1, 2, 16, 128, 3, ALL]), random.choice([1, 8, 32, 128, 24, ALL])
    if random.random() < 0.2:
        return form(element, block, scales="given")
    return form(element, block, random.choice(["f32", "f32", "bf16"]), order=order)


def _draw_epilogue(random, rows, n, k, is_scaled):
    activations, weights = _draw_gemm_operands(random, is_scaled)
    gate_up = random.choice([None] * 4 + ["halves", "two_weights", "runs_of_1", "runs_of_8"])
    names = ["reglu", "reglu", "invented"] if gate_up else [None, "bias_residual", "relu2"]
    if gate_up and "f8E4M3FN" != (weights.scale if weights.block else weights.element) != "f8E5M2":
        names += ["swiglu", "swiglu_clamp_before", "swiglu_clamp_after"]
    # MLIR refuses a slice of a tensor that is known to be empty.
    rows = (rows or None) if gate_up else rows
    n = -(-n // 8) * 8 if gate_up == "runs_of_8" else n
    outputs = tuple(_draw_gemm_output(random) for _ in range(random.choice([1, 1, 1, 2])))
    gemm = Gemm(n, k, activations, weights, gate_up, random.choice(names), outputs, static_m=rows)
    return Epilogue(gemm)


def _draw_format(random, is_weight, block_rows):
    if is_weight and random.random() < 0.5:
        return random.choice(list(FORMATS.values()))
    code = random.choice(
        ["int8", "int8", "uint8", "int4", "uint4", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"]
        + ["int2", "uint2", "int5", "uint6"] * is_weight
    )
    block = random.choice(block_rows), random.choice([None, None, 16, 32, 64, 128, 256, 8, 48])
    scale = random.choice(["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e8m0fnu"])
    format = Format(code, block, scale, has_global_scale=random.random() < 0.2)
    if "float" in code:
        return format
    options = [{}, {}, {"has_zero_points": True}, {"zero": random.randint(0, 1)}]
    options += [{"zero": "float16"}, {"offset": "bfloat16"}] * is_weight
    return replace(format, **random.choice(options))


def _draw_storage(random, format, has_static_rows, is_matrix):
    """Only a matrix may be transposed, or have its scales in another layout."""
    is_transposed = is_matrix and random.random() < 0.15
    if isinstance(format, str):
        return Operand(format, is_transposed=is_transposed)
    order = random.choice(["plain", "plain", "plain", "pairs_v1", "pairs_v1", "executorch"])
    is_wide = format.codes_per_item > 1 and random.random() < 0.15
    layouts = ["row"] * 3
    if is_matrix and not format.is_two_level:
        layouts += ["transposed"] + ["128x4"] * (has_static_rows or format.block[0] == 1)
    if not is_matrix and format.block[0] != 1:
        order = "plain"
    return Operand(
        format, order, random.choice(layouts), is_wide, is_transposed and has_static_rows
    )


def _draw_exponent(random, operand):
    """Takes scales to either end of a narrow type's range, or past those of f16."""
    format = operand.format
    if isinstance(format, str) or format.is_two_level or format.offset or operand.real != "float32":
        return operand
    ends = {"float16": [-18, 19], "float8_e4m3fn": [-3, 12]}.get(format.scale, [-20, 20])
    return replace(operand, exponent=random.choice([0, 0, 0, *ends]))


def _draw_product(random, rows, n, k, is_scaled, grouping):
    half = random.choice(["float16", "float16", "bfloat16"])
    x_rows = [1] if grouping else [1, 1, 1, 1, 128, 5, None]
    w_rows = [1, 1, 1, 1, 128, 32, 5] + [None] * (not grouping)
    x, w = _draw_format(random, False, x_rows), _draw_format(random, True, w_rows)
    requantized = None
    if is_scaled:
        names = random.choice([["nvfp4"], ["mxfp4"], ["mxfp8", "mxfp8_e5m2"]])
        name = random.choice(names)
        x, w = get_format(name), get_format(random.choice(names))
        if name != "nvfp4" and random.random() < 0.25:
            x, requantized = half, name
    else:
        fp8 = get_format(random.choice(["fp8_1x128", "fp8_row"])), FORMATS["fp8_128x128"]
        int8 = get_format("int8_row"), get_format(random.choice(["int8_row", "int8_1x128"]))
        x, w = random.choice(
            [(half, w)] * 4 + [(x, w)] * 3 + [(half, half), ("float32", w), fp8, int8]
        )
    x = _draw_storage(random, x, rows is not None, not grouping)
    w = _draw_storage(random, w, True, not grouping)
    if grouping or random.random() < 0.8:
        x = replace(x, order="plain")
    if is_scaled and random.random() < 0.8:
        w = replace(w, order="plain", is_wide=False, is_transposed=False)
    if x.format == half and not grouping and not requantized and random.random() < 0.15:
        w = replace(w, real=half)
    if isinstance(x.format, str) and not requantized and random.random() < 0.3:
        x = replace(x, largest=1 << 18 if x.format == "float32" else 1 << 11)
    x, w = _draw_exponent(random, x), _draw_exponent(random, w)
    outputs = [name for name, spec in SPECS.items() if not grouping or spec.block[0] == 1]
    output = random.choice(["float32", "float32", half, random.choice(outputs)])
    is_gated = random.random() < 0.3
    return Product(
        n,
        k,
        x,
        w,
        rows,
        requantized,
        grouping,
        experts=random.choice([1, 2, 3, 4, 7, 40 if n * k < 1 << 15 else 5]) if grouping else 1,
        is_gated=is_gated,
        interleave=random.choice([None, 1, 8 if n % 8 == 0 else 1]) if grouping else None,
        # A negative scale may turn a sum of +0 into -0.
        has_bias=random.random() < 0.4 or getattr(w.format, "is_two_level", False),
        output=output,
        output_layout="row" if grouping else random.choice(["row", "transposed", "128x4"]),
    )


def _draw_integers(random, rows, n, k):
    a, b = (
        integers.Operand(
            random.choice([np.int8, np.uint8]),
            random.choice([None, "tensor", "row"]),
            random.random() < 0.25,
        )
        for _ in range(2)
    )
    return Integers(a, b, rows, n, k, random.choice(["i32", "f32", "i8"]))


def _draw_siblings(random, n, k):
    forms = _draw_gemm_operands(random, random.random() < 0.2)
    forms = (replace(f, element="f8E4M3FN") if f.element in NIBBLES else f for f in forms)
    dynamic = random.choice(["", "", "n", "n", "k", "nk"])
    return Siblings(random.randint(1, 5), min(n, 200), k, *forms, dynamic)


def _draw_mixture(random):
    weights = random.choice(["bfloat16", "mxfp4", "mxfp4", "fp8_128x128", *FORMATS])
    unit = 128 if weights == "fp8_128x128" else random.choice([8, 32, 64])
    experts, extents = random.randint(1, 6), (unit * random.randint(1, 256 // unit) for _ in "khn")
    activations = random.choice([None, None, "mxfp8", "mxfp4", "fp8_1x128_e8m0"])
    layout = random.choice(["row", "row", "128x4" if activations else "row"])
    return Mixture(
        (experts, *extents),
        random.randint(1, min(experts, 3)),
        weights,
        random.choice(["plain", "pairs_v1"]),
        activations,
        random.choice([None, 1, 8]),
        layout,
        layout != "row" or random.random() < 0.7,
    )


def draw_case(seed, scale=1):
    """`scale` multiplies M and N."""
    random = Random(seed)
    (kind,) = random.choices(list(KINDS), list(KINDS.values()))
    grouping = random.choice(GROUPINGS) if kind == "grouped" else None
    is_scaled = kind != "integers" and random.random() < 0.25
    chip = random.choice(CHIPS + CHIPS[-2:] * (8 if is_scaled else 1))
    is_static = random.random() < 0.4 or grouping == "masked"
    rows = tuple(_draw_rows(random) for _ in range(1 if is_static else 2))
    if kind == "integers":
        rows = tuple(max(m, 1) for m in rows)
    if grouping in ("masked", "indices"):
        rows = tuple(m if m < 34 else m // (2 if grouping == "masked" else 16) for m in rows)
    n = _draw_extent(random, random.choice([80, 300, 300, 600]))
    most = MOST_PRODUCTS // (max(*rows, 32) * max(n, 32))
    k = _draw_extent(random, min(random.choice([160, 600, 1300, 2600]), most))
    if rows == (0,) and grouping:
        rows = (1,)
    rows, n = tuple(m * scale for m in rows), n * scale
    static = rows[0] if is_static else None
    if kind == "epilogue":
        program = _draw_epilogue(random, static, n, k, is_scaled)
    elif kind == "siblings":
        program = _draw_siblings(random, n, k)
    elif kind == "graph":
        rows = tuple(m % MOST_ROWS + 1 for m in rows)
        program = Graph(seed, rows[0] if is_static else None)
    elif kind in ("moves", "prologue"):
        rows = (rows[0] % 16 + 1 if kind == "prologue" else max(rows[0], 1),)
        program = Moves(seed, rows[0], not is_static and kind == "moves", kind == "prologue")
    elif kind == "mixture":
        program, rows = _draw_mixture(random), tuple(m % 70 for m in rows)
    elif kind == "integers":
        program = _draw_integers(random, static, n, k)
    else:
        program = _draw_product(random, static, n, k, is_scaled, grouping)
    ranges = [ONE_RANGE] * 6 + ["", f"qgemm.dispatch = array<i64: {random.randint(1, 40)}>"]
    extra = random.choice([""] * 10 + ["qgemm.batch_invariant", "qgemm.portable"])
    attributes = [random.choice(ranges), extra]
    sm_count = random.choice([None, None, 2, 7])
    if kind == "mixture" or (grouping and random.random() < 0.5):
        attributes.append("qgemm.skip_unused_rows")
    return Case(program, rows, chip, ", ".join(filter(None, attributes)), sm_count)


def _parse(schedule):
    return dict(re.findall(r"(\w+) = (\w+)", schedule))


def _spell(given):
    return ", ".join(f"{name} = {value}" for name, value in given.items())


def draw_schedules(case, seed, atom=None):
    """Yields schedules to try in turn, each with whether it must compile, as the last must.

    With `atom` they all have it, and there may be none.
    """
    random = Random(f"schedule {seed}")
    source = random.choice(["none", "none", "listed", "listed", "changed", "changed", "random"])
    if source == "none" and not atom:
        yield "", True
        return
    plain = replace(case, attributes=ONE_RANGE)
    searches = []
    # Nothing may use a graph's matmul.
    default = qgemm.compile(plain.text(), case.chip, "eval")
    if default.schedules:
        searches = qgemm.tune(
            plain.text(), chip=case.chip, list_only=True, limit=400, progress=None
        )
    by_atom = {}
    for candidate in searches[0]["candidates"] if searches else []:
        given = _parse(candidate["schedule"])
        by_atom.setdefault(given["atom"], []).append(given)
    # The default's atom comes first.
    atoms = list(by_atom)[:1] * 2 + list(by_atom)
    atoms = [each for each in atoms if atom in (None, each)]
    for _ in range(12 if atoms else 0):
        given = dict(random.choice(by_atom[random.choice(atoms)]))
        if source == "listed":
            # The list is for one launch. Slices of a product, or pieces of an f32, may take two.
            is_apart = re.search("four accumulators|needs another launch", str(default.remarks))
            is_whole = len(searches) == 1 and not is_apart
            yield _spell(given), case == plain and is_whole
            continue
        names = list(given if random.random() < 0.9 else FIELDS)[1:]
        if source == "random":
            given = random.choice(
                [{"atom": given["atom"]}] * 6 + [{}, {"atom": "fma"}] * (not atom)
            )
        for name in random.sample(names, random.randint(1, 3)):
            given[name] = random.choice(FIELDS[name])
        if given.get("atom", "").startswith("wgmma"):
            optional = {"horizon": 0.3, "turns": 0.3, "stream": 0.15, "stores": 0.15}
            given |= {name: 2 for name, share in optional.items() if random.random() < share}
        yield _spell(given), False
    if not atom:
        yield "", True
