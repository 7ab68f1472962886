// The time that a decoding schedule takes.
#include "DecodingFamily.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

double DecodingFamily::estimate(const Choice &choice) const {
  double cycles =
      atom->isAsync() ? estimateAsyncStep(choice) : estimateStep(choice);
  // Every step then clears what lies past K.
  if (k % choice.depth != 0)
    cycles *= 1.19;
  return estimateLaunch(choice,
                        {cycles, countRowBytes(0, choice.depth),
                         countRowBytes(1, choice.depth),
                         countSteps(choice.depth), countSharedBytes(choice)});
}

/// The instructions of all warps in one step, apart from MMAs.
double DecodingFamily::countInstructions(const Choice &choice) const {
  const SetVector<Read> &loads = launch.operandLoads[1];
  auto isFloat = [](Read read) {
    return isa<FloatType>(getElementTypeOrSelf(read.first));
  };
  double each = 0;
  // Plain floats are widened by the hardware, if at all.
  if (!decodesNothing() && !llvm::all_of(loads, isFloat)) {
    // Planes and scales that are multiplied in are each a further read.
    each = 2 * double(loads.size()) / double(countProducts());
    // A code of a whole byte does not fit the fraction of every float.
    if (countRowBytes(1, choice.depth) >= choice.depth * countProducts())
      each += 0.985;
  }
  if (promotes())
    each += double(choice.rows) / double(getGroup(choice));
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
  constexpr double kBytesPerCycle = 2 * 2530, kWait = 152, kWaitAlone = 110,
                   kStep = 152;
  double multiplying = countProductBytes(choice) / kBytesPerCycle;
  double decoding = 0.301 * countInstructions(choice);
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

/// The cycles that an SM spends on one step of one of its blocks. Few warps
/// stall often.
double DecodingFamily::estimateStep(const Choice &choice) const {
  constexpr double kBytesPerCycle = 2560, kPerWarp = 124, kPerRowScale = 3.51;
  int64_t together = countTogether(choice);
  auto warps = double(together * choice.warps);
  int64_t rowScales = promotes() && !launch.factorLoads[0].empty()
                          ? choice.rows * choice.depth / getGroup(choice)
                          : 0;
  double instructions = countInstructions(choice) +
                        0.00111 * countProductBytes(choice) +
                        double(choice.warps) / double(choice.teams) *
                            (kPerWarp + kPerRowScale * double(rowScales));
  double unevenness = std::pow(4 * std::ceil(warps / 4) / warps, 0.2);
  double issue = instructions * (warps + 5) / (5.19 * warps) * unevenness;
  double cycles = std::max(issue, countProductBytes(choice) / kBytesPerCycle);
  if (filler == Filler::Engine)
    return cycles;
  // Without a copying warp, only another team can work during a barrier.
  if (choice.teams * together == 1)
    cycles *= 1.2;
  // Warps with few sums load their operands more often.
  if (extents[0] > kMemoryBoundRows)
    cycles *= 0.9 + 12.8 / double(countAccumulators(choice));
  return cycles;
}
