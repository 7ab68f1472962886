// Finds the conversions, and moves their operands into and out of words.
#include "Codes.h"

#include "qgemm/Conversion/Passes.h"
#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_LOWERCONVERSIONSPASS
#include "qgemm/Conversion/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

static unsigned countElements(Type type) {
  auto vectorType = dyn_cast<VectorType>(type);
  return vectorType ? vectorType.getNumElements() : 1;
}

static unsigned countPerWord(Type type) {
  return 32 / getElementTypeOrSelf(type).getIntOrFloatBitWidth();
}

/// The vector of whole integers that has the bits of `type`, if there is one.
static VectorType getWordsType(Type type) {
  unsigned width = getElementTypeOrSelf(type).getIntOrFloatBitWidth();
  unsigned total = width * countElements(type);
  if (total == width || 32 % width != 0 ||
      (total != 8 && total != 16 && total % 32 != 0))
    return {};
  unsigned wordWidth = std::min(total, 32u);
  return VectorType::get(total / wordWidth,
                         IntegerType::get(type.getContext(), wordWidth));
}

static Expr reshape(Expr x, Type type) {
  return x.type() == type ? x : x.create<vector::ShapeCastOp>(type, x);
}

static VectorType getFlatType(Type type) {
  return VectorType::get(countElements(type), getElementTypeOrSelf(type));
}

static Expr bitcastVector(Expr x, VectorType type) {
  return x.type() == type ? x : x.create<vector::BitCastOp>(type, x);
}

static SmallVector<Expr> splitIntoWords(Expr x) {
  auto toWords = [](Expr integers) {
    return llvm::map_to_vector(integers.elements(),
                               [](Expr part) { return part.resize(32); });
  };
  if (VectorType wordsType = getWordsType(x.type()))
    return toWords(bitcastVector(reshape(x, getFlatType(x.type())), wordsType));

  SmallVector<Expr> codes = toWords(x.bits()), words;
  unsigned perWord = countPerWord(x.type());
  for (unsigned i = 0; i < codes.size(); i += perWord)
    words.push_back(joinCodes(ArrayRef(codes).drop_front(i).take_front(perWord),
                              x.width()));
  return words;
}

static Expr joinWords(ArrayRef<Expr> words, Type type) {
  SmallVector<Expr> parts;
  if (VectorType wordsType = getWordsType(type)) {
    for (Expr word : words)
      parts.push_back(word.resize(wordsType.getElementTypeBitWidth()));
    return reshape(
        bitcastVector(Expr::fromElements(wordsType, parts), getFlatType(type)),
        type);
  }

  Type element = getElementTypeOrSelf(type);
  unsigned width = element.getIntOrFloatBitWidth(),
           perWord = countPerWord(type);
  for (unsigned i = 0; i < countElements(type); ++i)
    parts.push_back((words[i / perWord] >> i % perWord * width)
                        .resize(width)
                        .cast<arith::BitcastOp>(element));
  return Expr::fromElements(type, parts);
}

static SmallVector<Expr> decode(Expr source, const Encoding &result,
                                const Chip &chip) {
  Type type = source.elementType();
  if (type.isF32())
    return source.elements();
  unsigned count = countElements(source.type());
  SmallVector<Expr> values;
  for (Expr word : splitIntoWords(source)) {
    unsigned inWord =
        std::min<unsigned>(countPerWord(type), count - values.size());
    Encoding integers{type};
    integers.isUnsigned = result.isUnsigned;
    values.append(source.isFloat() ? decodeFloats(word, inWord, type, chip)
                                   : decodeIntegers(word, inWord, integers,
                                                    !result.type.isF32()));
  }
  return values;
}

static Expr convert(Expr source, const Encoding &encoding, const Chip &chip) {
  Type type = source.typeWith(encoding.type);
  SmallVector<Expr> values = decode(source, encoding, chip);
  if (values.front().type() != encoding.type || encoding.saturate)
    for (Expr &value : values)
      value = value.cast<LLVM::FPExtOp>(source.builder().getF32Type());
  if (values.front().type() == encoding.type && !encoding.saturate)
    return Expr::fromElements(type, values);

  SmallVector<Expr> words;
  unsigned perWord = countPerWord(type);
  for (unsigned i = 0; i < values.size(); i += perWord) {
    ArrayRef<Expr> inWord = ArrayRef(values).drop_front(i).take_front(perWord);
    words.push_back(isa<FloatType>(encoding.type)
                        ? encodeFloats(inWord, encoding, chip)
                        : encodeIntegers(inWord, encoding, chip));
  }
  return joinWords(words, type);
}

/// The direction of `op`, if it rounds a float to a whole number.
static std::optional<Rounding> getRoundingOf(Operation *op) {
  if (isa_and_present<math::RoundEvenOp>(op))
    return Rounding::NearestEven;
  if (isa_and_present<math::TruncOp>(op))
    return Rounding::TowardZero;
  if (isa_and_present<math::FloorOp>(op))
    return Rounding::Down;
  if (isa_and_present<math::CeilOp>(op))
    return Rounding::Up;
  return std::nullopt;
}

static bool isScalarOrFixedVector(Type type) {
  auto vectorType = dyn_cast<VectorType>(type);
  return vectorType ? !vectorType.isScalable() : type.isIntOrFloat();
}

static bool fitsInWord(Type type) {
  if (isa<FloatType>(type))
    return type.isF32() || type.isF16() || type.isBF16();
  return type.isSignlessInteger() && type.getIntOrFloatBitWidth() >= 2 &&
         type.getIntOrFloatBitWidth() <= 32;
}

/// What `op` converts to, if it is a conversion for `convert`.
static std::optional<Encoding> getEncoding(Operation *op) {
  Type from = getElementTypeOrSelf(op->getOperand(0));
  Encoding encoding{getElementTypeOrSelf(op->getResult(0))};
  if (auto convertOp = dyn_cast<ConvertOp>(op))
    return Encoding{encoding.type, convertOp.getRounding(),
                    convertOp.getSaturate(), convertOp.getIsUnsigned()};
  if (!fitsInWord(from) || !fitsInWord(encoding.type))
    return std::nullopt;
  // One that names its rounding is expanded first.
  if (auto truncate = dyn_cast<arith::TruncFOp>(op);
      truncate && truncate.getRoundingmode())
    return std::nullopt;
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op))
    encoding.rounding = Rounding::TowardZero;
  encoding.isUnsigned = isa<arith::FPToUIOp, arith::UIToFPOp>(op);
  return encoding;
}

namespace {

struct LowerConversion : RewritePattern {
  LowerConversion(StringRef name, MLIRContext *context, const Chip &chip)
      : RewritePattern(name, /*benefit=*/1, context), chip(chip) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    Value source = op->getOperand(0);
    std::optional<Encoding> encoding = getEncoding(op);
    if (!encoding || !isScalarOrFixedVector(source.getType()) || isFinal(op))
      return failure();

    Operation *rounder = source.getDefiningOp();
    std::optional<Rounding> rounding = getRoundingOf(rounder);
    bool joins = rounding && encoding->type.isInteger() &&
                 fitsInWord(getElementTypeOrSelf(source));
    if (joins) {
      source = rounder->getOperand(0);
      encoding->rounding = *rounding;
    }
    ImplicitLocOpBuilder builder(op->getLoc(), rewriter);
    rewriter.replaceOp(op, Value(convert({builder, source}, *encoding, chip)));
    if (joins && rounder->use_empty())
      rewriter.eraseOp(rounder);
    return success();
  }

  /// Whether `op` is one instruction as it stands. Lowering builds such ops.
  static bool isFinal(Operation *op) {
    return isa<arith::SIToFPOp, arith::UIToFPOp>(op) &&
           op->getResult(0).getType().isF32();
  }

  const Chip &chip;
};

struct LowerStochasticRound : OpRewritePattern<StochasticRoundOp> {
  LowerStochasticRound(MLIRContext *context, const Chip &chip)
      : OpRewritePattern(context), chip(chip) {}

  LogicalResult matchAndRewrite(StochasticRoundOp op,
                                PatternRewriter &rewriter) const override {
    Type type = op.getType();
    if (!isScalarOrFixedVector(type))
      return failure();
    ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
    SmallVector<Expr> values = Expr(builder, op.getSource()).elements();
    SmallVector<Expr> random =
        Expr(builder, op.getRandom()).resize(32).elements();
    SmallVector<Expr> words;
    unsigned perWord = countPerWord(type);
    for (unsigned i = 0; i < values.size(); i += perWord)
      words.push_back(encodeStochastically(
          ArrayRef(values).drop_front(i).take_front(perWord),
          ArrayRef(random).drop_front(i).take_front(perWord),
          getElementTypeOrSelf(type), op.getApproximate(), chip));
    rewriter.replaceOp(op, Value(joinWords(words, type)));
    return success();
  }

  const Chip &chip;
};

struct LowerConversionsPass
    : qgemm::impl::LowerConversionsPassBase<LowerConversionsPass> {
  using Base::Base;

  void runOnOperation() override {
    Operation *root = getOperation();
    const Chip *target = findChip(chip, root->getLoc());
    if (!target || failed(expandNarrowFloats(root)))
      return signalPassFailure();
    RewritePatternSet patterns(&getContext());
    populateLowerConversionsPatterns(patterns, *target);
    walkAndApplyPatterns(root, std::move(patterns));
  }
};

} // namespace

void qgemm::populateLowerConversionsPatterns(RewritePatternSet &patterns,
                                             const Chip &chip) {
  populateExpandNarrowFloatsPatterns(patterns);
  patterns.add<LowerStochasticRound>(patterns.getContext(), chip);
  for (StringRef name :
       {ConvertOp::getOperationName(), arith::ExtFOp::getOperationName(),
        arith::TruncFOp::getOperationName(),
        arith::FPToSIOp::getOperationName(),
        arith::FPToUIOp::getOperationName(),
        arith::SIToFPOp::getOperationName(),
        arith::UIToFPOp::getOperationName()})
    patterns.add<LowerConversion>(name, patterns.getContext(), chip);
}
