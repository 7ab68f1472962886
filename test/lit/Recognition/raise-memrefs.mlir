// RUN: qgemm-opt %s --qgemm-raise-memrefs --split-input-file --verify-diagnostics | FileCheck %s

// A view that was taken before a write shows that write.
// CHECK-LABEL: @f(%arg0: tensor<2x4xf32>, %arg1: tensor<8xf32>) -> (f32, tensor<8xf32>)
// CHECK: %[[EXP:.*]] = linalg.exp ins(%arg0
// CHECK: %[[FLAT:.*]] = tensor.collapse_shape %[[EXP]]
// CHECK: %[[COPY:.*]] = linalg.copy ins(%[[FLAT]] {{.*}} outs(%arg1
// CHECK: %[[FIRST:.*]] = tensor.extract %[[COPY]]
// CHECK: return %[[FIRST]], %[[COPY]]
func.func @f(%x: memref<2x4xf32>, %y: memref<8xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %t = memref.alloca() : memref<2x4xf32>
  %flat = memref.collapse_shape %t [[0, 1]] : memref<2x4xf32> into memref<8xf32>
  linalg.exp ins(%x : memref<2x4xf32>) outs(%t : memref<2x4xf32>)
  memref.copy %flat, %y : memref<8xf32> to memref<8xf32>
  %first = memref.load %y[%c0] : memref<8xf32>
  return %first : f32
}

// CHECK: @skipped(%arg0: memref<f32>)
func.func @skipped(%x: memref<f32>) attributes {qgemm.skip} {
  return
}

// -----

!any = memref<2x4xf32, strided<[?, 1], offset: ?>>
!half = memref<4xf32, strided<[1], offset: 4>>

// CHECK-LABEL: @a_write_through_views
// CHECK: %[[COPY:.*]] = linalg.copy
// CHECK: %[[FLAT:.*]] = tensor.insert_slice %[[COPY]] into %{{.*}}[4] [4] [1]
// CHECK: %[[WHOLE:.*]] = tensor.expand_shape %[[FLAT]]
// CHECK: return %[[WHOLE]]
func.func @a_write_through_views(%x: memref<2x4xf32>, %y: memref<4xf32>, %unused: !any) {
  %flat = memref.collapse_shape %x [[0, 1]] : memref<2x4xf32> into memref<8xf32>
  %half = memref.subview %flat[4] [4] [1] : memref<8xf32> to !half
  memref.copy %y, %half : memref<4xf32> to !half
  return
}

// CHECK-LABEL: @allocations
// CHECK: %[[EMPTY:.*]] = tensor.empty()
// CHECK: return %[[EMPTY]], %arg0
func.func @allocations(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %empty = bufferization.alloc_tensor() : tensor<4xf32>
  %copy = bufferization.alloc_tensor() copy(%x) : tensor<4xf32>
  return %empty, %copy : tensor<4xf32>, tensor<4xf32>
}

// -----

func.func @f(%x: f32, %y: memref<f32>) {
  // expected-error @+2 {{is not supported in a function on memrefs}}
  // expected-note @+1 {{qgemm.skip}}
  memref.store %x, %y[] : memref<f32>
  return
}

// -----

// expected-error @+2 {{memrefs that may be dense, but got 'memref<8xf32, strided<[2]>>'}}
// expected-note @+1 {{qgemm.skip}}
func.func @f(%x: memref<8xf32, strided<[2]>>) {
  return
}

// -----

// expected-error @+2 {{expected to return something or to write to a memref argument}}
// expected-note @+1 {{qgemm.skip}}
func.func @f(%x: tensor<8xf32>) {
  return
}
