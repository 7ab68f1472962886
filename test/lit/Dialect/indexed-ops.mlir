// RUN: qgemm-opt %s | qgemm-opt --mlir-print-local-scope | FileCheck %s
// RUN: qgemm-opt %s --mlir-print-op-generic | qgemm-opt --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @grouped
func.func @grouped(%a: tensor<?x16xf32>, %c: tensor<4x?x16xf32>, %w: tensor<4x8x16xf32>,
                   %n: tensor<4xi32>, %o: tensor<5xi32>, %i: tensor<?x2xi64>, %m: index) {
  // CHECK: groups(%{{.*}} : tensor<4xi32>, #qgemm.grouping<counts, align = 128>)
  %0 = qgemm.matmul %a, %w groups(%n : tensor<4xi32>, #qgemm.grouping<counts, align = 128>)
      : tensor<?x16xf32>, tensor<4x8x16xf32> -> tensor<?x8xf32>
  // CHECK: groups(%{{.*}} : tensor<5xi32>, #qgemm.grouping<offsets>)
  %1 = qgemm.matmul %a, %w groups(%o : tensor<5xi32>, #qgemm.grouping<offsets>)
      : tensor<?x16xf32>, tensor<4x8x16xf32> -> tensor<?x8xf32>
  // CHECK: #qgemm.grouping<masked>
  %2 = qgemm.matmul %c, %w groups(%n : tensor<4xi32>, #qgemm.grouping<masked>)
      : tensor<4x?x16xf32>, tensor<4x8x16xf32> -> tensor<4x?x8xf32>
  // CHECK: #qgemm.grouping<indices>
  %3 = qgemm.matmul %a, %w groups(%i : tensor<?x2xi64>, #qgemm.grouping<indices>)
      : tensor<?x16xf32>, tensor<4x8x16xf32> -> tensor<?x2x8xf32>
  // CHECK: qgemm.per_group {{.*}} #qgemm.grouping<counts>) sizes(
  %4 = qgemm.per_group %w groups(%n : tensor<4xi32>, #qgemm.grouping<counts>) sizes(%m)
      : tensor<4x8x16xf32> -> tensor<?x8x16xf32>
  // CHECK: qgemm.take %{{.*}}[%{{.*}}] : tensor<?x16xf32>, tensor<?x2xi64> -> tensor<?x2x16xf32>
  %5 = qgemm.take %a[%i] : tensor<?x16xf32>, tensor<?x2xi64> -> tensor<?x2x16xf32>
  // CHECK: qgemm.scatter %{{.*}}[%{{.*}}] sizes(
  %6 = qgemm.scatter %5[%i] sizes(%m) : tensor<?x2x16xf32>, tensor<?x2xi64> -> tensor<?x16xf32>
  return
}

// CHECK-LABEL: @tiles
func.func @tiles(%b: !qgemm.buffer<f32, 16>, %status: !qgemm.buffer<i32, 4>, %i: i32,
                 %at: tensor<8x1xi64>, %bad: tensor<8x1xi1>) {
  // CHECK: qgemm.load {{.*}} offsets(%{{.*}} : tensor<8x1xi64>) {multiple = 64 : i64}
  %0 = qgemm.load %b[%i, %i] () at affine_map<(i, j) -> (j)> within affine_map<() -> (8, 64)>
      step [1, 1] offsets(%at : tensor<8x1xi64>) {multiple = 64}
      : !qgemm.buffer<f32, 16> -> tensor<8x64xf32>
  // CHECK: qgemm.store {{.*}} offsets(
  qgemm.store %0, %b[%i, %i] () at affine_map<(i, j) -> (j)> within affine_map<() -> (8, 64)>
      step [1, 1] offsets(%at : tensor<8x1xi64>) : tensor<8x64xf32>, !qgemm.buffer<f32, 16>
  // CHECK: qgemm.report 3 if
  qgemm.report 3 if %bad to %status : tensor<8x1xi1>, !qgemm.buffer<i32, 4>
  return
}

// CHECK-LABEL: qgemm.plan @status
qgemm.plan @status {
  // CHECK: = qgemm.plan.status
  %status = qgemm.plan.status
}
