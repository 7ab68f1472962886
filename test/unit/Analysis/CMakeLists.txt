add_executable(qgemm-test-index-algebra IndexAlgebra.cpp)
target_precompile_headers(qgemm-test-index-algebra REUSE_FROM QGemmPrecompiled)
# The precompiled header is position independent code, not a PIE.
set_target_properties(qgemm-test-index-algebra PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(qgemm-test-index-algebra PRIVATE -fPIC)
qgemm_use_llvm_headers(qgemm-test-index-algebra)
target_link_libraries(qgemm-test-index-algebra PRIVATE QGemmAtoms)
target_link_options(qgemm-test-index-algebra PRIVATE LINKER:--gc-sections)
