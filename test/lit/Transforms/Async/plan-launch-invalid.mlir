// RUN: qgemm-opt %s --qgemm-plan-launch --split-input-file --verify-diagnostics

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(2), lane(4, 1), reg(2)]>
!tile = tensor<64x16xf32, #layout>
!floats = !qgemm.buffer<f32, 16>

gpu.module @kernels {
  // expected-error @+1 {{expected one qgemm.plan.launch, with parameters of its types}}
  gpu.func @f(%b: !floats) kernel attributes {qgemm.warps = 4} {
    qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      %x = qgemm.load %b[%i, %j] () at #rows within #limits step [1, 1] : !floats -> !tile
    }
    gpu.return
  }
}

// -----

!floats = !qgemm.buffer<f32, 16>

qgemm.plan @f {
  %b = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !floats
  %m = qgemm.plan.size %b[0] : !floats
  qgemm.plan.launch @kernels::@f(%b, %m) : !floats, i32
}
gpu.module @kernels {
  // expected-error @+1 {{expected a qgemm.for_tiles}}
  gpu.func @f(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 4} {
    %zero = arith.constant 0 : i32
    gpu.return
  }
}

// -----

#limits = affine_map<()[m] -> (m, 64)>
!floats = !qgemm.buffer<f32, 16>

qgemm.plan @f {
  %b = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !floats
  %m = qgemm.plan.size %b[0] : !floats
  qgemm.plan.launch @kernels::@f(%b, %m) : !floats, i32
}
gpu.module @kernels {
  gpu.func @f(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 4} {
    %n = nvvm.read.ptx.sreg.tid.x : i32
    // expected-error @+1 {{expected extents that depend only on the plan's sizes}}
    qgemm.for_tiles(%n) within #limits shape [64, 16] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
    }
    gpu.return
  }
}

// -----

#limits = affine_map<()[m] -> (m, 64)>
!halves = !qgemm.buffer<f16, 16>
!lhs = !qgemm.shared<64x32xf16>
!rhs = !qgemm.shared<16x32xf16>
!ring = !qgemm.ring<!lhs, !rhs>

qgemm.plan @f {
  %b = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !halves
  %m = qgemm.plan.size %b[0] : !halves
  qgemm.plan.launch @kernels::@f(%b, %m) : !halves, i32
}
gpu.module @kernels {
  gpu.func @f(%h: !halves, %m: i32) kernel attributes {qgemm.warps = 4} {
    %ring = qgemm.ring.create depth 3 : !ring
    qgemm.roles warps [4, 1] {
      qgemm.for_tiles(%m) within #limits shape [64, 16] by #qgemm.persistent<> {
      ^bb0(%i: i32, %j: i32):
        qgemm.ring.wait %ring : !ring
      }
    }, {
      qgemm.for_tiles(%m) within #limits shape [64, 16] by #qgemm.persistent<> {
      ^bb0(%i: i32, %j: i32):
        // expected-error @+1 {{expected rows that a tensor map can describe}}
        qgemm.copy %h[%i, %j] (%m) at affine_map<(i, j)[m] -> (i * 63 + j)> within #limits to %ring[0] : !halves, !ring
      }
    }
    gpu.return
  }
}
