// What passes may ask of a multiply instruction and of a work distribution.
#ifndef QGEMM_DIALECT_INTERFACES_H
#define QGEMM_DIALECT_INTERFACES_H

#include "qgemm/Dialect/TileAttrs.h"

#include "mlir/IR/Builders.h"

namespace mlir::qgemm {

enum class Storage : uint8_t { Registers, Shared, Tensor };

/// How a block's warps share the MMAs of one part of a tile.
struct Arrangement {
  Extents shape;
  int64_t warps;
  /// Neighbouring columns of the result, and neighbouring elements along K of
  /// an operand in registers, that one thread holds.
  int64_t run, depthRun = 0;
  int64_t elementBytes = 0;
  /// Sets of the warps that each hold the whole result.
  int64_t teams = 1;
  /// Whether the operand's rows are neighbours in memory, rather than its K.
  bool isColumnMajor = false;
};

/// One thread's share of a `qgemm.mma`, as vectors.
struct MmaFragments {
  Operation *op;
  std::array<Value, 2> operands;
  std::array<LayoutAttr, 2> layouts;
  /// Null for zeros.
  Value sums;
  LayoutAttr sumLayout;
  VectorType type;
  ValueRange scales;
  const Chip &chip;
  /// Says that a new vector has the layout of the sums.
  function_ref<void(Value)> markAsSums;
};

/// The bytes of K for each scale where scales are E4M3, and not E8M0.
constexpr int64_t kE4M3ScaleBlock = 8;

/// Whether atoms that take scales have one for each `block` of such elements.
bool isScaleBlock(Type element, int64_t block);

/// What tensor cores sum products of `element` in: i32 or f32.
Type getAccumulatorType(Type element);

/// How tiles reach blocks, whatever rows they stand for.
struct Dealing {
  /// Blocks along the rows that run in step, and may share copies.
  int64_t multicast = 1;
  /// Rows of tiles that are visited together.
  int64_t band = 1;
  /// About how many blocks may share a tile's K loop, and where they meet.
  int64_t sharers = 1;
  std::optional<Scope> scope = std::nullopt;
  /// Whether there is at most one block for each SM, which takes tile after
  /// tile.
  bool isPersistent = false;

  int64_t getClusterSize() const {
    return multicast * (scope == Scope::Cluster ? sharers : 1);
  }
};

/// The steps from `begin` to `end` of one tile. The block has `place` in the
/// order in which the tile's `sharers` add their sums. Only `tile` is set where
/// tiles are never shared.
struct Share {
  Value tile, begin = {}, end = {}, place = {}, sharers = {};
};

} // namespace mlir::qgemm

#include "qgemm/Dialect/Interfaces.h.inc"

namespace mlir::qgemm {

/// An atom by its name, as in `wgmma`. Before an operand it may be left out.
ParseResult parseAtom(AsmParser &parser, MmaAtom &atom);
void printAtom(AsmPrinter &printer, Operation *, MmaAtom atom);

} // namespace mlir::qgemm

#endif // QGEMM_DIALECT_INTERFACES_H
