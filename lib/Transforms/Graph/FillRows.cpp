// Kernels never write a row that is in no group, or a slice that no index of a
// scatter names. This pass gives those rows the values that follow from zeros.
//
// Ops that keep rows apart run as they are, so that an epilogue stays in its
// matmul's launch. Only where another op would see the unwritten rows does a
// select replace them, with a copy of those ops that starts from zeros.
#include "Generics.h"
#include "RowMasks.h"
#include "Updates.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/Launch.h"
#include "qgemm/Dialect/Builders.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/Reshapes.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_FILLROWSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Which rows of a tensor are unwritten.
struct Gaps {
  /// The first grouped op or scatter that leaves these rows out.
  Value origin;
  /// How many of the tensor's leading dimensions count the rows.
  unsigned rank = 0;
};

/// Whether `use` is one of a grouped product that reads only the groups' rows.
bool readsGroupRows(OpOperand &use) {
  auto product = dyn_cast<ProductOp>(use.getOwner());
  return product && product.getGroups() &&
         (&use == &product.getLhsMutable() ||
          use.get() == product.getLhsScales());
}

class GapAnalysis {
public:
  GapAnalysis(Block &body, const Shapes &shapes) : shapes(shapes) {
    for (Operation &op : body)
      visit(op);
  }

  /// Whether the unwritten rows that `use` reads can reach other rows' results.
  bool reachesReduction(OpOperand &use) const {
    Gaps start = gaps.lookup(use.get());
    AffineExpr rows = countRows(use.get(), start.rank);
    // A rank of 0 stands for rows that may be anywhere.
    SetVector<std::pair<OpOperand *, unsigned>> found;
    found.insert({&use, start.rank});
    for (size_t next = 0; next < found.size(); ++next) {
      auto [at, rank] = found[next];
      Operation *user = at->getOwner();
      bool takes = isa<TakeOp>(user) && at->getOperandNumber() == 0;
      if (takes || readsGroupRows(*at) || !readsElements(*at))
        continue;
      for (OpResult result : user->getResults()) {
        unsigned kept = rank ? findKeptRank(*at, rank, result, rows) : 0;
        if (!kept && isa<BlockFoldOp, BlockReduceOp, ProductOp, TakeOp>(user))
          return true;
        for (OpOperand &further : result.getUses())
          found.insert({&further, kept});
      }
    }
    return false;
  }

  /// In program order.
  llvm::MapVector<Value, Gaps> gaps;
  /// The uses that would see unwritten rows.
  SmallVector<OpOperand *> exposed;

private:
  AffineExpr countRows(Value value, unsigned rank) const {
    AffineExpr rows = getAffineConstantExpr(1, value.getContext());
    Shape shape = shapes.getShape(value);
    for (AffineExpr extent : ArrayRef(shape).take_front(rank))
      rows = rows * extent;
    return rows;
  }

  AffineExpr countOwnRows(Value origin) const {
    return countRows(origin, getRowRank(origin));
  }

  bool isFull(Groups groups, AffineExpr rows) const {
    return groups.grouping.getKind() == GroupKind::Indices ||
           !groups.findFullCounts(shapes, rows).empty();
  }

  /// The origin of the gaps that the op which defines `value` makes, if any.
  Value findOrigin(Value value) {
    Groups groups = Groups::of(value);
    auto scatter = value.getDefiningOp<ScatterOp>();
    if (groups ? isFull(groups, countOwnRows(value)) : !scatter)
      return {};
    for (Value origin : origins) {
      auto other = origin.getDefiningOp<ScatterOp>();
      if ((groups ? groups == Groups::of(origin)
                  : other && other.getIndices() == scatter.getIndices()) &&
          areEqual(countOwnRows(value), countOwnRows(origin)))
        return origin;
    }
    return origins.emplace_back(value);
  }

  /// If each of the `rows` of `result` comes from the same row of `use` alone,
  /// the number of its dimensions that count them. Otherwise 0.
  unsigned findKeptRank(OpOperand &use, unsigned rank, OpResult result,
                        AffineExpr rows) const {
    Shape from = shapes.getShape(use.get()), to = shapes.getShape(result);
    Operation *op = use.getOwner();
    bool keepsDims = rank <= to.size() &&
                     llvm::equal(ArrayRef(from).take_front(rank),
                                 ArrayRef(to).take_front(rank), areEqual);
    auto keepIf = [&](bool holds) { return keepsDims && holds ? rank : 0; };
    auto findRank = [&](function_ref<bool(unsigned)> fits) {
      for (unsigned kept = 1; kept <= to.size(); ++kept)
        if (areEqual(countRows(result, kept), rows) && fits(kept))
          return kept;
      return 0U;
    };
    if (isReshape(op))
      return findRank([](unsigned) { return true; });
    return llvm::TypeSwitch<Operation *, unsigned>(op)
        .Case([&](tensor::ExtractSliceOp slice) {
          int dropped = slice.getDroppedDims().find_first();
          return keepIf(dropped < 0 || unsigned(dropped) >= rank);
        })
        .Case<BlockBroadcastOp, BlockFoldOp, BlockReduceOp>([&](auto blocks) {
          return keepIf(llvm::count(blocks.getBlock().take_front(rank), 1) ==
                        rank);
        })
        .Case<PackOp, UnpackOp>([&](auto words) {
          return keepIf(!words.getOrder() && rank < from.size());
        })
        .Case([&](linalg::LinalgOp linalg) {
          auto getRow = [&](AffineMap map, ArrayRef<AffineExpr> shape,
                            unsigned count) {
            return linearize(op->getContext(),
                             map.getResults().take_front(count),
                             shape.take_front(count));
          };
          AffineExpr row =
              getRow(linalg.getMatchingIndexingMap(&use), from, rank);
          return findRank([&](unsigned kept) {
            return areEqual(
                row,
                getRow(linalg.getIndexingMapMatchingResult(result), to, kept));
          });
        })
        .Default([&](Operation *) {
          return keepIf(OpTrait::hasElementwiseMappableTraits(op));
        });
  }

  /// Records the gaps of the results, if all `uses` agree on them.
  bool passOn(Operation &op, ArrayRef<OpOperand *> uses) {
    Value origin = gaps.lookup(uses.front()->get()).origin;
    SmallVector<unsigned> ranks;
    for (OpResult result : op.getResults()) {
      unsigned &kept = ranks.emplace_back();
      for (OpOperand *use : uses) {
        Gaps own = gaps.lookup(use->get());
        kept = findKeptRank(*use, own.rank, result, countOwnRows(origin));
        if (!kept || own.origin != origin)
          return false;
      }
    }
    for (auto [result, rank] : llvm::zip(op.getResults(), ranks))
      gaps[result] = {origin, rank};
    return !ranks.empty();
  }

  void visit(Operation &op) {
    Value origin = op.getNumResults() ? findOrigin(op.getResult(0)) : Value();
    SmallVector<OpOperand *> uses;
    for (OpOperand &use : op.getOpOperands())
      if (gaps.contains(use.get()) && readsElements(use) &&
          !(readsGroupRows(use) && gaps.lookup(use.get()).origin == origin))
        uses.push_back(&use);
    if (origin)
      gaps[op.getResult(0)] = {origin, getRowRank(op.getResult(0))};
    if (!uses.empty() && (origin || !passOn(op, uses)))
      exposed.append(uses);
  }

  const Shapes &shapes;
  SmallVector<Value> origins;
};

Value buildZeros(ImplicitLocOpBuilder &builder, Value like) {
  Type element = getElementTypeOrSelf(like);
  auto getZero = [&](ValueRange) -> SmallVector<Value> {
    if (!isa<FloatType>(element))
      return {arith::ConstantOp::create(builder, builder.getZeroAttr(element))};
    // A type of scales has no zero, and the evaluator gives it zero bits.
    Value bits = arith::ConstantIntOp::create(builder, 0,
                                              element.getIntOrFloatBitWidth());
    return {arith::BitcastOp::create(builder, element, bits)};
  };
  return buildElementwise(builder, builder.getLoc(), like, getZero).front();
}

/// Takes the rows of `written` that `mask` names, and the others from `rest`.
Value buildSelect(ImplicitLocOpBuilder &builder, Value written, Value rest,
                  Value mask, unsigned rank) {
  auto type = cast<RankedTensorType>(written.getType());
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(builder, builder.getLoc(), written);
  AffineMap each = builder.getMultiDimIdentityMap(type.getRank());
  Value rows = expandRows(builder, mask, ArrayRef(sizes).take_front(rank));
  Value empty = tensor::EmptyOp::create(builder, sizes, type.getElementType());
  auto select = linalg::GenericOp::create(
      builder, type, ValueRange{written, rest, rows}, empty,
      ArrayRef{each, each, each.getMajorSubMap(rank), each},
      SmallVector<utils::IteratorType>(type.getRank(),
                                       utils::IteratorType::parallel),
      [](OpBuilder &body, Location loc, ValueRange x) {
        linalg::YieldOp::create(
            body, loc,
            arith::SelectOp::create(body, loc, x[2], x[0], x[1]).getResult());
      });
  select->setAttr(kFillsRowsAttr, builder.getUnitAttr());
  return select.getResult(0);
}

LogicalResult fillRows(func::FuncOp function) {
  auto leavesGaps = [](Operation &op) {
    return isa<ScatterOp>(op) ||
           (op.getNumResults() && Groups::of(op.getResult(0)));
  };
  if (llvm::none_of(function.front(), leavesGaps))
    return success();
  FailureOr<Shapes> shapes = Shapes::infer(function);
  if (failed(shapes))
    return failure();
  GapAnalysis analysis(function.front(), *shapes);
  for (Value value : llvm::make_first_range(analysis.gaps))
    if (Groups groups = Groups::of(value);
        groups && (groups.count < 1 || groups.count > GroupingAttr::kMaxGroups))
      return emitError(value.getLoc())
             << "expected a static count of 1 to " << GroupingAttr::kMaxGroups
             << " groups, unless all are full";
  DenseMap<Value, SmallVector<OpOperand *>> exposed;
  for (OpOperand *use : analysis.exposed)
    if (!function->hasAttr(kSkipUnusedRowsAttrName) ||
        analysis.reachesReduction(*use))
      exposed[use->get()].push_back(use);
  if (exposed.empty())
    return success();

  IRMapping fromZeros;
  DenseMap<Value, Value> masks;
  for (auto [value, gaps] : analysis.gaps) {
    Operation *op = value.getDefiningOp();
    ImplicitLocOpBuilder builder(op->getLoc(), op->getContext());
    builder.setInsertionPointAfter(op);
    if (value == gaps.origin)
      masks[value] = buildRowMask(builder, value);
    if (leavesGaps(*op))
      fromZeros.map(value, buildZeros(builder, value));
    else if (!fromZeros.contains(value))
      builder.clone(*op, fromZeros);
    if (!exposed.contains(value))
      continue;
    builder.setInsertionPointAfterValue(fromZeros.lookup(value));
    Value filled = buildSelect(builder, value, fromZeros.lookup(value),
                               masks.lookup(gaps.origin), gaps.rank);
    for (OpOperand *use : exposed[value])
      use->set(filled);
  }
  removeRedundantOps(function);
  return success();
}

/// A result that is in place has the other slices from the start.
LogicalResult fillUpdates(func::FuncOp function) {
  for (auto op : llvm::to_vector(function.getOps<tensor::ScatterOp>())) {
    if (op.getScatterDims() != ArrayRef<int64_t>{0})
      return op.emitOpError("is not supported; run --qgemm-normalize");
    ImplicitLocOpBuilder builder(op.getLoc(), op);
    Value whole = buildChangedSlices(builder, op);
    if (!isInPlace(op))
      whole = buildSelect(builder, whole, op.getDest(),
                          buildRowMask(builder, whole), /*rank=*/1);
    op.replaceAllUsesWith(whole);
    op.erase();
  }
  return success();
}

struct FillRows : qgemm::impl::FillRowsPassBase<FillRows> {
  void runOnOperation() override {
    if (failed(forEachTensorFunction(getOperation(), fillRows)) ||
        failed(forEachTensorFunction(getOperation(), fillUpdates)))
      signalPassFailure();
  }
};

} // namespace
