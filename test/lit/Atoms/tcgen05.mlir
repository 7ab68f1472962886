// The sums are in tensor memory, which a block allocates, reads for its epilogue and frees.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_100a | qgemm-translate --emit-ptx | FileCheck %s

// CHECK-LABEL: .entry qgemm_halves(
// CHECK-DAG: tcgen05.alloc.cta_group::1
// CHECK-DAG: tcgen05.relinquish_alloc_permit
// CHECK-DAG: cp.async.bulk.tensor
// CHECK-DAG: tcgen05.mma.cta_group::1.kind::f16
// CHECK-DAG: tcgen05.commit.cta_group::1
// CHECK-DAG: tcgen05.fence::after_thread_sync
// CHECK-DAG: tcgen05.ld.sync.aligned.32x32b
// CHECK-DAG: tcgen05.wait::ld
// CHECK-DAG: tcgen05.dealloc.cta_group::1
func.func @halves(%x: tensor<128x512xf16>, %w: tensor<128x512xf16>) -> tensor<128x128xf32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = tcgen05, columns = 128>}
      : tensor<128x512xf16>, tensor<128x512xf16> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}

// CHECK-LABEL: .entry qgemm_bytes(
// CHECK: tcgen05.mma.cta_group::1.kind::i8
func.func @bytes(%x: tensor<128x512xi8>, %w: tensor<128x512xi8>) -> tensor<128x128xi32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = tcgen05, columns = 128>}
      : tensor<128x512xi8>, tensor<128x512xi8> -> tensor<128x128xi32>
  return %y : tensor<128x128xi32>
}

// CHECK-LABEL: .entry qgemm_fp8(
// CHECK: tcgen05.mma.cta_group::1.kind::f8f6f4
func.func @fp8(%x: tensor<128x512xf8E4M3FN>, %w: tensor<128x512xf8E4M3FN>) -> tensor<128x128xf32> {
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = tcgen05, columns = 128>}
      : tensor<128x512xf8E4M3FN>, tensor<128x512xf8E4M3FN> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}

// The scales are copied to tensor memory, where the instruction reads them.
// CHECK-LABEL: .entry qgemm_nvfp4(
// CHECK: fence.proxy.async
// CHECK: tcgen05.cp.cta_group::1.32x128b.warpx4
// CHECK: tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block16
func.func @nvfp4(%xq: tensor<128x256xi8>, %xs: tensor<128x32xf8E4M3FN>,
    %wq: tensor<128x256xi8>, %ws: tensor<128x32xf8E4M3FN>) -> tensor<128x128xf32> {
  %xc = qgemm.unpack %xq : tensor<128x256xi8> -> tensor<128x512xf4E2M1FN>
  %x = qgemm.dequantize %xc, %xs format(#qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN>)
      : tensor<128x512xf4E2M1FN>, tensor<128x32xf8E4M3FN> -> tensor<128x512xf32>
  %wc = qgemm.unpack %wq : tensor<128x256xi8> -> tensor<128x512xf4E2M1FN>
  %w = qgemm.dequantize %wc, %ws format(#qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN>)
      : tensor<128x512xf4E2M1FN>, tensor<128x32xf8E4M3FN> -> tensor<128x512xf32>
  %y = qgemm.matmul %x, %w : tensor<128x512xf32>, tensor<128x512xf32> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}

// CHECK-LABEL: .entry qgemm_mxfp4(
// CHECK: tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block32
func.func @mxfp4(%xq: tensor<128x256xi8>, %xs: tensor<128x16xf8E8M0FNU>,
    %wq: tensor<128x256xi8>, %ws: tensor<128x16xf8E8M0FNU>) -> tensor<128x128xf32> {
  %xc = qgemm.unpack %xq : tensor<128x256xi8> -> tensor<128x512xf4E2M1FN>
  %x = qgemm.dequantize %xc, %xs format(#qgemm.format<f4E2M1FN, block = [1, 32], scale = f8E8M0FNU>)
      : tensor<128x512xf4E2M1FN>, tensor<128x16xf8E8M0FNU> -> tensor<128x512xf32>
  %wc = qgemm.unpack %wq : tensor<128x256xi8> -> tensor<128x512xf4E2M1FN>
  %w = qgemm.dequantize %wc, %ws format(#qgemm.format<f4E2M1FN, block = [1, 32], scale = f8E8M0FNU>)
      : tensor<128x512xf4E2M1FN>, tensor<128x16xf8E8M0FNU> -> tensor<128x512xf32>
  %y = qgemm.matmul %x, %w : tensor<128x512xf32>, tensor<128x512xf32> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}

// CHECK-LABEL: .entry qgemm_mxfp8(
// CHECK: tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale
func.func @mxfp8(%xq: tensor<128x512xf8E4M3FN>, %xs: tensor<128x16xf8E8M0FNU>,
    %wq: tensor<128x512xf8E5M2>, %ws: tensor<128x16xf8E8M0FNU>) -> tensor<128x128xf32> {
  %x = qgemm.dequantize %xq, %xs format(#qgemm.format<f8E4M3FN, block = [1, 32], scale = f8E8M0FNU>)
      : tensor<128x512xf8E4M3FN>, tensor<128x16xf8E8M0FNU> -> tensor<128x512xf32>
  %w = qgemm.dequantize %wq, %ws format(#qgemm.format<f8E5M2, block = [1, 32], scale = f8E8M0FNU>)
      : tensor<128x512xf8E5M2>, tensor<128x16xf8E8M0FNU> -> tensor<128x512xf32>
  %y = qgemm.matmul %x, %w : tensor<128x512xf32>, tensor<128x512xf32> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}

// No GPU has run these instructions, so self-tests follow.
// CHECK-LABEL: .entry qgemm_probe(
