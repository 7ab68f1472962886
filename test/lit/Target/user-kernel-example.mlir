// The hand-written example gives PTX with no external symbol, for every chip.
// DEFINE: %{chip} = sm_70
// DEFINE: %{check} = qgemm-opt %examples/user_kernel.mlir --qgemm-lower-to-nvvm=chip=%{chip} \
// DEFINE:   | qgemm-translate --emit-ptx \
// DEFINE:   | FileCheck %s -DCHIP=%{chip} --implicit-check-not=.extern --implicit-check-not=call

// RUN: %{check}
// REDEFINE: %{chip} = sm_75
// RUN: %{check}
// REDEFINE: %{chip} = sm_80
// RUN: %{check}
// REDEFINE: %{chip} = sm_86
// RUN: %{check}
// REDEFINE: %{chip} = sm_89
// RUN: %{check}
// REDEFINE: %{chip} = sm_90
// RUN: %{check}
// REDEFINE: %{chip} = sm_90a
// RUN: %{check}
// REDEFINE: %{chip} = sm_100a
// RUN: %{check}
// REDEFINE: %{chip} = sm_120a
// RUN: %{check}

// CHECK: .target [[CHIP]]{{$}}

// CHECK-LABEL: .entry to_integers(
// CHECK: ld.global.b32 [[X:%r[0-9]+]],
// CHECK-DAG: cvt.rzi.s32.f32 {{%r[0-9]+}}, [[X]];
// CHECK-DAG: cvt.rpi.s32.f32 {{%r[0-9]+}}, [[X]];
// CHECK-DAG: cvt.rni.s32.f32 {{%r[0-9]+}}, [[X]];
// CHECK-DAG: cvt.rmi.s32.f32 {{%r[0-9]+}}, [[X]];
// CHECK-DAG: selp.b32 {{%r[0-9]+}}, 7, 0,

// CHECK-LABEL: .entry activations(
// CHECK-COUNT-3: ex2.approx.ftz.f32
