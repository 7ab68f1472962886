// A stand-in for libcuda.so.1 with two GPUs, whose memory is the host's. It
// enforces the driver's rules on contexts, captures, cubins and tensor maps,
// and logs each call as a line of JSON to the file that MOCK_LOG names. Every
// kernel copies the memory at its first pointer to that at its second.
//
// MOCK_CAPABILITY, MOCK_SMS and MOCK_VERSION describe the GPU and the driver.
// The GPU has the shared memory of its capability, or MOCK_SHARED_KIB.
// MOCK_FAIL names a function or a kernel that fails, or is "cubin" to refuse
// all cubins, or "ptx" to find all PTX too new.
//
// With MOCK_PATTERN, a kernel instead fills the memory at its last pointer with
// a pattern. MOCK_WRONG, MOCK_FAST and MOCK_FAULT each pick kernels by name or
// by a hash of their PTX: they write another pattern, take less time, or ruin
// the context. MOCK_HANG picks some that never end: a call that would then wait
// for them ends the process with status 99.
//
// A kernel stores MOCK_STATUS at any pointer to mapped host memory. A download
// of N bytes takes them from the file N in the folder MOCK_RESULTS, if that is
// set.
#include "DriverABI.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

using namespace qgemm::runtime::cuda;

namespace {

constexpr Status kInvalidValue = 1, kInvalidContext = 201, kNotFound = 500,
                 kCaptureUnsupported = 900, kPlanted = 999;
constexpr int kNumDevices = 2;
/// The driver's own limit on shared memory, unless a kernel asks for more.
constexpr int kDefaultSharedBytes = 48 << 10;

struct Kernel {
  std::string name;
  /// The bytes of each parameter, which only PTX tells.
  std::vector<size_t> parameters;
  Handle context;
  int sharedLimit = kDefaultSharedBytes;
  uint32_t hash = 0;
};

struct Module {
  std::string ptx;
  std::map<std::string, Kernel> kernels;
};

int contexts[kNumDevices] = {0, 1};
thread_local std::vector<Handle> contextStack;
thread_local Handle capturingStream = nullptr;
thread_local int captureMode = 0;
thread_local int capturedMicroseconds = 0, captures = 0;
bool hasFaulted = false, hangs = false;
std::mutex mutex;
std::map<char *, size_t> allocations;
std::set<void *> mapped;

} // namespace

static int getSetting(const char *name, int otherwise) {
  const char *value = std::getenv(name);
  return value ? std::atoi(value) : otherwise;
}

/// What a block may use, by the table in CUDA's programming guide.
static int getSharedBytes() {
  static const std::map<int, int> kKibibytes = {
      {70, 96},   {72, 96},  {75, 64},  {80, 163},  {86, 99},
      {87, 163},  {89, 99},  {90, 227}, {100, 227}, {103, 227},
      {110, 227}, {120, 99}, {121, 99}};
  auto known = kKibibytes.find(getSetting("MOCK_CAPABILITY", 90));
  return getSetting("MOCK_SHARED_KIB",
                    known == kKibibytes.end() ? 227 : known->second)
         << 10;
}

static bool fails(const char *name) {
  const char *value = std::getenv("MOCK_FAIL");
  return value && std::strcmp(value, name) == 0;
}

/// The sum of the bytes, weighted by their positions from 1.
static uint32_t hash(const std::string &text) {
  uint32_t sum = 0, position = 0;
  for (unsigned char byte : text)
    sum += ++position * byte;
  return sum;
}

static bool picks(const char *name, const Kernel &kernel) {
  const char *value = std::getenv(name);
  return value &&
         (value == std::to_string(kernel.hash) || value == kernel.name);
}

template <typename T>
static std::string print(T value) {
  if constexpr (std::is_pointer_v<T>)
    return std::to_string(reinterpret_cast<uintptr_t>(value));
  else
    return std::to_string(value);
}

template <typename T>
static std::string print(const T *values, size_t count) {
  std::string text;
  for (size_t index = 0; index < count; ++index)
    text += (index ? ", " : "") + print(values[index]);
  return "[" + text + "]";
}

static std::string field(const char *key, const std::string &json) {
  return std::string(", \"") + key + "\": " + json;
}

/// Logs a call that needs a context, and says whether it may go on.
static Status enter(const char *name, const std::string &fields = "") {
  if (contextStack.empty())
    return kInvalidContext;
  if (const char *path = std::getenv("MOCK_LOG")) {
    std::FILE *log = std::fopen(path, "a");
    std::fprintf(log, "{\"call\": \"%s\", \"device\": %d%s}\n", name,
                 *static_cast<int *>(contextStack.back()), fields.c_str());
    std::fclose(log);
  }
  return fails(name) || hasFaulted ? kPlanted : kSuccess;
}

static void waitForKernels(const char *name) {
  if (!hangs)
    return;
  std::fprintf(stderr, "%s would block forever\n", name);
  std::_Exit(99);
}

static Status enterOutsideCapture(const char *name,
                                  const std::string &fields = "") {
  return capturingStream && captureMode != kCaptureRelaxed
             ? kCaptureUnsupported
             : enter(name, fields);
}

/// The null stream would wait for the capturing one, which no mode allows.
static Status enterOnStream(const char *name, Handle stream) {
  return capturingStream && (!stream || stream == capturingStream)
             ? kCaptureUnsupported
             : enterOutsideCapture(name);
}

/// The bytes from an address to the end of its allocation.
static size_t getRoom(void *address) {
  std::lock_guard lock(mutex);
  auto next = allocations.upper_bound(static_cast<char *>(address));
  if (next == allocations.begin())
    return 0;
  auto [base, bytes] = *--next;
  return std::max<ptrdiff_t>(0, base + bytes - static_cast<char *>(address));
}

static bool isMapped(void *address) {
  std::lock_guard lock(mutex);
  return mapped.count(address);
}

static void fillWithPattern(void *address, int shift) {
  for (size_t index = 0, room = getRoom(address); index < room; ++index)
    static_cast<char *>(address)[index] = char(48 + shift + index % 7);
}

/// Whether the GPU runs a cubin, whose ELF header has its compute capability.
static bool fits(const char *cubin) {
  constexpr int kAbiVersion = 8, kFlags = 48;
  int needed =
      static_cast<uint8_t>(cubin[kFlags + (cubin[kAbiVersion] >= 8 ? 1 : 0)]);
  int capability = getSetting("MOCK_CAPABILITY", 90);
  return needed / 10 == capability / 10 && needed <= capability;
}

static std::vector<size_t> parseParameters(const std::string &list) {
  std::vector<size_t> sizes;
  for (size_t at = 0; (at = list.find(".param", at)) != std::string::npos;
       ++at) {
    std::string one = list.substr(at, list.find(',', at) - at);
    sizes.push_back(one.find("[128]") != std::string::npos ? sizeof(TensorMap)
                    : one.compare(9, 3, "64 ") == 0        ? 8
                                                           : 4);
  }
  return sizes;
}

// The names are the driver's.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

#define DECLARE(name, suffix, ...) Status name##suffix(__VA_ARGS__);
QGEMM_CUDA_FUNCTIONS(DECLARE)

Status cuDriverGetVersion(int *version) {
  *version = getSetting("MOCK_VERSION", 13000);
  return kSuccess;
}

Status cuGetErrorName(int status, const char **name) {
  *name = status == kPlanted ? "MOCK_PLANTED" : "MOCK_MISUSE";
  return kSuccess;
}

Status cuGetErrorString(int, const char **text) {
  *text = "from the mock driver";
  return kSuccess;
}

Status cuInit(unsigned) { return fails(__func__) ? kPlanted : kSuccess; }

Status cuDeviceGetCount(int *count) {
  *count = kNumDevices;
  return kSuccess;
}

Status cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return kSuccess;
}

Status cuDeviceGetName(char *name, int bytes, int) {
  std::snprintf(name, bytes, "Mock GPU");
  return kSuccess;
}

Status cuDeviceGetAttribute(int *value, int attribute, int) {
  int capability = getSetting("MOCK_CAPABILITY", 90);
  std::map<int, int> values{{kAttributeSmCount, getSetting("MOCK_SMS", 132)},
                            {kAttributeMajor, capability / 10},
                            {kAttributeMinor, capability % 10},
                            {kAttributeSharedBytes, getSharedBytes()}};
  *value = values[attribute];
  return kSuccess;
}

Status cuDevicePrimaryCtxRetain(Handle *context, int device) {
  *context = &contexts[device];
  return kSuccess;
}

Status cuCtxGetCurrent(Handle *context) {
  *context = contextStack.empty() ? nullptr : contextStack.back();
  return kSuccess;
}

Status cuCtxGetDevice(int *device) {
  if (contextStack.empty())
    return kInvalidContext;
  *device = *static_cast<int *>(contextStack.back());
  return kSuccess;
}

Status cuCtxGetId(Handle context, unsigned long long *id) {
  *id = 100 + *static_cast<int *>(context);
  return kSuccess;
}

Status cuCtxPushCurrent_v2(Handle context) {
  contextStack.push_back(context);
  return kSuccess;
}

Status cuCtxPopCurrent_v2(Handle *context) {
  *context = contextStack.back();
  contextStack.pop_back();
  return kSuccess;
}

Status cuModuleLoadDataEx(Handle *module, const void *image, unsigned count,
                          int *options, void **values) {
  const char *text = static_cast<const char *>(image);
  bool isCubin = std::strncmp(text, "\177ELF", 4) == 0;
  Status status =
      enterOutsideCapture(__func__, field("cubin", isCubin ? "true" : "false"));
  if (status || (isCubin && (fails("cubin") || !fits(text)))) {
    for (unsigned index = 0; index < count; ++index)
      if (options[index] == kJitErrorLog)
        std::snprintf(static_cast<char *>(values[index]), 16, "the JIT's log");
    return kPlanted;
  }
  if (!isCubin && fails("ptx"))
    return kUnsupportedPTXVersion;
  *module = new Module{isCubin ? "" : text, {}};
  return kSuccess;
}

Status cuModuleUnload(Handle module) {
  waitForKernels(__func__);
  delete static_cast<Module *>(module);
  return enter(__func__);
}

Status cuModuleGetFunction(Handle *function, Handle handle, const char *name) {
  auto &module = *static_cast<Module *>(handle);
  Kernel kernel{name, {}, contextStack.back()};
  kernel.hash = hash(module.ptx);
  if (!module.ptx.empty()) {
    size_t start = module.ptx.find(".entry " + kernel.name + "(");
    if (start == std::string::npos)
      return kNotFound;
    kernel.parameters = parseParameters(
        module.ptx.substr(start, module.ptx.find(')', start) - start));
  }
  *function = &(module.kernels[name] = kernel);
  return kSuccess;
}

Status cuFuncSetAttribute(Handle function, int attribute, int value) {
  if (attribute != kFunctionDynamicSharedBytes || value > getSharedBytes())
    return kInvalidValue;
  static_cast<Kernel *>(function)->sharedLimit = value;
  return kSuccess;
}

Status cuTensorMapEncodeTiled(TensorMap *map, int type, uint32_t rank,
                              void *base, const uint64_t *extents,
                              const uint64_t *strides, const uint32_t *box,
                              const uint32_t *steps, int interleave,
                              int swizzle, int promotion, int fill) {
  if (!base || std::count(extents, extents + rank, 0) ||
      reinterpret_cast<uintptr_t>(map) % 64)
    return kInvalidValue;
  // Like the drivers that set bit 85 for small tensors too, and one more.
  *map = {{reinterpret_cast<uintptr_t>(base), (1 << 21) + 1}};
  int modes[] = {interleave, swizzle, promotion, fill};
  return enter(__func__, field("type", print(type)) +
                             field("base", print(base)) +
                             field("extents", print(extents, rank)) +
                             field("strides", print(strides, rank - 1)) +
                             field("box", print(box, rank)) +
                             field("steps", print(steps, rank)) +
                             field("modes", print(modes, 4)));
}

Status cuLaunchKernelEx(const LaunchConfig *config, Handle function,
                        void **parameters, void **) {
  const auto &kernel = *static_cast<Kernel *>(function);
  if (contextStack.empty() || kernel.context != contextStack.back())
    return kInvalidContext;
  if (static_cast<int>(config->sharedBytes) > kernel.sharedLimit ||
      std::count(config->grid, config->grid + 3, 0))
    return kInvalidValue;

  if (capturingStream && !config->stream)
    return kCaptureUnsupported;
  if (fails(kernel.name.c_str()))
    return kPlanted;
  hangs |= picks("MOCK_HANG", kernel);
  bool isCapturing = capturingStream && config->stream == capturingStream;

  // A tensor map shows as its base address.
  std::vector<uint64_t> values(kernel.parameters.size());
  std::vector<void *> pointers;
  std::vector<uint64_t> flags;
  for (size_t index = 0; index < values.size(); ++index) {
    size_t bytes = kernel.parameters[index];
    std::memcpy(&values[index], parameters[index], std::min<size_t>(bytes, 8));
    if (bytes == sizeof(TensorMap))
      flags.push_back(static_cast<TensorMap *>(parameters[index])->opaque[1]);
    if (bytes != 8)
      continue;
    auto *pointer = reinterpret_cast<int *>(values[index]);
    if (!isMapped(pointer))
      pointers.push_back(pointer);
    else if (!isCapturing)
      *pointer = getSetting("MOCK_STATUS", *pointer);
  }
  std::string fields = field("kernel", "\"" + kernel.name + "\"") +
                       field("grid", print(config->grid, 3)) +
                       field("block", print(config->block, 3)) +
                       field("shared_bytes", print(config->sharedBytes)) +
                       field("stream", print(config->stream)) +
                       field("parameters", print(values.data(), values.size()));
  if (!flags.empty())
    fields += field("map_flags", print(flags.data(), flags.size()));
  for (unsigned index = 0; index < config->numAttributes; ++index) {
    const LaunchAttribute &attribute = config->attributes[index];
    if (attribute.id == kLaunchCluster)
      fields += field("cluster", print(attribute.values, 3));
    else if (attribute.id == kLaunchDependent)
      fields += field("dependent", print(attribute.values[0]));
    else
      return kInvalidValue;
  }
  if (Status status = enter(__func__, fields))
    return status;
  hasFaulted = picks("MOCK_FAULT", kernel);
  if (isCapturing)
    capturedMicroseconds += picks("MOCK_FAST", kernel) ? 3 : 5;
  else if (std::getenv("MOCK_PATTERN") && !pointers.empty())
    fillWithPattern(pointers.back(), picks("MOCK_WRONG", kernel) ? 8 : 0);
  else if (pointers.size() >= 2)
    std::copy_n(static_cast<char *>(pointers[0]),
                std::min(getRoom(pointers[0]), getRoom(pointers[1])),
                static_cast<char *>(pointers[1]));
  return kSuccess;
}

Status cuMemAlloc_v2(Address *address, size_t bytes) {
  if (Status status = bytes ? enterOutsideCapture(__func__) : kInvalidValue)
    return status;
  *address = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  std::lock_guard lock(mutex);
  allocations[static_cast<char *>(*address)] = bytes;
  return kSuccess;
}

Status cuMemFree_v2(Address address) {
  waitForKernels(__func__);
  if (Status status = enterOutsideCapture(__func__))
    return status;
  std::lock_guard lock(mutex);
  if (!allocations.erase(static_cast<char *>(address)))
    return kInvalidValue;
  std::free(address);
  return kSuccess;
}

Status cuMemAllocAsync(Address *address, size_t bytes, Handle stream) {
  if (Status status = enter(__func__, field("stream", print(stream))))
    return status;
  return cuMemAlloc_v2(address, bytes);
}

Status cuMemFreeAsync(Address address, Handle stream) {
  if (Status status = enter(__func__, field("stream", print(stream))))
    return status;
  return cuMemFree_v2(address);
}

Status cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  if (Status status =
          flags == kHostMapped ? enterOutsideCapture(__func__) : kInvalidValue)
    return status;
  *address = std::memset(std::malloc(bytes), -1, bytes);
  std::lock_guard lock(mutex);
  mapped.insert(*address);
  return kSuccess;
}

Status cuMemFreeHost(void *address) {
  waitForKernels(__func__);
  std::lock_guard lock(mutex);
  if (!mapped.erase(address))
    return kInvalidValue;
  std::free(address);
  return enter(__func__);
}

static Status copy(const char *name, void *to, const void *from, size_t bytes,
                   Address onDevice, Handle stream) {
  if (getRoom(onDevice) < bytes)
    return kInvalidValue;
  std::memcpy(to, from, bytes);
  return enterOnStream(name, stream);
}

Status cuMemcpyHtoD_v2(Address to, const void *from, size_t bytes) {
  return copy(__func__, to, from, bytes, to, nullptr);
}

Status cuMemcpyDtoH_v2(void *to, Address from, size_t bytes) {
  waitForKernels(__func__);
  if (const char *folder = std::getenv("MOCK_RESULTS")) {
    std::ifstream file(std::string(folder) + "/" + print(bytes));
    if (getRoom(from) < bytes ||
        !file.read(static_cast<char *>(from), std::streamsize(bytes)))
      return kInvalidValue;
  }
  return copy(__func__, to, from, bytes, from, nullptr);
}

Status cuMemcpyDtoD_v2(Address to, Address from, size_t bytes) {
  return getRoom(from) < bytes ? kInvalidValue
                               : copy(__func__, to, from, bytes, to, nullptr);
}

Status cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes,
                            Handle stream) {
  return getRoom(from) < bytes ? kInvalidValue
                               : copy(__func__, to, from, bytes, to, stream);
}

Status cuMemcpyHtoDAsync_v2(Address to, const void *from, size_t bytes,
                            Handle stream) {
  return copy(__func__, to, from, bytes, to, stream);
}

Status cuMemcpyDtoHAsync_v2(void *to, Address from, size_t bytes,
                            Handle stream) {
  waitForKernels(__func__);
  return copy(__func__, to, from, bytes, from, stream);
}

Status cuMemsetD8_v2(Address to, unsigned char value, size_t bytes) {
  if (getRoom(to) < bytes)
    return kInvalidValue;
  std::memset(to, value, bytes);
  return enterOnStream(__func__, nullptr);
}

static Status create(Handle *handle, int value = 0) {
  *handle = new int(value);
  return kSuccess;
}

static Status destroy(Handle handle) {
  delete static_cast<int *>(handle);
  return kSuccess;
}

Status cuStreamCreate(Handle *stream, unsigned) { return create(stream); }
Status cuStreamDestroy_v2(Handle stream) { return destroy(stream); }
Status cuStreamQuery(Handle stream) {
  return hangs ? kNotReady : enterOnStream(__func__, stream);
}

Status cuStreamSynchronize(Handle stream) {
  waitForKernels(__func__);
  return enterOnStream(__func__, stream);
}

Status cuStreamBeginCapture_v2(Handle stream, int) {
  if (!stream)
    return kCaptureUnsupported;
  capturingStream = stream;
  ++captures;
  capturedMicroseconds = 0;
  return enter(__func__);
}

Status cuStreamIsCapturing(Handle stream, int *state) {
  *state = stream && stream == capturingStream;
  return kSuccess;
}

// Each captured launch is a node, which stands for the time until its end.
Status cuStreamGetCaptureInfo_v2(Handle stream, int *state, uint64_t *graph,
                                 Handle *, const Handle **nodes,
                                 size_t *count) {
  static char timeline[1 << 16];
  thread_local Handle last;
  last = &timeline[capturedMicroseconds % sizeof(timeline)];
  *graph = captures;
  *nodes = &last;
  *count = capturedMicroseconds > 0;
  return cuStreamIsCapturing(stream, state);
}

Status cuThreadExchangeStreamCaptureMode(int *mode) {
  std::swap(*mode, captureMode);
  return kSuccess;
}

// A graph is the time that it takes on its stream's clock.
Status cuStreamEndCapture(Handle, Handle *graph) {
  capturingStream = nullptr;
  return create(graph, capturedMicroseconds);
}

Status cuGraphInstantiateWithFlags(Handle *executable, Handle graph,
                                   unsigned long long) {
  if (fails(__func__))
    return kPlanted;
  return create(executable, *static_cast<int *>(graph));
}

Status cuGraphLaunch(Handle graph, Handle stream) {
  if (stream)
    *static_cast<int *>(stream) += *static_cast<int *>(graph);
  return enter(__func__, field("stream", print(stream)));
}

Status cuGraphDestroy(Handle graph) { return destroy(graph); }
Status cuGraphExecDestroy(Handle graph) { return destroy(graph); }
Status cuEventCreate(Handle *event, unsigned) { return create(event); }
Status cuEventDestroy_v2(Handle event) { return destroy(event); }

Status cuEventRecord(Handle event, Handle stream) {
  *static_cast<int *>(event) = *static_cast<int *>(stream);
  return kSuccess;
}

Status cuEventElapsedTime(float *milliseconds, Handle start, Handle end) {
  *milliseconds =
      (*static_cast<int *>(end) - *static_cast<int *>(start)) / 1e3F;
  return kSuccess;
}

} // extern "C"
// NOLINTEND(readability-identifier-naming)
