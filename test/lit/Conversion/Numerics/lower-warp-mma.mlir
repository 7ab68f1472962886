// RUN: qgemm-opt %s --qgemm-lower-warp-mma=chip=sm_80 | FileCheck %s --check-prefixes=CHECK,SM80 --implicit-check-not=qgemm.mma --implicit-check-not=mma.sync --implicit-check-not=scratch
// RUN: qgemm-opt %s --qgemm-lower-warp-mma=chip=sm_75 | FileCheck %s --check-prefixes=CHECK,SM75 --implicit-check-not=qgemm.mma --implicit-check-not=mma.sync --implicit-check-not=scratch
// RUN: qgemm-opt %s --qgemm-lower-warp-mma=chip=sm_70 | FileCheck %s --check-prefixes=CHECK,SM70 --implicit-check-not=qgemm.mma --implicit-check-not=mma.sync --implicit-check-not=nvvm.wmma

// Nothing moves between threads from one product to the next.
// RUN: qgemm-opt %examples/user_mma.mlir --qgemm-lower-to-nvvm=chip=sm_80 | qgemm-translate --emit-ptx \
// RUN:   | FileCheck %s --check-prefix=PTX --implicit-check-not=shfl --implicit-check-not=.shared --implicit-check-not=.local --implicit-check-not=st.global
// PTX-COUNT-16: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
// PTX-COUNT-16: st.global

gpu.module @kernels {
  // SM70: llvm.mlir.global internal @qgemm_mma_scratch() {addr_space = 3 : i32, alignment = 32 : i64} : !llvm.array<2 x array<1024 x i8>>
  // CHECK-LABEL: gpu.func @accumulates
  gpu.func @accumulates(%a: memref<16x32xf16>, %c: memref<16x8xf32>) kernel
      attributes {known_block_size = array<i32: 16, 4, 1>} {
    %c0 = arith.constant 0 : index
    %f16 = arith.constant 0.0 : f16
    %f32 = arith.constant 0.0 : f32
    // CHECK: vector.from_elements {{.*}} : vector<16xf16>
    // CHECK: vector.from_elements {{.*}} : vector<8xf16>
    // CHECK: vector.from_elements {{.*}} : vector<4xf32>
    %x = vector.transfer_read %a[%c0, %c0], %f16 : memref<16x32xf16>, vector<16x32xf16>
    %y = vector.transfer_read %a[%c0, %c0], %f16 : memref<16x32xf16>, vector<8x32xf16>
    %z = vector.transfer_read %c[%c0, %c0], %f32 : memref<16x8xf32>, vector<16x8xf32>
    // SM80-COUNT-2: nvvm.mma.sync {{.*}} shape = #nvvm.shape<m = 16, n = 8, k = 16>
    // SM75-COUNT-4: nvvm.mma.sync {{.*}} shape = #nvvm.shape<m = 16, n = 8, k = 8>
    // SM70: nvvm.wmma.load {{.*}}mma_frag<c>
    // SM70: nvvm.wmma.load {{.*}}mma_frag<a>
    // SM70: nvvm.wmma.load {{.*}}mma_frag<b>
    // SM70: nvvm.wmma.mma
    // SM70: nvvm.wmma.load {{.*}}mma_frag<a>
    // SM70: nvvm.wmma.load {{.*}}mma_frag<b>
    // SM70: nvvm.wmma.mma
    // SM70: nvvm.wmma.store
    %r = qgemm.mma %x, %y into %z : vector<16x32xf16>, vector<8x32xf16> -> vector<16x8xf32>
    // CHECK: math.exp {{.*}} : vector<4xf32>
    %e = math.exp %r : vector<16x8xf32>
    // CHECK: nvvm.bar.warp.sync
    // CHECK-COUNT-4: memref.store
    // CHECK-NEXT: arith.constant -1
    // CHECK-NEXT: nvvm.bar.warp.sync
    vector.transfer_write %e, %c[%c0, %c0] {in_bounds = [true, true]} : vector<16x8xf32>, memref<16x8xf32>
    gpu.return
  }

  // SM70: llvm.mlir.global internal @qgemm_mma_scratch{{.*}} : !llvm.array<32 x array<1024 x i8>>
  // CHECK-LABEL: func.func @leaves_other_vectors
  func.func @leaves_other_vectors(%own: vector<16x16xf8E5M2>) -> vector<16x16xf8E5M2> {
    // CHECK-DAG: arith.constant dense<1.000000e+00> : vector<8xf8E5M2>
    // CHECK-DAG: %[[ONES:.*]] = arith.constant dense<1.000000e+00> : vector<16x16xf8E5M2>
    %ones = arith.constant dense<1.0> : vector<16x16xf8E5M2>
    // CHECK-COUNT-2: qgemm.convert {{.*}} : vector<8xf8E5M2> -> vector<8xf16>
    // SM80-COUNT-2: nvvm.mma.sync
    // SM75-COUNT-4: nvvm.mma.sync
    // SM70-COUNT-2: nvvm.wmma.load
    // SM70: nvvm.wmma.mma
    // SM70: nvvm.wmma.store
    %r = qgemm.mma %ones, %ones : vector<16x16xf8E5M2>, vector<16x16xf8E5M2> -> vector<16x16xf32>
    // CHECK: arith.addf %arg0, %[[ONES]] : vector<16x16xf8E5M2>
    %sum = arith.addf %own, %ones : vector<16x16xf8E5M2>
    return %sum : vector<16x16xf8E5M2>
  }
}
