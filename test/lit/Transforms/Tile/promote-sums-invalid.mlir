// RUN: qgemm-opt %s --qgemm-promote-sums --verify-diagnostics

!sums = tensor<16x32xf32>

gpu.module @kernels {
  gpu.func @f(%a: !sums, %w: !sums, %sum: !sums) kernel attributes {qgemm.warps = 4} {
    // expected-error @+1 {{is strict; run --qgemm-compensate-sums}}
    %next = qgemm.accumulate fma %a, %w into %sum from 0 depth 1 strict : !sums, !sums -> !sums
    gpu.return
  }
}
