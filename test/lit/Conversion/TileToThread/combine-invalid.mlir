// RUN: qgemm-opt %s --qgemm-distribute --split-input-file --verify-diagnostics

!narrow = tensor<8x8xf32, #qgemm.layout<[lane(8, 4)], [lane(4, 1), reg(2)]>>

gpu.module @kernels {
  gpu.func @f(%x: !narrow) kernel attributes {qgemm.warps = 2, qgemm.teams = 2} {
    // expected-error @+1 {{expected tiles of a multiple of 4 registers}}
    qgemm.combine <warps> add(%x : !narrow) {
    ^bb0(%total: !narrow):
      %y = arith.negf %total : !narrow
    }
    gpu.return
  }
}

// -----

#limits = affine_map<() -> (200, 64)>
!lhs = tensor<8x16xf16>
!rhs = tensor<16x16xf16>

gpu.module @kernels {
  gpu.func @f(%a: !lhs, %w: !rhs) kernel attributes {qgemm.warps = 4} {
    // expected-error @+1 {{expected its sums to be combined; run --qgemm-split-k}}
    qgemm.for_tiles() within #limits shape [8, 16] by #qgemm.grid<split = 2> {
    ^bb0(%i: i32, %j: i32):
      scf.for %k = %i to %j step %j : i32 {
        %c = qgemm.mma mma_sync %a, %w : !lhs, !rhs -> tensor<8x16xf32>
      }
    }
    gpu.return
  }
}
