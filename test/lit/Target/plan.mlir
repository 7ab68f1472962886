// RUN: split-file %s %t
// RUN: qgemm-translate --emit-plan %t/plan.mlir | tr -d ' \n' | FileCheck %s
// RUN: not qgemm-translate --emit-plan %t/no-grid.mlir 2>&1 | FileCheck %s --check-prefix=NO-GRID

// CHECK: "chip":"sm_90a","format":"qgemm.plan"
// CHECK-SAME: {"alignment":16,"role":"argument","shape":{{\[}}["size",0],64],"type":"f16"}
// CHECK-SAME: {"alignment":1,"role":"result","shape":[],"type":"i1"}
// CHECK-SAME: {"alignment":16,"role":"workspace","shape":{{\[}}["ceildiv",["size",0],16]],"type":"f32"}

// CHECK-SAME: {"block":[128,1,1],"cluster":[1,1,1],"dependent":false,"domain":[],"grid":[3,1,1],
// CHECK-SAME: "parameters":[{"buffer":2,"kind":"pointer"},{"kind":"i32","value":["size",0]}],
// CHECK-SAME: "shared_bytes":0,"symbol":"plain","when":{"least":1,"most":8,"value":["size",0]}}

// A persistent grid has whole clusters, and at most one block per SM.
// CHECK-SAME: {"block":[384,1,1],"cluster":[2,1,1],"dependent":true,"domain":{{\[}}["size",0],64],
// CHECK-SAME: "grid":{{\[}}["min",["mul",["size",0],2],["mul",["max",["floordiv",["sm_count"],2],1],2]],1,1],
// CHECK-SAME: {"box":[32,8],"buffer":0,"element_bytes":2,"extents":[56,["size",0]],
// CHECK-SAME: "kind":"tensor_map","offset":16,"strides":[128],"swizzle":64}
// CHECK-SAME: "shared_bytes":512,"symbol":"persistent","when":{"least":9,"value":["size",0]}}

// CHECK-SAME: "name":"f","sizes":[{"buffer":0,"dim":0}]
// CHECK-SAME: "version":1

//--- plan.mlir
qgemm.plan @f {
  %x = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !qgemm.buffer<f16, 16>
  %y = qgemm.plan.buffer result affine_map<()[m] -> ()> of(i1) : !qgemm.buffer<i8, 1>
  %w = qgemm.plan.buffer workspace affine_map<()[m] -> (m ceildiv 16)> : !qgemm.buffer<f32, 16>
  %m = qgemm.plan.size %x[0] : !qgemm.buffer<f16, 16>
  %map = qgemm.plan.tensor_map %x offset 16 extents affine_map<()[m] -> (56, m)>
      strides [128] box [32, 8] swizzle 64 : !qgemm.buffer<f16, 16>
  qgemm.plan.launch @kernels::@plain(%w, %m) {tiles = affine_map<()[m] -> (3)>, threads = 128,
      when = array<i64: 0, 1, 8>}
      : !qgemm.buffer<f32, 16>, i32
  qgemm.plan.launch @kernels::@persistent(%map) {tiles = affine_map<()[m] -> (m * 2)>,
      domain = affine_map<()[m] -> (m, 64)>, when = array<i64: 0, 9>,
      threads = 384, cluster = 2, shared_bytes = 512, persistent, dependent} : !qgemm.tensor_map
}
gpu.module @kernels [#nvvm.target<chip = "sm_90a">] {
  llvm.func @plain(%w: !llvm.ptr<1>, %m: i32) attributes {nvvm.kernel} {
    llvm.return
  }
  llvm.func @persistent(%map: !llvm.ptr) attributes {nvvm.kernel} {
    llvm.return
  }
}

//--- no-grid.mlir
// NO-GRID: error: 'qgemm.plan.launch' op has no grid yet
qgemm.plan @f {
  %x = qgemm.plan.buffer argument affine_map<() -> (4)> : !qgemm.buffer<f32, 16>
  qgemm.plan.launch @kernels::@f(%x) : !qgemm.buffer<f32, 16>
}
gpu.module @kernels [#nvvm.target<chip = "sm_90a">] {
  llvm.func @f(%x: !llvm.ptr<1>) attributes {nvvm.kernel} {
    llvm.return
  }
}
