// Turns a window of global memory into one thread's accesses.
#include "Fragments.h"

#include "qgemm/Emission/Threads.h"

#include "qgemm/Analysis/Closing.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Distributions/SortedRows.h"
#include "qgemm/Emission/Operands.h"
#include "qgemm/Emission/PTXInstructions.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The points of a window that one thread's registers stand for.
class Points {
public:
  template <typename OpTy>
  Points(ImplicitLocOpBuilder &b, OpTy op, LayoutAttr layout)
      : b(b), map(op.getMap().getResult(0)), symbols(op.getSymbols()),
        step{op.getStep()[0], op.getStep()[1]}, sorted(op),
        offsets(layout.getRegisterOffsets()) {
    AffineExpr origin, thread;
    bindDims(b.getContext(), origin, thread);
    std::array<Value, 2> starts = {op.getRow(), op.getColumn()};
    for (auto [dim, start] : llvm::enumerate(starts))
      first[dim] = buildAffine(b, b.getLoc(), origin + thread * step[dim],
                               {start, buildThreadOffset(b, layout, dim)}, {});
  }

  size_t size() const { return offsets.size(); }

  /// An index, built once for all registers that share it.
  Value getCoordinate(size_t reg, unsigned dim) {
    Value &coordinate = coordinates[dim][offsets[reg][dim]];
    if (!coordinate)
      coordinate = arith::AddIOp::create(
          b, first[dim],
          arith::ConstantIndexOp::create(b, offsets[reg][dim] * step[dim]));
    return coordinate;
  }

  Value evaluate(Value row, Value column) {
    return sorted ? sorted.evaluate(b, row, column)
                  : buildAffine(b, b.getLoc(), map, {row, column}, symbols);
  }

  /// The same for the thread's first column, plus `distance`.
  Value evaluateFromFirst(Value row, int64_t distance) {
    return arith::AddIOp::create(b, evaluate(row, first[1]),
                                 arith::ConstantIndexOp::create(b, distance));
  }

protected:
  ImplicitLocOpBuilder &b;
  AffineExpr map;
  SmallVector<Value> symbols;
  Extents step;

private:
  SortedRows sorted;
  SmallVector<Extents> offsets;
  std::array<Value, 2> first;
  std::array<DenseMap<int64_t, Value>, 2> coordinates;
};

/// The columns at which threads start.
SetVector<int64_t> listFirstColumns(LayoutAttr layout) {
  SetVector<int64_t> starts;
  AffineExpr firstColumn = getThreadOffset(layout, 1);
  int64_t last = layout.getRegisterOffsets().back()[1];
  for (int64_t thread = 0; thread < kWarpSize * kWarpSize; ++thread)
    if (int64_t start = evaluateAt(firstColumn, thread);
        start + last < layout.getShape()[1])
      starts.insert(start);
  return starts;
}

/// For each register, how far `map` is from where it is at the thread's first
/// column, if all threads of all windows agree. LLVM would divide for each
/// access, and keep all those addresses.
SmallVector<std::optional<int64_t>> findDistances(AffineExpr map, int64_t step,
                                                  LayoutAttr layout) {
  bool divides = false;
  map.walk([&](AffineExpr part) {
    divides |=
        part.isFunctionOfDim(1) && (part.getKind() == AffineExprKind::Mod ||
                                    part.getKind() == AffineExprKind::FloorDiv);
  });
  SmallVector<Extents> offsets = layout.getRegisterOffsets();
  SmallVector<std::optional<int64_t>> distances(offsets.size());
  SmallVector<int64_t> places;
  if (divides)
    places = findRunOffsets(map, step, layout.getShape()[1]);
  if (places.empty())
    return distances;
  SetVector<int64_t> starts = listFirstColumns(layout);
  for (auto [distance, offset] : llvm::zip(distances, offsets)) {
    auto measure = [&, column = offset[1]](int64_t start) {
      return places[start + column] - places[start];
    };
    if (llvm::all_equal(llvm::map_to_vector(starts, measure)))
      distance = measure(0);
  }
  return distances;
}

/// How many neighbouring columns, up to `run`, one aligned access can take.
template <typename OpTy>
int64_t findAccessWidth(OpTy op, int64_t run) {
  BufferType buffer = op.getBuffer().getType();
  int64_t widest = std::min(buffer.getAlignment(), kVectorBytes) /
                   getStorageBytes(buffer.getElementType());
  // An access must lie wholly inside the limits or wholly outside.
  int64_t step = op.getStep()[1];
  AffineExpr columns = op.getLimits().getResult(1).ceilDiv(step);
  return getContiguousRun(op.getMap().getResult(0), step,
                          getPowerOfTwoDivisor(columns, std::min(widest, run)));
}

/// Groups the registers into the widest aligned accesses. They move whole
/// integer words, so that LLVM never has to shuffle narrow elements.
class Accesses : public Points {
public:
  template <typename OpTy>
  Accesses(ImplicitLocOpBuilder &b, OpTy op, LayoutAttr layout,
           Offsets added = {}, bool isTransposed = false)
      : Points(b, op, layout), added(std::move(added)),
        pointer(castToPointer(b, b.getLoc(), op.getBuffer())) {
    elementBytes = getStorageBytes(op.getBuffer().getType().getElementType());
    width = findAccessWidth(op, std::gcd(layout.getRun(), this->added.run));
    word = b.getIntegerType(8 * std::min<int64_t>(width * elementBytes, 4));
    distances = findDistances(map, step[1], layout);

    // A copy's columns are steps along K, about which the tiles say nothing.
    auto loop = std::is_same_v<OpTy, CopyElementsOp>
                    ? ForTilesOp()
                    : op->template getParentOfType<ForTilesOp>();
    std::optional<uint64_t> side;
    if constexpr (std::is_same_v<OpTy, LoadOp>)
      side = op.getSide();
    bool startsInside = op->template getParentOfType<PrologueOp>() != nullptr;
    for (unsigned dim : {0, 1}) {
      AffineExpr limit = op.getLimits().getResult(dim);
      bool isWhole =
          startsInside || (side && dim == 1)
              ? limit % (layout.getShape()[dim] * step[dim]) == 0
              : isCovered(limit, side.value_or(dim ^ isTransposed), loop);
      if (map.isFunctionOfDim(dim) || std::is_same_v<OpTy, StoreOp>)
        if (!isWhole)
          limits[dim] = buildAffine(b, b.getLoc(), limit, {}, symbols);
      if (limits[dim]) {
        int64_t span = step[dim] * (dim == 1 ? width : 1);
        lasts[dim] = buildAffine(b, b.getLoc(),
                                 (limit.ceilDiv(span) - 1) * span, {}, symbols);
      }
    }
  }

  int64_t getWidth() const { return width; }
  int64_t getBytes() const { return width * elementBytes; }
  int64_t getWordsPerAccess() const { return 8 * getBytes() / word.getWidth(); }
  VectorType getAccessType() const {
    return VectorType::get(getWordsPerAccess(), word);
  }
  VectorType getWordsType() const {
    return VectorType::get(int64_t(size()) / width * getWordsPerAccess(), word);
  }

  Value getAddress(size_t reg) {
    return locate(reg, getCoordinate(reg, 0), getCoordinate(reg, 1));
  }

  /// The address of the nearest access inside the limits.
  Value getClampedAddress(size_t reg) {
    std::array<Value, 2> point;
    for (unsigned dim : {0, 1}) {
      point[dim] = getCoordinate(reg, dim);
      if (lasts[dim])
        point[dim] = arith::MinUIOp::create(b, point[dim], lasts[dim]);
    }
    return locate(reg, point[0], point[1]);
  }

  /// The coordinate that has to be compared with a limit, or null.
  Value getChecked(size_t reg, unsigned dim) {
    return limits[dim] ? getCoordinate(reg, dim) : Value();
  }

  Value isInside(Value coordinate, unsigned dim) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, coordinate,
                                 limits[dim]);
  }

private:
  /// Whether every tile provably ends within `limit`.
  static bool isCovered(AffineExpr limit, unsigned dim, ForTilesOp loop) {
    if (!loop)
      return false;
    std::optional<int64_t> tiles = getConstant(loop.countTiles()[dim]);
    return tiles && getConstant(limit) >= *tiles * loop.getShape()[dim];
  }

  Value locate(size_t reg, Value row, Value column) {
    Value offset = arith::IndexCastOp::create(
        b, b.getI64Type(),
        distances[reg] && column == getCoordinate(reg, 1)
            ? evaluateFromFirst(row, *distances[reg])
            : evaluate(row, column));
    if (added)
      offset = arith::AddIOp::create(b, offset, added.values[reg]);
    return LLVM::GEPOp::create(b, pointer.getType(),
                               b.getIntegerType(8 * elementBytes), pointer,
                               offset);
  }

  Offsets added;
  Value pointer;
  int64_t elementBytes, width;
  IntegerType word;
  SmallVector<std::optional<int64_t>> distances;
  /// Null where no check is needed.
  std::array<Value, 2> limits, lasts;
};

/// The columns of a dense tile that lie next to each other. With a run of 1, a
/// column's rows do.
int64_t countPanelColumns(SharedType tile) {
  return tile.getRun() == 1
             ? 1
             : std::min(kVectorBytes / getStorageBytes(tile.getElementType()),
                        tile.getColumns());
}

/// The byte at which a dense tile keeps an element.
AffineExpr locateElement(SharedType tile, AffineExpr row, AffineExpr column) {
  int64_t bytes = getStorageBytes(tile.getElementType());
  int64_t width = countPanelColumns(tile);
  return ((column.floorDiv(width) * tile.getRows() + row) * width +
          column % width) *
         bytes;
}

/// For each place that threads start at, the values of `op` in their registers.
/// Empty unless those are the same in all windows, as the places of codes in
/// their words are.
SmallVector<SmallVector<int64_t>> tabulateIndices(IndexOp op,
                                                  LayoutAttr layout) {
  AffineExpr expr = op.getMap().getResult(0), row, column;
  bindDims(op.getContext(), row, column);
  int64_t step = op.getStep()[1], width = layout.getShape()[1];
  if (expr.isFunctionOfDim(0) || !canEvaluate(expr) ||
      !areEqual(expr.replace(column, column + width * step), expr))
    return {};
  SmallVector<Extents> offsets = layout.getRegisterOffsets();
  return llvm::map_to_vector(listFirstColumns(layout), [&](int64_t start) {
    return llvm::to_vector(llvm::map_range(offsets, [&](Extents offset) {
      return evaluateAt(expr, {0, (start + offset[1]) * step});
    }));
  });
}

/// Workspace need not start at a line, and then keeps all of its own.
void discardIfAligned(ImplicitLocOpBuilder &b, Value address) {
  Value rest = arith::AndIOp::create(
      b, LLVM::PtrToIntOp::create(b, b.getI32Type(), address),
      buildI32(b, b.getLoc(), kCacheLineBytes - 1));
  buildIf(b,
          arith::CmpIOp::create(b, arith::CmpIPredicate::eq, rest,
                                buildI32(b, b.getLoc(), 0)),
          [&] { ptx::discardLine(b, address); });
}

} // namespace

void qgemm::buildElementCopies(ImplicitLocOpBuilder &b, CopyElementsOp op) {
  Location loc = b.getLoc();
  SharedType tile = op.getTile().getType();
  Type stored = op.getBuffer().getType().getElementType();
  bool widens = stored != tile.getElementType();
  int64_t width = findAccessWidth(
      op, widens ? std::min(kVectorBytes / getStorageBytes(stored),
                            tile.getColumns())
                 : countPanelColumns(tile));
  // The warp waits for what it widens, and so takes more at a time.
  int64_t copiesPerTrip = widens ? 4 : 2;
  int64_t rows = std::clamp<int64_t>(
      copiesPerTrip * kWarpSize * width / tile.getColumns(), 1, tile.getRows());
  auto layout = LayoutAttr::getCoalesced(
      b.getContext(), {rows, tile.getColumns()}, /*warps=*/1, width);
  if (Value isFirstCopy = buildIsFirstCopy(b, layout, /*warps=*/1))
    b.setInsertionPoint(scf::IfOp::create(b, isFirstCopy).thenYield());

  // The copying warp has no registers to keep an address for every row.
  auto loop = scf::ForOp::create(b, buildI32(b, loc, 0),
                                 buildI32(b, loc, tile.getRows()),
                                 buildI32(b, loc, rows));
  limitUnrolling(loop, 1);
  b.setInsertionPointToStart(loop.getBody());
  AffineExpr first, row, column;
  bindDims(b.getContext(), first, row, column);
  op.getRowMutable().set(buildAffineI32(b, loc, first + row * op.getStep()[0],
                                        {op.getRow(), loop.getInductionVar()},
                                        {}));
  Accesses accesses(b, op, layout);

  SmallVector<Value> place = {loop.getInductionVar(),
                              buildThreadOffset(b, layout, 0),
                              buildThreadOffset(b, layout, 1)};
  SmallVector<Extents> offsets = layout.getRegisterOffsets();
  auto locate = [&](size_t reg) {
    Value bytes =
        buildAffineI32(b, loc,
                       locateElement(tile, first + row + offsets[reg][0],
                                     column + offsets[reg][1]),
                       place, {});
    return buildByteOffset(b, loc, castToPointer(b, loc, op.getTile()), bytes);
  };
  SmallVector<Value> loaded;
  for (size_t reg = 0; reg < offsets.size(); reg += width) {
    if (widens) {
      Value vector = LLVM::LoadOp::create(
          b,
          VectorType::get(width,
                          b.getIntegerType(stored.getIntOrFloatBitWidth())),
          accesses.getClampedAddress(reg), accesses.getBytes());
      vector = ConvertOp::create(
          b, VectorType::get(width, tile.getElementType()),
          arith::BitcastOp::create(b, VectorType::get(width, stored), vector),
          Rounding::NearestEven, /*saturate=*/false, /*is_unsigned=*/false);
      llvm::append_range(loaded,
                         vector::ToElementsOp::create(b, vector).getResults());
      continue;
    }
    Value target = locate(reg);
    NVVM::CpAsyncOp::create(b, target, accesses.getClampedAddress(reg),
                            accesses.getBytes(),
                            NVVM::LoadCacheModifierKind::CA,
                            /*cpSize=*/Value());
  }
  for (auto [reg, element] : llvm::enumerate(loaded))
    LLVM::StoreOp::create(b, element, locate(reg));
}

void qgemm::buildPrefetches(ImplicitLocOpBuilder &b, PrefetchRowsOp op) {
  Location loc = b.getLoc();
  auto loop = scf::ForOp::create(b, buildLaneNumber(b, loc),
                                 buildI32(b, loc, op.getShape()[0]),
                                 buildI32(b, loc, kWarpSize));
  limitUnrolling(loop, 1);
  b.setInsertionPointToStart(loop.getBody());
  auto locate = [&](unsigned dim, Value first, Value number) -> Value {
    AffineExpr at =
        b.getAffineDimExpr(0) + b.getAffineDimExpr(1) * op.getStep()[dim];
    return arith::MinUIOp::create(
        b, buildAffine(b, loc, at, {first, number}, {}),
        buildAffine(b, loc, op.getLimits().getResult(dim) - 1, {},
                    op.getSymbols()));
  };
  Value row = locate(0, op.getRow(), loop.getInductionVar());
  Value buffer = castToPointer(b, loc, op.getBuffer());
  int64_t bytes = getStorageBytes(op.getBuffer().getType().getElementType());
  for (int64_t number : llvm::seq(op.getShape()[1])) {
    Value column = locate(1, op.getColumn(), buildI32(b, loc, number));
    Value offset = arith::IndexCastOp::create(
        b, b.getI64Type(),
        buildAffine(b, loc, op.getMap().getResult(0) * bytes, {row, column},
                    op.getSymbols()));
    NVVM::PrefetchOp::create(
        b,
        b.getAttr<NVVM::PrefetchCacheLevelAttr>(NVVM::PrefetchCacheLevel::L2),
        /*evictPriority=*/nullptr, buildByteOffset(b, loc, buffer, offset),
        /*predicate=*/Value());
  }
}

Value qgemm::buildRead(ImplicitLocOpBuilder &b, ReadOp op, LayoutAttr layout,
                       VectorType type) {
  Location loc = b.getLoc();
  SharedType tile = op.getTile().getType();
  unsigned dim = layout.getShape()[0] == 1 ? 1 : 0;
  AffineExpr row, column;
  bindDims(b.getContext(), row, column);
  Value own =
      buildAffineI32(b, loc, locateElement(tile, row, column),
                     {buildThreadOffset(b, layout, dim), op.getColumn()}, {});
  Value first =
      buildByteOffset(b, loc, castToPointer(b, loc, op.getTile()), own);
  Type element = type.getElementType();
  int64_t elementBytes = getStorageBytes(element);
  ArrayRef<LayoutDigit> digits = layout.getDigits(dim);
  int64_t width =
      tile.getRun() == 1 && !digits.empty() && digits.back().owner == Owner::Reg
          ? std::gcd(std::gcd(digits.back().extent, tile.getRows()),
                     kVectorBytes / elementBytes)
          : 1;
  SmallVector<Value> values;
  SmallVector<Extents> offsets = layout.getRegisterOffsets();
  for (size_t reg = 0; reg < offsets.size(); reg += width) {
    AffineExpr at = b.getAffineConstantExpr(offsets[reg][dim]);
    Value address = buildByteOffset(
        b, loc, first,
        buildAffineI32(b, loc, locateElement(tile, at, column * 0), {}, {}));
    if (width == 1) {
      values.push_back(LLVM::LoadOp::create(b, element, address));
      continue;
    }
    Value run = LLVM::LoadOp::create(b, VectorType::get(width, element),
                                     address, width * elementBytes);
    llvm::append_range(values,
                       vector::ToElementsOp::create(b, run).getResults());
  }
  return vector::FromElementsOp::create(b, type, values);
}

Value qgemm::buildIndices(ImplicitLocOpBuilder &b, IndexOp op,
                          LayoutAttr layout, VectorType type) {
  SmallVector<SmallVector<int64_t>> table = tabulateIndices(op, layout);
  if (!table.empty() && llvm::all_equal(table))
    return arith::ConstantOp::create(b, b.getIndexVectorAttr(table.front()));
  Points points(b, op, layout);
  if (!table.empty() && llvm::all_of(table, [](ArrayRef<int64_t> ofThread) {
        return llvm::all_equal(ofThread);
      })) {
    Value row = points.getCoordinate(0, 0);
    return vector::BroadcastOp::create(
        b, type, points.evaluate(row, points.getCoordinate(0, 1)));
  }
  SmallVector<Value> values;
  for (size_t reg = 0; reg < points.size(); ++reg) {
    Value row = points.getCoordinate(reg, 0);
    values.push_back(points.evaluate(row, points.getCoordinate(reg, 1)));
  }
  return vector::FromElementsOp::create(b, type, values);
}

Value qgemm::buildLoad(ImplicitLocOpBuilder &b, LoadOp op, LayoutAttr layout,
                       VectorType type, const Offsets &offsets) {
  Accesses accesses(b, op, layout, offsets);
  SmallVector<Value> words;
  for (size_t reg = 0; reg < accesses.size(); reg += accesses.getWidth()) {
    Value address = accesses.getClampedAddress(reg);
    if (offsets)
      address = offsets.buildSource(b, reg, address);
    Value loaded = LLVM::LoadOp::create(b, accesses.getAccessType(), address,
                                        accesses.getBytes());
    llvm::append_range(words,
                       vector::ToElementsOp::create(b, loaded).getResults());
  }
  return vector::BitCastOp::create(
      b, type,
      vector::FromElementsOp::create(b, accesses.getWordsType(), words));
}

void qgemm::buildStore(ImplicitLocOpBuilder &b, StoreOp op, Value fragment,
                       LayoutAttr layout, const Offsets &offsets,
                       bool isTransposed) {
  Accesses accesses(b, op, layout, offsets, isTransposed);
  Value bits = vector::BitCastOp::create(b, accesses.getWordsType(), fragment);
  ValueRange words = vector::ToElementsOp::create(b, bits).getResults();
  Value isFirstCopy = buildIsFirstCopy(b, layout, getRole(b).warps);

  // LLVM would move the arithmetic of each row into that row's branch, where it
  // waits for its own results. So a group's rows are computed in batches.
  constexpr size_t kRowsOfBatch = 8;
  auto tiles = op->getParentOfType<ForTilesOp>();
  SmallVector<Extents> places = layout.getRegisterOffsets();
  size_t perRow = llvm::count_if(
      places, [&](Extents place) { return place[0] == places.front()[0]; });
  bool batches = tiles && tiles.getGroups() && accesses.getChecked(0, 0) &&
                 perRow * kRowsOfBatch <= places.size() &&
                 llvm::is_sorted(places) &&
                 accesses.getAccessType().getElementTypeBitWidth() == 32;
  OpBuilder::InsertPoint outside = b.saveInsertionPoint();
  ValueRange pinned;

  // Neighbouring accesses under the same condition share a branch.
  std::array<Value, 2> guarded;
  scf::IfOp guard;
  for (size_t reg = 0; reg < accesses.size(); reg += accesses.getWidth()) {
    if (batches && reg % (perRow * kRowsOfBatch) == 0) {
      b.restoreInsertionPoint(outside);
      size_t count = std::min(perRow * kRowsOfBatch, accesses.size() - reg);
      for (size_t own : llvm::seq(reg, reg + count))
        for (unsigned dim : {0, 1})
          accesses.getCoordinate(own, dim);
      enterIf(b, accesses.isInside(accesses.getChecked(reg, 0), 0));
      ValueRange own = words.take_front(count * accesses.getBytes() /
                                        (4 * accesses.getWidth()));
      Value all = vector::FromElementsOp::create(
          b, VectorType::get(int64_t(own.size()), b.getI32Type()), own);
      pinned =
          vector::ToElementsOp::create(b, pinRegisters(b, all)).getResults();
    }
    std::array<Value, 2> checked = {accesses.getChecked(reg, 0),
                                    accesses.getChecked(reg, 1)};
    if (reg == 0 || checked != guarded || offsets) {
      Value condition = isFirstCopy;
      auto require = [&](Value holds) {
        condition =
            condition ? arith::AndIOp::create(b, condition, holds) : holds;
      };
      for (unsigned dim : {0, 1})
        if (checked[dim])
          require(accesses.isInside(checked[dim], dim));
      if (offsets)
        require(offsets.buildIsValid(b, reg));
      guard = condition ? scf::IfOp::create(b, condition) : scf::IfOp();
      guarded = checked;
    }
    // Coordinates are shared between branches, so they are built outside.
    OpBuilder::InsertionGuard restore(b);
    if (guard)
      b.setInsertionPoint(guard);
    Value address = accesses.getAddress(reg);
    if (guard)
      b.setInsertionPoint(guard.thenYield());
    Value value = vector::FromElementsOp::create(
        b, accesses.getAccessType(),
        (batches ? pinned : words).take_front(accesses.getWordsPerAccess()));
    if (batches)
      pinned = pinned.drop_front(accesses.getWordsPerAccess());
    if (op->hasAttr(kDiscardsAttr))
      discardIfAligned(b, address);
    else
      LLVM::StoreOp::create(b, value, address, accesses.getBytes());
    words = words.drop_front(accesses.getWordsPerAccess());
  }
}
