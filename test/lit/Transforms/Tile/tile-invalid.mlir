// RUN: qgemm-opt %s --qgemm-tile --split-input-file --verify-diagnostics

func.func @f(%x: tensor<?x64xf32>) -> tensor<?x4xf32> {
  // expected-error @+1 {{expected a complete schedule; run --qgemm-select-schedule}}
  %y = qgemm.fusion -> tensor<?x4xf32> attributes {qgemm.schedule = #qgemm.schedule<rows = 16>} {
    %max = qgemm.block_reduce maximum %x [2, 16] : tensor<?x64xf32> -> tensor<?x4xf32>
    qgemm.yield %max : tensor<?x4xf32>
  }
  return %y : tensor<?x4xf32>
}

// -----

func.func @f(%x: tensor<?x64xf32>) -> tensor<?x4xf32> {
  // expected-error @+1 {{has a schedule that does not fit it}}
  %y = qgemm.fusion -> tensor<?x4xf32> attributes {qgemm.schedule = #qgemm.schedule<atom = fma, rows = 16, columns = 64, parts = 1, strips = 1, warps = 4, run = 4, stages = 1, cluster = 1, band = 1>} {
    %max = qgemm.block_reduce maximum %x [32, 16] : tensor<?x64xf32> -> tensor<?x4xf32>
    qgemm.yield %max : tensor<?x4xf32>
  }
  return %y : tensor<?x4xf32>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = math.exp %x : tensor<4xf32>
  // expected-error @+1 {{expected values that come from distinct fusion results; run --qgemm-fuse}}
  return %y : tensor<4xf32>
}
