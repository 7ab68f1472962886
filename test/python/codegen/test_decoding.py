"""The cheap ways to decode weights give every code and every scale its exact value."""

import re

import ml_dtypes
import numpy as np
import pytest

import qgemm
from qgemm.formats.format import get_format
from qgemm.ops.linear import Linear
from support.weight_reference import FORMATS, make_weight

BF16 = ml_dtypes.bfloat16
ORDERS = ["plain", "pairs_v1"]
K = 256
INT4 = {
    "signed": get_format("int4_1x128_bf16"),
    "less 8": get_format("uint4_sym_1x128_bf16"),
    "less 5": qgemm.Format("uint4", (1, 128), "float16", zero=5),
}


def compile_linear(spec, rows, schedule, backend, activations=None, is_rebased=False):
    linear = Linear(
        spec,
        "bfloat16",
        activations=activations and get_format(activations),
        rows=rows,
        schedule=f"#qgemm.schedule<{schedule}>",
        result="float32",
        is_rebased=is_rebased,
    )
    return qgemm.compile(linear.write(), "sm_90a", backend)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "schedule",
    [
        "atom = mma_sync, columns = 64, warps = 4, teams = 1, depth = 256, depth_run = 2",
        "atom = mma_sync, columns = 64, warps = 4, teams = 1, depth = 256, depth_run = 16",
        "atom = mma_sync, columns = 64, warps = 4, teams = 1, depth = 256, depth_run = 32",
        "atom = wgmma_swapped, split = 1",
    ],
)
def test_every_mxfp4_scale_in_every_place(device_backend, schedule, order):
    """Scales above 1 take a branch. Each row has another one, beside small ones."""
    weight = make_weight(FORMATS["mxfp4"], 256, K)
    exponents = weight.scales.view(np.uint8)
    exponents[:] = 120
    exponents[np.arange(256), np.arange(256) % 8] = np.arange(256)
    w = weight.store(order)
    # A row of x picks one weight.
    picks = np.arange(16) * 17
    x = np.eye(K, dtype=BF16)[picks]
    found = compile_linear(w.spec, 16, schedule, device_backend)(*w.parts.values(), x)
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.float32(weight.decode())
        expected = np.float32((np.float64(x)[:, None] * values).sum(2))
    np.testing.assert_array_equal(found, expected)


def make_fp8_rows(rows):
    """Their scales are 1, and their sums stay exact in the FP8 tensor cores."""
    x = np.random.default_rng(1).integers(-1, 2, (rows, K)) * 64
    x[:, ::128] = 448
    return x.astype(BF16)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", INT4)
def test_int4_meets_fp8_rows_as_fp8(device_backend, name, order):
    weight = make_weight(INT4[name], 72, K)
    w, x = weight.store(order), make_fp8_rows(40)
    function = compile_linear(w.spec, 40, "atom = wgmma_swapped", device_backend, "fp8_1x128")
    assert ".e4m3.e4m3" in function.ptx
    np.testing.assert_array_equal(function(*w.parts.values(), x), np.float64(x) @ weight.decode().T)


@pytest.mark.parametrize("options", [{}, {"zero": 8}, {"has_zero_points": True}])
def test_two_pairs_of_int4_share_a_shift_on_their_way_to_f16(device_backend, options):
    format = qgemm.Format("uint4" if options else "int4", (1, 128), "float16", **options)
    weight = make_weight(format, 64, K)
    w, x = weight.store("pairs_v1"), np.eye(K, dtype=np.float16)[::17]
    schedule = "#qgemm.schedule<atom = mma_sync, columns = 64, warps = 4, depth = 256>"
    linear = Linear(w.spec, "float16", rows=len(x), schedule=schedule, result="float32")
    function = qgemm.compile(linear.write(), "sm_90a", device_backend)
    # The bits of 64, whose fraction has a nibble's own place count 1.
    assert re.search(f"{0x54005400}|{0x54805480}|0x54[08]054[08]0", function.ptx)
    np.testing.assert_array_equal(function(*w.parts.values(), x), weight.decode().T[::17])


def test_a_schedule_for_16_bits_still_fits(device_backend):
    weight = make_weight(FORMATS["int4_1x128_bf16"], 72, K)
    w, x = weight.store("plain"), make_fp8_rows(40)
    function = compile_linear(
        w.spec, 40, "atom = wgmma_swapped, depth_run = 2", device_backend, "fp8_row"
    )
    assert ".e4m3.e4m3" not in function.ptx
    np.testing.assert_array_equal(function(*w.parts.values(), x), np.float64(x) @ weight.decode().T)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("atom", ["wgmma", "wgmma_swapped"])
def test_rebased_mxfp4_meets_fp8_rows_as_fp8(device_backend, atom, order):
    weight = make_weight(FORMATS["mxfp4"], 72, K)
    weight.scales.view(np.uint8)[:] = 60 + np.arange(72)[:, None] + np.arange(8) % 2
    w, x = qgemm.rebase(weight.store(order), backend="eval"), make_fp8_rows(40)
    function = compile_linear(
        w.relative.spec, 40, f"atom = {atom}", device_backend, "fp8_1x128", True
    )
    assert ".e4m3.e4m3" in function.ptx
    found = function(*w.relative.parts.values(), w.row_scales, x)
    np.testing.assert_array_equal(found, np.float64(x) @ weight.decode().T)


@pytest.mark.parametrize("activations", [None, "fp8_1x128"])
def test_linear_takes_rebased_weights(backend, activations):
    weight = make_weight(FORMATS["mxfp4"], 24, K)
    w, x = qgemm.rebase(weight.store("plain"), backend="eval"), make_fp8_rows(3)
    assert isinstance(w, qgemm.RebasedTensor)
    found = qgemm.linear(x, w, backend=backend, activations=activations)
    np.testing.assert_array_equal(found, (np.float64(x) @ weight.decode().T).astype(BF16))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    ("name", "activations", "atom"),
    [
        ("fp8_row", "fp8_row", "wgmma_swapped"),
        ("fp8_row", None, "mma_sync"),
        ("int8_row", "int8_row", "wgmma_swapped"),
        ("int4_1x128_bf16", "int8_row", "wgmma_swapped"),
        ("nvfp4", None, "wgmma_swapped"),
    ],
)
def test_no_order_is_loaded_byte_by_byte(name, activations, atom, order):
    spec = qgemm.TensorSpec(get_format(name), (256, 1024), order=order)
    ptx = compile_linear(spec, 64, f"atom = {atom}", "eval", activations).ptx
    assert "mma" in ptx
    assert "ld.shared.b8" not in ptx


def test_rows_that_were_bf16_are_exact_in_bf16_again(device_backend):
    """So MXFP8 needs no scaling of sums. The first rows are subnormal, and their scales least."""
    weight = make_weight(FORMATS["mxfp4"], 72, K)
    weight.scales.view(np.uint8)[:] = 190
    codes = np.random.default_rng(1).integers(-7, 8, (40, K))
    x = (codes * 2.0 ** np.arange(-133, -93)[:, None]).astype(BF16)
    w = weight.store("pairs_v1")
    function = compile_linear(w.spec, 40, "atom = wgmma_swapped", device_backend, "mxfp8")
    assert "horizon" not in function.schedules[0]["schedule"]
    np.testing.assert_array_equal(function(*w.parts.values(), x), np.float64(x) @ weight.decode().T)
