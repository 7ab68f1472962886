// What scheduling knows of one launch: its operands, its atom and its GPU.
#ifndef QGEMM_LIB_SCHEDULING_PROBLEM_H
#define QGEMM_LIB_SCHEDULING_PROBLEM_H

#include "Choice.h"
#include "GroupSizes.h"

#include "qgemm/Analysis/Closing.h"
#include "qgemm/Analysis/Prologue.h"
#include "qgemm/Atoms/Atoms.h"
#include "qgemm/Scheduling/Card.h"

#include <map>

namespace mlir::qgemm {

/// The cost model is not fitted to fewer weights.
constexpr int64_t kLeastFittedWeights = 1 << 19;

/// One read from memory, for each row of its side and step along K.
struct StepRead {
  unsigned side;
  int64_t bytes;
  bool isStaged, isFactor;
  /// The rows that share those bytes.
  int64_t band = 1;
  /// Whether a prologue has left them in shared memory.
  bool isLocal = false;
  /// See `StepWindow::suitsShortTile`.
  bool mayBeShort = false;
};

/// Whether `output` holds results, and not scales, which are too few to matter.
inline bool holdsElements(const Output &output) {
  constexpr int64_t kMaxElementsPerWord = 8;
  return output.step[1] <= kMaxElementsPerWord;
}

/// Answers what depends on a launch's index functions. Those are slow to
/// analyse and every candidate asks, so the answers are kept.
class Accesses {
public:
  Accesses(FusionOp fusion, Launch traced, const Shapes &shapes);

  /// The reads of a step of `depth`, where the weights go through registers.
  ArrayRef<StepRead> getStepReads(int64_t depth) const;
  /// Whether tensor maps can bring tiles of `height` rows of a side, and
  /// arrange them for `run`.
  bool canStage(unsigned side, int64_t height, int64_t run) const;
  /// The bytes of the scales that one step loads for a tile.
  int64_t countScaleBytes(const Choice &choice) const;
  /// The registers of a thread that they take for one part.
  int64_t countScaleRegisters(const Choice &choice) const;

  FusionOp fusion;
  Launch launch;
  const Shapes &shapes;
  ReadRules rules;
  /// Must be set before the first question.
  Prologue prologue;
  std::optional<Closing> closing;
  /// The first of the launch's products and its atom; either may be null.
  ProductOp product;
  const TensorAtom *atom = nullptr;
  /// The extent of K, and the bytes of an element as the atom takes it.
  int64_t k = 0, operandBytes = 0;
  /// Whether `k` is only a guess.
  bool hasDynamicK = false;
  /// Whether threads load weights that have K first, one by one.
  bool gathersWeights = false;
  /// How many different tiles the products stage for each side.
  Extents stagedTiles = {0, 0};
  bool hasIntegers = false;
  /// Whether the warps decode the weights into shared memory.
  bool decodesToShared = false;
  /// Whether each load brings just what one instruction takes.
  bool decodesNothing = false;
  /// Whether all weights and what is multiplied into them are floats.
  bool hasFloatWeights = false;
  /// Whether codes index a table in shared memory.
  bool looksUp = false;
  /// The neighbouring codes that fill a word of memory, or share a scale.
  int64_t wordRun = 0;
  /// Whether each 16 or 32 weights have a scale that is multiplied into them.
  bool hasFineScales = false;
  /// The bytes that are stored for each point of the domain.
  double resultBytes = 0;
  /// The columns that fill one vector store of the narrowest result.
  int64_t storeRun = 0;
  /// About the bytes of registers that the epilogue needs beside each sum.
  int64_t epilogueBytes = 0;
  /// The ops of the epilogue for each point of the domain.
  int64_t epilogueOps = 0;

private:
  Window getStaged(Read read, unsigned side) const;
  StepRead describe(Read read, unsigned side, int64_t depth,
                    bool isFactor) const;
  bool isStoredAsUsed(Read read) const;
  int64_t findWordRun() const;

  mutable std::map<int64_t, SmallVector<StepRead>> stepReads;
  mutable std::map<std::array<int64_t, 3>, bool> stageableTiles;
  mutable std::map<std::array<int64_t, 3>, int64_t> scaleBytes;
  mutable std::map<std::array<int64_t, 4>, int64_t> scaleRegisters;
};

/// The rows and columns of a launch or of one group, with a guess for those
/// that are dynamic, and how many groups have any.
struct Workload {
  Extents extents;
  int64_t groups;
  /// Whether none of that is a guess.
  bool isKnown;
  /// The rows that each block has room to sort by their indices; 0 if none
  /// does.
  int64_t sortedRows = 0;
  /// For groups that data defines: some sizes that the range holds. `extents`
  /// are then those of a tall group.
  std::shared_ptr<const std::vector<GroupSizes>> groupSizes = nullptr;
};

/// What the busiest block of a persistent kernel does.
struct BlockWork {
  int64_t steps;
  /// The tiles that it works on, wholly or in part.
  int64_t tiles;
  /// The most blocks that meet in one tile.
  int64_t sharers = 1;
};

/// The most that copy. Registers are handed out to four warps at a time, so
/// four teams get one each for free. Blocks that share an SM have no registers
/// for more than one, and only one can gather a group's rows.
inline int64_t countCopyWarps(const TensorAtom &atom, const Choice &choice,
                              bool hasGroups) {
  constexpr int64_t kTeams = 4;
  if (choice.blocks > 1)
    return 1;
  return choice.teams >= kTeams && !hasGroups ? kTeams : atom.warps;
}

/// Cheap to copy.
struct Problem {
  Problem(const Accesses &accesses, const Chip &chip, const Card &card,
          ScheduleAttr schedule, Workload workload);

  Problem with(Workload workload) const {
    Problem other = *this;
    other.extents = workload.extents;
    other.groups = workload.groups;
    other.groupSizes = workload.groupSizes;
    return other;
  }

  ScheduleAttr toAttr(const Choice &choice) const;
  StringRef getAtomName() const;
  int64_t countProducts() const { return int64_t(launch.products.size()); }
  /// The elements of K in one stage, and the stages of a tile.
  int64_t getDepth(const Choice &choice) const {
    return orElse(choice.depth, productDepth);
  }
  int64_t countSteps(int64_t depth) const {
    return llvm::divideCeilSigned(accesses.k, depth);
  }
  /// The elements of K between two waits for the sums.
  int64_t getGroup(const Choice &choice) const {
    return promotes ? productDepth : getDepth(choice);
  }
  /// The waits for sums in a step, if it promotes them.
  int64_t countMmas(const Choice &choice) const {
    return choice.parts * countProducts() * getDepth(choice) / getGroup(choice);
  }
  bool hasRing(const Choice &choice) const {
    return isAsync || choice.stages > 1;
  }
  int64_t countCopyWarps(const Choice &choice) const {
    return filler != Filler::Engine
               ? 0
               : qgemm::countCopyWarps(*atom, choice, bool(launch.groups));
  }

  // How tiles share the GPU.
  int64_t countTiles(const Choice &choice) const;
  /// Whether its clusters can lie along the columns.
  bool canShareRows(const Choice &choice) const;
  int64_t countUsableSms(int64_t split) const;
  int64_t countBlocksOnSm(const Choice &choice) const;
  /// The blocks that an SM runs at a time.
  int64_t countTogether(const Choice &choice) const;
  /// As a kernel with `stream` decides it.
  BlockWork shareSteps(const Choice &choice) const;

  const Accesses &accesses;
  const Launch &launch;
  const TensorAtom *atom;
  const Chip &chip;
  const CardModel *model;
  /// The one of its tables that prices this launch.
  const Costs *costs;
  int64_t multiprocessors;
  Filler filler;
  /// What the user fixed.
  std::optional<Atom> givenAtom;
  Choice given;
  Extents extents;
  int64_t groups;
  /// See `Workload`.
  int64_t sortedRows;
  std::shared_ptr<const std::vector<GroupSizes>> groupSizes;
  /// If not 0, the rows of tiles that cover groups whose mean `extents` has.
  int64_t tileRows = 0;
  int64_t productDepth = 0;
  /// Whether each step's sum is formed on its own and then added in f32.
  bool promotes = false;
  bool isInvariant = false;
  /// Why blocks and teams cannot share a tile's steps; empty if they can.
  StringRef keepsStepsTogether;
  /// Whether a tile may take more registers than a thread has.
  bool maySpill = false;
  /// Whether the given schedule is whole, so that what it leaves out is off.
  bool isWhole;
  /// Whether the cost model was fitted to such launches.
  bool isFitted = false;
  /// Then, if the extents are known, tiles and shares of K are cut to them.
  bool fitsRows = false;
  /// Whether to list even what the cost model has never seen win.
  bool listsAll = false;

  // Where the atom keeps its operands and sums. Without tensor cores, all of
  // these are false.
  /// Operands pass through a ring in shared memory.
  bool usesRing = false;
  /// From there, the warps take the weights into registers; or the instruction
  /// reads them itself.
  bool loadsWeights = false, sharesWeights = false;
  /// It then may take them as its first operand, where warps divide the
  /// columns.
  bool takesWeightsFirst = false;
  /// The instruction runs while the warps go on.
  bool isAsync = false;
  /// Its sums are in registers meanwhile, where blocks can share them.
  bool overlapsInRegisters = false;
  bool takesScales = false;
  bool hasTensorMemory = false, hasOpaqueSums = false;
};

/// Whether the launch multiplies on tensor cores.
inline bool usesTensorCores(const Problem &problem) {
  return problem.usesRing || problem.hasOpaqueSums;
}

/// The launches of a function whose ops are in fusions.
class FunctionLaunches {
public:
  /// Null after an error. A prologue that no schedule has room for becomes
  /// launches again.
  static std::unique_ptr<FunctionLaunches>
  trace(func::FuncOp function, const Chip &chip, const Card &card);

  const Chip &getChip() const { return chip; }
  size_t size() const { return launches.size(); }
  FusionOp getFusion(size_t number) const { return launches[number]->fusion; }
  const TensorAtom *getAtom(size_t number) const {
    return launches[number]->atom;
  }
  int64_t countPrologueBytes(size_t number) const {
    return launches[number]->prologue.countBytes();
  }
  /// If the size of the function's range is `size`, or not known.
  Workload getWorkload(size_t number, std::optional<int64_t> size) const;
  Problem getProblem(size_t number, std::optional<int64_t> size) const;
  /// For the end of that range.
  Problem getProblem(size_t number) const;

private:
  FunctionLaunches(func::FuncOp function, Shapes shapes, const Chip &chip,
                   Card card)
      : function(function), shapes(std::move(shapes)), chip(chip),
        card(std::move(card)) {}

  func::FuncOp function;
  Shapes shapes;
  const Chip &chip;
  Card card;
  SmallVector<std::unique_ptr<Accesses>> launches;
  bool hasProduct = false;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_PROBLEM_H
