// The bytes that a decoding schedule reads, and its shared memory and
// registers.
#include "DecodingFamily.h"

#include "qgemm/Analysis/Boxes.h"
#include "qgemm/Analysis/IndexMath.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;

static constexpr int64_t kTileAlignment = 1024;

ArrayRef<StepRead> DecodingFamily::getReads(int64_t depth) const {
  auto [entry, isNew] = reads.try_emplace(depth);
  for (unsigned side = 0; isNew && side < 2; ++side) {
    if (!atom->inRegisters[side])
      entry->second.append(countStaged(side),
                           {side, depth * getOperandBytes(), true, false});
    for (Read read : launch.operandLoads[side])
      entry->second.push_back(describe(read, side, depth, false));
    for (Read read : launch.factorLoads[side])
      entry->second.push_back(describe(read, side, depth, true));
  }
  return entry->second;
}

StepRead DecodingFamily::describe(Read read, unsigned side, int64_t depth,
                                  bool isFactor) const {
  AffineExpr offset = rules.getOffset(read);
  int64_t bytes = getStorageBytes(getElementTypeOrSelf(read.first));
  if (shapes.getAlignment(read.first) == kVectorBytes)
    if (std::optional<StepWindow> window =
            describeSteps(offset, launch.domain[side], k, depth, bytes))
      return {side, window->columns * bytes, true, isFactor};
  // Rows that share an element cost next to nothing.
  if (getConstantRun(offset, 0, kWarpSize) == kWarpSize)
    return {side, 0, false, isFactor};
  return {side, depth / getConstantRun(offset, 1, depth) * bytes, false,
          isFactor};
}

int64_t DecodingFamily::countRowBytes(unsigned side, int64_t depth) const {
  int64_t bytes = 0;
  for (const StepRead &read : getReads(depth))
    bytes += read.side == side ? read.bytes : 0;
  return std::max<int64_t>(bytes, 1);
}

int64_t DecodingFamily::countWeightBytes(const Choice &choice) const {
  return choice.columns * countRowBytes(1, choice.depth);
}

int64_t DecodingFamily::getStageBytes(const Choice &choice) const {
  int64_t bytes = 0;
  for (const StepRead &read : getReads(choice.depth)) {
    int64_t tiles = read.side == 0 ? 1 : choice.parts;
    int64_t rows = read.side == 0 ? choice.rows : choice.columns / tiles;
    if (read.isStaged && hasRing(choice))
      bytes +=
          tiles * int64_t(llvm::alignTo(rows * read.bytes, kTileAlignment));
  }
  return bytes;
}

/// Whether the rows' scales pass through a ring of their own.
bool DecodingFamily::batchesScales(const Choice &choice) const {
  return atom->isAsync() && promotes() && choice.split == 1 &&
         getGroup(choice) == choice.depth;
}

int64_t DecodingFamily::countSharedBytes(const Choice &choice) const {
  int64_t scales = batchesScales(choice)
                       ? int64_t(launch.factorLoads[0].size()) * choice.rows
                       : 0;
  bool mergesWarps = launch.minTile != Extents{1, 1};
  return choice.stages * getStageBytes(choice) + countPartialBytes(choice) +
         4 * kScaleSlots * kScaleSteps * scales +
         (mergesWarps ? kReservedSharedBytes : 0) +
         kTileAlignment * divideCeilSigned(choice.teams, 4) + chip.sharedBytes -
         getSharedRoom();
}

/// Then each load brings just what one instruction takes.
bool DecodingFamily::decodesNothing() const {
  auto isStoredAsUsed = [&](Read read) {
    return getElementTypeOrSelf(read.first) ==
               getElementTypeOrSelf(ProductOp(product).getLhs()) &&
           getConstantRun(rules.getOffset(read), 1, 2) == 1;
  };
  return llvm::all_of(launch.operandLoads[0], isStoredAsUsed) &&
         llvm::all_of(launch.operandLoads[1], isStoredAsUsed);
}

/// What a thread needs for its share of the copies: addresses for rows that
/// may be past the end, and perhaps the data.
int64_t DecodingFamily::countCopyRegisters(const Choice &choice) const {
  if (filler == Filler::Engine || !hasRing(choice))
    return 0;
  int64_t bytes = std::max<int64_t>(choice.warps / choice.teams, 1) *
                  kWarpSize * kVectorBytes;
  int64_t registers = 0;
  for (const StepRead &read : getReads(choice.depth)) {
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
int64_t DecodingFamily::countSpareRegisters(const Choice &choice) const {
  if (atom->isAsync()) {
    // Lanes that share a word of codes all load it, for all products at once.
    bool sharesWords =
        countProducts() > 1 && !promotes() && findWordRun() > depthRun;
    // The sums of other blocks arrive beside a block's own.
    return std::max(sharesWords ? choice.depth / 2 : 0,
                    choice.split > 1 && countProducts() > 1
                        ? countAccumulators(choice) / 2
                        : 0);
  }
  // Rows that are decoded with their scales take some, however few they are.
  if (choice.rows <= kFewRowsOfTile && filler == Filler::Engine)
    return launch.operandLoads[0].size() > 1 ? 24 : 0;
  int64_t warps = std::max<int64_t>(choice.warps / choice.teams, 1);
  int64_t columns = choice.columns * countProducts() / (8 * warps) *
                    std::max<int64_t>(choice.rows / 64, 1);
  int64_t factors = 0;
  for (unsigned side : {0, 1})
    if (promotes() && !launch.factorLoads[side].empty())
      factors +=
          (side == 0 ? std::min<int64_t>(choice.rows, 64) / 4 : columns) *
          choice.depth / getGroup(choice);
  // Where K ends inside a step, each byte of scales is a load of its own.
  for (const StepRead &read : getReads(choice.depth))
    if (read.isFactor && !read.isStaged && k % choice.depth != 0)
      factors += read.bytes * columns / countProducts();
  int64_t decoding = promotes() && choice.rows > kFewRowsOfTile ? 36
                     : decodesNothing() && !promotes()          ? 0
                                                                : 12;
  int64_t inputs = std::min<int64_t>(int64_t(launch.loads.size()), 4);
  // ptxas starts the next product before it has added the last one's sums.
  if (promotes() && countProducts() > 1 && choice.rows > kMemoryBoundRows)
    factors += countAccumulators(choice) / 2;
  return std::max(factors, inputs * countAccumulators(choice) / 16) + decoding;
}

int64_t DecodingFamily::countLoopRegisters(const Choice &choice) const {
  int64_t threads =
      std::max<int64_t>(choice.warps / choice.teams, 1) * kWarpSize;
  int64_t width = choice.columns / choice.parts;
  int64_t registers = countAccumulators(choice);
  if (promotes())
    registers += choice.rows * width / threads;
  if (atom->isAsync())
    registers += width * getGroup(choice) * getOperandBytes() / (4 * threads);
  else
    // Besides addresses, ptxas keeps a few MMAs' operands ready.
    registers += 36 + (32 * choice.columns * countProducts() / threads +
                       std::min<int64_t>(choice.rows, 64)) /
                          (choice.rows >= 64 && decodesNothing() ? 2 : 1);
  registers += countCopyRegisters(choice) + countSpareRegisters(choice);
  // Four lanes share a row: they divide its codes, and each has its factors.
  // What is not staged is loaded a step ahead, in registers of its own.
  Extents ownRows = {std::min<int64_t>(choice.rows, 128) / 4,
                     4 * choice.columns / threads};
  for (const StepRead &read : getReads(choice.depth)) {
    int64_t words = divideCeilSigned(read.bytes, read.isFactor ? 4 : 16);
    bool isStaged = read.isStaged && hasRing(choice);
    if (read.isFactor && atom->takesScales())
      registers += (isStaged ? 1 : 2) * words * ownRows[read.side] /
                   (read.side == 0 ? 2 : 1);
    else if (read.side == 0 && read.isFactor && batchesScales(choice))
      registers += words * ownRows[0];
    else if (!isStaged)
      registers += 2 * words * ownRows[read.side];
    else if (!atom->isAsync() && read.isFactor && read.side == 0)
      registers += words * ownRows[0];
    else if (atom->isAsync() && (read.side == 1 || read.isFactor))
      registers += words * ownRows[read.side] /
                   (read.side == 1 ? choice.parts * countProducts() : 1);
  }
  return registers;
}

/// Each thread takes neighbouring codes that fill a word of memory, or those
/// that share a scale.
int64_t DecodingFamily::findWordRun() const {
  int64_t natural = 4 / getOperandBytes(), run = natural;
  for (Read read : launch.operandLoads[1]) {
    AffineExpr offset = rules.getOffset(read);
    int64_t shared = getConstantRun(offset, 1, 32);
    int64_t bytes = getStorageBytes(getElementTypeOrSelf(read.first));
    if (getContiguousRun(offset, shared, 2) > 1 || shared > 1)
      run = std::max(run, std::max<int64_t>(4 / bytes, 1) * shared);
    else
      return natural;
  }
  return std::min<int64_t>(run, 16);
}

/// Some instructions need K in its plain order.
int64_t DecodingFamily::chooseDepthRun() const {
  return atom->isAsync() || atom->takesScales() ? 4 / getOperandBytes()
                                                : findWordRun();
}
