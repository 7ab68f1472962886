#include "Family.h"

#include "qgemm/Atoms/Registration.h"

using namespace mlir;
using namespace mlir::qgemm;

bool qgemm::isFp8(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type>(type);
}

bool qgemm::acceptsBytes(Type lhs, Type rhs) {
  return lhs == rhs && lhs.isSignlessInteger(8);
}

bool qgemm::acceptsDecodedOrFp8(Type lhs, Type rhs) {
  return acceptsScaled(lhs, rhs) ||
         (lhs == rhs && (lhs.isF16() || lhs.isBF16()));
}

bool qgemm::acceptsEqual(Type lhs, Type rhs) {
  return lhs == rhs && acceptsDecodedOrFp8(lhs, rhs);
}

bool qgemm::acceptsScaled(Type lhs, Type rhs) {
  return (isFp8(lhs) && isFp8(rhs)) || acceptsBytes(lhs, rhs);
}

int64_t qgemm::neverPromotes(Type) { return 0; }

int64_t qgemm::getUsualPromotionDepth(Type element) {
  // FP8 sums lose bits, and longer integer sums could overflow.
  if (element.isInteger())
    return (int64_t{1} << 17) - 128;
  return isFp8(element) ? 128 : 0;
}

LayoutAttr qgemm::getPlainLayout(MLIRContext *context,
                                 const Arrangement &plan) {
  return LayoutAttr::getCoalesced(context, plan.shape, plan.warps, plan.run);
}

SmallVector<Value> qgemm::getInitialSums(ImplicitLocOpBuilder &b,
                                         const MmaFragments &fragments) {
  Value start =
      fragments.sums
          ? fragments.sums
          : arith::ConstantOp::create(b, b.getZeroAttr(fragments.type));
  return vector::ToElementsOp::create(b, start).getResults();
}

Feature TensorAtom::getFeature(Type element) const {
  return getTypeFeature ? getTypeFeature(element) : feature;
}

Type TensorAtom::getSumType(Type element) const {
  return takesScales() ? Float32Type::get(element.getContext())
                       : getAccumulatorType(element);
}

int64_t TensorAtom::getDepth(Type element) const {
  return depthBytes / getStorageBytes(element);
}

int64_t TensorAtom::getMaxDepth(Type element) const {
  constexpr int64_t kMaxDecodedDepth = 128;
  if (!usesRing())
    return (has(AtomTraits::Opaque) ? 4 : 2) * getDepth(element);
  return decodes() ? kMaxDecodedDepth
                   : SharedType::kMaxPanelBytes / getStorageBytes(element);
}

LogicalResult qgemm::requireAtom(const Chip &chip, const TensorAtom &atom,
                                 Type element, Location loc) {
  std::string what = stringifyAtom(atom.atom).str();
  if (atom.getFeature(element) != atom.feature)
    llvm::raw_string_ostream(what) << " for " << element;
  return chip.require(atom.getFeature(element), loc, what);
}

ArrayRef<TensorAtom> qgemm::getTensorAtoms() {
  static const TensorAtom rows[] = {
      kTcgen05Scaled, kTcgen05, kWgmma, kWgmmaSwapped, kWgmmaTransposed,
      kMmaSyncScaled, kMmaSync, kDp4a,  kWmma};
  return rows;
}

const TensorAtom *qgemm::findTensorAtom(Atom atom) {
  for (const TensorAtom &row : getTensorAtoms())
    if (row.atom == atom)
      return &row;
  return nullptr;
}

void qgemm::registerAtoms(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *, QGemmDialect *dialect) {
    if (!dialect->getAtoms().empty())
      return;
    for (auto add : {addFmaAtom, addDp4aAtom, addWmmaAtom, addMmaSyncAtoms,
                     addWgmmaAtoms, addTcgen05Atoms})
      add(*dialect);
  });
}
