"""Lowered conversions, bit for bit against ml_dtypes and NumPy."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

from support.element_types import FLOATS
from support.scalar_programs import (
    FP6,
    PER_BYTE,
    assert_equal,
    bits,
    every,
    run,
    run_in_one_thread,
    targets,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# All in software, all but FP8 and FP4, all but FP4, and all in hardware.
every_path = targets("sm_70", "sm_80", "sm_90a", "sm_100a")
both_paths = targets("sm_70", "sm_100a")

ROUNDINGS = {"nearest_even": np.rint, "toward_zero": np.trunc, "down": np.floor, "up": np.ceil}


def sources(element):
    """All 16-bit values. For f32, every tie of every narrower type, and its neighbours."""
    if element != "f32":
        return every(element)
    halves = bits(every("f16").astype(np.float32))
    points = np.concatenate([np.arange(1 << 17, dtype=np.uint32) << 15, halves | 0x1000])
    return np.concatenate([points - 1, points, points + 1]).view(np.float32)


def encode_power(x, rounding, saturate):
    magnitude = np.abs(x.astype(np.float64))
    fraction, exponent = np.frexp(np.clip(magnitude, 2.0**-127, 2.0**128))
    grows = {"nearest_even": fraction >= 0.75, "up": fraction > 0.5}.get(rounding, False)
    code = np.minimum(exponent + grows + 126, 254 if saturate else 255)
    return np.where(np.isnan(x), 255, code)


def encode(x, element, saturate):
    """The codes for the f32 values x."""
    if element == "f8E8M0FNU":
        return encode_power(x, "nearest_even", saturate)
    dtype = FLOATS[element]
    largest = np.float32(ml_dtypes.finfo(dtype).max)
    codes = bits((np.clip(x, -largest, largest) if saturate else x).astype(dtype))
    # All bits below the sign, which without a NaN is the largest number.
    return np.where(np.isnan(x), (1 << min(ml_dtypes.finfo(dtype).bits, 8) - 1) - 1, codes)


def check_floats(found, x, element, saturate, label):
    expected, found = encode(x, element, saturate), bits(found)
    if found.itemsize > 1:  # Any NaN will do.
        found = np.where(np.isnan(found.view(FLOATS[element])), -1, found.astype(np.int64))
        expected = np.where(np.isnan(x), -1, expected.astype(np.int64))
    assert_equal(found, expected, x, label)


def convert(source, result, *options):
    return result, f"%r = qgemm.convert %x {' '.join(options)} : {source} -> {result}"


def check_all_floats(target, source, x, values, *options):
    variants = list(itertools.product(FLOATS, ["", "saturate"]))
    results = [convert(source, element, mode, *options) for element, mode in variants]
    for (element, mode), found in zip(variants, run(target, [(source, x)], results), strict=True):
        check_floats(found, values, element, bool(mode), f"{source} to {element} {mode}")


@every_path
@pytest.mark.parametrize("source", FLOATS)
def test_floats_to_floats(target, source):
    x = sources(source)
    check_all_floats(target, source, x, x.astype(np.float32))


def test_the_reference_for_powers_agrees_with_ml_dtypes():
    x = sources("f32")
    x = x[x >= 2.0**-126]
    expected = bits(x.astype(ml_dtypes.float8_e8m0fnu))
    assert_equal(encode_power(x, "nearest_even", False), expected, x, "E8M0")


@both_paths
def test_directed_rounding_to_powers(target):
    x = sources("f32")
    variants = list(itertools.product(ROUNDINGS, ["", "saturate"]))
    results = [convert("f32", "f8E8M0FNU", f"rounding({r})", mode) for r, mode in variants]
    for (rounding, mode), found in zip(variants, run(target, [("f32", x)], results), strict=True):
        assert_equal(bits(found), encode_power(x, rounding, bool(mode)), x, f"{rounding} {mode}")


@targets("sm_90a")
@pytest.mark.parametrize("element", ["f16", "bf16", "f8E4M3FN", "f8E5M2", *FP6, "f4E2M1FN"])
def test_directed_truncf(target, element):
    grid = np.unique(every(element).astype(np.float32))
    grid = grid[~np.isnan(grid)]
    x = sources("f32")
    x = x[(x >= grid[0]) & (x <= grid[-1])]
    down, up = grid[np.searchsorted(grid, x, "right") - 1], grid[np.searchsorted(grid, x)]
    expected = {"downward": down, "upward": up, "toward_zero": np.where(x < 0, up, down)}
    results = [(element, f"%r = arith.truncf %x {mode} : f32 to {element}") for mode in expected]
    for mode, found in zip(expected, run(target, [("f32", x)], results), strict=True):
        check_floats(found, np.copysign(expected[mode], x), element, False, mode)


def check_integers(target, source, x, variants):
    results = []
    for width, rounding, sign, mode in variants:
        element, text = convert(source, f"i{width}", f"rounding({rounding})", sign, mode)
        if element not in PER_BYTE and width not in (8, 16, 32):
            text = (
                text.replace("%r", "%rnarrow") + f"\n%r = arith.extui %rnarrow : {element} to i32"
            )
            element = "i32"
        results.append((element, text))
    values = x.astype(np.float64)
    for variant, found in zip(variants, run(target, [(source, x)], results), strict=True):
        width, rounding, sign, mode = variant
        lowest = 0 if sign else -(1 << width - 1)
        whole = ROUNDINGS[rounding](values)
        clamped = np.clip(np.nan_to_num(whole), lowest, lowest + (1 << width) - 1)
        defined = (clamped == whole) | bool(mode)
        expected = clamped.astype(np.int64) & (1 << width) - 1
        assert_equal(bits(found)[defined], expected[defined], values[defined], variant)


@targets("sm_70", "sm_80")
@pytest.mark.parametrize("source", ["f16", "bf16"])
@pytest.mark.parametrize("width", [2, 4, 5, 8, 16, 32])
def test_floats_to_integers(target, source, width):
    variants = itertools.product([width], ROUNDINGS, ["", "unsigned"], ["", "saturate"])
    check_integers(target, source, every(source), list(variants))


@targets("sm_90a")
@pytest.mark.parametrize("sign", ["", "unsigned"])
def test_every_integer_width_saturates(target, sign):
    edges = np.add.outer(2.0 ** np.arange(34), np.arange(-2, 2, 0.25)).astype(np.float32).ravel()
    edges = np.concatenate([edges, np.float32([np.inf, np.nan, 0, 0.5])])
    x = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    variants = [(width, "nearest_even", sign, "saturate") for width in range(2, 33)]
    check_integers(target, "f32", np.concatenate([x, -x]), variants)


@targets("sm_90a")
def test_rounding_before_a_cast(target):
    x = np.arange(-2000, 2000, dtype=np.float32) / 8
    ops = {"roundeven": np.rint, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}
    results = [
        ("i16", f"%rwhole = math.{op} %x : f32\n%r = arith.fptosi %rwhole : f32 to i16")
        for op in ops
    ]
    for op, found in zip(ops, run(target, [("f32", x)], results), strict=True):
        assert_equal(found, ops[op](x), x, op)


@both_paths
@pytest.mark.parametrize("width", [2, 4, 8, 16])
@pytest.mark.parametrize("sign", ["", "unsigned"])
def test_integers_to_floats(target, width, sign):
    values = np.arange(1 << width) - (0 if sign else 1 << width - 1)
    x = values.astype(np.int16 if width == 16 else np.int8)
    check_all_floats(target, f"i{width}", x, values.astype(np.float32), sign)


@both_paths
@pytest.mark.parametrize("width", [32, 64])
def test_wide_integers_round_once(target, width):
    # Through f32, both would become the tie, and then 2^top.
    top = width - 2
    tie = (1 << top) + (1 << top - 8)
    x = np.array([tie - 1, tie, tie + 1, -tie - 1, 3], f"int{width}")
    [found] = run(
        target, [(f"i{width}", x)], [("bf16", f"%r = arith.sitofp %x : i{width} to bf16")]
    )
    above = 2.0**top * (1 + 2**-7)
    assert found.astype(np.float64).tolist() == [2.0**top, 2.0**top, above, -above, 3]


@both_paths
def test_doubles_round_once(target):
    x = np.array([1.0625 + 2**-40, 1.1875 - 2**-40, 1.0625, -1e-300, 1e300])
    [found] = run(target, [("f64", x)], [("f8E4M3FN", "%r = arith.truncf %x : f64 to f8E4M3FN")])
    assert bits(found).tolist() == [0x39, 0x39, 0x38, 0x80, 0x7F]


ABOVE_TIE = np.uint32(0x3F880001).view(np.float32)


@every_path
@pytest.mark.parametrize(
    ("element", "values", "codes"),
    [
        ("f8E4M3FN", [ABOVE_TIE, 1.8131605], [0x39, 0x3F]),
        ("f8E4M3FN", [1, 2**-9, 3 * 2**-10, 1.97, 448], [0x38, 0x01, 0x02, 0x40, 0x7E]),
        ("f8E5M2", [9, 11], [0x48, 0x4A]),
        ("f4E2M1FN", [1.25, 2.5, 5, -0.1, -0.3], [2, 4, 6, 8, 9]),
        ("f4E2M1FN", [2.6, 3.6, 5.1], [5, 6, 7]),
    ],
    ids=["one rounding", "bias and carry", "ties to even", "fp4 ties and signs", "no half steps"],
)
def test_known_codes(target, element, values, codes):
    results = [convert("f32", element), (element, f"%r = arith.truncf %x : f32 to {element}")]
    for found in run(target, [("f32", np.float32(values))], results):
        assert bits(found).tolist() == codes


@every_path
@pytest.mark.parametrize(
    ("element", "width", "codes", "values"),
    [
        ("f8E4M3FN", 8, [0x38, 0x40, 0x44, 0x7E, 0xB0], [1, 2, 3, 448, -0.5]),
        ("f4E2M1FN", 4, [2, 4, 5, 7, 9], [1, 2, 3, 6, -0.5]),
        ("f6E2M3FN", 6, [8, 16, 20, 31, 36], [1, 2, 3, 7.5, -0.5]),
        ("f8E8M0FNU", 8, [127, 128, 129, 136, 126], [1, 2, 4, 512, 0.5]),
        ("bf16", 16, [0x3F80, 0x4000, 0x4040, 0x43FA, 0xBF00], [1, 2, 3, 500, -0.5]),
        ("i4", 4, [1, 2, 3, 7, 0], [1, 2, 3, 7, 0]),
        ("i5", 5, [1, 2, 3, 15, 0], [1, 2, 3, 15, 0]),
    ],
)
def test_scalars_and_vectors_of_any_length(target, element, width, codes, values):
    x = np.resize(np.float32([1, 2, 3, 500, -0.5]), 32)
    shapes = ["", "1x", "2x", "3x", "4x", "5x", "6x", "7x", "8x", "9x", "17x", "32x", "2x3x"]
    lengths = [math.prod(map(int, shape.split("x")[:-1])) for shape in shapes]
    bodies = []
    for shape, length in zip(shapes, lengths, strict=True):
        wide, narrow, integer, word = (
            f"vector<{shape}{t}>" if shape else t for t in ("f32", element, f"i{width}", "i32")
        )
        flat = f"vector<{length}xf32>" if shape else "f32"
        to_wide, to_flat = (
            f"vector.shape_cast %r{name} : {a} to {b}"
            if shape
            else f"arith.bitcast %r{name} : {a} to {b}"
            for name, a, b in [("flat", flat, wide), ("wide", wide, flat)]
        )
        encoded = f"""%rflat = llvm.load %in {{alignment = 4}} : !llvm.ptr -> {flat}
            %rx = {to_wide}
            %rcodes = qgemm.convert %rx saturate : {wide} -> {narrow}"""
        show_codes = f"""%rbits = arith.bitcast %rcodes : {narrow} to {integer}
            %rwords = arith.extui %rbits : {integer} to {word}
            %rwide = arith.uitofp %rwords : {word} to {wide}"""
        show_values = f"%rwide = qgemm.convert %rcodes : {narrow} -> {wide}"
        bodies += [
            (flat, f"{encoded}\n{show}\n%r = {to_flat}") for show in (show_codes, show_values)
        ]
    found = run_in_one_thread(target, x, bodies).view(np.float32).reshape(len(shapes), 2, -1)
    for length, (found_codes, found_values) in zip(lengths, found, strict=True):
        assert found_codes[:length].tolist() == np.resize(codes, length).tolist()
        assert found_values[:length].tolist() == np.resize(values, length).tolist()


@targets("sm_70", "sm_90a")
def test_five_ways_to_an_integer(target):
    ways = {
        "%r = arith.fptosi %rx : f32 to i32": -2,
        '%r = llvm.inline_asm "cvt.rni.s32.f32 $0, $1;", "=r,f" %rx : (f32) -> i32': -3,
        '%r = llvm.inline_asm "cvt.rzi.s32.f32 $0, $1;", "=r,f" %rx : (f32) -> i32': -2,
        '%r = nvvm.inline_ptx "cvt.rmi.s32.f32 {$w0}, {$r0};" ro(%rx : f32) -> i32': -3,
        "%r = arith.bitcast %rx : f32 to i32": 0xC0300000 - 2**32,
        """%rzero = arith.constant 0.0 : f32
        %rfour = arith.constant 4 : i32
        %rnine = arith.constant 9 : i32
        %rless = arith.cmpf olt, %rx, %rzero : f32
        %r = arith.select %rless, %rnine, %rfour : i32""": 9,
    }
    bodies = [("i32", f"%rx = llvm.load %in : !llvm.ptr -> f32\n{way}") for way in ways]
    found = run_in_one_thread(target, np.float32([-2.75]), bodies)
    assert found[:, 0].tolist() == list(ways.values())


@both_paths
def test_constants_agree_with_arguments(target):
    """Upstream's folders get several of these wrong."""
    x = np.float32([6.5, 5, -0.3, -4, np.inf, np.nan, 0, 500])
    elements = ["f4E2M1FN", "f8E8M0FNU", "f8E4M3FN"]
    results = [
        (
            "f32",
            f"""%rvalue = arith.constant {pattern:#010x} : f32
            %rcode = arith.truncf %rvalue : f32 to {element}
            %r = arith.extf %rcode : {element} to f32""",
        )
        for element in elements
        for pattern in bits(x)
    ]
    found = np.array(run(target, [("f32", x[:1])], results)).reshape(len(elements), -1)
    for element, values in zip(elements, found, strict=True):
        codes = encode(x, element, False).astype(np.uint8)
        np.testing.assert_array_equal(values, codes.view(FLOATS[element]).astype(np.float32))


def pairs(first, second):
    return np.repeat(first, len(second)), np.tile(second, len(first))


@both_paths
@pytest.mark.parametrize("element", ["f4E2M1FN", "f6E3M2FN", "f8E4M3FN", "f8E5M2"])
def test_arithmetic_on_narrow_floats(target, element):
    x, y = pairs(every(element), every(element))
    a, b = x.astype(np.float32), y.astype(np.float32)
    expected = {
        "%r = arith.addf %x, %y : T": a + b,
        "%r = arith.mulf %x, %y : T": a * b,
        "%r = arith.negf %x : T": -a,
        "%r = math.absf %x : T": np.abs(a),
        "%rc = arith.constant 1.5 : T\n%r = arith.addf %x, %rc : T": a + np.float32(1.5),
        "%rless = arith.cmpf olt, %x, %y : T\n%rleast = arith.select %rless, %x, %y : T\n"
        "%r = arith.negf %rleast : T": -np.where(a < b, a, b),
    }
    results = [(element, text.replace("T", element)) for text in expected]
    for text, found in zip(
        expected, run(target, [(element, x), (element, y)], results), strict=True
    ):
        check_floats(found, expected[text], element, False, text)


@both_paths
def test_scaling_extf(target):
    x, scale = pairs(every("f4E2M1FN"), every("f8E8M0FNU"))
    result = ("f32", "%r = arith.scaling_extf %x, %y : f4E2M1FN, f8E8M0FNU to f32")
    [found] = run(target, [("f4E2M1FN", x), ("f8E8M0FNU", scale)], [result])
    check_floats(found, x.astype(np.float32) * scale.astype(np.float32), "f32", False, "product")
    of_one = found[x == 1][[0, 134, 254, 255]]
    np.testing.assert_array_equal(of_one, [2.0**-127, 128, 2.0**127, np.nan])


@both_paths
def test_scaling_truncf(target):
    x, scale = pairs(every("bf16")[::37].astype(np.float32), every("f8E8M0FNU")[::15])
    elements = ["f4E2M1FN", "f8E4M3FN"]
    results = [(e, f"%r = arith.scaling_truncf %x, %y : f32, f8E8M0FNU to {e}") for e in elements]
    found = run(target, [("f32", x), ("f8E8M0FNU", scale)], results)
    for element, codes in zip(elements, found, strict=True):
        check_floats(codes, x / scale.astype(np.float32), element, False, element)
