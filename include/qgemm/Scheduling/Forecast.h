// Internal: what the pipeline would make of a variant's matmuls.
#ifndef QGEMM_SCHEDULING_FORECAST_H
#define QGEMM_SCHEDULING_FORECAST_H

#include "qgemm/Scheduling/Stage.h"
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
  /// Why it takes the general path, if a remark says so.
  std::string reason;
};

struct Forecast {
  SmallVector<ScheduleAttr> getSchedules() const;

  SmallVector<MatmulChoice, 1> matmuls;
  /// The cost model's, for the launches with tensor cores.
  double cycles = 0;
  /// The results of all launches.
  SmallVector<Type> stored;
};

/// For the variant as it would be if its matmuls had `schedules`.
llvm::Expected<Forecast> forecast(func::FuncOp variant,
                                  ArrayRef<ScheduleAttr> schedules,
                                  const Card &card, SchedulingOptions options);

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_FORECAST_H
