// RUN: qgemm-opt %s --qgemm-lower-conversions=chip=sm_70 | FileCheck %s --check-prefixes=CHECK,SOFT8,SOFT4,NOPACK --implicit-check-not=qgemm.convert
// RUN: qgemm-opt %s --qgemm-lower-conversions=chip=sm_90a | FileCheck %s --check-prefixes=CHECK,HARD8,SOFT4,PACK --implicit-check-not=qgemm.convert
// RUN: qgemm-opt %s --qgemm-lower-conversions=chip=sm_100a | FileCheck %s --check-prefixes=CHECK,HARD8,HARD4,PACK --implicit-check-not=qgemm.convert

// CHECK-LABEL: func @rounding_joins_the_cast
// CHECK-SAME: (%[[X:.*]]: f32)
// CHECK-NEXT: "llvm.nvvm.f2i.rn"(%[[X]])
// CHECK-NEXT: "llvm.nvvm.f2i.rm"(%[[X]])
// CHECK-NEXT: "llvm.nvvm.f2ui.rp"(%[[X]])
// CHECK-NEXT: "llvm.nvvm.f2i.rz"(%[[X]])
// CHECK-NEXT: return
func.func @rounding_joins_the_cast(%x: f32) -> (i32, i32, i32, i32) {
  %nearest = math.roundeven %x : f32
  %0 = arith.fptosi %nearest : f32 to i32
  %down = math.floor %x : f32
  %1 = arith.fptosi %down : f32 to i32
  %up = math.ceil %x : f32
  %2 = arith.fptoui %up : f32 to i32
  %3 = arith.fptosi %x : f32 to i32
  return %0, %1, %2, %3 : i32, i32, i32, i32
}

// CHECK-LABEL: func @rounding_with_another_user
// CHECK: %[[WHOLE:.*]] = math.floor
// CHECK: return %{{.*}}, %[[WHOLE]]
func.func @rounding_with_another_user(%x: f32) -> (i32, f32) {
  %whole = math.floor %x : f32
  %0 = arith.fptosi %whole : f32 to i32
  return %0, %whole : i32, f32
}

// CHECK-LABEL: func @to_int4
// CHECK-COUNT-8: llvm.nvvm.f2i.rn
// PACK-COUNT-4: cvt.pack.sat.u4.s32.b32
// NOPACK-COUNT-8: arith.minsi
// CHECK: vector.bitcast %{{.*}} : vector<1xi32> to vector<8xi4>
func.func @to_int4(%x: vector<8xf32>) -> vector<8xi4> {
  %0 = qgemm.convert %x saturate unsigned : vector<8xf32> -> vector<8xi4>
  return %0 : vector<8xi4>
}

// CHECK-LABEL: func @to_fp8
// CHECK: %[[X:.*]]:4 = vector.to_elements
// HARD8: "llvm.nvvm.ff.to.e4m3x2.rn"(%[[X]]#1, %[[X]]#0)
// HARD8: "llvm.nvvm.ff.to.e4m3x2.rn"(%[[X]]#3, %[[X]]#2)
// SOFT8-NOT: e4m3x2
// CHECK: vector.bitcast %{{.*}} : vector<1xi32> to vector<4xf8E4M3FN>
func.func @to_fp8(%x: vector<4xf32>) -> vector<4xf8E4M3FN> {
  %0 = qgemm.convert %x saturate : vector<4xf32> -> vector<4xf8E4M3FN>
  return %0 : vector<4xf8E4M3FN>
}

// CHECK-LABEL: func @to_fp4
// HARD4-COUNT-8: llvm.nvvm.ff.to.e2m1x2.rn.satfinite
// SOFT4-NOT: e2m1x2
// CHECK: vector.bitcast %{{.*}} : vector<2xi32> to vector<16xf4E2M1FN>
// CHECK: vector.shape_cast %{{.*}} to vector<2x8xf4E2M1FN>
func.func @to_fp4(%x: vector<2x8xf32>) -> vector<2x8xf4E2M1FN> {
  %0 = arith.truncf %x : vector<2x8xf32> to vector<2x8xf4E2M1FN>
  return %0 : vector<2x8xf4E2M1FN>
}

// CHECK-LABEL: func @from_fp4
// CHECK: vector.bitcast %{{.*}} : vector<8xf4E2M1FN> to vector<1xi32>
// HARD4-COUNT-4: llvm.nvvm.e2m1x2.to.f16x2.rn
// SOFT4-NOT: e2m1x2
// CHECK-NOT: f32
// CHECK: return
func.func @from_fp4(%x: vector<8xf4E2M1FN>) -> vector<8xf16> {
  %0 = arith.extf %x : vector<8xf4E2M1FN> to vector<8xf16>
  return %0 : vector<8xf16>
}

// CHECK-LABEL: func @scales
// HARD4: llvm.nvvm.ff.to.ue8m0x2.rp.satfinite
// HARD4: llvm.nvvm.ue8m0x2.to.bf16x2
// SOFT4-NOT: ue8m0x2
// CHECK: return
func.func @scales(%x: f32) -> f32 {
  %0 = qgemm.convert %x rounding(up) saturate : f32 -> f8E8M0FNU
  %1 = arith.extf %0 : f8E8M0FNU to f32
  return %1 : f32
}

// CHECK-LABEL: func @bf16_in_pairs
// CHECK-COUNT-2: llvm.fptrunc %{{.*}} : vector<2xf32> to vector<2xbf16>
// CHECK: vector.bitcast %{{.*}} : vector<4xbf16> to vector<2xi32>
// CHECK: arith.shli
// CHECK: arith.andi
func.func @bf16_in_pairs(%x: vector<4xf32>) -> vector<4xf32> {
  %0 = arith.truncf %x : vector<4xf32> to vector<4xbf16>
  %1 = arith.extf %0 : vector<4xbf16> to vector<4xf32>
  return %1 : vector<4xf32>
}

// CHECK-LABEL: func @from_fp8
// HARD8-COUNT-2: llvm.nvvm.e4m3x2.to.f16x2.rn
// SOFT8-NOT: e4m3x2
// CHECK: return
func.func @from_fp8(%x: vector<4xf8E4M3FN>) -> vector<4xf32> {
  %0 = arith.extf %x : vector<4xf8E4M3FN> to vector<4xf32>
  return %0 : vector<4xf32>
}

// CHECK-LABEL: func @to_e5m2
// HARD8: llvm.nvvm.ff.to.e5m2x2.rn
// SOFT8-NOT: e5m2x2
// CHECK: vector.bitcast %{{.*}} : vector<1xi16> to vector<2xf8E5M2>
func.func @to_e5m2(%x: vector<2xf32>) -> vector<2xf8E5M2> {
  %0 = qgemm.convert %x saturate : vector<2xf32> -> vector<2xf8E5M2>
  return %0 : vector<2xf8E5M2>
}

// A narrow integer goes into the fraction of 2^23, which is then subtracted. A signed one has its sign flipped
// first, which adds 128.
// CHECK-LABEL: func @from_signed
// CHECK: vector.bitcast %arg0 : vector<4xi8> to vector<1xi32>
// CHECK: %[[BIAS:.*]] = arith.constant 0x4B000080 : f32
// CHECK: arith.subf %{{.*}}, %[[BIAS]]
// CHECK: llvm.fptrunc
func.func @from_signed(%x: vector<4xi8>) -> vector<4xf16> {
  %0 = arith.sitofp %x : vector<4xi8> to vector<4xf16>
  return %0 : vector<4xf16>
}

// CHECK-LABEL: func @from_unsigned
// CHECK: vector.bitcast %arg0 : vector<8xi4> to vector<1xi32>
// CHECK: %[[BIAS:.*]] = arith.constant 0x4B000000 : f32
// CHECK: arith.subf %{{.*}}, %[[BIAS]]
func.func @from_unsigned(%x: vector<8xi4>) -> vector<8xf32> {
  %0 = arith.uitofp %x : vector<8xi4> to vector<8xf32>
  return %0 : vector<8xf32>
}

// Only an approximate rounding to FP4 may take the chip's instruction.
// CHECK-LABEL: func @stochastic
// CHECK-NOT: qgemm.stochastic_round
// SOFT4-NOT: cvt.rs
// HARD4: "cvt.rs.satfinite.e2m1x4.f32 $0, {$4, $3, $2, $1}, $5;"
// CHECK-NOT: {{qgemm.stochastic_round|cvt.rs}}
// CHECK: return
func.func @stochastic(%x: vector<4xf32>, %bits: vector<4xi16>) -> (vector<4xf4E2M1FN>, vector<4xf4E2M1FN>) {
  %0 = qgemm.stochastic_round %x, %bits approximate : vector<4xf32>, vector<4xi16> -> vector<4xf4E2M1FN>
  %1 = qgemm.stochastic_round %x, %bits : vector<4xf32>, vector<4xi16> -> vector<4xf4E2M1FN>
  return %0, %1 : vector<4xf4E2M1FN>, vector<4xf4E2M1FN>
}
