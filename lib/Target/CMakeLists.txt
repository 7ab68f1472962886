qgemm_add_library(QGemmProcess Process.cpp NO_PCH)
qgemm_add_library(QGemmPTX ErrorTrap.cpp PTX.cpp Ptxas.cpp SeparateKernels.cpp
  ShortIntegers.cpp
  LINK
  QGemmAnalysis
  QGemmChips
  QGemmDialect
  QGemmProcess
  MLIRBuiltinToLLVMIRTranslation
  MLIRGPUToLLVMIRTranslation
  MLIRLLVMToLLVMIRTranslation
  MLIRNVVMToLLVMIRTranslation
  LLVM Linker NVPTXCodeGen NVPTXDesc NVPTXInfo Passes)
qgemm_add_library(QGemmPlanExport Artifact.cpp PlanExport.cpp
  LINK QGemmPTX QGemmRecognition QGemmTransforms)
