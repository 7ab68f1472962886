// A failed run leaves an existing output as it was, even if that is the input.
// RUN: rm -rf %t && mkdir %t && cp %s %t/f.mlir
// RUN: not qgemm-opt %t/f.mlir --qgemm-lower-to-nvvm=chip=sm_1 -o %t/f.mlir
// RUN: cmp %s %t/f.mlir
// RUN: qgemm-opt %t/f.mlir --qgemm-lower-to-nvvm -o %t/f.mlir
// RUN: FileCheck %s < %t/f.mlir
// RUN: ls %t | count 1

// CHECK: qgemm.plan @negate
func.func @negate(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = arith.negf %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
