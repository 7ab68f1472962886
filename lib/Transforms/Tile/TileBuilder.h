// Builds the tiles that a launch's reads stand for.
#ifndef QGEMM_LIB_TRANSFORMS_TILE_TILEBUILDER_H
#define QGEMM_LIB_TRANSFORMS_TILE_TILEBUILDER_H

#include "qgemm/Analysis/Launch.h"
#include "qgemm/Dialect/TileOps.h"

namespace mlir::qgemm {

/// On the `arith.select` that zeroes what an operand's last step has past K.
constexpr StringLiteral kClearsTailAttr = "qgemm.clears_tail";

Value buildSplatTile(OpBuilder &builder, Location loc, TypedAttr value,
                     Extents shape);
/// Repeats each element of `tile` over its block of `shape`.
Value broadcastTile(OpBuilder &builder, Value tile, Extents shape);
/// Broadcasts the tiles to the finest shape among them.
SmallVector<Value> unifyTiles(OpBuilder &builder, ValueRange tiles);
/// Converts integer sums to `element`, if that is a float.
Value convertSum(OpBuilder &builder, Value sum, Type element);

/// What all tiles of a kernel share.
struct KernelContext {
  const Shapes &shapes;
  ReadRules rules;
  /// The extents of the points, which are one group's if there are groups.
  Shape domain;
  /// The kernel's parameter for each value in memory.
  DenseMap<Value, Value> buffers;
  /// The shape of one part of the tile.
  Extents shape;
  /// Where bad indices are reported; null if the launch has no indices.
  Value status;
  /// Set if the domain is not the launch's, but the rows of this side of its
  /// products, and K.
  std::optional<unsigned> side = std::nullopt;
  /// Set if the domain is this launch's.
  const Launch *launch = nullptr;
};

/// Builds tiles for one part of the tile, at the builder's insertion point. A
/// value that is constant over blocks of points gets one element per block.
class TileBuilder {
public:
  TileBuilder(OpBuilder &builder, const KernelContext &kernel, Value row,
              Value column, ValueRange symbols)
      : builder(builder), kernel(kernel), rules(kernel.rules),
        origin{row, column}, symbols(symbols) {}

  /// A builder for the body of loops with these counters.
  TileBuilder inLoops(ValueRange counters) const;

  /// A builder for an operand's tiles in the step that starts at `k`. They
  /// leave out the part's first `skipped` rows, which may be null.
  TileBuilder forOperand(const KernelContext &operand, Value k,
                         Value skipped = {}) const;

  /// Makes it one of `all`, which build the parts of a tile in one block.
  void join(MutableArrayRef<TileBuilder> all) { parts = all; }

  Value build(Read read);
  /// Provides a tile that was built elsewhere.
  void define(Read read, Value tile) { tiles[read] = tile; }
  /// Takes over what an earlier part has read from memory, where that is the
  /// same in all parts.
  void reuseLoads(const TileBuilder &earlier);

  /// Stages one side of a product, from column `k` on.
  Value stage(Read product, unsigned side, Value k, int64_t depth, int64_t run,
              bool multicast);
  /// Zeroes what the last step's tile of an operand has past K.
  Value clearPastK(Value tile);
  /// Also zeroes what lies before the next multiples of `padding` points.
  void store(const Output &output, Extents padding, Value buffer, Location loc);

  /// Whether the `span` that starts with this part has any of `columns`. It
  /// must divide their period.
  Value buildOverlap(Columns columns, int64_t span, Location loc);
  Value buildExtent(AffineExpr extent, Location loc);
  /// The symbol of a data offset. One out of range is reported, and counts as
  /// 0.
  Value buildDataOffset(const Shapes::DataOffset &offset);
  /// Broadcasts `tile` to one element per `step` points.
  Value refine(Value tile, Extents step = {1, 1});

private:
  Value buildSplat(Location loc, TypedAttr value, Extents shape) {
    return buildSplatTile(builder, loc, value, shape);
  }
  SmallVector<Value> unify(ValueRange operands) {
    return unifyTiles(builder, operands);
  }
  const Exchange *findExchange(Read read) const;
  std::optional<LocalMerge> getLocalMerge(Read read) const;
  SmallVector<Read> getDependencies(Read read) const;
  Value buildOne(Read read, ValueRange operands);
  Value buildSource(Read read);
  Value buildElementwise(Operation *op, unsigned result, ValueRange operands);
  Value buildLinalg(Read read, ValueRange operands);
  Value buildUnpack(Read read, Value words);
  Value buildMerge(Read read, const LocalMerge &merge, ValueRange sources);
  /// Reduces blocks of `step` points, or all of this part's columns.
  SmallVector<Value> reduceTiles(Operation *op, ValueRange sources,
                                 Extents sourceStep, Extents step);
  /// The parts that share a block of `columns` with this one.
  MutableArrayRef<TileBuilder> findSharers(int64_t columns);
  Value moveColumns(Read source, ArrayRef<int64_t> moved, Location loc);
  Value buildExchange(const Exchange &exchange, Location loc);
  /// Over other parts too, and perhaps over the cluster.
  Value buildWideReduction(Read read, const LocalMerge &merge);
  /// Gives the tile of `read`, and keeps those of its op's other results.
  Value defineResults(Read read, ValueRange results);
  Value buildSerialReduction(Read read);

  /// The buffer of a take's source.
  Value getTable(Value source);
  Value buildTake(Read read, Value indices);
  Value buildLookup(Read read, Value indices);
  void scatter(const Output &output, Value tile, Value buffer,
               const Shape &extents, Extents step);
  /// The offsets of the indices' slices. A bad index is reported, and gives -1.
  Value buildOffsets(const Indexing &indexing, Value indices, Location loc);

  /// Makes `offsets` keep a store from writing outside `columns`.
  Value guardColumns(Value offsets, Columns columns);

  /// Where `buffer` keeps the elements of `read`.
  AffineExpr getOffset(Read read, Value buffer) const;
  Value load(Read read, Value buffer);
  Value buildIndex(Location loc, AffineExpr expr);
  Value buildIsNegative(AffineExpr expr, Location loc);
  /// `fill` wherever `excess` is not negative.
  Value mask(Value tile, AffineExpr excess, TypedAttr fill);
  /// Fills the points outside the domain, along the dimensions in which the
  /// domain may end inside a block of `multiple` points.
  Value maskEdges(Value tile, Extents multiple, TypedAttr fill);
  Value castElements(Value tile, Type element);

  Extents getStep(AffineExpr expr) const;
  RankedTensorType getTileType(Extents step, Type element) const;
  AffineMap getMap(unsigned dims, ArrayRef<AffineExpr> results) const;

  OpBuilder &builder;
  const KernelContext &kernel;
  ReadRules rules;
  std::array<Value, 2> origin;
  SmallVector<Value> symbols;
  DenseMap<Read, Value> tiles;
  MutableArrayRef<TileBuilder> parts;
};

class Prologue;

/// Computes the steps of `prologue` into shared memory, where `host` then finds
/// their results. One block also writes those that have `copies`.
void buildPrologue(OpBuilder &builder, const Prologue &prologue,
                   KernelContext &host, const DenseMap<Value, Value> &copies,
                   ValueRange symbols, int64_t depthRun);

struct Closing;

/// The buffers in which `tiles` leaves its results for a cluster's `closing`.
SmallVector<Value> buildHandover(const Closing &closing, ForTilesOp tiles);

/// Computes `closing` after `tiles`, and stores its results in `outputs`.
/// Without a cluster, it needs one of `counters` for each column of tiles.
void buildClosing(const Closing &closing, ForTilesOp tiles,
                  const KernelContext &host, ValueRange handover,
                  ValueRange outputs, Value counters);

/// The points to a multiple of which an output's order pads it. Rows after a
/// group are left alone unless the next group cannot start among them.
Extents getPadding(const Launch &launch, const Output &output);

/// Computes the outputs of all parts, and stores them in `buffers`. A range of
/// columns has a branch, which only the parts with some of its columns take.
void buildEpilogue(OpBuilder &builder, const KernelContext &kernel,
                   MutableArrayRef<TileBuilder> parts, ValueRange buffers);

struct StepShape {
  /// The elements of K in a step.
  int64_t depth;
  /// How weights in shared memory are kept, and the side that a cluster shares.
  int64_t run;
  std::optional<unsigned> multicast;
  /// The neighbours along K that a thread holds of operands in registers.
  int64_t depthRun;
};

/// Builds the loop over K for all products of a launch, and defines their tiles
/// in each part's builder. A second loop does that for its followers.
void buildKLoops(OpBuilder &builder, const KernelContext &kernel,
                 MutableArrayRef<TileBuilder> parts, StepShape step);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_TRANSFORMS_TILE_TILEBUILDER_H
