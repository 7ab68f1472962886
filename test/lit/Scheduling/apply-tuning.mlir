// RUN: split-file %s %t

// The key is what users' files hold, so it must never change for this function.
// RUN: qgemm-opt %t/linear.mlir --qgemm-apply-tuning='chip=sm_90a file=%t/tuned.jsonl' \
// RUN:   | FileCheck %s --check-prefix=TUNED
// TUNED: qgemm.matmul {{.*}}#qgemm.schedule<atom = wgmma, rows = 64, columns = 32>

// RUN: qgemm-opt %t/linear.mlir --qgemm-apply-tuning='chip=sm_80 file=%t/tuned.jsonl' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=DEFAULT --implicit-check-not=warning
// DEFAULT: qgemm.matmul %{{[a-z0-9]+}}, %{{[a-z0-9]+}} :

// RUN: qgemm-opt %t/linear.mlir --qgemm-apply-tuning='chip=sm_90a file=%t/unfit.jsonl' 2> %t/log \
// RUN:   | FileCheck %s --check-prefix=DEFAULT
// RUN: FileCheck %s --check-prefix=UNFIT < %t/log
// UNFIT: unfit.jsonl:1:1: warning: ignoring the tuned schedules of 'linear'

// RUN: not qgemm-opt %t/linear.mlir --qgemm-apply-tuning='chip=sm_90a file=%t/absent.jsonl' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ABSENT
// ABSENT: error: cannot read the tuned schedules

//--- linear.mlir
func.func @linear(%x: tensor<128x256xf16>, %w: tensor<128x256xf16>) -> tensor<128x128xf32> {
  %y = qgemm.matmul %x, %w : tensor<128x256xf16>, tensor<128x256xf16> -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}

//--- tuned.jsonl
{"format":"qgemm.tuning","version":1,"key":"8cdb6c0e9df44de6c60cee25ba9f9cd2","schedules":["#qgemm.schedule<atom = wgmma, rows = 64, columns = 32>"]}
//--- unfit.jsonl
{"format":"qgemm.tuning","version":1,"key":"8cdb6c0e9df44de6c60cee25ba9f9cd2","schedules":["#qgemm.schedule<atom = wgmma, stages = 32, rows = 128, columns = 128>"]}
