#include "InPlace.h"

using namespace mlir;
using namespace mlir::qgemm;

/// Whether each element of `argument` is read only by the thread that then
/// stores result `number` over it.
static bool readsWhereItWrites(const Launch &launch, unsigned number,
                               Value argument, const Shapes &shapes) {
  SmallVector<Output> outputs =
      llvm::filter_to_vector(launch.outputs, [&](const Output &output) {
        return output.result == number;
      });
  const Output &output = outputs.front();
  ReadRules rules = launch.getRules(shapes);
  return !launch.sharedInputs.contains(argument) && outputs.size() == 1 &&
         !output.order && !output.scatter && !output.columns &&
         output.step == Extents{1, 1} &&
         llvm::all_of(launch.loads, [&](Read read) {
           return read.first != argument ||
                  areEqual(rules.getOffset(read), rules.getOffset(output.read));
         });
}

LogicalResult
qgemm::checkInPlace(func::FuncOp function, unsigned result,
                    ArrayRef<std::pair<FusionOp, Launch>> launches,
                    const Shapes &shapes) {
  BlockArgument argument = getInPlaceArgument(function, result);
  auto stored =
      cast<OpResult>(function.front().getTerminator()->getOperand(result));
  bool isWritten = false;
  for (const auto &[fusion, launch] : launches) {
    bool writes = fusion == stored.getOwner();
    if (argument && launch.inputs.contains(argument) &&
        (isWritten ||
         (writes && !readsWhereItWrites(launch, stored.getResultNumber(),
                                        argument, shapes))))
      return emitError(function.getLoc())
             << "cannot store result " << result
             << " in place: expected argument " << argument.getArgNumber()
             << " to be read only where that result is computed, element for "
                "element, but "
             << (isWritten ? "a later launch reads it"
                           : "other elements read it too");
    isWritten |= writes;
  }
  return success();
}
