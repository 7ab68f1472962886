// Internal: the registers of a tensor-core operand, and the PTX that NVVM lacks
// for operands.
#ifndef QGEMM_EMISSION_OPERANDS_H
#define QGEMM_EMISSION_OPERANDS_H

#include "mlir/IR/Builders.h"

namespace mlir::qgemm {

/// The 32-bit words of a vector of 8- or 16-bit elements. A word's elements are
/// `stride` apart, and `stride` words in a row take a range of the vector.
///
/// The ops that compute `fragment` are followed back to the words that were
/// loaded, and are repeated on whole words. Codes become floats by bit tricks
/// on the way.
SmallVector<Value> packOperand(ImplicitLocOpBuilder &b, Value fragment,
                               int64_t stride);

/// Whether `fragment` is cheaper to decode if a branch takes the rare cases.
bool gainsFromBranch(Value fragment, int64_t stride);

/// Then, the words with these `numbers`. All are live at the branch.
SmallVector<Value> packWithBranch(ImplicitLocOpBuilder &b, Value fragment,
                                  int64_t stride, ArrayRef<int64_t> numbers);

/// The stride at which the codes behind `fragment` are already as far apart as
/// in a word. A word's elements stay within `count` neighbours.
int64_t findCheapestStride(ImplicitLocOpBuilder &b, Value fragment,
                           int64_t count);

/// One `wgmma` on elements of `type`, whose first operand is four `words` and
/// whose second has the shared-memory `descriptor`. Returns the new sums.
SmallVector<Value> buildWgmmaFromRegisters(ImplicitLocOpBuilder &b, Type type,
                                           ArrayRef<Value> sums,
                                           ArrayRef<Value> words,
                                           Value descriptor, bool overwrite);

/// An i64 that LLVM cannot turn into a sum. Of a descriptor that is a 64-bit
/// sum, ptxas 13.0 may compute only the low word.
Value joinWords(ImplicitLocOpBuilder &b, Value low, Value high);

/// An empty instruction that LLVM must keep in its place among the MMAs. It
/// returns the registers, so nothing that reads them can move above it.
Value pinRegisters(ImplicitLocOpBuilder &b, Value vector);

/// A comment that lets the simulator read `bytes` of shared memory before they
/// are written, for operands whose products no result depends on.
void buildJunkMark(ImplicitLocOpBuilder &b, Value pointer, int64_t bytes);

} // namespace mlir::qgemm

#endif // QGEMM_EMISSION_OPERANDS_H
