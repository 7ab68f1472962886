// RUN: qgemm-opt %s --qgemm-evaluate --verify-diagnostics -o /dev/null

// expected-remark @below {{result 0 is dense<[[119, 122], [143, 150]]>}}
func.func @named_contraction() -> tensor<2x2xi32> {
  %a = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %b = arith.constant dense<[[5, 6], [7, 8]]> : tensor<2x2xi8>
  %c = arith.constant dense<100> : tensor<2x2xi32>
  %y = linalg.matmul ins(%a, %b : tensor<2x2xi8>, tensor<2x2xi8>)
      outs(%c : tensor<2x2xi32>) -> tensor<2x2xi32>
  return %y : tensor<2x2xi32>
}

// expected-remark @below {{result 0 is dense<[30, 10, 40, 10, 40, 20]>}}
func.func @computed_indices() -> tensor<6xi32> {
  %positions = arith.constant dense<[2, 0, 1, 3, 1]> : tensor<5xindex>
  %table = arith.constant dense<[10, 20, 30, 40]> : tensor<4xi32>
  %empty = tensor.empty() : tensor<6xi32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i) -> (i floordiv 2 + i mod 3)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]}
      ins(%positions : tensor<5xindex>) outs(%empty : tensor<6xi32>) {
  ^bb0(%position: index, %unused: i32):
    %value = tensor.extract %table[%position] : tensor<4xi32>
    linalg.yield %value : i32
  } -> tensor<6xi32>
  return %y : tensor<6xi32>
}

// Two results that reduce different loops each see their elements in order.
// expected-remark @below {{result 0 is dense<[123, 456]>}}
// expected-remark @below {{result 1 is dense<[14, 25, 36]>}}
func.func @two_reductions() -> (tensor<2xi32>, tensor<3xi32>) {
  %x = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %rows = arith.constant dense<0> : tensor<2xi32>
  %columns = arith.constant dense<0> : tensor<3xi32>
  %ten = arith.constant 10 : i32
  %y:2 = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>,
                       affine_map<(i, j) -> (j)>],
      iterator_types = ["reduction", "reduction"]}
      ins(%x : tensor<2x3xi32>) outs(%rows, %columns : tensor<2xi32>, tensor<3xi32>) {
  ^bb0(%digit: i32, %row: i32, %column: i32):
    %0 = arith.muli %row, %ten : i32
    %1 = arith.addi %0, %digit : i32
    %2 = arith.muli %column, %ten : i32
    %3 = arith.addi %2, %digit : i32
    linalg.yield %1, %3 : i32, i32
  } -> (tensor<2xi32>, tensor<3xi32>)
  return %y#0, %y#1 : tensor<2xi32>, tensor<3xi32>
}

// expected-remark @below {{result 0 is dense<[6, 4]>}}
func.func @slice_that_drops_a_dimension() -> tensor<2xi4> {
  %x = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi4>
  %y = tensor.extract_slice %x[1, 2] [1, 2] [1, -2] : tensor<2x3xi4> to tensor<2xi4>
  return %y : tensor<2xi4>
}

// expected-remark @below {{result 0 is dense<[-1, 1]>}}
// expected-remark @below {{result 1 is dense<[1, -111]>}}
// expected-remark @below {{result 2 is dense<[true, false]>}}
// expected-remark @below {{result 3 is dense<[81, 0]>}}
func.func @integer_pairs() -> (tensor<2xi8>, tensor<2xi8>, tensor<2xi1>, tensor<2xi8>) {
  %a = arith.constant dense<[-3, 100]> : tensor<2xi8>
  %b = arith.constant dense<[4, 4]> : tensor<2xi8>
  %low, %high = arith.mulsi_extended %a, %b : tensor<2xi8>
  %sum, %carry = arith.addui_extended %a, %b : tensor<2xi8>, tensor<2xi1>
  %power = math.ipowi %a, %b : tensor<2xi8>
  %below = arith.addi %low, %high : tensor<2xi8>
  %picked = arith.select %carry, %sum, %below : tensor<2xi1>, tensor<2xi8>
  return %high, %picked, %carry, %power : tensor<2xi8>, tensor<2xi8>, tensor<2xi1>, tensor<2xi8>
}

// expected-remark @below {{result 0 is dense<3.000000e+00> : tensor<f4E2M1FN>}}
func.func @narrow_arithmetic() -> f4E2M1FN {
  %x = arith.constant 1.5 : f4E2M1FN
  %y = arith.addf %x, %x : f4E2M1FN
  return %y : f4E2M1FN
}

// 2^31 - 1 times 3, plus -128 times 127, wraps to 2^31 - 16259.
// expected-remark @below {{result 0 is dense<[[2147467389], [-124]]>}}
// expected-remark @below {{result 1 is dense<[[2.14746739E+9], [-1.240000e+02]]>}}
func.func @integer_product() -> (tensor<2x1xi32>, tensor<2x1xf32>) {
  %a = arith.constant dense<[[2147483647, -128], [1, -1]]> : tensor<2x2xi32>
  %b = arith.constant dense<[[3, 127]]> : tensor<1x2xi8>
  %i = qgemm.matmul %a, %b : tensor<2x2xi32>, tensor<1x2xi8> -> tensor<2x1xi32>
  %f = qgemm.matmul %a, %b : tensor<2x2xi32>, tensor<1x2xi8> -> tensor<2x1xf32>
  return %i, %f : tensor<2x1xi32>, tensor<2x1xf32>
}

// expected-remark @below {{result 0 is dense<[7.500000e+00, -5.000000e-01, 1.100000e+01]>}}
func.func @offsets() -> tensor<3xf32> {
  %q = arith.constant dense<[15, -1, 3]> : tensor<3xi8>
  %s = arith.constant dense<[0.5, 2.0]> : tensor<2xf32>
  %m = arith.constant dense<[0.0, 5.0]> : tensor<2xf16>
  %x = qgemm.dequantize %q, %s offset(%m : tensor<2xf16>)
      format(#qgemm.format<i8, block = [2], scale = f32, offset = f16>)
      : tensor<3xi8>, tensor<2xf32> -> tensor<3xf32>
  return %x : tensor<3xf32>
}
