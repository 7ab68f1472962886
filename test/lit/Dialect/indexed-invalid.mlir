// RUN: qgemm-opt %s --split-input-file --verify-diagnostics

func.func @f(%a: tensor<?x16xf32>, %w: tensor<4x8x16xf32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{expected an alignment only for counts, but got one for offsets}}
  %0 = qgemm.matmul %a, %w groups(%n : tensor<4xi32>, #qgemm.grouping<offsets, align = 8>)
      : tensor<?x16xf32>, tensor<4x8x16xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%a: tensor<?x16xf32>, %w: tensor<4x8x16xf32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{expected an alignment that is a power of two}}
  %0 = qgemm.matmul %a, %w groups(%n : tensor<4xi32>, #qgemm.grouping<counts, align = 96>)
      : tensor<?x16xf32>, tensor<4x8x16xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%a: tensor<?x16xf32>, %w: tensor<8x16xf32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{expected rhs of rank 3}}
  %0 = qgemm.matmul %a, %w groups(%n : tensor<4xi32>, #qgemm.grouping<counts>)
      : tensor<?x16xf32>, tensor<8x16xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%a: tensor<?x16xf32>, %w: tensor<?x8x16xf32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{expected a static count of 1 to 1024 groups, but got ?}}
  %0 = qgemm.matmul %a, %w groups(%n : tensor<4xi32>, #qgemm.grouping<counts>)
      : tensor<?x16xf32>, tensor<?x8x16xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%a: tensor<?x16xf32>, %w: tensor<4x8x16xf32>, %n: tensor<6xi32>) {
  // expected-error @+1 {{expected 4 or 5 offsets of i32}}
  %0 = qgemm.matmul %a, %w groups(%n : tensor<6xi32>, #qgemm.grouping<offsets>)
      : tensor<?x16xf32>, tensor<4x8x16xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%a: tensor<?x16xf32>, %w: tensor<4x8x16xf32>, %n: tensor<4xi64>) {
  // expected-error @+1 {{expected 4 counts of i32}}
  %0 = qgemm.matmul %a, %w groups(%n : tensor<4xi64>, #qgemm.grouping<counts>)
      : tensor<?x16xf32>, tensor<4x8x16xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%a: tensor<3x?x16xf32>, %w: tensor<4x8x16xf32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{expected rows of shape 4x?, but got 3x?}}
  %0 = qgemm.matmul %a, %w groups(%n : tensor<4xi32>, #qgemm.grouping<masked>)
      : tensor<3x?x16xf32>, tensor<4x8x16xf32> -> tensor<3x?x8xf32>
  return
}

// -----

func.func @f(%a: tensor<?x16xf32>, %w: tensor<4x8x16xf32>, %n: tensor<?x?xi32>) {
  // expected-error @+1 {{with a static S of 1 or more}}
  %0 = qgemm.matmul %a, %w groups(%n : tensor<?x?xi32>, #qgemm.grouping<indices>)
      : tensor<?x16xf32>, tensor<4x8x16xf32> -> tensor<?x?x8xf32>
  return
}

// -----

func.func @f(%a: tensor<5x16xf32>, %w: tensor<4x8x16xf32>, %n: tensor<5x2xi32>) {
  // expected-error @+1 {{expected rows of shape 5x2, but got 5x3}}
  %0 = qgemm.matmul %a, %w groups(%n : tensor<5x2xi32>, #qgemm.grouping<indices>)
      : tensor<5x16xf32>, tensor<4x8x16xf32> -> tensor<5x3x8xf32>
  return
}

// -----

func.func @f(%a: tensor<?x32xf32>, %w: tensor<4x8x16xf32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{expected rhs to have the 32 columns of lhs}}
  %0 = qgemm.matmul %a, %w groups(%n : tensor<4xi32>, #qgemm.grouping<counts>)
      : tensor<?x32xf32>, tensor<4x8x16xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{expected 1 sizes}}
  %0 = qgemm.per_group %x groups(%n : tensor<4xi32>, #qgemm.grouping<counts>)
      : tensor<4x8xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{expected slices of shape 8, but got 7}}
  %0 = qgemm.per_group %x groups(%n : tensor<4xi32>, #qgemm.grouping<counts>)
      : tensor<4x8xf32> -> tensor<9x7xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{expected a result of shape 4x8, but got 4}}
  %0 = qgemm.take %x[%n] : tensor<4x8xf32>, tensor<4xi32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{expected a result of rank 1 or more}}
  %0 = qgemm.scatter %x[%n] : tensor<4x8xf32>, tensor<4xi32> -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{expected 1 sizes}}
  %0 = qgemm.scatter %x[%n] : tensor<4x8xf32>, tensor<4xi32> -> tensor<?x8xf32>
  return
}
