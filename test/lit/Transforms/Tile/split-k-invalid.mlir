// RUN: qgemm-opt %s --qgemm-split-k --split-input-file --verify-diagnostics

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!sums = tensor<16x32xf32>

qgemm.plan @too_few_steps {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@too_few_steps(%b) : !floats
}
gpu.module @kernels {
  gpu.func @too_few_steps(%b: !floats) kernel attributes {qgemm.warps = 4} {
    %a = arith.constant dense<1.0> : !lhs
    %w = arith.constant dense<2.0> : !rhs
    // expected-error @+1 {{expected a K loop of a static count of steps, at least 4, whose sums start from zero}}
    qgemm.for_tiles() within #limits shape [16, 32] by #qgemm.grid<split = 4> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 3 : i32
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

qgemm.plan @start_counted_twice {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@start_counted_twice(%b) : !floats
}
gpu.module @kernels {
  gpu.func @start_counted_twice(%b: !floats) kernel attributes {qgemm.warps = 4} {
    %a = arith.constant dense<1.0> : !lhs
    %w = arith.constant dense<2.0> : !rhs
    // expected-error @+1 {{expected a K loop of a static count of steps, at least 2, whose sums start from zero}}
    qgemm.for_tiles() within #limits shape [16, 32] by #qgemm.grid<split = 2> {
    ^bb0(%i: i32, %j: i32):
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %steps = arith.constant 8 : i32
      %init = arith.constant dense<1.0> : !sums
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

#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>

qgemm.plan @no_loop {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@no_loop(%b) : !floats
}
gpu.module @kernels {
  gpu.func @no_loop(%b: !floats) kernel attributes {qgemm.warps = 4, qgemm.teams = 2} {
    // expected-error @+1 {{expected a K loop of a static count of steps, at least 1, whose sums start from zero}}
    qgemm.for_tiles() within #limits shape [16, 32] by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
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

qgemm.plan @teams_in_the_grid {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@teams_in_the_grid(%b) : !floats
}
gpu.module @kernels {
  gpu.func @teams_in_the_grid(%b: !floats) kernel attributes {qgemm.warps = 4, qgemm.teams = 2} {
    %a = arith.constant dense<1.0> : !lhs
    %w = arith.constant dense<2.0> : !rhs
    // expected-error @+1 {{expected one team where blocks meet in the grid}}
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
