// Internal: what the pipeline would make of a variant's matmuls.
#ifndef QGEMM_SCHEDULING_FORECAST_H
#define QGEMM_SCHEDULING_FORECAST_H

#include "qgemm/Scheduling/Card.h"
#include "qgemm/Scheduling/Variant.h"

namespace mlir::qgemm {

/// What becomes of one matmul.
struct MatmulChoice {
  /// Null if no result needs the matmul.
  ScheduleAttr schedule;
  /// All that fit with the same atom, cheapest first, if they were asked for.
  SmallVector<ScheduleAttr> candidates;
  /// The first matmul in the same launch.
  size_t leader = 0;
  /// Why it takes the general path; empty if it does not.
  std::string reason;
};

struct Forecast {
  SmallVector<ScheduleAttr> getSchedules() const;

  SmallVector<MatmulChoice, 1> matmuls;
  /// The cost model's, for the launches with tensor cores.
  double cycles = 0;
  /// The results of all launches.
  SmallVector<Type> stored;
  /// For each matmul, a schedule with only the atom that won a comparison.
  /// Empty if atoms were not compared.
  SmallVector<ScheduleAttr> atoms;
};

struct Chip;
class FunctionLaunches;

/// A copy of a variant that is cut into launches, with one atom for each
/// matmul. The user sees none of its diagnostics.
class ScheduleAnalysis {
public:
  /// For the variant as it would be if its matmuls had `schedules`.
  static llvm::Expected<ScheduleAnalysis>
  create(func::FuncOp variant, ArrayRef<ScheduleAttr> schedules,
         const Card &card);

  llvm::Expected<Forecast> decide(bool lists = false) const;

  /// The cycles if each launch had the whole schedule of its first matmul, or
  /// nothing if one does not fit. Those that have none get their best.
  std::optional<double> estimate(ArrayRef<ScheduleAttr> schedules) const;

  /// The cycles that `model` gives the first matmul's launch with each of some
  /// whole schedules, whether they fit or not.
  void estimateEach(ArrayRef<ScheduleAttr> schedules, const CardModel &model,
                    SmallVectorImpl<double> &cycles) const;

private:
  OwningOpRef<ModuleOp> module;
  std::shared_ptr<FunctionLaunches> launches;
  /// For each launch, the numbers of the matmuls that it is the first to run.
  SmallVector<SmallVector<size_t, 2>> members;
  /// For each matmul: why it takes the general path, if it does.
  SmallVector<std::string, 1> reasons;
};

/// Whether `forecast` may find another atom than the usual one faster.
bool mayCompareAtoms(func::FuncOp variant, const Chip &chip);

/// What the variant gets if its matmuls have `schedules`. With `lists`, each
/// matmul has its candidates.
llvm::Expected<Forecast> forecast(func::FuncOp variant,
                                  ArrayRef<ScheduleAttr> schedules,
                                  const Card &card, bool lists = false);

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_FORECAST_H
