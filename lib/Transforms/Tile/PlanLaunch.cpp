#include "../PassDetail.h"

#include "qgemm/Analysis/Boxes.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Dialect/Atoms.h"
#include "qgemm/Dialect/PlanOps.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_PLANLAUNCHPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

class LaunchPlanner {
public:
  LaunchPlanner(PlanLaunchOp launch, gpu::GPUFuncOp kernel,
                ScheduleAttr schedule)
      : launch(launch), kernel(kernel), schedule(schedule) {
    for (PlanSizeOp size :
         launch->getParentOfType<PlanOp>().getOps<PlanSizeOp>())
      sizes.push_back(size);
  }

  LogicalResult run(const Chip &chip) {
    SmallVector<CopyOp> copies;
    ForTilesOp loop;
    kernel.walk([&](CopyOp op) {
      if (getFiller(op.getRing()) == Filler::Engine)
        copies.push_back(op);
    });
    kernel.walk([&](ForTilesOp op) { loop = op; });
    if (!loop)
      return kernel.emitOpError("expected a qgemm.for_tiles");
    if (llvm::any_of(kernel.front().getOps<RingCreateOp>(),
                     [](RingCreateOp ring) {
                       return ring.getFiller() == Filler::Engine;
                     }) &&
        kernel.front().getOps<RolesOp>().empty())
      return kernel.emitOpError("has a ring, but no warps that fill it; run "
                                "--qgemm-specialize-warps");
    for (CopyOp copy : copies)
      if (failed(chip.require(Feature::TensorCopy, copy.getLoc(),
                              "a tensor copy engine")) ||
          failed(describeCopy(copy)))
        return failure();
    if (failed(describeGrid(loop)))
      return failure();
    if (chip.has(Feature::DependentLaunch))
      overlapWithNeighbours(loop);
    removeRedundantOps(kernel);
    return dropUnusedParameters();
  }

private:
  /// Restates an expression of a kernel op in the plan's sizes; null if it
  /// depends on anything else.
  AffineExpr toPlan(AffineExpr expr, ValueRange symbols) {
    SmallVector<AffineExpr> replacements;
    for (auto [number, symbol] : llvm::enumerate(symbols)) {
      const Value *size = llvm::find(sizes, getParameter(symbol));
      if (size == sizes.end() && expr.isFunctionOfSymbol(number))
        return {};
      replacements.push_back(
          getAffineSymbolExpr(size - sizes.begin(), expr.getContext()));
    }
    return expr.replaceSymbols(replacements);
  }

  Value getParameter(Value value) {
    auto argument = dyn_cast<BlockArgument>(value);
    if (!argument || argument.getOwner() != &kernel.front())
      return {};
    return launch.getParameters()[argument.getArgNumber()];
  }

  AffineMap getPlanMap(ArrayRef<AffineExpr> results) {
    return AffineMap::get(0, sizes.size(), results, launch.getContext());
  }

  /// The kernel's parameter for `recipe`, which is new unless an equal one
  /// exists.
  Value addTensorMap(PlanTensorMapOp recipe) {
    for (auto [parameter, argument] :
         llvm::zip(launch.getParameters(), kernel.getArguments())) {
      auto other = parameter.getDefiningOp<PlanTensorMapOp>();
      if (other && other.getBuffer() == recipe.getBuffer() &&
          other.getProperties() == recipe.getProperties()) {
        recipe.erase();
        return argument;
      }
    }
    launch.getParametersMutable().append(recipe.getResult());
    (void)kernel.insertArgument(kernel.getNumArguments(), recipe.getType(), {},
                                recipe.getLoc());
    return kernel.getArguments().back();
  }

  /// Lets the most significant digit reach every group's rows.
  static void extendToBuffer(StridedRows &rows, PlanBufferOp buffer,
                             int64_t columns) {
    int64_t element = getStorageBytes(buffer.getType().getElementType());
    AffineExpr room = rows.shift * 0 + element;
    for (AffineExpr extent : buffer.getShape().getResults())
      room = room * extent;
    room = room - rows.offsetBytes - columns * element;
    for (const RowDigit &digit : rows.digits)
      if (!digit.isMostSignificant)
        room = room - (digit.extent - 1) * digit.strideBytes;
    RowDigit &top = rows.digits.back();
    top.extent = simplify((room + top.strideBytes).floorDiv(top.strideBytes));
  }

  LogicalResult describeCopy(CopyOp op) {
    SharedType tile = op.getRing().getType().getTiles()[op.getTile()];
    AffineExpr rows = toPlan(op.getLimits().getResult(0), op.getSymbols());
    AffineExpr columns = toPlan(op.getLimits().getResult(1), op.getSymbols());
    Value buffer = getParameter(op.getBuffer());
    // A group's rows are not known here, and nothing depends on those past
    // them.
    bool isGrouped = !rows;
    if (isGrouped)
      rows = getAffineConstantExpr(1, op.getContext());
    std::optional<StridedRows> strided;
    if (columns && buffer &&
        op.getBuffer().getType().getAlignment() >= kVectorBytes)
      strided =
          describeRows(op.getMap().getResult(0), rows,
                       getStorageBytes(tile.getElementType()), tile.getRun());
    if (!strided || (isGrouped && strided->shift == 0) ||
        (strided->shift != 0 &&
         !(getConstant(columns) && buffer.getDefiningOp<PlanBufferOp>())))
      return op.emitOpError("expected rows that a tensor map can describe");
    if (strided->shift != 0)
      extendToBuffer(*strided, buffer.getDefiningOp<PlanBufferOp>(),
                     getConstant(columns).value_or(1));

    OpBuilder builder(op);
    SmallVector<AffineExpr> extents = {columns};
    SmallVector<int64_t> strides,
        box = {tile.getColumns() / tile.countPanels()};
    SmallVector<Value> coordinates = {op.getColumn()};
    for (const RowDigit &digit : strided->digits) {
      extents.push_back(digit.extent);
      strides.push_back(digit.strideBytes);
      int64_t spanned = std::max<int64_t>(tile.getRows() / digit.weight, 1);
      AffineExpr start = builder.getAffineDimExpr(0).floorDiv(digit.weight);
      if (!digit.isMostSignificant) {
        int64_t extent = cast<AffineConstantExpr>(digit.extent).getValue();
        start = spanned >= extent ? start * 0 : start % extent;
        spanned = std::min(spanned, extent);
      } else {
        start = start + strided->shift;
      }
      box.push_back(spanned);
      coordinates.push_back(buildAffineI32(builder, op.getLoc(), start,
                                           op.getRow(), op.getSymbols()));
    }

    OpBuilder host(launch);
    Value map = addTensorMap(PlanTensorMapOp::create(
        host, op.getLoc(), TensorMapType::get(op.getContext()), buffer,
        strided->offsetBytes, getPlanMap(extents), strides, box,
        tile.getPanelBytes() > kVectorBytes ? tile.getPanelBytes() : 0));
    for (int64_t panel = 0; panel < tile.countPanels(); ++panel) {
      coordinates.front() =
          buildAffineI32(builder, op.getLoc(),
                         builder.getAffineDimExpr(0) + panel * box.front(),
                         op.getColumn(), {});
      auto copy = CopyBoxOp::create(builder, op.getLoc(), map, op.getRing(),
                                    coordinates, op.getTile(),
                                    op.getMulticast(), panel);
      auto tiles = op->getParentOfType<ForTilesOp>();
      if (tiles && op.getRow() != tiles.getBody()->getArgument(0))
        weightCopies.push_back(copy);
    }
    op.erase();
    return success();
  }

  LogicalResult describeGrid(ForTilesOp loop) {
    AffineExpr perRow =
        countTiles(loop.getExtents(), schedule)[1] * schedule.countSplits();
    SmallVector<AffineExpr, 2> tiles = boundTileRows(loop, schedule);
    for (AffineExpr &count : tiles)
      count = toPlan(count * perRow, loop.getSymbols());
    if (llvm::is_contained(tiles, AffineExpr()))
      return loop.emitOpError(
          "expected extents that depend only on the plan's sizes");
    bool hasRoles = !kernel.front().getOps<RolesOp>().empty();
    launch.setTiles(getPlanMap(tiles));
    launch.setThreads(
        (schedule.getWarps() + (hasRoles ? schedule.countCopyWarps() : 0)) *
        kWarpSize);
    launch.setCluster(schedule.getCluster() * schedule.countSplits());
    launch.setPersistent(schedule.isPersistent());
    return success();
  }

  /// Whether few rows make each weight's one trip from memory the limit.
  bool streamsWeights() const {
    return schedule.getBand() == 1 && !schedule.isPersistent() &&
           schedule.getRows() <= kFewRowsOfTile;
  }

  /// Enough to keep memory busy between two kernels. More would push each other
  /// out of the cache.
  int64_t countEarlySteps() const {
    int64_t bytesPerSm = streamsWeights() ? 32 << 10 : 64 << 10;
    int64_t bytes = 0;
    for (CopyBoxOp copy : weightCopies) {
      SharedType tile = copy.getRing().getType().getTiles()[copy.getTile()];
      bytes += tile.getRows() * tile.getPanelBytes();
    }
    return llvm::divideCeilSigned(
        bytesPerSm, bytes * std::max<int64_t>(schedule.getBlocks(), 1));
  }

  /// Starts the first operands on their way to the L2 cache before the wait for
  /// the previous kernel. That is right even if that kernel writes them.
  void warmCache(scf::ForOp steps) {
    ImplicitLocOpBuilder b(steps.getLoc(), steps);
    Value end = arith::MinSIOp::create(
        b, steps.getUpperBound(),
        arith::AddIOp::create(b, steps.getLowerBound(),
                              buildI32(b, b.getLoc(), countEarlySteps())));
    Value isFirstTile =
        arith::CmpIOp::create(b, arith::CmpIPredicate::ult,
                              NVVM::BlockIdXOp::create(b, b.getI32Type()),
                              buildI32(b, b.getLoc(), schedule.countSplits()));
    auto elected = scf::IfOp::create(
        b, NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()));
    NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::wait);

    b.setInsertionPoint(elected.thenYield());
    auto early =
        scf::ForOp::create(b, steps.getLowerBound(), end, steps.getStep());
    limitUnrolling(early, 1);
    b.setInsertionPointToStart(early.getBody());
    IRMapping mapping;
    mapping.map(steps.getInductionVar(), early.getInductionVar());
    for (Operation &op : *steps.getBody()) {
      auto copy = dyn_cast<CopyBoxOp>(op);
      if (isScalarArithmetic(&op))
        b.clone(op, mapping);
      if (!copy)
        continue;
      // All blocks read the same rows, and would queue up for them.
      OpBuilder::InsertionGuard guard(b);
      if (!llvm::is_contained(weightCopies, copy))
        b.setInsertionPoint(scf::IfOp::create(b, isFirstTile).thenYield());
      NVVM::CpAsyncBulkTensorPrefetchOp::create(
          b, castToPointer(b, b.getLoc(), copy.getSource()),
          llvm::map_to_vector(
              copy.getCoordinates(),
              [&](Value at) { return mapping.lookupOrDefault(at); }),
          /*im2colOffsets=*/ValueRange(), NVVM::TMALoadMode::TILE,
          copy.getOnce() ? buildEvictFirst(b, b.getLoc()) : Value());
    }
  }

  /// Lets the kernel set up while its predecessor ends, and its successor while
  /// it does.
  void overlapWithNeighbours(ForTilesOp loop) {
    OpBuilder builder(kernel.getBody().findAncestorOpInRegion(*loop));
    const TensorAtom *atom =
        findTensorAtom(schedule.getAtom().value_or(Atom::Fma));
    auto roles = loop->getParentOfType<RolesOp>();
    auto steps =
        weightCopies.empty()
            ? scf::ForOp()
            : dyn_cast<scf::ForOp>(weightCopies.front()->getParentOp());
    launch.setDependent(true);
    if (atom && atom->decodes() && roles && steps && !loop.getGroups()) {
      for (CopyBoxOp copy : weightCopies)
        copy.setOnce(streamsWeights());
      warmCache(steps);
      builder.setInsertionPointToStart(&roles.getCompute().front());
      NVVM::GriddepcontrolOp::create(builder, kernel.getLoc(),
                                     NVVM::GridDepActionKind::wait);
      // The successor's first weights then fill the time that memory would
      // idle.
      builder.setInsertionPointToEnd(&roles.getCopy().front());
      NVVM::GriddepcontrolOp::create(
          builder, kernel.getLoc(), NVVM::GridDepActionKind::launch_dependents);
      return;
    }
    for (auto action : {NVVM::GridDepActionKind::wait,
                        NVVM::GridDepActionKind::launch_dependents})
      NVVM::GriddepcontrolOp::create(builder, kernel.getLoc(), action);
  }

  LogicalResult dropUnusedParameters() {
    BitVector unused(kernel.getNumArguments());
    for (BlockArgument argument : kernel.getArguments())
      unused[argument.getArgNumber()] = argument.use_empty();
    launch->eraseOperands(unused);
    return kernel.eraseArguments(unused);
  }

  PlanLaunchOp launch;
  gpu::GPUFuncOp kernel;
  ScheduleAttr schedule;
  SmallVector<Value> sizes;
  SmallVector<CopyBoxOp> weightCopies;
};

struct PlanLaunch : qgemm::impl::PlanLaunchPassBase<PlanLaunch> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    auto plan = [&](PlanLaunchOp launch, gpu::GPUFuncOp kernel,
                    ScheduleAttr schedule) {
      return launch.getTiles()
                 ? success()
                 : LaunchPlanner(launch, kernel, schedule).run(*target);
    };
    if (!target || failed(forEachLaunch(getOperation(), plan)))
      signalPassFailure();
  }
};

} // namespace
