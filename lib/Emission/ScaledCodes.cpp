#include "ScaledCodes.h"

#include "qgemm/Emission/PTXInstructions.h"

#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::qgemm;

/// The element of type `NarrowTy` that `element` is widened from.
template <typename NarrowTy>
static std::optional<Element> findNarrow(Element element) {
  element = skipShuffles(element);
  Operation *op = element.vector.getDefiningOp();
  if (!isa_and_present<ConvertOp, arith::ExtFOp>(op) ||
      !isa<NarrowTy>(getElementTypeOrSelf(op->getOperand(0))))
    return std::nullopt;
  return skipShuffles({op->getOperand(0), element.index});
}

/// What `op` gives for each scale and each of the eight magnitudes.
static SmallVector<int8_t> tabulate(ConvertOp op) {
  auto widen = [](const llvm::fltSemantics &semantics, unsigned bits) {
    APFloat value(semantics, APInt(APFloat::getSizeInBits(semantics), bits));
    return APFloat(value.convertToFloat());
  };
  const llvm::fltSemantics &narrow =
      cast<FloatType>(getElementTypeOrSelf(op)).getFloatSemantics();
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

static LLVM::GlobalOp getTable(gpu::GPUModuleOp module, ConvertOp op) {
  std::string name = "qgemm_scaled_";
  llvm::raw_string_ostream(name)
      << getElementTypeOrSelf(op) << (op.getSaturate() ? "_saturated" : "");
  if (auto known = module.lookupSymbol<LLVM::GlobalOp>(name))
    return known;
  SmallVector<int8_t> table = tabulate(op);
  auto builder = OpBuilder::atBlockBegin(module.getBody());
  Type byte = builder.getI8Type();
  return LLVM::GlobalOp::create(
      builder, op.getLoc(), LLVM::LLVMArrayType::get(byte, table.size()),
      /*isConstant=*/true, LLVM::Linkage::Internal, name,
      DenseElementsAttr::get(RankedTensorType::get(int64_t(table.size()), byte),
                             ArrayRef(table)),
      /*alignment=*/8, static_cast<unsigned>(NVVM::NVVMMemorySpace::Global));
}

std::optional<Expr> qgemm::lookUpScaledCodes(ImplicitLocOpBuilder &b,
                                             BitTracer &tracer, Value floats,
                                             int64_t first) {
  auto op = floats.getDefiningOp<ConvertOp>();
  auto product =
      op ? op.getSource().getDefiningOp<arith::MulFOp>() : arith::MulFOp();
  if (!product || !getElementTypeOrSelf(product).isF32() ||
      !isa<Float8E4M3FNType, Float8E5M2Type>(getElementTypeOrSelf(floats)) ||
      first + 4 > cast<VectorType>(floats.getType()).getNumElements())
    return std::nullopt;
  auto module = op->getParentOfType<gpu::GPUModuleOp>();
  auto scale = findNarrow<Float8E8M0FNUType>({product.getRhs(), first});
  SmallVector<Bits, 4> codes;
  for (int64_t index = first; index < first + 4; ++index) {
    auto code = findNarrow<Float4E2M1FNType>({product.getLhs(), index});
    auto own = findNarrow<Float8E8M0FNUType>({product.getRhs(), index});
    if (!module || !code || !scale || !own || own->vector != scale->vector ||
        own->index != scale->index)
      return std::nullopt;
    codes.push_back(tracer.trace(*code));
  }

  Value table = LLVM::AddressOfOp::create(b, getTable(module, op));
  auto rowType = VectorType::get(2, b.getI32Type());
  Value address =
      LLVM::GEPOp::create(b, table.getType(), rowType, table,
                          Value(tracer.gather(tracer.trace(*scale), 32)));
  SmallVector<Expr, 3> row =
      Expr(b, LLVM::LoadOp::create(b, rowType, address, /*alignment=*/8))
          .elements();

  // A selector's top bit asks for its byte's sign instead of the byte.
  Expr selectors = tracer.gather(codes, 4), signs = tracer.constant(0x80808080);
  return ptx::maskAndXor(ptx::permuteBytes(signs, signs, selectors) << 1, signs,
                         ptx::permuteBytes(row[0], row[1], selectors & 0x7777));
}
