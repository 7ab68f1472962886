#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Emission/Threads.h"

#include "Counters.h"
#include "Fragments.h"

#include "qgemm/Atoms/Instructions.h"
#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Distributions/SortedRows.h"
#include "qgemm/Emission/Operands.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_DISTRIBUTEPASS
#include "qgemm/Conversion/KernelPasses.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr StringLiteral kChangesThreads =
    "expected layouts in which no element changes threads";

/// A global that holds the constant's elements, each in whole bytes.
Value buildConstantPointer(ImplicitLocOpBuilder &b, ConstantBufferOp op,
                           SymbolTableCollection &symbols) {
  auto dense = cast<DenseElementsAttr>(op.getValue());
  unsigned bits = op.getType().getElementType().getIntOrFloatBitWidth();
  SmallVector<APInt> elements;
  if (isa<FloatType>(dense.getElementType()))
    for (const APFloat &value : dense.getValues<APFloat>())
      elements.push_back(value.bitcastToAPInt().zext(bits));
  else
    for (const APInt &value : dense.getValues<APInt>())
      elements.push_back(value.zext(bits));
  Type word = b.getIntegerType(bits);
  auto contents = DenseElementsAttr::get(
      RankedTensorType::get(dense.size(), word), elements);
  OpBuilder detached(b.getContext());
  auto global = LLVM::GlobalOp::create(
      detached, op.getLoc(), LLVM::LLVMArrayType::get(word, dense.size()),
      /*isConstant=*/true, LLVM::Linkage::Internal, "qgemm_constant", contents,
      op.getType().getAlignment(),
      static_cast<unsigned>(NVVM::NVVMMemorySpace::Global));
  symbols.getSymbolTable(op->getParentOfType<gpu::GPUModuleOp>())
      .insert(global);
  return LLVM::AddressOfOp::create(b, global);
}

/// Rewrites the ops that depend on a layout. Their operands and results are
/// vectors already, which is all that elementwise ops and loops need.
class Distributor {
public:
  Distributor(const Chip &chip, DenseMap<Value, LayoutAttr> &layouts)
      : chip(chip), layouts(layouts) {}

  LogicalResult rewrite(Operation *op) {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    if (auto store = dyn_cast<StoreOp>(op)) {
      Value tile = op->getOperand(0);
      FailureOr<Offsets> offsets = spreadOffsets(b, store, tile);
      if (failed(offsets))
        return op->emitOpError(kChangesThreads);
      LayoutAttr layout = layouts.lookup(tile);
      if (!*offsets)
        std::tie(tile, layout) = shares.getShare(tile, layout);
      if (*offsets || !buildTransposedStore(b, store, tile, layout))
        buildStore(b, store, tile, layout, *offsets);
      op->erase();
      return success();
    }
    if (auto prefetch = dyn_cast<PrefetchRowsOp>(op)) {
      buildPrefetches(b, prefetch);
      op->erase();
      return success();
    }
    if (auto report = dyn_cast<ReportOp>(op)) {
      buildReport(b, report, op->getOperand(0));
      op->erase();
      return success();
    }
    if (auto copy = dyn_cast<CopyElementsOp>(op)) {
      buildElementCopies(b, copy);
      op->erase();
      return success();
    }
    if (auto copy = dyn_cast<CopyOp>(op);
        copy && getFiller(copy.getRing()) != Filler::Engine) {
      if (failed(buildCopies(b, copy)))
        return failure();
      op->erase();
      return success();
    }
    if (auto copy = dyn_cast<CopyOp>(op); copy && SortedRows(copy)) {
      if (failed(buildSortedCopies(b, copy)))
        return failure();
      op->erase();
      return success();
    }
    if (auto start = dyn_cast<MmaStartOp>(op))
      return packOperands(b, start);
    if (auto combination = dyn_cast<CombineOp>(op))
      return combine(b, combination);
    if (Reduction(op))
      return reduce(b, op);
    if (isa<LocalStoreOp, ShareOp>(op))
      return storeShared(b, op);
    if (auto load = dyn_cast<LoadScalarOp>(op)) {
      Value pointer = castToPointer(b, b.getLoc(), load.getBuffer());
      load.replaceAllUsesWith(
          LLVM::LoadOp::create(
              b, load.getType(),
              LLVM::GEPOp::create(b, pointer.getType(), load.getType(), pointer,
                                  Value(arith::ConstantIntOp::create(
                                      b, int64_t(load.getOffset()), 64))))
              .getResult());
      op->erase();
      return success();
    }
    if (auto prologue = dyn_cast<PrologueOp>(op)) {
      inlinePrologue(b, prologue);
      op->erase();
      return success();
    }
    if (auto arrival = dyn_cast<ArriveOp>(op)) {
      arrival.replaceAllUsesWith(buildArrival(b, arrival));
      op->erase();
      return success();
    }
    if (auto barrier = dyn_cast<qgemm::BarrierOp>(op)) {
      buildBarrier(b, barrier);
      op->erase();
      return success();
    }
    if (Value dealt = shares.compute(b, op))
      return replace(op, dealt);
    if (!isa<LoadOp, ReadOp, GatherOp, ColumnOp, MmaOp, qgemm::IndexOp,
             BlockBroadcastOp, ExchangeOp, LookupOp, PackOp, UnpackOp,
             tensor::ExtractSliceOp>(op))
      return success();
    Value replacement = buildReplacement(b, op);
    if (!replacement)
      return op->emitOpError(kChangesThreads);
    return replace(op, replacement);
  }

  void finish() { shares.collect(); }

private:
  LogicalResult replace(Operation *op, ValueRange fragments) {
    for (auto [result, fragment] : llvm::zip(op->getResults(), fragments)) {
      LayoutAttr layout = layouts.lookup(result);
      layouts[fragment] = layout;
    }
    op->replaceAllUsesWith(fragments);
    op->erase();
    return success();
  }

  template <typename OpTy>
  FailureOr<Offsets> spreadOffsets(ImplicitLocOpBuilder &b, OpTy op,
                                   Value tile) {
    if (op.getOffsetsMutable().empty())
      return Offsets();
    Value offsets = op.getOffsetsMutable()[0].get();
    return Offsets::create(b, offsets, layouts.lookup(offsets),
                           layouts.lookup(tile), op.getMultiple());
  }

  LogicalResult reduce(ImplicitLocOpBuilder &b, Operation *op) {
    LayoutAttr fine = layouts.lookup(op->getOperand(0)),
               coarse = layouts.lookup(op->getResult(0));
    auto allHave = [&](ValueRange tiles, LayoutAttr layout) {
      return layout && llvm::all_of(tiles, [&](Value tile) {
               return layouts.lookup(tile) == layout;
             });
    };
    if (!allHave(op->getOperands(), fine) ||
        !allHave(op->getResults(), coarse) ||
        fine.coarsen(divide(fine, coarse)) != coarse)
      return op->emitOpError(kChangesThreads);
    return replace(op,
                   reduceFragments(b, op, fine, divide(fine, coarse), shares));
  }

  /// A role fills it once, before its tiles.
  Value getSharedTable(LookupOp op) {
    Operation *place = op->getParentOfType<ForTilesOp>();
    Value table = op.getTable();
    auto constant = table.getDefiningOp<ConstantBufferOp>();
    if (!place || (!constant &&
                   place->isAncestor(table.getParentRegion()->getParentOp())))
      place = op;
    else if (constant && place->isAncestor(constant))
      constant->moveBefore(place);
    ImplicitLocOpBuilder b(op.getLoc(), place);
    Value &shared = tables[{place, table, op.getCount()}];
    if (!shared)
      shared = shareTable(b, table, int64_t(op.getCount()));
    return place == op ? std::exchange(shared, {}) : shared;
  }

  static Extents divide(LayoutAttr fine, LayoutAttr coarse) {
    return {fine.getShape()[0] / coarse.getShape()[0],
            fine.getShape()[1] / coarse.getShape()[1]};
  }

  LogicalResult storeShared(ImplicitLocOpBuilder &b, Operation *op) {
    Value tile = op->getOperand(0);
    LayoutAttr layout = layouts.lookup(tile);
    auto share = dyn_cast<ShareOp>(op);
    Value target =
        share ? buildNextPlace(b, share.getType()) : op->getOperand(1);
    // An operand is cheapest to decode word by word.
    if (share &&
        layout.getRun() * getStorageBytes(getElementTypeOrSelf(tile)) % 4 ==
            0) {
      SmallVector<Value> words = packOperand(b, tile, /*stride=*/1);
      tile = vector::FromElementsOp::create(
          b, VectorType::get(int64_t(words.size()), b.getI32Type()), words);
    }
    if (failed(buildLocalStore(b, target, tile, layout)))
      return op->emitOpError(
          "expected a layout that keeps the bits of its coordinates apart");
    if (share) {
      ProxyFenceOp::create(b);
      share.replaceAllUsesWith(target);
    }
    op->erase();
    return success();
  }

  LogicalResult packOperands(ImplicitLocOpBuilder &b, MmaStartOp op) {
    auto replace = [&](OpOperand &use, ArrayRef<Value> words) {
      use.set(vector::FromElementsOp::create(
          b, VectorType::get(int64_t(words.size()), b.getI32Type()), words));
    };
    OpOperand &rhs = op.getRhsMutable();
    if (LayoutAttr layout = layouts.lookup(rhs.get());
        layout && isa<VectorType>(rhs.get().getType())) {
      int64_t bytes = getStorageBytes(getElementTypeOrSelf(rhs.get()));
      if (layout.getRun() * bytes % 4 != 0)
        return op.emitOpError()
               << "expected a layout of whole words, but got " << layout;
      int64_t words =
          cast<VectorType>(rhs.get().getType()).getNumElements() * bytes / 4;
      replace(rhs, gainsFromBranch(rhs.get(), /*stride=*/1)
                       ? packWithBranch(b, rhs.get(), /*stride=*/1,
                                        llvm::to_vector(llvm::seq(words)))
                       : packOperand(b, rhs.get(), /*stride=*/1));
    }
    for (auto [side, use] : llvm::enumerate(op.getScalesMutable())) {
      LayoutAttr layout = layouts.lookup(use.get());
      if (!layout)
        continue;
      int64_t count = layout.getShape()[1];
      Extents shape = {op.getLhs().getType().getRows(),
                       getAsTensor(op.getRhs().getType()).getDimSize(0)};
      if (layout != op.getAtom().getScaleLayout({shape, 0, 0}, side, count))
        return op.emitOpError(kChangesThreads);
      replace(use, packScales(b, use.get(),
                              op.getLhs().getType().getColumns() / count));
    }
    return success();
  }

  LogicalResult combine(ImplicitLocOpBuilder &b, CombineOp op) {
    for (Value value : op.getBody()->getArguments())
      if (cast<VectorType>(value.getType()).getNumElements() % 4 != 0)
        return op->emitOpError("expected tiles of a multiple of 4 registers");
    SmallVector<Value> totals = buildCombination(b, op);
    IRRewriter(b).inlineBlockBefore(op.getBody(), b.getInsertionBlock(),
                                    b.getInsertionPoint(), totals);
    op.erase();
    return success();
  }

  Value takeColumn(ImplicitLocOpBuilder &b, ColumnOp op, LayoutAttr from,
                   LayoutAttr to) {
    int64_t columns = from.getShape()[1];
    if (from != LayoutAttr::getSimplified(
                    b.getContext(), to.getDigits(to.getRows().empty() ? 1 : 0),
                    {{Owner::Reg, columns}}))
      return {};
    SmallVector<int64_t> picked;
    for (size_t row = 0; row < to.getRegisterOffsets().size(); ++row)
      picked.push_back(int64_t(row * columns + op.getNumber()));
    return vector::ShuffleOp::create(b, op->getOperand(0), op->getOperand(0),
                                     picked);
  }

  /// Null unless the layouts are ones that the atom would have chosen.
  Value multiply(ImplicitLocOpBuilder &b, MmaOp op, VectorType type) {
    MmaAtom atom = op.getAtomAttr();
    std::array<Value, 2> operands = {op->getOperand(0), op->getOperand(1)};
    std::array<LayoutAttr, 2> own = {layouts.lookup(operands[0]),
                                     layouts.lookup(operands[1])};
    LayoutAttr sums = layouts.lookup(op->getResult(0));
    WarpRole role = getRole(b);
    Arrangement plan = {sums.getShape(),
                        role.warps,
                        sums.getRun(),
                        own[1].getRun(),
                        getStorageBytes(getElementTypeOrSelf(operands[1])),
                        role.teams};
    if (sums != atom.getSumLayout(plan))
      return {};
    auto isLaidOut = [&](unsigned side, bool isColumnMajor) {
      plan.isColumnMajor = isColumnMajor;
      return own[side] ==
             atom.getOperandLayout(plan, side, own[1].getShape()[1]);
    };
    for (unsigned side : {0, 1})
      if (!isLaidOut(side, /*isColumnMajor=*/true) &&
          !isLaidOut(side, /*isColumnMajor=*/false))
        return {};
    for (auto [side, scales] : llvm::enumerate(op.getScales()))
      if (LayoutAttr layout = layouts.lookup(scales);
          layout != atom.getScaleLayout(plan, side, layout.getShape()[1]))
        return {};
    auto markAsSums = [&](Value value) { layouts[value] = sums; };
    Value before =
        op.getAccumulatorMutable().empty() ? Value() : op->getOperand(2);
    return atom.buildInstructions(b, {op, operands, own, before, sums, type,
                                      op.getScales(), chip, markAsSums});
  }

  Value buildReplacement(ImplicitLocOpBuilder &b, Operation *op) {
    Value source = op->getOperand(0), result = op->getResult(0);
    auto type = cast<VectorType>(result.getType());
    if (auto load = dyn_cast<LoadOp>(op)) {
      FailureOr<Offsets> offsets = spreadOffsets(b, load, result);
      if (failed(offsets))
        return {};
      return buildLoad(b, load, layouts.lookup(result), type, *offsets);
    }
    if (auto read = dyn_cast<ReadOp>(op))
      return buildRead(b, read, layouts.lookup(result), type);
    if (auto gather = dyn_cast<GatherOp>(op))
      return buildGather(b, gather, layouts.lookup(result), type);
    if (auto column = dyn_cast<ColumnOp>(op))
      return takeColumn(b, column, layouts.lookup(source),
                        layouts.lookup(result));
    if (auto mma = dyn_cast<MmaOp>(op))
      return multiply(b, mma, type);
    if (auto index = dyn_cast<qgemm::IndexOp>(op))
      return buildIndices(b, index, layouts.lookup(result), type);

    if (auto lookup = dyn_cast<LookupOp>(op)) {
      if (layouts.lookup(op->getOperand(1)) != layouts.lookup(result))
        return {};
      return lookUpFragment(b, getSharedTable(lookup), op->getOperand(1),
                            type.getElementType());
    }
    if (auto exchange = dyn_cast<ExchangeOp>(op))
      return exchangeFragments(b, op->getOperands(), layouts.lookup(result),
                               exchange.getColumns());
    if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
      return sliceFragment(b, source, layouts.lookup(source),
                           layouts.lookup(result), slice.getStaticOffsets());

    LayoutAttr fine = layouts.lookup(source), coarse = layouts.lookup(result);
    if (isa<BlockBroadcastOp, UnpackOp>(op))
      std::swap(fine, coarse);
    Extents block = divide(fine, coarse);
    if (fine.coarsen(block) != coarse || op->hasAttr("order"))
      return {};
    if (isa<BlockBroadcastOp>(op))
      return broadcastFragment(b, source, fine, block);
    if (isa<PackOp>(op))
      return packFragment(b, source, fine, type);
    return unpackFragment(b, source, fine, type);
  }

  const Chip &chip;
  DenseMap<Value, LayoutAttr> &layouts;
  DealtResults shares;
  DenseMap<std::tuple<Operation *, Value, uint64_t>, Value> tables;
};

/// Those who share a K loop would otherwise each store a part of the sum.
LogicalResult expectCombinations(gpu::GPUFuncOp kernel) {
  for (ForTilesOp tiles : collectOps<ForTilesOp>(kernel)) {
    WarpRole role = WarpRole::of(tiles);
    if ((role.teams > 1 || tiles.getDealing().scope) && findKLoop(tiles) &&
        !containsOp<CombineOp>(tiles))
      return tiles.emitOpError(
          "expected its sums to be combined; run --qgemm-split-k");
  }
  return success();
}

LogicalResult distribute(gpu::GPUFuncOp kernel, const Chip &chip) {
  if (failed(expectNoDecisions(kernel)) || failed(expectCombinations(kernel)))
    return failure();
  DenseMap<Value, LayoutAttr> layouts;
  auto toFragment = [&](Value tile, RankedTensorType type) -> Type {
    int64_t warps = WarpRole::of(tile.getParentRegion()).warps;
    auto layout = dyn_cast_if_present<LayoutAttr>(type.getEncoding());
    if (!layout || ArrayRef<int64_t>(layout.getShape()) != type.getShape() ||
        uint64_t(layout.getUsedBits(Owner::Warp)) >=
            llvm::bit_ceil<uint64_t>(warps)) {
      emitError(tile.getLoc())
          << "expected a tile with a layout of its shape for " << warps
          << " warps, but got " << type;
      return {};
    }
    layouts[tile] = layout;
    return VectorType::get(int64_t(layout.getRegisterOffsets().size()),
                           type.getElementType());
  };
  DenseMap<Operation *, std::pair<MmaAtom, Extents>> kLoops;
  WalkResult unsplit = kernel.walk([&](Operation *any) -> WalkResult {
    if (isa<AccumulateOp>(any))
      return any->emitOpError(
          "expected to be MMAs already; run --qgemm-promote-sums");
    auto op = dyn_cast<MmaOp>(any);
    if (!op)
      return WalkResult::advance();
    MmaAtom atom = op.getAtomAttr();
    if (atom.runsAlone())
      return op.emitOpError(
          "expected to be split already; run --qgemm-pipeline");
    kLoops.try_emplace(
        op->getParentOp(), atom,
        Extents{op.getType().getDimSize(0), op.getType().getDimSize(1)});
    return atom.require(chip, getElementTypeOrSelf(op.getLhs()), op.getLoc());
  });
  if (unsplit.wasInterrupted() || failed(retypeTiles(kernel, toFragment)))
    return failure();
  for (LocalBufferOp op : collectOps<LocalBufferOp>(kernel))
    allocateLocal(op);
  Distributor distributor(chip, layouts);
  if (kernel
          .walk([&](Operation *op) -> WalkResult {
            return distributor.rewrite(op);
          })
          .wasInterrupted())
    return failure();
  distributor.finish();
  removeRedundantOps(kernel);
  kernel.walk([&](scf::ForOp loop) {
    if (auto found = kLoops.find(loop); found != kLoops.end())
      found->second.first.finishLoop(loop, found->second.second);
    loop->removeAttr(kLateOperandsAttr);
    loop->removeAttr(kFollowsAttr);
  });
  return success();
}

struct Distribute : qgemm::impl::DistributePassBase<Distribute> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    auto run = [&](gpu::GPUFuncOp kernel) {
      return distribute(kernel, *target);
    };
    if (!target || failed(forEachKernel(getOperation(), run)))
      return signalPassFailure();
    // They are numbered in the order of the kernels.
    SymbolTableCollection symbols;
    for (ConstantBufferOp op : collectOps<ConstantBufferOp>(getOperation())) {
      ImplicitLocOpBuilder b(op.getLoc(), op);
      if (failed(replaceCasts(op, buildConstantPointer(b, op, symbols))))
        return signalPassFailure();
    }
  }
};

} // namespace
