// Brings one MMA's block scales from registers to tensor memory.
#ifndef QGEMM_LIB_ATOMS_SCALECOLUMNS_H
#define QGEMM_LIB_ATOMS_SCALECOLUMNS_H

#include "TensorMemory.h"

namespace mlir::qgemm {

/// Set in each descriptor of shared memory that `tcgen05` takes.
constexpr uint64_t kDescriptorVersion = uint64_t{1} << 46;

/// The last step's MMAs may still read their scales, so there are two sets.
class ScaleColumns {
public:
  /// Those of both sets, with `count` scales for each row of both sides.
  static int64_t count(Extents shape, int64_t count);

  /// Writes the scales of `op` to the next set of the columns from `first` on.
  /// A single warp reaches only a quarter of the rows, so it leaves them in
  /// shared memory.
  ScaleColumns(ImplicitLocOpBuilder &b, TensorMemory &memory, MmaStartOp op,
               Extents shape, int64_t first);
  /// Takes those on. The thread's next MMAs follow them without a wait.
  void copy(NVVM::CTAGroupKind kind);
  /// Where a side has a word of each row.
  Value locate(unsigned side, int64_t word) {
    return memory.locate(columns[side][word]);
  }

private:
  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }
  Value apply(AffineExpr expr, Value value) {
    return buildAffineI32(b, b.getLoc(), expr, value, {});
  }
  void writeMirror(Value mirror, Value column, SmallVector<Value> words);

  ImplicitLocOpBuilder &b;
  TensorMemory &memory;
  std::array<SmallVector<Value>, 2> columns;
  /// What waits in shared memory, and for which column.
  SmallVector<std::pair<Value, Value>> copies;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ATOMS_SCALECOLUMNS_H
