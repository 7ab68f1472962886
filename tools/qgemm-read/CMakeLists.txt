qgemm_add_library(qgemm-read-main qgemm-read.cpp LINK QGemmReadDialects MLIRParser)
qgemm_add_main(qgemm-read qgemmReadMain)
# Only libqgemm.so runs it, and looks for it in its own folder.
set_target_properties(qgemm-read PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
install(TARGETS qgemm-read RUNTIME DESTINATION lib)
