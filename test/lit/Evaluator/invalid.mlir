// RUN: qgemm-opt %s --qgemm-evaluate --verify-diagnostics

func.func @elementwise() {
  %c3 = arith.constant 3 : index
  %x = tensor.empty(%c3) : tensor<?xf32>
  %c4 = arith.constant 4 : index
  %y = tensor.empty(%c4) : tensor<?xf32>
  // expected-error @below {{expected operand 1 of shape 3, but got 4}}
  %0 = arith.addf %x, %y : tensor<?xf32>
  return
}

func.func @loop() {
  %c3 = arith.constant 3 : index
  %x = tensor.empty(%c3) : tensor<?xf32>
  %c4 = arith.constant 4 : index
  %y = tensor.empty(%c4) : tensor<?xf32>
  // expected-error @below {{expected dimension 0 of operand 1 to have the extent 3 that operand 0 gives loop 0, but got 4}}
  %0 = linalg.copy ins(%x : tensor<?xf32>) outs(%y : tensor<?xf32>) -> tensor<?xf32>
  return
}

func.func @indexing_map() {
  %c3 = arith.constant 3 : index
  %x = tensor.empty(%c3) : tensor<?xf32>
  %c4 = arith.constant 4 : index
  %y = tensor.empty(%c4) : tensor<?xf32>
  // expected-error @below {{expected an index below 3 in dimension 0 of operand 0, but got 4}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i * 2)>, affine_map<(i) -> (i)>],
                       iterator_types = ["parallel"]}
      ins(%x : tensor<?xf32>) outs(%y : tensor<?xf32>) {
  ^bb0(%value: f32, %unused: f32):
    linalg.yield %value : f32
  } -> tensor<?xf32>
  return
}

func.func @product() {
  %c3 = arith.constant 3 : index
  %x = tensor.empty(%c3) : tensor<2x?xf32>
  %y = tensor.empty() : tensor<2x4xf32>
  // expected-error @below {{expected rhs to have the 3 columns of lhs, but got 4}}
  %0 = qgemm.matmul %x, %y : tensor<2x?xf32>, tensor<2x4xf32> -> tensor<2x2xf32>
  return
}

func.func @scales() {
  %c3 = arith.constant 3 : index
  %x = tensor.empty(%c3) : tensor<?xi8>
  %c4 = arith.constant 4 : index
  %y = tensor.empty(%c4) : tensor<?xf32>
  // expected-error @below {{scales of shape 2, but got 4}}
  %0 = qgemm.dequantize %x, %y format(#qgemm.format<i8, block = [2], scale = f32>)
      : tensor<?xi8>, tensor<?xf32> -> tensor<?xf32>
  return
}

func.func @words() {
  %c3 = arith.constant 3 : index
  %x = tensor.empty(%c3) : tensor<?xi8>
  // expected-error @below {{expected a packed tensor of shape 5, but got 3}}
  %0 = qgemm.unpack %x : tensor<?xi8> -> tensor<9xi4>
  return
}

func.func @blocks() {
  %c3 = arith.constant 3 : index
  %x = tensor.empty(%c3) : tensor<?xf32>
  // expected-error @below {{a source of shape 5, but got 3}}
  %0 = qgemm.block_broadcast %x [2] : tensor<?xf32> -> tensor<9xf32>
  return
}

func.func @cast() {
  %c3 = arith.constant 3 : index
  %x = tensor.empty(%c3) : tensor<?xf32>
  // expected-error @below {{expected a result of shape 4, but got 3}}
  %0 = tensor.cast %x : tensor<?xf32> to tensor<4xf32>
  return
}

func.func @slice() {
  %c3 = arith.constant 3 : index
  %x = tensor.empty(%c3) : tensor<?xf32>
  // expected-error @below {{expected a slice within the 3 elements of dimension 0, but got offset 1, size 2 and stride 2}}
  %0 = tensor.extract_slice %x[1] [2] [2] : tensor<?xf32> to tensor<2xf32>
  return
}

func.func @reshape() {
  %c3 = arith.constant 3 : index
  %x = tensor.empty(%c3) : tensor<?xf32>
  // expected-error @below {{expected an output shape that splits 3, but got 3x2}}
  %0 = tensor.expand_shape %x [[0, 1]] output_shape [%c3, 2] : tensor<?xf32> into tensor<?x2xf32>
  return
}

func.func @element() {
  %c3 = arith.constant 3 : index
  %x = tensor.empty(%c3) : tensor<?xf32>
  // expected-error @below {{expected an index below 3 in dimension 0, but got 3}}
  %0 = tensor.extract %x[%c3] : tensor<?xf32>
  return
}

func.func @dimension() {
  %c3 = arith.constant 3 : index
  %x = tensor.empty(%c3) : tensor<?xf32>
  // expected-error @below {{expected a dimension below the rank 1, but got 3}}
  %0 = tensor.dim %x, %c3 : tensor<?xf32>
  return
}

func.func @negative_extent() {
  %n = arith.constant -1 : index
  // expected-error @below {{expected extents of 0 or more, but got -1}}
  %0 = tensor.empty(%n) : tensor<?xf32>
  return
}

func.func @too_many_elements() {
  // expected-error @below {{expected at most 2^56 elements, but got 4294967296x4294967296}}
  %0 = tensor.empty() : tensor<4294967296x4294967296xf32>
  return
}

func.func @too_much_memory() {
  // expected-error @below {{cannot allocate 40000000000000000 bytes}}
  %0 = tensor.empty() : tensor<100000000x100000000xf32>
  return
}

func.func @division() {
  %zero = arith.constant 0 : i32
  // expected-error @below {{divides by zero}}
  %0 = arith.floordivsi %zero, %zero : i32
  return
}

func.func @unknown_op() {
  // expected-error @below {{'ub.poison' op is not supported by the evaluator}}
  %0 = ub.poison : f32
  return
}

func.func @wide_type() {
  // expected-error @below {{expected a number of at most 64 bits or a ranked tensor of them, but got 'i128'}}
  %0 = arith.constant 1 : i128
  return
}

func.func @recursion() {
  // expected-error @below {{expected calls to nest at most 64 deep}}
  func.call @recursion() : () -> ()
  return
}

// expected-error @below {{has no body to evaluate}}
func.func private @declared()

func.func @external() {
  func.call @declared() : () -> ()
  return
}
