// The time that a decoding schedule takes.
#include "DecodingFamily.h"

using namespace mlir;
using namespace mlir::qgemm;

double DecodingFamily::estimate(const Choice &choice) const {
  int64_t together = std::min(countBlocksOnSm(choice), choice.blocks);
  return estimateLaunch(
      choice, {atom->isAsync() ? estimateAsyncStep(choice)
                               : estimateStep(choice, together),
               countRowBytes(0, choice.depth), countRowBytes(1, choice.depth),
               countSteps(choice.depth)});
}

/// The instructions of all warps in one step, apart from MMAs.
double DecodingFamily::countInstructions(const Choice &choice) const {
  // Planes and scales that are multiplied in are each a further read.
  double each = 0.195 + 1.91 * double(launch.operandLoads[1].size()) /
                            double(countProducts());
  if (k % choice.depth != 0)
    each += 0.5;
  if (promotes())
    each += 0.61 * double(choice.rows) / double(getGroup(choice));
  return each * double(choice.columns * countProducts() * choice.depth) /
         kWarpSize;
}

double DecodingFamily::countProductBytes(const Choice &choice) const {
  return double(choice.rows * choice.columns * countProducts()) *
         double(choice.depth * getOperandBytes());
}

/// Two groups of warps take turns at the tensor cores, and hide most of each
/// other's decoding and waiting.
double DecodingFamily::estimateAsyncStep(const Choice &choice) const {
  constexpr double kBytesPerCycle = 2 * 2330, kLeastRows = 25, kWait = 197,
                   kWaitAlone = 156, kStep = 20;
  double multiplying = countProductBytes(choice) / kBytesPerCycle *
                       std::max(1.0, kLeastRows / double(choice.rows));
  double decoding = 0.36 * countInstructions(choice);
  int64_t waits =
      choice.parts * countProducts() * choice.depth / getGroup(choice);
  if (choice.warps == atom->warps)
    return kStep + multiplying + decoding + kWaitAlone * double(waits);
  // Without partial sums, one MMA runs while the next one's weights are
  // decoded.
  if (!promotes() && choice.split == 1)
    waits = 1;
  return kStep + std::hypot(multiplying, decoding) + kWait * double(waits);
}

/// The cycles that an SM spends on one step of one of `together` blocks. Few
/// warps stall often.
double DecodingFamily::estimateStep(const Choice &choice,
                                    int64_t together) const {
  constexpr double kBytesPerCycle = 2560, kPerWarp = 165;
  auto warps = double(together * choice.warps);
  double instructions =
      countInstructions(choice) + 0.00119 * countProductBytes(choice) +
      double(choice.warps) / double(choice.teams) *
          (kPerWarp +
           0.00162 * double(choice.depth * std::min<int64_t>(choice.rows, 64)));
  double unevenness = std::pow(4 * std::ceil(warps / 4) / warps, 0.2);
  double issue = instructions * (warps + 5.41) / (6.09 * warps) * unevenness;
  double cycles = std::max(issue, countProductBytes(choice) / kBytesPerCycle);
  // Without a copying warp, only another team can use the tensor cores during
  // a barrier. Warps with few sums load their operands more often.
  if (filler != Filler::Engine && extents[0] > 32)
    cycles *= (choice.teams * together == 1 ? 1.2 : 1) *
              (0.9 + 12.8 / double(countAccumulators(choice)));
  return cycles;
}
