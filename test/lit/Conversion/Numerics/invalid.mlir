// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_80 --split-input-file --verify-diagnostics
// RUN: echo 'module {}' | not qgemm-opt --qgemm-attach-target=chip=sm_99 2>&1 | FileCheck %s
// RUN: echo 'module {}' | not qgemm-opt --qgemm-lower-conversions=chip=sm_99 2>&1 | FileCheck %s
// RUN: echo 'module {}' | not qgemm-opt --qgemm-lower-math=chip=sm_99 2>&1 | FileCheck %s
// CHECK: error: expected one of the chips sm_70, {{.*}} but got 'sm_99'

gpu.module @missing_instructions {
  llvm.func @f(%x: f32, %address: !llvm.ptr<3>) {
    // expected-error @+1 {{expected a chip that has warpgroup MMA (for 'nvvm.wgmma.fence.aligned'), but got sm_80; the first that has it is sm_90a}}
    nvvm.wgmma.fence.aligned
    // expected-error @+1 {{FP4 conversions (for 'nvvm.convert.f32x2.to.f4x2'), but got sm_80; the first that has it is sm_100f}}
    %0 = nvvm.convert.f32x2.to.f4x2 %x, %x : i8 (f4E2M1FN)
    // expected-error @+1 {{FP8 conversions (for 'llvm.nvvm.ff.to.e4m3x2.rn'), but got sm_80; the first that has it is sm_89}}
    %1 = llvm.call_intrinsic "llvm.nvvm.ff.to.e4m3x2.rn"(%x, %x) : (f32, f32) -> i16
    // expected-error @+1 {{thread election (for 'elect.sync')}}
    llvm.inline_asm has_side_effects "{ .reg .pred p; again: elect.sync _|p, -1; }", "" : () -> ()
    // expected-error @+1 {{FP8 conversions (for 'cvt.rn.satfinite.e5m2x2.f32')}}
    %2 = nvvm.inline_ptx "cvt.rn.satfinite.e5m2x2.f32 {$w0}, {$r0}, {$r0};" ro(%x : f32) -> i16
    // expected-error @+1 {{clusters (for 'gpu.cluster_id')}}
    %3 = gpu.cluster_id x
    llvm.return
  }
}

// -----

gpu.module @unsupported_numbers {
  func.func @f(%x: f32, %other: f8E4M3FNUZ, %v: vector<4xf8E5M2>, %scale: f8E4M3FN, %code: f4E2M1FN) {
    // expected-error @+1 {{f4E2M1FN or an integer of at most 64 bits, but got f8E4M3FNUZ}}
    %0 = arith.extf %other : f8E4M3FNUZ to f32
    // expected-error @+1 {{expected rounding to_nearest_even, or a directed one to at most 16 bits, but got to_nearest_away}}
    %1 = arith.truncf %x to_nearest_away : f32 to f8E5M2
    // expected-error @+1 {{expected floats of at least 16 bits, but got f8E5M2}}
    %2 = vector.reduction <add>, %v : vector<4xf8E5M2> into f8E5M2
    // expected-error @+1 {{expected a scale of f8E8M0FNU or of at least 16 bits, but got f8E4M3FN}}
    %3 = arith.scaling_extf %code, %scale : f4E2M1FN, f8E4M3FN to f32
    return
  }
}

// -----

gpu.module @double_precision {
  func.func @f(%x: f64) -> f64 {
    // expected-error @+1 {{'math.exp' op expected a scalar or vector of floats of at most 32 bits, but got 'f64'}}
    %0 = math.exp %x : f64
    return %0 : f64
  }
}

// -----

gpu.module @unlowered {
  func.func @f(%x: f32) -> f32 {
    %c0 = arith.constant 0 : index
    %i = gpu.thread_id x
    // expected-error @+1 {{expected an op that lowers to the LLVM or NVVM dialect, but got 'tensor.from_elements'}}
    %0 = tensor.from_elements %x, %x : tensor<2xf32>
    %1 = tensor.extract %0[%i] : tensor<2xf32>
    return %1 : f32
  }
}

// -----

gpu.module @unresolved {
  func.func private @__nv_expf(f32) -> f32
  func.func @f(%x: f32) -> f32 {
    // expected-error @+1 {{expected a definition of @__nv_expf in this GPU module, but got only a declaration}}
    %0 = call @__nv_expf(%x) : (f32) -> f32
    return %0 : f32
  }
}

// -----

gpu.module @library_call {
  llvm.func @f(%x: f32) -> f32 {
    // expected-error @+1 {{expected an op of the math dialect, but got 'llvm.intr.exp'}}
    %0 = llvm.intr.exp(%x) : (f32) -> f32
    llvm.return %0 : f32
  }
}

// -----

gpu.module @too_few_constraints {
  llvm.func @f(%x: f32) -> i32 {
    // expected-error @+1 {{expected constraints for 1 outputs and 1 inputs, but got "=r"}}
    %0 = llvm.inline_asm "cvt.rni.s32.f32 $0, $1;", "=r" %x : (f32) -> i32
    llvm.return %0 : i32
  }
}

// -----

gpu.module @narrow_register {
  llvm.func @f(%x: f32) -> i32 {
    // expected-error @+1 {{expected a register constraint that holds 'f32', but got "h"}}
    %0 = llvm.inline_asm "cvt.rni.s32.f32 $0, $1;", "=r,h" %x : (f32) -> i32
    llvm.return %0 : i32
  }
}

// -----

gpu.module @missing_operand {
  llvm.func @f(%x: f32) -> i32 {
    // expected-error @+1 {{expected the number of one of the 2 operands after '$', but got '$2'}}
    %0 = llvm.inline_asm "cvt.rni.s32.f32 $0, $2;", "=r,f" %x : (f32) -> i32
    llvm.return %0 : i32
  }
}

// -----

// Upstream turns the % of a special register into $.
gpu.module @special_register {
  llvm.func @f() -> i32 {
    // expected-error @+1 {{but got '$laneid'}}
    %0 = nvvm.inline_ptx "mov.u32 {$w0}, %laneid;" -> i32
    llvm.return %0 : i32
  }
}

// -----

gpu.module @half_a_byte {
  // expected-error @+1 {{expected kernel parameters of 1, 8, 16, 32, 64 or 128 bits, but parameter 1 has 4}}
  gpu.func @f(%x: f8E5M2, %y: f4E2M1FN) kernel { gpu.return }
}

// -----

gpu.module @packed_vector {
  gpu.func @f(%m: memref<16xi4>, %v: vector<8xi4>, %i: index) kernel {
    // expected-warning @+1 {{each element of 'memref<16xi4>' takes a byte, but a vector of them is packed}}
    vector.store %v, %m[%i] : memref<16xi4>, vector<8xi4>
    gpu.return
  }
}

// -----

gpu.module @bad_name {
  // expected-error @+1 {{expected a kernel name of letters, digits, '_' and '$', but got 'a.b'}}
  gpu.func @a.b() kernel { gpu.return }
}

// -----

gpu.module @first {
  // expected-note @+1 {{the first is here}}
  gpu.func @twin() kernel { gpu.return }
}
gpu.module @second {
  // expected-error @+1 {{expected kernels with different names, but got 'twin' twice}}
  gpu.func @twin() kernel { gpu.return }
}
