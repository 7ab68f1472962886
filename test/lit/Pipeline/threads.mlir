// Kernels are lowered side by side, with the output and the errors of one thread.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_90a > %t
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_90a --mlir-disable-threading | diff - %t
// RUN: qgemm-opt %s --qgemm-normalize --qgemm-dispatch --qgemm-place-scales --qgemm-fuse \
// RUN:     --qgemm-select-schedule --qgemm-tile | not qgemm-opt --qgemm-distribute 2>&1 \
// RUN:   | FileCheck %s

// CHECK: error:
// CHECK-NOT: error:
func.func @ragged(%x: tensor<?x200xf16>, %w: tensor<72x200xf16>) -> tensor<?x72xf32>
    attributes {qgemm.dispatch = array<i64: 8, 16, 64>} {
  %y = qgemm.matmul %x, %w : tensor<?x200xf16>, tensor<72x200xf16> -> tensor<?x72xf32>
  return %y : tensor<?x72xf32>
}
