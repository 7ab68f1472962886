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
  // The start: once, for each warp of an SM, with a cluster, and for each round
  // of setting up barriers.
  double launch, warp, cluster, barriers;

  // A step whose MMAs read both operands from shared memory: its fixed time,
  // and the rates of bytes multiplied and of bytes read.
  double sharedStep, sharedProducts, sharedReads;
  // Decoding: further instructions for a code of a whole byte, and the factor
  // where K ends inside a step.
  double byteCode, raggedK;
  // A step whose MMAs run while the warps decode: its fixed time, the rate of
  // bytes multiplied, the time of an instruction, and that of a wait with two
  // sets of warps and with one.
  double asyncStep, asyncProducts, asyncInstruction, wait, loneWait;
  // A step whose warps multiply themselves: a warp's fixed instructions, the
  // rate of bytes multiplied, and the instructions for each such byte and for
  // each scale of a row.
  double syncStep, syncProducts, syncMmaIssue, rowScale;
  // Their rate of instructions, the warps with which half of it is reached, and
  // the power of the imbalance among an SM's quarters.
  double issueRate, stalledWarps, unevenness;

  // Memory: the bytes for each GB/s. Then factors on its time: for short pieces
  // of rows, shallow steps, deep rings, and no room for the next kernel.
  double memory, shortRows, shallowStep, deepRing, crowded;
  // The rates of the L2 cache and of TMA, and the share of multicast bytes that
  // counts.
  double cache, copies, multicast;
  // The ring: issuing a step's copies, their latency, and how many steps an
  // asynchronous MMA holds a slot.
  double copyingWarp, latency, asyncHold;
  // The exponent of the soft maximum of all these limits.
  double norm;

  // A tile's ending: once, for each further team, and the rate of results.
  double tile, team, results, stagedResults;
  // A split's: once, for each warp and each wave, and the rate of partial sums.
  double split, splitWarp, splitWave, splitBytes;
  // A stream's: where it cuts nothing, where it does, and the rate of sums.
  double idleStream, stream, streamBytes;
};

struct NamedCost {
  StringLiteral name;
  double Costs::*field;
};

ArrayRef<NamedCost> getCostNames();

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_COSTS_H
