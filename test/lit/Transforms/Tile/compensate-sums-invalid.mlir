// RUN: qgemm-opt %s --qgemm-compensate-sums --split-input-file --verify-diagnostics

!sums = tensor<16x32xf32>

gpu.module @kernels {
  gpu.func @no_loop(%a: !sums, %w: !sums, %sum: !sums) kernel attributes {qgemm.warps = 4} {
    // expected-error @+1 {{expected a strict sum that its loop carries}}
    %next = qgemm.accumulate fma %a, %w into %sum from 0 depth 1 strict : !sums, !sums -> !sums
    gpu.return
  }
}

// -----

!sums = tensor<16x32xf32>

gpu.module @kernels {
  gpu.func @changed_before_the_next_step(%a: !sums, %w: !sums) kernel attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !sums
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
      // expected-error @+1 {{expected a strict sum that its loop carries}}
      %step = qgemm.accumulate fma %a, %w into %sum from 0 depth 1 strict : !sums, !sums -> !sums
      %next = arith.negf %step : !sums
      scf.yield %next : !sums
    }
    gpu.return
  }
}
