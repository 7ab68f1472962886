qgemm_add_library(QGemmSource Screening.cpp Source.cpp TrialReading.cpp
  LINK QGemmProcess MLIRBytecodeReader)

qgemm_add_library(QGemmReadDialects Dialects.cpp
  LINK
  QGemmPipeline
  MLIRBufferizationTransformOps
  MLIRComplexDialect
  MLIRDLTIDialect
  MLIRDLTITransformOps
  MLIRFuncTransformOps
  MLIRGPUTransformOps
  MLIRLinalgTransformOps
  MLIRMemRefTransformOps
  MLIRNVGPUDialect
  MLIRNVGPUTransformOps
  MLIRSCFTransformOps
  MLIRSparseTensorDialect
  MLIRTensorTransformOps
  MLIRTransformDebugExtension
  MLIRTransformDialect
  MLIRTransformLoopExtension
  MLIRVectorTransformOps)

qgemm_add_library(QGemmCompiler
  Program.cpp
  Run.cpp
  Schedules.cpp
  StoredShape.cpp
  Views.cpp
  Xla.cpp
  LINK
  QGemmEvaluator
  QGemmPipeline
  QGemmPlanExport
  QGemmPTX
  QGemmReadDialects
  QGemmRuntime
  QGemmSimulator
  QGemmSource
  MLIRParser)
