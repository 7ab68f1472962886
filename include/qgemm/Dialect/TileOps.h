// Ops of one block's sequential program.
#ifndef QGEMM_DIALECT_TILEOPS_H
#define QGEMM_DIALECT_TILEOPS_H

#include "qgemm/Dialect/GraphAttrs.h"
#include "qgemm/Dialect/Interfaces.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#define GET_OP_CLASSES
#include "qgemm/Dialect/TileOps.h.inc"

namespace mlir::qgemm {

/// On a kernel: the warps that hold its tiles, and the teams that they form.
constexpr StringLiteral kWarpsAttr = "qgemm.warps", kTeamsAttr = "qgemm.teams";
/// On a K loop whose registers are short: its operands are read and decoded
/// where they are used.
constexpr StringLiteral kLateOperandsAttr = "qgemm.late_operands";
/// On a product, and then on its loop over K: it is short, and runs after the
/// loop of the launch's other products.
constexpr StringLiteral kFollowsAttr = "qgemm.follows";
/// The most slots that the ring of such a loop has.
constexpr int64_t kFollowerStages = 2;

/// A tile of a group also knows the group's first row, its count of rows and
/// its number. The tile's own row counts from that first row.
constexpr unsigned kGroupSymbols = 3;
/// The arguments with which a tile's body learns its share of the K loop.
constexpr unsigned kShareArguments = 4;
/// The shared memory that a kernel needs for each group.
constexpr int64_t kGroupTableBytes = 12;

/// Checks that `map` takes a point and `limits` gives two extents.
LogicalResult verifyWindow(Operation *op, ValueRange symbols, AffineMap map,
                           AffineMap limits);

/// Checks that a tensor map can have so many.
LogicalResult verifyCoordinates(Operation *op, ValueRange coordinates);

/// Checks that `atom` can multiply the two tiles into sums of `sum`.
LogicalResult verifyMmaOperands(Operation *op, MmaAtom atom, Type lhs, Type rhs,
                                int64_t from, TypeRange scales, Type sum);

/// The shape and the elements of a tile in shared memory or in registers.
RankedTensorType getAsTensor(Type tile);

/// Whether `expr` has no symbols, and only divides by positive constants.
bool canEvaluate(AffineExpr expr);

/// The value of such an expression where its dimensions are `dims`.
int64_t evaluateAt(AffineExpr expr, ArrayRef<int64_t> dims);

/// Whether `expr`, on values of its one dimension below the power of two
/// `count`, only permutes and drops bits, and stays below `limit`.
bool movesBits(AffineExpr expr, int64_t count, int64_t limit);
/// The same for two dimensions.
bool movesBits(AffineExpr expr, Extents counts, int64_t limit);

} // namespace mlir::qgemm

#endif // QGEMM_DIALECT_TILEOPS_H
