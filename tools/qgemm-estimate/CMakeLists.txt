# Only benchmarks/cost_model uses it, so it is not installed.
qgemm_add_library(qgemm-estimate-main qgemm-estimate.cpp LINK QGemmCompiler MLIRAsmParser)
add_executable(qgemm-estimate ${PROJECT_SOURCE_DIR}/tools/Main.c)
target_compile_definitions(qgemm-estimate PRIVATE QGEMM_TOOL_MAIN=qgemmEstimateMain)
target_link_libraries(qgemm-estimate PRIVATE qgemm)
