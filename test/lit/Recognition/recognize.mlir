// RUN: qgemm-opt %s --qgemm-recognize --mlir-print-local-scope --split-input-file --verify-diagnostics | FileCheck %s

// A decoded value with another user stays available to it.
// CHECK-LABEL: @shared
// CHECK-SAME: (%[[X:.*]]: tensor<?x4xf32>, %[[Q:.*]]: tensor<2x4xi8>, %[[C:.*]]: tensor<?x2xf32>)
// CHECK: %[[W:.*]] = qgemm.dequantize %[[Q]], %{{.*}} zero({{.*}}) format(#qgemm.format<i8, unsigned, block = [1, all], scale = f32, zero = i8>)
// CHECK: %[[P:.*]] = qgemm.matmul %[[X]], %[[W]] {qgemm.schedule = #qgemm.schedule<rows = 64>}
// CHECK: %[[Y:.*]] = arith.addf %[[C]], %[[P]]
// CHECK: return %[[Y]], %[[W]]
!rows = !quant.uniform<u8:f32:0, {0.5:128, 0.25:7}>
func.func @shared(%x: tensor<?x4xf32>, %q: tensor<2x4x!rows>, %c: tensor<?x2xf32>) -> (tensor<?x2xf32>, tensor<2x4xf32>) {
  %w = quant.dcast %q : tensor<2x4x!rows> to tensor<2x4xf32>
  %empty = tensor.empty() : tensor<4x2xf32>
  %t = linalg.transpose ins(%w : tensor<2x4xf32>) outs(%empty : tensor<4x2xf32>) permutation = [1, 0]
  %y = linalg.matmul {qgemm.schedule = #qgemm.schedule<rows = 64>}
      ins(%x, %t : tensor<?x4xf32>, tensor<4x2xf32>) outs(%c : tensor<?x2xf32>) -> tensor<?x2xf32>
  return %y, %w : tensor<?x2xf32>, tensor<2x4xf32>
}

// -----

// CHECK-LABEL: @scalar_scale_and_packed_codes
// CHECK: %[[CODES:.*]] = linalg.generic
// CHECK:   linalg.index 0
// CHECK: %[[S:.*]] = tensor.splat %arg1 : tensor<f32>
// CHECK: qgemm.dequantize %[[CODES]], %[[S]] format(#qgemm.format<i4, block = [all], scale = f32>)
func.func @scalar_scale_and_packed_codes(%bytes: tensor<4xi8>, %s: f32) -> tensor<8xf32> {
  %empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i floordiv 2)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%bytes : tensor<4xi8>) outs(%empty : tensor<8xf32>) {
  ^bb0(%byte: i8, %unused: f32):
    %i = linalg.index 0 : index
    %odd = arith.index_cast %i : index to i1
    %c4 = arith.constant 4 : i8
    %high = arith.shrui %byte, %c4 : i8
    %bits = arith.select %odd, %high, %byte : i8
    %code = arith.trunci %bits : i8 to i4
    %real = arith.sitofp %code : i4 to f32
    %value = arith.mulf %s, %real : f32
    linalg.yield %value : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

// The caller would no longer match a signature of storage types.
// CHECK-LABEL: @called_from_outside(%{{.*}}: tensor<8x!quant.uniform
// CHECK: quant.scast
// CHECK: qgemm.dequantize
!codes = !quant.uniform<i8:f32, 2.0>
func.func @called_from_outside(%q: tensor<8x!codes>) -> tensor<8xf32> {
  %y = quant.dcast %q : tensor<8x!codes> to tensor<8xf32>
  return %y : tensor<8xf32>
}
func.func @host(%q: tensor<8x!codes>) {
  %y = call @called_from_outside(%q) : (tensor<8x!codes>) -> tensor<8xf32>
  return
}

// -----

// CHECK-LABEL: @rounded_products
// CHECK-NOT: qgemm.matmul
#lhs = affine_map<(m, n, k) -> (m, k)>
#rhs = affine_map<(m, n, k) -> (n, k)>
#sum = affine_map<(m, n, k) -> (m, n)>
func.func @rounded_products(%a: tensor<4x4xf16>, %c: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // expected-remark @+1 {{not raised to qgemm.matmul: expected products in f32, but got products in f16}}
  %y = linalg.generic {indexing_maps = [#lhs, #rhs, #sum], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %a : tensor<4x4xf16>, tensor<4x4xf16>) outs(%c : tensor<4x4xf32>) {
  ^bb0(%x: f16, %w: f16, %sum: f32):
    %product = arith.mulf %x, %w : f16
    %wide = arith.extf %product : f16 to f32
    %next = arith.addf %sum, %wide : f32
    linalg.yield %next : f32
  } -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

// A sum of squares is a reduction, which fuses with its users.
// CHECK-LABEL: @norm
// CHECK-NOT: qgemm.matmul
func.func @norm(%a: tensor<4x8xf32>, %c: tensor<4xf32>) -> tensor<4xf32> {
  %y = linalg.reduce ins(%a : tensor<4x8xf32>) outs(%c : tensor<4xf32>) dimensions = [1] (%x: f32, %sum: f32) {
    %square = arith.mulf %x, %x : f32
    %next = arith.addf %sum, %square : f32
    linalg.yield %next : f32
  }
  return %y : tensor<4xf32>
}

// -----

// Types without a storage or a rank stay, for a later pass to refuse.
// CHECK-LABEL: @not_stored
// CHECK: quant.dcast
!codes = !quant.uniform<i8:f32, 2.0>
func.func @not_stored(%q: tensor<*x!codes>) -> tensor<*xf32> {
  %y = quant.dcast %q : tensor<*x!codes> to tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: @calibrated(%{{.*}}: tensor<8x!quant.calibrated
!range = !quant.calibrated<f32<-1.0:1.0>>
func.func @calibrated(%x: tensor<8x!range>) -> tensor<8x!range> {
  return %x : tensor<8x!range>
}

// -----

// A sum in 16 bits is taken in f32 and rounded once.
// CHECK-LABEL: @narrow_sum
// CHECK: %[[START:.*]] = arith.extf %arg1
// CHECK: %[[SUMS:.*]] = qgemm.matmul %arg0, %{{.*}} : tensor<4x4xbf16>, tensor<4x4xbf16> -> tensor<4x4xf32>
// CHECK: %[[TOTAL:.*]] = arith.addf %[[START]], %[[SUMS]]
// CHECK: arith.truncf %[[TOTAL]] : tensor<4x4xf32> to tensor<4x4xbf16>
func.func @narrow_sum(%a: tensor<4x4xbf16>, %c: tensor<4x4xbf16>) -> tensor<4x4xbf16> {
  %y = linalg.matmul ins(%a, %a : tensor<4x4xbf16>, tensor<4x4xbf16>) outs(%c : tensor<4x4xbf16>) -> tensor<4x4xbf16>
  return %y : tensor<4x4xbf16>
}
