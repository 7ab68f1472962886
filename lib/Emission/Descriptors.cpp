#include "qgemm/Emission/Descriptors.h"

#include "qgemm/Emission/Operands.h"
#include "qgemm/Emission/Threads.h"

using namespace mlir;
using namespace mlir::qgemm;

static constexpr int64_t kAddressMask = 0x3FFF;
static constexpr int64_t kRowsPerGroup = 8;

Value qgemm::castToStartField(ImplicitLocOpBuilder &b, Value tile) {
  auto slot = tile.getDefiningOp<RingSlotOp>();
  if (!slot || getFiller(slot.getRing()) != Filler::Engine)
    return buildStartField(b, castToPointer(b, b.getLoc(), tile));
  return UnrealizedConversionCastOp::create(b, b.getI32Type(), tile)
      .getResult(0);
}

void qgemm::replaceStartFields(Value tile, function_ref<Value()> build) {
  for (Operation *user : llvm::make_early_inc_range(tile.getUsers())) {
    if (isa<UnrealizedConversionCastOp>(user) && user->getNumOperands() == 1 &&
        user->getNumResults() == 1 &&
        user->getResult(0).getType().isSignlessInteger(32)) {
      user->getResult(0).replaceAllUsesWith(build());
      user->erase();
    }
  }
}

Value qgemm::buildStartField(ImplicitLocOpBuilder &b, Value pointer) {
  Value address = LLVM::PtrToIntOp::create(b, b.getI32Type(), pointer);
  Value units = arith::DivUIOp::create(
      b, address, buildI32(b, b.getLoc(), kDescriptorUnit));
  return arith::AndIOp::create(b, units, buildI32(b, b.getLoc(), kAddressMask));
}

Value qgemm::buildDescriptor(ImplicitLocOpBuilder &b, SharedType tile,
                             Value start, int64_t offset, uint64_t flags) {
  int64_t rowBytes = tile.getPanelBytes();
  uint64_t swizzle = rowBytes == 128 ? 1 : rowBytes == 64 ? 2 : 3;
  uint64_t groupStride = kRowsPerGroup * rowBytes / kDescriptorUnit;
  // An instruction that runs across the columns needs the distance of panels.
  int64_t leading = tile.getTransposed() ? tile.getRows() * rowBytes : 0;
  Value low = arith::AddIOp::create(
      b, start,
      buildI32(b, b.getLoc(), (offset + (leading << 16)) / kDescriptorUnit));
  auto high = int32_t((swizzle << 62 | groupStride << 32 | flags) >> 32);
  return joinWords(b, low, buildI32(b, b.getLoc(), high));
}
