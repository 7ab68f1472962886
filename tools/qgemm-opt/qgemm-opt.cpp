// qgemm-opt: runs qgemm's passes on MLIR files.
#include "Outputs.h"
#include "Version.h"
#include "qgemm/Compiler/Dialects.h"
#include "qgemm/Compiler/Source.h"
#include "qgemm/Pipeline.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Process.h"

using namespace mlir;
using namespace mlir::qgemm;

extern "C" int qgemmOptMain(int argc, char **argv) {
  DialectRegistry registry;
  registerReadDialects(registry);
  qgemm::registerPasses();
  setVersionPrinter();
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "qgemm optimizer driver\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));

  // MLIR's own handling of files deletes an older output after an error, and
  // gives the parser whatever it reads.
  llvm::InitLLVM process(argc, argv);
  if (input == "-" && llvm::sys::Process::StandardInIsUserInput())
    llvm::errs() << "reading MLIR from the terminal; end it with Ctrl-D\n";
  llvm::Expected<SourceBuffer> source = readSource(input);
  if (!source)
    return finish(source.takeError());
  std::string text;
  llvm::raw_string_ostream draft(text);
  bool isPrinted = output == "-";
  LogicalResult result =
      MlirOptMain(isPrinted ? llvm::outs() : static_cast<raw_ostream &>(draft),
                  std::move(*source), registry, config);
  int status =
      finish(succeeded(result) && !isPrinted ? writeOutput(output, text)
                                             : flushStandardOutput());
  return failed(result) ? EXIT_FAILURE : status;
}
