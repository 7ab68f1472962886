#include "Candidates.h"
#include "Groups.h"
#include "Options.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;

static constexpr int64_t kPlainWarps = 8;

static int64_t roundUpToPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(llvm::bit_ceil<uint64_t>(value));
}

/// Planes, further products and further factors take registers that are hard
/// to count.
bool TileOptions::promotesSimply() const {
  return promotes && launch.operandLoads[1].size() == 1 &&
         launch.factorLoads[1].size() == 1 && launch.factorLoads[0].empty();
}

bool TileOptions::fits(const Choice &choice) const {
  return findMisfit(*this, choice).empty();
}

// The tile.

bool TileOptions::isIndexedVector() const {
  return !accesses.product && launch.hasIndices && launch.domain[0] == 1 &&
         launch.minTile[1] == 1 && !getConstant(launch.domain[1]);
}

/// Without tensor cores, each thread takes a vector of the widest tensor, or
/// a whole small block so that its scale is computed once.
int64_t TileOptions::choosePlainRun() const {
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
  if (!accesses.product && launch.hasSerialReduction && launch.minTile[1] == 1)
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

Extents TileOptions::choosePlainTile() const {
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

Options TileOptions::listRows(const Choice &) const {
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
  int64_t most = std::clamp(roundUpToPowerOfTwo(extents[0]), least,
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
  for (int64_t limit :
       isAsync ? Options{256, 208, 192, 176, 160, 128, 96, 64} : Options{64}) {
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
Options TileOptions::listDepths(const Choice &choice) const {
  constexpr int64_t kDeepest = 512;
  Options all = listUsualDepths(choice);
  if (fitsRows && loadsWeights && !isInvariant && accesses.hasFineScales &&
      all.front() == kDeepest / 2 && choice.rows == kFewRowsOfTile &&
      countLoadedReads(kDeepest) < countLoadedReads(kDeepest / 2))
    all.push_back(kDeepest);
  return all;
}

Options TileOptions::listUsualDepths(const Choice &choice) const {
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

Options TileOptions::listSplits(const Choice &choice) const {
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
int64_t TileOptions::countMostBlocks(const Choice &choice,
                                     int64_t columns) const {
  if (!loadsWeights || !fitsRows || launch.holdsRows ||
      choice.rows > kLowRows || (promotes && !promotesSimply()))
    return 1;
  return std::clamp<int64_t>(256 / (columns * countProducts()), 1, 3);
}

/// Powers of two, and the widths that give every SM up to three blocks.
Options TileOptions::listColumns(const Choice &choice) const {
  if (!usesRing)
    return hasOpaqueSums
               ? Options{std::max<int64_t>(launch.minTile[1], 128), 64, 32, 16}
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
  int64_t others =
      groups * divideCeilSigned(extents[0], choice.rows) * choice.countSplits();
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

Options TileOptions::listTeams(const Choice &) const {
  if (!loadsWeights)
    return {0};
  return !keepsStepsTogether.empty() || isAsync ? Options{1}
                                                : Options{1, 2, 4, 8};
}

Options TileOptions::listWarps(const Choice &choice) const {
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
int64_t TileOptions::chooseParts(const Choice &choice) const {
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

Options TileOptions::listParts(const Choice &choice) const {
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

Options TileOptions::listDepthRuns(const Choice &choice) const {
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
Options TileOptions::listHorizons(const Choice &choice) const {
  return isAsync && promotesSimply() && fitsRows && !isWhole &&
                 countMmas(choice) > 2 && given.turns <= 1
             ? Options{0, 3}
             : Options{0};
}
