// Asks the pipeline which schedules a program's matmuls get, or could get.
#ifndef QGEMM_COMPILER_SCHEDULES_H
#define QGEMM_COMPILER_SCHEDULES_H

#include "qgemm/Pipeline/Stages.h"
#include "qgemm/Scheduling/Forecast.h"
#include "qgemm/Scheduling/Variant.h"

#include "llvm/Support/JSON.h"

namespace mlir::qgemm {

/// A copy of `source` that holds its variants, or null after an error. Unless
/// it `merges`, they have every range that can be tuned.
OwningOpRef<ModuleOp>
makeVariants(ModuleOp source, const LowerToNVVMOptions &options, bool merges);

/// The function, location and range by which reports name a matmul.
llvm::json::Object describeMatmul(MatmulOp op);

/// The text of `QGemmTextSchedules`.
FailureOr<std::string> exportSchedules(ModuleOp source,
                                       const LowerToNVVMOptions &options);

/// Such as "#qgemm.schedule<rows = 64>"; empty for null.
std::string printSchedule(ScheduleAttr schedule);

/// JSON strings must be UTF-8, which names need not be.
inline std::string toUTF8(StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

} // namespace mlir::qgemm

#endif // QGEMM_COMPILER_SCHEDULES_H
