// RUN: qgemm-opt %s --qgemm-lower-kernels --split-input-file --verify-diagnostics

!floats = !qgemm.buffer<f32, 16>

qgemm.plan @f {
  %b = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !floats
  %m = qgemm.plan.size %b[0] : !floats
  // expected-error @+1 {{has no grid yet; run --qgemm-plan-launch}}
  qgemm.plan.launch @kernels::@f(%b, %m) : !floats, i32
}
gpu.module @kernels {
  gpu.func @f(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    gpu.return
  }
}

// -----

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>

qgemm.plan @f {
  %b = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !floats
  %m = qgemm.plan.size %b[0] : !floats
  qgemm.plan.launch @kernels::@f(%b, %m)
      {threads = 256, tiles = affine_map<()[m] -> (m)>} : !floats, i32
}
gpu.module @kernels {
  gpu.func @f(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 4} {
    // expected-error @+1 {{expected to be lowered by an earlier pass}}
    %x = qgemm.load %b[%m, %m] () at #rows within #limits step [1, 1] : !floats -> !tile
    gpu.return
  }
}
