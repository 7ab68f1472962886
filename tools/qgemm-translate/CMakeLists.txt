qgemm_add_tool(qgemm-translate qgemmTranslateMain qgemm-translate.cpp
  LINK QGemmReadDialects QGemmPlanExport QGemmPTX QGemmToolSupport MLIRParser)
