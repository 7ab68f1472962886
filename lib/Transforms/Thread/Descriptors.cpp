#include "Descriptors.h"

#include "../PassDetail.h"

using namespace mlir;
using namespace mlir::qgemm;

static constexpr int64_t kAddressMask = 0x3FFF;
static constexpr int64_t kRowsPerGroup = 8;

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
  Value low = arith::AddIOp::create(
      b, start, buildI32(b, b.getLoc(), offset / kDescriptorUnit));
  Value high = arith::ConstantIntOp::create(
      b, int64_t(swizzle << 62 | groupStride << 32 | flags), 64);
  return arith::OrIOp::create(b, arith::ExtUIOp::create(b, b.getI64Type(), low),
                              high);
}
