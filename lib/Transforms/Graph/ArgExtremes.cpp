// An argmax is the greatest term, and the least index among the terms that
// equal it. Indices travel as f32, so that `block_reduce` can take them.
#include "Decompose.h"

#include "Generics.h"
#include "NormalizeLinalg.h"

#include "qgemm/Analysis/Launch.h"
#include "qgemm/Dialect/Builders.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qgemm;
using Predicate = arith::CmpFPredicate;

namespace {

/// The whole numbers that an f32 holds.
constexpr int64_t kMaxTerms = 1 << 24;

struct Search {
  Value term;
  unsigned loop = 0;
  /// The result that is the term; the other is its index.
  unsigned valueResult = 0;
  bool isMax = false;
  /// Whether a NaN becomes the result, after which no term is better.
  bool keepsNaN = false;
};

std::optional<Search> match(linalg::LinalgOp op, unsigned valueResult) {
  Operation *yield = op.getBlock()->getTerminator();
  Value best = op.getRegionOutputArgs()[valueResult];
  Value position = op.getRegionOutputArgs()[1 - valueResult];
  auto pick =
      yield->getOperand(1 - valueResult).getDefiningOp<arith::SelectOp>();
  Operation *keep = yield->getOperand(valueResult).getDefiningOp();
  if (!pick || !keep || pick.getFalseValue() != position ||
      !position.hasOneUse() || !best.hasNUses(2) ||
      !isa<Float32Type, Float16Type, BFloat16Type>(best.getType()))
    return std::nullopt;
  auto isBetter = pick.getCondition().getDefiningOp<arith::CmpFOp>();
  auto cast = pick.getTrueValue().getDefiningOp<arith::IndexCastOp>();
  auto index = cast ? cast.getIn().getDefiningOp<linalg::IndexOp>() : nullptr;
  if (!isBetter || !index ||
      !llvm::is_contained(isBetter->getOperands(), best) ||
      !llvm::is_contained({Predicate::OGT, Predicate::OLT},
                          isBetter.getPredicate()))
    return std::nullopt;
  bool isSwapped = isBetter.getLhs() == best;
  Search search = {isBetter->getOperand(isSwapped), unsigned(index.getDim()),
                   valueResult,
                   (isBetter.getPredicate() == Predicate::OGT) != isSwapped};
  auto takes = [&](ArrayRef<Value> operands) {
    return llvm::equal(keep->getOperands(), operands);
  };
  search.keepsNaN = (search.isMax ? isa<arith::MaximumFOp>(keep)
                                  : isa<arith::MinimumFOp>(keep)) &&
                    (takes({search.term, best}) || takes({best, search.term}));
  bool selects = isa<arith::SelectOp>(keep) &&
                 takes({isBetter.getResult(), search.term, best});
  if (search.term == best || !(search.keepsNaN || selects))
    return std::nullopt;
  return search;
}

/// For each block: the best term before its first NaN, that term's index, and
/// the index of that NaN. Without `keepsNaN`, there are no stops.
struct Candidates {
  Value values, indices, stops;
};

Candidates reduce(ImplicitLocOpBuilder &b, const Search &search,
                  const Candidates &from, ArrayRef<int64_t> block) {
  auto keepIf = [&](Value kept, Predicate predicate, Value x, Value perBlock,
                    float otherwise) {
    Value limit = buildBlockBroadcast(b, b.getLoc(), perBlock, block, x);
    return buildElementwise(b, b.getLoc(), {kept, x, limit},
                            [&](ValueRange in) -> SmallVector<Value> {
                              Value holds = arith::CmpFOp::create(b, predicate,
                                                                  in[1], in[2]);
                              return {arith::SelectOp::create(
                                  b, holds, in[0], buildF32(b, otherwise))};
                            })
        .front();
  };
  Candidates to;
  Value values = from.values;
  if (from.stops) {
    to.stops = BlockReduceOp::create(b, Combiner::MinNum, from.stops, block);
    values = keepIf(values, Predicate::OLT, from.indices, to.stops,
                    search.isMax ? -INFINITY : INFINITY);
  }
  to.values = BlockReduceOp::create(
      b, search.isMax ? Combiner::MaxNum : Combiner::MinNum, values, block);
  to.indices = BlockReduceOp::create(
      b, Combiner::MinNum,
      keepIf(from.indices, Predicate::OEQ, values, to.values, INFINITY), block);
  return to;
}

Candidates listCandidates(ImplicitLocOpBuilder &b, linalg::LinalgOp op,
                          const Search &search) {
  Value terms = buildTerms(b, op, search.term);
  SmallVector<Value> all = buildElementwise(
      b, b.getLoc(), terms, [&](ValueRange x) -> SmallVector<Value> {
        Type f32 = b.getF32Type();
        Value term = x[0];
        if (term.getType() != f32)
          term = arith::ExtFOp::create(b, f32, term);
        Value index = arith::SIToFPOp::create(
            b, f32,
            arith::IndexCastOp::create(
                b, b.getI32Type(), linalg::IndexOp::create(b, search.loop)));
        Value isNaN = arith::CmpFOp::create(b, Predicate::UNO, term, term);
        return {
            term, index,
            arith::SelectOp::create(b, isNaN, index, buildF32(b, INFINITY))};
      });
  return {all[0], all[1], search.keepsNaN ? all[2] : Value()};
}

/// Joins the last candidate with the initial values of `op`.
void finish(ImplicitLocOpBuilder &b, linalg::LinalgOp op, const Search &search,
            const Candidates &last) {
  SmallVector<Value> inputs = {last.values, last.indices};
  if (last.stops)
    inputs.push_back(last.stops);
  // With the reduction's shape, this joins the reduction's launch.
  unsigned rank = op.getNumLoops();
  size_t found = inputs.size();
  SmallVector<AffineMap> maps(found + 4, b.getMultiDimIdentityMap(rank));
  SmallVector<Value> outputs;
  for (Value init : op.getDpsInits()) {
    maps[inputs.size()] = op.getIndexingMapsArray().back();
    inputs.push_back(init);
    outputs.push_back(tensor::EmptyOp::create(
        b, tensor::getMixedSizes(b, b.getLoc(), last.values),
        getElementTypeOrSelf(init)));
  }
  auto buildBody = [&](OpBuilder &, Location, ValueRange x) {
    SmallVector<Value> results(x.slice(found, 2));
    Value &best = results[search.valueResult];
    Value &position = results[1 - search.valueResult];
    auto narrow = [&](Value value) -> Value {
      return best.getType().isF32()
                 ? value
                 : arith::TruncFOp::create(b, best.getType(), value);
    };
    Value term = narrow(x[0]);
    Value isBetter = arith::CmpFOp::create(
        b, search.isMax ? Predicate::OGT : Predicate::OLT, term, best);
    // An index is infinite where no term is a number.
    Value index = arith::FPToSIOp::create(
        b, b.getI32Type(),
        arith::SelectOp::create(b, isBetter, x[1], buildF32(b, 0)));
    index = arith::IndexCastOp::create(
        b, position.getType(),
        arith::IndexCastOp::create(b, b.getIndexType(), index));
    position = arith::SelectOp::create(b, isBetter, index, position);
    best = arith::SelectOp::create(b, isBetter, term, best);
    if (last.stops) {
      Value hasNaN =
          arith::CmpFOp::create(b, Predicate::OLT, x[2], buildF32(b, INFINITY));
      best = arith::SelectOp::create(b, hasNaN, narrow(buildF32(b, NAN)), best);
    }
    linalg::YieldOp::create(b, results);
  };
  auto joined = linalg::GenericOp::create(
      b, ValueRange(outputs).getTypes(), inputs, outputs, maps,
      SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
      buildBody);
  for (auto [old, value, init] :
       llvm::zip(op->getResults(), joined.getResults(), op.getDpsInits()))
    old.replaceAllUsesWith(
        dropReducedLoops(b, value, op.getIndexingMapsArray().back(), init));
  op->erase();
}

} // namespace

bool qgemm::decomposeArgExtreme(linalg::LinalgOp op) {
  if (op->getNumResults() != 2 || !op.hasPureTensorSemantics() ||
      !op.getShapesToLoopsMap())
    return false;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  std::optional<Search> search = match(op, 0);
  if (!search)
    search = match(op, 1);
  if (!search || maps.back() != maps.end()[-2] ||
      maps.back() !=
          AffineMap::getMultiDimIdentityMap(op.getNumLoops(), op.getContext())
              .dropResult(search->loop))
    return false;
  int64_t count = op.getStaticLoopRanges()[search->loop];
  if (count < 1 || count > kMaxTerms)
    return false;

  ImplicitLocOpBuilder b(op.getLoc(), op);
  Candidates candidates = listCandidates(b, op, *search);
  SmallVector<int64_t> block(op.getNumLoops(), 1);
  // The first stage fits the tile of a product, which is then never stored.
  if (count > kMaxMergedExtentAfterProduct) {
    block[search->loop] = kMaxMergedExtentAfterProduct;
    candidates = reduce(b, *search, candidates, block);
  }
  block[search->loop] = kWholeDimension;
  finish(b, op, *search, reduce(b, *search, candidates, block));
  return true;
}
