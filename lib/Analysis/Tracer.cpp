#include "Tracer.h"

#include "Alignment.h"

#include "qgemm/Analysis/DataOffsets.h"
#include "qgemm/Analysis/Functions.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/Constants.h"
#include "qgemm/Dialect/TileOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qgemm;

static constexpr StringLiteral kOddResultMap =
    "is not supported: expected each parallel loop d to index the result as d, "
    "or with a static extent as a * d + b or (d + b) mod n";

std::variant<Launch, Conflict> Tracer::trace(ArrayRef<Value> stored) {
  for (Value value : stored)
    if (!conflict)
      addOutput(value);
  visitAll();
  // Groups change what a point means, so the first ones start a new trace.
  if (metGroups && !launch.groups)
    return Tracer(shapes, isMemory, metGroups).trace(stored);
  return finish();
}

std::optional<std::variant<Launch, Conflict>>
Tracer::traceAligned(ArrayRef<Value> stored, Conflict &plain) {
  for (Value value : stored)
    launch.outputs.push_back(peel(value));
  SetVector<Value> dependents = findDependents(
      llvm::map_to_vector(launch.outputs,
                          [](const Output &o) { return o.read.first; }),
      shapes, isMemory);
  std::optional<std::variant<Launch, Conflict>> best;
  Groups groups;
  for (Value value : dependents)
    groups = groups ? groups : findGroups(value);
  alignWithProducts(
      launch.outputs, dependents, groups, shapes, [&](Launch aligned) {
        Tracer tracer(shapes, isMemory);
        tracer.launch = std::move(aligned);
        tracer.launch.computed = launch.computed;
        tracer.launch.hasIndices = launch.hasIndices;
        tracer.visitOutputs();
        if (tracer.metGroups || tracer.mayMisreport(dependents))
          return false;
        std::variant<Launch, Conflict> traced = tracer.finish();
        auto *found = std::get_if<Conflict>(&traced);
        if (!tracer.oddBlockObstacle.empty())
          plain.reason = tracer.oddBlockObstacle;
        if (found &&
            (found->cuts.empty() || dependents.contains(found->cuts[0])))
          return false;
        if (!found && !suitsGivenTile(std::get<Launch>(traced)))
          return false;
        best = std::move(traced);
        return true;
      });
  return best;
}

void Tracer::visitOutputs() {
  for (const Output &output : launch.outputs) {
    enqueue(output.read);
    if (output.scatter)
      enqueue(rules().getIndexing(output.scatter, output.read).indices);
    visitAll();
  }
}

void Tracer::holdColumns(int64_t columns) {
  // The four lanes of a row each hold two columns at least.
  constexpr int64_t kLeastOddUnit = 8;
  launch.minTile[1] = std::min(
      std::lcm(launch.minTile[1], llvm::isPowerOf2_64(columns)
                                      ? columns
                                      : std::lcm(columns, kLeastOddUnit)),
      kMaxExtent);
}

bool Tracer::mayMisreport(const SetVector<Value> &dependents) const {
  for (const Output &output : launch.outputs)
    if (ScatterOp scatter = output.scatter;
        scatter &&
        !llvm::all_of(findAnchors(scatter.getIndices()), [&](Value anchor) {
          return follows(anchor, Rule::Take);
        }))
      return true;
  return llvm::any_of(launch.outputs,
                      [](const Output &o) { return o.columns.has_value(); }) &&
         llvm::any_of(dependents,
                      [&](Value value) { return follows(value, Rule::Take); });
}

void Tracer::visitAll() {
  while (!conflict && !worklist.empty())
    visit(worklist.pop_back_val());
}

std::variant<Launch, Conflict> Tracer::finish() {
  if (!conflict)
    visitFollowers();
  if (!conflict)
    addDataOffsets();
  if (!conflict && launch.groups)
    checkGroupedOutputs();
  if (!conflict)
    checkProducts();
  if (!conflict)
    checkTileSize();
  if (conflict)
    return std::move(*conflict);
  return std::move(launch);
}

void Tracer::addDataOffsets() {
  for (Value value : launch.computed)
    launch.dataOffsets.insert_range(
        shapes.getDataOffsets(value.getDefiningOp()));
  for (unsigned number : launch.dataOffsets)
    for (Value part :
         findOffsetOps(shapes.getDataOffsets()[number].value, shapes)
             .value_or(SetVector<Value>()))
      if (std::optional<Scalar> scalar = findScalar(part))
        share(scalar->argument);
}

void Tracer::share(Value input) {
  launch.inputs.insert(input);
  launch.sharedInputs.insert(input);
}

void Tracer::cut(ArrayRef<Value> values, StringRef reason) {
  if (!conflict)
    conflict = {SmallVector<Value>(values), reason};
}

void Tracer::reject(Operation *op, StringRef reason) {
  if (!conflict)
    conflict = {{}, reason, op};
}

void Tracer::enqueue(Read read) {
  if (seen.insert(read).second)
    worklist.push_back(read);
  if (seen.size() > kMaxReads)
    reject(launch.outputs.front().read.first.getDefiningOp(),
           "needs more than 65536 tiles of intermediate values");
}

void Tracer::enqueueInLoop(Read read, StringRef reason) {
  if (findAnchors(read.first).empty())
    enqueue(read);
  else
    cut({raiseCut(read.first), read.first}, reason);
}

void Tracer::visit(Read read) {
  Value value = read.first;
  if (isMemory(value)) {
    bool isInLoop = read.second.getNumSymbols() > rules().countSymbols();
    (isInLoop ? launch.loopLoads : launch.loads).push_back(read);
    launch.inputs.insert(value);
    if (isInLoop)
      share(value);
    return;
  }
  if (auto found = launch.exchanges.find(read);
      found != launch.exchanges.end()) {
    holdColumns(int64_t(found->second.columns.size()));
    return enqueue(found->second.source);
  }
  if (!admit(value))
    return;
  if (Groups groups = findGroups(value); groups && !joinGroups(read, groups))
    return;
  if (follows(value, Rule::Merge))
    return visitMerge(read);
  if (follows(value, Rule::Product) &&
      value.getDefiningOp()->hasAttr(kFollowsAttr))
    return launch.followers.push_back({read});
  if (follows(value, Rule::Product))
    return visitProduct(read, launch);
  if (value.getDefiningOp()->hasAttr(kFillsRowsAttr))
    visitFilled(value.getDefiningOp()->getOperands().take_front());
  launch.hasIndices |= follows(value, Rule::Take);
  if (follows(value, Rule::Take))
    visitTaken(value.getDefiningOp<TakeOp>().getSource());
  for (Read operand : rules().getOperandReads(read))
    enqueue(operand);
}

void Tracer::visitFilled(ValueRange operands) {
  for (Value written : operands)
    if (llvm::any_of(findAnchors(written),
                     [](Value anchor) { return bool(Groups::of(anchor)); }))
      cut(written, "its rows in no group are filled there; the function "
                   "attribute qgemm.skip_unused_rows leaves them out");
}

void Tracer::visitTaken(Value source) {
  while (!isMemory(source) && isReshape(source.getDefiningOp())) {
    launch.computed.insert(source);
    source = source.getDefiningOp()->getOperand(0);
  }
  auto constant = source.getDefiningOp<arith::ConstantOp>();
  if (isMemory(source))
    share(source);
  else if (constant && getDenseNumbers(constant.getValue()) &&
           cast<ShapedType>(source.getType()).getNumElements() > 0)
    launch.computed.insert(source);
  else
    cut(source, "it is read at indices that are data");
}

SmallVector<Value> Tracer::findFullCounts(Value value) const {
  SmallVector<Value> counts =
      Groups::of(value).findFullCounts(shapes, shapes.getMatrixShape(value)[0]);
  return llvm::any_of(counts, isMemory) ? SmallVector<Value>() : counts;
}

Groups Tracer::findGroups(Value value) const {
  Groups groups = Groups::of(value);
  if (groups)
    if (SmallVector<Value> counts = findFullCounts(value); !counts.empty())
      groups.batchRows = Groups::getRowsOf(counts, shapes);
  return groups;
}

bool Tracer::joinGroups(Read read, Groups groups) {
  Value value = read.first;
  Shape shape = shapes.getShape(value);
  AffineExpr row =
      linearize(value.getContext(), read.second.getResults().drop_back(),
                ArrayRef(shape).drop_back());
  if (!groups.batchRows &&
      (groups.count < 1 || groups.count > GroupingAttr::kMaxGroups))
    reject(value.getDefiningOp(), "is not supported: expected a static count "
                                  "of 1 to 1024 groups, unless all are full");
  else if (!groups.batchRows && !isMemory(groups.entries))
    cut(groups.entries, "it says which rows a launch's tiles take");
  else if (!areEqual(shapes.getMatrixShape(value)[0], launch.domain[0]) ||
           !areEqual(row, rules().getRow()))
    cut({lowerCut(value), value},
        "its rows are in groups, and are read in another order");
  else if (launch.groups && !(launch.groups == groups))
    cut({lowerCut(value), value}, "the launch has other groups");
  else if (!launch.groups)
    metGroups = groups;
  if (groups.batchRows)
    launch.computed.insert_range(findFullCounts(value));
  else
    share(groups.entries);
  return !conflict;
}

void Tracer::checkGroupedOutputs() {
  for (const Output &output : launch.outputs) {
    SmallVector<Value> anchors = findAnchors(output.read.first);
    llvm::erase_if(anchors, [](Value anchor) { return !Groups::of(anchor); });
    if (anchors.empty())
      cut({}, "it has rows that are in no group");
    else if (output.step[0] > 1 || launch.hasSerialReduction)
      cut(anchors, "it is reduced over rows of several groups");
  }
}

bool Tracer::admit(Value value) {
  launch.computed.insert(value);
  if (follows(value, Rule::Unsupported))
    reject(value.getDefiningOp(), value.getDefiningOp<linalg::LinalgOp>()
                                      ? StringRef(kOddResultMap)
                                      : "is not supported");
  else if (follows(value, Rule::Reorder))
    cut(value, "a matrix is reordered on its way to memory");
  else if (follows(value, Rule::Scatter))
    cut(value, "it is written at indices that are data");
  else if (follows(value, Rule::Linalg))
    checkBody(value.getDefiningOp());
  else if (follows(value, Rule::Lookup))
    visitTaken(value.getDefiningOp()->getOperand(0));
  return !conflict;
}

void Tracer::checkBody(Operation *linalg) {
  for (Operation &op : linalg->getRegion(0).front().without_terminator())
    if (!OpTrait::hasElementwiseMappableTraits(&op) &&
        !isa<arith::ConstantOp, linalg::IndexOp>(op))
      reject(&op, "is not supported: expected an elementwise op, a constant "
                  "or linalg.index");
}
