// How tile ops without a matmul become one thread's instructions.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm | qgemm-translate --emit-ptx | FileCheck %s

// A block that one warp holds is reduced by shuffles, and FP4 codes are stored as words.
// CHECK-LABEL: .entry qgemm_quantize_and_pack(
// CHECK-NOT: {{.shared|st.global.b8}}
// CHECK: shfl.sync.bfly
// CHECK-NOT: {{.shared|st.global.b8}}
// CHECK: ret;
func.func @quantize_and_pack(%x: tensor<64x256xbf16>) -> (tensor<64x128xi8>, tensor<64x2xf32>) {
  %q, %s = qgemm.quantize %x format(#qgemm.format<f4E2M1FN, block = [1, 128], scale = f32>) : tensor<64x256xbf16>
  %bytes = qgemm.pack %q : tensor<64x256xf4E2M1FN> -> tensor<64x128xi8>
  return %bytes, %s : tensor<64x128xi8>, tensor<64x2xf32>
}

// A larger block is exchanged through shared memory.
// CHECK-LABEL: .entry qgemm_reduce_across_warps(
// CHECK: st.shared
// CHECK: bar.sync
// CHECK: ld.shared
func.func @reduce_across_warps(%x: tensor<128x128xf32>) -> tensor<1x1xf32> {
  %y = qgemm.block_reduce maximum %x [128, 128] : tensor<128x128xf32> -> tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}

// A broadcast moves nothing between threads.
// CHECK-LABEL: .entry qgemm_unpack_and_broadcast(
// CHECK-NOT: {{shfl.sync.bfly|.shared}}
// CHECK: mul.rn.f32
// CHECK-NOT: {{shfl.sync.bfly|.shared}}
// CHECK: ret;
func.func @unpack_and_broadcast(%bytes: tensor<64x128xi8>, %s: tensor<64x8xf32>) -> tensor<64x256xf32> {
  %q = qgemm.unpack %bytes : tensor<64x128xi8> -> tensor<64x256xi4>
  %y = qgemm.dequantize %q, %s format(#qgemm.format<i4, block = [1, 32], scale = f32>)
      : tensor<64x256xi4>, tensor<64x8xf32> -> tensor<64x256xf32>
  return %y : tensor<64x256xf32>
}

// A constant tensor is part of the module, and no argument.
// CHECK-LABEL: .entry qgemm_constant(
// CHECK-NOT: qgemm_constant_param_2
// CHECK: add.rn.f32 {{.*}}0f40A00000
func.func @constant(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c = arith.constant dense<[1.0, 2.0, 3.0, 5.0]> : tensor<4xf32>
  %y = arith.addf %x, %c : tensor<4xf32>
  return %y : tensor<4xf32>
}
