#include "Groups.h"

#include "qgemm/Analysis/Launch.h"
#include "qgemm/Atoms/Atoms.h"
#include "qgemm/Atoms/Registration.h"
#include "qgemm/Dialect/Chain.h"
#include "qgemm/Distributions/Distributions.h"
#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Scheduling/Stage.h"
#include "qgemm/Utils/PassUtils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_UNFOLDSCHEDULEPASS
#include "qgemm/Scheduling/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

bool qgemm::isComplete(ScheduleAttr schedule) {
  const TensorAtom *atom =
      findTensorAtom(schedule.getAtom().value_or(Atom::Fma));
  return schedule.getAtom() && schedule.getRows() && schedule.getColumns() &&
         schedule.getParts() && schedule.getStrips() && schedule.getWarps() &&
         schedule.getRun() && schedule.getStages() && schedule.getCluster() &&
         schedule.getBand() &&
         (!atom || !atom->decodes() || !atom->usesRing() ||
          (schedule.getDepth() && schedule.getDepthRun() &&
           schedule.getSplit() && schedule.getBlocks()));
}

namespace {

class Unfolder {
public:
  Unfolder(FusionOp fusion, const Launch &launch, ScheduleAttr schedule)
      : fusion(fusion), launch(launch), schedule(schedule),
        product(launch.products.empty()
                    ? ProductOp()
                    : launch.products.front().first.getDefiningOp<ProductOp>()),
        atom(product ? findTensorAtom(product.getAtom()) : nullptr) {}

  LogicalResult run() {
    if (!fits())
      return fusion.emitOpError("has a schedule that does not fit it; run "
                                "--qgemm-select-schedule");
    set(Decision::Rows, schedule.getRows());
    set(Decision::Columns, schedule.getColumns());
    set(Decision::Parts, schedule.getParts());
    set(Decision::Warps, schedule.getWarps());
    set(Decision::Teams, schedule.countTeams());
    set(Decision::Run, schedule.getRun());
    set(Decision::Strips, schedule.getStrips());
    set(Decision::Turns, std::max<int64_t>(schedule.getTurns(), 1));
    set(Decision::Stores, schedule.getStores());
    WorkDistribution distribution =
        distributeGroups(fusion, launch, chooseDistribution());
    if (!distribution)
      return failure();
    setWorkDistribution(fusion, distribution);
    if (atom) {
      decideMma();
      decidePipeline();
      decideOccupancy();
    }
    return success();
  }

private:
  void set(Decision decision, int64_t value) {
    setDecision(fusion, decision, value);
  }
  bool isAsync() const { return atom && atom->isAsync(); }
  bool hasFewRows() const { return schedule.getRows() <= kFewRowsOfTile; }
  bool leavesRoom() const {
    return fusion->getParentOp()->hasAttr(kLeaveRoomAttrName);
  }
  bool isPersistent() const {
    return isAsync() && schedule.countSplits() == 1 &&
           schedule.getBlocks() <= 1 && !launch.holdsRows;
  }
  int64_t getDepth() {
    return atom->decodes() ? schedule.getDepth() : int64_t(product.getDepth());
  }

  /// Catches schedules that did not come from `qgemm-select-schedule`.
  bool fits() {
    bool hasRing = atom && atom->usesRing();
    if (schedule.getAtom() != (product ? product.getAtom() : Atom::Fma) ||
        (schedule.getBand() < schedule.getCluster() &&
         (schedule.getBand() > 1 || launch.groups)) ||
        (schedule.getStream() > 1 && !isPersistent()) ||
        (!hasRing && schedule.countSplits() * schedule.countTeams() > 1))
      return false;
    if (!atom || !atom->decodes())
      return schedule.countTeams() == 1;
    if (!hasRing)
      return schedule.getDepth() == int64_t(product.getDepth());
    constexpr int64_t kLeastDepth = 64;
    bool hasFactors = product.promotesEachStep() || product.getBlock();
    return schedule.getDepth() >=
           std::max<int64_t>(hasFactors ? product.getDepth() : 0, kLeastDepth);
  }

  WorkDistribution chooseDistribution() {
    MLIRContext *context = fusion.getContext();
    int64_t cluster = schedule.getCluster(), band = schedule.getBand();
    if (schedule.getStream() > 1)
      return StreamKAttr::get(context, cluster, band, schedule.getStream());
    if (isPersistent() || (atom && keepsBlocks(fusion, schedule)))
      return PersistentAttr::get(context, cluster, band);
    return GridAttr::get(context, cluster, band, schedule.countSplits());
  }

  int64_t choosePiece() {
    int64_t depth = getDepth();
    if (!atom->decodes() || !atom->usesRing() || atom->takesScales())
      return 0;
    // A step's only MMA is cut in two, so that one half runs while the other is
    // decoded.
    if (isAsync()) {
      constexpr int64_t kLeastToCut = 128;
      bool isAlone = launch.products.size() * schedule.getParts() == 1;
      return isAlone && !product.promotesEachStep() && depth >= kLeastToCut
                 ? depth / 2
                 : 0;
    }
    if (launch.products.size() == 1)
      return 0;
    return product.promotesEachStep()
               ? int64_t(product.getDepth())
               : std::min(depth,
                          std::max<int64_t>(4 * schedule.getDepthRun(), 32));
  }

  void decideMma() {
    set(Decision::Depth, getDepth());
    set(Decision::DepthRun, schedule.getDepthRun());
    set(Decision::Piece, choosePiece());
    set(Decision::StageOperands,
        atom->usesRing() && (isAsync() || schedule.getStages() > 1));
    // With few rows, there are registers for a whole step's operands.
    set(Decision::LateOperands, !isAsync() && !hasFewRows());
  }

  void decidePipeline() {
    set(Decision::Stages, schedule.getStages());
    set(Decision::Horizon, std::max<int64_t>(schedule.getHorizon(), 1));
    set(Decision::Prefetch, atom->traits != AtomTraits::None);
    set(Decision::BatchScales, !atom->decodes() || schedule.countSplits() == 1);
    // A block with few rows is short, and would wait a good part of its time
    // for them. Where SMs take many blocks, the wait is hidden and registers
    // are short.
    set(Decision::EarlyEpilogueLoads,
        hasFewRows() && schedule.getBlocks() <= 1 && !launch.groups);
    set(Decision::CopyWarps,
        countCopyWarps(*atom, Choice::of(schedule), bool(launch.groups)));
    if (launch.groups) {
      // Memory prefers long pieces of rows, unless they are evicted first.
      if (readsWeightsOnce(fusion, schedule))
        set(Decision::EvictFirst, true);
      else
        set(Decision::Fetch, 256);
      constexpr int64_t kEarlyGroupBytes = 128 << 10;
      if (startsEarly(fusion))
        set(Decision::EarlyBytes,
            llvm::divideCeilSigned(kEarlyGroupBytes,
                                   std::max<int64_t>(schedule.getBlocks(), 1)));
    } else if (atom->decodes() && launch.dataOffsets.empty()) {
      // Few rows make each weight's one trip from memory the limit.
      bool streams = schedule.getBand() == 1 && !isPersistent() && hasFewRows();
      set(Decision::EvictFirst, streams);
      // Enough to keep memory busy between two kernels. More would push each
      // other out of the cache.
      int64_t early = streams ? 32 << 10 : 64 << 10;
      // Half of them go into the ring, and no ring holds more.
      constexpr int64_t kWholeRings = 512 << 10;
      set(Decision::EarlyBytes,
          llvm::divideCeilSigned(streams && leavesRoom() ? kWholeRings : early,
                                 std::max<int64_t>(schedule.getBlocks(), 1)));
    }
  }

  /// Without a bound on registers, ptxas ignores setmaxnreg, and may spill to
  /// save registers that no other block needs. With one, it spends all that it
  /// may on early loads, which ends in copies and spills where a copying warp
  /// leaves few.
  void decideOccupancy() {
    constexpr int64_t kRoomyThreads = 384;
    set(Decision::Blocks, schedule.getBlocks());
    if (atom->traits == AtomTraits::None)
      return;
    int64_t blocks = std::max<int64_t>(schedule.getBlocks(), 1);
    int64_t threads = (schedule.getWarps() + atom->warps) * kWarpSize;
    bool isRoomy =
        blocks * threads <= kRoomyThreads && (blocks == 1 || !hasFewRows());
    set(Decision::MinBlocks, blocks);
    // A block that waits for room would start all its tiles late.
    bool needsRoom = leavesRoom() || (blocks > 1 && hasFewRows() &&
                                      keepsBlocks(fusion, schedule));
    set(Decision::OpenBound, !isAsync() && !isRoomy && !needsRoom);
  }

  FusionOp fusion;
  const Launch &launch;
  ScheduleAttr schedule;
  ProductOp product;
  const TensorAtom *atom;
};

LogicalResult unfold(func::FuncOp function) {
  FailureOr<Shapes> shapes = Shapes::infer(function);
  if (failed(shapes))
    return failure();
  for (FusionOp fusion : function.getOps<FusionOp>()) {
    if (fusion->hasAttr(kDecisionsAttr))
      continue;
    FailureOr<Launch> launch = Launch::trace(fusion, *shapes);
    if (failed(launch))
      return failure();
    ScheduleAttr schedule = ScheduleAttr::of(fusion);
    if (!schedule || !isComplete(schedule))
      return fusion.emitOpError("expected a complete schedule; run "
                                "--qgemm-select-schedule");
    if (failed(Unfolder(fusion, *launch, schedule).run()))
      return failure();
  }
  return success();
}

struct UnfoldSchedule : qgemm::impl::UnfoldSchedulePassBase<UnfoldSchedule> {
  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    registerAtoms(registry);
    registerDistributions(registry);
  }

  void runOnOperation() override {
    if (failed(forEachTensorFunction(getOperation(), unfold)))
      signalPassFailure();
  }
};

} // namespace
