// The arith and math dialects and qgemm.convert, on scalars and on tensors.
#include "Frame.h"

#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::eval;
using llvm::RoundingMode;

namespace {

using UnaryFloat = double (*)(double);
using BinaryFloat = double (*)(double, double);
using UnaryInteger = APInt (*)(const APInt &);
using BinaryInteger = APInt (*)(const APInt &, const APInt &);
using IntegerRef = const APInt &;

/// A kernel that calls `function` with the operands at each point.
template <typename Function>
Kernel pointwise(Function function) {
  return [=](ArrayRef<const Batch *> in, Batch &out, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<Function, Bits>)
        out[i] = function((*in[0])[i]);
      else if constexpr (std::is_invocable_v<Function, Bits, Bits>)
        out[i] = function((*in[0])[i], (*in[1])[i]);
      else
        out[i] = function((*in[0])[i], (*in[1])[i], (*in[2])[i]);
    }
    return success();
  };
}

NumberType getNumberType(Value value, bool isUnsigned = false) {
  return NumberType(getElementTypeOrSelf(value), isUnsigned);
}

UnaryFloat getUnaryFloat(StringRef name) {
  return llvm::StringSwitch<UnaryFloat>(name)
      .Case("math.acos", std::acos)
      .Case("math.acosh", std::acosh)
      .Case("math.asin", std::asin)
      .Case("math.asinh", std::asinh)
      .Case("math.atan", std::atan)
      .Case("math.atanh", std::atanh)
      .Case("math.cbrt", std::cbrt)
      .Case("math.ceil", std::ceil)
      .Case("math.cos", std::cos)
      .Case("math.cosh", std::cosh)
      .Case("math.erf", std::erf)
      .Case("math.erfc", std::erfc)
      .Case("math.exp", std::exp)
      .Case("math.exp2", std::exp2)
      .Case("math.expm1", std::expm1)
      .Case("math.floor", std::floor)
      .Case("math.log", std::log)
      .Case("math.log10", std::log10)
      .Case("math.log1p", std::log1p)
      .Case("math.log2", std::log2)
      .Case("math.round", std::round)
      .Case("math.roundeven", std::nearbyint)
      .Case("math.rsqrt", [](double x) { return 1 / std::sqrt(x); })
      .Case("math.sin", std::sin)
      .Case("math.sinh", std::sinh)
      .Case("math.sqrt", std::sqrt)
      .Case("math.tan", std::tan)
      .Case("math.tanh", std::tanh)
      .Case("math.trunc", std::trunc)
      .Default(nullptr);
}

BinaryFloat getBinaryFloat(StringRef name) {
  return llvm::StringSwitch<BinaryFloat>(name)
      .Case("arith.addf", [](double a, double b) { return a + b; })
      .Case("arith.subf", [](double a, double b) { return a - b; })
      .Case("arith.mulf", [](double a, double b) { return a * b; })
      .Case("arith.divf", [](double a, double b) { return a / b; })
      .Case("arith.remf", std::fmod)
      .Case("arith.maximumf", eval::maximum)
      .Case("arith.minimumf", eval::minimum)
      .Case("arith.maxnumf", eval::maxNum)
      .Case("arith.minnumf", eval::minNum)
      .Case("math.atan2", std::atan2)
      .Case("math.powf", std::pow)
      .Default(nullptr);
}

UnaryInteger getUnaryInteger(StringRef name) {
  return llvm::StringSwitch<UnaryInteger>(name)
      .Case("math.absi", [](IntegerRef a) { return a.abs(); })
      .Case("math.ctlz",
            [](IntegerRef a) { return APInt(64, a.countl_zero()); })
      .Case("math.cttz",
            [](IntegerRef a) { return APInt(64, a.countr_zero()); })
      .Case("math.ctpop", [](IntegerRef a) { return APInt(64, a.popcount()); })
      .Default(nullptr);
}

APInt raise(IntegerRef base, IntegerRef exponent) {
  APInt result(base.getBitWidth(), 1), square = base;
  if (exponent.isNegative() && !base.abs().isOne())
    return APInt::getZero(base.getBitWidth());
  for (Bits left = exponent.getZExtValue(); left != 0; left >>= 1) {
    if (left & 1)
      result *= square;
    square *= APInt(square);
  }
  return result;
}

BinaryInteger getBinaryInteger(StringRef name, unsigned resultNumber) {
  if (resultNumber == 1)
    return llvm::StringSwitch<BinaryInteger>(name)
        .Case(
            "arith.addui_extended",
            [](IntegerRef a, IntegerRef b) { return APInt(1, (a + b).ult(a)); })
        .Case("arith.mulsi_extended", llvm::APIntOps::mulhs)
        .Case("arith.mului_extended", llvm::APIntOps::mulhu)
        .Default(nullptr);
  return llvm::StringSwitch<BinaryInteger>(name)
      .Cases({"arith.addi", "arith.addui_extended"},
             [](IntegerRef a, IntegerRef b) { return a + b; })
      .Cases({"arith.muli", "arith.mulsi_extended", "arith.mului_extended"},
             [](IntegerRef a, IntegerRef b) { return a * b; })
      .Case("arith.subi", [](IntegerRef a, IntegerRef b) { return a - b; })
      .Case("arith.andi", [](IntegerRef a, IntegerRef b) { return a & b; })
      .Case("arith.ori", [](IntegerRef a, IntegerRef b) { return a | b; })
      .Case("arith.xori", [](IntegerRef a, IntegerRef b) { return a ^ b; })
      .Case("arith.shli", [](IntegerRef a, IntegerRef b) { return a.shl(b); })
      .Case("arith.shrsi", [](IntegerRef a, IntegerRef b) { return a.ashr(b); })
      .Case("arith.shrui", [](IntegerRef a, IntegerRef b) { return a.lshr(b); })
      .Case("arith.maxsi",
            [](IntegerRef a, IntegerRef b) { return a.sgt(b) ? a : b; })
      .Case("arith.maxui",
            [](IntegerRef a, IntegerRef b) { return a.ugt(b) ? a : b; })
      .Case("arith.minsi",
            [](IntegerRef a, IntegerRef b) { return a.slt(b) ? a : b; })
      .Case("arith.minui",
            [](IntegerRef a, IntegerRef b) { return a.ult(b) ? a : b; })
      .Case("math.ipowi", raise)
      .Default(nullptr);
}

BinaryInteger getDivision(StringRef name) {
  using llvm::APIntOps::RoundingSDiv;
  using llvm::APIntOps::RoundingUDiv;
  return llvm::StringSwitch<BinaryInteger>(name)
      .Case("arith.divsi", [](IntegerRef a, IntegerRef b) { return a.sdiv(b); })
      .Case("arith.divui", [](IntegerRef a, IntegerRef b) { return a.udiv(b); })
      .Case("arith.remsi", [](IntegerRef a, IntegerRef b) { return a.srem(b); })
      .Case("arith.remui", [](IntegerRef a, IntegerRef b) { return a.urem(b); })
      .Case("arith.ceildivsi",
            [](IntegerRef a, IntegerRef b) {
              return RoundingSDiv(a, b, APInt::Rounding::UP);
            })
      .Case("arith.ceildivui",
            [](IntegerRef a, IntegerRef b) {
              return RoundingUDiv(a, b, APInt::Rounding::UP);
            })
      .Case("arith.floordivsi",
            [](IntegerRef a, IntegerRef b) {
              return RoundingSDiv(a, b, APInt::Rounding::DOWN);
            })
      .Default(nullptr);
}

Kernel buildIntegerKernel(OpResult result) {
  Operation *op = result.getOwner();
  StringRef name = op->getName().getStringRef();
  unsigned width = getNumberType(op->getOperand(0)).getWidth();
  auto lift = [&](BinaryInteger function) {
    return pointwise([=](Bits a, Bits b) {
      return function(APInt(width, a), APInt(width, b)).getZExtValue();
    });
  };
  if (UnaryInteger function = getUnaryInteger(name))
    return pointwise(
        [=](Bits a) { return function(APInt(width, a)).getZExtValue(); });
  if (BinaryInteger function = getBinaryInteger(name, result.getResultNumber()))
    return lift(function);
  if (BinaryInteger function = getDivision(name))
    return [op, divide = lift(function)](ArrayRef<const Batch *> in, Batch &out,
                                         int64_t count) -> LogicalResult {
      if (llvm::is_contained(ArrayRef(in[1]->data(), count), 0))
        return op->emitOpError("divides by zero");
      return divide(in, out, count);
    };
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return pointwise([=, predicate = compare.getPredicate()](Bits a, Bits b) {
      return arith::applyCmpPredicate(predicate, APInt(width, a),
                                      APInt(width, b));
    });
  return nullptr;
}

Bits fuseMultiplyAdd(const NumberType &type, Bits a, Bits b, Bits c) {
  double x = type.decode(a), y = type.decode(b), z = type.decode(c);
  if (type.getWidth() == 64)
    return type.encode(std::fma(x, y, z));
  // The product is exact. Rounding the sum to odd keeps the last rounding
  // right.
  APFloat sum(x * y);
  if (sum.add(APFloat(z), RoundingMode::TowardZero) & APFloat::opInexact)
    return type.encode(
        llvm::bit_cast<double>(sum.bitcastToAPInt().getZExtValue() | 1));
  return type.encode(x * y + z);
}

Kernel buildFloatKernel(OpResult result) {
  Operation *op = result.getOwner();
  StringRef name = op->getName().getStringRef();
  NumberType type = getNumberType(op->getOperand(0));
  if (isa<math::SincosOp>(op))
    name = result.getResultNumber() == 0 ? "math.sin" : "math.cos";
  if (UnaryFloat function = getUnaryFloat(name))
    return pointwise(
        [=](Bits a) { return type.encode(function(type.decode(a))); });
  if (BinaryFloat function = getBinaryFloat(name))
    return pointwise([=](Bits a, Bits b) {
      return type.encode(function(type.decode(a), type.decode(b)));
    });

  Bits sign = APFloat::semanticsHasSignedRepr(type.getSemantics())
                  ? type.getSignBit()
                  : 0;
  auto classify = [&](llvm::FPClassTest classes) {
    return pointwise([=](Bits a) {
      return (APFloat(type.getSemantics(), APInt(type.getWidth(), a))
                  .classify() &
              classes) != llvm::fcNone;
    });
  };
  if (isa<arith::NegFOp>(op))
    return pointwise([=](Bits a) { return a ^ sign; });
  if (isa<math::AbsFOp>(op))
    return pointwise([=](Bits a) { return a & ~sign; });
  if (isa<math::CopySignOp>(op))
    return pointwise([=](Bits a, Bits b) { return (a & ~sign) | (b & sign); });
  if (isa<math::IsFiniteOp>(op))
    return classify(llvm::fcFinite);
  if (isa<math::IsInfOp>(op))
    return classify(llvm::fcInf);
  if (isa<math::IsNaNOp>(op))
    return classify(llvm::fcNan);
  if (isa<math::IsNormalOp>(op))
    return classify(llvm::fcNormal);
  if (isa<math::FmaOp>(op))
    return pointwise(
        [=](Bits a, Bits b, Bits c) { return fuseMultiplyAdd(type, a, b, c); });
  if (isa<math::ClampFOp>(op))
    return pointwise([=](Bits a, Bits low, Bits high) {
      return type.encode(maximum(minimum(type.decode(a), type.decode(high)),
                                 type.decode(low)));
    });
  if (isa<math::FPowIOp>(op))
    return pointwise(
        [=, integer = getNumberType(op->getOperand(1))](Bits a, Bits b) {
          return type.encode(std::pow(type.decode(a), integer.decode(b)));
        });
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return pointwise([=, predicate = compare.getPredicate()](Bits a, Bits b) {
      return arith::applyCmpPredicate(predicate, APFloat(type.decode(a)),
                                      APFloat(type.decode(b)));
    });
  return nullptr;
}

RoundingMode getMode(std::optional<arith::RoundingMode> mode) {
  switch (mode.value_or(arith::RoundingMode::to_nearest_even)) {
  case arith::RoundingMode::downward:
    return RoundingMode::TowardNegative;
  case arith::RoundingMode::upward:
    return RoundingMode::TowardPositive;
  case arith::RoundingMode::toward_zero:
    return RoundingMode::TowardZero;
  case arith::RoundingMode::to_nearest_away:
    return RoundingMode::NearestTiesToAway;
  default:
    return RoundingMode::NearestTiesToEven;
  }
}

RoundingMode getMode(Rounding rounding) {
  switch (rounding) {
  case Rounding::Down:
    return RoundingMode::TowardNegative;
  case Rounding::Up:
    return RoundingMode::TowardPositive;
  case Rounding::TowardZero:
    return RoundingMode::TowardZero;
  default:
    return RoundingMode::NearestTiesToEven;
  }
}

Kernel buildConversion(Operation *op, RoundingOptions options,
                       bool isUnsigned = false) {
  NumberType from = getNumberType(op->getOperand(0), isUnsigned);
  NumberType to = getNumberType(op->getResult(0), isUnsigned);
  if (from.isFloat() || to.getWidth() == 64)
    return pointwise(
        [=](Bits a) { return to.encode(from.decode(a), options); });
  return pointwise([=](Bits a) {
    bool isNegative = !isUnsigned && from.toSigned(a) < 0;
    return to.encode(
        widenInteger(isNegative ? -a & from.getMask() : a, isNegative),
        options);
  });
}

Kernel buildStochasticRounding(StochasticRoundOp op) {
  NumberType from = getNumberType(op.getSource());
  NumberType to = getNumberType(op.getResult());
  return pointwise([=](Bits a, Bits random) {
    double value = from.decode(a);
    Bits lower =
        to.encode(value, {RoundingMode::TowardZero, /*saturate=*/true});
    Bits upper = to.encode(value, {value < 0 ? RoundingMode::TowardNegative
                                             : RoundingMode::TowardPositive,
                                   /*saturate=*/true});
    if (lower == upper)
      return lower;
    double fraction =
        (value - to.decode(lower)) / (to.decode(upper) - to.decode(lower));
    return fraction >= 1 - double(random) / 65536 ? upper : lower;
  });
}

/// Keeps only the scale's exponent, as upstream does, then scales in the wider
/// type.
Kernel buildScaling(Operation *op, bool isWidening, RoundingMode mode) {
  NumberType from = getNumberType(op->getOperand(0));
  NumberType scaleType = getNumberType(op->getOperand(1));
  NumberType to = getNumberType(op->getResult(0));
  NumberType powerOfTwo(Float8E8M0FNUType::get(op->getContext()));
  return pointwise([=](Bits a, Bits b) {
    double scale =
        powerOfTwo.round(scaleType.decode(b), {RoundingMode::TowardZero});
    if (isWidening)
      return to.encode(to.round(from.decode(a)) * to.round(scale));
    return to.encode(from.round(from.decode(a) / from.round(scale)), {mode});
  });
}

Kernel buildCastKernel(Operation *op) {
  NumberType from = getNumberType(op->getOperand(0));
  Bits mask = getNumberType(op->getResult(0)).getMask();
  return TypeSwitch<Operation *, Kernel>(op)
      .Case<arith::BitcastOp, arith::ExtUIOp, arith::IndexCastUIOp,
            arith::TruncIOp>([&](Operation *) {
        return pointwise([=](Bits a) { return a & mask; });
      })
      .Case<arith::ExtSIOp, arith::IndexCastOp>([&](Operation *) {
        return pointwise([=](Bits a) { return from.toSigned(a) & mask; });
      })
      .Case<arith::ExtFOp, arith::SIToFPOp, arith::UIToFPOp>([&](Operation *) {
        return buildConversion(op, {}, isa<arith::UIToFPOp>(op));
      })
      .Case<arith::FPToSIOp, arith::FPToUIOp>([&](Operation *) {
        return buildConversion(op, {RoundingMode::TowardZero},
                               isa<arith::FPToUIOp>(op));
      })
      .Case([&](arith::TruncFOp truncate) {
        return buildConversion(op, {getMode(truncate.getRoundingmode())});
      })
      .Case([&](arith::ScalingExtFOp) {
        return buildScaling(op, /*isWidening=*/true,
                            RoundingMode::NearestTiesToEven);
      })
      .Case([&](arith::ScalingTruncFOp truncate) {
        return buildScaling(op, /*isWidening=*/false,
                            getMode(truncate.getRoundingmode()));
      })
      .Case([](StochasticRoundOp round) {
        return buildStochasticRounding(round);
      })
      .Case([&](ConvertOp convert) {
        return buildConversion(
            op, {getMode(convert.getRounding()), convert.getSaturate()},
            convert.getIsUnsigned());
      })
      .Default([](Operation *) { return nullptr; });
}

} // namespace

Kernel eval::buildElementwiseKernel(OpResult result) {
  Operation *op = result.getOwner();
  if (op->getNumOperands() == 0)
    return nullptr;
  if (isa<arith::SelectOp>(op))
    return pointwise(
        [](Bits condition, Bits a, Bits b) { return condition ? a : b; });
  if (Kernel kernel = buildCastKernel(op))
    return kernel;
  return getNumberType(op->getOperand(0)).isFloat()
             ? buildFloatKernel(result)
             : buildIntegerKernel(result);
}

std::optional<LogicalResult> eval::runElementwiseOp(Frame &frame,
                                                    Operation *op) {
  if (op->getNumResults() == 0 || !buildElementwiseKernel(op->getResult(0)))
    return std::nullopt;

  // The condition of a select may be a scalar next to tensors.
  std::optional<Shape> shape;
  SmallVector<Tensor, 3> operands;
  for (auto [number, value] : llvm::enumerate(op->getOperands())) {
    const Tensor &operand = operands.emplace_back(frame.get(value));
    if (!isa<TensorType>(value.getType()))
      continue;
    if (shape && failed(expectShape(op, "operand " + Twine(number), *shape,
                                    operand.getShape())))
      return failure();
    shape = Shape(operand.getShape());
  }

  std::vector<Batch> in(operands.size());
  auto pointers =
      llvm::map_to_vector(in, [](const Batch &batch) { return &batch; });
  Batch out;
  for (OpResult value : op->getResults()) {
    Kernel kernel = buildElementwiseKernel(value);
    FailureOr<Tensor> result = createTensor(value, shape.value_or(Shape()));
    if (failed(result))
      return failure();
    for (int64_t start = 0; start < result->size(); start += kBatchSize) {
      int64_t count = std::min(kBatchSize, result->size() - start);
      for (auto [operand, batch] : llvm::zip_equal(operands, in))
        for (int64_t i = 0; i < count; ++i)
          batch[i] = operand.getBits(operand.getRank() == 0 ? 0 : start + i);
      if (failed(kernel(pointers, out, count)))
        return failure();
      for (int64_t i = 0; i < count; ++i)
        result->setBits(start + i, out[i]);
    }
    if (failed(frame.define(value, result)))
      return failure();
  }
  return success();
}
