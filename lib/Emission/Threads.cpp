#include "qgemm/Emission/Threads.h"

using namespace mlir;
using namespace mlir::qgemm;

WarpRole qgemm::getRole(OpBuilder &builder) {
  return WarpRole::of(builder.getBlock()->getParent());
}

static Value countFrom(OpBuilder &builder, Location loc, Value number,
                       int64_t first) {
  if (first == 0)
    return number;
  return arith::SubIOp::create(builder, loc, number,
                               buildI32(builder, loc, first));
}

Value qgemm::buildThreadNumber(ImplicitLocOpBuilder &b) {
  return countFrom(b, b.getLoc(), NVVM::ThreadIdXOp::create(b, b.getI32Type()),
                   getRole(b).firstWarp * kWarpSize);
}

Value qgemm::buildIsFirstThread(ImplicitLocOpBuilder &b) {
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                               buildThreadNumber(b),
                               buildI32(b, b.getLoc(), 0));
}

Value qgemm::makeUniform(ImplicitLocOpBuilder &b, Value value) {
  Location loc = b.getLoc();
  return NVVM::ShflOp::create(
      b, value.getType(), buildI32(b, loc, -1), value, buildI32(b, loc, 0),
      buildI32(b, loc, kWarpSize - 1), NVVM::ShflKind::idx, UnitAttr());
}

AffineExpr qgemm::getThreadOffset(LayoutAttr layout, unsigned dim) {
  AffineExpr thread = getAffineDimExpr(0, layout.getContext());
  AffineExpr offset = thread * 0;
  int64_t weight = 1;
  for (const LayoutDigit &digit : llvm::reverse(layout.getDigits(dim))) {
    int64_t unit = digit.owner == Owner::Warp ? kWarpSize : 1;
    if (digit.owner != Owner::Reg)
      offset = offset + thread.floorDiv(unit * digit.stride) %
                            llvm::bit_ceil<uint64_t>(digit.extent) * weight;
    weight *= digit.extent;
  }
  return offset;
}

void qgemm::synchronizeRole(ImplicitLocOpBuilder &b) {
  WarpRole role = getRole(b);
  Value barrier = buildI32(b, b.getLoc(),
                           role.number == 0 ? kFirstRoleBarrier
                                            : kNamedBarriers - role.number);
  NVVM::BarrierOp::create(b, Type(), barrier,
                          buildI32(b, b.getLoc(), role.warps * kWarpSize),
                          nullptr, Value());
}

Value qgemm::buildThreadOffset(ImplicitLocOpBuilder &b, LayoutAttr layout,
                               unsigned dim) {
  Value id = buildThreadNumber(b);
  return buildAffineI32(b, b.getLoc(), getThreadOffset(layout, dim), id, {});
}

Value qgemm::buildIsFirstCopy(ImplicitLocOpBuilder &b, LayoutAttr layout,
                              int64_t warps) {
  int64_t used = layout.getUsedBits(Owner::Lane) |
                 layout.getUsedBits(Owner::Warp) * kWarpSize;
  int64_t unused =
      (int64_t(llvm::bit_ceil<uint64_t>(warps)) * kWarpSize - 1) & ~used;
  if (!unused)
    return {};
  Value copy = arith::AndIOp::create(b, buildThreadNumber(b),
                                     buildI32(b, b.getLoc(), unused));
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, copy,
                               buildI32(b, b.getLoc(), 0));
}

static Block &getEntry(OpBuilder &builder) {
  return builder.getBlock()
      ->getParent()
      ->getParentOfType<gpu::GPUFuncOp>()
      .front();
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

static Value buildWarpInBlock(OpBuilder &builder, Location loc) {
  constexpr StringLiteral kMark = "qgemm.warp_number";
  Block &entry = getEntry(builder);
  for (auto shuffle : entry.getOps<NVVM::ShflOp>())
    if (shuffle->hasAttr(kMark))
      return shuffle;
  auto b = ImplicitLocOpBuilder::atBlockBegin(loc, &entry);
  Value thread = NVVM::ThreadIdXOp::create(b, b.getI32Type());
  Value warp = arith::DivUIOp::create(b, thread, buildI32(b, loc, kWarpSize));
  warp = makeUniform(b, warp);
  warp.getDefiningOp()->setAttr(kMark, b.getUnitAttr());
  return warp;
}

Value qgemm::buildUniformWarpNumber(OpBuilder &builder, Location loc) {
  return countFrom(builder, loc, buildWarpInBlock(builder, loc),
                   getRole(builder).firstWarp);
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
  if (auto cast = handle.getDefiningOp<UnrealizedConversionCastOp>();
      cast && cast->getNumOperands() == 1 &&
      llvm::is_contained({getPointerType(handle.getType()),
                          getSharedPointerType(handle.getContext()),
                          getClusterPointerType(handle.getContext())},
                         cast.getOperand(0).getType()))
    return cast.getOperand(0);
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
