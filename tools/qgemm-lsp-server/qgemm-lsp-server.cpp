// qgemm-lsp-server: MLIR's language server, with the dialects that qgemm reads.
#include "Filter.h"
#include "Version.h"
#include "qgemm/Compiler/Dialects.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"

extern "C" int qgemmLspServerMain(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::qgemm::registerReadDialects(registry);
  // MLIR's server has no hook for documents, but reads them all from `stdin`.
  // Its flags for tests frame messages in another way.
  bool isFramed =
      llvm::none_of(llvm::ArrayRef(argv, argc), [](llvm::StringRef flag) {
        return flag.ends_with("-lit-test") || flag.ends_with("delimited");
      });
  if (std::FILE *filtered =
          isFramed ? mlir::qgemm::filterMessages(stdin) : nullptr)
    stdin = filtered;
  mlir::qgemm::setVersionPrinter();
  return mlir::failed(mlir::MlirLspServerMain(argc, argv, registry));
}
