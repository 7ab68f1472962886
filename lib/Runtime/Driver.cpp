#include "Driver.h"

#include "qgemm/Runtime/Error.h"

#include <atomic>
#include <cstdlib>
#include <dlfcn.h>
#include <map>
#include <mutex>

using namespace qgemm::runtime;
using namespace qgemm::runtime::cuda;

template <typename Function>
static void resolve(void *library, const char *symbol, Function &function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (!function)
    fail("expected the CUDA driver to have ", symbol, ", but it has not");
}

static std::string printVersion(int version) {
  return concat(version / 1000, ".", version % 1000 / 10);
}

static Driver loadDriver() {
  const char *path = std::getenv("QGEMM_CUDA_DRIVER");
  void *library = dlopen(path && *path ? path : "libcuda.so.1", RTLD_NOW);
  if (!library)
    fail("expected a CUDA driver, but found none: ", dlerror());

  Driver driver;
  // An old driver lacks functions, but its version is the better message.
  resolve(library, "cuDriverGetVersion", driver.cuDriverGetVersion);
  int version = 0;
  if (driver.cuDriverGetVersion(&version) == kSuccess &&
      version < kOldestDriver)
    fail("expected a driver for CUDA ", printVersion(kOldestDriver),
         " or later, but got one for ", printVersion(version));
#define QGEMM_RESOLVE(name, suffix, ...)                                       \
  resolve(library, #name #suffix, driver.name);
  QGEMM_CUDA_FUNCTIONS(QGEMM_RESOLVE)
#undef QGEMM_RESOLVE
  if (Status status = driver.cuInit(0))
    fail("expected a GPU, but the CUDA driver reports ",
         driver.describe(status));
  return driver;
}

const Driver &Driver::get() {
  static const Driver driver = loadDriver();
  return driver;
}

std::string Driver::describe(Status status) const {
  const char *name = nullptr, *text = nullptr;
  cuGetErrorName(status, &name);
  cuGetErrorString(status, &text);
  return name && text ? concat(name, " (", text, ")")
                      : concat("error ", status);
}

std::string Driver::getVersion() const {
  int version = 0;
  check(cuDriverGetVersion(&version), "query the driver");
  return printVersion(version);
}

void Driver::check(Status status, const char *action) const {
  if (status != kSuccess)
    fail("cannot ", action, ": ", describe(status));
}

int Driver::getAttribute(int attribute, int device) const {
  int value = 0;
  check(cuDeviceGetAttribute(&value, attribute, device), "query the GPU");
  return value;
}

/// Returns the device of an ordinal, and sets `context` if one of that device
/// is current.
static int findDevice(const Driver &driver, int ordinal, Handle &context) {
  int device = 0;
  driver.check(driver.cuCtxGetCurrent(&context), "query the context");
  if (context) {
    driver.check(driver.cuCtxGetDevice(&device), "query the context");
    if (ordinal == QGEMM_CURRENT_DEVICE || ordinal == device)
      return device;
    context = nullptr;
  }
  if (ordinal == QGEMM_CURRENT_DEVICE)
    ordinal = 0;
  int count = 0;
  driver.check(driver.cuDeviceGetCount(&count), "count the GPUs");
  if (ordinal < 0 || ordinal >= count)
    fail("expected the number of one of the ", count, " GPUs, but got ",
         ordinal);
  driver.check(driver.cuDeviceGet(&device, ordinal), "query the GPU");
  return device;
}

/// The context is never released: it holds modules and memory between calls.
static Handle getPrimaryContext(const Driver &driver, int device) {
  static std::mutex mutex;
  // Never destroyed, because modules may be destroyed while the process exits.
  static auto &contexts = *new std::map<int, Handle>;
  std::lock_guard lock(mutex);
  Handle &context = contexts[device];
  if (!context)
    driver.check(driver.cuDevicePrimaryCtxRetain(&context, device),
                 "create a context");
  return context;
}

ContextScope::ContextScope(int ordinal) : driver(Driver::get()) {
  device = findDevice(driver, ordinal, context);
  if (!context) {
    context = getPrimaryContext(driver, device);
    driver.check(driver.cuCtxPushCurrent(context), "enter the context");
    pushed = true;
  }
  if (!isStuck())
    return;
  if (pushed)
    driver.cuCtxPopCurrent(&context);
  fail("expected a GPU that takes work, but a self-test still hangs on it; "
       "start again with QGEMM_PORTABLE=1 to do without it");
}

namespace {
struct StuckStream {
  unsigned long long context;
  Handle stream;
  const StuckStream *next;
};
} // namespace

/// It only grows, so that calls read it without a lock.
static std::atomic<const StuckStream *> stuckStreams;

void ContextScope::giveUpOn(Handle stream) const {
  auto *entry = new StuckStream{getId(), stream, stuckStreams};
  while (!stuckStreams.compare_exchange_weak(entry->next, entry))
    ;
}

bool ContextScope::isStuck() const {
  for (const StuckStream *entry = stuckStreams; entry; entry = entry->next)
    if (unsigned long long id = 0;
        driver.cuCtxGetId(context, &id) == kSuccess && id == entry->context &&
        driver.cuStreamQuery(entry->stream) == kNotReady)
      return true;
  return false;
}

ContextScope::~ContextScope() {
  if (pushed)
    driver.cuCtxPopCurrent(&context);
}

unsigned long long ContextScope::getId() const {
  unsigned long long id = 0;
  driver.check(driver.cuCtxGetId(context, &id), "query the context");
  return id;
}

QGemmError *qgemmDeviceGetInfo(int device, QGemmDeviceInfo *info) {
  return capture([&] {
    const Driver &driver = Driver::get();
    Handle context = nullptr;
    device = findDevice(driver, device, context);
    driver.check(driver.cuDeviceGetName(info->name, sizeof(info->name), device),
                 "query the GPU");
    info->capability = 10 * driver.getAttribute(kAttributeMajor, device) +
                       driver.getAttribute(kAttributeMinor, device);
    info->smCount = driver.getAttribute(kAttributeSmCount, device);
  });
}

QGemmError *qgemmDeviceGetSharedBytes(int device, int64_t *bytes) {
  return capture([&] {
    const Driver &driver = Driver::get();
    Handle context = nullptr;
    *bytes = driver.getAttribute(kAttributeSharedBytes,
                                 findDevice(driver, device, context));
  });
}

/// Makes one call of the driver in a context of the device.
template <typename Function, typename... Arguments>
static QGemmError *callOn(int device, const char *action,
                          Function Driver::*function, Arguments... arguments) {
  return capture([&] {
    ContextScope scope(device);
    scope.driver.check((scope.driver.*function)(arguments...), action);
  });
}

QGemmError *qgemmDeviceAllocate(int device, size_t bytes, void **address) {
  *address = nullptr;
  if (!bytes)
    return nullptr;
  return callOn(device, concat("allocate ", bytes, " bytes on the GPU").c_str(),
                &Driver::cuMemAlloc, address, bytes);
}

QGemmError *qgemmDeviceFree(int device, void *address) {
  if (!address)
    return nullptr;
  return callOn(device, "free GPU memory", &Driver::cuMemFree, address);
}

QGemmError *qgemmDeviceUpload(int device, void *to, const void *from,
                              size_t bytes) {
  if (!bytes)
    return nullptr;
  if (QGemmError *error = callOn(device, "copy to the GPU",
                                 &Driver::cuMemcpyHtoD, to, from, bytes))
    return error;
  // The copy may still be under way, and other streams would not wait for it.
  return qgemmDeviceSynchronize(device, nullptr);
}

QGemmError *qgemmDeviceDownload(int device, void *to, const void *from,
                                size_t bytes) {
  if (!bytes)
    return nullptr;
  return callOn(device, "copy from the GPU", &Driver::cuMemcpyDtoH, to,
                const_cast<void *>(from), bytes);
}

QGemmError *qgemmDeviceSynchronize(int device, void *stream) {
  return callOn(device, "finish the work on the GPU",
                &Driver::cuStreamSynchronize, stream);
}
