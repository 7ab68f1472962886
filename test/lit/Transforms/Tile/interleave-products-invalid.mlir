// RUN: qgemm-opt %s --qgemm-interleave-products --split-input-file --verify-diagnostics

!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!sums = tensor<16x32xf32>

gpu.module @kernels {
  gpu.func @longer_than_a_step(%a: !lhs, %w: !rhs) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {piece = 128}}} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !sums
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
      // expected-error @+1 {{expected to be yielded, and to have weights in registers that divide into pieces of 128}}
      %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
      scf.yield %next : !sums
    }
    gpu.return
  }
}

// -----

!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!sums = tensor<16x32xf32>

gpu.module @kernels {
  gpu.func @within_a_promotion(%a: !lhs, %w: !rhs) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {piece = 32}}} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !sums
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
      // expected-error @+1 {{expected to be yielded, and to have weights in registers that divide into pieces of 32}}
      %next = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 promote 64 : !lhs, !rhs -> !sums
      scf.yield %next : !sums
    }
    gpu.return
  }
}

// -----

!lhs = tensor<16x64xf16>
!rhs = tensor<32x64xf16>
!sums = tensor<16x32xf32>

gpu.module @kernels {
  gpu.func @read_in_the_loop(%a: !lhs, %w: !rhs) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {piece = 32}}} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !sums
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
      // expected-error @+1 {{expected to be yielded, and to have weights in registers that divide into pieces of 32}}
      %step = qgemm.accumulate mma_sync %a, %w into %sum from 0 depth 64 : !lhs, !rhs -> !sums
      %next = arith.negf %step : !sums
      scf.yield %next : !sums
    }
    gpu.return
  }
}

// -----

!staged = !qgemm.shared<64x64xf16>

gpu.module @kernels {
  gpu.func @weights_in_shared_memory(%a: !staged) kernel
      attributes {qgemm.warps = 4, qgemm.decisions = {mma = {piece = 32}}} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : tensor<64x64xf32>
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> tensor<64x64xf32> : i32 {
      // expected-error @+1 {{expected to be yielded, and to have weights in registers that divide into pieces of 32}}
      %next = qgemm.accumulate wgmma %a, %a into %sum from 0 depth 64
          : !staged, !staged -> tensor<64x64xf32>
      scf.yield %next : tensor<64x64xf32>
    }
    gpu.return
  }
}
