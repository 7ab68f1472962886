#include "qgemm/Analysis/Prologue.h"

#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Dialect/Reshapes.h"
#include "qgemm/Dialect/TileOps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

static constexpr int64_t kBankBytes = 128;
/// On an H200, so many elements take a block as long as a launch of their own
/// takes.
static constexpr int64_t kMostElements = 8192;
/// A block of a grouped matmul stays for many tiles, and its ring fills
/// meanwhile.
static constexpr int64_t kMostElementsOfGroups = 32768;

/// The values of `expr` in the range of `function`; none if those are not
/// known, or too many.
static SmallVector<int64_t> listValues(AffineExpr expr, Operation *function) {
  constexpr int64_t kMostSizes = 1024;
  auto range = function->getAttrOfType<DenseI64ArrayAttr>(kRangeAttr);
  if (!getRangeEnd(function) || range[0] < 0 || range[1] < 0 ||
      range[2] < range[1] || range[2] > kMostSizes) {
    std::optional<int64_t> value = getConstant(expr);
    return value ? SmallVector<int64_t>{*value} : SmallVector<int64_t>();
  }
  SmallVector<int64_t> values;
  for (int64_t size : llvm::seq_inclusive(range[1], range[2])) {
    std::optional<int64_t> value = getConstant(expr.replace(
        getAffineSymbolExpr(range[0], expr.getContext()), expr * 0 + size));
    if (!value)
      return {};
    values.push_back(*value);
  }
  return values;
}

int64_t qgemm::findMost(AffineExpr expr, Operation *function) {
  SmallVector<int64_t> values = listValues(expr, function);
  return values.empty() ? 0 : *llvm::max_element(values);
}

bool qgemm::haveRowsTogether(const Launch &one, const Launch &other,
                             Operation *function) {
  return llvm::equal(listValues(one.domain[0], function),
                     listValues(other.domain[0], function),
                     [](int64_t a, int64_t b) { return (a > 0) == (b > 0); });
}

bool qgemm::readsOverwritten(FusionOp fusion, const Launch &launch) {
  auto function = fusion->getParentOfType<func::FuncOp>();
  return llvm::any_of(
      llvm::seq(function.getNumResults()), [&](unsigned result) {
        return launch.inputs.contains(getInPlaceArgument(function, result));
      });
}

static Shape getLhsShape(const Launch &launch, const Shapes &shapes) {
  return shapes.getShape(
      launch.products.front().first.getDefiningOp<ProductOp>().getLhs());
}

int64_t LocalValue::getPitch(int64_t run) const {
  if (rows == 1 || length * elementBytes < kBankBytes)
    return length;
  // Four lanes share a row, and read up to a vector each.
  int64_t own = run * elementBytes;
  int64_t skew = own >= 4 && own <= kVectorBytes ? 4 * own : kVectorBytes;
  return (int64_t(llvm::alignTo(length * elementBytes, kBankBytes)) + skew) /
         elementBytes;
}

Extents Prologue::Step::chooseTile(int64_t warps) const {
  constexpr int64_t kElementsOfThread = 16;
  auto area =
      int64_t(llvm::bit_floor<uint64_t>(warps)) * kWarpSize * kElementsOfThread;
  auto choose = [&](unsigned dim, int64_t other) {
    return std::max(
        launch.minTile[dim],
        std::min(int64_t(llvm::bit_ceil<uint64_t>(most[dim])), area / other));
  };
  int64_t columns = choose(1, launch.minTile[0]);
  return {choose(0, columns), columns};
}

Prologue::Prologue(FusionOp host, const Launch &launch, const Shapes &shapes)
    : host(host), launch(&launch), shapes(&shapes) {}

bool Prologue::suits(const Launch &launch, func::FuncOp function,
                     const Shapes &shapes) {
  if (launch.products.empty())
    return false;
  Shape lhs = getLhsShape(launch, shapes);
  int64_t rows = findMost(lhs[0], function);
  int64_t k = getConstant(lhs[1]).value_or(0);
  int64_t columns = getConstant(launch.domain[1]).value_or(0);
  if (rows < 1 || rows > kMaxPrologueRows || k < 1 || columns < 1)
    return false;
  if (auto given = function->getAttrOfType<IntegerAttr>(kPrologueRowsAttr))
    return given.getValue().uge(rows);
  // More columns are several blocks for each SM. Groups may be all that a
  // prologue computes, so there each step is judged on its own.
  constexpr int64_t kMostColumns = 1 << 15;
  return columns <= kMostColumns &&
         (rows == 1 || launch.groups || rows * k <= kMostElements);
}

FailureOr<Prologue> Prologue::trace(FusionOp host, const Launch &launch,
                                    const Shapes &shapes) {
  Prologue prologue(host, launch, shapes);
  if (host->hasAttr(kPrologueAttr)) {
    if (!isa_and_present<FusionOp>(host->getNextNode()))
      return host.emitOpError("is a prologue, but no fusion comes next");
    return prologue;
  }
  for (Operation *op = host->getPrevNode();
       isa_and_present<FusionOp>(op) && op->hasAttr(kPrologueAttr);
       op = op->getPrevNode()) {
    FailureOr<Launch> traced = Launch::trace(cast<FusionOp>(op), shapes);
    if (failed(traced))
      return failure();
    if (std::optional<StringRef> refusal =
            prologue.prepend(cast<FusionOp>(op), std::move(*traced)))
      return op->emitOpError("cannot be a prologue, because ") << *refusal;
  }
  return prologue;
}

bool Prologue::isInside(Operation *user) const {
  auto fusion = user->getParentOfType<FusionOp>();
  return fusion == host || llvm::any_of(steps, [&](const Step &step) {
           return step.fusion == fusion;
         });
}

bool Prologue::escapes(Value result) const {
  return !llvm::all_of(result.getUsers(),
                       [&](Operation *user) { return isInside(user); });
}

int64_t Prologue::countBytes() const {
  int64_t bytes = 0;
  for (const LocalValue &local : llvm::make_second_range(locals))
    bytes += int64_t(
        llvm::alignTo(local.rows * local.elementBytes *
                          local.getPitch(kVectorBytes / local.elementBytes),
                      kBankBytes));
  return bytes;
}

/// Whether no take reads `value`, and no groups but from `entries` itself.
static bool isOnlyLoaded(Value value, Value entries,
                         function_ref<bool(Operation *)> counts) {
  return llvm::all_of(value.getUsers(), [&](Operation *user) {
    if (!counts(user))
      return true;
    if (isReshape(user))
      return isOnlyLoaded(user->getResult(0), Value(), counts);
    auto take = dyn_cast<TakeOp>(user);
    return !(take && take.getSource() == value) &&
           (value == entries || user->getNumResults() != 1 ||
            Groups::of(user->getResult(0)).entries != value);
  });
}

std::optional<StringRef> Prologue::checkAccesses(const Step &step) const {
  if (readsOverwritten(step.fusion, step.launch))
    return "every thread block would read an argument that a result "
           "overwrites";
  // Only indices make sure that rows have tiles, and so a block to store them.
  bool hasIndices =
      launch->groups && launch->groups.grouping.getKind() == GroupKind::Indices;
  for (Value result : step.fusion->getResults()) {
    if (!isOnlyLoaded(result, hasIndices ? launch->groups.entries : Value(),
                      [&](Operation *op) { return isInside(op); }))
      return "the launch reads its results at indices that are data";
    if (launch->groups && !hasIndices && escapes(result))
      return "others need its results too, and the matmul has groups";
  }
  return std::nullopt;
}

/// The elements of `shape` for each of `rows`; 0 if it does not start with
/// those.
static int64_t findRowLength(ArrayRef<AffineExpr> shape, AffineExpr rows) {
  AffineExpr leading = rows * 0 + 1, length = leading;
  for (; !shape.empty() && !areEqual(leading, rows); shape = shape.drop_front())
    leading = leading * shape.front();
  for (AffineExpr extent : shape)
    length = length * extent;
  return areEqual(leading, rows) ? getConstant(length).value_or(0) : 0;
}

std::optional<StringRef> Prologue::prepend(FusionOp fusion, Launch traced) {
  auto function = host->getParentOfType<func::FuncOp>();
  if (!suits(*launch, function, *shapes))
    return "no matmul with few rows follows";
  auto product = launch->products.front().first.getDefiningOp<ProductOp>();
  MmaAtom atom = product.getMmaAtom();
  if (atom.isElementwise() || atom.readsShared(0))
    return "the matmul's atom does not take its rows in registers";
  if (isBatchInvariant(product))
    return "the matmul is batch-invariant";
  if (!traced.products.empty() || traced.groups || traced.hasSerialReduction)
    return "it has a loop of its own";
  if (!traced.dataOffsets.empty() ||
      llvm::any_of(traced.outputs, [](const Output &output) {
        return output.order || output.scatter || output.columns;
      }))
    return "it moves elements to other places";

  // It must have work exactly if the host has tiles.
  Shape lhs = getLhsShape(*launch, *shapes);
  int64_t rows = findMost(lhs[0], function);
  Extents most = {findMost(traced.domain[0], function),
                  getConstant(traced.domain[1]).value_or(0)};
  if (most[0] < 1 || most[1] < 1 ||
      most[0] > 2 * rows * getConstant(lhs[1]).value_or(0) / most[1] ||
      traced.minTile[0] > int64_t(llvm::bit_ceil<uint64_t>(most[0])) ||
      !haveRowsTogether(traced, *launch, function))
    return "it covers more than the matmul's rows";
  if (launch->groups && rows > 1 && most[0] * most[1] > kMostElementsOfGroups &&
      !function->hasAttr(kPrologueRowsAttr))
    return "it takes longer than a launch of its own";

  Step step = {fusion, std::move(traced), most};
  if (std::optional<StringRef> refusal = checkAccesses(step))
    return refusal;
  llvm::MapVector<Value, LocalValue> before = locals;
  for (Value result : fusion.getResults()) {
    if (llvm::none_of(result.getUsers(),
                      [&](Operation *user) { return isInside(user); }))
      continue;
    int64_t bytes = getStorageBytes(getElementTypeOrSelf(result));
    Shape matrix = shapes->getMatrixShape(result);
    int64_t length = result == launch->groups.entries
                         ? 0
                         : findRowLength(shapes->getShape(result), lhs[0]);
    locals[result] =
        length > 0
            ? LocalValue{rows, length, bytes}
            : LocalValue{1, findMost(matrix[0] * matrix[1], function), bytes};
  }
  // The rest is for the weights.
  constexpr int64_t kMostBytes = 132 << 10;
  if (countBytes() > kMostBytes || llvm::any_of(locals, [](auto local) {
        return local.second.length < 1;
      })) {
    locals = std::move(before);
    return "its results take too much shared memory";
  }
  steps.insert(steps.begin(), std::move(step));
  return std::nullopt;
}
