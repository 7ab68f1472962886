// RUN: qgemm-opt %s --qgemm-expand-quantization | FileCheck %s --check-prefix=EXPANDED
// RUN: qgemm-opt %s --qgemm-expand-quantization | qgemm-opt --qgemm-lower-warp-mma=chip=sm_80 | FileCheck %s

#nvfp4 = #qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN, global = f32>

gpu.module @kernels {
  // EXPANDED-LABEL: @a_block_in_four_lanes
  // EXPANDED: qgemm.block_reduce maximum %{{.*}} [1, 16] : vector<16x16xf32> -> vector<16x1xf32>
  // EXPANDED: qgemm.convert %{{.*}} saturate : vector<16x1xf32> -> vector<16x1xf8E4M3FN>
  // EXPANDED: qgemm.convert %{{.*}} saturate : vector<16x16xf32> -> vector<16x16xf4E2M1FN>

  // A thread has parts of two blocks, and needs two shuffles for each.
  // CHECK-LABEL: @a_block_in_four_lanes
  // CHECK-COUNT-4: gpu.shuffle
  // CHECK-NOT: gpu.shuffle
  // CHECK: qgemm.convert %{{.*}} saturate : vector<2xf32> -> vector<2xf8E4M3FN>
  // CHECK-NOT: gpu.shuffle
  // CHECK: vector.bitcast %{{.*}} : vector<8xf4E2M1FN> to vector<4xi8>
  // CHECK-NOT: gpu.shuffle
  gpu.func @a_block_in_four_lanes(%g: f32, %y: memref<16x8xi8>, %s: memref<16x1xf8E4M3FN>) kernel {
    %c0 = arith.constant 0 : index
    %a = arith.constant dense<1.0> : vector<16x16xf16>
    %d = qgemm.mma %a, %a : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    %codes, %scales = qgemm.quantize %d global(%g) format(#nvfp4) : vector<16x16xf32>
    %bytes = qgemm.pack %codes : vector<16x16xf4E2M1FN> -> vector<16x8xi8>
    vector.transfer_write %bytes, %y[%c0, %c0] : vector<16x8xi8>, memref<16x8xi8>
    vector.transfer_write %scales, %s[%c0, %c0] : vector<16x1xf8E4M3FN>, memref<16x1xf8E4M3FN>
    gpu.return
  }
}
