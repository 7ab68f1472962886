// Fusions that only combine the rows of a grouped matmul, column by column.
//
// With few rows, such a fusion is a closing, and has no launch of its own. Some
// blocks compute all tiles of the same columns, and one of them then runs the
// fusion on those. With many rows, both launches may take turns at slabs of
// columns, so that what one leaves for the other stays in the L2 cache.
#ifndef QGEMM_ANALYSIS_CLOSING_H
#define QGEMM_ANALYSIS_CLOSING_H

#include "qgemm/Analysis/Launch.h"

namespace mlir::qgemm {

/// On a fusion: it runs at the end of the previous one's launch.
constexpr StringLiteral kClosingAttr = "qgemm.closing";
/// On a function: the most rows of a fusion that becomes a closing.
constexpr StringLiteral kClosingRowsAttr = "qgemm.closing_rows";
/// On a function: the most bytes that a slab's columns take; 0 for no slabs.
constexpr StringLiteral kSlabBytesAttr = "qgemm.slab_bytes";
/// On a fusion, and then on its launch: it takes turns with the next one. Each
/// entry has the columns of a slab, and then the `when` that they are for.
constexpr StringLiteral kSlabsAttr = "qgemm.slabs";
/// On both launches: the columns of a tile. Their two constant parameters are
/// the first column of the slab and its count of columns.
constexpr StringLiteral kSlabTileAttr = "qgemm.slab_tile";
/// On a fusion: its tiles discard what they have read of the previous one's
/// results, so that the L2 cache never writes those to memory. On a
/// `qgemm.store`: each element is the first of a line, which becomes undefined.
constexpr StringLiteral kDiscardsAttr = "qgemm.discards";
constexpr int64_t kCacheLineBytes = 128;

struct Closing {
  /// `fusion` as the closing of `host`, if it can be and is wanted there.
  static std::optional<Closing> find(FusionOp host, const Launch &launch,
                                     FusionOp fusion, Launch traced,
                                     const Shapes &shapes);

  /// That of the marked fusion after `host`, if there is one. Reports an error
  /// if it cannot be a closing.
  static FailureOr<std::optional<Closing>>
  trace(FusionOp host, const Launch &launch, const Shapes &shapes);

  /// Whether a cluster has a block for each of the host's rows. Those then go
  /// to its first block's shared memory. Others go through workspace, to the
  /// last block that ends.
  bool isInCluster() const;
  /// The shared memory that the host's results take, for tiles of `columns`.
  int64_t countBytes(int64_t columns) const;

  FusionOp host, fusion;
  Launch launch;
  /// The most rows in the function's range: its own, and the host's.
  int64_t rows, hostRows;
};

/// Whether the launches of `host` and of the next fusion can take turns.
bool suitsSlabs(FusionOp host, const Launch &launch, const Launch &next,
                const Shapes &shapes);

/// Whether they can, and only one row of `next` reads each row of those
/// results.
bool suitsDiscards(FusionOp host, const Launch &launch, const Launch &next,
                   const Shapes &shapes);

/// The row of a matrix with `columns` in which `offset` lies, if it lies in the
/// domain's own column. Null if not.
AffineExpr findRowOfColumn(AffineExpr offset, AffineExpr columns);

} // namespace mlir::qgemm

#endif // QGEMM_ANALYSIS_CLOSING_H
