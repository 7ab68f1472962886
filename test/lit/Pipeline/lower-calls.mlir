// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_80 | qgemm-opt --qgemm-lower-calls \
// RUN:   | FileCheck %s --implicit-check-not=gpu.module --implicit-check-not=qgemm.plan.launch
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_80 | not qgemm-opt --qgemm-lower-calls=device-memory 2>&1 \
// RUN:   | FileCheck %s --check-prefix=DEVICE
// RUN: not qgemm-opt %s --qgemm-lower-calls 2>&1 | FileCheck %s --check-prefix=EARLY

func.func @scale(%x: tensor<?xf32>, %s: f32) -> tensor<?xf32> {
  %y = linalg.map ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) (%a: f32, %out: f32) {
    %product = arith.mulf %a, %s : f32
    linalg.yield %product : f32
  }
  return %y : tensor<?xf32>
}

// CHECK-LABEL: func.func private @on_tensors(
// CHECK: bufferization.to_buffer %arg0 read_only
// CHECK: memref.store %arg1
// CHECK: llvm.call @qgemmHostInferResults
// CHECK: %[[Y:.*]] = memref.alloc(
// CHECK: llvm.call @qgemmHostRun
// CHECK: bufferization.to_tensor %[[Y]]
// DEVICE: expected operand 0 to be a memref without a layout, but got 'tensor<?xf32>'
// EARLY: expected qgemm.plan to name a plan, but got "scale"
func.func private @on_tensors(tensor<?xf32>, f32) -> tensor<?xf32> attributes {qgemm.plan = "scale"}

// CHECK-LABEL: func.func private @into(
// CHECK: %[[DENSE:.*]] = memref.alloc(
// CHECK: memref.copy %arg0, %[[DENSE]]
// CHECK-NOT: qgemmHostInferResults
// CHECK: llvm.call @qgemmHostRun
// CHECK: memref.dealloc %[[DENSE]]
func.func private @into(memref<?xf32, strided<[2]>>, memref<f32>, memref<?xf32>) attributes {qgemm.plan = "scale"}

// CHECK: llvm.mlir.global internal constant @qgemm_artifact("QGEMMART
