// RUN: qgemm-opt %s --qgemm-release-functions | FileCheck %s

// CHECK: func.func @hidden_by_the_pipeline() {
func.func @hidden_by_the_pipeline() attributes {qgemm.skip = "unclaimed"} {
  return
}

// CHECK: func.func @hidden_by_the_user() attributes {qgemm.skip} {
func.func @hidden_by_the_user() attributes {qgemm.skip} {
  return
}
