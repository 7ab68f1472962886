// The cycles that a launch takes. Its constants are those of the card.
#include "Candidates.h"
#include "Resources.h"

#include "qgemm/Scheduling/Costs.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;

namespace {

class Estimator : Resources {
public:
  Estimator(const Problem &problem, const Choice &choice)
      : Resources(problem), choice(choice), costs(*model->costs),
        together(countTogether(choice)), depth(getDepth(choice)),
        share(choice.stream > 1 ? shareSteps(choice) : BlockWork{}) {}

  /// The work of the busiest SM in one step, as products and as rows to bring.
  double estimateOpaque() const {
    constexpr double kProductsPerRow = 32, kBarriers = 32;
    int64_t tiles = groups * divideCeilSigned(extents[0], choice.rows) *
                    divideCeilSigned(extents[1], choice.columns);
    auto columns = double(choice.columns * countProducts());
    double cost = double(divideCeilSigned(tiles, multiprocessors)) *
                  (double(choice.rows) * columns / kProductsPerRow +
                   double(choice.rows * countProducts()) + columns + kBarriers);
    // The most sums leave the decoding and the epilogue few registers.
    return countSums(choice) > kMaxOpaqueSums / 2 ? 4 * cost : cost;
  }

  double estimateLaunch() const {
    double start = costs.launch + costs.warp * double(choice.warps * together) +
                   (choice.cluster > 1 ? costs.cluster : 0);
    if (chip.has(Feature::TensorCopy))
      start += costs.barriers *
               double(divideCeilSigned(
                   std::lcm(choice.stages, choice.countTeams()), choice.warps));
    // Other blocks on the SM hide most of an ending.
    double endings = 1 + double(countBlocksOnSm(choice) - together) /
                             double(together * together);
    if (share.sharers > 1)
      start += costs.stream +
               double(share.sharers) *
                   double(4 * choice.rows * choice.columns * countProducts()) /
                   costs.streamBytes;
    else if (choice.stream > 1)
      start += costs.idleStream;
    return start + estimateLoops() + endings * estimateEnding();
  }

private:
  /// The rows of an average tile that lie before the end.
  double countFilledRows() const {
    return double(extents[0]) /
           double(choice.cluster *
                  divideCeilSigned(extents[0], choice.rows * choice.cluster));
  }

  double countProductBytes() const {
    return double(choice.rows * choice.columns * countProducts()) *
           double(depth * accesses.operandBytes);
  }

  /// What an SM spends on one step of one of its blocks if no copy is late.
  double estimateStep() const {
    if (sharesWeights)
      return estimateSharedStep();
    // Every step clears what lies past K.
    return (isAsync ? estimateAsyncStep() : estimateSyncStep()) *
           (accesses.k % depth != 0 ? costs.raggedK : 1);
  }

  double estimateSharedStep() const {
    int64_t mmas = choice.parts * countProducts();
    // Each MMA reads its rows, and each set of warps all columns.
    int64_t rowsRead = choice.rows * mmas + choice.columns * countProducts() *
                                                (choice.rows / atom->unit[0]);
    return costs.sharedStep +
           std::max(countProductBytes() / costs.sharedProducts,
                    double(rowsRead * depth * accesses.operandBytes) /
                        costs.sharedReads);
  }

  /// The instructions of all warps in one step, apart from MMAs.
  double countInstructions() const {
    double each = 0;
    // Plain floats are widened by the hardware, if at all.
    if (!accesses.decodesNothing && !accesses.hasFloatWeights) {
      // Planes and scales that are multiplied in are each a further read.
      each =
          2 * double(launch.operandLoads[1].size()) / double(countProducts());
      // A code of a whole byte does not fit the fraction of every float.
      if (countRowBytes(1, depth) >= depth * countProducts())
        each += costs.byteCode;
    }
    if (promotes)
      each += double(choice.rows) / double(getGroup(choice));
    return each * double(choice.columns * countProducts() * depth) / kWarpSize;
  }

  /// Two sets of warps alternate at the tensor cores, and hide most of each
  /// other's decoding and waiting.
  double estimateAsyncStep() const {
    double multiplying = countProductBytes() / costs.asyncProducts;
    double decoding = costs.asyncInstruction * countInstructions();
    int64_t waits = choice.parts * countProducts() * depth / getGroup(choice);
    if (choice.warps == atom->warps)
      return costs.asyncStep + multiplying + decoding +
             costs.loneWait * double(waits);
    // Without partial sums, one MMA runs while the next one's weights are
    // decoded.
    if (!promotes)
      waits = 1;
    return costs.asyncStep + std::hypot(multiplying, decoding) +
           costs.wait * double(waits);
  }

  /// Few warps stall often.
  double estimateSyncStep() const {
    auto warps = double(together * choice.warps);
    int64_t rowScales = promotes && !launch.factorLoads[0].empty()
                            ? choice.rows * depth / getGroup(choice)
                            : 0;
    double instructions =
        countInstructions() + costs.syncMmaIssue * countProductBytes() +
        double(choice.warps) / double(choice.teams) *
            (costs.syncStep + costs.rowScale * double(rowScales));
    double unevenness =
        std::pow(4 * std::ceil(warps / 4) / warps, costs.unevenness);
    double issue = instructions * (warps + costs.stalledWarps) /
                   (costs.issueRate * warps) * unevenness;
    double cycles = std::max(issue, countProductBytes() / costs.syncProducts);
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

  /// The K loops of one SM's blocks.
  double estimateLoops() const {
    int64_t steps = countSteps(depth), teams = choice.countTeams();
    auto onSm = double(countBlocksOnSm(choice));
    if (share.sharers > 1)
      onSm = double(share.steps) / double(steps);
    int64_t own = divideCeilSigned(steps, choice.countSplits());
    int64_t rowBytes = countRowBytes(0, depth),
            columnBytes = countRowBytes(1, depth);
    double waves = onSm / double(together), step = estimateStep();
    auto weightBytes = double(choice.columns * columnBytes);

    double busy = onSm * double(llvm::alignTo(own, teams)) * step;
    double memory =
        double(groups) * double(steps) *
        (double(extents[0]) * double(rowBytes) +
         double(extents[1]) * double(columnBytes)) /
        (costs.memory * model->getBandwidthOfSm() * double(multiprocessors));
    // Short pieces of rows use memory badly, and so do many requests at a time.
    if (columnBytes < 128 * countProducts())
      memory *= costs.shortRows;
    if (!isAsync) {
      double ring =
          double(together * std::min(own, choice.stages)) * weightBytes;
      memory *= (depth < 256 ? costs.shallowStep : 1) *
                (1 + costs.deepRing * std::max(0.0, ring / kRingBytes - 1));
    }
    if (loadsWeights && isCrowded(choice))
      memory *= costs.crowded;
    double stage = countFilledRows() * double(rowBytes) +
                   weightBytes * (choice.cluster > 1 ? costs.multicast : 1);
    double copies = onSm * double(own) * stage / costs.copies;
    double cache = double(countTiles(choice) * choice.countSplits()) *
                   double(own) * stage /
                   (costs.cache * double(multiprocessors));
    double issue = chip.has(Feature::TensorCopy)
                       ? waves * double(own) * costs.copyingWarp
                       : 0;
    // A slot is filled, and then held for a team's step, or longer by an MMA.
    double rounds = std::max(double(own) / double(choice.stages),
                             onSm > double(together) ? 0.0 : 1.0);
    double held = step * double(teams * together) *
                  (isAsync && own > choice.stages ? costs.asyncHold : 1);
    double refills = waves * rounds * (costs.latency + held);

    // These limits overlap, but not perfectly.
    double sum = 0;
    for (double limit : {busy, memory, copies, cache, issue, refills})
      sum += std::pow(limit, costs.norm);
    return std::pow(sum, 1 / costs.norm);
  }

  /// From the end of a tile's K loop until it is stored.
  double estimateEnding() const {
    double cycles = costs.tile + costs.team * double(choice.countTeams() - 1) +
                    countFilledRows() * double(choice.columns) /
                        (choice.stores ? costs.stagedResults : costs.results);
    if (choice.split <= 1)
      return cycles;
    // A cluster waits for its last block, which starts later on a full GPU.
    double waves =
        double(countTiles(choice) * choice.split) / double(multiprocessors);
    return cycles + costs.split +
           costs.splitWarp * double(choice.warps * together) +
           costs.splitWave * std::min(waves, 3.0) +
           double((choice.split - 1) * countPartialBytes(choice)) /
               costs.splitBytes;
  }

  const Choice &choice;
  const Costs &costs;
  int64_t together, depth;
  BlockWork share;
};

} // namespace

double qgemm::estimate(const Problem &problem, const Choice &choice) {
  if (problem.usesRing)
    return Estimator(problem, choice).estimateLaunch();
  return problem.hasOpaqueSums ? Estimator(problem, choice).estimateOpaque()
                               : 0;
}

bool qgemm::mayCompete(const Problem &problem, double cycles) {
  // A longer launch has work for every SM, which is what the usual atom is for.
  constexpr double kLongCycles = 150'000;
  // With more rows, warps that multiply themselves fall far behind.
  constexpr int64_t kMostSyncRows = 128;
  return cycles <= kLongCycles &&
         (problem.isAsync || problem.extents[0] <= kMostSyncRows);
}
