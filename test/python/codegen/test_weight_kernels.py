"""Every format of weights on the kernels. benchmarks/check_linear.py runs all combinations."""

import numpy as np
import pytest

import qgemm
from support.weight_checks import (
    DEPTHS,
    ORDERS,
    REALS,
    ROWS,
    Case,
    check_decoding,
    check_product,
    list_decoded_formats,
)
from support.weight_reference import FORMATS, make_weight

# Each format meets a kernel for few rows and one for many, in different orders and types.
PRODUCTS = [
    Case(
        name, REALS[(i + j) % 3], ROWS[2 * j + i % 2], ORDERS[(i // 2 + j) % 2], DEPTHS[i // 3 % 3]
    )
    for i, name in enumerate(FORMATS)
    for j in (0, 1)
]
PRODUCTS += [
    Case(name, "bfloat16", m, order, 768, int8_activations=True)
    for name, m, order in [
        ("int4_1x32_f16", 3, "plain"),
        ("uint4_1x128_f16", 37, "pairs_v1"),
        ("executorch_int5", 1, "executorch"),
        ("executorch_int6", 4, "executorch"),
        ("int8_asym_1x32_bf16", 13, "plain"),
    ]
]
PRODUCTS += [Case("int4_1x32_f16", "bfloat16", 3, "plain", 301)]
# How codes are decoded depends on the type of the activations, and on the order.
DECODINGS = [
    Case(name, real, 16, ORDERS[(i + j) % 2])
    for i, name in enumerate(list_decoded_formats())
    for j, real in enumerate(REALS[:2])
]


@pytest.mark.parametrize("case", PRODUCTS, ids=str)
def test_products_are_exact(case, device_backend):
    check_product(case, device_backend)


@pytest.mark.parametrize("case", DECODINGS, ids=str)
def test_codes_decode_with_extreme_scales(case, device_backend):
    check_decoding(case, device_backend)


@pytest.mark.parametrize(
    "case",
    [
        Case("uint4_frac_1x32_f16", "float32", 3, "plain", 1024),
        Case("executorch_int4", "float16", 37, "pairs_v1", 1024),
        Case("q4_k", "bfloat16", 3, "pairs_v1", 1024),
    ],
    ids=str,
)
def test_sums_of_one_sign_keep_the_precision_of_f32(case, device_backend):
    """Taking a shift out of the sum must not cost bits, also where nothing cancels by chance."""
    random = np.random.default_rng(4)
    w = qgemm.quantize(random.standard_normal((32, case.k), np.float32), case.name, backend="eval")
    x = random.uniform(1, 2, (case.m, case.k)).astype(case.real)
    decoded = qgemm.dequantize(w, backend="eval").astype(float)
    w = w.repack(case.order, "eval")
    found = case.compile(w, device_backend)(*w.parts.values(), x)
    error = np.abs(found - x.astype(float) @ decoded.T)
    assert (error <= 2**-22 * (x.astype(float) @ np.abs(decoded).T)).all()


@pytest.mark.parametrize("m", [3, 37])
def test_nan_and_infinity_stay_in_their_rows_and_columns(m, device_backend):
    case = Case("uint4_1x128_f16", "float16", m, "plain", 160)
    weight = make_weight(FORMATS[case.name], 40, case.k)
    x = np.ones((m, case.k), case.real)
    expected = x @ weight.decode().T
    x[1, 0], x[2, -1], weight.scales[7, -1], weight.scales[9, 0] = np.inf, np.nan, np.inf, np.nan
    expected[1:3] = expected[:, [7, 9]] = np.nan
    w = weight.store()
    found = case.compile(w, device_backend)(*w.parts.values(), x)
    np.testing.assert_array_equal(np.where(np.isfinite(found), found, np.nan), expected)
