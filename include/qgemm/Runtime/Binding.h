// Checks a call's operands against its plan, and fills the plan in.
#ifndef QGEMM_RUNTIME_BINDING_H
#define QGEMM_RUNTIME_BINDING_H

#include "qgemm-c/Runtime.h"
#include "qgemm/Runtime/Launch.h"
#include "qgemm/Runtime/Plan.h"

namespace qgemm::runtime {

/// What results and workspace hold before a run on host operands, so that an
/// element that no kernel wrote shows. It is a NaN in every float type.
constexpr unsigned char kPoisonByte = 0xff;

/// Checks the operands' types, shapes and overlap, but not their alignment, and
/// gives their memory: arguments, then results.
QGemmError *checkOperands(const QGemmFunction &function,
                          const QGemmOperands &operands,
                          std::vector<Extent> &buffers);

/// Checks everything, and gives the launches of `path`. They report faults in
/// `status`.
QGemmError *bindCall(const QGemmFunction &function, Path path,
                     const QGemmOperands &operands, void *workspace,
                     int64_t workspaceBytes, int32_t *status, int64_t smCount,
                     Call &call);

} // namespace qgemm::runtime

#endif // QGEMM_RUNTIME_BINDING_H
