// RUN: qgemm-opt %s --qgemm-lower-tile-loops --split-input-file --verify-diagnostics

#limits = affine_map<() -> (200, 64)>

gpu.module @kernels {
  gpu.func @f() kernel attributes {qgemm.warps = 4} {
    // expected-error @+1 {{expected one turn; run --qgemm-take-turns}}
    qgemm.for_tiles() within #limits shape [64, 16] turns 2 by #qgemm.grid<> {
    ^bb0(%i: i32, %j: i32):
    }
    gpu.return
  }
}

// -----

#limits = affine_map<() -> (200, 64)>
!integers = !qgemm.buffer<i32, 4>

gpu.module @kernels {
  gpu.func @f(%s: !integers, %runs: i1) kernel attributes {qgemm.warps = 4} {
    scf.if %runs {
      %g = qgemm.constant_buffer(dense<1> : tensor<4xi32>) : !integers
      // expected-error @+1 {{expected groups and sizes that all warps of the kernel know}}
      qgemm.for_tiles() within #limits shape [64, 16]
          by #qgemm.grouped<inner = #qgemm.persistent<>, grouping = #qgemm.grouping<counts>, groups = 4, entries = 4>
          groups(%g : !integers) status(%s : !integers) {
      ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
      }
    }
    gpu.return
  }
}
