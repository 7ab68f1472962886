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
# Over 48 KiB of shared memory, which only a launch can ask for.
TRANSPOSE = """!bytes = memref<?xi8, #gpu.address_space<workgroup>>
!tile = memref<8x4xf32, #gpu.address_space<workgroup>>
gpu.module @kernels {
  gpu.func @transpose(%x: memref<?x?xf32>, %y: memref<?x?xf32>) kernel attributes {qgemm.launch = {
      extents = affine_map<()[m, n] -> (m, n, n, m)>, threads = [8, 4], results = 1,
      blocks = affine_map<()[m, n] -> (m floordiv 8, n floordiv 4)>, shared_bytes = 65536}} {
    %i = gpu.thread_id x
    %j = gpu.thread_id y
    %row = gpu.global_id x
    %column = gpu.global_id y
    %offset = arith.constant 65408 : index
    %bytes = gpu.dynamic_shared_memory : !bytes
    %tile = memref.view %bytes[%offset][] : !bytes to !tile
    %mine = memref.load %x[%row, %column] : memref<?x?xf32>
    memref.store %mine, %tile[%i, %j] : !tile
    gpu.barrier
    %again = memref.load %tile[%i, %j] : !tile
    memref.store %again, %y[%column, %row] : memref<?x?xf32>
    gpu.return
  }
}"""
# The first warp waits at one barrier, and the second at another.
TWO_BARRIERS = """%wide = arith.index_cast %i : index to i32
    %five = arith.constant 5 : i32
    %all = arith.constant 64 : i32
    %warp = arith.shrui %wide, %five : i32
    nvvm.barrier id = %warp number_of_threads = %all"""
X = np.arange(3 * 64, dtype=np.float32).reshape(3, 64)


def test_python_launches_it(device_backend):
    reverse = qgemm.compile(REVERSE, backend=device_backend)
    np.testing.assert_array_equal(reverse(X, 2.0), 2 * X[:, ::-1])


def test_two_sizes_and_a_grid_of_two_dimensions(device_backend):
    x = X.reshape(16, 12)
    np.testing.assert_array_equal(qgemm.compile(TRANSPOSE, backend=device_backend)(x), x.T)


def test_qgemm_run_launches_it(tool, device_backend, tmp_path):
    x, y = tmp_path / "x.npy", tmp_path / "y.npy"
    np.save(x, X.reshape(24, 8))
    flags = [f"--backend={device_backend}", f"--input={x}", f"--output={y}"]
    tool("qgemm-run", "-", *flags, input=TRANSPOSE)
    np.testing.assert_array_equal(np.load(y), X.reshape(24, 8).T)


def test_the_simulator_checks_dynamic_shared_memory():
    with pytest.raises(qgemm.Error, match="out of bounds"):
        qgemm.compile(TRANSPOSE.replace("65536", "65532"), backend="sim")(X.reshape(16, 12))


def test_the_evaluator_names_the_other_back_ends():
    with pytest.raises(qgemm.Error, match=r":2:1: error: .* use the back end sim or gpu"):
        qgemm.compile(REVERSE, backend="eval")(X, 2.0)


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        ("gpu.barrier", "", "data race|reads unwritten"),
        ("-> (n)", "-> (n + 1)", "out of bounds"),
        ("gpu.barrier", TWO_BARRIERS, "deadlock"),
    ],
    ids=["race", "bounds", "deadlock"],
)
def test_the_simulator_checks_it(right, wrong, report):
    with pytest.raises(qgemm.Error, match=report):
        qgemm.compile(REVERSE.replace(right, wrong), backend="sim")(X, 2.0)
