// qgemm-translate: writes the PTX, the launch plan or both of a lowered module.
#include "Outputs.h"
#include "Version.h"
#include "qgemm/Compiler/Dialects.h"
#include "qgemm/Compiler/Source.h"
#include "qgemm/Target/PTX.h"
#include "qgemm/Target/PlanExport.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
namespace cl = llvm::cl;

namespace {
enum class Output { PTX, Plan, Artifact };
} // namespace

static int fail(const Twine &message) {
  llvm::WithColor::error(llvm::errs(), "qgemm-translate") << message << "\n";
  return EXIT_FAILURE;
}

extern "C" int qgemmTranslateMain(int argc, char **argv) {
  llvm::InitLLVM process(argc, argv);
  cl::OptionCategory category("qgemm-translate options");
  cl::opt<std::string> inputPath(cl::Positional, cl::desc("<lowered module>"),
                                 cl::init("-"), cl::cat(category));
  cl::opt<std::string> outputPath("o", cl::desc("Output file"),
                                  cl::value_desc("path"), cl::init("-"),
                                  cl::cat(category));
  cl::opt<Output> output(
      cl::desc("What to write:"), cl::cat(category),
      cl::values(
          clEnumValN(Output::PTX, "emit-ptx", "The PTX of all kernels"),
          clEnumValN(Output::Plan, "emit-plan", "The launch plan as JSON"),
          clEnumValN(Output::Artifact, "emit-artifact",
                     "Both in one file, for the runtime")));
  cl::opt<bool> withCubin("cubin", cl::cat(category),
                          cl::desc("Add a cubin to the artifact, with ptxas"));
  cl::HideUnrelatedOptions(category);
  qgemm::setVersionPrinter();
  cl::ParseCommandLineOptions(
      argc, argv, "Translates the output of qgemm-opt --qgemm-lower-to-nvvm\n");
  if (output.getNumOccurrences() != 1)
    return fail("expected one of --emit-ptx, --emit-plan and --emit-artifact, "
                "but got " +
                Twine(output.getNumOccurrences()));
  if (withCubin && output != Output::Artifact)
    return fail("expected --emit-artifact with --cubin");

  qgemm::SourceBuffer input;
  if (llvm::Error error = qgemm::readSource(inputPath).moveInto(input))
    return qgemm::finish(std::move(error));
  // This is what a pipe delivers when qgemm-opt has failed.
  if (input->getBuffer().trim().empty())
    return fail("expected a lowered module, but the input is empty");

  DialectRegistry registry;
  qgemm::registerReadDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  // What passed through the lowering may be of any dialect.
  context.allowUnregisteredDialects();
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(input), SMLoc());
  SourceMgrDiagnosticHandler diagnostics(sources, &context);
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  if (!module)
    return EXIT_FAILURE;

  FailureOr<std::string> text =
      output == Output::Plan  ? qgemm::exportPlan(*module)
      : output == Output::PTX ? qgemm::translateToPTX(*module)
                              : qgemm::exportArtifact(*module, withCubin);
  if (failed(text))
    return EXIT_FAILURE;
  return qgemm::finish(qgemm::writeOutput(outputPath, *text));
}
