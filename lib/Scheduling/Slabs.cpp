#include "Slabs.h"

#include "qgemm/Analysis/Gaps.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Scheduling/Variant.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;
using llvm::divideCeilSigned;

namespace {

constexpr int64_t kMostSlabs = 32;
/// What stays in the L2 cache of an H100 or H200 while weights pass through.
constexpr int64_t kCachedBytes = 24 << 20;

class Planner {
public:
  Planner(func::FuncOp function, const Problem &host, FusionOp next,
          std::optional<int64_t> given)
      : host(host), range(VariantRange::of(function)), given(given),
        columns(getConstant(host.launch.domain[1]).value_or(0)),
        unit(std::lcm(ScheduleAttr::of(host.accesses.fusion).getColumns(),
                      ScheduleAttr::of(next).getColumns())) {
    host.launch.domain[0].walk([&](AffineExpr part) {
      if (auto size = dyn_cast<AffineSymbolExpr>(part); size && !range)
        range = VariantRange{size.getPosition(), 0, std::nullopt};
    });
  }

  /// As `kSlabsAttr` has them; none if one slab is always best.
  SmallVector<Attribute> plan() const {
    Builder builder(host.accesses.fusion);
    SmallVector<Attribute> entries;
    bool cuts = false;
    for (int64_t least = range ? range->least : 0;;) {
      std::optional<int64_t> most = range ? findEnd(least) : std::nullopt;
      int64_t width = chooseWidth(least + (most.value_or(least) - least) / 2);
      cuts |= width < columns;
      SmallVector<int64_t, 4> entry = {width};
      if (range)
        entry.append({range->size, least});
      if (most)
        entry.push_back(*most);
      entries.push_back(builder.getDenseI64ArrayAttr(entry));
      if (!most || most == range->most)
        return cuts ? entries : SmallVector<Attribute>();
      least = *most + 1;
    }
  }

  /// Whether a whole result may be large enough for its way to memory to count.
  bool mayBeLarge() const {
    constexpr double kLeastBytes = 4 << 20;
    int64_t rows = countRows(range ? range->most.value_or(kMaxExtent) : 0);
    return double(rows) * double(columns) * host.accesses.resultBytes >=
           kLeastBytes;
  }

private:
  int64_t countRows(int64_t size) const {
    AffineExpr rows = host.launch.domain[0];
    if (range)
      rows = rows.replace(getAffineSymbolExpr(range->size, rows.getContext()),
                          rows * 0 + size);
    return getConstant(rows).value_or(0);
  }

  int64_t getWidth(int64_t slabs) const {
    return std::min(columns, int64_t(llvm::alignTo(
                                 divideCeilSigned(columns, slabs), unit)));
  }

  /// The fewest slabs, a power of two, that each fit; more than the most if no
  /// number does.
  int64_t countSlabs(int64_t size) const {
    double column = double(countRows(size)) * host.accesses.resultBytes;
    int64_t slabs = 1;
    while (slabs <= kMostSlabs && column * double(getWidth(slabs)) >
                                      double(given.value_or(kCachedBytes)))
      slabs *= 2;
    return slabs;
  }

  /// In microseconds, from timings of whole layers on an H200. There it is
  /// rarely positive, since its memory is hardly slower than its cache.
  double estimateGain(int64_t size, int64_t slabs) const {
    constexpr double kTurn = 6, kCacheRate = 6e6, kMemoryRate = 900;
    // So much of a whole result is found in the cache too.
    constexpr double kKeptBytes = 32 << 20;
    double memory = kMemoryRate * host.model->getBandwidthOfSm() *
                    double(host.multiprocessors);
    auto rows = double(countRows(size));
    double results = rows * double(columns) * host.accesses.resultBytes;
    double lhs = rows * double(host.accesses.k * host.accesses.operandBytes);
    return (results - kKeptBytes) * (2 / memory - 1 / kCacheRate) -
           double(slabs - 1) * (kTurn + lhs / memory);
  }

  /// For all sizes that need as many slabs as `size`.
  int64_t chooseWidth(int64_t size) const {
    int64_t slabs = countSlabs(size);
    if (given)
      return getWidth(std::min(slabs, kMostSlabs));
    bool gains = host.chip.has(Feature::Wgmma) && slabs <= kMostSlabs &&
                 estimateGain(size, slabs) > 0;
    return gains ? getWidth(slabs) : columns;
  }

  /// The last size from `least` on that needs as many slabs, if there is one.
  std::optional<int64_t> findEnd(int64_t least) const {
    int64_t slabs = countSlabs(least), most = range->most.value_or(kMaxExtent);
    auto sizes = llvm::seq(least, most + 1);
    int64_t end = *llvm::partition_point(sizes, [&](int64_t size) {
      return countSlabs(size) <= slabs;
    }) - 1;
    return end >= most ? range->most : end;
  }

  const Problem &host;
  std::optional<VariantRange> range;
  std::optional<int64_t> given;
  int64_t columns, unit;
};

} // namespace

LogicalResult qgemm::markSlabs(func::FuncOp function,
                               const FunctionLaunches &launches) {
  std::optional<int64_t> given;
  if (Attribute attr = function->getAttr(kSlabBytesAttr)) {
    auto bytes = dyn_cast<IntegerAttr>(attr);
    given = bytes ? bytes.getValue().trySExtValue() : std::nullopt;
    if (!(given >= 0))
      return function.emitOpError()
             << "expected '" << kSlabBytesAttr
             << "' to be a number of bytes, but got " << attr;
  }
  for (size_t number : llvm::seq(launches.size()))
    for (StringRef name : {kSlabsAttr, kDiscardsAttr})
      launches.getFusion(number)->removeAttr(name);
  bool mayCut = given != 0 && !function->hasAttr(kRaggedAttr) &&
                !function->hasAttr(kGapsAttr);
  for (size_t number = 1; number < launches.size(); ++number) {
    Problem host = launches.getProblem(number - 1);
    FusionOp fusion = host.accesses.fusion, next = launches.getFusion(number);
    const Launch &sum = launches.getProblem(number).launch;
    if (!suitsSlabs(fusion, host.launch, sum, host.accesses.shapes))
      continue;
    Planner planner(function, host, next, given);
    if (SmallVector<Attribute> entries = planner.plan();
        mayCut && !entries.empty())
      fusion->setAttr(kSlabsAttr, ArrayAttr::get(fusion.getContext(), entries));
    else if (host.chip.has(Feature::Wgmma) && planner.mayBeLarge() &&
             suitsDiscards(fusion, host.launch, sum, host.accesses.shapes))
      next->setAttr(kDiscardsAttr, UnitAttr::get(next.getContext()));
  }
  return success();
}
