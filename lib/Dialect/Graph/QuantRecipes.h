// The table of named recipes.
#ifndef QGEMM_LIB_DIALECT_GRAPH_QUANTRECIPES_H
#define QGEMM_LIB_DIALECT_GRAPH_QUANTRECIPES_H

#include "qgemm/Dialect/QuantOps.h"

namespace mlir::qgemm {

constexpr StringLiteral kDefaultRecipe = "plain";

LogicalResult verifyRecipeName(function_ref<InFlightDiagnostic()> emitError,
                               StringRef name);

/// Looks up and parses the formulas of `recipe`, which may be null.
FailureOr<Recipe> resolveRecipe(function_ref<InFlightDiagnostic()> emitError,
                                RecipeAttr recipe, FormatAttr format,
                                Type sourceType);

} // namespace mlir::qgemm

#endif // QGEMM_LIB_DIALECT_GRAPH_QUANTRECIPES_H
