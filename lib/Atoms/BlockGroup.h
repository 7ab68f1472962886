// The thread block that runs an MMA into tensor memory, or the pair that does.
#ifndef QGEMM_LIB_ATOMS_BLOCKGROUP_H
#define QGEMM_LIB_ATOMS_BLOCKGROUP_H

#include "qgemm/Emission/Threads.h"

namespace mlir::qgemm {

/// Both blocks of a pair run the same code, but only the even one, the leader,
/// starts MMAs. Those use the same addresses in the memories of both.
class BlockGroup {
public:
  /// `lead` is 0 for one block. For a pair it bounds the meetings to which the
  /// second block can come before the leader has left the first. Sets up the
  /// barriers, where all threads pass on their way to `synchronize`.
  BlockGroup(ImplicitLocOpBuilder &b, int64_t lead);

  int64_t size() const { return lead ? 2 : 1; }
  NVVM::CTAGroupKind getKind() const {
    return lead ? NVVM::CTAGroupKind::CTA_2 : NVVM::CTAGroupKind::CTA_1;
  }
  /// A barrier for all threads.
  void synchronize();
  void inLeader(function_ref<void()> build);
  /// Arrives at `barrier` in each block once the thread's MMAs have ended.
  void commit(Value barrier);
  void arriveAtLeader(Value barrier);
  /// One warp of the leader waits until one of the other block has come here.
  void meet();
  /// Both warps wait for each other, for the last time.
  void part();

private:
  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }
  Value getRank();
  Value getLeaderRank();
  Value isLeader();
  Value getBarrier(Value number);
  void arrive(Value barrier, Value rank);
  /// One lane of the block that is not `waiter` tells it.
  void signal(Value isWaiter, Value barrier, Value phase);

  ImplicitLocOpBuilder &b;
  int64_t lead;
  Value barriers, meetings;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_ATOMS_BLOCKGROUP_H
