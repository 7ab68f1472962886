// Describes the copies into a ring by tensor maps.
#include "PlannedLaunch.h"

#include "qgemm/Analysis/Boxes.h"
#include "qgemm/Analysis/IndexMath.h"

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

/// Lets the most significant digit reach every group's rows.
static void extendToBuffer(StridedRows &rows, PlanBufferOp buffer,
                           int64_t columns) {
  int64_t element = getStorageBytes(buffer.getType().getElementType());
  AffineExpr room = rows.shift * 0 + element;
  for (AffineExpr extent : buffer.getShape().getResults())
    room = room * extent;
  room = room - rows.offsetBytes - columns * element;
  for (const RowDigit &digit : rows.digits)
    if (!digit.isMostSignificant)
      room = room - (digit.extent - 1) * digit.strideBytes;
  RowDigit &top = rows.digits.back();
  top.extent = simplify((room + top.strideBytes).floorDiv(top.strideBytes));
}

/// Whether an extent in the plan's sizes stays within `bound` in this launch.
static bool isAtMost(PlanLaunchOp launch, AffineExpr extent, int64_t bound) {
  ArrayRef<int64_t> when = launch.getWhen().value_or(ArrayRef<int64_t>());
  if (when.size() == 3)
    extent = extent.replace(getAffineSymbolExpr(when[0], extent.getContext()),
                            extent * 0 + when[2]);
  return getConstant(extent).value_or(INT64_MAX) <= bound;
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
    return addTensorMap(
        planned, PlanTensorMapOp::create(
                     host, loc, TensorMapType::get(loc.getContext()), buffer,
                     strided.offsetBytes, planned.getPlanMap(extents), strides,
                     box, panelBytes > kVectorBytes ? panelBytes : 0, trimmed,
                     planned.fetchBytes));
  }

  Value buffer;
  StridedRows strided;
  AffineExpr rows;
  int64_t panelBytes;
  SmallVector<AffineExpr> extents;
  SmallVector<int64_t> strides, box;
  /// Those of the first panel.
  SmallVector<Value> coordinates;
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
                     getStorageBytes(tile.getElementType()), tile.getRun());
  if (!strided || !fillsBoxes(*strided, tile.getRows()) ||
      (isGrouped && strided->shift == 0) ||
      (strided->shift != 0 &&
       !(getConstant(columns) && buffer.getDefiningOp<PlanBufferOp>()))) {
    op.emitOpError("expected rows that a tensor map can describe");
    return std::nullopt;
  }
  if (strided->shift != 0)
    extendToBuffer(*strided, buffer.getDefiningOp<PlanBufferOp>(),
                   getConstant(columns).value_or(1));

  OpBuilder builder(op);
  SmallVector<AffineExpr> extents = {columns};
  SmallVector<int64_t> strides, box = {tile.getColumns() / tile.countPanels()};
  SmallVector<Value> coordinates = {op.getColumn()};
  for (const RowDigit &digit : strided->digits) {
    extents.push_back(digit.extent);
    strides.push_back(digit.strideBytes);
    int64_t spanned = std::max<int64_t>(tile.getRows() / digit.weight, 1);
    AffineExpr start = builder.getAffineDimExpr(0).floorDiv(digit.weight);
    if (!digit.isMostSignificant) {
      int64_t extent = cast<AffineConstantExpr>(digit.extent).getValue();
      start = spanned >= extent ? start * 0 : start % extent;
      spanned = std::min(spanned, extent);
    } else {
      start = start + strided->shift;
    }
    box.push_back(spanned);
    coordinates.push_back(buildAffineI32(builder, op.getLoc(), start,
                                         op.getRow(), op.getSymbols()));
  }

  return Box{buffer,  *strided, rows, tile.getPanelBytes(),
             extents, strides,  box,  coordinates};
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
  auto tiles = op->getParentOfType<ForTilesOp>();
  bool isWeights = tiles && op.getRow() != tiles.getBody()->getArgument(0);
  int64_t height = tile.getRows();
  // The engine takes several times as long to fill a row with zeros as to copy
  // one.
  bool isTrimmed = !isWeights && box->strided.shift == 0 &&
                   box->strided.digits.size() == 1 &&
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
  for (int64_t panel = 0; panel < tile.countPanels(); ++panel) {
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
