// Schedules for atoms that read both operands from shared memory.
#include "Choices.h"

#include "qgemm/Analysis/Boxes.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/AsyncOps.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::formatv;

namespace {

/// Registers of a thread that tiles may take after the K loop.
constexpr int64_t kEpilogueRegisters = 196;
constexpr int64_t kMaxStages = 12;
constexpr int64_t kMaxStrips = 4;
constexpr int64_t kMaxRun = 32;

class SharedFamily : public Family {
public:
  using Family::Family;

  SmallVector<Choice> list() const override {
    SmallVector<Choice> choices;
    for (int64_t rows : options(given.getRows(), listRows())) {
      for (int64_t columns : options(given.getColumns(), {128, 256, 64, 32})) {
        Choice choice = {};
        choice.rows = rows;
        choice.columns = columns;
        // A partial sum needs registers too, so wide tiles take turns with it.
        choice.parts =
            orElse(given.getParts(), promotes() && columns > 128 ? 2 : 1);
        bool hasTwoSets = usesTensorMemory()
                              ? columns / choice.parts > atom->unit[1]
                              : rows > atom->unit[0];
        choice.warps =
            orElse(given.getWarps(), (hasTwoSets ? 2 : 1) * atom->warps);
        // Two blocks on an SM would wait for each other's tensor memory.
        choice.blocks = usesTensorMemory() ? 1 : 0;
        int64_t room = getRoomForStages(choice);
        choice.stages =
            orElse(given.getStages(),
                   std::clamp<int64_t>(room / getStageBytes(rows, columns), 2,
                                       kMaxStages));
        bool pairsRows = chip.has(Feature::Clusters) && extents[0] > rows &&
                         given.getBand() != 1;
        for (int64_t cluster : listClusters(pairsRows)) {
          choice.cluster = cluster;
          choice.band = orElse(given.getBand(), chooseBand(choice));
          chooseStripsAndRun(choice);
          choices.push_back(choice);
        }
      }
    }
    return choices;
  }

  double estimate(const Choice &choice) const override {
    constexpr double kBytesPerCycle = 5140, kReadBytes = 187, kLatency = 128;
    auto depth = int64_t(ProductOp(product).getDepth());
    int64_t bytes = depth * getOperandBytes();
    int64_t columns = choice.columns * countProducts();
    int64_t mmas = choice.parts * countProducts();
    // Each MMA reads its rows, and each set of warps all columns.
    int64_t rowsRead =
        choice.rows * mmas + columns * (choice.rows / atom->unit[0]);
    double cycles = kLatency + std::max(double(choice.rows * columns * bytes) /
                                            kBytesPerCycle,
                                        double(rowsRead * bytes) / kReadBytes);
    int64_t k =
        cast<ShapedType>(ProductOp(product).getLhs().getType()).getDimSize(1);
    return estimateLaunch(
        choice, {cycles, countStaged(0) * bytes, countStaged(1) * bytes,
                 llvm::divideCeilSigned(k, depth),
                 choice.stages * getStageBytes(choice.rows, choice.columns)});
  }

private:
  bool usesTensorMemory() const { return atom->has(AtomTraits::TensorMemory); }

  SmallVector<int64_t> listRows() const {
    if (usesTensorMemory())
      return {atom->unit[0]};
    return {2 * atom->unit[0], atom->unit[0]};
  }

  /// Rows of shared tiles in one stage.
  int64_t countStagedRows(int64_t rows, int64_t columns) const {
    return countStaged(0) * rows + countStaged(1) * columns;
  }

  int64_t getStageBytes(int64_t rows, int64_t columns) const {
    // Scales for the atom take a vector of each row, in tiles that are aligned.
    constexpr int64_t kLeastRows = 64;
    int64_t scaleRows =
        int64_t(launch.factorLoads[0].size()) * rows +
        int64_t(launch.factorLoads[1].size()) *
            std::max(columns, kLeastRows * orElse(given.getParts(), 1));
    return countStagedRows(rows, columns) * getOperandBytes() *
               int64_t(ProductOp(product).getDepth()) +
           scaleRows * kVectorBytes;
  }

  /// The shared memory that is left for stages.
  int64_t getRoomForStages(const Choice &choice) const {
    int64_t partColumns = choice.columns / choice.parts, scaleBytes = 0;
    for (Read read : launch.loopLoads) {
      AffineExpr offset = rules.getOffset(read);
      int64_t elements =
          offset.isFunctionOfDim(1)
              ? choice.columns / getConstantRun(offset, 1, partColumns)
              : choice.rows / getConstantRun(offset, 0, choice.rows);
      scaleBytes +=
          elements * getStorageBytes(getElementTypeOrSelf(read.first));
    }
    return getSharedRoom() - kReservedSharedBytes -
           kScaleSlots * kScaleSteps * scaleBytes;
  }

  bool canStageWith(int64_t run) const {
    return llvm::all_of(launch.products, [&](Read read) {
      Read staged = getStaged(read, 1);
      return describeRows(rules.getOffset(staged), launch.domain[1],
                          getStorageBytes(getElementTypeOrSelf(staged.first)),
                          run)
          .has_value();
    });
  }

  /// The registers that `loads` take in each thread, for `columns` of a tile.
  int64_t countRegisters(ArrayRef<Read> loads, const Choice &choice,
                         int64_t columns) const {
    LayoutAttr layout =
        atom->getLayout(fusion->getContext(),
                        {{choice.rows, columns}, choice.warps, choice.run});
    int64_t bytes = 0;
    for (Read read : loads) {
      AffineExpr offset = rules.getOffset(read);
      Extents step = {getConstantRun(offset, 0, choice.rows),
                      getConstantRun(offset, 1, columns)};
      bytes += static_cast<int64_t>(
                   layout.coarsen(step).getRegisterOffsets().size()) *
               getStorageBytes(getElementTypeOrSelf(read.first));
    }
    return llvm::divideCeilSigned(bytes, 4);
  }

  /// What the K loop keeps. Scales are held for two steps.
  int64_t countLoopRegisters(const Choice &choice) const {
    int64_t partColumns = choice.columns / choice.parts;
    int64_t registers =
        countAccumulators(choice) +
        2 * choice.parts *
            countRegisters(launch.loopLoads, choice, partColumns);
    if (promotes())
      registers += choice.rows * partColumns / (kWarpSize * choice.warps);
    return registers;
  }

  /// What the epilogue keeps. A piecewise function computes both of its pieces
  /// for every element of a strip.
  int64_t countEpilogueRegisters(const Choice &choice) const {
    int64_t width = choice.columns / (choice.parts * choice.strips);
    WalkResult piecewise = fusion->walk([](Operation *op) {
      return isa<math::ErfOp, math::ErfcOp, math::ExpM1Op, math::Log1pOp,
                 math::PowFOp>(op)
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    });
    int64_t temporaries =
        piecewise.wasInterrupted()
            ? 2 * choice.rows * width / (kWarpSize * choice.warps)
            : 0;
    return countAccumulators(choice) +
           countRegisters(launch.loads, choice, width) + temporaries;
  }

  /// A wave of tiles reads least when its rows and columns weigh the same.
  int64_t chooseBand(const Choice &choice) const {
    int64_t band = choice.cluster;
    while (2 * band * band * countStagedRows(choice.rows, 0) <=
           multiprocessors * countStagedRows(0, choice.columns))
      band *= 2;
    return std::min<int64_t>(band, 64);
  }

  /// The longest useful run that fits a strip and a tensor map.
  int64_t chooseTensorRun(const Choice &choice) const {
    int64_t run = usesTensorMemory() ? SharedType::kPlainRun : getStoreRun();
    while (run > SharedType::kPlainRun &&
           (4 * run * choice.parts * choice.strips > choice.columns ||
            !canStageWith(run)))
      run /= 2;
    return orElse(given.getRun(), run);
  }

  /// Each strip waits for its loads, so there are as few as the registers
  /// allow.
  void chooseStripsAndRun(Choice &choice) const {
    choice.strips = orElse(given.getStrips(), 1);
    choice.run = chooseTensorRun(choice);
    while (!given.getStrips() && findProblem(choice).empty() &&
           countEpilogueRegisters(choice) > kEpilogueRegisters) {
      Choice finer = choice;
      finer.strips *= 2;
      finer.run = chooseTensorRun(finer);
      if (finer.strips > kMaxStrips || !findProblem(finer).empty())
        break;
      choice = finer;
    }
  }

  /// The columns that fill one vector store of the narrowest result. Scales are
  /// too few to matter.
  int64_t getStoreRun() const {
    constexpr int64_t kMaxElementsPerWord = 8;
    int64_t run = SharedType::kPlainRun;
    for (const Output &output : launch.outputs) {
      int64_t bytes = getStorageBytes(getElementTypeOrSelf(output.read.first));
      if (output.step[1] <= kMaxElementsPerWord)
        run = std::max(run, kVectorBytes / bytes * output.step[1]);
    }
    return std::min(run, kMaxRun);
  }

  std::string findOwnProblem(const Choice &choice) const override {
    int64_t partColumns = choice.columns / choice.parts;
    if (choice.warps != atom->warps && choice.warps != 2 * atom->warps)
      return formatv("expected {0} or {1} warps, but got {2}", atom->warps,
                     2 * atom->warps, choice.warps);
    int64_t sets = choice.warps / atom->warps;
    int64_t leastRows = atom->unit[0] * (usesTensorMemory() ? 1 : sets);
    int64_t mostRows = usesTensorMemory() ? leastRows : 256;
    if (choice.rows < leastRows || choice.rows > mostRows)
      return formatv("expected {0} to {1} rows for {2} warps, but got {3}",
                     leastRows, mostRows, choice.warps, choice.rows);
    if (usesTensorMemory() && choice.run != SharedType::kPlainRun)
      return formatv("expected a run of 2 for {0}, but got {1}",
                     stringifyAtom(atom->atom), choice.run);
    if (choice.run < SharedType::kPlainRun || !canStageWith(choice.run))
      return formatv(
          "expected a run from 2 up, such that four runs divide the "
          "columns and the copy engine can arrange them, but got {0}",
          choice.run);
    int64_t leastColumns =
        (usesTensorMemory() ? sets * atom->unit[1] : 4 * choice.run) *
        choice.strips;
    if (partColumns < leastColumns || partColumns > atom->largest[1])
      return formatv("expected parts of {0} to {1} columns, but got {2}",
                     leastColumns, atom->largest[1], partColumns);
    if (int64_t registers = countLoopRegisters(choice);
        registers > kLoopRegisters && !maySpill)
      return formatv("expected tiles that take at most {0} registers of a "
                     "thread, but got {1}",
                     kLoopRegisters, registers);
    int64_t bytes = choice.stages * getStageBytes(choice.rows, choice.columns);
    if (bytes > getRoomForStages(choice))
      return formatv("expected stages that take at most the {0} bytes of "
                     "shared memory that {1} has for them, but {2} take {3}",
                     getRoomForStages(choice), chip.name, choice.stages, bytes);
    return "";
  }
};

} // namespace

std::unique_ptr<Family> qgemm::makeSharedFamily(const Problem &problem) {
  return std::make_unique<SharedFamily>(problem);
}
