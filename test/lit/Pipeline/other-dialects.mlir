// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_80 | FileCheck %s

// An assertion does not keep a function from being compiled.
// CHECK: qgemm.plan @asserts
func.func @asserts(%x: tensor<8xf32>) -> tensor<8xf32> {
  %true = arith.constant true
  cf.assert %true, "holds"
  %y = arith.negf %x : tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK: bufferization.alloc_tensor
// CHECK: nvgpu.device_async_create_group
func.func @theirs() -> tensor<8xf32> attributes {qgemm.skip} {
  %y = bufferization.alloc_tensor() : tensor<8xf32>
  %token = nvgpu.device_async_create_group
  return %y : tensor<8xf32>
}

// CHECK: #sparse{{.*}} attributes {dlti.dl_spec
func.func private @sparse(tensor<8xf32, #sparse_tensor.encoding<{map = (i) -> (i : compressed)}>>)
    attributes {dlti.dl_spec = #dlti.dl_spec<"width" = 32>}

// CHECK: transform.structured.tile_using_for
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %found = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    %tiled, %loop = transform.structured.tile_using_for %found tile_sizes [4]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}
