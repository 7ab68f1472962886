#include "Multiples.h"
#include "Placement.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Scheduling/Variant.h"
#include "qgemm/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_DISPATCHPASS
#include "qgemm/Scheduling/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// From one instruction's worth of rows to where tiles fill a GPU.
constexpr int64_t kDefaultEnds[] = {8, 16, 32, 64, 128, 256, 512, 1024, 2048};
/// The rows of a group are only guessed, so finer ranges would gain nothing.
constexpr int64_t kGroupEnds[] = {8, 16, 128};
constexpr int64_t kMaxEnds = 16;

/// A matmul's rows, in all groups, as a function of one size.
struct Rows {
  MatmulOp op;
  AffineExpr size;
  AffineExpr count;

  int64_t at(int64_t value) const {
    return getConstant(count.replace(size, count * 0 + value))
        .value_or(kMaxExtent);
  }

  /// The largest size at which a group is tiled for at most `most` rows.
  int64_t findEnd(int64_t most) {
    auto sizes = llvm::seq<int64_t>(0, kMaxExtent);
    int64_t groups = op.getRhs().getType().getDimSize(0);
    return *llvm::partition_point(sizes, [&](int64_t value) {
      return value < kMaxExtent - 1 &&
             guessGroupRows(op.getGroupingAttr(), groups, at(value)) <= most;
    }) - 1;
  }
};

/// Shapes only know the ops that quantization expands to.
struct Expanded {
  static FailureOr<Expanded> of(func::FuncOp function) {
    OwningOpRef<ModuleOp> scratch = ModuleOp::create(function.getLoc());
    func::FuncOp copy = function.clone();
    scratch->push_back(copy);
    PassManager manager(function.getContext());
    manager.addPass(createExpandQuantizationPass());
    if (failed(manager.run(*scratch)))
      return failure();
    FailureOr<Shapes> shapes = Shapes::infer(copy, /*assumesMultiples=*/false);
    if (failed(shapes))
      return failure();
    return Expanded{std::move(scratch), copy, std::move(*shapes)};
  }

  OwningOpRef<ModuleOp> module;
  func::FuncOp copy;
  Shapes shapes;
};

/// One entry for each matmul. Its size is null unless exactly one matters.
FailureOr<SmallVector<Rows>> findRows(func::FuncOp function) {
  FailureOr<Expanded> known = Expanded::of(function);
  if (failed(known))
    return failure();
  SmallVector<Rows> all;
  for (auto [op, expanded] :
       llvm::zip(function.getOps<MatmulOp>(), known->copy.getOps<MatmulOp>())) {
    AffineExpr count = hasDynamicBatch(op)
                           ? known->shapes.getShape(expanded)[1]
                           : known->shapes.getMatrixShape(expanded)[0];
    SetVector<AffineExpr> sizes;
    count.walk([&](AffineExpr part) {
      if (isa<AffineSymbolExpr>(part))
        sizes.insert(part);
    });
    all.push_back({op, sizes.size() == 1 ? sizes[0] : AffineExpr(), count});
  }
  return all;
}

LogicalResult checkEnds(func::FuncOp function, Attribute given) {
  if (auto most = dyn_cast<IntegerAttr>(given);
      most && most.getValue().isStrictlyPositive())
    return success();
  auto ends = dyn_cast<DenseI64ArrayAttr>(given);
  if (ends && ends.size() <= kMaxEnds &&
      llvm::is_sorted(ends.asArrayRef(), std::less_equal()) &&
      (ends.empty() || (ends[0] >= 1 && ends.asArrayRef().back() < kMaxExtent)))
    return success();
  return function.emitOpError()
         << "expected '" << kDispatchAttr
         << "' to be a positive number of ranges, or an array<i64> of up to "
         << kMaxEnds << " rising numbers of rows, but got " << given;
}

/// Tensor cores read rows that are whole vectors where they are. A copy of the
/// function serves the other sizes.
LogicalResult separateRagged(func::FuncOp function, const Chip &chip,
                             SymbolTable &symbols) {
  auto gains = [&](MatmulOp op) {
    return placeBest(op, chip, guessRows(op)).atom != nullptr;
  };
  auto isScheduled = [](MatmulOp op) { return bool(findSchedule(op)); };
  if (function->hasAttr(kMultiplesAttr) || function->hasAttr(kRangeAttr) ||
      !hasDynamicRows(function) ||
      llvm::any_of(function.getOps<MatmulOp>(), isScheduled) ||
      llvm::none_of(function.getOps<MatmulOp>(), gains))
    return success();
  FailureOr<Expanded> known = Expanded::of(function);
  if (failed(known))
    return failure();
  SmallVector<int64_t> multiples =
      findMultiples(function, known->copy, known->shapes);
  if (llvm::count(multiples, 1) == std::ptrdiff_t(multiples.size()))
    return success();
  Builder builder(function);
  func::FuncOp ragged = function.clone();
  ragged.setSymName((function.getSymName() + "_ragged").str());
  ragged->setAttr(kCopyOfAttr, function.getSymNameAttr());
  ragged->setAttr(kPortableAttr, builder.getUnitAttr());
  ragged->setAttr(kRaggedAttr, builder.getDenseI64ArrayAttr(multiples));
  symbols.insert(ragged, std::next(function->getIterator()));
  function->setAttr(kMultiplesAttr, builder.getDenseI64ArrayAttr(multiples));
  return success();
}

LogicalResult dispatch(func::FuncOp function, const Chip &chip,
                       SymbolTable &symbols) {
  Attribute attr = function->getAttr(kDispatchAttr);
  if (attr && failed(checkEnds(function, attr)))
    return failure();
  auto given = dyn_cast_if_present<DenseI64ArrayAttr>(attr);
  auto gains = [&](MatmulOp op) {
    return !op.getType().hasStaticShape() &&
           (given || (!ScheduleAttr::of(op) && !ScheduleAttr::of(function) &&
                      placeBest(op, chip, /*rows=*/1).atom));
  };
  if (function->hasAttr(kRangeAttr) || (given && given.empty()) ||
      llvm::none_of(function.getOps<MatmulOp>(), gains))
    return success();
  FailureOr<SmallVector<Rows>> all = findRows(function);
  if (failed(all))
    return failure();
  Rows *first = llvm::find_if(
      *all, [&](Rows rows) { return rows.size && gains(rows.op); });
  if (first == all->end())
    return success();

  SetVector<int64_t> ends;
  if (given)
    ends.insert_range(given.asArrayRef());
  for (int64_t most : first->op.getGroups() ? ArrayRef<int64_t>(kGroupEnds)
                                            : ArrayRef<int64_t>(kDefaultEnds))
    if (int64_t end = first->findEnd(most);
        !given && end > 0 && end < kMaxExtent - 2)
      ends.insert(end);
  if (ends.empty())
    return success();

  Builder builder(function.getContext());
  Block::iterator place = std::next(function->getIterator());
  int64_t size = cast<AffineSymbolExpr>(first->size).getPosition(), least = 0;
  for (int64_t most : ends) {
    func::FuncOp copy = copyForRange(function, most);
    copy->setAttr(kRangeAttr,
                  builder.getDenseI64ArrayAttr({size, least, most}));
    for (auto [op, rows] : llvm::zip(copy.getOps<MatmulOp>(), *all))
      if (rows.size == first->size)
        op->setAttr(kMostRowsAttr, builder.getI64IntegerAttr(rows.at(most)));
    symbols.insert(copy, place);
    least = most + 1;
  }
  function->setAttr(kRangeAttr, builder.getDenseI64ArrayAttr({size, least}));
  return success();
}

struct Dispatch : qgemm::impl::DispatchPassBase<Dispatch> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    SymbolTable symbols(getOperation());
    if (!target ||
        failed(forEachTensorFunction(getOperation(), [&](auto function) {
          return failure(!function->hasAttr(kRaggedAttr) &&
                         (failed(separateRagged(function, *target, symbols)) ||
                          failed(dispatch(function, *target, symbols))));
        })))
      signalPassFailure();
  }
};

} // namespace
