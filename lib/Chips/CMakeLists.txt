qgemm_add_library(QGemmChips
  Chip.cpp
  ChipSupport.cpp
  Verify.cpp
  LINK
  MLIRGPUDialect
  MLIRIR
  MLIRNVVMDialect)
