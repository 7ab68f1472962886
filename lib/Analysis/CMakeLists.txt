qgemm_add_library(QGemmAnalysis
  Alignment.cpp
  Boxes.cpp
  Closing.cpp
  ColumnMoves.cpp
  DataOffsets.cpp
  Functions.cpp
  IndexBounds.cpp
  IndexMath.cpp
  Launch.cpp
  Prologue.cpp
  Reads.cpp
  ShapeSolver.cpp
  Shapes.cpp
  TraceProducts.cpp
  TraceResults.cpp
  Tracer.cpp
  LINK QGemmDialect MLIRAnalysis MLIRFuncDialect MLIRGPUDialect MLIRTransformUtils)
