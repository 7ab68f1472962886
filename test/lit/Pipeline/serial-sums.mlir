// A thread that adds a run of unknown length has many of its loads under way at once.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=claim=all -o %t && FileCheck %s --check-prefix=PLAN < %t
// RUN: qgemm-translate --emit-ptx %t | FileCheck %s

// Neighbouring lanes load neighbouring terms.
// PLAN: qgemm.plan.launch {{.*}} run = 1,
// CHECK-COUNT-16: ld.global
func.func @sums(%x: tensor<?x?x128xf32>) -> tensor<?x1x128xf32> {
  %y = qgemm.block_reduce add %x [1, all, 1] : tensor<?x?x128xf32> -> tensor<?x1x128xf32>
  return %y : tensor<?x1x128xf32>
}
