// RUN: qgemm-opt %s --qgemm-repeat-slabs --split-input-file --verify-diagnostics --mlir-print-local-scope \
// RUN:   | FileCheck %s

#all = affine_map<()[m] -> (m, 320)>
!z = !qgemm.buffer<bf16, 16>

module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @writes(%z: !z, %first: i32, %count: i32) kernel { gpu.return }
    gpu.func @reads(%z: !z, %first: i32, %count: i32) kernel { gpu.return }
  }
  // CHECK-LABEL: qgemm.plan @turns
  // CHECK: @writes(%{{.*}}, %c0_i32, %c320_i32) {{.*}} (s0 * 3)>, when = array<i64: 0, 0, 9>}
  // CHECK: @reads(%{{.*}}, %c0_i32{{.*}}, %c320_i32{{.*}}) {{.*}} (s0 * 5)>, when = array<i64: 0, 0, 9>}
  // CHECK: @writes(%{{.*}}, %c0_i32{{.*}}, %c256_i32) {{.*}} (s0 * 2)>, when = array<i64: 0, 10>}
  // CHECK: @reads(%{{.*}}, %c0_i32{{.*}}, %c256_i32{{.*}}) {{.*}} (s0 * 4)>, when = array<i64: 0, 10>}
  // CHECK: @writes(%{{.*}}, %c256_i32{{.*}}, %c64_i32) {{.*}} (s0)>, when = array<i64: 0, 10>}
  // CHECK: @reads(%{{.*}}, %c256_i32{{.*}}, %c64_i32{{.*}}) {{.*}} (s0)>, when = array<i64: 0, 10>}
  // CHECK-NOT: qgemm.plan.launch
  qgemm.plan @turns {
    %z = qgemm.plan.buffer argument #all : !z
    %m = qgemm.plan.size %z[0] : !z
    %first = arith.constant 0 : i32
    %count = arith.constant 320 : i32
    qgemm.plan.launch @kernels::@writes(%z, %first, %count)
        {domain = #all, tiles = affine_map<()[m] -> (m * 3)>, qgemm.slab_tile = 128,
         qgemm.slabs = [array<i64: 320, 0, 0, 9>, array<i64: 256, 0, 10>]} : !z, i32, i32
    qgemm.plan.launch @kernels::@reads(%z, %first, %count)
        {domain = #all, tiles = affine_map<()[m] -> (m * 5)>, qgemm.slab_tile = 64} : !z, i32, i32
  }
}

// -----

module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @alone(%n: i32) kernel { gpu.return }
  }
  qgemm.plan @no_partner {
    %n = arith.constant 0 : i32
    // expected-error @+1 {{expected this launch and the next to take slabs, up to 256 of whole tiles}}
    qgemm.plan.launch @kernels::@alone(%n) {qgemm.slabs = [array<i64: 64>]} : i32
  }
}
