#include "SideStream.h"

#include "qgemm/Runtime/Error.h"

#include <chrono>
#include <cstdlib>
#include <thread>

using namespace qgemm::runtime;

/// The kernels take microseconds, but may have to queue behind others.
static double getPatienceSeconds() {
  constexpr double kDefault = 30;
  const char *text = std::getenv("QGEMM_SELF_TEST_SECONDS");
  if (!text || !*text)
    return kDefault;
  char *end = nullptr;
  double seconds = std::strtod(text, &end);
  if (*end || !(seconds > 0))
    fail("expected a positive number in QGEMM_SELF_TEST_SECONDS, but got '",
         text, "'");
  return seconds;
}

SideStream::SideStream(const cuda::ContextScope &scope,
                       const QGemmFunction &function, const QGemmOperands &host,
                       int64_t smCount)
    : scope(scope), driver(scope.driver), function(function), smCount(smCount),
      patienceSeconds(getPatienceSeconds()),
      stream(nullptr, driver.cuStreamDestroy),
      tensors(host.arguments, host.arguments + host.numArguments) {
  rethrow(checkOperands(function, host, hostBuffers));
  rethrow(qgemmFunctionGetWorkspaceBytes(
      &function, host.arguments, host.numArguments, smCount, &workspaceBytes));
  cuda::Handle created = nullptr;
  driver.check(driver.cuStreamCreate(&created, cuda::kStreamNonBlocking),
               "create a stream");
  stream.reset(created);
  tensors.insert(tensors.end(), host.results, host.results + host.numResults);
  for (size_t index = 0; index < tensors.size(); ++index)
    tensors[index].data = upload(tensors[index].data, hostBuffers[index].bytes);
  workspace = upload(nullptr, workspaceBytes);
}

// After an error, kernels may still be using the memory.
SideStream::~SideStream() {
  if (stream)
    qgemmErrorDestroy(capture([&] { awaitKernels(); }));
}

bool SideStream::awaitKernels() {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double> patience(patienceSeconds);
  Clock::time_point start = Clock::now();
  while (driver.cuStreamQuery(get()) == cuda::kNotReady) {
    if (Clock::now() - start > patience) {
      for (cuda::Owned &allocation : allocations)
        std::ignore = allocation.release();
      scope.giveUpOn(stream.release());
      return false;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

void *SideStream::upload(const void *from, int64_t bytes) {
  void *address = nullptr;
  rethrow(qgemmDeviceAllocate(QGEMM_CURRENT_DEVICE, bytes, &address));
  allocations.emplace_back(address, driver.cuMemFree);
  if (from && bytes)
    driver.check(driver.cuMemcpyHtoDAsync(address, from, bytes, get()),
                 "copy to the GPU");
  return address;
}

Call SideStream::bind(Path path, int32_t *status) const {
  Call call;
  rethrow(
      bindCall(function, path,
               {tensors.data(), function.numArguments,
                tensors.data() + function.numArguments, function.numResults},
               workspace, workspaceBytes, status, smCount, call));
  return call;
}

void SideStream::finish() {
  // A copy to the host would wait without a limit.
  if (!awaitKernels())
    fail("a self-test's kernels did not end within QGEMM_SELF_TEST_SECONDS");
  for (size_t index = function.numArguments; index < tensors.size(); ++index)
    if (const Extent &host = hostBuffers[index]; host.bytes)
      driver.check(driver.cuMemcpyDtoHAsync(host.base, tensors[index].data,
                                            host.bytes, get()),
                   "copy from the GPU");
  rethrow(qgemmDeviceSynchronize(QGEMM_CURRENT_DEVICE, get()));
}

bool SideStream::isUsable(const cuda::Driver &driver) {
  cuda::Handle created = nullptr;
  if (driver.cuStreamCreate(&created, cuda::kStreamNonBlocking))
    return false;
  cuda::Owned owned(created, driver.cuStreamDestroy);
  return driver.cuStreamSynchronize(created) == cuda::kSuccess;
}
