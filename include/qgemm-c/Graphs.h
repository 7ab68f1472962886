// Cuts the host's time for calls that take several launches.
#ifndef QGEMM_C_GRAPHS_H
#define QGEMM_C_GRAPHS_H

#include "qgemm-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/// As qgemmModuleLaunch, except that it may allocate: a call that keeps coming
/// with the same memory becomes a CUDA graph, unless `stream` is capturing.
QGemmError *qgemmModuleLaunchOrReplay(QGemmModule *module,
                                      const QGemmFunction *function,
                                      const QGemmOperands *operands,
                                      void *workspace, int64_t workspaceBytes,
                                      int device, void *stream);

#ifdef __cplusplus
}
#endif

#endif // QGEMM_C_GRAPHS_H
