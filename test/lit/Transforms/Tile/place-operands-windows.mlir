// Products in tensor memory stage more than a step reads, where the copy engine needs that.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_100a --mlir-print-local-scope \
// RUN:   --mlir-print-ir-after=qgemm-place-operands -o /dev/null 2>&1 | FileCheck %s

#mx = #qgemm.format<f8E4M3FN, block = [1, 32], scale = f8E8M0FNU>
!codes = tensor<256x1024xf8E4M3FN>
!scales = tensor<256x32xf8E8M0FNU>
!values = tensor<256x1024xf32>

// A row of the rows' tile holds the scales of four steps. The weights' is one tile of 128x4, of which half is read.
// CHECK-LABEL: gpu.func @qgemm_scales(
// CHECK: %[[ROWS:.*]] = qgemm.stage {{.*}}(d0 * 32 + d1){{.*}}(256, 32)> {{.*}} -> !qgemm.shared<128x16xf8E8M0FNU>
// CHECK: qgemm.gather %[[ROWS]] at affine_map<(d0) -> (d0)> from
// CHECK: %[[TILE:.*]] = qgemm.stage {{.*}}(d0 * 4096 + d1){{.*}}(2, 4096)> {{.*}} -> !qgemm.shared<1x512xf8E8M0FNU>
// CHECK: qgemm.gather %[[TILE]] at affine_map<(d0, d1) -> {{.*}} from {{.*}} -> tensor<64x4xf8E8M0FNU>
func.func @scales(%xc: !codes, %xs: !scales, %wc: !codes, %tiled: !scales) -> tensor<256x256xf32> {
  %ws = qgemm.unpack %tiled order(#qgemm.order<tiled_128x4>) : !scales -> !scales
  %x = qgemm.dequantize %xc, %xs format(#mx) : !codes, !scales -> !values
  %w = qgemm.dequantize %wc, %ws format(#mx) : !codes, !scales -> !values
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = tcgen05_scaled, columns = 64>}
      : !values, !values -> tensor<256x256xf32>
  return %y : tensor<256x256xf32>
}

// The last band is cut short, and its copy would leave the buffer.
// CHECK-LABEL: gpu.func @qgemm_short_buffer(
// CHECK: qgemm.load {{.*}} side 1
func.func @short_buffer(%xc: !codes, %xs: !scales, %wc: tensor<160x1024xf8E4M3FN>,
    %flat: tensor<8180xf8E8M0FNU>) -> tensor<256x160xf32> {
  %empty = tensor.empty() : tensor<160x32xf8E8M0FNU>
  %ws = linalg.generic {iterator_types = ["parallel", "parallel"], indexing_maps = [
      affine_map<(r, c) -> (r floordiv 128 * 4096 + c floordiv 4 * 512 + r mod 32 * 16 + r floordiv 32 mod 4 * 4 + c mod 4)>,
      affine_map<(r, c) -> (r, c)>]}
      ins(%flat : tensor<8180xf8E8M0FNU>) outs(%empty : tensor<160x32xf8E8M0FNU>) {
  ^bb0(%scale: f8E8M0FNU, %unused: f8E8M0FNU):
    linalg.yield %scale : f8E8M0FNU
  } -> tensor<160x32xf8E8M0FNU>
  %x = qgemm.dequantize %xc, %xs format(#mx) : !codes, !scales -> !values
  %w = qgemm.dequantize %wc, %ws format(#mx)
      : tensor<160x1024xf8E4M3FN>, tensor<160x32xf8E8M0FNU> -> tensor<160x1024xf32>
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = tcgen05_scaled, columns = 64>}
      : !values, tensor<160x1024xf32> -> tensor<256x160xf32>
  return %y : tensor<256x160xf32>
}
