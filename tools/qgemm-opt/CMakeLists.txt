qgemm_add_tool(qgemm-opt qgemmOptMain qgemm-opt.cpp
  LINK QGemmReadDialects QGemmToolSupport MLIROptLib)
