#include "Resources.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/AsyncOps.h"
#include "qgemm/Distributions/SortedRows.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;

static constexpr int64_t kTileAlignment = 1024;
/// Shared memory kept for barriers, padding and reductions across warps.
static constexpr int64_t kReservedSharedBytes = 9 << 10;

int64_t Resources::getLeastDepth() const {
  return (isInvariant && !isAsync) || takesScales
             ? 128
             : std::max<int64_t>(promotes ? productDepth : 0, 64);
}

int64_t Resources::countRowBytes(unsigned side, int64_t depth) const {
  if (sharesWeights && !accesses.decodesToShared)
    return accesses.stagedTiles[side] * depth * accesses.operandBytes;
  int64_t bytes = 0;
  for (const StepRead &read : accesses.getStepReads(depth))
    bytes += read.side == side && !read.isLocal ? read.bytes / read.band : 0;
  return std::max<int64_t>(bytes, 1);
}

int64_t Resources::countLoadedReads(int64_t depth) const {
  return llvm::count_if(accesses.getStepReads(depth), [](const StepRead &read) {
    return read.side == 1 && read.bytes > 0 && !read.isStaged && !read.isFactor;
  });
}

bool Resources::isShort(const StepRead &read) const {
  return read.side == 0 && read.mayBeShort && extents[0] == 1 && !isAsync &&
         !launch.groups;
}

int64_t Resources::getStageBytes(const Choice &choice) const {
  if (sharesWeights && !hasTensorMemory)
    return choice.rows * countRowBytes(0, productDepth) +
           choice.columns * countRowBytes(1, productDepth);
  int64_t bytes = 0;
  for (const StepRead &read : accesses.getStepReads(getDepth(choice))) {
    int64_t tiles = read.side == 0 ? 1 : choice.parts;
    int64_t rows = isShort(read)    ? 1
                   : read.side == 0 ? choice.rows
                                    : choice.getPartColumns();
    if (read.isStaged && hasRing(choice))
      bytes +=
          tiles *
          int64_t(llvm::alignTo(divideCeilSigned(rows, read.band) * read.bytes,
                                kTileAlignment));
  }
  return bytes;
}

int64_t Resources::getSharedRoom() const {
  return chip.sharedBytes -
         (launch.groups.batchRows ? 0
                                  : launch.groups.count * kGroupTableBytes) -
         countSortBytes(launch.groups.count, sortedRows);
}

bool Resources::batchesScales(const Choice &choice) const {
  return isAsync && promotes && choice.split <= 1 &&
         getGroup(choice) == choice.depth;
}

int64_t Resources::countPartialBytes(const Choice &choice) const {
  return choice.countSplits() * choice.countTeams() > 1
             ? 4 * countAccumulators(choice) * choice.warps * kWarpSize
             : 0;
}

int64_t Resources::countStoreBytes(const Choice &choice) const {
  if (!choice.stores)
    return 0;
  // Results of one type and width share their buffers.
  llvm::SmallDenseMap<std::pair<Type, int64_t>, int64_t> strips;
  for (const Output &output : launch.outputs) {
    Type element = getElementTypeOrSelf(output.read.first);
    int64_t columns = choice.getStripColumns() / output.step[1];
    if (holdsElements(output) && output.step[0] == 1 && !output.scatter &&
        SharedType::canHaveRows(columns, element))
      strips[{element, columns}] += choice.parts * choice.strips;
  }
  int64_t bytes = 0;
  for (auto [tile, count] : strips)
    bytes += std::min(count, choice.stores) *
             int64_t(llvm::alignTo(choice.rows * tile.second *
                                       getStorageBytes(tile.first),
                                   kTileAlignment));
  return bytes;
}

int64_t Resources::countBytesBesideRing(const Choice &choice) const {
  int64_t bytes = chip.sharedBytes - getSharedRoom() + countStoreBytes(choice);
  // A prologue's warps exchange up to four registers at a time.
  if (!accesses.prologue.getSteps().empty())
    bytes += accesses.prologue.countBytes() +
             choice.warps * kWarpSize * kVectorBytes;
  if (accesses.closing)
    bytes += int64_t(llvm::alignTo(accesses.closing->countBytes(choice.columns),
                                   kTileAlignment));
  // Followers have a ring of their own.
  for (const Follower &follower : launch.followers) {
    auto op = follower.product.first.getDefiningOp<ProductOp>();
    auto depth = int64_t(op.getDepth());
    int64_t rowBytes =
        depth * getStorageBytes(getElementTypeOrSelf(op.getLhs()));
    int64_t steps = divideCeilSigned(
        getConstant(accesses.shapes.getShape(op.getLhs())[1]).value_or(1),
        depth);
    auto measure = [&](int64_t rows) {
      return int64_t(llvm::alignTo(rows * rowBytes, kTileAlignment));
    };
    if (isAsync)
      bytes += std::min(steps, kFollowerStages) *
               (measure(choice.rows) +
                (sharesWeights ? choice.parts * measure(choice.getPartColumns())
                               : 0));
  }
  // Scales of two steps wait for their copy to tensor memory, in blocks of 128
  // rows.
  if (hasTensorMemory && takesScales)
    bytes +=
        2 * kVectorBytes * countProducts() * choice.parts *
        (choice.rows + int64_t(llvm::alignTo(choice.getPartColumns(), 128)));
  // So do the decoded weights of two steps.
  if (accesses.decodesToShared)
    bytes += 2 * countProducts() * choice.columns * productDepth *
             accesses.operandBytes;
  if (sharesWeights)
    return bytes + kReservedSharedBytes +
           kScaleSlots * kScaleSteps * accesses.countScaleBytes(choice);
  if (batchesScales(choice))
    bytes += 4 * kScaleSlots * kScaleSteps *
             int64_t(launch.factorLoads[0].size() *
                     llvm::bit_ceil<uint64_t>(choice.rows));
  bool mergesWarps = launch.minTile != Extents{1, 1};
  return bytes + (mergesWarps ? kReservedSharedBytes : 0) +
         kTileAlignment * divideCeilSigned(choice.teams, 4);
}

int64_t Resources::countSharedBytes(const Choice &choice) const {
  int64_t ring = choice.stages * getStageBytes(choice);
  int64_t partial = countPartialBytes(choice);
  int64_t rest = countBytesBesideRing(choice);
  // Partial sums take the ring's place if they must, and fit there.
  bool reuses =
      isAsync && partial <= ring && ring + partial + rest > chip.sharedBytes;
  return rest + ring + (reuses ? 0 : partial);
}

bool Resources::isCrowded(const Choice &choice) const {
  return chip.has(Feature::DependentLaunch) &&
         2 * countTiles(choice) * choice.countSplits() > multiprocessors &&
         2 * countTogether(choice) * countSharedBytes(choice) >
             chip.sharedBytes;
}

int64_t Resources::countAccumulators(const Choice &choice) const {
  return choice.rows * choice.columns *
         std::max<int64_t>(launch.countAccumulators(), 1) *
         choice.countTeams() / (kWarpSize * choice.warps);
}

static int64_t countTeamThreads(const Choice &choice) {
  return std::max<int64_t>(choice.warps / choice.countTeams(), 1) * kWarpSize;
}

int64_t Resources::countSums(const Choice &choice) const {
  bool alternates = choice.horizon > 2 && countMmas(choice) > 1;
  int64_t partials = !promotes ? 0 : alternates ? 2 : 1;
  return countAccumulators(choice) + partials * choice.rows *
                                         choice.getPartColumns() /
                                         countTeamThreads(choice);
}

int64_t Resources::countPrologueElements(const Choice &choice) const {
  auto threads = int64_t(llvm::bit_floor<uint64_t>(choice.warps)) * kWarpSize;
  int64_t most = 0;
  for (const Prologue::Step &step : accesses.prologue.getSteps()) {
    Extents tile = step.chooseTile(choice.warps);
    most = std::max(most, divideCeilSigned(tile[0] * tile[1], threads));
  }
  return most;
}

int64_t Resources::getLoopRegisterRoom(const Choice &choice) const {
  // Addresses, counters and temporaries need the rest.
  constexpr int64_t kOtherRegisters = 20;
  if (accesses.decodesToShared && choice.warps > atom->warps)
    return kRegistersBesideDecoding - kOtherRegisters;
  if (isAsync && choice.blocks <= 1)
    return (choice.warps > 2 * atom->warps ? 160 : 232) - kOtherRegisters;
  // Registers are handed out to four warps at a time.
  int64_t warps =
      (choice.warps + countCopyWarps(choice)) * (isAsync ? choice.blocks : 1);
  int64_t threads = int64_t(llvm::alignTo(warps, 4)) * kWarpSize;
  return std::min<int64_t>(llvm::alignDown(kRegistersPerSm / threads, 8), 248) -
         (isAsync ? kOtherRegisters : 0);
}

int64_t Resources::countLoopRegisters(const Choice &choice) const {
  // Scales are held for two steps. Those of decoded weights are read as their
  // sums are added.
  constexpr int64_t kScalesInFlight = 32;
  if (accesses.decodesToShared)
    return countSums(choice) + (promotes ? kScalesInFlight : 0);
  // Many come through a ring, a step at a time.
  constexpr int64_t kFewScales = 16;
  if (sharesWeights) {
    int64_t scales = choice.parts * accesses.countScaleRegisters(choice);
    return countSums(choice) + scales +
           (hasTensorMemory ? scales : std::min(scales, kFewScales));
  }
  // A prologue holds its elements in f32, and the inputs that it has yet to
  // use.
  constexpr int64_t kPrologueRegisters = 24;
  return std::max(countSums(choice) + countOperandRegisters(choice) +
                      countCopyRegisters(choice) + countSpareRegisters(choice),
                  kPrologueRegisters + 3 * countPrologueElements(choice));
}

/// For the operands of MMAs, and the codes and factors that they come from.
int64_t Resources::countOperandRegisters(const Choice &choice) const {
  int64_t threads = countTeamThreads(choice);
  int64_t registers = choice.getPartColumns() * getGroup(choice) *
                      accesses.operandBytes / (4 * threads);
  // Besides addresses, ptxas keeps a few MMAs' operands ready.
  if (!isAsync)
    registers = 36 + (32 * choice.columns * countProducts() / threads +
                      std::min<int64_t>(choice.rows, 64)) /
                         (choice.rows >= 64 && accesses.decodesNothing ? 2 : 1);
  // So many leave no slack for what a block knows of its group.
  if (!isAsync && launch.groups && choice.rows > 8 &&
      choice.columns * countProducts() >= 2 * threads)
    registers += 24;
  // Four lanes share a row: they divide its codes, and each has its factors.
  // What is not staged is loaded a step ahead, in registers of its own.
  Extents ownRows = {std::min<int64_t>(choice.rows, 128) / 4,
                     4 * choice.columns / threads};
  for (const StepRead &read : accesses.getStepReads(choice.depth)) {
    int64_t words = divideCeilSigned(read.bytes, read.isFactor ? 4 : 16);
    bool isStaged = read.isLocal || (read.isStaged && hasRing(choice));
    if (read.isFactor && takesScales)
      registers += (isStaged ? 1 : 2) * words * ownRows[read.side] /
                   (read.side == 0 ? 2 : 1);
    else if (read.side == 0 && read.isFactor && batchesScales(choice))
      registers += words * ownRows[0];
    else if (!isStaged)
      registers += 2 * words * ownRows[read.side];
    else if (!isAsync && read.isFactor && read.side == 0)
      registers += words * ownRows[0];
    else if (isAsync && (read.side == 1 || read.isFactor))
      registers += words * ownRows[read.side] /
                   (read.side == 1 ? choice.parts * countProducts() : 1);
  }
  return registers;
}

/// What a thread needs for its share of the copies: addresses for rows that
/// may be past the end, and perhaps the data.
int64_t Resources::countCopyRegisters(const Choice &choice) const {
  if (filler == Filler::Engine || !hasRing(choice))
    return 0;
  int64_t bytes = countTeamThreads(choice) * kVectorBytes, registers = 0;
  for (const StepRead &read : accesses.getStepReads(choice.depth)) {
    int64_t rows = read.side == 0 ? choice.rows : choice.columns;
    int64_t copies = divideCeilSigned(rows * read.bytes, bytes);
    bool isClamped = !getConstant(launch.domain[read.side]) || launch.groups ||
                     extents[read.side] % rows != 0;
    if (read.isStaged)
      registers += 2 + 2 * (isClamped ? copies : 1) +
                   (filler == Filler::Registers ? 4 * copies : 0);
  }
  return registers;
}

/// A step's factors are all widened at its start, and the epilogue's inputs
/// come while the sums are there. That only tells where registers are short.
int64_t Resources::countSpareRegisters(const Choice &choice) const {
  if (isAsync) {
    // Lanes that share a word of codes all load it, for all products at once.
    bool sharesWords = countProducts() > 1 && !promotes &&
                       accesses.wordRun > 4 / accesses.operandBytes;
    // A tile between two powers of two is chosen to fill the registers, and
    // ptxas needs some for the products of the factors.
    // Groups have only a few such heights, which need none.
    if (promotes && !llvm::isPowerOf2_64(choice.rows))
      return (launch.groups && !launch.factorLoads[0].empty()
                  ? 0
                  : (choice.horizon > 2 ? 4 : 16) +
                        (launch.factorLoads[0].empty() ? 0 : choice.rows / 2)) +
             8 * std::max<int64_t>(int64_t(launch.factorLoads[1].size() +
                                           launch.operandLoads[1].size()) -
                                       2,
                                   0);
    // The sums of other blocks arrive beside a block's own.
    return std::max(sharesWords ? choice.depth / 2 : 0,
                    choice.split > 1 && countProducts() > 1
                        ? countAccumulators(choice) / 2
                        : 0);
  }
  // Rows that are decoded with their scales take some, however few they are.
  if (choice.rows <= kFewRowsOfTile && filler == Filler::Engine)
    return launch.operandLoads[0].size() > 1 ? 24 : 0;
  int64_t columns = choice.columns * countProducts() * kWarpSize /
                    (8 * countTeamThreads(choice)) *
                    std::max<int64_t>(choice.rows / 64, 1);
  int64_t factors = 0;
  for (unsigned side : {0, 1})
    if (promotes && !launch.factorLoads[side].empty())
      factors +=
          (side == 0 ? std::min<int64_t>(choice.rows, 64) / 4 : columns) *
          choice.depth / getGroup(choice);
  // Where K ends inside a step, each byte of scales is a load of its own.
  for (const StepRead &read : accesses.getStepReads(choice.depth))
    if (read.isFactor && !read.isStaged && accesses.k % choice.depth != 0)
      factors += read.bytes * columns / countProducts();
  int64_t decoding = promotes && choice.rows > kFewRowsOfTile ? 36
                     : accesses.decodesNothing && !promotes   ? 0
                                                              : 12;
  int64_t inputs = std::min<int64_t>(int64_t(launch.loads.size()), 4);
  // ptxas starts the next product before it has added the last one's sums.
  if (promotes && countProducts() > 1 && choice.rows > kMemoryBoundRows)
    factors += countAccumulators(choice) / 2;
  return std::max(factors, inputs * countAccumulators(choice) / 16) + decoding;
}
