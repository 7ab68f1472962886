// RUN: qgemm-opt %s --qgemm-join-fallbacks --split-input-file --verify-diagnostics | FileCheck %s

// The copy shares the workspace that fits, and replaces only its own range.
// CHECK-NOT: qgemm.fallbacks
// CHECK: qgemm.plan @f
// CHECK: %[[SHARED:.*]] = qgemm.plan.buffer workspace {{.*}}<f32, 16>
// CHECK: launch @kernels::@few({{.*}}) {when = array<i64: 0, 0, 8>}
// CHECK: launch @kernels::@fast({{.*}}) {unproven, when = array<i64: 0, 9>}
// CHECK-NEXT: %[[OWN:.*]] = qgemm.plan.buffer workspace {{.*}}<f16, 16>
// CHECK-NEXT: launch @kernels::@safe(%[[SHARED]], %[[OWN]]) {portable, when = array<i64: 0, 9>}
// CHECK-NOT: qgemm.plan @
#rows = affine_map<()[m] -> (m)>
!floats = !qgemm.buffer<f32, 16>
!halves = !qgemm.buffer<f16, 16>
module attributes {qgemm.fallbacks = [{original = "f", portable = "copy"}]} {
  gpu.module @kernels {
    llvm.func @few()
    llvm.func @fast()
    llvm.func @safe()
  }
  qgemm.plan @f {
    %x = qgemm.plan.buffer argument #rows : !floats
    %m = qgemm.plan.size %x[0] : !floats
    %t = qgemm.plan.buffer workspace #rows : !floats
    qgemm.plan.launch @kernels::@few(%x) {when = array<i64: 0, 0, 8>} : !floats
    qgemm.plan.launch @kernels::@fast(%t) {when = array<i64: 0, 9>} : !floats
  }
  qgemm.plan @copy {
    %x = qgemm.plan.buffer argument #rows : !floats
    %m = qgemm.plan.size %x[0] : !floats
    %t = qgemm.plan.buffer workspace #rows : !floats
    %u = qgemm.plan.buffer workspace #rows : !halves
    qgemm.plan.launch @kernels::@safe(%t, %u) {when = array<i64: 0, 9>} : !floats, !halves
  }
}

// -----

module attributes {qgemm.fallbacks = [{original = "f", portable = "copy"}]} {
  qgemm.plan @f {
    %x = qgemm.plan.buffer argument affine_map<() -> (4)> : !qgemm.buffer<f32, 16>
  }
  // expected-error @below {{expected the arguments, results and sizes of @f, which it is a copy of}}
  qgemm.plan @copy {
    %x = qgemm.plan.buffer argument affine_map<() -> (8)> : !qgemm.buffer<f32, 16>
  }
}

// -----

// expected-error @below {{expected each entry of 'qgemm.fallbacks' to name two plans, but got 1}}
module attributes {qgemm.fallbacks = [1]} {}
