// Describes the copies into a ring by tensor maps.
#include "PlannedLaunch.h"

#include "qgemm/Analysis/Boxes.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Transforms/Signature.h"

using namespace mlir;
using namespace mlir::qgemm;

/// The kernel's parameter for `recipe`, which is new unless an equal one
/// exists.
static Value addTensorMap(PlannedLaunch &planned, PlanTensorMapOp recipe) {
  PlanLaunchOp launch = planned.launch;
  gpu::GPUFuncOp kernel = planned.kernel;
  for (auto [parameter, argument] :
       llvm::zip(launch.getParameters(), kernel.getArguments())) {
    auto other = parameter.getDefiningOp<PlanTensorMapOp>();
    if (other && other.getBuffer() == recipe.getBuffer() &&
        other.getProperties() == recipe.getProperties()) {
      recipe.erase();
      return argument;
    }
  }
  return addParameter(launch, kernel, recipe);
}

/// How many rows the tile at `row` lacks. A cluster's second tile may lie
/// wholly past the end, so `row` moves back to the last one.
static Value buildMissingRows(CopyOp op, int64_t height, bool isOneTile,
                              Value &row) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto build = [&](AffineExpr expr) {
    return buildAffineI32(b, b.getLoc(), expr, {}, op.getSymbols());
  };
  AffineExpr rows = op.getLimits().getResult(0);
  AffineExpr end = rows.ceilDiv(height) * height;
  Value last = build(end - height), missing = build(end - rows);
  row = arith::MinUIOp::create(b, row, last);
  if (isOneTile)
    return missing;
  Value isLast = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, row, last);
  return arith::SelectOp::create(b, isLast, missing,
                                 buildI32(b, b.getLoc(), 0));
}

namespace {

/// A window of a buffer, as one panel of a shared tile sees it.
struct Box {
  Value addMap(PlannedLaunch &planned, Location loc, bool trimmed) const {
    OpBuilder host(planned.launch);
    int64_t panelBytes = tile.getPanelBytes();
    SmallVector<int64_t> bytes = llvm::map_to_vector(strides, getCommonFactor);
    SmallVector<AffineExpr> factors;
    for (auto [stride, unit] : llvm::zip(strides, bytes))
      factors.push_back(divideExactly(stride, stride * 0 + unit));
    AffineMap sizes = planned.getPlanMap(factors);
    return addTensorMap(
        planned,
        PlanTensorMapOp::create(
            host, loc, TensorMapType::get(loc.getContext()), buffer,
            strided.offsetBytes, planned.getPlanMap(extents), bytes, box,
            panelBytes > kVectorBytes ? panelBytes : 0, trimmed,
            planned.fetchBytes,
            sizes.isConstant() ? AffineMapAttr() : AffineMapAttr::get(sizes),
            tile.getPackedBits()));
  }

  /// Lets dimension `dim` reach as far as the buffer does.
  void extendToBuffer(size_t dim) {
    auto whole = buffer.getDefiningOp<PlanBufferOp>();
    int64_t element = getStorageBytes(whole.getType().getElementType());
    AffineExpr room = rows * 0 + element, stride = strides[dim - 1];
    for (AffineExpr extent : whole.getShape().getResults())
      room = room * extent;
    AffineExpr row = extents.front() * element;
    if (int64_t bits = tile.getPackedBits())
      row = (row * bits).floorDiv(8);
    room = room - strided.offsetBytes - row;
    for (size_t other = 1; other < extents.size(); ++other)
      if (other != dim)
        room = room - (extents[other] - 1) * strides[other - 1];
    // A stride of 0 comes with an empty box, and divides as 1.
    AffineExpr divisor = stride + (stride * 0 + 1).floorDiv(stride + 1);
    extents[dim] = simplify((room + stride).floorDiv(divisor));
  }

  Value buffer;
  StridedRows strided;
  AffineExpr rows;
  SharedType tile;
  SmallVector<AffineExpr> extents = {}, strides = {};
  SmallVector<int64_t> box = {};
  /// Those of the first panel.
  SmallVector<Value> coordinates = {};
};

} // namespace

template <typename OpTy>
static std::optional<Box> describeBox(PlannedLaunch &planned, OpTy op,
                                      SharedType tile) {
  AffineExpr rows =
      planned.toPlan(op.getLimits().getResult(0), op.getSymbols());
  AffineExpr columns =
      planned.toPlan(op.getLimits().getResult(1), op.getSymbols());
  Value buffer = planned.getParameter(op.getBuffer());
  // A group's rows are not known here, and nothing depends on those past
  // them.
  bool isGrouped = !rows;
  if (isGrouped)
    rows = getAffineConstantExpr(1, op.getContext());
  std::optional<StridedRows> strided;
  if (columns && buffer &&
      op.getBuffer().getType().getAlignment() >= kVectorBytes)
    strided =
        describeRows(op.getMap().getResult(0), rows,
                     getStorageBytes(tile.getElementType()), tile.getRun(),
                     /*endsInZeros=*/tile.getTransposed());
  auto isPlanned = [&](const RowDigit &digit) {
    return bool(planned.toPlan(digit.strideBytes, op.getSymbols()));
  };
  if (!strided || !fillsBoxes(*strided, tile.getRows()) ||
      !llvm::all_of(strided->digits, isPlanned) ||
      (isGrouped && strided->shift == 0) ||
      ((strided->shift != 0 || strided->outer) &&
       !buffer.getDefiningOp<PlanBufferOp>())) {
    op.emitOpError("expected rows that a tensor map can describe");
    return std::nullopt;
  }

  OpBuilder builder(op);
  Box box = {buffer,
             *strided,
             rows,
             tile,
             {columns},
             {},
             {tile.getColumns() / tile.countPanels()},
             {op.getColumn()}};
  auto addDimension = [&](AffineExpr extent, AffineExpr stride, int64_t spanned,
                          AffineExpr start) {
    box.extents.push_back(extent);
    box.strides.push_back(planned.toPlan(stride, op.getSymbols()));
    box.box.push_back(spanned);
    box.coordinates.push_back(buildAffineI32(builder, op.getLoc(), start,
                                             op.getRow(), op.getSymbols()));
  };
  for (const RowDigit &digit : strided->digits) {
    int64_t spanned = std::max<int64_t>(tile.getRows() / digit.weight, 1);
    AffineExpr start = builder.getAffineDimExpr(0).floorDiv(digit.weight);
    if (!digit.isMostSignificant) {
      int64_t extent = cast<AffineConstantExpr>(digit.extent).getValue();
      start = spanned >= extent ? start * 0 : start % extent;
      spanned = std::min(spanned, extent);
    } else {
      start = start + strided->shift;
    }
    addDimension(digit.extent, digit.strideBytes, spanned, start);
  }
  if (strided->outer)
    addDimension(rows, rows * 0 + strided->outerBytes, 1, strided->outer);
  if (strided->shift != 0 || strided->outer)
    box.extendToBuffer(box.extents.size() - 1);
  if (!tile.isShort())
    return box;

  // Its panels are too small for a copy each, so they become a dimension.
  int64_t line = box.box.front();
  if (!areEqual(columns % line, columns * 0) || box.extents.size() > 4) {
    op.emitOpError() << "expected a multiple of " << line
                     << " columns, and a dimension to spare, for a short tile";
    return std::nullopt;
  }
  addDimension(columns.floorDiv(line), rows * 0 + tile.getPanelBytes(),
               tile.countPanels(), rows * 0);
  box.extents.front() = rows * 0 + line;
  std::swap(box.coordinates.front(), box.coordinates.back());
  box.coordinates.back() = buildAffineI32(
      builder, op.getLoc(), builder.getAffineDimExpr(0).floorDiv(line),
      op.getColumn(), {});
  return box;
}

LogicalResult qgemm::describeCopy(PlannedLaunch &planned, CopyOutOp op) {
  std::optional<Box> box = describeBox(planned, op, op.getTile().getType());
  if (!box)
    return failure();
  OpBuilder builder(op);
  CopyOutBoxOp::create(builder, op.getLoc(), op.getTile(),
                       box->addMap(planned, op.getLoc(), /*trimmed=*/false),
                       box->coordinates);
  op.erase();
  return success();
}

LogicalResult qgemm::describeCopy(PlannedLaunch &planned, CopyOp op) {
  SharedType tile = op.getRing().getType().getTiles()[op.getTile()];
  std::optional<Box> box = describeBox(planned, op, tile);
  if (!box)
    return failure();
  bool isWeights = copiesWeights(op);
  int64_t height = tile.getRows();
  // The engine takes several times as long to fill a row with zeros as to copy
  // one.
  bool isTrimmed = !isWeights && !tile.getTransposed() &&
                   box->strided.shift == 0 && box->extents.size() == 2 &&
                   !areEqual(box->rows % height, box->rows * 0);
  bool isOneTile = isTrimmed && isAtMost(planned.launch, box->rows, height);
  Value map = box->addMap(planned, op.getLoc(), isOneTile), edge, missing;
  SmallVector<Value> &coordinates = box->coordinates;
  if (isTrimmed) {
    missing = buildMissingRows(op, height, isOneTile, coordinates.back());
    edge = isOneTile ? Value()
                     : box->addMap(planned, op.getLoc(), /*trimmed=*/true);
  }
  OpBuilder builder(op);
  int64_t boxes = tile.isShort() ? 1 : tile.countPanels();
  for (int64_t panel = 0; panel < boxes; ++panel) {
    if (!tile.isShort())
      coordinates.front() =
          buildAffineI32(builder, op.getLoc(),
                         builder.getAffineDimExpr(0) + panel * box->box.front(),
                         op.getColumn(), {});
    auto copy = CopyBoxOp::create(builder, op.getLoc(), map, op.getRing(),
                                  coordinates, op.getTile(), op.getMulticast(),
                                  panel, missing, edge);
    if (isWeights)
      planned.weightCopies.push_back(copy);
  }
  op.erase();
  return success();
}

bool qgemm::copiesWeights(CopyOp op) {
  auto tiles = op->getParentOfType<ForTilesOp>();
  SharedType tile = op.getRing().getType().getTiles()[op.getTile()];
  return tiles && (tile.getTransposed() ? op.getColumn() : op.getRow()) !=
                      tiles.getBody()->getArgument(0);
}
