// Follows the operands of products, and checks that they can share K loops.
#include "Tracer.h"

#include "qgemm/Analysis/Boxes.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/TakenRows.h"
#include "qgemm/Dialect/TileOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace mlir::qgemm;

static constexpr int64_t kMinAccumulatorColumns = 64;
static constexpr StringLiteral kMatmulReads = "a matmul reads it";

/// Whether `op` adds two tensors of floats, and does nothing else.
static bool onlyAdds(Operation *op) {
  auto linalg = dyn_cast<linalg::LinalgOp>(op);
  if (!linalg)
    return isa<arith::AddFOp>(op);
  Block &body = *linalg.getBlock();
  auto sum = dyn_cast<arith::AddFOp>(body.front());
  return sum && body.getOperations().size() == 2 &&
         body.back().getOperand(0) == sum && sum.getLhs() != sum.getRhs();
}

/// Only a schedule that was written for a copy with K last does not suit.
static bool suitsTransposed(ScheduleAttr given) {
  constexpr int64_t kPanel = 64;
  return !given || (given.getRun() <= SharedType::kPlainRun &&
                    given.getColumns() /
                            std::max<int64_t>(given.getParts(), 1) % kPanel ==
                        0);
}

static auto getLoop(Read read, const Shapes &shapes) {
  auto op = read.first.getDefiningOp<ProductOp>();
  return std::make_tuple(op.getAtom(), op.getDepth(), op.promotesEachStep(),
                         op.getSumType(), op.getDecodes(),
                         getStorageBytes(getElementTypeOrSelf(op.getLhs())),
                         op.countCodes(0, shapes.getShape(op.getLhs())[1]));
}

/// Whether the copy engine can pad the `codes` in such rows of bytes.
static bool canPad(const StridedRows &rows, AffineExpr bytes, Type codes) {
  return bytes % (kPaddedCodes * codes.getIntOrFloatBitWidth() / 8) == 0 &&
         rows.offsetBytes % kPaddedAlignment == 0 &&
         rows.outerBytes % kPaddedAlignment == 0 &&
         llvm::all_of(rows.digits, [](const RowDigit &digit) {
           return getCommonFactor(digit.strideBytes) % kPaddedAlignment == 0;
         });
}

ScheduleAttr Tracer::findGivenSchedule(Operation *product) {
  ScheduleAttr own = ScheduleAttr::of(product);
  return own ? own : ScheduleAttr::of(product->getParentOfType<func::FuncOp>());
}

/// A schedule may have been written for a launch with less in it.
bool Tracer::suitsGivenTile(const Launch &launch) {
  return llvm::all_of(launch.products, [&](Read read) {
    ScheduleAttr given = findGivenSchedule(read.first.getDefiningOp());
    if (!given)
      return true;
    int64_t pieces = std::max<int64_t>(given.getParts(), 1) *
                     std::max<int64_t>(given.getStrips(), 1);
    return given.getRows() % launch.minTile[0] == 0 &&
           given.getColumns() % launch.minTile[1] == 0 &&
           given.getColumns() / pieces % launch.getPartUnit() == 0 &&
           given.getRun() <= launch.getLongestRun();
  });
}

bool Tracer::hasFreeWidth(Read product) const {
  MmaAtom atom = product.first.getDefiningOp<ProductOp>().getMmaAtom();
  if (!atom.readsShared(1) || atom.getSumStorage() != Storage::Registers ||
      launch.groups)
    return false;
  Window window = rules().getWindow(product, 1, launch.domain[1], isMemory);
  std::optional<StridedRows> rows =
      describeRows(window.offset, window.rows,
                   getStorageBytes(getElementTypeOrSelf(window.buffer)),
                   SharedType::kPlainRun);
  return !window.isTransposed && rows && fillsBoxes(*rows, launch.minTile[1]);
}

bool Tracer::canStage(Read product, unsigned side, AffineExpr rows) const {
  if (product.second.getResult(side).isFunctionOfDim(1 - side))
    return false;
  auto op = product.first.getDefiningOp<ProductOp>();
  Window window = rules().getWindow(product, side, rows, isMemory);
  Type element = getElementTypeOrSelf(window.buffer);
  if (!isMemory(window.buffer) ||
      shapes.getAlignment(window.buffer) != kVectorBytes)
    return false;
  std::optional<StridedRows> strided =
      describeRows(window.offset, window.rows, getStorageBytes(element),
                   SharedType::kPlainRun, window.isTransposed);
  // Only the kernel knows where a group's rows end.
  bool endsUnknown = side == 0 && launch.groups && !launch.groups.batchRows;
  if (!strided || (endsUnknown && (strided->outer || window.isTransposed)))
    return false;
  if (Type codes = op.getPackedCodes(side);
      codes && !canPad(*strided, window.columns, codes))
    return false;
  return !window.isTransposed ||
         (op.getMmaAtom().readsTransposed(element) &&
          strided->digits.size() == 1 &&
          (side == 0 || suitsTransposed(findGivenSchedule(op))));
}

void Tracer::visitStaged(Read product, unsigned side) {
  Value value = product.first;
  Value operand = value.getDefiningOp()->getOperand(side);
  if (TakeOp take = findRowTake(value.getDefiningOp<ProductOp>(), side, shapes);
      take && !isMemory(take)) {
    for (Value needed : take->getOperands())
      if (!isMemory(needed))
        return cut({needed, operand}, "a matmul's copies take rows with it");
    share(take.getIndices());
  }
  Read whole = rules().readMatrix(value, {1, 1});
  if (AffineExpr rows = shapes.getShape(value)[side];
      !canStage(whole, side, rows)) {
    Window window = rules().getWindow(whole, side, rows, isMemory);
    return cut(operand,
               !isMemory(window.buffer)
                   ? "the tensor cores read their operands from memory, and "
                     "this one is computed"
               : window.isTransposed
                   ? "these tensor cores read it with K last"
                   : "the tensor cores read their operands from memory, as "
                     "rows that are a multiple of 16 bytes apart");
  }
  if (!canStage(product, side, launch.domain[side]))
    return cut(value, kOddOrder);
  Window window =
      rules().getWindow(product, side, launch.domain[side], isMemory);
  launch.computed.insert_range(window.views);
  share(window.buffer);
}

void Tracer::visitDecoded(Read root, SetVector<Read> &loads) {
  if (SmallVector<Value> anchors = findAnchors(root.first); !anchors.empty()) {
    bool isReduced = &loads == &launch.operandLoads[0] &&
                     llvm::all_of(anchors, [&](Value anchor) {
                       return follows(anchor, Rule::Merge);
                     });
    return cut({isReduced ? raiseOperandCut(root.first) : raiseCut(root.first),
                root.first},
               kMatmulReads);
  }
  SetVector<Read> found;
  found.insert(root);
  for (size_t next = 0; next < found.size() && !conflict; ++next) {
    Read read = found[next];
    if (isMemory(read.first)) {
      loads.insert(read);
      share(read.first);
    } else if (found.size() > kMaxReads) {
      cut(root.first, kMatmulReads);
    } else if (admit(read.first)) {
      found.insert_range(rules().getOperandReads(read));
    }
  }
  // An earlier launch can encode the rows once, where each warp would here.
  auto isFromLaunch = [](Read read) { return isa<OpResult>(read.first); };
  if (&loads != &launch.operandLoads[0] || llvm::none_of(loads, isFromLaunch))
    return;
  for (Value value : llvm::make_first_range(found))
    if (!isMemory(value) && encodes(value.getDefiningOp()))
      cut(value, kMatmulReads);
}

void Tracer::visitProduct(Read read, Launch &loop) {
  auto op = read.first.getDefiningOp<ProductOp>();
  MmaAtom atom = op.getMmaAtom();
  bool decodes = atom.computesOperands();
  loop.products.push_back(read);
  for (unsigned side : {0, 1}) {
    Value operand = op->getOperand(side);
    bool isDecoded = side == 1 && op.getDecodes();
    if ((decodes || isDecoded) &&
        read.second.getResult(side).isFunctionOfDim(1 - side))
      return cut(read.first, kOddOrder);
    for (Value factor : op.getFactors(side)) {
      if (decodes)
        visitDecoded(
            rules().getOperandRead(read, factor, side, op.getFactorDepth()),
            loop.factorLoads[side]);
      else
        enqueueInLoop(rules().getStepRead(read, factor, side), kMatmulReads);
    }
    if (atom.isElementwise())
      enqueueInLoop(rules().getStepRead(read, operand, side), kMatmulReads);
    else if (!atom.readsShared(side) || isDecoded)
      visitDecoded(rules().getOperandRead(read, operand, side),
                   loop.operandLoads[side]);
    else
      visitStaged(read, side);
  }
}

bool Tracer::canFollow(Read read) const {
  auto op = read.first.getDefiningOp<ProductOp>();
  auto first = launch.products.front().first.getDefiningOp<ProductOp>();
  MmaAtom atom = op.getMmaAtom();
  auto getBytes = [](ProductOp of) {
    return getStorageBytes(getElementTypeOrSelf(of.getLhs()));
  };
  // Operands in registers have one layout for all loops.
  return op.getAtom() == first.getAtom() && !atom.isElementwise() &&
         !atom.takesScales() && atom.getSumStorage() == Storage::Registers &&
         !op.promotesEachStep() && !launch.groups &&
         op.getType().getElementType() == op.getSumType() &&
         getConstant(shapes.getShape(op.getLhs())[1]) &&
         (atom.readsShared(1) || getBytes(op) == getBytes(first)) &&
         getLoop(read, shapes) ==
             getLoop(launch.followers.front().product, shapes);
}

void Tracer::findStart(Follower &follower) const {
  auto [value, map] = follower.product;
  Operation *sum = value.hasOneUse() ? *value.user_begin() : nullptr;
  if (!sum || sum->getNumResults() != 1 || !onlyAdds(sum) ||
      llvm::any_of(launch.outputs, [&](const Output &output) {
        return output.read.first == follower.product.first;
      }))
    return;
  Read total = {sum->getResult(0), map};
  if (!seen.contains(total) || launch.exchanges.contains(total))
    return;
  SmallVector<Read> terms = rules().getOperandReads(total);
  if (terms.size() != 2 || !llvm::is_contained(terms, follower.product))
    return;
  Read start = terms[terms[0] == follower.product];
  if (llvm::none_of(findAnchors(start.first), [](Value anchor) {
        return anchor.getDefiningOp()->hasAttr(kFollowsAttr);
      }))
    follower = {follower.product, start, total};
}

void Tracer::visitFollowers() {
  bool hasLoop = !launch.products.empty() &&
                 llvm::all_of(launch.followers, [&](const Follower &follower) {
                   return canFollow(follower.product);
                 });
  Launch second;
  for (Follower &follower : launch.followers) {
    if (hasLoop)
      findStart(follower);
    visitProduct(follower.product, hasLoop ? second : launch);
  }
  if (!hasLoop)
    launch.followers.clear();
  visitAll();
}

void Tracer::checkProducts() {
  size_t most = kMaxAccumulatorColumns / kMinAccumulatorColumns;
  if (launch.products.size() <= most &&
      launch.products.size() + launch.followers.size() > most)
    cut(launch.followers.front().product.first,
        "a launch has registers for four accumulators");
  for (auto [count, product] : llvm::enumerate(launch.products)) {
    if (launch.hasSerialReduction)
      cut(innerLoops.empty() ? product.first : innerLoops.front(),
          "a reduction in the launch has a loop of its own");
    if (getLoop(product, shapes) != getLoop(launch.products.front(), shapes))
      cut(product.first, "another matmul in the launch has another K loop");
    if (count >= most)
      cut(product.first, "a launch has registers for four accumulators");
  }
}
