// RUN: qgemm-opt %s --qgemm-plan-kernels --split-input-file --verify-diagnostics --mlir-print-local-scope \
// RUN:   | FileCheck %s

// CHECK: gpu.func @fill(%{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr, %{{.*}}: i32) kernel
// CHECK-SAME: known_block_size = array<i32: 32, 1, 1>
// CHECK: memref.load %{{.*}}[] : memref<f32>
// CHECK: qgemm.plan @fill
// CHECK-NEXT: argument affine_map<()[s0] -> ()>
// CHECK-NEXT: %[[X:.*]] = qgemm.plan.buffer argument affine_map<()[s0] -> (2, s0)>
// CHECK-NEXT: result affine_map<()[s0] -> (s0)>
// CHECK-NEXT: qgemm.plan.size %[[X]][1]
// CHECK-NEXT: @kernels::@fill({{.*}}block = array<i64: 32, 1, 1>, grid = affine_map<()[s0] -> (s0 floordiv 32, 1, 1)>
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
  // expected-error @+1 {{expected 'threads' to be up to three numbers with a product of 1 to 1024, but got none}}
  gpu.func @f(%y: memref<4xf32>) kernel attributes {qgemm.launch = {blocks = 1, results = 1}} {
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{expected an argument with size 0 as an extent}}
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

// -----

// CHECK: qgemm.plan @sizes
// CHECK-NEXT: %[[X:.*]] = qgemm.plan.buffer argument affine_map<()[s0, s1] -> (s1, s0)>
// CHECK-NEXT: result affine_map<()[s0, s1] -> (s0 * 2)>
// CHECK-NEXT: qgemm.plan.size %[[X]][1]
// CHECK-NEXT: qgemm.plan.size %[[X]][0]
// CHECK-NEXT: block = array<i64: 8, 4, 1>, cluster = 2 : i64, grid = affine_map<()[s0, s1] -> (4, 3, 1)>, shared_bytes = 64
gpu.module @kernels {
  gpu.func @sizes(%x: memref<?x?xf32>, %y: memref<?xf32>) kernel attributes {
      qgemm.launch = {blocks = [4, 3], threads = [8, 4], results = 1, cluster = 2, shared_bytes = 64,
                      extents = affine_map<()[n, m] -> (m, n, 2 * n)>}} {
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{expected 'extents' to be a map from symbols to the 2 dynamic extents}}
  gpu.func @f(%x: memref<?xf32>, %y: memref<?xf32>) kernel attributes {
      qgemm.launch = {blocks = 1, threads = 1, results = 1, extents = affine_map<()[n] -> (n)>}} {
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{expected 'blocks' to be up to three positive numbers, or a map to them from the 1 sizes}}
  gpu.func @f(%x: memref<?xf32>, %y: memref<?xf32>) kernel attributes {
      qgemm.launch = {blocks = affine_map<()[n] -> (n floordiv 0)>, threads = 1, results = 1}} {
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{but got "grid"}}
  gpu.func @f(%y: memref<4xf32>) kernel attributes {
      qgemm.launch = {grid = 1, threads = 1, results = 1}} {
    gpu.return
  }
}
