// RUN: qgemm-opt %s --qgemm-distribute | FileCheck %s

#at = affine_map<(i, j) -> (i * 32 + j)>
#limits = affine_map<() -> (8, 32)>
#layout = #qgemm.layout<[lane(8, 4)], [lane(4, 1), reg(8)]>
!words = tensor<8x32xi32, #layout>
!codes = tensor<8x32xi4, #layout>
!buffer = !qgemm.buffer<i32, 16>

gpu.module @kernels {
  // CHECK-LABEL: @any_index
  // CHECK-NOT: arith.andi %{{.*}}, %c15_i32
  // CHECK: arith.minui %{{.*}}, %c19_i32
  // CHECK-COUNT-8: nvvm.shfl.sync idx
  gpu.func @any_index(%table: !buffer, %b: !buffer, %i: i32) kernel attributes {qgemm.warps = 1} {
    %x = qgemm.load %b[%i, %i] () at #at within #limits step [1, 1] : !buffer -> !words
    %y = qgemm.lookup %table[%x] count 20 : !buffer, !words -> !words
    qgemm.store %y, %b[%i, %i] () at #at within #limits step [1, 1] : !words, !buffer
    gpu.return
  }

  // The upper half of the warp repeats the table, so the codes are not masked.
  // CHECK-LABEL: @codes
  // CHECK: %[[WORDS:.*]] = arith.bitcast
  // CHECK: %[[ALL:.*]] = arith.bitcast %[[WORDS]]
  // CHECK: %[[CODES:.*]]:8 = vector.to_elements %[[ALL]]
  // CHECK: arith.andi %{{.*}}, %c15_i32
  // CHECK: nvvm.shfl.sync idx %{{.*}}, %{{.*}}, %[[CODES]]#0
  gpu.func @codes(%table: !buffer, %b: !buffer, %i: i32) kernel attributes {qgemm.warps = 1} {
    %x = qgemm.load %b[%i, %i] () at #at within #limits step [1, 1] : !buffer -> !words
    %codes = arith.trunci %x : !words to !codes
    %indices = arith.extui %codes : !codes to !words
    %y = qgemm.lookup %table[%indices] count 16 : !buffer, !words -> !words
    qgemm.store %y, %b[%i, %i] () at #at within #limits step [1, 1] : !words, !buffer
    gpu.return
  }
}
