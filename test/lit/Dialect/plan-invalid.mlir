// RUN: qgemm-opt %s --split-input-file --verify-diagnostics

qgemm.plan @f {
  %x = qgemm.plan.buffer argument affine_map<()[m] -> (m)> : !qgemm.buffer<f32, 16>
  %m = qgemm.plan.size %x[0] : !qgemm.buffer<f32, 16>
  // expected-error @+1 {{is not a part of a plan}}
  %c = arith.constant 0 : i64
}

// -----

qgemm.plan @f {
  %x = qgemm.plan.buffer argument affine_map<()[m] -> (m)> : !qgemm.buffer<f32, 16>
  %m = qgemm.plan.size %x[0] : !qgemm.buffer<f32, 16>
  // expected-error @+1 {{expected 'shape' to take the 1 sizes of the plan}}
  %y = qgemm.plan.buffer result affine_map<() -> (4)> : !qgemm.buffer<f32, 16>
}

// -----

qgemm.plan @f {
  %x = qgemm.plan.buffer argument affine_map<()[m] -> (m)> : !qgemm.buffer<f32, 16>
  %m = qgemm.plan.size %x[0] : !qgemm.buffer<f32, 16>
  // expected-error @+1 {{expected @kernels::@missing to name a kernel}}
  qgemm.plan.launch @kernels::@missing(%m) : i32
}

// -----

gpu.module @kernels {
  gpu.func @f(%m: i32) kernel {
    gpu.return
  }
}
qgemm.plan @f {
  %x = qgemm.plan.buffer argument affine_map<()[m] -> (m)> : !qgemm.buffer<f32, 16>
  %m = qgemm.plan.size %x[0] : !qgemm.buffer<f32, 16>
  // expected-error @+1 {{expected a count of tiles, but got none}}
  qgemm.plan.launch @kernels::@f(%m) {tiles = affine_map<()[m] -> ()>} : i32
}

// -----

func.func @f() {
  // expected-error @+1 {{expects parent op 'qgemm.plan'}}
  %x = qgemm.plan.buffer argument affine_map<() -> (4)> : !qgemm.buffer<f32, 16>
  return
}

// -----

qgemm.plan @f {
  %x = qgemm.plan.buffer argument affine_map<()[m] -> (m)> : !qgemm.buffer<f32, 16>
  %m = qgemm.plan.size %x[0] : !qgemm.buffer<f32, 16>
  // expected-error @+1 {{expected 'when' to be a size's number}}
  qgemm.plan.launch @kernels::@f(%m) {when = array<i64: 0>} : i32
}

// -----

qgemm.plan @f {
  %x = qgemm.plan.buffer argument affine_map<()[m] -> (m)> : !qgemm.buffer<f32, 16>
  %m = qgemm.plan.size %x[0] : !qgemm.buffer<f32, 16>
  // expected-error @+1 {{expected 'when' to name one of the 1 sizes of the plan, but got 1}}
  qgemm.plan.launch @kernels::@f(%m) {when = array<i64: 1, 4>} : i32
}

// -----

qgemm.plan @f {
  %x = qgemm.plan.buffer argument affine_map<()[m] -> (m)> : !qgemm.buffer<f32, 16>
  %m = qgemm.plan.size %x[0] : !qgemm.buffer<f32, 16>
  // expected-error @+1 {{expected 'when' to have a range of extents}}
  qgemm.plan.launch @kernels::@f(%m) {when = array<i64: 0, 4, 3>} : i32
}
