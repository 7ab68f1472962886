// Lists the decoding schedules, and says which of them fit.
#include "DecodingFamily.h"

#include "qgemm/Analysis/Ranges.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;
using llvm::formatv;

static constexpr int64_t kRegistersPerSm = 65536;
static constexpr int64_t kMaxStages = 8;
/// What the hardware keeps of the shared memory for each block.
static constexpr int64_t kSystemSharedBytes = 1024;

DecodingFamily::DecodingFamily(const Problem &problem)
    : Family(problem),
      k(cast<ShapedType>(product.getLhs().getType()).getDimSize(1)),
      isInvariant(isBatchInvariant(product)), filler(getFiller(chip)),
      depthRun(chooseDepthRun()) {}

SmallVector<Choice> DecodingFamily::list() const {
  SmallVector<Choice> choices = listWith(listRows(), listDepths());
  auto noneFits = [&] {
    return llvm::none_of(choices, [&](const Choice &choice) {
      return findProblem(choice).empty();
    });
  };
  // Large operands may only leave room for the smallest tiles, or for no
  // ring.
  if (!noneFits())
    return choices;
  SmallVector<Choice> smallest = listWith(getLeastRows(), getLeastDepth());
  choices.append(smallest);
  if (noneFits() && !given.getStages()) {
    for (Choice choice : smallest) {
      choice.stages = 1;
      choices.push_back(choice);
    }
  }
  return choices;
}

SmallVector<Choice> DecodingFamily::listWith(ArrayRef<int64_t> allRows,
                                             ArrayRef<int64_t> depths) const {
  SmallVector<Choice> choices;
  for (int64_t rows : options(given.getRows(), allRows))
    for (int64_t depth : options(given.getDepth(), depths))
      for (int64_t split : options(given.getSplit(), listSplits(depth)))
        for (int64_t columns :
             options(given.getColumns(), listColumns(rows, split)))
          for (int64_t teams : options(given.getTeams(), listTeams()))
            for (int64_t warps :
                 options(given.getWarps(), listWarps(rows, columns, teams))) {
              Choice choice = {};
              choice.rows = rows;
              choice.columns = columns;
              choice.warps = warps;
              choice.depth = depth;
              choice.split = split;
              choice.teams = teams;
              for (int64_t cluster : listClusters(mayPair(choice))) {
                choice.cluster = cluster;
                choices.push_back(complete(choice));
                if (std::optional<Choice> lean =
                        makeRoomForNext(choices.back()))
                  choices.push_back(*lean);
              }
            }
  return choices;
}

int64_t DecodingFamily::getLeastRows() const {
  return std::max(atom->unit[0], launch.minTile[0]);
}

int64_t DecodingFamily::getLeastDepth() const {
  return (isInvariant && !atom->isAsync()) || atom->takesScales()
             ? 128
             : std::max<int64_t>(promotes() ? ProductOp(product).getDepth() : 0,
                                 64);
}

SmallVector<int64_t> DecodingFamily::listRows() const {
  int64_t least = getLeastRows();
  int64_t most =
      std::clamp<int64_t>(llvm::bit_ceil<uint64_t>(extents[0]), least,
                          std::max({least, atom->largest[0], int64_t{128}}));
  SmallVector<int64_t> all;
  for (int64_t rows = most;
       rows >= std::max(least, std::min<int64_t>(most, 16)); rows /= 2)
    all.push_back(rows);
  return all;
}

SmallVector<int64_t> DecodingFamily::listDepths() const {
  // The depth decides which elements of K meet in one instruction.
  if (isInvariant && !atom->isAsync())
    return {128};
  if (atom->isAsync())
    return {128, 64};
  if (extents[0] > kMemoryBoundRows && !atom->takesScales())
    return {128, 64};
  // Warps that copy 8-bit weights for two products have no registers for more.
  if (filler != Filler::Engine && countProducts() > 1 &&
      countRowBytes(1, 128) >= 256)
    return {128};
  return {256, 128};
}

/// Powers of two, and the widths that give every SM up to three blocks.
SmallVector<int64_t> DecodingFamily::listColumns(int64_t rows,
                                                 int64_t split) const {
  SetVector<int64_t> all;
  all.insert_range(ArrayRef<int64_t>{128, 256, 64, 32});
  int64_t others = groups * divideCeilSigned(extents[0], rows) * split;
  for (int64_t blocks : {1, 2, 3}) {
    int64_t tiles = blocks * countUsableSms(split) / others;
    for (int64_t unit : {16, 32})
      if (tiles > 0 && extents[1] <= 256 * tiles && !atom->isAsync())
        all.insert(llvm::alignTo(divideCeilSigned(extents[1], tiles),
                                 std::max(unit, launch.minTile[1])));
  }
  return {all.begin(), all.end()};
}

SmallVector<int64_t> DecodingFamily::listTeams() const {
  if (isInvariant || atom->isAsync())
    return {1};
  return {1, 2, 4, 8};
}

/// Each warp takes 16 or 32 columns, or up to 64 if there are many rows.
SmallVector<int64_t> DecodingFamily::listWarps(int64_t rows, int64_t columns,
                                               int64_t teams) const {
  if (atom->isAsync() || rows > kMemoryBoundRows)
    return {4, 8};
  SmallVector<int64_t> all = {std::max<int64_t>(columns / 16, 1) * teams};
  if (columns % 32 == 0)
    all.push_back(columns / 32 * teams);
  return all;
}

SmallVector<int64_t> DecodingFamily::listSplits(int64_t depth) const {
  SmallVector<int64_t> splits = {1};
  if (!isInvariant && given.getCluster() <= 1 && chip.has(Feature::Clusters))
    for (int64_t split : {2, 4, 8})
      if (split <= countSteps(depth))
        splits.push_back(split);
  return splits;
}

/// Whether two blocks may gain from sharing their weights.
bool DecodingFamily::mayPair(const Choice &choice) const {
  return atom->isAsync() && choice.split == 1 && extents[0] > choice.rows &&
         choice.rows < choice.columns && given.getBand() != 1;
}

Choice DecodingFamily::complete(Choice choice) const {
  int64_t rows = choice.rows;
  choice.strips = orElse(given.getStrips(), 1);
  // Decoded weights and partial sums take registers, so parts take turns.
  int64_t least =
      atom->unit[1] * std::max<int64_t>(choice.warps / atom->warps, 1);
  bool takesTurns = atom->isAsync() && (promotes() || choice.depth > 64) &&
                    choice.columns >= 2 * std::max(least, launch.minTile[1]);
  choice.parts = orElse(given.getParts(), takesTurns ? 2 : 1);
  choice.run =
      orElse(given.getRun(),
             rows > kFewRowsOfTile && filler == Filler::Engine ? 2 : 1);
  choice.depthRun =
      orElse(given.getDepthRun(), std::min(depthRun, getGroup(choice) / 4));
  choice.band = orElse(given.getBand(), extents[0] > rows ? 8 : choice.cluster);
  choice.blocks = orElse(given.getBlocks(), chooseBlocks(choice));
  choice.stages = orElse(given.getStages(), chooseStages(choice));
  return choice;
}

/// The fewest blocks on an SM with which all run at once, as far as they fit.
int64_t DecodingFamily::chooseBlocks(Choice choice) const {
  constexpr int64_t kMaxBlocks = 4;
  if (atom->isAsync())
    return 1;
  bool needsFewStages =
      filler == Filler::Registers ||
      (filler == Filler::Async && choice.rows > kMemoryBoundRows);
  choice.stages =
      orElse(given.getStages(),
             std::max<int64_t>(getLeastStages(choice), needsFewStages ? 2 : 3));
  int64_t warps = choice.warps + countCopyWarps();
  int64_t registers = countLoopRegisters(choice) * warps * kWarpSize;
  // Each quarter of an SM has its own registers, and many rows need them all.
  // Decoding takes some that are hard to count.
  if (choice.rows > kFewRowsOfTile)
    registers =
        std::max<int64_t>(registers / warps * int64_t(llvm::alignTo(warps, 2)) *
                              (decodesNothing() && !promotes() ? 8 : 9) / 8,
                          kRegistersPerSm / 2);
  int64_t fitting =
      std::min({kRegistersPerSm / registers, kMaxBlocks,
                (chip.sharedBytes + kSystemSharedBytes) /
                    (countSharedBytes(choice) + kSystemSharedBytes)});
  return std::max<int64_t>(std::min(countBlocksOnSm(choice), fitting), 1);
}

/// A team that copies for itself fills one slot while it reads another.
int64_t DecodingFamily::getLeastStages(const Choice &choice) const {
  return choice.teams * (filler == Filler::Engine ? 1 : 2);
}

int64_t DecodingFamily::chooseStages(Choice choice) const {
  if (filler == Filler::Registers)
    return getLeastStages(choice);
  // A persistent block runs ahead into its next tile.
  int64_t useful =
      atom->isAsync() && choice.split == 1
          ? kMaxStages
          : std::min(divideCeilSigned(countSteps(choice.depth), choice.split),
                     2 * kMaxStages);
  int64_t room = (chip.sharedBytes + kSystemSharedBytes) / choice.blocks -
                 kSystemSharedBytes;
  int64_t enough =
      std::max(kRingBytes / (choice.blocks * countWeightBytes(choice)) /
                   choice.teams,
               int64_t{choice.teams > 1 ? 2 : 3}) *
      choice.teams;
  bool isOneWave =
      countTiles(choice) * choice.split <= choice.blocks * multiprocessors;
  choice.stages =
      atom->isAsync() || !isOneWave ? useful : std::min(useful, enough);
  if (!atom->isAsync())
    choice.stages = std::max<int64_t>(choice.stages, 2);
  if (filler != Filler::Engine)
    choice.stages = std::clamp<int64_t>(
        llvm::alignTo(choice.stages, choice.teams) + choice.teams,
        getLeastStages(choice), 4 * kMaxStages);
  while (choice.stages > std::max<int64_t>(getLeastStages(choice), 2) &&
         countSharedBytes(choice) > room)
    choice.stages = (choice.stages - 1) / choice.teams * choice.teams;
  return choice.stages;
}

/// The same with a ring that leaves half of an SM to the next kernel, if that
/// still has a slot to spare.
std::optional<Choice> DecodingFamily::makeRoomForNext(Choice choice) const {
  auto crowds = [&] { return isCrowded(choice, countSharedBytes(choice)); };
  if (given.getStages() || countBlocksOnSm(choice) > choice.blocks || !crowds())
    return std::nullopt;
  int64_t least = std::max<int64_t>(3, 2 * choice.teams);
  while (choice.stages >= least && crowds())
    choice.stages = (choice.stages - 1) / choice.teams * choice.teams;
  return choice.stages >= least ? std::optional(choice) : std::nullopt;
}

std::string DecodingFamily::findOwnProblem(const Choice &choice) const {
  Arrangement plan = {{choice.rows, choice.columns / choice.parts},
                      choice.warps,
                      choice.run,
                      choice.depthRun,
                      getOperandBytes(),
                      choice.teams};
  if (choice.strips > 1)
    return formatv("expected strips of 1 for {0}, but got {1}",
                   stringifyAtom(atom->atom), choice.strips);
  if (atom->isAsync() && (choice.warps > 2 * atom->warps || choice.blocks > 1))
    return formatv(
        "expected one block of at most {0} warps, but got {1} of {2}",
        2 * atom->warps, choice.blocks, choice.warps);
  if (!atom->isAsync() && (choice.warps > 16 || choice.cluster > 1))
    return formatv("expected at most 16 warps and a cluster of 1, but got {0} "
                   "and {1}",
                   choice.warps, choice.cluster);
  if (std::max(plan.shape[0], plan.shape[1]) > 256 ||
      !atom->getLayout(fusion->getContext(), plan))
    return formatv("expected parts of up to 256x256 that {0} warps divide "
                   "with a run of {1} and a depth_run of {2}, but got {3}x{4}",
                   choice.warps, choice.run, choice.depthRun, plan.shape[0],
                   plan.shape[1]);
  if (int64_t least =
          std::max<int64_t>(getGroup(choice), atom->takesScales() ? 128 : 64);
      choice.depth < least || getGroup(choice) < 4 * choice.depthRun)
    return formatv("expected a depth of at least {0} and a depth_run of at "
                   "most {1}, but got {2} and {3}",
                   least, getGroup(choice) / 4, choice.depth, choice.depthRun);
  if (choice.split > countSteps(choice.depth) ||
      (choice.split > 1 && (isInvariant || !chip.has(Feature::Clusters))))
    return formatv("expected a split of at most {0}, but got {1}",
                   isInvariant || !chip.has(Feature::Clusters)
                       ? 1
                       : countSteps(choice.depth),
                   choice.split);
  if (int64_t steps = countSteps(choice.depth) / choice.split;
      choice.teams > (isInvariant ? 1 : steps) || choice.stages < choice.teams)
    return formatv("expected at most {0} teams, but got {1}",
                   std::min(isInvariant ? 1 : steps, choice.stages),
                   choice.teams);
  if (filler != Filler::Engine && hasRing(choice) &&
      (choice.stages % choice.teams != 0 ||
       choice.stages < getLeastStages(choice) ||
       (filler == Filler::Registers && choice.stages > getLeastStages(choice))))
    return formatv("expected two stages{0} for each of {1} teams on {2}, but "
                   "got {3} in all",
                   filler == Filler::Async ? " or more" : "", choice.teams,
                   chip.name, choice.stages);
  if (choice.teams > 1 &&
      (launch.minTile[1] > plan.shape[1] * choice.teams / choice.warps ||
       launch.minTile[0] > 64))
    return formatv("expected one team where blocks of the result span warps, "
                   "but got {0}",
                   choice.teams);
  // Registers are handed out to four warps at a time.
  int64_t threads =
      int64_t(llvm::alignTo(choice.warps + countCopyWarps(), 4)) * kWarpSize;
  int64_t room = atom->isAsync()
                     ? kLoopRegisters
                     : std::min<int64_t>(
                           llvm::alignDown(kRegistersPerSm / threads, 8), 248);
  bool isSmallest = choice.rows == getLeastRows() &&
                    choice.depth == getLeastDepth() &&
                    choice.columns * choice.teams <=
                        std::max(16 * choice.warps, launch.minTile[1]);
  if (int64_t registers = countLoopRegisters(choice);
      registers > room && !isSmallest && !maySpill)
    return formatv("expected tiles that take at most {0} registers of a "
                   "thread, but got {1}",
                   room, registers);
  if (countSharedBytes(choice) > chip.sharedBytes)
    return formatv("expected at most the {0} bytes of shared memory of {1}, "
                   "but {2} stages take {3}",
                   chip.sharedBytes, chip.name, choice.stages,
                   countSharedBytes(choice));
  return "";
}

std::unique_ptr<Family> qgemm::makeDecodingFamily(const Problem &problem) {
  return std::make_unique<DecodingFamily>(problem);
}
