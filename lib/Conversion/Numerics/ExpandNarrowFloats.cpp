// Reduces what `arith` and `math` do with narrow floats to `qgemm.convert`.
#include "qgemm/Emission/Expr.h"

#include "qgemm/Conversion/Passes.h"
#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_EXPANDNARROWFLOATSPASS
#include "qgemm/Conversion/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

static bool isNarrow(Type type) {
  auto element = dyn_cast<FloatType>(getElementTypeOrSelf(type));
  return element && element.getWidth() < 16;
}

static SmallVector<Type> getElementTypes(Operation *op) {
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  for (Type &type : types)
    type = getElementTypeOrSelf(type);
  return types;
}

static bool isArithmetic(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         !isa<arith::BitcastOp, arith::ConstantOp, arith::SelectOp>(op);
}

static bool isFromInteger(Operation *op) {
  return isa<arith::SIToFPOp, arith::UIToFPOp>(op);
}

static std::optional<arith::RoundingMode> getDirectedMode(Operation *op) {
  auto rounds = dyn_cast<arith::ArithRoundingModeInterface>(op);
  arith::RoundingModeAttr mode =
      rounds ? rounds.getRoundingModeAttr() : nullptr;
  if (!mode || mode.getValue() == arith::RoundingMode::to_nearest_even)
    return std::nullopt;
  return mode.getValue();
}

static Rounding getRounding(Operation *op) {
  switch (getDirectedMode(op).value_or(arith::RoundingMode::to_nearest_even)) {
  case arith::RoundingMode::downward:
    return Rounding::Down;
  case arith::RoundingMode::upward:
    return Rounding::Up;
  case arith::RoundingMode::toward_zero:
    return Rounding::TowardZero;
  default: // Only f8E8M0FNU gets here with ties away, and it rounds ties up.
    return Rounding::NearestEven;
  }
}

static bool needsExpansion(Operation *op) {
  if (!isArithmetic(op))
    return false;
  SmallVector<Type> types = getElementTypes(op);
  // LLVM would round these twice, through f32.
  if (isFromInteger(op) && types[1].isBF16() &&
      types[0].getIntOrFloatBitWidth() > 32)
    return true;
  // LLVM cannot select a conversion that names its rounding.
  if (auto truncate = dyn_cast<arith::TruncFOp>(op);
      truncate && truncate.getRoundingmode())
    return true;
  return isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op) ||
         llvm::any_of(types, isNarrow);
}

/// Why `op` cannot be computed, or nothing if it can.
static std::optional<std::string> findObstacle(Operation *op) {
  SmallVector<Type> types = getElementTypes(op);
  auto describe = [](const Twine &expected, auto found) {
    std::string text;
    llvm::raw_string_ostream(text)
        << "expected " << expected << ", but got " << found;
    return text;
  };
  if (isa<gpu::AllReduceOp, gpu::SubgroupReduceOp, memref::AtomicRMWOp,
          vector::ContractionOp, vector::FMAOp, vector::MultiDimReductionOp,
          vector::OuterProductOp, vector::ReductionOp, vector::ScanOp>(op))
    if (const Type *narrow = llvm::find_if(types, isNarrow);
        narrow != types.end())
      return describe("floats of at least 16 bits", *narrow);
  std::optional<arith::RoundingMode> mode = getDirectedMode(op);
  bool corrects = mode && !isa<Float8E8M0FNUType>(types.back());
  if (corrects && (mode == arith::RoundingMode::to_nearest_away ||
                   types.back().getIntOrFloatBitWidth() > 16))
    return describe(
        "rounding to_nearest_even, or a directed one to at most 16 bits",
        arith::stringifyRoundingMode(*mode));
  if (!needsExpansion(op))
    return std::nullopt;

  for (Type type : types) {
    if (!isa<IntegerType, Float64Type, Float32Type, Float16Type, BFloat16Type,
             Float8E4M3FNType, Float8E5M2Type, Float8E8M0FNUType,
             Float6E2M3FNType, Float6E3M2FNType, Float4E2M1FNType>(type) ||
        type.getIntOrFloatBitWidth() > 64)
      return describe(
          "f64, f32, f16, bf16, f8E4M3FN, f8E5M2, f8E8M0FNU, "
          "f6E2M3FN, f6E3M2FN, f4E2M1FN or an integer of at most 64 bits",
          type);
  }
  // These expansions need constants, which dynamic tensors do not have.
  auto tensor = dyn_cast<TensorType>(op->getResult(0).getType());
  if (tensor && !tensor.hasStaticShape() &&
      (corrects || types[0].getIntOrFloatBitWidth() > 32))
    return describe("a static shape, or this op in a linalg.generic", tensor);
  if (isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op) &&
      isNarrow(types[1]) && !isa<Float8E8M0FNUType>(types[1]))
    return describe("a scale of f8E8M0FNU or of at least 16 bits", types[1]);
  return std::nullopt;
}

/// Rounds an f32 to nearest, and steps to the next code if that went the wrong
/// way.
static Expr roundDirected(Expr x, Type element, Rounding rounding) {
  Expr nearest = x.create<ConvertOp>(x.typeWith(element), Value(x),
                                     Rounding::NearestEven, /*saturate=*/true);
  Expr rounded = abs(x.create<ConvertOp>(x.type(), Value(nearest)));
  Expr magnitude = abs(x);
  Expr outward = equal(magnitude, std::numeric_limits<double>::infinity());
  if (rounding != Rounding::TowardZero)
    outward = outward | (rounding == Rounding::Up ? x > 0 : x < 0);
  // Past the largest value lies infinity or NaN, if the type has either.
  if (const llvm::fltSemantics &semantics =
          cast<FloatType>(element).getFloatSemantics();
      !APFloat::semanticsHasNaN(semantics))
    magnitude =
        min(magnitude, APFloat::getLargest(semantics).convertToDouble());
  Expr code = nearest.bits();
  Expr grown = replaceIf(rounded < magnitude, code + 1, code);
  Expr shrunk = replaceIf(rounded > magnitude, code - 1, code);
  return replaceIf(outward, grown, shrunk).cast<arith::BitcastOp>(element);
}

/// Converts to the float type `element` with one rounding.
static Expr convertTo(Expr x, Type element,
                      Rounding rounding = Rounding::NearestEven,
                      bool isUnsigned = false) {
  Type f32 = x.builder().getF32Type();
  if (x.elementType() == element)
    return x;
  if (element.isF64())
    return convertTo(x, f32).cast<arith::ExtFOp>(element);
  if (x.elementType().isF64() && element.isF32())
    return x.cast<arith::TruncFOp>(f32);
  if (x.width() > 32 || x.width() == 1)
    x = roundToOddF32(x, isUnsigned);
  if (rounding != Rounding::NearestEven && !isa<Float8E8M0FNUType>(element))
    return roundDirected(convertTo(x, f32), element, rounding);
  return x.create<ConvertOp>(x.typeWith(element), Value(x), rounding,
                             /*saturate=*/false, isUnsigned && !x.isFloat());
}

/// Multiplies or divides by a scale in the type `element`.
template <typename OpT>
static Expr applyScale(Expr x, Expr scale, Type element,
                       std::optional<arith::FastMathFlags> flags) {
  Builder &builder = x.builder();
  scale = convertTo(scale, builder.getType<Float8E8M0FNUType>(),
                    Rounding::TowardZero);
  Type wide = isNarrow(element) ? builder.getF32Type() : element;
  Value lhs = convertTo(x, wide);
  Value rhs = convertTo(convertTo(scale, element), wide);
  return convertTo(
      x.create<OpT>(lhs, rhs, flags.value_or(arith::FastMathFlags::none)),
      element);
}

static SmallVector<Value> expand(Operation *op, ImplicitLocOpBuilder &builder) {
  Expr source(builder, op->getOperand(0));
  Type result = getElementTypeOrSelf(op->getResult(0));
  if (isa<arith::ExtFOp, arith::TruncFOp>(op) || isFromInteger(op))
    return {
        convertTo(source, result, getRounding(op), isa<arith::UIToFPOp>(op))};
  if (auto extend = dyn_cast<arith::ScalingExtFOp>(op))
    return {applyScale<arith::MulFOp>(source, {builder, extend.getScale()},
                                      result, extend.getFastmath())};
  if (auto truncate = dyn_cast<arith::ScalingTruncFOp>(op))
    return {convertTo(
        applyScale<arith::DivFOp>(source, {builder, truncate.getScale()},
                                  source.elementType(), truncate.getFastmath()),
        result, getRounding(op))};

  Type f32 = builder.getF32Type();
  SmallVector<Value> operands(op->getOperands());
  for (Value &operand : operands)
    if (isNarrow(operand.getType()))
      operand = convertTo({builder, operand}, f32);
  Operation *wide = builder.clone(*op);
  wide->setOperands(operands);
  SmallVector<Value> results(wide->getResults());
  for (Value &value : results) {
    if (!isNarrow(value.getType()))
      continue;
    value.setType(source.typeWith(f32));
    value = convertTo({builder, value}, result);
  }
  return results;
}

namespace {

struct ExpandNarrowFloat : RewritePattern {
  explicit ExpandNarrowFloat(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/1, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (!needsExpansion(op) || findObstacle(op))
      return failure();
    ImplicitLocOpBuilder builder(op->getLoc(), rewriter);
    rewriter.replaceOp(op, expand(op, builder));
    return success();
  }
};

struct ExpandNarrowFloatsPass
    : qgemm::impl::ExpandNarrowFloatsPassBase<ExpandNarrowFloatsPass> {
  void runOnOperation() override {
    if (failed(expandNarrowFloats(getOperation())))
      signalPassFailure();
  }
};

} // namespace

void qgemm::populateExpandNarrowFloatsPatterns(RewritePatternSet &patterns) {
  patterns.add<ExpandNarrowFloat>(patterns.getContext());
}

LogicalResult qgemm::expandNarrowFloats(Operation *root) {
  bool refused = false;
  root->walk([&](Operation *op) {
    if (std::optional<std::string> obstacle = findObstacle(op)) {
      op->emitOpError(*obstacle);
      refused = true;
    }
  });
  if (refused)
    return failure();
  RewritePatternSet patterns(root->getContext());
  populateExpandNarrowFloatsPatterns(patterns);
  walkAndApplyPatterns(root, std::move(patterns));
  return success();
}
