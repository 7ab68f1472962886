// The state of a simulated GPU. One cluster runs at a time.
#ifndef QGEMM_LIB_SIMULATOR_MACHINE_H
#define QGEMM_LIB_SIMULATOR_MACHINE_H

#include "Clock.h"
#include "Fiber.h"
#include "Memory.h"
#include "TensorMemory.h"

#include "qgemm/Runtime/Launch.h"
#include "qgemm/Utils/StopFlag.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/Twine.h"
#include "llvm/Support/Error.h"

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace mlir::qgemm::sim {

using ::qgemm::runtime::Extent;
using ::qgemm::runtime::Launch;
using ::qgemm::runtime::TensorMap;
using Dim3 = std::array<int64_t, 3>;

constexpr unsigned kWarpSize = 32;
constexpr unsigned kWarpsPerGroup = 4;
constexpr uint32_t kAllLanes = ~0U;

struct Block;
struct Cluster;
struct Thread;
struct Warp;

/// A kernel compiled for the host.
struct Kernel {
  enum class ParameterKind : uint8_t { Pointer, Int32, TensorMap, Other };

  void (*entry)(Thread *, const uint64_t *parameters) = nullptr;
  std::vector<ParameterKind> parameters;
  size_t stackBytes = 0;
  size_t localBytes = 0;
  /// Where dynamic shared memory begins, counted from the first variable.
  size_t staticSharedBytes = 0;
  /// The module's variables in global and constant memory.
  std::vector<Extent> variables;
  std::optional<Dim3> requiredBlock;
  std::optional<Dim3> largestBlock;
  std::optional<Dim3> requiredCluster;
};

/// What the clusters of one launch have in common.
struct Grid {
  const Kernel &kernel;
  const Launch &launch;
  /// The call's buffers, then the kernel's variables.
  std::vector<Extent> memory;
  size_t bufferCount;
  std::vector<uint64_t> parameters;
  /// The tensor maps, by the address that the kernel sees.
  std::map<uint64_t, const TensorMap *> tensorMaps;
  /// The processor time after which a cluster is taken to loop forever.
  double timeLimitSeconds;
  StopFlag stop;
};

/// Runs every block of the grid, up to the first fault.
llvm::Error runGrid(const Grid &grid);

/// Threads that sleep until something changes.
class WaitList {
public:
  void add(Thread &thread) { threads.push_back(&thread); }
  void wakeAll();

private:
  std::vector<Thread *> threads;
};

/// Asynchronous operations that are committed in groups and awaited by age.
struct AsyncGroups {
  /// The group that an operation started now belongs to.
  uint32_t open() const { return committed + 1; }
  void waitLeaving(uint64_t pending) {
    if (committed > pending)
      completed = std::max<uint32_t>(completed, committed - pending);
  }

  uint32_t committed = 0;
  uint32_t completed = 0;
};

struct Thread {
  /// Ends the launch with an error that names this thread.
  [[noreturn]] void fail(const llvm::Twine &message);

  /// Sleeps until `list` is woken, or for no reason. `reason` completes "waits"
  /// in a deadlock report.
  void sleep(WaitList &list, llvm::function_ref<std::string()> reason);

  /// Waits for the lanes in `mask` that have not exited to reach the same
  /// instruction. The last to come runs `action`, which may sleep.
  void meet(uint32_t mask, llvm::function_ref<void()> action);

  /// Called on every backward branch. Lets other threads run now and then.
  void countIteration();

  unsigned lane() const { return index % kWarpSize; }
  /// "block (1, 0, 0), thread (37, 0, 0)".
  std::string describe() const;

  Cluster *cluster = nullptr;
  Block *block = nullptr;
  Warp *warp = nullptr;
  Fiber *fiber = nullptr;
  /// In the block, with x varying fastest.
  unsigned index = 0;
  /// In the cluster.
  uint16_t id = 0;
  char *local = nullptr;

  /// The instruction being run, for reports, and its registers.
  llvm::StringRef instruction;
  uint64_t *registers = nullptr;

  AsyncGroups mmaGroups;
  AsyncGroups copyGroups;
  AsyncGroups storeGroups;
  /// Its tensor stores, if it has made any.
  Agent storeAgent = 0;
  /// Each of its MMAs into tensor memory is an epoch.
  Event latestTensorMma = {};
  /// Its warp's clock at its latest tcgen05.fence::after_thread_sync.
  Clock tensorFenceClock;
  /// The phase of the cluster's barrier whose end it has yet to wait for.
  std::optional<uint32_t> clusterPhase;

  bool exited = false;
  bool asleep = false;
  /// Whether its wait may time out, and whether it has.
  bool polling = false;
  bool timedOut = false;
  uint32_t meetingMask = 0;
  uint32_t iterations = 0;
  llvm::function_ref<std::string()> waitReason;
};

struct Warp {
  Event now() const { return {agent, epoch}; }
  /// Ends the epoch, so that later accesses are told from earlier ones.
  void advance() { clock.add({agent, ++epoch}); }
  /// Hands everything this warp has done or seen to those who acquire `target`.
  void release(Clock &target) {
    target.join(clock);
    advance();
  }

  llvm::MutableArrayRef<Thread> lanes;
  /// In the block.
  unsigned index = 0;
  Agent agent = 0;
  Agent copyAgent = 0;
  uint32_t epoch = 0;
  Clock clock;
  TensorMoves tensorLoads, tensorStores;
  uint32_t liveLanes = 0;
  uint32_t meetingLanes = 0;
  WaitList waiting;
  /// Registers per thread, once that has changed.
  std::optional<unsigned> registerCount;
};

/// A meeting point of whole warps.
struct WarpBarrier {
  void completePhase() {
    arrivedWarps = 0;
    ++phase;
    waiting.wakeAll();
  }

  unsigned arrivedWarps = 0;
  /// What the latest warp to arrive expects, if it named a count.
  std::optional<uint32_t> threadCount;
  uint32_t phase = 0;
  Clock arriving;
  Clock completed;
  WaitList waiting;
};

struct Warpgroup {
  Agent mmaAgent = 0;
  WarpBarrier barrier;
};

struct MBarrier {
  /// Its epoch n holds the copies that count towards phase n - 1.
  Agent agent = 0;
  int64_t expectedArrivals = 0;
  int64_t pendingArrivals = 0;
  int64_t pendingBytes = 0;
  uint32_t phase = 0;
  Clock arriving;
  Clock completed;
  WaitList waiting;
};

struct Block {
  /// Notes an access that needs this block to be alive until `access.event`.
  void addVisitor(Thread &thread, const Access &access, uint32_t offset);

  Dim3 position = {};
  /// In the cluster.
  unsigned rank = 0;
  SharedMemory shared;
  TensorMemory tensorMemory;
  /// The size of the group of blocks that its tcgen05 instructions name.
  std::optional<unsigned> groupSize;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Warpgroup> warpgroups;
  std::array<WarpBarrier, 16> barriers;
  /// By offset in shared memory.
  std::map<uint32_t, MBarrier> mbarriers;
  WaitList waitingForRegisters;
  WaitList waitingForColumns;
  unsigned liveWarps = 0;
  /// What its exited warps knew.
  Clock exitClock;
  /// The latest access, and its offset, of each agent outside the block.
  std::map<Agent, std::pair<Access, uint32_t>> visitors;
};

struct ClusterBarrier {
  /// Counts an arrival or an exit.
  void countDown();

  unsigned liveThreads = 0;
  unsigned pendingThreads = 0;
  uint32_t phase = 0;
  Clock arriving;
  Clock completed;
  WaitList waiting;
};

struct Cluster {
  explicit Cluster(const Grid &grid) : grid(grid) {}

  Agent addAgent() { return ++lastAgent; }
  Thread &getThread(uint16_t id);

  const Grid &grid;
  std::vector<Block> blocks;
  ClusterBarrier barrier;
  Agent lastAgent = kPredecessorEnd.agent;
  /// Counts the changes that a polling thread may be waiting for.
  uint64_t changes = 0;

  std::deque<Thread *> ready;
  Fiber scheduler;
  /// It may fail other threads, when it runs an instruction for their warp.
  Fiber *running = nullptr;
  double deadline = 0;
  std::string fault;
};

/// The coordinates of `index` in `extents`, with x varying fastest.
inline Dim3 delinearize(int64_t index, const Dim3 &extents) {
  return {index % extents[0], index / extents[0] % extents[1],
          index / extents[0] / extents[1]};
}

inline int64_t product(const Dim3 &extents) {
  return extents[0] * extents[1] * extents[2];
}

/// "(1, 2, 3)".
std::string toString(const Dim3 &value);
/// "0x1f".
std::string toHex(uint64_t value);

} // namespace mlir::qgemm::sim

#endif // QGEMM_LIB_SIMULATOR_MACHINE_H
