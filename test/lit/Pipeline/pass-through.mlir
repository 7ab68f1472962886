// RUN: qgemm-opt %s --allow-unregistered-dialect --qgemm-lower-to-nvvm --verify-diagnostics -o %t.lowered
// RUN: FileCheck %s --check-prefixes=CHECK,SUPPORTED < %t.lowered
// RUN: qgemm-translate --emit-ptx %t.lowered | FileCheck %s --check-prefix=PTX
// RUN: qgemm-translate --emit-plan %t.lowered | FileCheck %s --check-prefix=PLAN
// RUN: qgemm-opt %s --allow-unregistered-dialect --qgemm-lower-to-nvvm=claim=dialect 2>%t.log \
// RUN:   | FileCheck %s --check-prefixes=CHECK,DIALECT
// RUN: not grep ': warning: ' %t.log
// RUN: not qgemm-opt %s --allow-unregistered-dialect --qgemm-lower-to-nvvm=claim=all

// What is not ours prints as it did before, dead code and all.
// RUN: qgemm-opt %s --allow-unregistered-dialect | sed -n '/"other.begin"/,/"other.end"/p' > %t.before
// RUN: sed -n '/"other.begin"/,/"other.end"/p' %t.lowered | diff %t.before -
// RUN: grep -c func.func %t.before | FileCheck %s --check-prefix=COUNT
// COUNT: 6

// CHECK: func.func private @narrow(tensor<8xf32>) -> tensor<8xf16> attributes {qgemm.plan = "narrow_plan"}
// CHECK: qgemm.plan @narrow_plan
// PTX: .entry qgemm_narrow_plan
// PLAN: "name": "narrow_plan"
func.func @narrow(%x: tensor<8xf32>) -> tensor<8xf16> {
  %y = qgemm.convert %x : tensor<8xf32> -> tensor<8xf16>
  return %y : tensor<8xf16>
}

// SUPPORTED: qgemm.plan @negate
// DIALECT: func.func @negate(%{{.*}}: tensor<8xf32>) -> tensor<8xf32> {
func.func @negate(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = arith.negf %x : tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK: qgemm.plan @decode
func.func @decode(%q: tensor<8xi8>) -> tensor<8xf32> {
  %s = arith.constant dense<0.5> : tensor<8xf32>
  %r = arith.sitofp %q : tensor<8xi8> to tensor<8xf32>
  %y = arith.mulf %r, %s : tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK: "other.begin"
"other.begin"() : () -> ()

memref.global "private" constant @table : memref<2xi32> = dense<[1, 2]>

func.func private @declared(tensor<8x!quant.uniform<i8:f32, 2.0>>)

func.func @scalars(%a: i32) -> i32 {
  %unused = arith.muli %a, %a : i32
  %c0 = arith.constant 0 : i32
  %b = arith.addi %a, %c0 : i32
  return %b : i32
}

func.func @foreign(%a: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %b = linalg.matmul ins(%a, %a : tensor<4x4xf32>, tensor<4x4xf32>) outs(%a : tensor<4x4xf32>) -> tensor<4x4xf32>
  // expected-warning @+1 {{@foreign is left as it is: qgemm does not compile other.sort}}
  %c = "other.sort"(%b) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %c : tensor<4x4xf32>
}

func.func @skipped(%q: tensor<8x!quant.uniform<i8:f32, 2.0>>) -> tensor<8xf32> attributes {qgemm.skip} {
  %y = quant.dcast %q : tensor<8x!quant.uniform<i8:f32, 2.0>> to tensor<8xf32>
  return %y : tensor<8xf32>
}

// expected-warning @+1 {{@host is left as it is}}
func.func @host(%x: tensor<8xf32>, %out: memref<f16>) {
  %y = call @narrow(%x) : (tensor<8xf32>) -> tensor<8xf16>
  "other.store"(%y, %out) : (tensor<8xf16>, memref<f16>) -> ()
  return
}

module @nested {
  func.func private @inner(%x: tensor<8xf32>) -> tensor<8xf32> {
    return %x : tensor<8xf32>
  }
}

"other.end"() : () -> ()
