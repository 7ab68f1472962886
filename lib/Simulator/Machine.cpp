// Schedules the threads of a cluster and reports those that cannot go on.
#include "Machine.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>
#include <ctime>

using namespace llvm;

namespace mlir::qgemm::sim {

std::string toString(const Dim3 &value) {
  return ("(" + Twine(value[0]) + ", " + Twine(value[1]) + ", " +
          Twine(value[2]) + ")")
      .str();
}

std::string toHex(uint64_t value) {
  return "0x" + utohexstr(value, /*LowerCase=*/true);
}

static double getProcessorSeconds() {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return double(time.tv_sec) + 1e-9 * double(time.tv_nsec);
}

static void wake(Thread &thread) {
  if (std::exchange(thread.asleep, false))
    thread.cluster->ready.push_back(&thread);
}

void WaitList::wakeAll() {
  for (Thread *thread : threads)
    wake(*thread);
  threads.clear();
}

/// Runs the next ready thread, or the scheduler if there is none.
static void switchFrom(Fiber &current, Cluster &cluster) {
  Fiber *next = &cluster.scheduler;
  if (!cluster.ready.empty()) {
    next = cluster.ready.front()->fiber;
    cluster.ready.pop_front();
  }
  cluster.running = next;
  current.switchTo(*next);
}

std::string Thread::describe() const {
  return "block " + toString(block->position) + ", thread " +
         toString(delinearize(index, cluster->grid.launch.block));
}

void Thread::fail(const Twine &message) {
  cluster->fault = describe() + ": " + message.str();
  if (!instruction.empty())
    cluster->fault += " (in '" + instruction.str() + "')";
  while (true)
    cluster->running->switchTo(cluster->scheduler);
}

void Thread::sleep(WaitList &list, function_ref<std::string()> reason) {
  list.add(*this);
  asleep = true;
  waitReason = reason;
  switchFrom(*fiber, *cluster);
}

void Thread::meet(uint32_t mask, function_ref<void()> action) {
  uint32_t self = 1U << lane();
  if (!(mask & self))
    fail("the member mask " + toHex(mask) + " leaves out the lane itself");
  meetingMask = mask;
  warp->meetingLanes |= self;

  auto isComplete = [&] {
    uint32_t members = mask & warp->liveLanes;
    return (warp->meetingLanes & members) == members &&
           all_of(warp->lanes, [&](const Thread &other) {
             return !(members >> other.lane() & 1) ||
                    (other.meetingMask == mask &&
                     other.instruction == instruction);
           });
  };
  while (meetingMask && !(warp->meetingLanes & self && isComplete()))
    sleep(warp->waiting, [&] {
      // No reason is given while another lane runs the action.
      if (!(warp->meetingLanes & self))
        return std::string();
      return "for the other lanes in mask " + toHex(mask);
    });
  if (!meetingMask)
    return;

  warp->meetingLanes &= ~mask;
  warp->advance();
  action();
  for (Thread &other : warp->lanes)
    if (mask >> other.lane() & 1)
      other.meetingMask = 0;
  warp->waiting.wakeAll();
}

void Thread::countIteration() {
  constexpr uint32_t kIterationsPerTurn = 1024;
  if (cluster->grid.stop.isSet())
    fail(StopFlag::kMessage);
  if (++iterations % kIterationsPerTurn)
    return;
  if (getProcessorSeconds() > cluster->deadline) {
    instruction = {};
    fail("still in a loop after " +
         Twine(formatv("{0}", format("%g", cluster->grid.timeLimitSeconds))) +
         " s; set QGEMM_SIM_TIME_LIMIT if the block needs longer");
  }
  cluster->ready.push_back(this);
  switchFrom(*fiber, *cluster);
}

void Block::addVisitor(Thread &thread, const Access &access, uint32_t offset) {
  if (!liveWarps)
    thread.fail("accesses shared address " + toHex(offset) + " of block " +
                toString(position) + ", which has exited");
  visitors[access.event.agent] = {access, offset};
}

void ClusterBarrier::countDown() {
  if (--pendingThreads)
    return;
  ++phase;
  pendingThreads = liveThreads;
  completed = arriving;
  waiting.wakeAll();
}

Thread &Cluster::getThread(uint16_t id) {
  size_t blockSize = blocks.front().threads.size();
  return blocks[id / blockSize].threads[id % blockSize];
}

static void exitThread(Thread &thread) {
  Cluster &cluster = *thread.cluster;
  Block &block = *thread.block;
  Warp &warp = *thread.warp;
  thread.exited = true;
  thread.instruction = {};
  ++cluster.changes;

  // Nobody waits for a thread that has exited.
  warp.liveLanes &= ~(1U << thread.lane());
  warp.waiting.wakeAll();
  if (!warp.liveLanes) {
    --block.liveWarps;
    warp.registerCount = 0;
    block.exitClock.join(warp.clock);
    cluster.barrier.arriving.join(warp.clock);
    block.waitingForRegisters.wakeAll();
    for (WarpBarrier &barrier : block.barriers)
      barrier.waiting.wakeAll();
  }
  --cluster.barrier.liveThreads;
  if (thread.clusterPhase != cluster.barrier.phase)
    cluster.barrier.countDown();

  if (block.liveWarps)
    return;
  block.tensorMemory.verifyFreed(thread);
  for (auto &[agent, visit] : block.visitors)
    if (!block.exitClock.covers(visit.first.event))
      thread.fail("the block exits without having waited for " +
                  describe(visit.first, cluster) + " at its shared address " +
                  toHex(visit.second));
}

static void runThread(void *seat) {
  Thread &thread = **static_cast<Thread **>(seat);
  const Grid &grid = thread.cluster->grid;
  grid.kernel.entry(&thread, grid.parameters.data());
  exitThread(thread);
  switchFrom(*thread.fiber, *thread.cluster);
}

/// Says what each run of threads waits for.
static std::string describeDeadlock(Cluster &cluster) {
  auto getReason = [](Thread &thread) {
    if (thread.exited)
      return std::string();
    std::string reason = thread.waitReason();
    for (Thread &lane : thread.warp->lanes)
      if (reason.empty() && !lane.exited &&
          thread.meetingMask >> lane.lane() & 1)
        reason = lane.waitReason();
    return reason + " (in '" + thread.instruction.str() + "')";
  };
  std::string report = "deadlock";
  for (Block &block : cluster.blocks) {
    for (size_t first = 0, end = 0; first < block.threads.size(); first = end) {
      std::string reason = getReason(block.threads[first]);
      while (end < block.threads.size() &&
             getReason(block.threads[end]) == reason)
        ++end;
      report += "\n  block " + toString(block.position) + ", ";
      bool several = end - first > 1;
      report += several ? "threads " + utostr(first) + " to " + utostr(end - 1)
                        : "thread " + utostr(first);
      report += reason.empty() ? " exited"
                               : (several ? " wait " : " waits ") + reason;
    }
  }
  return report;
}

/// Runs until every thread has exited or `cluster.fault` is set.
static void runCluster(Cluster &cluster) {
  constexpr unsigned kPollsWithoutChange = 4;
  cluster.deadline = getProcessorSeconds() + cluster.grid.timeLimitSeconds;
  unsigned polls = 0;
  while (true) {
    uint64_t changes = cluster.changes;
    switchFrom(cluster.scheduler, cluster);
    if (!cluster.fault.empty() || !cluster.barrier.liveThreads)
      return;
    // A thread whose wait times out may do what the others are waiting for.
    polls = changes == cluster.changes ? polls + 1 : 0;
    if (polls == kPollsWithoutChange) {
      cluster.fault = describeDeadlock(cluster);
      return;
    }
    for (Block &block : cluster.blocks)
      for (Thread &thread : block.threads)
        if (thread.polling) {
          thread.timedOut = true;
          wake(thread);
        }
  }
}

static void initializeBlock(Block &block, Cluster &cluster) {
  const Launch &launch = cluster.grid.launch;
  size_t threadCount = product(launch.block);
  block.shared.allocate(cluster.grid.kernel.staticSharedBytes +
                        launch.sharedBytes);
  block.threads.resize(threadCount);
  block.liveWarps = divideCeil(threadCount, kWarpSize);
  block.warps.resize(block.liveWarps);
  block.warpgroups.resize(divideCeil(block.liveWarps, kWarpsPerGroup));
  for (Warpgroup &group : block.warpgroups)
    group.mmaAgent = cluster.addAgent();

  for (auto [index, warp] : enumerate(block.warps)) {
    warp.index = index;
    warp.lanes = MutableArrayRef(block.threads)
                     .drop_front(index * kWarpSize)
                     .take_front(kWarpSize);
    warp.liveLanes = maskTrailingOnes<uint32_t>(warp.lanes.size());
    warp.agent = cluster.addAgent();
    warp.advance();
    if (!launch.dependent)
      warp.clock.add(kPredecessorEnd);
  }
  for (auto [index, thread] : enumerate(block.threads)) {
    thread.cluster = &cluster;
    thread.block = &block;
    thread.warp = &block.warps[index / kWarpSize];
    thread.index = index;
    thread.id = block.rank * threadCount + index;
  }
}

Error runGrid(const Grid &grid) {
  const Launch &launch = grid.launch;
  size_t threadCount = product(launch.block) * product(launch.cluster);

  // Fibers and local memory serve one cluster after another.
  std::vector<Thread *> seats(threadCount);
  std::vector<std::unique_ptr<Fiber>> fibers;
  for (Thread *&seat : seats) {
    fibers.push_back(Fiber::create(grid.kernel.stackBytes, runThread,
                                   static_cast<void *>(&seat)));
    if (!fibers.back())
      return createStringError("no memory for the stacks of " +
                               Twine(threadCount) + " threads");
  }
  size_t localStride =
      alignTo(grid.kernel.localBytes, AlignedBytes::kAlignment);
  AlignedBytes local(threadCount * localStride);

  Dim3 clusters;
  for (int dim = 0; dim < 3; ++dim)
    clusters[dim] = launch.grid[dim] / launch.cluster[dim];
  for (int64_t index = 0, count = product(clusters); index < count; ++index) {
    if (grid.stop.isSet())
      return createStringError(StopFlag::kMessage);
    Cluster cluster(grid);
    cluster.barrier.liveThreads = cluster.barrier.pendingThreads = threadCount;
    cluster.blocks.resize(product(launch.cluster));
    local.poison();
    Dim3 origin = delinearize(index, clusters);
    for (auto [rank, block] : enumerate(cluster.blocks)) {
      block.rank = rank;
      block.position = delinearize(block.rank, launch.cluster);
      for (int dim = 0; dim < 3; ++dim)
        block.position[dim] += origin[dim] * launch.cluster[dim];
      initializeBlock(block, cluster);
      for (Thread &thread : block.threads) {
        seats[thread.id] = &thread;
        thread.fiber = fibers[thread.id].get();
        thread.local = local.data() + thread.id * localStride;
        cluster.ready.push_back(&thread);
      }
    }
    runCluster(cluster);
    if (!cluster.fault.empty())
      return createStringError(Twine(cluster.fault));
  }
  return Error::success();
}

} // namespace mlir::qgemm::sim
