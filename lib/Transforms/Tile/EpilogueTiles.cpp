// The tiles that a thread block computes and stores after its K loop.
#include "TileBuilder.h"

#include "qgemm/Utils/PassUtils.h"

using namespace mlir;
using namespace mlir::qgemm;

Extents qgemm::getPadding(const Launch &launch, const Output &output) {
  Extents padding = {1, 1};
  for (unsigned dim : {0, 1})
    if (output.order && output.order.getPadding(dim) > 1)
      padding[dim] = output.order.getPadding(dim) * output.step[dim];
  if (launch.groups && launch.groups.grouping.getAlign() % padding[0] != 0)
    padding[0] = 1;
  return padding;
}

namespace {

/// The outputs that only some of the domain's columns have.
struct Range {
  Columns columns;
  SmallVector<Output> outputs;
};

class EpilogueBuilder {
public:
  EpilogueBuilder(OpBuilder &builder, const KernelContext &kernel,
                  MutableArrayRef<TileBuilder> parts, ValueRange buffers)
      : builder(builder), launch(*kernel.launch), parts(parts),
        width(kernel.shape[1]), buffers(buffers) {}

  void build() {
    // In one branch, parts can share their loads and their blocks.
    size_t together = llvm::divideCeilSigned(launch.minTile[1], width);
    if (llvm::all_of(launch.outputs, [&](const Output &output) {
          return !output.columns ||
                 isAligned(*output.columns, width * parts.size());
        }))
      together = parts.size();
    span = width * int64_t(together);

    SmallVector<Output> everywhere;
    for (Output output : launch.outputs) {
      std::optional<Columns> columns = output.columns;
      if (columns && isAligned(*columns, span))
        output.columns.reset();
      if (columns && columns->period % span == 0)
        findRange(*columns).outputs.push_back(output);
      else
        everywhere.push_back(output);
    }
    store(parts, everywhere);
    for (size_t first = 0; first < parts.size(); first += together)
      buildBranches(parts.slice(first, together));
  }

private:
  bool isAligned(Columns columns, int64_t multiple) const {
    bool isLast = !columns.period && launch.domain[1] == columns.high + 1;
    return (isLast ? columns.low : columns.getUnit()) % multiple == 0;
  }

  Range &findRange(Columns columns) {
    for (Range &range : ranges)
      if (range.columns == columns)
        return range;
    return ranges.emplace_back(Range{columns, {}});
  }

  /// Whether the parts that have columns of `range` have none of a later one.
  bool excludesLater(const Range &range) const {
    return isAligned(range.columns, span) &&
           std::all_of(&range + 1, ranges.end(), [&](const Range &later) {
             return later.columns.period == range.columns.period &&
                    (later.columns.low > range.columns.high ||
                     later.columns.high < range.columns.low);
           });
  }

  /// Where no other branch can follow, the sums free their registers.
  void buildBranches(MutableArrayRef<TileBuilder> own) {
    OpBuilder::InsertionGuard guard(builder);
    for (const Range &range : ranges) {
      Location loc = range.outputs.front().read.first.getLoc();
      bool hasElse = &range != &ranges.back() && excludesLater(range);
      auto branch = scf::IfOp::create(
          builder, loc, own.front().buildOverlap(range.columns, span, loc),
          hasElse);
      builder.setInsertionPoint(branch.thenYield());
      SmallVector<TileBuilder, 1> inside(own.begin(), own.end());
      for (TileBuilder &part : inside)
        part.join(inside);
      store(inside, range.outputs);
      if (hasElse)
        builder.setInsertionPoint(branch.elseYield());
      else
        builder.setInsertionPointAfter(branch);
    }
  }

  void store(MutableArrayRef<TileBuilder> own, ArrayRef<Output> outputs) {
    // Stores come last, so that no load has to wait behind one. But scales of
    // columns take many registers, and then what is ready leaves first.
    bool storesEarly =
        launch.loads.empty() && launch.minTile[0] > 1 && launch.minTile[1] > 1;
    for (TileBuilder &part : own) {
      if (&part != &own.front())
        part.reuseLoads(own.front());
      for (const Output &output : storesEarly ? ArrayRef<Output>() : outputs)
        part.build(output.read);
      for (const Output &output : outputs)
        part.store(output, getPadding(launch, output), buffers[output.result],
                   output.read.first.getLoc());
    }
  }

  OpBuilder &builder;
  const Launch &launch;
  MutableArrayRef<TileBuilder> parts;
  /// The columns of a part, and of those that share their branches.
  int64_t width, span = 0;
  ValueRange buffers;
  SmallVector<Range> ranges;
};

} // namespace

void qgemm::buildEpilogue(OpBuilder &builder, const KernelContext &kernel,
                          MutableArrayRef<TileBuilder> parts,
                          ValueRange buffers) {
  EpilogueBuilder(builder, kernel, parts, buffers).build();
}
