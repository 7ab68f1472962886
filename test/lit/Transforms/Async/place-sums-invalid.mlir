// RUN: qgemm-opt %s --qgemm-place-sums --split-input-file --verify-diagnostics

!operand = !qgemm.shared<128x64xf16>
!sums = tensor<128x128xf32>

gpu.module @kernels {
  gpu.func @f(%a: !operand, %sum: !sums) kernel attributes {qgemm.warps = 4} {
    %c = qgemm.mma.start tcgen05 %a, %a into %sum : !operand, !operand -> !sums
    // expected-error @+1 {{expected sums that a qgemm.mma.start returned}}
    %done:2 = qgemm.mma.wait pending 0(%c, %sum : !sums, !sums)
    gpu.return
  }
}

// -----

!operand = !qgemm.shared<128x64xf16>

gpu.module @kernels {
  gpu.func @f(%a: !operand, %sum: tensor<128x1024xf32>) kernel attributes {qgemm.warps = 4} {
    // expected-error @+1 {{expected at most 512 columns of tensor memory}}
    %c = qgemm.mma.start tcgen05 %a, %a into %sum : !operand, !operand -> tensor<128x1024xf32>
    gpu.return
  }
}

// -----

!operand = !qgemm.shared<128x64xf16>
!sums = tensor<128x128xf32>

gpu.module @kernels {
  gpu.func @f(%a: !operand, %sum: !sums) kernel attributes {qgemm.warps = 4} {
    // expected-error @+1 {{expected its sums to be awaited before they are read}}
    %c = qgemm.mma.start tcgen05 %a, %a into %sum : !operand, !operand -> !sums
    %y = arith.negf %c : !sums
    gpu.return
  }
}
