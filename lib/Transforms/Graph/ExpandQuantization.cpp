#include "qgemm/Transforms/Passes.h"

#include "FormulaEmitter.h"
#include "SixBitCodes.h"
#include "StagedBuilder.h"

#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/QuantOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_EXPANDQUANTIZATIONPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

using Kind = Formula::Kind;

/// Follows the steps in the description of `qgemm.quantize`.
class QuantizeExpansion {
public:
  QuantizeExpansion(OpBuilder &builder, QuantizeOp op, Recipe recipe)
      : builder(builder), op(op), format(op.getFormat()),
        recipe(std::move(recipe)), staged(op.getLoc(), format.getBlock()),
        emitter(staged, op) {}

  SmallVector<Value> build() {
    Value global = format.getGlobalType() ? bindGlobalScale() : Value();
    bindStatistics();
    Value scale = bindScale();
    Value zero = format.getZeroType() ? bindZeroPoint() : Value();
    emitter.bind(
        Kind::Element,
        buildWiden(staged, staged.addInput(op.getSource(), Stage::PerElement)));

    staged.addResult(store(recipe.code, format.getCodeType()),
                     Stage::PerElement);
    if (!op.getScales()) {
      staged.addResult(scale, Stage::PerBlock);
      if (zero)
        staged.addResult(zero, Stage::PerBlock);
    }
    if (global && !op.getGlobal() && !op.getInverseGlobal())
      staged.addResult(global, Stage::PerTensor);
    return staged.emit(builder);
  }

private:
  Value store(const Formula &formula, Type type) {
    return buildNarrow(staged, emitter.emit(formula, type), type,
                       /*saturate=*/true, format.getIsUnsigned());
  }

  /// Combines the source's elements, or their magnitudes, over each `block`.
  Value reduce(Combiner combiner, bool takeMagnitudes,
               ArrayRef<int64_t> block) {
    ImplicitLocOpBuilder located(op.getLoc(), builder);
    Value source = op.getSource();
    if (takeMagnitudes || !getElementTypeOrSelf(source).isF32()) {
      source =
          mapElements(located, op.getLoc(), source, [&](ValueRange x) {
            Value wide = buildWiden(located, x.front());
            return SmallVector<Value>{
                takeMagnitudes ? math::AbsFOp::create(located, wide) : wide};
          }).front();
    }
    if (block.empty())
      return source;
    return BlockReduceOp::create(located, combiner, source, block);
  }

  Value addLargestMagnitude(ArrayRef<int64_t> block, Stage stage) {
    Value tensor = reduce(Combiner::Maximum, /*takeMagnitudes=*/true, block);
    if (stage == Stage::PerTensor && isa<VectorType>(tensor.getType()))
      tensor = vector::ExtractOp::create(builder, op.getLoc(), tensor,
                                         SmallVector<int64_t>(block.size()));
    else if (stage == Stage::PerTensor && !block.empty())
      tensor = tensor::CollapseShapeOp::create(
          builder, op.getLoc(), tensor, ArrayRef<ReassociationIndices>());
    Value largest = staged.addInput(tensor, stage);
    // The maximum of an empty block is -inf.
    for (auto [extent, size] :
         llvm::zip_equal(op.getSource().getType().getShape(), block))
      if (size == kWholeDimension &&
          (ShapedType::isDynamic(extent) || extent == 0))
        return arith::MaximumFOp::create(
            staged, largest,
            arith::ConstantOp::create(staged, staged.getF32FloatAttr(0)));
    return largest;
  }

  /// Returns `g`.
  Value bindGlobalScale() {
    bool isInverse = !!op.getInverseGlobal();
    Value value;
    if (Value given = isInverse ? op.getInverseGlobal() : op.getGlobal()) {
      value = staged.addInput(given, Stage::PerTensor);
    } else {
      SmallVector<int64_t> whole(format.getBlock().size(), kWholeDimension);
      emitter.bind(Kind::TensorMax,
                   addLargestMagnitude(whole, Stage::PerTensor));
      isInverse = recipe.isGlobalInverse;
      value = store(recipe.global, format.getGlobalType());
    }
    Value reciprocal = emitter.emitReciprocal(value);
    if (isInverse)
      std::swap(value, reciprocal);
    emitter.bind(Kind::Global, value);
    emitter.bind(Kind::InverseGlobal, reciprocal);
    return value;
  }

  bool reads(Kind variable) {
    if (recipe.code.reads(variable))
      return true;
    return !op.getScales() &&
           (recipe.scale.reads(variable) ||
            (format.getZeroType() && recipe.zero.reads(variable)));
  }

  void bindStatistics() {
    bool hasShape = !!op.getScales();
    for (auto [variable, combiner] : {std::pair{Kind::Least, Combiner::Minimum},
                                      {Kind::Greatest, Combiner::Maximum}}) {
      if (!reads(variable))
        continue;
      Value tensor =
          reduce(combiner, /*takeMagnitudes=*/false, format.getBlock());
      emitter.bind(variable, staged.addInput(tensor, Stage::PerBlock));
      hasShape = true;
    }
    // Even constant scales need one input that has an element per block.
    if (reads(Kind::BlockMax) || !hasShape)
      emitter.bind(Kind::BlockMax,
                   addLargestMagnitude(format.getBlock(), Stage::PerBlock));
  }

  /// Returns the stored scale.
  Value bindScale() {
    Type type = format.getScaleType();
    bool isPowerOfTwo = isa<Float8E8M0FNUType>(type);
    Value stored, unrounded;
    if (op.getScales()) {
      stored = staged.addInput(op.getScales(), Stage::PerBlock);
      unrounded = buildWiden(staged, stored);
    } else {
      stored = store(recipe.scale, type);
      unrounded = emitter.emit(recipe.scale, staged.getF32Type());
      isPowerOfTwo |= type.isF32() && emitter.isPowerOfTwo(recipe.scale);
      if (type.isF32())
        emitter.defineScale(recipe.scale);
    }
    emitter.bind(Kind::UnroundedScale, unrounded);
    emitter.bind(Kind::Scale, buildWiden(staged, stored), isPowerOfTwo);
    return stored;
  }

  /// Returns the stored zero point.
  Value bindZeroPoint() {
    Value stored = op.getZeroPoints()
                       ? staged.addInput(op.getZeroPoints(), Stage::PerBlock)
                       : store(recipe.zero, format.getZeroType());
    emitter.bind(Kind::ZeroPoint,
                 buildWiden(staged, stored, format.getIsUnsigned()));
    return stored;
  }

  OpBuilder &builder;
  QuantizeOp op;
  FormatAttr format;
  Recipe recipe;
  StagedBuilder staged;
  FormulaEmitter emitter;
};

Value expandDequantize(OpBuilder &builder, DequantizeOp op) {
  FormatAttr format = op.getFormat();
  StagedBuilder staged(op.getLoc(), format.getBlock());
  auto read = [&](Value tensor, Stage stage) {
    return buildWiden(staged, staged.addInput(tensor, stage),
                      format.getIsUnsigned());
  };
  Value value = read(op.getCodes(), Stage::PerElement);
  if (op.getZeroPoints())
    value = arith::SubFOp::create(staged, value,
                                  read(op.getZeroPoints(), Stage::PerBlock));
  value = arith::MulFOp::create(staged, value,
                                read(op.getScales(), Stage::PerBlock));
  if (op.getGlobal())
    value = arith::MulFOp::create(staged, value,
                                  read(op.getGlobal(), Stage::PerTensor));
  if (op.getOffsets())
    value = arith::AddFOp::create(staged, value,
                                  read(op.getOffsets(), Stage::PerBlock));
  staged.addResult(buildNarrow(staged, value, op.getType().getElementType(),
                               /*saturate=*/false),
                   Stage::PerElement);
  return staged.emit(builder).front();
}

struct ExpandQuantizationPass
    : qgemm::impl::ExpandQuantizationPassBase<ExpandQuantizationPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    bool mayHaveChanged = false;
    getOperation()->walk([&](Operation *op) {
      if (!isa<QuantizeOp, DequantizeOp, PackOp, UnpackOp>(op))
        return;
      mayHaveChanged = true;
      rewriter.setInsertionPoint(op);
      if (Value expanded = expandSixBitCodes(rewriter, op))
        return rewriter.replaceOp(op, expanded);
      if (auto dequantize = dyn_cast<DequantizeOp>(op))
        return rewriter.replaceOp(op, expandDequantize(rewriter, dequantize));
      auto quantize = dyn_cast<QuantizeOp>(op);
      if (!quantize)
        return;
      FailureOr<Recipe> recipe = quantize.resolveRecipe();
      if (failed(recipe))
        return signalPassFailure();
      rewriter.replaceOp(
          op, QuantizeExpansion(rewriter, quantize, *recipe).build());
    });
    if (!mayHaveChanged)
      markAllAnalysesPreserved();
  }
};

} // namespace
