// RUN: qgemm-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @+1 {{attribute 'depth' failed to satisfy constraint}}
  %ring = qgemm.ring.create depth 0 : !qgemm.ring<<8x8xf32>>
  return
}

// -----

func.func @f(%b: !qgemm.buffer<f32, 16>, %ring: !qgemm.ring<<8x8xf32>>, %i: i32) {
  // expected-error @+1 {{expected a tile number below 1, but got 1}}
  qgemm.copy %b[%i, %i] () at affine_map<(i, j) -> (j)> within affine_map<() -> (8, 8)>
      to %ring[1] : !qgemm.buffer<f32, 16>, !qgemm.ring<<8x8xf32>>
  return
}

// -----

func.func @f(%map: !qgemm.tensor_map, %ring: !qgemm.ring<<8x8xf32>>, %i: i32) {
  // expected-error @+1 {{expected 1 to 5 coordinates, but got 6}}
  qgemm.copy_box %map[%i, %i, %i, %i, %i, %i] to %ring[0] : !qgemm.ring<<8x8xf32>>
  return
}

// -----

func.func @f(%map: !qgemm.tensor_map, %ring: !qgemm.ring<<8x8xf32>>, %i: i32) {
  // expected-error @+1 {{expected a tile number below 1, but got 2}}
  qgemm.copy_box %map[%i] to %ring[2] : !qgemm.ring<<8x8xf32>>
  return
}

// -----

func.func @f(%ring: !qgemm.ring<<8x8xf32>>) {
  // expected-error @+1 {{expected a tile number below 1, but got 1}}
  %t = qgemm.ring.slot %ring[1] : !qgemm.ring<<8x8xf32>> -> !qgemm.shared<8x8xf32>
  return
}

// -----

func.func @f(%ring: !qgemm.ring<<8x8xf32>>) {
  // expected-error @+1 {{expected '!qgemm.shared<8x8xf32>', but got '!qgemm.shared<16x8xf32>'}}
  %t = qgemm.ring.slot %ring[0] : !qgemm.ring<<8x8xf32>> -> !qgemm.shared<16x8xf32>
  return
}

// -----

func.func @f(%b: !qgemm.buffer<f32, 16>, %i: i32, %t: !qgemm.shared<8x8xf32>) {
  // expected-error @+1 {{expected a dense tile of 'f32'}}
  qgemm.copy_elements %b[%i, %i] () at affine_map<(i, j) -> (j)> within affine_map<() -> (8, 8)>
      step [1, 1] to %t : !qgemm.buffer<f32, 16>, !qgemm.shared<8x8xf32>
  return
}

// -----

func.func @f(%t: !qgemm.shared<8x8xf32, dense>, %i: i32) {
  // expected-error @+1 {{expected a row or a column of up to 8 elements, but got 'tensor<2x4xf32>'}}
  %v = qgemm.read %t[%i] : !qgemm.shared<8x8xf32, dense> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%t: !qgemm.shared<8x8xf32, dense>, %i: i32) {
  // expected-error @+1 {{expected a dense tile of 'i32'}}
  %v = qgemm.read %t[%i] : !qgemm.shared<8x8xf32, dense> -> tensor<8x1xi32>
  return
}

// -----

func.func @f(%a: !qgemm.shared<64x8xf32>, %c: tensor<64x64xf32>) {
  // expected-error @+1 {{expected operands that wgmma multiplies, but got 'f32' and 'f32'}}
  %d = qgemm.mma.start wgmma %a, %a into %c
      : !qgemm.shared<64x8xf32>, !qgemm.shared<64x8xf32> -> tensor<64x64xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{attribute 'pending' failed to satisfy constraint}}
  qgemm.mma.wait pending 8()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected 1 to 6 regions, with warps and perhaps registers for each}}
  qgemm.roles warps [4] {^bb0:}, {^bb0:}
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected 1 to 6 regions}}
  qgemm.roles warps [4, 4] registers [40] {^bb0:}, {^bb0:}
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected 1 to 6 regions}}
  qgemm.roles warps [1, 1, 1, 1, 1, 1, 1] {^bb0:}, {^bb0:}, {^bb0:}, {^bb0:}, {^bb0:}, {^bb0:}, {^bb0:}
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{to give each role after the first one team, or one for each warp}}
  qgemm.roles warps [4, 4] attributes {qgemm.teams = array<i64: 2>} {^bb0:}, {^bb0:}
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected a warp for each role and at most 32 in all, but got 4, 0}}
  qgemm.roles warps [4, 0] {^bb0:}, {^bb0:}
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{at most 32 in all, but got 32, 1}}
  qgemm.roles warps [32, 1] {^bb0:}, {^bb0:}
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected a multiple of 8 from 24 to 256 registers, the same in each four warps, but got 100}}
  qgemm.roles warps [4, 4] registers [100, 40] {^bb0:}, {^bb0:}
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{the same in each four warps, but got 40}}
  qgemm.roles warps [2, 2] registers [64, 40] {^bb0:}, {^bb0:}
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected whole groups of four warps with at most 65536 registers, but got 5 warps with 9472}}
  qgemm.roles warps [4, 1] registers [64, 40] {^bb0:}, {^bb0:}
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{but got 12 warps with 66560}}
  qgemm.roles warps [8, 4] registers [240, 40] {^bb0:}, {^bb0:}
  return
}

// -----

func.func @f(%map: !qgemm.tensor_map) {
  // expected-error @+1 {{expected 1 to 5 coordinates, but got 0}}
  qgemm.prefetch_box %map[]
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{attribute 'blocks' failed to satisfy constraint}}
  %ring = qgemm.ring.create depth 2 blocks 8 : !qgemm.ring<<8x8xf32>>
  return
}

// -----

func.func @f(%a: !qgemm.shared<64x16xf16>, %c: tensor<64x64xf32>) {
  // expected-error @+1 {{expected an asynchronous atom, but got mma_sync}}
  %d = qgemm.mma.start mma_sync %a, %a into %c
      : !qgemm.shared<64x16xf16>, !qgemm.shared<64x16xf16> -> tensor<64x64xf32>
  return
}
