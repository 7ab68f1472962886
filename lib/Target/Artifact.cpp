// Writes the file that the runtime loads ahead of time.
#include "qgemm/Runtime/Artifact.h"
#include "qgemm/Chips/Verify.h"
#include "qgemm/Target/PTX.h"
#include "qgemm/Target/PlanExport.h"
#include "qgemm/Target/Ptxas.h"

#include "llvm/Support/EndianStream.h"

using namespace mlir;
namespace artifact = ::qgemm::runtime::artifact;

FailureOr<std::string> mlir::qgemm::exportArtifact(ModuleOp module,
                                                   bool withCubin) {
  FailureOr<std::string> plan = exportPlan(module);
  if (failed(plan))
    return failure();
  FailureOr<std::string> ptx = translateToPTX(module);
  if (failed(ptx))
    return failure();
  FailureOr<std::string> cubin =
      withCubin ? assemble(*ptx, verifyLowered(module)->name, module.getLoc(),
                           /*isRequired=*/true)
                : std::string();
  if (failed(cubin))
    return failure();

  std::string bytes(artifact::kMagic);
  llvm::raw_string_ostream stream(bytes);
  llvm::support::endian::Writer numbers(stream, llvm::endianness::little);
  numbers.write<uint64_t>(artifact::kVersion);
  for (StringRef section : std::array<StringRef, 3>{*plan, *ptx, *cubin}) {
    numbers.write<uint64_t>(section.size());
    stream << section;
  }
  numbers.write<uint64_t>(artifact::computeChecksum(bytes));
  return bytes;
}
