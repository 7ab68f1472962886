// Loads, stores, address conversions and the copies that single threads make.
#include "Instructions.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

using namespace llvm;

namespace mlir::qgemm::sim {

static constexpr unsigned kLargestVectorBytes = 32;

static void ignoreCacheModifiers(Decoder &decoder) {
  decoder.ignore({"nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  while (decoder.takePrefixed("L1::") || decoder.takePrefixed("L2::")) {
  }
}

/// Consumes the modifiers and the cache policy of `ld` or `st`, and returns the
/// type of each of its `count` registers.
static Type takeAccessType(Decoder &decoder, size_t count) {
  if (decoder.take("L2::cache_hint"))
    decoder.takeRegister();
  decoder.ignoreOrdering();
  ignoreCacheModifiers(decoder);
  decoder.ignore({"v2", "v4", "v8"});
  Type type = decoder.takeType();
  decoder.require(type.elements == 1 && type.bits >= 8 &&
                      isPowerOf2_64(count) &&
                      count * type.bits / 8 <= kLargestVectorBytes,
                  "a vector of 1 to 32 bytes");
  return type;
}

Semantics decodeLoad(Decoder &decoder) {
  Space space = decoder.takeSpace();
  auto results = decoder.takeRegisters();
  Address address = decoder.takeAddress();
  Type type = takeAccessType(decoder, results.size());
  return [=](Thread &thread, uint64_t *r) {
    size_t step = type.bits / 8, size = step * results.size();
    const char *data = load(thread, space, address.get(r), size, size);
    for (auto [index, result] : enumerate(results)) {
      uint64_t value = 0;
      std::memcpy(&value, data + index * step, step);
      r[result] = type.extend(value);
    }
  };
}

/// The line then holds NaNs of every float type.
Semantics decodeDiscard(Decoder &decoder) {
  constexpr size_t kLineBytes = 128;
  Address address = decoder.takeAddress();
  decoder.takeRegister();
  return [=](Thread &thread, uint64_t *r) {
    std::array<char, kLineBytes> junk;
    junk.fill(char(-1));
    store(thread, Space::Global, address.get(r), kLineBytes, kLineBytes,
          junk.data());
  };
}

Semantics decodeStore(Decoder &decoder) {
  Space space = decoder.takeSpace();
  Address address = decoder.takeAddress();
  auto values = decoder.takeRegisters();
  Type type = takeAccessType(decoder, values.size());
  return [=](Thread &thread, uint64_t *r) {
    size_t step = type.bits / 8, size = step * values.size();
    char data[kLargestVectorBytes];
    for (auto [index, value] : enumerate(values))
      std::memcpy(data + index * step, &r[value], step);
    store(thread, space, address.get(r), size, size, data);
  };
}

Semantics decodeConvertAddress(Decoder &decoder) {
  bool makesGeneric = !decoder.take("to");
  bool isSharedSpace = isShared(decoder.takeSpace());
  decoder.ignore({"param", "const", "local"});
  decoder.takeOneOf({"u64"});
  Register d = decoder.takeRegister(), a = decoder.takeRegister();
  return [=](Thread &, uint64_t *r) {
    r[d] =
        isSharedSpace ? Lo_32(r[a]) | (makesGeneric ? kSharedWindow : 0) : r[a];
  };
}

Semantics decodeMapAddress(Decoder &decoder) {
  Space space = decoder.takeSpace();
  decoder.takeOneOf({"u32", "u64"});
  Register d = decoder.takeRegister(), a = decoder.takeRegister(),
           b = decoder.takeRegister();
  // A rank outside the cluster is a fault only if the address is used.
  return [=](Thread &thread, uint64_t *r) {
    uint32_t rank = std::min(Lo_32(r[b]), 0xFFU);
    r[d] = locateShared(thread, space, r[a], 1).offset |
           rank << kSharedRankShift | (isShared(space) ? 0 : kSharedWindow);
  };
}

static Agent getCopyAgent(Thread &thread) {
  Agent &agent = thread.warp->copyAgent;
  if (!agent)
    agent = thread.cluster->addAgent();
  return agent;
}

Semantics decodeAsyncCopy(Decoder &decoder) {
  decoder.require(decoder.takeSpace() == Space::Shared &&
                      decoder.takeSpace() == Space::Global,
                  ".shared.global");
  ignoreCacheModifiers(decoder);
  Address to = decoder.takeAddress(), from = decoder.takeAddress();
  Register size = decoder.takeRegister();
  Register sourceSize = decoder.takeOptionalRegister().value_or(size);
  return [=](Thread &thread, uint64_t *r) {
    uint32_t bytes = r[size], sourceBytes = r[sourceSize];
    if (!is_contained({4U, 8U, 16U}, bytes) || sourceBytes > bytes)
      thread.fail("expected to read at most the 4, 8 or 16 bytes that are "
                  "written, but got " +
                  Twine(sourceBytes) + " of " + Twine(bytes));
    char data[16] = {};
    if (sourceBytes)
      std::memcpy(data,
                  locateGlobal(thread, Space::Global, from.get(r), sourceBytes,
                               bytes, /*isWrite=*/false),
                  sourceBytes);
    auto [block, offset] =
        locateShared(thread, Space::Shared, to.get(r), bytes);
    Event end = {getCopyAgent(thread), thread.copyGroups.open()};
    block->shared.write(thread, offset, bytes, data,
                        {Access::ThreadCopy, end, thread.id},
                        thread.warp->clock);
  };
}

Event closeCopyGroup(Thread &thread) {
  return {getCopyAgent(thread), ++thread.copyGroups.committed};
}

Semantics decodeAsyncCopyCommit(Decoder &) {
  return [](Thread &thread, uint64_t *) { closeCopyGroup(thread); };
}

Semantics decodeAsyncCopyWait(Decoder &decoder) {
  std::optional<Register> pending;
  if (decoder.getName() == "cp.async.wait_group")
    pending = decoder.takeRegister();
  return [=](Thread &thread, uint64_t *r) {
    AsyncGroups &groups = thread.copyGroups;
    if (!pending)
      ++groups.committed;
    groups.waitLeaving(pending ? Lo_32(r[*pending]) : 0);
    thread.warp->clock.add({getCopyAgent(thread), groups.completed});
  };
}

} // namespace mlir::qgemm::sim
