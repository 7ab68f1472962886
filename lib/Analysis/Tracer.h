// Follows stored values back to memory, to learn whether one launch can compute
// them and how.
#ifndef QGEMM_LIB_ANALYSIS_TRACER_H
#define QGEMM_LIB_ANALYSIS_TRACER_H

#include "qgemm/Analysis/Launch.h"
#include "qgemm/Dialect/Reshapes.h"

namespace mlir::qgemm {

class Tracer {
public:
  Tracer(const Shapes &shapes, Launch::IsMemory isMemory, Groups groups = {})
      : shapes(shapes), isMemory(isMemory) {
    launch.groups = groups;
  }

  std::variant<Launch, Conflict> trace(ArrayRef<Value> stored);

  /// Takes the domain from the products, and not from the stored values. Gives
  /// a conflict only if storing something that needs no product resolves it.
  /// Otherwise it may give `plain`, that of `trace`, a truer reason.
  std::optional<std::variant<Launch, Conflict>>
  traceAligned(ArrayRef<Value> stored, Conflict &plain);

private:
  /// Slices of slices can multiply the reads of a value; this stops that early.
  static constexpr size_t kMaxReads = 1 << 16;
  static constexpr StringLiteral kOddOrder =
      "its users combine or move elements that no tile of a matmul holds "
      "together; keep to a row, and to aligned blocks of up to 256 columns";

  ReadRules rules() const { return launch.getRules(shapes); }

  bool follows(Value value, Rule rule) const {
    return !isMemory(value) && ReadRules::classify(value, shapes) == rule;
  }

  static ScheduleAttr findGivenSchedule(Operation *product);
  static bool suitsGivenTile(const Launch &launch);

  // The walk.
  void visitAll();
  /// For outputs that have their places already.
  void visitOutputs();
  /// Whether an index follows from products or merges, and so may be anything
  /// in columns that store nothing.
  bool mayMisreport(const SetVector<Value> &dependents) const;
  std::variant<Launch, Conflict> finish();
  /// Makes tiles hold whole blocks of so many columns.
  void holdColumns(int64_t columns);
  void addDataOffsets();
  /// Adds an input that is not read like the elements of a result.
  void share(Value input);
  void cut(ArrayRef<Value> values, StringRef reason);
  void reject(Operation *op, StringRef reason);
  void enqueue(Read read);
  /// A loop's body is plain arithmetic on values from memory.
  void enqueueInLoop(Read read, StringRef reason);
  void visit(Read read);
  /// A launch with groups would never visit the rows that are to be filled.
  void visitFilled(ValueRange operands);
  void visitTaken(Value source);
  SmallVector<Value> findFullCounts(Value value) const;
  Groups findGroups(Value value) const;
  /// Whether the launch's tiles lie in the groups that `read` needs.
  bool joinGroups(Read read, Groups groups);
  /// Tiles skip the rows that are in no group, and must stay inside their own.
  void checkGroupedOutputs();
  /// Has the launch compute `value`, if any launch can do that in passing.
  bool admit(Value value);
  void checkBody(Operation *linalg);

  // Results, and the merges that decide their tiles.
  /// The operands that are read element for element, as matrices.
  SmallVector<Value> getAlignedOperands(Value value) const;
  /// The nearest merge whose elements line up with those of `value`.
  Operation *findMerge(Value value) const;
  /// The next output, without its place in the domain.
  Output peel(Value value);
  void addOutput(Value stored);
  /// The products, merges and takes that the launch would compute for `values`.
  SmallVector<Value> findAnchors(ValueRange values,
                                 bool passesMerges = true) const;
  /// A product has an element for each point, so it cannot be part of a value
  /// whose elements cover `step` points each.
  void checkCoarse(Value value, Extents step);
  /// Moves a cut above elementwise ops that only lead here, so that what is
  /// stored is the value that others need too.
  Value raiseCut(Value value) const;
  /// The same for an operand that follows from reductions alone. It is stored
  /// as small as it gets, and with no arithmetic left for the K loop.
  Value raiseOperandCut(Value value) const;
  /// Moves a cut down such ops instead, to the last of the narrowest values.
  Value lowerCut(Value value) const;
  /// The one of several values made from `merged`, such as a quantizer's scale,
  /// that an epilogue needs; or else `merged`. Each tile would compute it
  /// again.
  Value findFactor(Value merged) const;
  void visitMerge(Read read);
  /// Whether a cluster can hold the rows that some merges span.
  bool canHoldRows() const;
  /// Why the products have no tiles for blocks that are wider than 128 columns,
  /// or no power of two. Empty if they do.
  StringRef findOddBlockObstacle() const;
  void checkTileSize();

  // Products and their K loops.
  /// Whether the instruction and its weights allow tiles of any width.
  bool hasFreeWidth(Read product) const;
  bool canStage(Read product, unsigned side, AffineExpr rows) const;
  void visitStaged(Read product, unsigned side);
  /// Follows a value that is computed in registers, step by step along K.
  void visitDecoded(Read root, SetVector<Read> &loads);
  /// Records the product and the loads of its operands in `loop`.
  void visitProduct(Read read, Launch &loop);
  bool canFollow(Read read) const;
  /// If all that happens to the product is that it is added to what is known
  /// after the first loop, its sums can start from that.
  void findStart(Follower &follower) const;
  /// They are ordinary products if they have no loop to follow.
  void visitFollowers();
  void checkProducts();

  const Shapes &shapes;
  Launch::IsMemory isMemory;
  Launch launch;
  std::optional<Conflict> conflict;
  Groups metGroups;
  SmallVector<Read> worklist;
  DenseSet<Read> seen;
  SmallVector<Value> merges, wideMerges;
  /// The reductions with a loop of their own that are not stored.
  SmallVector<Value> innerLoops;
  /// The columns of the merges that span whole rows, which `minTile` lacks.
  int64_t rowColumns = 1;
  /// Those of a merge that are no power of two, or 0.
  int64_t oddColumns = 0;
  /// Set if only that keeps the launch from being one.
  StringRef oddBlockObstacle;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ANALYSIS_TRACER_H
