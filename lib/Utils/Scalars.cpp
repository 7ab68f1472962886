#include "qgemm/Utils/Scalars.h"

#include "qgemm/Dialect/TileAttrs.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::qgemm;

Value qgemm::buildI32(OpBuilder &builder, Location loc, int64_t value) {
  return arith::ConstantIntOp::create(builder, loc, value, 32);
}

Value qgemm::buildAffine(OpBuilder &builder, Location loc, AffineExpr expr,
                         ValueRange dims, ValueRange symbols) {
  auto widen = [&](Value value) -> Value {
    if (value.getType().isIndex())
      return value;
    return arith::IndexCastUIOp::create(builder, loc, builder.getIndexType(),
                                        value);
  };
  SmallVector<Value> wideDims = llvm::map_to_vector(dims, widen);
  SmallVector<Value> wideSymbols = llvm::map_to_vector(symbols, widen);
  // Only an empty tensor has a divisor of 0, and nothing reads its elements.
  bool dividesByZero = false;
  expr.walk([&](AffineExpr part) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(part);
    auto divisor = binary ? dyn_cast<AffineConstantExpr>(binary.getRHS())
                          : AffineConstantExpr();
    dividesByZero |= divisor && divisor.getValue() <= 0 &&
                     part.getKind() != AffineExprKind::Add &&
                     part.getKind() != AffineExprKind::Mul;
  });
  return affine::expandAffineExpr(builder, loc, dividesByZero ? expr * 0 : expr,
                                  wideDims, wideSymbols);
}

Value qgemm::buildAffineI32(OpBuilder &builder, Location loc, AffineExpr expr,
                            ValueRange dims, ValueRange symbols) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return buildI32(builder, loc, constant.getValue());
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return symbols[symbol.getPosition()];
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return dims[dim.getPosition()];
  return arith::IndexCastUIOp::create(
      builder, loc, builder.getI32Type(),
      buildAffine(builder, loc, expr, dims, symbols));
}

static Block &getEntry(OpBuilder &builder) {
  return builder.getBlock()
      ->getParent()
      ->getParentOfType<gpu::GPUFuncOp>()
      .front();
}

Value qgemm::buildVariable(OpBuilder &builder, Location loc, int64_t initial) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(loc, &getEntry(builder));
  Value variable =
      LLVM::AllocaOp::create(b, LLVM::LLVMPointerType::get(b.getContext()),
                             b.getI32Type(), buildI32(b, loc, 1));
  LLVM::StoreOp::create(b, buildI32(b, loc, initial), variable);
  return variable;
}

Value qgemm::buildEvictFirst(OpBuilder &builder, Location loc) {
  // What `createpolicy.fractional.L2::evict_first` gives for all accesses.
  constexpr int64_t kPolicy = 0x12F0'0000'0000'0000;
  return arith::ConstantIntOp::create(builder, loc, kPolicy, 64);
}

Value qgemm::buildLaneNumber(OpBuilder &builder, Location loc) {
  Value thread = NVVM::ThreadIdXOp::create(builder, loc, builder.getI32Type());
  return arith::RemUIOp::create(builder, loc, thread,
                                buildI32(builder, loc, kWarpSize));
}

Value qgemm::buildUniformWarpNumber(OpBuilder &builder, Location loc) {
  constexpr StringLiteral kMark = "qgemm.warp_number";
  Block &entry = getEntry(builder);
  for (auto shuffle : entry.getOps<NVVM::ShflOp>())
    if (shuffle->hasAttr(kMark))
      return shuffle;
  auto b = ImplicitLocOpBuilder::atBlockBegin(loc, &entry);
  Value thread = NVVM::ThreadIdXOp::create(b, b.getI32Type());
  Value warp = arith::DivUIOp::create(b, thread, buildI32(b, loc, kWarpSize));
  auto shuffle = NVVM::ShflOp::create(
      b, b.getI32Type(), buildI32(b, loc, -1), warp, buildI32(b, loc, 0),
      buildI32(b, loc, kWarpSize - 1), NVVM::ShflKind::idx, UnitAttr());
  shuffle->setAttr(kMark, b.getUnitAttr());
  return shuffle;
}

Value qgemm::buildTeamNumber(OpBuilder &builder, Location loc, int64_t teams) {
  Value warp = buildUniformWarpNumber(builder, loc);
  return arith::RemUIOp::create(builder, loc, warp,
                                buildI32(builder, loc, teams));
}

Type qgemm::getSharedPointerType(MLIRContext *context) {
  return LLVM::LLVMPointerType::get(
      context, static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
}

Type qgemm::getClusterPointerType(MLIRContext *context) {
  return LLVM::LLVMPointerType::get(
      context, static_cast<unsigned>(NVVM::NVVMMemorySpace::SharedCluster));
}

Type qgemm::getPointerType(Type handle) {
  if (isa<SharedType>(handle))
    return getSharedPointerType(handle.getContext());
  auto space = isa<BufferType>(handle) ? NVVM::NVVMMemorySpace::Global
                                       : NVVM::NVVMMemorySpace::Generic;
  return LLVM::LLVMPointerType::get(handle.getContext(),
                                    static_cast<unsigned>(space));
}

Value qgemm::castToPointer(OpBuilder &builder, Location loc, Value handle) {
  return UnrealizedConversionCastOp::create(
             builder, loc, getPointerType(handle.getType()), handle)
      .getResult(0);
}

LogicalResult qgemm::replaceCasts(Value handle, Value pointer) {
  for (Operation *user : llvm::to_vector(handle.getUsers())) {
    if (!isa<UnrealizedConversionCastOp>(user) || user->getNumOperands() != 1 ||
        user->getNumResults() != 1 ||
        user->getResult(0).getType() != pointer.getType())
      return user->emitOpError("expected to be lowered by an earlier pass");
    user->replaceAllUsesWith(ValueRange(pointer));
    user->erase();
  }
  return success();
}

Value qgemm::buildByteOffset(OpBuilder &builder, Location loc, Value pointer,
                             Value bytes) {
  return LLVM::GEPOp::create(builder, loc, pointer.getType(),
                             builder.getI8Type(), pointer, bytes);
}

void qgemm::limitUnrolling(scf::ForOp loop, unsigned factor) {
  Builder builder(loop.getContext());
  auto unroll = LLVM::LoopUnrollAttr::get(
      loop.getContext(),
      /*disable=*/factor == 1 ? builder.getBoolAttr(true) : BoolAttr(),
      /*count=*/factor == 1 ? IntegerAttr() : builder.getI32IntegerAttr(factor),
      {}, {}, {}, {}, {});
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(loop.getContext(), {}, {}, {},
                                              unroll, {}, {}, {}, {}, {}, {},
                                              {}, {}, {}, {}, {}));
}
