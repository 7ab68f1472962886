qgemm_add_tool(qgemm-lsp-server qgemmLspServerMain Filter.cpp qgemm-lsp-server.cpp
  LINK QGemmReadDialects QGemmSource QGemmToolSupport MLIRLspServerLib LLVM SupportLSP)
