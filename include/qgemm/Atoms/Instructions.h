// The one emitter of each warp-wide multiply instruction, for the atoms and for
// hand-written kernels.
#ifndef QGEMM_ATOMS_INSTRUCTIONS_H
#define QGEMM_ATOMS_INSTRUCTIONS_H

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Builders.h"

namespace mlir::qgemm {

/// One `mma.sync` of `shape` on elements of `type`, which updates `sums`. Words
/// of f16 are vectors of two.
void buildMmaSync(ImplicitLocOpBuilder &b, Type type, ArrayRef<int64_t> shape,
                  ArrayRef<Value> first, ArrayRef<Value> second,
                  ArrayRef<Value *> sums);

/// The extent of a `wmma` fragment in each dimension, and its registers.
constexpr int64_t kWmmaExtent = 16, kWmmaRegisters = 8;

/// Operands are of f16, and sums of f32 in rows. `stride` counts elements.
SmallVector<Value> buildWmmaLoad(ImplicitLocOpBuilder &b, Value address,
                                 Value stride, NVVM::MMALayout order,
                                 NVVM::MMAFrag role);
SmallVector<Value> buildWmma(ImplicitLocOpBuilder &b, ValueRange lhs,
                             ValueRange rhs, ValueRange sums,
                             std::array<NVVM::MMALayout, 2> orders);
void buildWmmaStore(ImplicitLocOpBuilder &b, Value address, Value stride,
                    ValueRange sums);

/// The words of an MMA's scales, of which a row has one for each `block`.
SmallVector<Value> packScales(ImplicitLocOpBuilder &b, Value fragment,
                              int64_t block);

} // namespace mlir::qgemm

#endif // QGEMM_ATOMS_INSTRUCTIONS_H
