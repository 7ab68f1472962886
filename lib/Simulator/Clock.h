// Vector clocks. They tell whether synchronization orders two accesses, so one
// run finds a hazard whichever timing would have exposed it.
#ifndef QGEMM_LIB_SIMULATOR_CLOCK_H
#define QGEMM_LIB_SIMULATOR_CLOCK_H

#include "llvm/ADT/SmallVector.h"

#include <algorithm>
#include <cstdint>

namespace mlir::qgemm::sim {

/// Something that makes progress of its own: a warp, the MMAs of a warpgroup
/// or a thread, a thread's tensor stores, a warp's copies or its loads or
/// stores in tensor memory, or the copies that complete on an mbarrier.
using Agent = uint16_t;

/// A stretch of one agent's work. Epochs count from 1.
struct Event {
  Agent agent;
  uint32_t epoch;
};

/// The end of the launch that precedes a dependent launch.
constexpr Event kPredecessorEnd = {0, 1};

/// The events that are known to be over.
class Clock {
public:
  bool covers(Event event) const {
    return event.agent < entries.size() &&
           entries[event.agent].over >= event.epoch;
  }

  /// Whether a `fence.proxy.async` has followed the event, too.
  bool coversWithProxyFence(Event event) const {
    return event.agent < entries.size() &&
           entries[event.agent].fenced >= event.epoch;
  }

  /// Whether the event's own agent has run such a fence since.
  bool coversWithOwnProxyFence(Event event) const {
    return event.agent < entries.size() &&
           entries[event.agent].selfFenced >= event.epoch;
  }

  void add(Event event) {
    if (event.agent >= entries.size())
      entries.resize(event.agent + 1);
    uint32_t &over = entries[event.agent].over;
    over = std::max(over, event.epoch);
  }

  /// `agent` is the one that this clock belongs to.
  void addProxyFence(Agent agent) {
    entries[agent].selfFenced = entries[agent].over;
    for (Entry &entry : entries)
      entry.fenced = entry.over;
  }

  /// Adds what `other` knows.
  void join(const Clock &other) {
    if (other.entries.size() > entries.size())
      entries.resize(other.entries.size());
    for (size_t i = 0, e = other.entries.size(); i < e; ++i)
      entries[i] = {
          std::max(entries[i].over, other.entries[i].over),
          std::max(entries[i].fenced, other.entries[i].fenced),
          std::max(entries[i].selfFenced, other.entries[i].selfFenced)};
  }

  /// Keeps only what `other` knows as well.
  void intersect(const Clock &other) {
    entries.resize(std::min(entries.size(), other.entries.size()));
    for (size_t i = 0, e = entries.size(); i < e; ++i)
      entries[i] = {
          std::min(entries[i].over, other.entries[i].over),
          std::min(entries[i].fenced, other.entries[i].fenced),
          std::min(entries[i].selfFenced, other.entries[i].selfFenced)};
  }

private:
  struct Entry {
    uint32_t over = 0;
    uint32_t fenced = 0;
    uint32_t selfFenced = 0;
  };
  llvm::SmallVector<Entry, 0> entries;
};

} // namespace mlir::qgemm::sim

#endif // QGEMM_LIB_SIMULATOR_CLOCK_H
