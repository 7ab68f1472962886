#include "KnownCalls.h"

#include "qgemm/Runtime/Error.h"

#include <algorithm>

using namespace qgemm::runtime;

/// A placeholder has the number of its memory, from 1 on, above an offset.
/// The status comes after the workspace.
constexpr int kOffsetBits = 44;
constexpr int64_t kMostBytes = int64_t{1} << (kOffsetBits - 1);
constexpr size_t kMostPlaces = 1024, kMostCalls = 1024;

static uintptr_t toInteger(const void *address) {
  return reinterpret_cast<uintptr_t>(address);
}

static void *makePlaceholder(size_t index) {
  return reinterpret_cast<void *>((index + 1) << kOffsetBits);
}

static size_t findPlace(const void *placeholder) {
  return (toInteger(placeholder) >> kOffsetBits) - 1;
}

static uintptr_t getOffset(const void *placeholder) {
  return toInteger(placeholder) % (uintptr_t{1} << kOffsetBits);
}

std::shared_ptr<const KnownCall> KnownCall::bind(const QGemmFunction &function,
                                                 Path path,
                                                 const CallMemory &memory,
                                                 int64_t smCount) {
  size_t count = memory.size() - 1, arguments = memory.operands.numArguments;
  if (count > kMostPlaces ||
      std::any_of(function.buffers.begin(), function.buffers.end(),
                  [](const BufferPlan &buffer) { return buffer.inPlace; }))
    return nullptr;
  auto known = std::make_shared<KnownCall>();
  std::vector<QGemmTensor> tensors;
  for (size_t index = 0; index < count; ++index) {
    QGemmTensor &tensor = tensors.emplace_back(memory.getTensor(index));
    tensor.data = makePlaceholder(index);
    known->places.push_back(
        {tensor.type, {tensor.shape, tensor.shape + tensor.rank}});
  }
  known->places.emplace_back();
  QGemmOperands operands = {tensors.data(), arguments,
                            tensors.data() + arguments, count - arguments};
  Call call;
  if (std::unique_ptr<QGemmError>(bindCall(
          function, path, operands, makePlaceholder(count), kMostBytes,
          static_cast<int32_t *>(makePlaceholder(count + 1)), smCount, call)))
    return nullptr;

  for (size_t index = 0; index < call.buffers.size(); ++index) {
    const Extent &buffer = call.buffers[index];
    Place &place = known->places[std::min(index, count)];
    if (buffer.bytes > kMostBytes)
      return nullptr;
    place.bytes =
        std::max(place.bytes, int64_t(getOffset(buffer.base)) + buffer.bytes);
    if (buffer.bytes)
      place.alignment =
          std::max(place.alignment, function.buffers[index].alignment);
  }
  for (const Launch &launch : call.launches)
    for (const Parameter &parameter : launch.parameters)
      if (const auto *map = std::get_if<TensorMap>(&parameter);
          map && findPlace(map->base) <= count) {
        int64_t &alignment = known->places[findPlace(map->base)].alignment;
        alignment = std::max(alignment, map->getAlignment());
      }
  known->function = &function;
  known->launches = std::move(call.launches);
  return known;
}

bool KnownCall::fits(const QGemmFunction &called,
                     const CallMemory &memory) const {
  if (&called != function || memory.size() != places.size() ||
      memory.operands.numArguments != called.numArguments ||
      memory.workspaceBytes < places.back().bytes)
    return false;
  for (size_t index = 0; index < places.size(); ++index) {
    const Place &place = places[index];
    if (index + 1 < places.size()) {
      const QGemmTensor &tensor = memory.getTensor(index);
      if (!tensor.type || place.type != tensor.type ||
          tensor.rank != int64_t(place.shape.size()) ||
          !std::equal(place.shape.begin(), place.shape.end(), tensor.shape))
        return false;
    }
    uintptr_t base = toInteger(memory.getBase(index));
    if (place.bytes && (!base || base % place.alignment))
      return false;
    // What is written needs memory of its own.
    for (size_t other = 0; index >= called.numArguments && other < index;
         ++other)
      if (uintptr_t theirs = toInteger(memory.getBase(other));
          base < theirs + places[other].bytes && theirs < base + place.bytes)
        return false;
  }
  return true;
}

void *KnownCall::relocate(void *placeholder, const CallMemory &memory,
                          int32_t *status) {
  size_t index = findPlace(placeholder);
  if (index >= memory.size())
    return index == memory.size() ? status : placeholder;
  return reinterpret_cast<void *>(toInteger(memory.getBase(index)) +
                                  getOffset(placeholder));
}

/// Only the extents that decide all others count.
static uint64_t hashShapes(const QGemmFunction &function,
                           const CallMemory &memory) {
  constexpr uint64_t kPrime = 0x100'0000'01B3;
  uint64_t hash = toInteger(&function);
  for (SizePlan size : function.sizes)
    if (size.buffer < memory.operands.numArguments)
      if (const QGemmTensor &tensor = memory.getTensor(size.buffer);
          int64_t(size.dim) < tensor.rank)
        hash = (hash ^ uint64_t(tensor.shape[size.dim])) * kPrime;
  return hash;
}

std::shared_ptr<const KnownCall>
KnownCalls::find(const QGemmFunction &function,
                 const CallMemory &memory) const {
  auto found = byShapes.find(hashShapes(function, memory));
  return found == byShapes.end() ? nullptr : found->second;
}

void KnownCalls::add(const QGemmFunction &function, const CallMemory &memory,
                     std::shared_ptr<const KnownCall> call) {
  if (byShapes.size() >= kMostCalls)
    byShapes.clear();
  byShapes[hashShapes(function, memory)] = std::move(call);
}
