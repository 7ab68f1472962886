"""Lowered math functions against NumPy in f64."""

import math

import ml_dtypes
import numpy as np
import pytest

from support.element_types import FLOATS
from support.scalar_programs import assert_equal, bits, every, run, targets

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each function, and its bound in units of the last place, as in docs/reference/conversions.md.
UNARY = {
    "acos": (np.arccos, 3),
    "acosh": (np.arccosh, 4),
    "asin": (np.arcsin, 4),
    "asinh": (np.arcsinh, 4),
    "atan": (np.arctan, 3),
    "atanh": (np.arctanh, 4),
    "cbrt": (np.cbrt, 4),
    "cos": (np.cos, 1),
    "cosh": (np.cosh, 4),
    "erf": (np.vectorize(math.erf), 3),
    "erfc": (np.vectorize(math.erfc), 7),
    "exp": (np.exp, 4),
    "exp2": (np.exp2, 3),
    "expm1": (np.expm1, 4),
    "log": (np.log, 2),
    "log10": (np.log10, 3),
    "log1p": (np.log1p, 3),
    "log2": (np.log2, 3),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "sin": (np.sin, 1),
    "sinh": (np.sinh, 4),
    "sqrt": (np.sqrt, 0.5),
    "tan": (np.tan, 1),
    "tanh": (np.tanh, 3),
    "ceil": (np.ceil, 0),
    "floor": (np.floor, 0),
    "round": (lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x), 0),
    "roundeven": (np.rint, 0),
    "trunc": (np.trunc, 0),
}
BINARY = {
    "math.powf": (np.power, 4),
    "math.atan2": (np.arctan2, 3),
    "math.copysign": (np.copysign, 0),
    "arith.remf": (np.fmod, 0),
}

SPECIAL = np.float32([0, 1e-45, 1e-38, 0.5, 1, 2, 3, 2.5, 2**24 - 1, 2**24, 3.4e38, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


def samples(seed, count=1 << 14):
    """Any bits, moderate values, the edges of exp, and the neighbourhood of 1."""
    random = np.random.default_rng(seed)
    parts = [
        random.integers(0, 1 << 32, count, np.uint32).view(np.float32),
        random.uniform(-1, 1, count),
        random.uniform(-11, 11, count),
        random.uniform(-152, 152, count),
        1 + random.uniform(-1, 1, count) * 2.0 ** random.integers(-24, 0, count),
    ]
    return np.concatenate(parts, dtype=np.float32)


def measure(found, exact):
    """Errors in units of the last place. Overflow is the value after the largest."""
    info = ml_dtypes.finfo(found.dtype)
    limit, exact = 2.0**info.maxexp, exact.astype(np.float64)
    found, clipped = np.clip(found.astype(np.float64), -limit, limit), np.clip(exact, -limit, limit)
    exponent = np.frexp(np.clip(np.abs(clipped), 2.0**info.minexp, float(info.max)))[1]
    errors = np.abs(found - clipped) / 2.0 ** (exponent - 1 - info.nmant)
    # Zeros, infinities and NaN must be met exactly, and signs always.
    missed = ((exact == 0) | np.isinf(exact)) & (found != clipped)
    missed |= np.isnan(found) | (np.signbit(found) != np.signbit(exact))
    return np.where(
        np.isnan(exact), np.where(np.isnan(found), 0, np.inf), np.where(missed, np.inf, errors)
    )


def check(found, exact, bound, *inputs):
    errors = measure(found, exact)
    worst = errors.argmax()
    assert errors[worst] <= bound, (
        f"{errors[worst]:.2f} ulp at {[x[worst] for x in inputs]}: "
        f"expected {exact[worst]}, but got {found[worst]}"
    )


@targets("sm_90a")
@pytest.mark.parametrize("name", UNARY)
def test_unary(target, name):
    # The last is the f32 nearest to a multiple of pi / 2.
    x = np.concatenate([SPECIAL, samples(0), np.float32([np.pi, np.pi / 2, 16367173 * 2.0**72])])
    [found] = run(target, [("f32", x)], [("f32", f"%r = math.{name} %x : f32")])
    function, bound = UNARY[name]
    check(found, function(x.astype(np.float64)), bound, x)


@targets("sm_90a")
@pytest.mark.parametrize("name", BINARY)
def test_binary(target, name):
    mixed = np.random.default_rng(0).permutation(samples(2))
    x = np.concatenate([np.repeat(SPECIAL, len(SPECIAL)), samples(1), samples(3)])
    y = np.concatenate([np.tile(SPECIAL, len(SPECIAL)), mixed, np.rint(mixed)])
    [found] = run(target, [("f32", x), ("f32", y)], [("f32", f"%r = {name} %x, %y : f32")])
    function, bound = BINARY[name]
    check(found, function(x.astype(np.float64), y.astype(np.float64)), bound, x, y)


@targets("sm_70")
@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_halves_round_once_more(target, element):
    x, names = every(element), ["erf", "exp", "log", "rsqrt", "sqrt", "tanh", "floor"]
    results = [(element, f"%r = math.{name} %x : {element}") for name in names]
    for name, found in zip(names, run(target, [(element, x)], results), strict=True):
        assert found.dtype == FLOATS[element]
        check(found, UNARY[name][0](x.astype(np.float64)), 0.501, x)


@targets("sm_70", "sm_90a")
def test_approximations(target):
    x = np.linspace(0.01, 3, 4096, dtype=np.float32)
    names = ["cos", "exp", "exp2", "log", "log10", "log2", "rsqrt", "sin", "tanh"]
    results = [("f32", f"%r = math.{name} %x fastmath<afn> : f32") for name in names]
    for name, found in zip(names, run(target, [("f32", x)], results), strict=True):
        tolerance = 2**-10 if name == "tanh" else 2**-20
        expected = UNARY[name][0](x.astype(np.float64))
        np.testing.assert_allclose(found, expected, tolerance, 2**-20, err_msg=name)


@targets("sm_90a")
def test_whole_exponents(target):
    exponents = np.int32([0, 1, 2, 3, -1, -2, 7, 100, -101, 2**24 + 1, 2**31 - 1, -(2**31)])
    bases = np.concatenate([SPECIAL, samples(4, 64)])
    x, y = np.repeat(bases, len(exponents)), np.tile(exponents, len(bases))
    cube = "%rthree = arith.constant 3 : i32\n%r = math.fpowi %x, %rthree : f32, i32"
    results = [("f32", "%r = math.fpowi %x, %y : f32, i32"), ("f32", cube)]
    power, cubed = run(target, [("f32", x), ("i32", y)], results)
    check(power, np.power(x.astype(np.float64), y), 4, x, y)
    check(cubed, x.astype(np.float64) ** 3, 2, x)


@targets("sm_90a")
def test_integer_powers(target):
    x, y = np.int32([3, -2, 7, 0, 2, -1, -1, 1]), np.int32([4, 5, 13, 0, -1, -3, -4, -9])
    [found] = run(target, [("i32", x), ("i32", y)], [("i32", "%r = math.ipowi %x, %y : i32")])
    assert bits(found).tolist() == [81, 2**32 - 32, 7**13 % 2**32, 1, 0, 2**32 - 1, 1, 1]


@targets("sm_70", "sm_90a")
def test_extremes_propagate_nan_and_order_zeros(target):
    x, y = np.repeat(SPECIAL, len(SPECIAL)), np.tile(SPECIAL, len(SPECIAL))
    results = [("f32", f"%r = arith.{name} %x, %y : f32") for name in ("maximumf", "minimumf")]
    larger, smaller = run(target, [("f32", x), ("f32", y)], results)
    first_is_less = (x < y) | ((x == y) & np.signbit(x))
    invalid = np.isnan(x) | np.isnan(y)
    check(larger, np.where(invalid, np.nan, np.where(first_is_less, y, x)), 0, x, y)
    check(smaller, np.where(invalid, np.nan, np.where(first_is_less, x, y)), 0, x, y)


@targets("sm_90a")
def test_classes_and_clamps(target):
    x = every("f16")
    classes = {
        "isnan": np.isnan(x),
        "isinf": np.isinf(x),
        "isfinite": np.isfinite(x),
        "isnormal": np.isfinite(x) & (np.abs(x) >= 2.0**-14),
    }
    results = [("i1", f"%r = math.{name} %x : f16") for name in classes]
    clamp = """%rlow = arith.constant -1.0 : f16
        %rhigh = arith.constant 2.0 : f16
        %r = math.clampf %x to [%rlow, %rhigh] : f16"""
    *flags, clamped = run(target, [("f16", x)], [*results, ("f16", clamp)])
    for name, found in zip(classes, flags, strict=True):
        assert_equal(found, classes[name], x, name)
    check(clamped, np.clip(x.astype(np.float64), -1, 2), 0, x)
