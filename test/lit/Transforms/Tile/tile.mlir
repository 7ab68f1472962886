// RUN: qgemm-opt %s --qgemm-tile --split-input-file --mlir-print-local-scope | FileCheck %s

#plain = #qgemm.schedule<atom = fma, rows = 16, columns = 64, parts = 1, strips = 1, warps = 4, run = 4, stages = 1, cluster = 1, band = 1>

// CHECK-LABEL: qgemm.plan @two_launches
// CHECK-DAG: %[[X:.*]] = qgemm.plan.buffer argument affine_map<()[s0] -> (s0, 100)>
// CHECK-DAG: %[[Y:.*]] = qgemm.plan.buffer result affine_map<()[s0] -> (s0, 7)>
// CHECK-DAG: %[[BETWEEN:.*]] = qgemm.plan.buffer workspace affine_map<()[s0] -> (s0, 100)>
// CHECK-DAG: %[[M:.*]] = qgemm.plan.size %[[X]][0]
// CHECK: qgemm.plan.launch @kernels::@[[FIRST:.*]](%[[X]], %[[BETWEEN]], %[[M]])
// CHECK: qgemm.plan.launch @kernels::@[[SECOND:.*]](%[[BETWEEN]], %[[Y]], %[[M]])
// CHECK-SAME: domain = affine_map<()[s0] -> (s0, 100)>

// CHECK: gpu.func @[[FIRST]](%[[IN:[^:]*]]: {{[^%]*}}%[[OUT:[^:]*]]: {{[^%]*}}%[[ROWS:.*]]: i32) kernel
// CHECK: qgemm.for_tiles(%[[ROWS]]) within affine_map<()[s0] -> (s0, 100)>
// CHECK-NEXT: ^bb0(%[[I:.*]]: i32, %[[J:.*]]: i32)
// CHECK: %[[TILE:.*]] = qgemm.load %[[IN]][%[[I]], %[[J]]] {{.*}}(d0 * 100 + d1){{.*}} -> tensor<16x64xf32>
// CHECK: %[[EXP:.*]] = math.exp %[[TILE]]
// CHECK: qgemm.store %[[EXP]], %[[OUT]][%[[I]], %[[J]]]

// The last block is partial, so what lies past it must count as the identity.
// CHECK: gpu.func @[[SECOND]](
// CHECK: %[[MASKED:.*]] = arith.select
// CHECK: %[[MAX:.*]] = qgemm.block_reduce maximum %[[MASKED]] [1, 16] : tensor<16x64xf32> -> tensor<16x4xf32>
// CHECK: qgemm.store %[[MAX]], {{.*}}(d0 * 7 + d1 floordiv 16){{.*}} step [1, 16]
func.func @two_launches(%x: tensor<?x100xf32>) -> tensor<?x7xf32> {
  %between = qgemm.fusion -> tensor<?x100xf32> attributes {qgemm.schedule = #plain} {
    %exp = math.exp %x : tensor<?x100xf32>
    qgemm.yield %exp : tensor<?x100xf32>
  }
  %y = qgemm.fusion -> tensor<?x7xf32> attributes {qgemm.schedule = #plain} {
    %max = qgemm.block_reduce maximum %between [1, 16] : tensor<?x100xf32> -> tensor<?x7xf32>
    qgemm.yield %max : tensor<?x7xf32>
  }
  return %y : tensor<?x7xf32>
}

// -----

#schedule = #qgemm.schedule<atom = wgmma, rows = 64, columns = 128, parts = 1, strips = 1,
    warps = 4, run = 8, stages = 3, cluster = 2, band = 2>

// CHECK-LABEL: qgemm.plan @scaled_product
// CHECK: %[[STEPS:.*]] = arith.constant 3 : i32
// CHECK: %[[C:.*]] = scf.for %{{.*}} to %[[STEPS]] {{.*}} iter_args(%[[SUM:[^ ]*]] =
// CHECK-DAG: %[[A:.*]] = qgemm.stage {{.*}}(s0, 320)> : {{.*}} -> !qgemm.shared<64x128xf8E4M3FN>
// CHECK-DAG: %[[W:.*]] = qgemm.stage {{.*}} multicast : {{.*}} -> !qgemm.shared<128x128xf8E4M3FN, run = 8>
// CHECK-DAG: %[[S:.*]] = qgemm.load {{.*}}(d0 * 3 + s1){{.*}} -> tensor<64x1xf32>
// CHECK-DAG: %[[STEP:.*]] = qgemm.mma wgmma %[[A]], %[[W]] :
// CHECK-DAG: %[[EACH:.*]] = qgemm.block_broadcast %[[S]] [1, 128]
// CHECK: math.fma %[[STEP]], %[[EACH]], %[[SUM]]
// CHECK: qgemm.store %[[C]],
func.func @scaled_product(%a: tensor<?x320xf8E4M3FN>, %w: tensor<256x320xf8E4M3FN>,
                          %s: tensor<?x3xf32>) -> tensor<?x256xf32> {
  %y = qgemm.fusion -> tensor<?x256xf32> attributes {qgemm.schedule = #schedule} {
    %c = qgemm.product wgmma %a, %w depth 128 lhs_scales(%s : tensor<?x3xf32>)
        : tensor<?x320xf8E4M3FN>, tensor<256x320xf8E4M3FN> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}
