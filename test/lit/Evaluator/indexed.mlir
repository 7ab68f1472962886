// RUN: qgemm-opt %s --qgemm-evaluate --verify-diagnostics -o /dev/null

// expected-remark @below {{result 0 is dense<[[10], [0], [60], [80], [0]]>}}
func.func @aligned_counts() -> tensor<5x1xi32> {
  %a = arith.constant dense<[[1], [2], [3], [4], [5]]> : tensor<5x1xi8>
  %w = arith.constant dense<[[[10]], [[7]], [[20]]]> : tensor<3x1x1xi8>
  %n = arith.constant dense<[1, 0, 2]> : tensor<3xi32>
  %y = qgemm.matmul %a, %w groups(%n : tensor<3xi32>, #qgemm.grouping<counts, align = 2>)
      : tensor<5x1xi8>, tensor<3x1x1xi8> -> tensor<5x1xi32>
  return %y : tensor<5x1xi32>
}

func.func @decreasing_offsets() {
  %v = arith.constant dense<1> : tensor<2xi32>
  %o = arith.constant dense<[0, 3, 2]> : tensor<3xi32>
  // expected-error @below {{expected a group's offset from 3 to 4, but got 2 at element 2}}
  %y = qgemm.per_group %v groups(%o : tensor<3xi32>, #qgemm.grouping<offsets>)
      : tensor<2xi32> -> tensor<4xi32>
  return
}
