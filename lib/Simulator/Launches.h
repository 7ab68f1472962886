// Checks a launch as the driver would, and runs it.
#ifndef QGEMM_LIB_SIMULATOR_LAUNCHES_H
#define QGEMM_LIB_SIMULATOR_LAUNCHES_H

#include "Machine.h"

namespace mlir::qgemm::sim {

/// `settled` numbers the buffers that need no wait for the predecessor.
/// `sharedLimit` is the bytes of shared memory that the chip gives a block.
llvm::Error runLaunch(const Kernel &kernel, const Launch &launch,
                      const std::vector<Extent> &buffers,
                      llvm::ArrayRef<size_t> settled, int64_t sharedLimit,
                      StopFlag stop);

} // namespace mlir::qgemm::sim

#endif // QGEMM_LIB_SIMULATOR_LAUNCHES_H
