#include "qgemm/Dialect/Interfaces.h"

using namespace mlir;
using namespace mlir::qgemm;

#include "qgemm/Dialect/Interfaces.cpp.inc"

MmaAtom MmaAtom::get(MLIRContext *context, Atom kind) {
  for (Attribute atom : context->getLoadedDialect<QGemmDialect>()->getAtoms())
    if (llvm::cast<MmaAtom>(atom).getKind() == kind)
      return llvm::cast<MmaAtom>(atom);
  return {};
}

ParseResult qgemm::parseAtom(AsmParser &parser, MmaAtom &atom) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef name;
  if (failed(parser.parseOptionalKeyword(&name)))
    return success();
  if (std::optional<Atom> kind = symbolizeAtom(name))
    atom = MmaAtom::get(parser.getContext(), *kind);
  if (!atom)
    return parser.emitError(loc)
           << "expected an atom or an operand, but got '" << name << "'";
  return success();
}

void qgemm::printAtom(AsmPrinter &printer, Operation *, MmaAtom atom) {
  if (atom)
    printer << ' ' << stringifyAtom(atom.getKind());
}

bool qgemm::isScaleBlock(Type element, int64_t block) {
  return element.isInteger() ? block == kE4M3ScaleBlock || block == 16
                             : block == 32;
}

Type qgemm::getAccumulatorType(Type element) {
  if (element.isInteger())
    return IntegerType::get(element.getContext(), 32);
  return Float32Type::get(element.getContext());
}
