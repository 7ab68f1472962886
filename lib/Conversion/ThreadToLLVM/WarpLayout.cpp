#include "WarpLayout.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <map>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// A row and a column that depend on the lane.
using Corner = std::array<Value, 2>;

constexpr int64_t kLanesPerRow = 4;
/// The distance between the rows, and the columns, of neighbouring lanes.
constexpr Extents kLaneSteps = {1, 2};

Value buildIndex(ImplicitLocOpBuilder &b, int64_t value) {
  return arith::ConstantIndexOp::create(b, value);
}

Value buildEquals(ImplicitLocOpBuilder &b, Value index, int64_t value) {
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, index,
                               buildIndex(b, value));
}

/// The place of this thread's first element.
Corner buildCorner(ImplicitLocOpBuilder &b) {
  Value lane = gpu::LaneIdOp::create(b, b.getIndexAttr(kWarpSize));
  Value lanes = buildIndex(b, kLanesPerRow);
  Value row = arith::DivUIOp::create(b, lane, lanes);
  Value pair = arith::RemUIOp::create(b, lane, lanes);
  return {row, arith::MulIOp::create(b, pair, buildIndex(b, kLaneSteps[1]))};
}

/// The places of a thread's elements, relative to its first.
SmallVector<Extents> getOffsets(Extents shape) {
  SmallVector<Extents> offsets;
  for (int64_t row = 0; row < shape[0]; row += kSquare)
    for (int64_t column = 0; column < shape[1]; column += kSquare)
      offsets.append({{row, column}, {row, column + 1}});
  return offsets;
}

/// Calls `build` once for all the elements that are the same along `axes`.
Value buildShare(ImplicitLocOpBuilder &b, Extents shape, const Axes &axes,
                 function_ref<Value(Extents)> build) {
  std::map<Extents, Value> built;
  SmallVector<Value> elements;
  for (Extents offset : getOffsets(shape)) {
    for (unsigned axis : {0, 1})
      if (!llvm::is_contained(axes, axis))
        offset[axis] = 0;
    Value &element = built[offset];
    if (!element)
      element = build(offset);
    elements.push_back(element);
  }
  return vector::FromElementsOp::create(
      b, getShareType(shape, elements.front().getType()), elements);
}

struct Access {
  SmallVector<Value> indices;
  /// Null if the transfer promises that it is in bounds.
  Value isInside;
};

Access locate(ImplicitLocOpBuilder &b, VectorTransferOpInterface op,
              const Axes &axes, Corner corner, Extents offset) {
  Access access = {op.getIndices(), Value()};
  for (auto [dim, axis] : llvm::enumerate(axes)) {
    auto along = dyn_cast<AffineDimExpr>(op.getPermutationMap().getResult(dim));
    if (!along)
      continue;
    Value &index = access.indices[along.getPosition()];
    if (axis) {
      index = b.createOrFold<arith::AddIOp>(index, corner[*axis]);
      index =
          b.createOrFold<arith::AddIOp>(index, buildIndex(b, offset[*axis]));
    }
    if (op.isDimInBounds(dim))
      continue;
    Value extent = b.createOrFold<memref::DimOp>(
        op.getBase(), buildIndex(b, along.getPosition()));
    Value isInside =
        arith::CmpIOp::create(b, arith::CmpIPredicate::ult, index, extent);
    access.isInside = access.isInside
                          ? arith::AndIOp::create(b, access.isInside, isInside)
                          : isInside;
  }
  return access;
}

/// Selects, along the axes from `position.size()` on, what the lane holds.
Value pickElement(ImplicitLocOpBuilder &b, Value whole, const Axes &axes,
                  Corner corner, Extents offset,
                  SmallVector<int64_t> position) {
  if (position.size() == axes.size())
    return vector::ExtractOp::create(b, whole, position);
  std::optional<unsigned> axis = axes[position.size()];
  position.push_back(axis ? offset[*axis] : 0);
  Value picked = pickElement(b, whole, axes, corner, offset, position);
  if (!axis)
    return picked;
  for (int64_t step = kLaneSteps[*axis], at = step; at < kSquare; at += step) {
    position.back() += step;
    Value other = pickElement(b, whole, axes, corner, offset, position);
    picked = arith::SelectOp::create(b, buildEquals(b, corner[*axis], at),
                                     other, picked);
  }
  return picked;
}

/// The `element` that `lane` has.
Value buildShuffle(ImplicitLocOpBuilder &b, Value element, Value lane) {
  Type type = element.getType(), word = b.getI32Type();
  Type code = b.getIntegerType(type.getIntOrFloatBitWidth());
  Value bits = arith::BitcastOp::create(b, code, element);
  if (code != word)
    bits = arith::ExtUIOp::create(b, word, bits);
  Value width = arith::ConstantIntOp::create(b, word, kWarpSize);
  bits = gpu::ShuffleOp::create(b, bits, lane, width, gpu::ShuffleMode::IDX)
             .getShuffleResult();
  if (code != word)
    bits = arith::TruncIOp::create(b, code, bits);
  return arith::BitcastOp::create(b, type, bits);
}

} // namespace

VectorType qgemm::getShareType(Extents shape, Type element) {
  return VectorType::get(shape[0] * shape[1] / kWarpSize, element);
}

void qgemm::buildWarpBarrier(ImplicitLocOpBuilder &b) {
  Value everyLane = arith::ConstantIntOp::create(b, b.getI32Type(), -1);
  NVVM::SyncWarpOp::create(b, everyLane);
}

Value qgemm::readShare(ImplicitLocOpBuilder &b, vector::TransferReadOp op,
                       const Axes &axes, Extents shape) {
  Axes moving = axes;
  for (auto [dim, axis] : llvm::enumerate(moving))
    if (!isa<AffineDimExpr>(op.getPermutationMap().getResult(dim)))
      axis.reset();
  Corner corner = buildCorner(b);
  return buildShare(b, shape, moving, [&](Extents offset) -> Value {
    Access access = locate(b, op, moving, corner, offset);
    if (!access.isInside)
      return memref::LoadOp::create(b, op.getBase(), access.indices);
    auto load = [&](OpBuilder &inside, Location loc) {
      Value element =
          memref::LoadOp::create(inside, loc, op.getBase(), access.indices);
      scf::YieldOp::create(inside, loc, element);
    };
    auto pad = [&](OpBuilder &outside, Location loc) {
      scf::YieldOp::create(outside, loc, op.getPadding());
    };
    return scf::IfOp::create(b, access.isInside, load, pad).getResult(0);
  });
}

Value qgemm::pickShare(ImplicitLocOpBuilder &b, Value whole, const Axes &axes,
                       Extents shape) {
  Corner corner = buildCorner(b);
  return buildShare(b, shape, axes, [&](Extents offset) {
    return pickElement(b, whole, axes, corner, offset, {});
  });
}

void qgemm::writeShare(ImplicitLocOpBuilder &b, vector::TransferWriteOp op,
                       Value share, Extents shape) {
  Corner corner = buildCorner(b);
  ValueRange elements = vector::ToElementsOp::create(b, share).getResults();
  // The warp's other transfers may give these places to other threads.
  buildWarpBarrier(b);
  for (auto [offset, element] : llvm::zip(getOffsets(shape), elements)) {
    Access access = locate(b, op, {0, 1}, corner, offset);
    OpBuilder::InsertionGuard guard(b);
    if (access.isInside)
      b.setInsertionPointToStart(
          scf::IfOp::create(b, access.isInside, /*withElseRegion=*/false)
              .thenBlock());
    memref::StoreOp::create(b, element, op.getBase(), access.indices);
  }
  buildWarpBarrier(b);
}

Value qgemm::transposeShare(ImplicitLocOpBuilder &b, Value share,
                            Extents shape) {
  auto [row, column] = buildCorner(b);
  Value two = buildIndex(b, 2);
  Value isEven = buildEquals(b, arith::RemUIOp::create(b, row, two), 0);
  Value pair = arith::DivUIOp::create(b, row, two);
  // The lanes that hold the mirror images of this thread's pair.
  SmallVector<Value, 2> owners;
  for (int64_t side : {0, 1}) {
    Value mirrored = arith::AddIOp::create(b, column, buildIndex(b, side));
    Value first =
        arith::MulIOp::create(b, mirrored, buildIndex(b, kLanesPerRow));
    owners.push_back(arith::IndexCastOp::create(
        b, b.getI32Type(), arith::AddIOp::create(b, first, pair)));
  }
  ValueRange elements = vector::ToElementsOp::create(b, share).getResults();
  return buildShare(b, {shape[1], shape[0]}, {0, 1}, [&](Extents offset) {
    int64_t square =
        offset[1] / kSquare * (shape[1] / kSquare) + offset[0] / kSquare;
    Value owner = owners[offset[1] % 2];
    Value even = buildShuffle(b, elements[2 * square], owner);
    Value odd = buildShuffle(b, elements[2 * square + 1], owner);
    return arith::SelectOp::create(b, isEven, even, odd);
  });
}
