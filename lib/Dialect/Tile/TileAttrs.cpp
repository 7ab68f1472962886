#include "qgemm/Dialect/TileAttrs.h"

#include "qgemm/Dialect/Atoms.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;

#include "qgemm/Dialect/TileEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "qgemm/Dialect/TileAttrs.cpp.inc"

void QGemmDialect::registerTileAttrs() {
  addAttrFamily<
#define GET_ATTRDEF_LIST
#include "qgemm/Dialect/TileAttrs.cpp.inc"
      >(generatedAttributeParser, generatedAttributePrinter);
}

ScheduleAttr ScheduleAttr::of(Operation *op) {
  return op->getAttrOfType<ScheduleAttr>(kAttrName);
}

bool ScheduleAttr::isComplete() const {
  const TensorAtom *atom = findTensorAtom(getAtom().value_or(Atom::Fma));
  return getAtom() && getRows() && getColumns() && getParts() && getStrips() &&
         getWarps() && getRun() && getStages() && getCluster() && getBand() &&
         (!atom || !atom->decodes() || !atom->usesRing() ||
          (getDepth() && getDepthRun() && getSplit() && getBlocks()));
}

bool ScheduleAttr::isPersistent() const {
  const TensorAtom *atom = findTensorAtom(getAtom().value_or(Atom::Fma));
  return atom && atom->isAsync() && countSplits() == 1 && getBlocks() <= 1;
}

int64_t ScheduleAttr::countCopyWarps() const {
  const TensorAtom *atom = findTensorAtom(getAtom().value_or(Atom::Fma));
  return atom ? atom->warps : 1;
}

LogicalResult ScheduleAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, std::optional<Atom> atom,
    int64_t rows, int64_t columns, int64_t parts, int64_t strips, int64_t warps,
    int64_t run, int64_t stages, int64_t cluster, int64_t band, int64_t depth,
    int64_t depthRun, int64_t split, int64_t teams, int64_t blocks,
    int64_t horizon, int64_t turns) {
  // Only warps that each take their own columns can be of any number.
  auto trim = [&](int64_t value) {
    const TensorAtom *row = findTensorAtom(atom.value_or(Atom::Fma));
    return value > 0 && row && row->usesRing() && !row->isAsync()
               ? int64_t(llvm::bit_ceil<uint64_t>(
                     std::min<int64_t>(value, 1 << 20)))
               : value;
  };
  struct Field {
    StringRef name;
    int64_t value;
    int64_t max;
  };
  for (Field field : {Field{"rows", rows, 1 << 15},
                      {"columns", trim(columns), 1 << 15},
                      {"parts", parts, 4},
                      {"strips", strips, 8},
                      {"warps", trim(warps), 32},
                      {"run", run, 64},
                      {"cluster", cluster, 4},
                      {"band", band, 64},
                      {"depth", depth, 1024},
                      {"teams", teams, 8},
                      {"depth_run", depthRun, 64},
                      {"horizon", horizon, 2},
                      {"turns", turns, 2}})
    if (field.value < 0 || field.value > field.max ||
        (field.value && !llvm::isPowerOf2_64(field.value)))
      return emitError() << "expected '" << field.name
                         << "' to be a power of two up to " << field.max
                         << ", but got " << field.value;
  if (stages < 0 || stages > 64)
    return emitError() << "expected 1 to 64 stages, but got " << stages;
  if (split < 0 || split > 8)
    return emitError() << "expected a split of 1 to 8, but got " << split;
  if (blocks < 0 || blocks > 16)
    return emitError() << "expected 1 to 16 blocks, but got " << blocks;
  if (split > 1 && cluster > 1)
    return emitError() << "expected a split or a cluster, but got both";
  if (int64_t ranges =
          std::max<int64_t>(parts, 1) * std::max<int64_t>(strips, 1);
      columns && ranges > columns)
    return emitError() << "expected at most " << columns
                       << " parts times strips, but got " << ranges;
  return success();
}
