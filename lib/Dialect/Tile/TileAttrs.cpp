#include "qgemm/Dialect/TileAttrs.h"

#include "qgemm/Target/Chip.h"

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

Filler qgemm::getFiller(const Chip &chip) {
  return chip.has(Feature::TensorCopy)  ? Filler::Engine
         : chip.has(Feature::AsyncCopy) ? Filler::Async
                                        : Filler::Registers;
}

LogicalResult ScheduleAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, std::optional<Atom> atom,
    int64_t rows, int64_t columns, int64_t parts, int64_t strips, int64_t warps,
    int64_t run, int64_t stages, int64_t cluster, int64_t band, int64_t depth,
    int64_t depthRun, int64_t split, int64_t teams, int64_t blocks,
    int64_t horizon, int64_t turns, int64_t stream, int64_t stores) {
  struct Field {
    StringRef name;
    int64_t value, max;
    /// If not 0, its multiples are allowed beside the powers of two.
    int64_t unit = 0;
  };
  for (auto [name, value, max, unit] : {Field{"rows", rows, 1 << 15, 8},
                                        {"columns", columns, 1 << 15, 8},
                                        {"parts", parts, 4},
                                        {"strips", strips, 8},
                                        {"run", run, 64},
                                        {"cluster", cluster, 4},
                                        {"band", band, 64},
                                        {"depth", depth, 1024},
                                        {"teams", teams, 8},
                                        {"depth_run", depthRun, 64},
                                        {"turns", turns, 2},
                                        {"stores", stores, 2}})
    if (value < 0 || value > max ||
        (value && !llvm::isPowerOf2_64(value) && (!unit || value % unit != 0)))
      return emitError() << "expected '" << name << "' to be a power of two "
                         << (unit ? "or a multiple of 8 " : "") << "up to "
                         << max << ", but got " << value;
  if (warps < 0 || warps > 32)
    return emitError() << "expected 1 to 32 warps, but got " << warps;
  if (horizon < 0 || horizon > 3)
    return emitError() << "expected a horizon of 1 to 3, but got " << horizon;
  if (stream < 0 || stream > 8)
    return emitError() << "expected a stream of 1 to 8, but got " << stream;
  if (split > 1 && stream > 1)
    return emitError() << "expected a split or a stream, but got both";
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
