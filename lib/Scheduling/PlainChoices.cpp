// Schedules for launches without tensor cores.
#include "Choices.h"

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::formatv;

namespace {

constexpr int64_t kMaxPlainElements = 256;

int64_t roundUpToPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(llvm::bit_ceil<uint64_t>(value));
}

class PlainFamily : public Family {
public:
  using Family::Family;

  SmallVector<Choice> list() const override { return {choosePlain()}; }
  double estimate(const Choice &) const override { return 0; }

private:
  /// Each thread takes a vector of the widest tensor, or a whole small block so
  /// that its scale is computed once.
  int64_t choosePlainRun() const {
    constexpr int64_t kMaxBlockRun = 16, kFewRows = 8;
    int64_t widest = 1;
    auto consider = [&](Value value) {
      if (shapes.getMatrixShape(value) == launch.domain)
        widest = std::max(widest, getStorageBytes(getElementTypeOrSelf(value)));
    };
    llvm::for_each(launch.inputs, consider);
    for (const Output &output : launch.outputs)
      consider(output.read.first);
    // With few rows, there is more to gain from threads than from reuse.
    if (atom && extents[0] <= kFewRows)
      return 1;
    int64_t run = product ? 4
                          : std::max(kVectorBytes / widest,
                                     std::min(launch.minTile[1], kMaxBlockRun));
    return getPowerOfTwoDivisor(launch.domain[1], run);
  }

  Choice choosePlain() const {
    constexpr int64_t kWarps = 8, kMinColumns = 64;
    Choice choice = {};
    choice.run = orElse(given.getRun(), choosePlainRun());
    int64_t warps = orElse(given.getWarps(), kWarps);
    int64_t perThread = product || choice.run == 1 ? 16 : 32;
    int64_t area = warps * kWarpSize * perThread;
    Extents all = {roundUpToPowerOfTwo(extents[0]),
                   roundUpToPowerOfTwo(extents[1])};

    // A warp takes a row, unless that pads the rows by more than an eighth.
    int64_t columns = product ? kMinColumns : kWarpSize * choice.run;
    while (columns > kMinColumns &&
           llvm::alignTo(extents[1], columns) * 8 > uint64_t(extents[1]) * 9)
      columns /= 2;
    if (!product)
      columns = std::max(columns, area / all[0]);
    columns = std::min({columns, all[1], area / launch.minTile[0]});
    choice.columns =
        orElse(given.getColumns(), std::max(columns, launch.minTile[1]));
    choice.rows = orElse(
        given.getRows(),
        std::max(std::min(area / choice.columns, all[0]), launch.minTile[0]));
    choice.warps = orElse(given.getWarps(),
                          std::clamp<int64_t>(choice.rows * choice.columns /
                                                  (kWarpSize * choice.run),
                                              1, kWarps));
    choice.parts = orElse(given.getParts(), 1);
    choice.strips = orElse(given.getStrips(), 1);
    choice.stages = orElse(given.getStages(), 1);
    choice.cluster = orElse(given.getCluster(), 1);
    choice.band = orElse(given.getBand(), 1);
    if (atom)
      choice.depth = int64_t(ProductOp(product).getDepth());
    return choice;
  }

  std::string findOwnProblem(const Choice &choice) const override {
    if (countAccumulators(choice) > kMaxPlainElements)
      return formatv("expected at most {0} elements per thread, but got {1}",
                     kMaxPlainElements, countAccumulators(choice));
    if (!atom && given.getAtom().value_or(Atom::Fma) != Atom::Fma)
      return formatv("expected a matmul for the atom {0}, but there is none",
                     stringifyAtom(given.getAtom().value_or(Atom::Fma)));
    return findRingFields(choice);
  }
};

} // namespace

std::unique_ptr<Family> qgemm::makePlainFamily(const Problem &problem) {
  return std::make_unique<PlainFamily>(problem);
}
