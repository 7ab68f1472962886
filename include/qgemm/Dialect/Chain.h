// What a kernel may read before the one before it has ended.
#ifndef QGEMM_DIALECT_CHAIN_H
#define QGEMM_DIALECT_CHAIN_H

#include "llvm/ADT/StringRef.h"

namespace mlir::qgemm {

/// On an argument, and then on its buffer in the plan: no kernel that still
/// runs when a call starts writes it.
constexpr llvm::StringLiteral kSettledAttrName = "qgemm.settled";

/// On a function: its kernels fill their whole ring before they wait, and leave
/// half of each SM for their successor to do the same.
constexpr llvm::StringLiteral kLeaveRoomAttrName = "qgemm.leave_room";

/// On a `copy_box` before its ring's first acquire: its `n`th run fills its
/// panel of slot `n`, whose first use then has no such copy.
constexpr llvm::StringLiteral kAheadAttrName = "qgemm.ahead";

} // namespace mlir::qgemm

#endif // QGEMM_DIALECT_CHAIN_H
