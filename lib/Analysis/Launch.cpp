#include "qgemm/Analysis/Launch.h"

#include "Alignment.h"

#include "qgemm/Analysis/Boxes.h"
#include "qgemm/Analysis/DataOffsets.h"
#include "qgemm/Analysis/Functions.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/Constants.h"
#include "qgemm/Dialect/TileOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Slices of slices can multiply the reads of a value; this stops that early.
constexpr size_t kMaxReads = 1 << 16;
constexpr int64_t kMinAccumulatorColumns = 64;

constexpr StringLiteral kOddResultMap =
    "is not supported: expected each parallel loop d to index the result as d, "
    "or with a static extent as a * d + b or (d + b) mod n";
constexpr StringLiteral kMatmulReads = "a matmul reads it";
constexpr StringLiteral kOddOrder =
    "its users combine or move elements that no tile of a matmul holds "
    "together; keep to a row, and to aligned blocks of up to 128 columns that "
    "are a power of two wide";

bool isReshape(Operation *op) {
  return isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
      op);
}

/// Whether `op` adds two tensors of floats, and does nothing else.
bool onlyAdds(Operation *op) {
  auto linalg = dyn_cast<linalg::LinalgOp>(op);
  if (!linalg)
    return isa<arith::AddFOp>(op);
  Block &body = *linalg.getBlock();
  auto sum = dyn_cast<arith::AddFOp>(body.front());
  return sum && body.getOperations().size() == 2 &&
         body.back().getOperand(0) == sum && sum.getLhs() != sum.getRhs();
}

ScheduleAttr findGivenSchedule(Operation *product) {
  ScheduleAttr own = ScheduleAttr::of(product);
  return own ? own : ScheduleAttr::of(product->getParentOfType<func::FuncOp>());
}

/// A schedule may have been written for a launch with less in it.
bool suitsGivenTile(const Launch &launch) {
  return llvm::all_of(launch.products, [&](Read read) {
    ScheduleAttr given = findGivenSchedule(read.first.getDefiningOp());
    auto pieces = [&] {
      return std::max<int64_t>(given.getParts(), 1) *
             std::max<int64_t>(given.getStrips(), 1);
    };
    return !given || (given.getRows() % launch.minTile[0] == 0 &&
                      given.getColumns() / pieces() % launch.minTile[1] == 0);
  });
}

class Tracer {
public:
  Tracer(const Shapes &shapes, Launch::IsMemory isMemory, Groups groups = {})
      : shapes(shapes), isMemory(isMemory) {
    launch.groups = groups;
  }

  std::variant<Launch, Conflict> trace(ArrayRef<Value> stored) {
    for (Value value : stored)
      if (!conflict)
        addOutput(value);
    visitAll();
    // Groups change what a point means, so the first ones start a new trace.
    if (metGroups && !launch.groups)
      return Tracer(shapes, isMemory, metGroups).trace(stored);
    return finish();
  }

  /// Takes the domain from the products, and not from the stored values. Gives
  /// a conflict only if storing something that needs no product resolves it.
  std::optional<std::variant<Launch, Conflict>>
  traceAligned(ArrayRef<Value> stored) {
    for (Value value : stored)
      launch.outputs.push_back(peel(value));
    SetVector<Value> followers = findFollowers(
        llvm::map_to_vector(launch.outputs,
                            [](const Output &o) { return o.read.first; }),
        shapes, isMemory);
    std::optional<std::variant<Launch, Conflict>> best;
    Groups groups;
    for (Value value : followers)
      groups = groups ? groups : findGroups(value);
    alignWithProducts(
        launch.outputs, followers, groups, shapes, [&](Launch aligned) {
          Tracer tracer(shapes, isMemory);
          tracer.launch = std::move(aligned);
          tracer.launch.computed = launch.computed;
          for (const Output &output : tracer.launch.outputs)
            tracer.enqueue(output.read);
          tracer.visitAll();
          // Columns that store nothing could still report an index as bad.
          if (tracer.metGroups ||
              (tracer.launch.hasIndices &&
               llvm::any_of(tracer.launch.outputs, [](const Output &o) {
                 return o.columns.has_value();
               })))
            return false;
          std::variant<Launch, Conflict> traced = tracer.finish();
          auto *found = std::get_if<Conflict>(&traced);
          if (found &&
              (found->cuts.empty() || followers.contains(found->cuts[0])))
            return false;
          if (!found && !suitsGivenTile(std::get<Launch>(traced)))
            return false;
          best = std::move(traced);
          return true;
        });
    return best;
  }

private:
  void visitAll() {
    while (!conflict && !worklist.empty())
      visit(worklist.pop_back_val());
  }

  std::variant<Launch, Conflict> finish() {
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

  void addDataOffsets() {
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

  /// Adds an input that is not read like the elements of a result.
  void share(Value input) {
    launch.inputs.insert(input);
    launch.sharedInputs.insert(input);
  }

  ReadRules rules() const { return launch.getRules(shapes); }

  bool follows(Value value, Rule rule) const {
    return !isMemory(value) && ReadRules::classify(value, shapes) == rule;
  }

  void cut(ArrayRef<Value> values, StringRef reason) {
    if (!conflict)
      conflict = {SmallVector<Value>(values), reason};
  }

  void reject(Operation *op, StringRef reason) {
    if (!conflict)
      conflict = {{}, reason, op};
  }

  void enqueue(Read read) {
    if (seen.insert(read).second)
      worklist.push_back(read);
    if (seen.size() > kMaxReads)
      reject(launch.outputs.front().read.first.getDefiningOp(),
             "needs more than 65536 tiles of intermediate values");
  }

  /// The operands that are read element for element, as matrices.
  SmallVector<Value> getAlignedOperands(Value value) const {
    SmallVector<Value> aligned;
    Shape matrix = shapes.getMatrixShape(value);
    ReadRules own(shapes, matrix);
    for (Read read : own.getOperandReads(own.readMatrix(value, {1, 1})))
      if (shapes.getMatrixShape(read.first) == matrix &&
          (isReshape(value.getDefiningOp()) ||
           read == own.readMatrix(read.first, {1, 1})))
        aligned.push_back(read.first);
    return aligned;
  }

  /// The nearest merge whose elements line up with those of `value`.
  Operation *findMerge(Value value) const {
    SetVector<Value> found;
    found.insert(value);
    for (size_t next = 0; next < found.size(); ++next) {
      if (follows(found[next], Rule::Merge))
        return found[next].getDefiningOp();
      if (!isMemory(found[next]))
        found.insert_range(getAlignedOperands(found[next]));
    }
    return nullptr;
  }

  /// The next output, without its place in the domain.
  Output peel(Value value) {
    auto peel = [&] {
      launch.computed.insert(value);
      value = value.getDefiningOp()->getOperand(0);
    };
    while (!isMemory(value) && isReshape(value.getDefiningOp()))
      peel();
    OrderAttr order;
    ScatterOp scatter;
    if (follows(value, Rule::Reorder)) {
      order = value.getDefiningOp<PackOp>().getOrderAttr();
      peel();
    } else if (follows(value, Rule::Scatter)) {
      scatter = value.getDefiningOp<ScatterOp>();
      launch.hasIndices = true;
      peel();
    }
    return {
        {value, {}}, {1, 1}, order, scatter, unsigned(launch.outputs.size())};
  }

  void addOutput(Value stored) {
    Output output = peel(stored);
    Value value = output.read.first;

    // The domain is that of the finest values that merge into this one.
    Extents step = {1, 1};
    Value finest = value;
    while (Operation *merge = findMerge(finest)) {
      std::optional<Extents> block = ReadRules::getMatrixBlock(merge, shapes);
      Shape source = shapes.getMatrixShape(merge->getOperand(0));
      // Without rows, nothing shows that a block stays inside a tile.
      if (!block || (source[0] == 0 && isa<BlockReduceOp>(merge)))
        break;
      Extents merged = {step[0] * (*block)[0], step[1] * (*block)[1]};
      if (!canMergeInTile(
              merged, getConstant(source[1]).value_or(ShapedType::kDynamic)))
        break;
      step = merged;
      finest = merge->getOperand(0);
    }
    Shape domain = shapes.getMatrixShape(finest);
    if (launch.outputs.empty())
      launch.domain = domain;
    else if (!llvm::equal(domain, launch.domain, areEqual))
      cut({}, "the results have different shapes");
    output.read = rules().readMatrix(value, step);
    output.step = step;
    launch.outputs.push_back(output);
    checkCoarse(value, step);
    enqueue(output.read);
    if (output.scatter)
      enqueue(rules().getIndexing(output.scatter, output.read).indices);
  }

  /// The products, merges and takes that the launch would compute for `value`.
  SmallVector<Value> findAnchors(Value value, bool passesMerges = true) const {
    SmallVector<Value> anchors;
    SetVector<Value> found;
    found.insert(value);
    for (size_t next = 0; next < found.size(); ++next) {
      Value at = found[next];
      if (isMemory(at) || follows(at, Rule::Source))
        continue;
      if (follows(at, Rule::Merge) || follows(at, Rule::Product) ||
          follows(at, Rule::PerGroup)) {
        anchors.push_back(at);
        if (passesMerges && follows(at, Rule::Merge))
          found.insert(at.getDefiningOp()->getOperand(0));
        continue;
      }
      if (follows(at, Rule::Take))
        anchors.push_back(at);
      for (Read read : rules().getOperandReads(rules().readMatrix(at, {1, 1})))
        found.insert(read.first);
    }
    return anchors;
  }

  /// A product has an element for each point, so it cannot be part of a value
  /// whose elements cover `step` points each.
  void checkCoarse(Value value, Extents step) {
    if (step == Extents{1, 1})
      return;
    for (Value anchor : findAnchors(value, /*passesMerges=*/false))
      if (follows(anchor, Rule::Product))
        cut(anchor, kOddOrder);
  }

  /// Moves a cut above elementwise ops that only lead here, so that what is
  /// stored is the value that others need too.
  Value raiseCut(Value value) const {
    Value raised = value;
    while (!isMemory(raised) && raised.hasOneUse()) {
      SmallVector<Value> operands = getAlignedOperands(raised);
      if (operands.size() != 1 || isMemory(operands[0]))
        break;
      raised = operands[0];
    }
    return raised;
  }

  /// A loop's body is plain arithmetic on values from memory.
  void enqueueInLoop(Read read, StringRef reason) {
    if (findAnchors(read.first).empty())
      enqueue(read);
    else
      cut({raiseCut(read.first), read.first}, reason);
  }

  void visit(Read read) {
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
      auto [source, clear, flip] = found->second;
      launch.minTile[1] = std::max(launch.minTile[1],
                                   int64_t(llvm::NextPowerOf2(clear | flip)));
      return enqueue(source);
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

  /// A launch with groups would never visit the rows that are to be filled.
  void visitFilled(ValueRange operands) {
    for (Value written : operands)
      if (llvm::any_of(findAnchors(written),
                       [](Value anchor) { return bool(Groups::of(anchor)); }))
        cut(written, "its rows in no group are filled there; the function "
                     "attribute qgemm.skip_unused_rows leaves them out");
  }

  void visitTaken(Value source) {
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

  SmallVector<Value> findFullCounts(Value value) const {
    SmallVector<Value> counts = Groups::of(value).findFullCounts(
        shapes, shapes.getMatrixShape(value)[0]);
    return llvm::any_of(counts, isMemory) ? SmallVector<Value>() : counts;
  }

  Groups findGroups(Value value) const {
    Groups groups = Groups::of(value);
    if (groups)
      if (SmallVector<Value> counts = findFullCounts(value); !counts.empty())
        groups.batchRows = Groups::getRowsOf(counts, shapes);
    return groups;
  }

  /// Whether the launch's tiles lie in the groups that `read` needs.
  bool joinGroups(Read read, Groups groups) {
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
      cut(value, "its rows are in groups, and are read in another order");
    else if (launch.groups && !(launch.groups == groups))
      cut(value, "the launch has other groups");
    else if (!launch.groups)
      metGroups = groups;
    if (groups.batchRows)
      launch.computed.insert_range(findFullCounts(value));
    else
      share(groups.entries);
    return !conflict;
  }

  /// Tiles skip the rows that are in no group, and must stay inside their own.
  void checkGroupedOutputs() {
    for (const Output &output : launch.outputs) {
      SmallVector<Value> anchors = findAnchors(output.read.first);
      llvm::erase_if(anchors, [](Value anchor) { return !Groups::of(anchor); });
      if (anchors.empty())
        cut({}, "it has rows that are in no group");
      else if (output.step[0] > 1 || launch.hasSerialReduction)
        cut(anchors, "it is reduced over rows of several groups");
    }
  }

  /// Has the launch compute `value`, if any launch can do that in passing.
  bool admit(Value value) {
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

  void checkBody(Operation *linalg) {
    for (Operation &op : linalg->getRegion(0).front().without_terminator())
      if (!OpTrait::hasElementwiseMappableTraits(&op) &&
          !isa<arith::ConstantOp, linalg::IndexOp>(op))
        reject(&op, "is not supported: expected an elementwise op, a constant "
                    "or linalg.index");
  }

  void visitMerge(Read read) {
    if (std::optional<LocalMerge> merge = launch.getLocalMerge(rules(), read)) {
      merges.push_back(read.first);
      if (*llvm::max_element(merge->resultStep) > kMaxMergedExtentAfterProduct)
        wideMerges.push_back(read.first);
      for (unsigned dim : {0, 1})
        launch.minTile[dim] =
            std::max(launch.minTile[dim], merge->resultStep[dim]);
      checkCoarse(merge->source.first, merge->sourceStep);
      return enqueue(merge->source);
    }
    bool isStored = llvm::any_of(launch.outputs, [&](const Output &output) {
      return output.read == read;
    });
    StringRef reason = "its blocks do not stay inside a tile of its users";
    if (!isStored || !read.first.getDefiningOp<BlockReduceOp>())
      return cut(read.first, reason);
    launch.hasSerialReduction = true;
    reason = "it is reduced over blocks that no tile holds";
    // Terms may be many more than the merged values that they repeat.
    Read terms = rules().getSerialRead(read);
    SmallVector<Value> anchors = findAnchors(terms.first);
    if (!anchors.empty() && llvm::all_of(anchors, [&](Value anchor) {
          return follows(anchor, Rule::Merge);
        })) {
      anchors.push_back(terms.first);
      return cut(anchors, reason);
    }
    enqueueInLoop(terms, reason);
  }

  /// Only a schedule that was written for a copy with K last does not suit.
  static bool suitsTransposed(ProductOp op) {
    ScheduleAttr given = findGivenSchedule(op);
    constexpr int64_t kPanel = 64;
    return !given || (given.getRun() <= SharedType::kPlainRun &&
                      given.getColumns() /
                              std::max<int64_t>(given.getParts(), 1) % kPanel ==
                          0);
  }

  bool canStage(Read product, unsigned side, AffineExpr rows) const {
    if (product.second.getResult(side).isFunctionOfDim(1 - side))
      return false;
    auto op = product.first.getDefiningOp<ProductOp>();
    Window window = rules().getWindow(product, side, rows, isMemory);
    Type element = getElementTypeOrSelf(window.buffer);
    if (!isMemory(window.buffer) ||
        shapes.getAlignment(window.buffer) != kVectorBytes)
      return false;
    std::optional<StridedRows> strided =
        describeRows(window.offset, window.rows, getStorageBytes(element),
                     SharedType::kPlainRun, window.isTransposed);
    // Only the kernel knows where a group's rows end.
    bool endsUnknown = side == 0 && launch.groups && !launch.groups.batchRows;
    if (!strided || (endsUnknown && (strided->outer || window.isTransposed)))
      return false;
    return !window.isTransposed ||
           (op.getMmaAtom().readsTransposed(element) &&
            strided->digits.size() == 1 && (side == 0 || suitsTransposed(op)));
  }

  void visitStaged(Read product, unsigned side) {
    Value value = product.first;
    Value operand = value.getDefiningOp()->getOperand(side);
    Read whole = rules().readMatrix(value, {1, 1});
    if (AffineExpr rows = shapes.getShape(value)[side];
        !canStage(whole, side, rows)) {
      Window window = rules().getWindow(whole, side, rows, isMemory);
      return cut(operand,
                 !isMemory(window.buffer)
                     ? "the tensor cores read their operands from memory, and "
                       "this one is computed"
                 : window.isTransposed
                     ? "these tensor cores read it with K last"
                     : "the tensor cores read their operands from memory, as "
                       "rows that are a multiple of 16 bytes apart");
    }
    if (!canStage(product, side, launch.domain[side]))
      return cut(value, kOddOrder);
    Window window =
        rules().getWindow(product, side, launch.domain[side], isMemory);
    launch.computed.insert_range(window.views);
    share(window.buffer);
  }

  /// Follows a value that is computed in registers, step by step along K.
  void visitDecoded(Read root, SetVector<Read> &loads) {
    if (!findAnchors(root.first).empty())
      return cut({raiseCut(root.first), root.first}, kMatmulReads);
    SetVector<Read> found;
    found.insert(root);
    for (size_t next = 0; next < found.size() && !conflict; ++next) {
      Read read = found[next];
      if (isMemory(read.first)) {
        loads.insert(read);
        share(read.first);
      } else if (found.size() > kMaxReads) {
        cut(root.first, kMatmulReads);
      } else if (admit(read.first)) {
        found.insert_range(rules().getOperandReads(read));
      }
    }
    // An earlier launch can encode the rows once, where each warp would here.
    auto isFromLaunch = [](Read read) { return isa<OpResult>(read.first); };
    if (&loads != &launch.operandLoads[0] || llvm::none_of(loads, isFromLaunch))
      return;
    for (Value value : llvm::make_first_range(found))
      if (!isMemory(value) && encodes(value.getDefiningOp()))
        cut(value, kMatmulReads);
  }

  /// Records the product and the loads of its operands in `loop`.
  void visitProduct(Read read, Launch &loop) {
    auto op = read.first.getDefiningOp<ProductOp>();
    MmaAtom atom = op.getMmaAtom();
    bool decodes = atom.computesOperands();
    loop.products.push_back(read);
    for (unsigned side : {0, 1}) {
      Value operand = op->getOperand(side);
      bool isDecoded = side == 1 && op.getDecodes();
      if ((decodes || isDecoded) &&
          read.second.getResult(side).isFunctionOfDim(1 - side))
        return cut(read.first, kOddOrder);
      for (Value factor : op.getFactors(side)) {
        if (decodes)
          visitDecoded(
              rules().getOperandRead(read, factor, side, op.getFactorDepth()),
              loop.factorLoads[side]);
        else
          enqueueInLoop(rules().getStepRead(read, factor, side), kMatmulReads);
      }
      if (atom.isElementwise())
        enqueueInLoop(rules().getStepRead(read, operand, side), kMatmulReads);
      else if (!atom.readsShared(side) || isDecoded)
        visitDecoded(rules().getOperandRead(read, operand, side),
                     loop.operandLoads[side]);
      else
        visitStaged(read, side);
    }
  }

  auto getLoop(Read read) const {
    auto op = read.first.getDefiningOp<ProductOp>();
    return std::make_tuple(op.getAtom(), op.getDepth(), op.promotesEachStep(),
                           op.getSumType(), op.getDecodes(),
                           getStorageBytes(getElementTypeOrSelf(op.getLhs())),
                           shapes.getShape(op.getLhs())[1]);
  }

  bool canFollow(Read read) const {
    auto op = read.first.getDefiningOp<ProductOp>();
    auto first = launch.products.front().first.getDefiningOp<ProductOp>();
    MmaAtom atom = op.getMmaAtom();
    auto getBytes = [](ProductOp of) {
      return getStorageBytes(getElementTypeOrSelf(of.getLhs()));
    };
    // Operands in registers have one layout for all loops.
    return op.getAtom() == first.getAtom() && !atom.isElementwise() &&
           !atom.takesScales() && atom.getSumStorage() == Storage::Registers &&
           !op.promotesEachStep() && !launch.groups &&
           op.getType().getElementType() == op.getSumType() &&
           getConstant(shapes.getShape(op.getLhs())[1]) &&
           (atom.readsShared(1) || getBytes(op) == getBytes(first)) &&
           getLoop(read) == getLoop(launch.followers.front().product);
  }

  /// If all that happens to the product is that it is added to what is known
  /// after the first loop, its sums can start from that.
  void findStart(Follower &follower) const {
    auto [value, map] = follower.product;
    Operation *sum = value.hasOneUse() ? *value.user_begin() : nullptr;
    if (!sum || sum->getNumResults() != 1 || !onlyAdds(sum) ||
        llvm::any_of(launch.outputs, [&](const Output &output) {
          return output.read.first == follower.product.first;
        }))
      return;
    Read total = {sum->getResult(0), map};
    if (!seen.contains(total) || launch.exchanges.contains(total))
      return;
    SmallVector<Read> terms = rules().getOperandReads(total);
    if (terms.size() != 2 || !llvm::is_contained(terms, follower.product))
      return;
    Read start = terms[terms[0] == follower.product];
    if (llvm::none_of(findAnchors(start.first), [](Value anchor) {
          return anchor.getDefiningOp()->hasAttr(kFollowsAttr);
        }))
      follower = {follower.product, start, total};
  }

  /// They are ordinary products if they have no loop to follow.
  void visitFollowers() {
    bool hasLoop =
        !launch.products.empty() &&
        llvm::all_of(launch.followers, [&](const Follower &follower) {
          return canFollow(follower.product);
        });
    Launch second;
    for (Follower &follower : launch.followers) {
      if (hasLoop)
        findStart(follower);
      visitProduct(follower.product, hasLoop ? second : launch);
    }
    if (!hasLoop)
      launch.followers.clear();
    visitAll();
  }

  void checkProducts() {
    size_t most = kMaxAccumulatorColumns / kMinAccumulatorColumns;
    if (launch.products.size() <= most &&
        launch.products.size() + launch.followers.size() > most)
      cut(launch.followers.front().product.first,
          "a launch has registers for four accumulators");
    for (auto [count, product] : llvm::enumerate(launch.products)) {
      if (launch.hasSerialReduction)
        cut(product.first, "a reduction in the launch has a loop of its own");
      if (getLoop(product) != getLoop(launch.products.front()))
        cut(product.first, "another matmul in the launch has another K loop");
      if (count >= most)
        cut(product.first, "a launch has registers for four accumulators");
    }
  }

  void checkTileSize() {
    auto [rows, columns] = launch.minTile;
    StringRef reason = "it is reduced over blocks that are larger than the "
                       "tile of the launch that computes it";
    if (rows * columns > kMaxMergedElements)
      return cut(merges, reason);
    int64_t products = launch.countAccumulators();
    if (products == 0 ||
        (std::max(rows, columns) <= kMaxMergedExtentAfterProduct &&
         columns * products <= kMaxAccumulatorColumns))
      return;
    // A merge that needs no product, such as an operand's scales, is small.
    SmallVector<Value> cuts =
        llvm::filter_to_vector(wideMerges, [&](Value merge) {
          return findAnchors(merge.getDefiningOp()->getOperand(0)).empty();
        });
    // So are the partial results that a wide merge combines.
    for (Value merge : wideMerges) {
      SmallVector<Value> parts = findAnchors(
          merge.getDefiningOp()->getOperand(0), /*passesMerges=*/false);
      if (llvm::all_of(parts,
                       [&](Value part) { return follows(part, Rule::Merge); }))
        for (Value part : parts)
          if (!llvm::is_contained(wideMerges, part))
            cuts.push_back(part);
    }
    for (Value merge : merges) {
      Value source = merge.getDefiningOp()->getOperand(0);
      SmallVector<Value> anchors = findAnchors(source);
      if (!anchors.empty() && llvm::all_of(anchors, [&](Value anchor) {
            return follows(anchor, Rule::Product);
          }))
        cuts.push_back(raiseCut(source));
    }
    llvm::append_range(cuts, llvm::make_first_range(launch.products));
    cut(cuts, reason);
  }

  const Shapes &shapes;
  Launch::IsMemory isMemory;
  Launch launch;
  std::optional<Conflict> conflict;
  Groups metGroups;
  SmallVector<Read> worklist;
  DenseSet<Read> seen;
  SmallVector<Value> merges, wideMerges;
};

} // namespace

std::variant<Launch, Conflict>
Launch::trace(ArrayRef<Value> stored, const Shapes &shapes, IsMemory isMemory) {
  std::variant<Launch, Conflict> traced =
      Tracer(shapes, isMemory).trace(stored);
  if (auto *conflict = std::get_if<Conflict>(&traced);
      conflict && !conflict->unsupported)
    if (auto aligned = Tracer(shapes, isMemory).traceAligned(stored))
      return std::move(*aligned);
  return traced;
}

std::optional<LocalMerge> Launch::getLocalMerge(const ReadRules &rules,
                                                Read read) const {
  auto found = merges.find(read);
  return found == merges.end() ? rules.getLocalMerge(read) : found->second;
}

SmallVector<Read> Launch::getAllProducts() const {
  SmallVector<Read> all = products;
  for (const Follower &follower : followers)
    all.push_back(follower.product);
  return all;
}

int64_t Launch::countAccumulators() const {
  return int64_t(products.size()) +
         llvm::count_if(followers, [](const Follower &follower) {
           return !follower.total.first;
         });
}

bool qgemm::canMergeInTile(Extents block, int64_t columns) {
  int64_t kept = ShapedType::isDynamic(columns)
                     ? kCoalescedColumns
                     : std::min<int64_t>(llvm::bit_ceil<uint64_t>(columns),
                                         kCoalescedColumns);
  return block[0] <= kMaxMergedElements / std::max(block[1], kept);
}

bool qgemm::encodes(Operation *op) {
  return op
      ->walk([](Operation *inner) {
        auto convert = dyn_cast<ConvertOp>(inner);
        return isa<StochasticRoundOp>(inner) ||
                       (convert && convert.getSaturate())
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

bool qgemm::isInputOf(FusionOp fusion, Value value) {
  return value.getParentBlock() != fusion.getBody();
}

FailureOr<Launch> Launch::trace(FusionOp fusion, const Shapes &shapes) {
  SmallVector<Value> stored = fusion.getBody()->back().getOperands();
  std::variant<Launch, Conflict> traced = trace(
      stored, shapes, [&](Value value) { return isInputOf(fusion, value); });
  if (auto *conflict = std::get_if<Conflict>(&traced)) {
    if (conflict->unsupported)
      return conflict->unsupported->emitOpError(conflict->reason);
    return fusion.emitOpError("cannot be one launch: ") << conflict->reason;
  }
  return std::get<Launch>(std::move(traced));
}
