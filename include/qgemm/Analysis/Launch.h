// Traces what one launch computes, backwards from the values that it stores.
#ifndef QGEMM_ANALYSIS_LAUNCH_H
#define QGEMM_ANALYSIS_LAUNCH_H

#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/Reads.h"

#include "llvm/ADT/SetVector.h"

#include <numeric>
#include <variant>

namespace mlir::qgemm {

/// The most elements that a merge may span without a product, and the rows and
/// columns that the tiles of any product can hold.
constexpr int64_t kMaxMergedElements = 16384;
constexpr int64_t kMaxMergedExtentAfterProduct = 128;

/// The columns that a tile keeps, if there are as many, so that loads coalesce.
constexpr int64_t kCoalescedColumns = 64;

/// Whether a tile of a matrix with `columns`, which may be dynamic, can hold
/// whole blocks.
bool canMergeInTile(Extents block, int64_t columns);

/// The accumulator columns that a thread's registers hold, over all products.
constexpr int64_t kMaxAccumulatorColumns = 256;

/// The columns from `low` to `high`, in each `period` unless that is 0.
struct Columns {
  int64_t low, high, period = 0;

  bool contains(int64_t column) const {
    column = period ? column % period : column;
    return low <= column && column <= high;
  }
  /// The widest aligned blocks that they consist of.
  int64_t getUnit() const { return std::gcd(std::gcd(low, high + 1), period); }
  bool operator==(const Columns &other) const {
    return low == other.low && high == other.high && period == other.period;
  }
};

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
  std::optional<Columns> columns = std::nullopt;
};

/// A read whose tile is that of `source` after a `qgemm.exchange`.
struct Exchange {
  Read source;
  /// For each column of an aligned block, the one of that block that it takes.
  SmallVector<int64_t, 1> columns;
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
  /// The columns that each part of a tile must have a multiple of. The widest
  /// blocks may span two parts.
  int64_t getPartUnit() const;
  /// The most neighbouring columns that a thread may hold, if four lanes share
  /// a row.
  int64_t getLongestRun() const;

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
