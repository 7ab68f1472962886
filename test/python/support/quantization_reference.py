"""The formats in NumPy and ml_dtypes, and inputs that are hard to quantize."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

F32, F16, BF16 = np.float32, np.float16, ml_dtypes.bfloat16
E2M1, E4M3, E5M2 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
E2M3, E3M2 = ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn
E8M0 = ml_dtypes.float8_e8m0fnu
finfo: Any = ml_dtypes.finfo
ALL = None
Block = tuple[int | None, ...]


@dataclass(frozen=True)
class Spec:
    """A format of matrices. `code` is a float type, or the range of an integer."""

    code: Any
    block: Block
    scale: Any = F32
    asymmetric: bool = False
    two_level: bool = False

    @property
    def is_integer(self) -> bool:
        return isinstance(self.code, tuple)

    @property
    def limits(self) -> Any:
        if self.is_integer:
            return np.array(self.code, F32)
        return np.array([finfo(self.code).min, finfo(self.code).max], F32)

    @property
    def bits(self) -> int:
        if self.is_integer:
            return int(self.code[1] - self.code[0]).bit_length()
        return int(finfo(self.code).bits)


INT8, UINT8, INT4, UINT4 = (-128, 127), (0, 255), (-8, 7), (0, 15)
SPECS = {
    "nvfp4": Spec(E2M1, (1, 16), E4M3, two_level=True),
    "mxfp4": Spec(E2M1, (1, 32), E8M0),
    "mxfp8": Spec(E4M3, (1, 32), E8M0),
    "mxfp8_e5m2": Spec(E5M2, (1, 32), E8M0),
    "fp8_tensor": Spec(E4M3, (ALL, ALL)),
    "fp8_row": Spec(E4M3, (1, ALL)),
    "fp8_1x128": Spec(E4M3, (1, 128)),
    "fp8_128x128": Spec(E4M3, (128, 128)),
    "fp8_1x128_e8m0": Spec(E4M3, (1, 128), E8M0),
    "fp8_e5m2_row": Spec(E5M2, (1, ALL)),
    "int8_tensor": Spec(INT8, (ALL, ALL)),
    "int8_column": Spec(INT8, (ALL, 1)),
    "int8_1x32": Spec(INT8, (1, 32)),
    "int8_asym_row": Spec(INT8, (1, ALL), asymmetric=True),
    "uint8_tensor": Spec(UINT8, (ALL, ALL), asymmetric=True),
    "int4_1x32_f16": Spec(INT4, (1, 32), F16),
    "int4_row": Spec(INT4, (1, ALL)),
    "int4_asym_32x1_bf16": Spec(INT4, (32, 1), BF16, asymmetric=True),
    "uint4_1x128_f16": Spec(UINT4, (1, 128), F16, asymmetric=True),
    "int2_3x24": Spec((-2, 1), (3, 24)),
}
# Also those whose codes take two arrays.
ALL_SPECS = SPECS | {"mxfp6": Spec(E2M3, (1, 32), E8M0), "mxfp6_e3m2": Spec(E3M2, (1, 32), E8M0)}


def saturate(values: Any, dtype: Any) -> Any:
    if dtype is F32:
        return values
    top = float(finfo(dtype).max)
    if dtype in (E2M1, E2M3, E3M2):
        values = np.where(np.isnan(values), top, values)
    return np.clip(values, -top, top).astype(dtype)


def to_integers(values: Any, limits: Any) -> Any:
    return np.clip(np.rint(np.where(np.isnan(values), 0, values)), *limits).astype(np.int32)


def reduce_blocks(ufunc: np.ufunc, values: Any, block: Block) -> Any:
    for axis, size in enumerate(block):
        extent = values.shape[axis]
        values = ufunc.reduceat(values, np.arange(0, extent, size or extent), axis)
    return values


def spread(values: Any, block: Block, shape: tuple[int, ...]) -> Any:
    indices = [np.arange(n) // (size or n) for n, size in zip(shape, block, strict=True)]
    return values[np.ix_(*indices)]


def divide(a: Any, b: Any) -> Any:
    """A divisor of zero gives zero."""
    return a / np.where(b == 0, F32(np.inf), b)


def power_of_two_scale(amax: Any, spec: Spec, rule: str) -> Any:
    """The rules by their exponents, as the producers state them."""
    top = spec.limits[1]
    wanted = amax / top if rule == "rceil" else amax
    fraction, exponent = np.frexp(np.minimum(wanted, np.finfo(F32).max).astype(np.float64))
    exponent = np.where(wanted == 0, -1000, exponent - 1)
    if rule in ("ceil", "rceil"):
        exponent += fraction > 0.5
    if rule == "even":
        exponent += fraction >= 1 - 2.0 ** -(finfo(spec.code).nmant + 2)
    if rule != "rceil":
        exponent -= int(np.log2(top))
    power = np.ldexp(1.0, np.clip(exponent, -127, 127))
    return np.where(np.isnan(amax), np.nan, power).astype(F32)


@dataclass
class Encoded:
    codes: Any
    scales: Any
    zeros: Any = None
    g: Any = None


@np.errstate(all="ignore")
def encode(x: Any, spec: Spec, g: Any = None, rule: str | None = None) -> Encoded:
    """The plain recipe, or one of the rules for power-of-two scales."""
    x = x.astype(F32)
    least, top = spec.limits
    if spec.two_level and g is None:
        g = np.abs(x).max() / F32(6 * 448) or 1
    tensor_scale = F32(1 if g is None else g)
    amax = reduce_blocks(np.maximum, np.abs(x), spec.block)
    low = np.minimum(reduce_blocks(np.minimum, x, spec.block), 0)
    high = np.maximum(reduce_blocks(np.maximum, x, spec.block), 0)
    if rule or spec.scale is E8M0:
        scales = power_of_two_scale(amax, spec, rule or "floor").astype(spec.scale)
    elif spec.asymmetric:
        scales = saturate(np.abs(high - low) / (top - least), spec.scale)
    else:
        scales = saturate(amax / (top * tensor_scale), spec.scale)
    step = scales.astype(F32) * tensor_scale
    scaled = divide(x, spread(step, spec.block, x.shape))
    zeros = None
    if spec.asymmetric:
        zeros = to_integers(least - divide(low, step), UINT8 if least == 0 else INT8)
        scaled = np.rint(scaled) + spread(zeros, spec.block, x.shape)
    codes = to_integers(scaled, spec.limits) if spec.is_integer else saturate(scaled, spec.code)
    return Encoded(codes, scales, zeros, g and F32(g))


@np.errstate(all="ignore")
def decode(encoded: Encoded, spec: Spec) -> Any:
    values = encoded.codes.astype(F32)
    if spec.asymmetric:
        values -= spread(encoded.zeros.astype(F32), spec.block, values.shape)
    values *= spread(encoded.scales.astype(F32), spec.block, values.shape)
    return values if encoded.g is None else values * encoded.g


def pack(codes: Any, bits: int) -> Any:
    """Codes of less than a byte share bytes along a row, the first in the lowest bits."""
    if bits == 8:
        return codes.astype(np.uint8) if codes.dtype.kind in "iu" else codes
    fields = codes.astype(np.uint8) if codes.dtype.kind in "iu" else codes.view(np.uint8)
    count = 8 // bits
    fields = np.pad(fields & (1 << bits) - 1, [(0, 0), (0, -fields.shape[1] % count)])
    return np.bitwise_or.reduce([fields[:, i::count] << i * bits for i in range(count)])


def lay_out(scales: Any, layout: str) -> Any:
    if layout != "128x4":
        return scales.T.copy() if layout == "transposed" else scales
    rows, columns = scales.shape
    tiles = -(-columns // 4)
    stored = np.zeros((-(-rows // 128) * 128, 4 * tiles), f"u{scales.itemsize}").view(scales.dtype)
    r, c = np.indices(scales.shape)
    stored.ravel()[(r // 128 * tiles + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4] = (
        scales
    )
    return stored


def assert_same_bits(actual: Any, expected: Any, what: str = "") -> None:
    """Any NaN equals any other, and -0 differs from +0."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.itemsize) == (expected.shape, expected.itemsize), what
    bits = f"u{actual.itemsize}"
    same = actual.view(bits) == expected.view(bits)
    with np.errstate(invalid="ignore"):
        same |= np.isnan(actual.astype(F32)) & np.isnan(expected.astype(F32))
    assert same.all(), (
        f"{what}: {(~same).sum()} of {same.size} differ, first at {np.argwhere(~same)[0]}: "
        f"{actual[~same][:4]}, expected {expected[~same][:4]}"
    )


def assert_encoded(q: Any, encoded: Encoded, spec: Spec, layout: str = "row") -> None:
    if spec.two_level:
        assert_same_bits(q.global_scale, encoded.g, "global scale")
    assert_same_bits(q.scales, lay_out(encoded.scales, layout), "scales")
    if spec.asymmetric:
        assert_same_bits(q.zero_points, lay_out(encoded.zeros.astype(np.uint8), layout), "zeros")
    if spec.bits == 6:
        assert_same_bits(q.high_bits, pack(encoded.codes.view(np.uint8) >> 4, 2), "high bits")
    assert_same_bits(q.data, pack(encoded.codes, 4 if spec.bits == 6 else spec.bits), "data")


def make_input(shape: tuple[int, int], dtype: Any = F32, octaves: int = 8) -> Any:
    """Rows of many magnitudes. Every third is on a coarse grid, so that it is full of ties."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape)
    x[::3] = np.round(x[::3] * 8) / 8
    x[1::7] = np.abs(x[1::7])
    x[2::7] = -np.abs(x[2::7])
    return (x * 2.0 ** rng.integers(-octaves, octaves + 1, (shape[0], 1))).astype(dtype)


def make_extremes(columns: int) -> Any:
    """A row for every binade of f32, and rows of zeros of either sign."""
    rng = np.random.default_rng(1)
    x = rng.uniform(-2, 2, (280, columns)) * 2.0 ** np.arange(-153, 127)[:, None]
    x[:, ::9] *= 2.0**-40
    x[0], x[1], x[:, 5] = 0.0, -0.0, -0.0
    x[-1, :2] = np.finfo(F32).max, np.finfo(F32).min
    return x.astype(F32)
