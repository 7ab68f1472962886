// Enumerates schedules field by field.
#include "Candidates.h"
#include "Options.h"

#include "qgemm/Dialect/Chain.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

class Enumerator : PipelineOptions {
public:
  using PipelineOptions::PipelineOptions;

  SmallVector<Choice, 0> list() && {
    if (SmallVector<Choice, 0> halves = listHalves(); !halves.empty())
      return halves;
    decide({}, getDecisions());
    // Large operands may only leave room for the smallest tiles, or for no
    // ring.
    if (!loadsWeights || anyFits())
      return std::move(choices);
    size_t larger = choices.size();
    given.rows = orElse(given.rows, getLeastRows());
    given.depth = orElse(given.depth, getLeastDepth());
    decide({}, getDecisions());
    if (!given.stages && !anyFits()) {
      for (Choice choice : llvm::to_vector(llvm::drop_begin(choices, larger))) {
        choice.stages = 1;
        choices.push_back(choice);
      }
    }
    return std::move(choices);
  }

private:
  struct Decision {
    int64_t Choice::*field;
    Options (PipelineOptions::*list)(const Choice &) const;
  };

  static ArrayRef<Decision> getDecisions() {
    static constexpr Decision kDecisions[] = {
        // The tile. Its width follows from the blocks that share it.
        {&Choice::rows, &Enumerator::listRows},
        {&Choice::depth, &Enumerator::listDepths},
        {&Choice::split, &Enumerator::listSplits},
        {&Choice::columns, &Enumerator::listColumns},
        // The MMAs.
        {&Choice::teams, &Enumerator::listTeams},
        {&Choice::warps, &Enumerator::listWarps},
        {&Choice::parts, &Enumerator::listParts},
        {&Choice::depthRun, &Enumerator::listDepthRuns},
        {&Choice::horizon, &Enumerator::listHorizons},
        // The distribution.
        {&Choice::cluster, &Enumerator::listClusters},
        {&Choice::band, &Enumerator::listBands},
        {&Choice::stream, &Enumerator::listStreams},
        {&Choice::blocks, &Enumerator::listBlocks},
        // The epilogue.
        {&Choice::stores, &Enumerator::listStores},
        {&Choice::turns, &Enumerator::listTurns},
        {&Choice::strips, &Enumerator::listStrips},
        {&Choice::run, &Enumerator::listRuns},
        // The pipeline, which gets the shared memory that is left.
        {&Choice::stages, &Enumerator::listStages}};
    return kDecisions;
  }

  /// Those that take half of each SM, if the function asks for that.
  SmallVector<Choice, 0> listHalves() const {
    if (!accesses.fusion->getParentOp()->hasAttr(kLeaveRoomAttrName) ||
        !loadsWeights || isAsync || given.blocks || launch.groups ||
        !chip.has(Feature::DependentLaunch))
      return {};
    Problem halved = *this;
    halved.given.blocks = 2;
    SmallVector<Choice, 0> halves = listChoices(halved);
    llvm::erase_if(halves, [&](const Choice &choice) {
      int64_t threads = (choice.warps + countCopyWarps(choice)) * kWarpSize;
      return !fits(choice) || countBlocksOnSm(choice) > 1 ||
             2 * countSharedBytes(choice) + kSystemSharedBytes >
                 chip.sharedBytes ||
             2 * countLoopRegisters(choice) * threads > kRegistersPerSm;
    });
    return halves;
  }

  void decide(Choice choice, ArrayRef<Decision> open) {
    if (open.empty())
      return isWasteful(choice) ? void() : choices.push_back(choice);
    auto [field, list] = open.front();
    for (int64_t value :
         given.*field ? Options{given.*field} : (this->*list)(choice)) {
      choice.*field = value;
      decide(choice, open.drop_front());
    }
  }

  /// Whether ptxas is known to spill on such a tile, although it seems to fit.
  bool isWasteful(const Choice &choice) const {
    // Where warps divide the rows too, an epilogue cannot be cut into strips,
    // and its loads wait in registers for its exchanges.
    if (loadsWeights && !isAsync && !given.rows && choice.rows > kLowRows &&
        accesses.epilogueBytes > 0 && !launch.exchanges.empty())
      return true;
    // A group's addresses do not fit beside the early loads of a deep step, if
    // a warp has several sets of columns, or if blocks with teams share an SM
    // and have an epilogue that loads.
    if (loadsWeights && !isAsync && launch.groups && !given.warps &&
        choice.rows > 8 && choice.depth > 128 &&
        (choice.columns * choice.teams > 16 * choice.warps ||
         (choice.teams > 1 && choice.blocks > 1 && !launch.loads.empty())))
      return true;
    // For the newest chips, it starts more of a deep step's loads early.
    constexpr int64_t kEarlyRegisters = 48;
    if (chip.has(Feature::Fp4Conversion) && loadsWeights && !given.depth &&
        choice.depth > 128 && (promotes || countProducts() > 1))
      return countLoopRegisters(choice) + kEarlyRegisters >
             getLoopRegisterRoom(choice);
    if (!isFitted || !isAsync || given.rows || given.columns)
      return false;
    int64_t sums = countAccumulators(choice);
    // The epilogue needs the sums of all products at once, and its own inputs.
    if (!loadsWeights)
      return (countProducts() > 1 || launch.loads.size() > 1) && sums > 176;
    int64_t columnsOfWarp = choice.columns * countProducts() / choice.warps;
    if (columnsOfWarp > 64 || (choice.split > 1 && sums > 112))
      return true;
    return fitsRows && !promotes && columnsOfWarp > 16 &&
           sums >
               (countProducts() > 1 ? 128 : 104) - (choice.stream > 1 ? 16 : 0);
  }

  bool anyFits() const {
    return llvm::any_of(choices,
                        [&](const Choice &choice) { return fits(choice); });
  }

  SmallVector<Choice, 0> choices;
};

} // namespace

SmallVector<Choice, 0> qgemm::listChoices(const Problem &problem) {
  return Enumerator(problem).list();
}

SmallVector<Choice> qgemm::listOverlaps(const Problem &problem, Choice choice) {
  // Where there is a choice, the schedule must say which it is.
  Options horizons = {choice.horizon};
  Options allTurns = choice.turns ? Options{choice.turns} : Options{0, 2};
  if (!choice.horizon) {
    choice.horizon = 2;
    choice.turns = 0;
    if (findOverlapMisfit(problem, choice).empty())
      horizons = {2, 1};
  }
  SmallVector<Choice> choices;
  for (int64_t turns : allTurns) {
    for (int64_t horizon : horizons) {
      choice.horizon = horizon;
      choice.turns = turns;
      if (findOverlapMisfit(problem, choice).empty())
        choices.push_back(choice);
    }
  }
  return choices;
}
