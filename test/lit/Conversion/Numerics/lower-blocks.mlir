// RUN: qgemm-opt %s --qgemm-lower-blocks | FileCheck %s

gpu.module @kernels {
  // CHECK-LABEL: @a_partial_block
  // CHECK: %[[X:.*]]:3 = vector.to_elements
  // CHECK: %[[SUM:.*]] = arith.addf %[[X]]#0, %[[X]]#1
  // CHECK: %[[SUMS:.*]] = vector.from_elements %[[SUM]], %[[X]]#2
  // CHECK: vector.shuffle %[[SUMS]], %[[SUMS]] [0, 0, 1]
  func.func @a_partial_block(%x: vector<3xf32>) -> vector<3xf32> {
    %sums = qgemm.block_reduce add %x [2] : vector<3xf32> -> vector<2xf32>
    %each = qgemm.block_broadcast %sums [2] : vector<2xf32> -> vector<3xf32>
    return %each : vector<3xf32>
  }

  // CHECK-LABEL: @whole_words
  // CHECK-NOT: vector.shuffle
  // CHECK: vector.bitcast %{{.*}} to vector<1xi32>
  func.func @whole_words(%x: vector<8xf4E2M1FN>) -> vector<1xi32> {
    %words = qgemm.pack %x : vector<8xf4E2M1FN> -> vector<1xi32>
    return %words : vector<1xi32>
  }

  // CHECK-LABEL: @an_order_with_padding
  // CHECK: %[[ZEROS:.*]] = arith.constant dense<0>
  // CHECK: vector.shuffle %{{.*}}, %[[ZEROS]] [0, 2, 4, 6, 1, 3, 5, 6]
  // CHECK: vector.shuffle %{{.*}} [0, 4, 1, 5, 2, 6]
  func.func @an_order_with_padding(%x: vector<3x2xi4>) -> vector<3x2xi4> {
    %bytes = qgemm.pack %x order(#qgemm.order<transposed>) : vector<3x2xi4> -> vector<2x2xi8>
    %y = qgemm.unpack %bytes order(#qgemm.order<transposed>) : vector<2x2xi8> -> vector<3x2xi4>
    return %y : vector<3x2xi4>
  }
}
