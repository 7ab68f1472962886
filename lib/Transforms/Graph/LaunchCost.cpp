// The cycles that a launch with a ring takes. The constants here, and those of
// each family's step, are fitted to an H100 together.
#include "Choices.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;

int64_t Family::countTiles(const Choice &choice) const {
  return groups * choice.cluster *
         divideCeilSigned(extents[0], choice.rows * choice.cluster) *
         divideCeilSigned(extents[1], choice.columns);
}

/// Clusters of more than two leave some SMs of each processing cluster over.
int64_t Family::countUsableSms(int64_t split) const {
  return split <= 2 ? multiprocessors
                    : std::max<int64_t>(multiprocessors * 7 / 8, 1);
}

int64_t Family::countBlocksOnSm(const Choice &choice) const {
  return divideCeilSigned(countTiles(choice) * orElse(choice.split, 1),
                          countUsableSms(choice.split));
}

double Family::estimateLaunch(const Choice &choice,
                              const StepCost &step) const {
  // Bytes in a cycle, for each SM.
  constexpr double kMemory = 12.5, kCache = 46, kCopies = 114, kSums = 17.9;
  // Cycles.
  constexpr double kLaunch = 851, kCluster = 2230, kCrowded = 326,
                   kRefill = 149, kTile = 1310, kRegister = 1.67, kTeam = 81.6,
                   kSplit = 1370;
  int64_t split = orElse(choice.split, 1), teams = orElse(choice.teams, 1);
  int64_t blocks = countTiles(choice) * split, onSm = countBlocksOnSm(choice);
  int64_t together = std::min(onSm, orElse(choice.blocks, 1));
  int64_t own = divideCeilSigned(step.count, split);
  auto rowBytes = double(choice.rows * step.rowBytes);
  auto columnBytes = double(choice.columns * step.columnBytes);

  double busy = double(onSm) * double(llvm::alignTo(own, teams)) * step.cycles;
  // A team with one slot waits for each of its copies.
  if (own > choice.stages && choice.stages < 2 * teams)
    busy *= 1.6;
  double memory = double(groups) * double(step.count) *
                  (double(extents[0]) * double(step.rowBytes) +
                   double(extents[1]) * double(step.columnBytes)) /
                  (kMemory * double(multiprocessors));
  // Short pieces of rows use memory badly, and so do many requests at a time.
  if (step.columnBytes < 128 * countProducts())
    memory *= 1.05;
  if (!atom->isAsync()) {
    double ring = double(together * std::min(own, choice.stages)) * columnBytes;
    memory *= (choice.depth < 256 ? 1.09 : 1) *
              (1 + 0.233 * std::max(0.0, ring / kRingBytes - 1));
  }
  double stage = rowBytes + columnBytes * (choice.cluster > 1 ? 0.5 : 1);
  // Rows past the end take the copy engine longest.
  double past =
      1 - double(extents[0]) /
              double(llvm::alignTo(extents[0], choice.rows * choice.cluster));
  double steps = double(onSm) * double(own);
  double copies = steps * (stage + 5.19 * past * rowBytes) / kCopies;
  double cache =
      double(blocks) * double(own) * stage / (kCache * double(multiprocessors));
  double refills = kRefill * steps / double(together * choice.stages);
  // These limits overlap, but not perfectly.
  constexpr double kNorm = 2.75;
  double loop = 0;
  for (double limit : {busy, memory, copies, cache, refills})
    loop += std::pow(limit, kNorm);
  loop = std::pow(loop, 1 / kNorm);
  // Blocks that all start at once do not spread quite evenly.
  if (onSm == together)
    loop *= 1 + 0.0338 * double(together - 1);

  auto registers = double(countAccumulators(choice));
  double ending = kTile + kRegister * registers + kTeam * double(teams - 1);
  if (split > 1)
    ending += kSplit +
              4 * registers * double(split * choice.warps * kWarpSize) / kSums;
  // Other blocks on the SM hide most of that.
  double waves = 1 + double(onSm - together) / double(together * together);
  // The next kernel can only set up early where there is room for it.
  bool isCrowded =
      2 * blocks > multiprocessors &&
      2 * double(together * choice.stages) * (rowBytes + columnBytes) >
          double(chip.sharedBytes);
  return loop + ending * waves + kLaunch + (choice.cluster > 1 ? kCluster : 0) +
         (isCrowded ? kCrowded : 0);
}
