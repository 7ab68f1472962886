// Words of workspace that count the blocks which have come to a point.
#ifndef QGEMM_LIB_CONVERSION_TILETOTHREAD_COUNTERS_H
#define QGEMM_LIB_CONVERSION_TILETOTHREAD_COUNTERS_H

#include "qgemm/Dialect/ExchangeOps.h"

namespace mlir::qgemm {

/// Each method is for one thread, and those with a result give the word that
/// the counter had.
class Counter {
public:
  Counter(ImplicitLocOpBuilder &b, Value counters, Value number);

  Value load();
  /// Adds one. Blocks that come at the same time have to try again.
  Value arrive();
  /// The same in one trip to memory, however many come.
  Value arriveInCrowd();
  void clear();

private:
  ImplicitLocOpBuilder &b;
  Value address;
};

/// Whether the others of `blocks` had arrived at the word that the role's first
/// thread gets from `read`. Barriers pass its ordering on to the whole role.
Value buildIsLast(ImplicitLocOpBuilder &b, Value blocks,
                  function_ref<Value()> read);

Value buildArrival(ImplicitLocOpBuilder &b, ArriveOp op);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_CONVERSION_TILETOTHREAD_COUNTERS_H
