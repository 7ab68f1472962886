// RUN: qgemm-opt %s --qgemm-lower-kernels --split-input-file --mlir-print-local-scope | FileCheck %s

!floats = !qgemm.buffer<f32, 16>

// CHECK-LABEL: qgemm.plan @parameters
// CHECK: gpu.func @parameters(%[[B:[^:]*]]: !llvm.ptr<1>,
// CHECK-SAME: !llvm.ptr {llvm.align = 64 : i64, llvm.byval = !llvm.array<128 x i8>, llvm.readonly},
// CHECK-SAME: %[[M:[^:]*]]: i32) kernel attributes {nvvm.maxntid = array<i32: 256, 1, 1>, nvvm.minctasm = 1 : i32}
// CHECK-NEXT: llvm.store %[[M]], %[[B]]
qgemm.plan @parameters {
  %b = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !floats
  %m = qgemm.plan.size %b[0] : !floats
  %map = qgemm.plan.tensor_map %b offset 0 extents affine_map<()[m] -> (64, m)>
      strides [256] box [32, 8] swizzle 128 : !floats
  qgemm.plan.launch @kernels::@parameters(%b, %map, %m)
      {min_blocks = 1, threads = 256, tiles = affine_map<()[m] -> (m)>} : !floats, !qgemm.tensor_map, i32
}
gpu.module @kernels {
  gpu.func @parameters(%b: !floats, %map: !qgemm.tensor_map, %m: i32) kernel attributes {qgemm.warps = 4} {
    %p = builtin.unrealized_conversion_cast %b : !floats to !llvm.ptr<1>
    llvm.store %m, %p : i32, !llvm.ptr<1>
    gpu.return
  }
}
