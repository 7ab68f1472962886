// The layout of an artifact, for its writer and its reader;
// docs/guide/embedding.md describes it.
#ifndef QGEMM_RUNTIME_ARTIFACT_H
#define QGEMM_RUNTIME_ARTIFACT_H

#include <cstdint>
#include <string_view>

namespace qgemm::runtime::artifact {

constexpr std::string_view kMagic = "QGEMMART";
constexpr uint64_t kVersion = 1;
/// Every number is little-endian, and has this size.
constexpr size_t kNumberBytes = 8;

/// 64-bit FNV-1a. A driver may crash on a damaged cubin, so none must reach it.
inline uint64_t computeChecksum(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (char byte : bytes)
    hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

} // namespace qgemm::runtime::artifact

#endif // QGEMM_RUNTIME_ARTIFACT_H
