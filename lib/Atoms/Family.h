// What the families of atoms share.
#ifndef QGEMM_LIB_ATOMS_FAMILY_H
#define QGEMM_LIB_ATOMS_FAMILY_H

#include "qgemm/Atoms/Atoms.h"
#include "qgemm/Emission/Operands.h"
#include "qgemm/Emission/Threads.h"

namespace mlir::qgemm {

/// Each family's file defines its rows, and adds an attribute for each.
extern const TensorAtom kDp4a, kWmma, kMmaSync, kMmaSyncScaled, kWgmma,
    kWgmmaSwapped, kWgmmaTransposed, kTcgen05, kTcgen05Scaled;
void addFmaAtom(QGemmDialect &dialect);
void addDp4aAtom(QGemmDialect &dialect);
void addWmmaAtom(QGemmDialect &dialect);
void addMmaSyncAtoms(QGemmDialect &dialect);
void addWgmmaAtoms(QGemmDialect &dialect);
void addTcgen05Atoms(QGemmDialect &dialect);

/// Answers from `Row`. A family adds its layouts of operands and its code.
template <typename Derived, const TensorAtom &Row>
class AtomBase : public Attribute::AttrBase<Derived, Attribute,
                                            AttributeStorage, MmaAtom::Trait> {
public:
  using Super =
      Attribute::AttrBase<Derived, Attribute, AttributeStorage, MmaAtom::Trait>;
  using Super::Super;

  Atom getKind() const { return Row.atom; }
  Storage getOperandStorage(unsigned side) const {
    return Row.inRegisters[side] ? Storage::Registers : Storage::Shared;
  }
  bool readsTransposed(Type element) const {
    return Row.has(AtomTraits::Transposes) && getStorageBytes(element) == 2;
  }
  Storage getSumStorage() const {
    return Row.has(AtomTraits::TensorMemory) ? Storage::Tensor
                                             : Storage::Registers;
  }
  bool isElementwise() const { return Row.atom == Atom::Fma; }
  bool takesScales() const { return Row.takesScales(); }
  bool pairsBlocks() const { return Row.has(AtomTraits::TensorMemory); }
  Extents getUnit() const { return Row.unit; }
  int64_t getDepth(Type element) const { return Row.getDepth(element); }
  int64_t getMaxDepth(Type element) const { return Row.getMaxDepth(element); }
  int64_t getPromotionDepth(Type element) const {
    return Row.getPromotionDepth(element);
  }
  Type getSumType(Type element) const { return Row.getSumType(element); }
  bool accepts(Type lhs, Type rhs) const { return Row.accepts(lhs, rhs); }
  LogicalResult require(const Chip &chip, Type element, Location loc) const {
    return requireAtom(chip, Row, element, loc);
  }
  LayoutAttr getSumLayout(const Arrangement &plan) const {
    return Row.getLayout(this->getContext(), plan);
  }

  LayoutAttr getOperandLayout(const Arrangement &, unsigned, int64_t) const {
    return {};
  }
  LayoutAttr getScaleLayout(const Arrangement &, unsigned, int64_t) const {
    return {};
  }
  int64_t countScaleColumns(Extents, int64_t) const { return 0; }
  Value buildInstructions(ImplicitLocOpBuilder &, const MmaFragments &) const {
    return {};
  }
  LogicalResult lowerAsync(Operation *) const { return success(); }
  /// ptxas gains nothing from a longer body, and would spend registers on it.
  void finishLoop(Operation *loop, Extents) const {
    limitUnrolling(llvm::cast<scf::ForOp>(loop), 1);
  }
};

bool isFp8(Type type);
bool acceptsBytes(Type lhs, Type rhs);
/// Two f16, bf16 or i8, or any two kinds of FP8.
bool acceptsDecodedOrFp8(Type lhs, Type rhs);
bool acceptsEqual(Type lhs, Type rhs);
bool acceptsScaled(Type lhs, Type rhs);

int64_t neverPromotes(Type element);
int64_t getUsualPromotionDepth(Type element);

LayoutAttr getPlainLayout(MLIRContext *context, const Arrangement &plan);

/// The sums that an MMA starts from: those given, or zeros.
SmallVector<Value> getInitialSums(ImplicitLocOpBuilder &b,
                                  const MmaFragments &fragments);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ATOMS_FAMILY_H
