qgemm_add_library(QGemmAnalysis
  Boxes.cpp
  Functions.cpp
  IndexBounds.cpp
  IndexMath.cpp
  Launch.cpp
  Reads.cpp
  Shapes.cpp
  LINK QGemmDialect MLIRAnalysis MLIRFuncDialect MLIRGPUDialect MLIRTransformUtils)
