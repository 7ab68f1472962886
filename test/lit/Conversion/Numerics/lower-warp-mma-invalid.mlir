// RUN: qgemm-opt %s --split-input-file --verify-diagnostics --qgemm-lower-warp-mma=chip=sm_70

gpu.module @kernels {
  gpu.func @f() kernel {
    %x = arith.constant dense<1.0> : vector<16x16xbf16>
    // expected-error @+1 {{expected a chip that has bf16 MMA, but got sm_70; the first that has it is sm_80}}
    %r = qgemm.mma %x, %x : vector<16x16xbf16>, vector<16x16xbf16> -> vector<16x16xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    %x = arith.constant dense<1> : vector<16x16xi8>
    // expected-error @+1 {{expected a chip that has INT8 MMA, but got sm_70; the first that has it is sm_75}}
    %r = qgemm.mma %x, %x : vector<16x16xi8>, vector<16x16xi8> -> vector<16x16xi32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel attributes {known_block_size = array<i32: 16, 3, 1>} {
    %x = arith.constant dense<1.0> : vector<16x16xf16>
    // expected-error @+1 {{expected a block of a multiple of 32 threads, but got 48}}
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel attributes {nvvm.reqntid = array<i32: 48>} {
    %x = arith.constant dense<1.0> : vector<16x16xf16>
    // expected-error @+1 {{expected a block of a multiple of 32 threads, but got 48}}
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel attributes {nvvm.maxntid = array<i32: 16>} {
    %x = arith.constant dense<1.0> : vector<16x16xf16>
    // expected-error @+1 {{expected a block of a multiple of 32 threads, but got at most 16}}
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() workgroup(%w: memref<8192xf32, #gpu.address_space<workgroup>>) kernel {
    %x = arith.constant dense<1.0> : vector<16x16xf16>
    // expected-error @+1 {{expected at most 49152 bytes of static shared memory, but got 32768 of the kernel's and 32768 of scratch for 32 warps}}
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    %x = arith.constant dense<1.0> : vector<256x16xf16>
    // expected-error @+1 {{expected at most 16384 elements in a warp's matrix, but got 'vector<256x256xf32>'}}
    %r = qgemm.mma %x, %x : vector<256x16xf16>, vector<256x16xf16> -> vector<256x256xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{but got a block argument in 'gpu.func'}}
  gpu.func @f(%x: vector<16x16xf16>) kernel {
    // expected-note @+1 {{the warp shares it because of this product}}
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f(%v: vector<256xf16>) kernel {
    // expected-error @+1 {{expected a warp's matrix to come from vector.transfer_read, a constant, vector.broadcast, an elementwise op, vector.transpose, qgemm.mma, scf.for or scf.if, but got 'vector.shape_cast'}}
    %x = vector.shape_cast %v : vector<256xf16> to vector<16x16xf16>
    // expected-note @+1 {{the warp shares it because of this product}}
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    %x = arith.constant dense<1.0> : vector<16x16xf16>
    // expected-note @+1 {{the warp shares it because of this product}}
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    // expected-error @+1 {{expected a warp's matrix to go to vector.transfer_write, an elementwise op, vector.transpose, qgemm.mma, scf.for or scf.if, but got 'vector.extract'}}
    %e = vector.extract %r[0, 0] : f32 from vector<16x16xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    %x = arith.constant dense<1.0> : vector<16x16xf16>
    // expected-note @+1 {{the warp shares it because of this product}}
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    // expected-error @+1 {{but got 'vector.broadcast'}}
    %e = vector.broadcast %r : vector<16x16xf32> to vector<2x16x16xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    %x = arith.constant dense<1.0> : vector<16x16xf16>
    %e = scf.execute_region -> vector<16x16xf32> {
      // expected-note @+1 {{the warp shares it because of this product}}
      %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
      // expected-error @+1 {{but got 'scf.execute_region'}}
      scf.yield %r : vector<16x16xf32>
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    %x = arith.constant dense<1.0> : vector<16x16xf16>
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    %d = arith.extf %r : vector<16x16xf32> to vector<16x16xf64>
    // expected-error @+1 {{expected a warp's matrix of floats or signless integers of at most 32 bits, but got 'f64'}}
    %t = vector.transpose %d, [1, 0] : vector<16x16xf64> to vector<16x16xf64>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f(%m: memref<16x16xf16>, %i: index, %pad: f16, %mask: vector<16x16xi1>) kernel {
    // expected-error @+1 {{expected no mask on a warp's matrix, but got one; use arith.select}}
    %x = vector.transfer_read %m[%i, %i], %pad, %mask : memref<16x16xf16>, vector<16x16xf16>
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f(%m: memref<16x16xf32>, %i: index, %mask: vector<16x16xi1>) kernel {
    %x = arith.constant dense<1.0> : vector<16x16xf16>
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    vector.mask %mask {
      // expected-error @+1 {{expected no mask on a warp's matrix}}
      vector.transfer_write %r, %m[%i, %i] : vector<16x16xf32>, memref<16x16xf32>
    } : vector<16x16xi1>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f(%m: tensor<16x16xf16>, %i: index, %pad: f16) kernel {
    // expected-error @+1 {{expected a memref of scalars for a warp's matrix, but got 'tensor<16x16xf16>'}}
    %x = vector.transfer_read %m[%i, %i], %pad : tensor<16x16xf16>, vector<16x16xf16>
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f(%m: memref<16xvector<16xf32>>, %i: index) kernel {
    %x = arith.constant dense<1.0> : vector<16x16xf16>
    %r = qgemm.mma %x, %x : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    // expected-error @+1 {{expected a memref of scalars for a warp's matrix, but got 'memref<16xvector<16xf32>>'}}
    vector.transfer_write %r, %m[%i] : vector<16x16xf32>, memref<16xvector<16xf32>>
    gpu.return
  }
}
