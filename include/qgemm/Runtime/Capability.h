// Which GPUs run code that was compiled for a chip.
#ifndef QGEMM_RUNTIME_CAPABILITY_H
#define QGEMM_RUNTIME_CAPABILITY_H

#include <charconv>
#include <string>
#include <string_view>

namespace qgemm::runtime {

constexpr std::string_view kChipPrefix = "sm_";

/// The chip that has a compute capability's portable features.
inline std::string getPortableChip(int capability) {
  return std::string(kChipPrefix) + std::to_string(capability);
}

/// A name that ends in a letter stands for features that later GPUs lack.
inline bool isPortable(std::string_view chip) {
  return !chip.empty() && chip.back() >= '0' && chip.back() <= '9';
}

/// The compute capability in a chip's name, or 0 if it is no such name.
inline int getCapability(std::string_view chip) {
  int capability = 0;
  if (chip.substr(0, kChipPrefix.size()) == kChipPrefix)
    std::from_chars(chip.data() + kChipPrefix.size(), chip.data() + chip.size(),
                    capability);
  return capability;
}

/// Code for "sm_100a" runs on 10.0 alone, and that for "sm_100f" on any 10.x.
inline bool runsOn(std::string_view chip, int capability) {
  // CUDA 12's number for 11.0, which is not of 10.0's family.
  constexpr int kRenamed = 101;
  int needed = getCapability(chip);
  if (needed <= 0 || needed > capability)
    return false;
  bool isFamily = chip.back() == 'f' && needed / 10 == capability / 10 &&
                  capability != kRenamed;
  return isPortable(chip) || isFamily || needed == capability;
}

} // namespace qgemm::runtime

#endif // QGEMM_RUNTIME_CAPABILITY_H
