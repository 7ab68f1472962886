// Enumerates schedules field by field. A field's options depend on the fields
// before it, and on where the atom keeps its operands and sums.
#include "Candidates.h"
#include "Groups.h"
#include "Resources.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/Chain.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;

namespace {

using Options = SmallVector<int64_t, 12>;

/// What the hardware keeps of the shared memory for each block.
constexpr int64_t kSystemSharedBytes = 1024;
constexpr int64_t kPlainWarps = 8;
/// Up to so many rows, decoding takes longer than its MMAs, and two sets of
/// warps on an SM do not hide their stalls.
constexpr int64_t kLowRows = 64;

int64_t roundUpToPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(llvm::bit_ceil<uint64_t>(value));
}

class Enumerator : Resources {
public:
  using Resources::Resources;

  SmallVector<Choice, 0> list() && {
    if (SmallVector<Choice, 0> halves = listHalves(); !halves.empty())
      return halves;
    decide({}, getDecisions());
    // Large operands may only leave room for the smallest tiles, or for no
    // ring.
    if (!loadsWeights || anyFits())
      return std::move(choices);
    size_t larger = choices.size();
    given.rows = orElse(given.rows, getLeastRows());
    given.depth = orElse(given.depth, getLeastDepth());
    decide({}, getDecisions());
    if (!given.stages && !anyFits()) {
      for (Choice choice : llvm::to_vector(llvm::drop_begin(choices, larger))) {
        choice.stages = 1;
        choices.push_back(choice);
      }
    }
    return std::move(choices);
  }

private:
  struct Decision {
    int64_t Choice::*field;
    Options (Enumerator::*list)(const Choice &) const;
  };

  static ArrayRef<Decision> getDecisions() {
    static constexpr Decision kDecisions[] = {
        // The tile. Its width follows from the blocks that share it.
        {&Choice::rows, &Enumerator::listRows},
        {&Choice::depth, &Enumerator::listDepths},
        {&Choice::split, &Enumerator::listSplits},
        {&Choice::columns, &Enumerator::listColumns},
        // The MMAs.
        {&Choice::teams, &Enumerator::listTeams},
        {&Choice::warps, &Enumerator::listWarps},
        {&Choice::parts, &Enumerator::listParts},
        {&Choice::depthRun, &Enumerator::listDepthRuns},
        {&Choice::horizon, &Enumerator::listHorizons},
        // The distribution.
        {&Choice::cluster, &Enumerator::listClusters},
        {&Choice::band, &Enumerator::listBands},
        {&Choice::stream, &Enumerator::listStreams},
        {&Choice::blocks, &Enumerator::listBlocks},
        // The epilogue.
        {&Choice::stores, &Enumerator::listStores},
        {&Choice::turns, &Enumerator::listTurns},
        {&Choice::strips, &Enumerator::listStrips},
        {&Choice::run, &Enumerator::listRuns},
        // The pipeline, which gets the shared memory that is left.
        {&Choice::stages, &Enumerator::listStages}};
    return kDecisions;
  }

  /// Those that take half of each SM, if the function asks for that.
  SmallVector<Choice, 0> listHalves() const {
    if (!accesses.fusion->getParentOp()->hasAttr(kLeaveRoomAttrName) ||
        !loadsWeights || isAsync || given.blocks || launch.groups ||
        !chip.has(Feature::DependentLaunch))
      return {};
    Problem halved = *this;
    halved.given.blocks = 2;
    SmallVector<Choice, 0> halves = listChoices(halved);
    llvm::erase_if(halves, [&](const Choice &choice) {
      int64_t threads = (choice.warps + countCopyWarps(choice)) * kWarpSize;
      return !fits(choice) || countBlocksOnSm(choice) > 1 ||
             2 * countSharedBytes(choice) + kSystemSharedBytes >
                 chip.sharedBytes ||
             2 * countLoopRegisters(choice) * threads > kRegistersPerSm;
    });
    return halves;
  }

  void decide(Choice choice, ArrayRef<Decision> open) {
    if (open.empty())
      return isWasteful(choice) ? void() : choices.push_back(choice);
    auto [field, list] = open.front();
    for (int64_t value :
         given.*field ? Options{given.*field} : (this->*list)(choice)) {
      choice.*field = value;
      decide(choice, open.drop_front());
    }
  }

  /// Whether ptxas is known to spill on such a tile, although it seems to fit.
  bool isWasteful(const Choice &choice) const {
    // Where warps divide the rows too, an epilogue cannot be cut into strips,
    // and its loads wait in registers for its exchanges.
    if (loadsWeights && !isAsync && !given.rows && choice.rows > kLowRows &&
        accesses.epilogueBytes > 0 && !launch.exchanges.empty())
      return true;
    // A warp with several sets of columns keeps a group's addresses beside the
    // early loads of a deep step.
    if (loadsWeights && !isAsync && launch.groups && !given.warps &&
        choice.rows > 8 && choice.depth > 128 &&
        choice.columns * choice.teams > 16 * choice.warps)
      return true;
    // For the newest chips, it starts more of a deep step's loads early.
    constexpr int64_t kEarlyRegisters = 48;
    if (chip.has(Feature::Fp4Conversion) && loadsWeights && !given.depth &&
        choice.depth > 128 && (promotes || countProducts() > 1))
      return countLoopRegisters(choice) + kEarlyRegisters >
             getLoopRegisterRoom(choice);
    if (!isFitted || !isAsync || given.rows || given.columns)
      return false;
    int64_t sums = countAccumulators(choice);
    // The epilogue needs the sums of all products at once, and its own inputs.
    if (!loadsWeights)
      return (countProducts() > 1 || launch.loads.size() > 1) && sums > 176;
    int64_t columnsOfWarp = choice.columns * countProducts() / choice.warps;
    if (columnsOfWarp > 64 || (choice.split > 1 && sums > 112))
      return true;
    return fitsRows && !promotes && columnsOfWarp > 16 &&
           sums >
               (countProducts() > 1 ? 128 : 104) - (choice.stream > 1 ? 16 : 0);
  }

  /// Planes, further products and further factors take registers that are hard
  /// to count.
  bool promotesSimply() const {
    return promotes && launch.operandLoads[1].size() == 1 &&
           launch.factorLoads[1].size() == 1 && launch.factorLoads[0].empty();
  }

  bool fits(const Choice &choice) const {
    return findMisfit(*this, choice).empty();
  }

  bool anyFits() const {
    return llvm::any_of(choices,
                        [&](const Choice &choice) { return fits(choice); });
  }

  // The tile.

  bool isIndexedVector() const {
    return !accesses.product && launch.hasIndices && launch.domain[0] == 1 &&
           launch.minTile[1] == 1 && !getConstant(launch.domain[1]);
  }

  /// Without tensor cores, each thread takes a vector of the widest tensor, or
  /// a whole small block so that its scale is computed once.
  int64_t choosePlainRun() const {
    constexpr int64_t kMaxBlockRun = 16, kFewRows = 8;
    if (given.run)
      return given.run;
    int64_t widest = 1;
    auto consider = [&](Value value) {
      if (accesses.shapes.getMatrixShape(value) == launch.domain)
        widest = std::max(widest, getStorageBytes(getElementTypeOrSelf(value)));
    };
    llvm::for_each(launch.inputs, consider);
    for (const Output &output : launch.outputs)
      consider(output.read.first);
    // With few rows, there is more to gain from threads than from reuse.
    if (atom && extents[0] <= kFewRows)
      return 1;
    // A thread loads the terms of its own sums one by one.
    if (!accesses.product && launch.hasSerialReduction &&
        launch.minTile[1] == 1)
      return 1;
    // Each element of a vector with indices is an access of its own.
    if (isIndexedVector())
      return 1;
    int64_t run = accesses.product
                      ? 4
                      : std::max(kVectorBytes / widest,
                                 std::min(launch.minTile[1], kMaxBlockRun));
    return getPowerOfTwoDivisor(launch.domain[1], run);
  }

  Extents choosePlainTile() const {
    constexpr int64_t kMinColumns = 64;
    int64_t run = choosePlainRun();
    int64_t perThread = accesses.product || run == 1 ? 16 : 32;
    // One vector is work enough if it takes many loads, and more SMs get some.
    constexpr size_t kManyLoads = 4;
    if (!accesses.product && launch.hasSerialReduction)
      perThread = std::max(run, launch.minTile[0] > 1 ? 4 : int64_t{1});
    else if (isIndexedVector())
      perThread = run;
    else if (!accesses.product && launch.loads.size() >= kManyLoads)
      perThread = std::max<int64_t>(run, 4);
    int64_t area = orElse(given.warps, kPlainWarps) * kWarpSize * perThread;
    Extents all = {roundUpToPowerOfTwo(extents[0]),
                   roundUpToPowerOfTwo(extents[1])};

    // A warp takes a row, unless that pads the rows by more than an eighth.
    int64_t columns = accesses.product ? kMinColumns : kWarpSize * run;
    while (columns > kMinColumns &&
           llvm::alignTo(extents[1], columns) * 8 > uint64_t(extents[1]) * 9)
      columns /= 2;
    if (!accesses.product)
      columns = std::max(columns, area / all[0]);
    columns = std::min({columns, all[1], area / launch.minTile[0]});
    columns = orElse(given.columns, std::max(columns, launch.minTile[1]));
    return {std::max(std::min(area / columns, all[0]), launch.minTile[0]),
            columns};
  }

  Options listRows(const Choice &) const {
    if (!usesRing)
      return hasOpaqueSums ? Options{128, 64, 32, 16}
                           : Options{choosePlainTile()[0]};
    if (hasTensorMemory)
      return {atom->unit[0]};
    if (takesWeightsFirst)
      return {atom->largest[0]};
    if (sharesWeights) {
      Options all = {2 * atom->unit[0], atom->unit[0]};
      for (int64_t sets : {3, 4})
        if (fitsRows && extents[0] > (sets - 1) * atom->unit[0] &&
            (sets == 3 || !promotes))
          all.push_back(sets * atom->unit[0]);
      return all;
    }
    int64_t least = getLeastRows();
    int64_t most =
        std::clamp(roundUpToPowerOfTwo(extents[0]), least,
                   std::max({least, atom->largest[0], int64_t{128}}));
    Options all;
    for (int64_t rows = most;
         rows >= std::max(least, std::min<int64_t>(most, 16)); rows /= 2)
      all.push_back(rows);
    // Groups of few rows may be the most, and narrower MMAs serve those.
    if (groupSizes)
      for (int64_t rows : isAsync ? Options{192, 96, 48} : Options{least})
        if (rows <= most && rows % least == 0 && !llvm::is_contained(all, rows))
          all.push_back(rows);
    if (!fitsRows)
      return all;
    // Also the heights that divide the rows evenly.
    for (int64_t limit : isAsync ? Options{256, 208, 192, 176, 160, 128, 96, 64}
                                 : Options{64}) {
      int64_t tiles = divideCeilSigned(extents[0], limit);
      auto rows = int64_t(llvm::alignTo(divideCeilSigned(extents[0], tiles),
                                        isAsync && accesses.hasIntegers
                                            ? std::max<int64_t>(least, 16)
                                            : least));
      if (rows <= most && !llvm::is_contained(all, rows))
        all.push_back(rows);
    }
    return all;
  }

  /// Also a step whose scales fill a box of the copy engine, if no shorter
  /// one's do.
  Options listDepths(const Choice &choice) const {
    constexpr int64_t kDeepest = 512;
    Options all = listUsualDepths(choice);
    if (fitsRows && loadsWeights && !isInvariant && accesses.hasFineScales &&
        all.front() == kDeepest / 2 && choice.rows == kFewRowsOfTile &&
        countLoadedReads(kDeepest) < countLoadedReads(kDeepest / 2))
      all.push_back(kDeepest);
    return all;
  }

  Options listUsualDepths(const Choice &choice) const {
    if (!loadsWeights)
      return {usesRing ? 0 : productDepth};
    // The depth decides which elements of K meet in one instruction.
    if (isInvariant && !isAsync)
      return {128};
    if (groupSizes && !isAsync && choice.rows <= kMemoryBoundRows)
      return {256, 128};
    // With few rows, a step is short beside what it takes to start one. Groups
    // lose by the shallower ring.
    if (isAsync && fitsRows && !groupSizes &&
        choice.rows * countProducts() <= 128 && accesses.k % 256 == 0)
      return choice.rows <= kLowRows         ? Options{256, 128}
             : promotes && !promotesSimply() ? Options{128, 64}
                                             : Options{128, 256, 64};
    if (isAsync || (extents[0] > kMemoryBoundRows && !takesScales))
      return {128, 64};
    // Warps that copy 8-bit weights for two products have no registers for
    // more.
    if (filler != Filler::Engine && countProducts() > 1 &&
        countRowBytes(1, 128) >= 256)
      return {128};
    return {256, 128};
  }

  Options listSplits(const Choice &choice) const {
    Options splits = {loadsWeights};
    if ((loadsWeights || (overlapsInRegisters && fitsRows && !isWhole)) &&
        keepsStepsTogether.empty() && given.cluster <= 1 && given.stream <= 1 &&
        chip.has(Feature::Clusters))
      for (int64_t split :
           fitsRows &&isAsync ? Options{2, 3, 4, 6, 8} : Options{2, 4, 8})
        if (split <= countSteps(getDepth(choice)))
          splits.push_back(split);
    return splits;
  }

  /// Of those that an SM may hold, where they wait for asynchronous MMAs.
  int64_t countMostBlocks(const Choice &choice, int64_t columns) const {
    if (!loadsWeights || !fitsRows || launch.holdsRows ||
        choice.rows > kLowRows || (promotes && !promotesSimply()))
      return 1;
    return std::clamp<int64_t>(256 / (columns * countProducts()), 1, 3);
  }

  /// Powers of two, and the widths that give every SM up to three blocks.
  Options listColumns(const Choice &choice) const {
    if (!usesRing)
      return hasOpaqueSums ? Options{std::max<int64_t>(launch.minTile[1], 128),
                                     64, 32, 16}
                           : Options{choosePlainTile()[1]};
    if (takesWeightsFirst)
      return {2 * atom->largest[1], atom->largest[1]};
    if (int64_t block = launch.minTile[1]; !llvm::isPowerOf2_64(block)) {
      Options multiples;
      for (int64_t columns = block; columns <= 192; columns += block)
        multiples.push_back(columns);
      return multiples;
    }
    Options all = {128, 256, 64, 32};
    int64_t others = groups * divideCeilSigned(extents[0], choice.rows) *
                     choice.countSplits();
    if (sharesWeights && overlapsInRegisters && fitsRows)
      all.append({192, 96, 160, 224, 48, 80, 112, 144, 176});
    // A block that fills an SM gains from a split only if all run at once.
    if (isAsync && fitsRows && choice.split > 1 && !given.split)
      llvm::erase_if(all, [&](int64_t columns) {
        // Narrower tiles fill the SMs too, and have no sums to add.
        return others * divideCeilSigned(extents[1], columns) >
                   countMostBlocks(choice, columns) * multiprocessors ||
               (sharesWeights && columns > 96 && !listsAll);
      });
    if (isAsync)
      return all;
    for (int64_t blocks : {1, 2, 3}) {
      int64_t tiles = blocks * countUsableSms(choice.split) / others;
      if (tiles == 0 || extents[1] > 256 * tiles)
        continue;
      for (int64_t unit : {16, 32})
        if (auto columns =
                int64_t(llvm::alignTo(divideCeilSigned(extents[1], tiles),
                                      std::max(unit, launch.minTile[1])));
            !llvm::is_contained(all, columns))
          all.push_back(columns);
    }
    return all;
  }

  // The MMAs.

  Options listTeams(const Choice &) const {
    if (!loadsWeights)
      return {0};
    return !keepsStepsTogether.empty() || isAsync ? Options{1}
                                                  : Options{1, 2, 4, 8};
  }

  Options listWarps(const Choice &choice) const {
    int64_t area = choice.rows * choice.columns;
    int64_t parts = loadsWeights ? 0 : chooseParts(choice);
    if (!usesRing) {
      int64_t each = hasOpaqueSums ? parts * atom->unit[0] * atom->unit[1]
                                   : kWarpSize * choosePlainRun();
      return {std::clamp<int64_t>(area / each, 1, kPlainWarps)};
    }
    if (sharesWeights) {
      if (!hasTensorMemory && choice.rows == 3 * atom->unit[0])
        return {3 * atom->warps};
      bool hasTwoSets = hasTensorMemory ? choice.columns / parts > atom->unit[1]
                                        : choice.rows > atom->unit[0];
      return {(hasTwoSets ? 2 : 1) * atom->warps};
    }
    // Each warp takes 16 or 32 columns, or up to 64 if there are many rows.
    if (isAsync || choice.rows > kMemoryBoundRows)
      return {4, 8};
    Options all = {std::max<int64_t>(choice.columns / 16, 1) * choice.teams};
    if (choice.columns % 32 == 0)
      all.push_back(choice.columns / 32 * choice.teams);
    return all;
  }

  /// Partial sums and decoded weights take registers, which parts share.
  int64_t chooseParts(const Choice &choice) const {
    if (given.parts || !isAsync)
      return orElse(given.parts, 1);
    if (sharesWeights)
      return promotes && choice.columns > 128 &&
                     choice.columns / 2 % launch.getPartUnit() == 0
                 ? 2
                 : 1;
    int64_t least =
        atom->unit[1] * std::max<int64_t>(choice.warps / atom->warps, 1);
    return (promotes || choice.depth > 64) &&
                   choice.columns >= 2 * std::max(least, launch.getPartUnit())
               ? 2
               : 1;
  }

  Options listParts(const Choice &choice) const {
    if (takesWeightsFirst)
      return {std::max<int64_t>(choice.columns / atom->largest[1], 1)};
    // Fewer and wider MMAs are faster, if their partial sums fit.
    Choice whole = choice;
    whole.parts = 1;
    if (sharesWeights && overlapsInRegisters && fitsRows && promotes) {
      constexpr int64_t kRoomy = 160;
      int64_t spare = getLoopRegisterRoom(whole) - countSums(whole);
      return spare < 0                                           ? Options{2}
             : countSums(whole) > kRoomy && choice.columns > 128 ? Options{1, 2}
                                                                 : Options{1};
    }
    return {chooseParts(choice)};
  }

  Options listDepthRuns(const Choice &choice) const {
    if (!loadsWeights)
      return {0};
    // Some instructions need K in its plain order.
    int64_t run =
        isAsync || takesScales ? 4 / accesses.operandBytes : accesses.wordRun;
    Options all = {std::min(run, getGroup(choice) / 4)};
    // With few rows, longer runs save work on scales where there are many.
    if (!isFitted || isAsync || isInvariant || !accesses.hasFineScales ||
        run != 2 || choice.rows > kMemoryBoundRows)
      return all;
    // With the longest, the lanes that read the rows share banks.
    for (int64_t longer : {16, 32})
      if (4 * longer <= getGroup(choice) &&
          (longer == 16 || choice.rows <= atom->unit[0]))
        all.push_back(longer);
    return all;
  }

  /// The others take no registers, and are left to `listOverlaps`.
  Options listHorizons(const Choice &choice) const {
    return isAsync && promotesSimply() && fitsRows && !isWhole &&
                   countMmas(choice) > 2 && given.turns <= 1
               ? Options{0, 3}
               : Options{0};
  }

  // The distribution.

  bool gainsFromSharedWeights(const Choice &choice) const {
    return extents[0] > choice.rows && given.band != 1 &&
           (sharesWeights || choice.rows < choice.columns);
  }

  /// Tall tiles are mostly rows, and copying those once saves power.
  bool gainsFromSharedRows(Choice choice) const {
    choice.cluster = 2;
    choice.band = 1;
    return loadsWeights && fitsRows && given.band <= 1 &&
           choice.rows >= choice.columns && canShareRows(choice) &&
           countTiles(choice) > multiprocessors;
  }

  Options listClusters(const Choice &choice) const {
    bool mayPair =
        isAsync && chip.has(Feature::Clusters) && choice.split <= 1 &&
        !launch.holdsRows &&
        (gainsFromSharedWeights(choice) || gainsFromSharedRows(choice));
    return mayPair ? Options{2, 1} : Options{1};
  }

  Options listBands(const Choice &choice) const {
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
  Options listStreams(const Choice &whole) const {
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
  Options listBlocks(const Choice &unstaged) const {
    constexpr int64_t kMaxBlocks = 4;
    if (int64_t blocks = std::min(countMostBlocks(unstaged, unstaged.columns),
                                  countBlocksOnSm(unstaged));
        isAsync && blocks > 1 && unstaged.cluster == 1 &&
        unstaged.stream <= 1 && unstaged.parts == 1)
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
        orElse(given.stages, std::max<int64_t>(getLeastStages(choice),
                                               needsFewStages ? 2 : 3));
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

  Options listStages(const Choice &unstaged) const {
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

  int64_t chooseDecodingStages(Choice choice) const {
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

  Options listStores(const Choice &choice) const {
    // Few results leave as fast from registers.
    constexpr int64_t kLeastResults = 64 * 64;
    if (!mayHideEpilogue(choice) ||
        choice.rows * choice.columns < kLeastResults)
      return {0};
    return listsAll && sharesWeights ? Options{0, 1, 2} : Options{0, 1};
  }

  Options listTurns(const Choice &choice) const {
    Choice alternating = choice;
    alternating.turns = 2;
    alternating.stages = 2;
    return mayHideEpilogue(choice) && countBlocksOnSm(choice) > 1 &&
                   findOverlapMisfit(*this, alternating).empty()
               ? Options{0, 2}
               : Options{0};
  }

  /// Whether a block has a next tile, and a K loop short enough for it to pay.
  bool mayHideEpilogue(const Choice &choice) const {
    constexpr int64_t kShortK = 3072;
    return overlapsInRegisters && fitsRows && !isWhole && choice.split <= 1 &&
           choice.blocks <= 1 && !launch.holdsRows &&
           (listsAll || (accesses.k <= kShortK && countBlocksOnSm(choice) > 1));
  }

  /// As few as the buffers of stores allow. `split-epilogue` sees to registers.
  Options listStrips(const Choice &whole) const {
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

  Options listRuns(const Choice &choice) const {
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

  SmallVector<Choice, 0> choices;
};

} // namespace

SmallVector<Choice, 0> qgemm::listChoices(const Problem &problem) {
  return Enumerator(problem).list();
}

SmallVector<Choice> qgemm::listOverlaps(const Problem &problem, Choice choice) {
  // Where there is a choice, the schedule must say which it is.
  Options horizons = {choice.horizon};
  Options allTurns = choice.turns ? Options{choice.turns} : Options{0, 2};
  if (!choice.horizon) {
    choice.horizon = 2;
    choice.turns = 0;
    if (findOverlapMisfit(problem, choice).empty())
      horizons = {2, 1};
  }
  SmallVector<Choice> choices;
  for (int64_t turns : allTurns) {
    for (int64_t horizon : horizons) {
      choice.horizon = horizon;
      choice.turns = turns;
      if (findOverlapMisfit(problem, choice).empty())
        choices.push_back(choice);
    }
  }
  return choices;
}
