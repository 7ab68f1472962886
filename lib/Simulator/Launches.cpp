#include "Launches.h"

#include "Instructions.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cstdlib>

using namespace llvm;

namespace mlir::qgemm::sim {

static Error refuse(const Twine &expected, const Twine &found) {
  return createStringError("expected " + expected + ", but got " + found);
}

static Error verifyExtents(StringRef what, const Dim3 &extents,
                           const Dim3 &largest) {
  for (auto [extent, limit] : zip(extents, largest))
    if (extent < 1 || extent > limit)
      return refuse("a " + what + " from (1, 1, 1) to " + toString(largest),
                    toString(extents));
  return Error::success();
}

static Error verifyShape(const Kernel &kernel, const Launch &launch,
                         int64_t sharedLimit) {
  constexpr int64_t kThreadsPerBlock = 1024, kBlocksPerCluster = 8;
  if (Error error =
          verifyExtents("grid", launch.grid, {INT32_MAX, 65535, 65535}))
    return error;
  if (Error error = verifyExtents("block", launch.block, {1024, 1024, 64}))
    return error;
  if (Error error = verifyExtents("cluster", launch.cluster, {8, 8, 8}))
    return error;

  int64_t threads =
      kernel.largestBlock
          ? std::min(product(*kernel.largestBlock), kThreadsPerBlock)
          : kThreadsPerBlock;
  if (product(launch.block) > threads)
    return refuse("at most " + Twine(threads) + " threads in a block",
                  Twine(product(launch.block)));
  if (kernel.requiredBlock && launch.block != *kernel.requiredBlock)
    return refuse("the kernel's block of " + toString(*kernel.requiredBlock),
                  toString(launch.block));
  if (product(launch.cluster) > kBlocksPerCluster)
    return refuse("at most 8 blocks in a cluster", toString(launch.cluster));
  if (kernel.requiredCluster && launch.cluster != *kernel.requiredCluster)
    return refuse("the kernel's cluster of " +
                      toString(*kernel.requiredCluster),
                  toString(launch.cluster));
  for (auto [blocks, perCluster] : zip(launch.grid, launch.cluster))
    if (blocks % perCluster)
      return refuse("a grid of whole clusters of " + toString(launch.cluster),
                    toString(launch.grid));
  int64_t sharedBytes = int64_t(kernel.staticSharedBytes) + launch.sharedBytes;
  if (launch.sharedBytes < 0 || sharedBytes > sharedLimit)
    return refuse("at most the chip's " + Twine(sharedLimit) +
                      " bytes of shared memory",
                  Twine(sharedBytes));
  return Error::success();
}

static Error bindParameters(Grid &grid) {
  // In the order of both `ParameterKind` and `runtime::Parameter`.
  static constexpr StringLiteral kKinds[] = {
      "a pointer", "an i32", "a tensor map that is a grid constant",
      "of a type that no plan can pass"};
  const auto &parameters = grid.launch.parameters;
  if (parameters.size() != grid.kernel.parameters.size())
    return refuse(Twine(grid.kernel.parameters.size()) + " parameters",
                  Twine(parameters.size()));
  for (auto [index, kind, parameter] :
       enumerate(grid.kernel.parameters, parameters)) {
    std::string name = "parameter " + utostr(index);
    if (size_t(kind) != parameter.index())
      return createStringError(Twine(name) + " is " + kKinds[size_t(kind)] +
                               ", but the plan passes " +
                               kKinds[parameter.index()]);
    uint64_t &value = grid.parameters.emplace_back();
    if (void *const *pointer = std::get_if<void *>(&parameter)) {
      value = reinterpret_cast<uint64_t>(*pointer);
    } else if (const int32_t *integer = std::get_if<int32_t>(&parameter)) {
      value = uint32_t(*integer);
    } else if (const TensorMap *map = std::get_if<TensorMap>(&parameter)) {
      if (Error error = verifyTensorMap(*map))
        return createStringError("the tensor map in " + Twine(name) + ": " +
                                 llvm::toString(std::move(error)));
      // Its bytes are opaque, so it is no part of the kernel's memory.
      value = reinterpret_cast<uint64_t>(map);
      grid.tensorMaps[value] = map;
    }
  }
  return Error::success();
}

static Expected<double> getTimeLimit() {
  double seconds = 120;
  const char *text = std::getenv("QGEMM_SIM_TIME_LIMIT");
  if (text && (!to_float(text, seconds) || !(seconds > 0)))
    return refuse("a positive number of seconds in QGEMM_SIM_TIME_LIMIT",
                  "'" + Twine(text) + "'");
  return seconds;
}

Error runLaunch(const Kernel &kernel, const Launch &launch,
                const std::vector<Extent> &buffers, ArrayRef<size_t> settled,
                int64_t sharedLimit, StopFlag stop) {
  if (Error error = verifyShape(kernel, launch, sharedLimit))
    return error;
  Expected<double> timeLimit = getTimeLimit();
  if (!timeLimit)
    return timeLimit.takeError();
  Grid grid = {kernel, launch, {}, 0, {}, {}, *timeLimit, stop};
  // Only the first `bufferCount` need a wait for the predecessor.
  for (auto [number, buffer] : enumerate(buffers))
    if (!is_contained(settled, number))
      grid.memory.push_back(buffer);
  grid.bufferCount = grid.memory.size();
  for (size_t number : settled)
    grid.memory.push_back(buffers[number]);
  append_range(grid.memory, kernel.variables);
  if (Error error = bindParameters(grid))
    return error;
  return runGrid(grid);
}

} // namespace mlir::qgemm::sim
