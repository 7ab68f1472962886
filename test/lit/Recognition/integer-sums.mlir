// RUN: qgemm-opt %s --qgemm-recognize | FileCheck %s
// RUN: qgemm-opt %s --qgemm-claim-functions=claim=dialect | FileCheck %s --check-prefix=UNCLAIMED

// CHECK-LABEL: @row_sums
// CHECK: qgemm.matmul %{{.*}} : tensor<4x64xi8>, tensor<1x64xi8> -> tensor<4x1xi32>
// UNCLAIMED: @row_sums{{.*}}qgemm.skip
func.func @row_sums(%x: tensor<4x64xi8>, %c: tensor<4xi32>) -> tensor<4xi32> {
  %y = linalg.reduce ins(%x : tensor<4x64xi8>) outs(%c : tensor<4xi32>) dimensions = [1] (%code: i8, %sum: i32) {
    %0 = arith.extsi %code : i8 to i32
    %1 = arith.addi %0, %sum : i32
    linalg.yield %1 : i32
  }
  return %y : tensor<4xi32>
}
