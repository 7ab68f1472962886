// The runtime's C API: launches compiled functions from their PTX and plan.
// Both libqgemm_runtime.so and libqgemm.so provide it; see
// docs/reference/c-api.md.
#ifndef QGEMM_C_RUNTIME_H
#define QGEMM_C_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

//===----------------------------------------------------------------------===//
// Errors
//===----------------------------------------------------------------------===//

/// A function that can fail returns null, or an error that the caller destroys.
typedef struct QGemmError QGemmError;

const char *qgemmErrorGetMessage(const QGemmError *error);
/// The tensor at fault, counting arguments and then results, or -1.
int64_t qgemmErrorGetTensor(const QGemmError *error);
void qgemmErrorDestroy(QGemmError *error);

//===----------------------------------------------------------------------===//
// Plans
//===----------------------------------------------------------------------===//

#define QGEMM_MAX_RANK 8

/// A dense row-major tensor. A scalar has rank 0.
typedef struct QGemmTensor {
  void *data;
  /// The element type as MLIR spells it, such as "bf16". An unsigned integer
  /// of the same width may stand for bf16, an 8-bit float or a signless
  /// integer.
  const char *type;
  int64_t rank;
  int64_t shape[QGEMM_MAX_RANK];
} QGemmTensor;

typedef struct QGemmPlan QGemmPlan;
/// A function of a plan, which owns it.
typedef struct QGemmFunction QGemmFunction;

QGemmError *qgemmPlanParse(const char *json, size_t bytes, QGemmPlan **plan);
void qgemmPlanDestroy(QGemmPlan *plan);

/// A null `name` asks for the plan's only function.
QGemmError *qgemmPlanFindFunction(const QGemmPlan *plan, const char *name,
                                  const QGemmFunction **function);

const char *qgemmFunctionGetName(const QGemmFunction *function);
size_t qgemmFunctionGetNumArguments(const QGemmFunction *function);
size_t qgemmFunctionGetNumResults(const QGemmFunction *function);
/// The number of independent dynamic extents.
size_t qgemmFunctionGetNumSizes(const QGemmFunction *function);

/// Fills in the type and shape of every argument, given every dynamic extent.
QGemmError *qgemmFunctionDescribeArguments(const QGemmFunction *function,
                                           const int64_t *sizes,
                                           QGemmTensor *arguments);

/// Checks the arguments' types and shapes, and fills in those of every result.
QGemmError *qgemmFunctionInferResults(const QGemmFunction *function,
                                      const QGemmTensor *arguments,
                                      size_t numArguments,
                                      QGemmTensor *results);

/// Fewer rows may take other kernels, and need more workspace.
QGemmError *qgemmFunctionGetWorkspaceBytes(const QGemmFunction *function,
                                           const QGemmTensor *arguments,
                                           size_t numArguments, int64_t smCount,
                                           int64_t *bytes);

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

/// In place of a device's ordinal: the device of the calling thread's context,
/// or device 0 if it has none. No call changes which context is current.
#define QGEMM_CURRENT_DEVICE (-1)

typedef struct QGemmDeviceInfo {
  char name[256];
  /// The compute capability, as ten times its major plus its minor version.
  int32_t capability;
  int32_t smCount;
} QGemmDeviceInfo;

/// Fails if there is no driver or no such GPU. Creates no context.
QGemmError *qgemmDeviceGetInfo(int device, QGemmDeviceInfo *info);
/// The most shared memory that one block may use.
QGemmError *qgemmDeviceGetSharedBytes(int device, int64_t *bytes);

/// Memory management for callers that have no other CUDA library.
QGemmError *qgemmDeviceAllocate(int device, size_t bytes, void **address);
QGemmError *qgemmDeviceFree(int device, void *address);
QGemmError *qgemmDeviceUpload(int device, void *to, const void *from,
                              size_t bytes);
QGemmError *qgemmDeviceDownload(int device, void *to, const void *from,
                                size_t bytes);
QGemmError *qgemmDeviceSynchronize(int device, void *stream);

//===----------------------------------------------------------------------===//
// Modules
//===----------------------------------------------------------------------===//

/// A plan's kernels. They are loaded into a context by qgemmModuleLoad, or else
/// by their first launch in it. Threads may share a module.
typedef struct QGemmModule QGemmModule;

/// Copies `ptx` and `cubin`, one of which may be null. The PTX serves where the
/// driver refuses the cubin. `plan` must outlive the module.
QGemmError *qgemmModuleCreate(const QGemmPlan *plan, const char *ptx,
                              const void *cubin, size_t cubinBytes,
                              QGemmModule **module);
/// No launch, and no graph that captured one, may still need the kernels.
void qgemmModuleDestroy(QGemmModule *module);

/// Loads the kernels, unless that is done. If some have a schedule that has
/// never run on a GPU, it also compares a small case with the portable
/// schedule, for which it allocates, and waits for a stream of its own. If the
/// two differ, it leaves a warning, and launches in this context take the
/// portable kernels.
QGemmError *qgemmModuleLoad(QGemmModule *module, int device);
/// The warnings of loading so far, in order, and null after the last.
const char *qgemmModuleGetWarning(QGemmModule *module, size_t index);

/// The operands of one call.
typedef struct QGemmOperands {
  const QGemmTensor *arguments;
  size_t numArguments;
  const QGemmTensor *results;
  size_t numResults;
} QGemmOperands;

/// Checks the operands, which are in device memory, and enqueues the function
/// on `stream`, a CUstream. Once the kernels are loaded, it neither allocates
/// nor synchronizes. The stream may be capturing, even if they are not.
QGemmError *qgemmModuleLaunch(QGemmModule *module,
                              const QGemmFunction *function,
                              const QGemmOperands *operands, void *workspace,
                              int64_t workspaceBytes, int device, void *stream);

/// Fails if a kernel of the module has met an offset, a count or an index that
/// is out of range on that device since the last such call. It does not wait,
/// so it tells only of kernels that have run.
QGemmError *qgemmModuleCheckIndices(QGemmModule *module, int device);

/// Runs the function on operands in host memory: allocates, copies, waits and
/// checks the indices.
QGemmError *qgemmModuleRun(QGemmModule *module, const QGemmFunction *function,
                           const QGemmOperands *operands, int device);

/// Measures the median time of a call, in a CUDA graph that rotates through
/// enough copies of the host operands to defeat the cache.
QGemmError *qgemmModuleTime(QGemmModule *module, const QGemmFunction *function,
                            const QGemmOperands *operands, int device,
                            double *microseconds);

//===----------------------------------------------------------------------===//
// Artifacts
//===----------------------------------------------------------------------===//

/// A plan and its kernels, which were compiled ahead of time; see
/// docs/guide/embedding.md. It owns the plan and the module.
typedef struct QGemmArtifact QGemmArtifact;

/// Checks and copies the bytes of an artifact. Needs no GPU.
QGemmError *qgemmArtifactLoad(const void *data, size_t bytes,
                              QGemmArtifact **artifact);
/// Destroys the artifact's module too; see qgemmModuleDestroy.
void qgemmArtifactDestroy(QGemmArtifact *artifact);

const QGemmPlan *qgemmArtifactGetPlan(const QGemmArtifact *artifact);
QGemmModule *qgemmArtifactGetModule(QGemmArtifact *artifact);

#ifdef __cplusplus
}
#endif

#endif // QGEMM_C_RUNTIME_H
