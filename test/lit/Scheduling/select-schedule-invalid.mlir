// RUN: qgemm-opt %s --qgemm-select-schedule --split-input-file --verify-diagnostics

func.func @f(%x: tensor<?x64xf32>) -> tensor<?x4xf32> {
  // expected-error @+1 {{the schedule does not fit: expected at least 2x16 at a time, to hold whole blocks, but got 1x8}}
  %y = qgemm.fusion -> tensor<?x4xf32> attributes {qgemm.schedule = #qgemm.schedule<rows = 1, columns = 8>} {
    %max = qgemm.block_reduce maximum %x [2, 16] : tensor<?x64xf32> -> tensor<?x4xf32>
    qgemm.yield %max : tensor<?x4xf32>
  }
  return %y : tensor<?x4xf32>
}

// -----

func.func @f(%x: tensor<?x64xf32>) -> tensor<?x4xf32> {
  // expected-error @+1 {{the schedule does not fit: expected at most 256 elements per thread, but got 512}}
  %y = qgemm.fusion -> tensor<?x4xf32> attributes {qgemm.schedule = #qgemm.schedule<rows = 256, columns = 64, warps = 1>} {
    %max = qgemm.block_reduce maximum %x [2, 16] : tensor<?x64xf32> -> tensor<?x4xf32>
    qgemm.yield %max : tensor<?x4xf32>
  }
  return %y : tensor<?x4xf32>
}

// -----

func.func @f(%x: tensor<?x64xf32>) -> tensor<?x4xf32> {
  // expected-error @+1 {{the schedule does not fit: expected stages, cluster and strips of 1 for fma, but got 2, 1 and 1}}
  %y = qgemm.fusion -> tensor<?x4xf32> attributes {qgemm.schedule = #qgemm.schedule<stages = 2>} {
    %max = qgemm.block_reduce maximum %x [2, 16] : tensor<?x64xf32> -> tensor<?x4xf32>
    qgemm.yield %max : tensor<?x4xf32>
  }
  return %y : tensor<?x4xf32>
}

// -----

func.func @f(%x: tensor<?x64xf32>) -> tensor<?x4xf32> {
  // expected-error @+1 {{the schedule does not fit: expected a matmul for the atom wgmma, but there is none}}
  %y = qgemm.fusion -> tensor<?x4xf32> attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma>} {
    %max = qgemm.block_reduce maximum %x [2, 16] : tensor<?x64xf32> -> tensor<?x4xf32>
    qgemm.yield %max : tensor<?x4xf32>
  }
  return %y : tensor<?x4xf32>
}

// -----

func.func @f(%a: tensor<?x64xf16>, %w: tensor<256x64xf16>) -> tensor<?x256xf32>
    attributes {qgemm.schedule = #qgemm.schedule<cluster = 4, band = 2>} {
  %y = qgemm.fusion -> tensor<?x256xf32> {
    // expected-error @+1 {{expected a band of at least the cluster's 4, or of 1 where the cluster divides the columns of tiles, but got 2}}
    %c = qgemm.product wgmma %a, %w depth 64 : tensor<?x64xf16>, tensor<256x64xf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// -----

func.func @f(%a: tensor<?x64xf16>, %w: tensor<256x64xf16>) -> tensor<?x256xf32>
    attributes {qgemm.schedule = #qgemm.schedule<warps = 2>} {
  %y = qgemm.fusion -> tensor<?x256xf32> {
    // expected-error @+1 {{expected a multiple of 4 warps up to 12, but got 2}}
    %c = qgemm.product wgmma %a, %w depth 64 : tensor<?x64xf16>, tensor<256x64xf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// -----

func.func @f(%a: tensor<?x64xf16>, %w: tensor<256x64xf16>) -> tensor<?x256xf32>
    attributes {qgemm.schedule = #qgemm.schedule<rows = 64, warps = 8>} {
  %y = qgemm.fusion -> tensor<?x256xf32> {
    // expected-error @+1 {{expected 128 to 256 rows for 8 warps, but got 64}}
    %c = qgemm.product wgmma %a, %w depth 64 : tensor<?x64xf16>, tensor<256x64xf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// -----

func.func @f(%a: tensor<?x64xf16>, %w: tensor<256x64xf16>) -> tensor<?x256xf32>
    attributes {qgemm.schedule = #qgemm.schedule<run = 1>} {
  %y = qgemm.fusion -> tensor<?x256xf32> {
    // expected-error @+1 {{expected a run from 2 up}}
    %c = qgemm.product wgmma %a, %w depth 64 : tensor<?x64xf16>, tensor<256x64xf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// -----

func.func @f(%a: tensor<?x64xf16>, %w: tensor<256x64xf16>) -> tensor<?x256xf32>
    attributes {qgemm.schedule = #qgemm.schedule<columns = 512, run = 2>} {
  %y = qgemm.fusion -> tensor<?x256xf32> {
    // expected-error @+1 {{expected parts of 8 to 256 columns, but got 512}}
    %c = qgemm.product wgmma %a, %w depth 64 : tensor<?x64xf16>, tensor<256x64xf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// -----

func.func @f(%a: tensor<?x64xf16>, %w: tensor<256x64xf16>) -> tensor<?x256xf32>
    attributes {qgemm.schedule = #qgemm.schedule<rows = 256, columns = 256>} {
  %y = qgemm.fusion -> tensor<?x256xf32> {
    // expected-error @+1 {{registers of a thread, but got 256}}
    %c = qgemm.product wgmma %a, %w depth 64 : tensor<?x64xf16>, tensor<256x64xf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// -----

func.func @f(%a: tensor<?x64xf16>, %w: tensor<256x64xf16>) -> tensor<?x256xf32>
    attributes {qgemm.schedule = #qgemm.schedule<rows = 128, columns = 128, stages = 8>} {
  %y = qgemm.fusion -> tensor<?x256xf32> {
    // expected-error @+1 {{bytes of shared memory that sm_90a has for them, but 8 take 262144}}
    %c = qgemm.product wgmma %a, %w depth 64 : tensor<?x64xf16>, tensor<256x64xf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// -----

func.func @f(%x: tensor<?x64xf32>) -> tensor<8x64xf32> {
  // expected-error @+1 {{cannot be one launch: its blocks do not stay inside a tile of its users}}
  %y = qgemm.fusion -> tensor<8x64xf32> {
    %max = qgemm.block_reduce maximum %x [all, 1] : tensor<?x64xf32> -> tensor<1x64xf32>
    %each = qgemm.block_broadcast %max [all, 1] : tensor<1x64xf32> -> tensor<8x64xf32>
    qgemm.yield %each : tensor<8x64xf32>
  }
  return %y : tensor<8x64xf32>
}
