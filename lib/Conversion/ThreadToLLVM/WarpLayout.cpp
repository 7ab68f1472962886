#include "WarpLayout.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// A row and a column that depend on the lane.
using Corner = std::array<Value, 2>;

constexpr int64_t kLanesPerRow = kLaneStrides[0];

Value buildIndex(ImplicitLocOpBuilder &b, int64_t value) {
  return arith::ConstantIndexOp::create(b, value);
}

Value buildEquals(ImplicitLocOpBuilder &b, Value index, int64_t value) {
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, index,
                               buildIndex(b, value));
}

/// Null stands for true.
Value buildBoth(ImplicitLocOpBuilder &b, Value known, Value condition) {
  return known ? arith::AndIOp::create(b, known, condition) : condition;
}

/// Calls `build` once for all the elements that are the same along `axes`.
Value buildShare(ImplicitLocOpBuilder &b, const WarpLayout &layout,
                 const Axes &axes, function_ref<Value(Extents)> build) {
  WarpElements built, elements;
  for (Extents place : layout.getOffsets()) {
    Extents offset = place;
    for (unsigned axis : {0, 1})
      if (!llvm::is_contained(axes, axis))
        offset[axis] = 0;
    Value &element = built[offset];
    if (!element)
      element = build(offset);
    elements[place] = element;
  }
  return join(b, elements, layout).vector;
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
    access.isInside = buildBoth(b, access.isInside, isInside);
  }
  return access;
}

/// Builds a share from elements that the thread has, selecting by its lane.
class Picker {
public:
  using Getter = function_ref<Value(ArrayRef<int64_t>)>;

  /// `get` takes an index of the source, or an offset in the dimensions that
  /// are `shared` as in `layout`.
  Picker(ImplicitLocOpBuilder &b, const WarpLayout &layout, const Axes &axes,
         ArrayRef<unsigned> shared, Getter get)
      : b(b), layout(layout), axes(axes), shared(shared), get(get),
        corner(buildCorner(b, layout.grain)) {}

  Value build() {
    return buildShare(b, layout, axes,
                      [&](Extents offset) { return pick(offset, {}); });
  }

private:
  /// Selects along the dimensions from `position.size()` on.
  Value pick(Extents offset, SmallVector<int64_t> position) {
    size_t dim = position.size();
    if (dim == axes.size())
      return get(position);
    std::optional<unsigned> axis = axes[dim];
    position.push_back(axis ? offset[*axis] : 0);
    Value picked = pick(offset, position);
    if (!axis || llvm::is_contained(shared, dim))
      return picked;
    int64_t grain = layout.grain[*axis];
    int64_t step = llvm::divideCeilSigned(kLaneSteps[*axis], grain);
    for (int64_t at = step; at < kSquare / grain; at += step) {
      position.back() += step;
      Value other = pick(offset, position);
      picked = arith::SelectOp::create(b, buildEquals(b, corner[*axis], at),
                                       other, picked);
    }
    return picked;
  }

  ImplicitLocOpBuilder &b;
  const WarpLayout &layout;
  const Axes &axes;
  ArrayRef<unsigned> shared;
  Getter get;
  Corner corner;
};

/// Gives each thread every index along `axis`.
void gatherAxis(ImplicitLocOpBuilder &b, WarpElements &elements,
                WarpLayout &layout, unsigned axis) {
  int64_t grain = std::exchange(layout.grain[axis], kSquare);
  if (grain == kSquare)
    return;
  int64_t stride = kLaneStrides[axis], step = kLaneSteps[axis];
  Value first = arith::AndIOp::create(
      b, buildLane(b), buildIndex(b, ~((kSquare / step - 1) * stride)));
  WarpElements gathered;
  for (Extents place : layout.getOffsets()) {
    int64_t owner = place[axis] * grain % kSquare / step;
    Extents offset = place;
    offset[axis] -= owner * step / grain;
    Value lane = arith::AddIOp::create(b, first, buildIndex(b, owner * stride));
    gathered[place] = buildShuffle(b, elements.at(offset), lane);
  }
  elements = std::move(gathered);
}

} // namespace

SmallVector<Extents> WarpLayout::getOffsets() const {
  auto along = [&](unsigned axis) {
    return llvm::filter_to_vector(llvm::seq(shape[axis]), [&](int64_t index) {
      return index * grain[axis] % kSquare < kLaneSteps[axis];
    });
  };
  SmallVector<int64_t> columns = along(1);
  SmallVector<Extents> offsets;
  for (int64_t row : along(0))
    for (int64_t column : columns)
      offsets.push_back({row, column});
  return offsets;
}

VectorType WarpLayout::getShareType(Type element) const {
  return VectorType::get(static_cast<int64_t>(getOffsets().size()), element);
}

Axes WarpLayout::getAxes() const {
  Axes axes(shape.size());
  for (unsigned axis : {0, 1})
    if (shape[axis] > 1)
      axes[axis] = axis;
  return axes;
}

WarpElements qgemm::split(ImplicitLocOpBuilder &b, const WarpShare &share) {
  ValueRange values =
      vector::ToElementsOp::create(b, share.vector).getResults();
  WarpElements elements;
  for (auto [offset, value] :
       llvm::zip_equal(share.layout.getOffsets(), values))
    elements[offset] = value;
  return elements;
}

WarpShare qgemm::join(ImplicitLocOpBuilder &b, const WarpElements &elements,
                      const WarpLayout &layout) {
  SmallVector<Value> values(llvm::make_second_range(elements));
  return {vector::FromElementsOp::create(
              b, layout.getShareType(values.front().getType()), values),
          layout};
}

Value qgemm::buildLane(ImplicitLocOpBuilder &b) {
  return gpu::LaneIdOp::create(b, b.getIndexAttr(kWarpSize));
}

Corner qgemm::buildCorner(ImplicitLocOpBuilder &b, Extents grain) {
  Value lane = buildLane(b), lanes = buildIndex(b, kLanesPerRow);
  Value row = arith::DivUIOp::create(b, lane, lanes);
  Value pair = arith::RemUIOp::create(b, lane, lanes);
  Corner corner = {
      row, arith::MulIOp::create(b, pair, buildIndex(b, kLaneSteps[1]))};
  for (unsigned axis : {0, 1})
    if (grain[axis] > 1)
      corner[axis] =
          arith::DivUIOp::create(b, corner[axis], buildIndex(b, grain[axis]));
  return corner;
}

bool qgemm::canShuffle(Type type) {
  return type.isSignlessIntOrFloat() && type.getIntOrFloatBitWidth() <= 32;
}

Value qgemm::buildShuffle(ImplicitLocOpBuilder &b, Value element, Value lane) {
  Type type = element.getType(), word = b.getI32Type();
  Type code = b.getIntegerType(type.getIntOrFloatBitWidth());
  Value bits = arith::BitcastOp::create(b, code, element);
  if (code != word)
    bits = arith::ExtUIOp::create(b, word, bits);
  lane = arith::IndexCastOp::create(b, word, lane);
  Value width = arith::ConstantIntOp::create(b, word, kWarpSize);
  bits = gpu::ShuffleOp::create(b, bits, lane, width, gpu::ShuffleMode::IDX)
             .getShuffleResult();
  if (code != word)
    bits = arith::TruncIOp::create(b, code, bits);
  return arith::BitcastOp::create(b, type, bits);
}

void qgemm::buildWarpBarrier(ImplicitLocOpBuilder &b) {
  Value everyLane = arith::ConstantIntOp::create(b, b.getI32Type(), -1);
  NVVM::SyncWarpOp::create(b, everyLane);
}

Value qgemm::readShare(ImplicitLocOpBuilder &b, vector::TransferReadOp op,
                       const Axes &axes, const WarpLayout &layout) {
  Axes moving = axes;
  for (auto [dim, axis] : llvm::enumerate(moving))
    if (!isa<AffineDimExpr>(op.getPermutationMap().getResult(dim)))
      axis.reset();
  Corner corner = buildCorner(b, layout.grain);
  return buildShare(b, layout, moving, [&](Extents offset) -> Value {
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
                       const WarpLayout &layout) {
  auto get = [&](ArrayRef<int64_t> index) -> Value {
    return vector::ExtractOp::create(b, whole, index);
  };
  return Picker(b, layout, axes, {}, get).build();
}

Value qgemm::moveShare(ImplicitLocOpBuilder &b, const WarpShare &source,
                       const Axes &axes, const WarpLayout &layout) {
  WarpLayout held = source.layout;
  if (held.shape == layout.shape && held.grain == layout.grain &&
      axes == layout.getAxes())
    return source.vector;
  WarpElements elements = split(b, source);
  SmallVector<unsigned> shared;
  for (unsigned dim : {0, 1}) {
    if (axes[dim] == dim && held.grain[dim] == layout.grain[dim])
      shared.push_back(dim);
    else
      gatherAxis(b, elements, held, dim);
  }
  auto get = [&](ArrayRef<int64_t> at) { return elements.at({at[0], at[1]}); };
  return Picker(b, layout, axes, shared, get).build();
}

Value qgemm::gatherMatrix(ImplicitLocOpBuilder &b, const WarpShare &share) {
  WarpLayout whole = {share.layout.shape, {kSquare, kSquare}};
  Value flat = moveShare(b, share, whole.getAxes(), whole);
  return vector::ShapeCastOp::create(
      b, VectorType::get(whole.shape, getElementTypeOrSelf(flat)), flat);
}

void qgemm::writeShare(ImplicitLocOpBuilder &b, vector::TransferWriteOp op,
                       const WarpShare &share) {
  Extents grain = share.layout.grain;
  Corner corner = buildCorner(b, grain);
  // Of the threads that hold an element, the first writes it.
  Value isFirst;
  for (unsigned axis : {0, 1}) {
    if (grain[axis] <= kLaneSteps[axis])
      continue;
    Value within = arith::RemUIOp::create(b, buildCorner(b, {1, 1})[axis],
                                          buildIndex(b, grain[axis]));
    isFirst = buildBoth(b, isFirst, buildEquals(b, within, 0));
  }
  WarpElements elements = split(b, share);
  // The warp's other transfers may give these places to other threads.
  buildWarpBarrier(b);
  for (auto [offset, element] : elements) {
    Access access = locate(b, op, {0, 1}, corner, offset);
    if (isFirst)
      access.isInside = buildBoth(b, access.isInside, isFirst);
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
  auto [row, column] = buildCorner(b, {1, 1});
  Value two = buildIndex(b, 2);
  Value isEven = buildEquals(b, arith::RemUIOp::create(b, row, two), 0);
  Value pair = arith::DivUIOp::create(b, row, two);
  // The lanes that hold the mirror images of this thread's pair.
  SmallVector<Value, 2> owners;
  for (int64_t side : {0, 1}) {
    Value mirrored = arith::AddIOp::create(b, column, buildIndex(b, side));
    Value first =
        arith::MulIOp::create(b, mirrored, buildIndex(b, kLanesPerRow));
    owners.push_back(arith::AddIOp::create(b, first, pair));
  }
  ValueRange elements = vector::ToElementsOp::create(b, share).getResults();
  return buildShare(
      b, WarpLayout{{shape[1], shape[0]}}, {0, 1}, [&](Extents offset) {
        int64_t square =
            offset[1] / kSquare * (shape[1] / kSquare) + offset[0] / kSquare;
        Value owner = owners[offset[1] % 2];
        Value even = buildShuffle(b, elements[2 * square], owner);
        Value odd = buildShuffle(b, elements[2 * square + 1], owner);
        return arith::SelectOp::create(b, isEven, even, odd);
      });
}
