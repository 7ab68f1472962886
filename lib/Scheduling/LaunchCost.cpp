// The cycles that a launch with a ring takes. The constants here, and those of
// each family's step, are fitted to an H100 together.
#include "Choices.h"

#include <numeric>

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

/// The blocks that an SM runs at a time.
int64_t Family::countTogether(const Choice &choice) const {
  return std::min(countBlocksOnSm(choice), orElse(choice.blocks, 1));
}

/// The rows of an average tile that lie before the end.
double Family::countFilledRows(const Choice &choice) const {
  return double(extents[0]) /
         double(choice.cluster *
                divideCeilSigned(extents[0], choice.rows * choice.cluster));
}

/// Whether the next kernel could start early, but finds no room beside this
/// one.
bool Family::isCrowded(const Choice &choice, int64_t sharedBytes) const {
  return chip.has(Feature::DependentLaunch) &&
         2 * countTiles(choice) * orElse(choice.split, 1) > multiprocessors &&
         2 * countTogether(choice) * sharedBytes > chip.sharedBytes;
}

/// The cycles of the K loops of one SM's blocks.
double Family::estimateLoops(const Choice &choice, const StepCost &step) const {
  // Bytes in a cycle, for each SM, if nothing else takes any time.
  constexpr double kMemory = 20.2, kCache = 59.6, kCopies = 132;
  // Cycles.
  constexpr double kLatency = 1130, kCopyingWarp = 137;
  int64_t split = orElse(choice.split, 1), teams = orElse(choice.teams, 1);
  int64_t onSm = countBlocksOnSm(choice), together = countTogether(choice);
  int64_t own = divideCeilSigned(step.count, split);
  double waves = double(onSm) / double(together);
  auto columnBytes = double(choice.columns * step.columnBytes);

  double busy = double(onSm) * double(llvm::alignTo(own, teams)) * step.cycles;
  double memory = double(groups) * double(step.count) *
                  (double(extents[0]) * double(step.rowBytes) +
                   double(extents[1]) * double(step.columnBytes)) /
                  (kMemory * double(multiprocessors));
  // Short pieces of rows use memory badly, and so do many requests at a time.
  if (step.columnBytes < 128 * countProducts())
    memory *= 1.52;
  if (!atom->isAsync()) {
    double ring = double(together * std::min(own, choice.stages)) * columnBytes;
    memory *= (choice.depth < 256 ? 1.05 : 1) *
              (1 + 0.188 * std::max(0.0, ring / kRingBytes - 1));
  }
  if (atom->decodes() && isCrowded(choice, step.sharedBytes))
    memory *= 1.22;
  double stage = countFilledRows(choice) * double(step.rowBytes) +
                 columnBytes * (choice.cluster > 1 ? 0.629 : 1);
  double copies = double(onSm) * double(own) * stage / kCopies;
  double cache = double(countTiles(choice) * split) * double(own) * stage /
                 (kCache * double(multiprocessors));
  double issue =
      chip.has(Feature::TensorCopy) ? waves * double(own) * kCopyingWarp : 0;
  // A slot is filled, and then held for a team's step, or longer by an MMA.
  double rounds = std::max(double(own) / double(choice.stages),
                           onSm > together ? 0.0 : 1.0);
  double held = step.cycles * double(teams * together) *
                (atom->isAsync() && own > choice.stages ? 1.37 : 1);
  double refills = waves * rounds * (kLatency + held);

  // These limits overlap, but not perfectly.
  constexpr double kNorm = 3.18;
  double sum = 0;
  for (double limit : {busy, memory, copies, cache, issue, refills})
    sum += std::pow(limit, kNorm);
  return std::pow(sum, 1 / kNorm);
}

/// The cycles from the end of a tile's K loop until it is stored.
double Family::estimateEnding(const Choice &choice) const {
  constexpr double kTile = 720, kTeam = 129, kSplit = 1380, kSplitWarp = 206,
                   kSplitWave = 1110;
  // In a cycle.
  constexpr double kResults = 10.3, kSumBytes = 21.9;
  double cycles = kTile + kTeam * double(orElse(choice.teams, 1) - 1) +
                  countFilledRows(choice) * double(choice.columns) / kResults;
  if (choice.split <= 1)
    return cycles;
  // A cluster waits for its last block, which starts later on a full GPU.
  double waves =
      double(countTiles(choice) * choice.split) / double(multiprocessors);
  return cycles + kSplit +
         kSplitWarp * double(choice.warps * countTogether(choice)) +
         kSplitWave * std::min(waves, 3.0) +
         double((choice.split - 1) * countPartialBytes(choice)) / kSumBytes;
}

double Family::estimateLaunch(const Choice &choice,
                              const StepCost &step) const {
  constexpr double kLaunch = 78.6, kWarp = 94.2, kBarriers = 234,
                   kCluster = 828;
  int64_t together = countTogether(choice);
  double start = kLaunch + kWarp * double(choice.warps * together) +
                 (choice.cluster > 1 ? kCluster : 0);
  if (chip.has(Feature::TensorCopy))
    start += kBarriers * double(divideCeilSigned(
                             std::lcm(choice.stages, orElse(choice.teams, 1)),
                             choice.warps));
  // Other blocks on the SM hide most of an ending.
  double endings = 1 + double(countBlocksOnSm(choice) - together) /
                           double(together * together);
  return start + estimateLoops(choice, step) + endings * estimateEnding(choice);
}
