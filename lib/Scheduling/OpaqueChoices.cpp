// Schedules for atoms whose fragments are opaque.
#include "Choices.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;
using llvm::formatv;

namespace {

constexpr int64_t kMaxWarps = 8;
constexpr int64_t kMaxSums = 128;

class OpaqueFamily : public Family {
public:
  using Family::Family;

  SmallVector<Choice> list() const override {
    SmallVector<Choice> choices;
    for (int64_t rows : options(given.getRows(), {128, 64, 32, 16})) {
      for (int64_t columns : options(given.getColumns(), {128, 64, 32, 16})) {
        Choice choice = {};
        choice.rows = rows;
        choice.columns = columns;
        choice.parts = orElse(given.getParts(), 1);
        choice.strips = orElse(given.getStrips(), 1);
        int64_t fragments =
            rows * columns / (choice.parts * atom->unit[0] * atom->unit[1]);
        choice.warps = orElse(given.getWarps(),
                              std::clamp<int64_t>(fragments, 1, kMaxWarps));
        choice.run = orElse(given.getRun(), 4);
        choice.stages = orElse(given.getStages(), 1);
        choice.cluster = orElse(given.getCluster(), 1);
        choice.band = orElse(given.getBand(), extents[0] > rows ? 8 : 1);
        choice.depth = int64_t(ProductOp(product).getDepth());
        choices.push_back(choice);
      }
    }
    return choices;
  }

  /// The work of the busiest SM in one step, as products and as rows to bring.
  double estimate(const Choice &choice) const override {
    constexpr double kProductsPerRow = 32, kBarriers = 32;
    int64_t tiles = groups * divideCeilSigned(extents[0], choice.rows) *
                    divideCeilSigned(extents[1], choice.columns);
    auto columns = double(choice.columns * countProducts());
    double cost = double(divideCeilSigned(tiles, multiprocessors)) *
                  (double(choice.rows) * columns / kProductsPerRow +
                   double(choice.rows * countProducts()) + columns + kBarriers);
    // The most sums leave the decoding and the epilogue few registers.
    return countSums(choice) > kMaxSums / 2 ? 4 * cost : cost;
  }

private:
  int64_t countSums(const Choice &choice) const {
    return countAccumulators(choice) +
           (promotes()
                ? countAccumulators(choice) / (countProducts() * choice.parts)
                : 0);
  }

  std::string findOwnProblem(const Choice &choice) const override {
    Extents part = {choice.rows, choice.columns / choice.parts};
    if (std::max(part[0], part[1]) > 256 ||
        !atom->getLayout(fusion->getContext(),
                         {part, choice.warps, choice.run}))
      return formatv("expected parts of up to 256x256 with whole fragments of "
                     "{0}x{1} for each of {2} warps, but got {3}x{4}",
                     atom->unit[0], atom->unit[1], choice.warps, part[0],
                     part[1]);
    if (countSums(choice) > kMaxSums && !maySpill)
      return formatv("expected at most {0} sums per thread, but got {1}",
                     kMaxSums, countSums(choice));
    // The sums of a part pass through shared memory.
    if (int64_t bytes = 4 * part[0] * (part[1] + kOpaquePaddingBytes / 4);
        bytes > getSharedRoom())
      return formatv("expected at most the {0} bytes of shared memory of {1}, "
                     "but a part takes {2}",
                     getSharedRoom(), chip.name, bytes);
    return findRingFields(choice);
  }
};

} // namespace

std::unique_ptr<Family> qgemm::makeOpaqueFamily(const Problem &problem) {
  return std::make_unique<OpaqueFamily>(problem);
}
