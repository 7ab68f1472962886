// Captures launches as CUDA graphs, and replays the calls that keep coming.
#ifndef QGEMM_LIB_RUNTIME_GRAPHS_H
#define QGEMM_LIB_RUNTIME_GRAPHS_H

#include "Driver.h"
#include "KnownCalls.h"

#include <functional>
#include <mutex>

namespace qgemm::runtime {

/// Makes launches on the stream that it is given.
using Enqueue = std::function<void(cuda::Handle)>;

/// An executable graph of those launches, of which none runs.
cuda::Owned captureGraph(const cuda::Driver &driver, const Enqueue &enqueue);

/// The graphs of known calls on the memory that they have often had, for the
/// kernels of one context. Any thread may use it.
class Replays {
public:
  /// Launches the call's graph. False if there is none, or `stream` captures.
  bool tryReplay(const cuda::Driver &driver,
                 const std::shared_ptr<const KnownCall> &call,
                 const CallMemory &memory, cuda::Handle stream,
                 const Enqueue &enqueue);

private:
  struct Replay;
  std::shared_ptr<Replay> find(const std::shared_ptr<const KnownCall> &call,
                               const CallMemory &memory);

  std::mutex mutex;
  std::unordered_map<size_t, std::shared_ptr<Replay>> byMemory;
};

} // namespace qgemm::runtime

#endif // QGEMM_LIB_RUNTIME_GRAPHS_H
