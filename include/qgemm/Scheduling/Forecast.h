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
  SmallVector<MatmulChoice, 1> matmuls;
  /// For each matmul, a schedule with only the atom that won a comparison.
  /// Empty if atoms were not compared.
  SmallVector<ScheduleAttr> atoms;
};

struct Chip;
class FunctionLaunches;

/// A copy of a variant that is cut into launches, with one atom for each
/// matmul. The user sees none of its diagnostics. The variant must outlive it.
class ScheduleAnalysis {
public:
  /// For the variant as it would be if its matmuls had `schedules`.
  static llvm::Expected<ScheduleAnalysis>
  create(func::FuncOp variant, ArrayRef<ScheduleAttr> schedules,
         const Card &card);

  /// Also compares atoms, if it may. With `listedSize`, each matmul gets its
  /// candidates for that size of the variant's range.
  llvm::Expected<Forecast>
  decide(std::optional<int64_t> listedSize = std::nullopt) const;

  /// Whether the cost model may overrule the atoms, launch by launch.
  bool mayCompareAtoms() const;
  /// Those with other atoms that have the same launches.
  std::vector<ScheduleAnalysis> listAlternatives() const;
  /// Whether both have the same launches, with costs on the same scale.
  bool isComparableTo(const ScheduleAnalysis &other) const;

  const FunctionLaunches &getLaunches() const { return *launches; }
  /// The numbers of the matmuls that a launch is the first to run.
  ArrayRef<size_t> getMembers(size_t launch) const { return members[launch]; }
  size_t countMatmuls() const { return reasons.size(); }
  /// The largest size of the variant's range at which the first matmul whose
  /// rows depend on it has at most `rows`. It is at least 1.
  int64_t findSize(int64_t rows) const;

  /// Appends the cycles of some schedules on a card.
  using Pricer =
      std::function<void(const CardModel &, SmallVectorImpl<double> &cycles)>;
  /// For the launch of the first matmul. This analysis must outlive it.
  Pricer makePricer(ArrayRef<ScheduleAttr> schedules) const;

private:
  func::FuncOp variant;
  Card card;
  OwningOpRef<ModuleOp> module;
  std::shared_ptr<FunctionLaunches> launches;
  SmallVector<SmallVector<size_t, 2>> members;
  /// For each matmul: why it takes the general path, if it does.
  SmallVector<std::string, 1> reasons;
  /// Whether nothing is given, and each matmul is in exactly one launch.
  bool isFree = true;
};

/// The part of `ScheduleAnalysis::mayCompareAtoms` that is quick to tell.
bool mayCompareAtoms(func::FuncOp variant, const Chip &chip);

/// What the variant gets if its matmuls have `schedules`.
llvm::Expected<Forecast>
forecast(func::FuncOp variant, ArrayRef<ScheduleAttr> schedules,
         const Card &card, std::optional<int64_t> listedSize = std::nullopt);

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_FORECAST_H
