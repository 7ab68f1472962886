// RUN: qgemm-opt %s --qgemm-select-schedule --split-input-file --mlir-print-local-scope | FileCheck %s
// RUN: not qgemm-opt %s --qgemm-select-schedule=chip=sm_80 2>&1 | FileCheck %s --check-prefix=OLDER
// RUN: not qgemm-opt %s --qgemm-select-schedule=chip=sm_1 --split-input-file 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: expected one of the chips {{.*}}sm_90a, {{.*}}but got 'sm_1'
// OLDER: error: expected a chip that has wgmma, but got sm_80

// CHECK-LABEL: @fills_every_field
// CHECK: qgemm.fusion {{.*}}<atom = wgmma, rows = {{[0-9]+}}, columns = {{[0-9]+}}, parts = {{[0-9]+}}, strips = {{[0-9]+}},
// CHECK-SAME: warps = {{[0-9]+}}, run = {{[0-9]+}}, stages = {{[0-9]+}}, cluster = {{[0-9]+}}, band = {{[0-9]+}}>
func.func @fills_every_field(%a: tensor<?x64xf16>, %w: tensor<256x64xf16>) -> tensor<?x256xf32> {
  %y = qgemm.fusion -> tensor<?x256xf32> {
    %c = qgemm.product wgmma %a, %w depth 64 : tensor<?x64xf16>, tensor<256x64xf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// CHECK-LABEL: @keeps_what_is_given
// CHECK: qgemm.fusion {{.*}}<atom = wgmma, rows = 64, columns = 128, parts = 2, strips = 2, warps = 4, run = 4, stages = 3, cluster = 4, band = 8>
func.func @keeps_what_is_given(%a: tensor<?x64xf16>, %w: tensor<256x64xf16>) -> tensor<?x256xf32>
    attributes {qgemm.schedule = #qgemm.schedule<atom = wgmma, rows = 64, columns = 128, parts = 2, strips = 2, warps = 4, run = 4, stages = 3, cluster = 4, band = 8>} {
  %y = qgemm.fusion -> tensor<?x256xf32> {
    %c = qgemm.product wgmma %a, %w depth 64 : tensor<?x64xf16>, tensor<256x64xf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// CHECK-LABEL: @warps_follow_the_rows
// CHECK: qgemm.fusion {{.*}}rows = 64, {{.*}}warps = 4,
func.func @warps_follow_the_rows(%a: tensor<?x64xf16>, %w: tensor<256x64xf16>) -> tensor<?x256xf32>
    attributes {qgemm.schedule = #qgemm.schedule<rows = 64>} {
  %y = qgemm.fusion -> tensor<?x256xf32> {
    %c = qgemm.product wgmma %a, %w depth 64 : tensor<?x64xf16>, tensor<256x64xf16> -> tensor<?x256xf32>
    qgemm.yield %c : tensor<?x256xf32>
  }
  return %y : tensor<?x256xf32>
}

// CHECK-LABEL: @runs_divide_the_columns
// CHECK: qgemm.fusion {{.*}}run = 2,
func.func @runs_divide_the_columns(%a: tensor<?x64xf16>, %w: tensor<40x64xf16>) -> tensor<?x40xf32> {
  %y = qgemm.fusion -> tensor<?x40xf32> {
    %c = qgemm.product wgmma %a, %w depth 64 : tensor<?x64xf16>, tensor<40x64xf16> -> tensor<?x40xf32>
    qgemm.yield %c : tensor<?x40xf32>
  }
  return %y : tensor<?x40xf32>
}

// CHECK-LABEL: @plain_tiles_hold_whole_blocks
// CHECK: qgemm.fusion {{.*}}<atom = fma, rows = 256, {{.*}}stages = 1, cluster = 1,
func.func @plain_tiles_hold_whole_blocks(%x: tensor<?x64xf32>) -> tensor<?x4xf32> {
  %y = qgemm.fusion -> tensor<?x4xf32> {
    %max = qgemm.block_reduce maximum %x [256, 16] : tensor<?x64xf32> -> tensor<?x4xf32>
    qgemm.yield %max : tensor<?x4xf32>
  }
  return %y : tensor<?x4xf32>
}

// -----

// The order of an invariant sum does not follow the number of rows.
// CHECK-LABEL: @invariant_sums
// CHECK: qgemm.fusion {{.*}}#qgemm.schedule<[[SCHEDULE:[^>]*]]>
// CHECK: qgemm.fusion {{.*}}#qgemm.schedule<[[SCHEDULE]]>
func.func @invariant_sums(%few: tensor<1x1024xf32>, %many: tensor<256x1024xf32>) -> (tensor<1x1xf32>, tensor<256x1xf32>)
    attributes {qgemm.batch_invariant} {
  %a = qgemm.fusion -> tensor<1x1xf32> {
    %sum = qgemm.block_reduce add %few [1, all] : tensor<1x1024xf32> -> tensor<1x1xf32>
    qgemm.yield %sum : tensor<1x1xf32>
  }
  %b = qgemm.fusion -> tensor<256x1xf32> {
    %sum = qgemm.block_reduce add %many [1, all] : tensor<256x1024xf32> -> tensor<256x1xf32>
    qgemm.yield %sum : tensor<256x1xf32>
  }
  return %a, %b : tensor<1x1xf32>, tensor<256x1xf32>
}
