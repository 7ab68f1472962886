// A variant is a function after `qgemm-dispatch`: one range of its rows. It is
// what gets tuned, and what an entry of a tuning file is for.
#ifndef QGEMM_SCHEDULING_VARIANT_H
#define QGEMM_SCHEDULING_VARIANT_H

#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/TileAttrs.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::qgemm {

/// Where the size that `qgemm-dispatch` chose lies.
struct VariantRange {
  static std::optional<VariantRange> of(func::FuncOp variant);
  bool contains(int64_t value) const {
    return least <= value && value <= most.value_or(value);
  }

  int64_t size;
  int64_t least;
  std::optional<int64_t> most;
};

/// The name of the function that it was made from.
StringRef getOriginalName(func::FuncOp variant);

/// A copy for a range that ends at `most`, which still lacks that range.
func::FuncOp copyForRange(func::FuncOp variant, int64_t most);

/// Names what the variant computes, in which range and on which chip. Names,
/// locations and the values of large constants play no part.
std::string getTuningKey(func::FuncOp variant, StringRef chip);

/// Those with a matmul, by function and then by rising range.
SmallVector<func::FuncOp> getVariants(ModuleOp module);

SmallVector<MatmulOp> getMatmuls(func::FuncOp variant);

/// Adds its number to the location of each matmul, which passes hand on to its
/// products. Returns how many there are.
size_t numberMatmuls(func::FuncOp variant);

/// The number of the matmul that `op` was made from, if it is below `count`.
std::optional<size_t> findMatmulNumber(Operation *op, size_t count);

/// Why the matmul's schedule is not tuning's to choose, or nothing.
StringRef findTuningObstacle(MatmulOp op);

/// Gives each matmul its schedule, unless that is null or not tuning's to give.
void attachSchedules(func::FuncOp variant, ArrayRef<ScheduleAttr> schedules);

/// A module of its own with a copy of the variant, which has `schedules`.
OwningOpRef<ModuleOp> isolate(func::FuncOp variant,
                              ArrayRef<ScheduleAttr> schedules);

/// Keeps this thread's diagnostics from the user while it lives.
class DiagnosticTrap {
public:
  explicit DiagnosticTrap(MLIRContext *context);

  /// The first error, if there was one.
  std::string error;

private:
  ScopedDiagnosticHandler handler;
};

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_VARIANT_H
