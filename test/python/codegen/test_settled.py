"""Weights that no running kernel writes are read before the wait for the previous kernel."""

from dataclasses import replace

import numpy as np
import pytest

import qgemm
from qgemm.ops.linear import Linear


def write(rows, n, k, schedule=""):
    rng = np.random.default_rng(0)
    codes = rng.integers(-8, 8, (n, k))
    scales = np.exp2(rng.integers(-2, 2, (n, k // 128))).astype(np.float16)
    data = (codes[:, ::2] & 15 | (codes[:, 1::2] & 15) << 4).astype(np.uint8)
    x = rng.integers(-2, 3, (rows, k)).astype(np.float16)
    spec = qgemm.TensorSpec(qgemm.Format("int4", (1, 128), "float16"), (n, k))
    linear = Linear(spec, "float16", rows=rows, schedule=schedule, result="float32")
    return linear, (data, scales, x), x.astype(float) @ (codes * scales.repeat(128, 1)).T


@pytest.mark.parametrize(
    ("rows", "n", "k", "schedule"),
    [
        (1, 64, 256, ""),
        (3, 48, 8192, ""),
        (16, 64, 4096, "#qgemm.schedule<atom = mma_sync, split = 2, stages = 3>"),
        (70, 256, 1024, "#qgemm.schedule<atom = wgmma_swapped, stages = 4, split = 2>"),
    ],
    ids=["fewer steps than slots", "more steps", "a cluster", "many rows"],
)
def test_the_ring_is_filled_before_the_wait(device_backend, rows, n, k, schedule):
    linear, arguments, expected = write(rows, n, k, schedule)
    function = qgemm.compile(
        replace(linear, settled=True).write(), "sm_90a", device_backend, sm_count=4
    )
    np.testing.assert_array_equal(function(*arguments), expected)
    # The copies take the place of prefetches. The simulator refuses an early read of `x`.
    plain = qgemm.compile(linear.write(), "sm_90a", "eval", sm_count=4).ptx
    assert ("prefetch.tensor." in plain, "prefetch.tensor." in function.ptx) == (True, False)


@pytest.mark.parametrize("rows", [1, 9])
def test_a_kernel_may_leave_room_and_fill_its_whole_ring(device_backend, rows):
    linear, arguments, expected = write(rows, 128, 8192)
    text = replace(linear, settled=True).write()
    roomy = text.replace("attributes {", "attributes {qgemm.leave_room, ")
    function = qgemm.compile(roomy, "sm_90a", device_backend, sm_count=2)
    np.testing.assert_array_equal(function(*arguments), expected)
    (launch,) = function.plan["functions"][0]["launches"]
    assert 2 * (launch["shared_bytes"] + 1024) <= 228 << 10
    assert ".minnctapersm 2" in function.ptx


@pytest.mark.parametrize("chip", ["sm_75", "sm_80", "sm_90a"])
@pytest.mark.parametrize("k", [1024, 1152])
def test_one_row_takes_one_copy_a_step(chip, k):
    linear, arguments, expected = write(1, 64, k, "#qgemm.schedule<depth = 256, stages = 2>")
    function = qgemm.compile(linear.write(), chip, "sim")
    np.testing.assert_array_equal(function(*arguments), expected)
    assert function.ptx.count("cp.async.bulk.tensor") == 2 * (chip == "sm_90a")


def test_an_argument_that_changes_in_place_is_not_settled():
    text = """func.func @f(%x: tensor<8xf32> {qgemm.settled})
        -> (tensor<8xf32> {qgemm.in_place = 0}) {
      %y = arith.negf %x : tensor<8xf32>
      return %y : tensor<8xf32>
    }"""
    with pytest.raises(qgemm.Error, match=r"expected no 'qgemm\.settled' on argument 0"):
        qgemm.compile(text)
