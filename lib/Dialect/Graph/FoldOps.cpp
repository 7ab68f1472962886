#include "qgemm/Dialect/FoldOps.h"

#include "BlockSyntax.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

#define GET_OP_CLASSES
#include "qgemm/Dialect/FoldOps.cpp.inc"

static Type getReducedType(Value source, ArrayRef<int64_t> block) {
  auto type = cast<ShapedType>(source.getType());
  return type.cloneWith(countBlocks(type.getShape(), block),
                        type.getElementType());
}

LogicalResult BlockFoldOp::verifyRegions() {
  if (getSources().empty() || getNumResults() != getSources().size() ||
      getIdentities().size() != getSources().size())
    return emitOpError("expected a result and an identity for each source");
  ArrayRef<int64_t> shape = Reduction(*this).getSourceType().getShape();
  if (failed(
          verifyBlock([&] { return emitOpError(); }, getBlock(), shape.size())))
    return failure();
  if (getOrdered() && size_t(llvm::count(getBlock(), 1)) + 1 < shape.size())
    return emitOpError("expected ordered blocks to extend in one dimension");
  SmallVector<Type> elements;
  for (auto [source, result, identity] :
       llvm::zip(getSources(), getResults(), getIdentities())) {
    Type element = elements.emplace_back(getElementTypeOrSelf(source));
    auto type = cast<ShapedType>(result.getType());
    if (cast<ShapedType>(source.getType()).getShape() != shape ||
        !llvm::equal(type.getShape(), countBlocks(shape, getBlock())) ||
        type.getElementType() != element ||
        !isa<IntegerAttr, FloatAttr>(identity) ||
        cast<TypedAttr>(identity).getType() != element ||
        (!element.isIndex() && element.getIntOrFloatBitWidth() > 64))
      return emitOpError() << "expected sources of one shape and of up to 64 "
                              "bits, with results and identities of their "
                              "elements, but got "
                           << source.getType() << ", " << type << " and "
                           << identity;
  }
  Block &body = *getBody();
  if (!llvm::equal(body.getArgumentTypes(),
                   llvm::concat<Type>(elements, elements)) ||
      !isa<FoldYieldOp>(body.back()) ||
      !llvm::equal(body.back().getOperandTypes(), elements))
    return emitOpError("expected a body from two elements of each source to "
                       "one of each");
  for (Operation &op : body.without_terminator())
    if (!(OpTrait::hasElementwiseMappableTraits(&op) ||
          isa<arith::ConstantOp>(op)) ||
        llvm::any_of(op.getResultTypes(), llvm::IsaPred<ShapedType>))
      return op.emitOpError("is not supported in a combiner: expected an "
                            "elementwise op or a constant, on scalars");
  return success();
}

ArrayRef<int64_t> Reduction::getBlock() const {
  auto fold = dyn_cast<BlockFoldOp>(op);
  return fold ? fold.getBlock() : cast<BlockReduceOp>(op).getBlock();
}

void Reduction::setBlock(ArrayRef<int64_t> block) const {
  auto fold = dyn_cast<BlockFoldOp>(op);
  fold ? fold.setBlock(block) : cast<BlockReduceOp>(op).setBlock(block);
}

TypedAttr Reduction::getIdentity(unsigned number) const {
  if (auto fold = dyn_cast<BlockFoldOp>(op))
    return cast<TypedAttr>(fold.getIdentities()[number]);
  return Builder(op).getF32FloatAttr(
      qgemm::getIdentity(cast<BlockReduceOp>(op).getCombiner()));
}

bool Reduction::isOrdered() const {
  auto fold = dyn_cast<BlockFoldOp>(op);
  return fold && fold.getOrdered();
}

bool Reduction::rounds() const {
  if (auto reduce = dyn_cast<BlockReduceOp>(op))
    return reduce.getCombiner() == Combiner::Add;
  return llvm::any_of(*cast<BlockFoldOp>(op).getBody(), [](Operation &inner) {
    return llvm::any_of(inner.getResultTypes(), llvm::IsaPred<FloatType>) &&
           !isa<arith::SelectOp, arith::MaximumFOp, arith::MinimumFOp,
                arith::MaxNumFOp, arith::MinNumFOp>(inner);
  });
}

Reduction Reduction::rebuild(OpBuilder &builder, ValueRange sources,
                             ArrayRef<int64_t> block) const {
  Reduction copy(builder.clone(*op));
  copy->setOperands(sources);
  copy.setBlock(block);
  for (auto [source, result] : llvm::zip(sources, copy->getResults()))
    result.setType(getReducedType(source, block));
  return copy;
}

SmallVector<Value> Reduction::combine(OpBuilder &builder, ValueRange earlier,
                                      ValueRange later) const {
  if (auto reduce = dyn_cast<BlockReduceOp>(op))
    return {buildCombine(builder, op->getLoc(), reduce.getCombiner(),
                         earlier[0], later[0])};
  Block &body = *cast<BlockFoldOp>(op).getBody();
  IRMapping mapping;
  mapping.map(body.getArguments().take_front(earlier.size()), earlier);
  mapping.map(body.getArguments().take_back(later.size()), later);
  auto shaped = dyn_cast<ShapedType>(earlier[0].getType());
  for (Operation &inner : body.without_terminator()) {
    Operation *copy = builder.clone(inner, mapping);
    if (!shaped)
      continue;
    for (Value result : copy->getResults())
      result.setType(shaped.clone(result.getType()));
    if (auto constant = dyn_cast<arith::ConstantOp>(copy))
      constant.setValueAttr(DenseElementsAttr::get(
          cast<ShapedType>(constant.getType()), constant.getValue()));
  }
  return llvm::map_to_vector(body.back().getOperands(), [&](Value value) {
    return mapping.lookup(value);
  });
}
