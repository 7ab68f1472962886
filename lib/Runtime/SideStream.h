// Runs a call on host operands while the caller's streams may be capturing.
#ifndef QGEMM_LIB_RUNTIME_SIDESTREAM_H
#define QGEMM_LIB_RUNTIME_SIDESTREAM_H

#include "Driver.h"
#include "qgemm/Runtime/Binding.h"

namespace qgemm::runtime {

/// A stream that waits for no other, and a copy of the operands on the GPU. It
/// never uses the null stream, which would ruin a capture.
class SideStream {
public:
  /// Uploads the arguments, and what the results hold.
  SideStream(const cuda::ContextScope &scope, const QGemmFunction &function,
             const QGemmOperands &host, int64_t smCount);
  SideStream(const SideStream &) = delete;
  SideStream &operator=(const SideStream &) = delete;
  ~SideStream();

  cuda::Handle get() const { return stream.get(); }
  Call bind(Path path, int32_t *status) const;
  /// Downloads the results, and waits for them. Fails if the kernels do not end
  /// in time.
  void finish();

  /// Whether the current context still does any work.
  static bool isUsable(const cuda::Driver &driver);

private:
  void *upload(const void *from, int64_t bytes);
  /// False if they take too long. What they use is then never freed.
  bool awaitKernels();

  const cuda::ContextScope &scope;
  const cuda::Driver &driver;
  const QGemmFunction &function;
  int64_t smCount, workspaceBytes = 0;
  double patienceSeconds;
  cuda::Owned stream;
  std::vector<Extent> hostBuffers;
  std::vector<cuda::Owned> allocations;
  /// Arguments, then results.
  std::vector<QGemmTensor> tensors;
  void *workspace = nullptr;
};

} // namespace qgemm::runtime

#endif // QGEMM_LIB_RUNTIME_SIDESTREAM_H
