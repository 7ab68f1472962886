// RUN: qgemm-opt %s --qgemm-unfold-schedule --split-input-file --verify-diagnostics

func.func @incomplete(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  // expected-error @+1 {{expected a complete schedule; run --qgemm-select-schedule}}
  %y = qgemm.fusion -> tensor<?x64xf32> attributes {qgemm.schedule = #qgemm.schedule<rows = 16>} {
    %exp = math.exp %x : tensor<?x64xf32>
    qgemm.yield %exp : tensor<?x64xf32>
  }
  return %y : tensor<?x64xf32>
}

// -----

func.func @other_atom(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  // expected-error @+1 {{has a schedule that does not fit it; run --qgemm-select-schedule}}
  %y = qgemm.fusion -> tensor<?x64xf32> attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma,
      rows = 128, columns = 128, parts = 1, strips = 1, warps = 8, run = 2, stages = 4,
      cluster = 1, band = 1>} {
    %exp = math.exp %x : tensor<?x64xf32>
    qgemm.yield %exp : tensor<?x64xf32>
  }
  return %y : tensor<?x64xf32>
}

// -----

func.func @cluster_wider_than_band(%x: tensor<?x512xbf16>, %w: tensor<256x512xbf16>) -> tensor<?x256xf32> {
  // expected-error @+1 {{has a schedule that does not fit it; run --qgemm-select-schedule}}
  %y = qgemm.fusion -> tensor<?x256xf32> attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma,
      rows = 128, columns = 128, parts = 1, strips = 1, warps = 8, run = 2, stages = 4,
      cluster = 4, band = 2>} {
    %c = qgemm.product wgmma %x, %w depth 64
        : tensor<?x512xbf16>, tensor<256x512xbf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// -----

func.func @stream_without_persistent_blocks(%x: tensor<?x512xbf16>, %w: tensor<256x512xbf16>) -> tensor<?x256xf32> {
  // expected-error @+1 {{has a schedule that does not fit it; run --qgemm-select-schedule}}
  %y = qgemm.fusion -> tensor<?x256xf32> attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma,
      rows = 128, columns = 128, parts = 1, strips = 1, warps = 8, run = 2, stages = 4,
      cluster = 1, band = 1, stream = 2, blocks = 2>} {
    %c = qgemm.product wgmma %x, %w depth 64
        : tensor<?x512xbf16>, tensor<256x512xbf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// -----

func.func @teams_without_decoding(%x: tensor<?x512xbf16>, %w: tensor<256x512xbf16>) -> tensor<?x256xf32> {
  // expected-error @+1 {{has a schedule that does not fit it; run --qgemm-select-schedule}}
  %y = qgemm.fusion -> tensor<?x256xf32> attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma,
      rows = 128, columns = 128, parts = 1, strips = 1, warps = 8, run = 2, stages = 4,
      cluster = 1, band = 1, teams = 2>} {
    %c = qgemm.product wgmma %x, %w depth 64
        : tensor<?x512xbf16>, tensor<256x512xbf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}
