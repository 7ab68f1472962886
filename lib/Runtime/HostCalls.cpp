// Serves the calls that a compiler has lowered, with their artifact embedded.
#include "qgemm-c/HostCalls.h"
#include "Driver.h"
#include "qgemm/Runtime/Error.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>

using namespace qgemm::runtime;

struct QGemmEmbedded {
  QGemmArtifact *artifact = nullptr;
  std::mutex mutex;
  size_t warningsShown = 0;
};

static thread_local void *currentStream = nullptr;

static void exitOnError(QGemmError *error, const std::string &action) {
  if (!error)
    return;
  std::fprintf(stderr, "qgemm: error: %s: %s\n", action.c_str(),
               error->message.c_str());
  std::fflush(nullptr);
  // Other threads may still be in the driver, so no destructor runs.
  std::_Exit(EXIT_FAILURE);
}

template <typename Body>
static void call(QGemmEmbedded *embedded, const char *name,
                 const QGemmTensor *tensors, Body body) {
  QGemmError *error = capture([&] {
    const QGemmFunction *function = nullptr;
    rethrow(qgemmPlanFindFunction(qgemmArtifactGetPlan(embedded->artifact),
                                  name, &function));
    size_t count = qgemmFunctionGetNumArguments(function);
    body(function, QGemmOperands{tensors, count, tensors + count,
                                 qgemmFunctionGetNumResults(function)});
  });
  if (error)
    exitOnError(error, concat("in a call of '", name, "'"));
}

static QGemmModule *loadKernels(QGemmEmbedded &embedded) {
  QGemmModule *module = qgemmArtifactGetModule(embedded.artifact);
  rethrow(qgemmModuleLoad(module, QGEMM_CURRENT_DEVICE));
  std::lock_guard lock(embedded.mutex);
  for (const char *text;
       (text = qgemmModuleGetWarning(module, embedded.warningsShown));
       ++embedded.warningsShown)
    std::fprintf(stderr, "qgemm: warning: %s\n", text);
  return module;
}

static void launch(QGemmModule *module, const QGemmFunction *function,
                   const QGemmOperands &operands) {
  if (std::unique_ptr<QGemmError> fault{
          qgemmModuleCheckIndices(module, QGEMM_CURRENT_DEVICE)})
    fail("in an earlier call: ", fault->message);
  cuda::ContextScope scope(QGEMM_CURRENT_DEVICE);
  const cuda::Driver &driver = scope.driver;
  int64_t bytes = 0;
  rethrow(qgemmFunctionGetWorkspaceBytes(
      function, operands.arguments, operands.numArguments,
      driver.getAttribute(cuda::kAttributeSmCount, scope.device), &bytes));
  void *workspace = nullptr;
  if (bytes)
    driver.check(driver.cuMemAllocAsync(&workspace, bytes, currentStream),
                 "allocate workspace");
  rethrow(qgemmModuleLaunch(module, function, &operands, workspace, bytes,
                            scope.device, currentStream));
  if (bytes)
    driver.check(driver.cuMemFreeAsync(workspace, currentStream),
                 "free workspace");
}

void qgemmHostSetStream(void *stream) { currentStream = stream; }

QGemmEmbedded *qgemmHostLoad(QGemmEmbedded **slot, const void *data,
                             size_t bytes) {
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  if (!*slot) {
    *slot = new QGemmEmbedded;
    exitOnError(qgemmArtifactLoad(data, bytes, &(*slot)->artifact),
                "cannot load the embedded kernels");
  }
  return *slot;
}

void qgemmHostInferResults(QGemmEmbedded *embedded, const char *function,
                           QGemmTensor *tensors) {
  call(embedded, function, tensors,
       [&](const QGemmFunction *found, const QGemmOperands &operands) {
         rethrow(qgemmFunctionInferResults(found, tensors,
                                           operands.numArguments,
                                           tensors + operands.numArguments));
       });
}

void qgemmHostRun(QGemmEmbedded *embedded, const char *function,
                  const QGemmTensor *tensors) {
  call(embedded, function, tensors,
       [&](const QGemmFunction *found, const QGemmOperands &operands) {
         rethrow(qgemmModuleRun(loadKernels(*embedded), found, &operands,
                                QGEMM_CURRENT_DEVICE));
       });
}

void qgemmHostLaunch(QGemmEmbedded *embedded, const char *function,
                     const QGemmTensor *tensors) {
  call(embedded, function, tensors,
       [&](const QGemmFunction *found, const QGemmOperands &operands) {
         launch(loadKernels(*embedded), found, operands);
       });
}
