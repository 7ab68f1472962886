// RUN: qgemm-opt %s | qgemm-opt --mlir-print-local-scope | FileCheck %s
// RUN: qgemm-opt %s --mlir-print-op-generic | qgemm-opt --mlir-print-local-scope | FileCheck %s

gpu.module @kernels {
  gpu.func @double(%x: !qgemm.buffer<f32, 16>, %y: !qgemm.buffer<f32, 16>, %m: i32) kernel {
    gpu.return
  }
  gpu.func @copy(%map: !qgemm.tensor_map) kernel {
    gpu.return
  }
}

// CHECK-LABEL: qgemm.plan @double {
// CHECK-NEXT: %[[X:.*]] = qgemm.plan.buffer argument affine_map<()[s0] -> (s0, 64)> : !qgemm.buffer<f32, 16>
// CHECK-NEXT: %[[Y:.*]] = qgemm.plan.buffer result affine_map<()[s0] -> (s0, 64)>
// CHECK-NEXT: %[[M:.*]] = qgemm.plan.size %[[X]][0]
// CHECK-NEXT: qgemm.plan.launch @kernels::@double(%[[X]], %[[Y]], %[[M]]) :
qgemm.plan @double {
  %x = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !qgemm.buffer<f32, 16>
  %y = qgemm.plan.buffer result affine_map<()[m] -> (m, 64)> : !qgemm.buffer<f32, 16>
  %m = qgemm.plan.size %x[0] : !qgemm.buffer<f32, 16>
  qgemm.plan.launch @kernels::@double(%x, %y, %m)
      : !qgemm.buffer<f32, 16>, !qgemm.buffer<f32, 16>, i32
}

// CHECK-LABEL: qgemm.plan @tensor_map {
// CHECK-NEXT: %[[W:.*]] = qgemm.plan.buffer workspace affine_map<() -> (8, 64)> of(i1) : !qgemm.buffer<i8, 16>
// CHECK-NEXT: %[[MAP:.*]] = qgemm.plan.tensor_map %[[W]] offset 16 extents affine_map<() -> (48, 8)>
// CHECK-SAME: strides [64] box [32, 8] swizzle 32
// CHECK-NEXT: qgemm.plan.launch @kernels::@copy(%[[MAP]]) {cluster = 2 : i64, dependent, persistent,
// CHECK-SAME: shared_bytes = 256 : i64, threads = 128 : i64, tiles = affine_map<() -> (2)>}
qgemm.plan @tensor_map {
  %w = qgemm.plan.buffer workspace affine_map<() -> (8, 64)> of(i1) : !qgemm.buffer<i8, 16>
  %map = qgemm.plan.tensor_map %w offset 16 extents affine_map<() -> (48, 8)>
      strides [64] box [32, 8] swizzle 32 : !qgemm.buffer<i8, 16>
  qgemm.plan.launch @kernels::@copy(%map) {tiles = affine_map<() -> (2)>, threads = 128,
      cluster = 2, shared_bytes = 256, persistent, dependent} : !qgemm.tensor_map
}
