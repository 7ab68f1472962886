// RUN: qgemm-opt %s | qgemm-opt --mlir-print-local-scope | FileCheck %s
// RUN: qgemm-opt %s --mlir-print-op-generic | qgemm-opt --mlir-print-local-scope | FileCheck %s
// RUN: qgemm-opt %s --emit-bytecode | qgemm-opt --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @distributions
// CHECK-SAME: a = #qgemm.grid<>
// CHECK-SAME: b = #qgemm.grid<band = 4, split = 3>
// CHECK-SAME: c = #qgemm.persistent<multicast = 2, band = 8>
// CHECK-SAME: d = #qgemm.stream_k<multicast = 2, band = 2, sharers = 4>
// CHECK-SAME: e = #qgemm.batched<inner = #qgemm.grid<split = 2>, shape = affine_map<() -> (3, 5)>>
// CHECK-SAME: f = #qgemm.grouped<inner = #qgemm.persistent<>, grouping = <counts, align = 8>, groups = 4, entries = 4, padding = 8>
func.func private @distributions() attributes {
  a = #qgemm.grid<>,
  b = #qgemm.grid<band = 4, split = 3>,
  c = #qgemm.persistent<multicast = 2, band = 8>,
  d = #qgemm.stream_k<multicast = 2, band = 2, sharers = 4>,
  e = #qgemm.batched<inner = #qgemm.grid<split = 2>, shape = affine_map<() -> (3, 5)>>,
  f = #qgemm.grouped<inner = #qgemm.persistent<>, grouping = <counts, align = 8>, groups = 4, entries = 4, padding = 8>}
