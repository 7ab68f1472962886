// The general path, which is ordinary arithmetic on tiles.
#include "Family.h"

using namespace mlir;
using namespace mlir::qgemm;

static bool acceptsWords(Type lhs, Type rhs) {
  return lhs == rhs && (lhs.isF32() || lhs.isSignlessInteger(32));
}

static constexpr TensorAtom kFma = {
    Atom::Fma,       Feature::None,      /*inRegisters=*/{true, true},
    /*warps=*/1,
    /*unit=*/{1, 1}, /*largest=*/{1, 1}, /*depthBytes=*/4,
    acceptsWords,    neverPromotes,      getPlainLayout,
    AtomTraits::None};

namespace mlir::qgemm::atoms {

struct Fma : AtomBase<Fma, kFma> {
  using AtomBase::AtomBase;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR's name for it.
  static constexpr StringLiteral name = "qgemm.fma";
};

} // namespace mlir::qgemm::atoms

void qgemm::addFmaAtom(QGemmDialect &dialect) { dialect.addAtom<atoms::Fma>(); }
