// RUN: qgemm-opt %s --qgemm-lower-math=chip=sm_90a | FileCheck %s --check-prefixes=CHECK,NEW
// RUN: qgemm-opt %s --qgemm-lower-math=chip=sm_70 | FileCheck %s --check-prefixes=CHECK,OLD

// CHECK-LABEL: func @approximate_exp
// CHECK-NEXT: %[[LOG2E:.*]] = arith.constant 1.44269502
// CHECK-NEXT: %[[POWER:.*]] = arith.mulf %arg0, %[[LOG2E]]
// CHECK-NEXT: %[[Y:.*]] = llvm.call_intrinsic "llvm.nvvm.ex2.approx.ftz.f32"(%[[POWER]])
// CHECK-NEXT: return %[[Y]]
func.func @approximate_exp(%x: f32) -> f32 {
  %0 = math.exp %x fastmath<afn> : f32
  return %0 : f32
}

// CHECK-LABEL: func @approximate_tanh
// NEW-NEXT: llvm.intr.tanh(%arg0) {fastmathFlags = #llvm.fastmath<afn>}
// OLD-NOT: tanh
// CHECK: return
func.func @approximate_tanh(%x: f32) -> f32 {
  %0 = math.tanh %x fastmath<afn> : f32
  return %0 : f32
}

// CHECK-LABEL: func @division
// CHECK-SAME: (%[[X:.*]]: f32, %[[Y:.*]]: f32)
func.func @division(%x: f32, %y: f32) -> (f32, f32, f32) {
  %one = arith.constant 1.0 : f32
  // CHECK: %[[INVERSE:.*]] = llvm.call_intrinsic "llvm.nvvm.rcp.approx.ftz.f"(%[[Y]])
  // CHECK-NEXT: %[[QUOTIENT:.*]] = arith.mulf %[[X]], %[[INVERSE]]
  %0 = arith.divf %x, %y fastmath<arcp, afn> : f32
  // CHECK-NEXT: %[[RECIPROCAL:.*]] = llvm.call_intrinsic "llvm.nvvm.rcp.approx.ftz.f"(%[[Y]])
  %1 = arith.divf %one, %y fastmath<fast> : f32
  // CHECK-NEXT: %[[EXACT:.*]] = arith.divf %[[X]], %[[Y]] : f32
  %2 = arith.divf %x, %y : f32
  // CHECK-NEXT: return %[[QUOTIENT]], %[[RECIPROCAL]], %[[EXACT]]
  return %0, %1, %2 : f32, f32, f32
}

// CHECK-LABEL: func @halves_are_computed_in_f32
// CHECK-NEXT: arith.extf %arg0 : vector<3xbf16> to vector<3xf32>
// CHECK-COUNT-3: llvm.nvvm.ex2.approx.f32
// CHECK: arith.truncf %{{.*}} : vector<3xf32> to vector<3xbf16>
func.func @halves_are_computed_in_f32(%x: vector<3xbf16>) -> vector<3xbf16> {
  %0 = math.exp2 %x : vector<3xbf16>
  return %0 : vector<3xbf16>
}

// CHECK-LABEL: func @square
// CHECK: %[[Y:.*]] = arith.mulf %arg0, %arg0
// CHECK-NEXT: return %[[Y]]
func.func @square(%x: vector<4xf32>) -> vector<4xf32> {
  %two = arith.constant dense<2.0> : vector<4xf32>
  %0 = math.powf %x, %two : vector<4xf32>
  return %0 : vector<4xf32>
}

// CHECK-LABEL: func @maximum
// NEW-NEXT: arith.maximumf
// OLD-NEXT: llvm.maximumnum
// OLD: arith.cmpf uno
func.func @maximum(%x: f32, %y: f32) -> f32 {
  %0 = arith.maximumf %x, %y : f32
  return %0 : f32
}
