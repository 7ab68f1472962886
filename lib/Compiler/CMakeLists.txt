qgemm_add_library(QGemmSource Screening.cpp Source.cpp TrialReading.cpp
  LINK QGemmProcess MLIRBytecodeReader)

qgemm_add_library(QGemmCompiler
  Program.cpp
  Run.cpp
  Schedules.cpp
  StoredShape.cpp
  Xla.cpp
  LINK
  QGemmEvaluator
  QGemmPipeline
  QGemmPlanExport
  QGemmPTX
  QGemmRuntime
  QGemmSimulator
  QGemmSource
  MLIRParser)
