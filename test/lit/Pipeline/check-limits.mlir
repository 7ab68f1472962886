// RUN: qgemm-opt %s --qgemm-check-limits --split-input-file --verify-diagnostics | FileCheck %s

// Only the signature of a public function is held to the rank of the C API's tensors.
// CHECK-LABEL: func.func @at_the_limit(
// CHECK-LABEL: func.func private @inner(
func.func @at_the_limit(%x: tensor<1x1x1x1x1x1x1x1xf32>) -> tensor<1x1x1x1x1x1x1x1xf32> {
  return %x : tensor<1x1x1x1x1x1x1x1xf32>
}

func.func private @inner(%x: tensor<1x1x1x1x1x1x1x1x1xf32>) -> tensor<1x1x1x1x1x1x1x1x1xf32> {
  return %x : tensor<1x1x1x1x1x1x1x1x1xf32>
}

// -----

// expected-error @below {{expected at most 8 dimensions in an argument or result, but got 9}}
func.func @argument(%x: tensor<1x1x1x1x1x1x1x1x1xf32>) -> tensor<1x1x1x1x1x1x1x1x1xf32> {
  return %x : tensor<1x1x1x1x1x1x1x1x1xf32>
}

// -----

func.func @value(%x: tensor<1xf32>) -> tensor<1xf32> {
  // expected-error @below {{expected at most 32 dimensions in a tensor, but got 33}}
  %0 = tensor.empty() : tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>
  return %x : tensor<1xf32>
}
