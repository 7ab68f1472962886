// RUN: qgemm-opt %s --qgemm-normalize --split-input-file --verify-diagnostics

// expected-error @+2 {{expected arguments and results of whole bytes, but got 'tensor<8xf4E2M1FN>'}}
// expected-note @+1 {{narrower elements are stored with qgemm.pack}}
func.func @f(%x: tensor<8xf4E2M1FN>) -> tensor<8xf4E2M1FN> {
  return %x : tensor<8xf4E2M1FN>
}

// -----

// expected-error @+2 {{expected arguments and results of whole bytes, but got 'index'}}
// expected-note @+1 {{use i32 or i64}}
func.func @f(%x: tensor<?xf32>) -> index {
  %zero = arith.constant 0 : index
  %y = tensor.dim %x, %zero : tensor<?xf32>
  return %y : index
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{is recursive}}
  %y = call @f(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @f(%x: f32) -> f32 {
  %y = call @g(%x) : (f32) -> f32
  return %y : f32
}

func.func private @g(%x: f32) -> f32 {
  // expected-error @+1 {{is recursive}}
  %y = call @f(%x) : (f32) -> f32
  return %y : f32
}

// -----

func.func private @outside(f32) -> f32

func.func @f(%x: f32) -> f32 {
  // expected-error @+1 {{expected a callee with a body of one block}}
  %y = call @outside(%x) : (f32) -> f32
  return %y : f32
}

// -----

func.func @f(%x: tensor<4xf32>, %init: tensor<f32>) -> tensor<f32> {
  // expected-error @+1 {{expected a combiner that is known to be associative}}
  %y = linalg.reduce { arith.divf } ins(%x : tensor<4xf32>) outs(%init : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}

// -----

// expected-warning @+1 {{@f is left as it is}}
func.func @f(%x: f32, %buffer: memref<4xf32>) -> f16 {
  // expected-error @+1 {{expected to be in a top-level function that takes and returns tensors or scalars}}
  %y = qgemm.convert %x : f32 -> f16
  return %y : f16
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = math.exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// expected-warning @+1 {{@host is left as it is}}
func.func @host(%x: tensor<4xf32>, %buffer: memref<4xf32>) {
  // expected-error @+1 {{cannot use @f, which becomes a launch plan}}
  %y = call @f(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}
