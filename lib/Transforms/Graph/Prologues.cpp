#include "Prologues.h"

#include "qgemm/Analysis/Closing.h"

using namespace mlir;
using namespace mlir::qgemm;

static bool isNeededBefore(FusionOp fusion, Operation *next) {
  return llvm::any_of(fusion->getUsers(), [&](Operation *user) {
    return next->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(
        next);
  });
}

static LogicalResult markPrologue(FusionOp host, const Shapes &shapes,
                                  DenseMap<Operation *, StringRef> &refusals) {
  FailureOr<Launch> launch = Launch::trace(host, shapes);
  if (failed(launch))
    return failure();
  DenseSet<Operation *> wanted;
  for (Read read : llvm::concat<const Read>(launch->operandLoads[0],
                                            launch->factorLoads[0]))
    wanted.insert(read.first.getDefiningOp());
  // The epilogue may need a number for each row.
  ReadRules rules = launch->getRules(shapes);
  for (Read read : launch->loads)
    if (!launch->groups && !rules.getOffset(read).isFunctionOfDim(1))
      wanted.insert(read.first.getDefiningOp());
  if (launch->groups)
    wanted.insert(launch->groups.entries.getDefiningOp());
  SmallVector<FusionOp> earlier;
  for (Operation *op = host->getPrevNode(); op; op = op->getPrevNode())
    if (auto fusion = dyn_cast<FusionOp>(op))
      earlier.push_back(fusion);

  Prologue prologue(host, *launch, shapes);
  Operation *first = host;
  for (FusionOp fusion : earlier) {
    if (!wanted.contains(fusion) || isNeededBefore(fusion, first) ||
        !fusion.getOps<ProductOp>().empty())
      continue;
    FailureOr<Launch> own = Launch::trace(fusion, shapes);
    if (failed(own))
      return failure();
    if (std::optional<StringRef> refusal = prologue.prepend(fusion, *own)) {
      refusals[fusion] = *refusal;
      continue;
    }
    for (Value input : own->inputs)
      wanted.insert(input.getDefiningOp());
    fusion->setAttr(kPrologueAttr, UnitAttr::get(fusion.getContext()));
    fusion->moveBefore(std::exchange(first, fusion));
  }
  return success();
}

LogicalResult qgemm::checkPrologueRows(func::FuncOp function) {
  for (StringRef name : {kPrologueRowsAttr, kClosingRowsAttr}) {
    Attribute given = function->getAttr(name);
    auto rows = dyn_cast_if_present<IntegerAttr>(given);
    if (given && !(rows && rows.getValue().ule(kMaxPrologueRows)))
      return function.emitOpError()
             << "expected '" << name << "' to be a number from 0 to "
             << kMaxPrologueRows << ", but got " << given;
  }
  return success();
}

LogicalResult qgemm::markClosings(func::FuncOp function,
                                  ArrayRef<FusionOp> hosts) {
  if (hosts.empty())
    return success();
  FailureOr<Shapes> shapes = Shapes::infer(function);
  if (failed(shapes))
    return failure();
  for (FusionOp host : hosts) {
    auto next = dyn_cast<FusionOp>(host->getNextNode());
    if (!next || next->use_empty() || host->use_empty())
      continue;
    FailureOr<Launch> launch = Launch::trace(host, *shapes),
                      own = Launch::trace(next, *shapes);
    if (failed(launch) || failed(own))
      return failure();
    if (Closing::find(host, *launch, next, std::move(*own), *shapes))
      next->setAttr(kClosingAttr, UnitAttr::get(next.getContext()));
  }
  return success();
}

LogicalResult qgemm::markPrologues(func::FuncOp function,
                                   ArrayRef<FusionOp> hosts,
                                   DenseMap<Operation *, StringRef> &refusals) {
  if (hosts.empty())
    return success();
  FailureOr<Shapes> shapes = Shapes::infer(function);
  return success(succeeded(shapes) && llvm::all_of(hosts, [&](FusionOp host) {
                   return succeeded(markPrologue(host, *shapes, refusals));
                 }));
}
