"""Block-scaled matrices whose products are exact in f32, for the tests of the simulator."""

import ml_dtypes
import numpy as np

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "s8": np.int8,
    "u8": np.uint8,
    "ue4m3": ml_dtypes.float8_e4m3fn,
    "ue8m0": ml_dtypes.float8_e8m0fnu,
}


def make_values(random, shape, kind):
    if kind in ("s8", "u8"):
        return random.integers(0, 256, shape).astype(TYPES[kind])
    if kind == "ue8m0":
        return (2.0 ** random.integers(-2, 3, shape)).astype(TYPES[kind])
    return (random.integers(0 if kind == "ue4m3" else -24, 25, shape) / 4).astype(TYPES[kind])


def pack_nibbles(values):
    codes = values.view(np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4


def multiply(a, b, a_scales=None, b_scales=None):
    """The product of [M, K] and [N, K], whose scales cut K into equal blocks."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    if a_scales is not None:
        block = a.shape[1] // a_scales.shape[1]
        a = a * a_scales.astype(np.float64).repeat(block, 1)
        b = b * b_scales.astype(np.float64).repeat(block, 1)
    return a @ b.T
