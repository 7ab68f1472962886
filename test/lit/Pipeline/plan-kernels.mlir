// RUN: qgemm-opt %s --qgemm-plan-kernels --split-input-file --verify-diagnostics --mlir-print-local-scope \
// RUN:   | FileCheck %s

// CHECK: gpu.func @fill(%{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr, %{{.*}}: i32) kernel {
// CHECK: memref.load %{{.*}}[] : memref<f32>
// CHECK: qgemm.plan @fill
// CHECK-NEXT: argument affine_map<()[s0] -> ()>
// CHECK-NEXT: %[[X:.*]] = qgemm.plan.buffer argument affine_map<()[s0] -> (2, s0)>
// CHECK-NEXT: result affine_map<()[s0] -> (s0)>
// CHECK-NEXT: qgemm.plan.size %[[X]][1]
// CHECK-NEXT: @kernels::@fill({{.*}}threads = 32 : i64, tiles = affine_map<()[s0] -> (s0 floordiv 32)>
gpu.module @kernels {
  gpu.func @fill(%s: f32, %x: memref<2x?xf32>, %y: memref<?xf32>) kernel attributes {
      qgemm.launch = {blocks = affine_map<()[n] -> (n floordiv 32)>, threads = 32, results = 1}} {
    %i = gpu.global_id x
    memref.store %s, %y[%i] : memref<?xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{has blocks, 1 to 1024 threads and 1 to 1 results}}
  gpu.func @f(%y: memref<4xf32>) kernel attributes {qgemm.launch = {blocks = 1, results = 1}} {
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{expected an argument with a dynamic extent to size the results}}
  gpu.func @f(%y: memref<?xf32>) kernel attributes {qgemm.launch = {blocks = 1, threads = 1, results = 1}} {
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{expected argument 0 to be a plain memref of whole bytes, but got 'f32'}}
  gpu.func @f(%y: f32) kernel attributes {qgemm.launch = {blocks = 1, threads = 1, results = 1}} {
    gpu.return
  }
}
