#include "qgemm/Conversion/KernelPasses.h"
#include "qgemm/Utils/PassUtils.h"

#include "Fragments.h"

#include "qgemm/Dialect/Atoms.h"
#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Emission/Operands.h"

#include "mlir/IR/Matchers.h"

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

/// The result of the loop in which `op` alone adds to `sums`, if they start
/// with a value that is the same in any layout.
Value findCarriedSums(MmaOp op, Value sums) {
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  auto carried = dyn_cast_if_present<BlockArgument>(sums);
  SplatElementsAttr splat;
  if (!loop || !carried || carried.getOwner() != loop.getBody() ||
      !carried.hasOneUse() || !op->hasOneUse() ||
      loop.getTiedLoopYieldedValue(carried)->get() != op->getResult(0) ||
      !matchPattern(loop.getTiedLoopInit(carried)->get(), m_Constant(&splat)))
    return {};
  return loop.getTiedLoopResult(carried);
}

/// ptxas gains nothing from a longer body, and would spend registers on it.
/// Only a few steps on a single fragment are better off without a loop.
void chooseUnrolling(scf::ForOp loop, ScheduleAttr schedule) {
  constexpr uint64_t kFewSteps = 4;
  auto mmas = loop.getOps<MmaOp>();
  if (mmas.empty())
    return;
  const TensorAtom &atom = *findTensorAtom((*mmas.begin()).getAtom());
  std::optional<APInt> trips = loop.getStaticTripCount();
  bool isTiny = atom.has(AtomTraits::Opaque) &&
                schedule.getPartShape() == atom.unit && trips &&
                trips->ugt(1) && trips->ule(kFewSteps);
  limitUnrolling(loop, isTiny ? trips->getZExtValue() : 1);
}

/// Rewrites the ops that depend on a layout. Their operands and results are
/// vectors already, which is all that elementwise ops and loops need.
class Distributor {
public:
  Distributor(ScheduleAttr schedule, const Chip &chip,
              DenseMap<Value, LayoutAttr> &layouts)
      : schedule(schedule), chip(chip), layouts(layouts) {}

  LogicalResult rewrite(Operation *op) {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    if (auto store = dyn_cast<StoreOp>(op)) {
      Value tile = op->getOperand(0);
      FailureOr<Offsets> offsets = spreadOffsets(b, store, tile);
      if (failed(offsets))
        return op->emitOpError(kChangesThreads);
      buildStore(b, store, tile, layouts.lookup(tile), schedule, *offsets);
      op->erase();
      return success();
    }
    if (auto report = dyn_cast<ReportOp>(op)) {
      buildReport(b, report, op->getOperand(0));
      op->erase();
      return success();
    }
    if (auto copy = dyn_cast<CopyElementsOp>(op)) {
      buildElementCopies(b, copy, schedule);
      op->erase();
      return success();
    }
    if (auto copy = dyn_cast<CopyOp>(op);
        copy && getFiller(copy.getRing()) != Filler::Engine) {
      if (failed(buildCopies(b, copy, schedule)))
        return failure();
      op->erase();
      return success();
    }
    if (auto start = dyn_cast<MmaStartOp>(op))
      return packOperands(b, start);
    if (isa<SumSplitsOp>(op))
      return sumSplits(b, op);
    if (!isa<LoadOp, ReadOp, GatherOp, ColumnOp, MmaOp, qgemm::IndexOp,
             BlockBroadcastOp, BlockReduceOp, PackOp, UnpackOp,
             tensor::ExtractSliceOp>(op))
      return success();
    Value result = op->getResult(0), replacement = buildReplacement(b, op);
    if (!replacement)
      return op->emitOpError(kChangesThreads);
    LayoutAttr layout = layouts.lookup(result);
    layouts[replacement] = layout;
    result.replaceAllUsesWith(replacement);
    op->erase();
    return success();
  }

private:
  template <typename OpTy>
  FailureOr<Offsets> spreadOffsets(ImplicitLocOpBuilder &b, OpTy op,
                                   Value tile) {
    if (op.getOffsetsMutable().empty())
      return Offsets();
    Value offsets = op.getOffsetsMutable()[0].get();
    return Offsets::create(b, offsets, layouts.lookup(offsets),
                           layouts.lookup(tile), op.getMultiple());
  }

  LogicalResult packOperands(ImplicitLocOpBuilder &b, MmaStartOp op) {
    auto replace = [&](OpOperand &use, ArrayRef<Value> words) {
      use.set(vector::FromElementsOp::create(
          b, VectorType::get(int64_t(words.size()), b.getI32Type()), words));
    };
    OpOperand &rhs = op.getRhsMutable();
    if (LayoutAttr layout = layouts.lookup(rhs.get())) {
      int64_t bytes = getStorageBytes(getElementTypeOrSelf(rhs.get()));
      if (layout.getRun() * bytes % 4 != 0)
        return op.emitOpError()
               << "expected a layout of whole words, but got " << layout;
      replace(rhs, packOperand(b, rhs.get(), /*stride=*/1));
    }
    for (auto [side, use] : llvm::enumerate(op.getScalesMutable())) {
      LayoutAttr layout = layouts.lookup(use.get());
      LayoutAttr sums = layouts.lookup(op->getResult(0));
      if (!layout)
        continue;
      int64_t count = layout.getShape()[1];
      if (!sums ||
          layout != getScaleLayout(*findTensorAtom(op.getAtom()), sums,
                                   {sums.getShape(), 0, 0}, side, count))
        return op.emitOpError(kChangesThreads);
      replace(use, packScales(b, use.get(),
                              op.getLhs().getType().getColumns() / count));
    }
    return success();
  }

  LogicalResult sumSplits(ImplicitLocOpBuilder &b, Operation *op) {
    if (op->getNumOperands() == 0 ||
        llvm::any_of(op->getOperandTypes(), [](Type type) {
          return cast<VectorType>(type).getNumElements() % 4 != 0;
        }))
      return op->emitOpError("expected sums of a multiple of 4 registers");
    for (auto [result, total] :
         llvm::zip(op->getResults(),
                   buildSumOfSplits(b, op->getOperands(), schedule))) {
      LayoutAttr layout = layouts.lookup(result);
      layouts[total] = layout;
      result.replaceAllUsesWith(total);
    }
    op->erase();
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

  Value multiply(ImplicitLocOpBuilder &b, MmaOp op, VectorType type) {
    LayoutAttr rhs = layouts.lookup(op->getOperand(1)),
               sums = layouts.lookup(op->getResult(0));
    Arrangement plan = {
        sums.getShape(),
        schedule.getWarps(),
        schedule.getRun(),
        schedule.getDepthRun(),
        getStorageBytes(getElementTypeOrSelf(op->getOperand(1))),
        schedule.countTeams()};
    const TensorAtom &atom = *findTensorAtom(op.getAtom());
    if (sums != atom.getLayout(b.getContext(), plan))
      return {};
    auto isLaidOut = [&](unsigned side, bool isColumnMajor) {
      plan.isColumnMajor = isColumnMajor;
      return layouts.lookup(op->getOperand(side)) ==
             getOperandLayout(atom, sums, plan, side, rhs.getShape()[1]);
    };
    for (unsigned side : {0, 1})
      if (!isLaidOut(side, /*isColumnMajor=*/true) &&
          !isLaidOut(side, /*isColumnMajor=*/false))
        return {};
    if (atom.has(AtomTraits::Opaque))
      return multiplyOpaque(b, op, type);
    for (auto [side, scales] : llvm::enumerate(op.getScales()))
      if (LayoutAttr own = layouts.lookup(scales);
          own != getScaleLayout(atom, sums, plan, side, own.getShape()[1]))
        return {};
    return atom.usesRing() ? buildMmaSync(b, op, rhs, type, chip)
                           : buildDotProducts(b, op, rhs.getShape()[1], type);
  }

  /// Sums that a loop carries from MMA to MMA stay opaque until its end.
  Value multiplyOpaque(ImplicitLocOpBuilder &b, MmaOp op, VectorType type) {
    std::array<Value, 2> operands = {op->getOperand(0), op->getOperand(1)};
    LayoutAttr layout = layouts.lookup(op->getResult(0));
    Value before =
        op.getAccumulatorMutable().empty() ? Value() : op->getOperand(2);
    Value carried = findCarriedSums(op, before);
    Value sums = buildWmma(
        b, operands, {layouts.lookup(operands[0]), layouts.lookup(operands[1])},
        carried ? before : arith::ConstantOp::create(b, b.getZeroAttr(type)),
        schedule.getWarps());
    if (!carried) {
      sums = revealFragments(b, sums, layout, schedule.getWarps());
      return before ? arith::AddFOp::create(b, before, sums) : sums;
    }
    SmallVector<OpOperand *> uses =
        llvm::to_vector(llvm::make_pointer_range(carried.getUses()));
    b.setInsertionPointAfterValue(carried);
    Value revealed = revealFragments(b, carried, layout, schedule.getWarps());
    layouts[revealed] = layout;
    for (OpOperand *use : uses)
      use->set(revealed);
    return sums;
  }

  Value buildReplacement(ImplicitLocOpBuilder &b, Operation *op) {
    Value source = op->getOperand(0), result = op->getResult(0);
    auto type = cast<VectorType>(result.getType());
    if (auto load = dyn_cast<LoadOp>(op)) {
      FailureOr<Offsets> offsets = spreadOffsets(b, load, result);
      if (failed(offsets))
        return {};
      return buildLoad(b, load, layouts.lookup(result), type, schedule,
                       *offsets);
    }
    if (auto read = dyn_cast<ReadOp>(op))
      return buildRead(b, read, layouts.lookup(result), type);
    if (auto gather = dyn_cast<GatherOp>(op))
      return buildGather(b, gather, layouts.lookup(result), type, schedule);
    if (auto column = dyn_cast<ColumnOp>(op))
      return takeColumn(b, column, layouts.lookup(source),
                        layouts.lookup(result));
    if (auto mma = dyn_cast<MmaOp>(op))
      return multiply(b, mma, type);
    if (auto index = dyn_cast<qgemm::IndexOp>(op))
      return buildIndices(b, index, layouts.lookup(result), type);

    if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
      return sliceFragment(b, source, layouts.lookup(source),
                           layouts.lookup(result), slice.getStaticOffsets());

    LayoutAttr fine = layouts.lookup(source), coarse = layouts.lookup(result);
    if (isa<BlockBroadcastOp, UnpackOp>(op))
      std::swap(fine, coarse);
    Extents block = {fine.getShape()[0] / coarse.getShape()[0],
                     fine.getShape()[1] / coarse.getShape()[1]};
    if (fine.coarsen(block) != coarse || op->hasAttr("order"))
      return {};
    if (isa<BlockBroadcastOp>(op))
      return broadcastFragment(b, source, fine, block);
    if (isa<PackOp>(op))
      return packFragment(b, source, fine, type, schedule.getWarps());
    if (isa<UnpackOp>(op))
      return unpackFragment(b, source, fine, type);
    return reduceFragment(
        b, source, fine, block, schedule.getWarps(), [&](Value x, Value y) {
          return buildCombine(b, b.getLoc(),
                              cast<BlockReduceOp>(op).getCombiner(), x, y);
        });
  }

  ScheduleAttr schedule;
  const Chip &chip;
  DenseMap<Value, LayoutAttr> &layouts;
};

LogicalResult distribute(gpu::GPUFuncOp kernel, ScheduleAttr schedule,
                         const Chip &chip, SymbolTableCollection &symbols) {
  DenseMap<Value, LayoutAttr> layouts;
  auto toFragment = [&](Value tile, RankedTensorType type) -> Type {
    auto layout = dyn_cast_if_present<LayoutAttr>(type.getEncoding());
    if (!layout || ArrayRef<int64_t>(layout.getShape()) != type.getShape() ||
        uint64_t(layout.getUsedBits(Owner::Warp)) >=
            llvm::bit_ceil<uint64_t>(schedule.getWarps())) {
      emitError(tile.getLoc())
          << "expected a tile with a layout of its shape for "
          << schedule.getWarps() << " warps, but got " << type;
      return {};
    }
    layouts[tile] = layout;
    return VectorType::get(int64_t(layout.getRegisterOffsets().size()),
                           type.getElementType());
  };
  kernel.walk([&](scf::ForOp loop) { chooseUnrolling(loop, schedule); });
  WalkResult unsplit = kernel.walk([&](MmaOp op) -> WalkResult {
    const TensorAtom &atom = *findTensorAtom(op.getAtom());
    if (!atom.isAsync())
      return requireAtom(chip, atom, getElementTypeOrSelf(op.getLhs()),
                         op.getLoc());
    return op.emitOpError("expected to be split already; run --qgemm-pipeline");
  });
  if (unsplit.wasInterrupted() || failed(retypeTiles(kernel, toFragment)))
    return failure();
  Distributor distributor(schedule, chip, layouts);
  if (kernel
          .walk([&](Operation *op) -> WalkResult {
            return distributor.rewrite(op);
          })
          .wasInterrupted())
    return failure();
  SmallVector<ConstantBufferOp> constants;
  kernel.walk([&](ConstantBufferOp op) { constants.push_back(op); });
  for (ConstantBufferOp op : constants) {
    ImplicitLocOpBuilder b(op.getLoc(), op);
    if (failed(replaceCasts(op, buildConstantPointer(b, op, symbols))))
      return failure();
  }
  removeRedundantOps(kernel);
  kernel.walk([&](scf::ForOp loop) { sinkSharedLoads(loop, schedule); });
  return success();
}

struct Distribute : qgemm::impl::DistributePassBase<Distribute> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    SymbolTableCollection symbols;
    auto run = [&](gpu::GPUFuncOp kernel, ScheduleAttr schedule) {
      return distribute(kernel, schedule, *target, symbols);
    };
    if (!target || failed(forEachKernel(getOperation(), run)))
      signalPassFailure();
  }
};

} // namespace
