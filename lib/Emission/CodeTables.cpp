#include "CodeTables.h"

#include "qgemm/Emission/PTXInstructions.h"

#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Utils/Parallel.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qgemm;

static const llvm::fltSemantics &getSemantics(Value floats) {
  return cast<FloatType>(getElementTypeOrSelf(floats)).getFloatSemantics();
}

/// What `op` gives for each scale and each of the eight magnitudes.
static SmallVector<int8_t> tabulate(ConvertOp op) {
  auto widen = [](const llvm::fltSemantics &semantics, unsigned bits) {
    APFloat value(semantics, APInt(APFloat::getSizeInBits(semantics), bits));
    return APFloat(value.convertToFloat());
  };
  const llvm::fltSemantics &narrow = getSemantics(op);
  SmallVector<int8_t> table;
  for (unsigned scale = 0; scale < 256; ++scale) {
    for (unsigned code = 0; code < 8; ++code) {
      APFloat value = widen(APFloat::Float4E2M1FN(), code) *
                      widen(APFloat::Float8E8M0FNU(), scale);
      bool isNumber = !value.isNaN(), isInexact = false;
      value.convert(narrow, APFloat::rmNearestTiesToEven, &isInexact);
      if (op.getSaturate() && isNumber && !value.isFinite())
        value = APFloat::getLargest(narrow);
      table.push_back(int8_t(value.bitcastToAPInt().getZExtValue()));
    }
  }
  return table;
}

static LLVM::GlobalOp getTable(ConvertOp op) {
  std::string name = "qgemm_scaled_";
  llvm::raw_string_ostream(name)
      << getElementTypeOrSelf(op) << (op.getSaturate() ? "_saturated" : "");
  return findOrAddGlobal(op, name, [&](OpBuilder &builder) {
    SmallVector<int8_t> table = tabulate(op);
    Type byte = builder.getI8Type();
    return LLVM::GlobalOp::create(
        builder, op.getLoc(), LLVM::LLVMArrayType::get(byte, table.size()),
        /*isConstant=*/true, LLVM::Linkage::Internal, name,
        DenseElementsAttr::get(
            RankedTensorType::get(int64_t(table.size()), byte),
            ArrayRef(table)),
        /*alignment=*/8, static_cast<unsigned>(NVVM::NVVMMemorySpace::Global));
  });
}

/// A word whose low half has the four codes from `first` on.
static Expr gatherSelectors(BitTracer &tracer, Element first) {
  auto trace = [&](int64_t start, int64_t count) {
    return llvm::map_to_vector<8>(
        llvm::seq(start, start + count),
        [&](int64_t i) { return tracer.trace({first.vector, i}); });
  };
  SmallVector<Bits, 8> own = trace(first.index, 4);
  if (std::optional<Expr> field = tracer.findField(own))
    return *field;
  // Scattered codes are as quick to collect for two words as for one.
  int64_t start = first.index / 8 * 8;
  if (start + 8 > cast<VectorType>(first.vector.getType()).getNumElements())
    return tracer.gather(own, 4);
  return tracer.gather(trace(start, 8), 4) >> 4 * (first.index - start);
}

static std::optional<Expr> lookUpScaled(ImplicitLocOpBuilder &b,
                                        BitTracer &tracer, ConvertOp op,
                                        int64_t first) {
  auto product = op.getSource().getDefiningOp<arith::MulFOp>();
  if (!op->getParentOfType<gpu::GPUModuleOp>() || !product ||
      !getElementTypeOrSelf(product).isF32())
    return std::nullopt;
  auto findScale = [&](int64_t index) {
    return findNarrow<Float8E8M0FNUType>({product.getRhs(), index});
  };
  Operation *widening = product.getLhs().getDefiningOp();
  std::optional<Element> scale = findScale(first);
  if (!scale || !isa_and_present<ConvertOp, arith::ExtFOp>(widening) ||
      !findNarrow<Float4E2M1FNType>({product.getLhs(), first}) ||
      !llvm::all_of(llvm::seq(first, first + 4),
                    [&](int64_t index) { return findScale(index) == scale; }))
    return std::nullopt;

  Value table = LLVM::AddressOfOp::create(b, getTable(op));
  auto rowType = VectorType::get(2, b.getI32Type());
  Value address =
      LLVM::GEPOp::create(b, table.getType(), rowType, table,
                          Value(tracer.gather(tracer.trace(*scale), 32)));
  SmallVector<Expr, 3> row =
      Expr(b, LLVM::LoadOp::create(b, rowType, address, /*alignment=*/8))
          .elements();

  // A selector's top bit asks for its byte's sign instead of the byte.
  Expr selectors = gatherSelectors(tracer, {widening->getOperand(0), first});
  Expr signs = tracer.constant(0x80808080);
  return ptx::maskAndXor(ptx::permuteBytes(signs, signs, selectors) << 1, signs,
                         ptx::permuteBytes(row[0], row[1], selectors & 0x7777));
}

/// The 4-bit codes that `op` converts, and the number that each stands for.
static std::pair<Value, SmallVector<double, 16>> findNumbers(ConvertOp op) {
  double zero = 0;
  if (auto difference = op.getSource().getDefiningOp<arith::SubFOp>()) {
    APFloat constant(0.0);
    op = difference.getLhs().getDefiningOp<ConvertOp>();
    if (!op || !getElementTypeOrSelf(op).isF16() ||
        !matchPattern(difference.getRhs(), m_ConstantFloat(&constant)))
      return {};
    zero = constant.convertToDouble();
  }
  Type type = getElementTypeOrSelf(op.getSource());
  if (type.getIntOrFloatBitWidth() != 4 || zero != std::floor(zero))
    return {};
  SmallVector<double, 16> numbers;
  for (unsigned code = 0; code < 16; ++code) {
    APInt bits(4, code);
    numbers.push_back(
        (type.isInteger()
             ? bits.roundToDouble(/*isSigned=*/!op.getIsUnsigned())
             : APFloat(getSemantics(op.getSource()), bits).convertToDouble()) -
        zero);
  }
  return {op.getSource(), numbers};
}

/// A table has eight bytes, and gives 0 for the other eight selectors if no
/// byte has its top bit. So one for each sign can be added, to a negative zero.
static std::optional<Expr> lookUpPlain(BitTracer &tracer, ConvertOp op,
                                       int64_t first) {
  auto [codes, numbers] = findNumbers(op);
  if (!codes)
    return std::nullopt;
  bool startsNegative = numbers[1] < 0;
  std::array<uint64_t, 2> tables = {};
  for (auto [code, number] : llvm::enumerate(numbers)) {
    bool isNegative = startsNegative == (code < 8), isInexact = false;
    APFloat magnitude(isNegative ? -number : number);
    magnitude.convert(getSemantics(op), APFloat::rmNearestTiesToEven,
                      &isInexact);
    if (isInexact || (magnitude.isNegative() && !magnitude.isZero()))
      return std::nullopt;
    uint64_t bits = magnitude.bitcastToAPInt().getZExtValue() & 0x7F;
    tables[isNegative] |= (isNegative ? bits : -bits & 0x7F) << code % 8 * 8;
  }
  Expr selectors = gatherSelectors(tracer, {codes, first});
  auto lookUp = [&](bool isNegative) {
    return ptx::permuteBytes(tracer.constant(llvm::Lo_32(tables[isNegative])),
                             tracer.constant(llvm::Hi_32(tables[isNegative])),
                             isNegative == startsNegative ? selectors
                                                          : selectors ^ 0x8888);
  };
  return tracer.constant(0x80808080) + lookUp(true) - lookUp(false);
}

std::optional<Expr> qgemm::lookUpCodes(ImplicitLocOpBuilder &b,
                                       BitTracer &tracer, Value floats,
                                       int64_t first) {
  auto op = floats.getDefiningOp<ConvertOp>();
  if (!op ||
      !isa<Float8E4M3FNType, Float8E5M2Type>(getElementTypeOrSelf(floats)) ||
      first + 4 > cast<VectorType>(floats.getType()).getNumElements())
    return std::nullopt;
  std::optional<Expr> word = lookUpScaled(b, tracer, op, first);
  return word ? word : lookUpPlain(tracer, op, first);
}
