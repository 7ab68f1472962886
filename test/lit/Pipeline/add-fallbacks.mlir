// RUN: qgemm-opt %s --qgemm-add-fallbacks=chip=sm_100a --mlir-print-local-scope -o %t && FileCheck %s < %t
// RUN: qgemm-opt %s --qgemm-add-fallbacks=chip=sm_90a | FileCheck %s --check-prefix=PROVEN
// RUN: qgemm-opt %t --qgemm-release-fallbacks | FileCheck %s --check-prefix=RELEASED

// The function, and a small probe of its launch, each get a copy that takes a proven atom.
// CHECK: qgemm.fallbacks = [
// CHECK-DAG: original = "linear", portable = "linear_portable"
// CHECK-DAG: original = "[[PROBE:[a-z_0-9]*probe[a-z_0-9]*]]", portable = "[[PROBE]]_portable"
// CHECK: func.func @linear(
// CHECK-NEXT: qgemm.matmul
// CHECK: func.func @[[PROBE]]({{.*}}qgemm.skip
// CHECK: qgemm.product tcgen05
// CHECK: func.func @[[PROBE]]_portable({{.*}}qgemm.skip
// CHECK: qgemm.product mma_sync
// CHECK: func.func @linear_portable({{.*}}qgemm.skip
// CHECK: qgemm.product mma_sync

// PROVEN-NOT: qgemm.fallbacks
// PROVEN: func.func @linear(
// PROVEN-NOT: func.func

// RELEASED-NOT: qgemm.skip
// RELEASED: func.func @linear_portable(
// RELEASED-NOT: qgemm.skip
func.func @linear(%x: tensor<128x256xf16>, %w: tensor<128x256xf16>) -> tensor<128x128xf32> {
  %y = qgemm.matmul %x, %w : tensor<128x256xf16>, tensor<128x256xf16> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}
