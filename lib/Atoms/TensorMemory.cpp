#include "TensorMemory.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qgemm;

static constexpr int64_t kColumns = TmemType::kColumns;

TensorMemory::TensorMemory(ImplicitLocOpBuilder &b, BlockGroup &blocks,
                           int64_t owner)
    : b(b), kind(blocks.getKind()) {
  Value address =
      ScratchOp::create(b, getSharedPointerType(b.getContext()), 4, 4);
  Value isOwner =
      arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                            buildUniformWarpNumber(b, b.getLoc()), i32(owner));
  buildIf(b, isOwner, [&] {
    NVVM::Tcgen05AllocOp::create(b, address, i32(kColumns), kind);
    NVVM::Tcgen05RelinquishAllocPermitOp::create(b, kind);
  });
  NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::BEFORE_THREAD_SYNC);
  blocks.synchronize();
  NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
  base = LLVM::LoadOp::create(b, b.getI32Type(), address);
}

void TensorMemory::free() {
  NVVM::Tcgen05DeallocOp::create(b, locate(i32(0)), i32(kColumns), kind);
}

FailureOr<int64_t> TensorMemory::findColumn(Operation *user, Value memory,
                                            int64_t columns) {
  auto alloc = memory ? memory.getDefiningOp<TmemAllocOp>() : TmemAllocOp();
  std::optional<uint64_t> column = alloc ? alloc.getColumn() : std::nullopt;
  if (!column || alloc.getType().getColumns() < columns ||
      int64_t(*column + alloc.getStages().value_or(1) *
                            alloc.getType().getColumns()) > kColumns)
    return user->emitOpError()
           << "expected " << columns
           << " columns of tensor memory; run "
              "--qgemm-place-sums and --qgemm-allocate-tensor-memory";
  return int64_t(*column);
}

Value TensorMemory::locate(Value offset) {
  return LLVM::IntToPtrOp::create(
      b,
      LLVM::LLVMPointerType::get(b.getContext(),
                                 unsigned(NVVM::NVVMMemorySpace::Tensor)),
      arith::AddIOp::create(b, base, offset).getResult());
}

/// This warp's lanes. Each four warps have the next run of columns.
Value TensorMemory::locateOwn(Value column) {
  AffineExpr warp = b.getAffineDimExpr(0);
  Value own = buildAffineI32(
      b, b.getLoc(), warp % 4 * (kWarpSize << 16) + warp.floorDiv(4) * kRun,
      buildUniformWarpNumber(b, b.getLoc()), {});
  return locate(arith::AddIOp::create(b, column, own));
}

void TensorMemory::store(Value column, ValueRange words) {
  Value value = words.front();
  if (words.size() > 1)
    value = vector::FromElementsOp::create(
        b, VectorType::get(int64_t(words.size()), b.getI32Type()), words);
  NVVM::Tcgen05StOp::create(b, /*unpack=*/false,
                            NVVM::Tcgen05LdStShape::SHAPE_32X32B,
                            locateOwn(column), value, Value());
}

void TensorMemory::storeSums(int64_t column, Value sums) {
  Value bits = arith::BitcastOp::create(
      b, cast<VectorType>(sums.getType()).clone(b.getI32Type()), sums);
  ValueRange words = vector::ToElementsOp::create(b, bits).getResults();
  for (size_t first = 0; first < words.size(); first += kRun)
    store(i32(column + int64_t(first) * getRole(b).warps / 4),
          words.slice(first, kRun));
  NVVM::Tcgen05WaitOp::create(b, NVVM::Tcgen05WaitKind::STORE);
}

Value TensorMemory::loadSums(Value column, VectorType type) {
  SmallVector<Value> words;
  for (int64_t first = 0; first < type.getNumElements(); first += kRun) {
    Value next =
        arith::AddIOp::create(b, column, i32(first * getRole(b).warps / 4));
    Value run = NVVM::Tcgen05LdOp::create(
        b, VectorType::get(kRun, b.getI32Type()), /*pack=*/false,
        NVVM::Tcgen05LdStShape::SHAPE_32X32B, locateOwn(next), Value());
    llvm::append_range(words,
                       vector::ToElementsOp::create(b, run).getResults());
  }
  NVVM::Tcgen05WaitOp::create(b, NVVM::Tcgen05WaitKind::LOAD);
  return arith::BitcastOp::create(
      b, type,
      vector::FromElementsOp::create(b, type.clone(b.getI32Type()), words));
}
