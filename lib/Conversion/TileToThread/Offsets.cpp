// One thread's part in accesses at offsets that are data, and in reporting.
#include "Fragments.h"

#include "qgemm/Emission/Threads.h"
#include "qgemm/Utils/Parallel.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

FailureOr<Offsets> Offsets::create(ImplicitLocOpBuilder &b, Value fragment,
                                   LayoutAttr own, LayoutAttr accessed,
                                   int64_t multiple) {
  Extents block = {accessed.getShape()[0] / own.getShape()[0],
                   accessed.getShape()[1] / own.getShape()[1]};
  if (accessed.coarsen(block) != own)
    return failure();
  Value each = broadcastFragment(b, fragment, accessed, block);
  return Offsets{vector::ToElementsOp::create(b, each).getResults(),
                 std::gcd(multiple, block[1])};
}

Value Offsets::buildIsValid(ImplicitLocOpBuilder &b, size_t reg) const {
  return arith::CmpIOp::create(b, arith::CmpIPredicate::sge, values[reg],
                               arith::ConstantIntOp::create(b, 0, 64));
}

Value Offsets::buildSource(ImplicitLocOpBuilder &b, size_t reg,
                           Value address) const {
  // A branch would keep loads from starting together, and no element of the
  // buffer can stand in, since it may be empty.
  constexpr StringLiteral kName = "qgemm_zeros";
  LLVM::GlobalOp zeros = findOrAddGlobal(
      b.getInsertionBlock()->getParentOp(), kName, [&](OpBuilder &inside) {
        return LLVM::GlobalOp::create(
            inside, b.getLoc(),
            LLVM::LLVMArrayType::get(b.getI8Type(), kVectorBytes),
            /*isConstant=*/true, LLVM::Linkage::Internal, kName,
            b.getZeroAttr(RankedTensorType::get(kVectorBytes, b.getI8Type())),
            kVectorBytes, static_cast<unsigned>(NVVM::NVVMMemorySpace::Global));
      });
  return LLVM::SelectOp::create(b, buildIsValid(b, reg), address,
                                LLVM::AddressOfOp::create(b, zeros));
}

void qgemm::buildReport(ImplicitLocOpBuilder &b, ReportOp op, Value fragment) {
  Value any;
  for (Value holds : vector::ToElementsOp::create(b, fragment).getResults())
    any = any ? arith::OrIOp::create(b, any, holds) : holds;
  OpBuilder::InsertionGuard restore(b);
  b.setInsertionPoint(scf::IfOp::create(b, any).thenYield());
  LLVM::StoreOp::create(b, buildI32(b, b.getLoc(), op.getCode()),
                        castToPointer(b, b.getLoc(), op.getStatus()));
}
