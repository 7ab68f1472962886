// RUN: qgemm-opt %s --qgemm-allocate-shared --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=nvvm.barrier --implicit-check-not=qgemm.scratch
// RUN: not qgemm-opt %s --qgemm-allocate-shared=chip=sm_1 --split-input-file 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: expected one of the chips {{.*}}sm_90a, {{.*}}but got 'sm_1'

!floats = !qgemm.buffer<f32, 16>

// Areas that last follow each other.
// CHECK-LABEL: qgemm.plan @lasting
// CHECK: shared_bytes = 192 : i64
// CHECK: llvm.mlir.global external @{{.*}}() {addr_space = 3 : i32, alignment = 1024 : i64}
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 0 : i32
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 128 : i32
qgemm.plan @lasting {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@lasting(%b) : !floats
}
gpu.module @kernels {
  gpu.func @lasting(%b: !floats) kernel attributes {qgemm.warps = 4} {
    %first = qgemm.scratch 100 align 4 : !llvm.ptr<3>
    %second = qgemm.scratch 64 align 128 : !llvm.ptr<3>
    gpu.return
  }
}

// -----

!floats = !qgemm.buffer<f32, 16>

// An area takes the place of one that has ended, if it fits there.
// CHECK-LABEL: qgemm.plan @reuse
// CHECK: shared_bytes = 256 : i64
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 0 : i32
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 64 : i32
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 128 : i32
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 0 : i32
qgemm.plan @reuse {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@reuse(%b) : !floats
}
gpu.module @kernels {
  gpu.func @reuse(%b: !floats) kernel attributes {qgemm.warps = 4} {
    %first = qgemm.scratch 64 align 16 synchronized : !llvm.ptr<3>
    %second = qgemm.scratch 64 align 16 synchronized : !llvm.ptr<3>
    qgemm.scratch.free %first : !llvm.ptr<3>
    %large = qgemm.scratch 128 align 16 synchronized : !llvm.ptr<3>
    %small = qgemm.scratch 32 align 16 synchronized : !llvm.ptr<3>
    gpu.return
  }
}

// -----

!floats = !qgemm.buffer<f32, 16>

// Room is cheaper than a barrier.
// CHECK-LABEL: qgemm.plan @room_to_spare
// CHECK: shared_bytes = 128 : i64
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 0 : i32
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 64 : i32
qgemm.plan @room_to_spare {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@room_to_spare(%b) : !floats
}
gpu.module @kernels {
  gpu.func @room_to_spare(%b: !floats) kernel attributes {qgemm.warps = 4} {
    %n = arith.constant 1 : i32
    scf.for %k = %n to %n step %n : i32 {
      %first = qgemm.scratch 64 align 16 synchronized : !llvm.ptr<3>
      qgemm.scratch.free %first : !llvm.ptr<3>
      %second = qgemm.scratch 64 align 16 : !llvm.ptr<3>
      qgemm.scratch.free %second : !llvm.ptr<3>
    }
    gpu.return
  }
}

// -----

!floats = !qgemm.buffer<f32, 16>

// Both would not fit, so the warps meet before they write the second.
// CHECK-LABEL: qgemm.plan @short_of_room
// CHECK: shared_bytes = 150000 : i64
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 0 : i32
// CHECK: %[[THREADS:.*]] = arith.constant 128 : i32
// CHECK: nvvm.barrier id = %{{.*}} number_of_threads = %[[THREADS]]
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 0 : i32
qgemm.plan @short_of_room {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@short_of_room(%b) : !floats
}
gpu.module @kernels {
  gpu.func @short_of_room(%b: !floats) kernel attributes {qgemm.warps = 4} {
    %n = arith.constant 1 : i32
    scf.for %k = %n to %n step %n : i32 {
      %first = qgemm.scratch 150000 align 16 synchronized : !llvm.ptr<3>
      qgemm.scratch.free %first : !llvm.ptr<3>
      %second = qgemm.scratch 150000 align 16 : !llvm.ptr<3>
      qgemm.scratch.free %second : !llvm.ptr<3>
    }
    gpu.return
  }
}

// -----

!floats = !qgemm.buffer<f32, 16>

// Two blocks halve the room.
// CHECK-LABEL: qgemm.plan @two_blocks
// CHECK: shared_bytes = 80000 : i64
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 0 : i32
// CHECK: nvvm.barrier
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 0 : i32
qgemm.plan @two_blocks {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@two_blocks(%b) {blocks = 2} : !floats
}
gpu.module @kernels {
  gpu.func @two_blocks(%b: !floats) kernel attributes {qgemm.warps = 4} {
    %n = arith.constant 1 : i32
    scf.for %k = %n to %n step %n : i32 {
      %first = qgemm.scratch 80000 align 16 synchronized : !llvm.ptr<3>
      qgemm.scratch.free %first : !llvm.ptr<3>
      %second = qgemm.scratch 80000 align 16 : !llvm.ptr<3>
      qgemm.scratch.free %second : !llvm.ptr<3>
    }
    gpu.return
  }
}

// -----

!floats = !qgemm.buffer<f32, 16>

// Roles run at the same time.
// CHECK-LABEL: qgemm.plan @roles
// CHECK: shared_bytes = 128 : i64
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 0 : i32
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 64 : i32
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 64 : i32
qgemm.plan @roles {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@roles(%b) : !floats
}
gpu.module @kernels {
  gpu.func @roles(%b: !floats) kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1] {
      %first = qgemm.scratch 64 align 16 synchronized : !llvm.ptr<3>
      qgemm.scratch.free %first : !llvm.ptr<3>
    }, {
      %second = qgemm.scratch 64 align 16 synchronized : !llvm.ptr<3>
      qgemm.scratch.free %second : !llvm.ptr<3>
      %third = qgemm.scratch 64 align 16 synchronized : !llvm.ptr<3>
    }
    gpu.return
  }
}

// -----

!floats = !qgemm.buffer<f32, 16>

// What comes from outside a loop lives through all its iterations.
// CHECK-LABEL: qgemm.plan @loop
// CHECK: shared_bytes = 128 : i64
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 0 : i32
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 64 : i32
// CHECK: llvm.mlir.addressof
// CHECK-NEXT: arith.constant 0 : i32
qgemm.plan @loop {
  %b = qgemm.plan.buffer argument affine_map<() -> (200, 64)> : !floats
  qgemm.plan.launch @kernels::@loop(%b) : !floats
}
gpu.module @kernels {
  gpu.func @loop(%b: !floats) kernel attributes {qgemm.warps = 4} {
    %outer = qgemm.scratch 64 align 16 synchronized : !llvm.ptr<3>
    %n = arith.constant 1 : i32
    scf.for %k = %n to %n step %n : i32 {
      qgemm.scratch.free %outer : !llvm.ptr<3>
      %inner = qgemm.scratch 64 align 16 synchronized : !llvm.ptr<3>
      qgemm.scratch.free %inner : !llvm.ptr<3>
    }
    %after = qgemm.scratch 64 align 16 synchronized : !llvm.ptr<3>
    gpu.return
  }
}
