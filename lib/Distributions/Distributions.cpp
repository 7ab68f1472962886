#include "TileOrder.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;

static SmallVector<Value> buildDenseLoop(ImplicitLocOpBuilder &b,
                                         ForTilesOp op) {
  Value rows =
      buildAffineI32(b, b.getLoc(), op.countTiles()[0], {}, op.getSymbols());
  return buildTileLoop(b, op, rows, /*isExact=*/true);
}

#define GET_ATTRDEF_CLASSES
#include "qgemm/Distributions/Distributions.cpp.inc"

void qgemm::registerDistributions(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, QGemmDialect *dialect) {
    if (AbstractAttribute::lookup(GridAttr::name, context))
      return;
    dialect->addAttrFamily<
#define GET_ATTRDEF_LIST
#include "qgemm/Distributions/Distributions.cpp.inc"
        >(generatedAttributeParser, generatedAttributePrinter);
  });
}
