// Rewrites a linalg reduction to its terms, reductions of blocks, and a last
// step that joins the initial values. Results that do not depend on each other
// are reduced apart.
#include "Generics.h"
#include "NormalizeLinalg.h"
#include "Selections.h"

#include "qgemm/Dialect/Builders.h"
#include "qgemm/Dialect/FoldOps.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

std::optional<Combiner> matchCombiner(Operation *op) {
  if (!op->getResultTypes()[0].isF32())
    return std::nullopt;
  return llvm::TypeSwitch<Operation *, std::optional<Combiner>>(op)
      .Case([](arith::AddFOp) { return Combiner::Add; })
      .Case([](arith::MaximumFOp) { return Combiner::Maximum; })
      .Case([](arith::MinimumFOp) { return Combiner::Minimum; })
      .Case([](arith::MaxNumFOp) { return Combiner::MaxNum; })
      .Case([](arith::MinNumFOp) { return Combiner::MinNum; })
      .Default(std::nullopt);
}

/// Null unless `op` is associative, commutes and has an identity that is the
/// same for all its types.
TypedAttr findIdentity(Operation *op) {
  Builder builder(op->getContext());
  Type type = op->getResultTypes()[0];
  if (isa<arith::AddIOp, arith::OrIOp, arith::XOrIOp>(op) ||
      (isa<arith::AddFOp>(op) && type.isF64()))
    return builder.getZeroAttr(type);
  if (isa<arith::MulIOp>(op) ||
      (isa<arith::MulFOp>(op) && type.getIntOrFloatBitWidth() >= 32))
    return builder.getOneAttr(type);
  if (isa<arith::AndIOp>(op))
    return builder.getIntegerAttr(
        type,
        APInt::getAllOnes(type.isIndex() ? 64 : type.getIntOrFloatBitWidth()));
  return {};
}

/// Results that depend on each other, and how they are reduced.
struct Plan {
  SmallVector<unsigned> numbers;
  Recurrence recurrence;
  /// One of these is set, or else a flag says whether there was any term.
  std::optional<Combiner> combiner = std::nullopt;
  TypedAttr identity = {};
  Algebra algebra = {};
};

class Analysis {
public:
  explicit Analysis(linalg::LinalgOp op) : op(op) {
    for (auto [number, soFar] : llvm::enumerate(op.getRegionOutputArgs())) {
      owners[soFar] = number;
      sets.insert(number);
    }
    for (Operation &inner : op.getBlock()->without_terminator())
      for (Value operand : inner.getOperands())
        if (owners.contains(operand))
          for (Value result : inner.getResults())
            join(result, owners.lookup(operand));
    for (auto [number, result] :
         llvm::enumerate(op.getBlock()->back().getOperands()))
      if (owners.contains(result))
        sets.unionSets(number, owners.lookup(result));
  }

  FailureOr<SmallVector<Plan, 1>> plan() {
    SmallVector<Plan, 1> plans;
    bool isDeclared = op->hasAttr(kAssociativeAttr);
    for (unsigned number : llvm::seq(op->getNumResults())) {
      Plan *own = llvm::find_if(plans, [&](const Plan &other) {
        return isDeclared || sets.isEquivalent(other.numbers[0], number);
      });
      own = own == plans.end() ? &plans.emplace_back() : own;
      own->numbers.push_back(number);
      own->recurrence.soFar.push_back(op.getRegionOutputArgs()[number]);
      own->recurrence.results.push_back(
          op.getBlock()->back().getOperand(number));
    }
    if (isDeclared && !planDeclared(plans[0]))
      return op.emitOpError()
             << "expected '" << kAssociativeAttr
             << "' with one input of the type of each result, and a body that "
                "uses only those and constants";
    for (Plan &each : plans)
      if (!isDeclared && !planOneOp(each) && !planSelection(each))
        return op.emitOpError()
               << "is not supported: expected a combiner that is known to be "
                  "associative: a sum, a product, a bitwise op, or comparisons "
                  "that pick a term. For another one, add the attribute '"
               << kAssociativeAttr << "'";
    return plans;
  }

private:
  void join(Value value, unsigned number) {
    sets.unionSets(owners.try_emplace(value, number).first->second, number);
  }

  /// False if the results need more than the terms and constants.
  static bool listOps(Recurrence &recurrence) {
    SetVector<Value> found(llvm::from_range, recurrence.results);
    SetVector<Operation *> ops;
    for (size_t next = 0; next < found.size(); ++next) {
      Value value = found[next];
      if (llvm::is_contained(recurrence.soFar, value) ||
          llvm::is_contained(recurrence.terms, value))
        continue;
      Operation *source = value.getDefiningOp();
      if (!source || isa<ShapedType>(value.getType()) ||
          !(isa<arith::ConstantOp>(source) ||
            OpTrait::hasElementwiseMappableTraits(source)))
        return false;
      ops.insert(source);
      found.insert_range(source->getOperands());
    }
    recurrence.ops = topologicalSort(ops).takeVector();
    return true;
  }

  bool planDeclared(Plan &plan) {
    Recurrence &recurrence = plan.recurrence;
    llvm::append_range(recurrence.terms, op.getRegionInputArgs());
    return llvm::equal(ValueRange(recurrence.terms).getTypes(),
                       ValueRange(recurrence.soFar).getTypes()) &&
           listOps(recurrence);
  }

  bool planOneOp(Plan &plan) const {
    Recurrence &recurrence = plan.recurrence;
    Operation *last = recurrence.results[0].getDefiningOp();
    if (plan.numbers.size() > 1 || !last || last->getNumOperands() != 2 ||
        !llvm::is_contained(last->getOperands(), recurrence.soFar[0]))
      return false;
    Value term = last->getOperand(last->getOperand(0) == recurrence.soFar[0]);
    if (owners.contains(term) || (!matchCombiner(last) && !findIdentity(last)))
      return false;
    recurrence.terms = {term};
    recurrence.ops = {last};
    plan.combiner = matchCombiner(last);
    plan.identity = findIdentity(last);
    plan.algebra.commutes = true;
    return true;
  }

  /// The term is the one value from outside that a result may become.
  bool planSelection(Plan &plan) const {
    Recurrence &recurrence = plan.recurrence;
    for (Value result : recurrence.results) {
      SetVector<Value> found;
      found.insert(result);
      for (size_t next = 0; next < found.size(); ++next)
        if (Operation *source = found[next].getDefiningOp();
            owners.contains(found[next]) && picks(source))
          found.insert_range(source->getOperands().take_back(2));
      found.remove_if([&](Value value) { return owners.contains(value); });
      if (found.size() != 1)
        return false;
      recurrence.terms.push_back(found[0]);
    }
    std::optional<Algebra> algebra =
        listOps(recurrence) ? proveAssociative(recurrence) : std::nullopt;
    plan.algebra = algebra.value_or(Algebra());
    return algebra.has_value();
  }

  linalg::LinalgOp op;
  /// For the values that follow from results so far, one of those.
  DenseMap<Value, unsigned> owners;
  llvm::EquivalenceClasses<unsigned> sets;
};

class Rewriter {
public:
  Rewriter(linalg::LinalgOp op, const Plan &plan)
      : op(op), plan(plan), b(op.getLoc(), op),
        hasFlag(!plan.combiner && !plan.identity) {}

  void run(AffineMap kept) {
    SmallVector<int64_t> block(op.getNumLoops(), kWholeDimension);
    for (unsigned dim = 0; dim < kept.getNumResults(); ++dim)
      block[kept.getDimPosition(dim)] = 1;
    SmallVector<Value> values = listTerms();
    if (plan.algebra.commutes) {
      values = reduce(values, block);
    } else {
      // The innermost loop comes first.
      for (size_t dim : llvm::reverse(llvm::seq(block.size()))) {
        SmallVector<int64_t> one(block.size(), 1);
        if (std::swap(one[dim], block[dim]); one[dim] != 1)
          values = reduce(values, one);
      }
    }
    finish(values, kept);
  }

private:
  SmallVector<Value> listTerms() {
    SmallVector<Value> terms =
        llvm::map_to_vector(plan.recurrence.terms,
                            [&](Value one) { return buildTerms(b, op, one); });
    if (!hasFlag)
      return terms;
    auto isCounted = [&](ValueRange x) -> SmallVector<Value> {
      if (plan.algebra.skipsNaN)
        return {
            arith::CmpFOp::create(b, arith::CmpFPredicate::ORD, x[0], x[0])};
      return {arith::ConstantOp::create(b, b.getBoolAttr(true))};
    };
    terms.append(buildElementwise(
        b, b.getLoc(), terms[plan.algebra.skipsNaN.value_or(0)], isCounted));
    return terms;
  }

  SmallVector<Value> apply(ValueRange soFar, ValueRange terms) {
    if (plan.combiner)
      return {buildCombine(b, b.getLoc(), *plan.combiner, soFar[0], terms[0])};
    IRMapping mapping;
    mapping.map(plan.recurrence.soFar, soFar);
    mapping.map(plan.recurrence.terms, terms);
    for (Operation *inner : plan.recurrence.ops)
      // Another order may overflow on the way.
      if (auto flagged = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(
              b.clone(*inner, mapping)))
        flagged->setAttr(flagged.getIntegerOverflowAttrName(),
                         b.getAttr<arith::IntegerOverflowFlagsAttr>(
                             arith::IntegerOverflowFlags::none));
    return llvm::map_to_vector(plan.recurrence.results, [&](Value result) {
      return mapping.lookup(result);
    });
  }

  /// The last of `later` is its flag, if there is one, and so may be the last
  /// of `earlier`.
  SmallVector<Value> join(ValueRange earlier, ValueRange later) {
    SmallVector<Value> joined = apply(earlier, later);
    if (!hasFlag)
      return joined;
    bool hasBoth = earlier.size() == later.size();
    for (auto [value, first, second] : llvm::zip(joined, earlier, later)) {
      if (hasBoth)
        value = arith::SelectOp::create(b, earlier.back(), value, second);
      value = arith::SelectOp::create(b, later.back(), value, first);
    }
    if (hasBoth)
      joined.push_back(arith::OrIOp::create(b, earlier.back(), later.back()));
    return joined;
  }

  SmallVector<Value> reduce(ArrayRef<Value> sources, ArrayRef<int64_t> block) {
    if (plan.combiner)
      return {BlockReduceOp::create(b, *plan.combiner, sources[0], block)};
    SmallVector<Type> elements, results;
    SmallVector<Attribute> identities;
    for (Value source : sources) {
      auto type = cast<ShapedType>(source.getType());
      elements.push_back(type.getElementType());
      results.push_back(type.clone(countBlocks(type.getShape(), block)));
      identities.push_back(hasFlag ? b.getZeroAttr(elements.back())
                                   : plan.identity);
    }
    auto fold =
        BlockFoldOp::create(b, results, sources, block,
                            b.getArrayAttr(identities), !plan.algebra.commutes);
    OpBuilder::InsertionGuard guard(b);
    Block *body = b.createBlock(&fold.getRegion());
    for (Type type : llvm::concat<Type>(elements, elements))
      body->addArgument(type, b.getLoc());
    ValueRange x = body->getArguments();
    FoldYieldOp::create(
        b, join(x.take_front(sources.size()), x.take_back(sources.size())));
    return fold.getResults();
  }

  /// With the shape of `reduced`, this step can join that one's launch.
  void finish(ValueRange reduced, AffineMap kept) {
    SmallVector<Value> inputs(reduced), outputs;
    SmallVector<OpFoldResult> sizes =
        tensor::getMixedSizes(b, b.getLoc(), reduced[0]);
    AffineMap each = b.getMultiDimIdentityMap(op.getNumLoops());
    SmallVector<AffineMap> maps(reduced.size(), each);
    for (unsigned number : plan.numbers) {
      inputs.push_back(op.getDpsInits()[number]);
      outputs.push_back(tensor::EmptyOp::create(
          b, sizes, getElementTypeOrSelf(inputs.back())));
    }
    maps.append(outputs.size(), kept);
    maps.append(outputs.size(), each);
    auto last = linalg::GenericOp::create(
        b, ValueRange(outputs).getTypes(), inputs, outputs, maps,
        SmallVector<utils::IteratorType>(op.getNumLoops(),
                                         utils::IteratorType::parallel),
        [&](OpBuilder &, Location, ValueRange x) {
          linalg::YieldOp::create(b,
                                  join(x.slice(reduced.size(), outputs.size()),
                                       x.take_front(reduced.size())));
        });
    for (auto [number, result] : llvm::zip(plan.numbers, last.getResults()))
      op->getResult(number).replaceAllUsesWith(
          dropReducedLoops(b, result, kept, op.getDpsInits()[number]));
  }

  linalg::LinalgOp op;
  const Plan &plan;
  ImplicitLocOpBuilder b;
  bool hasFlag;
};

} // namespace

Value qgemm::dropReducedLoops(ImplicitLocOpBuilder &b, Value value,
                              AffineMap kept, Value like) {
  SmallVector<unsigned> dims =
      llvm::map_to_vector(llvm::seq(kept.getNumResults()),
                          [&](unsigned at) { return kept.getDimPosition(at); });
  if (!llvm::is_sorted(dims))
    return buildParallel(b, value,
                         inverseAndBroadcastProjectedPermutation(kept), like,
                         [](OpBuilder &, ValueRange x) { return x[0]; });
  SmallVector<ReassociationIndices> groups(dims.size());
  for (unsigned loop = 0; !dims.empty() && loop < kept.getNumDims(); ++loop)
    groups[std::max<size_t>(llvm::upper_bound(dims, loop) - dims.begin(), 1) -
           1]
        .push_back(loop);
  return b.createOrFold<tensor::CastOp>(
      like.getType(),
      tensor::CollapseShapeOp::create(b, value, groups).getResult());
}

LogicalResult qgemm::rewriteReduction(linalg::LinalgOp op) {
  if (op->getNumResults() == 0 || !op.hasPureTensorSemantics() ||
      !op.getShapesToLoopsMap())
    return op.emitOpError("is not supported: expected a reduction of tensors "
                          "whose extents give those of its loops");
  AffineMap kept = op.getIndexingMapsArray().back();
  if (!kept.isProjectedPermutation())
    return op.emitOpError("is not supported: expected a reduction whose "
                          "result's map can be inverted, but got ")
           << AffineMapAttr::get(kept);
  for (OpResult result : op->getResults()) {
    Type element = getElementTypeOrSelf(result);
    if (op.getIndexingMapMatchingResult(result) != kept ||
        !(element.isIndex() ||
          ((element.isSignlessInteger() || isa<FloatType>(element)) &&
           element.getIntOrFloatBitWidth() <= 64)))
      return op.emitOpError("is not supported: expected a reduction to numbers "
                            "of up to 64 bits, with one map for all results");
  }
  FailureOr<SmallVector<Plan, 1>> plans = Analysis(op).plan();
  if (failed(plans))
    return failure();
  for (const Plan &plan : *plans)
    Rewriter(op, plan).run(kept);
  op->erase();
  return success();
}
