// Gives a function's dynamic rows the few kernels that lose least against a
// kernel for every number of rows.
#include "RangeCosts.h"

#include "qgemm/Analysis/Gaps.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Dialect/QuantOps.h"
#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Scheduling/Stage.h"

#include <deque>

namespace mlir::qgemm {
#define GEN_PASS_DEF_MERGERANGESPASS
#include "qgemm/Scheduling/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Each takes as long to compile as a function with static shapes. By default
/// there are fewer where the cost model cannot tell them apart as well.
constexpr size_t kMostVariants = 24, kCoarseVariants = 4;
/// What a range must gain to be worth that time: about 3 % over an octave. A
/// kernel for several short ranges removes the worst cliffs, and may gain less.
constexpr double kLeastGain = 0.025, kLeastGainWithGaps = 0.005;
/// Batches are often a power of two. An octave has a weight of 0.69.
constexpr double kRoundWeight = 0.3;
/// Cells have at least the fewest rows of a tile, and end at the most rows.
constexpr int64_t kRowsOfCell = 8, kMostRows = 8192;
/// An octave has few cells to list schedules for. Where ranges may be many, it
/// has more, so that one can end where a further wave of tiles begins.
constexpr int64_t kListedInOctave = 8, kCellsInOctave = 32;

VariantRange getRange(func::FuncOp variant) {
  return VariantRange::of(variant).value_or(VariantRange());
}

bool haveSameGivenSchedules(func::FuncOp first, func::FuncOp second) {
  return llvm::equal(getMatmuls(first), getMatmuls(second),
                     [](MatmulOp a, MatmulOp b) {
                       return ScheduleAttr::of(a) == ScheduleAttr::of(b);
                     });
}

bool hasPrologue(const ScheduleAnalysis &analysis) {
  const FunctionLaunches &launches = analysis.getLaunches();
  return llvm::any_of(llvm::seq(launches.size()), [&](size_t number) {
    return launches.countPrologueBytes(number) > 0;
  });
}

/// Neighbouring variants that one range may span.
struct Segment {
  size_t firstVariant, lastVariant;
  /// Whether it is priced within its variants' ranges, and with every atom.
  bool isFine;
  std::vector<Cell> cells = {};
  std::vector<ScheduleAnalysis> alternatives = {};
  std::optional<RangeCosts> costs = std::nullopt;
};

/// The cells from `first` to `last` of a segment.
struct Range {
  const Segment *segment;
  size_t first, last;
};

/// The cells of a segment that have the same kernels, in rising order.
struct Service {
  SmallVector<int64_t> listGaps() const {
    SmallVector<int64_t> gaps;
    for (auto [cell, next] : llvm::zip(cells, llvm::drop_begin(cells)))
      if (next != cell + 1)
        gaps.append({cell[1].least, next->least - 1});
    return gaps;
  }

  const Segment *segment;
  RangeCosts::Pick pick;
  SmallVector<const Cell *> cells;
};

/// Works on one function's variants, by rising range.
class Merger {
public:
  /// With `keepsEnds`, the ranges stay as they are and only get schedules.
  Merger(ArrayRef<func::FuncOp> variants, Card card, bool keepsEnds,
         std::optional<size_t> most)
      : variants(variants), card(std::move(card)), keepsEnds(keepsEnds),
        most(most) {}

  void run(SymbolTable &symbols) {
    // A later pass reports what is wrong with a variant.
    if (failed(findSegments()))
      return;
    bool isFine = false;
    for (Segment &segment : segments) {
      if (failed(price(segment)))
        return;
      isFine |= segment.isFine;
    }
    size_t kernels = std::min(
        most.value_or(isFine ? kMostVariants : kCoarseVariants), kMostVariants);
    // A prologue's ranges are not taken from those of many rows.
    if (!most)
      kernels += llvm::count_if(llvm::drop_begin(analyses), hasPrologue);
    SmallVector<Range> ranges = choose(keepsEnds ? 0 : kernels);
    SmallVector<Service> shares =
        assign(ranges, keepsEnds ? std::nullopt : std::optional(kernels));
    size_t pieces = 0;
    for (const Service &share : shares)
      pieces += 1 + share.listGaps().size() / 2;
    rebuild(most && pieces > *most ? assign(ranges, std::nullopt) : shares,
            symbols);
  }

private:
  LogicalResult findSegments() {
    for (auto [number, variant] : llvm::enumerate(variants)) {
      std::optional<ScheduleAnalysis> analysis =
          llvm::expectedToOptional(ScheduleAnalysis::create(variant, {}, card));
      if (!analysis)
        return failure();
      // The rows of a group are only guessed.
      bool isFine = analysis->mayCompareAtoms() &&
                    llvm::none_of(getMatmuls(variant), [](MatmulOp op) {
                      return bool(op.getGroups());
                    });
      if (number > 0 && !keepsEnds && isFine == segments.back().isFine &&
          haveSameGivenSchedules(variants[number - 1], variant) &&
          analysis->isComparableTo(analyses.back()))
        segments.back().lastVariant = number;
      else
        segments.push_back({number, number, isFine});
      analyses.push_back(std::move(*analysis));
    }
    return success();
  }

  /// Each order of magnitude is as likely as another, but the first cells
  /// are those of decoding, which runs most.
  static double weigh(int64_t least, std::optional<int64_t> most) {
    constexpr double kDecoding = 4, kBatchedDecoding = 2;
    if (!most)
      return 1;
    return (least == 0                 ? kDecoding
            : *most <= 2 * kRowsOfCell ? kBatchedDecoding
                                       : 1) *
           std::log((double(*most) + 0.5) / std::max(double(least) - 0.5, 1.0));
  }

  void addCells(Segment &segment, size_t variant) const {
    VariantRange range = getRange(variants[variant]);
    int64_t least = range.least;
    if (!segment.isFine)
      return segment.cells.push_back({least,
                                      range.most,
                                      {{range.most, weigh(least, range.most)}},
                                      variant});
    int64_t unit = analyses[variant].findSize(kRowsOfCell);
    int64_t top = range.most.value_or(unit * kMostRows / kRowsOfCell);
    bool isRoomy = !keepsEnds && most.value_or(SIZE_MAX) > kMostVariants;
    while (least <= top) {
      auto findEnd = [&](int64_t cells) {
        auto octave = int64_t(llvm::bit_floor<uint64_t>(least / unit));
        int64_t width = unit * std::max<int64_t>(octave / cells, 1);
        return std::min<int64_t>(
            llvm::alignTo(std::max<int64_t>(least, 1), width), top);
      };
      int64_t end = findEnd(isRoomy ? kCellsInOctave : kListedInOctave);
      double half = weigh(least, end) / 2;
      double round = llvm::isPowerOf2_64(end) ? kRoundWeight : 0;
      segment.cells.push_back(
          {least,
           end,
           {{least + (end - least) / 4, half}, {end, half + round}},
           variant,
           end == findEnd(kListedInOctave)});
      least = end + 1;
    }
    double half = weigh(least, std::nullopt) / 2;
    if (!range.most)
      segment.cells.push_back(
          {least,
           std::nullopt,
           {{least + least / 3, half}, {2 * (least - 1), half}},
           variant});
  }

  LogicalResult price(Segment &segment) const {
    for (size_t variant :
         llvm::seq_inclusive(segment.firstVariant, segment.lastVariant))
      addCells(segment, variant);
    const ScheduleAnalysis &last = analyses[segment.lastVariant];
    if (segment.isFine)
      segment.alternatives = last.listAlternatives();
    SmallVector<RangeCosts::Ways> ways;
    for (const Cell &cell : segment.cells) {
      RangeCosts::Ways &own = ways.emplace_back(1, &analyses[cell.variant]);
      if (!segment.isFine)
        continue;
      own.push_back(&last);
      llvm::append_range(own, llvm::make_pointer_range(segment.alternatives));
    }
    segment.costs.emplace(segment.cells, ways, segment.isFine);
    return success(segment.costs->isComplete());
  }

  /// Up to `allowed` ranges, but at least one for each segment.
  SmallVector<Range> choose(size_t allowed) const {
    struct Cut {
      double loss = HUGE_VAL;
      Range last = {};
    };
    // The best way to cover so many cells with so many ranges.
    allowed = std::max(allowed, segments.size());
    std::vector<std::vector<Cut>> best = {{{0}}};
    for (const Segment &segment : segments) {
      size_t base = best.size() - 1;
      for (size_t last : llvm::seq(segment.cells.size())) {
        std::vector<Cut> own(std::min(allowed, best.size()) + 1);
        for (size_t first : llvm::seq_inclusive<size_t>(0, last)) {
          double loss = segment.costs->getLoss(first, last) + kLeastGain;
          for (auto [before, cut] :
               llvm::zip(best[base + first], llvm::drop_begin(own)))
            if (before.loss + loss < cut.loss)
              cut = {before.loss + loss, {&segment, first, last}};
        }
        best.push_back(std::move(own));
      }
    }
    size_t cells = best.size() - 1;
    size_t count = llvm::min_element(best.back(),
                                     [](const Cut &a, const Cut &b) {
                                       return a.loss < b.loss;
                                     }) -
                   best.back().begin();
    SmallVector<Range> ranges(count);
    for (Range &range : llvm::reverse(ranges)) {
      range = best[cells][count--].last;
      cells -= range.last + 1 - range.first;
    }
    return ranges;
  }

  /// The last wave of tiles fills up again and again as the rows grow, so up to
  /// `kernels` each serve all the ranges in which they are best. Without that
  /// number, each of `ranges` gets one. The last share has the last cell.
  SmallVector<Service> assign(ArrayRef<Range> ranges,
                              std::optional<size_t> kernels) const {
    size_t count = ranges.size();
    SmallVector<Service> shares;
    for (const Segment &segment : segments) {
      SmallVector<RangeCosts::Pick> picks;
      SmallVector<size_t> owners;
      for (const Range &range : ranges) {
        if (range.segment != &segment)
          continue;
        owners.resize(range.last + 1, picks.size());
        picks.push_back(segment.costs->getPick(range.first, range.last));
      }
      if (kernels && segment.isFine) {
        segment.costs->exchange(picks);
        for (; count < kernels &&
               segment.costs->extend(picks, kLeastGainWithGaps);
             ++count)
          segment.costs->exchange(picks);
        owners = segment.costs->share(picks);
      }
      size_t first = shares.size();
      for (const RangeCosts::Pick &pick : picks)
        shares.push_back({&segment, pick, {}});
      for (auto [cell, owner] : llvm::zip(segment.cells, owners))
        shares[first + owner].cells.push_back(&cell);
    }
    llvm::erase_if(shares,
                   [](const Service &each) { return each.cells.empty(); });
    llvm::sort(shares, [](const Service &a, const Service &b) {
      return a.cells.back()->least < b.cells.back()->least;
    });
    return shares;
  }

  /// The variant without an upper end is the function itself, and stays.
  void rebuild(ArrayRef<Service> shares, SymbolTable &symbols) const {
    func::FuncOp original = variants.back();
    Builder builder(original);
    int64_t size = getRange(original).size;
    SmallVector<func::FuncOp> copies;
    for (const Service &share : shares) {
      const Cell &last = *share.cells.back();
      SmallVector<int64_t> bounds = {size, share.cells.front()->least};
      func::FuncOp variant = original;
      if (last.most) {
        variant = copies.emplace_back(
            copyForRange(variants[last.variant], *last.most));
        bounds.push_back(*last.most);
      }
      variant->setAttr(kRangeAttr, builder.getDenseI64ArrayAttr(bounds));
      if (SmallVector<int64_t> gaps = share.listGaps(); !gaps.empty())
        variant->setAttr(kGapsAttr, builder.getDenseI64ArrayAttr(gaps));
      if (share.segment->isFine)
        attachSchedules(variant,
                        share.segment->costs->getSchedules(share.pick));
    }
    for (func::FuncOp variant : variants.drop_back())
      symbols.erase(variant);
    Block::iterator place = std::next(original->getIterator());
    for (func::FuncOp copy : copies)
      symbols.insert(copy, place);
  }

  ArrayRef<func::FuncOp> variants;
  Card card;
  bool keepsEnds;
  /// The ranges that the function allows.
  std::optional<size_t> most;
  /// One for each variant, with the usual atoms.
  std::vector<ScheduleAnalysis> analyses;
  std::deque<Segment> segments;
};

/// Whether they are as `qgemm-dispatch` leaves them, whatever a user wrote.
bool coverAllSizes(ArrayRef<func::FuncOp> variants) {
  std::optional<int64_t> next = 0;
  for (func::FuncOp variant : variants) {
    std::optional<VariantRange> range = VariantRange::of(variant);
    if (!range || range->least != next ||
        range->size != getRange(variants.back()).size ||
        !range->contains(range->least) || range->most >= kMaxExtent ||
        variant->hasAttr(kCopyOfAttr) != range->most.has_value())
      return false;
    next = range->most ? std::optional(*range->most + 1) : std::nullopt;
  }
  return !next;
}

/// A prologue takes time and shared memory for all rows of its range, so a
/// single row gets a range of its own. Null if that would have no prologue.
func::FuncOp separateOneRow(func::FuncOp first, const Card &card,
                            SymbolTable &symbols) {
  VariantRange range = getRange(first);
  // Most functions show at once that they compute no operand by rows.
  if (!(range.most > 1) || llvm::none_of(first.front(), [](Operation &op) {
        return isa<BlockReduceOp, QuantizeOp, TakeOp>(op);
      }))
    return {};
  Builder builder(first);
  OwningOpRef<func::FuncOp> copy = copyForRange(first, 1);
  (*copy)->setAttr(kRangeAttr,
                   builder.getDenseI64ArrayAttr({range.size, 0, 1}));
  if (std::optional<ScheduleAnalysis> analysis =
          llvm::expectedToOptional(ScheduleAnalysis::create(*copy, {}, card));
      !analysis || !hasPrologue(*analysis))
    return {};
  first->setAttr(kRangeAttr, builder.getDenseI64ArrayAttr(
                                 {range.size, 2, range.most.value_or(2)}));
  symbols.insert(*copy, first->getIterator());
  return copy.release();
}

void mergeRanges(SmallVector<func::FuncOp> variants, const Card &card,
                 SymbolTable &symbols) {
  if (variants.size() < 2 || !coverAllSizes(variants))
    return;
  Attribute given = variants.back()->getAttr(kDispatchAttr);
  std::optional<size_t> most;
  if (auto number = dyn_cast_if_present<IntegerAttr>(given))
    most = number.getValue().getLimitedValue();
  constexpr size_t kLeastToSpareOne = 8;
  if (!given || most >= kLeastToSpareOne)
    if (func::FuncOp own = separateOneRow(variants.front(), card, symbols))
      variants.insert(variants.begin(), own);
  Merger(variants, card, /*keepsEnds=*/given && !most, most).run(symbols);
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
    SymbolTable symbols(getOperation());
    SmallVector<func::FuncOp> all = getVariants(getOperation());
    for (ArrayRef<func::FuncOp> rest = all; !rest.empty();) {
      StringRef name = getOriginalName(rest.front());
      ArrayRef<func::FuncOp> own = rest.take_while(
          [&](func::FuncOp each) { return getOriginalName(each) == name; });
      rest = rest.drop_front(own.size());
      mergeRanges(llvm::to_vector(own), {chip, smCount, card}, symbols);
    }
  }
};

} // namespace
