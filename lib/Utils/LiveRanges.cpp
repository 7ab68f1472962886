#include "qgemm/Utils/LiveRanges.h"

#include "qgemm/Dialect/AsyncOps.h"

#include "mlir/Interfaces/LoopLikeInterface.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Numbers each op after all that it contains.
class Timeline {
public:
  explicit Timeline(Operation *kernel) {
    kernel->walk([&](Operation *op) { times.try_emplace(op, times.size()); });
  }

  /// Roles run at the same time, so only ops of one role have an order.
  bool endsBefore(const Area &area, Operation *start) const {
    return !area.ends.empty() && llvm::all_of(area.ends, [&](Operation *end) {
      return WarpRole::of(end).number == WarpRole::of(start).number &&
             times.lookup(leaveLoops(end, area.start)) < times.lookup(start);
    });
  }

private:
  /// What was defined outside a loop lives through all its iterations.
  static Operation *leaveLoops(Operation *end, Operation *start) {
    for (Operation *parent = end->getParentOp();
         parent && !parent->isAncestor(start); parent = parent->getParentOp())
      if (isa<LoopLikeOpInterface, ForTilesOp>(parent))
        end = parent;
    return end;
  }

  DenseMap<Operation *, size_t> times;
};

bool overlap(const Area &a, const Area &b) {
  return a.offset < b.offset + b.size && b.offset < a.offset + a.size;
}

} // namespace

int64_t qgemm::placeAreas(Operation *kernel, MutableArrayRef<Area> areas) {
  Timeline timeline(kernel);
  int64_t total = 0;
  for (auto [number, area] : llvm::enumerate(areas)) {
    ArrayRef<Area> earlier = areas.take_front(number);
    SmallVector<const Area *> live;
    for (const Area &other : earlier)
      if (!area.mayReuse || !timeline.endsBefore(other, area.start))
        live.push_back(&other);
    llvm::sort(live, [](const Area *a, const Area *b) {
      return a->offset < b->offset;
    });
    area.offset = 0;
    for (const Area *other : live)
      if (overlap(area, *other))
        area.offset =
            int64_t(llvm::alignTo(other->offset + other->size, area.alignment));
    area.reuses = false;
    for (const Area &other : earlier)
      area.reuses |= overlap(area, other);
    total = std::max(total, area.offset + area.size);
  }
  return total;
}
