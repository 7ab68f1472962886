// RUN: qgemm-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected elements of 1, 2, 4 or 8 bytes, but got 'i4'}}
!type = !qgemm.buffer<i4, 16>

// -----

// expected-error @+1 {{expected an alignment that is a power of two and at least one element, but got 2}}
!type = !qgemm.buffer<f32, 2>

// -----

// expected-error @+1 {{expected rank 2, but got 1}}
!type = !qgemm.shared<64xf16>

// -----

// expected-error @+1 {{expected up to 2048 elements of 4 or 8 bytes, and extents that are powers of two, but got 64x8x'f16'}}
!type = !qgemm.shared<64x8xf16, dense>

// -----

// expected-error @+1 {{expected rows of 16, 32 or 64 bytes, or of a multiple of 128 up to 2048, but got 4 elements of 'f16'}}
!type = !qgemm.shared<64x4xf16>

// -----

// expected-error @+1 {{expected a run that is a power of two from 1 to 64, but got 3}}
!type = !qgemm.shared<64x64xf16, run = 3>

// -----

// expected-error @+1 {{expected at most 256 rows, a multiple of 128, but got 64}}
!type = !qgemm.shared<64x64xf16, run = 32>

// -----

// expected-error @+1 {{expected 'reg', 'lane' or 'warp', but got 'block'}}
#attribute = #qgemm.layout<[block(2, 1)], []>

// -----

// expected-error @+1 {{expected 1 to 1024 registers, but got a digit of extent 32 after 64}}
#attribute = #qgemm.layout<[reg(64)], [reg(32)]>

// -----

// expected-error @+1 {{expected each lane digit to take its own bits of a number below 32, but got extent 4 and stride 4}}
#attribute = #qgemm.layout<[lane(8, 1)], [lane(4, 4)]>

// -----

// expected-error @+1 {{expected 'rows' to be a power of two or a multiple of 8 up to 32768, but got 100}}
#attribute = #qgemm.schedule<rows = 100>

// -----

// expected-error @+1 {{expected 'cluster' to be a power of two up to 4, but got 8}}
#attribute = #qgemm.schedule<cluster = 8>

// -----

// expected-error @+1 {{expected 1 to 64 stages, but got 65}}
#attribute = #qgemm.schedule<stages = 65>

// -----

// expected-error @+1 {{expected at most 4 parts times strips, but got 8}}
#attribute = #qgemm.schedule<columns = 4, parts = 2, strips = 4>

// -----

func.func @f() {
  // expected-error @+1 {{expected the body to take an i32 row and column}}
  qgemm.for_tiles() within affine_map<() -> (8, 8)> shape [8, 8] by #qgemm.grid<> {
  ^bb0(%i: index, %j: index):
  }
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected the extents to have 0 dimensions, 0 symbols and 2 results}}
  qgemm.for_tiles() within affine_map<() -> (8)> shape [8, 8] by #qgemm.grid<> {
  ^bb0(%i: i32, %j: i32):
  }
  return
}

// -----

func.func @f(%b: !qgemm.buffer<f32, 16>, %i: i32) {
  // expected-error @+1 {{expected the map to have 2 dimensions, 0 symbols and 1 results}}
  %t = qgemm.load %b[%i, %i] () at affine_map<(i) -> (i)> within affine_map<() -> (8, 8)>
      step [1, 1] : !qgemm.buffer<f32, 16> -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%b: !qgemm.buffer<f32, 16>, %i: i32) {
  // expected-error @+1 {{expected the limits to have 0 dimensions, 0 symbols and 2 results}}
  %t = qgemm.load %b[%i, %i] () at affine_map<(i, j) -> (j)> within affine_map<()[m] -> (m, 8)>
      step [1, 1] : !qgemm.buffer<f32, 16> -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%b: !qgemm.buffer<f32, 16>, %i: i32) {
  // expected-error @+1 {{expected the buffer's elements, 'f32', but got 'f16'}}
  %t = qgemm.load %b[%i, %i] () at affine_map<(i, j) -> (j)> within affine_map<() -> (8, 8)>
      step [1, 1] : !qgemm.buffer<f32, 16> -> tensor<8x8xf16>
  return
}

// -----

func.func @f(%b: !qgemm.buffer<f32, 16>, %i: i32, %t: tensor<8x8xi32>) {
  // expected-error @+1 {{expected the buffer's elements, 'f32', but got 'i32'}}
  qgemm.store %t, %b[%i, %i] () at affine_map<(i, j) -> (j)> within affine_map<() -> (8, 8)>
      step [1, 1] : tensor<8x8xi32>, !qgemm.buffer<f32, 16>
  return
}

// -----

func.func @f(%i: i32) {
  // expected-error @+1 {{expected the map to have 2 dimensions, 0 symbols and 1 results}}
  %t = qgemm.index[%i, %i] () at affine_map<(i, j) -> (i, j)> step [1, 1] : tensor<8x8xindex>
  return
}

// -----

func.func @f(%b: !qgemm.buffer<f32, 16>, %i: i32) {
  // expected-error @+1 {{expected a swizzled tile of elements as wide as 'f32'}}
  %t = qgemm.stage %b[%i, %i] () at affine_map<(i, j) -> (j)> within affine_map<() -> (8, 8)>
      : !qgemm.buffer<f32, 16> -> !qgemm.shared<8x16xf16>
  return
}

// -----

func.func @f(%a: !qgemm.shared<64x16xf16>, %w: !qgemm.shared<8x16xf16>) {
  // expected-error @+1 {{expected a tensor-core atom, but got fma}}
  %c = qgemm.mma fma %a, %w : !qgemm.shared<64x16xf16>, !qgemm.shared<8x16xf16> -> tensor<64x8xf32>
  return
}

// -----

func.func @f(%a: !qgemm.shared<64x8xf32, dense>, %w: !qgemm.shared<8x16xf16>) {
  // expected-error @+1 {{expected swizzled operands, but got a dense one}}
  %c = qgemm.mma wgmma %a, %w : !qgemm.shared<64x8xf32, dense>, !qgemm.shared<8x16xf16> -> tensor<64x8xf32>
  return
}

// -----

func.func @f(%a: !qgemm.shared<64x16xf16>, %w: !qgemm.shared<8x16xbf16>) {
  // expected-error @+1 {{expected operands that wgmma multiplies, but got 'f16' and 'bf16'}}
  %c = qgemm.mma wgmma %a, %w : !qgemm.shared<64x16xf16>, !qgemm.shared<8x16xbf16> -> tensor<64x8xf32>
  return
}

// -----

func.func @f(%a: !qgemm.shared<64x16xf16>, %w: !qgemm.shared<8x32xf16>) {
  // expected-error @+1 {{expected rhs to have the 16 columns of lhs, but got 32}}
  %c = qgemm.mma wgmma %a, %w : !qgemm.shared<64x16xf16>, !qgemm.shared<8x32xf16> -> tensor<64x8xf32>
  return
}

// -----

func.func @f(%a: !qgemm.shared<32x16xf16>, %w: !qgemm.shared<8x16xf16>) {
  // expected-error @+1 {{expected lhs to have a multiple of 64 rows, but got 32}}
  %c = qgemm.mma wgmma %a, %w : !qgemm.shared<32x16xf16>, !qgemm.shared<8x16xf16> -> tensor<32x8xf32>
  return
}

// -----

func.func @f(%a: !qgemm.shared<64x16xf16, run = 4>, %w: !qgemm.shared<8x16xf16>) {
  // expected-error @+1 {{expected lhs in plain order, but got a run of 4}}
  %c = qgemm.mma wgmma %a, %w : !qgemm.shared<64x16xf16, run = 4>, !qgemm.shared<8x16xf16> -> tensor<64x8xf32>
  return
}

// -----

func.func @f(%a: !qgemm.shared<64x16xf16>, %w: !qgemm.shared<8x16xf16>) {
  // expected-error @+1 {{expected a result of shape 64x8, but got 8x64}}
  %c = qgemm.mma wgmma %a, %w : !qgemm.shared<64x16xf16>, !qgemm.shared<8x16xf16> -> tensor<8x64xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected dense integers or floats}}
  %b = qgemm.constant_buffer(sparse<[[0]], [1.0]> : tensor<4xf32>) : !qgemm.buffer<f32, 16>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected the buffer's elements, 'f32', but got 'i8'}}
  %b = qgemm.constant_buffer(dense<1> : tensor<4xi8>) : !qgemm.buffer<f32, 16>
  return
}

// -----

func.func @f(%a: !qgemm.shared<64x32xi8>) {
  // expected-error @+1 {{expected a result of 'i32', but got 'f32'}}
  %c = qgemm.mma wgmma %a, %a : !qgemm.shared<64x32xi8>, !qgemm.shared<64x32xi8> -> tensor<64x64xf32>
  return
}

// -----

func.func @f(%a: !qgemm.shared<8x32xf16>, %w: tensor<64x32xf16>) {
  // expected-error @+1 {{expected lhs in registers for mma_sync}}
  %c = qgemm.mma mma_sync %a, %w : !qgemm.shared<8x32xf16>, tensor<64x32xf16> -> tensor<8x64xf32>
  return
}

// -----

func.func @f(%a: tensor<8x32xf16>, %w: tensor<64x32xf16>) {
  // expected-error @+1 {{expected lhs in shared memory for wgmma_swapped}}
  %c = qgemm.mma wgmma_swapped %a, %w : tensor<8x32xf16>, tensor<64x32xf16> -> tensor<8x64xf32>
  return
}

// -----

func.func @f(%a: !qgemm.shared<8x32xf16>, %w: tensor<32x32xf16>) {
  // expected-error @+1 {{expected rhs to have a multiple of 64 rows, but got 32}}
  %c = qgemm.mma wgmma_swapped %a, %w : !qgemm.shared<8x32xf16>, tensor<32x32xf16> -> tensor<8x32xf32>
  return
}

// -----

func.func @f(%a: !qgemm.shared<8x64xf16>, %w: tensor<64x32xf16>) {
  // expected-error @+1 {{expected whole steps of 16 within the 64 columns of lhs, but got 32 from 48}}
  %c = qgemm.mma wgmma_swapped %a from 48, %w : !qgemm.shared<8x64xf16>, tensor<64x32xf16> -> tensor<8x64xf32>
  return
}

// -----

func.func @f(%a: tensor<8x8xf16>, %w: tensor<64x8xf16>) {
  // expected-error @+1 {{expected whole steps of 16 within the 8 columns of lhs, but got 8 from 0}}
  %c = qgemm.mma mma_sync %a, %w : tensor<8x8xf16>, tensor<64x8xf16> -> tensor<8x64xf32>
  return
}

// -----

func.func @f(%t: !qgemm.shared<8x64xi8>) {
  // expected-error @+1 {{with the rows and elements of the result}}
  %r = qgemm.gather %t at affine_map<(c) -> (c)> : !qgemm.shared<8x64xi8> -> tensor<24x64xi8>
  return
}

// -----

func.func @f(%t: !qgemm.shared<1x512xi8>) {
  // expected-error @+1 {{expected a map that moves bits and stays below 512}}
  %r = qgemm.gather %t at affine_map<(c, r) -> (c + r * 2)> : !qgemm.shared<1x512xi8> -> tensor<128x4xi8>
  return
}

// -----

func.func @f(%t: !qgemm.shared<8x64xf32, dense>) {
  // expected-error @+1 {{expected a swizzled tile in plain order}}
  %r = qgemm.gather %t at affine_map<(c) -> (c)> : !qgemm.shared<8x64xf32, dense> -> tensor<8x64xf32>
  return
}

// -----

func.func @f(%t: !qgemm.shared<8x64xi8>) {
  // expected-error @+1 {{expected a map that moves bits and stays below 64}}
  %r = qgemm.gather %t at affine_map<(c) -> (c * 2)> : !qgemm.shared<8x64xi8> -> tensor<8x64xi8>
  return
}

// -----

func.func @f(%t: !qgemm.shared<8x64xi8>) {
  // expected-error @+1 {{expected a map that moves bits}}
  %r = qgemm.gather %t at affine_map<(c) -> (c floordiv 3)> : !qgemm.shared<8x64xi8> -> tensor<8x64xi8>
  return
}

// -----

func.func @f(%t: !qgemm.shared<8x64xi8>) {
  // expected-error @+1 {{expected a map that moves bits}}
  %r = qgemm.gather %t at affine_map<(c) -> (c floordiv 2 + 1)> : !qgemm.shared<8x64xi8> -> tensor<8x64xi8>
  return
}

// -----

func.func @f(%t: !qgemm.shared<8x64xi8>) {
  // expected-error @+1 {{the columns}}
  %r = qgemm.gather %t at affine_map<(r, c) -> (c)> : !qgemm.shared<8x64xi8> -> tensor<8x64xi8>
  return
}

// -----

func.func @f(%s: tensor<64x2xf32>) {
  // expected-error @+1 {{expected a column below 2, but got 2}}
  %r = qgemm.column %s[2] : tensor<64x2xf32> -> tensor<1x64xf32>
  return
}

// -----

func.func @f(%s: tensor<64x2xf32>) {
  // expected-error @+1 {{expected a row or a column of 64 elements}}
  %r = qgemm.column %s[0] : tensor<64x2xf32> -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%c: tensor<8x64xf16>) {
  // expected-error @+1 {{must be variadic of tile of 32-bit float or 32-bit signless integer}}
  qgemm.combine <warps> add(%c : tensor<8x64xf16>) {
  ^bb0(%total: tensor<8x64xf16>):
  }
  return
}

// -----

// expected-error @+1 {{expected 1 to 16 blocks, but got 17}}
#schedule = #qgemm.schedule<blocks = 17>

// -----

// expected-error @+1 {{expected 'depth_run' to be a power of two}}
#schedule = #qgemm.schedule<depth_run = 3>

// -----

// expected-error @+1 {{expected dense integers or floats of at most 64 bits}}
%0 = qgemm.constant_buffer(dense<(1.0, 2.0)> : tensor<2xcomplex<f32>>) : !qgemm.buffer<i64, 16>

// -----

// expected-error @+1 {{expected one value at most 65536 times}}
%0 = qgemm.constant_buffer(dense<1> : tensor<1099511627776xi8>) : !qgemm.buffer<i8, 16>

// -----

// expected-error @+1 {{expected elements of 1, 2, 4 or 8 bytes}}
func.func private @f(!qgemm.buffer<i16777215, 16>)

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = qgemm.fusion -> tensor<4xf32> {
    %0 = linalg.map ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) (%a: f32, %b: f32) {
      // expected-error @+1 {{expected scalars in the body of a fused op}}
      %whole = arith.negf %x : tensor<4xf32>
      linalg.yield %a : f32
    }
    qgemm.yield %0 : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}

// -----

#rows = affine_map<(i, j) -> (i * 4611686018427387904 + j)>
#limits = affine_map<() -> (200, 64)>

func.func @f(%b: !qgemm.buffer<f16, 16>, %i: i32) {
  // expected-error @+1 {{expected the map to have constants of at most 2^52}}
  %0 = qgemm.stage %b[%i, %i] () at #rows within #limits
      : !qgemm.buffer<f16, 16> -> !qgemm.shared<64x32xf16>
  return
}

// -----

// expected-error @+1 {{expected the extents to have constants of at most 2^52}}
qgemm.for_tiles() within affine_map<() -> (9223372036854775807, 64)> shape [8, 8] by #qgemm.grid<> {
^bb0(%i: i32, %j: i32):
}

// -----

// expected-error @+1 {{expected a stream of 1 to 8, but got 9}}
#attribute = #qgemm.schedule<stream = 9>

// -----

// expected-error @+1 {{expected a split or a stream, but got both}}
#attribute = #qgemm.schedule<split = 2, stream = 2>

// -----

// expected-error @+1 {{expected 'stores' to be a power of two up to 2, but got 4}}
#attribute = #qgemm.schedule<stores = 4>

// -----

// expected-error @+1 {{expected an atom or an operand, but got 'abacus'}}
#attribute = #qgemm.atom<abacus>

// -----

// expected-error @+1 {{expected the name of an atom}}
#attribute = #qgemm.atom<>
