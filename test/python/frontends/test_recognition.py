"""Raised programs compute what their source says, with the kernels of hand-written ones.

The evaluator runs a source as it is written, so it is the reference for what is raised from it.
"""

import random
import re

import numpy as np
import pytest

import qgemm
from frontends.standard_programs import Function, exact_arguments, hard_arguments
from support.quantization_reference import assert_same_bits

FP8 = "f8E4M3FN"


@pytest.fixture(scope="module")
def recognize(tool):
    def run(text):
        process = tool("qgemm-opt", "--qgemm-recognize", "--mlir-print-local-scope", input=text)
        return process.stdout, re.findall(r"remark: (.*)", process.stderr)

    return run


def recognize_each(tool, sources):
    separator, options = "// -----\n", ["--qgemm-recognize", "--split-input-file"]
    return tool("qgemm-opt", *options, input=separator.join(sources)).stdout.split(separator)


def as_one_kernel(text):
    return text.replace(") {", ") attributes {qgemm.dispatch = array<i64>} {", 1)


def run(text, arguments, backend="eval"):
    results = qgemm.compile(text, backend=backend)(*arguments)
    return results if isinstance(results, tuple) else (results,)


def assert_same_results(raised, source, arguments, backend="eval"):
    for found, expected in zip(
        run(raised, arguments, backend), run(source, arguments), strict=True
    ):
        assert_same_bits(found, expected, source)


def elementwise(steps, x, s="f32", z="i8", index="i, j floordiv 16"):
    """`steps` on a matrix x, with a scale s and a zero point z for each block, and a global g."""
    f = Function()
    extents = {"i, j floordiv 16": ("?", 3), "i": ("?",), "j": (40,), "": (), "i, j": ("?", 40)}
    inputs = {"x": (f.argument(("?", 40), x), "i, j")}
    inputs |= {"s": (f.argument(extents[index], s), index)}
    inputs |= {"z": (f.argument(extents[index], z), index), "g": (f.argument((), "f32"), "")}
    return f.text(f.chain(steps, ("?", 40), **inputs))


DECODINGS = [
    ("sitofp f32 | mulf s", {"x": "i8"}, "<i8, block = [1, 16], scale = f32>"),
    ("uitofp f32 | mulf s:extf", {"x": "i8", "s": "f16", "index": "i"}, "[1, all], scale = f16>"),
    ("sitofp f32 | mulf s", {"x": "i16", "index": "j"}, "<i16, block = [all, 1], scale = f32>"),
    ("extf f32 | mulf s | truncf bf16", {"x": FP8, "index": ""}, "[all, all], scale = f32>"),
    ("extf f32 | mulf s:extf | mulf g", {"x": FP8, "s": FP8}, "f8E4M3FN, global = f32>"),
    ("extf f16 | mulf s", {"x": "f8E5M2", "s": "f16"}, "<f8E5M2, block = [1, 16], scale = f16>"),
    ("trunci i4 | extui i32 | sitofp f32 | subf 8 | mulf s", {"x": "i8"}, "<i4, unsigned, "),
    ("uitofp bf16 | subf z:uitofp | mulf s", {"x": "i8", "s": "bf16"}, "bf16, zero = i8>"),
    ("extsi i32 | subi z:extsi | sitofp f32 | mulf s", {"x": "i8"}, "f32, zero = i8>"),
    ("extui i16 | subi z:extsi | sitofp f32 | mulf s", {"x": "i8"}, "f32, zero = f32>"),
    ("extsi i32 | subi 200 | sitofp f32 | mulf s", {"x": "i8"}, "f32, zero = f32>"),
    ("subi z | sitofp f32 | mulf s", {"x": "i8"}, "<i8, block = [1, 16], scale = f32>"),
    ("sitofp f32 | subf z | mulf s", {"x": "i8", "z": "f32"}, "f32, zero = f32>"),
    ("sitofp f32 | mulf s | addf z:extf", {"x": "i8", "z": "f16"}, "f32, offset = f16>"),
    ("scaling_extf f32", {"x": FP8, "s": "f8E8M0FNU"}, "scale = f8E8M0FNU>"),
    ("scaling_extf bf16", {"x": FP8}, "scale = f8E8M0FNU>"),
    ("scaling_extf f16", {"x": FP8, "s": "f8E8M0FNU"}, "scale = f16>"),
]
INT8 = "maximumf -128 | minimumf 127 | fptosi i8"
UINT8 = "maximumf 0 | minimumf 255 | fptoui i8"
ENCODINGS = [
    (f"divf s | roundeven | {INT8}", {}, '"x / s"'),
    (f"divf s | round | {INT8}", {"index": "j"}, '"round(x / s)"'),
    ("divf s | clampf -127 127 | roundeven | fptosi i8", {}, '"max(x / s, -127)"'),
    (f"mulf 1/s | roundeven | {INT8}", {"index": ""}, '"x * (1 / s)"'),
    (f"mulf g | divf s | roundeven | {INT8}", {}, '"x / s"'),
    (f"extf f32 | divf s:extf | roundeven | {INT8}", {"x": "bf16", "s": FP8}, '"x / s"'),
    (f"divf s | roundeven | addf z:uitofp | {UINT8}", {}, '"rint(x / s) + z"'),
    (f"divf s | addf z:sitofp | roundeven | {UINT8}", {}, '"x / s + z"'),
    (
        f"divf s | roundeven | addf z:sitofp | {INT8}",
        {"x": "f16", "s": "f16"},
        '"as_source(rint(as_source(x / s)) + z)"',
    ),
    ("divf s | roundeven | maxnumf 0 | minnumf 255 | fptoui i8", {}, '"x / s"'),
    ("divf s | roundeven | maxnumf -128 | minnumf 127 | fptosi i8", {}, '"(-128 < x / s ? '),
    ("divf s | roundeven | replace_if olt -128 | keep_if ult 127 | fptosi i8", {}, '"x / s"'),
    ("divf s | roundeven | replace_if ugt 127 | keep_if ogt -128 | fptosi i8", {}, " < 127 ? "),
    ("divf s | roundeven | fptosi i32 | maxsi 0 | minsi 255 | trunci i8", {}, "i8, unsigned"),
    (f"divf s | maximumf -448 | minimumf 448 | truncf {FP8}", {}, '"x / s"'),
    ("divf s | clampf -100 100 | truncf f8E5M2", {}, '"min(max(x / s, -100), 100)"'),
]
NEAR_MISSES = [
    ("sitofp bf16 | mulf s", {"x": "i16", "s": "bf16"}, "arith.sitofp to bf16 can round"),
    ("sitofp f16 | subf z | mulf s", {"x": "i8", "s": "f16", "z": "f16"}, "subf to f16 can round"),
    ("extsi i32 | subi z | sitofp f32 | mulf s", {"x": "i8", "z": "i32"}, "can round or wrap"),
    ("extf f32 | subf z | mulf s", {"x": FP8, "z": "f32"}, "integer codes with a zero point"),
    ("sitofp f64 | mulf s:extf", {"x": "i8"}, "product in f32, f16 or bf16, but got f64"),
    (f"divf s | {INT8}", {}, "arith.fptosi rounds toward zero"),
    (f"divf s | roundeven | addf z | {INT8}", {"z": "f32"}, "arith.fptosi rounds toward zero"),
    (f"divf s | floor | {INT8}", {}, "but got math.floor"),
    ("divf s | roundeven | fptosi i8", {}, "range of i8, but got values from -inf to inf"),
    ("divf s | roundeven | clampf 0 255 | fptosi i8", {}, "values from 0 to 255"),
    ("divf s | roundeven | clampf -128 255 | fptosi i32 | trunci i8", {}, "from -128 to 255"),
    (
        "divf s | roundeven | fptosi i32 | addi z:extsi | maxsi -128 | minsi 127 | trunci i8",
        {},
        "it can wrap",
    ),
    (f"divf s | truncf f16 | roundeven | {INT8}", {}, "but got another, to f16"),
    (f"divf s | truncf {FP8}", {}, "expected a clamp to the range of f8E4M3FN"),
    (f"divf s | clampf -448 448 | truncf {FP8} toward_zero", {}, "but got toward_zero"),
]


@pytest.mark.parametrize(
    ("op", "steps", "options", "expected"),
    [("dequantize", *case) for case in DECODINGS] + [("quantize", *case) for case in ENCODINGS],
)
def test_elementwise_steps_are_raised_exactly(recognize, op, steps, options, expected):
    source = elementwise(steps, **{"x": "f32", **options})
    raised, remarks = recognize(source)
    (line,) = [line for line in raised.splitlines() if f"= qgemm.{op} " in line]
    assert expected in line
    assert f"return {line.split()[0]} " in raised
    assert remarks == []
    assert_same_results(raised, source, hard_arguments(source))


@pytest.mark.parametrize(("steps", "options", "expected"), DECODINGS + ENCODINGS)
def test_raised_steps_run_exactly(device_backend, steps, options, expected):
    source = elementwise(steps, **{"x": "f32", **options})
    assert_same_results(source, source, hard_arguments(source), device_backend)


@pytest.mark.parametrize(("steps", "options", "reason"), NEAR_MISSES)
def test_a_near_miss_stays_with_a_remark(recognize, tool, steps, options, reason):
    source = elementwise(steps, **{"x": "f32", **options})
    raised, (remark,) = recognize(source)
    assert reason in remark
    assert raised == tool("qgemm-opt", "--mlir-print-local-scope", input=source).stdout


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        ("sitofp f32 | mulf s", {"x": "i8", "index": "i, j"}),
        ("sitofp f32 | mulf s", {"x": "i32"}),
        ("extf f32 | mulf s", {"x": "bf16"}),
        (f"divf s | roundeven | {INT8}", {"x": "f32", "index": "i, j"}),
        ("divf s | truncf bf16", {"x": "f32"}),
    ],
)
def test_other_arithmetic_stays_in_silence(recognize, steps, options):
    raised, remarks = recognize(elementwise(steps, **options))
    assert "qgemm." not in raised
    assert remarks == []


def random_encoding(choose):
    real = choose(["f32", "f32", "f16", "bf16"])
    low, high, cast = choose([(-128, 127, "fptosi"), (0, 255, "fptoui"), (-7, 100, "fptosi")])
    lower = choose(["maximumf", "maxnumf", "replace_if ult", "replace_if ole", "keep_if ugt"])
    upper = choose(["minimumf", "minnumf", "replace_if ogt", "keep_if olt", "keep_if ule"])
    pool = [f"{lower} {low}", f"{upper} {high}", choose(["round", "roundeven"])]
    pool += choose([[], ["addf z:sitofp"], ["addf z:uitofp"], ["addf 3"], ["addf 0.5"]])
    pool += choose([[], [], ["maxnumf 0"], ["minnumf 20.5"], ["maximumf 2"], ["roundeven"]])
    steps = [choose(["divf s", "mulf 1/s"])]
    while pool:
        steps.append(pool.pop(choose(range(len(pool)))))
    return elementwise(" | ".join([*steps, f"{cast} i8"]), real, real)


def test_whatever_is_raised_from_random_steps_is_exact(tool):
    generator = random.Random(0)
    sources = [random_encoding(generator.choice) for _ in range(150)]
    results = recognize_each(tool, sources)
    pairs = [pair for pair in zip(results, sources, strict=True) if "qgemm.quantize" in pair[0]]
    assert 50 < len(pairs) < 130
    for raised, source in pairs:
        assert_same_results(raised, source, hard_arguments(source))


def product(name, lhs, rhs, result, element="f32", sum="f32", init=Function.zeros, extra=""):
    f = Function()
    inputs = [f.argument(lhs, element), f.argument(rhs, element)]
    return f.text(f.structured(f"{name} {extra}", inputs, init(f, result, sum)))


def maps(loops, *indices):
    return "indexing_maps = [" + ", ".join(f"affine_map<({loops}) -> ({i})>" for i in indices) + "]"


def shared_weight_batch():
    f = Function()
    x, w = f.argument(("?", 3, 8), "f32"), f.argument((8, 6), "f32")
    inputs = [x, f.broadcast(w, ("?", 8, 6), [0])]
    return f.text(f.structured("batch_matmul", inputs, f.zeros(("?", 3, 6), "f32")))


def quantized_matmul(batch=()):
    f = Function()
    x, w = f.argument((*batch, "?", 8), "i8"), f.argument((*batch, 8, 6), "i8")
    zero, init = f.argument((), "i32"), f.argument((*batch, "?", 6), "i32")
    f.lines += [f"%z = tensor.extract {zero}[] : tensor<i32>", "%k = arith.constant -3 : i32"]
    name = "quantized_batch_matmul" if batch else "quantized_matmul"
    inputs = f"{x}, {w}, %z, %k : {f.type(x)}, {f.type(w)}, i32, i32"
    return f.text(f.op(f"linalg.{name} ins({inputs}) outs({init} : $) -> $", *f.types[init]))


def decoded_with_another_user():
    f = Function()
    x, q, s = f.argument(("?", 32), "f32"), f.argument((32, 6), "i8"), f.argument((3, 6), "f32")
    w = f.chain("sitofp f32 | mulf s", (32, 6), q=(q, "i, j"), s=(s, "i floordiv 16, j"))
    return f.text(f.structured("matmul", [x, w], f.zeros(("?", 6), "f32")), w)


def decoded_in_the_sum():
    f = Function()
    x, q = f.argument(("?", 2, 16), "f32"), f.argument((6, 2, 16), "i8")
    s = f.argument((6, 2), "f32")
    kinds = '["parallel", "parallel", "reduction", "reduction"]'
    read = maps("m, n, g, k", "m, g, k", "n, g, k", "n, g", "m, n")
    body = """{
    ^bb0(%x: f32, %q: i8, %s: f32, %sum: f32):
      %real = arith.sitofp %q : i8 to f32
      %w = arith.mulf %real, %s : f32
      %next = math.fma %x, %w, %sum : f32
      linalg.yield %next : f32
    } -> $"""
    name = f"generic {{{read}, iterator_types = {kinds}}}"
    return f.text(f.structured(name, [x, q, s], f.zeros(("?", 6), "f32"), body))


UNSIGNED = "{cast = #linalg.type_fn<cast_unsigned>}"
PRODUCTS = {
    "plain": product("matmul", ("?", 8), (8, 6), ("?", 6)),
    "accumulating": product("matmul", ("?", 8), (8, 6), ("?", 6), "f16", init=Function.argument),
    "no_depth": product("matmul", ("?", 0), (0, 6), ("?", 6), init=Function.argument),
    "transposed_lhs": product(
        "matmul", (8, "?"), (8, 6), ("?", 6), extra=maps("m, n, k", "k, m", "k, n", "m, n")
    ),
    "transposed_result": product(
        "contract", ("?", 8), (6, 8), (6, "?"), extra=maps("m, n, k", "m, k", "n, k", "n, m")
    ),
    "mixed_result": product(
        "contract",
        ("?", 3, 8),
        (6, 8),
        ("?", 6, 3),
        extra=maps("b, m, n, k", "b, m, k", "n, k", "b, n, m"),
    ),
    "matvec": product("matvec", ("?", 8), (8,), ("?",)),
    "vecmat": product("vecmat", (8,), (8, 6), (6,)),
    "dot": product("dot", (8,), (8,), ()),
    "batch_reduce": product("batch_reduce_matmul", (2, "?", 8), (2, 8, 6), ("?", 6)),
    "dynamic_depth": product("batch_reduce_matmul", ("?", 3, 8), ("?", 8, 6), (3, 6)),
    "batch_of_one": product("batch_matmul", (1, "?", 8), (1, 8, 6), (1, "?", 6)),
    "shared_weight_batch": shared_weight_batch(),
    "true_batch": product("batch_matmul", (3, "?", 8), (3, 8, 6), (3, "?", 6)),
    "dynamic_batch": product("batch_matmul", ("?", 3, 8), ("?", 8, 6), ("?", 3, 6)),
    "integers_to_floats": product("matmul", ("?", 8), (8, 6), ("?", 6), "i8"),
    "decoded_with_another_user": decoded_with_another_user(),
    "decoded_in_the_sum": decoded_in_the_sum(),
    "signed": product("matmul", ("?", 8), (8, 6), ("?", 6), "i8", "i32"),
    "unsigned": product("matmul", ("?", 8), (8, 6), ("?", 6), "i8", "i32", extra=UNSIGNED),
    "wrapping": product("matmul", ("?", 8), (8, 6), ("?", 6), "i8", "i16"),
    "quantized": quantized_matmul(),
    "quantized_batch": quantized_matmul((2,)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_contraction_is_raised(recognize, name):
    source = PRODUCTS[name]
    raised, remarks = recognize(source)
    assert raised.count("qgemm.matmul") == 1
    assert not remarks
    if name.startswith("decoded"):
        operands = re.search(r"qgemm.matmul %\w+, (%\w+)", raised)
        assert f"{operands[1]} = qgemm.dequantize" in raised
    assert_same_results(raised, source, exact_arguments(source))


@pytest.mark.parametrize(
    "name",
    [
        "accumulating",
        "mixed_result",
        "shared_weight_batch",
        "true_batch",
        "dynamic_batch",
        "decoded_with_another_user",
        "unsigned",
        "quantized_batch",
    ],
)
def test_a_raised_contraction_runs(device_backend, name):
    source = as_one_kernel(PRODUCTS[name])
    assert_same_results(source, source, exact_arguments(source), device_backend)


@pytest.mark.parametrize("zero", [0, 300], ids=["symmetric", "asymmetric"])
def test_integer_sums_past_the_precision_of_f32_are_exact(device_backend, zero):
    f = Function()
    x, w = f.argument((3, 2048), "i8"), f.argument((2048, 8), "i8")
    init = f.zeros((3, 8), "i32")
    f.lines.append(f"%z = arith.constant {zero} : i32")
    inputs = f"{x}, {w}, %z, %z : {f.type(x)}, {f.type(w)}, i32, i32"
    y = f.op(f"linalg.quantized_matmul ins({inputs}) outs({init} : $) -> $", (3, 8), "i32")
    values = np.random.default_rng(0)
    x, w = (values.integers(100, 128, shape, np.int8) for shape in [(3, 2048), (2048, 8)])
    expected = (x.astype(np.int64) - zero) @ (w.astype(np.int64) - zero)
    assert expected.min() > 2**24
    function = qgemm.compile(f.text(y), backend=device_backend)
    np.testing.assert_array_equal(function(x, w), expected)
    assert not [remark for remark in function.remarks if "general path" in remark]


def random_contraction(generator):
    """Any order of up to two loops of each kind. Any extent may be dynamic, and rhs is decoded."""
    extents = {loop: generator.choice([1, 2, 3, 4]) for loop in "bmpnqkl"}
    loops = ["k", *(loop for loop in "bmpnql" if generator.random() < 0.5)]
    indices = [
        generator.sample(kept, len(kept))
        for kept in ([x for x in loops if x in kind] for kind in ("bmpkl", "bnqkl", "bmpnq"))
    ]
    shapes = [[extents[loop] for loop in index] for index in indices]
    lhs, rhs, init = ([generator.choice([n, n, "?"]) for n in shape] for shape in shapes)
    f = Function()
    x, c = f.argument(lhs, "f32"), f.argument(init, "f32")
    shapes = [shapes[0], shapes[2], shapes[1]]
    if "?" in rhs or len(rhs) > 3:
        w = f.argument(rhs, "f32")
    else:
        q, s = f.argument(rhs, "i8"), f.argument([(rhs[0] + 1) // 2], "f32")
        each = ", ".join("ijk"[: len(rhs)])
        w = f.chain("sitofp f32 | mulf s", rhs, q=(q, each), s=(s, "i floordiv 2"))
        shapes.append(f.types[s][0])
    name = "contract " + maps(", ".join(loops), *map(", ".join, indices))
    values = np.random.default_rng(0)
    arguments = [
        values.integers(1, 9, shape).astype(np.int8 if "xi8" in argument else np.float32)
        for shape, argument in zip(shapes, f.arguments, strict=True)
    ]
    return f.text(f.structured(name, [x, w], c)), arguments


def test_contractions_in_any_arrangement_are_raised(tool):
    generator = random.Random(0)
    sources, arguments = zip(*(random_contraction(generator) for _ in range(80)), strict=True)
    for raised, *case in zip(recognize_each(tool, sources), sources, arguments, strict=True):
        assert "qgemm.matmul" in raised
        assert_same_results(raised, *case)


@pytest.mark.parametrize("sum", ["f64", "i64"])
def test_a_sum_in_another_type_is_a_near_miss(recognize, sum):
    raised, (remark,) = recognize(product("matmul", (2, 8), (8, 6), (2, 6), sum, sum))
    assert "linalg.matmul" in raised
    assert (
        remark == f"not raised to qgemm.matmul: expected a sum in f32 or i32, but got one in {sum}"
    )


def fp8_layer(raised):
    f = Function()
    a, a_scales = f.argument(("?", 256), FP8), f.argument(("?", 2), "f32")
    w, w_scales = f.argument((256, 256), FP8), f.argument((2, 2), "f32")
    s = f.argument((), "f32")
    if not raised:
        a = f.dequantize(a, a_scales, f"{FP8}, block = [1, 128], scale = f32")
        c = f.matmul(a, f.dequantize(w, w_scales, f"{FP8}, block = [128, 128], scale = f32"))
        text = f"""qgemm.quantize {c} scales({f.operands(s)})
            format(#qgemm.format<i8, block = [all, all], scale = f32>)
            recipe(#qgemm.recipe<code = "x / s">) : {f.type(c)}"""
        return f.text(f.op(text, ("?", 256), "i8"))
    decode = "extf f32 | mulf s"
    a = f.chain(decode, ("?", 256), q=(a, "i, j"), s=(a_scales, "i, j floordiv 128"))
    w = f.chain(decode, (256, 256), q=(w, "i, j"), s=(w_scales, "i floordiv 128, j floordiv 128"))
    c = f.structured("matmul", [a, f.transpose(w)], f.zeros(("?", 256), "f32"))
    return f.text(f.chain(f"divf s | roundeven | {INT8}", ("?", 256), x=(c, "i, j"), s=(s, "")))


def mx_layer(raised):
    """The weights are [K, N], and the scales reach the tensor-level op by a broadcast."""
    f = Function()
    a, a_scales = f.argument(("?", 64), FP8), f.argument(("?", 2), "f8E8M0FNU")
    w = f.argument((64, 128), FP8)
    if not raised:
        a = f.dequantize(a, a_scales, f"{FP8}, block = [1, 32], scale = f8E8M0FNU")
        return f.text(f.matmul(a, f.transpose(w), "bf16"))
    each = f.collapse(f.broadcast(a_scales, ("?", 2, 32), [2]), [[0], [1, 2]], ("?", 64))
    a = f.op(f"arith.scaling_extf {f.operands(a, each)} to $", ("?", 64), "f32")
    c = f.structured("matmul", [a, w], f.zeros(("?", 128), "f32"))
    return f.text(f.cast("arith.truncf", c, "bf16"))


def grouped_layer(raised):
    """The weights are decoded in groups by separate ops, and then flattened."""
    f = Function()
    x, q = f.argument(("?", 128), "bf16"), f.argument((64, 2, 64), "i8")
    s = f.argument((64, 2), "bf16")
    if not raised:
        q = f.collapse(q, [[0], [1, 2]], (64, 128))
        w = f.dequantize(q, s, "i8, block = [1, 64], scale = bf16", "bf16")
        return f.text(f.matmul(x, w))
    factors = [f.cast("arith.sitofp", q, "bf16"), f.broadcast(s, (64, 2, 64), [2])]
    w = f.structured("mul", factors, f.empty((64, 2, 64), "bf16"))
    w = f.collapse(w, [[0], [1, 2]], (64, 128))
    name = "matmul " + maps("m, n, k", "m, k", "n, k", "m, n")
    return f.text(f.structured(name, [x, w], f.zeros(("?", 64), "f32")))


def quant_layer(raised):
    f = Function()
    x, w = f.argument(("?", 64), "i8"), f.argument((64, 64), "i8")
    if not raised:
        half = f.op("arith.constant dense<0.5> : $", (), "f32")
        big = f.op("arith.constant dense<300.0> : $", (), "f32")
        whole = "i8, block = [all, all], scale = f32"
        c = f.matmul(f.dequantize(x, half, whole), f.dequantize(w, half, whole))
        text = f"qgemm.quantize {c} scales({f.operands(big)}) format(#qgemm.format<{whole}>)"
        return f.text(f.op(f"{text} : {f.type(c)}", ("?", 64), "i8"))
    x, w = (
        f.cast("quant.dcast", f.cast("quant.scast", codes, "!quant.uniform<i8:f32, 0.5>"), "f32")
        for codes in (x, w)
    )
    c = f.structured("matmul", [x, f.transpose(w)], f.zeros(("?", 64), "f32"))
    codes = f.cast("quant.qcast", c, "!quant.uniform<i8:f32, 300.0>")
    return f.text(f.cast("quant.scast", codes, "i8"))


@pytest.mark.parametrize("layer", [fp8_layer, mx_layer, grouped_layer, quant_layer])
def test_a_raised_graph_gives_the_same_kernel(layer):
    assert "qgemm" not in layer(raised=True)
    # One layer is enough to compare the kernels for every range of rows.
    texts = [layer(x) if layer is fp8_layer else as_one_kernel(layer(x)) for x in (True, False)]
    raised, written = (qgemm.compile(text, "sm_90a", "sim") for text in texts)
    assert "wgmma.mma_async" in written.ptx
    assert raised.ptx == written.ptx
    assert raised.plan == written.plan


def test_a_raised_graph_runs_on_tensor_cores(device_backend):
    source = fp8_layer(raised=True)
    assert_same_results(source, source, exact_arguments(source), device_backend)


@pytest.mark.parametrize("rows", [20, "?"])
def test_a_static_batch_runs_on_tensor_cores(device_backend, rows):
    read = maps("b, m, n, k", "b, m, k", "b, n, k", "b, m, n")
    source = product("batch_matmul", (3, rows, 64), (3, 32, 64), (3, rows, 32), "bf16", extra=read)
    assert "mma" in qgemm.compile(source, "sm_90a", "sim").ptx
    assert_same_results(source, source, exact_arguments(source), device_backend)


def test_recognition_can_be_turned_off(tool):
    source = product("matmul", ("?", 64), (64, 64), ("?", 64), "bf16")
    lowered = tool("qgemm-opt", "--qgemm-lower-to-nvvm=recognize=false", input=source).stdout
    assert "gpu.module" in lowered
    assert "wgmma" not in lowered
    assert "wgmma" in qgemm.compile(source, "sm_90a", "sim").lowered
    marked = source.replace(") {", ") attributes {qgemm.as_written} {", 1)
    assert "wgmma" not in qgemm.compile(marked, "sm_90a", "sim").lowered


SCALES, ZEROS = np.array([0.5, 0.3, 7.0, 0.011]), np.array([0, 3, 100, 1])
PAIRS = [f"{scale}:{zero}" for scale, zero in zip(SCALES, ZEROS, strict=True)]


@pytest.mark.parametrize(
    ("quantized", "dtype", "limits", "spread"),
    [
        ("i8:f32, 0.3:3", np.int8, (-128, 127), lambda p: p[1]),
        (f"u8<1:200>:f16:0, {{{', '.join(PAIRS)}}}", np.uint8, (1, 200), lambda p: p[:, None]),
        (
            f"i16:f32:{{0:2, 1:8}}, {{{{{', '.join(PAIRS[:2])}}}, {{{', '.join(PAIRS[2:])}}}}}",
            np.int16,
            (-32768, 32767),
            lambda p: p.reshape(2, 2).repeat(2, 0).repeat(8, 1),
        ),
        ("i32:f32, 0.011:1", np.int32, (-(2**31), 2**31 - 1), lambda p: p[3]),
    ],
    ids=["tensor", "axis", "blocks", "wide"],
)
def test_quant_casts_follow_their_formulas(backend, quantized, dtype, limits, spread):
    name, real = ("f16", np.float16) if "f16" in quantized else ("f32", np.float32)
    f = Function()
    codes = f.cast("quant.qcast", f.argument((4, 16), name), f"!quant.uniform<{quantized}>")
    text = f.text(codes, f.cast("quant.dcast", codes, name))
    scale, zero = spread(SCALES).astype(real), spread(ZEROS).astype(real)
    x = (np.random.default_rng(0).integers(-600, 600, (4, 16)) / 2 * scale).astype(real)
    x[:, 0], x[:, 1] = np.inf, -np.inf

    found_codes, found = run(text, [x], backend)
    expected = np.clip(np.rint(x / scale + zero).astype(np.float64), *limits).astype(dtype)
    np.testing.assert_array_equal(found_codes.view(dtype), expected)
    assert_same_bits(found, (expected.astype(real) - zero) * scale)


def test_qgemm_run_checks_a_raised_graph_against_its_source(tool, examples):
    path = examples / "linalg_int8_linear.mlir"
    process = tool("qgemm-run", path, "--backend=sim", "--size=5", "--check")
    assert "agrees with the evaluator" in process.stdout + process.stderr
