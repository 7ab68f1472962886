"""Compiled functions under jax.jit."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import qgemm
import qgemm.jax

LAYER = """func.func @f(%x: tensor<?x64xbf16>, %w: tensor<32x64xbf16>, %s: f32)
    -> (tensor<?x32xf32>, tensor<?x64xbf16>) {
  %y = qgemm.matmul %x, %w : tensor<?x64xbf16>, tensor<32x64xbf16> -> tensor<?x32xf32>
  %scaled = linalg.map ins(%y : tensor<?x32xf32>) outs(%y : tensor<?x32xf32>) (%a: f32, %b: f32) {
    %product = arith.mulf %a, %s : f32
    linalg.yield %product : f32
  }
  %negated = arith.negf %x : tensor<?x64xbf16>
  return %scaled, %negated : tensor<?x32xf32>, tensor<?x64xbf16>
}"""
TAKE = """func.func @f(%x: tensor<4x8xf32>, %i: tensor<2xi32>) -> tensor<2x8xf32> {
  %y = qgemm.take %x[%i] : tensor<4x8xf32>, tensor<2xi32> -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}"""
WIDEN = """func.func @f(%x: tensor<4xi32>) -> tensor<4xi64> {
  %y = arith.extsi %x : tensor<4xi32> to tensor<4xi64>
  return %y : tensor<4xi64>
}"""
# The kernel of the mock copies, so this is right on it too.
ON_THE_MOCK = """import ctypes, json, sys
import jax, numpy as np, qgemm, qgemm.jax
from qgemm.runtime.library import library

shim = ctypes.CDLL(sys.argv[1])
handler = ctypes.cast(library().qgemmXlaHandler, ctypes.c_void_p)
ctypes.c_void_p.in_dll(shim, "wrapped").value = handler.value
jax.ffi.register_ffi_target("qgemm_cuda", jax.ffi.pycapsule(shim.onStream), "cpu")
text = '''func.func @f(%x: tensor<?x64xf32>) -> tensor<1x1xf32> {
  %y = qgemm.block_reduce add %x [all, all] : tensor<?x64xf32> -> tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}'''
x = jax.numpy.ones((4096, 64), np.float32)
y = jax.jit(qgemm.jax.wrap(qgemm.compile(text, backend="gpu")))(x).block_until_ready()
print(json.dumps([x.unsafe_buffer_pointer(), y.unsafe_buffer_pointer()]))
"""


@pytest.fixture
def wrap(backend):
    try:
        device = jax.devices("cuda" if backend == "gpu" else "cpu")[0]
    except RuntimeError:
        pytest.skip("JAX has no GPU")
    with jax.default_device(device):
        yield lambda text: qgemm.jax.wrap(qgemm.compile(text, backend=backend))


def draw(*shape):
    return np.random.default_rng(shape).integers(-8, 8, shape).astype(jax.numpy.bfloat16)


def test_a_call_between_other_ops(wrap):
    layer, w = wrap(LAYER), draw(32, 64)

    def model(x):
        y, negated = layer(x + 1, w, 0.5)
        return y - 3, negated

    for rows in (5, 70, 0):
        x = draw(rows, 64)
        for y, negated in (jax.jit(model)(x), model(jax.numpy.asarray(x))):
            np.testing.assert_array_equal(y, (np.float64(x) + 1) @ np.float64(w).T * 0.5 - 3)
            np.testing.assert_array_equal(np.float64(negated), -np.float64(x) - 1)


def test_vmap(wrap):
    x, w = draw(3, 5, 64), draw(32, 64)
    y, _ = jax.vmap(wrap(LAYER), (0, None, None))(x, w, 2.0)
    np.testing.assert_array_equal(y, np.float64(x) @ np.float64(w).T * 2)


def test_mistakes_are_found_while_tracing(wrap):
    layer = jax.jit(wrap(LAYER))
    with pytest.raises(qgemm.Error, match=r"argument 1 of 'f' to have shape \[32, 64\]"):
        layer(draw(5, 64), draw(16, 64), 1.0)
    with pytest.raises(qgemm.Error, match="expected 3 arguments for 'f', but got 1"):
        layer(draw(5, 64))
    with pytest.raises(qgemm.Error, match="expected jax_enable_x64"):
        wrap(WIDEN)(np.zeros(4, np.int32))


def test_a_failed_run_is_an_error_of_jax():
    take = jax.jit(qgemm.jax.wrap(qgemm.compile(TAKE, backend="sim")))
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(Exception, match=r"ind(ex|ices)"):
        take(np.zeros((4, 8), np.float32), np.int32([1, 9])).block_until_ready()


def test_launches_take_xlas_stream_device_and_buffers(tool, mock_gpu, tmp_path, monkeypatch):
    source, shim = Path(__file__).with_name("xla_stream.cpp"), tmp_path / "shim.so"
    tool("c++", "-shared", "-fPIC", "-fpermissive", "-I", jax.ffi.include_dir(), source, "-o", shim)
    monkeypatch.setenv("PYTHONPATH", str(Path(qgemm.__file__).parents[1]), prepend=":")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("MOCK_STATUS", "0")
    x, y = json.loads(tool(sys.executable, "-c", ON_THE_MOCK, shim).stdout)
    launches = mock_gpu.calls("cuLaunchKernelEx")
    assert len(launches) > 1
    assert {(each["stream"], each["device"]) for each in launches} == {(4660, 1)}
    assert x in launches[0]["parameters"]
    assert y in launches[-1]["parameters"]
    assert not {"cuMemAlloc_v2", "cuStreamSynchronize"} & set(mock_gpu.names())
