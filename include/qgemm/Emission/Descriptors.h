// How asynchronous MMAs are told where a tile is in shared memory.
#ifndef QGEMM_EMISSION_DESCRIPTORS_H
#define QGEMM_EMISSION_DESCRIPTORS_H

#include "qgemm/Dialect/Types.h"

#include "mlir/IR/Builders.h"

namespace mlir::qgemm {

/// Descriptors count bytes in these units.
constexpr int64_t kDescriptorUnit = 16;

/// The low word of the descriptor of the tile that starts at `pointer`.
Value buildStartField(ImplicitLocOpBuilder &b, Value pointer);

/// The same for a shared tile. For a ring's slot, it stands in until the ring
/// is lowered and `replaceStartFields` gives it a value in fewer steps.
Value castToStartField(ImplicitLocOpBuilder &b, Value tile);
void replaceStartFields(Value tile, function_ref<Value()> build);

/// Describes `tile` from `offset` bytes after `start` on, with further `flags`
/// in the high word.
Value buildDescriptor(ImplicitLocOpBuilder &b, SharedType tile, Value start,
                      int64_t offset, uint64_t flags = 0);

} // namespace mlir::qgemm

#endif // QGEMM_EMISSION_DESCRIPTORS_H
