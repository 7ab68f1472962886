"""Norms and quantizers that run in the launch of a matmul with few rows."""

import re

import ml_dtypes
import numpy as np
import pytest

import qgemm
from qgemm.formats.encoding import Encoding
from qgemm.formats.format import get_format
from qgemm.ir import F32, TYPES, Builder, Groups, Recipe, loops
from qgemm.ir.types import I32, ROWS
from support.plans import list_launches_for

BF16, N = TYPES["bfloat16"], 40


def to_bf16(values):
    return np.asarray(values, np.float32).astype(ml_dtypes.bfloat16)


def rounded(values):
    return to_bf16(values).astype(np.float32)


def draw(shape, seed=0):
    """Whole numbers, whose sums of squares are exact in any order."""
    return to_bf16(np.random.default_rng(seed).integers(-7, 8, shape))


def normalize(builder, x, gain):
    """RMSNorm as transformers' models round it."""
    (m, n), k = loops(2), x.shape[1]
    wide = builder.arith("extf", x, to=F32)
    sums = builder.reduce("add", builder.arith("mulf", wide, wide), (1, None))
    scaled = builder.generic(
        x.shape,
        [(wide, [m, n]), (sums, [m, 0])],
        lambda value, total: value / (total / k + 0.25).math("sqrt"),
    )
    narrow = builder.arith("truncf", scaled, to=BF16)
    return builder.generic(x.shape, [(gain, [n]), (narrow, [m, n])], lambda a, b: a * b)


def expect_normalized(x, gain):
    x = np.float32(x)
    mean = (x * x).sum(1, keepdims=True) / np.float32(x.shape[1])
    return rounded(np.float32(gain) * rounded(x / np.sqrt(mean + np.float32(0.25))))


def write(rows, k, activations=None, schedule="", **attributes):
    """Returns the product of the normalized sum of two arguments, and that sum."""
    builder = Builder()
    x, residual = (builder.argument(BF16, (rows, k)) for _ in range(2))
    gain, w = builder.argument(BF16, (k,)), builder.argument(TYPES["int8"], (N, k))
    total = builder.arith("addf", x, residual)
    y = normalize(builder, total, gain)
    if activations:
        y = Encoding.of(get_format(activations), y.shape).round_trip(builder, y, Recipe(), {})
    w = builder.dequantize(w, (None, None), {"scales": builder.splat(0.5, F32, ())}, F32)
    results = [builder.matmul(y, w, schedule=schedule), total]
    return builder.finish("layer", results, **{"prologue_rows": 16, **attributes})


def expect_product(found, lhs, w):
    lhs, w = np.float64(lhs), np.float64(w)
    # A rounding to bf16 that is left out would be 50 times as much.
    bound = 2e-6 * np.abs(lhs) @ np.abs(w).T
    assert (np.abs(found - lhs @ w.T) <= bound).all()


def check(function, m, k, activations=None):
    """Returns the number of launches."""
    x, residual, gain = draw((m, k), 1), draw((m, k), 2), to_bf16(draw(k, 3) / 3)
    w = np.int8(draw((N, k), 4))
    y, total = function(x, residual, gain, w)
    np.testing.assert_array_equal(total, x + residual)
    lhs = expect_normalized(x + residual, gain)
    if activations:
        lhs = qgemm.dequantize(qgemm.quantize(lhs, activations, backend="eval"), backend="eval")
    expect_product(y, lhs, w / 2)
    return len(list_launches_for(function, [x, residual, gain, w]))


@pytest.mark.parametrize("activations", [None, "int8_row"])
def test_up_to_16_rows_take_one_launch(device_backend, activations):
    function = qgemm.compile(write(ROWS, 1104, activations), "sm_90a", device_backend)
    launches = {m: check(function, m, 1104, activations) for m in (0, 1, 2, 7, 11, 16, 17)}
    assert launches == {0: 1, 1: 1, 2: 1, 7: 1, 11: 1, 16: 1, 17: 2}


@pytest.mark.parametrize(("k", "most"), [(512, 16), (1024, 8), (9000, 1)])
def test_by_default_long_rows_are_fewer(k, most):
    function = qgemm.compile(write(ROWS, k, prologue_rows=False), "sm_90a", "eval")
    counts = [len(list_launches_for(function, [np.empty((m, k))])) for m in (most, most + 1)]
    assert counts == [1, 2]


@pytest.mark.parametrize("activations", ["fp8_1x128", "int8_1x32", "mxfp4", "fp8_tensor"])
@pytest.mark.parametrize("m", [1, 5])
def test_codes_and_scales_stay_in_shared_memory(device_backend, activations, m):
    function = qgemm.compile(write(m, 640, activations), "sm_90a", device_backend)
    assert check(function, m, 640, activations) == 1
    assert function.remarks == []


@pytest.mark.parametrize(
    "fields",
    [
        "columns = 48, teams = 1, warps = 3",
        "columns = 48, teams = 2, warps = 6",
        "columns = 16, teams = 4, warps = 4, split = 2",
        "columns = 112, teams = 1, warps = 7, stages = 1",
    ],
)
def test_any_warps_share_the_rows(device_backend, fields):
    text = write(3, 2056, schedule=f"#qgemm.schedule<atom = mma_sync, {fields}>")
    assert check(qgemm.compile(text, "sm_90a", device_backend), 3, 2056) == 1


@pytest.mark.parametrize("chip", ["sm_80", "sm_100a", "sm_120a"])
def test_other_chips_have_prologues_too(chip):
    assert check(qgemm.compile(write(4, 500), chip, "sim"), 4, 500) == 1


@pytest.mark.parametrize(
    ("text", "k", "reason"),
    [
        (write(16, 8192), 8192, "too much shared memory"),
        (write(16, 64, batch_invariant=True), 64, "operands from memory"),
        (write(16, 64, prologue_rows=8), 64, "a matmul reads it$"),
        (
            write(16, 4096, schedule="#qgemm.schedule<columns = 16, teams = 1, warps = 1>"),
            4096,
            "no room for a prologue",
        ),
        (
            write(16, 64).replace(">) attributes", "> {qgemm.in_place = 1}) attributes"),
            64,
            "an argument that a result overwrites",
        ),
    ],
    ids=["long", "invariant", "limit", "schedule", "in_place"],
)
def test_what_cannot_be_a_prologue_says_why(text, k, reason):
    function = qgemm.compile(text, "sm_90a", "sim")
    assert check(function, 16, k) == 2
    assert any(re.search(reason, line) for line in "\n".join(function.remarks).splitlines())


def test_steps_of_different_shapes_follow_each_other(device_backend):
    builder, (m, block, n) = Builder(), loops(3)
    x, gain = builder.argument(BF16, (ROWS, 384)), builder.argument(BF16, (384,))
    w = builder.argument(BF16, (N, 384))
    blocks = builder.expand(normalize(builder, x, gain), (ROWS, 6, 64), [[0], [1, 2]])
    tops = builder.reduce("maximum", builder.convert(blocks, F32), (1, 1, None))
    reads = [(blocks, [m, block, n]), (tops, [m, block, 0])]
    lowered = builder.generic(blocks.shape, reads, lambda a, top: a - top.cast(BF16))
    y = builder.matmul(builder.collapse(lowered, x.shape, [[0], [1, 2]]), w)
    function = qgemm.compile(builder.finish("f", [y]), "sm_90a", device_backend)
    for rows in (1, 6):
        arguments = [draw((rows, 384)), draw(384, 1), draw((N, 384), 2)]
        lhs = expect_normalized(*arguments[:2]).reshape(rows, 6, 64)
        lhs = rounded(lhs - lhs.max(2, keepdims=True)).reshape(rows, 384)
        expect_product(function(*arguments), lhs, arguments[2])
        assert len(list_launches_for(function, arguments)) == 1


def test_later_matmuls_read_what_the_first_has_normalized(device_backend):
    builder = Builder()
    x, gain = builder.argument(BF16, (2, 256)), builder.argument(BF16, (256,))
    y = normalize(builder, x, gain)
    results = [builder.matmul(y, builder.argument(BF16, (n, 256))) for n in (N, 72)]
    function = qgemm.compile(builder.finish("f", results), "sm_90a", device_backend)
    arguments = [draw((2, 256)), draw(256, 1), draw((N, 256), 2), draw((72, 256), 3)]
    for found, w in zip(function(*arguments), arguments[2:], strict=True):
        expect_product(found, expect_normalized(*arguments[:2]), w)
    assert len(list_launches_for(function, arguments)) == 2


def test_the_experts_of_one_row_share_its_norm(device_backend):
    builder = Builder()
    x, gain = builder.argument(BF16, (1, 256)), builder.argument(BF16, (256,))
    w, chosen = builder.argument(BF16, (5, N, 256)), builder.argument(I32, (1, 3))
    y = builder.matmul(normalize(builder, x, gain), w, Groups(chosen, "indices"))
    function = qgemm.compile(builder.finish("f", [y]), "sm_90a", device_backend)
    arguments = [draw((1, 256)), draw(256, 1), draw((5, N, 256), 2), np.int32([[4, 0, 2]])]
    lhs = expect_normalized(*arguments[:2])
    for found, number in zip(function(*arguments)[0], (4, 0, 2), strict=True):
        expect_product(found, lhs, arguments[2][number])
    assert len(list_launches_for(function, arguments)) == 1
