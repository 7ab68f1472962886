"""Matrices that are views of others are read where they are."""

import json
import sys
from unittest import mock

import numpy as np
import pytest

import qgemm
from qgemm.runtime.library import TensorType, Text
from qgemm.runtime.program import Entry, Program

from .test_eager import pass_for_a_gpu, watch

torch = pytest.importorskip("torch")
ROWS, TRANSPOSED = 1, 2


def write(k=72):
    x, w = f"tensor<?x{k}xf16>", f"tensor<40x{k}xf16>"
    return f"""func.func @f(%x: {x}, %w: {w}) -> tensor<?x40xf32>
        attributes {{qgemm.dispatch = array<i64: 8>}} {{
      %y = qgemm.matmul %x, %w : {x}, {w} -> tensor<?x40xf32>
      return %y : tensor<?x40xf32>
    }}"""


def draw(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float16)


def compile_view(text, number, view):
    return Program(text.encode(), "f.mlir", "sm_90a", views=[(b"f", number, view)])


def simulate(program, x, x_shape, w, w_shape):
    y = np.empty((len(x), 40), np.float32)
    types = [TensorType("f16", x_shape), TensorType("f16", w_shape), TensorType("f32", y.shape)]
    Entry(program, "sim", None).run(types, [each.ctypes.data for each in (x, w, y)])
    np.testing.assert_array_equal(y, np.float32(x) @ np.float32(w).T)


@pytest.mark.parametrize("k", [72, 69])
def test_one_kernel_takes_rows_at_any_distance(k):
    program, w = compile_view(write(k), 0, ROWS), draw(40, k)
    for m, pitch in [(3, 72), (3, 200), (140, 88)]:
        simulate(program, draw(m, pitch)[:, pitch - 72 :][:, :k], (m, pitch // 8, 8), w, w.shape)
    launches = json.loads(program.text(Text.PLAN))["functions"][0]["launches"]
    assert k % 8 or len(launches) == 2
    with pytest.raises(qgemm.Error):
        simulate(program, draw(3, k), (3, 8, 8), w, w.shape)


def test_transposed_weights_need_no_copy():
    program = compile_view(write(), 1, TRANSPOSED)
    simulate(program, draw(140, 72), (140, 72), draw(72, 40).T, (72, 40))
    buffers = json.loads(program.text(Text.PLAN))["functions"][0]["buffers"]
    assert "workspace" not in [each["role"] for each in buffers]


@pytest.mark.parametrize(
    ("text", "number", "view", "message"),
    [
        (write(), 2, ROWS, "with an argument 2"),
        (write("?"), 0, ROWS, "rows of a static length"),
        (write().replace("xf16", "xf32"), 0, TRANSPOSED, "a 16-bit operand"),
    ],
    ids=["number", "dynamic", "wide"],
)
def test_a_view_that_cannot_be_read_is_refused(text, number, view, message):
    with pytest.raises(qgemm.Error, match=message):
        compile_view(text, number, view)


def test_on_the_mock_driver(tool, mock_gpu):
    tool(sys.executable, "-c", f"import {__name__}; {__name__}.run_on_the_mock()")


def run_on_the_mock():
    pass_for_a_gpu()
    function, whole = qgemm.compile(write()), torch.from_numpy(draw(6, 216))
    w = torch.from_numpy(draw(40, 72))
    fused = qgemm.Fused(lambda sums: -sums)
    with mock.patch.object(torch.Tensor, "clone", side_effect=LookupError):
        for x in whole.chunk(3, 1):
            watch(function, x, w)
            watch(fused, x.unflatten(0, (2, 3)), w)
        with pytest.raises(LookupError):
            function(whole[:, 1:73], w)
    with pytest.raises(qgemm.Error, match="72"):
        function(whole[:, :64], w)
    # A result may start where the last row ends.
    memory = torch.zeros(6 * 216 + 6 * 80, dtype=torch.float16)
    x, out = memory[: 6 * 216].view(6, 216)[:, 144:], memory[6 * 216 :].view(torch.float32)
    function(x, w, out=out.view(6, 40))


@pytest.mark.gpu
def test_views_give_what_their_copies_give():
    function, whole = qgemm.compile(write()), torch.from_numpy(draw(144, 3, 216)).cuda()
    w, turned = (torch.from_numpy(each).cuda() for each in (draw(40, 72), draw(72, 40)))
    quantized = qgemm.quantize(w, "int8_row")
    for x in (whole[:, 2, 144:], whole[:2, 0, :72], whole[:72, 0].contiguous().T):
        dense = x.contiguous()
        expected = [function(dense, w), function(dense, turned.T.contiguous())]
        expected.append(qgemm.linear(dense, quantized))
        with mock.patch.object(torch.Tensor, "clone", side_effect=LookupError):
            found = [function(x, w), function(x, turned.T), qgemm.linear(x, quantized)]
        assert all(map(torch.equal, found, expected))
