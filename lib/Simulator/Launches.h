// Checks a launch as the driver would, and runs it.
#ifndef QGEMM_LIB_SIMULATOR_LAUNCHES_H
#define QGEMM_LIB_SIMULATOR_LAUNCHES_H

#include "Machine.h"

namespace mlir::qgemm::sim {

/// `sharedLimit` is the bytes of shared memory that the chip gives a block.
/// Only the launch that `isFirst` in its call must wait to read arguments.
llvm::Error runLaunch(const Kernel &kernel, const Launch &launch,
                      const std::vector<Extent> &buffers, int64_t sharedLimit,
                      StopFlag stop, bool isFirst);

} // namespace mlir::qgemm::sim

#endif // QGEMM_LIB_SIMULATOR_LAUNCHES_H
