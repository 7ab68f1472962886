// Which atoms there are to choose from, for those who need none of their
// traits.
#ifndef QGEMM_SCHEDULING_ATOMLIST_H
#define QGEMM_SCHEDULING_ATOMLIST_H

#include "qgemm/Dialect/TileAttrs.h"

namespace mlir::qgemm {

/// Those of `chip`, or all if it is null, with the fastest at large products
/// first. The general path is none of them.
SmallVector<Atom> listTensorAtoms(const Chip *chip = nullptr);

/// Whether its kernels have run on a GPU, and not only in the simulator.
bool isProven(Atom atom);

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_ATOMLIST_H
