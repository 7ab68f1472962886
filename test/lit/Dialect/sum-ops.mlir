// RUN: qgemm-opt %s | qgemm-opt --mlir-print-local-scope | FileCheck %s
// RUN: qgemm-opt %s --mlir-print-op-generic | qgemm-opt --mlir-print-local-scope | FileCheck %s

#limits = affine_map<() -> (200, 64)>
!sums = tensor<16x32xf32>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!factors = tensor<32x2xf32>
!partials = !qgemm.buffer<i32, 16>
!counters = !qgemm.buffer<i64, 16>

// CHECK-LABEL: @accumulate
func.func @accumulate(%a: !lhs, %w: !rhs, %sum: !sums, %s: !factors, %t: tensor<16x2xf32>) {
  // CHECK: qgemm.accumulate mma_sync %arg0, %arg1 into %arg2 from 32 depth 32 promote 32
  // CHECK-SAME: lhs_scales(%arg4 : tensor<16x2xf32>) rhs_scales(%arg3 : tensor<32x2xf32>)
  // CHECK-SAME: rhs_offsets(%arg3 : tensor<32x2xf32>) : tensor<16x64xf16>, tensor<32x64xf16> -> tensor<16x32xf32>
  %c = qgemm.accumulate mma_sync %a, %w into %sum from 32 depth 32 promote 32
      lhs_scales(%t : tensor<16x2xf32>) rhs_scales(%s : !factors) rhs_offsets(%s : !factors)
      : !lhs, !rhs -> !sums
  // CHECK: qgemm.accumulate fma %arg2, %arg2 into %arg2 from 0 depth 1 strict :
  %d = qgemm.accumulate fma %sum, %sum into %sum from 0 depth 1 strict : !sums, !sums -> !sums
  return
}

// CHECK-LABEL: @combine
func.func @combine(%x: !sums, %p: !partials, %n: !counters) {
  // CHECK: %{{.*}}, %{{.*}} = qgemm.team
  %number, %count = qgemm.team
  // CHECK: qgemm.combine <warps> minnum(%arg0 : tensor<16x32xf32>) {
  qgemm.combine <warps> minnum(%x : !sums) {
  ^bb0(%total: !sums):
  }
  // CHECK: shape [16, 64] parts 2 steps 8 turns 2 by #qgemm.stream_k<sharers = 2> {
  qgemm.for_tiles() within #limits shape [16, 64] parts 2 steps 8 turns 2 by #qgemm.stream_k<sharers = 2> {
  ^bb0(%i: i32, %j: i32, %begin: i32, %end: i32, %place: i32, %sharers: i32):
    // CHECK: qgemm.combine <grid> add(%arg0 : tensor<16x32xf32>)
    // CHECK-SAME: partials(%arg1 : !qgemm.buffer<i32, 16>) counters(%arg2 : !qgemm.buffer<i64, 16>) {
    qgemm.combine <grid> add(%x : !sums) partials(%p : !partials) counters(%n : !counters) {
    ^bb0(%total: !sums):
    }
  }
  return
}
