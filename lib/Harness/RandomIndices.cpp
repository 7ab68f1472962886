// Random routings: offsets, counts and indices that are valid for their uses.
#include "qgemm/Harness/RandomInputs.h"

#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

using Integers = std::vector<int64_t>;

/// Whether the one result of `op` is a choice between `value` and another.
bool maySelect(linalg::GenericOp op, Value value) {
  if (op.getNumResults() != 1)
    return false;
  Value result = op.getBody()->getTerminator()->getOperand(0);
  auto select = result.getDefiningOp<arith::SelectOp>();
  return select && llvm::any_of(op.getDpsInputOperands(), [&](OpOperand *use) {
           return use->get() == value &&
                  llvm::is_contained(select->getOperands().drop_front(),
                                     op.getMatchingBlockArgument(use));
         });
}

class Router {
public:
  Router(ArrayRef<Array> arguments, std::mt19937_64 &generator)
      : arguments(arguments), generator(generator) {}

  /// The `count` elements of `value`, or none if it chooses no rows.
  Integers draw(Value value, int64_t count) {
    for (Operation *user : value.getUsers())
      if (Integers integers = drawFor(user, value, count); !integers.empty())
        return integers;
    return {};
  }

private:
  Integers drawFor(Operation *user, Value value, int64_t count) {
    return TypeSwitch<Operation *, Integers>(user)
        .Case<MatmulOp, PerGroupOp>([&](auto op) {
          if (value != op.getGroups())
            return Integers();
          Value table = op->getOperand(isa<MatmulOp>(op) ? 1 : 0);
          GroupingAttr grouping = op.getGroupingAttr();
          return drawGroups(grouping, count, findExtent(table, 0),
                            findExtent(op, grouping.getRowRank() - 1));
        })
        .Case([&](TakeOp op) {
          // The source may be a table of indices.
          return value == op.getIndices()
                     ? drawBelow(findExtent(op.getSource(), 0), count)
                     : draw(op.getResult(), count);
        })
        .Case([&](linalg::GenericOp op) {
          return maySelect(op, value) ? draw(op.getResult(0), count)
                                      : Integers();
        })
        .Case([&](ScatterOp op) {
          return value == op.getIndices()
                     ? drawDistinct(findExtent(op, 0), count)
                     : Integers();
        })
        .Case<arith::ExtSIOp, arith::TruncIOp, tensor::CastOp,
              tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
            [&](Value result) { return draw(result, count); })
        .Default(Integers());
  }

  /// Follows a dynamic extent back to an argument. Gives 0 if it cannot.
  int64_t findExtent(Value value, unsigned dim) const {
    while (true) {
      auto type = dyn_cast<RankedTensorType>(value.getType());
      if (!type || dim >= type.getRank())
        return 0;
      if (!type.isDynamicDim(dim))
        return type.getDimSize(dim);
      if (auto argument = dyn_cast<BlockArgument>(value))
        return arguments[argument.getArgNumber()].getShape()[dim];
      Operation *op = value.getDefiningOp();
      if (op->getNumOperands() == 0)
        return 0;
      value = op->getOperand(isa<TakeOp>(op) ? 1 : 0);
      if (auto size = op->getOperands().back().getDefiningOp<tensor::DimOp>()) {
        value = size.getSource();
        dim = getConstantIntValue(size.getIndex()).value_or(0);
      }
    }
  }

  Integers drawBelow(int64_t limit, int64_t count) {
    Integers integers(count);
    for (int64_t &integer : integers)
      integer = int64_t(generator() % std::max<int64_t>(limit, 1));
    return integers;
  }

  Integers drawDistinct(int64_t limit, int64_t count) {
    Integers integers(std::max(limit, count));
    std::iota(integers.begin(), integers.end(), 0);
    llvm::shuffle(integers.begin(), integers.end(), generator);
    integers.resize(count);
    return integers;
  }

  Integers drawGroups(GroupingAttr grouping, int64_t count, int64_t groups,
                      int64_t rows) {
    if (grouping.getKind() == GroupKind::Indices)
      return drawBelow(groups, count);
    Integers integers(count, rows);
    if (grouping.getKind() == GroupKind::Masked)
      return integers;
    // Groups of whole runs of `align` rows leave no gaps.
    llvm::fill(integers, 0);
    int64_t align = grouping.getAlign();
    for (int64_t group : drawBelow(groups, rows / align))
      integers[count - groups + group] += align;
    integers.back() += rows % align;
    if (grouping.getKind() == GroupKind::Offsets)
      std::partial_sum(integers.begin(), integers.end(), integers.begin());
    return integers;
  }

  ArrayRef<Array> arguments;
  std::mt19937_64 &generator;
};

} // namespace

void mlir::qgemm::fillIndices(ArrayRef<Array> arguments, ValueRange values,
                              std::mt19937_64 &generator) {
  Router router(arguments, generator);
  for (auto [array, value] : llvm::zip(arguments, values)) {
    char *element = array.getBytes().data();
    for (int64_t integer : router.draw(value, int64_t(array.size()))) {
      std::memcpy(element, &integer, array.getElementBytes());
      element += array.getElementBytes();
    }
  }
}
