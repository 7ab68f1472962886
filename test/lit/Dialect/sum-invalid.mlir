// RUN: qgemm-opt %s --split-input-file --verify-diagnostics

!sums = tensor<16x32xf32>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>

func.func @f(%a: !lhs, %w: !rhs, %sum: !sums) {
  // expected-error @+1 {{expected an elementwise atom and f32 with 'strict'}}
  %c = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 strict
      : !lhs, !rhs -> !sums
  return
}

// -----

!sums = tensor<16x32xf32>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>

func.func @f(%a: !lhs, %w: !rhs, %sum: !sums) {
  // expected-error @+1 {{expected operands that broadcast to 'tensor<16x32xf32>', but got 'tensor<16x64xf16>'}}
  %c = qgemm.accumulate fma %a, %w into %sum from 0 depth 1
      : !lhs, !rhs -> !sums
  return
}

// -----

!sums = tensor<16x32xf32>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>

func.func @f(%a: !lhs, %w: !rhs, %sum: !sums) {
  // expected-error @+1 {{expected one column and no factors}}
  %c = qgemm.accumulate fma %sum, %sum into %sum from 0 depth 2
      : !sums, !sums -> !sums
  return
}

// -----

!sums = tensor<16x32xf32>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>

func.func @f(%a: !lhs, %w: !rhs, %sum: !sums) {
  // expected-error @+1 {{expected whole sums of 64 columns of operands that give 'tensor<16x32xf32>'}}
  %c = qgemm.accumulate mma_sync %a, %w into %sum from 64 depth 64
      : !lhs, !rhs -> !sums
  return
}

// -----

!sums = tensor<16x32xf32>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>

func.func @f(%a: !lhs, %w: !rhs, %sum: !sums) {
  // expected-error @+1 {{expected whole sums of 48 columns}}
  %c = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 promote 48
      : !lhs, !rhs -> !sums
  return
}

// -----

!sums = tensor<16x32xf32>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!factors = tensor<32x2xf32>

func.func @f(%a: !lhs, %w: !rhs, %sum: !sums, %s: !factors) {
  // expected-error @+1 {{expected the factors that its atom and 'promote' allow}}
  %c = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 rhs_scales(%s : !factors)
      : !lhs, !rhs -> !sums
  return
}

// -----

!sums = tensor<16x32xf32>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!factors = tensor<32x2xf32>

func.func @f(%a: !lhs, %w: !rhs, %sum: !sums, %s: !factors) {
  // expected-error @+1 {{expected factors of f32 that broadcast to 'tensor<16x32xf32>', but got 'tensor<32x2xf32>'}}
  %c = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 promote 32 lhs_scales(%s : !factors)
      : !lhs, !rhs -> !sums
  return
}

// -----

!sums = tensor<16x32xf32>

func.func @f(%x: !sums) {
  // expected-error @+1 {{expected tiles, and a body that takes their types}}
  qgemm.combine <warps> add(%x : !sums) {
  ^bb0(%total: tensor<16x16xf32>):
  }
  return
}

// -----

func.func @f(%x: tensor<16x32xi32>) {
  // expected-error @+1 {{expected integers only to be added}}
  qgemm.combine <warps> maximum(%x : tensor<16x32xi32>) {
  ^bb0(%total: tensor<16x32xi32>):
  }
  return
}

// -----

!sums = tensor<16x32xf32>

func.func @f(%x: !sums) {
  // expected-error @+1 {{expected to be in a tile that blocks of a cluster share}}
  qgemm.combine <cluster> add(%x : !sums) {
  ^bb0(%total: !sums):
  }
  return
}

// -----

#limits = affine_map<() -> (200, 64)>
!sums = tensor<16x32xf32>
!partials = !qgemm.buffer<i32, 16>
!counters = !qgemm.buffer<i64, 16>

func.func @f(%x: !sums, %p: !partials, %n: !counters) {
  qgemm.for_tiles() within #limits shape [16, 32] steps 8 by #qgemm.grid<split = 2> {
  ^bb0(%i: i32, %j: i32, %begin: i32, %end: i32, %place: i32, %sharers: i32):
    // expected-error @+1 {{expected to be in a tile that blocks of a grid share}}
    qgemm.combine <grid> add(%x : !sums) partials(%p : !partials) counters(%n : !counters) {
    ^bb0(%total: !sums):
    }
  }
  return
}

// -----

#limits = affine_map<() -> (200, 64)>
!sums = tensor<16x32xf32>

func.func @f(%x: !sums) {
  qgemm.for_tiles() within #limits shape [16, 32] steps 8 by #qgemm.stream_k<sharers = 2> {
  ^bb0(%i: i32, %j: i32, %begin: i32, %end: i32, %place: i32, %sharers: i32):
    // expected-error @+1 {{expected partials and counters for a grid, and only then}}
    qgemm.combine <grid> add(%x : !sums) {
    ^bb0(%total: !sums):
    }
  }
  return
}

// -----

!sums = tensor<16x32xf32>
!partials = !qgemm.buffer<i32, 16>
!counters = !qgemm.buffer<i64, 16>

func.func @f(%x: !sums, %p: !partials, %n: !counters) {
  // expected-error @+1 {{expected partials and counters for a grid, and only then}}
  qgemm.combine <warps> add(%x : !sums) partials(%p : !partials) counters(%n : !counters) {
  ^bb0(%total: !sums):
  }
  return
}
