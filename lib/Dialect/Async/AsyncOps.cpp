#include "qgemm/Dialect/AsyncOps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

#define GET_OP_CLASSES
#include "qgemm/Dialect/AsyncOps.cpp.inc"

void QGemmDialect::registerAsyncOps() {
  addOperations<
#define GET_OP_LIST
#include "qgemm/Dialect/AsyncOps.cpp.inc"
      >();
}

Filler qgemm::getFiller(Value ring) {
  auto create = ring.getDefiningOp<RingCreateOp>();
  return create ? create.getFiller() : Filler::Engine;
}

WarpRole WarpRole::of(Region *region) {
  WarpRole role;
  for (; region; region = region->getParentRegion()) {
    Operation *parent = region->getParentOp();
    if (auto roles = dyn_cast<RolesOp>(parent);
        roles && region->getRegionNumber() > 0) {
      role.number = region->getRegionNumber();
      role.firstWarp = llvm::sum_of(roles.getWarps().take_front(role.number));
      role.warps = roles.getWarps()[role.number];
      if (auto teams = roles->getAttrOfType<DenseI64ArrayAttr>(kTeamsAttr))
        role.teams = teams[role.number - 1];
      break;
    }
    if (auto warps = parent->getAttrOfType<IntegerAttr>(kWarpsAttr)) {
      auto teams = parent->getAttrOfType<IntegerAttr>(kTeamsAttr);
      role.warps = warps.getValue().getLimitedValue(INT32_MAX);
      role.teams = teams ? teams.getValue().getLimitedValue(INT32_MAX) : 1;
      break;
    }
  }
  return role;
}

static LogicalResult verifyRegisters(RolesOp op, ArrayRef<int64_t> registers) {
  constexpr int64_t kGroup = 4, kRegistersPerSm = 65536;
  int64_t first = 0, all = 0, previous = 0;
  for (auto [warps, each] : llvm::zip(op.getWarps(), registers)) {
    if (each < 24 || each > 256 || each % 8 != 0 ||
        (first % kGroup != 0 && each != previous))
      return op.emitOpError()
             << "expected a multiple of 8 from 24 to 256 registers, the same "
                "in each four warps, but got "
             << each;
    first += warps;
    all += warps * kWarpSize * each;
    previous = each;
  }
  if (first % kGroup != 0 || all > kRegistersPerSm)
    return op.emitOpError()
           << "expected whole groups of four warps with at most "
           << kRegistersPerSm << " registers, but got " << first
           << " warps with " << all;
  return success();
}

LogicalResult RolesOp::verify() {
  ArrayRef<int64_t> warps = getWarps();
  if (warps.empty() || warps.size() > WarpRole::kMaxRoles ||
      warps.size() != getRoles().size() ||
      getRegisters().value_or(warps).size() != warps.size())
    return emitOpError()
           << "expected 1 to " << WarpRole::kMaxRoles
           << " regions, with warps and perhaps registers for each";
  if (*llvm::min_element(warps) < 1 || *llvm::max_element(warps) > 32 ||
      llvm::sum_of(warps) > 32)
    return emitOpError() << "expected a warp for each role and at most 32 in "
                            "all, but got "
                         << warps;
  if (Attribute given = (*this)->getAttr(kTeamsAttr)) {
    auto teams = dyn_cast<DenseI64ArrayAttr>(given);
    if (!teams || !llvm::equal(teams.asArrayRef(), warps.drop_front(),
                               [](int64_t count, int64_t all) {
                                 return count == 1 || count == all;
                               }))
      return emitOpError() << "expected '" << kTeamsAttr
                           << "' to give each role after the first one team, "
                              "or one for each warp";
  }
  return getRegisters() ? verifyRegisters(*this, *getRegisters()) : success();
}

LogicalResult PrefetchBoxOp::verify() {
  return verifyCoordinates(*this, getCoordinates());
}

static LogicalResult expectTile(Operation *op, RingType ring, uint64_t tile) {
  if (tile < ring.getTiles().size())
    return success();
  return op->emitOpError() << "expected a tile number below "
                           << ring.getTiles().size() << ", but got " << tile;
}

LogicalResult CopyOp::verify() {
  if (failed(verifyWindow(*this, getSymbols(), getMap(), getLimits())))
    return failure();
  return expectTile(*this, getRing().getType(), getTile());
}

LogicalResult CopyBoxOp::verify() {
  if (failed(verifyCoordinates(*this, getCoordinates())) ||
      failed(expectTile(*this, getRing().getType(), getTile())))
    return failure();
  uint64_t panels = getRing().getType().getTiles()[getTile()].countPanels();
  if (getEdge() && !getMissing())
    return emitOpError("expected 'missing' rows for the 'edge', but got none");
  if (getPanel() >= panels)
    return emitOpError() << "expected a panel below " << panels << ", but got "
                         << getPanel();
  return success();
}

LogicalResult RingSlotOp::verify() {
  if (failed(expectTile(*this, getRing().getType(), getTile())))
    return failure();
  SharedType expected = getRing().getType().getTiles()[getTile()];
  if (getType() != expected)
    return emitOpError() << "expected " << expected << ", but got "
                         << getType();
  return success();
}

static LogicalResult expectDense(Operation *op, SharedType tile, Type element) {
  if (tile.getDense() && tile.getElementType() == element)
    return success();
  return op->emitOpError() << "expected a dense tile of " << element
                           << ", but got " << tile;
}

LogicalResult CopyElementsOp::verify() {
  if (failed(verifyWindow(*this, getSymbols(), getMap(), getLimits())))
    return failure();
  SharedType tile = getTile().getType();
  Type stored = getBuffer().getType().getElementType();
  bool widens = isa<FloatType>(stored) && getStorageBytes(stored) < 4 &&
                tile.getElementType().isF32();
  return expectDense(*this, tile, widens ? tile.getElementType() : stored);
}

LogicalResult ReadOp::verify() {
  SharedType tile = getTile().getType();
  if (getType().getNumElements() > tile.getRows() ||
      !llvm::is_contained(getType().getShape(), 1))
    return emitOpError() << "expected a row or a column of up to "
                         << tile.getRows() << " elements, but got "
                         << getType();
  return expectDense(*this, tile, getType().getElementType());
}

LogicalResult MmaStartOp::verify() {
  MmaAtom atom = getAtom();
  if (!atom.isElementwise() && !atom.runsAlone())
    return emitOpError() << "expected an asynchronous atom, but got "
                         << stringifyAtom(atom.getKind());
  auto memory = dyn_cast<TmemType>(getType());
  if ((memory || getStaging()) && atom.getSumStorage() != Storage::Tensor)
    return emitOpError() << "expected no tensor memory for "
                         << stringifyAtom(atom.getKind());
  Type rhs = getRhs().getType();
  // Words say nothing of their tile, so the narrowest one stands in.
  if (SharedType lhs = getLhs().getType(); isa<VectorType>(rhs))
    rhs = RankedTensorType::get(
        {atom.getUnit()[1], atom.getDepth(lhs.getElementType())},
        lhs.getElementType());
  return verifyMmaOperands(
      *this, atom, getLhs().getType(), rhs, getFrom(), getScales().getTypes(),
      memory ? memory.getElementType() : getElementTypeOrSelf(getType()));
}
