qgemm_add_library(QGemmTuner
  Bench.cpp
  Tuner.cpp
  LINK
  QGemmCompiler
  QGemmHarness)
