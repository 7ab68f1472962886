// RUN: qgemm-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{unknown attribute '#qgemm.nothing'}}
#attribute = #qgemm.nothing<>

// -----

// expected-error @+1 {{expected a list of digits or one of the orders transposed, tiled_128x4, pairs_v1_1bit, pairs_v1_2bit, pairs_v1_4bit, pairs_v1_8bit, but got 'pairs_v2_4bit'}}
#order = #qgemm.order<pairs_v2_4bit>

// -----

// expected-error @+1 {{expected 'row' or 'col', but got 'depth'}}
#order = #qgemm.order<[depth(?, 1)]>

// -----

// expected-error @+1 {{expected the 'col' digit with the largest stride to have extent ?}}
#order = #qgemm.order<[row(?, 1)]>

// -----

// expected-error @+1 {{expected a 'row' digit of stride 4, but got 8}}
#order = #qgemm.order<[row(?, 8), row(4, 1), col(?, 1)]>

// -----

// expected-error @+1 {{expected the 'row' digit of stride 1 to have an extent from 2 to 65536, but got ?}}
#order = #qgemm.order<[row(?, 2), row(?, 1), col(?, 1)]>

// -----

func.func @f(%a: tensor<4x8xi8>, %w: tensor<2x8xf32>) {
  // expected-error @+1 {{expected two operands of floats or two of integers, but got 'i8' and 'f32'}}
  %c = qgemm.matmul %a, %w : tensor<4x8xi8>, tensor<2x8xf32> -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xi8>, %w: tensor<2x8xi64>) {
  // expected-error @+1 {{expected rhs to hold integers of 2 to 32 bits, but got 'i64'}}
  %c = qgemm.matmul %a, %w : tensor<4x8xi8>, tensor<2x8xi64> -> tensor<4x2xi32>
  return
}

// -----

func.func @f(%a: tensor<4x8xi8>, %w: tensor<2x8xi8>) {
  // expected-error @+1 {{expected a result of i32 or f32 from integers, but got 'f16'}}
  %c = qgemm.matmul %a, %w : tensor<4x8xi8>, tensor<2x8xi8> -> tensor<4x2xf16>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %w: tensor<2x8xf64>) {
  // expected-error @+1 {{expected rhs to hold floats of at most 32 bits, but got 'f64'}}
  %c = qgemm.matmul %a, %w : tensor<4x8xf32>, tensor<2x8xf64> -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %w: tensor<2x8xf32>) {
  // expected-error @+1 {{expected a result of f32, f16 or bf16, but got 'f8E5M2'}}
  %c = qgemm.matmul %a, %w : tensor<4x8xf32>, tensor<2x8xf32> -> tensor<4x2xf8E5M2>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %w: tensor<2x6xf32>) {
  // expected-error @+1 {{expected rhs to have the 8 columns of lhs, but got 6}}
  %c = qgemm.matmul %a, %w : tensor<4x8xf32>, tensor<2x6xf32> -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %w: tensor<8x2xf32>) {
  // expected-error @+2 {{expected rhs to have the 8 columns of lhs, but got 2}}
  // expected-note @+1 {{both operands have K last}}
  %c = qgemm.matmul %a, %w : tensor<4x8xf32>, tensor<8x2xf32> -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %w: tensor<2x8xf32>) {
  // expected-error @+1 {{expected a result of shape 4x2, but got 2x4}}
  %c = qgemm.matmul %a, %w : tensor<4x8xf32>, tensor<2x8xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xindex>) {
  // expected-error @+1 {{expected elements of a fixed width, but got index}}
  %y = qgemm.pack %x : tensor<4xindex> -> tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<i4>) {
  // expected-error @+1 {{expected rank 1 or more, but got 0}}
  %y = qgemm.pack %x : tensor<i4> -> tensor<i8>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected rank 2 with an order, but got 1}}
  %y = qgemm.pack %x order(#qgemm.order<transposed>) : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<16xi4>) {
  // expected-error @+1 {{expected words of i8, i16 or i32, but got 'i64'}}
  %y = qgemm.pack %x : tensor<16xi4> -> tensor<1xi64>
  return
}

// -----

func.func @f(%x: tensor<8xi3>) {
  // expected-error @+1 {{expected elements whose width divides that of 'i8', but got 'i3'}}
  %y = qgemm.pack %x : tensor<8xi3> -> tensor<3xi8>
  return
}

// -----

func.func @f(%x: tensor<8xi0>) {
  // expected-error @+1 {{expected elements of 1 bit or more, but got i0}}
  %y = qgemm.pack %x : tensor<8xi0> -> tensor<8xi0>
  return
}

// -----

func.func @f(%x: tensor<2x7xi4>) {
  // expected-error @+1 {{expected a packed tensor of shape 2x4, but got 2x3}}
  %y = qgemm.pack %x : tensor<2x7xi4> -> tensor<2x3xi8>
  return
}

// -----

func.func @f(%x: tensor<100x6xi8>) {
  // expected-error @+1 {{expected a packed tensor of shape 128x8, but got 100x6}}
  %y = qgemm.unpack %x order(#qgemm.order<tiled_128x4>) : tensor<100x6xi8> -> tensor<100x6xi8>
  return
}

// -----

func.func @f(%x: tensor<?x?xi8>, %m: index) {
  // expected-error @+1 {{expected 2 sizes, one per dynamic extent of the result, but got 1}}
  %y = qgemm.unpack %x sizes(%m) : tensor<?x?xi8> -> tensor<?x?xi4>
  return
}

// -----

func.func @f(%x: f64) {
  // expected-error @+1 {{or an integer of 2 to 32 bits, but got 'f64'}}
  %y = qgemm.convert %x : f64 -> f32
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{or an integer of 2 to 32 bits, but got 'i1'}}
  %y = qgemm.convert %x : f32 -> i1
  return
}

// -----

func.func @f(%x: i8) {
  // expected-error @+1 {{expected a float on at least one side, but got 'i8' and 'i4'}}
  %y = qgemm.convert %x : i8 -> i4
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{expected an integer type with 'unsigned', but got 'f32' and 'f16'}}
  %y = qgemm.convert %x unsigned : f32 -> f16
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{expected rounding nearest_even for 'f16', but got up}}
  %y = qgemm.convert %x rounding(up) : f32 -> f16
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{expected 2 block extents, one per dimension, but got 1}}
  %y = qgemm.block_reduce add %x [8] : tensor<4x8xf32> -> tensor<4x1xf32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{or 'all', but got 0}}
  %y = qgemm.block_reduce add %x [0] : tensor<8xf32> -> tensor<1xf32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{or 'all', but got -2}}
  %y = "qgemm.block_reduce"(%x) <{block = array<i64: -2>, combiner = 0 : i32}> : (tensor<8xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @f(%x: tensor<4x9xf32>) {
  // expected-error @+1 {{expected one element per block: a result of shape 4x3, but got 4x2}}
  %y = qgemm.block_reduce add %x [1, 4] : tensor<4x9xf32> -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%x: tensor<4x2xf32>) {
  // expected-error @+1 {{expected one element per block: a source of shape 4x3, but got 4x2}}
  %y = qgemm.block_broadcast %x [1, 4] : tensor<4x2xf32> -> tensor<4x9xf32>
  return
}

// -----

func.func @f(%x: tensor<?xf32>) {
  // expected-error @+1 {{expected 1 sizes, one per dynamic extent of the result, but got 0}}
  %y = qgemm.block_broadcast %x [4] : tensor<?xf32> -> tensor<?xf32>
  return
}

// -----

func.func @f(%x: f16) {
  // expected-error @+1 {{expected the body to yield one value per result, of the result's type}}
  %y = qgemm.fusion -> f32 {
    qgemm.yield %x : f16
  }
  return
}

// -----

func.func @f(%a: tensor<4x8xf16>, %w: tensor<2x8xf16>) {
  // expected-error @+1 {{expected 'f32' operands, depth 1 and no scales for fma}}
  %c = qgemm.product fma %a, %w depth 1 : tensor<4x8xf16>, tensor<2x8xf16> -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%a: tensor<4x64xf16>, %w: tensor<2x64xbf16>) {
  // expected-error @+1 {{expected operands that wgmma multiplies, but got 'f16' and 'bf16'}}
  %c = qgemm.product wgmma %a, %w depth 64 : tensor<4x64xf16>, tensor<2x64xbf16> -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%a: tensor<4x?xf16>, %w: tensor<2x?xf16>) {
  // expected-error @+1 {{expected a static K for tcgen05}}
  %c = qgemm.product tcgen05 %a, %w depth 64 : tensor<4x?xf16>, tensor<2x?xf16> -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%a: tensor<4x64xf16>, %w: tensor<2x64xf16>) {
  // expected-error @+1 {{expected a step of a power of two from 16 to 64 elements, but got 8}}
  %c = qgemm.product wgmma %a, %w depth 8 : tensor<4x64xf16>, tensor<2x64xf16> -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xi8>) {
  // expected-error @+1 {{expected floats with 'strict', but got 'i8'}}
  %c = qgemm.matmul %a, %a strict : tensor<4x8xi8>, tensor<4x8xi8> -> tensor<4x4xi32>
  return
}

// -----

func.func @f(%x: f32, %bits: i16) {
  // expected-error @+1 {{expected a result of f16, bf16, f8E4M3FN, f8E5M2, f6E2M3FN, f6E3M2FN or f4E2M1FN, but got 'i8'}}
  %y = qgemm.stochastic_round %x, %bits : f32, i16 -> i8
  return
}

// -----

func.func @f(%codes: tensor<2x6xf6E2M3FN>) {
  // expected-error @+1 {{expected elements of 6 bits without an order, in a tensor whose last extent is a static multiple of 4, but got 'tensor<2x6xf6E2M3FN>'}}
  %bytes = qgemm.pack %codes : tensor<2x6xf6E2M3FN> -> tensor<2x5xi8>
  return
}

// -----

func.func @f(%a: tensor<4x64xf8E4M3FN>, %w: tensor<2x32xi8>) {
  // expected-error @+1 {{expected stored bytes with a multiple of 128 codes of FP4 or FP6 in each row, but got 'f4E2M1FN' in 'tensor<2x32xi8>'}}
  %c = qgemm.product tcgen05_scaled %a, %w depth 128 block 32 rhs_codes(f4E2M1FN)
      : tensor<4x64xf8E4M3FN>, tensor<2x32xi8> -> tensor<4x2xf32>
  return
}

// -----

func.func @fold_of_another_type(%x: tensor<4x8xi32>) {
  // expected-error @+1 {{with results and identities of their elements}}
  %y = qgemm.block_fold %x [1, all] identities [0.0 : f32] : tensor<4x8xi32> -> tensor<4x1xi32> {
  ^bb0(%a: i32, %b: i32):
    qgemm.block_fold.yield %a : i32
  }
  return
}
