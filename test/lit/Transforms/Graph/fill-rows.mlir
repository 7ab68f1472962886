// RUN: qgemm-opt %s --qgemm-place-scales --qgemm-fill-rows | FileCheck %s

!x = tensor<?x64xf16>
!w = tensor<2x32x64xf16>
!y = tensor<?x32xf32>
#offsets = #qgemm.grouping<offsets>

// The epilogue runs twice: on the sums, and on zeros for the rows outside the offsets.
// CHECK-LABEL: func @epilogue
// CHECK: %[[SUMS:.*]] = qgemm.product
// CHECK: %[[MASK:.*]] = linalg.generic {{.*}} ins(%arg2, %arg2 :
// CHECK: %[[ZEROS:.*]] = linalg.generic
// CHECK: %[[REAL:.*]] = math.exp %[[SUMS]]
// CHECK: %[[REST:.*]] = math.exp %[[ZEROS]]
// CHECK: %[[Y:.*]] = linalg.generic {{.*}} ins(%[[REAL]], %[[REST]], %[[MASK]] : {{.*}} {qgemm.fills_rows}
// CHECK: return %[[Y]]
func.func @epilogue(%x: !x, %w: !w, %o: tensor<3xi32>) -> !y {
  %c = qgemm.matmul %x, %w groups(%o : tensor<3xi32>, #offsets) : !x, !w -> !y
  %y = math.exp %c : !y
  return %y : !y
}

// A function may do without, but a reduction over rows still sees zeros.
// CHECK-LABEL: func @skipped
// CHECK: %[[SUMS:.*]] = qgemm.product
// CHECK: %[[FILLED:.*]] = linalg.generic {{.*}} ins(%[[SUMS]], {{.*}} {qgemm.fills_rows}
// CHECK: %[[ROWS:.*]] = qgemm.block_reduce add %[[SUMS]] [1, all]
// CHECK: %[[COLUMNS:.*]] = qgemm.block_reduce add %[[FILLED]] [all, 1]
// CHECK: return %[[SUMS]], %[[ROWS]], %[[COLUMNS]]
func.func @skipped(%x: !x, %w: !w, %o: tensor<3xi32>) -> (!y, tensor<?x1xf32>, tensor<1x32xf32>)
    attributes {qgemm.skip_unused_rows} {
  %c = qgemm.matmul %x, %w groups(%o : tensor<3xi32>, #offsets) : !x, !w -> !y
  %rows = qgemm.block_reduce add %c [1, all] : !y -> tensor<?x1xf32>
  %columns = qgemm.block_reduce add %c [all, 1] : !y -> tensor<1x32xf32>
  return %c, %rows, %columns : !y, tensor<?x1xf32>, tensor<1x32xf32>
}

// The second matmul reads only the rows that the first has written.
// CHECK-LABEL: func @chain
// CHECK: qgemm.product
// CHECK-NOT: qgemm.fills_rows
// CHECK: qgemm.product
// CHECK: qgemm.fills_rows
func.func @chain(%x: !x, %w: tensor<2x64x64xf16>, %v: !w, %o: tensor<3xi32>) -> !y {
  %h = qgemm.matmul %x, %w groups(%o : tensor<3xi32>, #offsets) : !x, tensor<2x64x64xf16> -> !x
  %y = qgemm.matmul %h, %v groups(%o : tensor<3xi32>, #offsets) : !x, !w -> !y
  return %y : !y
}

// CHECK-LABEL: func @full_batch
// CHECK-NOT: qgemm.fills_rows
func.func @full_batch(%x: tensor<2x5x64xf16>, %w: !w) -> tensor<2x5x32xf32> {
  %n = arith.constant dense<5> : tensor<2xi32>
  %y = qgemm.matmul %x, %w groups(%n : tensor<2xi32>, #qgemm.grouping<masked>)
      : tensor<2x5x64xf16>, !w -> tensor<2x5x32xf32>
  return %y : tensor<2x5x32xf32>
}
