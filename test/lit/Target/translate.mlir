// RUN: rm -rf %t && split-file %s %t

// A module without kernels gives PTX that any GPU loads.
// RUN: echo 'module {}' | qgemm-translate --emit-ptx | FileCheck %s --check-prefix=EMPTY
// EMPTY: .target sm_70
// EMPTY-NOT: .entry

// RUN: not qgemm-translate %t/graph.mlir 2>&1 | FileCheck %s --check-prefix=NO-MODE
// NO-MODE: error: expected one of --emit-ptx, --emit-plan and --emit-artifact, but got 0

// RUN: not qgemm-translate --emit-ptx %t/absent.mlir 2>&1 | FileCheck %s --check-prefix=NO-FILE
// NO-FILE: absent.mlir: error: cannot read the file: No such file or directory

// RUN: echo | not qgemm-translate --emit-ptx 2>&1 | FileCheck %s --check-prefix=NO-INPUT
// NO-INPUT: error: expected a lowered module, but the input is empty

// RUN: echo 'module {}' | not qgemm-translate --emit-ptx -o %t/absent/out.ptx 2>&1 | FileCheck %s --check-prefix=NO-FOLDER
// NO-FOLDER: out.ptx: error: cannot write the file: No such file or directory

// RUN: not qgemm-translate --emit-ptx %t/graph.mlir 2>&1 | FileCheck %s --check-prefix=GRAPH
// GRAPH: graph.mlir:1:1: error: expected a lowered module, but got the tensor function 'f'
// GRAPH: note: run --qgemm-lower-to-nvvm first

// RUN: not qgemm-translate --emit-ptx %t/host.mlir 2>&1 | FileCheck %s --check-prefix=HOST
// HOST: host.mlir:2:3: error: expected device code only in a gpu.module, but got 'gpu.launch' in a host function

// RUN: not qgemm-translate --emit-ptx %t/no-target.mlir 2>&1 | FileCheck %s --check-prefix=NO-TARGET
// NO-TARGET: no-target.mlir:1:1: error: expected a GPU module with one #nvvm.target, but got 0 targets

// RUN: not qgemm-translate --emit-ptx %t/two-chips.mlir 2>&1 | FileCheck %s --check-prefix=TWO-CHIPS
// TWO-CHIPS: two-chips.mlir:2:1: error: expected the chip of the other GPU modules, sm_80, but got sm_90

// LLVM's fatal errors become diagnostics, and the output file keeps its text.
// RUN: echo earlier > %t/out.ptx
// RUN: not qgemm-translate --emit-ptx %t/fatal.mlir -o %t/out.ptx 2>&1 | FileCheck %s --check-prefix=FATAL
// RUN: grep -x earlier %t/out.ptx
// FATAL: fatal.mlir:1:1: error: expected code that LLVM can compile for sm_80, but it reported: Cannot select

//--- graph.mlir
func.func @f(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %c = qgemm.matmul %a, %a : tensor<8x8xf32>, tensor<8x8xf32> -> tensor<8x8xf32>
  return %c : tensor<8x8xf32>
}

//--- host.mlir
func.func @f(%n: index) {
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
      threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
    gpu.terminator
  }
  return
}

//--- no-target.mlir
gpu.module @kernels {
  gpu.func @k() kernel { gpu.return }
}

//--- two-chips.mlir
gpu.module @first [#nvvm.target<chip = "sm_80">] {}
gpu.module @second [#nvvm.target<chip = "sm_90">] {}

//--- fatal.mlir
gpu.module @kernels [#nvvm.target<chip = "sm_80">] {
  llvm.func @f(%x: f32, %y: f32) -> f32 {
    %0 = llvm.call_intrinsic "llvm.nvvm.fmin.xorsign.abs.f"(%x, %y) : (f32, f32) -> f32
    llvm.return %0 : f32
  }
}
