#include "Candidates.h"
#include "Groups.h"
#include "Options.h"

#include "qgemm/Dialect/Types.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;

// The distribution.

bool PipelineOptions::gainsFromSharedWeights(const Choice &choice) const {
  return extents[0] > choice.rows && given.band != 1 &&
         (sharesWeights || choice.rows < choice.columns);
}

/// Tall tiles are mostly rows, and copying those once saves power.
bool PipelineOptions::gainsFromSharedRows(Choice choice) const {
  choice.cluster = 2;
  choice.band = 1;
  return loadsWeights && fitsRows && given.band <= 1 &&
         choice.rows >= choice.columns && canShareRows(choice) &&
         countTiles(choice) > multiprocessors;
}

Options PipelineOptions::listClusters(const Choice &choice) const {
  bool mayPair =
      isAsync && chip.has(Feature::Clusters) && choice.split <= 1 &&
      !launch.holdsRows &&
      (gainsFromSharedWeights(choice) || gainsFromSharedRows(choice));
  return mayPair ? Options{2, 1} : Options{1};
}

Options PipelineOptions::listBands(const Choice &choice) const {
  if (!usesTensorCores(*this) || launch.holdsRows ||
      (choice.cluster == 2 && gainsFromSharedRows(choice)))
    return {1};
  if (!sharesWeights)
    return {extents[0] > choice.rows || groupSizes ? 8
            : loadsWeights                         ? choice.cluster
                                                   : 1};
  // A wave of tiles reads least when its rows and columns weigh the same.
  int64_t band = choice.cluster;
  while (2 * band * band * accesses.stagedTiles[0] * choice.rows <=
         multiprocessors * accesses.stagedTiles[1] * choice.columns)
    band *= 2;
  return {std::min<int64_t>(band, 64)};
}

/// Those that cut the last waves, each more finely than the one before.
Options PipelineOptions::listStreams(const Choice &whole) const {
  Options all = {0};
  if (!overlapsInRegisters || !fitsRows || isWhole ||
      !keepsStepsTogether.empty() || whole.split > 1)
    return all;
  // Decoding between waits for partial sums loses more than a stream gains.
  if (loadsWeights && promotes && !listsAll)
    return all;
  Choice choice = whole;
  int64_t least = shareSteps(choice).steps;
  for (int64_t stream : {2, 3, 4, 8}) {
    choice.stream = stream;
    if (int64_t steps = shareSteps(choice).steps; steps < least) {
      all.push_back(stream);
      least = steps;
    }
  }
  return all;
}

/// The fewest blocks on an SM with which all run at once, as far as they fit.
Options PipelineOptions::listBlocks(const Choice &unstaged) const {
  constexpr int64_t kMaxBlocks = 4;
  if (int64_t blocks = std::min(countMostBlocks(unstaged, unstaged.columns),
                                countBlocksOnSm(unstaged));
      isAsync && blocks > 1 && unstaged.cluster == 1 && unstaged.stream <= 1 &&
      unstaged.parts == 1)
    return unstaged.split > 1 &&
                   countTiles(unstaged) * unstaged.split > multiprocessors
               ? Options{blocks}
               : Options{1, blocks};
  // Two blocks on an SM would wait for each other's tensor memory.
  if (!loadsWeights || isAsync)
    return {loadsWeights || hasTensorMemory};
  Choice choice = unstaged;
  choice.strips = 1;
  bool needsFewStages =
      filler == Filler::Registers ||
      (filler == Filler::Async && choice.rows > kMemoryBoundRows);
  choice.stages =
      orElse(given.stages,
             std::max<int64_t>(getLeastStages(choice), needsFewStages ? 2 : 3));
  int64_t warps = choice.warps + countCopyWarps(choice);
  int64_t registers = countLoopRegisters(choice) * warps * kWarpSize;
  // Each quarter of an SM has its own registers, and many rows need them all.
  // Decoding takes some that are hard to count.
  if (choice.rows > kFewRowsOfTile)
    registers = std::max<int64_t>(
        registers / warps * int64_t(llvm::alignTo(warps, 2)) *
            (accesses.decodesNothing && !promotes ? 8 : 9) / 8,
        kRegistersPerSm / 2);
  int64_t fitting =
      std::min({kRegistersPerSm / registers, kMaxBlocks,
                (chip.sharedBytes + kSystemSharedBytes) /
                    (countSharedBytes(choice) + kSystemSharedBytes)});
  return {std::max<int64_t>(std::min(countBlocksOnSm(choice), fitting), 1)};
}

// The pipeline.

Options PipelineOptions::listStages(const Choice &unstaged) const {
  constexpr int64_t kMaxStages = 12;
  if (!usesRing)
    return {1};
  Choice choice = unstaged;
  if (sharesWeights)
    return {std::clamp<int64_t>(
        (chip.sharedBytes - countBytesBesideRing(choice)) /
            getStageBytes(choice),
        2,
        choice.split > 1
            ? std::clamp<int64_t>(
                  divideCeilSigned(countSteps(productDepth), choice.split), 2,
                  kMaxStages)
            : kMaxStages)};
  choice.stages = chooseDecodingStages(choice);
  Options all = {choice.stages};
  // Lookups hold a slot for too long to do with fewer.
  if (countBlocksOnSm(choice) > choice.blocks || !isCrowded(choice) ||
      accesses.looksUp)
    return all;
  // Also a ring that leaves half of an SM to the next kernel, if that still
  // has a slot to spare. Many teams need more.
  int64_t least = choice.teams == 2 ? 4 : 3 * choice.teams;
  while (choice.stages >= least && isCrowded(choice))
    choice.stages = (choice.stages - 1) / choice.teams * choice.teams;
  if (choice.stages >= least)
    all.push_back(choice.stages);
  return all;
}

int64_t PipelineOptions::chooseDecodingStages(Choice choice) const {
  constexpr int64_t kMaxStages = 8;
  if (filler == Filler::Registers)
    return getLeastStages(choice);
  // A persistent block runs ahead into its next tile.
  int64_t useful =
      isAsync && choice.split == 1
          ? kMaxStages
          : std::min(divideCeilSigned(countSteps(choice.depth), choice.split),
                     2 * kMaxStages);
  int64_t room = (chip.sharedBytes + kSystemSharedBytes) / choice.blocks -
                 kSystemSharedBytes;
  int64_t weightBytes =
      choice.blocks * choice.columns * countRowBytes(1, choice.depth);
  int64_t enough = std::max(kRingBytes / weightBytes / choice.teams,
                            int64_t{choice.teams > 1 ? 2 : 3}) *
                   choice.teams;
  bool isOneWave =
      countTiles(choice) * choice.split <= choice.blocks * multiprocessors;
  choice.stages = isAsync || !isOneWave ? useful : std::min(useful, enough);
  if (!isAsync)
    choice.stages = std::max<int64_t>(choice.stages, 2);
  if (filler != Filler::Engine)
    choice.stages = std::clamp<int64_t>(
        llvm::alignTo(choice.stages, choice.teams) + choice.teams,
        getLeastStages(choice), 4 * kMaxStages);
  while (choice.stages > std::max<int64_t>(getLeastStages(choice), 2) &&
         countSharedBytes(choice) > room)
    choice.stages = (choice.stages - 1) / choice.teams * choice.teams;
  // Partial sums in the ring's place must wait until all blocks have left it.
  int64_t beside =
      (room - countBytesBesideRing(choice) - countPartialBytes(choice)) /
      std::max<int64_t>(getStageBytes(choice), 1);
  return isAsync && choice.split > 1 && beside >= 4
             ? std::min(choice.stages, beside)
             : choice.stages;
}

// The epilogue.

Options PipelineOptions::listStores(const Choice &choice) const {
  // Few results leave as fast from registers.
  constexpr int64_t kLeastResults = 64 * 64;
  if (!mayHideEpilogue(choice) || choice.rows * choice.columns < kLeastResults)
    return {0};
  return listsAll && sharesWeights ? Options{0, 1, 2} : Options{0, 1};
}

Options PipelineOptions::listTurns(const Choice &choice) const {
  Choice alternating = choice;
  alternating.turns = 2;
  alternating.stages = 2;
  return mayHideEpilogue(choice) && countBlocksOnSm(choice) > 1 &&
                 findOverlapMisfit(*this, alternating).empty()
             ? Options{0, 2}
             : Options{0};
}

/// Whether a block has a next tile, and a K loop short enough for it to pay.
bool PipelineOptions::mayHideEpilogue(const Choice &choice) const {
  constexpr int64_t kShortK = 3072;
  return overlapsInRegisters && fitsRows && !isWhole && choice.split <= 1 &&
         choice.blocks <= 1 && !launch.holdsRows &&
         (listsAll || (accesses.k <= kShortK && countBlocksOnSm(choice) > 1));
}

/// As few as the buffers of stores allow. `split-epilogue` sees to registers.
Options PipelineOptions::listStrips(const Choice &whole) const {
  constexpr int64_t kMaxStrips = 4, kStoreBytes = 16 << 10;
  auto withStrips = [&](int64_t strips) {
    Choice choice = whole;
    choice.strips = strips;
    choice.run = orElse(given.run, listRuns(choice).front());
    choice.stages = orElse(given.stages, 2);
    return choice;
  };
  Choice choice = withStrips(1);
  while (sharesWeights && choice.strips < kMaxStrips &&
         choice.getStripColumns() > 1 &&
         countStoreBytes(choice) > kStoreBytes) {
    Choice finer = withStrips(2 * choice.strips);
    if (!fits(finer) || !countStoreBytes(finer))
      break;
    choice = finer;
  }
  // Stores that change nothing would only repeat another choice.
  int64_t bytes = countStoreBytes(choice);
  Choice fewer = choice;
  fewer.stores = std::max<int64_t>(choice.stores - 1, 0);
  if (choice.stores && !given.stores && bytes == countStoreBytes(fewer))
    return {};
  return {choice.strips};
}

Options PipelineOptions::listRuns(const Choice &choice) const {
  if (!usesRing)
    return {hasOpaqueSums ? 4 : choosePlainRun()};
  if (takesWeightsFirst)
    return {SharedType::kInterleavedRun};
  if (loadsWeights)
    return {choice.rows > kFewRowsOfTile && filler == Filler::Engine ? 2 : 1};
  // The longest useful run that fits a strip and a tensor map.
  int64_t run =
      hasTensorMemory
          ? SharedType::kPlainRun
          : std::min({accesses.storeRun, kMaxRun, launch.getLongestRun()});
  // A strip has a run for each of four lanes, and what it needs must fit the
  // registers that the sums leave.
  constexpr int64_t kSpareBytes = 68 * 4, kRowsOfThread = 2;
  while (run > SharedType::kPlainRun &&
         (choice.columns % (4 * run * choice.parts * choice.strips) != 0 ||
          run * kRowsOfThread * choice.parts * accesses.epilogueBytes >
              kSpareBytes ||
          !accesses.canStage(1, 1, run)))
    run /= 2;
  return {run};
}
