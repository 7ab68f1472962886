// RUN: qgemm-opt %s --qgemm-stage-stores | FileCheck %s

// CHECK: %[[T:.*]] = qgemm.local_alloc
// CHECK: qgemm.local_store %{{.*}}, %[[T]]
// CHECK: qgemm.copy_out %[[T]]
gpu.module @kernels {
  gpu.func @f(%b: !qgemm.buffer<f32, 16>, %x: tensor<64x32xf32>) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {epilogue = {stores = 1}}} {
    qgemm.for_tiles() within affine_map<() -> (200, 64)> shape [64, 32] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      qgemm.store %x, %b[%i, %j] () at affine_map<(i, j) -> (i * 64 + j)>
          within affine_map<() -> (200, 64)> step [1, 1] : tensor<64x32xf32>, !qgemm.buffer<f32, 16>
    }
    gpu.return
  }
}
