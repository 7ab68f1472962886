// RUN: qgemm-opt %s --qgemm-distribute --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i * 64 + j)>
#limits = affine_map<() -> (200, 64)>
#layout = #qgemm.layout<[lane(8, 4)], [lane(4, 1), reg(4)]>
!tile = tensor<8x16xf32, #layout>
!large = tensor<64x64xf32, #qgemm.layout<[warp(4, 1), reg(2), lane(8, 4)], [reg(4), lane(4, 1), reg(4)]>>
!counts = tensor<8x16xi32, #layout>
!floats = !qgemm.buffer<f32, 16>
!words = !qgemm.buffer<i32, 16>
!counters = !qgemm.buffer<i64, 16>

gpu.module @kernels {
  // The second team gives its 16 bytes a thread to the first.
  // CHECK-LABEL: gpu.func @warps(
  // CHECK: %[[OWN:.*]] = vector.extract_strided_slice
  // CHECK: %[[AREA:.*]] = qgemm.scratch 1024 align 16 :
  // CHECK: %[[GIVES:.*]] = arith.cmpi ne
  // CHECK-NEXT: scf.if %[[GIVES]]
  // CHECK: llvm.store %[[OWN]]
  // CHECK: nvvm.barrier
  // CHECK-NEXT: scf.if %[[GIVES]] {
  // CHECK-NEXT: } else {
  // CHECK: %[[SUM:.*]] = scf.for %{{.*}} = %c1_i32{{.*}} to %c2_i32{{.*}} iter_args(%[[BEFORE:.*]] = %[[OWN]])
  // CHECK: %[[THEIRS:.*]] = llvm.load {{.*}} !llvm.ptr<3> -> vector<4xf32>
  // CHECK-NEXT: arith.addf %[[BEFORE]], %[[THEIRS]]
  // CHECK: qgemm.scratch.free %[[AREA]]
  // CHECK-NEXT: %[[PARTS:.*]]:4 = vector.to_elements %[[SUM]]
  // CHECK-NEXT: %[[TOTAL:.*]] = vector.from_elements %[[PARTS]]#0
  // CHECK-NEXT: arith.negf %[[TOTAL]]
  // CHECK: llvm.store {{.*}} !llvm.ptr<1>
  gpu.func @warps(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 2, qgemm.teams = 2} {
    %x = arith.constant dense<1.0> : !tile
    qgemm.combine <warps> add(%x : !tile) {
    ^bb0(%total: !tile):
      %y = arith.negf %total : !tile
      qgemm.store %y, %b[%m, %m] () at #rows within #limits step [1, 1] : !tile, !floats
    }
    gpu.return
  }

  // CHECK-LABEL: gpu.func @maximum(
  // CHECK: llvm.load
  // CHECK-NEXT: arith.maximumf
  gpu.func @maximum(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 2, qgemm.teams = 2} {
    %x = arith.constant dense<1.0> : !tile
    qgemm.combine <warps> maximum(%x : !tile) {
    ^bb0(%total: !tile):
      %y = arith.negf %total : !tile
      qgemm.store %y, %b[%m, %m] () at #rows within #limits step [1, 1] : !tile, !floats
    }
    gpu.return
  }

  // CHECK-LABEL: gpu.func @integers(
  // CHECK: llvm.load {{.*}} -> vector<4xi32>
  // CHECK-NEXT: arith.addi
  gpu.func @integers(%b: !words, %m: i32) kernel attributes {qgemm.warps = 2, qgemm.teams = 2} {
    %x = arith.constant dense<1> : !counts
    qgemm.combine <warps> add(%x : !counts) {
    ^bb0(%total: !counts):
      %y = math.absi %total : !counts
      qgemm.store %y, %b[%m, %m] () at #rows within #limits step [1, 1] : !counts, !words
    }
    gpu.return
  }

  // The next tile must not overwrite what the owner has yet to read.
  // CHECK-LABEL: gpu.func @persistent(
  // CHECK: nvvm.barrier
  // CHECK: arith.negf
  // CHECK: llvm.store {{.*}} !llvm.ptr<1>
  // CHECK: nvvm.barrier
  gpu.func @persistent(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 2, qgemm.teams = 2} {
    %x = arith.constant dense<1.0> : !tile
    qgemm.for_tiles() within #limits shape [8, 16] by #qgemm.persistent<> {
    ^bb0(%i: i32, %j: i32):
      qgemm.combine <warps> add(%x : !tile) {
      ^bb0(%total: !tile):
        %y = arith.negf %total : !tile
        qgemm.store %y, %b[%m, %m] () at #rows within #limits step [1, 1] : !tile, !floats
      }
    }
    gpu.return
  }

  // CHECK-LABEL: gpu.func @cluster(
  // CHECK: ^bb0(%{{.*}}, %{{.*}}, %{{.*}}, %{{.*}}, %[[PLACE:.*]]: i32, %{{.*}}):
  // CHECK: %[[NUMBER:.*]] = arith.ori %{{.*}}, %[[PLACE]]
  // CHECK: %[[GIVES:.*]] = arith.cmpi ne, %[[NUMBER]]
  // CHECK: llvm.store
  // CHECK: nvvm.cluster.arrive
  // CHECK-NEXT: nvvm.cluster.wait
  // A block that gives stays until its memory has been read.
  // CHECK-NEXT: scf.if %[[GIVES]] {
  // CHECK-NEXT: nvvm.cluster.arrive
  // CHECK-NEXT: nvvm.cluster.wait
  // CHECK-NEXT: } else {
  // CHECK: scf.for %{{.*}} = %c1_i32{{.*}} to %c8_i32
  // CHECK: nvvm.mapa
  // CHECK: llvm.load {{.*}} !llvm.ptr<7>
  // CHECK: nvvm.cluster.arrive
  // CHECK: arith.negf
  gpu.func @cluster(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 2, qgemm.teams = 2} {
    %x = arith.constant dense<1.0> : !tile
    qgemm.for_tiles() within #limits shape [8, 16] steps 8 by #qgemm.grid<split = 4> {
    ^bb0(%i: i32, %j: i32, %begin: i32, %end: i32, %place: i32, %sharers: i32):
      qgemm.combine <cluster> add(%x : !tile) {
      ^bb0(%total: !tile):
        %y = arith.negf %total : !tile
        qgemm.store %y, %b[%m, %m] () at #rows within #limits step [1, 1] : !tile, !floats
      }
    }
    gpu.return
  }

  // Of a large tile, each block owns some warps' pieces.
  // CHECK-LABEL: gpu.func @spread(
  // CHECK: ^bb0(%{{.*}}, %{{.*}}, %{{.*}}, %{{.*}}, %[[PLACE:.*]]: i32, %{{.*}}):
  // CHECK: %[[OWNER:.*]] = arith.remui %{{.*}}, %c4_i32
  // CHECK: %[[GIVES:.*]] = arith.cmpi ne, %{{.*}}, %[[OWNER]]
  // CHECK-NOT: scf.if
  // CHECK: llvm.store
  // CHECK: nvvm.cluster.wait
  // CHECK-NEXT: scf.if %[[GIVES]] {
  // CHECK: scf.for %{{.*}} = %c0_i32{{.*}} to %c4_i32
  gpu.func @spread(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 4} {
    %x = arith.constant dense<1.0> : !large
    qgemm.for_tiles() within #limits shape [64, 64] steps 8 by #qgemm.grid<split = 4> {
    ^bb0(%i: i32, %j: i32, %begin: i32, %end: i32, %place: i32, %sharers: i32):
      qgemm.combine <cluster> add(%x : !large) {
      ^bb0(%total: !large):
        qgemm.store %total, %b[%m, %m] () at #rows within #limits step [1, 1] : !large, !floats
      }
    }
    gpu.return
  }

  // Warps that meet in the body must be in one block.
  // CHECK-LABEL: gpu.func @together(
  // CHECK: scf.for %{{.*}} = %c1_i32{{.*}} to %c4_i32
  gpu.func @together(%b: !floats, %m: i32) kernel attributes {qgemm.warps = 4} {
    %x = arith.constant dense<1.0> : !large
    qgemm.for_tiles() within #limits shape [64, 64] steps 8 by #qgemm.grid<split = 4> {
    ^bb0(%i: i32, %j: i32, %begin: i32, %end: i32, %place: i32, %sharers: i32):
      qgemm.combine <cluster> add(%x : !large) {
      ^bb0(%total: !large):
        qgemm.barrier
        qgemm.store %total, %b[%m, %m] () at #rows within #limits step [1, 1] : !large, !floats
      }
    }
    gpu.return
  }

  // CHECK-LABEL: gpu.func @grid(
  // CHECK: ^bb0(%{{.*}}, %{{.*}}, %{{.*}}, %{{.*}}, %{{.*}}: i32, %[[SHARERS:.*]]: i32):
  // CHECK: %[[OWN:.*]] = vector.extract_strided_slice
  // The first place looks whether all others have come, and then keeps its values.
  // CHECK: llvm.load {{.*}} atomic syncscope("device") acquire
  // CHECK: %[[STATE:.*]]:3 = scf.if
  // CHECK: llvm.store %[[OWN]], {{.*}} !llvm.ptr<1>
  // CHECK: nvvm.barrier
  // CHECK: llvm.cmpxchg {{.*}} syncscope("device") acq_rel acquire
  // CHECK: nvvm.barrier
  // CHECK: %[[NOTHING:.*]] = arith.constant dense<-0.0
  // CHECK-NEXT: scf.yield %{{.*}}, %c0_i32{{.*}}, %[[NOTHING]]
  // CHECK-NEXT: } else {
  // CHECK-NEXT: scf.yield %true, %c1_i32{{.*}}, %[[OWN]]
  // The owner clears the counter, and adds in the order of the places.
  // CHECK: scf.if %[[STATE]]#0
  // CHECK: llvm.store %c0_i64
  // CHECK: scf.for %{{.*}} = %[[STATE]]#1 to %[[SHARERS]] {{.*}} = %[[STATE]]#2)
  // CHECK: llvm.load {{.*}} !llvm.ptr<1> -> vector<4xf32>
  // CHECK-NEXT: arith.addf
  // CHECK: arith.negf
  gpu.func @grid(%b: !floats, %m: i32, %p: !words, %n: !counters) kernel attributes {qgemm.warps = 1} {
    %x = arith.constant dense<1.0> : !tile
    qgemm.for_tiles() within #limits shape [8, 16] steps 8 by #qgemm.stream_k<sharers = 4> {
    ^bb0(%i: i32, %j: i32, %begin: i32, %end: i32, %place: i32, %sharers: i32):
      qgemm.combine <grid> add(%x : !tile) partials(%p : !words) counters(%n : !counters) {
      ^bb0(%total: !tile):
        %y = arith.negf %total : !tile
        qgemm.store %y, %b[%m, %m] () at #rows within #limits step [1, 1] : !tile, !floats
      }
    }
    gpu.return
  }
}
