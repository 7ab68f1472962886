// Lets a caller end a long run on the CPU.
#ifndef QGEMM_UTILS_STOPFLAG_H
#define QGEMM_UTILS_STOPFLAG_H

namespace mlir::qgemm {

/// A word of the caller's, which another thread or a signal handler may set.
struct StopFlag {
  static constexpr const char *kMessage = "stopped by the caller";

  bool isSet() const { return word && __atomic_load_n(word, __ATOMIC_RELAXED); }

  const volatile int *word = nullptr;
};

} // namespace mlir::qgemm

#endif // QGEMM_UTILS_STOPFLAG_H
