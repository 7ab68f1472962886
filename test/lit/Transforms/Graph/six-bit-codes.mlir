// RUN: qgemm-opt %s --qgemm-expand-quantization --mlir-print-local-scope | FileCheck %s

// Each byte is read once.
// CHECK-LABEL: @unpack
// CHECK: %[[WORDS:.*]] = linalg.generic
// CHECK-SAME: (d0, d1 * 3)>, {{.*}}(d0, d1 * 3 + 1)>, {{.*}}(d0, d1 * 3 + 2)>
// CHECK: %[[BYTES:.*]] = qgemm.unpack %[[WORDS]] : tensor<?x2xi32> -> tensor<?x8xi8>
// CHECK: %[[BITS:.*]] = arith.trunci %[[BYTES]]
// CHECK: arith.bitcast %[[BITS]] : tensor<?x8xi6> to tensor<?x8xf6E2M3FN>
func.func @unpack(%bytes: tensor<?x6xi8>) -> tensor<?x8xf6E2M3FN> {
  %codes = qgemm.unpack %bytes : tensor<?x6xi8> -> tensor<?x8xf6E2M3FN>
  return %codes : tensor<?x8xf6E2M3FN>
}

// CHECK-LABEL: @pack
// CHECK-NOT: qgemm.pack
// CHECK: linalg.generic
// CHECK-SAME: (d0, (d1 * 4) floordiv 3)>, {{.*}}(d0, (d1 * 4) floordiv 3 + 1)>
// CHECK: -> tensor<3x6xi8>
func.func @pack(%codes: tensor<3x8xi6>) -> tensor<3x6xi8> {
  %bytes = qgemm.pack %codes : tensor<3x8xi6> -> tensor<3x6xi8>
  return %bytes : tensor<3x6xi8>
}
