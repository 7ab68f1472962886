// Internal: the constants of the cost model.
#ifndef QGEMM_SCHEDULING_COSTS_H
#define QGEMM_SCHEDULING_COSTS_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace mlir::qgemm {

/// They are fitted together, so none is a measurement of the hardware. Times
/// are in cycles, and rates are for one SM and one cycle.
struct Costs {
  // The start: once, for each warp of an SM, with a cluster, for each round of
  // setting up barriers, and where the next kernel finds no room.
  double launch, warp, cluster, barriers, crowded;

  // Decoding: the instructions for a code, and further ones for a code of a
  // whole byte. Then the factor where K ends inside a step.
  double code, byteCode, raggedK;
  // Those for a code in the plain order, where K's order is fixed. Then those
  // for a sum's scale of its row, from a ring and from memory.
  double plainCode, rowFactor, loadedFactor;
  // The share of the work on scales that is left with runs of 16 and 32 along
  // K.
  double longRun, longestRun;
  // The instructions for a code whose scale does not come through the ring.
  double loadedRead;

  // A step whose MMAs run while the warps go on. The rates at which they read
  // shared memory: both operands, or only the rows.
  double sharedReads, swappedReads;
  // The fixed time of decoding, the instructions for a further read of a weight
  // and for adding a partial sum, and an instruction's time: for the SM, and
  // for the set of warps that runs it.
  double decodingStep, asyncRead, promotion, asyncIssue, asyncLatency;
  // The fixed time without decoding.
  double sharedStep;
  // A warp's read of a register of scales, and adding a partial sum where no
  // other set multiplies meanwhile.
  double scaleRead, loneSum;
  // A wait for partial sums and one for an earlier MMA, and the exponent of the
  // soft maximum of these limits.
  double wait, earlierWait, stepNorm;
  // Factors on it: where ptxas lacks the registers to overlap MMAs, for three
  // sets of warps, for the tallest tiles, for each doubling of the pieces that
  // a part's scales cut it into, and with a stream for either place of weights.
  double serialized, threeSets, tallTile, oddWidth, sharedStream, swappedStream;
  // Further ones for decoded weights with partial sums, where one warp's stalls
  // decide: with a stream, and for a height between two powers of two.
  double promotingStream, oddHeight;
  // That where a cluster shares its rows.
  double sharedRows;
  // The share of a set's stalls that is left with a horizon of 3, and the power
  // of the blocks on an SM that divides them.
  double farHorizon, otherBlocks;

  // A step whose warps multiply themselves: a warp's fixed instructions, the
  // rate of bytes multiplied, and the instructions for each such byte, for a
  // further read of a weight, for a partial sum and for each scale of a row.
  double syncStep, syncProducts, syncMmaIssue, syncRead, syncSum, rowScale;
  // Their rate of instructions, the warps with which half of it is reached
  // without and with partial sums, and the power of the imbalance among an SM's
  // quarters.
  double issueRate, stalledWarps, stalledPromoting, unevenness;
  // The rate at which they read the rows from shared memory, and a factor
  // on those reads for the order of K that plain 4-bit codes have.
  double syncReads, plainReads;
  // The latency of a team's step: once, and for each element of its depth.
  double teamStep, teamDepth;
  // The share of a step that a team without one costs.
  double idleTeam;
  // Factors on the steps where one wave puts over two blocks on an SM, and
  // where blocks with teams share one.
  double smallBlocks, teamBlocks;
  // A factor on the loops of blocks with fewer than four warps.
  double fewWarps;

  // Memory: the bytes for each GB/s, and the weight of those written. Then
  // factors on its time: for short pieces of rows, shallow steps, deep
  // rings and large slots.
  double memory, writes, shortRows, shallowStep, deepRing, largeStep;
  // The power of how much more than its share the busiest SM reads.
  double imbalance;
  // The rates of the L2 cache and of TMA, and the share of multicast bytes that
  // counts.
  double cache, copies, multicast;
  // How much the rows count there, where the warps multiply themselves.
  double syncRows;
  // The rates of products and of copies that each take all of the card's power.
  double poweredProducts, poweredCopies;
  // The shares of the first step's copies and of the last step that are added.
  double firstStep, lastStep;
  // The ring: issuing a step's copies and each box, their latency, and how many
  // steps an asynchronous MMA holds a slot, without and with partial sums of
  // decoded weights.
  double copyingWarp, copyingBox, latency, asyncHold, promotingHold;
  // The power of the warps that issue copies, which divides that time.
  double copyingWarps;
  // The exponent of the soft maximum of all these limits.
  double norm;
  // Shares on top of that: for each row of an MMA that takes decoded weights,
  // and where the partial sums are as large as registers allow.
  double swappedRow, widePart;

  // A tile's ending: once after each kind of MMA, for each further team and
  // each warp of teams, and for each strip that leaves by TMA.
  double sharedTile, asyncTile, syncTile, team, teamWarp, stagedStrip;
  // The rates of results for either place of weights, and the power of how much
  // too short a run is for vector stores.
  double sharedResults, swappedResults, shortRun;
  // The time of a thread's sum after an asynchronous MMA, and of each op on it.
  double endingSum, endingOp;
  // The share of their time that the next tile does not hide, with stores by
  // TMA and with turns.
  double stagedResults, turnResults;
  // A split's: once, for each team whose sums are added, each warp and each
  // wave, and the rate of partial sums.
  double split, splitGiver, splitWarp, splitWave, splitBytes;
  // With both operands in shared memory: its factor on the loops, and more
  // once.
  double sharedSplit, sharedMeeting;
  // How far the blocks gain from each adding some warps' sums, from 0 to 1.
  double splitSpread;
  // A stream's: once, for each block that shares a tile, and the rate of
  // partial sums.
  double stream, streamSharer, streamBytes;
};

struct NamedCost {
  StringLiteral name;
  double Costs::*field;
};

ArrayRef<NamedCost> getCostNames();

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_COSTS_H
