#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Atoms/Atoms.h"
#include "qgemm/Scheduling/Forecast.h"
#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Scheduling/Stage.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_MERGERANGESPASS
#include "qgemm/Scheduling/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Each takes as long to compile as a function with static shapes.
constexpr int64_t kDefaultRanges = 4;
/// A range that gains less is never worth that time.
constexpr double kLeastGain = 1.02;
constexpr double kNever = std::numeric_limits<double>::infinity();

bool haveSameGivenSchedules(func::FuncOp first, func::FuncOp second) {
  return llvm::equal(getMatmuls(first), getMatmuls(second),
                     [](MatmulOp a, MatmulOp b) {
                       return ScheduleAttr::of(a) == ScheduleAttr::of(b);
                     });
}

/// Whether the cost model can compare the two.
bool areComparable(ScheduleAttr first, ScheduleAttr second) {
  auto isTimed = [](ScheduleAttr schedule) {
    const TensorAtom *atom =
        findTensorAtom(schedule.getAtom().value_or(Atom::Fma));
    return atom && atom->isTimed();
  };
  return first == second || (first && second &&
                             (first.getAtom() == second.getAtom() ||
                              (isTimed(first) && isTimed(second))));
}

void extendDownTo(func::FuncOp variant, int64_t least) {
  SmallVector<int64_t> range(
      variant->getAttrOfType<DenseI64ArrayAttr>(kRangeAttr).asArrayRef());
  range[1] = least;
  variant->setAttr(kRangeAttr,
                   DenseI64ArrayAttr::get(variant.getContext(), range));
}

/// Works on one function's variants, by rising range.
class Merger {
public:
  Merger(ArrayRef<func::FuncOp> variants, Card card)
      : variants(variants), card(std::move(card)) {
    for (func::FuncOp variant : variants)
      own.push_back(
          llvm::expectedToOptional(forecast(variant, {}, this->card)));
  }

  void run(size_t most) {
    // What each range may lose grows until few enough are left.
    SmallVector<size_t> kept;
    for (double loss : {kLeastGain, 1.05, 1.1, 1.2, 1.35, 1.5, 2.0, 4.0, 100.0})
      if (kept.empty() || kept.size() > most)
        kept = choose(loss, most > 1 ? 1 : loss);
    func::FuncOp upper;
    for (size_t number : llvm::reverse(llvm::seq(variants.size()))) {
      func::FuncOp variant = variants[number];
      if (llvm::is_contained(kept, number)) {
        upper = variant;
        // That spares `qgemm-choose-atoms` the same comparison.
        if (const std::optional<Forecast> &found = own[number])
          attachSchedules(variant, found->atoms);
        continue;
      }
      extendDownTo(upper,
                   VariantRange::of(variant).value_or(VariantRange()).least);
      variant.erase();
    }
  }

private:
  /// The ranges to keep. The first is that of decoding, and has its own bound.
  SmallVector<size_t> choose(double loss, double lossOfFirst) {
    SmallVector<size_t> kept = {variants.size() - 1};
    for (size_t number : llvm::reverse(llvm::seq(variants.size() - 1)))
      if (findLoss(kept.back(), number) > (number ? loss : lossOfFirst))
        kept.push_back(number);
    return kept;
  }

  double findLoss(size_t upper, size_t lower) {
    auto [entry, isNew] = losses.try_emplace({upper, lower});
    if (isNew)
      entry->second = computeLoss(upper, lower);
    return entry->second;
  }

  /// How many times as long the lower range takes with the upper's schedules.
  double computeLoss(size_t upper, size_t lower) const {
    const std::optional<Forecast> &high = own[upper], &low = own[lower];
    func::FuncOp variant = variants[lower];
    if (!high || !low || !variant->hasAttr(kCopyOfAttr) ||
        !haveSameGivenSchedules(variants[upper], variant))
      return kNever;
    SmallVector<ScheduleAttr> schedules = high->getSchedules();
    if (high->stored != low->stored ||
        !llvm::equal(schedules, low->getSchedules(), areComparable))
      return kNever;
    if (schedules == low->getSchedules())
      return 1;
    // The cost model is not fitted to compare atoms on groups.
    if (llvm::any_of(getMatmuls(variant),
                     [](MatmulOp op) { return bool(op.getGroups()); }))
      return kNever;
    OwningOpRef<func::FuncOp> trial = variant.clone();
    for (auto [op, schedule] : llvm::zip(getMatmuls(*trial), schedules))
      if (schedule)
        op->setAttr(ScheduleAttr::kAttrName, schedule);
    std::optional<Forecast> borrowed =
        llvm::expectedToOptional(forecast(*trial, {}, card));
    return borrowed && low->cycles > 0 ? borrowed->cycles / low->cycles
                                       : kNever;
  }

  ArrayRef<func::FuncOp> variants;
  Card card;
  /// Empty where a variant does not compile, which a later pass reports.
  SmallVector<std::optional<Forecast>, 0> own;
  DenseMap<std::pair<size_t, size_t>, double> losses;
};

void mergeRanges(ArrayRef<func::FuncOp> variants, const Card &card) {
  Attribute given = variants.back()->getAttr(kDispatchAttr);
  auto most = dyn_cast_if_present<IntegerAttr>(given);
  if (variants.size() > 1 && (!given || most) &&
      llvm::all_of(variants, [](func::FuncOp variant) {
        return VariantRange::of(variant).has_value();
      }))
    Merger(variants, card)
        .run(most ? most.getValue().getLimitedValue() : kDefaultRanges);
}

struct MergeRanges : qgemm::impl::MergeRangesPassBase<MergeRanges> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager trial(ModuleOp::getOperationName());
    buildLaunchStage(trial, {chip});
    trial.getDependentDialects(registry);
  }

  void runOnOperation() override {
    if (!findChip(chip, getOperation().getLoc()))
      return signalPassFailure();
    SmallVector<func::FuncOp> all = getVariants(getOperation());
    for (ArrayRef<func::FuncOp> rest = all; !rest.empty();) {
      StringRef name = getOriginalName(rest.front());
      ArrayRef<func::FuncOp> own = rest.take_while(
          [&](func::FuncOp each) { return getOriginalName(each) == name; });
      rest = rest.drop_front(own.size());
      mergeRanges(own, {chip, smCount, card});
    }
  }
};

} // namespace
