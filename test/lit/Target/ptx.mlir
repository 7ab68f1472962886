// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_90a | qgemm-translate --emit-ptx | FileCheck %s

gpu.module @kernels {
  // CHECK-LABEL: .func {{.*}} written_roundings_stay(
  // CHECK: mul.rn.f32
  // CHECK: add.rn.f32
  // CHECK: div.rn.f32
  // CHECK-NEXT: rcp.rn.f32
  // CHECK-NEXT: sqrt.rn.f32
  func.func @written_roundings_stay(%a: f32, %b: f32) -> f32 {
    %one = arith.constant 1.0 : f32
    %0 = arith.mulf %a, %a : f32
    %1 = arith.addf %0, %a : f32
    %2 = arith.divf %1, %b : f32
    %3 = arith.divf %one, %2 : f32
    %4 = math.sqrt %3 : f32
    return %4 : f32
  }

  // CHECK-LABEL: .func {{.*}} short_integers_stay_single(
  // CHECK-NOT: 16x2
  // CHECK-COUNT-2: add.s16{{ }}
  // CHECK-NOT: 16x2
  // CHECK: ret;
  func.func @short_integers_stay_single(%a: vector<2xi16>, %b: vector<2xi16>) -> vector<2xi16> {
    %0 = arith.addi %a, %b : vector<2xi16>
    %1 = arith.maxsi %0, %a : vector<2xi16>
    return %1 : vector<2xi16>
  }

  // CHECK-LABEL: .func {{.*}} flags_allow_more(
  // CHECK: fma.rn.f32
  // CHECK-NEXT: tanh.approx.f32
  // CHECK-NEXT: rsqrt.approx.ftz.f32
  func.func @flags_allow_more(%a: f32) -> f32 {
    %0 = arith.mulf %a, %a fastmath<contract> : f32
    %1 = arith.addf %0, %a fastmath<contract> : f32
    %2 = math.tanh %1 fastmath<afn> : f32
    %3 = math.rsqrt %2 fastmath<afn> : f32
    return %3 : f32
  }

  // CHECK-LABEL: .entry tensor_map(
  // CHECK-NEXT: .param .align 64 .b8 tensor_map_param_0[128]
  // CHECK-NOT: .local
  // CHECK: prefetch.tensormap
  gpu.func @tensor_map(
      %map: !llvm.ptr {llvm.align = 64 : i64, llvm.byval = !llvm.array<128 x i8>, llvm.readonly}) kernel {
    llvm.inline_asm has_side_effects "prefetch.tensormap [$0];", "l" %map : (!llvm.ptr) -> ()
    gpu.return
  }
}
