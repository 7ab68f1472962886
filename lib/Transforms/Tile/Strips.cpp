#include "Strips.h"

#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Dialect/FoldOps.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;

static bool isTile(Value value) {
  return isa<RankedTensorType>(value.getType());
}

static int64_t getExtent(Value tile, unsigned dim) {
  return cast<ShapedType>(tile.getType()).getDimSize(dim);
}

Strips::Strips(ArrayRef<Operation *> ops, unsigned dim, int64_t extent,
               int64_t count)
    : ops(ops), builder(ops.front()), dim(dim), count(count),
      width(extent / count) {
  for (Operation *op : llvm::reverse(ops))
    if (count > 1 && canCut(op) &&
        llvm::all_of(op->getUsers(),
                     [&](Operation *user) { return cuts(user); }))
      cut.insert(op);
}

RankedTensorType Strips::getStripType(Value tile) const {
  auto type = cast<RankedTensorType>(tile.getType());
  auto layout = dyn_cast_if_present<LayoutAttr>(type.getEncoding());
  if (!layout)
    return {};
  std::array digits = {llvm::to_vector(layout.getRows()),
                       llvm::to_vector(layout.getColumns())};
  if (digits[dim].empty())
    return type;
  LayoutDigit &top = digits[dim].front();
  if (top.owner != Owner::Reg ||
      (top.extent % count != 0 &&
       (digits[dim].size() > 1 || count % top.extent != 0)))
    return {};
  top.extent = std::max<int64_t>(top.extent / count, 1);
  layout = LayoutAttr::getSimplified(type.getContext(), digits[0], digits[1]);
  return RankedTensorType::get(layout.getShape(), type.getElementType(),
                               layout);
}

bool Strips::canCut(Operation *op) const {
  if (!op->hasTrait<OpTrait::Elementwise>() && !Reduction(op) &&
      !isa<LoadOp, StoreOp, qgemm::IndexOp, ReportOp, BlockBroadcastOp,
           ExchangeOp, LookupOp, PackOp, UnpackOp>(op))
    return false;
  Value own = op->getNumResults() > 0 ? op->getResult(0) : op->getOperand(0);
  if (!isTile(own) || !getStripType(own) || getExtent(own, dim) < count)
    return false;
  if (isa<ExchangeOp>(op) && dim == 1 && getExtent(own, dim) != count * width)
    return false;
  return llvm::all_of(op->getOperands(), [&](Value operand) {
    return !isTile(operand) || getStripType(operand);
  });
}

ArrayRef<int64_t> Strips::getMovedColumns(Piece piece) const {
  auto exchange = dyn_cast<ExchangeOp>(piece.first);
  return exchange && dim == 1
             ? exchange.getColumns().slice(piece.second * width, width)
             : ArrayRef<int64_t>();
}

/// The strips that have `columns`, counted through all sources.
static SetVector<int64_t> findHolders(ArrayRef<int64_t> columns,
                                      int64_t width) {
  SetVector<int64_t> holders;
  for (int64_t column : columns)
    holders.insert(column / width);
  return holders;
}

SmallVector<std::pair<Value, int64_t>> Strips::listSources(Piece piece) const {
  SmallVector<std::pair<Value, int64_t>> sources;
  for (int64_t holder : findHolders(getMovedColumns(piece), width))
    sources.emplace_back(piece.first->getOperand(holder / count),
                         holder % count);
  if (sources.empty())
    for (Value operand : piece.first->getOperands())
      sources.emplace_back(operand, piece.second);
  return sources;
}

SmallVector<int64_t> Strips::chooseOrder() const {
  SetVector<int64_t> order;
  for (int64_t first : llvm::seq(count)) {
    size_t next = order.size();
    for (order.insert(first); next < order.size(); ++next)
      for (Operation *op : ops)
        if (cuts(op) && isa<ExchangeOp>(op))
          for (auto [source, strip] : listSources({op, order[next]}))
            order.insert(strip);
  }
  return llvm::to_vector(order);
}

Value Strips::getStrip(Value value, int64_t strip) {
  if (!isTile(value))
    return value;
  if (cuts(value.getDefiningOp()))
    return copies.lookup({value.getDefiningOp(), strip})
        ->getResult(cast<OpResult>(value).getResultNumber());
  RankedTensorType type = getStripType(value);
  if (type == value.getType())
    return value;
  if (SplatElementsAttr splat; matchPattern(value, m_Constant(&splat)))
    return arith::ConstantOp::create(builder, value.getLoc(),
                                     splat.resizeSplat(type));
  auto indices = [&](ArrayRef<int64_t> values) {
    return getAsIndexOpFoldResult(builder.getContext(), values);
  };
  Extents offsets = {0, 0};
  offsets[dim] = strip * getExtent(value, dim) / count;
  return tensor::ExtractSliceOp::create(
      builder, value.getLoc(), type, value, indices(offsets),
      indices(type.getShape()), indices({1, 1}));
}

Operation *Strips::copy(Piece piece) {
  Operation *op = piece.first, *own = op->clone();
  own->setOperands(llvm::map_to_vector(listSources(piece), [&](auto source) {
    return getStrip(source.first, source.second);
  }));
  for (Value result : own->getResults())
    result.setType(getStripType(result));
  llvm::TypeSwitch<Operation *>(own)
      .Case<LoadOp, StoreOp, qgemm::IndexOp>([&](auto window) {
        OpOperand &start =
            dim == 0 ? window.getRowMutable() : window.getColumnMutable();
        Value offset = buildI32(builder, op->getLoc(), piece.second * width);
        start.set(
            arith::AddIOp::create(builder, op->getLoc(), start.get(), offset));
      })
      .Case([&](BlockBroadcastOp broadcast) {
        SmallVector<int64_t> block(broadcast.getBlock());
        block[dim] =
            getExtent(broadcast, dim) / getExtent(broadcast.getSource(), dim);
        broadcast.setBlock(block);
      })
      .Case([&](ExchangeOp exchange) {
        ArrayRef<int64_t> columns = getMovedColumns(piece);
        SetVector<int64_t> holders = findHolders(columns, width);
        if (!columns.empty())
          exchange.setColumns(llvm::map_to_vector(columns, [&](int64_t column) {
            return (llvm::find(holders, column / width) - holders.begin()) *
                       width +
                   column % width;
          }));
      });
  return builder.insert(own);
}

void Strips::build(Piece root) {
  // A stack of our own, because epilogues can be longer than the call stack.
  SmallVector<Piece> stack = {root};
  while (!stack.empty()) {
    Piece piece = stack.back();
    size_t depth = stack.size();
    for (auto [source, strip] : listSources(piece))
      if (Piece need = {source.getDefiningOp(), strip};
          cuts(need.first) && !copies.contains(need))
        stack.push_back(need);
    if (stack.size() > depth)
      continue;
    if (!copies.contains(piece))
      copies.insert({piece, copy(piece)});
    stack.pop_back();
  }
}

void Strips::emit() {
  SmallVector<int64_t> order = chooseOrder();
  SmallVector<Operation *> own =
      llvm::filter_to_vector(ops, [&](Operation *op) { return cuts(op); });
  SmallVector<Operation *> loads =
      llvm::filter_to_vector(own, llvm::IsaPred<LoadOp>);
  // The first loads are on their way while the whole ops run.
  DenseSet<Operation *> all(ops.begin(), ops.end());
  for (Operation *load : loads)
    if (llvm::none_of(load->getOperands(), [&](Value operand) {
          return all.contains(operand.getDefiningOp());
        }))
      build({load, order.front()});

  builder.setInsertionPointAfter(ops.back());
  for (int64_t strip : order)
    for (Operation *op : llvm::concat<Operation *>(loads, own))
      build({op, strip});
  // A result may take the place of an input.
  for (Operation *op : ops)
    if (isa<StoreOp>(op) && !cuts(op))
      op->moveBefore(builder.getInsertionBlock(), builder.getInsertionPoint());
  for (Operation *op : llvm::reverse(own))
    op->erase();
}
