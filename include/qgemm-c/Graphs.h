// Launches in CUDA graphs.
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

/// Gives the CUgraphNode after which `stream` would capture its next launch,
/// and the number of that capture. `*node` is null unless there is exactly one.
QGemmError *qgemmStreamGetLastNode(int device, void *stream, uint64_t *graph,
                                   void **node);

#ifdef __cplusplus
}
#endif

#endif // QGEMM_C_GRAPHS_H
