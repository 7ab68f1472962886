// RUN: qgemm-opt %s --qgemm-expand-narrow-floats | FileCheck %s

// CHECK-LABEL: func @casts
// CHECK-SAME: (%[[X:.*]]: f32, %[[V:.*]]: tensor<?xf8E5M2>, %[[I:.*]]: i8)
func.func @casts(%x: f32, %v: tensor<?xf8E5M2>, %i: i8) {
  // CHECK: qgemm.convert %[[X]] : f32 -> f8E4M3FN
  %0 = arith.truncf %x : f32 to f8E4M3FN
  // CHECK: qgemm.convert %[[X]] rounding({{ ?}}up) : f32 -> f8E8M0FNU
  %1 = arith.truncf %x upward : f32 to f8E8M0FNU
  // CHECK: qgemm.convert %[[V]] : tensor<?xf8E5M2> -> tensor<?xbf16>
  %2 = arith.extf %v : tensor<?xf8E5M2> to tensor<?xbf16>
  // CHECK: qgemm.convert %[[I]] unsigned : i8 -> f4E2M1FN
  %3 = arith.uitofp %i : i8 to f4E2M1FN
  // CHECK: arith.truncf %[[X]] : f32 to f16
  %4 = arith.truncf %x : f32 to f16
  return
}

// CHECK-LABEL: func @arithmetic
// CHECK-SAME: (%[[A:.*]]: f4E2M1FN, %[[B:.*]]: f4E2M1FN)
// CHECK-DAG: %[[WIDE_A:.*]] = qgemm.convert %[[A]] : f4E2M1FN -> f32
// CHECK-DAG: %[[WIDE_B:.*]] = qgemm.convert %[[B]] : f4E2M1FN -> f32
// CHECK: %[[SUM:.*]] = arith.addf %[[WIDE_A]], %[[WIDE_B]] : f32
// CHECK: %[[ROUNDED:.*]] = qgemm.convert %[[SUM]] : f32 -> f4E2M1FN
// CHECK: %[[LESS:.*]] = arith.cmpf olt, %{{.*}}, %{{.*}} : f32
// CHECK: arith.select %[[LESS]], %[[ROUNDED]], %[[B]] : f4E2M1FN
func.func @arithmetic(%a: f4E2M1FN, %b: f4E2M1FN) -> f4E2M1FN {
  %sum = arith.addf %a, %b : f4E2M1FN
  %less = arith.cmpf olt, %a, %b : f4E2M1FN
  %result = arith.select %less, %sum, %b : f4E2M1FN
  return %result : f4E2M1FN
}

// CHECK-LABEL: func @scaling
// CHECK-SAME: (%[[X:.*]]: f32, %[[SCALE:.*]]: f32)
// CHECK: %[[CODE:.*]] = qgemm.convert %[[SCALE]] rounding({{ ?}}toward_zero) : f32 -> f8E8M0FNU
// CHECK: %[[POWER:.*]] = qgemm.convert %[[CODE]] : f8E8M0FNU -> f32
// CHECK: %[[SCALED:.*]] = arith.divf %[[X]], %[[POWER]] : f32
// CHECK: qgemm.convert %[[SCALED]] : f32 -> f4E2M1FN
func.func @scaling(%x: f32, %scale: f32) -> f4E2M1FN {
  %code = arith.scaling_truncf %x, %scale : f32, f32 to f4E2M1FN
  return %code : f4E2M1FN
}

// CHECK-LABEL: func @scaling_up
// CHECK-SAME: (%[[CODE:.*]]: f4E2M1FN, %[[SCALE:.*]]: f8E8M0FNU)
// CHECK-DAG: %[[VALUE:.*]] = qgemm.convert %[[CODE]] : f4E2M1FN -> bf16
// CHECK-DAG: %[[POWER:.*]] = qgemm.convert %[[SCALE]] : f8E8M0FNU -> bf16
// CHECK: arith.mulf %[[VALUE]], %[[POWER]] : bf16
func.func @scaling_up(%code: f4E2M1FN, %scale: f8E8M0FNU) -> bf16 {
  %x = arith.scaling_extf %code, %scale : f4E2M1FN, f8E8M0FNU to bf16
  return %x : bf16
}

// The nearest code moves by one if it lies on the wrong side.
// CHECK-LABEL: func @directed_rounding
// CHECK: %[[NEAREST:.*]] = qgemm.convert %arg0 saturate : f32 -> f16
// CHECK: %[[BITS:.*]] = arith.bitcast %[[NEAREST]] : f16 to i16
// CHECK: arith.addi %[[BITS]],
// CHECK: arith.subi %[[BITS]],
// CHECK: %[[CODE:.*]] = arith.bitcast %{{.*}} : i16 to f16
// CHECK: return %[[CODE]]
func.func @directed_rounding(%x: f32) -> f16 {
  %0 = arith.truncf %x downward : f32 to f16
  return %0 : f16
}

// A wide source is rounded to odd first, so that the two roundings act as one.
// CHECK-LABEL: func @from_f64
// CHECK: arith.ori
// CHECK: %[[ODD:.*]] = arith.bitcast %{{.*}} : i32 to f32
// CHECK: qgemm.convert %[[ODD]] : f32 -> f8E4M3FN
func.func @from_f64(%x: f64) -> f8E4M3FN {
  %0 = arith.truncf %x : f64 to f8E4M3FN
  return %0 : f8E4M3FN
}
