// RUN: qgemm-opt %s --qgemm-tile-fusions --split-input-file --verify-diagnostics

func.func @f(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  // expected-error @+1 {{expected decisions; run --qgemm-unfold-schedule}}
  %y = qgemm.fusion -> tensor<?x64xf32> attributes {qgemm.schedule = #qgemm.schedule<rows = 16>} {
    %exp = math.exp %x : tensor<?x64xf32>
    qgemm.yield %exp : tensor<?x64xf32>
  }
  return %y : tensor<?x64xf32>
}

// -----

func.func @f(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  // expected-error @+1 {{has an unknown decision 'tile.height' = 2}}
  %y = qgemm.fusion -> tensor<?x64xf32> attributes {qgemm.decisions = {
      tile = {rows = 16, height = 2},
      distribution = {work = #qgemm.grid<>}}} {
    %exp = math.exp %x : tensor<?x64xf32>
    qgemm.yield %exp : tensor<?x64xf32>
  }
  return %y : tensor<?x64xf32>
}

// -----

func.func @f(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  // expected-error @+1 {{expected 'tile.parts' to be a power of two from 1 to 4, but got 3}}
  %y = qgemm.fusion -> tensor<?x64xf32> attributes {qgemm.decisions = {
      tile = {rows = 16, parts = 3},
      distribution = {work = #qgemm.grid<>}}} {
    %exp = math.exp %x : tensor<?x64xf32>
    qgemm.yield %exp : tensor<?x64xf32>
  }
  return %y : tensor<?x64xf32>
}

// -----

func.func @f(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  // expected-error @+1 {{expected a dictionary of parts as 'qgemm.decisions'}}
  %y = qgemm.fusion -> tensor<?x64xf32> attributes {qgemm.decisions = {tile = 16}} {
    %exp = math.exp %x : tensor<?x64xf32>
    qgemm.yield %exp : tensor<?x64xf32>
  }
  return %y : tensor<?x64xf32>
}

// -----

func.func @f(%x: tensor<?x512xbf16>, %w: tensor<256x512xbf16>) -> tensor<?x256xf32> {
  // expected-error @+1 {{expected a depth of whole steps of 64, but got 32}}
  %y = qgemm.fusion -> tensor<?x256xf32> attributes {qgemm.decisions = {
      tile = {rows = 64, columns = 64, depth = 32, warps = 4},
      distribution = {work = #qgemm.grid<>},
      mma = {run = 2}}} {
    %c = qgemm.product wgmma %x, %w depth 64
        : tensor<?x512xbf16>, tensor<256x512xbf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// -----

func.func @f(%x: tensor<?x512xbf16>, %w: tensor<256x512xbf16>) -> tensor<?x256xf32> {
  // expected-error @+1 {{cannot stage its operands: expected at most 256 rows, a multiple of 256, but got 64}}
  %y = qgemm.fusion -> tensor<?x256xf32> attributes {qgemm.decisions = {
      tile = {rows = 64, columns = 64, depth = 64, warps = 4}, mma = {run = 64},
      distribution = {work = #qgemm.grid<>}}} {
    %c = qgemm.product wgmma %x, %w depth 64
        : tensor<?x512xbf16>, tensor<256x512xbf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}
