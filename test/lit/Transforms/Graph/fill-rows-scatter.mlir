// RUN: qgemm-opt %s --qgemm-fill-rows | FileCheck %s

// A slice is named if the index whose number it holds points back at it.
// CHECK-LABEL: func @scatter
// CHECK: %[[SLICES:.*]] = qgemm.scatter %arg0[%arg1]
// CHECK: qgemm.scatter %[[NUMBERS:.*]][%arg1] : {{.*}} -> tensor<9xi32>
// CHECK: %[[PADDED:.*]] = qgemm.scatter %arg1[%[[NUMBERS]]] : {{.*}} -> tensor<5xi32>
// CHECK: qgemm.take %[[PADDED]]
// CHECK: ins(%[[SLICES]], {{.*}} {qgemm.fills_rows}
func.func @scatter(%x: tensor<4x8xf32>, %at: tensor<4xi32>) -> tensor<9x8xf32> {
  %y = qgemm.scatter %x[%at] : tensor<4x8xf32>, tensor<4xi32> -> tensor<9x8xf32>
  return %y : tensor<9x8xf32>
}
