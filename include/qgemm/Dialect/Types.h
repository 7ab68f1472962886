// Types of the levels below the graph.
#ifndef QGEMM_DIALECT_TYPES_H
#define QGEMM_DIALECT_TYPES_H

#include "qgemm/Dialect/Dialect.h"

#define GET_TYPEDEF_CLASSES
#include "qgemm/Dialect/Types.h.inc"

namespace mlir::qgemm {

/// The widest access to global memory, and the alignment of the copy engine.
constexpr int64_t kVectorBytes = 16;

/// The copy engine pads narrow codes in runs of this many, from rows that are
/// aligned to this many bytes.
constexpr int64_t kPaddedCodes = 128, kPaddedAlignment = 32;

/// Whether it is a float of 4 or 6 bits.
bool isNarrowFloat(Type element);

/// Swizzled tiles start at a multiple of their pattern's length.
constexpr int64_t kSwizzleAlignment = 1024;

/// The type that holds `element` in a buffer: itself if it fills 1, 2, 4 or 8
/// bytes, else the next such integer.
Type getStorageType(Type element);

/// Bytes of one stored `element`.
int64_t getStorageBytes(Type element);

} // namespace mlir::qgemm

#endif // QGEMM_DIALECT_TYPES_H
