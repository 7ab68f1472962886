// Runs and times functions on the GPU for callers whose operands are on the
// host.
#include "Driver.h"
#include "Graphs.h"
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
  StagedCall(const StagedCall &) = delete;
  StagedCall &operator=(const StagedCall &) = delete;
  ~StagedCall();

  /// Waits for the call, and checks its indices.
  void run() const;
  void downloadResults() const;
  int64_t getArgumentBytes() const;
  /// Moves the operands to one allocation that holds `count` copies of them.
  void replicate(size_t count);
  void launchCopies(cuda::Handle stream) const;

private:
  void *allocate(int64_t bytes, const void *contents);
  void launchAt(int64_t offset, cuda::Handle stream) const;

  const ContextScope &scope;
  QGemmModule *module;
  const QGemmFunction *function;
  std::vector<Extent> hostBuffers;
  std::vector<Owned> allocations;
  std::vector<QGemmTensor> arguments, results;
  void *workspace = nullptr;
  int64_t workspaceBytes = 0;
  size_t copies = 1;
  int64_t copyBytes = 0;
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

// Freeing would wait for a self-test that hangs.
StagedCall::~StagedCall() {
  if (scope.isStuck())
    for (Owned &allocation : allocations)
      std::ignore = allocation.release();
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

void StagedCall::replicate(size_t count) {
  constexpr int64_t kAlignment = 512;
  std::vector<std::pair<void **, int64_t>> buffers;
  for (std::vector<QGemmTensor> *tensors : {&arguments, &results})
    for (QGemmTensor &tensor : *tensors)
      buffers.emplace_back(&tensor.data, hostBuffers[buffers.size()].bytes);
  buffers.emplace_back(&workspace, workspaceBytes);
  auto pad = [](int64_t bytes) {
    return (bytes + kAlignment - 1) & -kAlignment;
  };
  for (auto [address, bytes] : buffers)
    copyBytes += pad(bytes);
  copies = count;

  auto *all =
      static_cast<char *>(allocate(copyBytes * int64_t(count), nullptr));
  auto copy = [&](void *to, void *from, int64_t bytes) {
    if (bytes)
      scope.driver.check(scope.driver.cuMemcpyDtoD(to, from, bytes),
                         "copy GPU memory");
  };
  char *next = all;
  for (auto [address, bytes] : buffers) {
    copy(next, *address, bytes);
    *address = next;
    next += pad(bytes);
  }
  for (size_t number = 1; number < count; ++number)
    copy(all + number * copyBytes, all, copyBytes);
}

void StagedCall::launchAt(int64_t offset, cuda::Handle stream) const {
  auto move = [&](std::vector<QGemmTensor> tensors) {
    for (QGemmTensor &tensor : tensors)
      tensor.data = static_cast<char *>(tensor.data) + offset;
    return tensors;
  };
  std::vector<QGemmTensor> inputs = move(arguments), outputs = move(results);
  QGemmOperands operands{inputs.data(), inputs.size(), outputs.data(),
                         outputs.size()};
  rethrow(qgemmModuleLaunch(module, function, &operands,
                            static_cast<char *>(workspace) + offset,
                            workspaceBytes, scope.device, stream));
}

void StagedCall::launchCopies(cuda::Handle stream) const {
  for (size_t number = 0; number < copies; ++number)
    launchAt(int64_t(number) * copyBytes, stream);
}

void StagedCall::run() const {
  launchAt(0, nullptr);
  rethrow(qgemmDeviceSynchronize(scope.device, nullptr));
  rethrow(qgemmModuleCheckIndices(module, scope.device));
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
    call.run();
    call.downloadResults();
  });
}

static double measureMedianMilliseconds(const ContextScope &scope,
                                        cuda::Handle graph,
                                        cuda::Handle stream) {
  // A GPU throttles on power within tens of milliseconds, so it rests ten
  // times as long as it has worked.
  constexpr float kRestPerReplay = 20, kLongestRest = 30;
  constexpr int kRounds = 9;
  const Driver &driver = scope.driver;
  auto makeEvent = [&] {
    return driver.make("prepare the timing", driver.cuEventCreate,
                       driver.cuEventDestroy, 0);
  };
  Owned start = makeEvent(), end = makeEvent();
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
    StagedCall call(scope, module, function, *operands);
    int64_t bytes = std::max<int64_t>(call.getArgumentBytes(), 1);
    size_t copies = std::clamp<size_t>((kRotatedBytes + bytes - 1) / bytes,
                                       kMinCopies, kMaxCopies);
    call.replicate(copies);
    call.run();

    Owned stream =
        driver.make("prepare the timing", driver.cuStreamCreate,
                    driver.cuStreamDestroy, cuda::kStreamNonBlocking);
    size_t repeats = std::max<size_t>(1, kMinCalls / copies);
    Owned graph = captureGraph(driver, [&](cuda::Handle capturing) {
      for (size_t repeat = 0; repeat < repeats; ++repeat)
        call.launchCopies(capturing);
    });
    *microseconds =
        1e3 * measureMedianMilliseconds(scope, graph.get(), stream.get()) /
        static_cast<double>(repeats * copies);
  });
}
