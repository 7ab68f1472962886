// Says why a schedule does not fit its launch, one part of it after another.
#include "Candidates.h"
#include "Groups.h"
#include "Resources.h"

#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/Types.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::formatv;

namespace {

constexpr int64_t kMostWarps = 16;

class Checker : Resources {
public:
  Checker(const Problem &problem, const Choice &choice)
      : Resources(problem), choice(choice) {}

  std::string check() const {
    for (auto part :
         {&Checker::checkExtents, &Checker::checkFields, &Checker::checkWarps,
          &Checker::checkTile, &Checker::checkInstruction, &Checker::checkDepth,
          &Checker::checkSplit, &Checker::checkStream, &Checker::checkStores,
          &Checker::checkTeams, &Checker::checkRows, &Checker::checkClosing,
          &Checker::checkRegisters, &Checker::checkSharedMemory,
          &Checker::checkWithoutRing})
      if (std::string misfit = (this->*part)(); !misfit.empty())
        return misfit;
    return "";
  }

  bool mayFit() const {
    return !usesRing || (choice.warps <= kMostWarps &&
                         (maySpill || isSmallest() ||
                          countSums(choice) <= getLoopRegisterRoom(choice)));
  }

  std::string checkOverlap() const {
    if (std::max(choice.horizon, choice.turns) <= 1)
      return "";
    if (!isAsync || hasTensorMemory)
      return formatv(
          "expected a horizon and turns of 1 for {0}, but got {1} and {2}",
          getAtomName(), orElse(choice.horizon, 1), orElse(choice.turns, 1));
    if (choice.horizon > 1 && !promotes)
      return "expected a horizon only where partial sums are added in f32";
    if (choice.horizon > 2 && countMmas(choice) < 2)
      return "expected a horizon of 3 only for several partial sums in a step";
    if (choice.horizon > 1 && choice.stages < 2)
      return formatv("expected at least 2 stages for the horizon, but got {0}",
                     choice.stages);
    if (choice.turns <= 1)
      return "";
    if (launch.holdsRows)
      return checkRows();
    if (choice.warps != choice.turns * atom->warps || choice.split > 1)
      return formatv("expected {0} warps and a split of 1 for {1} turns, but "
                     "got {2} and {3}",
                     choice.turns * atom->warps, choice.turns, choice.warps,
                     choice.countSplits());
    if (choice.stream > 1 || choice.stores)
      return formatv("expected neither stream nor stores with {0} turns",
                     choice.turns);
    if (choice.horizon > 2 || choice.blocks > 1)
      return formatv("expected one block and a horizon up to 2 with {0} turns",
                     choice.turns);
    // Warps hold rows of the instruction's first operand.
    if (launch.minTile[loadsWeights || takesWeightsFirst] > 1)
      return formatv("expected one turn where warps share blocks of the "
                     "result, but got {0} and blocks of {1}x{2}",
                     choice.turns, launch.minTile[0], launch.minTile[1]);
    return "";
  }

private:
  std::string checkExtents() const {
    struct Extent {
      StringRef name;
      int64_t value;
      bool isFree;
    };
    // Warps that each take their own columns can be of any number.
    bool ownsColumns = loadsWeights && !isAsync;
    bool hasFreeTile = sharesWeights && overlapsInRegisters;
    for (auto [name, value, isFree] :
         {Extent{"rows", choice.rows,
                 hasFreeTile || (loadsWeights && !takesScales)},
          {"columns", choice.columns, hasFreeTile || ownsColumns},
          {"warps", choice.warps, hasFreeTile || ownsColumns}})
      if (!isFree && !llvm::isPowerOf2_64(value))
        return formatv(
            "expected '{0}' to be a power of two for {1}, but got {2}", name,
            getAtomName(), value);
    if (choice.columns % (choice.parts * choice.strips) != 0)
      return formatv("expected columns that {0} parts of {1} strips divide, "
                     "but got {2}",
                     choice.parts, choice.strips, choice.columns);
    return "";
  }

  std::string checkFields() const {
    int64_t width = choice.getStripColumns();
    if (choice.rows % launch.minTile[0] != 0 ||
        choice.columns % launch.minTile[1] != 0 ||
        width % launch.getPartUnit() != 0)
      return formatv("expected at least {0}x{1} at a time, to hold whole "
                     "blocks, but got {2}x{3}",
                     launch.minTile[0], launch.minTile[1], choice.rows, width);
    if (choice.run > launch.getLongestRun())
      return formatv("expected a run of at most {0} for blocks of {1} columns, "
                     "but got {2}",
                     launch.getLongestRun(), launch.minTile[1], choice.run);
    if (choice.band < choice.cluster && !canShareRows(choice))
      return formatv(
          "expected a band of at least the cluster's {0}, or of 1 where the "
          "cluster divides the columns of tiles, but got {1}",
          choice.cluster, choice.band);
    if ((!atom || sharesWeights) &&
        (given.depth || given.depthRun || given.teams > 1 || given.blocks > 1))
      return "expected depth, depth_run, teams and blocks only with an "
             "atom that takes the weights in registers";
    if (loadsWeights && choice.strips > 1)
      return formatv("expected strips of 1 for {0}, but got {1}", getAtomName(),
                     choice.strips);
    return "";
  }

  std::string checkWarps() const {
    if (!usesRing)
      return "";
    int64_t most = (hasTensorMemory ? 2 : 3) * atom->warps;
    if (sharesWeights &&
        (choice.warps % atom->warps != 0 || choice.warps > most))
      return formatv("expected a multiple of {0} warps up to {1}, but got {2}",
                     atom->warps, most, choice.warps);
    if (loadsWeights && isAsync && choice.warps > 2 * atom->warps)
      return formatv("expected at most {0} warps, but got {1}", 2 * atom->warps,
                     choice.warps);
    if (loadsWeights && isAsync && choice.blocks > 1 &&
        (choice.cluster > 1 || choice.stream > 1))
      return formatv("expected neither cluster nor stream with {0} blocks",
                     choice.blocks);
    if (!isAsync && (choice.warps > kMostWarps || choice.cluster > 1))
      return formatv("expected at most 16 warps and a cluster of 1, but got "
                     "{0} and {1}",
                     choice.warps, choice.cluster);
    return "";
  }

  std::string checkTile() const {
    if (isAsync && !llvm::isPowerOf2_64(choice.rows) &&
        !accesses.canStage(0, choice.rows, SharedType::kPlainRun))
      return formatv("expected tiles that hold whole runs of the interleaved "
                     "rows of lhs, but got {0} rows",
                     choice.rows);
    if (takesWeightsFirst)
      return checkTransposedTile();
    if (sharesWeights)
      return checkSharedTile();
    if (!usesTensorCores(*this))
      return "";
    Extents part = {choice.rows, choice.getPartColumns()};
    Arrangement plan = {part,
                        choice.warps,
                        choice.run,
                        choice.depthRun,
                        accesses.operandBytes,
                        choice.countTeams()};
    if (std::max(part[0], part[1]) <= 256 &&
        atom->getLayout(accesses.fusion->getContext(), plan))
      return "";
    if (hasOpaqueSums)
      return formatv("expected parts of up to 256x256 with whole fragments of "
                     "{0}x{1} for each of {2} warps, but got {3}x{4}",
                     atom->unit[0], atom->unit[1], choice.warps, part[0],
                     part[1]);
    return formatv("expected parts of up to 256x256 that {0} warps divide "
                   "with a run of {1} and a depth_run of {2}, but got {3}x{4}",
                   choice.warps, choice.run, choice.depthRun, part[0], part[1]);
  }

  /// Its parts are square, so that they take the resources of the usual order.
  std::string checkTransposedTile() const {
    if (Extents{choice.rows, choice.getPartColumns()} != atom->largest ||
        choice.warps != 2 * atom->warps ||
        choice.run != SharedType::kInterleavedRun || choice.strips > 1 ||
        choice.stores || launch.holdsRows)
      return formatv("expected parts of {0}x{1}, {2} warps, a run and strips "
                     "of 1, and no stores for {3}",
                     atom->largest[0], atom->largest[1], 2 * atom->warps,
                     getAtomName());
    if (!accesses.canStage(1, choice.getPartColumns(), choice.run))
      return "expected weights whose rows the copy engine can interleave in "
             "sixteens";
    return "";
  }

  /// Where the instruction reads both operands from shared memory.
  std::string checkSharedTile() const {
    int64_t sets = choice.warps / atom->warps;
    int64_t leastRows = atom->unit[0] * (hasTensorMemory ? 1 : sets);
    int64_t mostRows = hasTensorMemory ? leastRows : 256;
    if (choice.rows < leastRows || choice.rows > mostRows)
      return formatv("expected {0} to {1} rows for {2} warps, but got {3}",
                     leastRows, mostRows, choice.warps, choice.rows);
    if (choice.rows % leastRows != 0)
      return formatv(
          "expected a multiple of {0} rows for {1} warps, but got {2}",
          leastRows, choice.warps, choice.rows);
    if (hasTensorMemory && choice.run != SharedType::kPlainRun)
      return formatv("expected a run of 2 for {0}, but got {1}", getAtomName(),
                     choice.run);
    if (choice.run < SharedType::kPlainRun ||
        !accesses.canStage(1, 1, choice.run))
      return formatv(
          "expected a run from 2 up, such that four runs divide the "
          "columns and the copy engine can arrange them, but got {0}",
          choice.run);
    int64_t leastColumns =
        (hasTensorMemory ? sets * atom->unit[1] : 4 * choice.run) *
        choice.strips;
    int64_t columns = choice.getPartColumns();
    if (columns < leastColumns || columns > atom->largest[1])
      return formatv("expected parts of {0} to {1} columns, but got {2}",
                     leastColumns, atom->largest[1], columns);
    if (columns % leastColumns != 0)
      return formatv("expected parts of a multiple of {0} columns for a run of "
                     "{1} and {2} strips, but got {3}",
                     leastColumns, choice.run, choice.strips, columns);
    if (!accesses.canStage(1, columns, choice.run))
      return formatv("expected parts that hold whole runs of the weights' "
                     "interleaved rows, or of 64 where they have K first, but "
                     "got {0} columns",
                     columns);
    return "";
  }

  /// The extent that one instruction covers, where that is free.
  std::string checkInstruction() const {
    if (!overlapsInRegisters)
      return "";
    StringRef name = sharesWeights ? "columns in a part" : "rows";
    int64_t extent = sharesWeights ? choice.getPartColumns() : choice.rows;
    if (accesses.hasIntegers && extent > 32 && extent % 16 != 0)
      return formatv("expected up to 32 or a multiple of 16 {0} for integers, "
                     "but got {1}",
                     name, extent);
    // ptxas bounds an instruction by the registers that a block starts with.
    constexpr int64_t kMostForThreeSets = 192;
    if (choice.warps > 2 * atom->warps && extent > kMostForThreeSets)
      return formatv("expected at most {0} {1} for {2} warps, but got {3}",
                     kMostForThreeSets, name, choice.warps, extent);
    return "";
  }

  std::string checkDepth() const {
    if (!loadsWeights)
      return "";
    int64_t group = getGroup(choice);
    int64_t least = std::max<int64_t>(group, takesScales ? 128 : 64);
    if (choice.depth < least || group < 4 * choice.depthRun)
      return formatv("expected a depth of at least {0} and a depth_run of at "
                     "most {1}, but got {2} and {3}",
                     least, group / 4, choice.depth, choice.depthRun);
    if (int64_t most = kVectorBytes / accesses.operandBytes;
        choice.depthRun > most && !llvm::isPowerOf2_64(choice.rows))
      return formatv(
          "expected a depth_run of at most {0} for {1} rows, but got {2}", most,
          choice.rows, choice.depthRun);
    return "";
  }

  std::string checkSplit() const {
    if (!usesRing)
      return "";
    int64_t most = !keepsStepsTogether.empty() || hasTensorMemory ||
                           !chip.has(Feature::Clusters)
                       ? 1
                       : countSteps(getDepth(choice));
    if (choice.split > most)
      return formatv("expected a split of at most {0}, but got {1}", most,
                     choice.split);
    return "";
  }

  std::string checkStream() const {
    if (choice.stream <= 1)
      return "";
    if (!overlapsInRegisters)
      return formatv("expected a stream of 1 for {0}, but got {1}",
                     getAtomName(), choice.stream);
    if (!keepsStepsTogether.empty())
      return formatv("expected a stream of 1 for {0}, but got {1}",
                     keepsStepsTogether, choice.stream);
    return "";
  }

  std::string checkStores() const {
    if (!choice.stores)
      return "";
    if (!usesRing || !chip.has(Feature::TensorCopy))
      return formatv("expected no stores for {0} on {1}, but got {2}",
                     getAtomName(), chip.name, choice.stores);
    if (choice.teams > 1)
      return formatv("expected one team with stores, but got {0}",
                     choice.teams);
    return "";
  }

  std::string checkTeams() const {
    if (!loadsWeights)
      return "";
    int64_t most = std::min(!keepsStepsTogether.empty()
                                ? 1
                                : countSteps(choice.depth) / choice.split,
                            choice.stages);
    if (choice.teams > most)
      return formatv("expected at most {0} teams, but got {1}", most,
                     choice.teams);
    int64_t least = getLeastStages(choice);
    if (filler != Filler::Engine && hasRing(choice) &&
        (choice.stages % choice.teams != 0 || choice.stages < least ||
         (filler == Filler::Registers && choice.stages > least)))
      return formatv("expected two stages{0} for each of {1} teams on {2}, but "
                     "got {3} in all",
                     filler == Filler::Async ? " or more" : "", choice.teams,
                     chip.name, choice.stages);
    if (choice.teams > 1 &&
        (launch.minTile[1] >
             choice.getPartColumns() * choice.teams / choice.warps ||
         launch.minTile[0] > 64))
      return formatv("expected one team where blocks of the result span warps, "
                     "but got {0}",
                     choice.teams);
    return "";
  }

  /// Where a reduction spans the tiles of a row.
  std::string checkRows() const {
    int64_t least = llvm::divideCeilSigned(extents[1], kMaxClusterBlocks);
    if (!launch.holdsRows || (canHoldRows(choice) && choice.columns >= least))
      return "";
    return formatv("expected a power of two of at least {0} columns, and 1 for "
                   "band, strips and turns, where a cluster holds whole rows",
                   least);
  }

  std::string checkClosing() const {
    return !accesses.closing || suitsClosing(*this, choice)
               ? ""
               : "expected neither split nor stores with a closing, and for "
                 "one in a cluster a power of two of columns";
  }

  bool isSmallest() const {
    return loadsWeights && choice.rows == getLeastRows() &&
           choice.depth == getLeastDepth() &&
           choice.columns * choice.teams <=
               std::max(16 * choice.warps, launch.minTile[1]);
  }

  std::string checkRegisters() const {
    constexpr int64_t kMaxPlainElements = 256;
    if (!usesTensorCores(*this) &&
        countAccumulators(choice) > kMaxPlainElements)
      return formatv("expected at most {0} elements per thread, but got {1}",
                     kMaxPlainElements, countAccumulators(choice));
    if (constexpr int64_t kMost = 64; countPrologueElements(choice) > kMost)
      return formatv("expected warps whose threads hold at most {0} elements "
                     "of the prologue, but got {1}",
                     kMost, countPrologueElements(choice));
    if (maySpill)
      return "";
    if (hasOpaqueSums && countSums(choice) > kMaxOpaqueSums)
      return formatv("expected at most {0} sums per thread, but got {1}",
                     kMaxOpaqueSums, countSums(choice));
    if (usesRing && !isSmallest() &&
        countLoopRegisters(choice) > getLoopRegisterRoom(choice))
      return formatv("expected tiles that take at most {0} registers of a "
                     "thread, but got {1}",
                     getLoopRegisterRoom(choice), countLoopRegisters(choice));
    return "";
  }

  std::string checkSharedMemory() const {
    // Opaque sums pass through it, a part at a time.
    if (int64_t bytes =
            choice.rows * (4 * choice.getPartColumns() + kOpaquePaddingBytes);
        hasOpaqueSums && bytes > getSharedRoom())
      return formatv("expected at most the {0} bytes of shared memory of {1}, "
                     "but a part takes {2}",
                     getSharedRoom(), chip.name, bytes);
    if (!usesRing || countSharedBytes(choice) <= chip.sharedBytes)
      return "";
    if (sharesWeights)
      return formatv("expected stages that take at most the {0} bytes of "
                     "shared memory that {1} has for them, but {2} take {3}",
                     chip.sharedBytes - countBytesBesideRing(choice), chip.name,
                     choice.stages, choice.stages * getStageBytes(choice));
    return formatv("expected at most the {0} bytes of shared memory of {1}, "
                   "but {2} stages take {3}",
                   chip.sharedBytes, chip.name, choice.stages,
                   countSharedBytes(choice));
  }

  /// Refuses the fields that only make sense with a ring.
  std::string checkWithoutRing() const {
    if (usesRing)
      return "";
    if (Atom wanted = givenAtom.value_or(Atom::Fma);
        !atom && wanted != Atom::Fma)
      return formatv("expected a matmul for the atom {0}, but there is none",
                     stringifyAtom(wanted));
    if (choice.stages > 1 || choice.cluster > 1 || choice.strips > 1)
      return formatv("expected stages, cluster and strips of 1 for {0}, but "
                     "got {1}, {2} and {3}",
                     getAtomName(), choice.stages, choice.cluster,
                     choice.strips);
    if (!atom && choice.split > 1)
      return formatv("expected a split of 1 for fma, but got {0}",
                     choice.split);
    if (choice.depth != productDepth || choice.depthRun || choice.split > 1 ||
        choice.teams > 1 || choice.blocks > 1)
      return formatv("expected a depth of {0} and no depth_run, split, teams "
                     "or blocks for {1}",
                     productDepth, getAtomName());
    return "";
  }

  const Choice &choice;
};

} // namespace

std::string qgemm::findMisfit(const Problem &problem, const Choice &choice) {
  return Checker(problem, choice).check();
}

std::string qgemm::findOverlapMisfit(const Problem &problem,
                                     const Choice &choice) {
  return Checker(problem, choice).checkOverlap();
}

bool qgemm::mayFit(const Problem &problem, const Choice &choice) {
  return Checker(problem, choice).mayFit();
}
