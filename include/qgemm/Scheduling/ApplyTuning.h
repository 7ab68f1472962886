// The pass that gives matmuls the schedules that a tuning file has for them.
#ifndef QGEMM_SCHEDULING_APPLYTUNING_H
#define QGEMM_SCHEDULING_APPLYTUNING_H

#include "qgemm/Dialect/TileAttrs.h"
#include "qgemm/Scheduling/Card.h"
#include "qgemm/Scheduling/TuningFile.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::qgemm {

/// Adds the passes that must accept a variant with its stored schedules.
using TrialBuilder = void (*)(OpPassManager &, const Card &card);

/// The schedules of an entry, or why they do not fit the variant.
llvm::Expected<SmallVector<ScheduleAttr>>
tryTuningEntry(const TuningEntry &entry, func::FuncOp variant, const Card &card,
               TrialBuilder buildTrial);

struct ApplyTuningOptions {
  Card card;
  /// Empty for no file; unset for the one that QGEMM_TUNING names.
  std::optional<std::string> file;
  /// The file's contents, if they are not to be read from it.
  std::optional<std::string> text;
};

std::unique_ptr<Pass> createApplyTuningPass(const ApplyTuningOptions &options,
                                            TrialBuilder buildTrial);

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_APPLYTUNING_H
