#include "qgemm/Analysis/Closing.h"

#include "qgemm/Analysis/Prologue.h"
#include "qgemm/Dialect/FoldOps.h"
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

/// Whether its blocks can take tile after tile, and leave all of their results
/// in the rows of those tiles.
static bool canHost(FusionOp host, const Launch &launch, const Shapes &shapes) {
  if (launch.products.empty() || !launch.groups ||
      launch.groups.grouping.getKind() != GroupKind::Indices ||
      !storesPlainly(launch) || readsOverwritten(host, launch))
    return false;
  MmaAtom atom =
      launch.products.front().first.getDefiningOp<ProductOp>().getMmaAtom();
  ReadRules rules = launch.getRules(shapes);
  return !atom.isElementwise() && !atom.runsAlone() &&
         llvm::all_of(launch.outputs, [&](const Output &output) {
           return areEqual(rules.getOffset(output.read),
                           rules.getRow() * launch.domain[1] +
                               getAffineDimExpr(1, host.getContext()));
         });
}

/// Whether only `fusion` needs the results of `host`, each in its own column.
static bool keepsColumns(FusionOp host, FusionOp fusion, const Launch &traced,
                         const Shapes &shapes) {
  ReadRules rules = traced.getRules(shapes);
  return llvm::all_of(
             host->getUsers(),
             [&](Operation *user) { return fusion->isAncestor(user); }) &&
         llvm::none_of(host->getResults(),
                       [&](Value result) {
                         return traced.sharedInputs.contains(result);
                       }) &&
         llvm::all_of(traced.loads, [&](Read read) {
           return read.first.getDefiningOp() != host ||
                  findRowOfColumn(rules.getOffset(read), traced.domain[1]);
         });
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

/// Blocks that each take several tiles of a column are loaded too unevenly.
static bool isWanted(const Closing &closing, func::FuncOp function) {
  auto given = function->getAttrOfType<IntegerAttr>(kClosingRowsAttr);
  return given ? given.getValue().uge(closing.rows)
               : closing.hostRows <= kMaxClusterBlocks;
}

std::optional<Closing> Closing::find(FusionOp host, const Launch &launch,
                                     FusionOp fusion, Launch traced,
                                     const Shapes &shapes) {
  auto function = host->getParentOfType<func::FuncOp>();
  if (!canHost(host, launch, shapes) || fusion->hasAttr(kPrologueAttr) ||
      !traced.products.empty() || traced.groups || traced.hasSerialReduction ||
      traced.minTile != Extents{1, 1} || !storesPlainly(traced) ||
      !getConstant(traced.domain[1]) || traced.domain[1] != launch.domain[1] ||
      !keepsColumns(host, fusion, traced, shapes) ||
      readsPrologue(host, traced) ||
      !haveRowsTogether(traced, launch, function))
    return std::nullopt;
  int64_t rows = findMost(traced.domain[0], function);
  Closing closing = {host, fusion, std::move(traced), rows,
                     findMost(launch.domain[0], function)};
  // No tile is narrower, and a block must have room for its ring too.
  constexpr int64_t kLeastColumns = 16, kMostBytes = 32 << 10;
  if (rows < 1 || rows > kMaxPrologueRows || closing.hostRows > kMostBytes ||
      closing.countBytes(kLeastColumns) > kMostBytes ||
      !isWanted(closing, function))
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

int64_t Closing::countBlocks() const {
  return std::min(hostRows, kMaxClusterBlocks);
}

int64_t Closing::countBytes(int64_t columns) const {
  int64_t bytes = 0;
  for (Value result : host->getResults())
    bytes += hostRows * columns * getStorageBytes(getElementTypeOrSelf(result));
  return bytes;
}
