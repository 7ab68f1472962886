// The CUDA driver, loaded at run time, and its contexts.
#ifndef QGEMM_LIB_RUNTIME_DRIVER_H
#define QGEMM_LIB_RUNTIME_DRIVER_H

#include "DriverABI.h"

#include <memory>
#include <string>

namespace qgemm::runtime::cuda {

/// A driver object, together with the function that destroys it.
using Owned = std::unique_ptr<void, Status (*)(Handle)>;

struct Driver {
#define QGEMM_DECLARE(name, suffix, ...) Status (*name)(__VA_ARGS__);
  QGEMM_CUDA_FUNCTIONS(QGEMM_DECLARE)
#undef QGEMM_DECLARE

  /// Loads and initializes the driver on first use. Throws if it cannot.
  static const Driver &get();

  std::string describe(Status status) const;
  /// Such as "12.4".
  std::string getVersion() const;
  /// Throws "cannot <action>: <status>" unless `status` is a success.
  void check(Status status, const char *action) const;
  int getAttribute(int attribute, int device) const;

  /// Takes ownership of what `create` makes in its first parameter.
  template <typename Create, typename... Arguments>
  Owned make(const char *action, Create create, Owned::deleter_type destroy,
             Arguments... arguments) const {
    Handle handle = nullptr;
    check(create(&handle, arguments...), action);
    return {handle, destroy};
  }
};

/// Lets this thread allocate for a while, although a capture is in progress.
class RelaxedCaptures {
public:
  explicit RelaxedCaptures(const Driver &driver) : driver(driver) {
    driver.check(driver.cuThreadExchangeStreamCaptureMode(&mode),
                 "relax the rules of captures");
  }
  RelaxedCaptures(const RelaxedCaptures &) = delete;
  RelaxedCaptures &operator=(const RelaxedCaptures &) = delete;
  ~RelaxedCaptures() { driver.cuThreadExchangeStreamCaptureMode(&mode); }

private:
  const Driver &driver;
  int mode = kCaptureRelaxed;
};

/// Makes a context of a device current for a while: the one that already is,
/// or else the primary one.
class ContextScope {
public:
  explicit ContextScope(int ordinal);
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;
  ~ContextScope();

  /// Unlike a context's handle, its number is never used again.
  unsigned long long getId() const;

  /// Notes that a kernel in `stream` does not end. Freeing and unloading would
  /// wait for it, so no scope enters the context while it runs.
  void giveUpOn(Handle stream) const;
  bool isStuck() const;

  const Driver &driver;
  int device;

private:
  Handle context = nullptr;
  bool pushed = false;
};

} // namespace qgemm::runtime::cuda

#endif // QGEMM_LIB_RUNTIME_DRIVER_H
