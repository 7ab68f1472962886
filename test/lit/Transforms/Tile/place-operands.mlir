// RUN: qgemm-opt %s --qgemm-place-operands --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
#along = affine_map<(i, k) -> (i * 512 + k)>
#whole = affine_map<() -> (200, 512)>
#packed = affine_map<(i, k) -> (i * 256 + k floordiv 2)>
!halves = !qgemm.buffer<f16, 16>
!bytes = !qgemm.buffer<i8, 16>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!sums = tensor<16x32xf32>

gpu.module @kernels {
  // The blocks of a cluster have the same weights.
  // CHECK-LABEL: gpu.func @both_sides(
  // CHECK-SAME: attributes {qgemm.warps = 4 : i64}
  // CHECK: %[[ROWS:.*]] = qgemm.stage {{.*}}(200, 512)> : {{.*}} -> !qgemm.shared<16x64xf16>
  // CHECK-NEXT: %[[A:.*]] = qgemm.gather %[[ROWS]] at affine_map<(d0) -> (d0)>
  // CHECK: %[[WEIGHTS:.*]] = qgemm.stage {{.*}} multicast : {{.*}} -> !qgemm.shared<32x64xf16>
  // CHECK-NEXT: %[[W:.*]] = qgemm.gather %[[WEIGHTS]]
  // CHECK-NEXT: qgemm.accumulate mma_sync %[[A]], %[[W]]
  gpu.func @both_sides(%h: !halves, %b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {stage_operands = 1}}} {
    qgemm.for_tiles() within #limits shape [16, 32] by #qgemm.grid<multicast = 2, band = 2> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 8 : i32
      %init = arith.constant dense<0.0> : !sums
      %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
        %depth = arith.constant 64 : i32
        %at = arith.muli %k, %depth : i32
        %a = qgemm.load %h[%i, %at] () at #along within #whole step [1, 1] side 0 : !halves -> !lhs
        %w = qgemm.load %h[%j, %at] () at #along within #whole step [1, 1] side 1 : !halves -> !rhs
        %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
        scf.yield %next : !sums
      }
      qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !sums, !floats
    }
    gpu.return
  }

  // All rows of the tile read the only one.
  // CHECK-LABEL: gpu.func @one_row(
  // CHECK: %[[ROW:.*]] = qgemm.stage {{.*}} -> !qgemm.shared<1x64xf16>
  // CHECK-NEXT: qgemm.gather %[[ROW]] at affine_map<(d0, d1) -> (d0)> {{.*}} -> tensor<16x64xf16>
  gpu.func @one_row(%h: !halves, %w: !rhs, %b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {stage_operands = 1}}} {
    qgemm.for_tiles() within affine_map<() -> (1, 64)> shape [16, 32] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %init = arith.constant dense<0.0> : !sums
      %c = scf.for %k = %zero to %one step %one iter_args(%sum = %init) -> !sums : i32 {
        %a = qgemm.load %h[%i, %k] () at #along within affine_map<() -> (1, 512)> step [1, 1] side 0
            : !halves -> !lhs
        %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
        scf.yield %next : !sums
      }
      qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !sums, !floats
    }
    gpu.return
  }

  // Bytes are staged as they are stored.
  // CHECK-LABEL: gpu.func @packed(
  // CHECK: %[[STAGED:.*]] = qgemm.stage {{.*}}(d0 * 256 + d1){{.*}}(200, 256)> : {{.*}} -> !qgemm.shared<32x32xi8>
  // CHECK-NEXT: %[[BYTES:.*]] = qgemm.gather %[[STAGED]]
  // CHECK-NEXT: qgemm.unpack %[[BYTES]]
  gpu.func @packed(%a: !lhs, %q: !bytes, %b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {stage_operands = 1}}} {
    qgemm.for_tiles() within #limits shape [16, 32] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 8 : i32
      %init = arith.constant dense<0.0> : !sums
      %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
        %depth = arith.constant 64 : i32
        %at = arith.muli %k, %depth : i32
        %bytes = qgemm.load %q[%j, %at] () at #packed within #whole step [1, 2] side 1
            : !bytes -> tensor<32x32xi8>
        %codes = qgemm.unpack %bytes : tensor<32x32xi8> -> tensor<32x64xi4>
        %w = arith.sitofp %codes : tensor<32x64xi4> to !rhs
        %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
        scf.yield %next : !sums
      }
      qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !sums, !floats
    }
    gpu.return
  }

  // No tensor map can start there.
  // CHECK-LABEL: gpu.func @unaligned(
  // CHECK-NOT: qgemm.stage
  // CHECK: qgemm.load
  gpu.func @unaligned(%a: !lhs, %h: !qgemm.buffer<f16, 2>, %b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {stage_operands = 1}}} {
    qgemm.for_tiles() within #limits shape [16, 32] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 8 : i32
      %init = arith.constant dense<0.0> : !sums
      %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
        %depth = arith.constant 64 : i32
        %at = arith.muli %k, %depth : i32
        %w = qgemm.load %h[%j, %at] () at #along within #whole step [1, 1] side 1
            : !qgemm.buffer<f16, 2> -> !rhs
        %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
        scf.yield %next : !sums
      }
      qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !sums, !floats
    }
    gpu.return
  }

  // CHECK-LABEL: gpu.func @late(
  // CHECK-SAME: attributes {qgemm.warps = 4 : i64}
  // CHECK: qgemm.load
  // CHECK: } {qgemm.late_operands}
  gpu.func @late(%a: !lhs, %h: !halves, %b: !floats) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {late_operands = 1}}} {
    qgemm.for_tiles() within #limits shape [16, 32] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 8 : i32
      %init = arith.constant dense<0.0> : !sums
      %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
        %depth = arith.constant 64 : i32
        %at = arith.muli %k, %depth : i32
        %w = qgemm.load %h[%j, %at] () at #along within #whole step [1, 1] side 1 : !halves -> !rhs
        %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
        scf.yield %next : !sums
      }
      qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !sums, !floats
    }
    gpu.return
  }
}
