"""The evaluator's own arithmetic. Other suites compare it with the kernels."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import qgemm
from support.element_types import DTYPES
from support.gemm_reference import assert_same_bits, tile_128x4

E8M0 = ml_dtypes.float8_e8m0fnu
NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


def f32(values):
    return np.array(values, np.float32)


def run(body, result, *arguments):
    """Evaluates `body`, which computes %y from %a, %b and %c. A, B, C and Y are their types."""
    types = {
        letter: f"tensor<{'?x' * array.ndim}{NAMES[array.dtype]}>"
        for letter, array in zip("ABC", arguments, strict=False)
    }
    parameters = ", ".join(f"%{letter.lower()}: !{letter}" for letter in types)
    aliases = "".join(f"!{letter} = {type} " for letter, type in types.items())
    text = f"""{aliases} !Y = tensor<{result}>
    func.func @f({parameters}) -> !Y {{
      {body}
      return %y : !Y
    }}"""
    return qgemm.compile(text, backend="eval")(*arguments)


def assert_same_values(found, expected):
    """Equal bits, except that any NaN matches any other."""
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected.astype(np.float64))
        assert np.array_equal(np.isnan(found.astype(np.float64)), is_nan)
    assert_same_bits(found[~is_nan], [expected[~is_nan]])


def awkward_floats():
    """Every tie of the narrow types, and its two neighbours."""
    upper = np.arange(2**17, dtype=np.uint32) << 15
    return np.concatenate([upper, upper + 1, upper - 1]).view(np.float32)


@pytest.mark.parametrize("element", ["bf16", "f16", "f8E4M3FN", "f8E5M2"])
@pytest.mark.parametrize("saturate", [False, True])
def test_float_conversions(element, saturate):
    x = awkward_floats()
    limit = float(ml_dtypes.finfo(DTYPES[element]).max) if saturate else math.inf
    op = "qgemm.convert %a saturate : !A ->" if saturate else "arith.truncf %a : !A to"
    with np.errstate(all="ignore"):
        expected = np.clip(x, -limit, limit).astype(DTYPES[element])
    assert_same_values(run(f"%y = {op} !Y", f"?x{element}", x), expected)


@pytest.mark.parametrize(
    "dtype", [dtype for dtype in NAMES if NAMES[dtype][:2] in ("f8", "f1", "bf")], ids=str
)
def test_every_code_widens(dtype):
    codes = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    found = run("%y = arith.extf %a : !A to !Y", "?xf32", codes)
    assert_same_values(found, codes.astype(np.float32))


def test_e2m1_conversions():
    x = awkward_floats()
    body = """%0 = arith.truncf %a : !A to tensor<?xf4E2M1FN>
              %y = arith.extf %0 : tensor<?xf4E2M1FN> to !Y"""
    expected = np.where(np.isnan(x), 6, x).astype(ml_dtypes.float4_e2m1fn).astype(np.float32)
    assert_same_bits(run(body, "?xf32", x), [expected])


@pytest.mark.parametrize(
    ("options", "codes"),
    [
        ("", [0, 0, 127, 127, 128, 129, 255, 255, 255]),
        ("saturate", [0, 0, 127, 127, 128, 129, 254, 254, 255]),
        ("rounding(down)", [0, 0, 127, 127, 127, 128, 254, 255, 255]),
        ("rounding(up) saturate", [0, 0, 127, 128, 128, 129, 254, 254, 255]),
    ],
)
def test_e8m0_conversions(options, codes):
    x = f32([0, 1e-45, 1, 1.25, 1.5, -3.5, 3e38, np.inf, np.nan])
    found = run(f"%y = qgemm.convert %a {options} : !A -> !Y", "?xf8E8M0FNU", x)
    assert found.view(np.uint8).tolist() == codes


@pytest.mark.parametrize(
    ("rounding", "function"),
    [("nearest_even", np.rint), ("toward_zero", np.trunc), ("down", np.floor), ("up", np.ceil)],
)
@pytest.mark.parametrize(("sign", "dtype"), [("", np.int8), ("unsigned", np.uint8)])
def test_integer_conversions(rounding, function, sign, dtype):
    x = awkward_floats()
    found = run(f"%y = qgemm.convert %a rounding({rounding}) saturate {sign} : !A -> !Y", "?xi8", x)
    expected = np.clip(function(np.nan_to_num(x)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert_same_bits(found, [expected.astype(dtype)])


def test_a_long_integer_is_rounded_once():
    x = np.array([2**60 + 2**36 + 1, -(2**60) - 2**36, -(2**63)], np.int64)
    found = run("%y = arith.sitofp %a : !A to !Y", "?xf32", x)
    assert found.tolist() == [2**60 + 2**37, -(2**60), -(2**63)]


def test_fma_is_rounded_once():
    # The product is a tie, which an addend too small for f64 must still break.
    a, c = f32([1 + 2**-12] * 3), f32([2**-100, 0, -(2**-100)])
    found = run("%y = math.fma %a, %a, %b : !A", "?xf32", a, c)
    assert found.tolist() == [1 + 2**-11 + 2**-23, 1 + 2**-11, 1 + 2**-11]


def test_scaling_casts():
    scales = np.array([127, 128, 0, 255], np.uint8).view(E8M0)
    body = """%0 = arith.scaling_truncf %a, %b : !A, !B to tensor<?xf8E4M3FN>
              %y = arith.scaling_extf %0, %b : tensor<?xf8E4M3FN>, !B to !Y"""
    found = run(body, "?xf32", f32([17, 800, 2**-126, 1]), scales)
    assert_same_values(found, f32([16, 768, 2**-126, np.nan]))


UNARY = {
    "absf": np.abs, "acos": np.arccos, "acosh": np.arccosh, "asin": np.arcsin, "asinh": np.arcsinh,
    "atan": np.arctan, "atanh": np.arctanh, "cbrt": np.cbrt, "ceil": np.ceil, "cos": np.cos,
    "cosh": np.cosh, "erf": np.vectorize(math.erf), "erfc": np.vectorize(math.erfc), "exp": np.exp,
    "exp2": np.exp2, "expm1": np.expm1, "floor": np.floor, "log": np.log, "log10": np.log10,
    "log1p": np.log1p, "log2": np.log2, "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "roundeven": np.rint, "rsqrt": lambda x: x**-0.5, "sin": np.sin, "sinh": np.sinh,
    "sqrt": np.sqrt, "tan": np.tan, "tanh": np.tanh, "trunc": np.trunc,
}  # fmt: skip


@pytest.mark.parametrize("name", UNARY)
def test_math_functions_are_correctly_rounded(name):
    x = np.arange(-600, 600, dtype=np.float32) / 100
    with np.errstate(all="ignore"):
        expected = UNARY[name](x.astype(np.float64)).astype(np.float32)
    assert_same_values(run(f"%y = math.{name} %a fastmath<fast> : !A", "?xf32", x), expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("maximumf", [0.0, 0.0, np.nan, np.nan, 2]),
        ("minimumf", [-0.0, -0.0, np.nan, np.nan, -3]),
        ("maxnumf", [0.0, 0.0, 1, 1, 2]),
        ("minnumf", [-0.0, -0.0, 1, 1, -3]),
    ],
)
def test_extrema(name, expected):
    a, b = f32([0.0, -0.0, np.nan, 1, 2]), f32([-0.0, 0.0, 1, np.nan, -3])
    assert_same_values(run(f"%y = arith.{name} %a, %b : !A", "?xf32", a, b), f32(expected))


INTEGER_OPS = {
    "addi": lambda a, b: a + b,
    "subi": lambda a, b: a - b,
    "muli": lambda a, b: a * b,
    "andi": lambda a, b: a & b,
    "ori": lambda a, b: a | b,
    "divsi": lambda a, b: int(Fraction(a, b)),
    "remsi": lambda a, b: a - b * int(Fraction(a, b)),
    "floordivsi": lambda a, b: a // b,
    "ceildivsi": lambda a, b: -(-a // b),
    "divui": lambda a, b: (a % 256) // (b % 256),
    "remui": lambda a, b: (a % 256) % (b % 256),
    "ceildivui": lambda a, b: -(-(a % 256) // (b % 256)),
    "maxsi": max,
    "minsi": min,
    "maxui": lambda a, b: max(a % 256, b % 256),
    "minui": lambda a, b: min(a % 256, b % 256),
    "shli": lambda a, b: a << b % 256,
    "shrsi": lambda a, b: a >> b % 256,
    "shrui": lambda a, b: a % 256 >> b % 256,
}


@pytest.mark.parametrize("name", INTEGER_OPS)
def test_integer_ops(name):
    pairs = [(a, b) for a in range(-128, 128) for b in (-128, -7, -1, 1, 2, 7, 127)]
    a, b = (np.array(column, np.int8) for column in zip(*pairs, strict=True))
    found = run(f"%y = arith.{name} %a, %b : !A", "?xi8", a, b)
    assert found.view(np.uint8).tolist() == [INTEGER_OPS[name](*pair) % 256 for pair in pairs]


def test_a_product_is_summed_in_f64():
    a = np.tile(f32([2**30, 1, -(2**30)]), (259, 1)) * np.arange(259, dtype=np.float32)[:, None]
    found = run(
        "%y = qgemm.matmul %a, %b : !A, !B -> !Y", "?x?xf32", a, np.ones((5, 3), np.float32)
    )
    assert found.tolist() == [[row] * 5 for row in range(259)]


def test_reductions_run_in_order():
    x = np.random.default_rng(0).standard_normal((40, 700), np.float32)
    body = "%y = linalg.reduce { arith.addf } ins(%a : !A) outs(%b : !B) dimensions = [0]"
    assert_same_bits(run(body, "?xf32", x[1:], x[0]), [np.cumsum(x, 0)[-1]])


@pytest.mark.parametrize(
    ("combiner", "expected"),
    [
        ("add", [[9, 15], [np.nan, 4]]),
        ("maximum", [[4, 9], [np.nan, 4]]),
        ("minimum", [[-1, 6], [np.nan, 4]]),
        ("maxnum", [[4, 9], [-2, 4]]),
        ("minnum", [[-1, 6], [-2, 4]]),
    ],
)
def test_block_reduce(combiner, expected):
    x = f32([[-1, 2, 6], [4, 4, 9], [np.nan, -2, 4]])
    body = f"%y = qgemm.block_reduce {combiner} %a [2, 2] : !A -> !Y"
    assert_same_values(run(body, "?x?xf32", x), f32(expected))


def test_block_broadcast():
    x = np.arange(6, dtype=np.float32).reshape(2, 1, 3)
    found = run("%y = qgemm.block_broadcast %a [2, all, 4] : !A -> !Y", "3x5x9xf32", x)
    assert_same_bits(found, [x.repeat(2, 0).repeat(5, 1).repeat(4, 2)[:3, :, :9].copy()])


def test_unpack_reads_an_order():
    x = np.arange(130 * 5, dtype=np.int32).reshape(130, 5)
    body = "%y = qgemm.unpack %a order(#qgemm.order<tiled_128x4>) : !A -> !Y"
    assert_same_bits(run(body, "130x5xi32", tile_128x4(x)), [x])


def test_pack_fills_words_from_the_lowest_bits():
    body = """%0 = qgemm.unpack %a : !A -> tensor<2x5xi4>
              %y = qgemm.pack %0 : tensor<2x5xi4> -> !Y"""
    x = np.uint8([[0x21, 0x43, 0xF5], [0xDC, 0xFE, 0x7B]]).view(np.int8)
    assert run(body, "2x1xi32", x).tolist() == [[0x54321], [0xBFEDC]]


def test_calls_scalars_and_small_tensors():
    text = """
    func.func private @first(%x: tensor<?xi32>) -> i32 {
      %c0 = arith.constant 0 : index
      %0 = tensor.extract %x[%c0] : tensor<?xi32>
      return %0 : i32
    }
    func.func @f(%n: i32) -> tensor<2xi32> {
      %table = arith.constant dense<[7, 8, 9]> : tensor<3xi32>
      %any = tensor.cast %table : tensor<3xi32> to tensor<?xi32>
      %seven = func.call @first(%any) : (tensor<?xi32>) -> i32
      %y = tensor.from_elements %n, %seven : tensor<2xi32>
      return %y : tensor<2xi32>
    }"""
    assert qgemm.compile(text, backend="eval")(np.array(-5, np.int32)).tolist() == [-5, 7]


def test_an_error_has_a_location_and_writes_nothing():
    text = """func.func @f(%x: tensor<?xi32>) -> (tensor<?xi32>, tensor<?xi32>) {
      %0 = arith.remsi %x, %x : tensor<?xi32>
      return %x, %0 : tensor<?xi32>, tensor<?xi32>
    }"""
    out = [np.int32([7, 7]), np.int32([7, 7])]
    with pytest.raises(qgemm.Error, match=r":2:12: error: 'arith.remsi' op divides by zero"):
        qgemm.compile(text, backend="eval")(np.int32([1, 0]), out=out)
    assert np.all(np.array(out) == 7)
