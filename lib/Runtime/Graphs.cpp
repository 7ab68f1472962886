#include "Graphs.h"

#include "qgemm-c/Graphs.h"
#include "qgemm/Runtime/Error.h"

#include <string_view>

using namespace qgemm::runtime;
using cuda::Driver;
using cuda::Owned;

/// A graph takes about as long to make as this many replays save.
constexpr int kCallsBeforeGraph = 16;
/// Fewer launches take the host no longer than a graph does.
constexpr size_t kLeastLaunches = 2;
constexpr size_t kMostReplays = 1024;

Owned qgemm::runtime::captureGraph(const Driver &driver,
                                   const Enqueue &enqueue) {
  constexpr const char *kAction = "capture a graph";
  Owned stream = driver.make(kAction, driver.cuStreamCreate,
                             driver.cuStreamDestroy, cuda::kStreamNonBlocking);
  driver.check(
      driver.cuStreamBeginCapture(stream.get(), cuda::kCaptureThreadLocal),
      kAction);
  QGemmError *error = capture([&] { enqueue(stream.get()); });
  cuda::Handle handle = nullptr;
  cuda::Status status = driver.cuStreamEndCapture(stream.get(), &handle);
  Owned graph(handle, driver.cuGraphDestroy);
  rethrow(error);
  driver.check(status, kAction);
  return driver.make(kAction, driver.cuGraphInstantiateWithFlags,
                     driver.cuGraphExecDestroy, graph.get(), 0);
}

struct Replays::Replay {
  std::shared_ptr<const KnownCall> call;
  std::vector<void *> bases;
  /// The driver lets only one thread at a time use a graph.
  std::mutex mutex;
  int calls = 0;
  Owned graph{nullptr, nullptr};
};

std::shared_ptr<Replays::Replay>
Replays::find(const std::shared_ptr<const KnownCall> &call,
              const CallMemory &memory) {
  std::vector<void *> bases(memory.size());
  for (size_t index = 0; index < bases.size(); ++index)
    bases[index] = memory.getBase(index);
  std::string_view bytes(reinterpret_cast<const char *>(bases.data()),
                         bases.size() * sizeof(void *));
  size_t hash = std::hash<std::string_view>()(bytes) ^
                std::hash<const KnownCall *>()(call.get());

  std::lock_guard lock(mutex);
  // The driver keeps a graph until its launches have ended.
  if (byMemory.size() >= kMostReplays && !byMemory.count(hash))
    byMemory.clear();
  std::shared_ptr<Replay> &replay = byMemory[hash];
  if (!replay || replay->call != call || replay->bases != bases) {
    replay = std::make_shared<Replay>();
    replay->call = call;
    replay->bases = std::move(bases);
  }
  return replay;
}

bool Replays::tryReplay(const Driver &driver,
                        const std::shared_ptr<const KnownCall> &call,
                        const CallMemory &memory, cuda::Handle stream,
                        const Enqueue &enqueue) {
  int state = cuda::kNotCapturing;
  if (call->getLaunches().size() < kLeastLaunches ||
      driver.cuStreamIsCapturing(stream, &state) != cuda::kSuccess ||
      state != cuda::kNotCapturing)
    return false;
  std::shared_ptr<Replay> replay = find(call, memory);
  std::lock_guard lock(replay->mutex);
  if (replay->calls < kCallsBeforeGraph &&
      ++replay->calls == kCallsBeforeGraph) {
    // If this fails, plain launches do the same, or report the same error.
    qgemmErrorDestroy(capture([&] {
      cuda::RelaxedCaptures relaxed(driver);
      replay->graph = captureGraph(driver, enqueue);
    }));
  }
  if (!replay->graph)
    return false;
  driver.check(driver.cuGraphLaunch(replay->graph.get(), stream),
               "replay the kernels");
  return true;
}

QGemmError *qgemmStreamGetLastNode(int device, void *stream, uint64_t *graph,
                                   void **node) {
  *node = nullptr;
  return capture([&] {
    cuda::ContextScope scope(device);
    int state = cuda::kNotCapturing;
    const cuda::Handle *nodes = nullptr;
    size_t count = 0;
    // It fails if an edge to the next node is of another kind than usual.
    if (scope.driver.cuStreamGetCaptureInfo(stream, &state, graph, nullptr,
                                            &nodes, &count) == cuda::kSuccess &&
        state != cuda::kNotCapturing && count == 1)
      *node = *nodes;
  });
}
