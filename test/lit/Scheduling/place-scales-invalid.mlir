// RUN: qgemm-opt %s --qgemm-place-scales --split-input-file --verify-diagnostics

func.func @f(%a: tensor<8x64xf32>, %w: tensor<16x64xf32>) -> tensor<8x16xf32> {
  // expected-error @+1 {{cannot use its schedule: wgmma does not multiply f32 by f32}}
  %y = qgemm.matmul %a, %w {qgemm.schedule = #qgemm.schedule<atom = wgmma>}
      : tensor<8x64xf32>, tensor<16x64xf32> -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}
