// The GPU that schedules are chosen for.
#ifndef QGEMM_SCHEDULING_CARD_H
#define QGEMM_SCHEDULING_CARD_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/StringRef.h"

#include <string>

namespace mlir::qgemm {

struct Card {
  std::string chip;
  /// Zero for those of the chip's largest card.
  int64_t smCount = 0;
  /// As the driver gives it, or a part of that such as "H200". May be empty.
  std::string name = "";
};

struct Costs;

/// What the cost model knows of one model of GPU.
struct CardModel {
  /// In GB/s. It holds for a part of the card, or a larger one, as well.
  double getBandwidthOfSm() const { return bandwidth / double(smCount); }

  StringLiteral name;
  int64_t smCount;
  double bandwidth;
  /// The second table is for launches whose rows are in short groups. Their
  /// blocks take tile after tile, each with other weights.
  const Costs *costs, *groupCosts;
};

/// A GPU with TMA that is not known is taken for an H100.
const CardModel &findCardModel(StringRef name, bool hasTma = true);

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_CARD_H
