#include "Groups.h"

#include "Candidates.h"

#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Atoms/Narrowing.h"
#include "qgemm/Distributions/Columns.h"
#include "qgemm/Distributions/SortedRows.h"
#include "qgemm/Scheduling/Variant.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;

/// On a fusion: the rows that its blocks sort, the K of a launch whose blocks
/// may stay, the blocks that share a column of tiles, whether those are a
/// cluster, and the rows of an average group.
static constexpr StringLiteral kSortsAttr = "qgemm.sorts",
                               kStaysAttr = "qgemm.stays",
                               kColumnBlocksAttr = "qgemm.column_blocks",
                               kInClusterAttr = "qgemm.in_cluster",
                               kMeanRowsAttr = "qgemm.mean_rows";

/// Whether the launch has such groups, and a chip and an atom that have been
/// timed with them.
static bool suitsGroups(const Accesses &accesses, const Chip &chip) {
  const Groups &groups = accesses.launch.groups;
  return groups && !groups.batchRows && accesses.atom &&
         accesses.atom->isTimed() && chip.has(Feature::Wgmma);
}

/// Of a group that has any.
static int64_t countMeanRows(const Problem &problem) {
  return problem.groupSizes
             ? divideCeilSigned(problem.groupSizes->front().getTotal(),
                                problem.groups)
             : problem.extents[0];
}

bool qgemm::hasShortGroups(const Problem &problem) {
  constexpr int64_t kMostRows = 64;
  return suitsGroups(problem.accesses, problem.chip) &&
         countMeanRows(problem) <= kMostRows;
}

/// The picks of one row of lhs usually differ, and so gain nothing from a sort.
static bool gainsFromSort(Value indices, int64_t most) {
  int64_t picks = cast<ShapedType>(indices.getType()).getShape().back();
  return most > std::max<int64_t>(picks, 1) && most <= kMostSortedRows;
}

static std::optional<int64_t> countRows(const Launch &launch,
                                        std::optional<VariantRange> range,
                                        int64_t size) {
  AffineExpr rows = launch.domain[0];
  return getConstant(
      range ? rows.replace(getAffineSymbolExpr(range->size, rows.getContext()),
                           rows * 0 + size)
            : rows);
}

/// The rows that each block needs room to sort; 0 if none does.
static int64_t countSortedRows(const Launch &launch,
                               std::optional<VariantRange> range) {
  AffineExpr rows = launch.domain[0];
  // Only a multiple of the size is known to be largest at the range's end.
  if (range && range->most)
    if (int64_t each = countRows(launch, range, 1).value_or(0); areEqual(
            rows, getAffineSymbolExpr(range->size, rows.getContext()) * each))
      rows = rows * 0 + each * std::min(*range->most, kMostSortedRows + 1);
  int64_t most = getConstant(rows).value_or(0);
  return gainsFromSort(launch.groups.entries, most) ? most : 0;
}

/// From the largest down, each a like factor below the one before.
static SmallVector<int64_t, 3> listSamples(std::optional<VariantRange> range,
                                           std::optional<int64_t> size) {
  constexpr double kWidestRange = 16;
  constexpr int kSamples = 3;
  if (!range || (!size && range->least <= 0))
    return {0};
  auto least = double(range->least);
  double most =
      size ? double(*size) : std::min(least * kWidestRange, double(kMaxExtent));
  least = std::clamp(least, most / kWidestRange, most);
  SmallVector<int64_t, 3> sizes;
  for (int number : llvm::seq(kSamples))
    sizes.push_back(std::llround(
        most * std::pow(least / most, (number + 0.25) / kSamples)));
  return sizes;
}

std::optional<Workload> qgemm::guessGroups(const Accesses &accesses,
                                           func::FuncOp function,
                                           const Chip &chip,
                                           std::optional<int64_t> size,
                                           int64_t columns) {
  const Launch &launch = accesses.launch;
  if (!suitsGroups(accesses, chip) || size == 0)
    return std::nullopt;
  std::optional<VariantRange> range = VariantRange::of(function);
  GroupKind kind = launch.groups.grouping.getKind();
  int64_t sorted =
      kind == GroupKind::Indices ? countSortedRows(launch, range) : 0;
  if (kind == GroupKind::Masked || (kind == GroupKind::Indices && !sorted))
    return std::nullopt;
  auto all = std::make_shared<std::vector<GroupSizes>>();
  for (int64_t sample : listSamples(range, size)) {
    std::optional<int64_t> total = countRows(launch, range, sample);
    if (!sorted && !(total > 0))
      return std::nullopt;
    all->emplace_back(launch.groups.count, total.value_or(sorted));
  }
  return Workload{{std::max<int64_t>(all->front().findTall(), 1),
                   std::max<int64_t>(columns, 1)},
                  int64_t(std::ceil(all->front().countAbove(0))),
                  /*isKnown=*/false,
                  sorted,
                  all};
}

std::optional<int64_t> qgemm::guessSortedRows(MatmulOp op, const Chip &chip) {
  if (!op.getGroups() || op.getGroupingAttr().getKind() != GroupKind::Indices ||
      !chip.has(Feature::Wgmma) || isBatchInvariant(op))
    return std::nullopt;
  auto indices = cast<ShapedType>(op.getGroups().getType());
  auto bound = op->getAttrOfType<IntegerAttr>(kMostRowsAttr);
  int64_t most = indices.hasStaticShape() ? indices.getNumElements()
                 : bound ? int64_t(bound.getValue().getLimitedValue(kMaxExtent))
                         : 0;
  int64_t groups = op.getRhs().getType().getDimSize(0);
  if (groups < 1 || !gainsFromSort(op.getGroups(), most))
    return std::nullopt;
  // The tallest groups decide what a tile should hold.
  constexpr int64_t kTallOverMean = 3;
  return kTallOverMean * most / groups + 1;
}

/// Each team must come to its own slots of the ring again in the next tile.
static bool canStay(const Choice &choice, int64_t k) {
  return choice.split <= 1 &&
         (!choice.depth ||
          divideCeilSigned(k, choice.depth) % choice.countTeams() == 0);
}

bool qgemm::suitsClosing(const Problem &problem, const Choice &choice) {
  return suitsGroups(problem.accesses, problem.chip) &&
         canStay(choice, problem.accesses.k) && !choice.stores &&
         (llvm::isPowerOf2_64(choice.columns) ||
          !problem.accesses.closing->isInCluster());
}

/// Of a launch with a closing. All run at once, if they can.
static int64_t countBlocksOfColumn(const Problem &problem,
                                   const Choice &choice) {
  const Closing &closing = *problem.accesses.closing;
  if (closing.isInCluster())
    return closing.hostRows;
  int64_t room = problem.multiprocessors * std::max<int64_t>(choice.blocks, 1) /
                 divideCeilSigned(problem.extents[1], choice.columns);
  return std::clamp<int64_t>(room, 1,
                             std::min(closing.hostRows, kMostBlocksOfColumn));
}

ColumnShare qgemm::shareColumns(const Problem &problem, const Choice &choice) {
  int64_t size = countBlocksOfColumn(problem, choice);
  int64_t all = size * divideCeilSigned(problem.extents[1], choice.columns);
  int64_t blocks = divideCeilSigned(
      all, problem.countUsableSms(problem.accesses.closing->isInCluster() ? size
                                                                          : 1));
  // Some of an SM's blocks have a tile more than the others.
  int64_t tiles = problem.countTiles(choice);
  return {blocks, (divideCeilSigned(blocks * tiles, all) +
                   blocks * divideCeilSigned(tiles, all)) /
                      2};
}

/// Those of one set of warps, for each slice of K.
static int64_t countMmas(const Problem &problem, const Choice &choice) {
  return choice.columns * problem.countProducts() * problem.atom->warps /
         (problem.atom->unit[1] * choice.warps);
}

static bool narrows(const Problem &problem, const Choice &choice) {
  return problem.loadsWeights && problem.isAsync &&
         (problem.promotes || !isTooDeepToNarrow(choice.rows, choice.depth,
                                                 countMmas(problem, choice)));
}

/// What equal tiles of the mean width leave out, from timings on an H200.
static double correctMean(const Problem &even, const Choice &choice) {
  constexpr double kFurtherTile = 0.15, kSerialized = 1.25;
  // A group's second tile waits for weights that the first is still bringing.
  if (!even.isAsync)
    return 1 + kFurtherTile *
                   std::clamp(double(even.tileRows) / double(even.groups) - 1,
                              0.0, 1.0);
  return narrows(even, choice) && countMmas(even, choice) > 2 ? kSerialized : 1;
}

/// As equal tiles with MMAs of the mean width, if `more` groups than expected
/// have rows.
static double estimateSample(const Problem &problem, const Choice &choice,
                             const GroupSizes &sizes, int64_t more) {
  // Not fitted: what a block takes to find the groups, and to sort a row.
  constexpr double kTable = 1500, kSortedRow = 0.5;
  auto count = [&](double expected) {
    return std::max<int64_t>(std::llround(expected), 1) + more;
  };
  Problem even = problem;
  even.groupSizes = nullptr;
  even.groups = count(sizes.countAbove(0));
  even.extents[0] = divideCeilSigned(sizes.getTotal(), even.groups);
  even.tileRows =
      choice.cluster * count(sizes.countTiles(choice.rows * choice.cluster));
  Choice mean = choice;
  if (narrows(problem, choice))
    mean.rows = std::llround(
        sizes.findMeanWidth(choice.rows, listNarrowerRows(choice.rows)));
  double setups = canStay(choice, problem.accesses.k)
                      ? 1
                      : double(even.countBlocksOnSm(choice)) /
                            double(even.countTogether(choice));
  return estimate(even, mean) * correctMean(even, choice) +
         setups * (kTable + kSortedRow * double(problem.sortedRows));
}

double qgemm::estimateGroups(const Problem &problem, const Choice &choice) {
  double logarithms = 0;
  for (const GroupSizes &sizes : *problem.groupSizes) {
    double cycles = estimateSample(problem, choice, sizes, 0);
    // Tiles that just fill a wave would often need another.
    double used = sizes.countAbove(0);
    double variance =
        std::min(used * (1 - used / double(problem.launch.groups.count)),
                 double(sizes.getTotal()) - used);
    if (variance >= 1)
      cycles += estimateSample(problem, choice, sizes,
                               std::llround(std::sqrt(variance)));
    logarithms += std::log(variance >= 1 ? cycles / 2 : cycles);
  }
  return std::exp(logarithms / double(problem.groupSizes->size()));
}

void qgemm::markGroups(const Problem &problem, const Choice &choice) {
  FusionOp fusion = problem.accesses.fusion;
  Builder builder(fusion);
  for (StringRef name : {kSortsAttr, kStaysAttr, kColumnBlocksAttr,
                         kInClusterAttr, kMeanRowsAttr})
    fusion->removeAttr(name);
  if (const std::optional<Closing> &closing = problem.accesses.closing) {
    fusion->setAttr(
        kColumnBlocksAttr,
        builder.getI64IntegerAttr(countBlocksOfColumn(problem, choice)));
    if (closing->isInCluster())
      fusion->setAttr(kInClusterAttr, builder.getUnitAttr());
  }
  if (problem.sortedRows)
    fusion->setAttr(kSortsAttr, builder.getI64IntegerAttr(problem.sortedRows));
  if (!suitsGroups(problem.accesses, problem.chip))
    return;
  fusion->setAttr(kStaysAttr, builder.getI64IntegerAttr(problem.accesses.k));
  fusion->setAttr(kMeanRowsAttr,
                  builder.getI64IntegerAttr(countMeanRows(problem)));
}

static int64_t readNumber(FusionOp fusion, StringRef name) {
  auto number = fusion->getAttrOfType<IntegerAttr>(name);
  return number ? int64_t(number.getValue().getLimitedValue(kMaxExtent)) : 0;
}

bool qgemm::keepsBlocks(FusionOp fusion, ScheduleAttr schedule) {
  int64_t k = readNumber(fusion, kStaysAttr);
  return k && canStay(Choice::of(schedule), k);
}

bool qgemm::readsWeightsOnce(FusionOp fusion, ScheduleAttr schedule) {
  int64_t rows = readNumber(fusion, kMeanRowsAttr);
  return rows && rows <= schedule.getRows();
}

bool qgemm::startsEarly(FusionOp fusion) { return fusion->hasAttr(kStaysAttr); }

WorkDistribution qgemm::distributeGroups(FusionOp fusion, const Launch &launch,
                                         WorkDistribution inner) {
  auto emitError = [&] { return fusion.emitOpError(); };
  if (int64_t blocks = readNumber(fusion, kColumnBlocksAttr))
    inner = ColumnsAttr::getChecked(emitError, fusion.getContext(), blocks,
                                    fusion->hasAttr(kInClusterAttr));
  int64_t rows = readNumber(fusion, kSortsAttr);
  if (!inner || !rows || !launch.groups ||
      launch.groups.grouping.getKind() != GroupKind::Indices)
    return inner;
  return SortedAttr::getChecked(emitError, fusion.getContext(), inner,
                                launch.groups.count, rows);
}
