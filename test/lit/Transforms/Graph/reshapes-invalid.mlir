// MLIR's verifier accepts these, since it drops the dimensions' high bits.
// RUN: qgemm-opt %s --qgemm-fuse --split-input-file --verify-diagnostics
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm --split-input-file --verify-diagnostics

func.func @collapse(%x: tensor<?x2xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{expected each dimension in turn}}
  %y = tensor.collapse_shape %x [[1099511627776, 1]] : tensor<?x2xf32> into tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @expand(%x: tensor<?xf32>) -> tensor<?x1xf32> {
  %zero = arith.constant 0 : index
  %rows = tensor.dim %x, %zero : tensor<?xf32>
  // expected-error @+1 {{expected each dimension in turn}}
  %y = tensor.expand_shape %x [[1099511627776, 1]] output_shape [%rows, 1]
      : tensor<?xf32> into tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}
