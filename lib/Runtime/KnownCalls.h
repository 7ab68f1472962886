// Remembers a call's launches, so that one on other memory need not bind again.
#ifndef QGEMM_LIB_RUNTIME_KNOWNCALLS_H
#define QGEMM_LIB_RUNTIME_KNOWNCALLS_H

#include "qgemm/Runtime/Binding.h"

#include <memory>
#include <unordered_map>

namespace qgemm::runtime {

/// The memory of one call: its operands in their order, and then workspace.
struct CallMemory {
  const QGemmOperands &operands;
  void *workspace;
  int64_t workspaceBytes;

  size_t size() const {
    return operands.numArguments + operands.numResults + 1;
  }
  const QGemmTensor &getTensor(size_t index) const {
    return index < operands.numArguments
               ? operands.arguments[index]
               : operands.results[index - operands.numArguments];
  }
  void *getBase(size_t index) const {
    return index + 1 == size() ? workspace : getTensor(index).data;
  }
};

/// A call that is bound to placeholders for addresses.
class KnownCall {
public:
  /// For operands that `bindCall` has taken. Null if the launches would depend
  /// on more than their types and shapes.
  static std::shared_ptr<const KnownCall> bind(const QGemmFunction &function,
                                               Path path,
                                               const CallMemory &memory,
                                               int64_t smCount);

  /// Whether `bindCall` would take this call, and give the same launches.
  bool fits(const QGemmFunction &function, const CallMemory &memory) const;
  const std::vector<Launch> &getLaunches() const { return launches; }
  /// What an address in those stands for.
  static void *relocate(void *placeholder, const CallMemory &memory,
                        int32_t *status);

private:
  struct Place {
    std::string type;
    std::vector<int64_t> shape;
    int64_t bytes = 0, alignment = 1;
  };

  const QGemmFunction *function = nullptr;
  std::vector<Place> places;
  std::vector<Launch> launches;
};

/// The latest of those, for the kernels of one context.
class KnownCalls {
public:
  /// One that may fit; null if there is none.
  std::shared_ptr<const KnownCall> find(const QGemmFunction &function,
                                        const CallMemory &memory) const;
  void add(const QGemmFunction &function, const CallMemory &memory,
           std::shared_ptr<const KnownCall> call);

private:
  std::unordered_map<uint64_t, std::shared_ptr<const KnownCall>> byShapes;
};

} // namespace qgemm::runtime

#endif // QGEMM_LIB_RUNTIME_KNOWNCALLS_H
