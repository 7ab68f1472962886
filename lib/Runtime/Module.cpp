// Loads a plan's kernels and launches them.
#include "Driver.h"
#include "Graphs.h"
#include "KnownCalls.h"
#include "SideStream.h"
#include "qgemm-c/Graphs.h"
#include "qgemm/Runtime/Binding.h"
#include "qgemm/Runtime/Capability.h"
#include "qgemm/Runtime/Error.h"
#include "qgemm/Runtime/Fault.h"
#include "qgemm/Runtime/Probe.h"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <unordered_map>

using namespace qgemm::runtime;
using cuda::ContextScope;
using cuda::Driver;

namespace {

/// The kernels in one context.
struct Kernels {
  int device;
  int capability;
  int64_t smCount;
  cuda::Handle module;
  std::unordered_map<std::string, cuda::Handle> bySymbol;
  /// Host memory that kernels can write at the same address, so that reading it
  /// needs no copy. Null if no kernel reports.
  int32_t *status = nullptr;
  Path path = Path::Unproven;
  /// The module's mutex guards them.
  KnownCalls known = {};
  std::unique_ptr<Replays> replays = std::make_unique<Replays>();
};

} // namespace

struct QGemmModule {
  const QGemmPlan *plan;
  /// In order of preference.
  std::vector<std::string> images;
  std::mutex mutex;
  std::map<unsigned long long, Kernels> byContext;
  /// A deque, so that the strings stay where they are.
  std::deque<std::string> warnings;
};

static cuda::Handle loadImage(const Driver &driver,
                              const std::vector<std::string> &images) {
  std::string problems;
  for (const std::string &image : images) {
    char log[4096] = "";
    int options[] = {cuda::kJitErrorLog, cuda::kJitErrorLogBytes};
    void *values[] = {log, reinterpret_cast<void *>(sizeof(log) - 1)};
    cuda::Handle module = nullptr;
    cuda::Status status =
        driver.cuModuleLoadDataEx(&module, image.c_str(), 2, options, values);
    if (status == cuda::kSuccess)
      return module;
    problems += concat(problems.empty() ? "" : "\n", driver.describe(status),
                       *log ? "\n" : "", log);
    if (status == cuda::kUnsupportedPTXVersion)
      problems +=
          concat("\nthe driver is for CUDA ", driver.getVersion(),
                 ", which is too old for this PTX: update it, or give it a "
                 "cubin from a ptxas of the same major version (QGEMM_PTXAS)");
  }
  fail("cannot load the kernels: ", problems);
}

/// Those of the functions and of the probes.
static std::vector<const LaunchPlan *> getLaunches(const QGemmPlan &plan) {
  std::vector<const LaunchPlan *> launches;
  for (const QGemmFunction &function : plan.functions)
    for (const LaunchPlan &launch : function.launches)
      launches.push_back(&launch);
  for (const ProbePlan &probe : plan.probes)
    for (const LaunchPlan &launch : probe.function.launches)
      launches.push_back(&launch);
  return launches;
}

static bool reportsFaults(const QGemmPlan &plan) {
  for (const LaunchPlan *launch : getLaunches(plan))
    for (const ParameterPlan &parameter : launch->parameters)
      if (std::holds_alternative<StatusPlan>(parameter))
        return true;
  return false;
}

static int32_t *allocateStatus(const Driver &driver) {
  void *address = nullptr;
  driver.check(
      driver.cuMemHostAlloc(&address, sizeof(int32_t), cuda::kHostMapped),
      "allocate the kernels' status");
  return new (address) int32_t(0);
}

/// On Blackwell, drivers set bit 85 of a map that spans under 128 KiB but is
/// not dense, and the copy engine then faults now and then. The notes of driver
/// 595.71.05 say to clear it, as CUTLASS and Triton do. Drivers for CUDA 13.2
/// and 13.3 still set it, and clearing it is right with any.
static void repairSmallMap(const TensorMap &map, int capability,
                           cuda::TensorMap &encoded) {
  // Other GPUs may lay a map out differently.
  constexpr int kAffected[] = {100, 101, 103, 110, 120, 121};
  constexpr int64_t kLeastLargeBytes = 128 << 10;
  if (!std::count(std::begin(kAffected), std::end(kAffected), capability))
    return;
  int64_t span = map.countBytes(map.extents[0]);
  for (size_t dim = 1; dim < map.extents.size(); ++dim)
    span += (map.extents[dim] - 1) * map.strides[dim - 1];
  if (span < kLeastLargeBytes)
    encoded.opaque[1] &= ~cuda::kLargeTensorBit;
}

static void encode(const Driver &driver, const TensorMap &map, void *base,
                   cuda::TensorMap &encoded) {
  // The driver refuses an empty map, from which no kernel copies anything.
  if (std::count(map.extents.begin(), map.extents.end(), 0)) {
    encoded = {};
    return;
  }
  uint64_t extents[kMaxTensorMapRank], strides[kMaxTensorMapRank] = {};
  uint32_t box[kMaxTensorMapRank], steps[kMaxTensorMapRank];
  std::copy(map.extents.begin(), map.extents.end(), extents);
  std::copy(map.strides.begin(), map.strides.end(), strides);
  std::copy(map.box.begin(), map.box.end(), box);
  std::fill(std::begin(steps), std::end(steps), 1);
  driver.check(
      driver.cuTensorMapEncodeTiled(
          &encoded, cuda::getTensorMapType(map.elementBytes, map.packedBits),
          map.extents.size(), base, extents, strides, box, steps,
          cuda::kInterleaveNone, cuda::getTensorMapSwizzle(map.swizzleBytes),
          cuda::getTensorMapPromotion(map.fetchBytes), cuda::kFillZero),
      "encode a tensor map");
}

/// With `memory`, the launch is that of a `KnownCall`.
static void enqueue(const Driver &driver, const Kernels &kernels,
                    const Launch &launch, cuda::Handle stream,
                    const CallMemory *memory = nullptr) {
  auto relocate = [&](void *address) {
    return memory ? KnownCall::relocate(address, *memory, kernels.status)
                  : address;
  };
  cuda::TensorMap maps[kMaxParameters];
  void *pointers[kMaxParameters], *addresses[kMaxParameters];
  int32_t numbers[kMaxParameters];
  for (size_t index = 0; index < launch.parameters.size(); ++index) {
    const Parameter &parameter = launch.parameters[index];
    if (const auto *map = std::get_if<TensorMap>(&parameter)) {
      encode(driver, *map, relocate(map->base), maps[index]);
      repairSmallMap(*map, kernels.capability, maps[index]);
      addresses[index] = &maps[index];
    } else if (const auto *pointer = std::get_if<void *>(&parameter)) {
      pointers[index] = relocate(*pointer);
      addresses[index] = static_cast<void *>(&pointers[index]);
    } else {
      numbers[index] = std::get<int32_t>(parameter);
      addresses[index] = &numbers[index];
    }
  }

  cuda::LaunchAttribute attributes[2] = {};
  cuda::LaunchConfig config{
      {}, {}, static_cast<unsigned>(launch.sharedBytes), stream, attributes, 0};
  std::copy(launch.grid.begin(), launch.grid.end(), config.grid);
  std::copy(launch.block.begin(), launch.block.end(), config.block);
  if (launch.cluster != std::array<int64_t, 3>{1, 1, 1}) {
    cuda::LaunchAttribute &cluster = attributes[config.numAttributes++];
    cluster.id = cuda::kLaunchCluster;
    std::copy(launch.cluster.begin(), launch.cluster.end(), cluster.values);
  }
  if (launch.dependent)
    attributes[config.numAttributes++] = {cuda::kLaunchDependent, {1}};
  if (cuda::Status status = driver.cuLaunchKernelEx(
          &config, kernels.bySymbol.at(launch.symbol), addresses, nullptr))
    fail("cannot launch kernel '", launch.symbol,
         "': ", driver.describe(status));
}

/// Throws, and forgets, what a kernel has reported in `status`.
static void takeFault(volatile int32_t *status) {
  // An exchange is not atomic with a GPU's stores, so a zero is left alone.
  if (int32_t code = status ? *status : 0) {
    *status = 0;
    rethrow(describeFault(code));
  }
}

static void runAside(const ContextScope &scope, const Kernels &kernels,
                     const QGemmFunction &function, Path path,
                     const QGemmOperands &host) {
  SideStream stream(scope, function, host, kProbeSmCount);
  Call call = stream.bind(path, kernels.status);
  for (Launch &launch : call.launches)
    enqueue(scope.driver, kernels, launch, stream.get());
  stream.finish();
  takeFault(kernels.status);
}

static Path choosePath(QGemmModule &module, const ContextScope &scope,
                       const Kernels &kernels, const char *gpuName) {
  if (isPortableForced())
    return Path::Portable;
  for (const ProbePlan &probe : module.plan->probes) {
    auto run = [&](Path path, const QGemmOperands &host) {
      return capture(
          [&] { runAside(scope, kernels, probe.function, path, host); });
    };
    std::string difference;
    rethrow(runProbe(probe, run, difference));
    if (difference.empty())
      continue;
    std::string finding = concat("on ", gpuName, ", a small case of ",
                                 probe.schedule, " ", difference);
    // A kernel that crashes or hangs takes its context along.
    if (scope.isStuck() || !SideStream::isUsable(scope.driver))
      fail(finding, ". That schedule had never run on a GPU; start again with "
                    "QGEMM_PORTABLE=1 to do without it");
    if (kernels.status)
      *kernels.status = 0;
    module.warnings.push_back(
        concat(finding, ". That schedule had never run on a GPU, so the "
                        "portable kernels run instead"));
    return Path::Portable;
  }
  return Path::Unproven;
}

static Kernels load(QGemmModule &module, const ContextScope &scope) {
  const Driver &driver = scope.driver;
  QGemmDeviceInfo gpu;
  rethrow(qgemmDeviceGetInfo(scope.device, &gpu));
  if (!runsOn(module.plan->chip, gpu.capability))
    fail("expected a GPU that runs code for ", module.plan->chip, ", but got ",
         gpu.name, ", which is ", getPortableChip(gpu.capability));

  int limit = driver.getAttribute(cuda::kAttributeSharedBytes, scope.device);
  std::map<std::string, int64_t> sharedBytes;
  for (const LaunchPlan *launch : getLaunches(*module.plan)) {
    if (launch->sharedBytes > limit)
      fail("expected a GPU with ", launch->sharedBytes,
           " bytes of shared memory for kernel '", launch->symbol, "', but ",
           gpu.name, " has ", limit);
    int64_t &most = sharedBytes[launch->symbol];
    most = std::max(most, launch->sharedBytes);
  }

  cuda::RelaxedCaptures relaxed(driver);
  cuda::Owned loaded(loadImage(driver, module.images), driver.cuModuleUnload);
  Kernels kernels{scope.device, gpu.capability, gpu.smCount, nullptr, {}};
  for (const auto &[symbol, bytes] : sharedBytes) {
    cuda::Handle &kernel = kernels.bySymbol[symbol];
    driver.check(
        driver.cuModuleGetFunction(&kernel, loaded.get(), symbol.c_str()),
        concat("find kernel '", symbol, "'").c_str());
    driver.check(driver.cuFuncSetAttribute(kernel,
                                           cuda::kFunctionDynamicSharedBytes,
                                           static_cast<int>(bytes)),
                 concat("reserve shared memory for '", symbol, "'").c_str());
  }
  cuda::Owned status(reportsFaults(*module.plan) ? allocateStatus(driver)
                                                 : nullptr,
                     driver.cuMemFreeHost);
  kernels.status = static_cast<int32_t *>(status.get());
  QGemmError *error = capture(
      [&] { kernels.path = choosePath(module, scope, kernels, gpu.name); });
  // What a kernel that hangs still uses cannot be freed.
  if (error && !scope.isStuck())
    rethrow(error);
  kernels.status = static_cast<int32_t *>(status.release());
  kernels.module = loaded.release();
  rethrow(error);
  return kernels;
}

static Kernels &getKernels(QGemmModule &module, const ContextScope &scope) {
  unsigned long long id = scope.getId();
  std::lock_guard lock(module.mutex);
  auto known = module.byContext.find(id);
  if (known == module.byContext.end())
    known = module.byContext.emplace(id, load(module, scope)).first;
  return known->second;
}

QGemmError *qgemmModuleCreate(const QGemmPlan *plan, const char *ptx,
                              const void *cubin, size_t cubinBytes,
                              QGemmModule **module) {
  return capture([&] {
    std::vector<std::string> images;
    if (cubin)
      images.emplace_back(static_cast<const char *>(cubin), cubinBytes);
    if (ptx)
      images.emplace_back(ptx);
    if (images.empty())
      fail("expected PTX or a cubin, but got neither");
    *module = new QGemmModule{plan, std::move(images), {}, {}, {}};
  });
}

void qgemmModuleDestroy(QGemmModule *module) {
  if (!module)
    return;
  // Kernels in a context that is out of reach go when that context does.
  for (auto &entry : module->byContext) {
    // No graph may be destroyed after its context.
    Replays *replays = entry.second.replays.release();
    qgemmErrorDestroy(capture([&] {
      ContextScope scope(entry.second.device);
      if (scope.getId() != entry.first)
        return;
      delete replays;
      scope.driver.cuModuleUnload(entry.second.module);
      if (entry.second.status)
        scope.driver.cuMemFreeHost(entry.second.status);
    }));
  }
  delete module;
}

QGemmError *qgemmModuleLoad(QGemmModule *module, int device) {
  return capture([&] { getKernels(*module, ContextScope(device)); });
}

const char *qgemmModuleGetWarning(QGemmModule *module, size_t index) {
  std::lock_guard lock(module->mutex);
  return index < module->warnings.size() ? module->warnings[index].c_str()
                                         : nullptr;
}

static void launchCall(QGemmModule &module, const QGemmFunction &function,
                       const CallMemory &memory, int device,
                       cuda::Handle stream, bool mayReplay) {
  const std::vector<QGemmFunction> &own = module.plan->functions;
  if (std::less<>()(&function, own.data()) ||
      !std::less<>()(&function, own.data() + own.size()))
    fail("expected a function of the module's plan, but '", function.name,
         "' is from another");
  ContextScope scope(device);
  const Driver &driver = scope.driver;
  Kernels &kernels = getKernels(module, scope);
  std::unique_lock lock(module.mutex);
  std::shared_ptr<const KnownCall> known = kernels.known.find(function, memory);
  lock.unlock();
  if (known && known->fits(function, memory)) {
    auto repeat = [&](cuda::Handle on) {
      for (const Launch &launch : known->getLaunches())
        enqueue(driver, kernels, launch, on, &memory);
    };
    if (!mayReplay || !kernels.replays->tryReplay(driver, known, memory, stream,
                                                  std::ref(repeat)))
      repeat(stream);
    return;
  }
  Call call;
  rethrow(bindCall(function, kernels.path, memory.operands, memory.workspace,
                   memory.workspaceBytes, kernels.status, kernels.smCount,
                   call));
  for (const Copy &copy : call.copies)
    driver.check(
        driver.cuMemcpyDtoDAsync(copy.to, copy.from, copy.bytes, stream),
        "copy an argument to its result");
  for (Launch &launch : call.launches)
    enqueue(driver, kernels, launch, stream);
  known = KnownCall::bind(function, kernels.path, memory, kernels.smCount);
  lock.lock();
  kernels.known.add(function, memory, std::move(known));
}

QGemmError *qgemmModuleLaunch(QGemmModule *module,
                              const QGemmFunction *function,
                              const QGemmOperands *operands, void *workspace,
                              int64_t workspaceBytes, int device,
                              void *stream) {
  return capture([&] {
    launchCall(*module, *function, {*operands, workspace, workspaceBytes},
               device, stream, /*mayReplay=*/false);
  });
}

QGemmError *qgemmModuleLaunchOrReplay(QGemmModule *module,
                                      const QGemmFunction *function,
                                      const QGemmOperands *operands,
                                      void *workspace, int64_t workspaceBytes,
                                      int device, void *stream) {
  return capture([&] {
    launchCall(*module, *function, {*operands, workspace, workspaceBytes},
               device, stream, /*mayReplay=*/true);
  });
}

QGemmError *qgemmModuleCheckIndices(QGemmModule *module, int device) {
  return capture([&] {
    // The word of another context may have gone with that context.
    unsigned long long id = ContextScope(device).getId();
    std::lock_guard lock(module->mutex);
    auto known = module->byContext.find(id);
    if (known != module->byContext.end())
      takeFault(known->second.status);
  });
}
