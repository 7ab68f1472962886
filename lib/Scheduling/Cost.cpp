// The cycles that a launch takes. Its constants are those of the card.
#include "Candidates.h"
#include "Groups.h"
#include "Resources.h"

#include "qgemm/Dialect/Types.h"
#include "qgemm/Scheduling/Costs.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;

namespace {

/// Limits that overlap, but not perfectly.
double findSoftMaximum(std::initializer_list<double> limits, double norm) {
  double most = std::max(limits), sum = 0;
  for (double limit : limits)
    if (limit > 0)
      sum += limit == most ? 1 : std::pow(float(limit / most), float(norm));
  return most * std::pow(sum, 1 / norm);
}

class Estimator : Resources {
public:
  Estimator(const Problem &problem, const Choice &choice)
      : Resources(problem), choice(choice), costs(*problem.costs),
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
    if (loadsWeights && isCrowded(choice))
      start += costs.crowded;
    if (share.sharers > 1)
      start += costs.stream + costs.streamSharer * double(share.sharers) +
               double(share.sharers * 4 * choice.rows * countWeightRows()) /
                   costs.streamBytes;
    return start + estimatePrologue() + estimateEnding(/*isHidden=*/false) +
           (endings - 1) * estimateEnding(/*isHidden=*/true) +
           estimateLoops() * getLoopFactor();
  }

private:
  /// The rows of an average tile that lie before the end.
  double countFilledRows() const {
    if (tileRows)
      return double(groups * extents[0]) / double(tileRows);
    int64_t height = choice.countSharingWeights();
    return double(extents[0]) /
           double(height * divideCeilSigned(extents[0], choice.rows * height));
  }

  int64_t countWeightRows() const { return choice.columns * countProducts(); }

  double countProductBytes() const {
    return double(choice.rows * countWeightRows()) *
           double(depth * accesses.operandBytes);
  }

  /// Tensor cores with their own memory multiply twice as fast.
  double countAsyncProductBytes() const {
    return countProductBytes() / (hasTensorMemory ? 2 : 1);
  }

  /// What an SM spends on one step of one of its blocks if no copy is late.
  double estimateStep() const {
    // Every step of decoding clears what lies past K.
    return (isAsync ? estimateAsyncStep() * getAsyncFactor()
                    : estimateSyncStep()) *
           (loadsWeights && accesses.k % depth != 0 ? costs.raggedK : 1);
  }

  /// The instructions of all warps in one step, apart from MMAs.
  double countInstructions(double forRead, double forSum) const {
    double each = 0;
    // Plain floats are widened by the hardware, if at all.
    if (loadsWeights && !accesses.decodesNothing && !accesses.hasFloatWeights) {
      // Planes and scales that are multiplied in are each a further read.
      double reads =
          double(launch.operandLoads[1].size()) / double(countProducts());
      each = costs.code * std::min(reads, 1.0) +
             forRead * std::max(reads - 1, 0.0) *
                 (!accesses.hasFineScales || choice.depthRun < 16 ? 1
                  : choice.depthRun == 16 ? costs.longRun
                                          : costs.longestRun);
      each += costs.loadedRead * double(countLoadedReads(depth)) /
              double(countProducts());
      // A code of a whole byte does not fit the fraction of every float.
      if (countRowBytes(1, depth) >= depth * countProducts())
        each += costs.byteCode;
    }
    // Codes in the plain order have to be moved apart.
    if (isAsync && loadsWeights && accesses.wordRun > 4 / accesses.operandBytes)
      each += costs.plainCode;
    // Each thread then has many scales of rows, and perhaps no ring for them.
    if (isAsync && loadsWeights && !launch.factorLoads[0].empty())
      forSum += batchesScales(choice) ? costs.rowFactor : costs.loadedFactor;
    if (promotes)
      each += forSum * double(choice.rows) / double(getGroup(choice));
    return each * double(countWeightRows() * depth) / kWarpSize;
  }

  /// Sets of warps alternate at the tensor cores, and hide most of each other's
  /// decoding, adding and waiting.
  double estimateAsyncStep() const {
    // Twice the hardware's peak, in bytes of one operand times rows of the
    // other. The reads below grow alike, and the fit is better if they bear the
    // rest.
    constexpr double kProductBytes = 8192;
    double multiplying = countAsyncProductBytes() / kProductBytes;
    int64_t mmas = choice.parts * countProducts();
    auto bytes = double(depth * accesses.operandBytes);
    // Each instruction reads all of its operands that are in shared memory.
    int64_t bands = choice.rows / atom->unit[0];
    double reading =
        sharesWeights ? double(choice.rows * mmas + countWeightRows() * bands) *
                            bytes / costs.sharedReads
                      : (double(choice.rows * countWeightRows()) /
                             double(atom->unit[1]) * bytes +
                         double(choice.columns * countRowBytes(1, depth))) /
                            costs.swappedReads;
    // Each warp takes its scales from there too.
    if (sharesWeights && promotes && overlapsInRegisters)
      reading += costs.scaleRead * double(choice.warps * choice.parts *
                                          accesses.countScaleRegisters(choice));
    double instructions = countInstructions(costs.asyncRead, costs.promotion);
    // Without partial sums, a set goes on while its MMA runs.
    double sets = double(choice.warps) / double(atom->warps);
    double wait = promotes ? costs.wait : loadsWeights ? costs.earlierWait : 0;
    double stalls = costs.asyncLatency * instructions / sets +
                    wait * double(countMmas(choice));
    double ofSet = (promotes ? multiplying / sets : 0) +
                   stalls * (choice.horizon > 2 ? costs.farHorizon : 1);
    if (sharesWeights && promotes && overlapsInRegisters &&
        choice.warps == atom->warps)
      ofSet += costs.loneSum * double(countAccumulators(choice));
    // So do the sets of other blocks.
    double others = std::pow(double(together), costs.otherBlocks);
    return (loadsWeights ? costs.decodingStep / others : costs.sharedStep) +
           findSoftMaximum({multiplying, reading,
                            costs.asyncIssue * instructions, ofSet / others},
                           costs.stepNorm);
  }

  double getAsyncFactor() const {
    constexpr int64_t kTallRows = 208, kRoomySums = 152, kScaleColumns = 128;
    double factor = choice.rows > kTallRows ? costs.tallTile : 1;
    if (choice.warps > 2 * atom->warps)
      factor *= costs.threeSets;
    if (loadsWeights && !promotes && countAccumulators(choice) > kRoomySums)
      factor *= costs.serialized;
    if (int64_t width = choice.getPartColumns();
        sharesWeights && promotes && !llvm::isPowerOf2_64(width))
      factor *= std::pow(costs.oddWidth,
                         std::log2(width / std::gcd(width, kScaleColumns)));
    if (choice.stream > 1)
      factor *= sharesWeights ? costs.sharedStream
                : promotes    ? costs.promotingStream
                              : costs.swappedStream;
    if (loadsWeights && promotes && !llvm::isPowerOf2_64(choice.rows))
      factor *= costs.oddHeight;
    if (choice.countSharingRows() > 1)
      factor *= costs.sharedRows;
    return factor;
  }

  /// Few warps stall often.
  double estimateSyncStep() const {
    auto warps = double(together * choice.warps);
    int64_t rowScales = promotes && !launch.factorLoads[0].empty()
                            ? choice.rows * depth / getGroup(choice)
                            : 0;
    double instructions =
        countInstructions(costs.syncRead, costs.syncSum) +
        costs.syncMmaIssue * countProductBytes() +
        double(choice.warps) / double(choice.teams) *
            (costs.syncStep + costs.rowScale * double(rowScales));
    double unevenness =
        std::pow(4 * std::ceil(warps / 4) / warps, costs.unevenness);
    // Sums that start afresh for each group do not wait for each other.
    double stalled = promotes ? costs.stalledPromoting : costs.stalledWarps;
    double issue = instructions * (warps + stalled) /
                   (costs.issueRate * warps) * unevenness;
    double cycles = std::max(issue, countProductBytes() / costs.syncProducts);
    // Each warp reads all rows. Lanes that are 64 bytes apart share banks.
    double reads =
        double(choice.warps) / double(choice.teams) *
        double(std::min<int64_t>(choice.rows, 64) * depth *
               accesses.operandBytes) *
        (choice.depthRun * accesses.operandBytes > 32    ? 2
         : choice.depthRun * accesses.operandBytes == 16 ? costs.plainReads
                                                         : 1);
    // A team waits for its slot, and each of its MMAs for the one before.
    double chain = (costs.teamStep + costs.teamDepth * double(depth)) /
                   double(choice.teams * together);
    if (filler == Filler::Engine)
      return findSoftMaximum({cycles, reads / costs.syncReads, chain},
                             costs.stepNorm);
    // Without a copying warp, only another team can work during a barrier.
    if (choice.teams * together == 1)
      cycles *= 1.2;
    // Warps with few sums load their operands more often.
    if (extents[0] > kMemoryBoundRows)
      cycles *= 0.9 + 12.8 / double(countAccumulators(choice));
    return cycles;
  }

  /// What it takes to start the copies of a step.
  double estimateCopying() const {
    int64_t boxes = 0;
    for (const StepRead &read : accesses.getStepReads(depth))
      if (isShort(read))
        ++boxes;
      else if (read.isStaged)
        boxes += (read.side == 0 ? 1 : choice.parts) *
                 divideCeilSigned(read.bytes, SharedType::kMaxPanelBytes);
    return (costs.copyingWarp + costs.copyingBox * double(boxes)) /
           (isAsync ? 1 : std::pow(countCopyWarps(choice), costs.copyingWarps));
  }

  /// The steps that a block has of its tile.
  int64_t countOwnSteps() const {
    return divideCeilSigned(countSteps(depth), choice.countSplits());
  }

  /// The blocks of the busiest SM. With a stream, some count only in part.
  double countBusiestBlocks() const {
    return share.sharers > 1 ? double(share.steps) / double(countSteps(depth))
                             : double(countBlocksOnSm(choice));
  }

  double countMeanBlocks() const {
    return double(countTiles(choice) * choice.countSplits()) /
           double(multiprocessors);
  }

  double countWeightBytes() const {
    return double(choice.columns * countRowBytes(1, depth));
  }

  /// What a step takes from the L2 cache.
  double countStageBytes() const {
    auto weigh = [&](int64_t blocks) {
      return blocks > 1 ? costs.multicast : 1;
    };
    return countFilledRows() * double(countRowBytes(0, depth)) *
               (isAsync ? 1 : costs.syncRows) *
               weigh(choice.countSharingRows()) +
           countWeightBytes() * weigh(choice.countSharingWeights());
  }

  double estimateArithmetic(double step) const {
    int64_t own = countOwnSteps(), teams = choice.countTeams();
    auto idle = double(llvm::alignTo(own, teams) - own);
    double cycles =
        countBusiestBlocks() * (double(own) + costs.idleTeam * idle) * step;
    // Blocks start wherever the kernel before has left room, so an SM may get
    // more small ones than its share.
    if (together > 2 && countBusiestBlocks() <= double(together))
      cycles *= costs.smallBlocks;
    return together > 1 && teams > 1 ? cycles * costs.teamBlocks : cycles;
  }

  double estimateMemory() const {
    int64_t columnBytes = countRowBytes(1, depth);
    auto rows = double(extents[0]), columns = double(extents[1]);
    double bytes =
        double(countSteps(depth)) * (rows * double(countRowBytes(0, depth)) +
                                     columns * double(columnBytes)) +
        costs.writes * rows * columns * accesses.resultBytes;
    double cycles =
        double(groups) * bytes /
        (costs.memory * model->getBandwidthOfSm() * double(multiprocessors)) *
        std::pow(countBusiestBlocks() / countMeanBlocks(), costs.imbalance);
    // Short pieces of rows use memory badly, and so do many requests at a time.
    if (columnBytes < 128 * countProducts())
      cycles *= costs.shortRows;
    if (isAsync)
      return cycles;
    double slot = countWeightBytes() / kRingBytes;
    double ring =
        double(together * std::min(countOwnSteps(), choice.stages)) * slot;
    return cycles * (depth < 256 ? costs.shallowStep : 1) *
           (1 + costs.deepRing * std::max(0.0, ring - 1) +
            costs.largeStep * slot);
  }

  /// For one wave. A slot is filled, and then held for a team's step, or longer
  /// by an MMA.
  double estimateRefills(double teamStep) const {
    int64_t own = countOwnSteps();
    double rounds =
        std::max(double(own) / double(choice.stages),
                 countBusiestBlocks() > double(together) ? 0.0 : 1.0);
    double hold = !isAsync || own <= choice.stages ? 1
                  : loadsWeights && promotes       ? costs.promotingHold
                                                   : costs.asyncHold;
    return rounds * (costs.latency + teamStep * hold);
  }

  /// The K loops of one SM's blocks.
  double estimateLoops() const {
    auto own = double(countOwnSteps());
    auto teamsOnSm = double(choice.countTeams() * together);
    double step = estimateStep(), stage = countStageBytes();
    double waves = countBusiestBlocks() / double(together);
    double copies = countBusiestBlocks() * own * stage / costs.copies;
    double issue =
        chip.has(Feature::TensorCopy) ? waves * own * estimateCopying() : 0;
    // Idle SMs leave the cache and the power to the others.
    double meanSteps = countMeanBlocks() * own;
    double cache = meanSteps * stage / costs.cache;
    double power =
        meanSteps * (countAsyncProductBytes() / costs.poweredProducts +
                     stage / costs.poweredCopies);
    // Nothing overlaps the first step's copies, or the last one's arithmetic.
    double ramp = teamsOnSm * (costs.firstStep * stage / costs.copies +
                               costs.lastStep * step);
    return ramp + findSoftMaximum({estimateArithmetic(step), estimateMemory(),
                                   copies, cache, power, issue,
                                   waves * estimateRefills(teamsOnSm * step)},
                                  costs.norm);
  }

  /// What such tiles lose whichever limit they meet.
  double getLoopFactor() const {
    if (!isAsync)
      return choice.warps < 4 ? costs.fewWarps : 1;
    if (loadsWeights)
      return 1 + costs.swappedRow * double(choice.rows);
    bool isWide = promotes && overlapsInRegisters &&
                  choice.rows * choice.getPartColumns() >= 128 * 192;
    return (choice.split > 1 ? costs.sharedSplit : 1) *
           (isWide ? 1 + costs.widePart : 1);
  }

  /// Not fitted. A tile mostly waits for its loads.
  double estimatePrologue() const {
    constexpr double kTile = 700, kElement = 3, kSchedulers = 4;
    auto warps = double(llvm::bit_floor<uint64_t>(choice.warps));
    double cycles = 0;
    for (const Prologue::Step &step : accesses.prologue.getSteps()) {
      Extents tile = step.chooseTile(choice.warps);
      double issue =
          kElement * double(tile[0] * tile[1]) / kWarpSize / warps *
          std::max(double(together * choice.warps) / kSchedulers, 2.0);
      cycles += double(divideCeilSigned(step.most[0], tile[0]) *
                       divideCeilSigned(step.most[1], tile[1])) *
                (kTile + issue);
    }
    // With groups, it comes before a block's tiles.
    return launch.groups && choice.split <= 1
               ? cycles
               : cycles * double(countBlocksOnSm(choice)) / double(together);
  }

  /// From the end of a tile's K loop until it is stored. Another tile may hide
  /// some of that.
  double estimateEnding(bool isHidden) const {
    double results =
        countFilledRows() * double(choice.columns) /
        (sharesWeights ? costs.sharedResults : costs.swappedResults);
    // A thread that holds fewer columns than a vector stores more often.
    if (int64_t run = std::min(accesses.storeRun, kMaxRun);
        sharesWeights && !hasTensorMemory && !takesWeightsFirst &&
        choice.run < run)
      results *= std::pow(double(run) / double(choice.run), costs.shortRun);
    if (overlapsInRegisters)
      results +=
          double(countAccumulators(choice)) *
          (costs.endingSum + costs.endingOp * double(accesses.epilogueOps) /
                                 double(countProducts()));
    if (isHidden)
      results *= choice.stores      ? costs.stagedResults
                 : choice.turns > 1 ? costs.turnResults
                                    : 1;
    double cycles =
        (sharesWeights ? costs.sharedTile
         : isAsync     ? costs.asyncTile
                       : costs.syncTile) +
        results + costs.team * double(choice.countTeams() - 1) +
        (choice.teams > 1 ? costs.teamWarp * double(choice.warps) : 0);
    if (choice.stores)
      cycles += costs.stagedStrip * double(choice.parts * choice.strips);
    if (choice.split <= 1)
      return cycles;
    if (sharesWeights)
      cycles += costs.sharedMeeting;
    // A cluster waits for its last block, which starts later on a full GPU.
    return cycles + costs.split +
           costs.splitGiver * double(choice.split * choice.countTeams()) +
           costs.splitWarp * double(choice.warps * together) +
           costs.splitWave * std::min(countMeanBlocks(), 3.0) +
           estimateAdding();
  }

  /// The blocks of a split share large sums out by warps, unless those meet
  /// again in the epilogue.
  double estimateAdding() const {
    constexpr int64_t kLeastSpreadBytes = 16 << 10, kColumnsOfWarp = 16;
    constexpr double kLocalBytes = 100;
    int64_t bytes = countPartialBytes(choice);
    double alone = double((choice.split - 1) * bytes) / costs.splitBytes;
    if (choice.teams > 1 || choice.stores || bytes < kLeastSpreadBytes ||
        (sharesWeights && !takesWeightsFirst
             ? launch.minTile[0] > 1
             : launch.minTile[1] > kColumnsOfWarp))
      return alone;
    double spread = alone *
                        double(divideCeilSigned(choice.warps, choice.split)) /
                        double(choice.warps) +
                    double(bytes) / kLocalBytes;
    return alone + costs.splitSpread * (spread - alone);
  }

  const Choice &choice;
  const Costs &costs;
  int64_t together, depth;
  BlockWork share;
};

} // namespace

double qgemm::estimate(const Problem &problem, const Choice &choice) {
  // Not fitted: it only has to lose against an atom that reads whole rows.
  constexpr double kGathering = 4;
  if (problem.groupSizes)
    return estimateGroups(problem, choice);
  if (!problem.usesRing)
    return problem.hasOpaqueSums ? Estimator(problem, choice).estimateOpaque()
                                 : 0;
  double cycles = Estimator(problem, choice).estimateLaunch() *
                  (problem.accesses.gathersWeights ? kGathering : 1);
  const std::optional<Closing> &closing = problem.accesses.closing;
  if (!closing)
    return cycles;
  // On an H200, blocks meet this much sooner than another launch starts.
  constexpr double kInCluster = 1200, kInGrid = 500;
  return cycles -
         std::min(closing->isInCluster() ? kInCluster : kInGrid, cycles / 2);
}
