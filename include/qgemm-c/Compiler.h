// The compiler's C API, in libqgemm.so; see docs/reference/c-api.md.
#ifndef QGEMM_C_COMPILER_H
#define QGEMM_C_COMPILER_H

#include "qgemm-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/// A source module and what is compiled from it, each part when it is first
/// needed. It owns everything that it hands out, except errors. Threads may
/// share a program.
typedef struct QGemmProgram QGemmProgram;

typedef enum QGemmBackend {
  QGemmBackendGPU,
  /// Runs the lowered kernels on the CPU.
  QGemmBackendSimulator,
  /// Runs the source on the CPU, without lowering it.
  QGemmBackendEvaluator
} QGemmBackend;

typedef enum QGemmText {
  /// A plan of the source's arguments and results, without launches.
  QGemmTextSignatures,
  /// MLIR in the LLVM and NVVM dialects.
  QGemmTextLowered,
  QGemmTextPlan,
  QGemmTextPTX,
  /// JSON that says for each matmul whether a fast schedule applies, and why
  /// not; see docs/guide/tuning.md. It generates no kernels.
  QGemmTextSchedules
} QGemmText;

/// The chip that makes the most of a GPU, within its shared memory.
QGemmError *qgemmDeviceGetChip(int device, const char **chip);

/// The ptxas that a compilation would use now, or an empty string if the driver
/// would assemble. Valid until the calling thread's next call.
const char *qgemmFindPtxas(void);

/// The shape of the array that stores a tensor's codes or scales. `shape`,
/// `block` and `stored` have `rank` extents, and -1 is a dynamic one. In turn:
/// a `block`, in which 0 spans a dimension, leaves one element for each block;
/// an `order`, as it stands in `#qgemm.order<...>`, pads and arranges a matrix;
/// and `perWord` neighbours in the last dimension share one element. `block`
/// and `order` may be null.
QGemmError *qgemmGetStoredShape(size_t rank, const int64_t *shape,
                                const int64_t *block, const char *order,
                                int64_t perWord, int64_t *stored);

/// Parses and verifies MLIR text or bytecode. Messages name it `fileName`. A
/// null `chip` is that of the current GPU or, without one, the default chip.
QGemmError *qgemmProgramCreate(const char *source, size_t bytes,
                               const char *fileName, const char *chip,
                               QGemmProgram **program);
/// Destroys the program's module too; see qgemmModuleDestroy.
void qgemmProgramDestroy(QGemmProgram *program);

const char *qgemmProgramGetChip(const QGemmProgram *program);

/// The number of SMs to choose schedules for; the kernels run on any number.
/// Zero stands for the chip's largest card, which is the default unless the
/// program took its chip from a GPU. Call it before anything is compiled.
QGemmError *qgemmProgramSetSmCount(QGemmProgram *program, int64_t smCount);

/// The model of GPU to choose schedules for, by its name in QGemmDeviceInfo or
/// a part of it such as "H200". Null or an unknown name stands for an H100,
/// which is the default unless the program took its chip from a GPU. Call it
/// before anything is compiled.
QGemmError *qgemmProgramSetCard(QGemmProgram *program, const char *name);

/// Takes tuned schedules from `text`, or from the file if that is null, and not
/// from the file that QGEMM_TUNING names. With neither, there are none. Call it
/// before anything is compiled.
QGemmError *qgemmProgramSetTuning(QGemmProgram *program, const char *fileName,
                                  const char *text, size_t bytes);

typedef enum QGemmView {
  /// The rows of `[M, K]` are `S` times 16 bytes apart, where each call may
  /// have another `S`. Callers give the shape `[M, S, 16 / element bytes]`, and
  /// the last row may end after its `K` elements.
  QGemmViewRows = 1,
  /// Callers give `[K, M]` for a 16-bit operand of `qgemm.matmul`.
  QGemmViewTransposed
} QGemmView;

/// Makes `function` read a matrix that is not dense where it lies. Call it
/// before anything is compiled.
QGemmError *qgemmProgramSetView(QGemmProgram *program, const char *function,
                                size_t argument, QGemmView view);

QGemmError *qgemmProgramGetText(QGemmProgram *program, QGemmText kind,
                                const char **text);

/// The located remarks and warnings so far, in order, and null after the last.
const char *qgemmProgramGetRemark(QGemmProgram *program, size_t index);

/// Compiles what `backend` needs, and finds a function to run with it. A null
/// `name` asks for the only function.
QGemmError *qgemmProgramFindFunction(QGemmProgram *program,
                                     QGemmBackend backend, const char *name,
                                     const QGemmFunction **function);

/// The kernels as ptxas assembles them for the `device` of the first call, or
/// no bytes if that is left to the driver. With the plan and the PTX, they are
/// all that a later process needs.
QGemmError *qgemmProgramGetCubin(QGemmProgram *program, int device,
                                 const void **cubin, size_t *bytes);

/// The bytes that qgemmArtifactLoad takes: the plan, the PTX and, if `assemble`
/// is not 0, a cubin for the program's chip. That needs a ptxas, but no GPU.
QGemmError *qgemmProgramGetArtifact(QGemmProgram *program, int assemble,
                                    const void **data, size_t *bytes);

/// The kernels, for qgemmModuleLaunch. If there is a ptxas, the first call
/// assembles them for `device`.
QGemmError *qgemmProgramGetModule(QGemmProgram *program, int device,
                                  QGemmModule **module);

/// Runs a function that was found for `backend` on operands in host memory, at
/// any alignment.
QGemmError *qgemmProgramRun(QGemmProgram *program, QGemmBackend backend,
                            const QGemmFunction *function,
                            const QGemmOperands *operands);

/// The same, but a run on the CPU fails soon after another thread or a signal
/// handler has set `*stop`. Its results are then unspecified.
QGemmError *qgemmProgramRunUntil(QGemmProgram *program, QGemmBackend backend,
                                 const QGemmFunction *function,
                                 const QGemmOperands *operands,
                                 const volatile int *stop);

/// A member that is zero has its default; see docs/guide/tuning.md.
typedef struct QGemmTuneOptions {
  /// The tuning file to add to. Without one, schedules are only listed.
  const char *output;
  const char *function;
  /// The dynamic row counts to tune for.
  const int64_t *rows;
  size_t numRows;
  /// Every other dynamic extent.
  int64_t size;
  /// The most schedules to try for the default atom; others get a quarter.
  size_t limit;
  /// Whether to tune again what the file already has.
  int force;
  /// Gets text for people, and returns nonzero to stop. It must not use the
  /// program.
  int (*progress)(void *context, const char *text);
  void *context;
} QGemmTuneOptions;

/// Checks and times the schedules of the program's matmuls on the current GPU,
/// and stores the fastest. The program itself stays as it is. `report`, unless
/// null, gets JSON that lists what was tried.
QGemmError *qgemmProgramTune(QGemmProgram *program,
                             const QGemmTuneOptions *options,
                             const char **report);

#ifdef __cplusplus
}
#endif

#endif // QGEMM_C_COMPILER_H
