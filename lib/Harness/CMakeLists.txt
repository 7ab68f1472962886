# Makes operands for a function on the host, and compares results.
qgemm_add_library(QGemmHarness
  Array.cpp
  Compare.cpp
  Fields.cpp
  Perturb.cpp
  RandomIndices.cpp
  RandomInputs.cpp
  LINK
  QGemmDialect
  QGemmRuntime
  MLIRFuncDialect
  MLIRLinalgDialect
  MLIRMathDialect
  MLIRTensorDialect)
