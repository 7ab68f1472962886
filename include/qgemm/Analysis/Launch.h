// Traces what one launch computes, backwards from the values that it stores.
#ifndef QGEMM_ANALYSIS_LAUNCH_H
#define QGEMM_ANALYSIS_LAUNCH_H

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/Reads.h"

#include "llvm/ADT/SetVector.h"

#include <variant>

namespace mlir::qgemm {

/// The most elements that a merge may span, without and with a product.
constexpr int64_t kMaxMergedElements = 16384;
constexpr int64_t kMaxMergedExtentAfterProduct = 128;

/// The columns that a tile keeps, if there are as many, so that loads coalesce.
constexpr int64_t kCoalescedColumns = 64;

/// Whether a tile of a matrix with `columns`, which may be dynamic, can hold
/// whole blocks.
bool canMergeInTile(Extents block, int64_t columns);

/// The accumulator columns that a thread's registers hold, over all products.
constexpr int64_t kMaxAccumulatorColumns = 256;

struct Output {
  /// What is stored, after reshapes and a reordering or a scatter are peeled
  /// off.
  Read read;
  /// The points of the domain that one element covers.
  Extents step;
  OrderAttr order;
  ScatterOp scatter;
  /// The number of the stored value. Several outputs may each have a part of
  /// it.
  unsigned result = 0;
  /// The columns of the domain that store something, unless all do.
  std::optional<Interval> columns = std::nullopt;
};

/// A read whose tile is that of `source` after a `qgemm.exchange`.
struct Exchange {
  Read source;
  int64_t clear, flip;
};

/// A product with a short loop of its own, after that of the launch.
struct Follower {
  Read product;
  /// Set if its sums start from `start`, and so give `total`, which adds the
  /// two.
  Read start = {}, total = {};
};

/// Why some values cannot be stored by one launch.
struct Conflict {
  /// Storing one of these first would help; the best comes first.
  SmallVector<Value> cuts;
  StringRef reason;
  /// Set instead if no launch can compute this op.
  Operation *unsupported = nullptr;
};

struct Launch {
  using IsMemory = function_ref<bool(Value)>;

  static std::variant<Launch, Conflict>
  trace(ArrayRef<Value> stored, const Shapes &shapes, IsMemory isMemory);

  /// Traces a fusion, and reports an error if it is not a single launch.
  static FailureOr<Launch> trace(FusionOp fusion, const Shapes &shapes);

  ReadRules getRules(const Shapes &shapes) const {
    return {shapes, domain, groups};
  }

  std::optional<LocalMerge> getLocalMerge(const ReadRules &rules,
                                          Read read) const;

  /// Those of both loops.
  SmallVector<Read> getAllProducts() const;
  int64_t countAccumulators() const;

  Shape domain;
  Groups groups;
  SmallVector<Output> outputs;
  /// The reads that only line up with the tiles of products in these ways.
  DenseMap<Read, Exchange> exchanges;
  DenseMap<Read, LocalMerge> merges;
  /// They share one loop over K.
  SmallVector<Read> products;
  /// They share a second one.
  SmallVector<Follower, 1> followers;
  /// The smallest tile inside which all merges and exchanges stay.
  Extents minTile = {1, 1};
  /// The reads from memory into registers, in the epilogue and inside loops.
  SmallVector<Read> loads, loopLoads;
  /// For the loads that only some columns need: the first of those.
  DenseMap<Read, int64_t> loadRanges;
  /// For each side of products that decode: the reads from memory that give its
  /// operands in registers, and those that give its factors. Their domain is
  /// the side's rows and K.
  std::array<SetVector<Read>, 2> operandLoads, factorLoads;
  bool hasSerialReduction = false;
  /// Whether merges also span whole rows, so that a cluster must hold all tiles
  /// of a row.
  bool holdsRows = false;
  /// Whether it takes or scatters.
  bool hasIndices = false;
  /// The numbers of the function's data offsets that it needs.
  SetVector<unsigned> dataOffsets;
  SetVector<Value> computed;
  SetVector<Value> inputs;
  /// Those that more than `loads` read.
  DenseSet<Value> sharedInputs;
};

/// All sources of `merge`, each read as `first` reads the first.
SmallVector<Read> readSources(Value merge, Read first);

/// Whether `op` rounds numbers to codes.
bool encodes(Operation *op);

/// Whether `fusion` reads `value` from memory.
bool isInputOf(FusionOp fusion, Value value);

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_LAUNCH_H
