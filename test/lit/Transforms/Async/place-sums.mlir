// RUN: qgemm-opt %s --qgemm-place-sums --mlir-print-local-scope | FileCheck %s

!operand = !qgemm.shared<128x64xf16>
!sums = tensor<128x128xf32>
!codes = !qgemm.shared<128x128xf8E4M3FN>
!scales = tensor<128x4xi8>

gpu.module @kernels {
  // Sums that run through a loop move once before it and once after it.
  // CHECK-LABEL: gpu.func @carried(
  // CHECK: %[[ZEROS:.*]] = arith.constant dense
  // CHECK-NEXT: %[[MEMORY:.*]] = qgemm.tmem.alloc : !qgemm.tmem<128, f32>
  // CHECK-NEXT: qgemm.tmem.store %[[ZEROS]], %[[MEMORY]]
  // CHECK-NEXT: scf.for
  // CHECK-NEXT: qgemm.mma.start {{.*}} into %[[MEMORY]] : {{.*}} -> !qgemm.tmem<128, f32>
  // CHECK-NEXT: qgemm.mma.start {{.*}} into %[[MEMORY]] :
  // CHECK-NEXT: qgemm.mma.wait pending 1()
  // CHECK: qgemm.mma.wait pending 0()
  // CHECK-NEXT: %[[C:.*]] = qgemm.tmem.load %[[MEMORY]]
  // CHECK-NEXT: arith.negf %[[C]]
  gpu.func @carried(%a: !operand) kernel attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !sums
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
      %half = qgemm.mma.start tcgen05 %a, %a into %sum : !operand, !operand -> !sums
      %next = qgemm.mma.start tcgen05 %a, %a into %half : !operand, !operand -> !sums
      qgemm.mma.wait pending 1()
      scf.yield %next : !sums
    }
    %done = qgemm.mma.wait pending 0(%c : !sums)
    %y = arith.negf %done : !sums
    gpu.return
  }

  // CHECK-LABEL: gpu.func @overwritten(
  // CHECK-NEXT: %[[MEMORY:.*]] = qgemm.tmem.alloc
  // CHECK-NEXT: qgemm.mma.start {{.*}} into %[[MEMORY]] overwrite
  // CHECK-NEXT: qgemm.mma.wait pending 0()
  // CHECK-NEXT: qgemm.tmem.load %[[MEMORY]]
  gpu.func @overwritten(%a: !operand, %any: !sums) kernel attributes {qgemm.warps = 4} {
    %c = qgemm.mma.start tcgen05 %a, %a into %any overwrite : !operand, !operand -> !sums
    %done = qgemm.mma.wait pending 0(%c : !sums)
    %y = arith.negf %done : !sums
    gpu.return
  }

  // An MMA reads its scales until a later step has waited for it.
  // CHECK-LABEL: gpu.func @scaled(
  // CHECK: %[[STAGING:.*]] = qgemm.tmem.alloc : !qgemm.tmem<{{[0-9]+}}, i32>
  // CHECK-NEXT: scf.for
  // CHECK-NEXT: qgemm.mma.start {{.*}} staging(%[[STAGING]] :
  gpu.func @scaled(%a: !codes, %s: !scales) kernel attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %steps = arith.constant 8 : i32
    %init = arith.constant dense<0.0> : !sums
    %c = scf.for %k = %zero to %steps step %one iter_args(%sum = %init) -> !sums : i32 {
      %next = qgemm.mma.start tcgen05_scaled %a, %a into %sum scales(%s, %s : !scales, !scales)
          : !codes, !codes -> !sums
      scf.yield %next : !sums
    }
    %done = qgemm.mma.wait pending 0(%c : !sums)
    %y = arith.negf %done : !sums
    gpu.return
  }

  // CHECK-LABEL: gpu.func @in_registers(
  // CHECK-NEXT: %[[C:.*]] = qgemm.mma.start {{.*}} -> tensor<128x128xf32>
  // CHECK-NEXT: qgemm.mma.wait pending 0(%[[C]] :
  gpu.func @in_registers(%a: !operand, %sum: !sums) kernel attributes {qgemm.warps = 4} {
    %c = qgemm.mma.start wgmma %a, %a into %sum : !operand, !operand -> !sums
    %done = qgemm.mma.wait pending 0(%c : !sums)
    %y = arith.negf %done : !sums
    gpu.return
  }
}
