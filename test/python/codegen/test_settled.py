"""Weights that no running kernel writes are read before the wait for the previous kernel."""

import re

import numpy as np
import pytest

import qgemm
from qgemm.ops.linear import Linear


def declare(text):
    return re.sub(r"(%w_\w*: tensor<[^>]*>)", r"\1 {qgemm.settled}", text)


def write(rows, n, k, schedule=""):
    rng = np.random.default_rng(0)
    codes = rng.integers(-8, 8, (n, k))
    scales = np.exp2(rng.integers(-2, 2, (n, k // 128))).astype(np.float16)
    data = (codes[:, ::2] & 15 | (codes[:, 1::2] & 15) << 4).astype(np.uint8)
    x = rng.integers(-2, 3, (rows, k)).astype(np.float16)
    spec = qgemm.TensorSpec(qgemm.Format("int4", (1, 128), "float16"), (n, k))
    text = Linear(spec, "float16", rows=rows, schedule=schedule, result="float32").write()
    return text, (data, scales, x), x.astype(float) @ (codes * scales.repeat(128, 1)).T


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
    text, arguments, expected = write(rows, n, k, schedule)
    function = qgemm.compile(declare(text), "sm_90a", device_backend, sm_count=4)
    np.testing.assert_array_equal(function(*arguments), expected)
    # The copies take the place of prefetches. The simulator refuses an early read of `x`.
    plain = qgemm.compile(text, "sm_90a", "eval", sm_count=4).ptx
    assert ("prefetch.tensor." in plain, "prefetch.tensor." in function.ptx) == (True, False)


def test_an_argument_that_changes_in_place_is_not_settled():
    text = """func.func @f(%x: tensor<8xf32> {qgemm.settled})
        -> (tensor<8xf32> {qgemm.in_place = 0}) {
      %y = arith.negf %x : tensor<8xf32>
      return %y : tensor<8xf32>
    }"""
    with pytest.raises(qgemm.Error, match=r"expected no 'qgemm\.settled' on argument 0"):
        qgemm.compile(text)
