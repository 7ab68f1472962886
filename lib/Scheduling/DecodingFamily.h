// Schedules for atoms that take the weights in registers.
#ifndef QGEMM_LIB_SCHEDULING_DECODINGFAMILY_H
#define QGEMM_LIB_SCHEDULING_DECODINGFAMILY_H

#include "Choices.h"

#include "qgemm/Dialect/AsyncOps.h"

namespace mlir::qgemm {

/// One read from memory, for each row of its side and step along K.
struct StepRead {
  unsigned side;
  int64_t bytes;
  bool isStaged, isFactor;
};

class DecodingFamily : public Family {
public:
  explicit DecodingFamily(const Problem &problem);

  SmallVector<Choice> list() const override;
  double estimate(const Choice &choice) const override;

private:
  int64_t countSteps(int64_t depth) const {
    return llvm::divideCeilSigned(k, depth);
  }
  /// The elements of K in one MMA.
  int64_t getGroup(const Choice &choice) const {
    return promotes() ? int64_t(ProductOp(product).getDepth()) : choice.depth;
  }
  bool hasRing(const Choice &choice) const {
    return atom->isAsync() || choice.stages > 1;
  }
  int64_t countCopyWarps() const {
    return filler == Filler::Engine ? atom->warps : 0;
  }

  // Which choices there are: DecodingChoices.cpp.
  SmallVector<Choice> listWith(ArrayRef<int64_t> allRows,
                               ArrayRef<int64_t> depths) const;
  int64_t getLeastRows() const;
  int64_t getLeastDepth() const;
  SmallVector<int64_t> listRows() const;
  SmallVector<int64_t> listDepths() const;
  SmallVector<int64_t> listColumns(int64_t rows, int64_t split) const;
  SmallVector<int64_t> listTeams() const;
  SmallVector<int64_t> listWarps(int64_t rows, int64_t columns,
                                 int64_t teams) const;
  SmallVector<int64_t> listSplits(int64_t depth) const;
  bool mayPair(const Choice &choice) const;
  Choice complete(Choice choice) const;
  int64_t chooseBlocks(Choice choice) const;
  int64_t getLeastStages(const Choice &choice) const;
  int64_t chooseStages(Choice choice) const;
  std::optional<Choice> makeRoomForNext(Choice choice) const;
  std::string findOwnProblem(const Choice &choice) const override;

  // The memory and registers that they take: DecodingFootprint.cpp.
  ArrayRef<StepRead> getReads(int64_t depth) const;
  StepRead describe(Read read, unsigned side, int64_t depth,
                    bool isFactor) const;
  int64_t countRowBytes(unsigned side, int64_t depth) const;
  int64_t countWeightBytes(const Choice &choice) const;
  int64_t getStageBytes(const Choice &choice) const;
  bool batchesScales(const Choice &choice) const;
  int64_t countSharedBytes(const Choice &choice) const;
  bool decodesNothing() const;
  int64_t countCopyRegisters(const Choice &choice) const;
  int64_t countSpareRegisters(const Choice &choice) const;
  int64_t countLoopRegisters(const Choice &choice) const;
  int64_t findWordRun() const;
  int64_t chooseDepthRun() const;

  // The time that they take: DecodingCost.cpp.
  double countInstructions(const Choice &choice) const;
  double countProductBytes(const Choice &choice) const;
  double estimateAsyncStep(const Choice &choice) const;
  double estimateStep(const Choice &choice) const;

  int64_t k;
  bool isInvariant;
  Filler filler;
  int64_t depthRun;
  /// By the depth of a step.
  mutable DenseMap<int64_t, SmallVector<StepRead>> reads;
};

} // namespace mlir::qgemm

#endif // QGEMM_LIB_SCHEDULING_DECODINGFAMILY_H
