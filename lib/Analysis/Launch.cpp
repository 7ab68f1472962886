#include "qgemm/Analysis/Launch.h"

#include "Tracer.h"

#include "qgemm/Analysis/IndexMath.h"

using namespace mlir;
using namespace mlir::qgemm;

std::variant<Launch, Conflict>
Launch::trace(ArrayRef<Value> stored, const Shapes &shapes, IsMemory isMemory) {
  std::variant<Launch, Conflict> traced =
      Tracer(shapes, isMemory).trace(stored);
  if (auto *conflict = std::get_if<Conflict>(&traced);
      conflict && !conflict->unsupported)
    if (auto aligned = Tracer(shapes, isMemory).traceAligned(stored, *conflict))
      return std::move(*aligned);
  return traced;
}

std::optional<LocalMerge> Launch::getLocalMerge(const ReadRules &rules,
                                                Read read) const {
  auto found = merges.find(read);
  return found == merges.end() ? rules.getLocalMerge(read) : found->second;
}

SmallVector<Read> Launch::getAllProducts() const {
  SmallVector<Read> all = products;
  for (const Follower &follower : followers)
    all.push_back(follower.product);
  return all;
}

int64_t Launch::countAccumulators() const {
  return int64_t(products.size()) +
         llvm::count_if(followers, [](const Follower &follower) {
           return !follower.total.first;
         });
}

int64_t Launch::getPartUnit() const {
  return minTile[1] == kMaxAccumulatorColumns && !products.empty()
             ? minTile[1] / 2
             : minTile[1];
}

int64_t Launch::getLongestRun() const {
  // Where that can be, the halves of a block are in the same lanes.
  return llvm::isPowerOf2_64(minTile[1])
             ? kMaxAccumulatorColumns
             : std::max<int64_t>((minTile[1] & -minTile[1]) / 8, 2);
}

bool qgemm::canMergeInTile(Extents block, int64_t columns) {
  int64_t kept = ShapedType::isDynamic(columns)
                     ? kCoalescedColumns
                     : std::min<int64_t>(llvm::bit_ceil<uint64_t>(columns),
                                         kCoalescedColumns);
  return block[0] <= kMaxMergedElements / std::max(block[1], kept);
}

SmallVector<Read> qgemm::readSources(Value merge, Read first) {
  return llvm::map_to_vector(
      merge.getDefiningOp()->getOperands(),
      [&](Value source) { return Read{source, first.second}; });
}

bool qgemm::encodes(Operation *op) {
  return op
      ->walk([](Operation *inner) {
        auto convert = dyn_cast<ConvertOp>(inner);
        return isa<StochasticRoundOp>(inner) ||
                       (convert && convert.getSaturate())
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

bool qgemm::isInputOf(FusionOp fusion, Value value) {
  return value.getParentBlock() != fusion.getBody();
}

FailureOr<Launch> Launch::trace(FusionOp fusion, const Shapes &shapes) {
  SmallVector<Value> stored = fusion.getBody()->back().getOperands();
  std::variant<Launch, Conflict> traced = trace(
      stored, shapes, [&](Value value) { return isInputOf(fusion, value); });
  if (auto *conflict = std::get_if<Conflict>(&traced)) {
    if (conflict->unsupported)
      return conflict->unsupported->emitOpError(conflict->reason);
    return fusion.emitOpError("cannot be one launch: ") << conflict->reason;
  }
  return std::get<Launch>(std::move(traced));
}
