// Internal to qgemm.jax: a handler for XLA's foreign function interface.
#ifndef QGEMM_C_XLA_H
#define QGEMM_C_XLA_H

#include "qgemm-c/Compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Says what a custom call runs whose only attribute is the string `key`: a
/// function of `module` on the GPU, or else one of `program` on the CPU. All of
/// them must stay for good. The types and shapes of `operands` are copied.
void qgemmXlaAddCall(const char *key, QGemmModule *module,
                     QGemmProgram *program, QGemmBackend backend,
                     const QGemmFunction *function,
                     const QGemmOperands *operands);

/// An XLA_FFI_Handler. The call's last result is bytes of workspace.
void *qgemmXlaHandler(void *callFrame);

#ifdef __cplusplus
}
#endif

#endif // QGEMM_C_XLA_H
