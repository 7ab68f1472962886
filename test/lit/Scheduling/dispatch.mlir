// RUN: qgemm-opt %s --qgemm-dispatch --split-input-file --verify-diagnostics | FileCheck %s
// RUN: qgemm-opt %s --qgemm-dispatch --qgemm-dispatch --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func.func @given_ranges(
// CHECK-SAME: qgemm.range = array<i64: 1, 41>
// CHECK: func.func @given_ranges_to_4(
// CHECK-SAME: qgemm.copy_of = "given_ranges"{{.*}}qgemm.range = array<i64: 1, 0, 4>
// CHECK: func.func @given_ranges_to_40(
// CHECK-SAME: qgemm.range = array<i64: 1, 5, 40>
// CHECK-NOT: func.func @given_ranges
func.func @given_ranges(%w: tensor<?x64xf16>, %a: tensor<?x64xf16>) -> tensor<?x?xf32>
    attributes {qgemm.dispatch = array<i64: 4, 40>} {
  %y = qgemm.matmul %a, %w : tensor<?x64xf16>, tensor<?x64xf16> -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// -----

// CHECK-LABEL: func.func @by_default(
// CHECK: qgemm.copy_of = "by_default"
func.func @by_default(%a: tensor<?x64xf16>, %w: tensor<32x64xf16>) -> tensor<?x32xf32> {
  %y = qgemm.matmul %a, %w : tensor<?x64xf16>, tensor<32x64xf16> -> tensor<?x32xf32>
  return %y : tensor<?x32xf32>
}

// -----

// CHECK-LABEL: func.func @no_ranges(
// CHECK-NOT: qgemm.range
func.func @no_ranges(%a: tensor<?x64xf16>, %w: tensor<32x64xf16>) -> tensor<?x32xf32>
    attributes {qgemm.dispatch = array<i64>} {
  %y = qgemm.matmul %a, %w : tensor<?x64xf16>, tensor<32x64xf16> -> tensor<?x32xf32>
  return %y : tensor<?x32xf32>
}

func.func @static_rows(%a: tensor<5x64xf16>, %w: tensor<?x64xf16>) -> tensor<5x?xf32> {
  %y = qgemm.matmul %a, %w : tensor<5x64xf16>, tensor<?x64xf16> -> tensor<5x?xf32>
  return %y : tensor<5x?xf32>
}

func.func @own_schedule(%a: tensor<?x64xf16>, %w: tensor<32x64xf16>) -> tensor<?x32xf32> {
  %y = qgemm.matmul %a, %w {qgemm.schedule = #qgemm.schedule<rows = 64>}
      : tensor<?x64xf16>, tensor<32x64xf16> -> tensor<?x32xf32>
  return %y : tensor<?x32xf32>
}

func.func @general_path(%a: tensor<?x64xf32>, %w: tensor<32x64xf32>) -> tensor<?x32xf32> {
  %y = qgemm.matmul %a, %w : tensor<?x64xf32>, tensor<32x64xf32> -> tensor<?x32xf32>
  return %y : tensor<?x32xf32>
}

// -----

// expected-error @+1 {{rising numbers of rows, but got array<i64: 8, 8>}}
func.func @repeated(%x: tensor<?xf32>) -> tensor<?xf32> attributes {qgemm.dispatch = array<i64: 8, 8>} {
  return %x : tensor<?xf32>
}

// -----

// expected-error @+1 {{rising numbers of rows, but got array<i64: 0>}}
func.func @zero(%x: tensor<?xf32>) -> tensor<?xf32> attributes {qgemm.dispatch = array<i64: 0>} {
  return %x : tensor<?xf32>
}

// -----

// expected-error @+1 {{expected 'qgemm.dispatch' to be a positive number of ranges, or an array<i64>}}
func.func @list(%x: tensor<?xf32>) -> tensor<?xf32> attributes {qgemm.dispatch = [8]} {
  return %x : tensor<?xf32>
}
