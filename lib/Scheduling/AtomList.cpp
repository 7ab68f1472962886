#include "qgemm/Scheduling/AtomList.h"

#include "qgemm/Atoms/Atoms.h"

using namespace mlir;
using namespace mlir::qgemm;

SmallVector<Atom> qgemm::listTensorAtoms(const Chip *chip) {
  SmallVector<Atom> atoms;
  for (const TensorAtom &row : getTensorAtoms())
    if (!chip || chip->has(row.feature))
      atoms.push_back(row.atom);
  return atoms;
}

bool qgemm::isProven(Atom atom) {
  const TensorAtom *row = findTensorAtom(atom);
  return !row || row->isProven;
}
