// RUN: qgemm-opt %s --qgemm-verify-lowered --split-input-file --verify-diagnostics | FileCheck %s

// Host code is not checked.
// CHECK-LABEL: gpu.module @lowered
// CHECK-LABEL: func.func @host
gpu.module @lowered [#nvvm.target<chip = "sm_80">] {
  llvm.func @kernel(%x: i32) attributes {nvvm.kernel} {
    %0 = llvm.inline_asm "mov.b32 $0, $1;", "=r,r" %x : (i32) -> i32
    llvm.return
  }
}

func.func @host(%x: i32) -> i32 {
  %0 = arith.addi %x, %x : i32
  return %0 : i32
}

// -----

gpu.module @left_over [#nvvm.target<chip = "sm_80">] {
  llvm.func @kernel(%x: i32) attributes {nvvm.kernel} {
    // expected-error @below {{expected an op that lowers to the LLVM or NVVM dialect, but got 'arith.addi'}}
    %0 = arith.addi %x, %x : i32
    llvm.return
  }
}

// -----

gpu.module @undefined [#nvvm.target<chip = "sm_80">] {
  llvm.func @elsewhere()
  llvm.func @kernel() attributes {nvvm.kernel} {
    // expected-error @below {{expected a definition of @elsewhere in this GPU module}}
    llvm.call @elsewhere() : () -> ()
    llvm.return
  }
}

// -----

gpu.module @assembly [#nvvm.target<chip = "sm_80">] {
  llvm.func @kernel(%x: i32) attributes {nvvm.kernel} {
    // expected-error @below {{expected the number of one of the 2 operands after '$'}}
    %0 = llvm.inline_asm "mov.b32 $0, $2;", "=r,r" %x : (i32) -> i32
    llvm.return
  }
}
