#include "Assertions.h"
#include "Lookups.h"
#include "Prologues.h"

#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/Closing.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/Launch.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Dialect/Builders.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_FUSEPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

bool isDefinedBefore(Value a, Value b) {
  auto first = cast<OpResult>(a), second = cast<OpResult>(b);
  if (first.getOwner() == second.getOwner())
    return first.getResultNumber() < second.getResultNumber();
  return first.getOwner()->isBeforeInBlock(second.getOwner());
}

bool isDefinedAbove(Value value, Operation *op) {
  return value.getDefiningOp()->isBeforeInBlock(op);
}

/// Whether two launches may compute the same element of a product.
bool mayOverlap(Read a, const Launch &first, Read b, const Launch &second) {
  if (a.first != b.first)
    return false;
  std::optional<Interval> x = getBounds(a.second.getResult(1), first.domain);
  std::optional<Interval> y = getBounds(b.second.getResult(1), second.domain);
  return !x || !y || (x->low <= y->high && y->low <= x->high);
}

/// The values whose elements `results` need, back to those that are `isKnown`.
SetVector<Value> findSources(ValueRange results,
                             function_ref<bool(Value)> isKnown) {
  SetVector<Value> found(results.begin(), results.end());
  for (size_t next = 0; next < found.size(); ++next)
    if (Operation *op = found[next].getDefiningOp();
        op && !isa<tensor::DimOp>(op) && !isKnown(found[next]))
      found.insert_range(op->getOperands());
  return found;
}

struct Group {
  SmallVector<Value> stored;
  Launch launch;
  /// Why its first value did not join an earlier group.
  StringRef apart;
};

/// Why a group is apart from the one before it.
struct Remark {
  Location loc;
  /// The group that stores the value.
  size_t group;
  std::string text;
  /// Whether a later group reads it.
  bool isRead = false;
};

/// Whether the compiler made `value` to prepare an operand of a product. Such
/// values have the location of their matmul.
bool isOperandCopy(Value value) {
  SetVector<Operation *> later(value.user_begin(), value.user_end());
  for (size_t next = 0; next < later.size(); ++next) {
    Operation *op = later[next];
    if (op->getLoc() != value.getLoc())
      continue;
    if (isa<ProductOp>(op))
      return !isa<UnknownLoc>(op->getLoc());
    later.insert_range(op->getUsers());
  }
  return false;
}

Remark explainValue(Value value, size_t group, StringRef reason, bool isRead) {
  std::string text =
      isOperandCopy(value)
          ? "an operand of this matmul is copied in another launch, because "
            "the tensor cores cannot read it as it is stored"
      : isRead ? "this value goes through memory to another launch, because " +
                     reason.str()
               : "this value needs another launch, because " + reason.str();
  return {value.getLoc(), group, text, isRead};
}

/// Decides which values go to memory, and which launch stores each. Values are
/// placed in program order; when one needs another to be stored first, that one
/// is added and the placement goes back to it.
class Partition {
public:
  Partition(const Shapes &shapes, ValueRange results)
      : shapes(shapes), stored(results.begin(), results.end()) {}

  LogicalResult solve(Block &body) {
    llvm::sort(stored, isDefinedBefore);
    SetVector<Value> needed = findSources(stored, [](Value) { return false; });
    for (ProductOp product : body.getOps<ProductOp>())
      if (needed.contains(product) && failed(storeOperands(product)))
        return failure();
    return placeBefore(body.getTerminator());
  }

  ArrayRef<Group> getGroups() const { return groups; }

  SmallVector<Remark, 0> explain() const {
    SmallVector<Remark, 0> remarks;
    DenseSet<Value> explained;
    for (const Group &group : llvm::drop_begin(groups)) {
      bool hasCause = false;
      for (Value input : group.launch.inputs) {
        if (!reasons.contains(input))
          continue;
        hasCause = true;
        if (explained.insert(input).second)
          remarks.push_back(explainValue(input, owners.lookup(input),
                                         reasons.lookup(input), true));
      }
      if (Value first = group.stored.front(); !hasCause)
        remarks.push_back(
            explainValue(first, owners.lookup(first), group.apart, false));
    }
    return remarks;
  }

private:
  LogicalResult placeBefore(Operation *op) {
    while (displaced.size() < stored.size() &&
           isDefinedAbove(stored[displaced.size()], op))
      if (failed(place(stored[displaced.size()])))
        return failure();
    return success();
  }

  /// Stores what `product` needs in memory, whichever launch computes it. Later
  /// traces end there, where each would walk a whole chain of residuals.
  LogicalResult storeOperands(ProductOp product) {
    while (succeeded(placeBefore(product))) {
      std::variant<Launch, Conflict> alone =
          trace(product.getResult(), groups.size());
      auto *conflict = std::get_if<Conflict>(&alone);
      Value cut = conflict ? findNewCut(*conflict) : Value();
      if (!cut || !isDefinedAbove(cut, product))
        return success();
      store(cut, conflict->reason);
    }
    return failure();
  }

  /// Takes back the placement of all but the first `count` stored values.
  void rewind(size_t count) {
    for (; displaced.size() > count; displaced.pop_back()) {
      Value value = stored[displaced.size() - 1];
      if (std::optional<Launch> &earlier = displaced.back()) {
        Group &group = groups[owners.lookup(value)];
        group.stored.pop_back();
        group.launch = std::move(*earlier);
      } else {
        groups.pop_back();
      }
      owners.erase(value);
    }
  }

  std::variant<Launch, Conflict> trace(ArrayRef<Value> values,
                                       size_t position) const {
    return Launch::trace(values, shapes, [&](Value value) {
      auto owner = owners.find(value);
      return isa<BlockArgument>(value) ||
             (owner != owners.end() && owner->second < position);
    });
  }

  /// Another group that computes one of the launch's products, and that
  /// product.
  std::pair<const Group *, Value> findRepeatedProduct(const Launch &launch,
                                                      size_t position) const {
    SmallVector<size_t> others;
    for (Read own : launch.getAllProducts())
      llvm::append_range(others, candidates.lookup(own.first));
    llvm::erase_if(others, [&](size_t other) {
      return other == position || other >= groups.size();
    });
    llvm::sort(others);
    for (size_t other : others)
      for (Read theirs : groups[other].launch.getAllProducts())
        for (Read own : launch.getAllProducts())
          if (mayOverlap(own, launch, theirs, groups[other].launch))
            return {&groups[other], own.first};
    return {};
  }

  void setOwner(Value value, size_t position) {
    owners[value] = position;
    for (Read product : groups[position].launch.getAllProducts())
      candidates[product.first].insert(position);
  }

  /// Adds `value` to the group at `position`, or says why not.
  std::optional<StringRef> join(Value value, size_t position) {
    Group &group = groups[position];
    SmallVector<Value> values = group.stored;
    values.push_back(value);
    std::variant<Launch, Conflict> traced = trace(values, position);
    if (auto *conflict = std::get_if<Conflict>(&traced))
      return conflict->reason;
    auto &launch = std::get<Launch>(traced);
    if (findRepeatedProduct(launch, position).first ||
        llvm::any_of(launch.computed, [&](Value part) {
          return owners.lookup(part) > position;
        }))
      return "it depends on several launches";
    group.stored = values;
    displaced.emplace_back(std::exchange(group.launch, std::move(launch)));
    setOwner(value, position);
    return std::nullopt;
  }

  /// The last group that stores something from which `value` follows. No
  /// earlier one can take `value`.
  size_t findLastOwner(Value value) const {
    size_t last = 0;
    for (Value source :
         findSources(value, [&](Value at) { return owners.contains(at); }))
      last = std::max(last, owners.lookup(source));
    return last;
  }

  /// Places `value`, or adds a value that must be placed first.
  LogicalResult place(Value value) {
    std::variant<Launch, Conflict> alone = trace(value, groups.size());
    auto *launch = std::get_if<Launch>(&alone);
    size_t earliest = launch ? 0 : findLastOwner(value);
    if (launch)
      for (Value input : launch->inputs)
        earliest = std::max(earliest, owners.lookup(input));
    StringRef apart;
    for (size_t position = groups.size(); position-- > earliest;) {
      std::optional<StringRef> refusal = join(value, position);
      if (!refusal)
        return success();
      apart = *refusal;
    }
    if (!launch)
      return resolve(value, std::get<Conflict>(alone));
    if (auto [other, product] = findRepeatedProduct(*launch, groups.size());
        other)
      return resolve(value, {listCuts(product, *launch, other->launch),
                             "two launches need it, and a matmul is never "
                             "repeated"});
    groups.push_back({{value}, std::move(*launch), apart});
    setOwner(value, groups.size() - 1);
    displaced.emplace_back();
    return success();
  }

  /// `product` and the values that follow from it while `isKept` holds.
  static SmallVector<Value> findFollowers(Value product,
                                          function_ref<bool(Value)> isKept) {
    SetVector<Value> found;
    found.insert(product);
    for (size_t next = 0; next < found.size(); ++next)
      for (Operation *user : found[next].getUsers())
        found.insert_range(llvm::make_filter_range(user->getResults(), isKept));
    SmallVector<Value> followers = found.takeVector();
    llvm::sort(followers, isDefinedBefore);
    return followers;
  }

  /// What an earlier launch could store of `product`, so that `own` need not
  /// repeat it: the last codes that `own` makes of it, since they are small,
  /// and else the last value that both compute.
  static SmallVector<Value> listCuts(Value product, const Launch &own,
                                     const Launch &earlier) {
    auto isOwn = [&](Value value) { return own.computed.contains(value); };
    SmallVector<Value> cuts;
    for (Value value : findFollowers(product, isOwn))
      if (value.getDefiningOp<PackOp>() || encodes(value.getDefiningOp()))
        cuts = {value};
    cuts.push_back(findFollowers(product, [&](Value value) {
                     return isOwn(value) && earlier.computed.contains(value);
                   }).back());
    return cuts;
  }

  Value findNewCut(const Conflict &conflict) const {
    for (Value cut : conflict.cuts)
      if (isa<OpResult>(cut) &&
          !llvm::binary_search(stored, cut, isDefinedBefore))
        return cut;
    return {};
  }

  void store(Value cut, StringRef reason) {
    auto *next = llvm::lower_bound(stored, cut, isDefinedBefore);
    rewind(next - stored.begin());
    stored.insert(next, cut);
    reasons[cut] = reason;
  }

  LogicalResult resolve(Value value, const Conflict &conflict) {
    if (conflict.unsupported) {
      conflict.unsupported->emitOpError(conflict.reason);
      return failure();
    }
    if (Value cut = findNewCut(conflict)) {
      store(cut, conflict.reason);
      return success();
    }
    emitError(value.getLoc())
        << "no launch can compute this value: " << conflict.reason;
    return failure();
  }

  const Shapes &shapes;
  /// In program order.
  SmallVector<Value> stored;
  DenseMap<Value, StringRef> reasons;
  SmallVector<Group, 0> groups;
  DenseMap<Value, size_t> owners;
  /// For each product: the groups that compute it, or did before a rewind.
  DenseMap<Value, llvm::SmallSetVector<size_t, 2>> candidates;
  /// For each placed value: its group's launch before it joined, if it joined.
  std::vector<std::optional<Launch>> displaced;
};

/// Nothing needs computing for a result that has no elements.
void replaceEmptyResults(Operation *terminator) {
  OpBuilder builder(terminator);
  for (OpOperand &result : terminator->getOpOperands()) {
    Value value = result.get();
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (type && llvm::is_contained(type.getShape(), 0))
      result.set(tensor::EmptyOp::create(
          builder, value.getLoc(), type,
          buildDynamicSizes(builder, value.getLoc(), value)));
  }
}

/// Gives each result a value of its own, so that a launch can store it.
void separateResults(Operation *terminator) {
  OpBuilder builder(terminator);
  DenseSet<Value> seen;
  for (OpOperand &result : terminator->getOpOperands()) {
    Value value = result.get();
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (isa<OpResult>(value) && seen.insert(value).second)
      continue;
    if (type)
      result.set(tensor::CastOp::create(builder, terminator->getLoc(),
                                        value.getType(), value));
    else
      result.set(arith::BitcastOp::create(builder, terminator->getLoc(),
                                          value.getType(), value));
  }
}

/// Makes ops that only need a tensor's shape stop using the tensor, which may
/// never exist as a whole.
void detachShapes(func::FuncOp function, const Shapes &shapes) {
  auto builder = OpBuilder::atBlockBegin(&function.front());
  SmallVector<Value> sizes;
  for (Shapes::Size size : shapes.getSizes())
    sizes.push_back(tensor::DimOp::create(builder, function.getLoc(),
                                          function.getArgument(size.argument),
                                          size.dim));
  auto materialize = [&](AffineExpr extent, Location loc) -> Value {
    if (auto symbol = dyn_cast<AffineSymbolExpr>(extent))
      return sizes[symbol.getPosition()];
    return affine::AffineApplyOp::create(
        builder, loc, AffineMap::get(0, sizes.size(), extent), sizes);
  };
  for (Operation &op : function.front()) {
    auto dim = dyn_cast<tensor::DimOp>(op);
    if (dim && shapes.getIndexValue(dim))
      dim.replaceAllUsesWith(
          materialize(shapes.getIndexValue(dim), op.getLoc()));
    auto linalg = dyn_cast<linalg::LinalgOp>(op);
    if (!linalg)
      continue;
    for (OpOperand &operand : op.getOpOperands()) {
      auto type = dyn_cast<RankedTensorType>(operand.get().getType());
      if (!type || linalg.payloadUsesValueFromOperand(&operand) ||
          isa<BlockArgument>(operand.get()))
        continue;
      SmallVector<Value> extents;
      for (auto [i, extent] : llvm::enumerate(shapes.getShape(operand.get())))
        if (type.isDynamicDim(i))
          extents.push_back(materialize(extent, op.getLoc()));
      operand.set(tensor::EmptyOp::create(builder, op.getLoc(), type, extents));
    }
  }
}

SmallVector<FusionOp> buildFusions(Operation *terminator,
                                   ArrayRef<Group> groups) {
  SmallVector<FusionOp> fusions;
  IRMapping memory;
  for (const Group &group : groups) {
    OpBuilder builder(terminator);
    Location loc = group.stored.back().getLoc();
    auto fusion =
        FusionOp::create(builder, loc, ValueRange(group.stored).getTypes());
    builder.createBlock(&fusion.getRegion());
    SmallVector<Value> computed = llvm::to_vector(group.launch.computed);
    llvm::sort(computed, isDefinedBefore);
    IRMapping inside;
    auto readFromMemory = [&](ValueRange values) {
      for (Value value : values)
        if (memory.contains(value))
          inside.map(value, memory.lookup(value));
    };
    for (Value value : computed) {
      Operation *op = value.getDefiningOp();
      if (inside.contains(op))
        continue;
      op->walk([&](Operation *user) { readFromMemory(user->getOperands()); });
      builder.clone(*op, inside);
      readFromMemory(op->getResults());
    }
    qgemm::YieldOp::create(builder, loc,
                           llvm::map_to_vector(group.stored, [&](Value value) {
                             return inside.lookup(value);
                           }));
    memory.map(group.stored, fusion.getResults());
    fusions.push_back(fusion);
  }
  for (OpOperand &result : terminator->getOpOperands())
    result.set(memory.lookup(result.get()));
  return fusions;
}

LogicalResult fuse(func::FuncOp function) {
  if (!function.getOps<FusionOp>().empty())
    return success();
  if (failed(checkPrologueRows(function)))
    return failure();
  removeRedundantOps(function);
  replaceEmptyResults(function.front().getTerminator());
  // These extents go into the IR, which must hold for any sizes.
  FailureOr<Shapes> shapes =
      Shapes::infer(function, /*assumesMultiples=*/false);
  if (failed(shapes) || failed(eraseAssertions(function, *shapes)))
    return failure();
  Operation *terminator = function.front().getTerminator();
  for (Operation &op : function.front().without_terminator())
    if (!isMemoryEffectFree(&op))
      return op.emitOpError("is not supported: it has side effects");
  detachShapes(function, *shapes);
  separateResults(terminator);
  markLookups(function);

  shapes = Shapes::infer(function);
  if (failed(shapes))
    return failure();
  Partition partition(*shapes, terminator->getOperands());
  if (failed(partition.solve(function.front())))
    return failure();
  SmallVector<Remark, 0> remarks;
  if (givesRemarks(function))
    remarks = partition.explain();
  SmallVector<FusionOp> hosts, grouped,
      fusions = buildFusions(terminator, partition.getGroups());
  for (auto [group, fusion] : llvm::zip(partition.getGroups(), fusions)) {
    if (fusion != fusions.front() &&
        Prologue::suits(group.launch, function, *shapes))
      hosts.push_back(fusion);
    if (group.launch.groups && findMost(group.launch.domain[0], function))
      grouped.push_back(fusion);
  }
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (!isa<FusionOp>(op) && isOpTriviallyDead(&op))
      op.erase();

  DenseMap<Operation *, StringRef> refusals;
  if (failed(markPrologues(function, hosts, refusals)) ||
      failed(markClosings(function, grouped)))
    return failure();
  DenseSet<std::pair<Location, StringRef>> said;
  for (const Remark &remark : remarks) {
    Operation *own = fusions[remark.group];
    if (own->hasAttr(kPrologueAttr) ||
        (remark.isRead ? own->getNextNode() : own)->hasAttr(kClosingAttr) ||
        (!remark.isRead && own->getPrevNode()->hasAttr(kPrologueAttr)) ||
        !said.insert({remark.loc, remark.text}).second)
      continue;
    InFlightDiagnostic note = emitRemark(remark.loc, remark.text);
    if (StringRef why = refusals.lookup(own); !why.empty())
      note << "; its launch is no prologue, because " << why;
  }
  for (FusionOp fusion : llvm::reverse(fusions))
    if (fusion->use_empty())
      fusion.erase();
  return success();
}

struct Fuse : qgemm::impl::FusePassBase<Fuse> {
  void runOnOperation() override {
    if (failed(forEachTensorFunction(getOperation(), fuse)))
      signalPassFailure();
  }
};

} // namespace
