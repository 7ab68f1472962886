#include "PartialSums.h"

#include "Generics.h"

#include "qgemm/Analysis/Launch.h"
#include "qgemm/Dialect/Builders.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Utils/PassUtils.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The ops that follow from the elements of `roots`, up to reductions if
/// `endsAtReductions`.
SetVector<Operation *> findReaders(ArrayRef<Operation *> roots,
                                   bool endsAtReductions) {
  SetVector<Operation *> found(roots.begin(), roots.end());
  for (size_t next = 0; next < found.size(); ++next)
    for (OpOperand &use : found[next]->getUses())
      if (readsElements(use) && !isa<func::ReturnOp>(use.getOwner()) &&
          !(endsAtReductions && Reduction(use.getOwner())))
        found.insert(use.getOwner());
  return found;
}

bool exceedsTile(Reduction op) {
  for (auto [size, extent] :
       llvm::zip(op.getBlock(), op.getSourceType().getShape())) {
    int64_t most = ShapedType::isDynamic(extent) ? kMaxExtent : extent;
    if ((size == kWholeDimension ? most : std::min(size, most)) >
        kMaxMergedExtentAfterProduct)
      return true;
  }
  return false;
}

/// An element of a tensor or, if `inner` is set, a scalar in the body of the
/// linalg op that computes that element.
struct Term {
  Read read;
  Value inner = {};
};

/// Looks through the ops that only move elements.
class TermReader {
public:
  TermReader(const Shapes &shapes, Value matrix)
      : shapes(shapes), rules(shapes, shapes.getShape(matrix)) {}

  Read readWhole(Value matrix) const {
    return rules.readMatrix(matrix, {1, 1});
  }

  /// The operands of the op that computes `term`, if that is an `OpTy`.
  template <typename OpTy>
  std::pair<OpTy, SmallVector<Term>> match(Term term) const {
    while (std::optional<Term> moved = stepBack(term))
      term = *moved;
    auto op = (term.inner ? term.inner : term.read.first).getDefiningOp<OpTy>();
    SmallVector<Term> operands;
    for (Value operand : op ? op->getOperands() : ValueRange())
      operands.push_back(term.inner ? Term{term.read, operand}
                                    : Term{{operand, term.read.second}});
    return {op, operands};
  }

  /// The nearest tensor element that is `term` and satisfies `fits`.
  std::optional<Read> find(Term term, function_ref<bool(Read)> fits) const {
    for (std::optional<Term> at = term; at; at = stepBack(*at))
      if (!at->inner && fits(at->read))
        return at->read;
    return std::nullopt;
  }

private:
  std::optional<Term> stepBack(Term term) const {
    auto result = dyn_cast<OpResult>(term.read.first);
    Rule rule = result ? ReadRules::classify(result, shapes) : Rule::Source;
    if (rule == Rule::View)
      return Term{rules.getOperandReads(term.read).front()};
    if (rule != Rule::Linalg)
      return std::nullopt;
    auto op = cast<linalg::LinalgOp>(result.getOwner());
    if (!term.inner)
      return Term{term.read,
                  op.getBlock()->back().getOperand(result.getResultNumber())};
    auto argument = dyn_cast<BlockArgument>(term.inner);
    if (!argument || argument.getOwner() != op.getBlock())
      return std::nullopt;
    OpOperand *operand = op.getMatchingOpOperand(argument);
    return Term{
        {operand->get(), op.getMatchingIndexingMap(operand).compose(
                             ReadRules::getLoopIndices(op, term.read))}};
  }

  const Shapes &shapes;
  ReadRules rules;
};

void rescale(BlockReduceOp sum, const Shapes &shapes) {
  Value terms = sum.getSource();
  TermReader reader(shapes, terms);
  auto [exp, exponent] = reader.match<math::ExpOp>({reader.readWhole(terms)});
  if (!exp)
    return;
  auto [difference, sides] = reader.match<arith::SubFOp>(exponent.front());
  if (!difference)
    return;
  std::optional<Read> x = reader.find(sides[0], [&](Read read) {
    return shapes.getShape(read.first) == shapes.getShape(terms) &&
           read == reader.readWhole(read.first);
  });
  std::optional<Read> m = reader.find(sides[1], [](Read read) {
    return isa<TensorType>(read.first.getType()) &&
           llvm::all_of(read.second.getResults(), [](AffineExpr at) {
             return at == 0 || at == getAffineDimExpr(0, at.getContext());
           });
  });
  if (!x || !m)
    return;

  ImplicitLocOpBuilder b(sum.getLoc(), sum);
  Location loc = sum.getLoc();
  arith::FastMathFlags flags = exp.getFastmath() & arith::FastMathFlags::afn;
  auto buildExp = [&](Value lhs, Value rhs) -> Value {
    return math::ExpOp::create(b, arith::SubFOp::create(b, lhs, rhs), flags);
  };
  Extents block = {1, kMaxMergedExtentAfterProduct};
  // A finite shift never makes a NaN of an infinite term.
  Value greatest = BlockReduceOp::create(b, Combiner::Maximum, x->first, block);
  Value shifts =
      buildElementwise(b, loc, greatest, [&](ValueRange in) {
        Value low = arith::MaxNumFOp::create(b, in[0], buildF32(b, -FLT_MAX));
        return SmallVector<Value>{
            arith::MinNumFOp::create(b, low, buildF32(b, FLT_MAX))};
      }).front();
  Value partial = BlockReduceOp::create(
      b, Combiner::Add,
      buildExp(x->first, buildBlockBroadcast(b, loc, shifts, block, x->first)),
      block);
  Value factors = buildParallel(
      b, m->first, AffineMap::get(2, 0, m->second.getResults(), b.getContext()),
      shifts,
      [&](OpBuilder &, ValueRange in) { return buildExp(in[1], in[0]); });
  sum.getSourceMutable().set(arith::MulFOp::create(b, partial, factors));
}

} // namespace

SmallVector<Operation *> qgemm::findLastReductions(func::FuncOp function) {
  SmallVector<Operation *> products;
  for (ProductOp product : function.getOps<ProductOp>())
    products.push_back(product);
  SetVector<Operation *> fine = findReaders(products, true);
  auto isFine = [&](Operation *op) { return fine.contains(op); };
  SmallVector<Operation *> last;
  for (Operation &op : function.front())
    if (Reduction(&op) &&
        llvm::any_of(op.getOperands(),
                     [&](Value x) { return isFine(x.getDefiningOp()); }) &&
        exceedsTile(Reduction(&op)) &&
        llvm::none_of(findReaders(&op, false), isFine))
      last.push_back(&op);
  return last;
}

LogicalResult qgemm::rescaleExponentials(func::FuncOp function) {
  for (Operation *last : findLastReductions(function)) {
    auto op = dyn_cast<BlockReduceOp>(last);
    if (!op || op.getCombiner() != Combiner::Add ||
        op.getBlock() != ArrayRef<int64_t>{1, kWholeDimension})
      continue;
    FailureOr<Shapes> shapes = Shapes::infer(function);
    if (failed(shapes))
      return failure();
    rescale(op, *shapes);
  }
  return success();
}
