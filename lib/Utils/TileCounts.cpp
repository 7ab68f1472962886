#include "qgemm/Utils/TileCounts.h"

using namespace mlir;
using namespace mlir::qgemm;

std::array<AffineExpr, 2> qgemm::countTiles(AffineMap extents,
                                            ScheduleAttr schedule) {
  int64_t cluster = schedule.getCluster();
  return {extents.getResult(0).ceilDiv(schedule.getRows() * cluster) * cluster,
          extents.getResult(1).ceilDiv(schedule.getColumns())};
}

int64_t qgemm::getRowMultiple(ForTilesOp op) {
  return op.getGroups() && op->hasAttr(kPadsGroupsAttr)
             ? op.getGroupingAttr().getAlign()
             : 1;
}

SmallVector<AffineExpr, 2> qgemm::boundTileRows(ForTilesOp op,
                                                ScheduleAttr schedule) {
  if (!op.getGroups())
    return {countTiles(op.getExtents(), schedule)[0]};
  int64_t cluster = schedule.getCluster(),
          height = schedule.getRows() * cluster;
  int64_t multiple = getRowMultiple(op);
  AffineExpr rows = op.getExtents().getResult(0);
  // No group has more tiles than rows, and each leaves at most one partly
  // empty.
  AffineExpr oneEach =
      rows * (llvm::divideCeilSigned(multiple, height) * cluster);
  if (op.getGroupingAttr().getKind() == GroupKind::Indices)
    return {oneEach};
  return {
      ((rows.ceilDiv(multiple) * multiple).ceilDiv(height) + op.getExperts()) *
          cluster,
      oneEach};
}
