// RUN: qgemm-opt %s --qgemm-distribute | FileCheck %s

#at = affine_map<(i, j) -> (i * 32 + j)>
#limits = affine_map<() -> (8, 32)>
#layout = #qgemm.layout<[lane(8, 4)], [lane(4, 1), reg(8)]>
!words = tensor<8x32xi32, #layout>
!codes = tensor<8x32xi4, #layout>
!packed = tensor<8x4xi32, #qgemm.layout<[lane(8, 4)], [lane(4, 1)]>>
!buffer = !qgemm.buffer<i32, 16>

gpu.module @kernels {
  // CHECK-LABEL: @any_index
  // CHECK: qgemm.scratch 128
  // CHECK: arith.minui %{{.*}}, %c19_i32
  // CHECK: nvvm.barrier
  // CHECK-COUNT-8: llvm.load %{{.*}} : !llvm.ptr<3> -> i32
  gpu.func @any_index(%table: !buffer, %b: !buffer, %i: i32) kernel attributes {qgemm.warps = 1} {
    %x = qgemm.load %b[%i, %i] () at #at within #limits step [1, 1] : !buffer -> !words
    %y = qgemm.lookup %table[%x] count 20 : !buffer, !words -> !words
    qgemm.store %y, %b[%i, %i] () at #at within #limits step [1, 1] : !words, !buffer
    gpu.return
  }

  // Two masks serve the eight codes of a word.
  // CHECK-LABEL: @codes
  // CHECK: nvvm.barrier
  // CHECK-COUNT-2: arith.andi
  // CHECK-NOT: arith.andi
  // CHECK-COUNT-8: nvvm.prmt
  gpu.func @codes(%table: !buffer, %b: !buffer, %i: i32) kernel attributes {qgemm.warps = 1} {
    %x = qgemm.load %b[%i, %i] () at #at within #limits step [1, 8] : !buffer -> !packed
    %codes = qgemm.unpack %x : !packed -> !codes
    %indices = arith.extui %codes : !codes to !words
    %y = qgemm.lookup %table[%indices] count 16 : !buffer, !words -> !words
    qgemm.store %y, %b[%i, %i] () at #at within #limits step [1, 1] : !words, !buffer
    gpu.return
  }
}
