// RUN: qgemm-opt %s --split-input-file --verify-diagnostics | qgemm-opt --split-input-file | FileCheck %s

// CHECK: %[[C:.*]] = qgemm.mma %arg0, %arg1 : vector<16x32xf8E4M3FN>, vector<8x32xf8E5M2> -> vector<16x8xf32>
// CHECK: qgemm.mma %arg0, %arg1 into %[[C]] : vector<16x32xf8E4M3FN>, vector<8x32xf8E5M2> -> vector<16x8xf32>
func.func @f(%a: vector<16x32xf8E4M3FN>, %b: vector<8x32xf8E5M2>) {
  %c = qgemm.mma %a, %b : vector<16x32xf8E4M3FN>, vector<8x32xf8E5M2> -> vector<16x8xf32>
  %d = qgemm.mma %a, %b into %c : vector<16x32xf8E4M3FN>, vector<8x32xf8E5M2> -> vector<16x8xf32>
  return
}

// -----

func.func @f(%a: tensor<16x16xf16>, %b: vector<16x16xf16>) {
  // expected-error @+1 {{expected vectors of rank 2 without an atom, but got 'tensor<16x16xf16>'}}
  %c = qgemm.mma %a, %b : tensor<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
  return
}

// -----

func.func @f(%a: vector<16x16xf16>, %b: vector<4xi32>) {
  // expected-error @+1 {{expected vectors of rank 2 without an atom, but got 'vector<4xi32>'}}
  %c = qgemm.mma %a, %b : vector<16x16xf16>, vector<4xi32> -> vector<16x16xf32>
  return
}

// -----

func.func @f(%a: vector<16x16xf16>, %b: vector<16x16xf16>) {
  // expected-error @+1 {{expected vectors of rank 2 without an atom, but got 'tensor<16x16xf32>'}}
  %c = qgemm.mma %a, %b : vector<16x16xf16>, vector<16x16xf16> -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%a: vector<16x16xf16>, %b: vector<16x16xf16>) {
  // expected-error @+1 {{expected no atom for a result of 'vector<16x16xf32>', but got mma_sync}}
  %c = qgemm.mma mma_sync %a, %b : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
  return
}

// -----

func.func @f(%a: vector<16x16xf16>, %b: vector<16x16xf16>) {
  // expected-error @+1 {{expected lhs in registers for mma_sync, but got 'vector<16x16xf16>'}}
  %c = qgemm.mma mma_sync %a, %b : vector<16x16xf16>, vector<16x16xf16> -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%a: vector<16x16xf16>, %b: vector<16x16xf16>) {
  // expected-error @+1 {{expected no 'from' without an atom, but got 16}}
  %c = qgemm.mma %a from 16, %b : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
  return
}

// -----

func.func @f(%a: vector<16x16xf16>, %b: vector<16x16xbf16>) {
  // expected-error @+1 {{of i8, or of f8E4M3FN or f8E5M2, but got 'f16' and 'bf16'}}
  %c = qgemm.mma %a, %b : vector<16x16xf16>, vector<16x16xbf16> -> vector<16x16xf32>
  return
}

// -----

func.func @f(%a: vector<16x16xf32>, %b: vector<16x16xf32>) {
  // expected-error @+1 {{of i8, or of f8E4M3FN or f8E5M2, but got 'f32' and 'f32'}}
  %c = qgemm.mma %a, %b : vector<16x16xf32>, vector<16x16xf32> -> vector<16x16xf32>
  return
}

// -----

func.func @f(%a: vector<16x16xi8>, %b: vector<16x16xi8>) {
  // expected-error @+1 {{expected a result of 'i32', but got 'f32'}}
  %c = qgemm.mma %a, %b : vector<16x16xi8>, vector<16x16xi8> -> vector<16x16xf32>
  return
}

// -----

func.func @f(%a: vector<16x16xf16>, %b: vector<16x32xf16>) {
  // expected-error @+1 {{expected rhs to have the 16 columns of lhs, but got 32}}
  %c = qgemm.mma %a, %b : vector<16x16xf16>, vector<16x32xf16> -> vector<16x16xf32>
  return
}

// -----

func.func @f(%a: vector<8x16xf16>, %b: vector<16x16xf16>) {
  // expected-error @+1 {{expected M, N and K to be multiples of 16, 8 and 16, but got 8, 16 and 16}}
  %c = qgemm.mma %a, %b : vector<8x16xf16>, vector<16x16xf16> -> vector<8x16xf32>
  return
}

// -----

func.func @f(%a: vector<16x16xf16>, %b: vector<12x16xf16>) {
  // expected-error @+1 {{multiples of 16, 8 and 16, but got 16, 12 and 16}}
  %c = qgemm.mma %a, %b : vector<16x16xf16>, vector<12x16xf16> -> vector<16x12xf32>
  return
}

// -----

func.func @f(%a: vector<16x24xf16>, %b: vector<16x24xf16>) {
  // expected-error @+1 {{multiples of 16, 8 and 16, but got 16, 16 and 24}}
  %c = qgemm.mma %a, %b : vector<16x24xf16>, vector<16x24xf16> -> vector<16x16xf32>
  return
}

// -----

func.func @f(%a: vector<16x16xf16>, %b: vector<16x16xf16>) {
  // expected-error @+1 {{expected a result of shape 16x16, but got 16x8}}
  %c = qgemm.mma %a, %b : vector<16x16xf16>, vector<16x16xf16> -> vector<16x8xf32>
  return
}

// -----

gpu.module @kernels {
  gpu.func @f(%a: vector<16x16xf16>) kernel attributes {qgemm.warps = 4} {
    // expected-error @+1 {{expected an atom in a kernel with qgemm.warps, but got none}}
    %c = qgemm.mma %a, %a : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    gpu.return
  }
}

// -----

func.func @f(%a: vector<16x16xf16>) {
  // expected-error @+1 {{expected an atom or an operand, but got 'warp'}}
  %c = qgemm.mma warp %a, %a : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
  return
}
