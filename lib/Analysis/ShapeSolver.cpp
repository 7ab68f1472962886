#include "IndexBounds.h"

#include "qgemm/Analysis/DataOffsets.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/FusionOps.h"
#include "qgemm/Dialect/GraphOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Gives each dynamic extent of an argument a symbol, and eliminates symbols as
/// ops demand that extents are equal.
class Shapes::Solver {
public:
  Solver(MLIRContext *context, ArrayRef<int64_t> multiples)
      : context(context), multiples(multiples) {}

  FailureOr<Shapes> solve(func::FuncOp function) {
    for (BlockArgument argument : function.getArguments()) {
      Shape shape = getStaticShape(argument);
      for (auto [dim, extent] : llvm::enumerate(shape)) {
        if (extent)
          continue;
        extent = getAffineSymbolExpr(symbols.size(), context);
        symbols.push_back(extent);
        origins.push_back({argument.getArgNumber(), unsigned(dim)});
      }
      result.shapes[argument] = shape;
    }
    visit(function.getBody().front());
    checkDeferred();
    if (hasFailed)
      return failure();
    renumber();
    return std::move(result);
  }

private:
  /// What must be provable once all equalities are known.
  struct Claim {
    Operation *op;
    AffineExpr lhs, rhs;
    bool mayBeLess;
    /// Whether the call checks what cannot be proved.
    bool isBound = false;
  };

  AffineExpr constant(int64_t value) const {
    return getAffineConstantExpr(value, context);
  }

  /// Dynamic extents are null.
  Shape getStaticShape(Value value) const {
    Shape shape;
    if (auto type = dyn_cast<RankedTensorType>(value.getType()))
      for (int64_t extent : type.getShape())
        shape.push_back(ShapedType::isDynamic(extent) ? AffineExpr()
                                                      : constant(extent));
    return shape;
  }

  AffineExpr resolve(AffineExpr expr) const {
    return expr.replaceSymbols(symbols);
  }

  Shape shapeOf(Value value) const { return result.getShape(value); }

  InFlightDiagnostic fail(Operation *op) {
    hasFailed = true;
    return op->emitOpError();
  }

  std::string spell(AffineExpr expr) const {
    std::string text;
    llvm::raw_string_ostream(text) << expr;
    for (auto [number, origin] : llvm::enumerate(origins))
      if (expr.isFunctionOfSymbol(number))
        text += llvm::formatv(" (s{0} is dimension {1} of argument {2})",
                              number, origin.dim, origin.argument);
    return text;
  }

  void equate(Operation *op, AffineExpr a, AffineExpr b) {
    a = resolve(a);
    b = resolve(b);
    if (a == b)
      return;
    auto x = dyn_cast<AffineBinaryOpExpr>(a),
         y = dyn_cast<AffineBinaryOpExpr>(b);
    if (x && y && x.getKind() == AffineExprKind::Mul &&
        y.getKind() == AffineExprKind::Mul && x.getRHS() == y.getRHS() &&
        getConstant(x.getRHS()) > 0)
      return equate(op, x.getLHS(), y.getLHS());
    // Of two symbols the later goes, so that sizes come from early arguments.
    auto first = dyn_cast<AffineSymbolExpr>(a);
    auto second = dyn_cast<AffineSymbolExpr>(b);
    if (!first || (second && second.getPosition() > first.getPosition())) {
      std::swap(a, b);
      first = second;
    }
    if (!first || b.isFunctionOfSymbol(first.getPosition())) {
      claims.push_back({op, a, b, /*mayBeLess=*/false});
      return;
    }
    for (AffineExpr &symbol : symbols)
      symbol = symbol.replace(a, b);
  }

  void equate(Operation *op, ArrayRef<AffineExpr> a, ArrayRef<AffineExpr> b) {
    for (auto [x, y] : llvm::zip(a, b))
      equate(op, x, y);
  }

  void checkDeferred() {
    for (const Claim &claim : claims) {
      AffineExpr lhs = resolve(claim.lhs), rhs = resolve(claim.rhs);
      if (hasFailed || areEqual(lhs, rhs))
        continue;
      AffineExpr room = rhs - lhs;
      if (claim.mayBeLess && room.isPureAffine() &&
          !mayBeNegative(simplifyAffineExpr(room, 0, symbols.size())))
        continue;
      room = simplify(multiplyOut(room));
      if (claim.isBound && !getConstant(room)) {
        if (mayBeNegative(room) && !llvm::is_contained(result.bounds, room))
          result.bounds.push_back(room);
        continue;
      }
      fail(claim.op) << (claim.mayBeLess ? "expected to read at most "
                                         : "expected an extent of ")
                     << spell(rhs) << (claim.mayBeLess ? " elements" : "")
                     << ", but got " << spell(lhs);
    }
  }

  void renumber() {
    SmallVector<AffineExpr> renamed(symbols.size(), constant(0));
    for (auto [number, symbol] : llvm::enumerate(symbols)) {
      if (symbol != getAffineSymbolExpr(number, context))
        continue;
      size_t size = result.sizes.size();
      int64_t multiple =
          size < multiples.size()
              ? std::clamp<int64_t>(multiples[size], 1, kMaxExtent)
              : 1;
      renamed[number] =
          getAffineSymbolExpr(size, context).floorDiv(multiple) * multiple;
      result.sizes.push_back(origins[number]);
    }
    auto rename = [&](AffineExpr &expr) {
      expr = resolve(expr).replaceSymbols(renamed);
    };
    for (Shape &shape : llvm::make_second_range(result.shapes))
      llvm::for_each(shape, rename);
    llvm::for_each(llvm::make_second_range(result.indices), rename);
    llvm::for_each(result.bounds, rename);
    for (DataOffset &offset : result.offsets)
      rename(offset.most);
  }

  AffineExpr indexOf(Operation *user, OpFoldResult size) {
    if (std::optional<int64_t> value = getConstantIntValue(size))
      return constant(*value);
    if (AffineExpr index = result.getIndexValue(cast<Value>(size)))
      return index;
    if (!hasFailed)
      fail(user) << "expected sizes and offsets that are computed from "
                    "constants and tensor.dim";
    return constant(0);
  }

  /// The shape of `value`, or its first `rank` extents, with the dynamic ones
  /// taken from `sizes`.
  Shape withSizes(Value value, ValueRange sizes,
                  std::optional<unsigned> rank = std::nullopt) {
    Shape shape = getStaticShape(value);
    shape.truncate(rank.value_or(shape.size()));
    auto size = sizes.begin();
    for (AffineExpr &extent : shape)
      if (!extent)
        extent = indexOf(value.getDefiningOp(), *size++);
    return shape;
  }

  void define(Value value, Shape shape) {
    for (auto [extent, known] : llvm::zip(shape, getStaticShape(value))) {
      if (!known)
        continue;
      equate(value.getDefiningOp(), extent, known);
      extent = known;
    }
    result.shapes[value] = std::move(shape);
  }

  Shape countBlocks(Shape shape, ArrayRef<int64_t> block) const {
    for (auto [extent, size] : llvm::zip(shape, block))
      extent = size == kWholeDimension ? constant(1) : extent.ceilDiv(size);
    return shape;
  }

  template <typename OpTy>
  static Shape getPackedShape(Shape shape, OpTy op) {
    if (OrderAttr order = op.getOrderAttr()) {
      for (auto [dim, extent] : llvm::enumerate(shape))
        extent = extent.ceilDiv(order.getPadding(dim)) * order.getPadding(dim);
      if (order.isTransposed())
        std::swap(shape[0], shape[1]);
    }
    shape.back() = op.straddlesWords()
                       ? shape.back().floorDiv(4) * 3
                       : shape.back().ceilDiv(op.getElementsPerWord());
    return shape;
  }

  AffineExpr multiply(ArrayRef<AffineExpr> shape,
                      ArrayRef<int64_t> dims) const {
    AffineExpr product = constant(1);
    for (int64_t dim : dims)
      product = product * shape[dim];
    return product;
  }

  void visit(Block &block) {
    for (Operation &op : block) {
      if (hasFailed)
        return;
      if (op.getNumResults() == 1 && op.getResult(0).getType().isIndex())
        if (AffineExpr index = evaluateIndex(&op))
          result.indices[op.getResult(0)] = index;
      visit(&op);
    }
  }

  AffineExpr evaluateIndex(Operation *op) const {
    if (std::optional<int64_t> value = getConstantIntValue(op->getResult(0)))
      return constant(*value);
    if (auto dim = dyn_cast<tensor::DimOp>(op)) {
      Shape shape = shapeOf(dim.getSource());
      std::optional<int64_t> number = dim.getConstantIndex();
      return number && uint64_t(*number) < shape.size() ? shape[*number]
                                                        : AffineExpr();
    }
    return evaluateIndexArithmetic(
        op, [&](Value value) { return result.getIndexValue(value); });
  }

  void visit(Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](FusionOp fusion) {
          visit(*fusion.getBody());
          for (auto [outer, inner] : llvm::zip(
                   op->getResults(), fusion.getBody()->back().getOperands()))
            result.shapes[outer] = shapeOf(inner);
        })
        .Case([&](MatmulOp matmul) { visitMatmul(matmul); })
        .Case([&](ProductOp product) { visitProduct(product); })
        .Case([&](PerGroupOp perGroup) { visitPerGroup(perGroup); })
        .Case([&](TakeOp take) {
          define(take, withSlices(shapeOf(take.getIndices()),
                                  shapeOf(take.getSource()), 1));
        })
        .Case([&](ScatterOp scatter) {
          Shape indices = shapeOf(scatter.getIndices());
          Shape source = shapeOf(scatter.getSource());
          equate(op, indices, source);
          define(scatter, withSlices(withSizes(scatter, scatter.getSizes(), 1),
                                     source, indices.size()));
        })
        .Case([&](PackOp pack) {
          define(pack, getPackedShape(shapeOf(pack.getSource()), pack));
        })
        .Case([&](UnpackOp unpack) { visitUnpack(unpack); })
        .Case<BlockFoldOp, BlockReduceOp>([&](auto reduce) {
          for (auto [source, result] :
               llvm::zip(op->getOperands(), op->getResults())) {
            equate(op, shapeOf(source), shapeOf(op->getOperand(0)));
            define(result, countBlocks(shapeOf(source), reduce.getBlock()));
          }
        })
        .Case([&](BlockBroadcastOp broadcast) {
          define(broadcast, withSizes(broadcast, broadcast.getSizes()));
          equate(op, shapeOf(broadcast.getSource()),
                 countBlocks(shapeOf(broadcast), broadcast.getBlock()));
        })
        .Case<tensor::EmptyOp, tensor::SplatOp>([&](auto maker) {
          define(maker, withSizes(maker, maker.getDynamicSizes()));
        })
        .Case([&](tensor::ExtractSliceOp slice) { visitSlice(slice); })
        .Case([&](tensor::ExtractOp extract) {
          for (auto [dim, index, extent] : llvm::enumerate(
                   extract.getIndices(), shapeOf(extract.getTensor())))
            claimRange(op, dim, index, constant(1), extent);
        })
        .Case([&](tensor::ScatterOp scatter) {
          Shape indices = shapeOf(scatter.getIndices());
          Shape source = shapeOf(scatter.getSource()),
                whole = shapeOf(scatter.getDest());
          equate(op, ArrayRef(indices).drop_back(), source);
          equate(op, ArrayRef(source).take_back(whole.size() - 1),
                 ArrayRef(whole).drop_front());
          define(scatter, whole);
        })
        .Case([&](tensor::ExpandShapeOp expand) {
          define(expand, withSizes(expand, expand.getOutputShape()));
          for (auto [dims, extent] : llvm::zip(expand.getReassociationIndices(),
                                               shapeOf(expand.getSrc())))
            equate(op, multiply(shapeOf(expand), dims), extent);
        })
        .Case([&](tensor::CollapseShapeOp collapse) {
          Shape shape;
          for (ArrayRef<int64_t> dims : collapse.getReassociationIndices())
            shape.push_back(multiply(shapeOf(collapse.getSrc()), dims));
          define(collapse, shape);
        })
        .Case([&](linalg::LinalgOp linalg) { visitLinalg(linalg); })
        .Default([&](Operation *) { visitOther(op); });
  }

  /// `rows`, followed by what `shape` has after its first `skipped` extents.
  static Shape withSlices(Shape rows, ArrayRef<AffineExpr> shape,
                          unsigned skipped) {
    llvm::append_range(rows, shape.drop_front(skipped));
    return rows;
  }

  /// The rows that `groups` assigns, of which `rows` are the first extents.
  Shape groupRows(Operation *op, GroupingAttr grouping, Value groups,
                  Shape rows) {
    if (grouping.getKind() == GroupKind::Masked)
      equate(op, rows[0], shapeOf(groups)[0]);
    if (grouping.getKind() != GroupKind::Indices)
      return rows;
    equate(op, rows, shapeOf(groups));
    return shapeOf(groups);
  }

  void visitMatmul(MatmulOp op) {
    Shape shape = shapeOf(op.getLhs()), rhs = shapeOf(op.getRhs());
    equate(op, rhs.back(), shape.pop_back_val());
    if (op.getGroups() && op.getGrouping()->getKind() == GroupKind::Masked)
      equate(op, rhs[0], shape[0]);
    if (op.getGroups())
      shape = groupRows(op, op.getGroupingAttr(), op.getGroups(), shape);
    shape.push_back(rhs[rhs.size() - 2]);
    define(op, shape);
  }

  void visitPerGroup(PerGroupOp op) {
    GroupingAttr grouping = op.getGrouping();
    Shape rows;
    if (grouping.getKind() != GroupKind::Indices || !op.getSizes().empty())
      rows = withSizes(op, op.getSizes(), grouping.getRowRank());
    define(op, withSlices(groupRows(op, grouping, op.getGroups(), rows),
                          shapeOf(op.getValues()), 1));
  }

  /// The op that computes `value`, in whichever launch.
  static Operation *findSource(Value value) {
    auto fusion = value.getDefiningOp<FusionOp>();
    if (!fusion)
      return value.getDefiningOp();
    return findSource(fusion.getBody()->back().getOperand(
        cast<OpResult>(value).getResultNumber()));
  }

  static PackOp findPadding(Value operand) {
    Operation *op = findSource(operand);
    while (isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op))
      op = findSource(op->getOperand(0));
    return dyn_cast_if_present<PackOp>(op);
  }

  /// The matrices whose rows a masked product takes as `lhs`.
  static Value findBatch(Value lhs) {
    auto rows = dyn_cast_if_present<tensor::CollapseShapeOp>(findSource(lhs));
    return rows && rows.getSrcType().getRank() == 3 ? rows.getSrc() : Value();
  }

  void visitProduct(ProductOp op) {
    std::array<Shape, 2> sides = {shapeOf(op.getLhs()), shapeOf(op.getRhs())};
    for (auto [side, shape] : llvm::enumerate(sides))
      shape.back() = op.countCodes(side, shape.back());
    // Padding must not hide that both sides have one K.
    PackOp lhs = findPadding(op.getLhs()), rhs = findPadding(op.getRhs());
    if (lhs && rhs && !getConstant(sides[0].back()))
      equate(op, shapeOf(rhs.getSource()).back(),
             shapeOf(lhs.getSource()).back());
    equate(op, sides[1].back(), sides[0].back());
    define(op, {sides[0][0] * op.getRepeat(), sides[1].end()[-2]});
    if (op.getGroups() && op.getGrouping()->getKind() == GroupKind::Masked) {
      equate(op, sides[1][0], shapeOf(op.getGroups())[0]);
      if (Value matrices = findBatch(op.getLhs()))
        equate(op, sides[1][0], shapeOf(matrices)[0]);
    }
    if (op.getGroups() && op.getGroupingAttr().getKind() == GroupKind::Indices)
      equate(op, shapeOf(op)[0],
             shapeOf(op.getGroups())[0] * shapeOf(op.getGroups())[1]);
    for (auto [side, shape] : llvm::enumerate(sides)) {
      shape.back() = shape.back().ceilDiv(op.getFactorDepth());
      for (Value factor : op.getFactors(side))
        equate(op, shapeOf(factor), shape);
    }
  }

  void visitUnpack(UnpackOp op) {
    Shape stored = shapeOf(op.getSource()), shape = stored;
    shape.back() = shape.back() * op.getElementsPerWord();
    if (op.getOrderAttr() && op.getOrderAttr().isTransposed())
      std::swap(shape[0], shape[1]);
    for (auto [extent, known] : llvm::zip(shape, getStaticShape(op)))
      extent = known ? known : extent;
    define(op, op.getSizes().empty() ? shape : withSizes(op, op.getSizes()));
    equate(op, stored, getPackedShape(shapeOf(op), op));
  }

  /// Demands that `span` elements from `offset` on lie within `extent`.
  void claimRange(Operation *op, unsigned dim, OpFoldResult offset,
                  AffineExpr span, AffineExpr extent) {
    auto value = dyn_cast<Value>(offset);
    AffineExpr begin = constant(0);
    if (value && !result.getIndexValue(value) && findOffsetOps(value, result)) {
      DataOffset data = {value, findOffsetUnit(value), extent - span};
      auto *same = llvm::find_if(result.offsets, [&](const DataOffset &other) {
        return other.value == value && other.most == data.most;
      });
      result.offsetNumbers[{op, dim}] = same - result.offsets.begin();
      if (same == result.offsets.end())
        result.offsets.push_back(data);
    } else if (value && !result.getIndexValue(value)) {
      fail(op) << "expected offsets that are computed from constants, "
                  "tensor.dim and integer arguments";
    } else {
      begin = resolve(indexOf(op, offset));
    }
    if (getConstant(begin).value_or(0) < 0 && !hasFailed)
      fail(op) << "expected an offset of 0 or more, but got " << spell(begin);
    claims.push_back(
        {op, constant(0), begin, /*mayBeLess=*/true, /*isBound=*/true});
    claims.push_back(
        {op, begin + span, extent, /*mayBeLess=*/true, /*isBound=*/true});
  }

  void visitSlice(tensor::ExtractSliceOp op) {
    Shape source = shapeOf(op.getSource()), shape;
    llvm::SmallBitVector dropped = op.getDroppedDims();
    for (auto [dim, offset, size, stride] : llvm::enumerate(
             op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides())) {
      AffineExpr count = indexOf(op, size);
      AffineExpr step = resolve(indexOf(op, stride));
      if (!(getConstant(step) > 0) && !hasFailed)
        fail(op) << "expected a constant stride of 1 or more, but got "
                 << spell(step);
      claimRange(op, dim, offset, (count - 1) * step + 1, source[dim]);
      if (!dropped[dim])
        shape.push_back(count);
    }
    define(op, shape);
  }

  void visitLinalg(linalg::LinalgOp op) {
    Shape loops(op.getNumLoops());
    SmallVector<std::pair<AffineExpr, AffineExpr>> computed;
    for (OpOperand &operand : op->getOpOperands()) {
      for (auto [index, extent] :
           llvm::zip(op.getMatchingIndexingMap(&operand).getResults(),
                     shapeOf(operand.get()))) {
        auto dim = dyn_cast<AffineDimExpr>(index);
        if (!dim)
          computed.emplace_back(index, extent);
        else if (AffineExpr &loop = loops[dim.getPosition()])
          equate(op, extent, loop);
        else
          loop = extent;
      }
    }
    if (llvm::is_contained(loops, AffineExpr()) || !op.hasPureTensorSemantics())
      return void(fail(op) << "expected tensors that give every loop's extent");
    for (auto [index, extent] : computed)
      claimIndex(op, index, loops, resolve(extent));
    for (OpResult value : op->getResults())
      define(value, shapeOf(op.getTiedOpOperand(value)->get()));
  }

  /// Demands that `index` stays below `extent` while the loops run.
  void claimIndex(Operation *op, AffineExpr index, ArrayRef<AffineExpr> loops,
                  AffineExpr extent) {
    Shape extents = llvm::map_to_vector<2>(
        loops, [&](AffineExpr loop) { return resolve(loop); });
    if (llvm::is_contained(extents, constant(0)))
      return;
    std::optional<Interval> bounds = qgemm::getBounds(index, extents);
    bool isPlain = bounds && bounds->low >= 0 &&
                   getConstant(extent).value_or(0) > bounds->high;
    if (isPlain || staysBelow(index, extents, extent))
      return;
    auto quotient = dyn_cast<AffineBinaryOpExpr>(index);
    AffineExpr count;
    if (bounds)
      count = countIndices(index, extents, *bounds);
    else if (quotient && index.getKind() == AffineExprKind::FloorDiv &&
             isa<AffineDimExpr>(quotient.getLHS()) &&
             getConstant(quotient.getRHS()) > 0)
      count = quotient.getLHS().replaceDims(loops).ceilDiv(quotient.getRHS());
    if (!count) {
      std::string text;
      llvm::raw_string_ostream(text) << index;
      fail(op) << "expected indices that provably stay inside their tensor, "
                  "but got "
               << text;
    } else if (isa<AffineSymbolExpr>(extent)) {
      equate(op, extent, count);
    } else {
      claims.push_back({op, count, extent, /*mayBeLess=*/true});
    }
  }

  /// One more than the largest value of `index`. Null if it may be negative.
  AffineExpr countIndices(AffineExpr index, ArrayRef<AffineExpr> extents,
                          Interval bounds) const {
    int64_t count = bounds.high + 1;
    for (int64_t step = int64_t{1} << 31; step > 0; step /= 2)
      if (count > step && staysBelow(index, extents, constant(count - step)))
        count -= step;
    return bounds.low >= 0 || staysBelow(index, extents, constant(count))
               ? constant(count)
               : AffineExpr();
  }

  void visitOther(Operation *op) {
    std::optional<Shape> common;
    if (op->hasTrait<OpTrait::Elementwise>() || isa<tensor::CastOp>(op)) {
      for (Value operand : op->getOperands()) {
        if (!isa<TensorType>(operand.getType()))
          continue;
        if (common)
          equate(op, shapeOf(operand), *common);
        else
          common = shapeOf(operand);
      }
    }
    for (Value value : op->getResults()) {
      Shape shape = common.value_or(getStaticShape(value));
      if (llvm::is_contained(shape, AffineExpr()))
        return void(fail(op)
                    << (isa_and_present<QGemmDialect>(op->getDialect())
                            ? "expected to be lowered by an earlier pass"
                            : "is not supported on dynamic shapes"));
      define(value, shape);
    }
  }

  MLIRContext *context;
  ArrayRef<int64_t> multiples;
  Shapes result;
  /// What each symbol stands for: itself until it is eliminated.
  SmallVector<AffineExpr> symbols;
  SmallVector<Size> origins;
  SmallVector<Claim> claims;
  bool hasFailed = false;
};

FailureOr<Shapes> Shapes::solve(func::FuncOp function,
                                ArrayRef<int64_t> multiples) {
  return Solver(function.getContext(), multiples).solve(function);
}
