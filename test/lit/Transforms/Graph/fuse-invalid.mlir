// RUN: qgemm-opt %s --qgemm-fuse --split-input-file --verify-diagnostics

func.func @f(%x: tensor<4xf32>, %z: tensor<8xf32>) -> tensor<?xf32> {
  %a = tensor.cast %x : tensor<4xf32> to tensor<?xf32>
  %b = tensor.cast %z : tensor<8xf32> to tensor<?xf32>
  // expected-error @+1 {{expected an extent of 8, but got 4}}
  %y = arith.addf %a, %b : tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @f(%x: tensor<8xf32>, %at: f32) -> tensor<4xf32> {
  %whole = arith.fptosi %at : f32 to i32
  %first = arith.index_cast %whole : i32 to index
  // expected-error @+1 {{expected offsets that are computed from constants, tensor.dim and integer arguments}}
  %y = tensor.extract_slice %x[%first] [4] [1] : tensor<8xf32> to tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4xf32>, %n: i32) -> tensor<?xf32> {
  %size = arith.index_cast %n : i32 to index
  // expected-error @+1 {{expected sizes and offsets that are computed from constants and tensor.dim}}
  %y = tensor.extract_slice %x[0] [%size] [1] : tensor<4xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @f(%x: tensor<?xf32>) -> tensor<1xf32> {
  %zero = arith.constant 0 : index
  %m = tensor.dim %x, %zero : tensor<?xf32>
  // expected-error @+1 {{elements, but got s0 + 1}}
  %y = tensor.extract_slice %x[%m] [1] [1] : tensor<?xf32> to tensor<1xf32>
  return %y : tensor<1xf32>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<2xf32> {
  %zero = arith.constant 0 : index
  // expected-error @+1 {{expected a constant stride of 1 or more, but got 0}}
  %y = tensor.extract_slice %x[0] [2] [%zero] : tensor<4xf32> to tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

func.func @f(%x: tensor<4xf32>, %init: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{expected indices that provably stay inside their tensor, but got d0 * 3 + 1}}
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i * 3 + 1)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%x : tensor<4xf32>) outs(%init : tensor<?xf32>) {
  ^bb0(%t: f32, %unused: f32):
    linalg.yield %t : f32
  } -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<8xf32> {
  // expected-error @+1 {{'tensor.concat' op is not supported}}
  %y = tensor.concat dim(0) %x, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{is not supported on dynamic shapes}}
  %y = tensor.concat dim(0) %x, %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @f(%x: tensor<4xf32>, %s: f32) -> tensor<4xf32> {
  // expected-error @+1 {{is not supported: it has side effects}}
  vector.print %s : f32
  %y = math.exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<?xf32>, %init: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%x : tensor<?xf32>) outs(%init : tensor<?xf32>) {
  ^bb0(%t: f32, %unused: f32):
    %n = arith.fptosi %t : f32 to i32
    %at = arith.index_cast %n : i32 to index
  // expected-error @+1 {{expected an elementwise op, a constant or linalg.index}}
    %r = tensor.extract %x[%at] : tensor<?xf32>
    linalg.yield %r : f32
  } -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// expected-error @+1 {{signless integers of at most 64 bits, but got 'tensor<4xui8>'}}
func.func @f(%x: tensor<4xui8>) -> tensor<4xui8> {
  return %x : tensor<4xui8>
}

// -----

// expected-error @+1 {{expected no tensor encoding}}
func.func @f(%x: tensor<4xf32, "sparse">) -> tensor<4xf32, "sparse"> {
  return %x : tensor<4xf32, "sparse">
}

// -----

// expected-error @+1 {{rows and columns and 2^48 elements}}
func.func @f(%x: tensor<4294967296x4xf32>) -> tensor<4294967296x4xf32> {
  return %x : tensor<4294967296x4xf32>
}

// -----

func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : tensor<?xf32>
  %is_size = arith.cmpi sge, %m, %c0 : index
  cf.assert %is_size, "follows"
  %has_rows = arith.cmpi sgt, %m, %c0 : index
  // expected-error @+1 {{expected a condition on extents that the function's ops imply}}
  cf.assert %has_rows, "does not follow"
  return %x : tensor<?xf32>
}

// -----

// expected-error @+1 {{expected 'qgemm.prologue_rows' to be a number from 0 to 16, but got 17}}
func.func @too_many_rows(%x: tensor<4xf32>) -> tensor<4xf32> attributes {qgemm.prologue_rows = 17} {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{expected 'qgemm.closing_rows' to be a number from 0 to 16, but got unit}}
func.func @no_rows(%x: tensor<4xf32>) -> tensor<4xf32> attributes {qgemm.closing_rows} {
  return %x : tensor<4xf32>
}
