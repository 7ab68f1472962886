"""Hand-written kernels that say how they are launched."""

import numpy as np
import pytest

import qgemm

REVERSE = """!shared = memref<64xf32, #gpu.address_space<workgroup>>
gpu.module @kernels {
  gpu.func @reverse(%x: memref<?x64xf32>, %scale: f32, %y: memref<?x64xf32>)
      workgroup(%shared: !shared) kernel attributes {
        qgemm.launch = {blocks = affine_map<()[n] -> (n)>, threads = 64, results = 1}} {
    %row = gpu.block_id x
    %i = gpu.thread_id x
    %last = arith.constant 63 : index
    %mine = memref.load %x[%row, %i] : memref<?x64xf32>
    memref.store %mine, %shared[%i] : !shared
    gpu.barrier
    %j = arith.subi %last, %i : index
    %other = memref.load %shared[%j] : !shared
    %scaled = arith.mulf %other, %scale : f32
    memref.store %scaled, %y[%row, %i] : memref<?x64xf32>
    gpu.return
  }
}"""
X = np.arange(3 * 64, dtype=np.float32).reshape(3, 64)


def test_python_launches_it(device_backend):
    reverse = qgemm.compile(REVERSE, backend=device_backend)
    np.testing.assert_array_equal(reverse(X, 2.0), 2 * X[:, ::-1])


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [("gpu.barrier", "", "data race|reads unwritten"), ("-> (n)", "-> (n + 1)", "out of bounds")],
)
def test_the_simulator_checks_it(right, wrong, report):
    with pytest.raises(qgemm.Error, match=report):
        qgemm.compile(REVERSE.replace(right, wrong), backend="sim")(X, 2.0)
