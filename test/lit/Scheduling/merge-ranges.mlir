// RUN: qgemm-opt %s --qgemm-dispatch | qgemm-opt --qgemm-merge-ranges | FileCheck %s

!x = tensor<?x7168xbf16>
!w = tensor<4096x7168xbf16>
!y = tensor<?x4096xf32>

// CHECK-LABEL: func.func @two(
// CHECK-SAME: qgemm.range = array<i64: 0, [[#LEAST:]]>
// CHECK: qgemm.copy_of = "two"{{.*}}qgemm.range = array<i64: 0, 0, [[#LEAST - 1]]>
// CHECK-NOT: qgemm.copy_of = "two"
func.func @two(%x: !x, %w: !w) -> !y attributes {qgemm.dispatch = 2} {
  %y = qgemm.matmul %x, %w : !x, !w -> !y
  return %y : !y
}

// CHECK-LABEL: func.func @one(
// CHECK-SAME: qgemm.range = array<i64: 0, 0>
// CHECK-NOT: qgemm.copy_of = "one"
func.func @one(%x: !x, %w: !w) -> !y attributes {qgemm.dispatch = 1} {
  %y = qgemm.matmul %x, %w : !x, !w -> !y
  return %y : !y
}

// CHECK-LABEL: func.func @listed(
// CHECK: func.func @listed_to_4000(
// CHECK: func.func @listed_to_4001(
func.func @listed(%x: !x, %w: !w) -> !y attributes {qgemm.dispatch = array<i64: 4000, 4001>} {
  %y = qgemm.matmul %x, %w : !x, !w -> !y
  return %y : !y
}

// A kernel comes back where its tiles fill the last wave again.
// CHECK-LABEL: func.func @gaps(
// CHECK: qgemm.copy_of = "gaps"{{.*}}qgemm.gaps = array<i64: {{[0-9]+}}, {{[0-9]+}}
func.func @gaps(%x: !x, %w: !w) -> !y {
  %y = qgemm.matmul %x, %w : !x, !w -> !y
  return %y : !y
}
