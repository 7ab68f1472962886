// A take of whole rows that has no launch of its own, because a grouped
// product's copies follow its indices.
#ifndef QGEMM_ANALYSIS_TAKENROWS_H
#define QGEMM_ANALYSIS_TAKENROWS_H

#include "qgemm/Analysis/Reads.h"

namespace mlir::qgemm {

/// The operand of `op` on `side`, if it is such a take. The atom must read it
/// from a ring, and leave the copying warps their time.
inline TakeOp findRowTake(ProductOp op, unsigned side, const Shapes &shapes) {
  auto take = op.getLhs().getDefiningOp<TakeOp>();
  if (side != 0 || !take || !op.getGroups())
    return {};
  MmaAtom atom = op.getMmaAtom();
  GroupKind kind = op.getGroupingAttr().getKind();
  bool suits = ReadRules::classify(take, shapes) == Rule::Take &&
               take.getIndices().getType().getRank() == 1 &&
               (kind == GroupKind::Counts || kind == GroupKind::Offsets) &&
               atom.readsShared(0) &&
               atom.getSumStorage() == Storage::Registers;
  return suits ? take : TakeOp();
}

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_TAKENROWS_H
