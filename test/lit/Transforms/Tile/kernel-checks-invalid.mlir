// Every pass on kernels makes the same checks first.
// RUN: qgemm-opt %s --qgemm-assign-layouts --split-input-file --verify-diagnostics
// RUN: qgemm-opt %s --qgemm-split-epilogue --split-input-file --verify-diagnostics
// RUN: qgemm-opt %s --qgemm-pipeline --split-input-file --verify-diagnostics
// RUN: qgemm-opt %s --qgemm-prefetch --split-input-file --verify-diagnostics
// RUN: qgemm-opt %s --qgemm-specialize-warps --split-input-file --verify-diagnostics
// RUN: qgemm-opt %s --qgemm-plan-launch --split-input-file --verify-diagnostics
// RUN: qgemm-opt %s --qgemm-distribute --split-input-file --verify-diagnostics
// RUN: qgemm-opt %s --qgemm-lower-tile-loops --split-input-file --verify-diagnostics
// RUN: qgemm-opt %s --qgemm-lower-async --split-input-file --verify-diagnostics
// RUN: qgemm-opt %s --qgemm-allocate-shared --split-input-file --verify-diagnostics
// RUN: qgemm-opt %s --qgemm-lower-kernels --split-input-file --verify-diagnostics

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!bytes = !qgemm.buffer<i8, 16>
!ring = !qgemm.ring<<64x64xi8>>

gpu.module @kernels {
  // expected-error @+1 {{expected 1 to 32 warps that divide into 1, 2, 4 or 8 teams, but got 2 and 4}}
  gpu.func @f(%b: !bytes, %i: i32) kernel attributes {qgemm.warps = 2, qgemm.teams = 4} {
    %ring = qgemm.ring.create depth 8 filler async : !ring
    qgemm.copy %b[%i, %i] () at #rows within #limits to %ring[0] : !bytes, !ring
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{expected no workgroup or private attributions}}
  gpu.func @f() workgroup(%w: memref<4xf32, 3>) kernel attributes {qgemm.warps = 1} {
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{expected regions of one block, but got 2}}
  gpu.func @f() kernel attributes {qgemm.warps = 1} {
    gpu.return
  ^unreachable:
    %x = arith.bitcast %x : i32 to i32
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{expected to be outside a kernel}}
    builtin.module {}
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{expected tiles of rank 2 with 1 to 16777216 numbers, but got 'tensor<4xf32>'}}
  gpu.func @f(%t: tensor<4xf32>) kernel attributes {qgemm.warps = 1} {
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{but got 'tensor<*xf32>'}}
    %t = ub.poison : tensor<*xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{but got 'tensor<?x2xf32>'}}
    %t = ub.poison : tensor<?x2xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{but got 'tensor<0x2xf32>'}}
    %t = ub.poison : tensor<0x2xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{but got 'tensor<4294967296x4294967296xf32>'}}
    %t = ub.poison : tensor<4294967296x4294967296xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{but got 'tensor<1x2xi0>'}}
    %t = ub.poison : tensor<1x2xi0>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{but got 'tensor<1x2xcomplex<f32>>'}}
    %t = ub.poison : tensor<1x2xcomplex<f32>>
    gpu.return
  }
}

// -----

!codes = tensor<1x2xi2, #qgemm.layout<[], [reg(2)]>>
!word = tensor<1x1xi8, #qgemm.layout<[], []>>

gpu.module @kernels {
  gpu.func @f(%codes: !codes) kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{expected a tile of whole blocks of 1x4}}
    %word = qgemm.pack %codes : !codes -> !word
    gpu.return
  }
}

// -----

!codes = tensor<1x2xi2, #qgemm.layout<[], [reg(2)]>>
!word = tensor<1x1xi8, #qgemm.layout<[], []>>

gpu.module @kernels {
  gpu.func @f(%word: !word) kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{expected a tile of whole blocks of 1x4}}
    %codes = qgemm.unpack %word : !word -> !codes
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f(%t: tensor<1x4xf32>) kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{expected a tile of whole blocks of 1x3}}
    %sums = qgemm.block_reduce add %t [1, 3] : tensor<1x4xf32> -> tensor<1x2xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f(%t: tensor<1x4xf32>) kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{expected static offsets and strides of 1}}
    %even = tensor.extract_slice %t[0, 0] [1, 2] [1, 2] : tensor<1x4xf32> to tensor<1x2xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f(%i: i32) kernel attributes {qgemm.warps = 1} {
    // expected-error @+1 {{expected steps of at most}}
    %t = qgemm.index [%i, %i] () at affine_map<(i, j) -> (j)> step [1, 4611686018427387904]
        : tensor<1x2xindex>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel attributes {qgemm.warps = 4} {
    // expected-error @+1 {{expected to be the kernel's only one, at its top, with a first role of 4 warps}}
    qgemm.roles warps [8, 1] {^bb0:}, {^bb0:}
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f(%wanted: i1) kernel attributes {qgemm.warps = 4} {
    scf.if %wanted {
      // expected-error @+1 {{expected to be the kernel's only one, at its top, with a first role of 4 warps}}
      qgemm.roles warps [4, 1] {^bb0:}, {^bb0:}
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{expected 'pipeline.stages' to be from 1 to 64, but got 65}}
  gpu.func @f() kernel attributes {qgemm.warps = 4, qgemm.decisions = {pipeline = {stages = 65}}} {
    gpu.return
  }
}
