// RUN: qgemm-opt %s --qgemm-split-k --split-input-file --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!sums = tensor<16x32xf32>

qgemm.plan @teams {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@teams(%b) : !floats
}
gpu.module @kernels {
  // Teams take the steps in turn.
  // CHECK-LABEL: gpu.func @teams(
  // CHECK: %[[NUMBER:.*]], %[[COUNT:.*]] = qgemm.team
  // CHECK-NEXT: %[[FIRST:.*]] = arith.addi %c0_i32, %[[NUMBER]]
  // CHECK-NEXT: %[[C:.*]] = scf.for %{{.*}} = %[[FIRST]] to %c8_i32 step %[[COUNT]]
  // CHECK: qgemm.combine <warps> add(%[[C]] : tensor<16x32xf32>) {
  // CHECK-NEXT: ^bb0(%[[TOTAL:.*]]: tensor<16x32xf32>)
  // CHECK-NEXT: qgemm.store %[[TOTAL]]
  gpu.func @teams(%b: !floats) kernel attributes {qgemm.warps = 4, qgemm.teams = 2} {
    %a = arith.constant dense<1.0> : !lhs
    %w = arith.constant dense<2.0> : !rhs
    qgemm.for_tiles() within #limits shape [16, 32] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 8 : i32
      %init = arith.constant dense<0.0> : !sums
      %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
        %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
        scf.yield %next : !sums
      }
      qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !sums, !floats
    }
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!sums = tensor<16x32xf32>

qgemm.plan @cluster_of_teams {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@cluster_of_teams(%b) : !floats
}
gpu.module @kernels {
  // CHECK-LABEL: gpu.func @cluster_of_teams(
  // CHECK: steps 8 by #qgemm.grid<split = 4>
  // CHECK-NEXT: ^bb0(%{{.*}}: i32, %{{.*}}: i32, %[[BEGIN:.*]]: i32, %[[END:.*]]: i32, %{{.*}}: i32, %{{.*}}: i32)
  // CHECK: %[[NUMBER:.*]], %[[COUNT:.*]] = qgemm.team
  // CHECK-NEXT: %[[FIRST:.*]] = arith.addi %[[BEGIN]], %[[NUMBER]]
  // CHECK-NEXT: %[[C:.*]] = scf.for %{{.*}} = %[[FIRST]] to %[[END]] step %[[COUNT]]
  // CHECK: qgemm.combine <cluster> add(%[[C]] : tensor<16x32xf32>) {
  gpu.func @cluster_of_teams(%b: !floats) kernel attributes {qgemm.warps = 4, qgemm.teams = 2} {
    %a = arith.constant dense<1.0> : !lhs
    %w = arith.constant dense<2.0> : !rhs
    qgemm.for_tiles() within #limits shape [16, 32] by #qgemm.grid<split = 4> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 8 : i32
      %init = arith.constant dense<0.0> : !sums
      %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
        %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
        scf.yield %next : !sums
      }
      qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !sums, !floats
    }
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!sums = tensor<16x32xf32>

// Each block has room for two tiles of 16 x 32, and a counter.
// CHECK-LABEL: qgemm.plan @stream
// CHECK: %[[TILES:.*]] = qgemm.plan.buffer workspace affine_map<() -> (1024)> per_block
// CHECK-NEXT: %[[WORD:.*]] = qgemm.plan.buffer workspace affine_map<() -> (1)> per_block
// CHECK-NEXT: qgemm.plan.launch @kernels::@stream(%{{.*}}, %[[TILES]], %[[WORD]])
qgemm.plan @stream {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@stream(%b) : !floats
}
gpu.module @kernels {
  // CHECK-LABEL: gpu.func @stream(
  // CHECK-SAME: , %[[PARTIALS:[^:]*]]: !qgemm.buffer<i32, 16>, %[[COUNTERS:[^:]*]]: !qgemm.buffer<i64, 16>)
  // CHECK: steps 8 by #qgemm.stream_k<sharers = 2>
  // CHECK-NEXT: ^bb0(%{{.*}}: i32, %{{.*}}: i32, %[[BEGIN:.*]]: i32, %[[END:.*]]: i32, %{{.*}}: i32, %{{.*}}: i32)
  // CHECK: %[[C:.*]] = scf.for %{{.*}} = %[[BEGIN]] to %[[END]] step %c1_i32
  // CHECK: qgemm.combine <grid> add(%[[C]] : {{.*}}) partials(%[[PARTIALS]] : {{.*}}) counters(%[[COUNTERS]] :
  gpu.func @stream(%b: !floats) kernel attributes {qgemm.warps = 4} {
    %a = arith.constant dense<1.0> : !lhs
    %w = arith.constant dense<2.0> : !rhs
    qgemm.for_tiles() within #limits shape [16, 32] by #qgemm.stream_k<sharers = 2> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 8 : i32
      %init = arith.constant dense<0.0> : !sums
      %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
        %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
        scf.yield %next : !sums
      }
      qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !sums, !floats
    }
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!sums = tensor<16x32xf32>

qgemm.plan @alone {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@alone(%b) : !floats
}
gpu.module @kernels {
  // CHECK-LABEL: gpu.func @alone(
  // CHECK: %[[C:.*]] = scf.for %{{.*}} = %c0_i32 to %c8_i32 step %c1_i32
  // CHECK-NOT: qgemm.combine
  // CHECK: qgemm.store %[[C]]
  gpu.func @alone(%b: !floats) kernel attributes {qgemm.warps = 4} {
    %a = arith.constant dense<1.0> : !lhs
    %w = arith.constant dense<2.0> : !rhs
    qgemm.for_tiles() within #limits shape [16, 32] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 8 : i32
      %init = arith.constant dense<0.0> : !sums
      %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
        %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
        scf.yield %next : !sums
      }
      qgemm.store %c, %b[%i, %j] () at #rows within #limits step [1, 1] : !sums, !floats
    }
    gpu.return
  }
}
