#include "Roles.h"

#include "qgemm/Emission/Threads.h"

using namespace mlir;
using namespace mlir::qgemm;

/// The warps of a group must change their registers by one instruction, so that
/// comes before the branches that tell their roles apart.
static void setRegisters(ImplicitLocOpBuilder &b, RolesOp op,
                         int64_t registers) {
  constexpr int64_t kRegistersPerSm = 65536;
  int64_t initial = kRegistersPerSm / (llvm::sum_of(op.getWarps()) * kWarpSize);
  NVVM::SetMaxRegisterOp::create(b, registers,
                                 registers > initial
                                     ? NVVM::SetMaxRegisterAction::increase
                                     : NVVM::SetMaxRegisterAction::decrease);
}

/// Builds the roles from `first` up to `end`, for the warps that belong to
/// them.
static void buildRoles(ImplicitLocOpBuilder &b, RolesOp op, Value warp,
                       size_t first, size_t end, ArrayRef<int64_t> registers) {
  auto findWarp = [&](size_t role) {
    return buildI32(b, b.getLoc(),
                    llvm::sum_of(op.getWarps().take_front(role)));
  };
  size_t middle = first + 1;
  if (!registers.empty() &&
      llvm::all_equal(registers.slice(first, end - first))) {
    setRegisters(b, op, registers[first]);
    registers = {};
  }
  while (!registers.empty() && registers[middle] == registers[first])
    ++middle;
  if (middle == end) {
    // LLVM would hoist what two branches start with, and keep it in registers.
    if (first > 0 && op.getWarps()[first] == 1)
      enterIf(b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, warp,
                                       findWarp(first)));
    IRRewriter(b).inlineBlockBefore(&op.getRoles()[first].front(),
                                    b.getInsertionBlock(),
                                    b.getInsertionPoint());
    return;
  }
  Value isLater = arith::CmpIOp::create(b, arith::CmpIPredicate::uge, warp,
                                        findWarp(middle));
  auto branch = scf::IfOp::create(b, isLater, /*withElseRegion=*/true);
  b.setInsertionPoint(branch.thenYield());
  buildRoles(b, op, warp, middle, end, registers);
  b.setInsertionPoint(branch.elseYield());
  buildRoles(b, op, warp, first, middle, registers);
}

void qgemm::lowerRoles(RolesOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  buildRoles(b, op, buildUniformWarpNumber(b, op.getLoc()), 0,
             op.getRoles().size(),
             op.getRegisters().value_or(ArrayRef<int64_t>()));
  op.erase();
}
