// RUN: qgemm-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected 1 to 512 columns of f32 or i32, but got 513 of 'f32'}}
!type = !qgemm.tmem<513, f32>

// -----

// expected-error @+1 {{expected 1 to 512 columns of f32 or i32, but got 32 of 'f16'}}
!type = !qgemm.tmem<32, f16>

// -----

!memory = !qgemm.tmem<128, f32>

func.func @f() {
  // expected-error @+1 {{attribute 'column' failed to satisfy constraint}}
  %memory = qgemm.tmem.alloc at 512 : !memory
  return
}

// -----

!memory = !qgemm.tmem<128, f32>
!operand = !qgemm.shared<128x64xf16>

func.func @f(%a: !operand, %memory: !memory) {
  // expected-error @+1 {{expected no tensor memory for wgmma}}
  %c = qgemm.mma.start wgmma %a, %a into %memory : !operand, !operand -> !memory
  return
}

// -----

!tile = !qgemm.shared<64x32xf32>

func.func @f(%x: tensor<32x32xf32>, %tile: !tile) {
  // expected-error @+1 {{expected a tile of the shape of 'tensor<32x32xf32>', but got '!qgemm.shared<64x32xf32>'}}
  qgemm.local_store %x, %tile : tensor<32x32xf32>, !tile
  return
}

// -----

!tile = !qgemm.shared<64x32xf32>

func.func @f(%x: tensor<64x32xi32>, %tile: !tile) {
  // expected-error @+1 {{expected a swizzled tile of 'i32' in plain order}}
  qgemm.local_store %x, %tile : tensor<64x32xi32>, !tile
  return
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>

func.func @f(%tile: !qgemm.shared<64x32xf32, run = 4>, %b: !floats, %i: i32) {
  // expected-error @+1 {{expected a swizzled tile of 'f32' in plain order}}
  qgemm.copy_out %tile, %b[%i, %i] () at #rows within #limits
      : !qgemm.shared<64x32xf32, run = 4>, !floats
  return
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!tile = !qgemm.shared<64x32xf32>

func.func @f(%tile: !tile, %b: !floats, %i: i32) {
  // expected-error @+1 {{expected the map to have 2 dimensions, 1 symbols and 1 results}}
  qgemm.copy_out %tile, %b[%i, %i] (%i) at #rows within #limits : !tile, !floats
  return
}

// -----

!tile = !qgemm.shared<64x32xf32>

func.func @f(%tile: !tile, %map: !qgemm.tensor_map) {
  // expected-error @+1 {{expected 1 to 5 coordinates, but got 0}}
  qgemm.copy_out.box %tile, %map[] : !tile
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{attribute 'pending' failed to satisfy constraint}}
  qgemm.copy_out.wait pending 64
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{attribute 'alignment' failed to satisfy constraint}}
  %p = qgemm.scratch 64 align 24 : !llvm.ptr<3>
  return
}

// -----

func.func @f(%x: tensor<64x64xf16>) {
  // expected-error @+1 {{expected a tile of the shape of 'tensor<64x64xf16>'}}
  %tile = qgemm.share %x : tensor<64x64xf16> -> !qgemm.shared<32x64xf16>
  return
}

// -----

// expected-error @+1 {{expected at most 256 rows, a multiple of 8, but got 2}}
func.func private @short_rows(!qgemm.shared<2x64xi8>)

// -----

func.func @f(%a: !qgemm.shared<64x64xf16>, %w: !qgemm.shared<64x64xf16, paired>) {
  // expected-error @+1 {{expected a whole rhs for wgmma}}
  %c = qgemm.mma wgmma %a, %w : !qgemm.shared<64x64xf16>, !qgemm.shared<64x64xf16, paired> -> tensor<64x128xf32>
  return
}

// -----

func.func @short_pitch() {
  // expected-error @+1 {{expected a pitch of at least the length 64}}
  %rows = qgemm.local_buffer rows 2 length 64 pitch 32 : !qgemm.buffer<f32, 16>
  return
}

// -----

func.func @odd_prologue() {
  // expected-error @+1 {{expected a shape of powers of two up to 32768, but got 1x96}}
  qgemm.prologue shape [1, 96] run 4 {
  }
  return
}
