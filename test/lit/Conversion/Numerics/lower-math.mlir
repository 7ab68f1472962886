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

// CHECK-LABEL: func @minimum
// NEW-NEXT: arith.minimumf
// OLD-NEXT: llvm.minimumnum
// OLD: arith.cmpf uno
func.func @minimum(%x: f32, %y: f32) -> f32 {
  %0 = arith.minimumf %x, %y : f32
  return %0 : f32
}

// CHECK-LABEL: func @rsqrt
// CHECK: %[[ROOT:.*]] = math.sqrt %arg0
// CHECK: %[[EXACT:.*]] = arith.divf %{{.*}}, %[[ROOT]]
// CHECK: %[[FAST:.*]] = llvm.call_intrinsic "llvm.nvvm.rsqrt.approx{{.*}}"(%arg0)
// CHECK: return %[[EXACT]], %[[FAST]]
func.func @rsqrt(%x: f32) -> (f32, f32) {
  %0 = math.rsqrt %x : f32
  %1 = math.rsqrt %x fastmath<afn> : f32
  return %0, %1 : f32, f32
}

// CHECK-LABEL: func @approximate_logarithms
// CHECK: %[[LOG2:.*]] = llvm.call_intrinsic "llvm.nvvm.lg2.approx{{.*}}"(%arg0)
// CHECK: %[[LN2:.*]] = arith.constant 0.693147
// CHECK: %[[LOG:.*]] = arith.mulf %{{.*}}, %[[LN2]]
// CHECK: %[[DIGITS:.*]] = arith.constant {{0.30103|3.0103}}
// CHECK: %[[LOG10:.*]] = arith.mulf %{{.*}}, %[[DIGITS]]
// CHECK: return %[[LOG2]], %[[LOG]], %[[LOG10]]
func.func @approximate_logarithms(%x: f32) -> (f32, f32, f32) {
  %0 = math.log2 %x fastmath<afn> : f32
  %1 = math.log %x fastmath<afn> : f32
  %2 = math.log10 %x fastmath<afn> : f32
  return %0, %1, %2 : f32, f32, f32
}

// CHECK-LABEL: func @approximate_sincos
// CHECK: %[[SIN:.*]] = llvm.{{.*}}sin{{.*}}(%arg0)
// CHECK: %[[COS:.*]] = llvm.{{.*}}cos{{.*}}(%arg0)
// CHECK: return %[[SIN]], %[[COS]]
func.func @approximate_sincos(%x: f32) -> (f32, f32) {
  %sin, %cos = math.sincos %x fastmath<afn> : f32
  return %sin, %cos : f32, f32
}

// CHECK-LABEL: func @cube
// CHECK: %[[SQUARE:.*]] = arith.mulf %arg0, %arg0
// CHECK-NEXT: %[[CUBE:.*]] = arith.mulf %[[SQUARE]], %arg0
// CHECK-NEXT: return %[[CUBE]]
func.func @cube(%x: f32) -> f32 {
  %three = arith.constant 3 : i32
  %0 = math.fpowi %x, %three : f32, i32
  return %0 : f32
}

// CHECK-LABEL: func @clamp
// CHECK-SAME: (%[[X:.*]]: f64, %[[LOW:.*]]: f64, %[[HIGH:.*]]: f64)
// CHECK-NEXT: %[[BELOW:.*]] = arith.minimumf %[[X]], %[[HIGH]]
// CHECK-NEXT: arith.maximumf %[[BELOW]], %[[LOW]]
func.func @clamp(%x: f64, %low: f64, %high: f64) -> f64 {
  %0 = math.clampf %x to [%low, %high] : f64
  return %0 : f64
}

// CHECK-LABEL: func @is_infinite
// CHECK-DAG: %[[MAGNITUDE:.*]] = math.absf %arg0
// CHECK-DAG: %[[INFINITY:.*]] = arith.constant 0x7F800000
// CHECK: arith.cmpf oeq, %[[MAGNITUDE]], %[[INFINITY]]
func.func @is_infinite(%x: f32) -> i1 {
  %0 = math.isinf %x : f32
  return %0 : i1
}

// The bound is that of the operand's own type, 2^-14.
// CHECK-LABEL: func @is_normal
// CHECK-DAG: %[[MAGNITUDE:.*]] = math.absf %arg0
// CHECK-DAG: %[[SMALLEST:.*]] = arith.constant 6.1035{{.*}} : f16
// CHECK-DAG: %[[INFINITY:.*]] = arith.constant 0x7C00
// CHECK-DAG: arith.cmpf oge, %[[MAGNITUDE]], %[[SMALLEST]]
// CHECK-DAG: arith.cmpf olt, %[[MAGNITUDE]], %[[INFINITY]]
// CHECK: arith.andi
func.func @is_normal(%x: f16) -> i1 {
  %0 = math.isnormal %x : f16
  return %0 : i1
}

// The base is squared for each bit of the exponent, with no loop.
// CHECK-LABEL: func @integer_power
// CHECK: %[[SQUARE:.*]] = arith.muli %arg0, %arg0
// CHECK: arith.muli %[[SQUARE]], %[[SQUARE]]
// CHECK-NOT: math.ipowi
// CHECK: return
func.func @integer_power(%x: i8, %n: i8) -> i8 {
  %0 = math.ipowi %x, %n : i8
  return %0 : i8
}

// Only ops that are instructions remain. test_math.py checks the values.
// CHECK-LABEL: func @functions
// CHECK-NOT: {{arith.remf|math.(a?(sin|cos|tan)|cbrt|erf|exp|log|fpowi|powf)}}
// CHECK: return
func.func @functions(%x: f32, %n: i32) -> f32 {
  %acos = math.acos %x : f32
  %acosh = math.acosh %acos : f32
  %asin = math.asin %acosh : f32
  %asinh = math.asinh %asin : f32
  %atan = math.atan %asinh : f32
  %atanh = math.atanh %atan : f32
  %cbrt = math.cbrt %atanh : f32
  %cos = math.cos %cbrt : f32
  %cosh = math.cosh %cos : f32
  %erf = math.erf %cosh : f32
  %erfc = math.erfc %erf : f32
  %exp = math.exp %erfc : f32
  %expm1 = math.expm1 %exp : f32
  %log = math.log %expm1 : f32
  %log10 = math.log10 %log : f32
  %log1p = math.log1p %log10 : f32
  %log2 = math.log2 %log1p : f32
  %sin = math.sin %log2 : f32
  %sinh = math.sinh %sin : f32
  %tan = math.tan %sinh : f32
  %tanh = math.tanh %tan : f32
  %atan2 = math.atan2 %tanh, %x : f32
  %powf = math.powf %atan2, %x : f32
  %fpowi = math.fpowi %powf, %n : f32, i32
  %remf = arith.remf %fpowi, %x : f32
  return %remf : f32
}
