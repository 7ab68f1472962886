// Operands that are read where they are, from the graph down to the plan.
// RUN: qgemm-opt %s --qgemm-recognize --qgemm-normalize --qgemm-place-scales --qgemm-fuse \
// RUN:   --qgemm-select-schedule --qgemm-tile --mlir-print-local-scope | FileCheck %s --check-prefix=TILE
// RUN: qgemm-opt %s --qgemm-dispatch | FileCheck %s --check-prefix=DISPATCH
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm | qgemm-translate --emit-plan | FileCheck %s --check-prefix=PLAN

// TILE-LABEL: gpu.func @qgemm_k_first(
// TILE: %[[A:.*]] = qgemm.stage {{.*}} -> !qgemm.shared<64x{{[0-9]+}}xbf16, transposed>
// TILE: %[[B:.*]] = qgemm.stage {{.*}} -> !qgemm.shared<64x{{[0-9]+}}xbf16, transposed>
// TILE: qgemm.mma wgmma %[[A]], %[[B]]
func.func @k_first(%a: tensor<?x128xbf16>, %b: tensor<?x256xbf16>, %c: tensor<128x256xf32>)
    -> (tensor<128x256xf32> {qgemm.in_place = 2}) {
  %y = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>,
                                      affine_map<(m, n, k) -> (m, n)>]
      ins(%a, %b : tensor<?x128xbf16>, tensor<?x256xbf16>) outs(%c : tensor<128x256xf32>) -> tensor<128x256xf32>
  return %y : tensor<128x256xf32>
}
// PLAN: "in_place": 2,
// PLAN-NEXT: "keeps": false,

// TILE-LABEL: gpu.func @qgemm_layer(
// TILE: qgemm.load_scalar
// TILE: qgemm.report 4
// TILE: qgemm.stage
func.func @layer(%x: tensor<64x64xf16>, %all: tensor<4x64x64xf16>, %layer: i32) -> tensor<64x64xf32> {
  %l = arith.index_cast %layer : i32 to index
  %w = tensor.extract_slice %all[%l, 0, 0] [1, 64, 64] [1, 1, 1] : tensor<4x64x64xf16> to tensor<64x64xf16>
  %y = qgemm.matmul %x, %w : tensor<64x64xf16>, tensor<64x64xf16> -> tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}

// TILE-LABEL: gpu.func @qgemm_table(
// TILE: qgemm.lookup {{.*}} count 16
func.func @table(%x: tensor<4x64xf16>, %bytes: tensor<64x32xi8>, %table: tensor<16xf16>) -> tensor<4x64xf32> {
  %codes = qgemm.unpack %bytes : tensor<64x32xi8> -> tensor<64x64xi4>
  %at = arith.extui %codes : tensor<64x64xi4> to tensor<64x64xi32>
  %w = qgemm.take %table[%at] : tensor<16xf16>, tensor<64x64xi32> -> tensor<64x64xf16>
  %y = qgemm.matmul %x, %w : tensor<4x64xf16>, tensor<64x64xf16> -> tensor<4x64xf32>
  return %y : tensor<4x64xf32>
}

// The second loop starts from the sums of the first.
// TILE-LABEL: gpu.func @qgemm_low_rank(
// TILE: %[[SUMS:.*]] = scf.for
// TILE: scf.for {{.*}} iter_args(%{{.*}} = %[[SUMS]])
// TILE: } {qgemm.follows}
// TILE-NOT: arith.addf
// TILE: qgemm.store
func.func @low_rank(%x: tensor<64x512xf16>, %w: tensor<64x512xf16>, %t: tensor<64x16xf16>,
                    %b: tensor<64x16xf16>) -> tensor<64x64xf32> {
  %c = qgemm.matmul %x, %w : tensor<64x512xf16>, tensor<64x512xf16> -> tensor<64x64xf32>
  %d = qgemm.matmul %t, %b : tensor<64x16xf16>, tensor<64x16xf16> -> tensor<64x64xf32>
  %y = arith.addf %c, %d : tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}

// DISPATCH: func.func @strided({{.*}} attributes {qgemm.multiples = array<i64: 8>}
// DISPATCH: func.func @strided_ragged({{.*}}qgemm.copy_of = "strided"{{.*}}qgemm.ragged = array<i64: 8>
// PLAN: "bounds": [
// PLAN: "name": "strided"
// PLAN: "version": 2
func.func @strided(%wide: tensor<64x?xf16>, %w: tensor<64x64xf16>) -> tensor<64x64xf32> {
  %x = tensor.extract_slice %wide[0, 0] [64, 64] [1, 1] : tensor<64x?xf16> to tensor<64x64xf16>
  %y = qgemm.matmul %x, %w : tensor<64x64xf16>, tensor<64x64xf16> -> tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}
