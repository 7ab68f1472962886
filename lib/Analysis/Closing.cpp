#include "qgemm/Analysis/Closing.h"

#include "qgemm/Analysis/Prologue.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/Reshapes.h"
#include "qgemm/Dialect/TileOps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

AffineExpr qgemm::findRowOfColumn(AffineExpr offset, AffineExpr columns) {
  AffineExpr column = getAffineDimExpr(1, offset.getContext());
  AffineExpr start = simplify(offset.replace(column, column * 0));
  if (!areEqual(offset, start + column))
    return {};
  return start == 0 ? start : divideExactly(start, columns);
}

static bool storesPlainly(const Launch &launch) {
  return launch.dataOffsets.empty() &&
         llvm::all_of(launch.outputs, [](const Output &output) {
           return !output.order && !output.scatter && !output.columns &&
                  output.step == Extents{1, 1};
         });
}

/// Whether it is a grouped matmul that leaves all of its results in the rows
/// and columns of their tiles.
static bool canHost(FusionOp host, const Launch &launch, const Shapes &shapes) {
  if (launch.products.empty() || !launch.groups || launch.groups.batchRows ||
      !storesPlainly(launch) || readsOverwritten(host, launch))
    return false;
  ReadRules rules = launch.getRules(shapes);
  return llvm::all_of(launch.outputs, [&](const Output &output) {
    return areEqual(rules.getOffset(output.read),
                    rules.getRow() * launch.domain[1] +
                        getAffineDimExpr(1, host.getContext()));
  });
}

/// Whether `read`, which is one of `traced`, needs no result of `host` in
/// another column than its own.
static bool staysInColumn(Read read, FusionOp host, const Launch &traced,
                          const ReadRules &rules) {
  AffineExpr columns = traced.domain[1];
  if (read.first.getDefiningOp() == host)
    return bool(findRowOfColumn(rules.getOffset(read), columns));
  auto take = read.first.getDefiningOp<TakeOp>();
  if (!take || !traced.computed.contains(take))
    return true;
  Value source = take.getSource();
  while (traced.computed.contains(source) && isReshape(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  Indexing indexing = rules.getIndexing(take, read);
  return source.getDefiningOp() != host ||
         (findRowOfColumn(indexing.offset, columns) &&
          divideExactly(indexing.stride, columns));
}

/// Whether only `fusion` needs the results of `host`, and it only combines
/// their rows.
static bool combinesRows(FusionOp host, const Launch &launch, FusionOp fusion,
                         const Launch &traced, const Shapes &shapes) {
  if (!canHost(host, launch, shapes) || fusion->hasAttr(kPrologueAttr) ||
      !traced.products.empty() || traced.groups || traced.hasSerialReduction ||
      traced.minTile != Extents{1, 1} || !storesPlainly(traced) ||
      !traced.loopLoads.empty() || !getConstant(traced.domain[1]) ||
      traced.domain[1] != launch.domain[1] ||
      !llvm::all_of(host->getUsers(),
                    [&](Operation *user) { return fusion->isAncestor(user); }))
    return false;
  ReadRules rules = traced.getRules(shapes);
  SetVector<Read> reads;
  for (const Output &output : traced.outputs)
    reads.insert(output.read);
  for (size_t next = 0; next < reads.size(); ++next) {
    Read read = reads[next];
    if (!staysInColumn(read, host, traced, rules))
      return false;
    if (!traced.computed.contains(read.first))
      continue;
    if (Reduction(read.first.getDefiningOp()))
      return false;
    reads.insert_range(rules.getOperandReads(read));
  }
  return true;
}

/// Whether its blocks can take tile after tile, and each row has a tile.
static bool canClose(const Launch &launch) {
  MmaAtom atom =
      launch.products.front().first.getDefiningOp<ProductOp>().getMmaAtom();
  return launch.groups.grouping.getKind() == GroupKind::Indices &&
         !atom.isElementwise() && !atom.runsAlone();
}

/// Only one block stores the results of a prologue, and no other waits for it.
static bool readsPrologue(FusionOp host, const Launch &traced) {
  for (Operation *op = host->getPrevNode(); op && op->hasAttr(kPrologueAttr);
       op = op->getPrevNode())
    if (llvm::any_of(op->getResults(), [&](Value result) {
          return traced.inputs.contains(result);
        }))
      return true;
  return false;
}

static bool isWanted(const Closing &closing, func::FuncOp function) {
  auto given = function->getAttrOfType<IntegerAttr>(kClosingRowsAttr);
  return !given || given.getValue().uge(closing.rows);
}

std::optional<Closing> Closing::find(FusionOp host, const Launch &launch,
                                     FusionOp fusion, Launch traced,
                                     const Shapes &shapes) {
  auto function = host->getParentOfType<func::FuncOp>();
  if (!combinesRows(host, launch, fusion, traced, shapes) ||
      !canClose(launch) ||
      llvm::any_of(
          host->getResults(),
          [&](Value result) { return traced.sharedInputs.contains(result); }) ||
      readsPrologue(host, traced) ||
      !haveRowsTogether(traced, launch, function))
    return std::nullopt;
  int64_t rows = findMost(traced.domain[0], function);
  Closing closing = {host, fusion, std::move(traced), rows,
                     findMost(launch.domain[0], function)};
  if (rows < 1 || rows > kMaxPrologueRows || !isWanted(closing, function))
    return std::nullopt;
  return closing;
}

FailureOr<std::optional<Closing>>
Closing::trace(FusionOp host, const Launch &launch, const Shapes &shapes) {
  if (host->hasAttr(kClosingAttr) &&
      !isa_and_present<FusionOp>(host->getPrevNode()))
    return host.emitOpError("is a closing, but no fusion comes before it");
  auto next = dyn_cast_if_present<FusionOp>(host->getNextNode());
  if (!next || !next->hasAttr(kClosingAttr))
    return std::optional<Closing>();
  FailureOr<Launch> traced = Launch::trace(next, shapes);
  if (failed(traced))
    return failure();
  std::optional<Closing> closing =
      find(host, launch, next, std::move(*traced), shapes);
  if (!closing)
    return next.emitOpError(
        "is a closing, but does not just combine the few rows of a matmul "
        "with indices");
  return closing;
}

bool Closing::isInCluster() const { return hostRows <= kMaxClusterBlocks; }

int64_t Closing::countBytes(int64_t columns) const {
  int64_t bytes = 0;
  for (Value result : host->getResults())
    bytes += hostRows * columns * getStorageBytes(getElementTypeOrSelf(result));
  return isInCluster() ? bytes : 0;
}

bool qgemm::suitsSlabs(FusionOp host, const Launch &launch, const Launch &next,
                       const Shapes &shapes) {
  auto fusion = dyn_cast_if_present<FusionOp>(host->getNextNode());
  Operation *before = host->getPrevNode();
  return fusion && !fusion->hasAttr(kClosingAttr) &&
         !(before && before->hasAttr(kPrologueAttr)) &&
         combinesRows(host, launch, fusion, next, shapes);
}

bool qgemm::suitsDiscards(FusionOp host, const Launch &launch,
                          const Launch &next, const Shapes &shapes) {
  if (!suitsSlabs(host, launch, next, shapes) ||
      llvm::any_of(host.getResults(), [&](Value result) {
        return next.sharedInputs.contains(result);
      }))
    return false;
  // Each row of `next` has so many neighbouring rows to itself.
  AffineExpr share = divideExactly(launch.domain[0], next.domain[0]);
  int64_t each = share ? getConstant(share).value_or(0) : 0;
  ReadRules rules = next.getRules(shapes);
  return llvm::all_of(next.loads, [&](Read read) {
    if (read.first.getDefiningOp() != host)
      return true;
    AffineExpr row = findRowOfColumn(rules.getOffset(read), next.domain[1]);
    std::optional<int64_t> own =
        getConstant(simplify(row - rules.getRow() * each));
    return own >= 0 && own < each;
  });
}
