// Chooses the expansion of each math op, and computes narrower floats in f32.
#include "MathFunctions.h"
#include "qgemm/Emission/PTXInstructions.h"

#include "qgemm/Conversion/Passes.h"
#include "qgemm/Dialect/Dialect.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_LOWERMATHPASS
#include "qgemm/Conversion/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;
using arith::FastMathFlags;

namespace {

/// An op's operands, floats as f32, and what its expansion may depend on.
struct Call {
  SmallVector<Expr, 3> operands;
  FastMathFlags flags;
  const Chip &chip;

  Expr x() const { return operands[0]; }
  Expr y() const { return operands[1]; }
  bool approximate() const {
    return bitEnumContainsAll(flags, FastMathFlags::afn);
  }
};

using Results = SmallVector<Expr, 2>;

struct Expansion {
  StringLiteral opName;
  Results (*build)(const Call &);
};

} // namespace

template <Expr (*exact)(Expr), Expr (*approximate)(Expr) = exact>
static Results unary(const Call &call) {
  return {(call.approximate() ? approximate : exact)(call.x())};
}

template <Expr (*function)(Expr, Expr)>
static Results binary(const Call &call) {
  return {function(call.x(), call.y())};
}

static Expr approximateExp(Expr x) {
  return ptx::exp2(x * llvm::numbers::log2e);
}
static Expr approximateLog(Expr x) { return ptx::log2(x) * llvm::numbers::ln2; }

static Expr approximateLog10(Expr x) {
  return ptx::log2(x) * (llvm::numbers::ln2 * llvm::numbers::log10e);
}

static Results buildTanh(const Call &call) {
  return call.chip.has(Feature::ApproximateTanh)
             ? unary<elementary::tanh, ptx::tanh>(call)
             : unary<elementary::tanh>(call);
}

static Results buildSinCos(const Call &call) {
  return {unary<elementary::sin, ptx::sin>(call).front(),
          unary<elementary::cos, ptx::cos>(call).front()};
}

/// The squares and cubes of activations are worth a short cut.
static Results buildPower(const Call &call) {
  APFloat real(0.0);
  APInt whole;
  double exponent = 0;
  Value source = call.y();
  if (auto extend = source.getDefiningOp<arith::ExtFOp>())
    source = extend.getIn();
  if (matchPattern(source, m_ConstantFloat(&real)))
    exponent = real.convertToDouble();
  else if (matchPattern(source, m_ConstantInt(&whole)))
    exponent = whole.signedRoundToDouble();

  Expr x = call.x();
  if (exponent == 2)
    return {x * x};
  if (exponent == 3)
    return {x * x * x};
  return {
      (call.y().isFloat() ? elementary::pow : elementary::powi)(x, call.y())};
}

static Expr divideApproximately(Expr x, Expr y) {
  Expr reciprocal = ptx::reciprocal(y);
  return matchPattern(Value(x), m_OneFloat()) ? reciprocal : x * reciprocal;
}

/// `arith.maximumf` or `minimumf` from the instruction that skips NaN.
template <Expr (*pick)(Expr, Expr)>
static Expr propagateNan(Expr x, Expr y) {
  SmallVector<Expr> picked = x.elements();
  for (auto [left, right] : llvm::zip_equal(picked, y.elements()))
    left = pick(left, right);
  return replaceIf(x.create<arith::CmpFOp>(arith::CmpFPredicate::UNO, x, y),
                   std::numeric_limits<double>::quiet_NaN(),
                   Expr::fromElements(x.type(), picked));
}

template <typename OpT>
static constexpr Expansion expand(Results (*build)(const Call &)) {
  return {OpT::getOperationName(), build};
}

/// Ops that have no other lowering.
static constexpr Expansion kFunctions[] = {
    expand<arith::RemFOp>(binary<elementary::fmod>),
    expand<math::AcosOp>(unary<elementary::acos>),
    expand<math::AcoshOp>(unary<elementary::acosh>),
    expand<math::AsinOp>(unary<elementary::asin>),
    expand<math::AsinhOp>(unary<elementary::asinh>),
    expand<math::AtanOp>(unary<elementary::atan>),
    expand<math::Atan2Op>(binary<elementary::atan2>),
    expand<math::AtanhOp>(unary<elementary::atanh>),
    expand<math::CbrtOp>(unary<elementary::cbrt>),
    expand<math::CosOp>(unary<elementary::cos, ptx::cos>),
    expand<math::CoshOp>(unary<elementary::cosh>),
    expand<math::ErfOp>(unary<elementary::erf>),
    expand<math::ErfcOp>(unary<elementary::erfc>),
    expand<math::ExpOp>(unary<elementary::exp, approximateExp>),
    expand<math::Exp2Op>(unary<ptx::exp2KeepingSubnormals, ptx::exp2>),
    expand<math::ExpM1Op>(unary<elementary::expm1>),
    expand<math::FPowIOp>(buildPower),
    expand<math::LogOp>(unary<elementary::log, approximateLog>),
    expand<math::Log10Op>(unary<elementary::log10, approximateLog10>),
    expand<math::Log1pOp>(unary<elementary::log1p>),
    expand<math::Log2Op>(unary<elementary::log2, ptx::log2>),
    expand<math::PowFOp>(buildPower),
    expand<math::SinOp>(unary<elementary::sin, ptx::sin>),
    expand<math::SincosOp>(buildSinCos),
    expand<math::SinhOp>(unary<elementary::sinh>),
    expand<math::TanOp>(unary<elementary::tan>),
    expand<math::TanhOp>(buildTanh),
};

static Expr exactRsqrt(Expr x) {
  return x.constant(1) / x.apply<math::SqrtOp>();
}

static bool isScalarOrFixedVector(Type type) {
  auto vectorType = dyn_cast<VectorType>(type);
  return vectorType ? !vectorType.isScalable() : type.isIntOrFloat();
}

static bool fitsInF32(Operation *op) {
  Type type = op->getResult(0).getType();
  return isScalarOrFixedVector(type) &&
         getElementTypeOrSelf(type).getIntOrFloatBitWidth() <= 32 &&
         !getElementTypeOrSelf(type).isTF32();
}

namespace {

struct ExpandInF32 : RewritePattern {
  ExpandInF32(MLIRContext *context, const Chip &chip, Expansion expansion,
              FastMathFlags required = FastMathFlags::none)
      : RewritePattern(expansion.opName, /*benefit=*/1, context), chip(chip),
        expansion(expansion), required(required) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    Call call{{},
              cast<arith::ArithFastMathInterface>(op)
                  .getFastMathFlagsAttr()
                  .getValue(),
              chip};
    if (!fitsInF32(op) || !bitEnumContainsAll(call.flags, required))
      return failure();
    ImplicitLocOpBuilder builder(op->getLoc(), rewriter);
    for (Value value : op->getOperands()) {
      Expr operand(builder, value);
      call.operands.push_back(
          operand.isFloat() ? operand.cast<arith::ExtFOp>(builder.getF32Type())
                            : operand);
    }
    SmallVector<Value> results;
    for (Expr result : expansion.build(call))
      results.push_back(
          result.cast<arith::TruncFOp>(getElementTypeOrSelf(op->getResult(0))));
    rewriter.replaceOp(op, results);
    return success();
  }

  const Chip &chip;
  Expansion expansion;
  FastMathFlags required;
};

/// Rewrites an op of any element type to a formula of its operands.
template <typename OpT>
struct ExpandInPlace : OpRewritePattern<OpT> {
  using Formula = Expr (*)(ArrayRef<Expr>);

  ExpandInPlace(MLIRContext *context, Formula formula)
      : OpRewritePattern<OpT>(context), formula(formula) {}

  LogicalResult matchAndRewrite(OpT op,
                                PatternRewriter &rewriter) const override {
    if (!isScalarOrFixedVector(op.getType()))
      return failure();
    ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
    SmallVector<Expr> operands;
    for (Value value : op->getOperands())
      operands.emplace_back(builder, value);
    rewriter.replaceOp(op, Value(formula(operands)));
    return success();
  }

  Formula formula;
};

struct LowerMathPass : qgemm::impl::LowerMathPassBase<LowerMathPass> {
  using Base::Base;

  void runOnOperation() override {
    Operation *root = getOperation();
    const Chip *target = findChip(chip, root->getLoc());
    if (!target || failed(expandNarrowFloats(root)))
      return signalPassFailure();
    RewritePatternSet patterns(&getContext());
    populateLowerMathPatterns(patterns, *target);
    walkAndApplyPatterns(root, std::move(patterns));

    root->walk([&](Operation *op) {
      if (llvm::none_of(kFunctions, [&](const Expansion &function) {
            return function.opName == op->getName().getStringRef();
          }))
        return;
      op->emitOpError() << "expected a scalar or vector of floats of at most "
                           "32 bits, but got "
                        << op->getResult(0).getType();
      signalPassFailure();
    });
  }
};

} // namespace

static Expr buildClamp(ArrayRef<Expr> operands) {
  Expr x = operands[0];
  x = x.create<arith::MinimumFOp>(Value(x), Value(operands[2]));
  return x.create<arith::MaximumFOp>(Value(x), Value(operands[1]));
}

static Expr buildIsInfinite(ArrayRef<Expr> operands) {
  return equal(abs(operands[0]), std::numeric_limits<double>::infinity());
}

static Expr buildIsNormal(ArrayRef<Expr> operands) {
  Expr magnitude = abs(operands[0]);
  int exponent = APFloat::semanticsMinExponent(
      cast<FloatType>(magnitude.elementType()).getFloatSemantics());
  return (magnitude >= std::ldexp(1.0, exponent)) &
         (magnitude < std::numeric_limits<double>::infinity());
}

/// Wrapping integer power. Negative exponents give the truncated quotient.
static Expr buildIntegerPower(ArrayRef<Expr> operands) {
  Expr base = operands[0], exponent = operands[1];
  Expr result = base.constant(1), square = base;
  for (unsigned bit = 0; bit < base.width(); ++bit) {
    result = replaceIf((exponent >> bit).resize(1), result * square, result);
    square = square * square;
  }
  Expr negative = (exponent >> (base.width() - 1)).resize(1);
  Expr ofNegative =
      replaceIf(equal(base, 1) | equal(base, -1), result, base.constant(0));
  return replaceIf(negative, ofNegative, result);
}

void qgemm::populateLowerMathPatterns(RewritePatternSet &patterns,
                                      const Chip &chip) {
  MLIRContext *context = patterns.getContext();
  auto add = [&](Expansion expansion,
                 FastMathFlags required = FastMathFlags::none) {
    patterns.add<ExpandInF32>(context, chip, expansion, required);
  };
  for (const Expansion &function : kFunctions)
    add(function);
  add(expand<math::RsqrtOp>(unary<exactRsqrt, ptx::rsqrt>));
  add(expand<arith::DivFOp>(binary<divideApproximately>),
      FastMathFlags::arcp | FastMathFlags::afn);
  if (!chip.has(Feature::NanPropagatingMinMax)) {
    add(expand<arith::MaximumFOp>(binary<propagateNan<ptx::maximumNumber>>));
    add(expand<arith::MinimumFOp>(binary<propagateNan<ptx::minimumNumber>>));
  }
  patterns.add<ExpandInPlace<math::ClampFOp>>(context, buildClamp);
  patterns.add<ExpandInPlace<math::IPowIOp>>(context, buildIntegerPower);
  patterns.add<ExpandInPlace<math::IsInfOp>>(context, buildIsInfinite);
  patterns.add<ExpandInPlace<math::IsNormalOp>>(context, buildIsNormal);
}
