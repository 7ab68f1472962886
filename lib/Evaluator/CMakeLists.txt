qgemm_add_library(QGemmEvaluator
  ElementwiseOps.cpp
  EvaluatePass.cpp
  Evaluator.cpp
  GraphOps.cpp
  IndexedOps.cpp
  LinalgOps.cpp
  Multiply.cpp
  Numbers.cpp
  QuantOps.cpp
  Tensor.cpp
  TensorOps.cpp
  LINK QGemmDialect QGemmUtils MLIRControlFlowDialect
  MLIRFuncDialect MLIRLinalgDialect MLIRMathDialect MLIRPass MLIRTensorDialect)
set_source_files_properties(Multiply.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
