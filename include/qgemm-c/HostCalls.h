// What the code of `qgemm-lower-calls` calls; see docs/guide/host-calls.md.
// That code has no way to return an error, so each function here prints its
// error and ends the process with status 1.
#ifndef QGEMM_C_HOSTCALLS_H
#define QGEMM_C_HOSTCALLS_H

#include "qgemm-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Sets the CUstream of this thread's calls on GPU memory. At first it is null,
/// the default stream.
void qgemmHostSetStream(void *stream);

/// An embedded artifact. It stays loaded until the process ends.
typedef struct QGemmEmbedded QGemmEmbedded;

/// Returns `*slot`, after loading the artifact into it if it is null.
QGemmEmbedded *qgemmHostLoad(QGemmEmbedded **slot, const void *data,
                             size_t bytes);

// `tensors` are the function's arguments, and then its results.
void qgemmHostInferResults(QGemmEmbedded *embedded, const char *function,
                           QGemmTensor *tensors);
/// For host memory. It waits for the results.
void qgemmHostRun(QGemmEmbedded *embedded, const char *function,
                  const QGemmTensor *tensors);
/// For GPU memory. It takes workspace from the stream's pool, and does not
/// wait.
void qgemmHostLaunch(QGemmEmbedded *embedded, const char *function,
                     const QGemmTensor *tensors);

#ifdef __cplusplus
}
#endif

#endif // QGEMM_C_HOSTCALLS_H
