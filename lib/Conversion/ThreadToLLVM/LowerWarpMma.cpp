// Replaces the matrices around a hand-written `qgemm.mma` by a thread's shares.
#include "WarpBlocks.h"
#include "WarpMatrices.h"
#include "WarpProducts.h"

#include "qgemm/Conversion/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_LOWERWARPMMAPASS
#include "qgemm/Conversion/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kMaxThreads = 1024;
/// What a kernel may declare, on every chip.
constexpr int64_t kMaxStaticSharedBytes = 48 * 1024;

/// The most warps in a block that runs `function`.
FailureOr<int64_t> countWarps(Operation *function, MmaOp product) {
  auto count = [](DenseI32ArrayAttr extents) {
    int64_t threads = 1;
    for (int64_t extent : extents.asArrayRef())
      threads = std::clamp<int64_t>(threads * extent, 0, INT32_MAX);
    return threads;
  };
  auto getExtents = [&](StringRef name) {
    return function->getAttrOfType<DenseI32ArrayAttr>(name);
  };
  int64_t most = kMaxThreads;
  if (auto bound = getExtents(NVVM::NVVMDialect::getMaxntidAttrName()))
    most = std::clamp<int64_t>(count(bound), 1, most);
  auto kernel = dyn_cast<gpu::GPUFuncOp>(function);
  for (DenseI32ArrayAttr exact :
       {kernel ? kernel.getKnownBlockSizeAttr() : nullptr,
        getExtents(gpu::GPUDialect::KnownBlockSizeAttrHelper::getNameStr()),
        getExtents(NVVM::NVVMDialect::getReqntidAttrName())}) {
    if (!exact)
      continue;
    int64_t threads = count(exact);
    if (threads == 0 || threads % kWarpSize != 0)
      return product.emitOpError()
             << "expected a block of a multiple of " << kWarpSize
             << " threads, but got " << threads;
    most = std::min(most, threads);
  }
  if (most < kWarpSize)
    return product.emitOpError()
           << "expected a block of a multiple of " << kWarpSize
           << " threads, but got at most " << most;
  return most / kWarpSize;
}

int64_t countWorkgroupBytes(Operation *function) {
  auto kernel = dyn_cast<gpu::GPUFuncOp>(function);
  if (!kernel)
    return 0;
  int64_t bytes = 0;
  for (Value buffer : kernel.getWorkgroupAttributions())
    if (auto type = dyn_cast<MemRefType>(buffer.getType());
        type && type.hasStaticShape() && type.getElementType().isIntOrFloat())
      bytes += type.getNumElements() *
               int64_t(llvm::divideCeil(type.getElementTypeBitWidth(), 8));
  return bytes;
}

/// Declares shared memory for `warps`, and returns this warp's part of it.
FailureOr<Value> buildScratch(Operation *function, MmaOp product,
                              int64_t warps) {
  int64_t bytes = warps * kWarpScratchBytes;
  if (int64_t own = countWorkgroupBytes(function);
      own + bytes > kMaxStaticSharedBytes)
    return product.emitOpError()
           << "expected at most " << kMaxStaticSharedBytes
           << " bytes of static shared memory, but got " << own
           << " of the kernel's and " << bytes << " of scratch for " << warps
           << " warps; known_block_size tells how many there are";

  ImplicitLocOpBuilder b(product.getLoc(), product.getContext());
  auto part = LLVM::LLVMArrayType::get(b.getI8Type(), kWarpScratchBytes);
  auto global = LLVM::GlobalOp::create(
      b, LLVM::LLVMArrayType::get(part, warps), /*isConstant=*/false,
      LLVM::Linkage::Internal, "qgemm_mma_scratch", Attribute(),
      kWarpScratchAlignment,
      static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
  SymbolTable(function->getParentOp()).insert(global, function->getIterator());

  b.setInsertionPointToStart(&function->getRegion(0).front());
  Value thread = gpu::ThreadIdOp::create(b, gpu::Dimension::z);
  for (gpu::Dimension dim : {gpu::Dimension::y, gpu::Dimension::x}) {
    thread = arith::MulIOp::create(b, thread, gpu::BlockDimOp::create(b, dim));
    thread = arith::AddIOp::create(b, thread, gpu::ThreadIdOp::create(b, dim));
  }
  Value warp = arith::DivUIOp::create(
      b, thread, arith::ConstantIndexOp::create(b, kWarpSize));
  warp = arith::IndexCastOp::create(b, b.getI32Type(), warp);
  Value base = LLVM::AddressOfOp::create(b, global);
  return Value(
      LLVM::GEPOp::create(b, base.getType(), part, base, ValueRange(warp)));
}

/// What the ops that are lowered so far have left.
struct Lowered {
  /// Of the values that have an element for each block or word of a matrix.
  DenseMap<Value, WarpShare> shares;
  /// Those that other code does not use are erased, from the last to the first.
  SetVector<Operation *> obsolete;
};

/// Builds the share of a matrix that repeats a smaller vector. It follows that
/// vector back to memory where it can, so that a thread loads only its part.
class Spreader {
public:
  Spreader(ImplicitLocOpBuilder &b, const WarpLayout &layout, Lowered &lowered)
      : b(b), layout(layout), lowered(lowered) {}

  /// `source` lines up with the last dimensions of the matrix.
  Value broadcast(Value source) {
    auto type = dyn_cast<VectorType>(source.getType());
    if (!type)
      return vector::BroadcastOp::create(
          b, layout.getShareType(source.getType()), source);
    Axes axes(type.getRank());
    for (auto [dim, extent] : llvm::enumerate(type.getShape()))
      if (extent > 1)
        axes[dim] = layout.shape.size() - axes.size() + dim;
    return spread(source, axes);
  }

private:
  Value spread(Value source, const Axes &axes) {
    if (Value share = shares.lookup(source))
      return share;
    if (WarpShare held = lowered.shares.lookup(source); held.vector)
      return shares[source] = moveShare(b, held, axes, layout);
    Value share = lookThrough(source, axes);
    if (share)
      lowered.obsolete.insert(source.getDefiningOp());
    else
      share = pickShare(b, source, axes, layout);
    return shares[source] = share;
  }

  Value lookThrough(Value source, const Axes &axes) {
    Operation *op = source.getDefiningOp();
    if (!op)
      return {};
    VectorType type = layout.getShareType(getElementTypeOrSelf(source));
    if (SplatElementsAttr splat; matchPattern(source, m_Constant(&splat)))
      return arith::ConstantOp::create(b, splat.resizeSplat(type));
    if (auto read = dyn_cast<vector::TransferReadOp>(op);
        read && isPlainTransfer(read)) {
      ImplicitLocOpBuilder there(read.getLoc(), read);
      return readShare(there, read, axes, layout);
    }
    if (auto repeated = dyn_cast<vector::BroadcastOp>(op);
        repeated && !isa<VectorType>(repeated.getSourceType()))
      return broadcast(repeated.getSource());
    if (isBlockOp(op) && axes == layout.getAxes())
      return lookThroughBlocks(op);
    if (auto reshape = dyn_cast<vector::ShapeCastOp>(op))
      return lookThroughReshape(reshape, axes);
    if (!OpTrait::hasElementwiseMappableTraits(op))
      return {};
    SmallVector<Value> operands(op->getOperands());
    for (Value &operand : operands)
      if (isa<VectorType>(operand.getType()))
        operand = spread(operand, axes);
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    for (Value result : copy->getResults())
      result.setType(type.clone(getElementTypeOrSelf(result)));
    return copy->getResult(cast<OpResult>(source).getResultNumber());
  }

  /// Null unless it goes from blocks or from words in plain order to elements.
  Value lookThroughBlocks(Operation *op) {
    auto buildSource = [&](const WarpLayout &coarse) {
      return Spreader(b, coarse, lowered).broadcast(op->getOperand(0));
    };
    if (auto repeated = dyn_cast<BlockBroadcastOp>(op))
      return broadcastShare(b, repeated, layout, buildSource);
    if (auto unpack = dyn_cast<UnpackOp>(op); unpack && !unpack.getOrder())
      return unpackShare(b, unpack, layout, buildSource);
    return {};
  }

  /// Null unless it only adds or drops dimensions of extent 1.
  Value lookThroughReshape(vector::ShapeCastOp op, const Axes &axes) {
    auto getLong = [](VectorType type) {
      return llvm::filter_to_vector(type.getShape(),
                                    [](int64_t extent) { return extent > 1; });
    };
    VectorType from = op.getSourceVectorType();
    if (getLong(from) != getLong(op.getResultVectorType()))
      return {};
    Axes pending = axes, before(from.getRank());
    llvm::erase(pending, std::nullopt);
    for (int64_t dim = from.getRank() - 1; dim >= 0; --dim)
      if (from.getDimSize(dim) > 1)
        before[dim] = pending.pop_back_val();
    return spread(op.getSource(), before);
  }

  ImplicitLocOpBuilder &b;
  WarpLayout layout;
  Lowered &lowered;
  DenseMap<Value, Value> shares;
};

class Distributor {
public:
  Distributor(const Chip &chip, Value scratch) : chip(chip), scratch(scratch) {}

  void run(Operation *function, const WarpMatrices &matrices) {
    // Elementwise ops and control flow need no more than their new types.
    for (Value value : matrices.values) {
      auto type = cast<VectorType>(value.getType());
      WarpLayout layout = {{type.getDimSize(0), type.getDimSize(1)}};
      layouts[value] = layout;
      if (!isa_and_present<arith::ConstantOp>(value.getDefiningOp()))
        value.setType(layout.getShareType(type.getElementType()));
    }
    SmallVector<Operation *> ops;
    function->walk<WalkOrder::PreOrder, ForwardDominanceIterator<>>(
        [&](Operation *op) { ops.push_back(op); });
    for (Operation *op : ops) {
      ImplicitLocOpBuilder b(op->getLoc(), op);
      if (matrices.ops.contains(op))
        rewrite(b, op);
      else
        follow(b, op);
    }
    for (Operation *op : llvm::reverse(lowered.obsolete)) {
      for (Value result : op->getResults()) {
        ImplicitLocOpBuilder b(op->getLoc(), op);
        if (WarpShare held = lowered.shares.lookup(result);
            held.vector && !result.use_empty())
          result.replaceAllUsesWith(gatherMatrix(b, held));
      }
      if (op->use_empty())
        op->erase();
    }
  }

private:
  void rewrite(ImplicitLocOpBuilder &b, Operation *op) {
    b.setInsertionPointAfter(op);
    if (auto write = dyn_cast<vector::TransferWriteOp>(op)) {
      Value share = write.getValueToStore();
      writeShare(b, write, {share, layouts.at(share)});
      lowered.obsolete.insert(op);
      return;
    }
    Value old = op->getResult(0);
    SmallVector<OpOperand *> uses =
        llvm::to_vector(llvm::make_pointer_range(old.getUses()));
    WarpLayout layout = layouts.at(old);
    Value share = buildShare(b, op, layout);
    if (!share)
      return;
    layouts[share] = layout;
    for (OpOperand *use : uses)
      use->set(share);
    lowered.obsolete.insert(op);
  }

  /// Null if `op` stays.
  Value buildShare(ImplicitLocOpBuilder &b, Operation *op,
                   const WarpLayout &layout) {
    if (auto read = dyn_cast<vector::TransferReadOp>(op))
      return readShare(b, read, {0, 1}, layout);
    if (auto transpose = dyn_cast<vector::TransposeOp>(op)) {
      Value source = transpose.getVector();
      return transpose.getPermutation().front() == 0
                 ? source
                 : transposeShare(b, source, layouts.at(source).shape);
    }
    if (auto product = dyn_cast<MmaOp>(op))
      return buildWarpProduct(b,
                              {product.getLhs(), product.getRhs(),
                               product.getAccumulator(), layout.shape[0],
                               layout.shape[1],
                               layouts.at(product.getLhs()).shape[1]},
                              chip, scratch);
    if (!isa<arith::ConstantOp, vector::BroadcastOp>(op))
      return {};
    return Spreader(b, layout, lowered)
        .broadcast(isa<arith::ConstantOp>(op) ? op->getResult(0)
                                              : op->getOperand(0));
  }

  /// Keeps the blocks and words of a matrix, and what is computed from them,
  /// in the threads that hold them. Any other user gets them gathered.
  void follow(ImplicitLocOpBuilder &b, Operation *op) {
    WarpShare source;
    for (Value operand : llvm::reverse(op->getOperands()))
      if (WarpShare held = lowered.shares.lookup(operand); held.vector)
        source = held;
    bool readsMatrix = isBlockOp(op) && layouts.contains(op->getOperand(0));
    if (readsMatrix)
      source = {op->getOperand(0), layouts.at(op->getOperand(0))};
    if (!source.vector)
      return;

    if (auto write = dyn_cast<vector::TransferWriteOp>(op);
        write && isPlainTransfer(write)) {
      writeShare(b, write, source);
      lowered.obsolete.insert(op);
    } else if (WarpShare share = derive(b, op, source); share.vector) {
      lowered.shares[op->getResult(0)] = share;
      lowered.obsolete.insert(op);
    } else if (readsMatrix) {
      op->setOperand(0, gatherMatrix(b, source));
    }
  }

  /// Has no vector if the result is not to stay in shares.
  WarpShare derive(ImplicitLocOpBuilder &b, Operation *op,
                   const WarpShare &source) {
    if (auto reduce = dyn_cast<BlockReduceOp>(op))
      return reduceShare(b, reduce, source);
    if (auto pack = dyn_cast<PackOp>(op); pack && !pack.getOrder())
      return packShare(b, pack, source);
    if (!OpTrait::hasElementwiseMappableTraits(op) ||
        op->getNumResults() != 1 ||
        !canShuffle(getElementTypeOrSelf(op->getResult(0))))
      return {};
    return {Spreader(b, source.layout, lowered).broadcast(op->getResult(0)),
            source.layout};
  }

  const Chip &chip;
  Value scratch;
  /// Of the matrices, which have the types of their shares.
  DenseMap<Value, WarpLayout> layouts;
  Lowered lowered;
};

LogicalResult lowerProducts(Operation *function, const Chip &chip) {
  // The ops are lowered in the order of dominance, which dead blocks lack.
  IRRewriter rewriter(function->getContext());
  std::ignore = eraseUnreachableBlocks(rewriter, function->getRegions());
  SmallVector<MmaOp> products;
  function->walk([&](MmaOp op) {
    if (op.isWarpForm())
      products.push_back(op);
  });
  if (products.empty())
    return success();
  for (MmaOp op : products)
    if (failed(requireWarpProduct(chip, getElementTypeOrSelf(op.getLhs()),
                                  op.getLoc())))
      return failure();
  FailureOr<int64_t> warps = countWarps(function, products.front());
  if (failed(warps))
    return failure();
  FailureOr<WarpMatrices> matrices = findWarpMatrices(products);
  if (failed(matrices))
    return failure();
  FailureOr<Value> scratch = Value();
  if (hasOpaqueFragments(chip))
    scratch = buildScratch(function, products.front(), *warps);
  if (failed(scratch))
    return failure();
  Distributor(chip, *scratch).run(function, *matrices);
  return success();
}

struct LowerWarpMmaPass : qgemm::impl::LowerWarpMmaPassBase<LowerWarpMmaPass> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    if (!target)
      return signalPassFailure();
    if (!containsOp<MmaOp>(getOperation()))
      return markAllAnalysesPreserved();
    for (auto function : getOperation().getOps<FunctionOpInterface>())
      if (failed(lowerProducts(function, *target)))
        signalPassFailure();
  }
};

} // namespace
