// RUN: qgemm-opt %s | qgemm-opt --mlir-print-local-scope | FileCheck %s
// RUN: qgemm-opt %s --mlir-print-op-generic | qgemm-opt --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!tile = !qgemm.shared<64x32xf32>
!memory = !qgemm.tmem<128, f32>
!sums = tensor<128x128xf32>
!operand = !qgemm.shared<128x64xf16>

// CHECK-LABEL: @scratch
func.func @scratch() {
  // CHECK: qgemm.scratch 64 align 16 : !llvm.ptr<3>
  %lasting = qgemm.scratch 64 align 16 : !llvm.ptr<3>
  // CHECK: %[[BRIEF:.*]] = qgemm.scratch 8 align 4 synchronized : !llvm.ptr<3>
  %brief = qgemm.scratch 8 align 4 synchronized : !llvm.ptr<3>
  // CHECK: qgemm.scratch.free %[[BRIEF]] : !llvm.ptr<3>
  qgemm.scratch.free %brief : !llvm.ptr<3>
  return
}

// CHECK-LABEL: @copies_out
func.func @copies_out(%x: tensor<64x32xf32>, %b: !floats, %map: !qgemm.tensor_map, %i: i32) {
  // CHECK: %[[TILE:.*]] = qgemm.local_alloc : !qgemm.shared<64x32xf32>
  %tile = qgemm.local_alloc : !tile
  // CHECK: qgemm.local_store %arg0, %[[TILE]] : tensor<64x32xf32>, !qgemm.shared<64x32xf32>
  qgemm.local_store %x, %tile : tensor<64x32xf32>, !tile
  // CHECK: qgemm.copy_out %[[TILE]], %arg1[%arg3, %arg3] () at affine_map<(d0, d1) -> (d0 * 64 + d1)>
  // CHECK-SAME: within affine_map<() -> (200, 64)>
  qgemm.copy_out %tile, %b[%i, %i] () at #rows within #limits : !tile, !floats
  // CHECK: qgemm.copy_out.box %[[TILE]], %arg2[%arg3, %arg3] : !qgemm.shared<64x32xf32>
  qgemm.copy_out.box %tile, %map[%i, %i] : !tile
  // CHECK: qgemm.copy_out.wait pending 3
  qgemm.copy_out.wait pending 3
  return
}

// CHECK-LABEL: @tensor_memory
func.func @tensor_memory(%x: !sums, %a: !operand) {
  // CHECK: %[[MEMORY:.*]] = qgemm.tmem.alloc : !qgemm.tmem<128, f32>
  %memory = qgemm.tmem.alloc : !memory
  // CHECK: %[[STAGING:.*]] = qgemm.tmem.alloc at 128 : !qgemm.tmem<8, i32>
  %staging = qgemm.tmem.alloc at 128 : !qgemm.tmem<8, i32>
  // CHECK: qgemm.tmem.store %arg0, %[[MEMORY]] : tensor<128x128xf32>, !qgemm.tmem<128, f32>
  qgemm.tmem.store %x, %memory : !sums, !memory
  // CHECK: qgemm.mma.start tcgen05 %arg1, %arg1 into %[[MEMORY]] staging(%[[STAGING]] : !qgemm.tmem<8, i32>)
  %running = qgemm.mma.start tcgen05 %a, %a into %memory staging(%staging : !qgemm.tmem<8, i32>)
      : !operand, !operand -> !memory
  // CHECK: qgemm.tmem.load %[[MEMORY]] : !qgemm.tmem<128, f32> -> tensor<128x128xf32>
  %y = qgemm.tmem.load %memory : !memory -> !sums
  return
}
