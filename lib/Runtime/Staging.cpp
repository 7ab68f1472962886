// Runs and times functions on the GPU for callers whose operands are on the
// host.
#include "Driver.h"
#include "qgemm/Runtime/Binding.h"
#include "qgemm/Runtime/Error.h"

#include <algorithm>
#include <chrono>
#include <thread>

using namespace qgemm::runtime;
using cuda::ContextScope;
using cuda::Driver;
using cuda::Owned;

namespace {

/// A call whose operands were copied to the GPU.
class StagedCall {
public:
  StagedCall(const ContextScope &scope, QGemmModule *module,
             const QGemmFunction *function, const QGemmOperands &host);

  void launch(cuda::Handle stream) const;
  void downloadResults() const;
  int64_t getArgumentBytes() const;

private:
  void *allocate(int64_t bytes, const void *contents);

  const ContextScope &scope;
  QGemmModule *module;
  const QGemmFunction *function;
  std::vector<Extent> hostBuffers;
  std::vector<Owned> allocations;
  std::vector<QGemmTensor> arguments, results;
  void *workspace = nullptr;
  int64_t workspaceBytes = 0;
};

} // namespace

StagedCall::StagedCall(const ContextScope &scope, QGemmModule *module,
                       const QGemmFunction *function, const QGemmOperands &host)
    : scope(scope), module(module), function(function),
      arguments(host.arguments, host.arguments + host.numArguments),
      results(host.results, host.results + host.numResults) {
  rethrow(checkOperands(*function, host, hostBuffers));
  rethrow(qgemmFunctionGetWorkspaceBytes(
      function, host.arguments, host.numArguments,
      scope.driver.getAttribute(cuda::kAttributeSmCount, scope.device),
      &workspaceBytes));
  const Extent *buffer = hostBuffers.data();
  for (QGemmTensor &argument : arguments)
    argument.data = allocate((buffer++)->bytes, argument.data);
  for (QGemmTensor &result : results)
    result.data = allocate((buffer++)->bytes, nullptr);
  workspace = allocate(workspaceBytes, nullptr);
}

void *StagedCall::allocate(int64_t bytes, const void *contents) {
  void *address = nullptr;
  rethrow(qgemmDeviceAllocate(scope.device, bytes, &address));
  allocations.emplace_back(address, scope.driver.cuMemFree);
  if (contents)
    rethrow(qgemmDeviceUpload(scope.device, address, contents, bytes));
  else if (bytes)
    scope.driver.check(scope.driver.cuMemsetD8(address, kPoisonByte, bytes),
                       "fill GPU memory");
  return address;
}

void StagedCall::launch(cuda::Handle stream) const {
  QGemmOperands operands{arguments.data(), arguments.size(), results.data(),
                         results.size()};
  rethrow(qgemmModuleLaunch(module, function, &operands, workspace,
                            workspaceBytes, scope.device, stream));
}

void StagedCall::downloadResults() const {
  const Extent *buffer = hostBuffers.data() + arguments.size();
  for (const QGemmTensor &result : results) {
    rethrow(qgemmDeviceDownload(scope.device, buffer->base, result.data,
                                buffer->bytes));
    ++buffer;
  }
}

int64_t StagedCall::getArgumentBytes() const {
  int64_t bytes = 0;
  for (size_t index = 0; index < arguments.size(); ++index)
    bytes += hostBuffers[index].bytes;
  return bytes;
}

QGemmError *qgemmModuleRun(QGemmModule *module, const QGemmFunction *function,
                           const QGemmOperands *operands, int device) {
  return capture([&] {
    ContextScope scope(device);
    StagedCall call(scope, module, function, *operands);
    call.launch(nullptr);
    rethrow(qgemmDeviceSynchronize(device, nullptr));
    rethrow(qgemmModuleCheckIndices(module, device));
    call.downloadResults();
  });
}

/// Takes ownership of what `create` makes in its first parameter.
template <typename Create, typename... Arguments>
static Owned make(const Driver &driver, Create create,
                  Owned::deleter_type destroy, Arguments... arguments) {
  cuda::Handle handle = nullptr;
  driver.check(create(&handle, arguments...), "prepare the timing");
  return {handle, destroy};
}

static Owned captureGraph(const Driver &driver,
                          const std::vector<StagedCall> &calls, size_t repeats,
                          cuda::Handle stream) {
  driver.check(driver.cuStreamBeginCapture(stream, cuda::kCaptureThreadLocal),
               "capture a graph");
  QGemmError *error = capture([&] {
    for (size_t repeat = 0; repeat < repeats; ++repeat)
      for (const StagedCall &call : calls)
        call.launch(stream);
  });
  cuda::Handle handle = nullptr;
  cuda::Status status = driver.cuStreamEndCapture(stream, &handle);
  Owned graph(handle, driver.cuGraphDestroy);
  rethrow(error);
  driver.check(status, "capture a graph");
  return make(driver, driver.cuGraphInstantiateWithFlags,
              driver.cuGraphExecDestroy, graph.get(), 0);
}

static double measureMedianMilliseconds(const ContextScope &scope,
                                        cuda::Handle graph,
                                        cuda::Handle stream) {
  // A GPU throttles on power within tens of milliseconds, so it rests ten
  // times as long as it has worked.
  constexpr float kRestPerReplay = 20, kLongestRest = 30;
  constexpr int kRounds = 9;
  const Driver &driver = scope.driver;
  Owned start = make(driver, driver.cuEventCreate, driver.cuEventDestroy, 0);
  Owned end = make(driver, driver.cuEventCreate, driver.cuEventDestroy, 0);
  float times[kRounds];
  for (float &time : times) {
    // The first replay hides the second one's launch.
    for (const Owned *event : {&start, &end}) {
      driver.check(driver.cuGraphLaunch(graph, stream), "replay the graph");
      driver.check(driver.cuEventRecord(event->get(), stream), "take the time");
    }
    rethrow(qgemmDeviceSynchronize(scope.device, stream));
    driver.check(driver.cuEventElapsedTime(&time, start.get(), end.get()),
                 "take the time");
    std::this_thread::sleep_for(std::chrono::duration<float, std::milli>(
        std::min(kRestPerReplay * time, kLongestRest)));
  }
  std::sort(std::begin(times), std::end(times));
  return times[kRounds / 2];
}

QGemmError *qgemmModuleTime(QGemmModule *module, const QGemmFunction *function,
                            const QGemmOperands *operands, int device,
                            double *microseconds) {
  // Several times the L2 cache of any GPU that qgemm supports.
  constexpr int64_t kRotatedBytes = 256 << 20;
  constexpr size_t kMinCopies = 2, kMaxCopies = 128, kMinCalls = 8;
  return capture([&] {
    ContextScope scope(device);
    const Driver &driver = scope.driver;
    std::vector<StagedCall> calls;
    int64_t bytes = 0;
    while (calls.size() < kMinCopies ||
           (calls.size() < kMaxCopies && bytes < kRotatedBytes)) {
      calls.emplace_back(scope, module, function, *operands);
      bytes += calls.back().getArgumentBytes();
    }
    calls.front().launch(nullptr);
    rethrow(qgemmDeviceSynchronize(device, nullptr));
    rethrow(qgemmModuleCheckIndices(module, device));

    Owned stream = make(driver, driver.cuStreamCreate, driver.cuStreamDestroy,
                        cuda::kStreamNonBlocking);
    size_t repeats = std::max<size_t>(1, kMinCalls / calls.size());
    Owned graph = captureGraph(driver, calls, repeats, stream.get());
    *microseconds =
        1e3 * measureMedianMilliseconds(scope, graph.get(), stream.get()) /
        static_cast<double>(repeats * calls.size());
  });
}
