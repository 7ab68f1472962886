// Adds the sums of a cluster's blocks and their teams through shared memory.
#include "Fragments.h"

#include "qgemm/Utils/PassUtils.h"

using namespace mlir;
using namespace mlir::qgemm;

SmallVector<Value> qgemm::buildSumOfSplits(ImplicitLocOpBuilder &b,
                                           ValueRange sums,
                                           ScheduleAttr schedule) {
  constexpr int64_t kWidth = 4, kMaxUnrolledRegisters = 16;
  Location loc = b.getLoc();
  int64_t threads = schedule.getWarps() * kWarpSize;
  int64_t splits = schedule.countSplits(), teams = schedule.countTeams();
  SmallVector<Value> pieces;
  for (Value sum : sums)
    for (int64_t at = 0; at < cast<VectorType>(sum.getType()).getNumElements();
         at += kWidth)
      pieces.push_back(
          vector::ExtractStridedSliceOp::create(b, sum, at, kWidth, 1));

  Value area = ScratchOp::create(b, getSharedPointerType(b.getContext()),
                                 pieces.size() * threads * kVectorBytes,
                                 kVectorBytes, /*temporary=*/true);
  Value own = buildByteOffset(
      b, loc, area,
      arith::MulIOp::create(b, NVVM::ThreadIdXOp::create(b, b.getI32Type()),
                            buildI32(b, loc, kVectorBytes)));
  auto locate = [&](Value first, size_t piece) {
    return buildByteOffset(b, loc, first,
                           buildI32(b, loc, piece * threads * kVectorBytes));
  };
  // Warps that copy take no part: a cluster's barrier only counts those that
  // live.
  auto synchronize = [&] {
    if (splits == 1)
      return synchronizeComputing(b, schedule.getWarps());
    NVVM::ClusterArriveOp::create(b, UnitAttr());
    NVVM::ClusterWaitOp::create(b, UnitAttr());
  };

  Value number = buildTeamNumber(b, loc, teams);
  if (splits > 1)
    number = arith::OrIOp::create(b, number,
                                  NVVM::ClusterId::create(b, b.getI32Type()));
  Value gives = arith::CmpIOp::create(b, arith::CmpIPredicate::ne, number,
                                      buildI32(b, loc, 0));
  auto whenGiving = [&](function_ref<void()> build) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(scf::IfOp::create(b, gives).thenYield());
    build();
  };
  whenGiving([&] {
    for (auto [piece, value] : llvm::enumerate(pieces))
      LLVM::StoreOp::create(b, value, locate(own, piece), kVectorBytes);
  });
  synchronize();
  whenGiving([&] {
    // The second barrier keeps this block's memory alive until it has been
    // read.
    if (splits > 1)
      synchronize();
    NVVM::Exit::create(b);
  });

  Value one = buildI32(b, loc, 1);
  auto loop = scf::ForOp::create(
      b, one, buildI32(b, loc, splits * teams), one, pieces,
      [&](OpBuilder &, Location, Value giver, ValueRange before) {
        AffineExpr at = b.getAffineDimExpr(0);
        Value theirs = buildByteOffset(
            b, loc, own,
            buildAffineI32(b, loc, at % teams * kWarpSize * kVectorBytes, giver,
                           {}));
        if (splits > 1)
          theirs = NVVM::MapaOp::create(
              b, getClusterPointerType(b.getContext()), theirs,
              buildAffineI32(b, loc, at.floorDiv(teams), giver, {}));
        SmallVector<Value> after;
        for (auto [piece, sum] : llvm::enumerate(before)) {
          Value term = LLVM::LoadOp::create(
              b, sum.getType(), locate(theirs, piece), kVectorBytes);
          after.push_back(getElementTypeOrSelf(sum).isF32()
                              ? Value(arith::AddFOp::create(b, sum, term))
                              : arith::AddIOp::create(b, sum, term));
        }
        scf::YieldOp::create(b, after);
      });
  if (int64_t(pieces.size()) * kWidth > kMaxUnrolledRegisters)
    limitUnrolling(loop, 1);
  // Exiting completes the barrier's phase as well, but may take long.
  if (splits > 1)
    NVVM::ClusterArriveOp::create(b, UnitAttr());

  SmallVector<Value> elements, totals;
  for (Value piece : loop.getResults())
    llvm::append_range(elements,
                       vector::ToElementsOp::create(b, piece).getResults());
  ArrayRef<Value> rest = elements;
  for (auto type : llvm::map_range(sums.getTypes(), llvm::CastTo<VectorType>)) {
    totals.push_back(vector::FromElementsOp::create(
        b, type, rest.take_front(type.getNumElements())));
    rest = rest.drop_front(type.getNumElements());
  }
  return totals;
}
