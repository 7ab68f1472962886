// Schedules as the cost model sees them, one family for each kind of atom.
#ifndef QGEMM_LIB_SCHEDULING_CHOICES_H
#define QGEMM_LIB_SCHEDULING_CHOICES_H

#include "qgemm/Analysis/Launch.h"
#include "qgemm/Dialect/Atoms.h"

#include <memory>

namespace mlir::qgemm {

/// The fields of a `#qgemm.schedule`.
struct Choice {
  int64_t rows, columns, parts, strips, warps, run, stages, cluster, band;
  int64_t depth, depthRun, split, teams, blocks, horizon, turns;
};

/// A launch, and what is known of where it will run.
struct Problem {
  FusionOp fusion;
  const Launch &launch;
  const Shapes &shapes;
  const Chip &chip;
  int64_t multiprocessors;
  /// The fields that the user fixed.
  ScheduleAttr given;
  /// The rows and columns of the launch or of one group, with a guess for those
  /// that are dynamic, and how many groups have any.
  Extents extents;
  int64_t groups;
  /// The first of the launch's products, if it has any.
  ProductOp product;
  /// Whether a tile may take more registers than a thread has.
  bool maySpill = false;
};

/// One step along K of one block.
struct StepCost {
  /// What an SM spends on it if no copy is late.
  double cycles;
  /// What it reads for each row and each column of the tile.
  int64_t rowBytes, columnBytes;
  /// The steps of the whole product.
  int64_t count;
  /// What the block takes, with the ring that holds such steps.
  int64_t sharedBytes;
};

class Family : protected Problem {
public:
  explicit Family(const Problem &problem)
      : Problem(problem), rules(launch.getRules(shapes)),
        atom(product ? findTensorAtom(product.getAtom()) : nullptr) {}
  virtual ~Family() = default;

  /// The sensible choices that agree with what is given. Some may not fit.
  virtual SmallVector<Choice> list() const = 0;
  /// `choice`, which fits, then the other ways for its warps to overlap their
  /// work.
  SmallVector<Choice> listOverlaps(Choice choice) const;
  /// Why `choice` does not fit; empty if it does.
  std::string findProblem(const Choice &choice) const;
  /// The same for its `horizon` and `turns`.
  std::string findOverlapProblem(const Choice &choice) const;
  /// Why none of `choices` fits.
  std::string explain(ArrayRef<Choice> choices) const;
  /// In cycles if the atom uses a ring, and otherwise only comparable within
  /// the family.
  virtual double estimate(const Choice &choice) const = 0;

protected:
  /// Registers of a thread that tiles may take in the K loop. Addresses,
  /// counters and temporaries need the rest.
  static constexpr int64_t kLoopRegisters = 212;
  /// Shared memory kept for barriers, padding and reductions across warps.
  static constexpr int64_t kReservedSharedBytes = 9 << 10;
  /// The weights that an SM's rings should hold when memory is the limit.
  /// Deeper rings are measurably slower.
  static constexpr int64_t kRingBytes = 100 << 10;

  static int64_t orElse(int64_t given, int64_t fallback) {
    return given ? given : fallback;
  }
  static SmallVector<int64_t> options(int64_t given, ArrayRef<int64_t> all) {
    return given ? SmallVector<int64_t>{given} : SmallVector<int64_t>(all);
  }

  SmallVector<int64_t> listClusters(bool mayPair) const {
    return mayPair ? options(given.getCluster(), {2, 1})
                   : options(given.getCluster(), {1});
  }

  /// Refuses given fields that only make sense with a ring.
  std::string findRingFields(const Choice &choice) const;

  virtual std::string findOwnProblem(const Choice &choice) const = 0;

  // How tiles share the GPU, and the time that they take: LaunchCost.cpp.
  int64_t countTiles(const Choice &choice) const;
  int64_t countUsableSms(int64_t split) const;
  int64_t countBlocksOnSm(const Choice &choice) const;
  int64_t countTogether(const Choice &choice) const;
  double countFilledRows(const Choice &choice) const;
  bool isCrowded(const Choice &choice, int64_t sharedBytes) const;
  double estimateLoops(const Choice &choice, const StepCost &step) const;
  double estimateEnding(const Choice &choice) const;
  double estimateLaunch(const Choice &choice, const StepCost &step) const;

  int64_t countProducts() const { return int64_t(launch.products.size()); }
  int64_t countAccumulators(const Choice &choice) const {
    return choice.rows * choice.columns *
           std::max<int64_t>(countProducts(), 1) *
           std::max<int64_t>(choice.teams, 1) / (kWarpSize * choice.warps);
  }
  /// The shared memory through which teams and splits add their sums.
  int64_t countPartialBytes(const Choice &choice) const {
    return orElse(choice.split, 1) * orElse(choice.teams, 1) > 1
               ? 4 * countAccumulators(choice) * choice.warps * kWarpSize
               : 0;
  }
  bool promotes() const { return ProductOp(product).promotesEachStep(); }
  int64_t getOperandBytes() const;
  /// The shared memory that is left beside the table of groups.
  int64_t getSharedRoom() const;
  /// How many different tiles the products stage for `side`.
  int64_t countStaged(unsigned side) const;
  Read getStaged(Read read, unsigned side) const;

  ReadRules rules;
  const TensorAtom *atom;
};

/// For launches without tensor cores, for atoms that read both operands from
/// shared memory, for atoms that decode, and for those with opaque fragments.
std::unique_ptr<Family> makePlainFamily(const Problem &problem);
std::unique_ptr<Family> makeSharedFamily(const Problem &problem);
std::unique_ptr<Family> makeDecodingFamily(const Problem &problem);
std::unique_ptr<Family> makeOpaqueFamily(const Problem &problem);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_CHOICES_H
